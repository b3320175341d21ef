"""Passes an external collector's output on to our log, and notes the scenarios that it says it has left out."""

import re
import sys
import threading
from contextlib import suppress
from typing import IO

from routestore.routes import Route

# The leaderboard's evaluator prints one of these, drives on, and says nothing of it in the result.
_LEFT_OUT = re.compile(rb"(?:Skipping|Ignoring) scenario '([^']+)'")
_MAX_LINE_BYTES = 1 << 16
_DRAIN_S = 5.0


class CollectorOutput:
    def __init__(self, pipe: IO[bytes], route: Route) -> None:
        self._pipe = pipe
        self._types = dict.fromkeys(scenario.type for scenario in route.scenarios)
        self._left_out: set[str] = set()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        with self._pipe:
            while line := self._pipe.readline(_MAX_LINE_BYTES):
                for name in _LEFT_OUT.findall(line):
                    kind = re.sub(r"_\d+$", "", name.decode(errors="replace"))  # the route file has <type>_<number>
                    if kind in self._types:
                        self._left_out.add(kind)
                with suppress(OSError):
                    sys.stdout.buffer.write(line)
                    sys.stdout.buffer.flush()

    def not_staged(self) -> tuple[str, ...]:
        """For after the collector's processes have ended."""
        self._reader.join(_DRAIN_S)
        return tuple(kind for kind in self._types if kind in self._left_out)
