"""Check this host, start the server once and question it, and forecast the plan. It changes nothing in DIR."""

import argparse
from pathlib import Path

from routewarden import diagnosis
from routewarden.commands.request import add_request_arguments, request_of

_MARKS = {"ok": "ok", "warning": "note", "setup": "FAIL", "host": "WAIT"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", type=Path, nargs="?", metavar="DIR", help="a dataset whose settings and plan to check")
    add_request_arguments(parser)


def main(args: argparse.Namespace) -> int:
    results = set()
    for check in diagnosis.diagnose(args.dir, request_of(args)):
        print(f"{_MARKS[check.result]:5} {check.name:9} {check.message}", flush=True)
        results.add(check.result)
    return 2 if "setup" in results else 75 if "host" in results else 0
