"""Which hazards a route gets, and where on its course each has room."""

import random
from collections.abc import Callable
from typing import NamedTuple, get_args

import numpy as np

from collector.geometry import Mask
from collector.navigation.course import Course
from collector.navigation.roads import LEFT, RIGHT, Lane, Roads, kerb_side, next_lane, oncoming_lane
from collector.navigation.signals import RouteSignals
from collector.scenarios.xml_types import STAGED_AS
from collector.settings import HazardSettings
from routestore.routes import Route, Scenario
from routestore.situations import HazardKind

_RUN_UP_M = 40  # of a generated route, so that the ego meets its hazard at speed
_TRIGGER_REACH_M, _TRIGGER_COS = 3.0, 0.9
_SEARCH_M = 150  # from where a scenario asks for its hazard
_DEFAULT_DISTANCE_M = 25.0


class Site(NamedTuple):
    kind: HazardKind
    station: int
    side: int = RIGHT  # from which a vehicle cuts in, or a pedestrian comes
    crossing: Lane | None = None  # the junction lane that a red-light runner takes
    two_way: bool = False  # a blocked lane that is passed in the oncoming one
    scenario: str = ""  # its type, if it comes from route XML


class Sites:
    def __init__(self, course: Course, roads: Roads, signals: RouteSignals) -> None:
        self._course, self._roads, self._signals = course, roads, signals
        self._plain: Mask = ~(course.junction | course.changing)
        self._plain[course.end :] = False

    def choose(self, route: Route, settings: HazardSettings) -> tuple[list[Site], list[str]]:
        """The sites, in order, and the types of the scenarios that get none. They depend on the route alone."""
        if route.generated is not None:
            rng, kind = random.Random(f"hazard {route.generated.seed}"), route.generated.hazard
            site = self._anywhere(kind, rng) if kind else self._draw(rng, settings)
            return [site] if site else [], []
        found = [(scenario, self._for_scenario(scenario)) for scenario in route.scenarios]
        sites = sorted((site for _, site in found if site), key=lambda site: site.station)
        return sites, [scenario.type for scenario, site in found if site is None]

    def _draw(self, rng: random.Random, settings: HazardSettings) -> Site | None:
        """By weight, among the kinds that the course has room for."""
        weights = {kind: weight for kind in get_args(HazardKind) if (weight := getattr(settings.weights, kind))}
        if rng.random() >= settings.share:
            return None
        while weights:
            [kind] = rng.choices(list(weights), list(weights.values()))
            if site := self._anywhere(kind, rng):
                return site
            del weights[kind]
        return None

    def _anywhere(self, kind: HazardKind, rng: random.Random) -> Site | None:
        stations = list(range(_RUN_UP_M, self._course.end))
        rng.shuffle(stations)
        kerb = self._kerb(0)
        return self._first(kind, stations, rng.choice((-kerb, kerb, kerb)))

    def _for_scenario(self, scenario: Scenario) -> Site | None:
        course, kind = self._course, STAGED_AS.get(scenario.type)
        away_m = np.abs(course.points - complex(*scenario.trigger[:2]))
        away_m[(course.headings / np.exp(1j * np.radians(scenario.trigger_yaw_deg))).real < _TRIGGER_COS] = np.inf
        trigger = int(away_m.argmin())
        if kind is None or away_m[trigger] > _TRIGGER_REACH_M:
            return None
        try:
            distance_m = float(scenario.parameters.get("distance", {}).get("value", _DEFAULT_DISTANCE_M))
        except ValueError:
            distance_m = _DEFAULT_DISTANCE_M
        wanted = trigger + (distance_m if 0 < distance_m < course.end else _DEFAULT_DISTANCE_M)
        nearest = max(trigger + (kind != "red_light_runner") * 15, 10)
        stations = sorted(range(nearest, min(int(wanted) + _SEARCH_M, course.end)), key=lambda at: abs(at - wanted))
        direction = scenario.parameters.get("direction", {}).get("value", "")
        side = {"left": LEFT, "right": RIGHT}.get(direction, self._kerb(trigger))
        site = self._first(kind, stations, side)
        return site and site._replace(scenario=scenario.type)

    def _first(self, kind: HazardKind, stations: list[int], side: int) -> Site | None:
        fits: Callable[[int, int], Site | None] = getattr(self, f"_{kind}")
        return next((site for station in stations for each in (side, -side) if (site := fits(station, each))), None)

    def _kerb(self, station: int) -> int:
        return kerb_side(self._course.spots[station].waypoint)

    def _is_plain(self, station: int, before: int, after: int) -> bool:
        return station >= before and bool(self._plain[station - before : station + after].all())

    def _has_lane(self, station: int, before: int, after: int, side: int, *, oncoming: bool = False) -> bool:
        find = oncoming_lane if oncoming else next_lane
        spots = self._course.spots[station - before : station + after : 3]
        return all((lane := find(spot.waypoint, side)) and lane.lane_width > 2.8 for spot in spots)

    def _lead_stopped(self, station: int, _side: int) -> Site | None:
        return Site("lead_stopped", station) if self._is_plain(station, 15, 15) else None

    def _lead_braking(self, station: int, _side: int) -> Site | None:
        return Site("lead_braking", station) if self._is_plain(station, 12, 42) else None

    def _cut_in(self, station: int, side: int) -> Site | None:
        fits = self._is_plain(station, 5, 35) and self._has_lane(station, 4, 15, side)
        return Site("cut_in", station, side) if fits else None

    def _blocked_lane(self, station: int, side: int) -> Site | None:
        if not self._is_plain(station, 30, 30):
            return None
        if any(self._has_lane(station, 30, 30, each) for each in (side, -side)):
            return Site("blocked_lane", station)
        # The queue at a junction would stand where the ego has to come back.
        inner = -self._kerb(station)
        two_way = self._is_plain(station, 40, 40) and self._has_lane(station, 30, 30, inner, oncoming=True)
        return Site("blocked_lane", station, two_way=True) if two_way else None

    def _crossing_pedestrian(self, station: int, side: int) -> Site | None:
        # It starts from the kerb, so there must be no lane of the ego's direction in between.
        if side == self._kerb(station) and self._is_plain(station, 12, 12) and not self._has_lane(station, 0, 1, side):
            return Site("crossing_pedestrian", station, side)
        return None

    def _red_light_runner(self, station: int, side: int) -> Site | None:
        course = self._course
        if not any(round(light.station) == station for light in self._signals.lights):
            return None
        inside = [at for at in range(station, min(station + 40, course.end - 5)) if course.junction[at]]
        if not inside:
            return None
        for lane in sorted(self._roads.junction_of(course.spots[inside[0]].lane), key=lambda lane: lane.key):
            approach = lane.predecessors[0] if lane.predecessors else lane
            turn = lane.entry_heading / course.headings.item(station)
            lit = (approach.key[0], approach.key[2]) in self._signals.by_lane
            off_course = all(spot.lane is not approach for spot in course.spots[max(station - 200, 0) : station])
            if lit and off_course and not approach.is_junction and approach.length_m > 16 and turn.imag * side < -0.7:
                apart_m = np.abs(course.points[inside, None] - lane.points).min(axis=1)
                if apart_m.min() < 1:
                    return Site("red_light_runner", inside[int((apart_m < 1).argmax())], side, lane)
        return None
