"""Writes our files atomically and checks their format on reading. Reads users' files up to a size limit."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec
import xxhash

from routestore import dataset_guard, formats
from routestore.errors import InputError

T = TypeVar("T")
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # Lustre without `flock`, NFS without its lock service


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def sync(path: Path) -> None:
    """Flushes one file, or one folder's list of names."""
    with _opened(path) as descriptor:
        os.fsync(descriptor)


def sync_file_system(path: Path) -> None:
    """One call for a route's hundreds of files: several times faster than a sync of each."""
    import ctypes  # slow to import, and `status` has no use for it

    with _opened(path) as descriptor:
        if ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(path))


def replace(path: Path, data: bytes, *, durable: bool = True, mode: int | None = None) -> None:
    """Readers see the old content or the new, never a part."""
    dataset_guard.check(path)
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        if mode is not None:
            draft.touch(mode)
        draft.write_bytes(data)
        if durable:
            sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if durable:
        sync(path.parent)


def copy_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.copy")


def with_checksum(data: bytes, separator: bytes = b"\n") -> bytes:
    return xxhash.xxh3_64_hexdigest(data).encode() + separator + data


def checked(stored: bytes, separator: bytes = b"\n") -> bytes | None:
    """What `with_checksum` was given, or None if the bytes are damaged."""
    data = stored.partition(separator)[2]
    return data if stored == with_checksum(data, separator) else None


def content(path: Path) -> bytes:
    """Empty if the path is missing or is not a regular file."""
    with suppress(FileNotFoundError):
        if path.is_file():
            return path.read_bytes()
    return b""


def read_copy(path: Path) -> bytes | None:
    """What `replace_with_copy` last wrote to `path`. None if the copy is missing or damaged."""
    return checked(content(copy_of(path)))


def replace_with_copy(path: Path, data: bytes) -> None:
    """For a file that cannot be made again from others. `read_versioned` prefers the copy, which has a checksum."""
    for target, stored in ((copy_of(path), with_checksum(data)), (path, data)):
        if content(target) != stored:
            move_away_unless_file(target)
            replace(target, stored)


def move_away_unless_file(path: Path) -> None:
    """Renames a folder, a pipe or a broken link that stands where one of our files belongs."""
    if os.path.lexists(path) and not os.path.isfile(path):
        path.rename(path.with_name(f"{path.name}.damaged-{os.urandom(4).hex()}"))


class Backup:
    """Remembers some small files, so that a command that is refused halfway can put them back."""

    def __init__(self, *paths: Path) -> None:
        self._before = {path: (path.read_bytes(), path.stat().st_mode) if path.is_file() else None for path in paths}

    def restore(self) -> None:
        for path, earlier in self._before.items():
            dataset_guard.check(path)
            if earlier is None:
                path.unlink(missing_ok=True)
            elif content(path) != earlier[0]:
                replace(path, earlier[0], mode=earlier[1])


def move_into_place(staged: Path, destination: Path) -> bool:
    """Syncs a folder and renames it. Returns False, leaving it where it is, if another writer got there first."""
    sync_file_system(staged)
    try:
        # A rename never replaces a folder that has content, on NFS and Lustre too, so no lock is needed.
        staged.rename(destination)
    except OSError as error:
        if error.errno in (errno.EEXIST, errno.ENOTEMPTY):
            return False
        raise
    sync(destination.parent)
    return True


def try_lock(descriptor: int) -> bool:
    """False if another process holds the file. Always True on a file system without locks."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno in _NO_LOCKS
    return True


def is_unlocked(path: Path) -> bool:
    """True only if the file system has locks, and no process holds this file."""
    try:
        with _opened(path) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def user_text(path: Path, max_mib: int) -> str:
    try:
        with path.open("rb") as file:
            data = file.read((max_mib << 20) + 1)
        if len(data) > max_mib << 20:
            raise InputError(f"{path} is larger than {max_mib} MiB. Check that it is the right file.")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 (byte {error.start}). Save it as UTF-8.") from error


def _decoded(path: Path, data: bytes, kind: type[T], newest: int) -> T | None:
    try:
        try:
            value = msgspec.json.decode(data, type=kind)
        except msgspec.ValidationError:
            value = None
        found = formats.number_in(data) if value is None else getattr(value, "format")  # noqa: B009
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    formats.refuse_newer(path, found, newest, "If no newer one has worked here, the file is damaged: delete it.")
    return value


def read_versioned(path: Path, kind: type[T], newest: int) -> T | None:
    """None for a file that is missing or damaged. One from a newer release is refused, not taken for damaged."""
    data, copy = content(path), read_copy(path)
    value = _decoded(path, data, kind, newest)
    return value if copy is None or copy == data else _decoded(copy_of(path), copy, kind, newest)
