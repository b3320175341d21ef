"""Chooses the source of the vehicle's yaw rate, and checks its unit and sign against the turns of the poses."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from curation.clean.clocks import Values
from curation.clean.resample import Timeline
from curation.clean.results import MotionSources

_FACTORS = {"rad/s": 1.0, "deg/s": math.pi / 180}
_MIN_TURNING_RPS = 0.05
_MIN_TURNING_FRAMES = 10
_TOLERANCE_RPS = 0.02
_TOLERANCE_SHARE = 0.3
_MIN_AGREEING_SHARE = 0.6
_MAX_VEHICLE_RPS = 3
_SMOOTHING_NS = 10**9


class TrackHeadings(NamedTuple):
    """What the vehicle's own track says."""

    topic: str
    yaw_angles: Values  # in radians, one a frame
    rough: bool  # too noisy to replace a signal, as GNSS is


def _turn_rates(angles: Values, timeline: Timeline) -> Values:
    known, unwrapped = np.isfinite(angles), angles.copy()
    unwrapped[known] = np.unwrap(angles[known])
    return timeline.rate_of_change(unwrapped, _SMOOTHING_NS)


def _agreeing_unit(rates: Values, expected: Values, timeline: Timeline) -> str | None:
    """Empty if no unit agrees. None if the poses turn too little to tell."""
    angles = np.nancumsum(rates) * (timeline.period_ns / 1e9)
    smooth = timeline.rate_of_change(np.where(np.isnan(rates), np.nan, angles), _SMOOTHING_NS)
    turning = (np.abs(expected) > _MIN_TURNING_RPS) & np.isfinite(smooth)
    if np.count_nonzero(turning) < _MIN_TURNING_FRAMES:
        return None
    smooth, expected = smooth[turning], expected[turning]
    tolerance = _TOLERANCE_RPS + _TOLERANCE_SHARE * np.abs(expected)
    for unit, factor in _FACTORS.items():
        if np.mean(np.abs(smooth * factor - expected) <= tolerance) >= _MIN_AGREEING_SHARE:
            return unit
    return ""


def choose(
    sources: Sequence[tuple[str, Values]],
    poses: TrackHeadings | None,
    timeline: Timeline,
    report: MotionSources,
    findings: list[str],
) -> Values:
    """In rad/s. `sources` are names and one value a frame, best first. Fills in `report`, and adds to `findings`."""
    filled = [source for source in sources if np.any(np.abs(source[1]) > 0)] or sources  # some drivers send zeros
    expected = _turn_rates(poses.yaw_angles, timeline) if poses else np.full(len(timeline.frames), np.nan)
    units = [_agreeing_unit(rates, expected, timeline) for _, rates in filled]
    place = next((place for place, unit in enumerate(units) if unit != ""), 0)
    (name, rates), unit = filled[place], units[place]
    report.yaw_rate, report.yaw_rate_unit = name, unit or "rad/s"
    if poses and unit:
        report.yaw_rate_checked_against = poses.topic
    if poses and unit == "" and not poses.rough:
        report.yaw_rate, rates = f"the poses of {poses.topic}", expected
    if poses and units[0] == "":
        findings.append(
            f"{filled[0][0]} disagrees with the poses of {poses.topic} on the yaw rate, which is taken from "
            f"{report.yaw_rate}."
        )
    if unit == "deg/s":
        findings.append(f"{name} is read as deg/s, since that agrees with the poses.")
    elif unit is None and np.count_nonzero(np.abs(rates) > _MAX_VEHICLE_RPS) >= _MIN_TURNING_FRAMES:
        findings.append(f"{name} is read as rad/s. That is too fast for a vehicle, and no poses confirm it.")
    return rates * _FACTORS[report.yaw_rate_unit]
