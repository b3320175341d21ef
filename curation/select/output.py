"""Writes OUT. It has one writer at a time, is built aside and then moved into place, and harms no other files."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from curation import out_folder
from curation.select.buckets import BUCKETS_FILE
from curation.select.focus import STEERING_FILE
from curation.select.history import HISTORY_FILE
from curation.select.queue import QUEUE_FILE
from curation.select.samples_file import SAMPLES_FILE
from curation.select.selection import SELECTION_FILE
from routestore import files
from routestore.errors import InputError
from routestore.manifest import MANIFEST_FILE, Manifest
from routestore.records import CLIP_FILE

REPORT_FILE = "report.html"
_SAMPLE_NAMES = (BUCKETS_FILE, SAMPLES_FILE)
# In the order of publishing
NAMES = ("data", HISTORY_FILE, QUEUE_FILE, STEERING_FILE, REPORT_FILE, *_SAMPLE_NAMES, SELECTION_FILE)
_OWN = ".select"
_SAMPLES_MARKER = "samples"  # version 0.2.0 wrote no samples, so such files in its OUT are the user's


def _foreign(data: Path) -> Path | None:
    """A file under data/ that no clip's manifest lists."""
    if data.is_symlink() or data.is_file():
        return data
    root, listed = "", set[str]()
    for folder, subfolders, names in os.walk(data):
        if MANIFEST_FILE in names:
            root, listed = folder, set()
            with suppress(msgspec.DecodeError):
                own = msgspec.json.decode(Path(folder, MANIFEST_FILE).read_bytes(), type=Manifest).xxh3
                listed = {f"{root}/{name}" for name in (*own, MANIFEST_FILE)} if CLIP_FILE in own else set()
        links = (name for name in subfolders if os.path.islink(f"{folder}/{name}"))
        if stray := next((name for name in (*names, *links) if f"{folder}/{name}" not in listed), None):
            return Path(folder, stray)
    return None


def check(src: Path, out: Path, histories: Sequence[str]) -> None:
    """Refuses an OUT that cannot be written without harm. Both paths are resolved."""
    if out.is_relative_to(src) or any(src.is_relative_to(out / name) for name in ("data", _OWN)):
        raise InputError(f"{out} and {src} overlap, and SRC is never altered. Choose an --out outside it.")
    out_folder.check_place(out)
    if any(Path(each).resolve() in (out, out / HISTORY_FILE) for each in histories):
        raise InputError(f"{out} is also the history, whose clips would be replaced. Choose a new --out for each run.")
    if not (taken := [name for name in NAMES if os.path.lexists(out / name)]):
        return
    marker = out / _OWN / "source"
    if not marker.is_file():
        raise InputError(f"{out / taken[0]} exists, and `select` did not write it. Choose another --out.")
    if (earlier := os.fsdecode(marker.read_bytes())) != str(src):
        raise InputError(f"{out} holds a selection from {earlier}. Choose another --out, or delete that one.")
    users = (out / name for name in _SAMPLE_NAMES if name in taken and not (out / _OWN / _SAMPLES_MARKER).exists())
    if stray := next(users, None) or _foreign(out / "data"):
        raise InputError(f"{stray} was not written by `select`, and would be lost. Move it, or choose another --out.")


@contextmanager
def writing(src: Path, out: Path) -> Iterator[Path]:
    """Yields an empty folder. If all goes well, what it holds of NAMES replaces OUT's, with selection.json last."""
    own = out / _OWN
    try:
        own.mkdir(parents=True, exist_ok=True)
        lock = (own / "lock").open("ab")
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}. Choose a folder that you own.") from error
    with lock:
        if not files.try_lock(lock.fileno()):
            raise InputError(f"Another `select` is writing to {out}. Wait, or choose another --out.")
        draft = own / "draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            yield draft
            check(src, out, ())
            files.replace(own / "source", bytes(src))
            (own / _SAMPLES_MARKER).touch()
            files.sync_file_system(draft)
            for name in reversed(NAMES):
                with suppress(FileNotFoundError):
                    (out / name).rename(draft / f"old-{name}")
            for name in NAMES:
                with suppress(FileNotFoundError):
                    (draft / name).rename(out / name)
            files.sync(out)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
