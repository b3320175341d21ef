"""Check every route of a dataset, and say what the upstream loaders would make of it."""

import argparse
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from routestore.display.text import count, printable
from routewarden.commands.options import add_jobs, add_json
from routewarden.terminal import print_json, progress_bar

if TYPE_CHECKING:
    from scoring.audit import Audit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", type=Path, metavar="DIR", help="the folder that holds data/simlingo")
    parser.add_argument(
        "--decode", action="store_true", help="decode every file, even of routes that passed the present checks"
    )
    parser.add_argument(
        "--rescore",
        nargs="?",
        const="stored",
        choices=("stored", "2.0", "2.1"),
        help="score each route again from its evidence, by its own or the named leaderboard's rules; writes nothing",
    )
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--move-aside", action="store_true", help="move routes with findings to rejected/")
    action.add_argument(
        "--requeue", action="store_true", help="move them aside, and have the next run drive them again"
    )
    parser.add_argument(
        "--update-manifests",
        action="store_true",
        help="note in each clean route of an older routewarden that it passed, so that later audits need not decode it",
    )
    parser.add_argument(
        "--distrust-pictures",
        action="store_true",
        help="make a finding of each route that version 0.2.0 collected on another CARLA than 0.9.16",
    )
    add_jobs(parser)
    add_json(parser)


def _print(report: "Audit", root: Path) -> None:
    from scoring.audit import commonest

    for finding in report.findings:
        place = "/".join(filter(None, (finding.route, finding.file))) or str(root)
        print(printable(f"{place}: {finding.kind}: {finding.message}"))
    if report.findings:
        print("\nFindings:", ", ".join(f"{kind} ({routes})" for kind, routes in commonest(report)))
    print(
        f"{count(report.routes, 'route')}: {report.clean:,} clean with {count(report.frames, 'frame')}, "
        f"{report.routes - report.clean:,} with findings. "
        f"{report.by_manifest:,} checked by manifest, {report.decoded:,} by decoding."
    )
    if report.updated:
        print(f"Updated the manifests of {count(report.updated, 'clean route')}; later audits will not decode them.")
    elif report.older_gate:
        print(
            f"Decoded {count(report.older_gate, 'route')} from before the present checks. "
            "--update-manifests spares later audits that work for the clean ones."
        )
    if report.unproven_pictures:
        print(
            f"Warning: version 0.2.0 collected {count(len(report.unproven_pictures), 'route')} on another CARLA than "
            "0.9.16. Their pictures may be 50 ms older than their labels, and no file shows whether they are. "
            "--distrust-pictures --requeue drives them again."
        )
    for name, view in report.loaders.items():
        print(f"{name}'s loader would keep {count(view.kept, 'route')}.")
        if name == "carla_garage" and view.kept < report.clean:
            print("  By default it skips routes without lidar/, and every repetition but Rep0.")
        for route in view.lets_through:
            print(printable(f"  It would train on {route} despite the findings."))
        for route in view.raises_on:
            print(printable(f"  Its scan would fail on {route}."))
    if report.rescored:
        mean = sum(report.rescored.values()) / len(report.rescored)
        print(f"Scored {count(len(report.rescored), 'route')} again from evidence: mean {mean:.2f}.")
        print("  That mean leaves out the rejected drives, so it is not the driver's score. `report` counts them too.")
    if report.moved:
        print(printable(f"Moved {count(len(report.moved), 'route')} to {root / 'rejected'}."))
    elif report.clean < report.routes:
        unchanged = "No route was moved" if report.updated else "Nothing was changed"
        print(f"{unchanged}. --move-aside takes these routes out of data/; --requeue also drives them again.")
    if report.requeued:
        print(printable(f"`routewarden run {root}` will drive {count(len(report.requeued), 'route')} again."))


def main(args: argparse.Namespace) -> int:
    from daemon.lock import exclusive
    from scoring import audit

    layout = audit.require_dataset(args.dir)
    changes = args.move_aside or args.requeue
    with exclusive(layout) if changes or args.update_manifests else nullcontext():
        with progress_bar("Auditing") as update:
            report = audit.audit(
                args.dir,
                decode=args.decode,
                rescore=args.rescore,
                update_manifests=args.update_manifests,
                distrust_pictures=args.distrust_pictures,
                jobs=args.jobs,
                progress=update,
            )
        if changes:
            audit.move_aside(args.dir, report, requeue=args.requeue)
    if report.moved and layout.config.exists():
        from routewarden.operations import recount

        recount(layout)
    if args.json:
        print_json(report)
    else:
        _print(report, args.dir)
    return 3 if report.findings else 0
