"""Which scenario types each town has room for, and the CPU time to find places for them. It needs no server."""

import argparse
import os
import random
import tempfile
import time
from pathlib import Path

import carla

from collector.navigation.roads import Roads
from collector.scenarios import registry
from collector.scenarios.finding import PlaceFinder
from routestore import opendrive
from simulator import towns


def measure(town: str, xodr: Path) -> str:
    types, finder = registry.built_in(), PlaceFinder(Roads(carla.Map(town, opendrive.read(xodr))))
    started_s = time.process_time()
    no_room = finder.without_room(types.values())
    surveyed_s = time.process_time()
    routes = [finder.find(kind, 180.0, random.Random(name)) for name, kind in types.items() if name not in no_room]
    route_s = (time.process_time() - surveyed_s) / max(len(routes), 1)
    return (
        f"{town}: room for {len(routes)} types, found in {surveyed_s - started_s:.1f} s; {route_s:.2f} s a route. "
        f"No room: {', '.join(no_room) or 'none'}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--maps", type=Path, help="a folder of .xodr files, beside the built-in town")
    parser.add_argument("--towns", nargs="+", help="only these")
    options = parser.parse_args()
    files = towns.town_files(options.maps and options.maps.resolve())
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # so that no earlier search is read from the map cache
        for town in options.towns or sorted(files):
            print(measure(town, files[town]), flush=True)


if __name__ == "__main__":
    main()
