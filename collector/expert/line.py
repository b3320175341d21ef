"""The line that the expert drives: the course, moved sideways where need be, and the speeds that its bends allow."""

import numpy as np

from collector.expert.control import curvatures_of
from collector.expert.handling import Handling
from collector.expert.interface import Task
from collector.expert.limits import GENTLE_BRAKING_MPS2, Style
from collector.geometry import Box, Boxes, Floats, Points, ease, touching

_PAST_LIGHTS_MPS, _PAST_LIGHTS_M = 14.0, 20  # any faster, and a yellow light can be neither stopped for nor passed


def reachable(speeds: Floats) -> Floats:
    """Lowers speeds a metre apart, so that each later one can be reached with gentle braking."""
    braked = 2 * GENTLE_BRAKING_MPS2 * np.arange(len(speeds))
    return np.asarray(np.sqrt(np.minimum.accumulate((speeds**2 + braked)[::-1])[::-1] - braked))


class Line:
    """Indexed by the course's stations. `offsets` are to the right; `bodies` are the headings of a car on `points`."""

    def __init__(self, task: Task, offsets: Floats) -> None:
        self._task, self._handling = task, Handling.of(task.ego)
        self.offsets = offsets
        self.moved = bool(offsets.any())
        self.points: Points = task.course.points + 1j * task.course.headings * offsets
        # A car points the way that its rear axle moves. At the start it stands along the road.
        lag_m = round(2 * self._handling.rear_axle_m)
        lead_in = self.points[0] - task.course.headings[0] * np.arange(lag_m, 0, -1)
        chords = self.points - np.concatenate((lead_in, self.points[:-lag_m]))
        self.bodies: Points = chords / np.maximum(np.abs(chords), 1e-9)
        self.curvatures = curvatures_of(self.points)
        self._speeds: dict[Style, Floats] = {}

    def speeds(self, style: Style) -> Floats:
        """The highest speed at each station."""
        if style not in self._speeds:
            sideways_mps2 = min(style.sideways_mps2, self._handling.sideways_mps2)
            speeds = np.sqrt(sideways_mps2 / np.maximum(np.abs(self.curvatures), 1e-4))
            for light in self._task.signals.lights:
                approach = speeds[max(round(light.station) - _PAST_LIGHTS_M, 0) : max(round(light.station), 0)]
                np.minimum(approach, _PAST_LIGHTS_MPS, out=approach)
            self._speeds[style] = reachable(speeds)
        return self._speeds[style]

    def shifted(self, *ramps: tuple[float, float, float]) -> "Line":
        """Each ramp is a start, a length and an offset. The line moves to that offset, and keeps it from there on."""
        offsets, stations = self.offsets, np.arange(len(self.offsets))
        for start, length_m, offset in ramps:
            offsets = offsets + (offset - offsets) * ease((stations - start) / length_m)
        return Line(self._task, offsets)

    def held_from(self, station: int) -> "Line":
        """It keeps the offset that it has at that station."""
        return Line(
            self._task, np.append(self.offsets[:station], np.full(len(self.offsets) - station, self.offsets[station]))
        )

    def meets(self, boxes: list[Box], stations: slice, half_size: complex) -> list[tuple[int, Box]]:
        """Each station at which a body of this size overlaps one of the boxes, with that box, the nearest first."""
        if not boxes:
            return []
        hit, poses = touching(Boxes.of(boxes), self.points[stations], self.bodies[stations], half_size)
        return [
            (stations.start + pose, boxes[at]) for pose, at in sorted(zip(poses.tolist(), hit.tolist(), strict=True))
        ]
