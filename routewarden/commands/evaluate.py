"""Score an agent in closed loop, under the watchdog. Run it again to resume, or to add routes or repetitions."""

import argparse

from routewarden.commands import run
from routewarden.commands.request import add_agent_arguments, request_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_agent_arguments(parser)
    run.add_arguments(parser, "the evaluation's folder")


def main(args: argparse.Namespace) -> int:
    return run.run_in_foreground(args, request_of(args, evaluating=True))
