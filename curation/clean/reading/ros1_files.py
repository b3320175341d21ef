"""Reads a ROS 1 bag of version 2.0 in the order it was written. A damaged chunk costs only its own messages.

The reader of rosbags needs a whole index and sorts by it. That hides reordering, refuses the recording that a power cut
ended, and takes memory by the message.
"""

import bz2
import os
import struct
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import IO, Any

import lz4.frame

from curation.clean.reading.channels import MAX_CHUNK_BYTES, BagContents, BagError, Channel, Message
from routestore.display.text import count

MAGIC = b"#ROSBAG V2.0\n"
_MESSAGE, _CHUNK, _CHUNK_INFO, _CONNECTION = b"\x02", b"\x05", b"\x06", b"\x07"
_UNPACKERS: dict[bytes, Any] = {b"bz2": bz2.BZ2Decompressor, b"lz4": lz4.frame.LZ4FrameDecompressor}
_Fields = dict[bytes, bytes]


def _number(data: bytes) -> int:
    return int.from_bytes(data, "little")


def _fields(data: bytes) -> _Fields:
    found, end = {}, 0
    while end < len(data):
        start = end + 4
        end = start + _number(data[end:start])
        name, value = data[start:end].split(b"=", 1)
        found[name] = value
    return found


def _block(source: IO[bytes], end: int) -> bytes:
    size = _number(source.read(4))
    if source.tell() + size > end:
        raise ValueError("a record is too long")
    return source.read(size)


class _Ros1Reader:
    def __init__(self, contents: BagContents) -> None:
        self._contents = contents
        self._channels: dict[bytes, Channel] = {}
        self.chunk_starts: list[int] = []
        self.lost = 0  # chunks

    def records(self, source: IO[bytes], end: int) -> Iterator[Message]:
        while source.tell() < end:
            header = _fields(_block(source, end))
            kind = header[b"op"]
            if kind == _CHUNK and header[b"compression"] == b"none":  # its records just follow
                source.seek(4, os.SEEK_CUR)
                continue
            data = _block(source, end)
            if kind == _MESSAGE:
                seconds, nanoseconds = struct.unpack("<II", header[b"time"])
                yield self._channels[header[b"conn"]], seconds * 10**9 + nanoseconds, data
            elif kind == _CHUNK:
                try:
                    chunk = _UNPACKERS[header[b"compression"]]().decompress(data, MAX_CHUNK_BYTES)
                    yield from self.records(BytesIO(chunk), _number(header[b"size"]))
                except Exception:  # each library that unpacks has its own errors
                    self.lost += 1
            elif kind == _CONNECTION:
                about = _fields(data)
                self._channels[header[b"conn"]] = self._contents.channel(
                    header[b"topic"].decode(), about[b"type"].decode(), about[b"message_definition"], "ros1"
                )
            elif kind == _CHUNK_INFO:
                self.chunk_starts.append(_number(header[b"chunk_pos"]))
                for key, messages in struct.iter_unpack("<4sI", data):
                    self._contents.counts[self._channels[key]] += messages


def messages(file: IO[bytes], contents: BagContents) -> Iterator[Message]:
    reader, size = _Ros1Reader(contents), file.seek(0, os.SEEK_END)
    file.seek(len(MAGIC))
    try:
        header = _fields(_block(file, size))
        _block(file, size)
        index_start, chunks = _number(header[b"index_pos"]), _number(header[b"chunk_count"])
    except (ValueError, KeyError) as error:
        raise BagError("is truncated or corrupt: its header cannot be read") from error
    if header.get(b"encryptor"):
        raise BagError("is encrypted. Decrypt it with `rosbag decrypt`")
    start, end = file.tell(), size
    if start <= index_start <= size:
        end = file.seek(index_start)
        with suppress(ValueError, KeyError, struct.error):  # the count of chunks below reports it
            list(reader.records(file, size))
    indexed = index_start > 0 and len(reader.chunk_starts) == chunks
    starts = sorted({start, *(each for each in reader.chunk_starts if start < each < end)})
    for first, last in zip(starts, [*starts[1:], end], strict=True):
        file.seek(first)
        try:
            yield from reader.records(file, last)
        except (ValueError, KeyError, struct.error):
            reader.lost += 1
    if not indexed:
        raise BagError("is truncated, or was never closed: its index is missing")
    if reader.lost:
        raise BagError(f"is corrupt: {count(reader.lost, 'chunk')} of it cannot be read")
