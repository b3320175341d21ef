"""Cleans one bag. A process pool and Spark both run `clean_bag`, and nothing else."""

import re
import shutil
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import msgspec
import numpy as np

from curation.clean import audio, findings, motion, reader, timeline, withholding
from curation.clean.containers import BagError, Channel
from curation.clean.label_rules import rules_for
from curation.clean.pseudonyms import Scrubber
from curation.clean.results import BAG_FILE, BAGS_FOLDER, BagReport
from curation.clean.screening import screen_for
from curation.clean.settings import CleanSettings
from curation.clean.streams import Stream
from routestore import files
from routestore.errors import InputError

STAGING_FOLDER = "staging"
MAX_TOPICS = 5000
MAX_MESSAGES = 10_000_000  # at about 75 bytes each, a worker stays under 1 GiB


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

    for number, (channel, arrival_ns, data) in enumerate(bag.messages(), 1):
        if number > MAX_MESSAGES or (number % 4096 == 1 and bag.declared.total() > MAX_MESSAGES):
            raise BagError(f"it has over {MAX_MESSAGES:,} messages. Give its files one by one, or split it")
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
    rules = rules_for(job.settings.labels, job.fingerprint)
    shares = timeline.write(path, names, staged, job.settings, rules, scrub, report) if names else {}
    for stream in streams:
        declared = bag.declared[stream.channel.topic] if bag.declared else None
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
    unwritten = [(each.channel.topic, name) for each in streams for name in ("", *each.left_out)]
    report.dropped_by = [
        number
        for number, pattern in enumerate(job.settings.privacy.drop)
        if any(withholding.matches([pattern], topic, name) for topic, name in unwritten)
    ]
    report.pseudonyms = sorted(scrub.kinds)
    if not any(map(len, streams)):
        report.status, report.error = "broken", report.error or "it holds no messages"
    else:
        report.status = "damaged" if report.error else "findings" if report.findings else "clean"
        report.name = f"{_slug(Path(report.path).stem)}-{job.suffix(path)}"
    return report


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
        except BagError as error:
            return job.broken(path, str(error))
        except (InputError, OSError):  # our settings or our disk: the next bag would fare no better
            raise
        except Exception as error:  # its text may quote the bag
            place = traceback.extract_tb(error.__traceback__)[-1]
            return job.broken(path, f"unexpected {type(error).__name__} in {place.name}")
        if report.name:
            (staged / BAG_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(report)))
            # Spark may run a task twice, with the same result, so it does not matter whose copy wins.
            files.move_into_place(staged, job.out / BAGS_FOLDER / report.name)
        return report
