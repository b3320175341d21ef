"""Makes a course of the dense plan that a leaderboard evaluator hands to an agent.

The plan has places but names no lanes, and lanes overlap in a junction. So the plan is matched as a whole, to the chain
of linked lanes that lies nearest to it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import carla
import numpy as np

from collector.geometry import facing, flat
from collector.navigation import course
from collector.navigation.course import LANE_CHANGES, Command, Course, Step
from collector.navigation.planner import MAX_FROM_ROAD_M, UnplannableError
from collector.navigation.roads import LEFT, RIGHT, Lane, Roads, Spot

DensePlan = Sequence[tuple[carla.Transform, int]]
"""Places about a metre apart, each with the number of its `RoadOption`."""

_UNLINKED_COST_M = 3.0  # for going on in a lane that the last one does not lead to
_KEPT_MATCHES = 6
_SHORT_LANE_M = 3.0  # the plan may have no point in it
_MAX_STEP_BACK_M = 15.0


class _Match(NamedTuple):
    """The best way to put the plan on lanes, up to one of its points."""

    cost_m: float
    spot: Spot
    before: "_Match | None"


def course_of(roads: Roads, plan: DensePlan) -> Course:
    """Raises UnplannableError for a plan that is too short, or not on this map's roads."""
    commands = [Command(option) if option > 0 else Command.FOLLOW for _, option in plan]
    steps: list[Step] = []
    for step in map(Step, _spots(roads, [place for place, _ in plan]), commands):
        if not steps or _leads_on(steps[-1], step):
            steps.append(step)
    if len(steps) < 2:
        raise UnplannableError("the plan needs at least two different points")
    return course.build(steps)


def _leads_on(before: Step, step: Step) -> bool:
    """Where two legs of a plan meet, the second can repeat a point or begin a few metres back."""
    if step.command in LANE_CHANGES and step.spot.lane is before.spot.lane and step.spot.at >= before.spot.at:
        return True
    hop = (step.spot.position - before.spot.position) / facing(before.spot.waypoint.transform.rotation)
    is_leap = step.command in LANE_CHANGES and step.command == before.command and step.spot.lane is not before.spot.lane
    return hop.real > 0 or is_leap or abs(hop) > _MAX_STEP_BACK_M


def _spots(roads: Roads, places: list[carla.Transform]) -> list[Spot]:
    matches: list[_Match] = []
    for number, place in enumerate(places, 1):
        position = flat(place.location)
        nearest = roads.lane_of(roads.map.get_waypoint(place.location))
        if nearest is None or np.abs(nearest.points - position).min() > MAX_FROM_ROAD_M:
            raise UnplannableError(f"point {number} of the plan is not on a road of {roads.map.name}")
        ways_in: dict[Lane, tuple[float, _Match | None]] = {}
        for match in matches:  # the cheapest first
            for lane in _reachable(roads, match.spot.lane):
                ways_in.setdefault(lane, (match.cost_m, match))
        unlinked = (matches[0].cost_m + _UNLINKED_COST_M, matches[0]) if matches else (0.0, None)
        for lane in roads.junction_of(nearest) if nearest.is_junction else [nearest]:
            if lane not in ways_in or unlinked[0] < ways_in[lane][0]:
                ways_in[lane] = unlinked
        matches = []
        for lane, (cost_m, before) in ways_in.items():
            spot = Spot(lane, lane.nearest(position))
            matches.append(_Match(cost_m + abs(spot.position - position), spot, before))
        matches = sorted(matches, key=lambda match: match.cost_m)[:_KEPT_MATCHES]
    spots, last = [], next(iter(matches), None)
    while last is not None:
        spots.append(last.spot)
        last = last.before
    return spots[::-1]


def _reachable(roads: Roads, lane: Lane) -> list[Lane]:
    """The lanes in which the plan's next point can lie."""
    found = [lane, *lane.successors]
    for each in found:  # grows meanwhile
        if each.length_m < _SHORT_LANE_M:
            found += [successor for successor in each.successors if successor not in found]
    return found + [other for side in (LEFT, RIGHT) if (other := roads.beside(lane, side))]
