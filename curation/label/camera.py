"""Where an actor appears in a route's front picture, and how near it is to the ego."""

import cmath
import math
from functools import lru_cache

import numpy as np
import shapely

from curation.label.records import WHOLE_PICTURE, PictureBox, area, intersection
from curation.sources.recording import Actor, Frame
from routestore.frames import projection
from routestore.frames.rig import Mount, RigCamera

CONTACT_M = 0.1  # a gap no wider counts as touching
_matrix = lru_cache(8)(projection.camera_matrix)


def middle_height_m(actor: Actor) -> float:
    """A walker's origin is at its middle, and any other's on the ground."""
    return actor.position[2] if actor.kind == "walker" else actor.position[2] + actor.extent[2]


def _corners(centre: complex, yaw: float, half_length_m: float, half_width_m: float) -> list[complex]:
    heading = cmath.rect(1, yaw)
    signs = ((1, 1), (1, -1), (-1, -1), (-1, 1))
    return [centre + heading * complex(along * half_length_m, across * half_width_m) for along, across in signs]


def _footprint(actor: Actor) -> list[complex]:
    return _corners(complex(*actor.position[:2]), actor.yaw, *actor.extent[:2])


def project(actor: Actor, camera: RigCamera | None) -> PictureBox | None:
    """The box round its whole body, hidden parts included. None if it is outside the picture, or there is no camera."""
    if camera is None:
        return None
    to_ego = projection.to_ego(Mount(*actor.position[:2], middle_height_m(actor), math.degrees(actor.yaw)))
    corners = projection.transformed(to_ego, projection.CORNER_SIGNS * np.array(actor.extent)[:, None])
    shares = projection.box_segments(_matrix(camera), corners).reshape(-1, 2) / (camera.width, camera.height)
    if not len(shares):
        return None
    (left, top), (right, bottom) = shares.min(axis=0).tolist(), shares.max(axis=0).tolist()
    left, top, right, bottom = intersection((left, top, right, bottom), WHOLE_PICTURE)
    box = round(left, 4), round(top, 4), round(right, 4), round(bottom, 4)
    return box if area(box) else None


def gap_m(actor: Actor, frame: Frame, ego: complex = 0j, ego_yaw: float = 0.0) -> float:
    """Between the two bodies, seen from above. `ego` displaces the ego within its own frame."""
    outlines = (_footprint(actor), _corners(ego, ego_yaw, *frame.ego_half_size_m))
    one, other = shapely.polygons([[(corner.real, corner.imag) for corner in outline] for outline in outlines])
    return float(one.distance(other))
