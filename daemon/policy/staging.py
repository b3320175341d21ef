"""Deletes the drives that are not kept: broken ones in staging/, and the oldest rejected ones."""

import re
import shutil
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from daemon.settings import DiskSettings
from routestore import dataset_guard
from routestore.layout import ATTEMPT_PATTERN, TASK_PREFIX, Layout

_OUR_FOLDER = re.compile(rf"(dropped-)?{ATTEMPT_PATTERN}|{TASK_PREFIX}\d+")


def leftovers(layout: Layout) -> list[Path]:
    """What earlier daemons left in staging/. Anything else there belongs to the user, and stays."""
    return sorted(path for path in layout.staging.glob("*") if _OUR_FOLDER.fullmatch(path.name))


class StagingCleaner:
    """Deletes on a thread, since a long route is tens of thousands of files."""

    def __init__(self, layout: Layout, settings: DiskSettings) -> None:
        self._layout, self._settings = layout, settings
        self._pool = ThreadPoolExecutor(1)

    def discard(self, folder: Path) -> None:
        assert self._layout.root / "staging" in folder.parents, "only what is in staging/ is ever deleted"
        if not dataset_guard.is_lost(folder):
            self._pool.submit(shutil.rmtree, folder, ignore_errors=True)

    def trim_rejected(self, folders: deque[str]) -> None:
        while len(folders) > self._settings.keep_rejected:
            name = folders.popleft()
            with suppress(OSError):  # moved out first, so that rejected/ never holds half a route
                self.discard((self._layout.rejected / name).rename(self._layout.staging / f"dropped-{name}"))

    def close(self) -> None:
        self._pool.shutdown()
