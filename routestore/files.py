"""State files: written whole or not at all, and read with their format checked."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from routestore.errors import InputError

T = TypeVar("T")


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
