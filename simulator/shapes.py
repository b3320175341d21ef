"""What things look like: each is a few coloured boxes, called parts, and the cameras draw those as faces.

A part is a box (see `geometry`) followed by its look. A face is four corners, a normal, its plane (the normal times a
corner) and a layer, followed by the same look. A look is an anchor, a colour (blue, green, red), a label, a reach and a
glow. Things are painted from the furthest anchor to the nearest, and the parts of one thing in the order given. Nothing
is drawn from further away than its reach, and what glows keeps its colour at night.
"""

from collections.abc import Sequence

import numpy as np

from simulator.geometry import HALF_X, HALF_Z, YAW, Array, X, Y, Z, flat
from simulator.wire import Label

Colour = Sequence[float]

LOOK = slice(-9, None)
ANCHOR, COLOUR = slice(-9, -6), slice(-6, -3)
ANCHOR_X, ANCHOR_Y, ANCHOR_Z, LABEL, REACH, GLOW = -9, -8, -7, -3, -2, -1
PART_COLUMNS, FACE_COLUMNS = 16, 26
CORNERS, NORMAL, PLANE, LAYER = slice(0, 12), slice(12, 15), 15, 16
UPRIGHT = 9
"""The layer of the faces of parts. Lower layers lie on the ground, each on top of the one before."""

GLASS, TYRE, METAL = (70, 55, 45), (22, 22, 22), (105, 105, 100)
TAIL_LAMP, BRAKE_LAMP = (25, 25, 130), (50, 50, 255)

_SIDES = np.array(
    [
        [(1, -1, -1), (1, 1, -1), (1, 1, 1), (1, -1, 1)],
        [(-1, -1, -1), (-1, 1, -1), (-1, 1, 1), (-1, -1, 1)],
        [(-1, 1, -1), (1, 1, -1), (1, 1, 1), (-1, 1, 1)],
        [(-1, -1, -1), (1, -1, -1), (1, -1, 1), (-1, -1, 1)],
        [(-1, -1, 1), (1, -1, 1), (1, 1, 1), (-1, 1, 1)],
        [(-1, -1, -1), (1, -1, -1), (1, 1, -1), (-1, 1, -1)],
    ],
    float,
)
_NORMALS = _SIDES.mean(axis=1)
_SPANS = 1 - np.abs(_NORMALS)


def part(
    centre: Sequence[float], half: Sequence[float], colour: Colour, label: int, reach: float, glow: float = 0
) -> list[float]:
    """A part in its thing's own frame: x forward, y right, z up from the thing's origin."""
    return [*centre, *half, 0, 0, 0, 0, *colour, label, reach, glow]


def placed(parts: Array, at: Array | complex, z: Array | float, yaw: Array | float) -> Array:
    """The parts in the world, when their things stand at the complex points `at`. Give one value, or one a part."""
    moved = parts.copy()
    centre = flat(parts) * np.exp(1j * yaw) + at
    moved[:, X], moved[:, Y] = centre.real, centre.imag
    moved[:, Z] += z
    moved[:, YAW] += yaw
    moved[:, ANCHOR_X], moved[:, ANCHOR_Y], moved[:, ANCHOR_Z] = at.real, at.imag, z
    return moved


def faces_of(parts: Array) -> Array:
    """The faces of the parts, in order. A part without thickness, such as a window, shows only away from its anchor."""
    thin = parts[:, HALF_X:YAW] == 0
    offset = (flat(parts) - flat(parts[:, ANCHOR])) * np.exp(-1j * parts[:, YAW])
    offset = np.array([offset.real, offset.imag, parts[:, Z] - parts[:, ANCHOR_Z]]).T
    outward = (offset * thin) @ _NORMALS.T > -0.01
    which, side = np.nonzero(outward & (thin.astype(float) @ _SPANS.T == 0))
    parts = parts.take(which, axis=0)
    local = np.concatenate([_SIDES[side] * parts[:, None, HALF_X : HALF_Z + 1], _NORMALS[side, None]], axis=1)
    turned = flat(local) * np.exp(1j * parts[:, YAW, None])
    local[..., X], local[..., Y] = turned.real, turned.imag
    local[:, :4] += parts[:, None, :3]
    faces = np.empty((len(parts), FACE_COLUMNS), np.float32)
    faces[:, :PLANE], faces[:, LAYER], faces[:, LOOK] = local.reshape(-1, PLANE), UPRIGHT, parts[:, LOOK]
    faces[:, PLANE] = np.einsum("ij,ij->i", local[:, 4], local[:, 0])
    return faces


def bulk(parts: Array) -> Array:
    """The parts without those that are only painted on others, such as windows and lamps."""
    return parts.compress(parts[:, HALF_X:YAW].all(axis=1) | (flat(parts) == flat(parts[:, ANCHOR])), axis=0)


def car(half: Sequence[float], colour: Colour, label: int) -> Array:
    """Fills the given half sizes, to within 2 cm, and stands on its origin. The last two parts are its tail lamps."""
    x, y, height = half[0] - 0.02, half[1] - 0.02, 2 * half[2] - 0.02
    sill, waist = 0.3, min(0.62 * height, 1.3)
    cabin_x, cabin = (-0.22 * x, 0.42 * x) if height < 1.8 else (-0.15 * x, 0.85 * x)
    sides = (-1, 1)
    return np.array(
        [
            *(part((end * 0.6 * x, 0, sill / 2), (0.33, y - 0.03, sill / 2), TYRE, label, 45) for end in sides),
            part((0, 0, (sill + waist) / 2), (x, y, (waist - sill) / 2), colour, label, 130),
            part((cabin_x, 0, (waist + height) / 2), (cabin, 0.86 * y, (height - waist) / 2), GLASS, label, 90),
            part((cabin_x, 0, height), (cabin, 0.86 * y, 0), colour, label, 30),
            *(part((x, s * 0.7 * y, waist - 0.2), (0, 0.2, 0.08), (215, 240, 245), label, 45, 1) for s in sides),
            *(part((-x, s * 0.7 * y, waist - 0.2), (0, 0.2, 0.08), TAIL_LAMP, label, 45, 1) for s in sides),
        ]
    )


def person(half: Sequence[float], colour: Colour, label: int = Label.PEDESTRIAN) -> Array:
    """Centred on its origin, as CARLA's walkers are."""
    x, y, z = (size - 0.01 for size in half)
    return np.array(
        [
            part((0, 0, -0.52 * z), (0.7 * x, 0.85 * y, 0.48 * z), (90, 55, 35), label, 90),
            part((0, 0, 0.34 * z), (x, y, 0.38 * z), colour, label, 90),
            part((0, 0, 0.86 * z), (0.1, 0.1, 0.14 * z), (140, 170, 220), label, 60),
        ]
    )


def cycle(half: Sequence[float], colour: Colour, label: int) -> Array:
    rider = placed(person((0.2, half[1], 0.7 * half[2]), colour, label), 0j, 1.3 * half[2], 0.0)
    return np.vstack([part((0, 0, 0.4), (half[0] - 0.01, 0.06, 0.4), TYRE, label, 90), rider])


def block(half: Sequence[float], colour: Colour, label: int) -> Array:
    return np.array([part((0, 0, half[2]), [size - 0.01 for size in half], colour, label, 100)])
