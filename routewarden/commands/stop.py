"""Stop a run, or cancel its Slurm array, and wait until all its processes are gone. `run` resumes it."""

import argparse
from pathlib import Path

from daemon import stopping
from routestore.errors import InputError
from routestore.layout import Layout


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dir", type=Path, metavar="DIR", help="the dataset's folder")


def main(args: argparse.Namespace) -> int:
    layout = Layout(args.dir.resolve())
    if not layout.run.is_dir():
        raise InputError(f"{args.dir} holds no routewarden run. Check the path.")
    print(stopping.stop(layout))
    return 0
