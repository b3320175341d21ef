"""Writes a bag's frames: the aligned tables, and the timeline with its signals, tags and flags."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from curation.clean import aligned, motion, resample, tags
from curation.clean.clocks import Values
from curation.clean.continuity import Times
from curation.clean.label_rules import Label, Rules
from curation.clean.pseudonyms import Scrubber
from curation.clean.resample import Sampler
from curation.clean.results import FRAMES_FILE, TIMELINE_FILE, BagReport, Flag
from curation.clean.settings import CleanSettings
from curation.clean.streams import Stream


def _write_table(path: Path, columns: dict[str, Any]) -> None:
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table(columns), path, compression="zstd", use_dictionary=False)


def _labels_in(streams: Sequence[Stream], patterns: Sequence[str]) -> Iterator[Label]:
    """A text that repeats at once is one label."""
    for stream in streams:
        named = any(fnmatchcase(stream.channel.topic, pattern) for pattern in patterns)
        if named and stream.channel.type == "std_msgs/msg/String" and "data" in stream.public():
            texts, times = stream.spool.array("data").take(stream.order).to_pylist(), stream.times().tolist()
            first = 0
            for index, text in enumerate(texts):
                if index + 1 == len(texts) or texts[index + 1] != text or times[index + 1] - times[index] > 10**9:
                    yield Label(text, times[first], times[index])
                    first = index + 1


def _review(
    labels: Sequence[Label],
    frames: Times,
    signals: Mapping[str, Values],
    rules: Rules,
    scrub: Scrubber,
    report: BagReport,
) -> list[list[str]]:
    flagged: list[list[str]] = [[]] * len(frames)
    report.labels = len(labels)
    for label in labels:
        reasons = list(rules.check(label, frames, signals))
        report.labels_unchecked += None in reasons
        for reason in filter(None, reasons):
            report.flags.append(flag := Flag(scrub.text(label.label)[:200], label.start_ns, label.last_ns, reason))
            first, last = np.searchsorted(frames, [label.start_ns, label.last_ns], "right") - 1
            for index in range(max(0, first), last + 1) if label.start_ns <= frames[-1] + report.period_ns else ():
                flagged[index] = [*flagged[index], f"{flag.label}: {reason}"]
    return flagged


def _front_pictures(samplers: Mapping[Stream, Sampler], names: Mapping[Stream, str], chosen: str) -> list[str | None]:
    cameras = [each for each in samplers if each.kind == "camera" and each.media and each.media.counts["written"]]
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
    written = camera.spool.array("file").take(pa.array(camera.order[sampler.nearest], mask=~sampler.near))
    return [file and f"media/{names[camera]}/{file}" for file in written.to_pylist()]


def write(
    path: Path,
    names: Mapping[Stream, str],
    staged: Path,
    settings: CleanSettings,
    rules: Rules,
    scrub: Scrubber,
    report: BagReport,
) -> dict[Stream, float]:
    """Writes the timeline and the aligned tables. Returns the share of the frames in which each stream is valid."""
    streams = list(names)
    leading = [stream for stream in streams if stream.sensor or stream.timing.period_ns] or streams
    report.period_ns = round(1e9 / settings.rate_hz)
    frames = resample.timeline([stream.times() for stream in leading], report.period_ns)
    report.start_ns, report.frames = int(frames[0]), len(frames)
    if len(frames) == resample.MAX_FRAMES:
        report.findings.append(f"The timeline is cut off at {len(frames):,} frames. Lower clean.rate_hz.")
    samplers, shares = {}, {}
    for stream in streams:
        sampler = aligned.sampler_for(stream, frames, settings)
        table = aligned.table(stream, sampler, frames, settings, scrub)
        _write_table(staged / "aligned" / f"{names[stream]}.parquet", table)
        samplers[stream], shares[stream] = sampler, round(float(table["valid"].mean()), 4)
    signals = motion.signals(samplers, frames, settings)
    if settings.speed and np.isnan(signals["speed_mps"]).all():
        report.findings.append("clean.speed names no number in this bag. Write it as topic:field.")
    tagged, confidence = tags.tag(samplers, frames, settings.tags)
    report.tags = dict(Counter("+".join(each) for each in tagged if each).most_common())
    labels = rules.given_for(path, frames)
    flagged = _review([*labels, *_labels_in(streams, settings.labels.topics)], frames, signals, rules, scrub, report)
    columns = {
        name: pa.array(signals[name], from_pandas=True) for name in ("speed_mps", "acceleration_mps2", "yaw_rate_rps")
    }
    columns["tags"], columns["tag_confidence"] = pa.array(tagged, pa.list_(pa.string())), confidence
    columns["flags"] = pa.array(flagged, pa.list_(pa.string()))
    columns["picture"] = pa.array(
        _front_pictures(samplers, names, settings.camera) or [None] * len(frames), pa.string()
    )
    _write_table(staged / TIMELINE_FILE, columns := {"time_ns": frames} | columns)
    with (staged / FRAMES_FILE).open("wb") as file:
        batches = pa.table(columns).to_batches(4096)
        file.writelines(msgspec.json.Encoder().encode_lines(batch.to_pylist()) for batch in batches)
    return shares
