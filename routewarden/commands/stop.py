"""Stop a run, or cancel its Slurm array, and wait until all its processes are gone. `run` resumes it."""

import argparse

from daemon import stopping
from routestore import ownership
from routewarden.commands.options import add_dataset


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)


def main(args: argparse.Namespace) -> int:
    print(stopping.stop(ownership.of_run(args.dir)))
    return 0
