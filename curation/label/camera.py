"""Where an actor appears in a route's front picture, and how near it is to the ego."""

import cmath

import shapely

from curation.label.records import WHOLE_PICTURE, PictureBox, area, intersection
from curation.risk import EGO_HALF_LENGTH_M, EGO_HALF_WIDTH_M
from curation.sources.recording import Actor
from routestore.frames.presets import FRONT_CAMERA

CONTACT_M = 0.1  # a gap no wider counts as touching
_NEAREST_M = 0.3


def middle_height_m(actor: Actor) -> float:
    """A walker's origin is at its middle, and any other's on the ground."""
    return actor.position[2] if actor.kind == "walker" else actor.position[2] + actor.extent[2]


def _corners(centre: complex, yaw: float, half_length_m: float, half_width_m: float) -> list[complex]:
    heading = cmath.rect(1, yaw)
    signs = ((1, 1), (1, -1), (-1, -1), (-1, 1))
    return [centre + heading * complex(along * half_length_m, across * half_width_m) for along, across in signs]


def _footprint(actor: Actor) -> list[complex]:
    return _corners(complex(*actor.position[:2]), actor.yaw, *actor.extent[:2])


def project(actor: Actor) -> PictureBox | None:
    """The box round its whole body, hidden parts included. None if it is outside the picture."""
    camera = FRONT_CAMERA
    corners = [corner - complex(camera.mount.x, camera.mount.y) for corner in _footprint(actor)]
    ahead = [corner for corner in corners if corner.real >= _NEAREST_M]
    for one, other in zip(corners, corners[1:] + corners[:1], strict=True):
        if (one.real < _NEAREST_M) != (other.real < _NEAREST_M):
            ahead.append(one + (other - one) * (_NEAREST_M - one.real) / (other.real - one.real))
    if not ahead:
        return None
    below_m = [camera.mount.z - middle_height_m(actor) + sign * actor.extent[2] for sign in (-1, 1)]
    xs = [0.5 + camera.focal_px / camera.width * corner.imag / corner.real for corner in ahead]
    ys = [0.5 + camera.focal_px / camera.height * down / corner.real for corner in ahead for down in below_m]
    left, top, right, bottom = intersection((min(xs), min(ys), max(xs), max(ys)), WHOLE_PICTURE)
    box = round(left, 4), round(top, 4), round(right, 4), round(bottom, 4)
    return box if area(box) else None


def gap_m(actor: Actor, ego: complex = 0j, ego_yaw: float = 0.0) -> float:
    """Between the two bodies, seen from above. `ego` displaces the ego within its own frame."""
    outlines = (_footprint(actor), _corners(ego, ego_yaw, EGO_HALF_LENGTH_M, EGO_HALF_WIDTH_M))
    one, other = shapely.polygons([[(corner.real, corner.imag) for corner in outline] for outline in outlines])
    return float(one.distance(other))
