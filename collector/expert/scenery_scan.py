"""Looks for the map's own obstacles along the expert's line: parked cars, walls, fences, poles and trees."""

from collector.expert.interface import Task
from collector.expert.line import Line
from collector.geometry import Box

_CHUNK = 16  # stations whose scenery is looked at in one go
_BESIDE_M = 7.0  # parked cars are listed as far as the lane that a detour may take
_FORGET_M = 250.0


class SceneryScan:
    """The scenery along a line. It is looked at a little at a time, as it comes into view."""

    def __init__(self, task: Task, half_size: complex) -> None:
        self._task, self._half_size = task, half_size
        self._line: Line | None = None
        self._known_to = 0
        self._boxes: list[Box] = []

    def along(self, line: Line, stations: slice) -> list[Box]:
        if line is not self._line:
            self._line, self._known_to = line, stations.start
        while self._known_to < stations.stop:
            chunk = slice(self._known_to, self._known_to + _CHUNK + 1)
            points, z, scenery = line.points[chunk], self._task.course.z[chunk], self._task.scenery
            found = scenery.parked(points, z, _BESIDE_M) + scenery.struck(
                points, line.bodies[chunk], z, self._half_size
            )
            kept = (box for box in self._boxes if abs(box.centre - points.item(0)) < _FORGET_M)
            self._boxes = list(dict.fromkeys((*kept, *found)))
            self._known_to += _CHUNK
            if self._known_to > stations.start + 2 * _CHUNK:
                break
        return self._boxes
