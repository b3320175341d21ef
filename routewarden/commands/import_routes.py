"""Adopt the clean routes that another tool has collected."""

import argparse
from pathlib import Path

from routestore.display.text import count, printable
from routewarden.commands.options import add_jobs, add_json
from routewarden.terminal import print_json, progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", type=Path, metavar="SRC", help="a route folder, or a folder of them at any depth")
    parser.add_argument("dir", type=Path, metavar="DIR", help="the dataset to add them to")
    parser.add_argument("--vouch", action="store_true", help="take a result that holds only a score of 100 as true")
    parser.add_argument("--standin", action="store_true", help="another tool drove these routes on the stand-in server")
    parser.add_argument(
        "--link", action="store_true", help="hard-link the frames; a change to a frame in SRC then changes DIR"
    )
    add_jobs(parser)
    add_json(parser)


def main(args: argparse.Namespace) -> int:
    from daemon.lock import claimed
    from routestore import ownership
    from routewarden.config import Request, user_files
    from scoring import importing

    layout = ownership.locate(args.dir)
    importing.check_folders(args.source, args.dir)
    with claimed(layout, *user_files(layout, Request())), progress_bar("Importing") as update:
        report = importing.import_routes(
            args.source,
            args.dir,
            vouch=args.vouch,
            standin=args.standin,
            link=args.link,
            jobs=args.jobs,
            progress=update,
        )
    if args.json:
        print_json(report)
    else:
        for route in report.left_out:
            print(printable(f"{route.source}: {route.outcome}: {route.message}"))
        print(
            f"Imported {count(report.imported, 'route')} with {count(report.frames, 'frame')}; "
            f"{report.present:,} already there. "
            f"Left out: {report.unscored:,} unscored, {report.rejected:,} rejected, {report.broken:,} broken, "
            f"{report.unlike:,} of another kind."
        )
        if report.unscored:
            print("The next import takes a route whose result has turned up. --vouch accepts a bare score of 100.")
    return 3 if report.broken or report.unlike else 0
