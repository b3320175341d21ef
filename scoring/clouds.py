"""Whether a route's lidar clouds lie where its labels say. Clouds and boxes are in the ego frame."""

import cmath
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from routestore.frames.decoding import Cloud
from routestore.frames.labels import BoxLabel
from routestore.frames.presets import ROOF_LIDAR
from routestore.frames.rig import RigLidar

_TICK_TRAVEL_M = 2.5  # the pieces of a sweep are measured on different ticks
ANY_RANGE_M = 250.0  # for other tools, whose routes do not say how far their lidar reaches
_OFF_CENTRE_M = 12.0  # the median of half a sweep lies about 6 m from the sensor, and that of a whole one nearer
_SAMPLE_POINTS = 2000

_NEAR_M = 20.0
_SAME_LEVEL_M = 2.0
_MIN_HALF_WIDTH_M = 0.6  # a two-wheeler can slip between the beams
_MARGIN_M = 0.3  # around a box for a tick's motion, and under it to leave out the road
_SIGHT_HALF_WIDTH_M = 0.5
_MANY_POINTS = 20
_MIN_SIGHTINGS = 8
_MISSED_SHARE = 0.9


def misplacement(cloud: Cloud, lidar: RigLidar | None) -> str | None:
    """`lidar` is None for another tool's route."""
    range_m = ANY_RANGE_M
    if lidar:
        range_m = lidar.range_m + math.hypot(lidar.x, lidar.y, lidar.z) + _TICK_TRAVEL_M * (lidar.ticks_per_sweep - 1)
        range_m += _MARGIN_M
    middle = np.median(cloud[:, :: max(1, cloud.shape[1] // _SAMPLE_POINTS)], axis=1)
    off_m, aside_m = math.hypot(*middle), math.hypot(lidar.x, lidar.y) if lidar else 0
    if (lidar is None or lidar.is_all_round) and off_m > _OFF_CENTRE_M + aside_m:
        return f"the cloud lies {off_m:,.0f} m from the car, not around it"
    if (farthest_m := math.sqrt(np.einsum("in,in->n", cloud, cloud).max())) > range_m:
        return f"a point lies {farthest_m:,.0f} m from the car, beyond the lidar's range"
    return None


def is_near_vehicle(box: BoxLabel) -> bool:
    x, y, z = box.position
    is_near = 1 < math.hypot(x, y) < _NEAR_M and abs(z) < _SAME_LEVEL_M
    return box.kind == "car" and is_near and box.extent[1] >= _MIN_HALF_WIDTH_M


def _is_missed(vehicle: BoxLabel, cloud: Cloud, lidar: RigLidar) -> bool | None:
    """Whether a vehicle has no point, in the cloud or by its own `num_points`. None if the lidar cannot see it."""
    (x, y, floor), (half_length, half_width, half_height) = vehicle.position, vehicle.extent
    eye = complex(lidar.x, lidar.y)
    place, points, heights = complex(x, y) - eye, cloud[0] + 1j * cloud[1] - eye, cloud[2] - floor
    local = (points - place) * cmath.rect(1, -vehicle.yaw)
    inside = (np.abs(local.real) < half_length + _MARGIN_M) & (np.abs(local.imag) < half_width + _MARGIN_M)
    hits = heights[inside & (heights > _MARGIN_M) & (heights < 2 * half_height + _MARGIN_M)]
    if hits.size:
        # PDM-Lite counts only the points on a vehicle's lower half.
        return vehicle.num_points == 0 and int(np.count_nonzero(hits < half_height)) >= _MANY_POINTS
    along = points / place  # 1 at the vehicle
    toward = np.abs(along.imag) * abs(place) < _SIGHT_HALF_WIDTH_M * along.real
    if np.count_nonzero(toward) < _MANY_POINTS:  # the sweep does not cover this direction
        return None
    share, sensor_m = along.real[toward], lidar.z - floor
    beam_m = sensor_m + (heights[toward] - sensor_m) / share  # each beam's height where it would reach the vehicle
    aimed = (beam_m > _MARGIN_M) & (beam_m < 2 * half_height)
    is_hidden = np.count_nonzero(aimed & (share < 1)) > np.count_nonzero(aimed & (share >= 1))
    return None if is_hidden else True


class LidarHitCheck:
    """Which near vehicles in plain view had lidar points on them, over a whole route."""

    def __init__(self, lidar: RigLidar = ROOF_LIDAR) -> None:
        self._lidar = lidar
        self._by_vehicle: defaultdict[int | None, list[tuple[str, bool]]] = defaultdict(list)

    def add(self, file: str, vehicles: Sequence[BoxLabel], cloud: Cloud) -> None:
        for vehicle in vehicles:
            missed = _is_missed(vehicle, cloud, self._lidar)
            if missed is not None:
                self._by_vehicle[vehicle.id].append((file, missed))

    def faults(self) -> Iterator[tuple[str, str]]:
        """If nearly all sightings of one vehicle, or of all together, had no points: a message for each such file."""
        everyone = [sighting for sightings in self._by_vehicle.values() for sighting in sightings]
        groups = {"near vehicles in plain view get no lidar point": everyone}
        for vehicle_id, sightings in self._by_vehicle.items():
            groups[f"vehicle {vehicle_id} is near and in plain view, and gets no lidar point"] = sightings
        for message, sightings in groups.items():
            missed = [file for file, is_missed in sightings if is_missed]
            if len(missed) >= max(_MIN_SIGHTINGS, _MISSED_SHARE * len(sightings)):
                yield from ((message, file) for file in sorted(set(missed)))
                return
