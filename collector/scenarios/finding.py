"""Finds where a scenario type fits in a town, and builds a route around such a place. It needs only the map.

Whether a type fits is asked of its own script, so users' types are found like the built-in ones. A few places of each
group of like ones are probed. A route then goes to any place of the groups that passed. On a large map, which
groups passed is kept for the next process.
"""

import random
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash

from collector.geometry import distances_along
from collector.navigation import course, places
from collector.navigation.course import Course, Step
from collector.navigation.generate import has_room
from collector.navigation.places import Stretch
from collector.navigation.roads import Roads
from collector.navigation.way_around import MIN_LEAD, WayAround, way_around
from collector.scenarios.layout import RoadLayout
from collector.scenarios.parameters import Choice, Number
from collector.scenarios.registry import ScenarioType
from collector.scenarios.stage import why_unfit
from collector.world.scenery import Scenery
from routestore.routes import Scenario

Parameters = dict[str, dict[str, str]]

_PROBES_PER_GROUP = 2
_GROUPS_IN_MEMORY = 40  # the lanes of all of Town12's take 200 MiB
_PROBE_LEAD = 50  # some types need the ego at speed
_PROBE_REACH_M, _REACH_M = 260, 450  # past the trigger; the longest published distance is 300 m
_DRAWS, _PLACES_PER_DRAW = 10, 12
_USUAL_M = 150.0  # of a route, from its trigger on; what is longer goes partly before the trigger
_MIN_LEAD_RANGE = 40
_LENGTHEN_BY = 20
_MIN_SHARE = 0.8  # of the length asked for
_WAY_OUT_M, _KERB_M = 10, 2.0  # of a parking space: along the route, and from it to a parked car's nearest corner
_JUNCTION_WEIGHT_M, _MAX_WEIGHT_M = 60.0, 400.0  # a long road is drawn more often than a short one


class Found(NamedTuple):
    course: Course
    scenario: Scenario


class _Group(NamedTuple):
    number: int
    parked: bool  # the route starts at the trigger


# By type: each combination of its choices that fits somewhere, with the groups in which it does.
_Fitting = dict[str, list[tuple[Parameters, list[_Group]]]]


class _Site(NamedTuple):
    """A trigger on a way, and a course that leads well past it."""

    way: WayAround
    start: int
    trigger: int
    layout: RoadLayout
    station: int


def _cache_name(kinds: Collection[ScenarioType]) -> str:
    """It changes with the types, and with any code that has a say in where they fit."""
    ours = (path for module in (__file__, places.__file__) for path in Path(module).parent.rglob("*.py"))
    digest = xxhash.xxh3_64(" ".join(kind.name for kind in kinds).encode())
    for path in sorted({*ours, *(Path(kind.script.__code__.co_filename) for kind in kinds)}):
        with suppress(OSError):
            digest.update(path.read_bytes())
    return f"places-{digest.hexdigest()}"


def _smallest(kind: ScenarioType) -> Iterator[Parameters]:
    """Each combination of the type's choices, with every number at the low end of its published range."""
    numbers = {name: each.published[0] for name, each in kind.parameters.items() if isinstance(each, Number)}
    choices = {name: each.words for name, each in kind.parameters.items() if isinstance(each, Choice)}
    for words in product(*choices.values()):
        values = numbers | dict(zip(choices, words, strict=True))
        yield {name: {"value": str(value)} for name, value in values.items()}


def _fits(kind: ScenarioType, parameters: Parameters, site: _Site) -> bool:
    return not why_unfit(kind, site.layout, site.station, parameters)


def _distances(kind: ScenarioType) -> dict[str, Number]:
    return {name: each for name, each in kind.parameters.items() if isinstance(each, Number) and "distance" in name}


def _shortened(kind: ScenarioType, parameters: Parameters, rng: random.Random) -> Parameters:
    """Drawn again below what did not fit, so that distances are spread evenly over those that have room."""
    return parameters | {
        name: {"value": f"{rng.uniform(number.published[0], float(parameters[name]['value'])):.2f}"}
        for name, number in _distances(kind).items()
    }


def _station(steps: Sequence[Step], layout: RoadLayout) -> int:
    """Of the last of these steps, which begin where the course does."""
    near = distances_along(np.array([step.spot.position for step in steps]))[-1]
    return round(layout.course.locate(steps[-1].spot.position, near))


