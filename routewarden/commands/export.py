"""Write a dataset, a route or a selection in another format. Run it again to add what is new, or to resume."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from routestore.display.text import count, printable
from routewarden import exporting
from routewarden.commands.options import add_jobs, add_json
from routewarden.terminal import print_json, progress_bar, size

if TYPE_CHECKING:
    from curation.export.command import Report

_MAX_LISTED = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("src", type=Path, metavar="SRC", help="a dataset, a route, a selection or its samples.json")
    parser.add_argument("--format", choices=exporting.FORMAT_NAMES, help="may be left out if OUT ends in .mcap")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="OUT", help="the folder to write, or FILE.mcap for one route"
    )
    parser.add_argument(
        "--maps",
        type=Path,
        action="append",
        default=[],
        metavar="PATH",
        help="an OpenDRIVE file, or a folder to search, for towns that the dataset did not keep; repeatable",
    )
    add_jobs(parser)
    add_json(parser)


def _one_bag(args: argparse.Namespace) -> int:
    from curation.export.mcap import export

    counts = export(args.src, args.out)
    if args.json:
        print_json({"path": str(args.out), "messages": counts})
        return 0
    for topic, messages in counts.items():
        print(f"{messages:8,}  {topic}")
    print(printable(f"Wrote {count(sum(counts.values()), 'message')}, {size(args.out.stat().st_size)}, to {args.out}."))
    return 0


def _print(report: "Report") -> None:
    for each in report.left_out[:_MAX_LISTED]:
        print(printable(f"Left out {each.route}: {each.reason}: {each.message}"))
    if (more := len(report.left_out) - _MAX_LISTED) > 0:
        print(f"Left out {more:,} more; --json lists them.")
    if report.streams_left_out:
        print(f"The format has no place for {', '.join(report.streams_left_out)}. --format py123d holds every stream.")
    if report.removed:
        print(
            f"Removed {count(report.removed, 'route')} that SRC has since rejected, replaced or moved to another split."
        )
    if report.not_in_source:
        print(f"Kept {count(report.not_in_source, 'route')} from earlier that SRC does not have.")
    holds = f"{report.routes['training']:,} for training and {report.routes['validation']:,} for validation"
    print(
        printable(
            f"Added {count(report.added, 'route')}. {report.path} holds {holds}: {count(report.frames, 'frame')}."
        )
    )
    if len(report.roots) > 1:
        print(printable(f"Its roots are {', '.join(report.roots)}."))


def main(args: argparse.Namespace) -> int:
    if args.out.suffix == exporting.BAG_SUFFIX and args.format in (None, "mcap"):
        return _one_bag(args)
    with progress_bar("Exporting") as progress:
        report = exporting.to_folder(args.src, args.out, args.format, args.maps, args.jobs, progress)
    if args.json:
        print_json(report)
    else:
        _print(report)
    return 3 if report.left_out else 0
