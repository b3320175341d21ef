"""The one way into data/ and rejected/ (manifest, read-only files, sync, rename), and the one way out of data/."""

import errno
import itertools
from contextlib import suppress
from pathlib import Path

from routestore import files, language_files, manifest
from routestore.errors import InputError
from routestore.frames.names import is_published
from routestore.layout import Layout


def _make_read_only(route: Path) -> None:
    """Folders stay writable, so that their owner can move and delete the route."""
    for path in route.rglob("*"):
        status = path.lstat()
        # A hard link shares its mode with the source of an import, which is never altered.
        if path.is_file() and status.st_nlink == 1:
            with suppress(PermissionError):  # SMB and FAT have no modes
                path.chmod(status.st_mode & manifest.READ_ONLY)


def publish(staged: Path, destination: Path, judged: manifest.Digests | None = None) -> bool:
    """Returns False, leaving `staged` where it is, if another writer has published that route already.

    `judged` holds the checksums of the bytes that the gate read.
    """
    (staged / manifest.MANIFEST_FILE).unlink(missing_ok=True)  # it may be a hard link into an imported tree
    (staged / manifest.MANIFEST_FILE).write_bytes(manifest.encode(staged, judged))
    _make_read_only(staged)
    destination.parent.mkdir(parents=True, exist_ok=True)
    if is_published(destination) and not destination.exists():
        for kind in language_files.KINDS:  # those of an earlier drive of this route would be read with the new frames
            language_files.remove(destination, kind)
    return files.move_into_place(staged, destination)


def withdraw(layout: Layout, folder: Path, why: str) -> Path:
    """Moves a route to `rejected/<route>.<why><n>`. That is no attempt's name, so `disk.keep_rejected` spares it."""
    names = (layout.rejected / f"{folder.name}.{why}{number}" for number in itertools.count(1))
    destination = next(name for name in names if not name.exists())
    try:
        layout.rejected.mkdir(exist_ok=True)
        folder.rename(destination)
    except OSError as error:
        remedy = "Keep data/ and rejected/ on one file system" if error.errno == errno.EXDEV else "Make it writable"
        raise InputError(f"{folder} cannot be moved to {layout.rejected}: {error.strerror}. {remedy}.") from error
    files.sync(folder.parent)
    return destination
