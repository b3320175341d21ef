"""`routewarden sim`: the stand-in on its own."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import msgspec

from simulator import faults
from simulator.errors import RefusedError, UsageError
from simulator.network import PORTS, Network
from simulator.settings import StandinSettings
from simulator.towns import files_in, town_files

PROG = "routewarden sim"
BANNER = "routewarden stand-in for the CARLA server: its pictures are drawings\nDisabling core dumps."


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{PROG} --help`")


def _parser() -> Parser:
    parser = Parser(prog=PROG, description="A CPU stand-in for the CARLA server, on loopback.")
    parser.add_argument("--port", type=int, default=2000, metavar="P", help="take ports P to P+2 (default 2000)")
    parser.add_argument("--maps", type=Path, metavar="DIR", help="a folder of towns, as .xodr or .xodr.gz files")
    parser.add_argument(
        "--fault", action="append", default=[], metavar="SPEC", help="inject a fault, such as segfault:tick=200"
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help=f"one of: {', '.join(StandinSettings.__struct_fields__)}",
    )
    return parser


def _settings(assignments: Sequence[str]) -> StandinSettings:
    values = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or key not in StandinSettings.__struct_fields__:
            keys = ", ".join(StandinSettings.__struct_fields__)
            raise UsageError(f"--set {assignment}: write KEY=VALUE, with a key from {keys}")
        values[key] = value
    try:
        unquoted = {
            key: msgspec.json.decode(text) if text[:1] == '"' else text.strip("'") for key, text in values.items()
        }
        return msgspec.convert(unquoted, StandinSettings, strict=False)
    except msgspec.DecodeError as error:
        raise UsageError(f"--set: {error}; the `standin` table in docs/settings.md has the values allowed") from error


def _serve(argv: Sequence[str]) -> None:
    options = _parser().parse_args(argv)
    settings = _settings(options.set)
    specs = [faults.parse(spec) for spec in options.fault]
    if settings.start_s:
        specs.append(faults.Fault(kind="slow-start", seconds=settings.start_s))
    if settings.load_s:
        specs.append(faults.Fault(kind="slow-load", seconds=settings.load_s))
    if not 0 < options.port <= 65536 - PORTS:
        raise UsageError(f"--port {options.port}: choose a port from 1 to {65536 - PORTS}")
    if options.maps and not files_in(options.maps):
        raise UsageError(f"--maps {options.maps}: no .xodr file there; name a folder of OpenDRIVE files")
    injected = faults.Faults(faults.for_this_start(specs))

    print(BANNER, flush=True)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    injected.on_time()
    try:
        network = Network(options.port)
    except OSError as error:
        print(f"Exception thrown: bind: {error.strerror}", file=sys.stderr)
        faults.die("segfault")

    # Imported once the ports are taken, so that an early client waits in the queue and is not turned away.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("HOME", "/")  # importing carla segfaults without one
    from simulator.calls import Dispatcher
    from simulator.engine import Engine

    try:
        engine = Engine(network, town_files(options.maps, settings.profile), settings, injected)
    except OSError as error:
        raise UsageError(f"--set tick_log: cannot write {error.filename}: {error.strerror}") from error
    network.on_call, network.on_connect = Dispatcher(engine), injected.on_connect
    engine.run()


def main(argv: Sequence[str]) -> int:
    """Serves until it is killed, unless the input is bad."""
    try:
        _serve(argv)
    except (UsageError, RefusedError) as error:
        print(f"{PROG}: {error}", file=sys.stderr)
    return 2
