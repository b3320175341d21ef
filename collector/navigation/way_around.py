"""Builds a route around a place: a way that leads to it, through it, and on."""

import random
from collections.abc import Sequence
from typing import NamedTuple

from collector.navigation.course import LANE_CHANGES, Step, change_lane, commands_of, follow
from collector.navigation.places import Stretch
from collector.navigation.roads import Lane, Roads, Spot, may_cross, next_lane

# Lengths are in waypoints, which are about a metre apart.
MIN_LEAD = 12  # before the trigger, as in Bench2Drive's routes
_BEFORE_JUNCTION = ((20, 32), (33, 60), (61, 120))  # a trigger is offered in each of these ranges
_JUST_BEFORE_JUNCTION = (10, 14)  # and in this one, for a type that fits none of those
_MIN_TO_JUNCTION = 12
_TO_LANE_CHANGE, _CHANGE_TO_JUNCTION = (22, 40), (50, 80)
_BETWEEN_CHANGES = 45
_ROAD_LEFT = 80  # after a trigger on a road, where the road is long enough
_CLEAR_AHEAD, _CLEAR_BEHIND = 15, 8  # between a junction, and a route's start or end
_PAST_LANE_CHANGE = 25
_MAX_LANES = 20_000  # a ring of very short lanes would be walked for long


class WayAround(NamedTuple):
    """It is longer at both ends than a route needs, where the roads allow."""

    steps: list[Step]
    triggers: list[int]  # the steps that are worth trying

    def start(self, trigger: int, lead: int) -> int | None:
        """A step at which the ego can be placed, as near as can be to `lead` before the trigger."""
        steps = self.steps
        for index in sorted(range(1, trigger - MIN_LEAD + 1), key=lambda index: abs(trigger - lead - index)):
            if steps[index].spot.at and not any(map(_is_busy, steps[index - 1 : index + _CLEAR_AHEAD])):
                return index
        return None

    def ends(self, trigger: int) -> list[int]:
        """The steps after the trigger at which a route can end."""
        found, free_from = [], trigger + 1
        for index, step in enumerate(self.steps[trigger:], trigger):
            if _is_busy(step):
                free_from = max(free_from, index + (_CLEAR_BEHIND if step.spot.lane.is_junction else _PAST_LANE_CHANGE))
            if index >= free_from:
                found.append(index)
        return found


def _is_busy(step: Step) -> bool:
    return step.spot.lane.is_junction or step.command in LANE_CHANGES


def _walk(lane: Lane, length_m: float, rng: random.Random, *, backwards: bool = False) -> list[Lane]:
    """The lanes after this one, or before it, in the order of driving. It stops short at a dead end."""
    lanes: list[Lane] = []
    while length_m > 0 and len(lanes) < _MAX_LANES:
        linked = lane.predecessors if backwards else lane.successors
        usable = [each for each in linked if not (each.is_strip or each.breaks_off)]
        if not usable:
            break
        lane = rng.choice(sorted(usable, key=lambda each: each.key))
        lanes.append(lane)
        length_m -= lane.length_m
    return lanes[::-1] if backwards else lanes


def _steps(lanes: Sequence[Lane]) -> list[Step]:
    commands = commands_of(list(lanes))
    return [step for lane, command in zip(lanes, commands, strict=True) for step in follow(Spot(lane, 0), command)]


def _count(lanes: Sequence[Lane]) -> int:
    return sum(len(lane.waypoints) for lane in lanes)


def _spot_beside(roads: Roads, spot: Spot, side: int) -> Spot | None:
    lane = None if spot.lane.is_junction else roads.lane_of(next_lane(spot.waypoint, side))
    return Spot(lane, lane.nearest(spot.position)) if lane else None


def _changed_out(
    roads: Roads, steps: list[Step], at: int, side: int, onward_m: float, rng: random.Random
) -> list[Step] | None:
    """The same up to step `at`, and from there in the next lane."""
    beside = _spot_beside(roads, steps[at].spot, side) if at < len(steps) else None
    if beside is None or not may_cross(steps[at].spot.waypoint, side):
        return None
    change = change_lane(steps[at].spot, beside.lane, side)
    return steps[:at] + change + _steps([beside.lane, *_walk(beside.lane, onward_m, rng)])[change[-1].spot.at + 1 :]


def _changed_into(
    roads: Roads, steps: list[Step], at: int, side: int, lead_m: float, rng: random.Random
) -> WayAround | None:
    """The same from step `at`, and up to there in the next lane. The trigger comes before the change."""
    own = steps[at].spot
    beside = _spot_beside(roads, own, -side)
    if beside is None or not may_cross(beside.waypoint, side):
        return None
    before = _walk(beside.lane, lead_m, rng, backwards=True)
    lead = _steps([*before, beside.lane])[: _count(before) + beside.at]
    change = change_lane(beside, own.lane, side)
    onward = steps[at + change[-1].spot.at - own.at + 1 :]
    return WayAround(lead + change + onward, [len(lead) - rng.randint(*_TO_LANE_CHANGE)])


def _changed_twice(
    roads: Roads, steps: list[Step], at: int, side: int, onward_m: float, rng: random.Random
) -> list[Step] | None:
    """The second change leads on across the road if it can, and else back."""
    once, again = _changed_out(roads, steps, at, side, onward_m, rng), at + _BETWEEN_CHANGES
    if once is None:
        return None
    return _changed_out(roads, once, again, side, onward_m, rng) or _changed_out(
        roads, once, again, -side, onward_m, rng
    )


def way_around(roads: Roads, place: Stretch, reach_m: float, rng: random.Random) -> WayAround | None:
    """It reaches about `reach_m` to both sides of the place. None if the lane change cannot be made."""
    lanes = (*place.road, *place.through)
    if any(lane.breaks_off for lane in lanes):
        return None
    before = _walk(lanes[0], reach_m, rng, backwards=True)
    steps = _steps([*before, *lanes, *_walk(lanes[-1], reach_m, rng)])
    first = _count(before)
    last = first + _count(place.road)
    earliest = min(first + MIN_LEAD + 2, max(last - _MIN_TO_JUNCTION, first))
    if place.through:
        triggers = list(dict.fromkeys(max(last - rng.randint(*span), earliest) for span in _BEFORE_JUNCTION))
        rng.shuffle(triggers)
        triggers = list(dict.fromkeys((*triggers, max(last - rng.randint(*_JUST_BEFORE_JUNCTION), earliest))))
    else:
        triggers = list(dict.fromkeys((rng.randint(earliest, max(earliest, last - _ROAD_LEFT)), earliest)))
    if place.change == "before":
        at = max(last - rng.randint(*_CHANGE_TO_JUNCTION), first)
        return _changed_into(roads, steps, at, place.side, reach_m, rng)
    changed: list[Step] | None = steps
    if place.change == "after":
        at = last + _count(place.through[:-1]) + _CLEAR_BEHIND
        changed = _changed_out(roads, steps, at, place.side, reach_m, rng)
    elif place.change == "twice":
        triggers = triggers[:1]
        changed = _changed_twice(roads, steps, triggers[0] + _TO_LANE_CHANGE[0], place.side, reach_m, rng)
    return WayAround(changed, triggers) if changed else None
