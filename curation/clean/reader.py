"""Finds bags, and reads the files of one as a single series of messages."""

import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePath

import msgspec
from msgspec import Struct
from rosbags.rosbag2.storage_mcap import zstd  # type: ignore[attr-defined]
from ruamel.yaml import YAML

from curation.clean import containers
from curation.clean.containers import BagError, Contents, Message
from routestore.errors import InputError

METADATA_FILE = "metadata.yaml"
MAX_METADATA_BYTES = 16 << 20
_STORAGE = (".mcap", ".db3", ".bag", ".bag.active", ".mcap.zstd", ".db3.zstd")


def _storage_files(folder: Path) -> list[Path]:
    found = (path for path in folder.iterdir() if path.name.endswith(_STORAGE) and not path.is_dir())
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name))


def _below(folder: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(folder):
        folders.sort()
        if METADATA_FILE in names and (not folders or _storage_files(Path(parent))):
            folders.clear()
            yield Path(parent)
        else:
            yield from _storage_files(Path(parent))


def find(paths: Sequence[Path]) -> list[Path]:
    """Each bag once. A folder that is no bag is searched; with none in it, it stands for a broken one."""
    found: dict[Path, Path] = {}
    for given in paths:
        path = Path(os.path.abspath(given))
        if not path.is_dir() and not path.is_file():
            raise InputError(f"{given} is no file or folder. Name a .mcap, .db3 or .bag file, or a folder with bags.")
        path = path.parent if path.name == METADATA_FILE else path
        for bag in (list(_below(path)) if path.is_dir() else []) or [path]:
            found.setdefault(bag.resolve(), bag)
    return list(found.values())


def sizes_and_dates(bag: Path) -> list[tuple[int, int]]:
    try:
        paths = [*_storage_files(bag), *bag.glob(METADATA_FILE)] if bag.is_dir() else [bag]
        return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, paths)]
    except OSError:  # reading it will say why
        return []


class _Topic(Struct):
    name: str
    type: str


class _Counted(Struct):
    topic_metadata: _Topic
    message_count: int


class _Metadata(Struct):
    relative_file_paths: list[str]
    topics_with_message_count: list[_Counted]
    compression_mode: str | None = None


@contextmanager
def _unpacked(path: Path) -> Iterator[Path]:
    if path.suffix != ".zstd":
        yield path
        return
    with tempfile.NamedTemporaryFile(prefix="routewarden-") as copy:
        try:
            with zstd.open(path) as packed:
                shutil.copyfileobj(packed, copy)
        except (zstd.ZstdError, EOFError, FileNotFoundError, PermissionError) as error:
            raise BagError("cannot be unpacked: it is missing, truncated or corrupt") from error
        copy.flush()
        yield Path(copy.name)


class BagReader:
    """`contents` and `damage` are complete once `messages` has run out."""

    def __init__(self, path: Path) -> None:
        self.contents = Contents()
        self.damage: list[str] = []
        self._path = path
        self._listed: Counter[str] = Counter()

    @property
    def declared(self) -> Counter[str]:
        """Messages by topic: as the metadata has them, or else the files that have been opened."""
        return self._listed or self.contents.counts

    def _metadata(self) -> _Metadata | None:
        path = self._path / METADATA_FILE
        if not path.is_file():
            return None
        try:
            if path.stat().st_size <= MAX_METADATA_BYTES:
                return msgspec.convert(YAML(typ="safe").load(path)["rosbag2_bagfile_information"], _Metadata)
        except Exception:  # whatever is wrong with it, the storage files speak for themselves
            pass
        self.damage.append(f"{METADATA_FILE} cannot be read")
        return None

    def messages(self) -> Iterator[Message]:
        metadata, paths = self._metadata(), [self._path]
        for entry in metadata.topics_with_message_count if metadata else ():
            self._listed[entry.topic_metadata.name] += entry.message_count
        if self._path.is_dir():
            listed = [self._path / PurePath(name).name for name in metadata.relative_file_paths] if metadata else []
            paths = list(dict.fromkeys([*listed, *_storage_files(self._path)]))
            paths = [path for path in paths if path in listed or path.with_name(f"{path.name}.zstd") not in paths]
        if not paths:
            self.damage.append("the folder holds no .mcap, .db3 or .bag file")
        packed = metadata and (metadata.compression_mode or "").lower() == "message"
        for path in paths:
            try:
                with _unpacked(path) as plain:
                    for channel, time_ns, data in containers.messages(plain, self.contents):
                        yield channel, time_ns, zstd.decompress(data) if packed else data
            except BagError as error:
                self.damage.append(f"{path.name} {error}")
            except zstd.ZstdError:
                self.damage.append(f"{path.name} is corrupt: a message cannot be unpacked")
        for entry in metadata.topics_with_message_count if metadata else ():
            self.contents.add(containers.Channel(entry.topic_metadata.name, entry.topic_metadata.type, "", "cdr"))
