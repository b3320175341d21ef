"""Finds hard stops that nothing in the world calls for. A model trained on them learns to brake for no reason.

The test is a gentler stop. If that would have come too near to an actor, a red or yellow light or a stop sign, the hard
stop is explained. The cause that the driver names is not believed, since a driver that errs names one too.
"""

import cmath
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from routestore.frames.labels import BoxLabel, Measurement
from routestore.frames.streams import MEASUREMENTS
from routestore.records import Finding
from scoring.motion import EgoTrack, Floats, Plane

UNEXPLAINED_STOP = "unexplained_stop"
HARD_MPS2 = 6.0

_GENTLE_MPS2 = 3.0
_REACTION_S = 0.25
_FINAL_MPS = 2.5  # brakes bite hardest at walking pace, and a hard stop from this speed takes half a metre
_STANDING_GAP_M = 2.0  # that a driver leaves before an obstacle
_LINE_GAP_M = {"traffic_light": 1.5, "stop_sign": 0.0}  # a stop sign's box is the place to stand on
_SIDE_GAP_M = {"car": 0.4, "static": 0.4, "walker": 1.2}
_TIME_GAP_S = 1.0  # between the ego and another actor at the same place
_STEP_S, _STEP_M = 0.1, 0.5

_EGO_HALF_SIZE_M = (2.45, 1.07)  # for a frame without an `ego_car` box
_PARKED_CAR_HALF_LENGTH_M = 2.5
_FLAT_PROP_M = 0.15  # dirt and plates, which a car drives over
_OTHER_LEVEL_M, _MAX_SLOPE = 3.0, 0.12
_SAME_LANE_M = 1.5
_SAME_WAY_RAD = math.pi / 4
_UNKNOWN_BEND = 0.2  # beyond the route label, the path may be this many metres to the side for each metre ahead

BoxesOf = Callable[[int], Sequence[BoxLabel]]


def find(track: EgoTrack) -> list[range]:
    """For each hard stop, the frames from the last one before it to the first one after it."""
    hard = -np.diff(track.speed) > HARD_MPS2 * track.frame_s
    edges = np.flatnonzero(np.diff(hard, prepend=False, append=False))
    return [range(first, last + 1) for first, last in edges.reshape(-1, 2).tolist()]


def frames_to_read(track: EgoTrack) -> set[int]:
    """The only frames whose boxes `check` asks for."""
    track = track.thinned
    return {index * track.stride for stop in find(track) for index in range(max(stop.start - 1, 0), stop.stop)}


def unexplained(track: EgoTrack, boxes_of: BoxesOf) -> list[range]:
    return [
        stop
        for stop in find(track)
        if track.speed[stop.start] > _FINAL_MPS and not any(_calls_for_it(track, index, boxes_of) for index in stop)
    ]


def check(track: EgoTrack, boxes_of: BoxesOf) -> Iterator[Finding]:
    track = track.thinned
    for stop in unexplained(track, lambda index: boxes_of(index * track.stride)):
        speeds = track.speed[stop.start : stop.stop]
        message = (
            f"the car brakes at {-np.diff(speeds).min() / track.frame_s:.1f} m/s2 from {speeds[0]:.1f} m/s, "
            "and no actor, light or stop sign is near enough to call for that"
        )
        yield Finding(UNEXPLAINED_STOP, message, MEASUREMENTS.file(stop.start * track.stride))


class _GentleStop:
    """The ego braking gently along a frame's route label, in that frame's ego frame."""

    def __init__(self, frame: Measurement, half_length_m: float, half_width_m: float) -> None:
        speed = max(frame.speed, 0.0)
        self.times_s: Floats = np.arange(0, _REACTION_S + speed / _GENTLE_MPS2 + _TIME_GAP_S, _STEP_S)
        self.reach_m = _stations(speed, self.times_s).item(-1) + half_length_m + _STANDING_GAP_M

        # The ego is a row of discs as wide as itself, so the last disc lies that much short of the reach.
        stations = np.arange(0, self.reach_m - half_width_m, _STEP_M)
        self._path, beyond_label_m = _path(frame, stations)
        self._half_width_m = half_width_m + _UNKNOWN_BEND * beyond_label_m
        tail = _stations(speed, self.times_s - _TIME_GAP_S) - half_length_m
        nose = _stations(speed, self.times_s) + half_length_m + _STANDING_GAP_M - half_width_m
        self._occupied = (stations >= tail[:, None]) & (stations <= nose[:, None])

    def meets(self, box: BoxLabel, places: Plane, headings: Plane) -> bool:
        """`places` and `headings` are the actor's at `times_s`."""
        local = (self._path - places[:, None]) / headings[:, None]
        along_m = np.maximum(np.abs(local.real) - box.extent[0], 0)
        across_m = np.maximum(np.abs(local.imag) - box.extent[1], 0)
        return bool((self._occupied & (np.hypot(along_m, across_m) < self._half_width_m + _SIDE_GAP_M[box.kind])).any())


