"""The `routewarden` command. It imports only the subcommand that is called, so that each starts quickly."""

import argparse
import errno
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path

from routestore import ownership
from routestore.display.text import printable
from routestore.errors import HostNotReadyError, InputError
from routewarden import streams

COMMANDS = {
    "run": "collect routes into DIR, or resume",
    "eval": "score an agent in closed loop, under the watchdog",
    "status": "show whether a run is healthy, and how far it is",
    "logs": "show a run's events",
    "stop": "stop a run and all its processes",
    "retry": "give rejected and failed routes their attempts back, or drive accepted ones again",
    "drop": "drop towns or routes from the plan",
    "doctor": "check this host, the server and the plan",
    "service": "print or install a systemd unit for a run",
    "submit": "run as a Slurm job array",
    "audit": "check every route of a dataset",
    "report": "write the HTML report of a dataset or an evaluation",
    "view": "write a video of a route, with its labels drawn in",
    "import": "adopt routes that another tool collected",
    "select": "pick the frames to train on, and clips to review",
    "clean": "turn ROS bags into an aligned, checked, private corpus",
    "export": "write routes as nuScenes, py123d or ROS 2 bags",
    "language": "make SimLingo's commentary and questions for a dataset",
    "label": "make, review and measure hazard labels",
    "settings": "list every setting",
    "sim": "start the stand-in server on its own",
    "alerts": "send a confined service's waiting alerts (its unit calls this)",
}
_MODULES = {"eval": "evaluate", "import": "import_routes"}
_DISK_NOT_READY = (errno.ENOSPC, errno.EDQUOT, errno.ESTALE, errno.EIO, errno.EFBIG, errno.ENOTCONN)
_OUT_OF_RESOURCES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN)
_NOT_ALLOWED = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENAMETOOLONG)


def _check_paths(args: argparse.Namespace) -> None:
    for name, given in vars(args).items():
        for path in given if isinstance(given, list) else [given]:
            if isinstance(path, Path) and name == "out":
                ownership.check_output(path)
            elif isinstance(path, Path):
                ownership.check_links(path)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """For every command but `sim`, which has its own parser."""
    parser = argparse.ArgumentParser(prog="routewarden", description="Collect driving data in CARLA, unattended.")
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        if argv[:1] == [name]:
            module = importlib.import_module(f"routewarden.commands.{_MODULES.get(name, name)}")
            command.description = module.__doc__
            command.set_defaults(main=module.main)
            module.add_arguments(command)
    args, unknown = parser.parse_known_args(argv or ["--help"])
    if unknown:  # by its own parser, which shows its usage
        commands.choices.get(argv[0], parser).error(f"unrecognized arguments: {printable(' '.join(unknown))}")
    return args


def _dispatch(argv: Sequence[str]) -> int:
    if argv[:1] == ["sim"]:
        import simulator.cli

        return simulator.cli.main(list(argv[1:]))
    if argv[:1] == ["--version"]:
        from importlib.metadata import version

        print(f"routewarden {version('routewarden')}")
        return 0
    args = parse(argv)
    _check_paths(args)
    return int(args.main(args))


def _print_error(message: str) -> None:
    print("routewarden:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def _explained(error: OSError) -> tuple[str, int] | None:
    """The message and the exit code, unless the error is our own fault."""
    problem = f"{error.filename or 'the dataset'}: {error.strerror}."
    if error.errno in _DISK_NOT_READY:
        return f"{problem} Try again when the disk has room and is mounted.", 75
    if error.errno in _OUT_OF_RESOURCES:
        return f"{error.strerror}. Raise the limit (see ulimit -a), or try again when the host is less busy.", 75
    if error.errno in _NOT_ALLOWED or error.filename:
        return f"{problem} Check its name and permissions.", 2
    return None


def main() -> int:
    streams.protect()
    try:
        try:
            return _dispatch(sys.argv[1:])
        finally:
            sys.stdout.flush()
    except (InputError, HostNotReadyError) as error:
        _print_error(str(error))
        return 2 if isinstance(error, InputError) else 75
    except OSError as error:
        if not (explained := _explained(error)):
            raise
        _print_error(explained[0])
        return explained[1]
    except MemoryError:
        _print_error("Out of memory. Raise the limit, or use fewer --jobs.")
        return 75
    except KeyboardInterrupt:
        return 130
