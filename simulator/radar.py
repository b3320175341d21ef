"""CARLA's radar: random rays in an elliptic cone, each with the radial velocity of what it meets."""

import math

import numpy as np

from simulator import rays
from simulator.geometry import Array, Pose, flat, rotation
from simulator.shapes import ANCHOR, bulk
from simulator.town import Town


class Radar:
    def __init__(self, town: Town, attributes: dict[str, str]) -> None:
        self._town, self._range = town, float(attributes["range"])
        self._per_s = int(attributes["points_per_second"])
        self._spread = [
            math.tan(math.radians(float(attributes[f"{way}_fov"]) / 2)) for way in ("horizontal", "vertical")
        ]
        self._random = np.random.default_rng(abs(int(attributes["noise_seed"])))
        self._scenery = rays.NearbyScenery(town, self._range)

    def scan(
        self, pose: Pose, dt: float, own_velocity: Array, moving: Array, places: Array, velocities: Array
    ) -> bytes:
        """The payload of one measurement. `moving` holds the parts of the bodies at the complex `places`.

        As in CARLA, the range counts along the radar's axis, and a body's turning adds nothing to its velocity.
        """
        radius, turn = self._random.random((2, int(self._per_s * dt + 1e-6)))
        spot = radius * np.exp(1j * math.tau * turn)
        local = np.column_stack([np.ones(len(spot)), self._spread[0] * spot.real, self._spread[1] * spot.imag])
        local /= np.linalg.norm(local, axis=1, keepdims=True)
        directions, moving = local @ rotation(pose).T, bulk(moving)
        parts = np.vstack([moving, self._scenery.parts(pose)])
        depth, part = rays.cast(self._town, np.array(pose[:3]), directions, parts)
        relative = np.zeros_like(directions) - own_velocity
        if len(on_body := np.flatnonzero((part >= 0) & (part < len(moving)))):
            anchors = flat(moving[part[on_body], ANCHOR])
            relative[on_body] += velocities[np.abs(anchors[:, None] - places).argmin(axis=1)]
        rows = np.einsum("ij,ij->i", relative, directions), np.arctan2(local[:, 1], local[:, 0]), np.arcsin(local[:, 2])
        return bytes(np.column_stack([*rows, depth])[depth * local[:, 0] < self._range].astype("<f4").tobytes())
