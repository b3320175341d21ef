"""Which stretch of the ego's line each forecast takes up, and when."""

from typing import NamedTuple

import numpy as np

from collector.expert.forecast import STANDING_MPS, TIMES_S, Forecast
from collector.expert.line import Line
from collector.geometry import Boxes, Floats, Indices, Mask, half_spans, overlap
from collector.world.scene import Body, Scene

# Added to the other's box, along and across it, in metres.
_MARGINS = {"vehicle": 0.4 + 0.35j, "walker": 0.7 + 0.7j, "static": 0.2 + 0.05j}
_STANDING_VEHICLE_MARGIN, _ONCOMING_MARGIN = 0.3 + 0.1j, 0.4 + 0.15j
_STANDING_ASKEW_MARGIN = 0.5 + 0.2j
_IN_THEIR_LANE_MARGIN = 0.4 + 0.75j  # the ego does not squeeze between an obstacle and oncoming traffic
_COARSE_STATIONS = 6
_WINDOW = np.arange(-9, 10)  # stations around the nearest one, enough for a bus
_BEND_ALLOWANCE_M2 = 12.0  # times the curvature: how far a bend takes the line sideways within a car's length
_EDGE_TOLERANCE_MPS, _SOON = 2.5, int(np.searchsorted(TIMES_S, 0.25))
_SAME_PATH_M = 1.6
_SAME_WAY_COS, _ALIGNED_COS = 0.7, 0.98


class Occupancy(NamedTuple):
    """One row for each future that meets the line, and one column for each of TIMES_S.

    The ego's middle must keep out of the stretch from `near_m` to `far_m` ahead of where it is now. Both are infinite
    while the other is off the line.
    """

    bodies: list[Body]
    likely: Mask
    attentive: Mask
    near_m: Floats
    far_m: Floats
    speeds: Floats  # along the line
    same_way: Mask  # it stands, or moves along the line
    leads: Mask  # for each row: it is on the line ahead of the ego now, and does not cross or come towards it
    follows: Mask  # for each row: it comes from behind, through the place where the ego is

    def stream_speed(self, rows: Mask) -> float:
        """The speed of the fastest among these rows who is likely to go the ego's way."""
        return float(np.max(self.speeds * self.same_way, where=(rows & self.likely)[:, None], initial=0.0))


def _margin(body: Body, ego_heading: complex, *, is_their_lane: bool) -> complex:
    facing = (body.box.heading / ego_heading).real
    if body.kind == "vehicle" and body.speed < STANDING_MPS:
        return _STANDING_VEHICLE_MARGIN if facing > _SAME_WAY_COS else _STANDING_ASKEW_MARGIN
    if body.kind == "vehicle" and facing < -_SAME_WAY_COS:
        return _IN_THEIR_LANE_MARGIN if is_their_lane else _ONCOMING_MARGIN
    return _MARGINS[body.kind]


def _near_line(boxes: Boxes, line: Line, first: int, stop: int, half_size: complex) -> tuple[Indices, Indices]:
    """The boxes that may touch the ego somewhere on these stations, and the station nearest to each."""
    coarse = line.points[first:stop:_COARSE_STATIONS]
    away_m = np.abs(boxes.centre[:, None] - coarse)
    close = np.flatnonzero(away_m.min(axis=1) < np.abs(boxes.half_size) + abs(half_size) + _COARSE_STATIONS)
    at = first + _COARSE_STATIONS * away_m[close].argmin(axis=1)
    centres, sizes = boxes.centre[close], boxes.half_size[close]
    at = np.clip(at + ((centres - line.points[at]) / line.bodies[at]).real.round().astype(np.intp), first, stop - 1)
    local, turn = (centres - line.points[at]) / line.bodies[at], boxes.heading[close] / line.bodies[at]
    width_m = half_spans(sizes, turn).imag + half_size.imag
    beside = np.abs(local.imag) < width_m + 0.4 + _BEND_ALLOWANCE_M2 * np.abs(line.curvatures[at])
    return close[beside], at[beside]


