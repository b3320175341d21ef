"""One thread behind a bounded queue: a slow disk slows the run, and never drops a frame or grows memory."""

import queue
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path

Files = Iterable[tuple[str, bytes | memoryview]]  # a path within the route, and its content

BACKLOG_FRAMES = 4
_HEAD_START_S = 0.004  # lets the tick thread start the next tick first, since the server waits for that


class FrameWriter:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._jobs: queue.Queue[Callable[[], Files] | None] = queue.Queue(BACKLOG_FRAMES)
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._work, name="writer", daemon=True)
        self._thread.start()

    def _work(self) -> None:
        while job := self._jobs.get():
            if self._error:
                continue  # keep the queue moving, so that the tick thread is not blocked and sees the error
            if self._jobs.empty():
                time.sleep(_HEAD_START_S)
            try:
                for name, content in job():
                    with open(f"{self._folder}/{name}", "wb") as file:
                        file.write(content)
            except Exception as error:
                self._error = error

    def submit(self, job: Callable[[], Files]) -> None:
        """Waits while the backlog is full. Raises what an earlier job raised."""
        if self._error:
            raise self._error
        self._jobs.put(job)

    def close(self) -> None:
        """Waits for the backlog. Raises what any job raised."""
        if self._thread.is_alive():
            self._jobs.put(None)
            self._thread.join()
        if self._error:
            raise self._error
