"""Reads an MCAP file in the order it was written. A damaged chunk costs only its own messages.

The `mcap` library reads the summary, and parses, unpacks and checks the records. Its own message iterators stop at the
first fault, so the walk from record to record is done here.
"""

import os
import struct
import zlib
from bisect import bisect_right
from collections.abc import Iterator
from io import BytesIO
from typing import IO

from mcap import records
from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.reader import SeekingReader
from mcap.stream_reader import get_chunk_data_stream

from curation.clean.reading.channels import MAX_CHUNK_BYTES, BagContents, BagError, Channel, Message
from routestore.display.text import count

MAGIC = b"\x89MCAP0\r\n"
_RECORD = struct.Struct("<BQ")  # opcode, length
_MESSAGE = struct.Struct("<H4xQ8x")  # channel, time of logging
_MESSAGE_CODE = int(Opcode.MESSAGE)
_COPIED_BYTES = 1 << 16  # a smaller message is copied, since a view would keep its whole chunk in memory
_NO_MESSAGES = {int(Opcode.ATTACHMENT): "attachments", int(Opcode.METADATA): "metadata records"}


class _McapReader:
    def __init__(self, file: IO[bytes], contents: BagContents) -> None:
        self._file, self._contents = file, contents
        self._schemas: dict[int, records.Schema] = {}
        self._channels: dict[int, Channel] = {}
        self._unchunked = False
        self.lost = 0  # chunks, or records outside of chunks
        self.checksum_fails = False

    def _add(self, channel: records.Channel) -> None:
        schema = self._schemas.get(channel.schema_id)
        name, definition = (schema.name, schema.data) if schema else ("", b"")
        self._channels[channel.id] = self._contents.channel(channel.topic, name, definition, channel.message_encoding)

    def read_summary(self) -> list[int]:
        """Returns where the chunks start. A valid file need not have a summary."""
        self._file.seek(0)
        summary = SeekingReader(self._file).get_summary()
        if summary is None:
            return []
        self._schemas |= summary.schemas
        for channel in summary.channels.values():
            if not channel.schema_id or channel.schema_id in self._schemas:
                self._add(channel)
        if summary.statistics and self._channels.keys() >= summary.statistics.channel_message_counts.keys():
            for key, messages in summary.statistics.channel_message_counts.items():
                self._contents.counts[self._channels[key]] += messages
        return sorted(index.chunk_start_offset for index in summary.chunk_indexes)

    def _records(self, data: bytes) -> Iterator[Message]:
        view, end = memoryview(data), 0
        while end < len(data):
            opcode, length = _RECORD.unpack_from(data, end)
            start = end + _RECORD.size
            end = start + length
            if end > len(data):
                raise ValueError("a record is longer than its chunk")
            if opcode == _MESSAGE_CODE:
                key, time_ns = _MESSAGE.unpack_from(data, start)
                source = data if length < _COPIED_BYTES else view
                yield self._channels[key], time_ns, source[start + _MESSAGE.size : end]
            elif opcode == Opcode.SCHEMA:
                schema = records.Schema.read(ReadDataStream(BytesIO(data[start:end])))
                self._schemas[schema.id] = schema
            elif opcode == Opcode.CHANNEL:
                self._add(records.Channel.read(ReadDataStream(BytesIO(data[start:end]))))

    def _chunk(self) -> bytes:
        chunk = records.Chunk.read(ReadDataStream(self._file))
        if chunk.uncompressed_size > MAX_CHUNK_BYTES or chunk.compression not in ("", "zstd", "lz4"):
            raise ValueError("the chunk cannot be unpacked")
        stream, size = get_chunk_data_stream(chunk, validate_crc=True)
        return bytes(stream.read(size))

    def _check_data(self, end: int) -> None:
        """Messages outside of chunks have only the checksum of the whole data section."""
        expected, found = int.from_bytes(self._file.read(4), "little"), 0
        if expected and self._unchunked:
            self._file.seek(0)
            while block := self._file.read(min(1 << 20, end - self._file.tell())):
                found = zlib.crc32(block, found)
            self.checksum_fails = found != expected

    def messages(self, size: int, chunk_starts: list[int]) -> Iterator[Message]:
        position = len(MAGIC)
        while position < size:
            following = bisect_right(chunk_starts, position)
            limit = chunk_starts[following] if following < len(chunk_starts) else size
            self._file.seek(position)
            head = self._file.read(_RECORD.size)
            opcode, length = _RECORD.unpack(head.ljust(_RECORD.size, b"\0"))
            start, position = position, position + _RECORD.size + length
            if position > limit or not opcode:
                self.lost += 1
                position = limit
                continue
            if opcode in (Opcode.DATA_END, Opcode.FOOTER) and limit == size:
                self._check_data(start)
                return
            try:
                if opcode == Opcode.CHUNK:
                    yield from self._records(self._chunk())
                elif opcode in (Opcode.MESSAGE, Opcode.SCHEMA, Opcode.CHANNEL):
                    self._unchunked |= opcode == Opcode.MESSAGE
                    yield from self._records(head + self._file.read(length))
                elif opcode in _NO_MESSAGES:
                    self._contents.records[_NO_MESSAGES[opcode]] += 1
            except Exception:  # each library that unpacks has its own errors
                self.lost += 1


def messages(file: IO[bytes], contents: BagContents) -> Iterator[Message]:
    reader, chunk_starts, damage = _McapReader(file, contents), [], ""
    size = file.seek(-len(MAGIC), os.SEEK_END) + len(MAGIC)
    if file.read() != MAGIC or size == len(MAGIC):
        damage = "is truncated: its end is missing"
    else:
        try:
            chunk_starts = reader.read_summary()
        except Exception:
            damage = "has a damaged index"
    yield from reader.messages(size, chunk_starts)
    if reader.lost and not damage:
        damage = f"is corrupt: {count(reader.lost, 'chunk')} of it cannot be read"
    if reader.checksum_fails and not damage:
        damage = "is corrupt: its checksum fails, and without chunks it does not tell which message is wrong"
    if damage:
        raise BagError(damage)
