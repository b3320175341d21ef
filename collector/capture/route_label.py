"""The `route` label: the line ahead of the ego, with the detours that the expert really made.

An expert decides on a lane change when a gap opens, and gives one up when a gap closes. The frames just before then
hold a path that their own waypoints leave, so they are labelled again.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from collector.geometry import Box, Points, distances_along
from collector.world.scene import Scene
from routestore.frames.clock import TICKS_PER_SECOND
from routestore.frames.labels import ROUTE_START_M, Measurement, Point2

_ROUTE_M = ROUTE_START_M + np.arange(40.0)
_HINDSIGHT_TICKS = round(2.5 * TICKS_PER_SECOND)  # as far as the loaders' waypoints reach, and no further
_SAME_PATH_M = 0.1


def points_ahead(line: Points, station: float, ego: Box) -> list[Point2]:
    """A metre apart, in the ego frame."""
    first = min(int(station), len(line) - 2)
    ahead = line[first : first + len(_ROUTE_M) + 10]
    points = np.interp(_ROUTE_M + (station - first), distances_along(ahead), ahead)
    local = (points - ego.centre) / ego.heading
    return [(x, y) for x, y in local.view(np.float64).reshape(-1, 2).round(4).tolist()]


class _Frame(NamedTuple):
    number: int
    measurement: Measurement
    tick: int
    station: float
    ego: Box


class RouteRelabeller:
    def __init__(self, course: Points, relabel: Callable[[int, Measurement], None]) -> None:
        """`relabel` is given the number and the new measurement of each frame whose label turned out untrue."""
        self._course, self._relabel = course, relabel
        self._driven = course.copy()  # behind the ego, the line as it was followed; ahead, as it is planned
        self._line: Points | None = None
        self._station, self._changed_tick = 0.0, -1
        self._open: deque[_Frame] = deque()
        self._frames = 0

    def follow(self, scene: Scene, line: Points | None) -> None:
        """Call it on each tick, with the line of the expert's decision."""
        if line is not None or self._line is not None:
            ahead = slice(int(scene.station), int(scene.station) + 2 * len(_ROUTE_M))
            self._driven[ahead] = (self._course if line is None else line)[ahead]
            self._changed_tick = scene.tick
        self._line, self._station = line, scene.station
        while self._open and self._open[0].tick + _HINDSIGHT_TICKS <= scene.tick:
            self._close(self._open.popleft())

    def add(self, scene: Scene, measurement: Measurement) -> None:
        """Call it for each saved frame."""
        self._open.append(_Frame(self._frames, measurement, scene.tick, scene.station, scene.ego.box))
        self._frames += 1

    def finish(self) -> None:
        while self._open:
            self._close(self._open.popleft())

    def _close(self, frame: _Frame) -> None:
        if self._changed_tick <= frame.tick:
            return
        route = points_ahead(self._driven, frame.station, frame.ego)
        apart_m = np.abs(np.subtract(route, frame.measurement.route))
        if apart_m[self._station - frame.station >= _ROUTE_M].max(initial=0.0) > _SAME_PATH_M:
            self._relabel(frame.number, replace(frame.measurement, route=route))
