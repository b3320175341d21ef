"""Run on_event for each alert that waits in DIR. A system unit has no network, so its helper unit calls this."""

import argparse
import sys
from pathlib import Path

from daemon.monitoring import alerts
from routewarden import config, operations


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", type=Path, metavar="DIR", help="the dataset's folder")


def main(args: argparse.Namespace) -> int:
    layout = operations.existing(args.dir)
    for problem in alerts.relay(layout, config.load(layout, config.Request())[0]):
        print(problem, file=sys.stderr)
    return 0
