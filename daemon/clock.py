"""The loop's time and waiting. A test replaces them, to run through an hour of backoff at once."""

import selectors
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class LoopClock:
    def now(self) -> float:
        return time.monotonic()

    def wait(self, selector: selectors.BaseSelector, seconds: float) -> None:
        for key, _ in selector.select(seconds):
            key.data()


@contextmanager
def waking_on_signals(selector: selectors.BaseSelector, stop: Callable[[], None]) -> Iterator[None]:
    """SIGCHLD ends a wait the moment a child exits, on any kernel. TERM, INT and HUP also call `stop`."""
    if threading.current_thread() is not threading.main_thread():  # a child's closed pipe still wakes the loop
        yield
        return
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    stoppers = [signal.SIGTERM, signal.SIGINT]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # under nohup, a closed terminal is no request to stop
        stoppers.append(signal.SIGHUP)
    before = {number: signal.signal(number, lambda *_: stop()) for number in stoppers}
    before[signal.SIGCHLD] = signal.signal(signal.SIGCHLD, lambda *_: None)
    descriptor = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
    selector.register(reader, selectors.EVENT_READ, lambda: reader.recv(4096))
    try:
        with reader, writer:
            try:
                yield
            finally:
                selector.unregister(reader)
                signal.set_wakeup_fd(descriptor)
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
