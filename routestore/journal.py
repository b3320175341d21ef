"""The journal of attempts: one append-only file of JSON lines for each writer.

The directory tree says which routes are done. The journal adds what the tree cannot: attempts, causes and times.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from routestore.layout import Layout

Outcome = Literal["accepted", "rejected", "broken", "crashed", "unplannable", "interrupted"]


class _Entry(Struct, tag_field="is", tag=str.lower, omit_defaults=True, gc=False):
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
    hazards: list[str] | None = None
    not_staged: list[str] | None = None

    @property
    def cause(self) -> str:
        """The word that a lost attempt is counted by."""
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


def append(path: Path, *entries: Entry, durable: bool = True) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("a+b", buffering=0) as file:
        size = file.tell()
        torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
        data = memoryview((b"\n" if torn else b"") + msgspec.json.Encoder().encode_lines(entries))
        while data:
            data = data[file.write(data) :]
        if durable:
            os.fdatasync(file.fileno())


def _whole_lines(data: bytes) -> Iterator[Entry]:
    for line in data.splitlines():
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            yield _decoder.decode(line)


def parse(data: bytes) -> list[Entry]:
    """A line torn by a crash or a full disk is skipped."""
    try:
        return _decoder.decode_lines(data)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return list(_whole_lines(data))


def read(layout: Layout) -> list[Entry]:
    """Every writer's entries, oldest first."""
    paths = layout.all_journals()
    entries = [entry for path in paths for entry in parse(path.read_bytes())]
    if len(paths) > 1:
        entries.sort(key=lambda entry: entry.time)
    return entries
