"""The lanes that a background vehicle is going to take, and how the Traffic Manager is told of them."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import accumulate, pairwise

import carla
import numpy as np

from collector.geometry import Floats, Points, distances_along, tangents
from collector.navigation.roads import CAR_WIDTH_M, Lane, Spot

Preference = Callable[[list[Lane]], tuple[float, ...]]
"""Ranks one way on from a fork: the lanes up to the first one that lies outside a junction. The highest is taken."""

_MAX_LANES_IN_JUNCTION = 8
_LOCATE_POINTS = 40
_EXIT_POINT = 8  # the Traffic Manager heads straight for a given point from 5.5 m away, so it lies past the bend
_MANAGER_PROBE_M = 15.0


def fits_car(waypoint: carla.Waypoint) -> bool:
    return bool(waypoint.lane_width >= CAR_WIDTH_M)


def ends(lane: Lane) -> bool:
    """Whether a vehicle cannot go on from it: it leads nowhere, or leaves no room for a car."""
    return not lane.successors or lane.breaks_off or not fits_car(lane.waypoints[-1])


def through_junction(lane: Lane) -> list[Lane]:
    """This lane and those after it, up to the first that lies outside a junction."""
    lanes = [lane]
    while lanes[-1].is_junction and lanes[-1].successors and len(lanes) < _MAX_LANES_IN_JUNCTION:
        lanes.append(lanes[-1].successors[0])
    return lanes


class LaneChain:
    """Lanes in a row. An index counts their waypoints, which are about a metre apart."""

    def __init__(self, lanes: list[Lane]) -> None:
        self.lanes = lanes
        self.starts = [0, *accumulate(len(lane.points) for lane in lanes[:-1])]
        self.points: Points = np.concatenate([lane.points for lane in lanes])
        self.along_m: Floats = distances_along(self.points)

    @cached_property
    def headings(self) -> Points:
        return tangents(self.points) if len(self.points) > 1 else np.array([self.lanes[0].entry_heading])

    @cached_property
    def dead_end(self) -> int | None:
        """The index beyond which no vehicle can go."""
        last = self.lanes[-1]
        if not ends(last):
            return None
        wide = (at for at in reversed(range(len(last.points))) if fits_car(last.waypoints[at]))
        return self.starts[-1] + next(wide, 0)

    def lane_number(self, index: int) -> int:
        return bisect_right(self.starts, index) - 1

    def spot(self, index: int) -> Spot:
        number = self.lane_number(index)
        return Spot(self.lanes[number], index - self.starts[number])

    def onward(self, index: int) -> Iterator[tuple[Lane, int]]:
        """The lane at this index and those after it, each with the index of its start."""
        number = self.lane_number(index)
        return zip(self.lanes[number:], self.starts[number:], strict=True)

    def metres(self, first: int, last: int) -> float:
        return float(self.along_m.item(last) - self.along_m.item(first))

    def locate(self, position: complex, near: int) -> tuple[int, float]:
        """The nearest index at or soon after `near`, and how far the position is to the side of the path."""
        first = max(near - 4, 0)
        index = first + int(np.abs(self.points[first : near + _LOCATE_POINTS] - position).argmin())
        local = (position - self.points.item(index)) * self.headings.item(index).conjugate()
        return index, max(abs(local.imag), abs(local.real) - 2)

    def before_junction(self, index: int) -> int:
        """The index itself, or the start of the junction that it lies in."""
        number = self.lane_number(index)
        while number >= 0 and self.lanes[number].is_junction:
            index, number = self.starts[number], number - 1
        return index

    def turnings(self, index: int) -> list[carla.Location]:
        """For `set_path`: a point after each fork, up to the first fork at which the manager cannot be guided."""
        found: list[carla.Location] = []
        lanes = [lane for lane, _ in self.onward(index)]
        for number, (lane, taken) in enumerate(pairwise(lanes), 1):
            if len(lane.successors) > 1:
                long_enough = (each for each in lanes[number:] if not each.is_junction and len(each.points) > 4)
                exit_ = next(long_enough, None)
                if exit_ is None or not _can_be_guided(lane, taken):
                    break
                found.append(exit_.waypoints[min(_EXIT_POINT, len(exit_.points) - 2)].transform.location)
        return found


def _can_be_guided(fork: Lane, taken: Lane) -> bool:
    """The manager tells the branches of a fork apart by the roads that they lead to.

    To find those it follows each branch through a junction and a little beyond, and crashes if it meets a dead end.
    """
    if not all(branch.is_junction and _goes_on(branch, _MANAGER_PROBE_M) for branch in fork.successors):
        return False
    roads = [through_junction(branch)[-1].key[0] for branch in fork.successors]
    return roads.count(through_junction(taken)[-1].key[0]) == 1


def _goes_on(lane: Lane, metres: float, depth: int = 0) -> bool:
    metres -= 0.0 if lane.is_junction else lane.length_m
    if metres <= 0:
        return True
    if not lane.successors or depth > _MAX_LANES_IN_JUNCTION:
        return False
    return all(_goes_on(successor, metres, depth + 1) for successor in lane.successors)


def extended(lanes: list[Lane], index: int, length_m: float, prefer: Preference) -> LaneChain:
    """These lanes and more, until the path reaches `length_m` past `index`, or a dead end."""
    lanes = list(lanes)
    left_m = length_m + index - sum(len(lane.points) for lane in lanes)
    while (left_m > 0 or lanes[-1].is_junction) and not ends(lanes[-1]) and left_m > -length_m:
        branches = lanes[-1].successors
        lanes.append(branches[0] if len(branches) == 1 else max(branches, key=lambda b: prefer(through_junction(b))))
        left_m -= len(lanes[-1].points)
    return LaneChain(lanes)


def leading_to(spot: Spot, length_m: float) -> tuple[LaneChain, int]:
    """The straightest way that ends with the spot's lane, from `length_m` before the spot, and the spot's index."""
    lanes, index = [spot.lane], spot.at
    while index < length_m and (before := [lane for lane in lanes[0].predecessors if not ends(lane)]):
        lanes.insert(0, max(before, key=lambda lane: (lane.straightness, lane.key)))
        index += len(lanes[0].points)
    return LaneChain(lanes), index
