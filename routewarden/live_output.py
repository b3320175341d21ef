"""Shows a run's events and progress from a thread, so that a paused terminal or a full pipe cannot hold up the loop."""

import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from daemon.monitoring.events import Event, readable
from daemon.monitoring.status import Status
from routewarden.terminal import progress_bar

MAX_WAITING_LINES = 10_000


class LiveOutput:
    def __init__(self) -> None:
        self.events = 0
        self._lines: deque[str] = deque()
        self._dropped = 0
        self._progress = (0, 0)
        self._closing = False
        self._lock, self._news = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def show(self, news: Event | Status) -> None:
        if isinstance(news, Status):
            self._progress = (news.routes.planned - news.routes.pending, news.routes.planned)
        elif news["event"] != "gave_up":  # that one is the error message
            self.events += 1
            with self._lock:
                self._lines.append(readable(news))
                if len(self._lines) > MAX_WAITING_LINES:
                    self._lines.popleft()
                    self._dropped += 1
        self._news.set()

    def close(self) -> None:
        """Waits until every line is out."""
        self._closing = True
        self._news.set()
        self._thread.join()

    def _work(self) -> None:
        with suppress(OSError), progress_bar("Collecting") as update:
            closing = False
            while not closing:
                self._news.wait()
                self._news.clear()
                closing = self._closing
                self._write(update)

    def _write(self, update: Callable[[int, int], None]) -> None:
        with self._lock:
            lines, dropped, self._dropped = list(self._lines), self._dropped, 0
            self._lines.clear()
        if dropped:
            lines.insert(0, f"{dropped:,} lines came while nobody read them. `routewarden logs` has them.")
        with suppress(OSError):  # the terminal or the pipe is closed
            update(*self._progress)
            for line in lines:
                print(line, file=sys.stderr, flush=True)
