"""Tags the frames of the timeline in which a sensor fails."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from curation.clean import clocks
from curation.clean.clocks import Values
from curation.clean.health import TaggedSpan
from curation.clean.resample import Sampler, Timeline
from curation.clean.settings import TagSettings
from curation.clean.streams import TopicStream

TAGS = ("V_BLUR", "V_LOWLUX", "L_SPARSE", "L_LOWLUX", "SYNC_LOSS", "V_FROZEN", "L_FROZEN", "IMU_FROZEN")


def _below(values: Values, threshold: float) -> Values:
    """0 down to the threshold. There it is 0.5, and it rises to 1 at zero."""
    return np.where(values < threshold, (1 - 0.5 * values / (threshold or 1)).clip(0.5, 1), 0.0)


def _usual(values: Values) -> float:
    """The upper quartile, so that a failure stands out even when it lasts for most of the bag."""
    finite = values[np.isfinite(values)]
    return float(np.quantile(finite, 0.75)) if len(finite) else 0.0


def _evidence(
    stream: TopicStream, sampler: Sampler, timeline: Timeline, settings: TagSettings
) -> Iterator[tuple[str, Values]]:
    frames = timeline.frames
    if stream.media and stream.kind == "camera":
        brightness = stream.numbers("brightness")
        if len(measured := np.flatnonzero(np.isfinite(brightness))):
            step_ns = max(stream.timing.period_ns or 0, timeline.period_ns * 3 // 2)
            among = Sampler(stream.times()[measured], timeline, step_ns, 1)
            rows, seen = measured[among.nearest], among.near & sampler.near
            yield "V_BLUR", seen * _below(stream.numbers("sharpness")[rows], settings.sharpness)
            yield "V_LOWLUX", seen * _below(brightness[rows], settings.brightness)
    elif stream.media and stream.kind == "lidar":
        for tag, name, share, floor in (
            ("L_SPARSE", "returns", settings.points_share, max(1, settings.min_points)),
            ("L_LOWLUX", "intensity", settings.intensity_share, settings.min_intensity),
        ):
            values = stream.numbers(name)
            yield tag, sampler.near * _below(values[sampler.nearest], max(floor, share * _usual(values)))
    if stream.sensor:
        unsynced = np.zeros(len(frames))
        for first, last, share in stream.unsynced:
            start, end = clocks.corrected(np.array([first, last]), stream.clock)
            unsynced[np.searchsorted(frames, start) : np.searchsorted(frames, end, "right")] = 1 - 0.5 * share
        if stream.timing.gaps:
            unsynced[sampler.spanned & ~(sampler.near if stream.media else sampler.valid)] = 1
        yield "SYNC_LOSS", unsynced


def tag(
    samplers: Mapping[TopicStream, Sampler],
    faults: Mapping[TopicStream, Sequence[TaggedSpan]],
    timeline: Timeline,
    settings: TagSettings,
) -> tuple[list[list[str]], Values]:
    """Each frame's tags, and the confidence that at least one of them holds: 1 - (1 - c1)(1 - c2)..."""
    confidences = np.zeros((len(timeline.frames), len(TAGS)))
    for stream, sampler in samplers.items():
        for name, values in _evidence(stream, sampler, timeline, settings):
            column = confidences[:, TAGS.index(name)]
            np.maximum(column, values, out=column)
        for name, first_ns, last_ns in faults[stream]:
            confidences[slice(*np.searchsorted(timeline.frames, [first_ns, last_ns + 1])), TAGS.index(name)] = 1
    combinations = [[name for bit, name in enumerate(TAGS) if code >> bit & 1] for code in range(1 << len(TAGS))]
    codes = (confidences > 0) @ (1 << np.arange(len(TAGS)))
    return [combinations[code] for code in codes.tolist()], (1 - np.prod(1 - confidences, axis=1)).clip(0, 1)
