"""The plans that the expert compares when someone may cross or join its line: go, hurry, ease off, or wait."""

from typing import NamedTuple

import numpy as np

from collector.expert.limits import BRISK, CALM, FIRM_BRAKING_MPS2, HARDEST_BRAKING_MPS2, Style
from collector.expert.occupancy import Occupancy
from collector.geometry import Floats, Mask

PASSING_MPS, _MAX_SPEED_MPS = 13.0, 26.0
_WAITS_S = (0.75, 1.5, 2.5, 4.0)
_EASING = ((0.0, 2.0), (3.0, 2.0), (3.0, 4.0), (6.0, 3.0))  # how much slower than now in m/s, and for how many seconds
_MIN_EASED_MPS = 4.0
_MATCHING_MPS, _MATCHING_S = (
    (-5.0, -3.0, -1.5, 1.5, 3.0, 5.0),
    (0.75, 1.5, 2.25, 3.25, 4.5),
)  # to draw level with a gap in a stream
# How far short of another's path the ego waits. Its line nears a stream that it joins at a shallow angle.
_BEFORE_CROSSING_M, _BEFORE_JOINING_M = 1.5, 3.5
_RUN_UP_MPS2, _CROSSING_MPS = 5.0, 8.0
_MAX_HOLDS, _SAME_HOLD_M, _OVERSHOOT_M = 3, 3.0, 0.8


class Candidate(NamedTuple):
    """Until `wait_s` the ego keeps under `wait_speed` and short of `hold_m`. Then it drives on at `top_speed`."""

    style: Style
    top_speed: float
    wait_s: float = 0.0
    wait_speed: float = np.inf
    hold_m: float = np.inf
    is_exposed: bool = False  # where it waits, it is in someone's way


class Crossing(NamedTuple):
    """A stretch of a line that lies in another lane, in stations. The ego waits at `start`, or not at all."""

    start: float
    end: float
    oncoming: bool

    def is_ahead_of(self, station: float) -> bool:
        return station <= self.start + 1.5


def propose(
    station: float,
    speed: float,
    usual: Candidate,
    taken: Occupancy,
    threats: Mask,
    crossing: Crossing | None,
    bend_speeds: Floats,
) -> list[Candidate]:
    """The first is `usual`, as if nobody were there. `bend_speeds` are by metre ahead, when driving briskly."""
    cruising = usual.top_speed
    stream = min(taken.stream_speed(threats), _MAX_SPEED_MPS)
    fast = min(max(cruising + 3, PASSING_MPS, stream + 1), _MAX_SPEED_MPS)
    ways_on = [(usual.style, cruising), (BRISK, fast)]
    candidates = [Candidate(*way) for way in (*ways_on, (BRISK, cruising), (BRISK, max(cruising, stream + 0.3)))]
    for slower, wait_s in _EASING if speed > _MIN_EASED_MPS else ():
        candidates += (Candidate(*way, wait_s, max(speed - slower, _MIN_EASED_MPS)) for way in ways_on)
    if stream > _MIN_EASED_MPS - _MATCHING_MPS[0]:
        candidates += (Candidate(BRISK, stream + 0.3, s, stream + more) for more in _MATCHING_MPS for s in _MATCHING_S)
    for hold_m, is_exposed in _holds(station, speed, taken, threats & ~taken.follows, crossing, bend_speeds):
        candidates += (Candidate(*way, s, np.inf, hold_m, is_exposed) for s in _WAITS_S for way in ways_on)
        candidates.append(Candidate(CALM, cruising, np.inf, np.inf, hold_m, is_exposed))
    return candidates


def _holds(
    station: float, speed: float, taken: Occupancy, rows: Mask, crossing: Crossing | None, bend_speeds: Floats
) -> list[tuple[float, bool]]:
    """The places to wait at, in metres ahead, and whether the ego would be in someone's way there."""
    near_m, far_m, each = taken.near_m[rows], taken.far_m[rows], np.arange(rows.sum())
    first = near_m.argmin(axis=1)
    joins, entries_m = taken.same_way[rows][each, first], near_m[each, first]
    safe_m = entries_m - np.where(joins, _BEFORE_JOINING_M, _BEFORE_CROSSING_M)
    clear_m = np.where(far_m < np.inf, far_m, -np.inf).max(axis=1, initial=-np.inf)
    soonest_m, firm_m = speed**2 / (2 * HARDEST_BRAKING_MPS2), speed**2 / (2 * FIRM_BRAKING_MPS2)

    wanted_m = sorted(safe_m.tolist())
    if crossing and crossing.is_ahead_of(station):
        outside_m = [hold_m for hold_m in wanted_m if not crossing.start < station + hold_m < crossing.end]
        wanted_m = sorted([crossing.start - station, *outside_m])
    # A short gap in a stream that makes no room can only be taken at speed, so the ego waits where it has a run-up.
    vehicles = np.array([body.kind == "vehicle" for body in taken.bodies])
    if len(blind := np.flatnonzero((vehicles & ~taken.attentive & taken.likely)[rows])):
        entry_m = entries_m[blind].min()
        at_entry = bend_speeds[max(int(entry_m), 0) :][:8].min(
            initial=max(taken.speeds[rows][blind].max(), _CROSSING_MPS)
        )
        run_up_m = entry_m - at_entry**2 / (2 * _RUN_UP_MPS2)
        wanted_m = [min(hold_m, max(run_up_m, firm_m)) for hold_m in wanted_m]

    holds_m: list[float] = []
    for hold_m in (max(each, soonest_m) for each in wanted_m):
        if len(holds_m) < _MAX_HOLDS and all(abs(hold_m - other) > _SAME_HOLD_M for other in holds_m):
            holds_m.append(hold_m)
    if holds_m and holds_m[0] < firm_m:  # too late to stop where it should, but a firm stop may still be in time
        holds_m.append(firm_m)
    found = []
    for hold_m in holds_m:
        in_path = bool((taken.likely[rows] & (safe_m + _OVERSHOOT_M < hold_m) & (hold_m < clear_m)).any())
        if crossing and crossing.start - 1 < station + hold_m < crossing.end:
            in_path = not crossing.is_ahead_of(station + hold_m)
        found.append((hold_m, in_path))
    return found
