"""Whether the disk has enough free space and inodes."""

import errno
import os
import tempfile
from pathlib import Path

from daemon.settings import DiskSettings
from routestore.layout import Layout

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
        self._last_write_failed = False

    def shortage(self, try_write: bool = False) -> str | None:
        if short := shortage(self._layout.root, self._settings):
            return short
        if try_write or self._last_write_failed:
            try:
                with tempfile.TemporaryFile(dir=self._layout.staging) as trial:
                    trial.write(os.urandom(TRIAL_BYTES))  # zeros take no room where files are compressed
            except OSError as error:
                if error.errno in FULL:
                    self._last_write_failed = True
                    return f"{self._layout.staging} takes no more: {error.strerror}"
            self._last_write_failed = False
        return None
