"""Writes a bag's frames: the aligned tables, and the timeline with its signals, tags and flags."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from curation.clean import aligned, clocks, health, resample, review, tags
from curation.clean.label_rules import LabelChecker
from curation.clean.privacy.pseudonyms import Pseudonymiser
from curation.clean.resample import Sampler, Timeline
from curation.clean.results import FRAMES_FILE, TIMELINE_FILE, BagReport, Segment
from curation.clean.settings import CleanSettings
from curation.clean.signals import VehicleSignals
from curation.clean.streams import TopicStream
from curation.clean.tables import write_parquet
from routestore.display.text import count

_PAUSE_PERIODS = 3
_MIN_STEADY_MESSAGES = 10
_MAX_UNCOVERED_S = 5


def _is_steady(stream: TopicStream) -> bool:
    """Topics such as /tf and CAN have no period, yet send all the time."""
    busy = stream.shared and stream.has_data and len(stream) >= max(_MIN_STEADY_MESSAGES, np.ptp(stream.arrivals) / 1e9)
    return bool(stream.sensor or stream.timing.period_ns or busy)


def _uncovered(steady: Sequence[TopicStream], streams: Sequence[TopicStream]) -> Iterator[str]:
    """If all sensors fail at once, only the other topics show that the recording went on."""
    for side, pick in (("before the first", np.min), ("after the last", np.max)):
        sensed, recorded = (pick([pick(each.arrivals) for each in some]) for some in (steady or streams, streams))
        if (seconds := abs(recorded - sensed) / 1e9) > _MAX_UNCOVERED_S:
            yield f"The bag has {seconds:,.0f} s {side} message of any sensor or steady signal."


def _timeline(streams: Sequence[TopicStream], settings: CleanSettings, report: BagReport) -> Timeline:
    """Also removes pauses of the whole recording from the streams' gaps, since no message is missing there."""
    steady = list(filter(_is_steady, streams))
    period_ns = round(1e9 / settings.rate_hz)
    fastest_ns = min(filter(None, (stream.timing.period_ns for stream in steady)), default=0)
    pause_ns = max(resample.PAUSE_NS, _PAUSE_PERIODS * max(period_ns, fastest_ns))
    timeline = resample.timeline((stream.times() for stream in steady or streams), period_ns, pause_ns)
    report.segments = [Segment(int(timeline.frames[each.start]), each.stop - each.start) for each in timeline.segments]
    report.start_ns, report.period_ns, report.frames = report.segments[0].start_ns, period_ns, len(timeline.frames)
    report.findings += _uncovered(steady, streams)
    if len(timeline.frames) == resample.MAX_FRAMES:
        report.findings.append(f"The timeline is cut off at {len(timeline.frames):,} frames. Lower clean.rate_hz.")
    if pauses := len(timeline.segments) - 1:
        report.findings.append(f"The timeline is split into {pauses + 1:,} segments by {count(pauses, 'long pause')}.")
        starts = [segment.start_ns - pause_ns // 2 for segment in report.segments[1:]]
        for stream in streams:
            ends = np.array([(gap.after_ns, gap.before_ns) for gap in stream.timing.gaps], np.int64).reshape(-1, 2)
            before, after = np.searchsorted(starts, clocks.corrected(ends, stream.clock)).T
            stream.timing.gaps = [gap for gap, same in zip(stream.timing.gaps, before == after, strict=True) if same]
    return timeline


def _front_pictures(
    samplers: Mapping[TopicStream, Sampler], names: Mapping[TopicStream, str], chosen: str
) -> list[str | None]:
    cameras = [each for each in samplers if each.kind == "camera" and each.has_data]
    cameras.sort(
        key=lambda each: (
            each.channel.topic != chosen,
            "depth" in each.channel.topic,
            "front" not in each.channel.topic.lower(),
        )
    )
    if not cameras:
        return []
    camera, sampler = cameras[0], samplers[cameras[0]]
    written = camera.computed["file"].take(pa.array(camera.order[sampler.nearest], mask=~sampler.near))
    return [file and f"media/{names[camera]}/{file}" for file in written.to_pylist()]


def write(
    path: Path,
    names: Mapping[TopicStream, str],
    staged: Path,
    settings: CleanSettings,
    rules: LabelChecker,
    pseudonyms: Pseudonymiser,
    report: BagReport,
) -> dict[TopicStream, float]:
    """Writes the timeline and the aligned tables. Returns the share of the frames in which each stream is valid."""
    streams = list(names)
    timeline = _timeline(streams, settings, report)
    samplers, shares = {}, {}
    for stream in streams:
        sampler = samplers[stream] = Sampler(
            stream.times(), timeline, aligned.period_of(stream), settings.max_gap_periods
        )
        write_parquet(
            staged / "aligned" / f"{names[stream]}.parquet", aligned.table(stream, sampler, timeline, settings)
        )
        shares[stream] = round(float(aligned.valid(stream, sampler).mean()), 4)
    signals = VehicleSignals(samplers, timeline, settings)
    report.motion = signals.report
    report.findings += signals.findings
    faults = health.check(streams, timeline, signals.values["speed_mps"], settings)
    tagged, confidence = tags.tag(samplers, faults, timeline, settings.tags)
    report.tags = dict(Counter("+".join(each) for each in tagged if each).most_common())
    flagged = review.flags(path, streams, timeline, signals.values, rules, pseudonyms, report)
    pictures = _front_pictures(samplers, names, settings.camera)
    columns = {
        "time_ns": timeline.frames,
        **{
            name: pa.array(signals.values[name], from_pandas=True)
            for name in ("speed_mps", "acceleration_mps2", "yaw_rate_rps")
        },
        "tags": pa.array(tagged, pa.list_(pa.string())),
        "tag_confidence": confidence,
        "flags": pa.array(flagged, pa.list_(pa.string())),
        "picture": pa.array(pictures or [None] * report.frames, pa.string()),
        "segment": np.repeat(np.arange(len(report.segments)), [segment.frames for segment in report.segments]),
    }
    write_parquet(staged / TIMELINE_FILE, [columns])
    with (staged / FRAMES_FILE).open("wb") as file:
        batches = pa.table(columns).to_batches(4096)
        file.writelines(msgspec.json.Encoder().encode_lines(batch.to_pylist()) for batch in batches)
    return shares
