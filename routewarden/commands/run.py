"""Collect routes into DIR in the foreground. Run it again to resume, or to add routes."""

import argparse
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path

from daemon.events import Event, readable
from daemon.status import Status
from routewarden import running, status_view
from routewarden.commands.options import add_json
from routewarden.commands.request import add_request_arguments, request_of
from routewarden.terminal import print_json, progress_bar


def _chunk(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise argparse.ArgumentTypeError("write K/N, with K from 0 to N - 1")
    return int(match[1]), int(match[2])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", type=Path, metavar="DIR", help="the dataset's folder")
    add_request_arguments(parser)
    add_json(parser)
    parser.add_argument("--task", type=_chunk, help=argparse.SUPPRESS)  # the job script of `submit` passes it


def main(args: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # until the daemon's loop takes the signals over
    events = 0
    try:
        with progress_bar("Collecting") as update:

            def show(news: Event | Status) -> None:
                nonlocal events
                events += not isinstance(news, Status)
                with suppress(OSError):  # a closed terminal or pipe must not end the run
                    if isinstance(news, Status):
                        update(news.routes.planned - news.routes.pending, news.routes.planned)
                    elif news["event"] != "gave_up":  # that one is the error message
                        print(readable(news), file=sys.stderr, flush=True)

            status = running.run(args.dir, request_of(args), show, args.task)
    except KeyboardInterrupt:
        return 0
    if args.json:
        print_json(status)
    else:
        print(status_view.text(status))
        if status.routes.failed or status.routes.rejected:
            print("`routewarden retry DIR --list` shows the routes set aside, and why.")
        if status.state == "finished" and not events:
            print("There was nothing to drive. A larger --count adds routes.")
    return 3 if status.state == "finished" and (status.routes.failed or status.message) else 0
