"""What cameras, lidars and radars share: each message becomes a file, and a few measurements in the stream's table."""

import os
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import cv2
import numpy as np
import pyarrow as pa

_PROBES = 61  # of a large content, only this many evenly spread pieces are compared
_PROBE_BYTES = 512
_MAX_CACHED_BYTES = 16 << 20  # of the files last written, which may not have reached the disk yet


class MediaWriter(ABC):
    COLUMNS: ClassVar[tuple[tuple[str, Any], ...]]  # names and Arrow types. The first is the file's name

    def __init__(self, folder: Path) -> None:
        self.counts: Counter[str] = Counter(written=0)
        self.left_out: dict[str, str] = {}  # reasons by field
        self._folder = folder
        self._rows: dict[int, tuple[Any, ...]] = {}
        self._last = b""
        self._cached: deque[tuple[str, int]] = deque()  # paths and sizes
        self._cached_bytes = 0

    @abstractmethod
    def _add(self, message: Any, time_ns: int, row: int) -> None:
        """Calls `record` for that row, now or by the end of `finish`, unless the message cannot be decoded."""

    def add(self, message: Any, time_ns: int, row: int) -> None:
        try:
            self._add(message, time_ns, row)
        except (ValueError, TypeError, LookupError, AttributeError, cv2.error):
            return  # `columns` counts it

    def finish(self) -> None:  # noqa: B027
        """Called after the last message."""

    def close(self) -> None:  # noqa: B027
        """Called when the bag is done, or has failed."""

    def path(self, row: int, suffix: str) -> str:
        if not self.counts["written"]:
            self._folder.mkdir(exist_ok=True)
        return f"{self._folder}/{row:06}.{suffix}"

    def write(self, row: int, suffix: str, *parts: Any) -> str:
        """`parts` are buffers of bytes. Returns the name of the file."""
        path, size = self.path(row, suffix), sum(map(len, parts))
        with open(path, "wb") as file:
            with suppress(OSError):  # reserving all blocks at once only saves time
                os.posix_fallocate(file.fileno(), 0, size)
            file.writelines(parts)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # the disk starts now, and not at the sync
        self._free_cache(path, size)
        return os.path.basename(path)

    def _free_cache(self, path: str, size: int) -> None:
        """Takes older files out of the page cache. Writing into reused memory takes a fraction of the CPU time."""
        self._cached.append((path, size))
        self._cached_bytes += size
        while self._cached_bytes > _MAX_CACHED_BYTES:
            path, size = self._cached.popleft()
            self._cached_bytes -= size
            with open(path, "rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def record(self, row: int, content: Any, file: str | None, *values: Any) -> None:
        """`content` is compared with that of the message before, since a sensor that hangs repeats itself."""
        data = np.frombuffer(content, np.uint8)
        if len(data) > _PROBES * _PROBE_BYTES:
            data = data[: len(data) - len(data) % _PROBES].reshape(_PROBES, -1)[:, :_PROBE_BYTES]
        probe = data.tobytes()
        self._rows[row] = (file, *values, bool(probe) and probe == self._last)
        self._last = probe
        self.counts["written" if file else "left_out"] += 1

    def columns(self, rows: Sequence[int]) -> dict[str, Any]:
        """One value for each of `rows`. It is null where the message could not be decoded."""
        columns = (*self.COLUMNS, ("repeated", pa.bool_()))
        if undecodable := len(rows) - len(self._rows):
            self.counts["undecodable"] = undecodable
        found = [self._rows.get(row, (None,) * len(columns)) for row in rows]
        return {name: pa.array([each[place] for each in found], kind) for place, (name, kind) in enumerate(columns)}
