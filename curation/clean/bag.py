"""Cleans one bag. A process pool and Spark both run `clean_bag`, and nothing else."""

import gc
import re
import shutil
import tempfile
import traceback
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import msgspec
import numpy as np

from curation.clean import audio, clocks, findings, motion, tables, timeline, tracks, user_files
from curation.clean.label_rules import rules_for
from curation.clean.pictures import PictureWriter
from curation.clean.privacy.allow_list import FieldPolicy, allowed_names
from curation.clean.privacy.pseudonyms import Pseudonymiser
from curation.clean.privacy.screening import screen_for
from curation.clean.reading import search
from curation.clean.reading.channels import BagError, Channel
from curation.clean.reading.reader import BagReader
from curation.clean.results import BAG_FILE, BAGS_FOLDER, BagReport
from curation.clean.settings import CleanSettings
from curation.clean.streams import TopicStream
from routestore import files
from routestore.errors import InputError

STAGING_FOLDER = "staging"
MAX_TOPICS = 5000
MAX_MESSAGES = 100_000_000  # a worker takes up to about 75 bytes for each


@dataclass(frozen=True)
class CleanJob:
    """What all bags of one call share."""

    out: Path
    settings: CleanSettings
    fingerprint: str
    key: bytes = field(repr=False)

    def pseudonymiser(self) -> Pseudonymiser:
        privacy = self.settings.privacy
        return Pseudonymiser(self.key, positions=privacy.gnss, allowed_names=allowed_names(privacy))

    def suffix(self, path: Path) -> str:
        """The end of a bag's folder name. It tells bags of one name apart, and finds the folder again."""
        return self.pseudonymiser().digest(str(path.resolve()))

    def source(self, path: Path) -> str:
        return self.pseudonymiser().digest(str(search.sizes_and_dates(path)))

    def broken(self, path: Path, error: str) -> BagReport:
        return BagReport(path=self.pseudonymiser().file_name(path), status="broken", error=error)


def _slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:100] or "unnamed"


def _unique(name: str, taken: Sequence[str]) -> str:
    return next(each for n in range(len(taken) + 1) if (each := f"{name}_{n + 1}" if n else name) not in taken)


def _read(
    bag: BagReader, job: CleanJob, staged: Path, pseudonyms: Pseudonymiser, stack: ExitStack
) -> list[TopicStream]:
    screen = screen_for(job.settings.privacy, job.fingerprint)
    streams: dict[Channel, TopicStream] = {}

    def begin(channel: Channel) -> TopicStream:
        policy = FieldPolicy(channel, job.settings.privacy, pseudonyms)
        stream = streams[channel] = TopicStream(
            channel, staged / "media" / f".{len(streams)}", job.settings, screen, policy
        )
        stack.enter_context(closing(stream))
        return stream

    for number, (channel, arrival_ns, data) in enumerate(bag.messages(), 1):
        if number > MAX_MESSAGES or (number == 1 and bag.declared().total() > MAX_MESSAGES):
            raise BagError(f"it has over {MAX_MESSAGES:,} messages. Give its files one by one, or split it")
        stream = streams.get(channel)
        if stream is None:
            if len(streams) == MAX_TOPICS:
                bag.damage.append(f"it has over {MAX_TOPICS:,} topics, and was read no further")
                break
            stream = begin(channel)
        stream.add(arrival_ns, data)
    for channel in [*bag.declared(), *bag.contents.channels.values()][:MAX_TOPICS]:
        if channel not in streams:
            begin(channel)
    return sorted(streams.values(), key=lambda stream: (stream.channel.topic, -len(stream)))


def _align_clocks(streams: Sequence[TopicStream], settings: CleanSettings) -> None:
    clocked = {stream: stream.clock for stream in streams if stream.clock}
    for stream, clock in zip(clocked, clocks.shared_offsets(list(clocked.values())), strict=True):
        stream.clock = clock
    motion.align_by_turns(streams, settings)


def _write(
    path: Path,
    streams: Sequence[TopicStream],
    staged: Path,
    job: CleanJob,
    pseudonyms: Pseudonymiser,
    report: BagReport,
) -> None:
    """Also fills in `report.streams`."""
    for stream in filter(len, streams):
        stream.finish()
    readable = [stream for stream in filter(len, streams) if len(stream.order)]
    _align_clocks(readable, job.settings)
    if not job.settings.privacy.gnss:
        tracks.remove_places(list(dict.fromkeys([*motion.ego_streams(readable, job.settings), *readable])))
    names: dict[TopicStream, str] = {}
    for stream in readable:
        names[stream] = _unique(_slug(stream.policy.topic), list(names.values()))
        tables.write(stream, staged / "streams" / f"{names[stream]}.parquet")
    rules = rules_for(job.settings.labels, job.fingerprint)
    shares = timeline.write(path, names, staged, job.settings, rules, pseudonyms, report) if names else {}
    for stream in streams:
        entry = findings.stream_report(stream)
        entry.name, entry.valid_share = names.get(stream, ""), shares.get(stream)
        if stream.kind == "audio" and stream in names:
            entry.media["written"] = audio.write(stream, readable)
        if stream.media_folder.exists():
            stream.media_folder.rename(stream.media_folder.with_name(entry.name))
        report.streams[_unique(stream.policy.topic, list(report.streams))] = entry