class PlaceFinder:
    """Its answers depend on the map and their arguments alone, whatever it was asked before."""

    def __init__(
        self, roads: Roads, on_progress: Callable[[], object] = lambda: None, scenery: Scenery | None = None
    ) -> None:
        """With `scenery`, a route does not start in a parking space that one of the map's own cars is in or before."""
        self._roads, self.on_progress, self._scenery = roads, on_progress, scenery
        self._fitting: _Fitting = {}

    def without_room(self, kinds: Collection[ScenarioType]) -> list[str]:
        """The names of those that fit nowhere. It is much quicker to ask for all types at once than one by one."""
        if new := [kind for kind in kinds if kind.name not in self._fitting]:
            name = _cache_name(new)
            if (fitting := self._roads.cache.read(name, _Fitting)) is None:
                fitting = {kind.name: [] for kind in new}
                for tier in self._tiers:
                    if unplaced := [kind for kind in new if not fitting[kind.name]]:
                        fitting |= self._survey(unplaced, tier)
                self._roads.cache.write(name, fitting)
            self._fitting |= fitting
        return sorted(kind.name for kind in kinds if not self._fitting[kind.name])

    def find(self, kind: ScenarioType, length_m: float, rng: random.Random) -> Found:
        """For a type that the town has room for. The route is longer than `length_m` if the scenario needs that."""
        self.without_room([kind])
        smallest, groups = rng.choice(self._fitting[kind.name])
        choices = {name: smallest[name] for name, each in kind.parameters.items() if isinstance(each, Choice)}
        parameters = kind.draw(rng) | choices
        candidates = [(place, group.parked) for group in groups for place in self._groups[group.number]]
        weights = [
            _JUNCTION_WEIGHT_M if place.through else min(place.length_m, _MAX_WEIGHT_M) for place, _ in candidates
        ]
        for _ in range(_DRAWS):
            for place, parked in rng.choices(candidates, weights, k=_PLACES_PER_DRAW):
                lead = MIN_LEAD + round(rng.random() * max(_MIN_LEAD_RANGE, length_m - _USUAL_M))
                for site in self._sites(place, parked, lead, _REACH_M, length_m, rng):
                    found = self._route(kind, parameters, site, length_m)
                    if found and found.course.end >= _MIN_SHARE * length_m and not (parked and self._is_taken(found)):
                        return found
            parameters = _shortened(kind, parameters, rng)
        site = next(site for site in self._probes(rng.choice(groups)) if _fits(kind, smallest, site))
        found = self._route(kind, parameters, site, length_m) or self._route(
            kind, parameters | smallest, site, length_m
        )
        return found or Found(site.layout.course, _scenario(kind, smallest, site.layout.course, site.station))

    def _is_taken(self, found: Found) -> bool:
        if self._scenery is None or self._scenery.is_streamed:  # that is listed only around the ego
            return False
        way_out = slice(_WAY_OUT_M)
        return bool(self._scenery.parked(found.course.points[way_out], found.course.z[way_out], _KERB_M))

    @cached_property
    def _groups(self) -> list[list[Stretch]]:
        return places.grouped(self._roads)

    @cached_property
    def _tiers(self) -> list[list[_Group]]:
        """A route changes lanes, or starts at its trigger, only for a type that fits nowhere without that."""
        firsts = list(enumerate(group[0] for group in self._groups))
        return [
            [_Group(number, False) for number, place in firsts if not place.change],
            [_Group(number, False) for number, place in firsts if place.change],
            [_Group(number, True) for number, place in firsts if not place.change and not place.through],
        ]

    def _survey(self, kinds: list[ScenarioType], tier: list[_Group]) -> _Fitting:
        found: _Fitting = {kind.name: [(smallest, []) for smallest in _smallest(kind)] for kind in kinds}
        for number, group in enumerate(tier, 1):
            sites = list(self._probes(group))
            for kind in kinds:
                for smallest, groups in found[kind.name]:
                    if any(_fits(kind, smallest, site) for site in sites):
                        groups.append(group)
            if number % _GROUPS_IN_MEMORY == 0:
                self._roads.forget_geometry()
        return {name: [each for each in choices if each[1]] for name, choices in found.items()}

    def _probes(self, group: _Group) -> Iterator[_Site]:
        """At the place with the longest road, and at others by chance. They are the same each time."""
        rng = random.Random(group.number)
        longest, *others = sorted(self._groups[group.number], key=lambda place: -place.length_m)
        for place in (longest, *rng.sample(others, min(len(others), _PROBES_PER_GROUP - 1))):
            yield from self._sites(place, group.parked, _PROBE_LEAD, _PROBE_REACH_M, 0, rng)

    def _sites(
        self, place: Stretch, parked: bool, lead: int, reach_m: int, length_m: float, rng: random.Random
    ) -> Iterator[_Site]:
        self.on_progress()
        way = way_around(self._roads, place, max(reach_m, length_m), rng)
        for trigger in way.triggers if way else ():
            assert way
            start = trigger if parked else way.start(trigger, lead)
            end = max((end for end in way.ends(trigger) if end <= trigger + reach_m), default=None)
            if start is not None and end is not None and has_room(way.steps[start:end]):
                layout = RoadLayout(course.build(way.steps[start : end + 1]), self._roads, None)
                yield _Site(way, start, trigger, layout, _station(way.steps[start : trigger + 1], layout))

    def _route(self, kind: ScenarioType, parameters: Parameters, site: _Site, length_m: float) -> Found | None:
        """The shortest that has the length and holds the scenario."""
        if not _fits(kind, parameters, site):
            return None
        steps, ends = site.way.steps, site.way.ends(site.trigger)
        along_m = distances_along(np.array([step.spot.position for step in steps[site.start :]]))
        end = next((end for end in ends if along_m[end - site.start] >= length_m), ends[-1])
        for last in dict.fromkeys((*ends[ends.index(end) :: _LENGTHEN_BY], ends[-1])):
            if not has_room(steps[site.start : last]):
                return None
            layout = RoadLayout(course.build(steps[site.start : last + 1]), self._roads, None)
            if site.station < layout.course.end and not why_unfit(kind, layout, site.station, parameters):
                scenario = _scenario(kind, parameters, layout.course, site.station)
                # A way that loops may pass the trigger too early.
                return Found(layout.course, scenario) if layout.trigger_station(scenario) == site.station else None
        return None


def _scenario(kind: ScenarioType, parameters: Parameters, along: Course, station: int) -> Scenario:
    x, y, z, yaw_deg = along.poses()[station]
    return Scenario(kind.name, (x, y, z), yaw_deg, parameters)
