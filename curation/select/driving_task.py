"""What the model in the loop learns: from the scene at one frame, where the ego goes in the next two seconds."""

import math
from collections.abc import Callable

import numpy as np

from curation import risk
from curation.risk import Encounter
from curation.select.descriptor import bounded, nearness
from curation.select.packing import Floats
from curation.sources.recording import Frame, Recording

AHEAD_S = (0.5, 1.0, 1.5, 2.0)
UNIT_M = 5.0  # of the waypoints


def _ahead_beside(met: Encounter, heading: str) -> bool:
    return met.place == "aside" and met.heading == heading and met.actor.position[0] > 0


# The nearest actor in each of these roles is described.
_ROLES: tuple[Callable[[Encounter], bool], ...] = (
    lambda met: met.place == "in_path",
    lambda met: met.place == "entering",
    lambda met: met.actor.kind in ("walker", "bicycle"),
    lambda met: _ahead_beside(met, "crossing"),
    lambda met: _ahead_beside(met, "oncoming"),
    lambda met: met.place == "aside" and met.heading == "same",
)
_PATH_UNITS_M = {0: 2.0, 3: 3.5, 8: 6.0, 16: 10.0, 30: 17.0}  # by the number of the path's point
_SIGNALS = ("red", "yellow", "green", "stop")
_TRAITS = 6

INPUTS = 2 + len(_PATH_UNITS_M) + len(_SIGNALS) + _TRAITS * len(_ROLES)
ROW = np.dtype([("inputs", np.float16, INPUTS), ("waypoints", np.float16, 2 * len(AHEAD_S)), ("speed_mps", np.float16)])


def _traits(met: Encounter | None) -> list[float]:
    if met is None:
        return [0.0] * _TRAITS
    actor = met.actor
    x, y, _ = actor.position
    traits = (1, actor.speed_mps / 8, x / 20, y / 10, math.sin(actor.yaw), actor.kind == "static")
    return [nearness(met.distance_m) * trait for trait in traits]


def _inputs(frame: Frame) -> list[float]:
    """The ego's acceleration is not among them: a model that has it copies the past, and learns little of the scene."""
    row = [(frame.speed_mps or 0) / 6, (frame.speed_limit_mps or 0) / 10]
    if frame.path:
        row += [frame.path[min(at, len(frame.path) - 1)][1] / unit for at, unit in _PATH_UNITS_M.items()]
    else:  # as in a bag, where the present turn is all that is known of the way
        row += [(frame.yaw_rate_rps or 0) / 0.3] + [0.0] * (len(_PATH_UNITS_M) - 1)
    row += [nearness(frame.signal_m) * (frame.signal == signal) for signal in _SIGNALS]
    met = risk.encounters(frame)
    for role in _ROLES:
        row += _traits(next(filter(role, met), None))
    return row


def _waypoints(speeds_mps: Floats, yaw_rates_rps: Floats, period_s: float) -> Floats:
    """By dead reckoning, which bags allow too. Past the last frame the ego stays where it is."""
    times_s = np.arange(len(speeds_mps)) * period_s
    facing = np.exp(1j * period_s * np.cumsum(yaw_rates_rps, dtype=float))
    velocity = speeds_mps * facing
    place = period_s * (np.cumsum(velocity) - velocity / 2)
    later = np.interp(times_s[:, None] + AHEAD_S, times_s, place)
    return np.asarray((later - place[:, None]) / facing[:, None] / UNIT_M, np.complex64).view(np.float32)


def rows_of(recording: Recording) -> np.ndarray:
    """One `ROW` for each frame. A speed that is not known is NaN."""
    rows, motion = np.zeros(recording.length, ROW), np.zeros((recording.length, 2), np.float32)
    for frame in recording.frames():
        rows["inputs"][frame.index] = bounded(_inputs(frame))
        motion[frame.index] = frame.speed_mps, frame.yaw_rate_rps
    motion = motion.clip(-200, 200)
    rows["speed_mps"] = motion[:, 0]
    speeds_mps, yaw_rates_rps = np.nan_to_num(motion).T
    rows["waypoints"] = _waypoints(speeds_mps, yaw_rates_rps, recording.period_s)
    return rows


def metres_apart(first: Floats, second: Floats) -> Floats:
    """The mean distance between two sets of waypoints, for each row."""
    apart = np.linalg.norm((first - second).reshape(len(first), -1, 2), axis=2)
    return np.asarray(apart.mean(axis=1) * UNIT_M, np.float32)
