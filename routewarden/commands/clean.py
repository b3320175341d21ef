"""Turn ROS bags into Parquet and media files that are aligned, checked and private."""

import argparse
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from routestore.display.text import count, printable
from routewarden.commands.options import add_jobs, add_json, add_settings
from routewarden.terminal import print_json, progress_bar, size

if TYPE_CHECKING:
    from curation.clean.results import Report

MAX_BAGS = 20
MAX_FINDINGS = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "bags",
        type=Path,
        nargs="+",
        metavar="BAG",
        help="a .mcap, .db3 or .bag file, a ROS 2 bag's folder, or a folder of bags",
    )
    parser.add_argument("--out", type=Path, required=True, help="a new or empty folder, or an earlier output to add to")
    parser.add_argument("--spark", metavar="MASTER", help="run on this Spark master, and not in a pool of processes")
    add_settings(parser)
    add_jobs(parser)
    add_json(parser)


def _print_lines(lines: Sequence[str], rest: str = "the report") -> None:
    for line in lines[:MAX_FINDINGS]:
        print(printable(f"  {line}"))
    if len(lines) > MAX_FINDINGS:
        print(f"  and {len(lines) - MAX_FINDINGS:,} more, in {rest}")


def _print_left_out(report: "Report") -> None:
    streams = [(topic, stream) for bag in report.bags for topic, stream in bag.streams.items()]
    topics = {
        topic
        for topic, stream in streams
        if any("privacy.keep" in stream.to_keep.get(why, "") for why in stream.left_out)
    }
    if topics:
        print("Topics with fields that are left out until you name them:")
        _print_lines(sorted(topics))


def _print_original_names(report: "Report") -> None:
    names = {pseudonym: name for bag in report.bags for pseudonym, name in bag.original_names.items()}
    if names:
        print("The names behind the pseudonyms, which are not written to the output:")
        _print_lines([f"{pseudonym} is {name}" for pseudonym, name in names.items()], "the output of --json")


def _print(report: "Report", out: Path) -> None:
    noted = sorted((bag for bag in report.bags if bag.status != "clean"), key=lambda bag: not bag.error)
    for bag in noted[:MAX_BAGS]:
        print(printable(f"{bag.path}: {bag.status}{bag.error and ': '}{bag.error}"))
        _print_lines(bag.findings)
    if len(noted) > MAX_BAGS:
        print(f"and {count(len(noted) - MAX_BAGS, 'more bag')}, in the report")
    if noted:
        print()
    for line in (*report.findings, *report.privacy):
        print(printable(line))
    _print_left_out(report)
    _print_original_names(report)
    if sources := sorted({bag.motion.speed for bag in report.bags} - {""}):
        print(printable(f"The speed comes from {', '.join(sources[:MAX_FINDINGS])}."))
    statuses = Counter(bag.status.replace("findings", "with findings") for bag in report.bags)
    messages = sum(stream.messages for bag in report.bags for stream in bag.streams.values())
    print(
        f"{count(len(report.bags), 'bag')}, {size(sum(bag.size_bytes for bag in report.bags))}, "
        f"{count(messages, 'message')}: {', '.join(f'{bags:,} {status}' for status, bags in statuses.items())}."
    )
    print(printable(f"Wrote {out / 'bags'}, {out / 'report.json'} and {out / 'report.html'}."))


def _patterns(assignments: Sequence[str]) -> dict[str, list[str]]:
    """The report has a `keep` line for each topic, so they add up. A shell may have taken a line's quotes away."""
    from curation.settings import CurationSettings
    from routewarden.settings_text import assigned

    found: dict[str, list[str]] = {}
    for assignment in assignments:
        for key, patterns in assigned(CurationSettings, [assignment]).items():
            if key in ("clean.privacy.keep", "clean.privacy.drop"):
                unquoted = len(patterns) == 1 and patterns[0].startswith("[/") and patterns[0].endswith("]")
                found.setdefault(key, []).extend(map(str.strip, patterns[0][1:-1].split(",")) if unquoted else patterns)
    return found


def main(args: argparse.Namespace) -> int:
    from curation.clean.batch import clean
    from routewarden.config import load_curation

    settings = load_curation(args.config, args.set, _patterns(args.set))
    with progress_bar("Cleaning") as update:
        report = clean(args.bags, args.out, settings.clean, jobs=args.jobs, spark=args.spark, progress=update)
    if args.json:
        print_json(report)
    else:
        _print(report, args.out)
    return 0 if all(bag.status == "clean" for bag in report.bags) and not report.findings else 3
