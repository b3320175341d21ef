"""One topic: takes its messages as they are read, and afterwards writes them as a table."""

import re
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute  # loaded on first use otherwise, by each worker anew
import pyarrow.parquet as pq
from xxhash import xxh3_64_intdigest

from curation.clean import clocks, continuity, message_types, withholding
from curation.clean.clocks import Values
from curation.clean.columns import KEY_END, Spool, columns_of
from curation.clean.containers import BagError, Channel
from curation.clean.continuity import Times
from curation.clean.pictures import Camera
from curation.clean.pseudonyms import Scrubber
from curation.clean.results import SENSORS, Clock, Kind
from curation.clean.scans import Lidar
from curation.clean.screening import Screen
from curation.clean.settings import CleanSettings

_HASHED_BYTES = 1 << 13  # of a picture or scan, whose stamp is in them
_GROUP_BYTES = 8 << 20
_PAYLOAD = ("data", "ranges", "intensities", "fields")
_OWN_COLUMNS = ("time_ns", "arrival_ns", "duplicate", "out_of_order", "valid", "row", "delta_ns")
_SHARED = ("TFMessage", "tfMessage", "Log", "DiagnosticArray", "ParameterEvent", "Marker", "MarkerArray", "Clock")


def column_name(field: str, scrub: Scrubber) -> str:
    return f"message.{field}" if field in _OWN_COLUMNS else scrub.name(field)


