"""Reads the event logs of a run or a whole array, across rotation."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from daemon.processes import logfile
from routestore.layout import Layout


class _Cursor:
    """A place in one rotating log. The open file stays the same part, whatever that is renamed to."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file: BinaryIO | None = None

    def _newer_parts(self) -> list[BinaryIO]:
        """Oldest first."""
        newer: dict[int, BinaryIO] = {}
        for part in filter(Path.is_file, logfile.parts(self._path)):
            with suppress(FileNotFoundError):
                file = part.open("rb")
                inode = os.fstat(file.fileno()).st_ino
                if self._file and inode == os.fstat(self._file.fileno()).st_ino:
                    file.close()
                    break
                if newer.setdefault(inode, file) is not file:  # it was rotated during this loop, and so found twice
                    file.close()
        return list(reversed(newer.values()))

    def lines(self) -> Iterator[bytes]:
        for following in (*self._newer_parts(), None):
            for line in self._file or ():
                if line.endswith(b"\n"):
                    yield line
                elif self._file and following is None:  # the rest of it is on its way
                    self._file.seek(-len(line), os.SEEK_CUR)
                    return
            if following:
                self.close()
                self._file = following

    def close(self) -> None:
        if self._file:
            self._file.close()


class EventFollower:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._cursors: dict[Path, _Cursor] = {}

    def news(self) -> list[dict[str, Any]]:
        """The events since the last call, oldest first."""
        events = []
        for layout in Layout(self._root).writers():
            for line in self._cursors.setdefault(layout.events, _Cursor(layout.events)).lines():
                with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                    events.append(msgspec.json.decode(line, type=dict[str, Any]))
        return sorted(events, key=lambda event: str(event.get("timestamp"))) if len(self._cursors) > 1 else events

    def close(self) -> None:
        for cursor in self._cursors.values():
            cursor.close()
