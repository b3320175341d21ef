"""Picks single frames across all recordings, with a model in the loop.

All frames are cut into stretches of a few seconds, and each stretch gives as many samples. Stretches are shorter where
the signals are high, and where a model that was fitted to the samples so far is still wrong or unsure.

A stretch gives the frames whose scene best explains what the ego does next. Its worst-predicted frames would be a bad
choice: they are mostly those whose future nothing in the scene foretells, as before a light changes, and a model that
is trained on them learns noise.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from curation.select.driving_task import metres_apart
from curation.select.packing import Floats
from curation.select.perceptron import Perceptron, Training
from curation.select.sample_pool import SamplePool
from curation.select.selection import Round
from curation.select.settings import SampleSettings

Numbers = NDArray[np.int64]

_HIDDEN, _BATCH, _RATE = 32, 128, 6e-3
_MEMBERS = 3
_EPOCHS = 4  # few, so that the model cannot learn single frames by heart
_MIN_STEPS, _MAX_STEPS = 100, 5000
_MAX_FITTED = 200_000  # frames
_CHUNK = 1 << 14
_NEED_SPAN_S = 3.0  # errors are averaged over this time, so that they tell of a scene and not of one frame
_MAX_NEED = 3.0  # times the mean
_NEED_GAIN = 0.25
_LEVEL_M = 0.15  # within a stretch, a level of 1 makes up for this much error


class Picks(NamedTuple):
    numbers: Numbers  # places in the pool, sorted
    rounds: list[Round]


def _fit(pool: SamplePool, picked: Numbers, rng: np.random.Generator) -> Perceptron:
    """However few are picked, it gets the steps that the whole pool would get."""
    steps = min(max(_EPOCHS * len(pool.rows) // _BATCH, _MIN_STEPS), _MAX_STEPS)
    rows = pool.rows[np.sort(rng.permutation(picked)[:_MAX_FITTED])]
    inputs, waypoints = rows["inputs"].astype(np.float32), rows["waypoints"].astype(np.float32)
    return Perceptron(inputs, waypoints, Training(_HIDDEN, steps, _BATCH, _RATE), rng)


def _errors_and_doubts(pool: SamplePool, picked: Numbers, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Fits an ensemble to the picks. For each frame: how wrong its mean is, and how far its members stray."""
    members, errors, doubts = [_fit(pool, picked, rng) for _ in range(_MEMBERS)], [], []
    for start in range(0, len(pool.rows), _CHUNK):
        rows = pool.rows[start : start + _CHUNK]
        inputs = rows["inputs"].astype(np.float32)
        predictions = [member.predict(inputs) for member in members]
        mean = np.mean(predictions, axis=0)
        errors.append(metres_apart(mean, rows["waypoints"]))
        doubts.append(np.mean([metres_apart(mean, each) for each in predictions], axis=0))
    return np.concatenate(errors), np.concatenate(doubts)


def _smoothed(pool: SamplePool, values: Floats) -> Floats:
    """The mean over `_NEED_SPAN_S` around each frame, within its recording."""
    parts = []
    for own, period_s in zip(np.split(values, pool.starts[1:-1]), pool.periods_s, strict=True):
        sums, now = np.append(0, np.cumsum(own, dtype=float)), np.arange(len(own))
        half = round(_NEED_SPAN_S / 2 / period_s)
        first, stop = np.maximum(now - half, 0), np.minimum(now + half + 1, len(own))
        parts.append((sums[stop] - sums[first]) / (stop - first))
    return np.concatenate(parts, dtype=np.float32)


def best_of_stretches(density: Floats, cost: Floats, count: int, each: int, rng: np.random.Generator) -> Numbers:
    """Cuts the frames into stretches of equal summed density, and takes `each` of the least cost from every one.

    Densities are above 0. A frame whose share of `count` is a whole sample is taken, and the others share the rest.
    """
    rest, taken = np.arange(len(density)), []
    while count > 0:
        shares = density[rest] * (count / density[rest].sum(dtype=float))
        if (whole := shares >= 1 - 1e-6).any():
            taken.append(rest[whole][:count])
            rest, count = rest[~whole], count - len(taken[-1])
            continue
        stretch = (np.cumsum(shares, dtype=float) + each * rng.random()).astype(np.int64) % count // each
        order = np.lexsort((cost[rest], stretch))
        stretch = stretch[order]
        rank = np.arange(len(order)) - np.searchsorted(stretch, stretch)
        taken.append(rest[order[(rank < each) & (stretch * each + rank < count)]])
        break
    return np.sort(np.concatenate(taken)) if taken else rest[:0]


def pick(pool: SamplePool, count: int, options: SampleSettings, seed: int) -> Picks:
    """`count` frames, or all of a smaller pool."""
    rng, everything = np.random.default_rng(seed), np.arange(len(pool.rows))
    if count >= len(everything):
        return Picks(everything, [])
    base = pool.thinning * (1 + options.emphasis * pool.level_nearby)
    if not pool.rows["waypoints"].any():  # no recording has a speed, so there is no driving to learn
        return Picks(best_of_stretches(base, -pool.level, count, 1, rng), [])
    unexplained, _ = _errors_and_doubts(pool, everything, rng)
    errors, need, rounds = unexplained, np.zeros(len(everything), np.float32), []
    seconds = float(np.diff(pool.starts) @ pool.periods_s)

    def draw(size: int) -> Numbers:
        cost = (unexplained + errors) / 2 - _LEVEL_M * pool.level if options.stretch_s else np.zeros_like(errors)
        each = max(1, round(options.stretch_s * size / seconds))
        return best_of_stretches(base * (1 + _NEED_GAIN * need), cost, size, each, rng)

    for number in range(1, options.rounds):
        picked = draw(max(1, count * number // options.rounds))
        errors, doubts = _errors_and_doubts(pool, picked, rng)
        rounds.append(Round(len(picked), round(float(errors.mean()), 3)))
        # Only the error that a model of all frames does not have can be mended by more samples.
        lacking = np.maximum(_smoothed(pool, errors - unexplained + doubts), 0)
        need += np.minimum(lacking / max(float(lacking.mean()), 1e-6), _MAX_NEED) / (options.rounds - 1)
    return Picks(draw(count), rounds)
