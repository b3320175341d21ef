"""Checks routes and a user's expert with no server. Reads the question on standard input, and prints the faults."""

import sys
from pathlib import Path

import carla
import msgspec

from collector.expert import interface
from collector.planner import Planner, UnplannableError
from routestore.errors import InputError
from routestore.routes import Route


def faults(xodr: Path, routes: list[Route]) -> list[str]:
    try:
        planner = Planner(carla.Map(xodr.stem, xodr.read_text(encoding="utf-8-sig")))
    except (OSError, ValueError, RuntimeError) as error:
        return [f"{xodr} cannot be read as OpenDRIVE: {error}. Mend or remove it."]
    found = []
    for route in routes:
        try:
            planner.plan(route)
        except UnplannableError as error:
            found.append(str(error) if route.source in str(error) else f"{route.source}: {error}")
    return found


if __name__ == "__main__":
    expert, by_map = msgspec.json.decode(sys.stdin.buffer.read(), type=tuple[str, dict[str, list[Route]]])
    try:
        if expert:
            interface.load(expert)
    except InputError as error:
        answer = [str(error)]
    else:
        answer = [fault for xodr, routes in by_map.items() for fault in faults(Path(xodr), routes)]
    sys.stdout.flush()
    sys.stdout.buffer.write(b"\n" + msgspec.json.encode(answer))  # after whatever the C++ side has printed
