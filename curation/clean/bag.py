"""Cleans one bag. A process pool and Spark both run `clean_bag`, and nothing else."""

import errno
import re
import shutil
import tempfile
import traceback
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import cv2
import msgspec
import numpy as np
import pyarrow as pa

from curation.clean import aligned, audio, findings, motion, reader, resample, tags
from curation.clean.clocks import Values
from curation.clean.containers import Channel
from curation.clean.continuity import Times
from curation.clean.label_rules import Label, rules_for
from curation.clean.pseudonyms import Scrubber
from curation.clean.resample import Sampler
from curation.clean.results import BAG_FILE, BAGS_FOLDER, FRAMES_FILE, TIMELINE_FILE, BagReport, Flag
from curation.clean.screening import screen_for
from curation.clean.settings import CleanSettings
from curation.clean.streams import Stream, write_table
from routestore import files
from routestore.errors import InputError

STAGING_FOLDER = "staging"
MAX_TOPICS = 5000


@dataclass(frozen=True)
class Job:
    """What all bags of one call share."""

    out: Path
    settings: CleanSettings
    fingerprint: str
    key: bytes = field(repr=False)

    def scrubber(self) -> Scrubber:
        return Scrubber(self.key, positions=self.settings.privacy.gnss)

    def suffix(self, path: Path) -> str:
        """The end of a bag's folder name. It tells bags of one name apart, and finds the folder again."""
        return self.scrubber().digest(str(path.resolve()))

    def source(self, path: Path) -> str:
        return self.scrubber().digest(str(reader.sizes_and_dates(path)))

    def broken(self, path: Path, error: str) -> BagReport:
        return BagReport(path=self.scrubber().name(str(path)), status="broken", error=error)


def _slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:100] or "unnamed"


def _unique(name: str, taken: Sequence[str]) -> str:
    return next(each for n in range(len(taken) + 1) if (each := f"{name}_{n + 1}" if n else name) not in taken)


def _read(bag: reader.BagReader, job: Job, staged: Path, stack: ExitStack) -> list[Stream]:
    screen = screen_for(job.settings.privacy, job.fingerprint)
    streams: dict[str, Stream] = {}

    def begin(channel: Channel) -> Stream:
        # A topic's name is not known to be harmless until all text has been seen, so its media wait under a number.
        stream = streams[channel.topic] = Stream(channel, staged / "media" / f".{len(streams)}", job.settings, screen)
        stack.enter_context(closing(stream.spool))
        return stream

    for channel, arrival_ns, data in bag.messages():
        stream = streams.get(channel.topic)
        if stream is None:
            if len(streams) == MAX_TOPICS:
                bag.damage.append(f"it has over {MAX_TOPICS:,} topics, and was read no further")
                break
            stream = begin(channel)
        stream.add(arrival_ns, data, channel)
    for channel in list(bag.contents.channels.values())[:MAX_TOPICS]:
        if channel.topic not in streams:
            begin(channel)
    return [streams[topic] for topic in sorted(streams)]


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
    labels: Sequence[Label], frames: Times, signals: Mapping[str, Values], job: Job, scrub: Scrubber, report: BagReport
) -> list[list[str]]:
    rules = rules_for(job.settings.labels, job.fingerprint)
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


def _align(
    path: Path, names: Mapping[Stream, str], staged: Path, job: Job, scrub: Scrubber, report: BagReport
) -> dict[Stream, float]:
    """Writes the timeline and the aligned tables. Returns the share of the frames in which each stream is valid."""
    settings, streams = job.settings, list(names)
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
        write_table(staged / "aligned" / f"{names[stream]}.parquet", table)
        samplers[stream], shares[stream] = sampler, round(float(table["valid"].mean()), 4)
    signals = motion.signals(samplers, frames, settings)
    if settings.speed and np.isnan(signals["speed_mps"]).all():
        report.findings.append("clean.speed names no number in this bag. Write it as topic:field.")
    tagged, confidence = tags.tag(samplers, frames, settings.tags)
    report.tags = dict(Counter("+".join(each) for each in tagged if each).most_common())
    labels = rules_for(settings.labels, job.fingerprint).given_for(path, frames)
    flagged = _review([*labels, *_labels_in(streams, settings.labels.topics)], frames, signals, job, scrub, report)
    columns = {
        name: pa.array(signals[name], from_pandas=True) for name in ("speed_mps", "acceleration_mps2", "yaw_rate_rps")
    }
    columns["tags"], columns["tag_confidence"] = pa.array(tagged, pa.list_(pa.string())), confidence
    columns["flags"] = pa.array(flagged, pa.list_(pa.string()))
    columns["picture"] = pa.array(
        _front_pictures(samplers, names, settings.camera) or [None] * len(frames), pa.string()
    )
    write_table(staged / TIMELINE_FILE, columns := {"time_ns": frames} | columns)
    with (staged / FRAMES_FILE).open("wb") as file:
        batches = pa.table(columns).to_batches(4096)
        file.writelines(msgspec.json.Encoder().encode_lines(batch.to_pylist()) for batch in batches)
    return shares


