"""Run DIR as a Slurm job array. Each task is a daemon on a fixed chunk of the plan; submit again to go on."""

import argparse
from pathlib import Path

from routestore.display.text import count
from routewarden import operations
from routewarden.commands.request import add_agent_arguments, add_request_arguments, request_of
from routewarden.terminal import warn


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", type=Path, metavar="DIR", help="the dataset's folder, on a disk that all nodes see")
    add_request_arguments(parser)
    add_agent_arguments(parser)


def main(args: argparse.Namespace) -> int:
    array = operations.submit(args.dir, request_of(args), warn)
    print(f"Submitted Slurm job {array.job} with {count(array.tasks, 'task')}." if array else "No route is pending.")
    return 0
