"""A log of bounded size."""

from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

from routestore import dataset_guard

OLDER_PARTS = 3


def parts(path: Path) -> list[Path]:
    """The log's files, newest first."""
    return [path, *(path.with_name(f"{path.name}.{age}") for age in range(1, OLDER_PARTS + 1))]


class LogFile:
    """Rotates by renaming, so `tail -F` follows and nothing is copied. A full disk loses lines, never the run."""

    def __init__(self, path: Path, limit_mib: float) -> None:
        self.path = path
        self._limit = limit_mib * 2**20
        self._file: BinaryIO | None = None

    def write(self, data: bytes) -> None:
        with suppress(OSError):
            if self._file and self._file.tell() + len(data) > self._limit:
                self._rotate()
            if self._file is None:
                dataset_guard.check(self.path)
                self.path.parent.mkdir(exist_ok=True)
                self._file = self.path.open("ab", buffering=0)
            end = self._file.tell()
            if self._file.write(data) != len(data):  # half a line would stop `jq`
                self._file.truncate(end)
                self._file.seek(end)

    def _rotate(self) -> None:
        dataset_guard.check(self.path)
        self.close()
        for newer, older in reversed(list(pairwise(parts(self.path)))):
            with suppress(FileNotFoundError):
                newer.replace(older)

    def close(self) -> None:
        if self._file:
            self._file.close()
            self._file = None
