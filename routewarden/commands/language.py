"""Make SimLingo's commentary and questions for a dataset, with the generators of your checkout.

SimLingo's licence allows only non-commercial use, also of what is made with its code.
"""

import argparse
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from routestore.display.text import count, printable
from routestore.errors import InputError
from routewarden.commands.options import add_dataset, add_jobs, add_json
from routewarden.terminal import print_json, progress_bar, warn

if TYPE_CHECKING:
    from routewarden.config import Config
    from routewarden.language.labelling import LanguageReport

_LICENCE = (
    "These labels are made with SimLingo's code. Its licence allows only non-commercial use, asks for credit, and "
    "limits what may be done with models that are trained on them. Read {}."
)
_UNFOUND = (
    "SimLingo's loader will find none of these labels from {}, since it replaces every `data/` in a path. Before you "
    "train, move the checkout to where no folder's name ends in `data`."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)
    parser.add_argument("--checkout", type=Path, required=True, metavar="SIMLINGO", help="a clone of SimLingo")
    parser.add_argument(
        "--python", metavar="FILE", help="the interpreter of its environment (default: collector.python, or ours)"
    )
    parser.add_argument(
        "--routes",
        type=Path,
        nargs="+",
        action="extend",
        metavar="PATH",
        help="the route files or folders that imported routes were driven from (default: SIMLINGO/data/simlingo)",
    )
    parser.add_argument(
        "--maps", type=Path, metavar="FOLDER", help="OpenDRIVE files, for routes of 0.2.0 (default: the server's)"
    )
    add_jobs(parser)
    add_json(parser)


def _maps(settings: "Config", folder: Path | None) -> dict[str, Path]:
    from routewarden.run_setup import RunSetup
    from simulator import towns

    found = {}
    with suppress(InputError):  # the server may be on another host by now
        found = RunSetup(settings).maps()
    return found | (towns.files_in(folder) if folder else {})


def _lines(report: "LanguageReport") -> list[str]:
    left_out = sum(each.count for each in report.left_out)
    lines = [
        f"Labelled {count(report.labelled_now, 'route')}; {report.labelled_before:,} had labels already, and "
        f"{left_out:,} left out."
    ]
    lines += [f"  {count(each.count, 'route')}: {each.cause}. The first: {each.first}" for each in report.left_out]
    for name, total in (("Commentary", report.commentary), ("Questions", report.questions)):
        lines.append(f"{name}: {total.labelled:,} of {count(total.eligible, 'eligible frame')}.")
        lines += [f"  {count(each.count, 'frame')}: {each.cause}. The first: {each.first}" for each in total.missing]
    return lines


def main(args: argparse.Namespace) -> int:
    from routestore import ownership
    from routewarden import config
    from routewarden.language import generators, labelling
    from routewarden.language.preparing import Sources
    from routewarden.language.scenario_names import RouteFiles

    layout = ownership.locate(args.dir)
    if not ownership.is_dataset(layout.root):
        raise InputError(f"{args.dir} is no routewarden dataset. Check the path, or `routewarden import` its routes.")
    if missing := next((path for path in (*(args.routes or ()), args.maps) if path and not path.exists()), None):
        raise InputError(f"{missing}: No such file or directory. Check the path.")
    if args.maps and not args.maps.is_dir():
        raise InputError(f"--maps: {args.maps} is a file. Name the folder that holds it.")
    settings, _ = config.load(layout, config.Request())
    checkout = generators.find_checkout(args.checkout.expanduser(), args.python or settings.collector.python)
    route_files = RouteFiles(args.routes or [checkout.folder / "data/simlingo"])
    sources = Sources(route_files, cache(partial(_maps, settings, args.maps)))
    warn(_LICENCE.format(checkout.folder / "LICENCE"))
    if "data/" in f"{checkout.folder}/":
        warn(_UNFOUND.format(checkout.folder))
    with progress_bar("Labelling") as update:
        report = labelling.label_dataset(layout, checkout, sources, args.jobs, update)
    if args.json:
        print_json(report)
    else:
        print(*map(printable, _lines(report)), sep="\n")
    if not report.left_out:
        return 0
    return 3 if report.labelled_now or report.labelled_before else 2
