"""Geometry seen from above. A point or a direction is a complex number x + iy, so a rotation is a product.

CARLA's frame is left-handed: multiplying a heading by 1j gives the direction to its right.
"""

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import carla
import numpy as np
from numpy.typing import NDArray

from routestore.routes import Point

Points = NDArray[np.complex128]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]
_ComplexT = TypeVar("_ComplexT", complex, Points)


def flat(vector: carla.Vector3D) -> complex:
    return complex(vector.x, vector.y)


def point(vector: carla.Vector3D) -> Point:
    return vector.x, vector.y, vector.z


def facing(rotation: carla.Rotation) -> complex:
    return cmath.rect(1.0, math.radians(rotation.yaw))


def transform(position: complex, z: float, heading: complex) -> carla.Transform:
    location = carla.Location(float(position.real), float(position.imag), float(z))
    return carla.Transform(location, carla.Rotation(yaw=math.degrees(cmath.phase(heading))))


def distances_along(points: Points) -> Floats:
    return np.concatenate(([0.0], np.cumsum(np.abs(np.diff(points)))))


def tangents(points: Points) -> Points:
    steps = np.gradient(points)
    return np.asarray(steps / np.maximum(np.abs(steps), 1e-9), np.complex128)


def ease(share: Floats) -> Floats:
    """Rises from 0 to 1 as `share` does, with no kink at either end."""
    return np.asarray((1 - np.cos(np.pi * np.clip(share, 0, 1))) / 2)


class Box(NamedTuple):
    centre: complex
    heading: complex
    half_size: complex  # half the length, and half the width as the imaginary part


class Boxes(NamedTuple):
    """Many boxes, a field at a time."""

    centre: Points
    heading: Points
    half_size: Points

    @classmethod
    def of(cls, boxes: Sequence[Box]) -> "Boxes":
        return cls(*np.array(boxes, np.complex128).reshape(-1, 3).T)


def half_spans(half_size: _ComplexT, turn: _ComplexT) -> _ComplexT:
    """How far a box reaches along a line, and across it as the imaginary part. `turn` is its heading to the line."""
    cos, sin = abs(turn.real), abs(turn.imag)
    return half_size.real * cos + half_size.imag * sin + 1j * (half_size.real * sin + half_size.imag * cos)


def overlap(boxes: Boxes, centres: Points, headings: Points, half_size: complex) -> Mask:
    """Whether each box overlaps a body of `half_size` in the matching pose. The arrays are broadcast."""
    back = headings.conj()
    offset, size, turn = boxes.centre - centres, boxes.half_size, boxes.heading * back
    cos, sin = np.abs(turn.real), np.abs(turn.imag)
    own, theirs = offset * back, offset * boxes.heading.conj()
    length, width = half_size.real, half_size.imag
    # Two rectangles overlap unless one of their four axes separates them.
    hit: Mask = (
        (np.abs(own.real) < length + size.real * cos + size.imag * sin)
        & (np.abs(own.imag) < width + size.real * sin + size.imag * cos)
        & (np.abs(theirs.real) < size.real + length * cos + width * sin)
        & (np.abs(theirs.imag) < size.imag + length * sin + width * cos)
    )
    return hit


def touching(boxes: Boxes, centres: Points, headings: Points, half_size: complex) -> tuple[Indices, Indices]:
    """Which of `boxes` overlap a body of `half_size` in which of its poses, as pairs of indices in rising order."""
    apart = boxes.centre[:, None] - centres
    reach = np.abs(boxes.half_size) + abs(half_size)
    box, pose = np.nonzero(apart.real**2 + apart.imag**2 < (reach**2)[:, None])
    hit = overlap(Boxes(*(field[box] for field in boxes)), centres[pose], headings[pose], half_size)
    return box[hit], pose[hit]
