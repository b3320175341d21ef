"""Claims an output folder: never one that training scans, that holds someone else's files, or that is in use."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from curation.sources import bags
from routestore import files
from routestore.errors import InputError
from routestore.frames import folders


def _is_managed(folder: Path) -> bool:
    """Whether it is a route, a cleaned bag, or a part of a dataset that loaders or the daemon scan."""
    if folder.name in ("data", "rejected", "staging") and (folder.parent / "data" / "simlingo").is_dir():
        return True
    if folder.name == "bags" and bags.is_output(folder.parent):
        return True
    return folder.parts[-2:] == ("data", "simlingo") or folders.is_route(folder)


def check_place(out: Path) -> None:
    real = out.resolve()
    if managed := next(filter(_is_managed, (real, *real.parents)), None):
        raise InputError(f"{out} lies in {managed}, which must hold recordings only. Choose a folder outside it.")
    if any(each.is_file() for each in (real, *real.parents)):
        raise InputError(f"{out} is a file, or lies below one. Name a folder.")


def check(out: Path, *markers: str) -> None:
    """Any of the files `markers` says that the folder is ours: a copy may lack a hidden one. Writes nothing."""
    check_place(out)
    if out.exists() and any(out.iterdir()) and not any((out / marker).exists() for marker in markers):
        raise InputError(f"{out} holds files that this command did not write. Choose a new or empty folder.")


@contextmanager
def claimed(out: Path, *markers: str) -> Iterator[None]:
    """The first marker is made, and locked meanwhile."""
    check(out, *markers)
    out.resolve().mkdir(parents=True, exist_ok=True)
    with (out / markers[0]).open("a") as lock:
        if not files.try_lock(lock.fileno()):
            raise InputError(f"{out} is in use by another routewarden. Wait for it, or choose another folder.")
        yield
