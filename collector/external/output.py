"""Passes an external collector's output on to our log, and notes the scenarios that it says it has left out."""

import re
import sys
import threading
from contextlib import suppress
from typing import IO

from routestore.records import ScenarioOutcome
from routestore.route_xml import scenario_name
from routestore.routes import Route

# The leaderboard's evaluator prints one of these, drives on, and says nothing of it in the result.
_LEFT_OUT = re.compile(rb"(?:Skipping|Ignoring) scenario '([^']+)'")
_MAX_LINE_BYTES = 1 << 16
_DRAIN_S = 5.0


class CollectorOutput:
    def __init__(self, pipe: IO[bytes], route: Route) -> None:
        self._pipe = pipe
        self._types = {scenario_name(each, number): each.type for number, each in enumerate(route.scenarios, 1)}
        self._left_out: set[str] = set()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        with self._pipe:
            while line := self._pipe.readline(_MAX_LINE_BYTES):
                for name in _LEFT_OUT.findall(line):
                    self._left_out.add(name.decode(errors="replace"))
                with suppress(OSError):
                    sys.stdout.buffer.write(line)
                    sys.stdout.buffer.flush()

    def scenarios(self) -> tuple[ScenarioOutcome, ...]:
        """For after the collector's processes have ended. Whether one that was set up has played is not known."""
        self._reader.join(_DRAIN_S)
        return tuple(
            ScenarioOutcome(kind, False, note="the collector left it out")
            if not self._left_out.isdisjoint((name, kind))  # some evaluators print only the type
            else ScenarioOutcome(kind, None)
            for name, kind in self._types.items()
        )
