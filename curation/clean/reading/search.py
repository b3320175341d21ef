"""Finds bags, and the files that belong to each."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path, PurePath
from typing import NamedTuple

import msgspec
from msgspec import Struct
from ruamel.yaml import YAML

from routestore.errors import InputError

METADATA_FILE = "metadata.yaml"
MAX_METADATA_BYTES = 16 << 20
_ROOT_KEY = "rosbag2_bagfile_information"
STORAGE = re.compile(r"(?:\.(?:mcap|db3)(?:\.zstd)?|\.bag(?:\.active)?)$", re.IGNORECASE)
# ROS 2 numbers the parts of a recording. ROS 1 also puts the time at which each part began into its name.
_PART = re.compile(r"(?P<series>.*?)(?P<date>\d{4}(?:-\d\d){5})?_(?P<number>\d{1,6})")


class _Topic(Struct):
    name: str
    type: str


class _TopicCount(Struct):
    topic_metadata: _Topic
    message_count: int


class BagMetadata(Struct):
    relative_file_paths: list[str]
    topics_with_message_count: list[_TopicCount]


class BagFolder(NamedTuple):
    """The bag that a folder's metadata.yaml describes. `metadata` is None if that file is damaged."""

    files: list[Path]
    metadata: BagMetadata | None


def stem(path: Path) -> str:
    return STORAGE.sub("", path.name)


def _series(path: Path) -> str:
    part = _PART.fullmatch(stem(path))
    return part["series"] if part else stem(path)


def _storage_files(folder: Path) -> list[Path]:
    """macOS leaves a `._NAME` beside each file that it copies to a drive of another format."""
    named = (path for path in folder.iterdir() if STORAGE.search(path.name) and not path.name.startswith("._"))
    found = (path for path in named if not path.is_dir())
    return sorted(found, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name))


@lru_cache(maxsize=256)
def _parsed(text: bytes) -> BagMetadata | None:
    try:
        return msgspec.convert(YAML(typ="safe").load(text)[_ROOT_KEY], BagMetadata)
    except Exception:  # whatever is wrong with it, the storage files can still be read
        return None


def described(folder: Path) -> BagFolder | None:
    """None if the folder has no metadata.yaml of rosbag2. Files of another recording beside it are not its own."""
    try:
        with (folder / METADATA_FILE).open("rb") as file:
            text = file.read(MAX_METADATA_BYTES)
        present = _storage_files(folder)
    except OSError:
        return None
    if _ROOT_KEY.encode() not in text:
        return None
    if (metadata := _parsed(text)) is None:
        return BagFolder(present, None)
    listed = [folder / PurePath(name).name for name in metadata.relative_file_paths]
    series = set(map(_series, listed))
    unlisted = [path for path in present if path not in listed and _series(path) in series]
    return BagFolder(list(dict.fromkeys([*listed, *unlisted])), metadata)


def files_of(bag: Path) -> list[Path]:
    """A file that is there both packed and unpacked counts once."""
    if not bag.is_dir():
        return [bag]
    folder = described(bag)
    paths = folder.files if folder else []
    packed = {path.with_suffix("") for path in paths if path.suffix == ".zstd" and path.exists()}
    return [path for path in paths if path not in packed]


def _below(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen:  # links may form a loop
        return
    seen.add(folder.resolve())
    try:
        present, folders = _storage_files(folder), sorted(filter(Path.is_dir, folder.iterdir()))
    except OSError:  # it is reported as broken
        yield folder
        return
    if bag := described(folder):
        yield folder
    yield from (path for path in present if not bag or path not in bag.files)
    for each in folders:
        yield from _below(each, seen)


def find(paths: Sequence[Path]) -> list[Path]:
    """Each bag once. A folder is searched at every depth; with no bag in it, it stands for a broken one."""
    found: dict[Path, Path] = {}
    for given in paths:
        path = Path(os.path.abspath(given))
        if not path.is_dir() and not path.is_file():
            raise InputError(f"{given} is no file or folder. Name a .mcap, .db3 or .bag file, or a folder with bags.")
        path = path.parent if path.name == METADATA_FILE else path
        for bag in (list(_below(path, set())) if path.is_dir() else []) or [path]:
            found.setdefault(bag.resolve(), bag)
    return list(found.values())


def sizes_and_dates(bag: Path) -> list[tuple[int, int]]:
    paths = [*files_of(bag), bag / METADATA_FILE]
    return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, filter(os.path.isfile, paths))]


def missing_parts(bags: Sequence[Path]) -> dict[Path, range]:
    """For a numbered file that is a bag of its own, the numbers that are missing right before it in its folder."""
    found = {}
    for folder in {bag.parent for bag in bags if _PART.fullmatch(stem(bag)) and os.access(bag.parent, os.R_OK)}:
        last: dict[str, int] = {}
        for path in _storage_files(folder):
            if not (part := _PART.fullmatch(stem(path))):
                continue
            series, number = part["series"], int(part["number"])
            # Without a recorder's date or a part 0, the numbers may just as well be those of separate drives.
            if number == 0 or series in last or part["date"] or series.startswith("rosbag2_"):
                before = last.get(series, -1)
                found[path] = range(before + 1 if before <= number else 0, number)
                last[series] = number
    return {bag: found[bag] for bag in bags if found.get(bag)}
