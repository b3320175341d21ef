"""The squares into which a town is cut, so that only what is near a sensor has to be made."""

import itertools
import math

import numpy as np

from simulator.geometry import Array

REGION_M = 128.0
CACHED_REGIONS = 1024
"""What is made for a region depends on the map alone, so it can be dropped and made again."""

Region = tuple[int, int]


def regions_near(at: complex, reach_m: float) -> tuple[Region, ...]:
    """Those that the square of this half size overlaps."""
    columns, rows = (
        range(math.floor((middle - reach_m) / REGION_M), math.floor((middle + reach_m) / REGION_M) + 1)
        for middle in (at.real, at.imag)
    )
    return tuple(itertools.product(columns, rows))


def middle_of(region: Region) -> complex:
    return complex(region[0] + 0.5, region[1] + 0.5) * REGION_M


def inside(region: Region, points: Array) -> Array:
    """Which of the complex points lie in the region. Each point lies in exactly one."""
    return np.asarray((points.real // REGION_M == region[0]) & (points.imag // REGION_M == region[1]))
