"""Run on_event for each alert that waits in DIR. A system unit has no network, so its helper unit calls this."""

import argparse
import sys

from daemon.monitoring import alerts
from routewarden import config, operations
from routewarden.commands.options import add_dataset


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)


def main(args: argparse.Namespace) -> int:
    layout = operations.existing(args.dir)
    for problem in alerts.relay(layout, config.load(layout, config.Request())[0]):
        print(problem, file=sys.stderr)
    return 0
