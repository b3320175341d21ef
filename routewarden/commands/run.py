"""Collect routes into DIR in the foreground. Run it again to resume, or to add routes."""

import argparse
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from daemon.monitoring.status import Status
from routestore.display.text import printable
from routestore.errors import InputError
from routestore.layout import Layout
from routewarden import running, status_view
from routewarden.commands.options import add_json
from routewarden.commands.request import add_request_arguments, request_of
from routewarden.config import Request
from routewarden.live_output import LiveOutput
from routewarden.terminal import print_json

LAST_OUTPUT_S = 3.0


def _chunk(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or int(match[1]) >= int(match[2]):
        raise argparse.ArgumentTypeError("write K/N, with K from 0 to N - 1")
    return int(match[1]), int(match[2])


def add_arguments(parser: argparse.ArgumentParser, folder: str = "the dataset's folder") -> None:
    parser.add_argument("dir", type=Path, metavar="DIR", help=folder)
    add_request_arguments(parser)
    add_json(parser)
    parser.add_argument("--task", type=_chunk, help=argparse.SUPPRESS)  # the job script of `submit` passes it


def _exit_code(status: Status) -> int:
    return 3 if status.state == "finished" and (status.routes.failed or status.message) else 0


def _summarise_evaluation(layout: Layout, as_json: bool) -> None:
    from routewarden.evaluation import results, text  # slow to import

    result = results.read(layout).result
    if as_json:
        print_json(result)
        return
    print(text.result_text(result))
    print(printable(f"The result files are in {layout.evaluation}. `routewarden report` shows each incident."))


def _summarise(status: Status, events: int, as_json: bool) -> None:
    if as_json:
        print_json(status)
        return
    print(status_view.text(status))
    if status.routes.failed or status.routes.rejected:
        print("`routewarden retry DIR --list` shows the routes set aside, and why.")
    if status.state == "finished" and not events:
        print("There was nothing to drive. A larger --count adds routes.")


@contextmanager
def _last_output(code: int, stopped: bool) -> Iterator[None]:
    """The last lines wait for a paused terminal, as any program's do. A request to stop ends that wait."""
    timer = threading.Timer(LAST_OUTPUT_S, os._exit, [code])  # an orderly exit would wait for the terminal too
    if stopped:
        timer.start()
    try:
        yield
    except KeyboardInterrupt:
        os._exit(code)
    finally:
        timer.cancel()


def run_in_foreground(args: argparse.Namespace, request: Request) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # until the daemon's loop takes the signals over
    output = LiveOutput()
    try:
        status = running.run(args.dir, request, output.show, args.task)
    except KeyboardInterrupt:
        with _last_output(0, stopped=True):
            output.close()
        return 0
    except Exception as error:
        with _last_output(2 if isinstance(error, InputError) else 75, stopped=False):
            output.close()
        raise
    with _last_output(_exit_code(status), status.state == "stopped"):
        output.close()
        with suppress(BrokenPipeError):
            if status.evaluation:
                _summarise_evaluation(Layout(args.dir), args.json)
            else:
                _summarise(status, output.events, args.json)
            sys.stdout.flush()
    return _exit_code(status)


def main(args: argparse.Namespace) -> int:
    return run_in_foreground(args, request_of(args))
