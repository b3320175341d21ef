"""The side doors of a car. As in CARLA, an open one can be seen and hit, but is in no box that a client is told."""

import cmath
import math
from collections.abc import Sequence

from simulator.geometry import YAW, Array

FRONT_LEFT, FRONT_RIGHT, REAR_LEFT, REAR_RIGHT, HOOD, TRUNK, ALL = range(7)
"""The values of `carla.VehicleDoor`."""
LENGTH_M, HALF_THICKNESS_M, SILL_M = 1.2, 0.06, 0.3
OPEN_RAD = math.radians(65)
_HINGES = {  # as shares of the car's half length and half width
    FRONT_LEFT: (0.42, -1), FRONT_RIGHT: (0.42, 1), REAR_LEFT: (-0.05, -1), REAR_RIGHT: (-0.05, 1),
}  # fmt: skip
_BODYWORK = 2
"""The part of `shapes.car` that has its paint."""


def named_by(door: int) -> set[int]:
    """The hood and the trunk stay within the car's outline, and are left out."""
    return set(_HINGES) if door == ALL else {door} & set(_HINGES)


def open_parts(car: Array, half: Sequence[float], doors: set[int]) -> Array:
    """In the frame of a car with these parts and half sizes."""
    parts = car[[_BODYWORK] * len(doors)]
    half_z = (min(2 * half[2], 2.0) - SILL_M) / 2
    for part, door in zip(parts, sorted(doors), strict=True):
        ahead, side = _HINGES[door]
        direction = cmath.rect(1, side * (math.pi - OPEN_RAD))
        middle = complex(ahead * half[0], side * half[1]) + direction * LENGTH_M / 2
        centre, size = (middle.real, middle.imag, SILL_M + half_z), (LENGTH_M / 2, HALF_THICKNESS_M, half_z)
        part[: YAW + 1] = *centre, *size, cmath.phase(direction)
    return parts
