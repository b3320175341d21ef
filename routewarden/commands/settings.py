"""List every setting with its default, as Markdown."""

import argparse

from routewarden import reference


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def main(args: argparse.Namespace) -> int:
    print(reference.markdown(), end="")
    return 0
