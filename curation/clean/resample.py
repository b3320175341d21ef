"""Puts a stream on the common timeline. Nothing is extrapolated, and nothing is carried across a gap."""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from curation.clean.clocks import Values
from curation.clean.continuity import Mask, Times, firsts
from curation.clean.pseudonyms import words_of

_HALF_WIDTH = 4  # of the low-pass filter, in frames
_CUTOFF = 0.38  # of the timeline's rate
_MINUTE_NS = 60 * 10**9
_MAX_PAUSE_MIN = 60
MAX_FRAMES = 10_000_000
_ANGLE = re.compile(r"\b(?:yaw|heading|theta|course|azimuth|bearing|roll|pitch|track|longitude|lon)\b")
_NO_ANGLE = re.compile(r"\b(?:rate|vel|velocity|speed|acc|accel|acceleration|err|error|std|stdev|var|covariance)\b")


def timeline(streams: Sequence[Times], period_ns: int) -> Times:
    """From the first message to the last. Where an hour passes without any, it covers the longest part only."""
    minutes = np.unique(np.concatenate([(each := times // _MINUTE_NS)[firsts(each)] for times in streams]))
    part = max(np.split(minutes, np.flatnonzero(np.diff(minutes) > _MAX_PAUSE_MIN) + 1), key=len)
    inside = [times[slice(*np.searchsorted(times // _MINUTE_NS, [part[0], part[-1] + 1]))] for times in streams]
    start, end = (
        min(int(times[0]) for times in inside if len(times)),
        max(int(times[-1]) for times in inside if len(times)),
    )
    return start + period_ns * np.arange(min(MAX_FRAMES, (end - start) // period_ns + 1), dtype=np.int64)


def is_angle(name: str) -> bool:
    words = words_of(name)
    return bool(_ANGLE.search(words)) and not _NO_ANGLE.search(words)


class Sampler:
    """`times` rise strictly. Values come one for each of them, and go out one a frame, NaN where not `valid`."""

    def __init__(self, times: Times, frames: Times, period_ns: int | None, max_gap_periods: float) -> None:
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
        frame_ns = int(frames[1] - frames[0]) if len(frames) > 1 else 0
        if period_ns and frame_ns > 1.25 * period_ns:
            self._factor = factor = min(math.ceil(frame_ns / period_ns - 0.01), max(2, 4 * len(times) // len(frames)))
            taps = np.arange(-_HALF_WIDTH * factor, _HALF_WIDTH * factor + 1)
            kernel = np.sinc(2 * _CUTOFF * taps / factor) * np.hamming(len(taps))
            self._kernel = kernel / kernel.sum()
            self._seen = (times - frames[0]).astype(float)
            self._fine = np.arange(taps[0], factor * (len(frames) - 1) + taps[-1] + 1) * (frame_ns / factor)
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
