"""Single files: ours are written whole and read with their format checked, and users' are read within a limit."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from routestore.errors import InputError

T = TypeVar("T")
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # Lustre without `flock`, NFS without its lock service


class _Versioned(msgspec.Struct):
    format: int


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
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


def replace(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Readers see the old content or the new, never a part."""
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        draft.write_bytes(data)
        if durable:
            sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if durable:
        sync(path.parent)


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
    """False if another process holds the file. A file system that has no locks keeps nobody out."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return error.errno in _NO_LOCKS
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


def read_versioned(path: Path, kind: type[T], newest: int) -> T | None:
    """None for a file that is missing or damaged. One from a newer release is refused, not taken for damaged."""
    try:
        data = path.read_bytes()
        try:
            value = msgspec.json.decode(data, type=kind)
        except msgspec.ValidationError:
            value = None
        found = getattr(value or msgspec.json.decode(data, type=_Versioned), "format")  # noqa: B009
    except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError, UnicodeDecodeError):
        return None
    if found > newest:
        raise InputError(f"{path} has format {found}, from a newer routewarden. Upgrade to read it.")
    return value
