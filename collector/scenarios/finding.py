"""Finds where a scenario type fits in a town, and builds a route around such a place. It needs only the map.

Whether a type fits is asked of its own script, so users' types are found like the built-in ones. A few places of each
group of like ones are probed. A route then goes to any place of the groups that passed.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from collector.geometry import distances_along
from collector.navigation import course, places
from collector.navigation.course import Course, Step
from collector.navigation.generate import has_room
from collector.navigation.places import Place
from collector.navigation.roads import Roads
from collector.navigation.way_around import MIN_LEAD, WayAround, way_around
from collector.scenarios.layout import RoadLayout
from collector.scenarios.parameters import Choice, Number
from collector.scenarios.registry import ScenarioType
from collector.scenarios.stage import why_unfit
from routestore.routes import Scenario

Parameters = dict[str, dict[str, str]]

_PROBES_PER_GROUP = 2
_PROBE_LEAD = 50  # some types need the ego at speed
_PROBE_REACH_M, _REACH_M = 260, 450  # past the trigger; the longest published distance is 300 m
_DRAWS, _PLACES_PER_DRAW = 10, 12
_USUAL_M = 150.0  # of a route, from its trigger on; what is longer goes partly before the trigger
_MIN_LEAD_RANGE = 40
_LENGTHEN_BY = 20
_MIN_SHARE = 0.8  # of the length asked for
_JUNCTION_WEIGHT_M, _MAX_WEIGHT_M = 60.0, 400.0  # a long road is drawn more often than a short one


class Found(NamedTuple):
    course: Course
    scenario: Scenario


class _Group(NamedTuple):
    number: int
    parked: bool  # the route starts at the trigger


class _Site(NamedTuple):
    """A trigger on a way, and a course that leads well past it."""

    way: WayAround
    start: int
    trigger: int
    layout: RoadLayout
    station: int


def _smallest(kind: ScenarioType) -> Iterator[Parameters]:
    """Each combination of the type's choices, with every number at the low end of its published range."""
    numbers = {name: each.published[0] for name, each in kind.parameters.items() if isinstance(each, Number)}
    choices = {name: each.words for name, each in kind.parameters.items() if isinstance(each, Choice)}
    for words in product(*choices.values()):
        values = numbers | dict(zip(choices, words, strict=True))
        yield {name: {"value": str(value)} for name, value in values.items()}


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

    def __init__(self, roads: Roads, on_progress: Callable[[], None] = lambda: None) -> None:
        self._roads, self.on_progress = roads, on_progress
        self._probes: dict[_Group, list[_Site]] = {}
        self._has_room: dict[str, bool] = {}
        self._fitting: dict[str, list[tuple[Parameters, dict[_Group, _Site]]]] = {}

    def has_room(self, kind: ScenarioType) -> bool:
        if kind.name not in self._has_room:
            passed = (
                each
                for tier in self._tiers
                for smallest in _smallest(kind)
                for each in self._passed(kind, smallest, tier)
            )
            self._has_room[kind.name] = any(passed)
        return self._has_room[kind.name]

    def find(self, kind: ScenarioType, length_m: float, rng: random.Random) -> Found:
        """For a type that the town has room for. The route is longer than `length_m` if the scenario needs that."""
        smallest, probes = rng.choice(self._fitting_groups(kind))
        choices = {name: smallest[name] for name, each in kind.parameters.items() if isinstance(each, Choice)}
        parameters = kind.draw(rng) | choices
        candidates = [(place, group.parked) for group in probes for place in self._groups[group.number]]
        weights = [
            _JUNCTION_WEIGHT_M if place.through else min(place.length_m, _MAX_WEIGHT_M) for place, _ in candidates
        ]
        for _ in range(_DRAWS):
            for place, parked in rng.choices(candidates, weights, k=_PLACES_PER_DRAW):
                lead = MIN_LEAD + round(rng.random() * max(_MIN_LEAD_RANGE, length_m - _USUAL_M))
                for site in self._sites(place, parked, lead, _REACH_M, length_m, rng):
                    found = self._route(kind, parameters, site, length_m)
                    if found and found.course.end >= _MIN_SHARE * length_m:
                        return found
            parameters = _shortened(kind, parameters, rng)
        site = rng.choice(list(probes.values()))
        found = self._route(kind, parameters, site, length_m) or self._route(
            kind, parameters | smallest, site, length_m
        )
        return found or Found(site.layout.course, _scenario(kind, smallest, site.layout.course, site.station))

    @cached_property
    def _groups(self) -> list[list[Place]]:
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

    def _fitting_groups(self, kind: ScenarioType) -> list[tuple[Parameters, dict[_Group, _Site]]]:
        """For each combination of choices that fits somewhere: the groups, each with the probe that passed."""
        for tier in self._tiers:
            if not self._fitting.get(kind.name):
                found = ((smallest, dict(self._passed(kind, smallest, tier))) for smallest in _smallest(kind))
                self._fitting[kind.name] = [(smallest, probes) for smallest, probes in found if probes]
        return self._fitting[kind.name]

    def _passed(self, kind: ScenarioType, smallest: Parameters, tier: list[_Group]) -> Iterator[tuple[_Group, _Site]]:
        for group in tier:
            for site in self._probes_of(group):
                if not why_unfit(kind, site.layout, site.station, smallest):
                    yield group, site
                    break

    def _probes_of(self, group: _Group) -> list[_Site]:
        """The place with the longest road, and others by chance."""
        self.on_progress()
        if group not in self._probes:
            rng = random.Random(group.number)
            longest, *others = sorted(self._groups[group.number], key=lambda place: -place.length_m)
            probed = [longest, *rng.sample(others, min(len(others), _PROBES_PER_GROUP - 1))]
            sites = (self._sites(place, group.parked, _PROBE_LEAD, _PROBE_REACH_M, 0, rng) for place in probed)
            self._probes[group] = [site for each in sites for site in each]
        return self._probes[group]

    def _sites(
        self, place: Place, parked: bool, lead: int, reach_m: int, length_m: float, rng: random.Random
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
        if why_unfit(kind, site.layout, site.station, parameters):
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
