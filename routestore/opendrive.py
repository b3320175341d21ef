"""OpenDRIVE files, plain or compressed with gzip."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from routestore.errors import InputError

MAX_BYTES = 256 << 20  # once unpacked; Town13, the largest of CARLA's towns, has 86 MiB
_CHUNK_BYTES = 1 << 20


def town_name(path: Path) -> str:
    return path.name.removesuffix(".gz").removesuffix(".xodr")


def _chunks(path: Path) -> Iterator[bytes]:
    total = 0
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                total += len(chunk)
                if total > MAX_BYTES:
                    raise InputError(f"{path} holds more than {MAX_BYTES >> 20} MiB of OpenDRIVE. Use a smaller map.")
                yield chunk
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is no whole gzip file: {error}. Compress or download it again.") from error
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the path and its permissions.") from error


def size(path: Path) -> int:
    """In bytes, once unpacked. It holds none of the file in memory, and raises InputError as `read` does."""
    return sum(map(len, _chunks(path)))


def read(path: Path) -> str:
    """Raises InputError for a file that is unreadable, damaged, or larger than `MAX_BYTES`."""
    try:
        return b"".join(_chunks(path)).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 at byte {error.start}. Save it as UTF-8.") from error
