"""Gives a generated route its scenario."""

import random
from collections.abc import Mapping
from typing import get_args

from msgspec.structs import replace

from collector.navigation.planner import Planner
from collector.scenarios.layout import RoadLayout
from collector.scenarios.registry import ScenarioType
from collector.scenarios.stage import why_unfit
from collector.settings import HazardSettings
from routestore.routes import Route, Scenario
from routestore.situations import HazardKind

_MAX_SEEDS_TRIED = 40


def resolve(planner: Planner, route: Route, settings: HazardSettings, types: Mapping[str, ScenarioType]) -> Route:
    """If the route must have a certain hazard, this tries the seeds from its own on until one has room."""
    if route.generated is None:
        return route
    rng = random.Random(f"hazard {route.generated.seed}")
    family = route.generated.hazard
    if not family and rng.random() < settings.share:
        [family] = rng.choices(get_args(HazardKind), [getattr(settings.weights, each) for each in get_args(HazardKind)])
    kinds = [kind for kind in types.values() if kind.family == family]
    for seed in range(route.generated.seed, route.generated.seed + _MAX_SEEDS_TRIED) if kinds else ():
        other = replace(route, generated=replace(route.generated, seed=seed))
        layout = RoadLayout(planner.plan(other), planner.roads, None)
        for station in range(15, layout.course.end, 5):
            kind = rng.choice(kinds)
            parameters = kind.draw(rng)
            if not why_unfit(kind, layout, station, parameters):
                x, y, z, yaw_deg = layout.course.poses()[station]
                return replace(other, scenarios=(Scenario(kind.name, (x, y, z), yaw_deg, parameters),))
    return route
