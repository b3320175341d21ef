"""The options that say what to collect, shared by `run`, `doctor`, `service` and `submit`."""

import argparse
from pathlib import Path

from routewarden.config import Request


def add_request_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="a TOML file of settings")
    parser.add_argument(
        "--routes", type=Path, nargs="+", action="extend", default=[], metavar="PATH", help="route XML files or folders"
    )
    parser.add_argument("--count", type=int, metavar="N", help="generate routes until there are N")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="one setting; repeatable")


def request_of(args: argparse.Namespace) -> Request:
    return Request(args.config, args.routes, args.count, args.set)
