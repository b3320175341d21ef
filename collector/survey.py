"""Checks routes and a user's expert with no server. Reads the question on standard input, and prints the faults."""

import math
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import carla
import msgspec

from collector.expert import interface
from collector.planner import Planner, UnplannableError
from routestore.errors import InputError
from routestore.routes import Route

SMALLEST_SHARE = 200
MOST_WORKERS = 8  # each holds a map, and a large one takes gigabytes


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


def survey(by_map: dict[str, list[Route]]) -> list[str]:
    """On all cores. Each share parses its map anew, so a share is never small."""
    cores = len(os.sched_getaffinity(0))
    shares = []
    for xodr, routes in by_map.items():
        size = max(SMALLEST_SHARE, math.ceil(len(routes) / cores))
        shares += [(Path(xodr), routes[start : start + size]) for start in range(0, len(routes), size)]
    with ProcessPoolExecutor(
        max(1, min(cores, len(shares), MOST_WORKERS)), multiprocessing.get_context("fork")
    ) as pool:
        return [fault for job in [pool.submit(faults, *share) for share in shares] for fault in job.result()]


if __name__ == "__main__":
    expert, by_map = msgspec.json.decode(sys.stdin.buffer.read(), type=tuple[str, dict[str, list[Route]]])
    try:
        if expert:
            interface.load(expert)
    except InputError as error:
        answer = [str(error)]
    else:
        answer = survey(by_map)
    sys.stdout.flush()
    sys.stdout.buffer.write(b"\n" + msgspec.json.encode(answer))  # after whatever the C++ side has printed
