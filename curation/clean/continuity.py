"""Finds missing, duplicate and out-of-order messages, by each stream's own period."""

from array import array
from bisect import bisect_right
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from curation.clean.results import Gap

Times = NDArray[np.int64]
Mask = NDArray[np.bool_]

_MIN_STEP_PERIODS = 0.6  # an interval outside these two is irregular
_MAX_STEP_PERIODS = 1.5
_NEIGHBOURS = 8
_MAX_STAMP_ERROR_NS = 60 * 10**9  # beyond the length of the recording. A stamp that is further off is impossible


@dataclass
class Continuity:
    """Arrays have one entry a message, in the order of the file."""

    times: Times  # on the sensor's clock if `stamped`, else on the recorder's
    stamped: bool
    bad_stamp: Mask  # replaced by what its arrival suggests
    duplicate: Mask
    out_of_order: Mask
    period_ns: int | None
    gaps: list[Gap]
    several_sources: bool = False


def differs_from_previous(values: Times) -> Mask:
    """Entries that differ from the one before. On sorted values it takes a fifth of the memory of `np.unique`."""
    return np.append(True, values[1:] != values[:-1])[: len(values)]


def _equals_earlier(*keys: Times) -> Mask:
    """Entries that equal an earlier one in every key."""
    order = np.lexsort(keys)
    found = np.zeros(len(order), bool)
    found[order[1:]] = np.logical_and.reduce([~differs_from_previous(key[order])[1:] for key in keys])
    return found


def misplaced(times: Times) -> Mask:
    """The fewest entries to move so that all are in order. One that is early or late by many places counts once."""
    found = np.zeros(len(times), bool)
    if np.all(times[1:] >= times[:-1]):
        return found
    tails, lengths = array("q"), array("i")
    for time in times.data:
        length = len(tails) if not tails or time >= tails[-1] else bisect_right(tails, time)
        lengths.append(length)
        if length == len(tails):
            tails.append(time)
        else:
            tails[length] = time
    wanted = len(tails) - 1
    for index in range(len(times) - 1, -1, -1):
        if lengths[index] == wanted:
            wanted -= 1
        else:
            found[index] = True
    return found


