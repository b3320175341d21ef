"""Chooses which hazards a route gets, and where on its course."""

import random
from typing import get_args

import numpy as np

from collector.navigation.roads import LEFT, RIGHT
from collector.scenarios.kinds import HAZARDS
from collector.scenarios.sites import RoadLayout, Site
from collector.scenarios.xml_types import STAGED_AS
from collector.settings import HazardSettings
from routestore.routes import Route, Scenario
from routestore.situations import HazardKind

_RUN_UP_M = 40  # of a generated route, so that the ego meets its hazard at speed
_MIN_STATION = 10
_TRIGGER_REACH_M, _TRIGGER_COS = 3.0, 0.9
_SEARCH_M = 150  # beyond the place where a scenario asks for its hazard
_DEFAULT_DISTANCE_M = 25.0


def choose_sites(layout: RoadLayout, route: Route, settings: HazardSettings) -> tuple[list[Site], list[str]]:
    """The sites, in order, and the types of the scenarios that get none. They depend on the route alone."""
    if route.generated is not None:
        rng, kind = random.Random(f"hazard {route.generated.seed}"), route.generated.hazard
        site = _random_site(layout, kind, rng) if kind else _random_hazard(layout, settings, rng)
        return ([site] if site else []), []
    found = [(scenario, _site_for_scenario(layout, scenario)) for scenario in route.scenarios]
    sites = sorted((site for _, site in found if site), key=lambda site: site.station)
    return sites, [scenario.type for scenario, site in found if site is None]


def _random_hazard(layout: RoadLayout, settings: HazardSettings, rng: random.Random) -> Site | None:
    """Draws by weight, among the kinds that the course has room for."""
    if rng.random() >= settings.share:
        return None
    weights = {kind: weight for kind in get_args(HazardKind) if (weight := getattr(settings.weights, kind))}
    while weights:
        [kind] = rng.choices(list(weights), list(weights.values()))
        if site := _random_site(layout, kind, rng):
            return site
        del weights[kind]
    return None


def _random_site(layout: RoadLayout, kind: str, rng: random.Random) -> Site | None:
    stations = list(range(_RUN_UP_M, layout.course.end))
    rng.shuffle(stations)
    kerb = layout.kerb(0)
    return _first_site(layout, kind, stations, rng.choice((-kerb, kerb, kerb)))


def _site_for_scenario(layout: RoadLayout, scenario: Scenario) -> Site | None:
    """The site nearest to the place that the scenario asks for."""
    kind, trigger = STAGED_AS.get(scenario.type), _trigger_station(layout, scenario)
    if kind is None or trigger is None:
        return None
    end = layout.course.end
    wanted = trigger + _distance_m(scenario, end)
    first = max(trigger + HAZARDS[kind].min_trigger_gap_m, _MIN_STATION)
    stations = sorted(range(first, min(int(wanted) + _SEARCH_M, end)), key=lambda station: abs(station - wanted))
    direction = scenario.parameters.get("direction", {}).get("value", "")
    side = {"left": LEFT, "right": RIGHT}.get(direction, layout.kerb(trigger))
    site = _first_site(layout, kind, stations, side)
    return None if site is None else site._replace(scenario=scenario.type)


def _trigger_station(layout: RoadLayout, scenario: Scenario) -> int | None:
    """None if the course does not pass the trigger point in its direction."""
    course = layout.course
    away_m = np.abs(course.points - complex(*scenario.trigger[:2]))
    away_m[(course.headings / np.exp(1j * np.radians(scenario.trigger_yaw_deg))).real < _TRIGGER_COS] = np.inf
    station = int(away_m.argmin())
    return None if away_m[station] > _TRIGGER_REACH_M else station


def _distance_m(scenario: Scenario, route_m: int) -> float:
    """How far beyond its trigger point the scenario wants its hazard."""
    try:
        distance_m = float(scenario.parameters.get("distance", {}).get("value", _DEFAULT_DISTANCE_M))
    except ValueError:
        return _DEFAULT_DISTANCE_M
    return distance_m if 0 < distance_m < route_m else _DEFAULT_DISTANCE_M


def _first_site(layout: RoadLayout, kind: str, stations: list[int], preferred_side: int) -> Site | None:
    for station in stations:
        for side in (preferred_side, -preferred_side):
            if site := HAZARDS[kind].site_at(layout, station, side):
                return site
    return None
