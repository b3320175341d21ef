"""What the gate needs of each picture and cloud, noted by the collector while it still holds the reading.

Decoding a file costs as much as encoding it, and a preview costs a fraction of that. A preview is found by the checksum
of its file's bytes, so a file that has changed in any way has none, and is decoded. The previews of a drive are kept in
one file in its staging folder, and are never published.
"""

import os
import struct
import threading
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import msgspec
import numpy as np
import xxhash

from routestore.frames.decoding import Cloud

PREVIEWS_FILE = "previews.tmp"
DECODE_EVERY = 16  # files of a stream, from its first: these show whether the encoder writes what it was given

_HEAD = struct.Struct("<QQI")  # the key; the checksum of the preview that follows, and its length
GREY_LEVELS = 2  # rounding leaves a preview and its JPEG up to one level apart
_LAZ_STEP_M = 0.01


class PicturePreview(msgspec.Struct, tag=True):
    size: tuple[int, int]  # width and height
    grey: np.ndarray  # the mean of each block of 8 by 8 pixels

    def agrees_with(self, decoded: "PicturePreview") -> bool:
        if (self.size, self.grey.shape) != (decoded.size, decoded.grey.shape):
            return False
        return bool(np.abs(self.grey.astype(np.int16) - decoded.grey).max() <= GREY_LEVELS)


class LabelImagePreview(msgspec.Struct, tag=True):
    """Of depth, or of classes."""

    size: tuple[int, int]
    lowest: int
    highest: int

    @staticmethod
    def of(image: np.ndarray) -> "LabelImagePreview":
        return LabelImagePreview((image.shape[1], image.shape[0]), int(image.min()), int(image.max()))

    def agrees_with(self, decoded: "LabelImagePreview") -> bool:
        return self == decoded


class SweepPreview(msgspec.Struct, tag=True):
    steps: np.ndarray  # three rows: x, y and z
    step_m: float
    highest_ring: int
    highest_age_ticks: int

    @property
    def cloud(self) -> Cloud:
        return np.asarray(self.steps * np.float32(self.step_m), np.float32)

    def agrees_with(self, decoded: "SweepPreview") -> bool:
        if (self.highest_ring, self.highest_age_ticks) != (decoded.highest_ring, decoded.highest_age_ticks):
            return False
        if self.steps.shape != decoded.steps.shape:
            return False
        return bool(np.abs(self.cloud - decoded.cloud).max(initial=0) <= self.step_m + _LAZ_STEP_M)


AnyPreview = PicturePreview | LabelImagePreview | SweepPreview
Preview = TypeVar("Preview", PicturePreview, LabelImagePreview, SweepPreview)


def _pack_array(array: np.ndarray) -> tuple[str, tuple[int, ...], bytes]:
    return array.dtype.str, array.shape, array.tobytes()


def _unpack_array(_: type, packed: Any) -> np.ndarray:
    dtype, shape, data = packed
    return np.frombuffer(data, dtype).reshape(shape)


def _key(stream: str, content: bytes | memoryview) -> int:
    """With the stream in it, because a file that is sound in one stream may be of the wrong type for another."""
    return xxhash.xxh3_64_intdigest(content, seed=xxhash.xxh3_64_intdigest(stream.encode()))


class PreviewWriter:
    def __init__(self, folder: Path) -> None:
        self._file, self._lock = (folder / PREVIEWS_FILE).open("ab"), threading.Lock()

    def add(self, stream: str, content: bytes | memoryview, preview: AnyPreview) -> None:
        """`content` is what the file will hold. Any thread may call this."""
        packed = msgspec.msgpack.encode(preview, enc_hook=_pack_array)
        record = _HEAD.pack(_key(stream, content), xxhash.xxh3_64_intdigest(packed), len(packed)) + packed
        with self._lock:
            self._file.write(record)

    def close(self) -> None:
        self._file.close()


class PreviewReader:
    """Holds only an index in memory. A preview that is cut off or damaged counts as absent."""

    def __init__(self, file: BinaryIO) -> None:
        self.all_agreed = True  # with the files that were decoded although they had a preview
        self._descriptor = file.fileno()
        self._index: dict[int, tuple[int, int, int]] = {}
        start, end = _HEAD.size, os.fstat(self._descriptor).st_size
        while start <= end:
            key, checksum, length = _HEAD.unpack(os.pread(self._descriptor, _HEAD.size, start - _HEAD.size))
            if not 0 < length <= end - start:
                break
            self._index[key] = start, length, checksum
            start += length + _HEAD.size

    def instead_of(
        self,
        decode: Callable[[bytes], Preview],
        stream: str,
        kind: type[Preview],
        is_doubtful: Callable[[Preview], bool],
    ) -> Callable[[bytes], Preview]:
        """A function for a stream's files, in order, which calls `decode` only for a sample and where it must.

        A preview `is_doubtful` if it is so near a limit of the checks that its file might lie on the other side.
        """
        decoder, numbers = msgspec.msgpack.Decoder(kind, dec_hook=_unpack_array), count()

        def read(content: bytes) -> Preview:
            start, length, checksum = self._index.get(_key(stream, content), (0, 0, 0))
            packed = os.pread(self._descriptor, length, start)
            if not packed or xxhash.xxh3_64_intdigest(packed) != checksum:
                return decode(content)
            preview = decoder.decode(packed)
            if next(numbers) % DECODE_EVERY == 0 and not preview.agrees_with(decode(content)):
                self.all_agreed = False
            return decode(content) if is_doubtful(preview) else preview

        return read
