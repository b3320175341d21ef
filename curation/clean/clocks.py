"""Brings each sensor's stamps onto the recorder's clock.

Arrival minus stamp is latency minus the sensor's offset. Latency is never less than some floor, so the shortest lags
follow a line whose slope is the skew. Its height is latency minus offset. Telling those apart needs a setting or a
second sensor.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from curation.clean.continuity import Times
from curation.clean.results import ClockFit
from curation.clean.settings import ClockSettings, KnownClock

Values = NDArray[np.float64]

_WINDOW_MESSAGES = 25
_WINDOW_NS = 10**9
_RESOLUTION_NS = 200_000  # less than this is not worth a correction
_STEP_NS = 2_000_000
_MAX_DRIFT_PPM = 500  # a lag that grows faster than any clock drifts may be a queue that fills
_SAME_CLOCK_NS = 500_000_000
_MIN_SHARED_OFFSET_NS = 10**9
_MAX_MOTION_ERROR_NS = 300_000
_MAX_MOTION_SAMPLES = 20_000


class FitResult(NamedTuple):
    clock: ClockFit
    unsynced: list[tuple[int, int, float]]  # first stamp, last stamp, and the tolerance as a share of the residual


def corrected(stamps: Times, clock: ClockFit | None) -> Times:
    if clock is None:
        return stamps
    drift = np.rint((stamps - clock.reference_ns) * (clock.skew_ppm / 1e6)).astype(np.int64)
    return np.asarray(stamps - clock.offset_ns - drift)


def _slope(x: Values, y: Values, noise: float) -> float:
    """Theil and Sen's, with steps taken out first, since a step is no drift. It is 0 if noise could have made it."""
    if len(x) < 3:
        return 0.0
    jumps = np.diff(y) - np.median(np.diff(y) / np.diff(x)) * np.diff(x)
    y = y - np.append(0, np.cumsum(jumps * (np.abs(jumps) > max(_STEP_NS, 3 * noise))))
    few = np.unique(np.linspace(0, len(x) - 1, 200).astype(int))
    first, second = (few[side] for side in np.triu_indices(len(few), 1))
    slope = float(np.median((y[second] - y[first]) / (x[second] - x[first])))
    return slope if abs(slope) * (x[-1] - x[0]) > max(_RESOLUTION_NS, 2.3 * noise / len(few) ** 0.5) else 0.0


