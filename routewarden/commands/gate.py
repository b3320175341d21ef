"""What `audit` and `import` have in common."""

import argparse
import json


def _jobs(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 1024:
        raise argparse.ArgumentTypeError("give a whole number from 1 to 1024")
    return int(text)


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--jobs", type=_jobs, metavar="N", help="routes to work on at once (default: one a core)")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def printable(text: str) -> str:
    """Names and messages come from other people's files, and must not steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def print_json(report: object) -> None:
    import msgspec

    print(json.dumps(msgspec.to_builtins(report), indent=2))  # unlike msgspec, it takes file names that are not UTF-8
