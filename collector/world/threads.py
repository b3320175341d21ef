"""Tells whether a library's own threads are at work, by what the kernel says of them."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_TASKS = Path("/proc/self/task")
_ACTIVITY = re.compile(rb"^(?:State|\w+_ctxt_switches):\s*(\w+)", re.MULTILINE)  # the state comes first
_SLEEPING = b"S"


class ThreadWatcher:
    def __init__(self) -> None:
        self._ids: set[str] = set()

    @contextmanager
    def adopting(self) -> Iterator[None]:
        """Watches the threads that this process starts within the block."""
        before = set(os.listdir(_TASKS))
        yield
        self._ids |= set(os.listdir(_TASKS)) - before

    def slept_through(self, action: Callable[[], object]) -> bool:
        """Whether none of them ran during the action, or waited for a core or for the disk."""
        before = self._activity()
        action()
        return self._activity() == before and all(state == _SLEEPING for state, *_ in before.values())

    def _activity(self) -> dict[str, list[bytes]]:
        found = {}
        for thread_id in self._ids:
            with suppress(FileNotFoundError, ProcessLookupError):  # it has ended
                found[thread_id] = _ACTIVITY.findall((_TASKS / thread_id / "status").read_bytes())
        return found
