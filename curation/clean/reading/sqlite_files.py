"""Reads the SQLite file of a ROS 2 bag in the order it was written. A damaged page costs only the messages near it."""

import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import IO

from curation.clean.reading.channels import BagContents, BagError, Channel, Message

MAGIC = b"SQLite format 3"
_MAX_SKIP = 1 << 32  # in rows


def _rows(database: sqlite3.Connection, channels: Mapping[int, Channel]) -> Iterator[Message]:
    """After a fault it skips rows, a quarter more each time, until it can read again."""
    query = "SELECT id, topic_id, timestamp, data FROM messages WHERE id > ? ORDER BY id"
    last, skip, damaged = -1, 0, False
    while skip < _MAX_SKIP:
        try:
            for row, key, time_ns, data in database.execute(query, (last + skip,)):
                if row <= last:  # a damaged page can point back to earlier rows, which would loop
                    raise sqlite3.DatabaseError
                last, skip = row, 0
                if key in channels and isinstance(time_ns, int) and isinstance(data, bytes):
                    yield channels[key], time_ns, data
                else:
                    damaged = True
            break
        except sqlite3.DatabaseError:
            damaged = True
            skip += 1 + skip // 4
    if damaged:
        raise BagError("is truncated or corrupt: some of its messages cannot be read")


def messages(file: IO[bytes], database: sqlite3.Connection, contents: BagContents) -> Iterator[Message]:
    definitions: dict[str, bytes] = {}
    try:
        database.execute("PRAGMA writable_schema = ON")  # makes it read a file that is shorter than it says
        with suppress(sqlite3.DatabaseError):  # before Iron there is no such table
            query = "SELECT topic_type, CAST(encoded_message_definition AS BLOB) FROM message_definitions"
            definitions |= database.execute(query)
        topics = database.execute("SELECT id, name, type, serialization_format FROM topics")
        channels = {
            key: contents.channel(topic, kind, definitions.get(kind, b""), encoding)
            for key, topic, kind, encoding in topics
        }
    except (sqlite3.Error, TypeError, ValueError) as error:
        raise BagError("is truncated or corrupt, or is an SQLite database and no bag") from error
    yield from _rows(database, channels)
    file.seek(0)
    head = file.read(32)
    if file.seek(0, os.SEEK_END) < int.from_bytes(head[16:18], "big") * int.from_bytes(head[28:32], "big"):
        raise BagError("is truncated: it is shorter than its header says")
