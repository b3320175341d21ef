"""Write an HTML page about a dataset: what was kept, what was not, and why. Clips and a dataset card go beside it.

For an evaluation, the page has its scores and a clip of each incident.
"""

import argparse
from pathlib import Path

from routestore import ownership
from routestore.display.text import printable
from routestore.errors import InputError
from routestore.layout import Layout
from routewarden.commands.options import add_jobs
from routewarden.terminal import progress_bar


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", type=Path, metavar="DIR", help="the folder that holds data/simlingo, or an evaluation")
    parser.add_argument("--out", type=Path, metavar="FILE", help="where to write it (default: DIR/report.html)")
    parser.add_argument("--route", action="append", default=[], metavar="NAME", help="show this route's frames too")
    parser.add_argument("--compare", type=Path, metavar="OTHER", help="compare an evaluation with that one")
    parser.add_argument("--no-clips", action="store_true", help="make no new video clip")
    add_jobs(parser)


def _report_evaluation(args: argparse.Namespace, out: Path, no_clips: str) -> None:
    from routewarden.evaluation import report, text

    if args.route:
        raise InputError("--route is for a dataset. An evaluation's report shows every drive.")
    other = ownership.locate(args.compare) if args.compare else None
    with progress_bar("Making clips") as update:
        comparison = report.write_report(ownership.locate(args.dir), out, other, no_clips, args.jobs, update)
    if comparison:
        print(text.comparison_text(comparison))
    print(printable(f"Wrote {out}"))


def main(args: argparse.Namespace) -> int:
    from curation import extras
    from routewarden.view.video import film
    from scoring.report import card, card_of, write_report

    out = args.out or args.dir / "report.html"
    no_clips = "The report was made with --no-clips." if args.no_clips else extras.missing("video", "Making clips")
    if args.compare or Layout(args.dir).is_evaluation:
        _report_evaluation(args, out, no_clips)
    else:
        with progress_bar("Reading") as update:
            write_report(args.dir, out, update, args.route, args.jobs, no_clips or film)
        if card.is_edited(card_of(out)):
            print(
                printable(f"Wrote {out}. {card_of(out)} has your edits, so it is not updated. Move it for a new one.")
            )
        else:
            print(printable(f"Wrote {out} and {card_of(out)}"))
    if no_clips and not args.no_clips:
        print(no_clips)
    return 0
