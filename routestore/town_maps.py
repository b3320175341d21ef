"""The OpenDRIVE of each town that a dataset's routes were driven in, kept once for each town."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from isal import igzip

from routestore import files


def path_in(folder: Path, town: str) -> Path:
    return folder / f"{quote(town, safe='')}.xodr.gz"


def keep(folder: Path, town: str, opendrive: Callable[[], str]) -> None:
    """A write that fails costs no route. It is tried again after the town's next one."""
    path = path_in(folder, town)
    with suppress(OSError):
        if not path.is_file():
            files.replace(path, igzip.compress(opendrive().encode(), 3, mtime=0))
