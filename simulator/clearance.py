"""The room that traffic needs, in which no scenery may stand."""

from functools import lru_cache

import numpy as np
import shapely

from simulator.geometry import HALF_X, HALF_Y, HALF_Z, YAW, Array, Z, flat, footprints, pairs
from simulator.roads import Lane, Section
from simulator.wire import Label

FENCED_LANE_M = 3.0
"""The width that fences leave of a wide lane."""
SWEPT_HALF_M = (2.7, 1.455)
"""Half sizes of the room that a car needs: its body, and half a metre to either side for its errors."""
REAR_AXLE_M = 1.418
HEADROOM_M = 3.2
STEP_M, LEAD_IN_M = 0.25, 6.0
STRAIGHT_STRIDE, TURN_RAD = 12, 0.01
"""A pose is kept every so many steps, and whenever the car has turned by so much."""
MAX_REACH_M = 30.0
"""No solid and no stretch of a lane together reach further than this from their middles."""


def polygons(corners: Array) -> Array:
    return np.asarray(shapely.polygons(pairs(corners)))


def in_the_way(sections: list[Section], solids: Array, labels: Array) -> Array:
    """Which of the solids stand on a lane of these sections, or where a car that follows one would touch them."""
    blocking = np.zeros(len(solids), bool)
    tree = shapely.STRtree(polygons(footprints(solids)))
    places = flat(solids)
    middle = complex(places.real.min() + places.real.max(), places.imag.min() + places.imag.max()) / 2
    reach_m = np.abs(places - middle).max() + MAX_REACH_M
    driving = [lane for section in sections for lane in section.driving]
    others = [lane for section in sections for lane in section.lanes if lane.kind != "driving"]
    for (corners, z), banned in (
        (_lane_quads(driving), labels != Label.FENCE),
        (_lane_quads(driving, FENCED_LANE_M), labels == Label.FENCE),
        (_swept(driving), np.ones(len(solids), bool)),
        (_lane_quads(others), labels == Label.BUILDING),
    ):
        near = np.abs(corners[:, 0] - middle) < reach_m
        stretch, solid = tree.query(polygons(corners[near]), predicate="intersects")
        level = np.abs(z[near][stretch] + HEADROOM_M / 2 - solids[solid, Z]) < HEADROOM_M / 2 + solids[solid, HALF_Z]
        blocking[solid[level & banned[solid]]] = True
    return blocking


def _lane_quads(lanes: list[Lane], widest_m: float = np.inf) -> tuple[Array, Array]:
    """The corners and the height of the stretch from each sample of the lanes to the next."""
    if not lanes:
        return np.zeros((0, 4), complex), np.zeros(0)
    centre, forward, width, z = (
        np.concatenate([getattr(lane, name) for lane in lanes]) for name in ("centre", "forward", "width", "z")
    )
    across = forward * 0.5j * np.minimum(width, widest_m)
    left, right = centre - across, centre + across
    start = np.delete(np.arange(len(z)), np.cumsum([len(lane.z) for lane in lanes]) - 1)
    return np.array([left[start], left[start + 1], right[start + 1], right[start]]).T, z[start]


def _swept(lanes: list[Lane]) -> tuple[Array, Array]:
    """The corners and the height of the room that a car needs, in each of its poses along the lanes."""
    boxes = np.vstack([np.zeros((0, YAW + 1)), *map(_poses, lanes)])
    return footprints(boxes), boxes[:, Z]


@lru_cache(4096)
def _poses(lane: Lane) -> Array:
    """Boxes with their middle on the lane's centre. The rear axle trails, so a car's heading lags behind the lane's.

    It still does where a lane begins, by an angle that depends on the lane before.
    """
    stations = np.linspace(0, lane.along[-1], int(lane.along[-1] / STEP_M) + 2)
    centre = _curve(lane, stations)
    behind = [waypoint.transform.location for waypoint in lane.first.previous(2 * REAR_AXLE_M)]
    headings = {complex(lane.forward[0]), *(complex(lane.centre[0]) - complex(at.x, at.y) for at in behind)}
    headings = {heading for heading in headings if abs(heading) > 0}  # NaN fails this too
    boxes = []
    for number, heading in enumerate(sorted(headings, key=lambda each: (each.real, each.imag))):
        # After a few metres, where the car came from makes no difference.
        yaw = _trailing_yaw(centre[: int(LEAD_IN_M / STEP_M)] if number else centre, heading)
        kept = np.diff(np.unwrap(yaw) // TURN_RAD, prepend=np.inf) != 0
        kept[::STRAIGHT_STRIDE] = kept[-1] = True
        at = np.flatnonzero(kept)
        box = np.zeros((len(at), YAW + 1))
        box[:, :Z], box[:, Z], box[:, YAW] = pairs(centre[at]), np.interp(stations[at], lane.along, lane.z), yaw[at]
        box[:, HALF_X], box[:, HALF_Y] = SWEPT_HALF_M
        boxes.append(box)
    return np.vstack(boxes)


def _curve(lane: Lane, stations: Array) -> Array:
    """Points of the lane's centre line, which bulges between its samples."""
    start = np.clip(lane.along.searchsorted(stations, "right") - 1, 0, len(lane.z) - 2)
    bulge_m = lane.curvature[start] * (stations - lane.along[start]) * (lane.along[start + 1] - stations) / 2
    return np.asarray(
        np.interp(stations, lane.along, lane.centre) - 1j * np.interp(stations, lane.along, lane.forward) * bulge_m
    )


def _trailing_yaw(centre: Array, heading: complex) -> Array:
    headings = [heading]
    for step in np.diff(centre).tolist():
        heading = heading * (REAR_AXLE_M - abs(step) / 2) / abs(heading) + step
        headings.append(heading)
    return np.asarray(np.angle(headings))
