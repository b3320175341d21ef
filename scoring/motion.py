"""Checks that a route's labels agree with the motion they describe."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from routestore.evidence import Evidence
from routestore.frames.clock import FRAME_S, TICK_S, TICKS_PER_SECOND
from routestore.frames.labels import Measurement
from routestore.frames.streams import MEASUREMENTS
from routestore.records import Finding

SKIPPED_FRAMES = 10  # no loader reads the first ten, at 4 Hz
WAYPOINTS = 10  # SimLingo's label is the next ten positions, at 4 Hz
MOVING_MPS = 2.0
MAX_RATE_ERROR = 0.1  # as a share of the time between frames

_MAX_POSE_GAP_M = 0.5
_MIN_POSE_COSINE = 0.999  # about 2.5 degrees
_MAX_SKEW = 0.02
_MAX_OFF_ROUTE_M = 2.5
_NEAREST_CHECKED_M, _FURTHEST_CHECKED_M = 3, 15
_MAX_TARGET_DRIFT_M = 0.4
_TURNING_RAD_PER_S = 0.15
_MAX_EVIDENCE_GAP_M = 0.05

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Plane = NDArray[np.complex128]  # x + iy, so that a rotation is a product


def _plane(points: Sequence[tuple[float, ...]]) -> Plane:
    return np.array(points, np.float64).reshape(-1, 2).view(np.complex128)[:, 0]


class EgoTrack:
    """A route's measurements as arrays. Entry i of `step`, `expected_m` and `moving` leads from frame i to i + 1."""

    def __init__(self, frames: Sequence[Measurement], frame_s: float = FRAME_S, stride: int = 1) -> None:
        """`frames` may be every `stride`th of the route. `frame_s` is the time between two of them."""
        self.frames, self.frame_s, self.stride = frames, frame_s, stride
        self.position = _plane([frame.pos_global for frame in frames])
        self.facing: Plane = np.exp(1j * np.array([frame.theta for frame in frames]))
        self.matrix: Floats = np.array([frame.ego_matrix for frame in frames]).reshape(-1, 4, 4)
        self.speed: Floats = np.array([frame.speed for frame in frames])
        self.step: Plane = np.diff(self.position) / self.facing[:-1]  # in the ego frame
        self.expected_m: Floats = np.abs(self.speed[1:] + self.speed[:-1]) / 2 * frame_s
        self.moving: Mask = np.minimum(self.speed[1:], self.speed[:-1]) > MOVING_MPS

    @cached_property
    def thinned(self) -> "EgoTrack":
        """At about 4 Hz, so that a drive is judged alike whatever rate it was saved at."""
        step = int(FRAME_S / self.frame_s + 0.51)
        return EgoTrack(self.frames[::step], self.frame_s * step, self.stride * step) if step > 1 else self

    def like_4_hz(self, frames: int) -> int:
        """How many of these frames take as long as that many at 4 Hz."""
        return round(frames * FRAME_S / self.frame_s)


def _at(track: EgoTrack, wrong: Mask, kind: str, message: str, first: int = 0) -> Iterator[Finding]:
    if count := int(wrong.sum()):
        more = f" ({count} frames)" if count > 1 else ""
        yield Finding(kind, message + more, MEASUREMENTS.file((int(wrong.argmax()) + first) * track.stride))


def pose_mismatches(track: EgoTrack) -> Mask:
    matrix, rotation = track.matrix, track.matrix[:, :3, :3]
    apart = np.abs(matrix[:, 0, 3] + 1j * matrix[:, 1, 3] - track.position) > _MAX_POSE_GAP_M
    turned = np.cos(np.angle((matrix[:, 0, 0] + 1j * matrix[:, 1, 0]) / track.facing)) < _MIN_POSE_COSINE
    skewed = np.abs(rotation @ rotation.transpose(0, 2, 1) - np.eye(3)).max(axis=(1, 2)) > _MAX_SKEW
    wrong: Mask = apart | turned | skewed | (np.linalg.det(rotation) < 0)
    return wrong


def pose(track: EgoTrack) -> Iterator[Finding]:
    yield from _at(
        track, pose_mismatches(track), "pose_mismatch", "ego_matrix is not the rigid transform to pos_global and theta"
    )


def sideways(track: EgoTrack) -> Mask:
    return track.moving & (track.step.real < np.abs(track.step.imag))


def heading(track: EgoTrack) -> Iterator[Finding]:
    yield from _at(track, sideways(track), "heading", "the car does not move the way it faces", 1)


def distance_ratio(track: EgoTrack) -> float | None:
    """The distance between frames divided by what the speed implies. It should be 1. None if the car never moves."""
    if not track.moving.any():
        return None
    return float(np.median(np.abs(track.step[track.moving]) / track.expected_m[track.moving]))


def cadence(track: EgoTrack) -> Iterator[Finding]:
    ratio = distance_ratio(track)
    if ratio is None:
        yield Finding("never_moves", f"the car never holds more than {MOVING_MPS:g} m/s", MEASUREMENTS.name)
    elif abs(ratio - 1) > MAX_RATE_ERROR:
        message = f"by speed and distance the frames are {ratio * track.frame_s:.3f} s apart, not {track.frame_s} s"
        yield Finding("cadence", message, MEASUREMENTS.name)
    else:
        jumps = np.abs(np.abs(track.step) - track.expected_m) > 0.5 + 0.25 * track.expected_m
        yield from _at(track, jumps, "jump", "the distance from the frame before does not fit the speed", 1)


