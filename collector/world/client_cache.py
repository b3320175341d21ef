"""A folder of this process's own for the files that the `carla` client downloads, such as the Traffic Manager's map.

By default all clients share ~/carlaCache. A client writes each file in place and later checks only that it exists, so
one that was cut short by a kill would fail every route of its town for good.
"""

import os
import shutil
from pathlib import Path

import psutil

_PREFIX = "carla-cache-"


def folder() -> Path:
    """The client makes it when it first downloads a file."""
    return Path.cwd() / f"{_PREFIX}{os.getpid()}"


def clear() -> None:
    """Deletes what this process has downloaded, and what dead processes have left."""
    for cache in Path.cwd().glob(f"{_PREFIX}*"):
        owner = cache.name.removeprefix(_PREFIX)
        if owner.isdigit() and (int(owner) == os.getpid() or not psutil.pid_exists(int(owner))):
            shutil.rmtree(cache, ignore_errors=True)
