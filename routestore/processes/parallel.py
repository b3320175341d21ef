"""Works through many items on all cores."""

import ctypes
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
Progress = Callable[[int, int], None]  # called with the number of items done, and their total

_PR_SET_PDEATHSIG = 1


def _die_with_parent() -> None:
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
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("fork"), _die_with_parent)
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
