"""Copies or links the files of a route, as `import`, `select` and the external collector's wrapper do."""

import errno
import fcntl
import os
import shutil
from collections.abc import Callable, Collection
from pathlib import Path

from routestore.frames import folders
from routestore.records import RESULTS_FILE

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


def original_name(name: str) -> str:
    """A new name for another tool's file that has the name of one of ours."""
    stem, _, suffixes = name.partition(".")
    return f"{stem}.original.{suffixes}"


def copy_frames(source: Path, staged: Path, streams: dict[str, list[str]], copy_file: CopyFile) -> None:
    """A link is replaced by the content of its target. Pipes and devices are left behind, and so count as missing."""
    for stream, names in streams.items():
        (staged / stream).mkdir()
        for name in names:
            if os.path.isfile(file := f"{source}/{stream}/{name}"):
                copy_file(file, f"{staged}/{stream}/{name}")


def copy_route(
    source: Path, staged: Path, copy_file: CopyFile, *, checked: Collection[str] = (), reserved: Collection[str] = ()
) -> None:
    """Copies the frames and the top-level files of another tool's route into the folder `staged`.

    A top-level symbolic link could bring any file of this host, so it is followed only for the result and for the
    `checked` names, whose content a check will read. `reserved` names are our own in `staged`: a file of such a name
    gets its `original_name`, and a folder is left out.
    """
    streams = {name: files for name, files in folders.frame_streams(source).items() if name not in reserved}
    copy_frames(source, staged, streams, copy_file)
    for path in source.iterdir():
        if not path.is_file():
            continue
        if path.name == RESULTS_FILE:
            clone(str(path), str(staged / path.name))  # never a hard link, since it may be rewritten
        elif path.name in checked or not path.is_symlink():
            name = original_name(path.name) if path.name in reserved else path.name
            copy_file(str(path), str(staged / name))
