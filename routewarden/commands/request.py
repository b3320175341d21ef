"""The options that say what to collect, shared by `run`, `doctor`, `service` and `submit`."""

import argparse
from pathlib import Path

from routewarden.commands.options import add_settings
from routewarden.config import Request


def add_request_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--routes", type=Path, nargs="+", action="extend", default=[], metavar="PATH", help="route XML files or folders"
    )
    parser.add_argument("--count", type=int, metavar="N", help="generate routes until there are N")
    add_settings(parser)


def request_of(args: argparse.Namespace) -> Request:
    return Request(args.config, args.routes, args.count, args.set)
