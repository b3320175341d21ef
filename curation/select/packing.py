"""MessagePack for records that hold arrays. Nothing read from it is ever executed."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Floats = NDArray[np.float32]


def _from_array(array: Floats) -> tuple[tuple[int, ...], bytes]:
    return array.shape, array.astype("<f4").tobytes()


def _to_array(_: type, packed: Any) -> Floats:
    shape, data = packed
    return np.frombuffer(data, "<f4").reshape(shape)


pack = msgspec.msgpack.Encoder(enc_hook=_from_array).encode


def unpack(data: bytes, kind: type[T]) -> T:
    return msgspec.msgpack.decode(data, type=kind, dec_hook=_to_array)


def write_records(path: Path, records: Iterable[object]) -> None:
    with path.open("wb") as file:
        for data in map(pack, records):
            file.write(len(data).to_bytes(4, "little") + data)


def read_records(path: Path, kind: type[T]) -> Iterator[T]:
    decode = msgspec.msgpack.Decoder(kind, dec_hook=_to_array).decode
    with path.open("rb") as file:
        while size := file.read(4):
            yield decode(file.read(int.from_bytes(size, "little")))
