"""Show whether a run is healthy. Exit 0 running, 1 dead with a PID file left, 3 not running, 4 frozen or unknown."""

import argparse
import sys
import time
from contextlib import suppress

import msgspec

from daemon.monitoring import status
from routewarden import status_view
from routewarden.commands.options import add_dataset, add_json
from routewarden.streams import reader_has_left

WATCH_EVERY_S = 2.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)
    add_json(parser)
    parser.add_argument("--watch", action="store_true", help="print again every 2 s, until Ctrl-C")


def main(args: argparse.Namespace) -> int:
    clear = "\x1b[H\x1b[J" if args.watch and not args.json and sys.stdout.isatty() else ""
    while True:
        now = status.read(args.dir)
        print(msgspec.json.encode(now).decode() if args.json else clear + status_view.text(now), flush=True)
        if args.watch and not reader_has_left():
            with suppress(KeyboardInterrupt):
                time.sleep(WATCH_EVERY_S)
                continue
        return now.exit_code