class Stream:
    """Call `add` for each message, then `finish`. Only times and row numbers stay in memory."""

    def __init__(self, channel: Channel, media: Path, settings: CleanSettings, screen: Screen) -> None:
        self.channel, self.media_folder, self._settings = channel, media, settings
        self.kind: Kind = message_types.kind_of(channel)
        self.error = ""
        self.left_out: dict[str, str] = {}
        self.media: Camera | Lidar | None = None
        self.clock: Clock | None = None
        self.lost: list[tuple[int, int, float]] = []
        self.unreadable = array("q")
        self._arrivals, self._stamps, self._digests, self._sources = array("q"), array("q"), array("q"), array("b")
        self._frames: dict[str, int] = {}
        self._decode: Any = None
        self._stamp_in = ""
        columns = []
        try:
            store = message_types.store_for(channel, settings.definitions)
            columns = columns_of(store, channel.type)
            self._decode = store.deserialize_ros1 if channel.encoding == "ros1" else store.deserialize_cdr
        except (BagError, ValueError, RecursionError) as error:
            self.kind = "unknown"
            self.error = (
                str(error) if isinstance(error, BagError) else f"the type {channel.type} is too large to flatten"
            )
        names = {column.name for column in columns if not pa.types.is_list(column.type)}
        self._stamp_in = "header" if {"header.stamp", "header.frame_id"} <= names else "stamp" * ("stamp" in names)
        if self.kind in ("camera", "lidar"):
            columns = [column for column in columns if column.name.partition(".")[0] not in _PAYLOAD]
            if withholding.matches(settings.privacy.drop, channel.topic, "data"):
                self.left_out["data"] = withholding.DROPPED
            else:
                self.media = (
                    Camera(channel.topic, media, settings, screen) if self.kind == "camera" else Lidar(media, settings)
                )
        for column in columns:
            if reason := withholding.by_name(channel, self.kind, column, settings.privacy):
                self.left_out[column.name] = reason
        kept = [column for column in columns if column.name not in self.left_out]
        self.spool = Spool(kept, self.media.columns if self.media else ())

    def add(self, arrival_ns: int, data: bytes, channel: Channel) -> None:
        view, stamp_ns, frame = memoryview(data), 0, 0
        row = len(self._arrivals)
        try:
            message = self._decode(view, channel.type) if self._decode else None
        except Exception:  # generated code raises whatever the bytes lead to
            message = None
        if message is None or channel.type != self.channel.type:
            self.unreadable.append(row)
        else:
            if self._stamp_in == "header":
                stamp, name = message.header.stamp, message.header.frame_id
                stamp_ns = stamp.sec * 1_000_000_000 + stamp.nanosec
                frame = self._frames.setdefault(name, len(self._frames)) if len(self._frames) < 64 else 0
            elif self._stamp_in:
                stamp_ns = getattr(message.stamp, "sec", 0) * 1_000_000_000 + getattr(message.stamp, "nanosec", 0)
            if self.media:  # its payload does not go to the spool
                self.spool.add(message, 256, self.media.add(message, stamp_ns or arrival_ns, row))
            else:
                self.spool.add(message, len(data))
        start = 4 if stamp_ns and channel.encoding == "ros1" else 0  # one that is sent again gets a new header.seq
        digest = xxh3_64_intdigest(view[start : _HASHED_BYTES if stamp_ns and self.media else None]) >> 1
        self._arrivals.append(arrival_ns & (2**63 - 1))
        self._stamps.append(stamp_ns)
        self._digests.append(digest)
        self._sources.append(frame)

    def __len__(self) -> int:
        return len(self._arrivals)

    @property
    def sensor(self) -> bool:
        return self.kind in SENSORS

    def finish(self) -> None:
        """Examines the times and the values. Needs at least one message."""
        self.spool.finish()
        self.arrivals: Times = np.asarray(self._arrivals)
        facts = map(np.asarray, (self._stamps, self._digests, self._sources))
        shared = self.channel.type.rpartition("/")[2] in _SHARED
        self.timing = timing = continuity.examine(self.arrivals, *facts, sensor=self.sensor, shared=shared)
        del facts, self._stamps, self._digests, self._sources
        self.readable = np.delete(np.arange(len(self), dtype=np.int32), np.asarray(self.unreadable))
        # Rows of the spool in the order of time, one for each instant.
        self.order = np.flatnonzero(~timing.duplicate[self.readable]).astype(np.int32)
        self.order = self.order[np.argsort(timing.times[self.readable[self.order]], kind="stable")]
        self.order = self.order[continuity.firsts(timing.times[self.readable[self.order]])]
        known = next((each for each in self._settings.clocks.known if each.topic == self.channel.topic), None)
        rows = self.readable[self.order]
        rows = rows[~timing.bad_stamp[rows]]
        if timing.stamped and len(rows) and (known or self.sensor or timing.period_ns or len(rows) >= 25):
            self.clock, self.lost = clocks.fit(timing.times[rows], self.arrivals[rows], known, self._settings.clocks)
        duration_s = float(np.ptp(self.arrivals)) / 1e9
        self.left_out |= withholding.by_value(self.channel, self.kind, self.spool, duration_s, self._settings.privacy)

    def times(self) -> Times:
        """On the recorder's clock, rising: those of the rows in `order`."""
        return clocks.corrected(self.timing.times[self.readable[self.order]], self.clock)

    def numbers(self, name: str) -> Values:
        """One for each of `times`."""
        return self.spool.numbers(name)[self.order]

    def public(self) -> list[str]:
        """The columns that may be written."""
        return [column.name for column in self.spool.columns if column.name not in self.left_out]

    def _texts(self) -> list[str]:
        texts = (column for column in self.spool.columns if column.item == pa.string() and column.owner)
        return [column.name for column in texts if column.name not in self.left_out]

    def scrubbed(self, name: str, values: Any, scrub: Scrubber) -> Any:
        if name not in self._texts():
            return values
        if pa.types.is_list(values.type):
            return pa.ListArray.from_arrays(values.offsets, self.scrubbed(name, values.values, scrub))
        field = re.sub(r"(^|\.)(data|text)$", "", name).rpartition(".")[2] or self.channel.topic.rpartition("/")[2]
        coded = values.dictionary_encode()
        keyed = (text.rpartition(KEY_END) for text in coded.dictionary.to_pylist())
        return pa.array([scrub.text(text, key or field) for key, _, text in keyed], pa.string()).take(coded.indices)

    def learn(self, scrub: Scrubber) -> None:
        """Shows the scrubber all text before any is written."""
        names = self._texts()
        for batch in self.spool.batches(names):
            for name in names:
                self.scrubbed(name, batch.column(name), scrub)

    def _groups(self) -> Iterator[Any]:
        pending, size = [], 0
        for batch in self.spool.batches(self.public()):
            pending.append(batch)
            if (size := size + batch.nbytes) > _GROUP_BYTES:
                yield pa.Table.from_batches(pending)
                pending, size = [], 0
        if pending:
            yield pa.Table.from_batches(pending)
        elif not self.public():
            yield None

    def write(self, path: Path, scrub: Scrubber) -> None:
        """Every readable message in the order of the file. Duplicates and late ones are marked, not deleted."""
        start, writer, timing = 0, None, self.timing
        for group in self._groups():
            rows = self.readable[start : start + len(group)] if group else self.readable
            start += len(rows)
            columns = {
                "time_ns": clocks.corrected(timing.times[rows], self.clock),
                "arrival_ns": self.arrivals[rows],
                "duplicate": timing.duplicate[rows],
                "out_of_order": timing.out_of_order[rows],
            }
            for name in group.column_names if group else ():
                columns[column_name(name, scrub)] = self.scrubbed(name, group.column(name).combine_chunks(), scrub)
            table = pa.table(columns)
            path.parent.mkdir(exist_ok=True)
            writer = writer or pq.ParquetWriter(path, table.schema, compression="zstd", use_dictionary=False)
            writer.write_table(table)
        if writer:
            writer.close()
