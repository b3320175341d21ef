"""The built-in models: an ensemble that predicts the ego's next two seconds, and an embedding.

Both are solved from sums over the data. So fitting takes one pass in constant memory, and a later run adds to it.
"""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
import xxhash
from msgspec import Struct

from curation.select.descriptor import PICTURE_SIZE, SCENE_SIZE, SIZE
from curation.select.models import ModelOutput
from curation.select.observer import Observation
from curation.select.packing import Floats

MEMBERS = 8
HIDDEN = 64
EMBEDDING = 24
TARGETS = ("speed_change_1s_mps", "speed_change_2s_mps", "turn_2s_deg")
_TARGET_UNITS = np.array([1, 2, 20], np.float32)
_INPUT_WEIGHTS = np.array([1] * SCENE_SIZE + [0.15] * PICTURE_SIZE + [1], np.float32)  # or weather would dominate
_CHUNK = 512


class Sums(Struct):
    """Each member is a ridge regression on random ReLU features of its own, over its own resample of the drives."""

    layers: Floats  # member, input, hidden
    gram: Floats  # member, hidden, hidden
    moment: Floats  # member, hidden, target
    scatter: Floats  # of the descriptors with a 1 appended: their count, sum and products

    def __post_init__(self) -> None:
        shapes = (
            (MEMBERS, SIZE + 1, HIDDEN),
            (MEMBERS, HIDDEN, HIDDEN),
            (MEMBERS, HIDDEN, len(TARGETS)),
            (SIZE + 1,) * 2,
        )
        if (self.layers.shape, self.gram.shape, self.moment.shape, self.scatter.shape) != shapes:
            raise ValueError("the built-in models have the wrong size")

    @classmethod
    def empty(cls) -> "Sums":
        layers = np.random.default_rng(0).normal(0, SCENE_SIZE**-0.5, (MEMBERS, SIZE + 1, HIDDEN))
        layers[:, -1] *= 3
        return cls(
            (layers * _INPUT_WEIGHTS[:, None]).astype(np.float32),
            np.zeros((MEMBERS, HIDDEN, HIDDEN), np.float32),
            np.zeros((MEMBERS, HIDDEN, len(TARGETS)), np.float32),
            np.zeros((SIZE + 1, SIZE + 1), np.float32),
        )

    def add(self, name: str, observations: Iterable[Observation], interval_s: float) -> None:
        """Learns from one recording, whose observations are `interval_s` apart."""
        rng, remaining = np.random.default_rng(xxhash.xxh32_intdigest(ascii(name).encode())), iter(observations)
        while chunk := list(islice(remaining, _CHUNK)):
            inputs = np.ones((len(chunk), SIZE + 1), np.float32)
            inputs[:, :SIZE] = [each.descriptor for each in chunk]
            targets = _targets(chunk, interval_s)
            hidden = np.maximum(inputs[: len(targets)] @ self.layers, 0)
            weighted = hidden.transpose(0, 2, 1) * rng.exponential(size=(MEMBERS, 1, 1)).astype(np.float32)
            self.gram = self.gram + weighted @ hidden
            self.moment = self.moment + weighted @ targets
            self.scatter = self.scatter + inputs.T @ inputs


def _targets(chunk: Sequence[Observation], interval_s: float) -> Floats:
    """For each observation that has two seconds of future."""
    near, far = (max(1, round(ahead_s / interval_s)) for ahead_s in (1, 2))
    speed = np.array([each.speed_mps or 0 for each in chunk])
    turned = np.degrees(np.cumsum([each.yaw_rate_rps or 0 for each in chunk])) * interval_s
    now = np.arange(len(chunk) - far)
    changes = speed[now + near] - speed[now], speed[now + far] - speed[now], turned[now + far] - turned[now]
    return np.asarray(np.stack(changes, axis=1) / _TARGET_UNITS, np.float32)


class BuiltIn:
    def __init__(self, sums: Sums) -> None:
        seen = max(float(sums.scatter[-1, -1]), 1.0)
        ridge = (0.1 + 1e-5 * seen) * np.eye(HIDDEN)
        self._heads = np.linalg.solve(sums.gram + ridge, sums.moment).astype(np.float32)
        self._layers, self._biases = sums.layers[:, :SIZE], sums.layers[:, SIZE]
        self._mean = sums.scatter[-1, :SIZE] / seen
        variances, axes = np.linalg.eigh(sums.scatter[:SIZE, :SIZE] / seen - np.outer(self._mean, self._mean))
        # Principal axes, half whitened: rare directions count for more, and noise is not blown up.
        self._axes = (axes / (np.maximum(variances, 0) + 0.01) ** 0.25)[:, -EMBEDDING:].astype(np.float32)

    def read(self, descriptor: Floats) -> ModelOutput:
        hidden = np.maximum(descriptor @ self._layers + self._biases, 0)
        members = (hidden[:, None] @ self._heads)[:, 0]
        mean = members.sum(axis=0) / MEMBERS
        return ModelOutput(
            float(np.linalg.norm(members - mean)) / members.size**0.5,
            (descriptor - self._mean) @ self._axes,
            dict(zip(TARGETS, (mean * _TARGET_UNITS).tolist(), strict=True)),
        )
