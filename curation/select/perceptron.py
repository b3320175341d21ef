"""A small perceptron with two hidden layers, fitted by AdamW to the absolute error."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from curation.select.packing import Floats

_WEIGHT_DECAY = 0.1
_MOMENTUM, _SQUARE_MOMENTUM = 0.9, 0.999
_TINY = 1e-12  # keeps the squared slopes of dead units from becoming denormal numbers, which are slow


class Training(NamedTuple):
    hidden: int
    steps: int
    batch: int
    rate: float  # at the first step; it falls to 0 along a cosine


class Perceptron:
    def __init__(self, inputs: Floats, targets: Floats, training: Training, rng: np.random.Generator) -> None:
        """Fits it. Both arrays have a row for each sample."""
        widths = (inputs.shape[1], training.hidden, training.hidden, targets.shape[1])
        self._shapes = [(rows + 1, columns) for rows, columns in pairwise(widths)]  # the last row holds the biases
        first = [rng.normal(0, (shape[0] - 1) ** -0.5, shape).ravel() for shape in self._shapes]
        self._weights = np.concatenate(first, dtype=np.float32)
        self._matrices = self._split(self._weights)
        self._fit(inputs, targets, training, rng)

    def _split(self, flat: Floats) -> list[Floats]:
        parts = np.split(flat, np.cumsum([math.prod(shape) for shape in self._shapes[:-1]]))
        return [part.reshape(shape) for part, shape in zip(parts, self._shapes, strict=True)]

    def _layers(self, inputs: Floats) -> list[Floats]:
        layers = [inputs]
        for matrix in self._matrices:
            total = layers[-1] @ matrix[:-1]
            total += matrix[-1]
            layers.append(total if matrix is self._matrices[-1] else np.maximum(total, 0, out=total))
        return layers

    def _fit(self, inputs: Floats, targets: Floats, training: Training, rng: np.random.Generator) -> None:
        slope, mean, square = (np.zeros_like(self._weights) for _ in range(3))
        slopes = self._split(slope)
        for step, batch in enumerate(rng.integers(len(inputs), size=(training.steps, training.batch)), 1):
            layers = self._layers(inputs[batch])
            error = np.sign(layers[-1] - targets[batch]) / training.batch
            for number in reversed(range(len(slopes))):
                np.matmul(layers[number].T, error, out=slopes[number][:-1])
                error.sum(axis=0, out=slopes[number][-1])
                if number:
                    error = error @ self._matrices[number][:-1].T
                    error *= layers[number] > 0
            slope += _TINY
            mean += (1 - _MOMENTUM) * (slope - mean)
            square += (1 - _SQUARE_MOMENTUM) * (slope * slope - square)
            rate = training.rate * (1 + math.cos(math.pi * step / training.steps)) / 2
            scale = np.sqrt(square / (1 - _SQUARE_MOMENTUM**step)) + 1e-8
            self._weights *= 1 - rate * _WEIGHT_DECAY
            self._weights -= rate / (1 - _MOMENTUM**step) * mean / scale

    def predict(self, inputs: Floats) -> Floats:
        return self._layers(inputs)[-1]
