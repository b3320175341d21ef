"""Gets round what blocks the lane: by a nudge, through the next lane, or through the oncoming one when that is free."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from collector.expert import obstacles
from collector.expert.interface import Cause, Task
from collector.expert.limits import ACCELERATION_MPS2, Limit
from collector.expert.line import Line
from collector.geometry import Box, ease, flat
from collector.navigation.roads import kerb_side, next_lane, oncoming_lane
from collector.world.scene import Scene

CLEARANCE = 0.5 + 0.3j  # along and across; less than this to an obstacle calls for a detour
_SCRAPING = 0.3 + 0.05j
_WIDE_BERTH_M = 0.15  # beyond the clearance, on a detour
_MOST_NUDGE_M = 1.0
_LANE_M, _NARROWEST_LANE_M = 3.5, 2.6
_SHORTEST_RAMP_M, _RAMP_M, _RAMP_S = 9.0, 16.0, 2.2  # for the width of a lane
_LONGEST_OBSTACLE_M = 50
_RETRY_TICKS = 20
_SPARE_S = 1.5  # before the oncoming vehicle gets to where the detour ends
_FAR_SIGHT_M = 250.0


class _Detour(NamedTuple):
    replaces: Line
    start: float
    end: float
    oncoming: bool
    parked: frozenset[int]  # the actors that it was planned for


class Passing:
    """Keeps `line` clear of obstacles. `parked` are the actors that count as such."""

    def __init__(self, task: Task) -> None:
        self._task, self._course = task, task.course
        self._half_size = flat(task.ego.bounding_box.extent)
        self._survey = obstacles.Survey(task, self._half_size + 1j * CLEARANCE.imag)
        self._pending: _Detour | None = None  # planned, and not yet begun
        self._next_try = 0
        self.line = Line(task, np.zeros(len(task.course.points)))
        self.parked: dict[int, Box] = {}

    def update(self, scene: Scene, stations: slice, cruising: float) -> list[Limit]:
        """Plans a way round the first obstacle ahead. The limits are for waiting until there is one, and it is free."""
        stations = slice(stations.start, min(stations.stop, self._course.end + 3))
        self.parked = obstacles.parked(scene)
        if self._pending and scene.station > self._pending.start + 1.5:
            self._pending = None
        if self._pending and self._pending.parked != self.parked.keys():
            self.line, self._pending, self._next_try = self._pending.replaces, None, 0
        scenery = self._survey.along(self.line, stations)
        everything = [*scenery, *self.parked.values()]
        hits = self.line.meets(everything, stations, self._half_size + CLEARANCE)
        if hits and self._pending is None and scene.tick >= self._next_try:
            # What has just come into view goes on beyond it.
            whole = slice(stations.start, stations.stop + _LONGEST_OBSTACLE_M)
            self._plan(scene, self.line.meets(everything, whole, self._half_size + CLEARANCE), everything)
        limits = self._await_gap(scene, self._pending, cruising) if self._pending and self._pending.oncoming else []
        for station, box in self.line.meets(scenery, stations, self._half_size + _SCRAPING)[:1] if hits else ():
            cause = Cause("static", None, "static.scenery", abs(box.centre - scene.ego.box.centre))
            limits.append(Limit(station - 2.0, 0.0, 1.0, cause))
        return limits

    def _plan(self, scene: Scene, hits: list[tuple[int, Box]], everything: list[Box]) -> None:
        line, stations = self.line, np.arange(len(self.line.points))
        first = last = hits[0][0]
        for station, _ in hits:  # obstacles too close together to come back in between are passed as one
            last = station if station - last < _RAMP_M else last
        boxes = list(dict.fromkeys(box for station, box in hits if station <= last))
        for offset, oncoming in self._offsets(boxes, first, last):
            # A ramp's sharpest bend grows with its width, and falls with the square of its length.
            scale = max(abs(offset - line.offsets.item(first)) / _LANE_M, 0.2) ** 0.5
            ramp_m = scale * (_RAMP_M if oncoming else max(_RAMP_M, _RAMP_S * scene.speed_limit))
            start = max(first - ramp_m, scene.station)
            out_m = min(ramp_m, first + 2 - start)
            if out_m < scale * _SHORTEST_RAMP_M:
                continue
            share = ease((stations - start) / out_m) * ease((last + ramp_m - stations) / ramp_m)
            moved = Line(self._task, line.offsets + (offset - line.offsets) * share)
            if not moved.meets(everything, slice(int(start) + 1, last + 1), self._half_size + CLEARANCE):
                self.line = moved
                self._pending = _Detour(line, start, last + ramp_m, oncoming, frozenset(self.parked))
                return
        self._next_try = scene.tick + _RETRY_TICKS

    def _offsets(self, boxes: list[Box], first: int, last: int) -> Iterator[tuple[float, bool]]:
        """Offsets from the course to try, the least drastic first, and whether each is in the oncoming lane."""
        course = self._course
        sides: list[float] = []
        for box in boxes:
            at = first + int(np.abs(course.points[first : last + 1] - box.centre).argmin())
            size = box.half_size
            corners = box.centre + box.heading * np.array([size, -size, size.conjugate(), -size.conjugate()])
            sides += ((corners - course.points[at]) / course.headings[at]).imag.tolist()
        width_m = self._half_size.imag + CLEARANCE.imag + _WIDE_BERTH_M
        nudges = sorted((min(sides) - width_m, max(sides) + width_m), key=abs)
        yield from ((nudge, False) for nudge in nudges if abs(nudge) <= _MOST_NUDGE_M)
        waypoints = [spot.waypoint for spot in course.spots[max(first - 8, 0) : last + 8 : 2]]
        kerb = kerb_side(course.spots[first].waypoint)
        for find, side in ((next_lane, -kerb), (next_lane, kerb), (oncoming_lane, -kerb)):
            widths_m = [lane.lane_width if (lane := find(waypoint, side)) else 0.0 for waypoint in waypoints]
            if min(widths_m) > _NARROWEST_LANE_M:
                yield side * (waypoints[len(waypoints) // 2].lane_width + min(widths_m)) / 2, find is oncoming_lane

    def _await_gap(self, scene: Scene, detour: _Detour, cruising: float) -> list[Limit]:
        """Holds the ego in its lane while anyone could get to the far end of the detour before it does."""
        course, here = self._course, int(scene.station)
        end = min(int(detour.end), len(course.points) - 1)
        driven_m = np.arange(0.5, end - here)
        speeds = np.minimum(np.sqrt(scene.ego.speed**2 + 2 * ACCELERATION_MPS2 * driven_m), self.line.speeds[here:end])
        needs_s = float((1 / np.minimum(speeds, cruising)).sum()) + _SPARE_S
        stretch, kerb = slice(int(detour.start), end + 6), kerb_side(course.spots[end].waypoint)
        for body in scene.within(_FAR_SIGHT_M):
            if body.kind != "vehicle" or body.id in self.parked:
                continue
            apart = body.box.centre - course.points[stretch]
            at = int(np.abs(apart).argmin())
            local, heading = apart.item(at) / course.headings[stretch].item(at), course.headings[stretch].item(at)
            along = (body.box.heading / heading).real
            if abs(local.real) < 2 and -1.5 * _LANE_M - 1 < local.imag * kerb < _LANE_M / 2:
                in_the_way = at > 3 and (along < 0 or body.speed < 2)
            else:
                nearing = (body.box.heading.conjugate() * -apart.item(at)).real > 0
                reach_m = max(body.speed, min(body.speed + 3, scene.speed_limit)) * needs_s
                in_the_way = local.real > 0 and nearing and abs(local) < reach_m
            if in_the_way:
                cause = Cause("vehicle", body.id, body.actor.type_id, abs(body.box.centre - scene.ego.box.centre))
                return [Limit(detour.start, 0.0, 1.5, cause)]
        return []