def _stations(speed: float, times_s: Floats) -> Floats:
    """How far the gentle stop has come."""
    braking_s = np.clip(times_s - _REACTION_S, 0, speed / _GENTLE_MPS2)
    return np.asarray(speed * (np.clip(times_s, 0, _REACTION_S) + braking_s) - _GENTLE_MPS2 * braking_s**2 / 2)


def _path(frame: Measurement, stations: Floats) -> tuple[Plane, Floats]:
    """The points at these distances along the route label, which goes straight on, and how far past its end each is."""
    points = np.array([0j, *(complex(*point) for point in frame.route)])
    points = points[np.abs(np.diff(points, prepend=math.inf)) > 0.01]  # at the end of a route, the last point repeats
    along_m = np.concatenate(([0.0], np.cumsum(np.abs(np.diff(points)))))
    onward = cmath.rect(1, cmath.phase(points[-1] - points[-2])) if len(points) > 1 else 1
    beyond_m = np.maximum(stations - along_m[-1], 0)
    return np.interp(stations, along_m, points) + onward * beyond_m, beyond_m


def _forecast(
    box: BoxLabel, earlier: BoxLabel | None, ego_turn_rad: float, frame_s: float, times_s: Floats
) -> tuple[Plane, Plane]:
    """An actor's places and headings, if it keeps turning and changing speed as it has since `earlier`."""
    speed = box.speed or 0.0
    speeds, curvature = np.full(len(times_s), speed), 0.0
    if earlier and box.kind == "car" and speed > 0:
        acceleration = (speed - (earlier.speed or 0.0)) / frame_s
        speeds = np.maximum(speed + acceleration * times_s, 0)
        curvature = math.remainder(box.yaw - earlier.yaw + ego_turn_rad, math.tau) / (max(speed, 1.0) * frame_s)
    steps_m = np.concatenate(([0.0], speeds[:-1] * _STEP_S))
    # A turn at a junction ends after a right angle.
    headings = np.exp(1j * (box.yaw + np.clip(curvature * np.cumsum(steps_m), -math.pi / 2, math.pi / 2)))
    return complex(*box.position[:2]) + np.cumsum(steps_m * headings), headings


def _can_be_hit(box: BoxLabel, driven: Plane) -> bool:
    """`driven` holds the ego's earlier positions. Braking is no answer to a vehicle that follows along them."""
    place = complex(*box.position[:2])
    if box.kind not in _SIDE_GAP_M or (box.kind == "static" and 2 * box.extent[2] <= _FLAT_PROP_M):
        return False
    if abs(box.position[2]) > _OTHER_LEVEL_M + _MAX_SLOPE * abs(place):
        return False
    follows = place.real < 0 and (abs(place.imag) < _SAME_LANE_M or np.abs(driven - place).min() < _SAME_LANE_M)
    return not follows


def _is_urgent_line(box: BoxLabel, speed: float, half_length_m: float) -> bool:
    """There is no time to react in this, or every ordinary approach to a red light would excuse a hard stop."""
    if box.kind not in _LINE_GAP_M or not box.affects_ego or box.state == "Green":
        return False
    room_m = math.hypot(*box.position[:2]) - half_length_m - _LINE_GAP_M[box.kind]
    return room_m < speed**2 / (2 * _GENTLE_MPS2)


def _scenery_distance_m(frame: Measurement) -> float:
    """Scenery, such as a wall or a pole, has no box. Only the driver can say where it is."""
    if frame.speed_reduced_by_obj_id is not None or frame.speed_reduced_by_obj_distance is None:
        return math.inf
    return frame.speed_reduced_by_obj_distance - _PARKED_CAR_HALF_LENGTH_M


def _calls_for_it(track: EgoTrack, index: int, boxes_of: BoxesOf) -> bool:
    frame, boxes, before = track.frames[index], boxes_of(index), max(index - 1, 0)
    half_size = next((box.extent[:2] for box in boxes if box.kind == "ego_car"), _EGO_HALF_SIZE_M)
    gentle = _GentleStop(frame, *half_size)
    if any(_is_urgent_line(box, frame.speed, half_size[0]) for box in boxes):
        return True
    if _scenery_distance_m(frame) < gentle.reach_m:
        return True
    earlier = {box.id: box for box in boxes_of(before) if box.id is not None}
    ego_turn_rad = frame.theta - track.frames[before].theta
    driven = (track.position[: index + 1] - track.position[index]) / track.facing[index]
    for box in (box for box in boxes if _can_be_hit(box, driven)):
        forecasts = [_forecast(box, earlier.get(box.id or -1), ego_turn_rad, track.frame_s, gentle.times_s)]
        if abs(box.yaw) < _SAME_WAY_RAD:  # a car that cuts in straightens up, and may stop speeding up
            forecasts.append(_forecast(box, None, 0.0, track.frame_s, gentle.times_s))
        if any(gentle.meets(box, *forecast) for forecast in forecasts):
            return True
    return False
