"""Makes up a route from a seed: a random walk over the lanes, picked so that a plan has all manoeuvres."""

import random
from itertools import groupby

import numpy as np

from collector.geometry import Floats, distances_along, flat
from collector.navigation.course import LANE_CHANGES, Command, Step, change_lane, commands_of, follow
from collector.navigation.roads import CAR_WIDTH_M, LEFT, MAX_TAPER, RIGHT, Lane, Roads, Spot, may_cross, next_lane
from routestore.routes import Generated

# Each route is picked for one of these. Most cross junctions anyway.
_MANOEUVRES = (Command.LEFT, Command.RIGHT, Command.STRAIGHT, Command.FOLLOW, Command.CHANGE_LEFT, Command.CHANGE_RIGHT)
_TRIES = 400
_SEARCH_M = 6000.0  # walked in search of the manoeuvre, which the town may not offer
_CLEAR_OF_JUNCTION = 20  # waypoints at the start, so that the ego is not placed on a stop line
_ROOM_TO_CHANGE = 45
_PAST_JUNCTION, _PAST_LANE_CHANGE = 8, 25  # waypoints before a route may end
_MIN_LANE_M = 0.01  # a shorter lane counts as this long, so that a search in a ring of them ends
_MIN_SHARE = 0.8  # of the length asked for; a walk counts a metre for a lane of a few centimetres
_MAX_OVERRUN_M = 1000.0  # in search of a place to end
_LAP = 200  # waypoints; a way that is back at a place this soon has gone all round a roundabout


def _start(lanes: list[Lane], rng: random.Random) -> Spot | None:
    lane = rng.choice(lanes)
    free = len(lane.waypoints) - _CLEAR_OF_JUNCTION
    return Spot(lane, rng.randrange(3, free)) if free > 3 else None


def _start_on_short_lanes(lanes: list[Lane], rng: random.Random) -> Spot | None:
    """Converted maps often cut their roads into pieces that are shorter than the room which a start needs."""
    lane = ahead = rng.choice(lanes)
    room_m = lane.length_m
    while room_m < _CLEAR_OF_JUNCTION:
        if len(ahead.successors) != 1 or (ahead := ahead.successors[0]).is_junction:
            return None
        room_m += max(ahead.length_m, _MIN_LANE_M)
    # A lane's first waypoint is also the end of whatever lies before it.
    return Spot(lane, 1) if len(lane.waypoints) > 1 else None


def _along_m(steps: list[Step]) -> Floats:
    return distances_along(np.array([step.spot.position for step in steps]))


def _lane_change(roads: Roads, spot: Spot, manoeuvre: Command, rng: random.Random) -> list[Step]:
    """The steps up to and through a change out of this lane, or none."""
    latest = len(spot.lane.waypoints) - _ROOM_TO_CHANGE
    if latest <= spot.at + 10 or rng.random() > (0.8 if manoeuvre in LANE_CHANGES else 0.1):
        return []
    side = {Command.CHANGE_LEFT: LEFT, Command.CHANGE_RIGHT: RIGHT}.get(manoeuvre) or rng.choice((LEFT, RIGHT))
    leave = Spot(spot.lane, rng.randrange(spot.at + 10, min(latest, spot.at + 120)))
    target = roads.beside(spot.lane, side)
    if target is None or not may_cross(leave.waypoint, side):
        return []
    if target.waypoints[target.nearest(leave.position)].lane_width < 2.8:
        return []
    return follow(spot, Command.FOLLOW, leave.at - 1) + change_lane(leave, target, side)