def of(forecast: Forecast, scene: Scene, line: Line, stop: int, *, is_their_lane: bool) -> Occupancy:
    """On the stations from the ego's up to `stop`. `is_their_lane` if the line goes over into the oncoming lane."""
    ego, first, count = scene.ego.box, int(scene.station), len(TIMES_S)
    margins = [_margin(body, ego.heading, is_their_lane=is_their_lane) for body in forecast.bodies]
    sizes = np.array([body.box.half_size for body in forecast.bodies], np.complex128) + margins
    boxes = Boxes(forecast.centres.ravel(), forecast.headings.ravel(), sizes.repeat(count))
    cells, nearest = _near_line(boxes, line, first, stop, ego.half_size)
    stations = np.clip(nearest[:, None] + _WINDOW, first, stop - 1)
    close = Boxes(*(field[cells, None] for field in boxes))
    hit = overlap(close, line.points[stations], line.bodies[stations], ego.half_size)
    touches = hit.any(axis=1)
    cells, nearest, stations, hit = cells[touches], nearest[touches], stations[touches], hit[touches]
    lowest, highest = np.where(hit, stations, stop).min(axis=1), np.where(hit, stations, first).max(axis=1)

    # The stations are a metre apart. The ends of the box say where in that metre the touch begins and ends.
    heading, size = line.bodies[nearest], boxes.half_size[cells]
    middle = nearest + ((boxes.centre[cells] - line.points[nearest]) / heading).real
    turn = boxes.heading[cells] / heading
    length_m = half_spans(size, turn).real + ego.half_size.real
    unknown_m = np.where(np.abs(turn.real) > _ALIGNED_COS, 1.0, 0.5)  # a slanted box's ends say too little
    near = np.clip(middle - length_m, np.where(lowest == first, -np.inf, lowest - unknown_m), lowest)
    far = np.clip(middle + length_m, highest, highest + unknown_m)

    rows, row = np.unique(cells // count, return_inverse=True)
    time = cells % count
    near_m, far_m = np.full((2, len(rows), count), np.inf)
    near_m[row, time], far_m[row, time] = near - scene.station, far - scene.station
    centres, bodies = forecast.centres[rows], [forecast.bodies[each] for each in rows.tolist()]
    velocities = np.gradient(centres, TIMES_S, axis=1)
    velocities[:, 0] = [body.velocity for body in bodies]
    speeds = np.zeros_like(near_m)
    speeds[row, time] = (velocities[row, time] / heading).real
    same_way = (speeds > _SAME_WAY_COS * np.abs(velocities)) | (np.abs(velocities) < 2 * STANDING_MPS)

    each = np.arange(len(rows))
    is_ahead = ((centres[:, 0] - ego.centre) / ego.heading).real > 0
    passing = np.abs(centres - ego.centre).argmin(axis=1)
    passing_heading = forecast.headings[rows, passing]
    follows = ~is_ahead & (np.abs(((ego.centre - centres[each, passing]) / passing_heading).imag) < _SAME_PATH_M)
    follows &= (passing_heading / ego.heading).real > _SAME_WAY_COS
    # Braking is no answer to a slower vehicle that the ego is already half past.
    is_slower = np.array([body.kind == "vehicle" and body.speed < scene.ego.speed - 2 for body in bodies], np.bool_)
    follows |= ~is_ahead & is_slower & ((forecast.headings[rows, 0] / ego.heading).real > _SAME_WAY_COS)
    leads = (is_ahead | (near_m[:, 0] > 3)) & (near_m[:, 0] > 0) & (near_m[:, 0] < np.inf) & same_way[:, 0]
    # One who is alongside bars the ego's way into its lane at a fixed place, until its tail has passed that.
    leads[leads] = near_m[leads, _SOON] - near_m[leads, 0] > (speeds[leads, 0] - _EDGE_TOLERANCE_MPS) * TIMES_S[_SOON]
    likely, attentive = forecast.likely[rows], forecast.attentive[rows]
    return Occupancy(bodies, likely, attentive, near_m, far_m, speeds, same_way, leads, follows & ~leads)
