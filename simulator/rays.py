"""Rays in any direction, cast at the ground and at the same parts that the cameras draw."""

import numpy as np

from simulator.geometry import HALF_X, YAW, Array, Pose, Z, flat
from simulator.roadside import FURTHEST_PART_M
from simulator.shapes import REACH, bulk
from simulator.town import Town

CELL_M = 8.0
GROUND_RANGES_M = np.array([1.0, 3, 5, 8, 12, 17, 23, 30, 40, 55, 75, 100, 150])
_FAR_RANGES_M = np.concatenate([[0], GROUND_RANGES_M, [300, 6000]])
_RAYS_AT_ONCE = 4096


class NearbyScenery:
    """The town's parts within a sensor's range. They are listed anew when it leaves its cell."""

    def __init__(self, town: Town, range_m: float) -> None:
        self._town, self._range = town, range_m
        self._listed: tuple[tuple[float, float] | None, Array] = None, np.zeros(0)

    def parts(self, pose: Pose) -> Array:
        cell = pose[0] // CELL_M, pose[1] // CELL_M
        if cell != self._listed[0]:
            middle = complex(cell[0] + 0.5, cell[1] + 0.5) * CELL_M
            parts = self._town.scenery.parts_near(middle, min(self._range, FURTHEST_PART_M) + CELL_M)
            gap = np.abs(flat(parts) - middle) - parts[:, HALF_X] - CELL_M
            self._listed = cell, bulk(parts[gap < np.minimum(parts[:, REACH], self._range)])
        return self._listed[1]


def cast(town: Town, eye: Array, directions: Array, parts: Array) -> tuple[Array, Array]:
    """For rows of unit vectors: the distance to the first hit, which may be infinite, and its part or -1."""
    distance, which = _to_ground(town, eye, directions), np.full(len(directions), -1)
    towards = parts[:, :3] - eye
    # A ray can meet a part only if it passes through the sphere around it.
    least = np.einsum("ij,ij->i", towards, towards) - np.einsum("ij,ij->i", *[parts[:, HALF_X:YAW]] * 2)
    least = np.where(least > 0, np.sqrt(np.abs(least)), -np.inf)
    for first in range(0, len(directions), _RAYS_AT_ONCE):
        ray, part = np.nonzero(directions[first : first + _RAYS_AT_ONCE] @ towards.T >= least)
        ray += first
        turn = np.exp(-1j * parts[part, YAW])
        middle, step = flat(towards[part]) * turn, flat(directions[ray]) * turn
        per_m = 1 / (np.array([step.real, step.imag, directions[ray, Z]]) + 1e-12)
        centre = np.array([middle.real, middle.imag, towards[part, Z]]) * per_m
        spread = (parts[part, HALF_X:YAW].T + 0.002) * np.abs(per_m)
        enter, leave = (centre - spread).max(axis=0), (centre + spread).min(axis=0)
        hits = np.flatnonzero((enter > 0) & (enter < leave) & (enter < distance[ray]))
        hits = hits[np.argsort(-enter[hits])]  # the nearest is written last
        distance[ray[hits]], which[ray[hits]] = enter[hits], part[hits]
    return distance, which


def _to_ground(town: Town, eye: Array, directions: Array) -> Array:
    ground = town.roads.ground
    if ground.is_level:
        distance = (ground.terrain_z - eye[Z]) / (directions[:, Z] + 1e-12)
        return np.where(distance > 0, distance, np.inf)
    # Follow the ground outwards along each ray, as straight pieces between a few ranges.
    points = complex(*eye[:2]) + flat(directions)[:, None] * _FAR_RANGES_M
    above = (
        eye[Z] + directions[:, Z, None] * _FAR_RANGES_M - ground.under(points, eye[Z] + _FAR_RANGES_M * 0.03 - 0.3)[0]
    )
    end = np.maximum((above < 0).argmax(axis=1), 1)
    near, far = (np.take_along_axis(above, at[:, None], axis=1)[:, 0] for at in (end - 1, end))
    share = near / np.maximum(near - far, 1e-9)
    distance = _FAR_RANGES_M[end - 1] + share * (_FAR_RANGES_M[end] - _FAR_RANGES_M[end - 1])
    return np.where((far < 0) & (near >= 0), distance, np.inf)
