"""Show a run's events: one line a route, and one a restart. For an array, those of all its tasks."""

import argparse
import time
from contextlib import closing, suppress
from datetime import datetime
from typing import Literal

import msgspec

from daemon.monitoring.events import LEVELS, Event, readable
from daemon.monitoring.follow import EventFollower
from routestore import ownership
from routewarden.commands.options import add_dataset
from routewarden.streams import reader_has_left

FOLLOW_EVERY_S = 0.25
FOLLOW_LINES = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)
    parser.add_argument("-f", "--follow", action="store_true", help="go on showing new events, until Ctrl-C")
    parser.add_argument("-n", "--lines", type=int, metavar="N", help="begin with the last N (all; with -f, 20)")
    parser.add_argument("--level", choices=LEVELS, default="info", help="this level and above")
    parser.add_argument("--slot", type=int, metavar="N", help="only this slot")
    parser.add_argument("--task", type=int, metavar="N", help="only this task of an array")
    parser.add_argument("--route", metavar="TEXT", help="only routes whose name or town holds TEXT")
    parser.add_argument("--json", action="store_true", help="print JSON lines")


class _Required(msgspec.Struct):
    timestamp: datetime
    level: Literal["debug", "info", "warning", "error"]
    message: str
    route: str = ""
    town: str = ""


def _matches(event: Event, args: argparse.Namespace) -> bool:
    try:
        msgspec.convert(event, _Required)
    except msgspec.ValidationError:  # a damaged line
        return False
    return (
        LEVELS.index(event["level"]) >= LEVELS.index(args.level)
        and args.slot in (None, event.get("slot"))
        and args.task in (None, event.get("task"))
        and any((args.route or "") in event.get(key, "") for key in ("route", "town"))
    )


def main(args: argparse.Namespace) -> int:
    last = FOLLOW_LINES if args.lines is None and args.follow else args.lines
    with closing(EventFollower(ownership.of_run(args.dir).root)) as follower, suppress(KeyboardInterrupt):
        while True:
            events = [event for event in follower.news() if _matches(event, args)]
            shown = events if last is None else events[max(0, len(events) - last) :]
            if shown:
                print(
                    *(msgspec.json.encode(e).decode() if args.json else readable(e) for e in shown),
                    sep="\n",
                    flush=True,
                )
            if not args.follow or reader_has_left():
                break
            last = None
            time.sleep(FOLLOW_EVERY_S)
    return 0