def height(track: EgoTrack) -> Iterator[Finding]:
    falls = np.abs(np.diff(track.matrix[:, 2, 3])) > 0.2 + 0.5 * np.abs(track.step)
    skipped = track.like_4_hz(SKIPPED_FRAMES)
    yield from _at(track, falls[skipped:], "falling", "the car drops or leaps", skipped + 1)


def _labelled_path(frame: Measurement) -> Plane:
    """The route label, with points on the straight way to it. At a route's start, PDM-Lite's begins some 10 m ahead."""
    label = _plane(frame.route)
    if abs(label[0]) > _FURTHEST_CHECKED_M:
        return label
    return np.concatenate([np.linspace(0, label[0], _FURTHEST_CHECKED_M, endpoint=False), label])


def off_label(track: EgoTrack) -> Mask:
    """The frames whose next positions stray from their own route label."""
    wrong = np.zeros(len(track.frames), np.bool_)
    waypoints = track.like_4_hz(WAYPOINTS)
    for index in range(track.like_4_hz(SKIPPED_FRAMES), len(track.frames) - 1):
        later = (track.position[index + 1 : index + 1 + waypoints] - track.position[index]) / track.facing[index]
        reach = np.abs(later)
        if (later := later[(reach > _NEAREST_CHECKED_M) & (reach < _FURTHEST_CHECKED_M)]).size:
            off_m = np.abs(later[:, None] - _labelled_path(track.frames[index])).min(axis=1)
            wrong[index] = off_m.max() > _MAX_OFF_ROUTE_M
    return wrong


def route_label(track: EgoTrack) -> Iterator[Finding]:
    yield from _at(track, off_label(track), "route_label", "the car did not drive along this frame's route label")


def target_point(track: EgoTrack) -> Iterator[Finding]:
    """A target is a fixed place, which changes only when it is passed."""
    world = track.position + track.facing * _plane([frame.target_point for frame in track.frames])
    drifts = track.moving & (np.abs(np.diff(world)) > _MAX_TARGET_DRIFT_M)
    if drifts.sum() >= max(8, 0.6 * track.moving.sum()):
        yield from _at(track, drifts, "target_point", "target_point does not stay put: it is not in the ego frame", 1)


def steering(track: EgoTrack) -> Iterator[Finding]:
    turn = np.angle(track.facing[1:] / track.facing[:-1])
    turning = track.moving & (np.abs(turn) > _TURNING_RAD_PER_S * track.frame_s)
    against = turning & (turn * np.array([frame.steer for frame in track.frames[:-1]]) < 0)
    if against.sum() >= max(6, 0.8 * turning.sum()):
        yield from _at(
            track, against, "steering", "the car turns against its steer label, which is positive to the right"
        )


def pedals(track: EgoTrack) -> Iterator[Finding]:
    held = np.array([bool(frame.brake) or frame.target_speed == 0 for frame in track.frames])
    gaining = np.diff(track.speed) > 0.2
    against = gaining & held[:-1] & held[1:]
    if against.sum() >= max(3, 0.8 * gaining.sum()):
        yield from _at(track, against, "pedals", "the car speeds up while brake or target_speed says stop")


def labels_ahead(track: EgoTrack) -> Iterator[Finding]:
    for name, ahead_m in (
        ("aim_wp", [frame.aim_wp[0] for frame in track.frames]),
        ("route_original", [frame.route_original[1][0] for frame in track.frames]),
    ):
        behind = track.moving & (np.array(ahead_m[:-1]) < 0)
        if behind.sum() >= max(8, 0.6 * track.moving.sum()):
            yield from _at(track, behind, "route_label", f"{name} lies behind the car as it drives forward")


def check(track: EgoTrack) -> list[Finding]:
    of_each_frame = [finding for rule in (pose, heading, cadence) for finding in rule(track)]
    rules = (height, route_label, labels_ahead, target_point, steering, pedals)
    return of_each_frame + [finding for rule in rules for finding in rule(track.thinned)]


def against_evidence(track: EgoTrack, evidence: Evidence) -> Iterator[Finding]:
    """The saved frames must be evenly spaced ticks of the drive that was scored."""
    ticks = evidence.ticks
    if len(ticks) > 1 and abs((tick_s := (ticks[-1].time_s - ticks[0].time_s) / (len(ticks) - 1)) / TICK_S - 1) > 0.01:
        yield Finding("cadence", f"the simulator's step was {tick_s:.4f} s, not {TICK_S} s", MEASUREMENTS.name)
    driven = _plane([tick.position[:2] for tick in ticks])
    # The first saved frame may fall on any tick of the first second, or just before the first one recorded.
    step = round(track.frame_s / TICK_S)
    indices = np.arange(-step, TICKS_PER_SECOND)[:, None] + step * np.arange(len(track.frames))
    apart = np.abs(driven.take(indices, mode="clip") - track.position) > _MAX_EVIDENCE_GAP_M
    best = apart[apart.sum(axis=1).argmin()]
    yield from _at(track, best, "evidence_mismatch", "the frame's position is not the one in the evidence")
