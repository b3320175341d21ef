"""Encodes and writes frames behind a bounded queue: a slow disk slows the run, and never drops a frame or grows memory.

One thread takes the frames in order, and spreads each frame's files over the cores. The server waits for the tick
thread, the Traffic Manager and their calls, and never for an encoder. So the encoders run at a low priority, in the
gaps that those leave. A busy host has no gaps, and a thread cannot get its priority back, so a second set of encoders
with the normal priority takes over when the backlog grows.
"""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

Content = bytes | memoryview
Files = Iterable[tuple[str, Content | Callable[[], Content]]]  # a path within the route; the content, or its encoder

BACKLOG_FRAMES = 4  # that wait with their readings, besides the frame in hand
_MAX_ENCODERS = 16
_NICENESS = 10  # about a tenth of a normal thread's share of a core
_HURRY_FROM_FRAMES = 3  # in the backlog, with the frame in hand
_HEAD_START_S = 0.004  # lets the tick thread start the next tick first, since the server waits for that


class _Job(NamedTuple):
    files: Callable[[], Files]
    has_arrived: Callable[[], bool]


def _lower_priority() -> None:
    """On Linux, both calls change only the calling thread. A batch thread interrupts no other when it wakes."""
    with suppress(OSError):
        os.nice(_NICENESS)
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


class FrameWriter:
    """A file whose content is given is written after all that come before it in its job."""

    def __init__(self, folder: Path, late_frames: int = BACKLOG_FRAMES) -> None:
        """Up to `late_frames` may wait for readings that come only with further ticks. Those take no memory yet."""
        self._folder, self._max_jobs = folder, 1 + max(late_frames, BACKLOG_FRAMES)
        self._jobs: deque[_Job] = deque()
        self._changed = threading.Condition()
        self._is_closed = False
        self._replacements: dict[str, Content] = {}
        self._error: Exception | None = None
        threads = min(len(os.sched_getaffinity(0)), _MAX_ENCODERS)
        self._encoders = ThreadPoolExecutor(threads, "encoder", _lower_priority)
        self._urgent_encoders = ThreadPoolExecutor(threads, "urgent-encoder")
        self._thread = threading.Thread(target=self._work, name="writer", daemon=True)
        self._thread.start()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or self._is_closed)
                if not self._jobs:
                    return
            if not self._error:  # after one, keep the queue moving, so that the tick thread is not blocked and sees it
                if len(self._jobs) == 1:
                    time.sleep(_HEAD_START_S)
                try:
                    self._write_all(self._jobs[0].files())
                except Exception as error:
                    self._error = error
            with self._changed:
                self._jobs.popleft()
                self._changed.notify_all()

    def _write_all(self, files: Files) -> None:
        encoding: list[Future[None]] = []
        is_urgent = self._is_closed or len(self._jobs) >= _HURRY_FROM_FRAMES
        encoders = self._urgent_encoders if is_urgent else self._encoders
        for name, content in files:
            if callable(content):
                encoding.append(encoders.submit(self._write, name, content))
            else:
                while encoding:
                    encoding.pop().result()
                self._write(name, content)
        for future in encoding:
            future.result()

    def _write(self, name: str, content: Content | Callable[[], Content]) -> None:
        data = content() if callable(content) else content
        with open(f"{self._folder}/{name}", "wb") as file:
            file.write(data)

    def _has_room(self) -> bool:
        if len(self._jobs) <= BACKLOG_FRAMES:
            return True
        return len(self._jobs) < self._max_jobs and sum(job.has_arrived() for job in self._jobs) <= BACKLOG_FRAMES

    def submit(self, files: Callable[[], Files], has_arrived: Callable[[], bool] = lambda: True) -> None:
        """Waits while the backlog is full. Raises what an earlier job raised."""
        if self._error:
            raise self._error
        with self._changed:
            self._changed.wait_for(self._has_room)
            self._jobs.append(_Job(files, has_arrived))
            self._changed.notify_all()

    def replace_at_close(self, name: str, content: Content) -> None:
        """For a small file of a frame that was submitted. It takes no room in the backlog, so it never waits."""
        self._replacements[name] = content

    def close(self) -> None:
        """Waits for the backlog. Raises what any job raised."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
        self._thread.join()
        self._encoders.shutdown()
        self._urgent_encoders.shutdown()
        if self._error:
            raise self._error
        self._write_all(self._replacements.items())
