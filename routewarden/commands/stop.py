"""Stop a run, or cancel its Slurm array, and wait until all its processes are gone. `run` resumes it."""

import argparse
from pathlib import Path

from daemon import stopping
from routestore import ownership


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", type=Path, metavar="DIR", help="the dataset's folder")


def main(args: argparse.Namespace) -> int:
    print(stopping.stop(ownership.of_run(args.dir)))
    return 0
