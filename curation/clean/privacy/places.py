"""Tells from their values whether coordinates are metres around a sensor, or may be places on Earth."""

import numpy as np
from numpy.typing import NDArray

MAX_SPAN_DEGREES = 2  # a drive that is given in degrees stays within so many
_MAX_SENSOR_RANGE_M = 500


def may_be_degrees(positions: NDArray[np.float64]) -> bool:
    """For rows that start with x and y. Some drivers put longitude and latitude there, and zeros without a fix."""
    places = positions[positions[:, :2].any(axis=1), :2]
    if not len(places):
        return False
    start = np.abs(places[0])
    in_range = 1 < start.max() <= 180 and 0 < start.min() <= 90
    precise = np.abs(start - start.round(2)).max() > 1e-5  # fewer decimals would place it only to a kilometre
    return bool(in_range and precise and np.ptp(places, axis=0).max() < MAX_SPAN_DEGREES)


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
