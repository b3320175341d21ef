"""Copies or links the files of a route, as `import`, `select` and the external collector's wrapper do."""

import errno
import fcntl
import os
import shutil
from collections.abc import Callable
from pathlib import Path

CopyFile = Callable[[str, str], None]

_FICLONE = 0x40049409
_CANNOT_LINK = (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.EOPNOTSUPP)


def clone(source: str, destination: str) -> None:
    """A copy, which shares its blocks with the source where the file system can do that, as XFS and Btrfs can."""
    try:
        with open(source, "rb") as original, open(destination, "wb") as copy:
            fcntl.ioctl(copy, _FICLONE, original.fileno())
    except OSError:
        shutil.copyfile(source, destination)


def link(source: str, destination: str) -> None:
    """A hard link, or a copy where none can be made."""
    try:
        os.link(os.path.realpath(source) if os.path.islink(source) else source, destination)
    except OSError as error:
        if error.errno not in _CANNOT_LINK:
            raise
        clone(source, destination)


def copy_frames(source: Path, staged: Path, streams: dict[str, list[str]], copy_file: CopyFile) -> None:
    """A link gives the content of its file. Pipes and devices are left behind, and so count as missing."""
    for stream, names in streams.items():
        (staged / stream).mkdir()
        for name in names:
            if os.path.isfile(file := f"{source}/{stream}/{name}"):
                copy_file(file, f"{staged}/{stream}/{name}")


def original_name(name: str) -> str:
    """For another tool's file that has the name of one of ours."""
    stem, _, suffixes = name.partition(".")
    return f"{stem}.original.{suffixes}"


def is_safe_to_copy(path: Path, *checked: str) -> bool:
    """Of a file at the top of a route. A link could bring any file of this host, unless a check reads that name."""
    return path.is_file() and (path.name in checked or not path.is_symlink())