def _unmatched(streams: Sequence[Stream], settings: CleanSettings, scrub: Scrubber) -> Iterator[str]:
    topics = {stream.channel.topic for stream in streams}
    named = [("clocks.known", clock.topic) for clock in settings.clocks.known]
    for setting, topic in (*named, ("camera", settings.camera)):
        if topic and topic not in topics:
            yield f"clean.{setting} names {scrub.name(topic)}, which is not in this bag."


def _clean(path: Path, staged: Path, job: Job, stack: ExitStack) -> BagReport:
    scrub, bag = job.scrubber(), reader.BagReader(path)
    report = BagReport(path="", status="clean", source=job.source(path))
    report.size_bytes = sum(size for size, _ in reader.sizes_and_dates(path))
    streams = _read(bag, job, staged, stack)
    for stream in filter(len, streams):
        stream.finish()
        stream.learn(scrub)
    readable = [stream for stream in filter(len, streams) if len(stream.order)]
    motion.align_by_turns(readable, job.settings)
    names: dict[Stream, str] = {}
    for stream in readable:
        names[stream] = _unique(_slug(scrub.name(stream.channel.topic)), list(names.values()))
        stream.write(staged / "streams" / f"{names[stream]}.parquet", scrub)
    shares = _align(path, names, staged, job, scrub, report) if names else {}
    for stream in streams:
        declared = bag.contents.counts[stream.channel.topic] if bag.contents.counts else None
        entry = findings.stream_report(stream, declared, scrub)
        entry.name, entry.valid_share = names.get(stream, ""), shares.get(stream)
        if stream.kind == "audio" and stream in names:
            entry.media["written"] = audio.write(stream, readable)
        if stream.media_folder.exists():
            stream.media_folder.rename(stream.media_folder.with_name(entry.name))
        report.streams[_unique(scrub.name(stream.channel.topic), list(report.streams))] = entry
    report.path = scrub.name(str(path))
    report.findings += [*findings.of_bag(report), *(_unmatched(streams, job.settings, scrub) if names else ())]
    if not bag.damage and any((entry.declared or 0) > entry.messages for entry in report.streams.values()):
        bag.damage.append("it holds fewer messages than it declares")
    report.error = scrub.name("; ".join(bag.damage))
    report.pseudonyms = sorted(scrub.kinds)
    if not any(map(len, streams)):
        report.status, report.error = "broken", report.error or "it holds no messages"
    else:
        report.status = "damaged" if report.error else "findings" if report.findings else "clean"
        report.name = f"{_slug(Path(report.path).stem)}-{job.suffix(path)}"
    return report


def _publish(staged: Path, destination: Path) -> None:
    files.sync_file_system(staged)
    try:
        staged.rename(destination)
    except OSError as error:
        if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):  # Spark may run a task twice, with the same result
            raise
    files.sync(destination.parent)


def clean_bag(job: Job, path: Path) -> BagReport:
    """Publishes the bag's folder by one rename. What is wrong with the bag is in the report, and is never raised."""
    cv2.setNumThreads(1)
    with ExitStack() as stack, np.errstate(all="ignore"):
        private = Path(tempfile.mkdtemp(dir=job.out / STAGING_FOLDER))
        stack.callback(shutil.rmtree, private, ignore_errors=True)
        (staged := private / "bag").mkdir()
        (staged / "media").mkdir()
        try:
            report = _clean(path, staged, job, stack)
        except (InputError, OSError):  # our settings or our disk: the next bag would fare no better
            raise
        except Exception as error:  # its text may quote the bag
            place = traceback.extract_tb(error.__traceback__)[-1]
            return job.broken(path, f"unexpected {type(error).__name__} in {place.name}")
        if report.name:
            (staged / BAG_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(report)))
            _publish(staged, job.out / BAGS_FOLDER / report.name)
        return report
