"""The line that the expert drives: the course, moved sideways where need be, and the speeds that its bends allow."""

import numpy as np

from collector.expert.interface import Task
from collector.expert.limits import COMFORTABLE_BRAKING_MPS2
from collector.geometry import Box, Boxes, Floats, Points, tangents, touching

SIDEWAYS_MPS2 = 2.4
_PAST_LIGHTS_MPS, _PAST_LIGHTS_M = 14.0, 20  # any faster, and a yellow light can be neither stopped for nor passed


class Line:
    """Indexed by the course's stations. `offsets` are to the right; `bodies` are the headings of a car on `points`."""

    def __init__(self, task: Task, offsets: Floats) -> None:
        self.offsets = offsets
        self.moved = bool(offsets.any())
        self.points: Points = task.course.points + 1j * task.course.headings * offsets
        headings = tangents(self.points)
        self.bodies: Points = np.concatenate((headings[:1], headings[:-1]))  # a car points the way its rear axle moves
        turns = np.abs(np.angle(headings[2:] / headings[:-2])) / 2
        self.curvatures: Floats = np.convolve(np.pad(turns, 1), np.ones(3) / 3, "same")
        squares = SIDEWAYS_MPS2 / np.maximum(self.curvatures, 1e-4)
        for light in task.signals.lights:
            approach = squares[max(round(light.station) - _PAST_LIGHTS_M, 0) : max(round(light.station), 0)]
            np.minimum(approach, _PAST_LIGHTS_MPS**2, out=approach)
        # The speed from which every later bend can still be reached with gentle braking.
        braked = 2 * 0.8 * COMFORTABLE_BRAKING_MPS2 * np.arange(len(squares))
        self.speeds: Floats = np.sqrt(np.minimum.accumulate((squares + braked)[::-1])[::-1] - braked)

    def meets(self, boxes: list[Box], stations: slice, half_size: complex) -> list[tuple[int, Box]]:
        """Each station at which a body of this size overlaps one of the boxes, with that box, the nearest first."""
        if not boxes:
            return []
        hit, poses = touching(Boxes.of(boxes), self.points[stations], self.bodies[stations], half_size)
        return [
            (stations.start + pose, boxes[at]) for pose, at in sorted(zip(poses.tolist(), hit.tolist(), strict=True))
        ]
