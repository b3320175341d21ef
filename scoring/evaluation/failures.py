"""Turns an evaluation's failures into orders for the next collection."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import cast

from routestore.evaluation import DriveScore, Incident
from routestore.situations import HazardKind, Order, daytime_of, sky_of
from scoring.evaluation.drives import UNFINISHED

ROUTES_PER_FAILURE = 5
MAX_ROUTES_PER_ORDER = 10_000
MAX_ORDERS = 1000
SCENARIO_REACH_M = 150.0  # from a scenario's trigger, on a route that has several


def _scenario_at(drive: DriveScore, incident: Incident) -> str:
    """Empty if no scenario can be held to account."""
    skipped = {each.type for each in drive.skipped}
    if len(drive.route.scenarios) <= 1:
        return next((kind for kind in drive.scenarios if kind not in skipped), "")
    if incident.place is None:
        return ""
    near = ((math.dist(each.trigger[:2], incident.place), each.type) for each in drive.route.scenarios)
    return min((each for each in near if each[0] < SCENARIO_REACH_M and each[1] not in skipped), default=(0, ""))[1]


def orders(drives: Iterable[DriveScore], families: Mapping[str, str], batch: str) -> list[Order]:
    """The commonest first. A crash of the agent's code gives none, since more data would not mend it.

    `families` is by built-in type. An order names the family too, as the next run's towns may lack room for the type.
    """
    failures: Counter[Order] = Counter()
    for drive in drives:
        weather = drive.route.weather[0].values if drive.route.weather else {}
        driving = (each for each in drive.incidents if not (drive.agent_failure and each.kind == UNFINISHED))
        kinds = {_scenario_at(drive, incident) for incident in driving}
        for kind in sorted({kind if kind in families else "" for kind in kinds}):
            failures[Order(scenario=kind, sky=sky_of(weather), daytime=daytime_of(weather))] += 1
    return [
        Order(
            scenario=order.scenario,
            hazard=cast("HazardKind", families.get(order.scenario, "")),
            sky=order.sky,
            daytime=order.daytime,
            routes=min(ROUTES_PER_FAILURE * number, MAX_ROUTES_PER_ORDER),
            batch=batch,
        )
        for order, number in failures.most_common(MAX_ORDERS)
    ]
