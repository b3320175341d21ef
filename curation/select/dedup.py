"""Remembers the clips that were kept, so that duplicates of them can be dropped."""

import numpy as np

from curation.select.descriptor import SIZE
from curation.select.packing import Floats

PROFILE_S = (-4, -2, 2, 4, 6, 8)  # from a clip's peak: when its speed is sampled
KEY_SIZE = SIZE + len(PROFILE_S)
MAX_KEYS = 100_000


def union(first: Floats, second: Floats) -> Floats:
    both = np.concatenate((first, second))
    return both[np.sort(np.unique(both, axis=0, return_index=True)[1])][-MAX_KEYS:]


class DuplicateIndex:
    """A key is the descriptor of a clip's peak, and the speeds around it. When full, the oldest tenth is forgotten."""

    def __init__(self, keys: Floats, distance: float) -> None:
        self._limit = distance**2
        self._hold(keys)

    def _hold(self, keys: Floats) -> None:
        self._count = len(keys)
        self._keys = np.zeros((min(2 * len(keys) + 64, MAX_KEYS + 1), KEY_SIZE), np.float32)
        self._keys[: len(keys)] = keys
        self._squares = np.einsum("ij,ij->i", self._keys, self._keys)

    @property
    def keys(self) -> Floats:
        return self._keys[: self._count]

    def holds(self, key: Floats) -> bool:
        if not self._count or not self._limit:
            return False
        nearest = self.keys[(self._squares[: self._count] - 2 * (self.keys @ key)).argmin()]
        return bool(np.square(nearest - key).sum() < self._limit)

    def add(self, key: Floats) -> None:
        if self._count >= MAX_KEYS:
            self._hold(self.keys[MAX_KEYS // 10 :])
        elif self._count == len(self._keys):
            self._hold(self.keys)
        self._keys[self._count], self._squares[self._count] = key, key @ key
        self._count += 1
