"""Puts a stream on the common timeline. Nothing is extrapolated, and nothing is carried across a gap."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from curation.clean.clocks import Values
from curation.clean.continuity import Mask, Times
from curation.clean.privacy.names import has_word

_HALF_WIDTH = 4  # of the low-pass filter, in frames
_CUTOFF = 0.38  # of the timeline's rate
PAUSE_NS = 60 * 10**9
MAX_FRAMES = 10_000_000
_ANGLE_WORDS = "yaw heading theta course azimuth bearing roll pitch track longitude lon"
_NO_ANGLE_WORDS = "rate vel velocity speed acc accel acceleration err error std stdev var covariance"


class Timeline(NamedTuple):
    """Frames are evenly spaced within each segment."""

    frames: Times
    period_ns: int
    segments: list[slice]

    def rate_of_change(self, values: Values, span_ns: int = 0) -> Values:
        """Per second, from the frames that lie `span_ns` apart around each one, or else from its neighbours."""
        reach, found = max(1, span_ns // (2 * self.period_ns)), np.full(len(values), np.nan)
        for segment in (each for each in self.segments if each.stop - each.start > 1):
            places = np.arange(segment.start, segment.stop)
            before, after = np.maximum(places - reach, segment.start), np.minimum(places + reach, segment.stop - 1)
            found[segment] = (values[after] - values[before]) / ((after - before) * self.period_ns / 1e9)
        return found


def timeline(streams: Iterable[Times], period_ns: int, pause_ns: int = PAUSE_NS) -> Timeline:
    """From the first message to the last. Where no stream has a message for over `pause_ns`, a new segment begins."""
    stretches: list[tuple[int, int]] = []
    for times in streams:
        pauses = np.flatnonzero(np.diff(times) > pause_ns)
        stretches += zip(times[np.append(0, pauses + 1)].tolist(), times[np.append(pauses, -1)].tolist(), strict=True)
    spans: list[list[int]] = []
    for first, last in sorted(stretches):
        if spans and first - spans[-1][1] <= pause_ns:
            spans[-1][1] = max(spans[-1][1], last)
        else:
            spans.append([first, last])
    frames, segments, start = [], [], 0
    for first, last in spans:
        if length := min(MAX_FRAMES - start, (last - first) // period_ns + 1):
            frames.append(first + period_ns * np.arange(length, dtype=np.int64))
            segments.append(slice(start, start := start + length))
    return Timeline(np.concatenate(frames), period_ns, segments)


def is_angle(name: str) -> bool:
    return has_word(name, _ANGLE_WORDS) and not has_word(name, _NO_ANGLE_WORDS)


class Sampler:
    """`times` rise. Values come one for each of them, and go out one a frame, NaN where not `valid`."""

    def __init__(self, times: Times, timeline: Timeline, period_ns: int | None, max_gap_periods: float) -> None:
        frames, frame_ns = timeline.frames, timeline.period_ns
        self.previous = (np.searchsorted(times, frames, "right") - 1).clip(0)
        self.following = np.minimum(self.previous + 1, len(times) - 1)
        since, step = frames - times[self.previous], times[self.following] - times[self.previous]
        self._weight = since / np.maximum(step, 1)
        self.nearest = np.where(self._weight > 0.5, self.following, self.previous)
        max_gap = max_gap_periods * period_ns if period_ns else math.inf
        self.spanned: Mask = (frames >= times[0]) & (frames <= times[-1])
        self.valid: Mask = self.spanned & ((step <= max_gap) | (since == 0))
        # A picture or scan stands for the half period around it, with some room for jitter.
        self.near: Mask = np.abs(times[self.nearest] - frames) <= 0.6 * (period_ns or 10**8)
        self._kernel: Values | None = None
        if period_ns and frame_ns > 1.25 * period_ns:
            self._factor = factor = min(math.ceil(frame_ns / period_ns - 0.01), max(2, 4 * len(times) // len(frames)))
            taps = np.arange(-_HALF_WIDTH * factor, _HALF_WIDTH * factor + 1)
            kernel = np.sinc(2 * _CUTOFF * taps / factor) * np.hamming(len(taps))
            self._kernel = kernel / kernel.sum()
            self._seen = (times - frames[0]).astype(float)
            # Each segment is padded by the filter's reach. `_windows` places the frames among the padded ones.
            fine, windows, start = [], [], 0
            for segment in timeline.segments:
                length = segment.stop - segment.start
                steps = np.arange(taps[0], factor * length + taps[-1])
                fine.append(frames[segment.start] - frames[0] + steps * (frame_ns / factor))
                windows.append(start + np.arange(length))
                start += length + 2 * _HALF_WIDTH
            self._fine, self._windows = np.concatenate(fine), np.concatenate(windows)
            gaps = np.append(0, np.cumsum(np.diff(times) > max_gap))
            reach = _HALF_WIDTH * frame_ns
            first, last = np.searchsorted(times, frames - reach, "right") - 1, np.searchsorted(times, frames + reach)
            whole = (first >= 0) & (last < len(times))
            self._filtered = whole & (gaps[first] == gaps[np.minimum(last, len(times) - 1)])

    def linear(self, values: Values) -> Values:
        """A stream that is faster than the timeline is low-passed first, wherever the filter has no gap in reach."""
        before, after = values[self.previous], values[self.following]
        found = np.where(self._weight == 0, before, before + self._weight * (after - before))
        if self._kernel is not None and values.min() != values.max():
            fine = np.interp(self._fine, self._seen, values)
            smooth = np.einsum("ij,j->i", sliding_window_view(fine, len(self._kernel))[:: self._factor], self._kernel)
            smooth = smooth[self._windows]
            found = np.where(self._filtered & np.isfinite(smooth), smooth, found)
        return np.where(self.valid, found, np.nan)

    def angle(self, values: Values) -> Values:
        """The short way round. Degrees or radians, signed or not, are told from the values."""
        finite = np.isfinite(values)
        if not finite.any():
            return self.linear(values)
        turn = 360.0 if np.abs(values[finite]).max() > 2 * math.pi + 0.01 else 2 * math.pi
        if np.ptp(values[finite]) > 1.001 * turn:  # it does not wrap
            return self.linear(values)
        low = -turn / 2 if values[finite].max() <= turn / 2 and values[finite].min() < 0 else 0
        unwrapped = values.copy()
        unwrapped[finite] = np.unwrap(values[finite], period=turn)
        found = self.linear(unwrapped)
        return found if np.allclose(unwrapped[finite], values[finite]) else (found - low) % turn + low

    def slerp(self, parts: Iterable[Values]) -> Values:
        """From x, y, z and w, one after another, to rows of them."""
        before, after = np.stack([(part[self.previous], part[self.following]) for part in parts], axis=-1)
        weight = self._weight[:, None]
        cosine = np.sum(before * after, axis=1, keepdims=True)
        arc = np.arccos(np.abs(cosine).clip(0, 1)) / math.pi
        found = (1 - weight) * np.sinc((1 - weight) * arc) * before
        found += weight * np.sinc(weight * arc) * np.where(cosine < 0, -after, after)
        found /= np.maximum(np.linalg.norm(found, axis=1, keepdims=True), 1e-12)
        return np.where(self.valid[:, None], found, np.nan)
