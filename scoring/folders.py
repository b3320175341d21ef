"""Finding route folders, and working through many of them on all cores."""

import ctypes
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

from routestore.errors import InputError
from routestore.records import RECORD_FILE, RESULTS_FILE

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
Progress = Callable[[int, int], None]

MAX_DEPTH = 64
_PR_SET_PDEATHSIG = 1


def find(root: Path, *, leaves_at: int | None = None) -> Iterator[Path]:
    """Route folders at any depth, in order. Links are followed, each folder once.

    At depth `leaves_at`, a folder with no route below it is one too, however little is left of it.
    """
    seen: set[tuple[int, int]] = set()

    def walk(folder: Path, depth: int) -> Iterator[Path]:
        if depth > MAX_DEPTH:
            raise InputError(f"{folder}: nested over {MAX_DEPTH} folders deep. Name a folder nearer to the routes.")
        folders: set[str] = set()
        files: set[str] = set()
        try:
            status = folder.stat()
            with os.scandir(folder) as entries:
                for entry in entries:
                    (folders if entry.is_dir() else files).add(entry.name)
        except FileNotFoundError:
            return
        except OSError as error:
            raise InputError(f"{folder}: {error.strerror}. Make it readable, or move it away.") from error
        if "measurements" in folders or {"rgb", "rgb_augmented"} <= folders:
            yield folder
        elif (status.st_dev, status.st_ino) not in seen:
            seen.add((status.st_dev, status.st_ino))
            found = False
            for name in sorted(folders):
                for route in walk(folder / name, depth + 1):
                    found = True
                    yield route
            if not found and (depth == leaves_at or {RESULTS_FILE, RECORD_FILE} & files):
                yield folder

    return walk(root, 0)


def _follow_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def in_parallel(
    work: Callable[[Item], Outcome], items: Sequence[Item], jobs: int | None, progress: Progress | None
) -> Iterator[Outcome]:
    """Outcomes in the order of the items. Few are in flight at a time, so memory does not grow with their number."""
    jobs = min(jobs or len(os.sched_getaffinity(0)), len(items))
    for done, outcome in enumerate(_pooled(work, items, jobs) if jobs > 1 else map(work, items), 1):
        if progress:
            progress(done, len(items))
        yield outcome


def _pooled(work: Callable[[Item], Outcome], items: Sequence[Item], jobs: int) -> Iterator[Outcome]:
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("fork"), _follow_parent)
    pending: deque[Future[Outcome]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) >= 8 * jobs:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
