"""The journal of attempts: one append-only file of JSON lines for each writer.

The directory tree says which routes are done. The journal adds what the tree cannot: attempts, causes and times.

The files are merged by time. If the clock has stepped back, a new entry also gets an `order`. That sorts it after
every entry that its writer has seen.
"""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate
from operator import itemgetter
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from routestore import dataset_guard, files
from routestore.layout import TASK_PREFIX, Layout

Outcome = Literal["accepted", "rejected", "broken", "crashed", "unplannable", "interrupted"]


class _Ordered(Struct, kw_only=True, gc=False):
    order: float = 0.0  # the time to sort by, where that is not `time`


class _Entry(_Ordered, tag_field="is", tag=str.lower, omit_defaults=True, gc=False):
    time: float  # seconds since the epoch


class Started(_Entry, gc=False):
    route: str
    attempt: int


class Ended(_Entry, gc=False):
    route: str
    attempt: int
    outcome: Outcome
    charged: bool = False  # whether it used up one of the route's attempts
    reason: str = ""
    message: str = ""
    frames: int = 0
    hazards: list[str] | None = None  # the families of the scenarios that played
    played: list[str] | None = None  # their types
    not_staged: list[str] | None = None  # the types of those that did not
    no_room: dict[str, list[str]] | None = None  # by town, the types that fit nowhere in it; only when that is news

    @property
    def cause(self) -> str:
        """The word under which reports count a lost attempt."""
        return self.reason or self.outcome


class Requeued(_Entry, gc=False):
    """The route gets all its attempts back."""

    route: str


class Restarted(_Entry, gc=False):
    slot: int
    cause: str
    task: int | None = None


Entry = Started | Ended | Requeued | Restarted
_decoder: msgspec.json.Decoder[Entry] = msgspec.json.Decoder(Entry)
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_TAIL_BYTES = 1 << 13
_read_up_to: dict[Path, float] = {}  # by dataset: the sort key of the last entry that this process has read


def _sort_key(entry: Entry) -> float:
    return entry.order or entry.time


def _last_sort_key(path: Path) -> float:
    if not path.is_file():
        return 0.0
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        return max(map(_sort_key, parse(file.read())), default=0.0)
    return 0.0


def _in_order(path: Path, entries: Iterable[Entry]) -> Iterator[Entry]:
    state = path.parent.parent if path.parent.name.startswith(TASK_PREFIX) else path.parent
    layout = Layout(state.parent)
    # A daemon has read all journals at its start, and since then only `retry` has written about its routes.
    by_daemon = path.name == layout.journal.name and layout.root in _read_up_to
    others = [path, layout.retries] if by_daemon else layout.all_journals()
    last = max([_read_up_to.get(layout.root, 0.0), *map(_last_sort_key, others)])
    for entry in entries:
        last = max(entry.time, math.nextafter(last, math.inf))
        yield entry if last == entry.time else msgspec.structs.replace(entry, order=last)


def append(path: Path, *entries: Entry, durable: bool = True) -> None:
    dataset_guard.check(path)
    lines = msgspec.json.Encoder().encode_lines(list(_in_order(path, entries)))
    path.parent.mkdir(exist_ok=True)
    files.move_away_unless_file(path)
    with path.open("a+b", buffering=0) as file:
        size = file.tell()
        torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
        data = memoryview((b"\n" if torn else b"") + lines)
        while data:
            data = data[file.write(data) :]
        if durable:
            os.fdatasync(file.fileno())


def _whole_lines(data: bytes) -> Iterator[Entry]:
    for line in data.splitlines():
        with suppress(*_UNREADABLE):
            yield _decoder.decode(line)


def parse(data: bytes) -> list[Entry]:
    """A line torn by a crash or a full disk is skipped."""
    try:
        return _decoder.decode_lines(data)
    except _UNREADABLE:
        return list(_whole_lines(data))


def read(layout: Layout) -> list[Entry]:
    """Every writer's entries, oldest first."""
    placed: list[tuple[float, Entry]] = []
    for path in layout.all_journals():
        entries = parse(path.read_bytes())
        placed += zip(accumulate(map(_sort_key, entries), max), entries, strict=True)  # a file keeps its own order
    placed.sort(key=itemgetter(0))
    _read_up_to[layout.root] = placed[-1][0] if placed else 0.0
    return [entry for _, entry in placed]
