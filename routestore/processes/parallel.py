"""Works through many items on all cores."""

import ctypes
import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import TypeVar

from routestore.errors import WorkerDiedError

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
Progress = Callable[[int, int], None]  # called with the number of items done, and their total

_PR_SET_PDEATHSIG = 1


def _start_worker(on_interrupt: signal.Handlers) -> None:
    signal.signal(signal.SIGINT, on_interrupt)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


@contextmanager
def _pool(jobs: int, on_interrupt: signal.Handlers) -> Iterator[ProcessPoolExecutor]:
    """Its workers die with their parent."""
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("fork"), _start_worker, (on_interrupt,))
    try:
        yield pool
    except BrokenProcessPool:
        raise WorkerDiedError(
            "A worker process was killed or crashed, possibly for lack of memory. Run the command again, and use fewer "
            "--jobs if that recurs."
        ) from None
    finally:
        pool.shutdown(cancel_futures=True)


def in_parallel(
    work: Callable[[Item], Outcome], items: Sequence[Item], jobs: int | None, progress: Progress | None
) -> Iterator[Outcome]:
    """Outcomes in the order of the items. Raises WorkerDiedError.

    Few are in flight at a time, so memory does not grow with their number.
    """
    jobs = min(jobs or len(os.sched_getaffinity(0)), len(items))
    for done, outcome in enumerate(_pooled(work, items, jobs) if jobs > 1 else map(work, items), 1):
        if progress:
            progress(done, len(items))
        yield outcome


def in_own_process(work: Callable[[Item], Outcome], item: Item) -> Outcome:
    """For work that may crash or loop. A crash raises WorkerDiedError, and Ctrl-C ends the work at once."""
    with _pool(1, signal.SIG_DFL) as pool:
        return pool.submit(work, item).result()


def _pooled(work: Callable[[Item], Outcome], items: Sequence[Item], jobs: int) -> Iterator[Outcome]:
    pending: deque[Future[Outcome]] = deque()
    with _pool(jobs, signal.SIG_IGN) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) >= 8 * jobs:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
