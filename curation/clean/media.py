"""What cameras, lidars and radars share: each message becomes a file, and a few measurements in the stream's table."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import cv2
import numpy as np
import pyarrow as pa

_PROBES = 61  # bytes to compare before all are


class Media(ABC):
    COLUMNS: ClassVar[tuple[tuple[str, Any], ...]]  # names and Arrow types. The first is the file's name

    def __init__(self, folder: Path) -> None:
        self.counts: Counter[str] = Counter(written=0)
        self.left_out: dict[str, str] = {}  # reasons by field
        self._folder = folder
        self._rows: dict[int, tuple[Any, ...]] = {}
        self._last = np.empty(0, np.uint8)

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

    def path(self, row: int, suffix: str) -> Path:
        if not self.counts["written"]:
            self._folder.mkdir(exist_ok=True)
        return self._folder / f"{row:06}.{suffix}"

    def record(self, row: int, content: Any, file: str | None, *values: Any) -> None:
        """`content` is compared with that of the message before, since a sensor that hangs repeats itself."""
        now, last = np.frombuffer(content, np.uint8), self._last
        step = len(now) // _PROBES | 1
        repeated = len(now) == len(last) > 0 and now[::step].tobytes() == last[::step].tobytes()
        self._rows[row] = (file, *values, repeated and np.array_equal(now, last))
        self._last = now
        self.counts["written" if file else "left_out"] += 1

    def columns(self, rows: Sequence[int]) -> dict[str, Any]:
        """One value for each of `rows`. It is null where the message could not be decoded."""
        columns = (*self.COLUMNS, ("repeated", pa.bool_()))
        if undecodable := len(rows) - len(self._rows):
            self.counts["undecodable"] = undecodable
        found = [self._rows.get(row, (None,) * len(columns)) for row in rows]
        return {name: pa.array([each[place] for each in found], kind) for place, (name, kind) in enumerate(columns)}
