"""The `routewarden` command. It imports only the subcommand that is called, so that each starts quickly."""

import argparse
import errno
import importlib
import os
import sys
from collections.abc import Sequence

from routestore.errors import HostNotReadyError, InputError
from routestore.text import printable

COMMANDS = {
    "run": "collect routes into DIR, or resume",
    "status": "show whether a run is healthy, and how far it is",
    "logs": "show a run's events",
    "stop": "stop a run and all its processes",
    "retry": "give rejected and failed routes their attempts back",
    "doctor": "check this host, the server and the plan",
    "service": "print or install a systemd unit for a run",
    "submit": "run as a Slurm job array",
    "audit": "check every route of a dataset",
    "report": "write a dataset's HTML report",
    "import": "adopt routes that another tool collected",
    "select": "keep the clips that are most worth learning from",
    "clean": "turn ROS bags into an aligned, checked, private corpus",
    "export": "write a collected route as a ROS 2 bag",
    "label": "make, review and measure hazard labels",
    "settings": "list every setting",
    "sim": "start the stand-in server on its own",
    "alerts": "send a confined service's waiting alerts (its unit calls this)",
}
_MODULES = {"import": "import_routes"}
_PASSING = (errno.ENOSPC, errno.EDQUOT, errno.ESTALE, errno.EIO)


def _dispatch(argv: Sequence[str]) -> int:
    if argv[:1] == ["sim"]:
        from simulator.cli import main as simulate

        return simulate(list(argv[1:]))
    if argv[:1] == ["--version"]:
        from importlib.metadata import version

        print(f"routewarden {version('routewarden')}")
        return 0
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
    return int(args.main(args))


def _complain(message: str) -> None:
    print("routewarden:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def main() -> int:
    try:
        code = _dispatch(sys.argv[1:])
        sys.stdout.flush()
    except (InputError, HostNotReadyError) as error:
        _complain(str(error))
        return 2 if isinstance(error, InputError) else 75
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        if error.errno not in (*_PASSING, errno.EACCES, errno.EPERM, errno.EROFS, errno.ENAMETOOLONG):
            raise
        remedy = (
            "Try again when the disk has room and is mounted."
            if error.errno in _PASSING
            else "Check its name and permissions."
        )
        _complain(f"{error.filename or 'the dataset'}: {error.strerror}. {remedy}")
        return 75 if error.errno in _PASSING else 2
    except KeyboardInterrupt:
        return 130
    return code
