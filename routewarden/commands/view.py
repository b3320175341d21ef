"""Write a video of a route, with its labels drawn in. A rejected drive shows its fault."""

import argparse
from pathlib import Path

from routestore.display.text import count, printable
from routewarden.terminal import progress_bar, size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("route", type=Path, metavar="ROUTE", help="the folder of one route, in data/ or rejected/")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.mp4", help="the file to write")


def main(args: argparse.Namespace) -> int:
    from routewarden.view.video import view

    with progress_bar("Drawing") as update:
        story = view(args.route, args.out, update)
    for fault in story.faults:
        print(printable(f"At {fault.frame * story.route.frame_s:.2f} s, {fault.kind}: {fault.message}"))
    print(printable(f"Wrote {count(len(story.labels), 'frame')}, {size(args.out.stat().st_size)}, to {args.out}."))
    return 0