def runs(mask: Mask) -> list[tuple[int, int]]:
    """Start and end, exclusive, of each run of True."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _gap_spans(times: Times, period: float) -> list[tuple[int, int, int]]:
    """First and last index and the number missing, for each run of irregular intervals that holds too few messages.

    If a sensor pauses and then sends the late messages in a burst, that is one run, and none counts as missing.
    """
    steps = np.diff(times) / period
    irregular = (steps < _MIN_STEP_PERIODS) | (steps > _MAX_STEP_PERIODS)
    irregular[1:-1] |= irregular[:-2] & irregular[2:]  # one regular interval does not end a burst
    error = steps - 1
    error[(error <= -0.75) | (error >= 0.75)] = 0
    # Stamps that jitter about a fixed grid give intervals that alternate. Then their neighbours place the grid better.
    on_grid = np.sum(error[1:] * error[:-1]) < -0.25 * np.sum(error * error)
    found = []

    def level(first: int, last: int) -> float:
        return float(np.mean(times[first : last + 1] - times[0]) / period - (first + last) / 2)

    spans = [(first, last) for first, last in runs(irregular) if steps[first:last].max() > _MAX_STEP_PERIODS]
    for number, (first, last) in enumerate(spans):
        low, high = first, last
        if on_grid:
            low = max(first - _NEIGHBOURS, spans[number - 1][1] if number else 0)
            high = min(last + _NEIGHBOURS, spans[number + 1][0] if number + 1 < len(spans) else len(steps))
        if (missing := round(level(last, high) - level(low, first))) > 0:
            found.append((first, last, missing))
    return found


def _exact_period(times: Times, spans: list[tuple[int, int, int]]) -> float:
    """The slope of time over index between the gaps. Counting the messages of a long gap needs a precise period."""
    products = squares = 0.0
    starts, ends = [0, *(last for _, last, _ in spans)], [*(first + 1 for first, _, _ in spans), len(times)]
    for start, end in zip(starts, ends, strict=True):
        index = np.arange(end - start) - (end - start - 1) / 2
        products += float(np.einsum("i,i", times[start:end] - times[start], index))
        squares += float(np.einsum("i,i", index, index))
    return products / max(1, squares)


def _rough_period(times: Times, sensor: bool) -> tuple[float, float] | None:
    """The period, and the usual share of it by which an interval is off."""
    steps = np.diff(times)
    if len(steps) < 2 or (period := float(np.quantile(steps, 0.5, method="lower"))) <= 0:
        return None
    deviation = steps / period - 1
    np.abs(deviation, out=deviation)
    regular, jitter = np.mean(deviation < (0.35 if sensor else 0.25)), float(np.median(deviation))
    if regular < (0.5 if sensor else 0.75 if len(steps) >= 12 else 1):
        return None
    if regular < 0.75 and len(steps) < 50 and jitter > 0.1:  # so few could fit by chance
        return None
    return float(steps[deviation < 0.5].mean()), jitter


def period_and_gaps(times: Times, sensor: bool) -> tuple[int | None, list[Gap]]:
    """`times` rise. A sensor has a period unless it is clearly irregular. Other topics must be clearly regular."""
    if (rough := _rough_period(times, sensor)) is None:
        return None, []
    period, jitter = rough
    if spans := _gap_spans(times, period):
        period = _exact_period(times, spans) or period
        spans = _gap_spans(times, period)
    gaps = [Gap(int(times[first]), int(times[last]), missing) for first, last, missing in spans]
    if not sensor and gaps:
        # Events may come in regular bursts. Their pauses are long, or are no whole number of periods.
        periods = np.array([(gap.before_ns - gap.after_ns) / period for gap in gaps])
        fractional = np.abs(periods - periods.round()) > 0.05 + 4 * jitter
        if sum(gap.missing for gap in gaps) > len(times) or (len(gaps) >= 2 and fractional.mean() > 0.5):
            return None, []
    return round(period), gaps


def _unstamped_duplicates(times: Times, digests: Times) -> Mask:
    """Without a stamp, a duplicate is an immediate repeat of the same content between two regular messages."""
    found = np.zeros(len(times), bool)
    steps = np.diff(times)
    if len(steps) < 12:
        return found
    repeat = (steps < np.quantile(steps, 0.75) / 4) & (np.diff(digests) == 0)
    period = period_and_gaps(times[~np.append(False, repeat)], sensor=False)[0] if repeat.any() else None
    if period:
        for first, last in runs(repeat):
            around = np.append(steps[max(0, first - 2) : first], steps[last : last + 2]) / period
            surplus = around.sum() + steps[first:last].sum() / period < len(around) + 0.4
            found[first + 1 : last + 1] = (
                (first or last == 1) and surplus and np.all((around > _MIN_STEP_PERIODS) & (around < _MAX_STEP_PERIODS))
            )
    return found


def _sources(frames: Times) -> list[Mask]:
    """Several sensors may share a topic, each under its frame_id."""
    names, counts = np.unique(frames, return_counts=True)
    if 1 < len(names) <= 16 and counts.min() >= 5 and np.count_nonzero(np.diff(frames)) > counts.min():
        return [frames == name for name in names]
    return [np.ones(len(frames), bool)]


def examine_shared(arrivals: Times, digests: Times) -> Continuity:
    """A topic with many publishers has neither a period nor an order."""
    none = np.zeros(len(arrivals), bool)
    return Continuity(arrivals, False, none, _equals_earlier(arrivals, digests), none, None, [])


def examine(arrivals: Times, stamps: Times, digests: Times, frames: Times, *, sensor: bool) -> Continuity:
    """A stamp of 0 means that the message has none."""
    copies = _equals_earlier(stamps, digests)
    distinct = ~copies & (stamps != 0)
    sources = _sources(frames)
    # Stamps that are stuck, or coarser than the rate, cannot be used as times.
    stuck = _equals_earlier(stamps[distinct], frames[distinct])
    stamped = bool(np.mean(stamps != 0) > 0.5 and stuck.mean() <= (0.3 if sensor else 0.9))
    times, bad = arrivals, np.zeros(len(arrivals), bool)
    if stamped:
        lag = np.sort((arrivals - stamps)[distinct])[distinct.sum() // 2]
        margin = _MAX_STAMP_ERROR_NS + int(np.ptp(arrivals))
        bad = np.abs(stamps + lag - arrivals) > np.where(stamps == 0, 10**9, margin)  # simulated time does start at 0
        times = np.where(bad, arrivals - lag, stamps)
    by_stamp = sensor and stamped
    duplicate = _equals_earlier(times, frames if by_stamp and len(sources) > 1 else digests * (not by_stamp))
    late = np.zeros(len(times), bool)
    periods, gaps = [], []
    for source in sources:
        rows = np.flatnonzero(source & ~duplicate).astype(np.int32)
        arrived = rows[np.argsort(arrivals[rows], kind="stable")]
        if not stamped:
            duplicate[arrived] = _unstamped_duplicates(times[arrived], digests[arrived])
            rows, arrived = rows[~duplicate[rows]], arrived[~duplicate[arrived]]
        late[max((order[misplaced(times[order])] for order in (arrived, rows)), key=len)] = True
        rising = np.sort(times[rows])
        rising = rising[differs_from_previous(rising)] if stamped else rising
        del rows, arrived
        period, found = period_and_gaps(rising, sensor)
        periods.append(period)
        gaps += found
    period = min(filter(None, periods), default=None)
    return Continuity(times, stamped, bad, duplicate, late, period, gaps, len(sources) > 1)
