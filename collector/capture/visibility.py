"""How much of each box the rig's cameras show.

Each box is filled with a grid of points. A point is visible if it is in some picture, and the line to it from that
camera crosses no other box. This needs no depth camera, so it means the same for every rig.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from collector.geometry import Floats, Indices, Mask
from routestore.frames import projection
from routestore.frames.projection import AnyFloats
from routestore.frames.rig import Rig

_GRID = np.array(list(product((-2 / 3, 0.0, 2 / 3), repeat=3)), np.float32).T
_TINY = np.float32(1e-9)


class PlacedBoxes(NamedTuple):
    to_ego: Floats  # a 4x4 matrix from the centre of each
    extent: Floats  # half sizes


class Visibility:
    """Twins do not count. A rig with no camera looks all round, from its first lidar or else its first sensor."""

    def __init__(self, rig: Rig) -> None:
        views = {(each.mount, each.width, each.height, each.fov_deg): each for each in rig.cameras if not each.twin_of}
        cameras = list(views.values())
        self._eyes = np.array([sensor.mount[:3] for sensor in cameras or (rig.lidars or rig.sensors)[:1]], np.float32)
        # A point is in a picture if it is on the inner side of the near plane and the four planes of the edges.
        planes = []
        for camera in cameras:
            column, row, depth = projection.camera_matrix(camera)
            near = depth - (0, 0, 0, projection.NEAR_M)
            planes.append([near, column, camera.width * depth - column, row, camera.height * depth - row])
        self._planes = np.array(planes or [[(0, 0, 0, 1)]], np.float32)

    def of(self, boxes: PlacedBoxes, solid: PlacedBoxes) -> Floats:
        """The visible share of each of `boxes`. `solid` holds what hides, and may hold those boxes too."""
        to_ego = boxes.to_ego.astype(np.float32)
        points = (to_ego[:, :3, :3] * boxes.extent[:, None].astype(np.float32)) @ _GRID + to_ego[:, :3, 3:]
        sides = self._planes[:, None, :, :3] @ points + self._planes[:, None, :, 3:]
        seen = np.asarray((sides > 0).all(axis=2))  # by camera, box and point
        camera, box = np.nonzero(seen.any(axis=2))
        if len(box) and len(solid.extent):
            eyes = self._eyes[camera]
            view, blocker = _in_the_way(eyes, to_ego[box, :3, 3], np.linalg.norm(boxes.extent, axis=1)[box], solid)
            pair, point = np.nonzero(_crosses(eyes[view], points[box[view]], solid, blocker))
            seen[camera[view[pair]], box[view[pair]], point] = False
        return np.asarray(seen.any(axis=0).mean(axis=1))


def _in_the_way(eyes: AnyFloats, targets: AnyFloats, radii: Floats, solid: PlacedBoxes) -> tuple[Indices, Indices]:
    """The pairs of a view and a solid box that may hide some of its target, seen from above."""
    start = eyes[:, 0] + 1j * eyes[:, 1]
    line = targets[:, 0] + 1j * targets[:, 1] - start + _TINY
    length = np.abs(line)
    along = (solid.to_ego[:, 0, 3] + 1j * solid.to_ego[:, 1, 3] - start[:, None]) * (length / line)[:, None]
    reach = np.hypot(solid.extent[:, 0], solid.extent[:, 1]) + radii[:, None]
    view, blocker = np.nonzero(
        (np.abs(along.imag) < reach) & (along.real > -reach) & (along.real < length[:, None] + reach)
    )
    return view, blocker


def _crosses(eyes: AnyFloats, points: AnyFloats, solid: PlacedBoxes, which: Indices) -> Mask:
    """For each pair and point, whether the line from the eye passes right through the solid box.

    A box that holds either end hides nothing. It is the target's own, or it encloses a mesh with room inside.
    """
    matrices, extent = solid.to_ego[which].astype(np.float32), solid.extent[which, :, None].astype(np.float32)
    to_local = matrices[:, :3, :3].transpose(0, 2, 1)
    start = to_local @ (eyes[:, :, None] - matrices[:, :3, 3:])
    step = to_local @ (points - eyes[:, :, None])
    per_m = 1 / np.where(step == 0, _TINY, step)
    middle, spread = -start * per_m, extent * np.abs(per_m)
    enter, leave = (middle - spread).max(axis=1), (middle + spread).min(axis=1)
    return np.asarray((enter > 0) & (enter < leave) & (leave < 1))
