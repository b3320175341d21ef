"""One topic: takes its messages as they are read, and holds their times and fields until they are written."""

from array import array
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from curation.clean import clocks, continuity, known_types
from curation.clean.clocks import Values
from curation.clean.columns import Column, Spool, columns_of
from curation.clean.continuity import Times
from curation.clean.label_rules import holds_labels
from curation.clean.media import MediaWriter
from curation.clean.pictures import PictureWriter
from curation.clean.privacy import allow_list, ouster
from curation.clean.privacy.allow_list import FieldPolicy
from curation.clean.privacy.screening import PictureScreener
from curation.clean.reading.channels import BagError, Channel, Payload
from curation.clean.reading.decoders import OTHER_KEYS, decoder_for
from curation.clean.results import SENSORS, ClockFit, Kind
from curation.clean.scans import ScanWriter
from curation.clean.settings import CleanSettings

_HASHED_BYTES = 1 << 13  # of a picture or scan, whose stamp is in them
_MAX_SOURCES = 64
_STAMPS = ("header.stamp", "stamp", "timestamp")


class TopicStream:
    """Call `add` for each message, then `finish`. Only times and row numbers stay in memory."""

    def __init__(
        self, channel: Channel, media: Path, settings: CleanSettings, screen: PictureScreener, policy: FieldPolicy
    ) -> None:
        self.channel, self.media_folder, self.policy, self._settings = channel, media, policy, settings
        self.kind: Kind = known_types.kind_of(channel)
        self.shared = known_types.is_shared(channel)
        self.poses = policy.known.poses if policy.known else None
        self.error = ""
        self.left_out: dict[str, str] = {}  # reasons by field
        self.changed: dict[str, set[str]] = {}  # fields, by what was done to them
        self.computed: dict[str, Any] = {}  # columns that are written in place of the spool's, or beside them
        self.findings: list[str] = []
        self.media: MediaWriter | None = None
        self.clock: ClockFit | None = None
        self.unsynced: list[tuple[int, int, float]] = []
        self.unreadable = array("q")
        self.frames: dict[tuple[str, str], int] = {}  # the number of each source, by its frame and child frame
        self._arrivals, self._stamps, self._digests, self._sources = array("q"), array("q"), array("q"), array("b")
        self._decode: Any = None
        self._stamp: Any = None
        self._has_header = self._has_child = False
        self.spool = Spool(self._apply_policy(self._columns(), screen))

    def _columns(self) -> list[Column]:
        try:
            decoder = decoder_for(self.channel, self._settings.definitions)
            columns = columns_of(decoder.fields)
        except (BagError, ValueError, RecursionError) as error:
            cause = error if isinstance(error, BagError) else "it has too many fields or levels"
            self.kind = "unknown"
            self.error = f"unknown type {self.policy.type}: {cause}. Its messages are counted and not written."
            return []
        self._decode = decoder.decode
        stamps = {column.name: column for column in columns if column.name in _STAMPS and column.type == pa.int64()}
        times = {field.name for field in decoder.fields if field.convert or field.type == pa.timestamp("ns")}
        if stamp := next((stamps[name] for name in _STAMPS if name in stamps and name in (_STAMPS[0], *times)), None):
            self._stamp = None if self.shared else stamp.getter
        self._has_child = any(column.name == "child_frame_id" and column.type == pa.string() for column in columns)
        self._has_header = not self.shared and any(
            column.name == "header.frame_id" and column.type == pa.string() for column in columns
        )
        return columns

    def _apply_policy(self, columns: list[Column], screen: PictureScreener) -> list[Column]:
        """Notes what is left out. Returns the columns to hold: those to write, and those that checks need."""
        known, topic = self.policy.known, self.channel.topic
        if known and known.payload and columns:
            columns = [column for column in columns if column.name.partition(".")[0] not in known.payload]
            if dropped := [field for field in dict.fromkeys((*known.payload, "data")) if self.policy.dropped(field)]:
                self.left_out[dropped[0]] = allow_list.DROPPED
            elif self.kind == "camera":
                self.media = PictureWriter(topic, self.media_folder, self._settings, screen)
            else:
                self.media = ScanWriter(topic, self.media_folder, self._settings, self.policy, known.payload[0])
        for column in columns:
            if reason := self.policy.reason(column):
                self.left_out[column.name] = reason
        if self._settings.privacy.pictures != "all" and self.kind != "audio":
            self.left_out = dict.fromkeys(known_types.pictures_in(columns), allow_list.UNSCREENED) | self.left_out
        signal = known and known.topic_words  # a GNSS receiver's twist is left out, and still gives the speed
        if self.poses or self.kind == "gnss" or signal or holds_labels(self.channel, self._settings.labels):
            return columns
        needed = (self._settings.speed, f"{topic}:{OTHER_KEYS}")
        return [each for each in columns if each.name not in self.left_out or f"{topic}:{each.name}" in needed]

    def add(self, arrival_ns: int, data: Payload) -> None:
        stamp_ns = source = 0
        row = len(self._arrivals)
        try:
            message = self._decode(data) if self._decode else None
        except Exception:  # generated code raises whatever the bytes lead to
            message = None
        if message is None:
            self.unreadable.append(row)
        else:
            if self._stamp:
                stamp_ns = self._stamp(message) or 0
            if self._has_header and len(self.frames) < _MAX_SOURCES:
                frames = message.header.frame_id or "", (message.child_frame_id or "") if self._has_child else ""
                source = self.frames.setdefault(frames, len(self.frames))
            if self.media:
                self.media.add(message, stamp_ns or arrival_ns, row)
            self.spool.add(message, 256 if self.media else len(data))
        if stamp_ns and self.media:
            data = data[:_HASHED_BYTES]
        if stamp_ns and self.channel.encoding == "ros1":  # one that is sent again gets a new header.seq
            data = data[4:]
        self._arrivals.append(arrival_ns & (2**63 - 1))
        self._digests.append(xxh3_64_intdigest(data) >> 1)
        if not self.shared:
            self._stamps.append(stamp_ns)
            self._sources.append(source)

    def __len__(self) -> int:
        return len(self._arrivals)

    @property
    def sensor(self) -> bool:
        return self.kind in SENSORS

    def _examine_times(self) -> None:
        self.arrivals: Times = np.asarray(self._arrivals)
        digests, stamps, sources = map(np.asarray, (self._digests, self._stamps, self._sources))
        del self._stamps, self._digests, self._sources
        self.checksum = int(digests.sum() ^ self.arrivals.sum())  # the same in any order and any container
        if self.shared:
            self.timing = continuity.examine_shared(self.arrivals, digests)
        else:
            self.timing = continuity.examine(self.arrivals, stamps, digests, sources, sensor=self.sensor)
        self.sources = sources if self.timing.several_sources and not self.media else None

    def finish(self) -> None:
        """Needs at least one message."""
        self.spool.finish()
        self._examine_times()
        timing = self.timing
        self.readable = np.delete(np.arange(len(self), dtype=np.int32), np.asarray(self.unreadable))
        # Rows of the spool in the order of time. Unless the topic has several sources, there is one for each instant.
        self.order = np.flatnonzero(~timing.duplicate[self.readable]).astype(np.int32)
        self.order = self.order[np.argsort(timing.times[self.readable[self.order]], kind="stable")]
        instants = continuity.differs_from_previous(timing.times[self.readable[self.order]])
        self.known_clock = next(
            (each for each in self._settings.clocks.known if each.topic == self.channel.topic), None
        )
        if timing.stamped:
            rows = self.readable[self.order[instants]]
            rows = rows[~timing.bad_stamp[rows]]
            if len(rows) and (self.known_clock or self.sensor or timing.period_ns or len(rows) >= 25):
                stamps, arrivals = timing.times[rows], self.arrivals[rows]
                self.clock, self.unsynced = clocks.fit(stamps, arrivals, self.known_clock, self._settings.clocks)
        if not self.shared and self.sources is None:
            self.order = self.order[instants]
        if self.media:
            self.media.finish()
            self.note_media(self.media)
        if isinstance(self.media, ScanWriter) and self.media.radar:
            self.kind = "radar"
        self._check_text_columns()

    def note_media(self, media: MediaWriter) -> None:
        self.computed |= media.columns(self.readable.tolist())
        self.left_out |= media.left_out

    def close(self) -> None:
        self.spool.close()
        if self.media:
            self.media.close()

    def _check_text_columns(self) -> None:
        """Two columns are judged by their content: a lidar's description, and what a JSON schema does not describe."""
        described = any(self.policy.treatment(column) == "calibration" for column in self.public())
        if described and len(self.order) and ouster.calibration(self.spool.array("data")[0].as_py()) is None:
            self.left_out["data"] = allow_list.TEXT
        from_json = self.channel.encoding == "json" and not self.error
        if from_json and all(batch.column(0).null_count == len(batch) for batch in self.spool.batches([OTHER_KEYS])):
            self.spool.columns = [column for column in self.spool.columns if column.name != OTHER_KEYS]
            self.left_out.pop(OTHER_KEYS, None)

    def note_change(self, what: str, fields: Iterable[str]) -> None:
        self.changed.setdefault(what, set()).update(fields)

    def times(self) -> Times:
        """On the recorder's clock, rising: those of the rows in `order`."""
        return clocks.corrected(self.timing.times[self.readable[self.order]], self.clock)

    def has(self, *names: str) -> bool:
        """Whether these are columns of numbers that checks may read. They need not be written."""
        withheld = (allow_list.DROPPED, allow_list.DEGREES)  # these must not reach the timeline either
        return self.spool.has(*names) and all(self.left_out.get(name) not in withheld for name in names)

    def recorded(self, name: str) -> Values:
        """As the bag has them, one for each of `times`. These are for checks: what is written is `published`."""
        return self.spool.numbers(name)[self.order]

    def published(self, name: str) -> Any:
        """One value for each readable message."""
        return self.computed[name] if name in self.computed else self.spool.array(name).combine_chunks()

    def numbers(self, name: str) -> Values:
        """As they are written, one for each of `times`."""
        if name not in self.computed:
            return self.recorded(name)
        return np.asarray(self.computed[name].cast(pa.float64()).to_numpy(zero_copy_only=False)[self.order])

    def public(self) -> list[Column]:
        """The message's columns that may be written."""
        return [column for column in self.spool.columns if column.name not in self.left_out]

    @property
    def has_data(self) -> bool:
        """Whether more than its times and its description is written."""
        if self.policy.known and self.policy.known.payload:
            return bool(self.media and self.media.counts["written"])
        about = ("header.", "stamp", "timestamp", "frame_id")
        known = self.policy.known is not None
        return any(not (known and column.name.startswith(about)) for column in self.public())
