"""Check this host, test the server with a staged scene, and forecast the plan. It changes nothing in DIR."""

import argparse
from pathlib import Path

from routestore.display.text import printable
from routewarden import doctor_checks
from routewarden.commands.options import add_json
from routewarden.commands.request import add_request_arguments, request_of
from routewarden.terminal import print_json

_MARKS = {"ok": "ok", "warning": "WARN", "setup": "FAIL", "host": "WAIT"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", type=Path, nargs="?", metavar="DIR", help="a dataset whose settings and plan to check")
    add_request_arguments(parser)
    add_json(parser)


def main(args: argparse.Namespace) -> int:
    checks = []
    for check in doctor_checks.diagnose(args.dir, request_of(args)):
        checks.append(check)
        if not args.json:
            print(printable(f"{_MARKS[check.result]:5} {check.name:9} {check.message}"), flush=True)
    if args.json:
        print_json({"checks": [check._asdict() for check in checks]})
    results = {check.result for check in checks}
    if "setup" in results:
        return 2
    return 75 if "host" in results else 0
