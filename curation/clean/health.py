"""Finds sensors that fall silent, repeat themselves or send no values, although their messages are in order."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from curation.clean import aligned, known_types, motion
from curation.clean.clocks import Values
from curation.clean.continuity import Mask, runs
from curation.clean.motion import IMU
from curation.clean.privacy.names import has_word
from curation.clean.resample import Timeline
from curation.clean.settings import CleanSettings
from curation.clean.streams import TopicStream
from routestore.display.text import count

_MIN_SILENT_NS = 10**9
_MIN_SILENT_PERIODS = 3
_MIN_IRREGULAR_PERIODS = 10  # a stream without a period of its own may pause for longer
_MIN_FROZEN_NS = 10**9
_MIN_FROZEN_MESSAGES = 3
_MIN_NOISY_POINTS = 256  # a real scan with this many points is never the same twice
_MIN_CHANGING_MESSAGES = 5
_MAX_STANDING_MPS = 0.3


class TaggedSpan(NamedTuple):
    tag: str
    first_ns: int
    last_ns: int


def _silences(stream: TopicStream, timeline: Timeline, slack_ns: int) -> Iterator[TaggedSpan]:
    """If the stream has a period, only a late start and an early end. Its other pauses count as missing messages."""
    times, period_ns = stream.times(), aligned.period_of(stream) or 0
    periodic = bool(stream.timing.period_ns)
    limit = slack_ns + max(_MIN_SILENT_NS, period_ns * (_MIN_SILENT_PERIODS if periodic else _MIN_IRREGULAR_PERIODS))
    for segment in timeline.segments:
        start, end = timeline.frames[segment][[0, -1]]
        inside = times[slice(*np.searchsorted(times, [start, end + 1]))]
        marks = np.concatenate([[start - 1], inside, [end + 1]])
        for place in np.flatnonzero(np.diff(marks) > limit).tolist():
            if not periodic or place in (0, len(inside)):
                yield TaggedSpan("SYNC_LOSS", int(marks[place]) + 1, int(marks[place + 1]) - 1)


def _repeats(stream: TopicStream) -> Mask:
    """Whether each message has the content of the one before."""
    if stream.media:
        same = np.asarray(stream.numbers("repeated") == 1)
        if stream.kind == "camera" or np.any(stream.numbers("returns") >= _MIN_NOISY_POINTS):
            return same
    elif stream.kind == "imu" and stream.has(*IMU):
        same = np.append(False, np.logical_and.reduce([np.diff(stream.recorded(name)) == 0 for name in IMU]))
    else:
        return np.zeros(len(stream.order), bool)
    # An IMU without noise, or a few points that move with the vehicle, may never change. So a repeat counts only
    # if the content changes at some other time.
    changes = any(last - first >= _MIN_CHANGING_MESSAGES for first, last in runs(~same))
    return same if changes else np.zeros_like(same)


def _freezes(stream: TopicStream, timeline: Timeline, speeds: Values) -> Iterator[TaggedSpan]:
    """In a simulator, what a sensor sees stays the same while the vehicle stands."""
    repeats = _repeats(stream)
    times = stream.times() if repeats.any() else np.empty(0, np.int64)
    tag = {"camera": "V_FROZEN", "imu": "IMU_FROZEN"}.get(stream.kind, "L_FROZEN")
    for first, last in runs(repeats):
        start, end = int(times[max(0, first - 1)]), int(times[last - 1])
        if last - first < _MIN_FROZEN_MESSAGES or end - start < _MIN_FROZEN_NS:
            continue
        during = np.abs(speeds[slice(*np.searchsorted(timeline.frames, [start, end + 1]))])
        known = during[np.isfinite(during)]
        if not len(known) or np.count_nonzero(known > _MAX_STANDING_MPS) * timeline.period_ns >= _MIN_FROZEN_NS / 2:
            yield TaggedSpan(tag, int(times[first]), end)


def _value_findings(stream: TopicStream) -> Iterator[str]:
    measured = {"imu": IMU, "gnss": ["latitude", "longitude"]}.get(stream.kind, ["data"] if stream.policy.known else [])
    fields = measured if stream.has(*measured) else motion.position_names(stream)
    invalid, filled = np.zeros(len(stream.order), bool), False
    for values in map(stream.recorded, fields):
        invalid |= ~np.isfinite(values)
        filled = filled or bool(values.any())
    if invalid.any():
        yield f"values that are no numbers in {count(int(invalid.sum()), 'message')}."
    if stream.kind == "imu" and fields and not filled:
        yield "all its accelerations and angular rates are zero."
    if stream.kind == "radar" and stream.media and not np.any(stream.numbers("returns") > 0):
        yield "none of its scans has a return."
    if stream.kind == "odometry" and stream.sources is not None:
        yield "it holds the odometry of several frames, so it is not used for the vehicle's speed."
    content = " ".join((stream.channel.type, *stream.left_out))
    packets = has_word(content, "packet packets video") or has_word(stream.channel.topic, "packet packets")
    if packets and stream.policy.known is None and not stream.has_data:
        yield "its packets are not decoded, so none of its data is written."


def _in_words(faults: Sequence[TaggedSpan], what: str, timeline: Timeline) -> str:
    start_ns = int(timeline.frames[0])
    longest = max(faults, key=lambda fault: fault.last_ns - fault.first_ns)
    span = f"from {max(0, longest.first_ns - start_ns) / 1e9:.1f} s to {(longest.last_ns - start_ns) / 1e9:.1f} s"
    return f"{what} {span}." if len(faults) == 1 else f"{what} {len(faults):,} times, the longest {span}."


def check(
    streams: Sequence[TopicStream], timeline: Timeline, speeds: Values, settings: CleanSettings
) -> dict[TopicStream, list[TaggedSpan]]:
    """Adds to the findings of each stream."""
    # By its stamps, a sensor with much latency begins and ends that much before the others.
    slack_ns = max((stream.clock.latency_ns for stream in streams if stream.clock and stream.sensor), default=0)
    ego, found = set(motion.ego_streams(streams, settings)), {}
    for stream in streams:
        signal = stream in ego and stream.timing.period_ns and stream.has_data
        expected = stream.sensor or signal or known_types.is_can(stream.channel)
        silences = list(_silences(stream, timeline, max(0, slack_ns))) if expected else []
        freezes = list(_freezes(stream, timeline, speeds))
        for faults, what in ((silences, "it is silent"), (freezes, "it is frozen, with the same content")):
            if faults:
                stream.findings.append(_in_words(faults, what, timeline))
        stream.findings += _value_findings(stream)
        found[stream] = (silences if stream.sensor else []) + freezes
    return found
