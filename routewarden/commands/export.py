"""Write a collected route as a ROS 2 bag in one MCAP file."""

import argparse
from pathlib import Path

from routestore.display.text import count, printable
from routewarden.commands.options import add_json
from routewarden.terminal import print_json, size


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("route", type=Path, metavar="ROUTE", help="the folder of one route")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.mcap", help="the file to write")
    add_json(parser)


def main(args: argparse.Namespace) -> int:
    from curation.export.mcap import export

    counts = export(args.route, args.out)
    if args.json:
        print_json({"path": str(args.out), "messages": counts})
        return 0
    for topic, messages in counts.items():
        print(f"{messages:8,}  {topic}")
    print(printable(f"Wrote {count(sum(counts.values()), 'message')}, {size(args.out.stat().st_size)}, to {args.out}."))
    return 0
