"""Keeps what was worked out from a large map in the working directory, which is the dataset's `run/` folder.

A file begins with a checksum of the rest. One that was cut short by a kill, is being written by another slot or is
damaged counts as missing, so writers need neither a lock nor a temporary file.
"""

import contextlib
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import carla
import msgspec
import xxhash

FOLDER = "map-cache"
LARGE_MAP_LANES = 2000  # Town15 has 918 and Town11 has 2,357; with fewer, a cache saves next to nothing
_CHECKSUM_BYTES = 16

T = TypeVar("T")


class MapCache:
    """A name stands for one format, and changes with it. Nothing is kept of a map with few lanes."""

    def __init__(self, carla_map: carla.Map, lanes: list[tuple[int, int, int]]) -> None:
        self._map, self._lanes = carla_map, lanes
        self._is_used = len(lanes) >= LARGE_MAP_LANES

    @cached_property
    def _folder(self) -> Path:
        """Named for the map's text, and for the order in which this client lists the lanes."""
        digest = xxhash.xxh3_128(self._map.to_opendrive().encode())
        digest.update(msgspec.msgpack.encode(self._lanes))
        return Path.cwd() / FOLDER / digest.hexdigest()

    def read(self, name: str, kind: type[T]) -> T | None:
        if self._is_used:
            with contextlib.suppress(OSError, msgspec.DecodeError):
                content = (self._folder / name).read_bytes()
                if xxhash.xxh3_128_digest(content[_CHECKSUM_BYTES:]) == content[:_CHECKSUM_BYTES]:
                    return msgspec.msgpack.decode(content[_CHECKSUM_BYTES:], type=kind)
        return None

    def write(self, name: str, value: object) -> None:
        """A folder that is full or read-only only costs the next start some time."""
        if self._is_used:
            content = msgspec.msgpack.encode(value)
            with contextlib.suppress(OSError):
                self._folder.mkdir(parents=True, exist_ok=True)
                (self._folder / name).write_bytes(xxhash.xxh3_128_digest(content) + content)
