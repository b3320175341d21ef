"""The streets that the ego drives through: the lanes beside its course in both directions, and the side roads."""

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import carla
import numpy as np

from collector.geometry import Floats, Points
from collector.navigation.course import Course
from collector.navigation.roads import LEFT, RIGHT, Lane, Roads, Spot
from collector.traffic import paths
from collector.world import versions

PAST_END_M = 10  # the ego's lane has to be free this far beyond the course
_NEAR_REACHES = 2.5  # a vehicle at the edge of the traffic plans its way as far again, and some more
_MAX_LANES_ACROSS = 16
_SAMPLE_M = 4
_TRAIL_M, _HALF_LANE_M = 400, 2.0


def across(waypoint: carla.Waypoint, side: int) -> Iterator[carla.Waypoint]:
    """The waypoints of all lanes to one side, of any type and either direction, nearest first."""
    other = waypoint
    for _ in range(_MAX_LANES_ACROSS):
        other = versions.beside(other, side if other.lane_id * waypoint.lane_id > 0 else -side)
        if other is None:
            return
        yield other


class Abreast(NamedTuple):
    """The driving lanes of one section of a road."""

    along: list[Lane]  # of the ego's direction, its own first
    oncoming: list[Lane]


class _Run(NamedTuple):
    """The stations at which the course is in one lane."""

    lane: Lane
    first: int
    last: int

    def metres_from(self, station: float) -> float:
        return max(self.first - station, station - self.last, 0.0)


def _runs_of(spots: list[Spot], first: int) -> Iterator[_Run]:
    for lane, run in groupby(spot.lane for spot in spots):
        count = len(list(run))
        yield _Run(lane, first, first + count - 1)
        first += count


class CourseJunction:
    def __init__(self, first: int, last: int, lanes: list[Lane], corridor: "Corridor") -> None:
        self.first, self.last = first, last  # stations
        self.lanes = frozenset(lanes)
        self._ordered, self._corridor = lanes, corridor

    @cached_property
    def side_entries(self) -> list[Lane]:
        """The lanes that lead into it from other roads than the ego's."""
        corridor = self._corridor
        entries = dict.fromkeys(before for lane in self._ordered for before in lane.predecessors)
        return [
            lane
            for lane in entries
            if not (lane in self.lanes or lane in corridor.along or lane in corridor.oncoming or lane.is_strip)
        ]


class Corridor:
    """The course, continued straight on for `beyond_m` at both ends. Stations before its start are negative.

    Of the lanes near the ego, `along` has those of its direction, `oncoming` the others, and `own` those that it takes.
    """

    def __init__(self, course: Course, roads: Roads, beyond_m: float) -> None:
        self.course, self._roads = course, roads
        lead_in, start = paths.leading_to(course.spots[0], beyond_m)
        last = course.spots[-1]
        run_out = paths.extended([last.lane], last.at, beyond_m, lambda lanes: (lanes[0].straightness,))
        before = range(max(start - int(beyond_m), 0), start)
        after = range(last.at + 1, min(last.at + int(beyond_m), len(run_out.points)))
        self._spots = [*map(lead_in.spot, before), *course.spots, *map(run_out.spot, after)]
        self._points: Points = np.concatenate((lead_in.points[before], course.points, run_out.points[after]))
        self._first = -len(before)
        self._abreast = {lane: self._lanes_abreast(lane) for lane in dict.fromkeys(spot.lane for spot in self._spots)}
        self._runs = list(_runs_of(self._spots, self._first))
        self._near_m = _NEAR_REACHES * beyond_m
        self.follow(0.0)
        self.junctions = [
            CourseJunction(first, last, self._junction_lanes(first, last), self) for first, last in course.junctions()
        ]

    def follow(self, station: float) -> None:
        """Sorts the lanes near the ego. A course can come back along a street, and then the nearer passage counts."""
        near = [run for run in self._runs if run.metres_from(station) < self._near_m]
        is_along: dict[Lane, bool] = {}
        for run in sorted(near, key=lambda run: -run.metres_from(station)):
            abreast = self._abreast[run.lane]
            is_along |= dict.fromkeys(abreast.oncoming, False) | dict.fromkeys(abreast.along, True)
        self.along = frozenset(lane for lane in is_along if is_along[lane])
        self.oncoming = frozenset(is_along) - self.along
        self.own = self.along & {run.lane for run in near if run.first < self.course.end + PAST_END_M}

    def _junction_lanes(self, first: int, last: int) -> list[Lane]:
        """Two junctions can follow each other with no road in between."""
        driven = dict.fromkeys(spot.lane for spot in self.course.spots[first:last])
        return list(dict.fromkeys(other for lane in driven for other in self._roads.junction_of(lane)))

    def _lanes_abreast(self, lane: Lane) -> Abreast:
        found = Abreast([lane], [])
        if not lane.is_junction:
            middle = lane.waypoints[len(lane.waypoints) // 2]
            for waypoint in (*across(middle, LEFT), *across(middle, RIGHT)):
                other = self._roads.lane_of(waypoint)
                if other is not None and not other.is_strip:
                    (found.along if waypoint.lane_id * middle.lane_id > 0 else found.oncoming).append(other)
        return found

    def spot(self, station: float) -> Spot | None:
        """None in a junction, and beyond the ends."""
        index = round(station) - self._first
        if 0 <= index < len(self._spots) and not self._spots[index].lane.is_junction:
            return self._spots[index]
        return None

    def spots_abreast(self, station: float, *, oncoming: bool) -> list[Spot]:
        if (spot := self.spot(station)) is None:
            return []
        lanes = self._abreast[spot.lane].oncoming if oncoming else self._abreast[spot.lane].along
        return [Spot(lane, lane.nearest(spot.position)) for lane in lanes]

    def stations_of(self, positions: Points, near: float, reach_m: float) -> Floats:
        """Of the nearest points within `reach_m` of a station, to within half a metre on a straight road."""
        first = max(round(near - reach_m) - self._first, 0)
        samples = self._points[first : round(near + reach_m) - self._first : _SAMPLE_M]
        nearest = first + _SAMPLE_M * np.abs(positions[:, None] - samples).argmin(axis=1)
        steps = self._points.take(nearest + 1, mode="clip") - self._points.take(nearest - 1, mode="clip")
        onward_m = ((positions - self._points[nearest]) * steps.conj()).real / np.maximum(np.abs(steps), 0.1)
        return np.asarray(nearest + self._first + np.clip(onward_m, -_SAMPLE_M, _SAMPLE_M))

    def was_driven(self, position: complex, station: float) -> bool:
        """Whether the position is in the lane by which the ego came to this station."""
        last = round(station) - self._first + 1
        return bool(np.abs(self._points[max(last - _TRAIL_M, 0) : last] - position).min() < _HALF_LANE_M)

    def lanes_at(self, position: complex) -> list[Lane]:
        """The nearest lane on the course's level, or all the lanes of its junction."""
        z = self.course.z.item(np.abs(self.course.points - position).argmin())
        lane = self._roads.lane_of(self._roads.map.get_waypoint(carla.Location(position.real, position.imag, z)))
        if lane is None:
            return []
        return list(self._roads.junction_of(lane)) if lane.is_junction else [lane]

    def next_junction(self, station: float) -> CourseJunction | None:
        """The first that ends after the station."""
        return next((junction for junction in self.junctions if junction.last > station), None)

    def is_just_past_junction(self, station: float, metres: float) -> bool:
        """Also if it is in one."""
        return any(junction.first - 3 < station < junction.last + metres for junction in self.junctions)