def _walk(
    roads: Roads, spot: Spot, length_m: float, manoeuvre: Command, rng: random.Random, *, short_lanes: bool
) -> list[Step] | None:
    """None if it runs into a dead end. With `short_lanes`, the room past a junction may span several lanes."""
    steps: list[Step] = []
    walked_m, past_junction = 0.0, 0
    while walked_m < length_m + _MAX_OVERRUN_M:
        change = _lane_change(roads, spot, manoeuvre, rng)
        if change:
            spot = Spot(change[-1].spot.lane, change[-1].spot.at + 1)
        road = change + follow(spot, Command.FOLLOW)
        along_m = _along_m(road)
        past_junction = len(road) + (past_junction if short_lanes else 0)
        if walked_m + along_m[-1] >= length_m and past_junction > _PAST_JUNCTION:
            count = int(along_m.searchsorted(length_m - walked_m)) + 1
            if count > len(change) - 2:  # never end half way through a lane change
                count = max(count, len(change) + _PAST_LANE_CHANGE if change else 0)
            return steps + road[: max(count, _PAST_JUNCTION)]
        steps += road
        lanes = [spot.lane]
        while len(lanes) == 1 or lanes[-1].is_junction:
            if not lanes[-1].successors or len(lanes) > 50 or lanes[-1].breaks_off:
                return None
            lanes.append(rng.choice(sorted(lanes[-1].successors, key=lambda lane: lane.key)))
        for lane, command in zip(lanes[1:-1], commands_of(lanes)[1:-1], strict=True):
            steps += follow(Spot(lane, 0), command)
            past_junction = 0
        to_exit_m = abs(flat(spot.lane.exit.transform.location) - road[-1].spot.position) if short_lanes else 1
        to_exit_m = max(to_exit_m, _MIN_LANE_M)
        walked_m += along_m[-1] + to_exit_m + sum(lane.length_m for lane in lanes[1:-1])
        spot = Spot(lanes[-1], 0)
    return None


def has_room(steps: list[Step]) -> bool:
    """A lane may be narrower than the car only in passing, where it opens or closes beside another."""
    if not steps[0].spot.lane.is_driving:
        return False
    for is_narrow, run in groupby(steps, lambda step: step.spot.waypoint.lane_width < CAR_WIDTH_M):
        narrow = list(run)
        if is_narrow and (len(narrow) > MAX_TAPER or not all(_is_taper(step.spot) for step in narrow)):
            return False
    return True


def _is_taper(spot: Spot) -> bool:
    if spot.lane.is_strip:
        return False
    return spot.lane.is_junction or any(next_lane(spot.waypoint, side) for side in (LEFT, RIGHT))


def _contains(steps: list[Step], manoeuvre: Command) -> bool:
    commands = {step.command for step in steps}
    return commands <= {Command.FOLLOW, Command.STRAIGHT} if manoeuvre == Command.FOLLOW else manoeuvre in commands


def _goes_in_a_circle(steps: list[Step]) -> bool:
    entered: dict[Lane, int] = {}
    for at, step in enumerate(steps):
        if at == 0 or step.spot.lane is not steps[at - 1].spot.lane:
            if at - entered.get(step.spot.lane, -_LAP) < _LAP:
                return True
            entered[step.spot.lane] = at
    return False


def generate(roads: Roads, recipe: Generated) -> list[Step] | None:
    """The same steps for the same map and recipe. None if the town has no way of that length."""
    rng = random.Random(f"path {recipe.seed}")
    manoeuvre = rng.choice(_MANOEUVRES)
    lanes = [lane for _, lane in sorted(roads.lanes.items()) if not lane.is_junction]
    if not lanes:
        return None
    for short_lanes in (False, True):
        walks: list[list[Step]] = []
        for _ in range(_TRIES):
            start = _start_on_short_lanes(lanes, rng) if short_lanes else _start(lanes, rng)
            if start is None:
                continue
            steps = _walk(roads, start, recipe.length_m, manoeuvre, rng, short_lanes=short_lanes)
            if not steps or not has_room(steps) or _along_m(steps)[-1] < _MIN_SHARE * recipe.length_m:
                continue
            if _contains(steps, manoeuvre) and not _goes_in_a_circle(steps):
                return steps
            walks.append(steps)
            if len(walks) * recipe.length_m >= _SEARCH_M:
                break
        if walks:
            return min(walks, key=_goes_in_a_circle)
    return None
