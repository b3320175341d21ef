"""The shape of a detour: how far aside the ego has to go, in which lane that is, and the ramps there and back."""

from typing import Literal, NamedTuple

import numpy as np

from collector.expert.obstacles import MIN_CLEARANCE_M, Obstacle
from collector.navigation.course import Course
from collector.navigation.roads import LEFT, RIGHT, kerb_side, next_lane, oncoming_lane

LaneUse = Literal["own", "next", "oncoming"]

_LANE_M, _NARROWEST_LANE_M = 3.5, 2.6
_OVERHANG_M = 0.4  # over the edge of its lane, the ego is not yet in anyone's way
_JUNCTION_ROOM_M = 1.5  # beyond the edge of its lane
_STRAIGHT_COS = 0.9
_INSIDE_LINE_M = 0.3  # the ego's middle has not crossed a lane's edge while it is this far inside
_OFFSETS_M = np.arange(-90, 91) * 0.05
_SHORTFALL_COST = 4.0  # for each metre that a berth is too small, against 1 for each metre of offset
_CYCLIST_SHORTFALL_COST = 40.0
_LANE_COSTS = {"own": 0.0, "next": 3.0, "oncoming": 7.0}
_KERB_SIDE_COST = 0.5
_WRONG_WAY_COST = 3.0


class Detour(NamedTuple):
    """The ego's middle has to be at `offset` from station `first` to `last`."""

    offset: float
    first: float
    last: float
    lane: LaneUse
    wrong_way: bool = False  # the ego's middle goes into the oncoming lane


class Side(NamedTuple):
    """What lies beyond one edge of the ego's lane, all along a stretch."""

    lane: LaneUse  # "own" if there is no other lane
    edge_m: float
    width_m: float


def _next_lane_through_junction_m(course: Course, first: float, last: float, side: int) -> float:
    """The width of a lane that runs beside the ego's before and after a junction that it goes straight through. Or 0.

    In a junction each lane is a road of its own, so the map knows of none beside it.
    """
    on_road = np.flatnonzero(~course.junction)
    before, after = on_road[on_road <= first], on_road[on_road >= last]
    if not len(before) or not len(after):
        return 0.0
    ends = before.item(-1), after.item(0)
    if (course.headings[ends[1]] / course.headings[ends[0]]).real < _STRAIGHT_COS:
        return 0.0
    return min(other.lane_width if (other := next_lane(course.spots[end].waypoint, side)) else 0.0 for end in ends)


def side_of(course: Course, first: float, last: float, side: int) -> Side:
    waypoints = [spot.waypoint for spot in course.spots[max(int(first) - 4, 0) : max(int(last), 0) + 5 : 4]]
    edge_m = min((waypoint.lane_width for waypoint in waypoints), default=_LANE_M) / 2
    on_roads = [waypoint for waypoint in waypoints if not waypoint.is_junction]
    if waypoints and not on_roads:
        width_m = _next_lane_through_junction_m(course, first, last, side)
        return (
            Side("next", edge_m, width_m)
            if width_m > _NARROWEST_LANE_M
            else Side("own", edge_m + _JUNCTION_ROOM_M, 0.0)
        )
    lanes: tuple[LaneUse, ...] = ("next", "oncoming")
    for lane, find in zip(lanes, (next_lane, oncoming_lane), strict=True):
        widths_m = [other.lane_width if (other := find(waypoint, side)) else 0.0 for waypoint in on_roads]
        if widths_m and min(widths_m) > _NARROWEST_LANE_M:
            return Side(lane, edge_m, min(widths_m))
    return Side("own", edge_m, 0.0)


def around(
    course: Course, first: float, last: float, obstacles: list[Obstacle], half_width_m: float, *, in_lane: bool
) -> list[Detour]:
    """The best detour on each side of obstacles that lie between these stations, the better one first."""
    sides_m = np.array([(each.left_m, each.right_m, each.berth_m) for each in obstacles])
    clearance_m = np.maximum(sides_m[:, :1] - _OFFSETS_M, _OFFSETS_M - sides_m[:, 1:2]) - half_width_m
    weights = np.array([[_CYCLIST_SHORTFALL_COST if each.speed > 0 else _SHORTFALL_COST] for each in obstacles])
    costs = np.abs(_OFFSETS_M) + (weights * np.maximum(sides_m[:, 2:] - clearance_m, 0)).max(axis=0)
    must_clear = [not in_lane or each.speed == 0 for each in obstacles]
    costs[clearance_m[must_clear].min(axis=0, initial=np.inf) < MIN_CLEARANCE_M] = np.inf
    kerb = kerb_side(course.spots[min(max(int(first), 0), len(course.spots) - 1)].waypoint)
    found = []
    for sign in (LEFT, RIGHT):
        side, out_m = side_of(course, first, last, sign), sign * _OFFSETS_M
        overhang_m = 0.0 if side.lane == "oncoming" else _OVERHANG_M
        own = (out_m >= 0) & (out_m + half_width_m < side.edge_m + overhang_m)
        crosses = out_m > side.edge_m - _INSIDE_LINE_M
        other = np.zeros_like(own)
        on_road = out_m + half_width_m < side.edge_m + side.width_m + _OVERHANG_M
        if side.lane == "next" and not in_lane:  # those behind expect a vehicle to be in one lane or the other
            other = (out_m > side.edge_m + side.width_m / 2 - _INSIDE_LINE_M) & on_road
        elif side.lane == "oncoming" and not in_lane:
            other = (out_m >= 0) & ~own & on_road
        lane_cost = _LANE_COSTS[side.lane] + _KERB_SIDE_COST * (sign == kerb)
        wrong_way = crosses & (side.lane == "oncoming")
        total = np.where(own, costs, np.where(other, costs + lane_cost + _WRONG_WAY_COST * wrong_way, np.inf))
        at = int(total.argmin())
        if total[at] < np.inf:
            lane: LaneUse = "own" if own[at] else side.lane
            detour = Detour(_OFFSETS_M.item(at), first, last, lane, lane != "own" and bool(wrong_way[at]))
            found.append((total.item(at), detour))
    return [detour for _, detour in sorted(found)]


def ramp_m(shift_m: float, for_a_lane_m: float) -> float:
    """The length of a ramp that bends as sharply as one of `for_a_lane_m` over the width of a lane."""
    return float(for_a_lane_m * max(abs(shift_m) / _LANE_M, 0.2) ** 0.5)
