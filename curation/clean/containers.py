"""Walks one storage file in the order it was written, up to where it is damaged.

The high-level readers of rosbags need a whole index and sort by it. That hides reordering, refuses the recording that a
power cut ended, and for ROS 1 takes memory by the message. So this calls the layer below them.
"""

import os
import sqlite3
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, NamedTuple

from rosbags.interfaces import Connection
from rosbags.rosbag1 import reader as ros1
from rosbags.rosbag2 import storage_mcap as mcap

_MCAP = b"\x89MCAP0\r\n"


class BagError(Exception):
    """Says what is wrong with a file, in our own words: a library's may quote the bag."""


class Channel(NamedTuple):
    topic: str
    type: str
    definition: str  # empty if the file has none
    encoding: str  # "cdr" or "ros1", if it can be read


Message = tuple[Channel, int, bytes]  # with the recorder's time


class Contents:
    """What the files declare. It fills up while they are read."""

    def __init__(self) -> None:
        self.channels: dict[str, Channel] = {}
        self.counts: Counter[str] = Counter()

    def add(self, channel: Channel) -> Channel:
        self.channels.setdefault(channel.topic, channel)
        return channel


def _channel(connection: Connection) -> Channel:
    encoding = getattr(connection.ext, "serialization_format", "ros1")
    return Channel(connection.topic, connection.msgtype, connection.msgdef.data, encoding)


def _mcap(path: Path, contents: Contents) -> Iterator[Message]:
    reader, damage = mcap.McapReader(path), ""
    try:
        reader.open()
        for connection in reader.connections:
            contents.counts[connection.topic] += connection.msgcount
    except Exception:
        reader.bio = path.open("rb")
        reader.data_start, reader.data_end = len(_MCAP), reader.bio.seek(0, os.SEEK_END)
        reader.bio.seek(-len(_MCAP), os.SEEK_END)
        whole = reader.bio.read() == _MCAP
        damage = "has a damaged index, or is not a ROS 2 recording" if whole else "is truncated: its end is missing"
        with suppress(Exception):  # it notes the channels up to the damage
            reader.meta_scan()
    with closing(reader):
        channels = {connection.id: contents.add(_channel(connection)) for connection in reader.connections}
        try:
            for connection, time_ns, data in reader.messages_scan(reader.connections):
                yield channels[connection.id], time_ns, data
        except Exception:
            damage = damage or "is corrupt: one of its chunks cannot be read"
    if damage:
        raise BagError(damage)


def _sqlite(path: Path, contents: Contents) -> Iterator[Message]:
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
            database.execute("PRAGMA writable_schema = ON")  # makes it read a file that is shorter than it says
            definitions: dict[str, str] = {}
            with suppress(sqlite3.DatabaseError):  # before Iron there is no such table
                definitions |= database.execute(
                    "SELECT topic_type, encoded_message_definition FROM message_definitions"
                )
            topics = database.execute("SELECT id, name, type, serialization_format FROM topics")
            channels = {
                key: contents.add(Channel(topic, kind, definitions.get(kind, ""), encoding))
                for key, topic, kind, encoding in topics
            }
            for key, time_ns, data in database.execute("SELECT topic_id, timestamp, data FROM messages ORDER BY id"):
                yield channels[key], int(time_ns), bytes(data)
    except (sqlite3.Error, KeyError, TypeError, ValueError) as error:
        raise BagError("is truncated or corrupt, or is an SQLite database and no bag") from error
    with path.open("rb") as file:
        head = file.read(32)
    if path.stat().st_size < int.from_bytes(head[16:18], "big") * int.from_bytes(head[28:32], "big"):
        raise BagError("is truncated: it is shorter than its header says")
    log = path.with_name(f"{path.name}-wal")
    if log.exists() and log.stat().st_size:
        raise BagError("was not closed: its last messages are in the -wal file. Open a copy of both once with sqlite3")


def _ros1(path: Path, contents: Contents) -> Iterator[Message]:
    parser, record = ros1.Reader(path), ros1.RecordType
    channels: dict[int, Channel] = {}
    chunks_left = -1

    def walk(source: BinaryIO, end: int) -> Iterator[Message]:
        nonlocal chunks_left
        while (start := source.tell()) < end:
            header = ros1.Header.read(source)
            kind = header.get_uint8("op")
            if kind == record.MSGDATA:
                data = ros1.read_bytes(source, ros1.read_uint32(source))
                yield channels[header.get_uint32("conn")], header.get_time("time"), data
            elif kind == record.CHUNK:
                size = ros1.read_uint32(source)
                if (compression := header.get_string("compression")) != "none":  # otherwise its records just follow
                    chunk = ros1.decompressors[compression](ros1.read_bytes(source, size))
                    yield from walk(BytesIO(chunk), len(chunk))
            elif kind == record.CONNECTION:
                source.seek(start)
                parser.bio = source
                connection = parser.read_connection()
                channels[connection.id] = contents.add(_channel(connection))
            elif kind == record.CHUNK_INFO:
                source.seek(start)
                parser.bio = source
                for key, messages in parser.read_chunk_info().connection_counts.items():
                    contents.counts[channels[key].topic] += messages
                chunks_left -= 1
            else:
                if kind == record.BAGHEADER and header.get_uint64("index_pos"):
                    chunks_left = header.get_uint32("chunk_count")
                source.seek(ros1.read_uint32(source), os.SEEK_CUR)

    with path.open("rb") as file:
        file.readline()
        try:
            yield from walk(file, path.stat().st_size)
        except Exception as error:
            raise BagError("is truncated, corrupt or encrypted: one of its records cannot be read") from error
    if chunks_left:
        raise BagError("is truncated, or was never closed: its index is missing")


def messages(path: Path, contents: Contents) -> Iterator[Message]:
    """The format is told by the content. Raises BagError after the last message that can be read."""
    try:
        with path.open("rb") as file:
            head = file.read(16)
    except OSError as error:
        raise BagError(f"cannot be opened: {error.strerror}") from error
    for magic, read in ((_MCAP, _mcap), (b"SQLite format 3", _sqlite), (b"#ROSBAG V2.0\n", _ros1)):
        if head.startswith(magic):
            return read(path, contents)
    raise BagError("is no MCAP, SQLite or ROS 1 (version 2.0) bag" if head else "is empty")
