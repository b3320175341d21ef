"""Plans route files as `run` does, and lays out each scenario. It counts what is refused, and needs no server."""

import argparse
import os
import random
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import carla

from collector.navigation.planner import Planner, UnplannableError
from collector.scenarios import registry
from collector.scenarios.choosing import ScenarioChooser
from collector.scenarios.layout import RoadLayout
from collector.scenarios.places import NoRoomError
from collector.scenarios.stage import Stage
from collector.settings import HazardSettings
from routestore import opendrive, route_xml
from routestore.routes import Route, Scenario
from simulator import towns

REFUSED, NO_ROOM = "refused", "no room"


def _lack(layout: RoadLayout, scenario: Scenario) -> str | None:
    kind, trigger = registry.built_in().get(scenario.type), layout.trigger_station(scenario)
    if kind is None:
        return "there is no such type"
    if trigger is None:
        return "its trigger point is not on the route"
    try:
        next(kind.script(Stage(layout, trigger, kind.read(scenario.parameters), random.Random(0))))
    except NoRoomError as error:
        return str(error)
    return None


def faults_in(town: str, xodr: Path, routes: list[Route]) -> Iterator[tuple[str, str]]:
    """One for each route that is refused, and for each scenario that its route has no room for."""
    planner = Planner(carla.Map(town, opendrive.read(xodr)))
    chooser = ScenarioChooser(planner, registry.built_in(), HazardSettings())
    for route in routes:
        try:
            layout = RoadLayout(chooser.resolve(route).course, planner.roads, None)
        except UnplannableError as error:
            yield REFUSED, f"{route.source}: {error}"
            continue
        for scenario in route.scenarios:
            if lack := _lack(layout, scenario):
                yield NO_ROOM, f"{route.source}: {scenario.type}: {lack}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("routes", type=Path, nargs="+", help="route files, and folders of them")
    parser.add_argument("--maps", type=Path, help="a folder of .xodr files, beside the built-in town")
    options = parser.parse_args()
    maps = towns.town_files(options.maps and options.maps.resolve())
    by_town: dict[str, list[Route]] = defaultdict(list)
    counts: Counter[str] = Counter()
    for file in (file for path in options.routes for file in (sorted(path.rglob("*.xml")) or [path])):
        routes, faults = route_xml.read_each(file)
        counts.update(routes=len(routes), broken=len(faults), scenarios=sum(len(each.scenarios) for each in routes))
        print(*(f"broken: {fault}\n" for fault in faults), sep="", end="")
        for route in routes:
            by_town[route.town].append(route)
    if unknown := sorted(by_town.keys() - maps.keys()):
        parser.error(f"--maps lacks {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # for the map cache
        for town, routes in sorted(by_town.items()):
            for kind, fault in faults_in(town, maps[town], routes):
                counts[kind] += 1
                print(f"{kind}: {fault}", flush=True)
    print(f"{counts['broken']} broken routes. Of {counts['routes']} others, {counts[REFUSED]} are refused.")
    print(f"Of {counts['scenarios']} scenarios, {counts[NO_ROOM]} have no room.")


if __name__ == "__main__":
    main()