def fit(stamps: Times, arrivals: Times, known: KnownClock | None, settings: ClockSettings) -> FitResult:
    """`stamps` rise strictly."""
    reference, base = int(stamps[0]), int(arrivals[0] - stamps[0])
    x, lags = (stamps - reference).astype(float), (arrivals - stamps - base).astype(float)
    # A message that overtakes another may have swapped stamps with it, and then lags less than any latency allows.
    overtaking = np.flatnonzero(arrivals[1:] < arrivals[:-1]) + 1
    lags[overtaking] = lags[overtaking - 1]
    count = max(1, min(len(x) // _WINDOW_MESSAGES, int(x[-1] // _WINDOW_NS)))
    edges = np.linspace(0, len(x), count + 1).astype(int)
    windows = [slice(start, end) for start, end in pairwise(edges)]
    given = known is not None and (known.offset_ns is not None or known.skew_ppm != 0)
    slope = -known.skew_ppm / 1e6 if known and given else 0.0
    for _ in range(2):  # a steep drift hides the shortest lag of a window until most of it is taken out
        lowest = np.array([window.start + (lags[window] - slope * x[window]).argmin() for window in windows])
        sample = (np.sort(lags[window] - slope * x[window]) for window in windows[:: max(1, count // 32)])
        noise = 1.5 * float(np.median([np.ptp(level[: (len(level) + 3) // 4 + 1]) for level in sample]))
        if not given:
            slope = _slope(x[lowest], lags[lowest], noise)
    floor = lags[lowest] - slope * x[lowest]
    shortest = base + lags[lowest]
    if (
        not known
        and slope > _MAX_DRIFT_PPM / 1e6
        and 0 <= shortest.min() <= shortest.max() <= settings.max_latency_ms * 1e6
    ):
        slope, floor = 0.0, lags[lowest]
    middle = float(np.quantile(floor, 0.5, method="lower"))
    lag, residuals = base + round(middle), np.abs(floor - middle)
    clock = ClockFit(
        method="arrival",
        reference_ns=reference,
        offset_ns=0 if -_RESOLUTION_NS - noise <= lag <= settings.max_latency_ms * 1e6 else -lag,
        skew_ppm=round(-slope * 1e6, 6) + 0.0,
        lag_ns=lag,
        ambiguous=True,
        residual_ns=0,
        noise_ns=round(noise),
        within_tolerance=True,
    )
    if known and known.offset_ns is not None:
        clock = replace(clock, method="given", offset_ns=known.offset_ns, ambiguous=False)
        left = lag + known.offset_ns  # what must be latency, if the given offset is right
        residuals += max(0, -left, left - settings.max_latency_ms * 1e6)
    elif known and known.latency_ns is not None:
        clock = replace(clock, method="latency", offset_ns=known.latency_ns - lag, ambiguous=False)
    limit = settings.tolerance_ms * 1e6 + noise
    unsynced = [
        (int(stamps[window.start]), int(stamps[window.stop - 1]), limit / float(residual))
        for window, residual in zip(windows, residuals, strict=True)
        if residual > limit
    ]
    return FitResult(replace(clock, residual_ns=round(float(residuals.max())), within_tolerance=not unsynced), unsynced)


def shared_offsets(clocks: Sequence[ClockFit]) -> list[ClockFit]:
    """Sensors that are far from the recorder's clock by about the same time share a clock, and so get one offset.

    Their lags then differ by their latencies, so removing each one's own lag would move them against each other.
    """
    far = [clock.method == "arrival" and abs(clock.offset_ns) > _MIN_SHARED_OFFSET_NS for clock in clocks]
    found, offset_ns = list(clocks), None
    for place in sorted(np.flatnonzero(far).tolist(), key=lambda place: -clocks[place].offset_ns):
        if offset_ns is None or offset_ns - clocks[place].offset_ns > _SAME_CLOCK_NS:
            offset_ns = clocks[place].offset_ns
        found[place] = replace(clocks[place], offset_ns=offset_ns)
    return found


def motion_shift(times: Times, rates: Values, other_times: Times, other_rates: Values, reach_ns: float) -> int | None:
    """How much later the first sensor stamps a turn than the other does. None unless that is sure to a millisecond."""
    if len(times) < 50 or len(other_times) < 50:
        return None
    if len(times) < len(other_times):  # interpolate the denser one
        shift = motion_shift(other_times, other_rates, times, rates, reach_ns)
        return None if shift is None else -shift
    dense, sparse = (times - times[0]).astype(float), (other_times - times[0]).astype(float)
    inside = np.flatnonzero((sparse > reach_ns) & (sparse < dense[-1] - reach_ns))
    inside = inside[:: len(inside) // _MAX_MOTION_SAMPLES + 1]
    if len(inside) < 50 or not other_rates[inside].std() > 1e-3:
        return None
    at, wanted = sparse[inside], other_rates[inside] - other_rates[inside].mean()

    def mismatch(shift: float) -> float:
        seen = np.interp(at + shift, dense, rates)
        seen -= seen.mean()
        return float(1 - (seen @ wanted) ** 2 / max(1e-30, (seen @ seen) * (wanted @ wanted)))

    shifts = np.linspace(-reach_ns, reach_ns, 41)
    best = float(shifts[np.argmin([mismatch(shift) for shift in shifts])])
    if abs(best) == reach_ns or not mismatch(best) < 0.02:
        return None
    for width in (20e6, 10e6):  # a parabola over many samples, since interpolation smooths noise between them
        around = np.linspace(-1, 1, 21)
        curve, tilt, _ = np.polyfit(around, [mismatch(best + width * step) for step in around], 2)
        if curve <= 0 or abs(tilt) > 2 * curve:
            return None
        best -= width * tilt / (2 * curve)
    error = width * np.sqrt(max(0, mismatch(best)) / (len(at) * curve))
    return round(best) if error < _MAX_MOTION_ERROR_NS else None
