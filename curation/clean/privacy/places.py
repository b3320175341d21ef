"""Tells from their values whether coordinates are metres around a sensor, or may be places on Earth."""

import numpy as np
from numpy.typing import NDArray

MAX_SPAN_DEGREES = 2  # a drive that is given in degrees stays within so many
_MAX_SENSOR_RANGE_M = 500
_MAX_DEGREES_PER_S = 2e-3  # of longitude, at 100 m/s in the far north
_FIX_NOISE_DEGREES = 1e-4
_MIN_SPAN_DEGREES = 1e-7  # a centimetre
_NEAR_DEGREES = 0.01


def _is_precise(values: NDArray[np.float64]) -> bool:
    """With only two decimals, degrees would give a place only to a kilometre."""
    return bool(np.abs(values - values.round(2)).max() > 1e-5)


def creeps_like_degrees(values: NDArray[np.float64], seconds: NDArray[np.float64]) -> bool:
    """Whether a number changes, and never faster than a vehicle's place does. A sensor's noise alone is faster."""
    if not 1 < np.abs(values).min() <= 180 or np.ptp(values) < _MIN_SPAN_DEGREES or not _is_precise(values):
        return False
    return bool(np.all(np.abs(np.diff(values)) <= _FIX_NOISE_DEGREES + _MAX_DEGREES_PER_S * np.diff(seconds)))


def follows(values: NDArray[np.float64], degrees: NDArray[np.float64]) -> bool:
    """Whether a number stays near a known latitude or longitude. Near zero, any sensor at rest would."""
    low, high = degrees.min() - _NEAR_DEGREES, degrees.max() + _NEAR_DEGREES
    return bool(np.abs(values).min() > _NEAR_DEGREES and low <= values.min() <= values.max() <= high) and _is_precise(
        values
    )


def may_be_degrees(positions: NDArray[np.float64]) -> bool:
    """For rows that start with x and y. Some drivers put longitude and latitude there, and zeros without a fix."""
    places = positions[positions[:, :2].any(axis=1), :2]
    if not len(places):
        return False
    start = np.abs(places[0])
    in_range = 1 < start.max() <= 180 and 0 < start.min() <= 90
    return bool(in_range and _is_precise(start) and np.ptp(places, axis=0).max() < MAX_SPAN_DEGREES)


def beyond_sensor_range(ranges: NDArray[np.float64]) -> bool:
    """Whether most points are too far from their origin to be in a sensor's frame."""
    return bool(2 * np.count_nonzero(ranges > _MAX_SENSOR_RANGE_M) > len(ranges))


class PointExtent:
    """Collects the points of one topic. They are known to be metres once they span more than degrees would."""

    def __init__(self) -> None:
        self.in_metres = False
        self.may_be_degrees = False
        self._low, self._high = np.full(2, np.inf), np.full(2, -np.inf)

    def add(self, points: NDArray[np.float64]) -> None:
        """`points` are rows of x and y."""
        points = points[np.isfinite(points).all(axis=1) & points.any(axis=1)]
        if self.in_metres or not len(points):
            return
        self._low, self._high = np.minimum(self._low, points.min(axis=0)), np.maximum(self._high, points.max(axis=0))
        self.in_metres = bool((self._high - self._low).max() >= MAX_SPAN_DEGREES)
        self.may_be_degrees = not self.in_metres and (self.may_be_degrees or may_be_degrees(points))
