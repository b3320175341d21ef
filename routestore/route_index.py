"""What a reader needs to know of each route that is fit to train on, so that it need not open the route's files.

An index is only a cache. A line counts while its checksum is right and its route's files have the same stamp.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from routestore import files, manifest
from routestore.frames import folders, names
from routestore.frames.rig import Rig
from routestore.frames.streams import MEASUREMENTS
from routestore.layout import Layout
from routestore.records import RECORD_FILE, RESULTS_FILE, RouteRecord, lead_in_with, read_record, scenarios_with
from routestore.routes import Split

FORMAT = 1


class ScenarioSpan(Struct, frozen=True, array_like=True, gc=False):
    type: str
    family: str
    first_frame: int
    last_frame: int


class RouteEntry(Struct, frozen=True, array_like=True, gc=False):
    """A route of a dataset."""

    place: str  # its folder, relative to the dataset's
    split: Split
    town: str
    frames: int
    frame_s: float
    scenarios: tuple[ScenarioSpan, ...]  # those that happened
    lead_in_frames: int = 0  # of a recovery: its first frames, which the expert did not drive

    @property
    def name(self) -> str:
        return self.place.rpartition("/")[2]


class Stamp(Struct, frozen=True, array_like=True, gc=False):
    """The sizes and times of a route's result and record. A move keeps them, and so does a copy that keeps times."""

    result_bytes: int
    result_ns: int
    record_bytes: int
    record_ns: int


class IndexLine(Struct, frozen=True, array_like=True, gc=False):
    entry: RouteEntry
    stamp: Stamp
    format: int = FORMAT
    gate: int = manifest.GATE  # later checks may refuse a route that these have passed


_decoder = msgspec.json.Decoder(IndexLine)


def entry_of(folder: Path, place: str, record: RouteRecord | None, rig: Rig) -> RouteEntry:
    frames = record.drive.frames if record and record.drive.frames else folders.count_frames(folder)
    scenarios = scenarios_with(record, folder)
    spans = tuple(ScenarioSpan(each.type, each.family, *each.span) for each in scenarios if each.span)
    town = names.town_with(record, folder)
    return RouteEntry(place, names.split_of(folder), town, frames, rig.frame_s, spans, lead_in_with(record, folder))


def stamp_of(folder: str) -> Stamp | None:
    """Without a record, the frames are counted, so their folder stands in for it. None if a file is missing."""
    try:
        result = os.stat(f"{folder}/{RESULTS_FILE}")
        try:
            record = os.stat(f"{folder}/{RECORD_FILE}")
        except FileNotFoundError:
            record = os.stat(f"{folder}/{MEASUREMENTS.name}")
    except OSError:
        return None
    return Stamp(result.st_size, result.st_mtime_ns, record.st_size, record.st_mtime_ns)


def encode(lines: Iterable[IndexLine]) -> bytes:
    """Each begins with a line break, so a torn one cannot spoil the next."""
    return b"".join(b"\n" + files.with_checksum(msgspec.json.encode(line), b" ") for line in lines)


def read(path: Path) -> Iterator[IndexLine]:
    """Leaves out whatever is missing, damaged or of another version."""
    stored = b""
    with suppress(OSError):
        stored = files.content(path)
    for text in stored.split(b"\n"):
        try:
            line = _decoder.decode(files.checked(text, b" ") or b"")
        except msgspec.DecodeError:
            continue
        if line.format == FORMAT and line.gate == manifest.GATE:
            yield line


def add(route: Path, task: int | None = None) -> None:
    """For a route that has just been accepted into data/. A failure only costs readers some time."""
    if stamp := stamp_of(str(route)):
        layout, record = Layout(route.parents[names.ROUTE_DEPTH + 1], task), read_record(route)
        entry = entry_of(route, str(route.relative_to(layout.root)), record, folders.rig_with(record, route))
        with suppress(OSError, UnicodeEncodeError):
            layout.state.mkdir(exist_ok=True)
            files.move_away_unless_file(layout.route_index)
            with layout.route_index.open("ab") as file:
                file.write(encode([IndexLine(entry, stamp)]))