def _note_settings(
    streams: Sequence[TopicStream], settings: CleanSettings, pseudonyms: Pseudonymiser, report: BagReport
) -> None:
    """Notes what the settings name that this bag has, and what they name that it lacks."""
    topics = {stream.channel.topic for stream in streams}
    named = [("clocks.known", clock.topic) for clock in settings.clocks.known]
    for setting, topic in (*named, ("camera", settings.camera), ("odometry", settings.odometry)):
        if topic and topic not in topics:
            report.findings.append(f"clean.{setting} names {pseudonyms.name(topic)}, which is not in this bag.")
    for setting, place in sorted({match for stream in streams for match in stream.policy.matched}):
        report.patterns_used.setdefault(setting, []).append(place)
    cameras = [stream.media for stream in streams if isinstance(stream.media, PictureWriter)]
    report.lines_used["boxes"] = user_files.line_spans({line for camera in cameras for line in camera.box_lines})
    if misplaced := {line for camera in cameras for line in camera.misplaced_lines}:
        report.findings.append(
            f"clean.privacy.boxes, {user_files.lines_in_words(misplaced)}: a box lies outside the picture, so that "
            "picture is left out. Give boxes in the pixels of the recorded picture."
        )


def _clean(path: Path, staged: Path, job: CleanJob, pseudonyms: Pseudonymiser, stack: ExitStack) -> BagReport:
    bag = BagReader(path, pseudonyms.file_name)
    report = BagReport(path=pseudonyms.file_name(path), status="clean", source=job.source(path))
    report.size_bytes = sum(size for size, _ in search.sizes_and_dates(path))
    streams = _read(bag, job, staged, pseudonyms, stack)
    _write(path, streams, staged, job, pseudonyms, report)
    declared = bag.declared()
    for stream, (topic, entry) in zip(streams, report.streams.items(), strict=True):
        entry.declared = declared[stream.channel] if declared else None
        report.findings += (f"{topic}: {finding}" for finding in dict.fromkeys(stream.findings))
    report.findings += findings.of_bag(report)
    if not bag.damage and any(declared[stream.channel] > len(stream) for stream in streams):
        bag.damage.append("it holds fewer messages than it declares")
    report.error, report.left_out = "; ".join(bag.damage), dict(bag.contents.records)
    if not any(map(len, streams)):
        report.status, report.error = "broken", report.error or "it holds no messages"
        return report
    if not any(stream.has_data for stream in filter(len, streams)):
        report.findings.append("Only times are written: all its data is left out. The report says how to keep it.")
    _note_settings(streams, job.settings, pseudonyms, report)
    report.pseudonyms = sorted(pseudonyms.kinds)
    report.content = pseudonyms.digest(str(sorted(stream.checksum for stream in filter(len, streams))))
    report.status = "damaged" if report.error else "findings" if report.findings else "clean"
    stem = search.stem(Path(report.path)).removesuffix(f"-{job.suffix(path)}")
    report.name = f"{_slug(stem)}-{job.suffix(path)}"
    return report


def clean_bag(job: CleanJob, path: Path) -> BagReport:
    """Publishes the bag's folder by one rename. What is wrong with the bag is in the report, and is never raised."""
    cv2.setNumThreads(1)
    pseudonyms = job.pseudonymiser()
    with ExitStack() as stack, np.errstate(all="ignore"):
        gc.freeze()  # reading makes many objects, and each collection would go through all that was imported
        stack.callback(gc.unfreeze)
        private = Path(tempfile.mkdtemp(dir=job.out / STAGING_FOLDER))
        stack.callback(shutil.rmtree, private, ignore_errors=True)
        (staged := private / "bag").mkdir()
        (staged / "media").mkdir()
        try:
            report = _clean(path, staged, job, pseudonyms, stack)
        except BagError as error:
            return job.broken(path, str(error))
        except (InputError, OSError):  # our settings or our disk: the next bag would fail too
            raise
        except Exception as error:  # its text may quote the bag
            place = traceback.extract_tb(error.__traceback__)[-1]
            return job.broken(path, f"unexpected {type(error).__name__} in {place.name}")
        if report.name:
            (staged / BAG_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(report)))
            # Spark may run a task twice, with the same result, so it does not matter whose copy wins.
            files.move_into_place(staged, job.out / BAGS_FOLDER / report.name)
        report.original_names = pseudonyms.original_names
        return report
