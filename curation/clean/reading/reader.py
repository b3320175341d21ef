"""Reads the files of one bag as a single series of messages."""

import os
import shutil
import sqlite3
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import IO

import zstandard

from curation.clean.reading import mcap_files, ros1_files, search, sqlite_files
from curation.clean.reading.channels import BagContents, BagError, Channel, Message

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_SQLITE_JOURNAL_MODE = 18  # the place in the file of two bytes that are 2 for a write-ahead log, and else 1


def _unpacked(packed: IO[bytes], stack: ExitStack) -> tuple[IO[bytes], sqlite3.Connection]:
    """Unpacks into a temporary file that is unlinked before it is written, so that a killed job leaves no copy.

    SQLite opens files only by name, so the connection is made first, in case the copy turns out to be a database.
    """
    descriptor, name = tempfile.mkstemp(prefix="routewarden-")
    copy = stack.enter_context(open(descriptor, "w+b"))  # noqa: SIM115
    try:
        database = stack.enter_context(closing(sqlite3.connect(f"{Path(name).as_uri()}?mode=ro&nolock=1", uri=True)))
    finally:
        os.unlink(name)
    with suppress(zstandard.ZstdError):  # the format's reader finds the copy truncated
        shutil.copyfileobj(zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True), copy)
    copy.flush()
    if os.pread(descriptor, len(sqlite_files.MAGIC), 0) == sqlite_files.MAGIC:
        os.pwrite(descriptor, b"\1\1", _SQLITE_JOURNAL_MODE)
    return copy, database


def _messages(path: Path, contents: BagContents) -> Iterator[Message]:
    """The format is told by the content. Raises BagError after the last message that can be read."""
    with ExitStack() as stack:
        try:
            file: IO[bytes] = stack.enter_context(path.open("rb"))
        except OSError as error:
            raise BagError(f"cannot be opened: {error.strerror}") from error
        database = None
        if os.pread(file.fileno(), len(ZSTD_MAGIC), 0) == ZSTD_MAGIC:
            file, database = _unpacked(file, stack)
        head = os.pread(file.fileno(), 16, 0)
        if head.startswith(mcap_files.MAGIC):
            yield from mcap_files.messages(file, contents)
        elif head.startswith(ros1_files.MAGIC):
            yield from ros1_files.messages(file, contents)
        elif head.startswith(sqlite_files.MAGIC):
            uri = f"{path.as_uri()}?immutable=1"
            database = database or stack.enter_context(closing(sqlite3.connect(uri, uri=True)))
            yield from sqlite_files.messages(file, database, contents)
            log = path.with_name(f"{path.name}-wal")
            if log.exists() and log.stat().st_size:
                raise BagError(
                    "was not closed: its last messages are in the -wal file. Open a copy of both once with sqlite3"
                )
        elif database:
            raise BagError("cannot be unpacked to a bag: it is truncated or corrupt")
        else:
            raise BagError("is no MCAP, SQLite or ROS 1 (version 2.0) bag" if head else "is empty")


class BagReader:
    """`contents`, `declared` and `damage` are complete once `messages` has run out."""

    def __init__(self, path: Path, name_of: Callable[[Path], str]) -> None:
        """`name_of` gives what a file may be called in a report."""
        self.contents = BagContents()
        self.damage: list[str] = []
        self._path, self._name_of = path, name_of
        folder = search.described(path)
        self._listed = folder.metadata.topics_with_message_count if folder and folder.metadata else []
        if folder and not folder.metadata:
            self.damage.append(f"{search.METADATA_FILE} cannot be read")

    def declared(self) -> Counter[Channel]:
        """Messages as metadata.yaml has them, or else the files."""
        found: Counter[Channel] = Counter()
        for entry in self._listed:
            topic = entry.topic_metadata
            known = self.contents.channels.get((topic.name, topic.type))
            found[known or self.contents.channel(topic.name, topic.type, b"", "cdr")] += entry.message_count
        return found or self.contents.counts

    def messages(self) -> Iterator[Message]:
        paths = search.files_of(self._path)
        if not paths:
            self.damage.append("the folder holds no .mcap, .db3 or .bag file, or cannot be read")
        for number, path in enumerate(paths, 1):
            try:
                yield from _messages(path, self.contents)
            except BagError as error:
                place = f"file {number} of {len(paths)}: " if len(paths) > 1 else ""
                self.damage.append(f"{place}{self._name_of(path)} {error}")
