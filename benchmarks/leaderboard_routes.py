"""Reads leaderboard route files, and chooses among their routes."""

import math
import random
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from xml.etree import ElementTree

import xxhash

NO_SCENARIO = "NoScenario"
SAME_PLACE_M = 10.0


@dataclass(frozen=True)
class Route:
    name: str
    """Type, town, id and a digest of the content, since the public sets use the same ids many times."""
    id: str
    town: str
    type: str
    """Of its first scenario."""
    xml: str
    points: tuple[complex, ...]
    scenario_points: tuple[complex, ...]
    """The triggers, and the other places that its scenarios name."""

    @property
    def place(self) -> complex:
        return (self.scenario_points or self.points)[0]


def _points(elements: Iterable[ElementTree.Element]) -> tuple[complex, ...]:
    return tuple(complex(float(each.attrib["x"]), float(each.attrib["y"])) for each in elements if "x" in each.attrib)


def _route(element: ElementTree.Element) -> Route:
    scenarios = element.findall("scenarios/scenario")
    kind = scenarios[0].attrib["type"] if scenarios else NO_SCENARIO
    xml = ElementTree.tostring(element, encoding="unicode").strip()
    route_id, town = element.attrib["id"], element.attrib["town"]
    name = re.sub(r"[^\w-]", "_", f"{kind}-{town}-{route_id}-{xxhash.xxh32_hexdigest(xml.encode())[:6]}")
    points = _points(element.iterfind("waypoints/position"))
    places = [*element.iterfind("scenarios/scenario/trigger_point"), *element.iterfind("scenarios/scenario/*")]
    return Route(name, route_id, town, kind, xml, points, _points(places))


def read(paths: Iterable[Path]) -> list[Route]:
    """From files, and from the .xml files anywhere under folders. Raises ValueError for a bad file or no route.

    Public sets have a few routes without two points, which lead nowhere and are left out.
    """
    routes = {}
    for path in paths:
        found = []
        for file in sorted(path.rglob("*.xml")) if path.is_dir() else [path]:
            try:
                found += map(_route, ElementTree.parse(file).iter("route"))
            except (OSError, ElementTree.ParseError, KeyError, ValueError) as error:
                raise ValueError(f"{file} is no leaderboard route file: {error!r}") from error
        if not found:
            raise ValueError(f"{path} holds no route")
        routes |= {route.name: route for route in found}
    return [route for route in routes.values() if len(route.points) > 1]


def scenario_types(scenario_runner: Path) -> set[str]:
    """The names that the evaluator can find a class for."""
    sources = (file.read_text() for file in scenario_runner.glob("srunner/scenarios/*.py"))
    return {name for source in sources for name in re.findall(r"^class (\w+)", source, re.MULTILINE)}


def _is_among(route: Route, others: Iterable[Route]) -> bool:
    """The sets repeat a scene under other ids and in other weather."""
    return any(
        (other.type, other.town) == (route.type, route.town) and abs(other.place - route.place) < SAME_PLACE_M
        for other in others
    )


def without(routes: list[Route], excluded: list[Route]) -> list[Route]:
    """Leaves out each route that has the type of an excluded one at the same place."""
    by_type = _by_type(excluded)
    return [route for route in routes if not _is_among(route, by_type[route.type])]


def _by_type(routes: list[Route]) -> defaultdict[str, list[Route]]:
    groups = defaultdict(list)
    for route in sorted(routes, key=lambda route: route.name):
        groups[route.type].append(route)
    return groups


def sample(routes: list[Route], count: int, seed: int) -> list[Route]:
    """One route of each type in turn. A larger sample begins with the smaller one.

    A type comes to a place a second time only when it has no other left.
    """
    drawn = []
    for kind, group in _by_type(routes).items():
        random.Random(f"{seed}/{kind}").shuffle(group)
        chosen: list[Route] = []
        for route in group:
            if len(chosen) < count and not _is_among(route, chosen):
                chosen.append(route)
        drawn.append(chosen + [route for route in group[: 2 * count] if route not in chosen])
    return [route for lap in zip_longest(*drawn) for route in lap if route][:count]


def outline(route: Route, step_m: float) -> list[complex]:
    """Places on the straight lines between the route's points, and those of its scenarios."""
    places = [*route.points, *route.scenario_points]
    for start, end in zip(route.points, route.points[1:], strict=False):
        steps = math.ceil(abs(end - start) / step_m)
        places += [start + (end - start) * step / steps for step in range(1, steps)]
    return places
