"""The datasets that this process has locked, and whether their paths still lead to them.

After `mv DIR` or `rm -r DIR` the same path may name a new dataset, which has a writer of its own.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from routestore.layout import Layout

_locked: dict[Layout, os.stat_result] = {}


@contextmanager
def holding(layout: Layout) -> Iterator[None]:
    descriptor = os.open(layout.run, os.O_RDONLY)  # while it is open, no other folder gets its inode number
    _locked[layout] = os.fstat(descriptor)
    try:
        yield
    finally:
        _locked.pop(layout, None)
        os.close(descriptor)


def is_lost(path: Path) -> bool:
    """Whether `path` lies in a locked dataset that has since been moved, deleted, replaced or unmounted."""
    for layout, locked in list(_locked.items()):
        if path.is_relative_to(layout.root):
            try:
                if not os.path.samestat(locked, layout.run.stat()):
                    return True
            except (FileNotFoundError, NotADirectoryError):
                return True
            except OSError:  # a passing disk error does not mean that the dataset is gone
                continue
    return False


def check(path: Path) -> None:
    """Call it before writing to `path`. Raises OSError, as a write into a deleted folder would."""
    if is_lost(path):
        raise OSError(errno.ESTALE, "The dataset has been moved, deleted or unmounted", str(path))
