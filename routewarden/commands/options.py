"""Options that several commands share, so that they read and behave alike."""

import argparse
from pathlib import Path


def _jobs(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 1024:
        raise argparse.ArgumentTypeError("give a whole number from 1 to 1024")
    return int(text)


class _Once(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, value: object, flag: str | None = None
    ) -> None:
        if getattr(args, self.dest) is not None:
            parser.error(f"give {flag} once: join the files, or add settings with --set")
        setattr(args, self.dest, value)


def add_dataset(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", type=Path, metavar="DIR", help="the dataset's folder")


def add_jobs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--jobs", type=_jobs, metavar="N", help="processes to work with (default: one a core)")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, action=_Once, metavar="FILE", help="a TOML file of settings")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="one setting; repeatable")
