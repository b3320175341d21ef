"""The `bev_semantics` label: classes from above, with the ego at the centre and forward to the right."""

import cmath
import math
from collections.abc import Iterator

import carla
import cv2
import numpy as np

from collector.capture import road_raster
from collector.capture.road_raster import FRACTION_BITS, Shape, fixed_point
from collector.capture.surroundings import LIGHT, Surroundings
from collector.geometry import Points
from routestore.frames.decoding import Pixels
from routestore.frames.rig import Shift

SIZE = 256
PIXELS_PER_M = 2
STOP_SIGN = 5
VEHICLE = 9
WALKER = 10
LIGHTS = {"Green": 6, "Yellow": 7, "Red": 8}

_CENTRE = complex(SIZE - 1, SIZE - 1) / 2
_REACH_M = SIZE / PIXELS_PER_M / math.sqrt(2) + 2  # to a corner of the shifted view
_CORNERS = np.array([1 + 1j, 1 - 1j, -1 - 1j, -1 + 1j])
# carla_garage's conventions, which keep small things visible at this scale.
_MIN_HALF_M = 0.8
_WALKER_SCALE = 2
_STOP_LINE_HALF_M = 1.5
_OTHER_LEVEL_M = 8.0


def _pose(transform: carla.Transform) -> tuple[complex, complex]:
    """Position, and the unit vector of the heading."""
    return complex(transform.location.x, transform.location.y), cmath.rect(1, math.radians(transform.rotation.yaw))


def _rectangle(transform: carla.Transform, half_x: float, half_y: float, centre: complex = 0j) -> Points:
    position, heading = _pose(transform)
    corners: Points = position + heading * (centre + _CORNERS.real * half_x + 1j * _CORNERS.imag * half_y)
    return corners


def _shapes(scene: Surroundings) -> Iterator[Shape]:
    for signal in scene.signals:
        kind = LIGHTS.get(str(signal.state)) if signal.kind == LIGHT else STOP_SIGN
        if kind and signal.affects_ego:
            for transform, width_m in signal.lines:
                half_x = _STOP_LINE_HALF_M if signal.kind == LIGHT else width_m / 2
                yield kind, _rectangle(transform, half_x, width_m / 2)
    for body, transform, _, _ in scene.others:
        if abs(transform.location.z - scene.ego.transform.location.z) > _OTHER_LEVEL_M:
            continue
        if body.kind != "static" or body.label.base_type or "Car" in (body.label.mesh_path or ""):
            kind, scale = (WALKER, _WALKER_SCALE) if body.kind == "walker" else (VEHICLE, 1)
            half_x, half_y = (max(half * scale, _MIN_HALF_M) for half in body.extent[:2])
            yield kind, _rectangle(transform, half_x, half_y, complex(*body.centre[:2]))


class BirdsEye:
    def __init__(self, town: carla.Map) -> None:
        self._roads = road_raster.RoadRaster(town)

    def draw(self, scene: Surroundings, shifts: list[Shift]) -> Iterator[Pixels]:
        """One picture for each shift of the ego."""
        roads, corner = self._roads.around(scene.ego.transform.location, _REACH_M)
        shapes = sorted(_shapes(scene), key=lambda shape: shape[0])
        position, heading = _pose(scene.ego.transform)
        for shift in shifts:
            origin = position + heading * 1j * shift.translation_m
            to_pixels = PIXELS_PER_M / (heading * cmath.rect(1, math.radians(shift.rotation_deg)))
            turn, offset = to_pixels / road_raster.PIXELS_PER_M, (corner - origin) * to_pixels + _CENTRE
            warp = np.array([[turn.real, -turn.imag, offset.real], [turn.imag, turn.real, offset.imag]])
            picture = np.asarray(cv2.warpAffine(roads, warp, (SIZE, SIZE), flags=cv2.INTER_NEAREST), np.uint8)
            for kind, corners in shapes:
                outline = fixed_point((corners - origin) * to_pixels + _CENTRE)
                cv2.fillConvexPoly(picture, outline, (kind,), shift=FRACTION_BITS)
            yield picture
