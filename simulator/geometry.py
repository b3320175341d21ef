"""Upright boxes and poses, in CARLA's world frame: metres, left-handed, z up.

A box is a row of seven numbers: centre, half sizes, and yaw in radians. A pose is CARLA's transform, flattened:
x, y, z, then pitch, yaw and roll in degrees.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Pose = Sequence[float]

X, Y, Z, HALF_X, HALF_Y, HALF_Z, YAW = range(7)
_CORNERS = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j])


def flat(points: Array) -> Array:
    """The x and y of each row as one complex number, which a product with `exp(1j * yaw)` turns."""
    return np.asarray(points[..., X] + 1j * points[..., Y])


def pairs(points: Array) -> Array:
    """The inverse of `flat`."""
    return np.stack([points.real, points.imag], axis=-1)


def footprints(boxes: Array) -> Array:
    """The four corners of each box on the ground, as complex numbers."""
    local = _CORNERS.real * boxes[:, HALF_X, None] + 1j * _CORNERS.imag * boxes[:, HALF_Y, None]
    return np.asarray(flat(boxes)[:, None] + local * np.exp(1j * boxes[:, YAW, None]))


def enclosing(boxes: Array, counts: Sequence[int]) -> Array:
    """One box around each group of consecutive boxes, turned like the group's first. `counts` are their sizes."""
    starts = np.cumsum(counts) - counts
    yaw = boxes[starts, YAW]
    corners = footprints(boxes) * np.exp(-1j * yaw).repeat(counts)[:, None]
    lows = corners.real.min(axis=1), corners.imag.min(axis=1), boxes[:, Z] - boxes[:, HALF_Z]
    highs = corners.real.max(axis=1), corners.imag.max(axis=1), boxes[:, Z] + boxes[:, HALF_Z]
    low, high = np.minimum.reduceat(np.column_stack(lows), starts), np.maximum.reduceat(np.column_stack(highs), starts)
    middle = (low + high) / 2
    return np.column_stack([pairs(flat(middle) * np.exp(1j * yaw)), middle[:, Z], high - middle, yaw])


def penetration(a: Sequence[float], b: Sequence[float]) -> complex:
    """The shortest level move that takes box `a` out of box `b`; 0 if they do not overlap."""
    if abs(a[Z] - b[Z]) >= a[HALF_Z] + b[HALF_Z]:
        return 0j
    offset = complex(a[X] - b[X], a[Y] - b[Y])
    along, across = abs(math.cos(a[YAW] - b[YAW])), abs(math.sin(a[YAW] - b[YAW]))
    least, direction = math.inf, 0j
    for own, other in ((a, b), (b, a)):
        forward = complex(math.cos(own[YAW]), math.sin(own[YAW]))
        for axis, reach in (
            (forward * 1j, own[HALF_Y] + other[HALF_X] * across + other[HALF_Y] * along),
            (forward, own[HALF_X] + other[HALF_X] * along + other[HALF_Y] * across),
        ):
            apart = (offset / axis).real
            depth = reach - abs(apart)
            if depth <= 0:
                return 0j
            if depth < least:
                least, direction = depth, axis if apart > 0 else -axis
    return least * direction


def rotation(pose: Pose) -> Array:
    """The matrix whose columns are the pose's forward, right and up vectors."""
    pitch, yaw, roll = map(math.radians, pose[3:])
    cp, sp, cy, sy, cr, sr = (f(angle) for angle in (pitch, yaw, roll) for f in (math.cos, math.sin))
    return np.array(
        [
            [cp * cy, cy * sp * sr - sy * cr, -cy * sp * cr - sy * sr],
            [cp * sy, sy * sp * sr + cy * cr, -sy * sp * cr + cy * sr],
            [sp, -cp * sr, cp * cr],
        ]
    )


def compose(parent: Pose, relative: Pose) -> Pose:
    """The world pose of something mounted on `parent`."""
    x, y, z, pitch, yaw, roll = parent
    if pitch == roll == 0:
        cos, sin = math.cos(math.radians(yaw)), math.sin(math.radians(yaw))
        x, y = x + cos * relative[0] - sin * relative[1], y + sin * relative[0] + cos * relative[1]
        return x, y, z + relative[2], relative[3], (yaw + relative[4] + 180) % 360 - 180, relative[5]
    turn = rotation(parent)
    m = turn @ rotation(relative)
    angles = math.asin(max(-1, min(1, m[2, 0]))), math.atan2(m[1, 0], m[0, 0]), math.atan2(-m[2, 1], m[2, 2])
    return (*(turn @ relative[:3] + (x, y, z)).tolist(), *map(math.degrees, angles))


def ray_entries(boxes: Array, start: Array, direction: Array) -> Array:
    """How many times `direction` lies between `start` and each box; infinite for a miss."""
    turn = np.exp(-1j * boxes[:, YAW])
    origin = np.column_stack([pairs((flat(start) - flat(boxes)) * turn), start[Z] - boxes[:, Z]])
    step = np.column_stack([pairs(flat(direction) * turn), np.full(len(boxes), direction[Z])])
    inverse = 1 / np.where(step == 0, 1e-12, step)
    middle, spread = -origin * inverse, boxes[:, HALF_X:YAW] * np.abs(inverse)
    enter, leave = (middle - spread).max(axis=1), (middle + spread).min(axis=1)
    return np.where((enter >= 0) & (enter <= leave), enter, np.inf)


class SparseGrid:
    """Square cells, of which few hold a value. Where several points share a cell, the first one's value stands."""

    def __init__(self, cell_m: float, points: Array, values: Array) -> None:
        self._per_m = 1 / cell_m
        keys, first = np.unique(self._keys_of(points), return_index=True)
        self._keys, self._values = np.append(keys, np.inf), np.append(values[first], -1).astype(np.intp)

    def _keys_of(self, points: Array) -> Array:
        return np.asarray(np.floor(points.real * self._per_m) * 2**22 + np.floor(points.imag * self._per_m))

    def at(self, points: Array) -> Array:
        """The value at each complex point, or -1."""
        keys = self._keys_of(points)
        found = self._keys.searchsorted(keys)
        return np.where(self._keys.take(found, mode="clip") == keys, self._values.take(found, mode="clip"), -1)
