"""Makes up a route from a seed: a random walk over the lanes, picked so that a plan holds every manoeuvre."""

import random

import numpy as np

from collector.course import LANE_CHANGES, Command, Step, change_lane, commands_of, follow
from collector.plane import distances_along
from collector.roads import LEFT, RIGHT, Lane, Roads, Spot, may_cross
from routestore.routes import Generated

# What a route should hold. Most routes cross junctions whatever they are picked for.
_THEMES = (Command.LEFT, Command.RIGHT, Command.STRAIGHT, Command.FOLLOW, Command.CHANGE_LEFT, Command.CHANGE_RIGHT)
_TRIES = 400
_SEARCH_M = 6000.0  # walked in search of the theme, which the town may not offer
_CLEAR_OF_JUNCTION = 20  # waypoints at the start, so that the ego is not placed on a stop line
_ROOM_TO_CHANGE = 45
_PAST_JUNCTION = 8


def _start(lanes: list[Lane], rng: random.Random) -> Spot | None:
    lane = rng.choice(lanes)
    free = len(lane.waypoints) - _CLEAR_OF_JUNCTION
    return Spot(lane, rng.randrange(3, free)) if free > 3 else None


def _lane_change(roads: Roads, spot: Spot, theme: Command, rng: random.Random) -> list[Step]:
    """The steps up to and through a change out of this lane, or none."""
    latest = len(spot.lane.waypoints) - _ROOM_TO_CHANGE
    if latest <= spot.at + 10 or rng.random() > (0.8 if theme in LANE_CHANGES else 0.1):
        return []
    side = {Command.CHANGE_LEFT: LEFT, Command.CHANGE_RIGHT: RIGHT}.get(theme) or rng.choice((LEFT, RIGHT))
    leave = Spot(spot.lane, rng.randrange(spot.at + 10, min(latest, spot.at + 120)))
    target = roads.beside(spot.lane, side)
    if target is None or not may_cross(leave.waypoint, side):
        return []
    if target.waypoints[target.nearest(leave.position)].lane_width < 2.8:
        return []
    return follow(spot, Command.FOLLOW, leave.at - 1) + change_lane(leave, target, side)


def _walk(roads: Roads, spot: Spot, length_m: float, theme: Command, rng: random.Random) -> list[Step] | None:
    """None if it runs into a dead end."""
    steps: list[Step] = []
    walked_m = 0.0
    while True:
        change = _lane_change(roads, spot, theme, rng)
        if change:
            spot = Spot(change[-1].spot.lane, change[-1].spot.at + 1)
        road = change + follow(spot, Command.FOLLOW)
        along_m = distances_along(np.array([step.spot.position for step in road]))
        if walked_m + along_m[-1] >= length_m and len(road) > _PAST_JUNCTION:
            count = int(along_m.searchsorted(length_m - walked_m)) + 1
            if count > len(change) - 2:  # never end half way through a lane change
                count = max(count, len(change) + 25 * bool(change))
            return steps + road[: max(count, _PAST_JUNCTION)]
        steps += road
        lanes = [spot.lane]
        while len(lanes) == 1 or lanes[-1].is_junction:
            if not lanes[-1].successors or len(lanes) > 50:
                return None
            lanes.append(rng.choice(sorted(lanes[-1].successors, key=lambda lane: lane.key)))
        for lane, command in zip(lanes[1:-1], commands_of(lanes)[1:-1], strict=True):
            steps += follow(Spot(lane, 0), command)
        walked_m += along_m[-1] + 1 + sum(lane.length_m for lane in lanes[1:-1])
        spot = Spot(lanes[-1], 0)


def _holds(steps: list[Step], theme: Command) -> bool:
    commands = {step.command for step in steps}
    return commands <= {Command.FOLLOW, Command.STRAIGHT} if theme == Command.FOLLOW else theme in commands


def generate(roads: Roads, recipe: Generated) -> list[Step] | None:
    """The same steps for the same map and recipe. None if the town has no way of that length."""
    rng = random.Random(f"path {recipe.seed}")
    theme = rng.choice(_THEMES)
    lanes = [lane for _, lane in sorted(roads.lanes.items()) if not lane.is_junction]
    walks: list[list[Step]] = []
    for _ in range(_TRIES if lanes else 0):
        if (start := _start(lanes, rng)) and (steps := _walk(roads, start, recipe.length_m, theme, rng)):
            if _holds(steps, theme):
                return steps
            walks.append(steps)
            if len(walks) * recipe.length_m >= _SEARCH_M:
                break
    return walks[0] if walks else None
