"""OUT/.export/: which routes an export holds, and what it keeps to add more. Each route has a small file of its own.

A route's file is written before its data and marked `done` after it.
So whatever a kill leaves can be found and removed.
"""

import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

import msgspec
from msgspec import Struct

from routestore import files
from routestore.errors import InputError
from routestore.routes import Split

FORMAT = 1
FOLDER = ".export"
_HEADER_FILE = "export.json"


class Entry(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    name: str  # in the export
    source: str  # its folder, percent-encoded
    stamp: str
    split: Split
    number: int  # among the routes of its split, from 0
    town: str
    first_frame: int = 0  # in the source
    frames: int = 0
    rate_hz: int = 0
    path: list[tuple[int, int]] = []  # some of the ego's positions, in right-handed world metres
    done: bool = False

    @property
    def folder(self) -> Path:
        return Path(os.fsdecode(unquote_to_bytes(self.source)))


class _Header(Struct):
    kind: str
    format: int = FORMAT


class Ledger(NamedTuple):
    out: Path

    @property
    def folder(self) -> Path:
        return self.out / FOLDER

    def _file(self, name: str) -> Path:
        return self.folder / "routes" / f"{name}.json"

    def lanes(self, town: str) -> Path:
        """The town's LaneMap."""
        return self.folder / "towns" / f"{quote(town, safe='')}.lanes"

    def draft(self, name: str) -> Path:
        """For what is renamed into place when it is whole."""
        return self.folder / "drafts" / name

    def check(self, kind: str) -> None:
        """Raises InputError unless routes of this format can be added. Writes nothing."""
        header = files.read_versioned(self.folder / _HEADER_FILE, _Header, FORMAT)
        if header is None and any(self.out.glob("[!.]*")):
            raise InputError(
                f"{self.folder / _HEADER_FILE} is missing or damaged, so nothing can be added to that export. "
                "Choose a new folder as --out."
            )
        if header and header.kind != kind:
            raise InputError(f"{self.out} holds an export in the format {header.kind}. Choose another --out.")

    def claim_for(self, kind: str) -> None:
        self.check(kind)
        files.replace(self.folder / _HEADER_FILE, msgspec.json.encode(_Header(kind)))

    def entries(self) -> dict[str, Entry]:
        found = {}
        for path in sorted((self.folder / "routes").glob("[!.]*.json")):
            entry = files.read_versioned(path, Entry, FORMAT)
            if entry is None or entry.name != path.stem:
                raise InputError(f"{path} is damaged. Export into a new folder.")
            found[entry.name] = entry
        return found

    def write(self, entry: Entry) -> None:
        files.replace(self._file(entry.name), msgspec.json.encode(entry))

    def forget(self, name: str) -> None:
        self._file(name).unlink(missing_ok=True)
