"""Room on the disk: whether there is enough, and keeping what is not data within bounds."""

import errno
import os
import re
import shutil
import tempfile
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from daemon.settings import DiskSettings
from routestore import dataset_guard
from routestore.layout import Layout

_OURS = re.compile(r"(dropped-)?Town\w+_Rep\d+_[0-9a-f]{16}\.\d+|task-\d+")
FULL = (errno.ENOSPC, errno.EDQUOT)
TRIAL_BYTES = 1 << 20


def shortage(root: Path, settings: DiskSettings) -> str | None:
    try:
        disk = os.statvfs(root)
    except OSError as error:
        return f"{root} cannot be reached: {error.strerror}"
    free_mib = disk.f_bavail * disk.f_frsize >> 20
    if free_mib < settings.min_free_mib:
        return f"{free_mib} MiB are free, under disk.min_free_mib = {settings.min_free_mib}"
    if disk.f_files and disk.f_favail < settings.min_free_inodes:  # btrfs and some others count no inodes
        return f"{disk.f_favail} inodes are free, under disk.min_free_inodes = {settings.min_free_inodes}"
    return None


class DiskSpace:
    """Whether routes can be written. A quota does not show in the free space, so after a fault it tries a write."""

    def __init__(self, layout: Layout, settings: DiskSettings) -> None:
        self._layout, self._settings = layout, settings
        self._refused = False

    def shortage(self, try_write: bool = False) -> str | None:
        if short := shortage(self._layout.root, self._settings):
            return short
        if try_write or self._refused:
            try:
                with tempfile.TemporaryFile(dir=self._layout.staging) as trial:
                    trial.write(os.urandom(TRIAL_BYTES))  # zeros take no room where files are compressed
            except OSError as error:
                if error.errno in FULL:
                    self._refused = True
                    return f"{self._layout.staging} takes no more: {error.strerror}"
            self._refused = False
        return None


def leftovers(layout: Layout) -> list[Path]:
    """What earlier writers left in staging/. Anything else there is someone's own, and stays."""
    return sorted(path for path in layout.staging.glob("*") if _OURS.fullmatch(path.name))


class Debris:
    """Deletes on a thread, since a long route is tens of thousands of files."""

    def __init__(self, layout: Layout, settings: DiskSettings) -> None:
        self._layout, self._settings = layout, settings
        self._pool = ThreadPoolExecutor(1)
        self._failures = layout.logs / "failures"
        self._reports = deque(sorted(self._failures.glob("*.log"), key=os.path.getmtime))

    def discard(self, folder: Path) -> None:
        assert self._layout.root / "staging" in folder.parents, "only what is in staging/ is ever deleted"
        if not dataset_guard.is_lost(folder):
            self._pool.submit(shutil.rmtree, folder, ignore_errors=True)

    def trim_rejected(self, folders: deque[str]) -> None:
        while len(folders) > self._settings.keep_rejected:
            name = folders.popleft()
            with suppress(OSError):  # moved out first, so that rejected/ never holds half a route
                self.discard((self._layout.rejected / name).rename(self._layout.staging / f"dropped-{name}"))

    def report(self, name: str, message: str, tails: dict[str, bytes]) -> str | None:
        """Keeps a fault with the children's last words, and returns the file's path."""
        path = self._failures / f"{name}.log"
        sections = (b"\n--- %s ---\n%s" % (role.encode(), tail) for role, tail in tails.items())
        try:
            self._failures.mkdir(exist_ok=True)
            known = path.exists()
            path.write_bytes(message.encode() + b"\n" + b"".join(sections))
        except OSError:
            return None
        if not known:
            self._reports.append(path)
        while len(self._reports) > self._settings.keep_failures:
            self._reports.popleft().unlink(missing_ok=True)
        return str(path)

    def close(self) -> None:
        self._pool.shutdown()
