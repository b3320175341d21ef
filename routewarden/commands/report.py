"""Write one self-contained HTML page about a dataset: what was kept, what was not, and why."""

import argparse
from pathlib import Path

from routestore.display.text import printable
from routewarden.commands.options import add_jobs
from routewarden.terminal import progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", type=Path, metavar="DIR", help="the folder that holds data/simlingo")
    parser.add_argument("--out", type=Path, metavar="FILE", help="where to write it (default: DIR/report.html)")
    parser.add_argument("--route", action="append", default=[], metavar="NAME", help="show this route's frames too")
    add_jobs(parser)


def main(args: argparse.Namespace) -> int:
    from scoring.report import write_report

    out = args.out or args.dir / "report.html"
    with progress_bar("Reading") as update:
        write_report(args.dir, out, update, args.route, args.jobs)
    print(printable(f"Wrote {out}"))
    return 0
