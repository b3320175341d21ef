"""Passes an external collector's output on to our log, and notes the scenarios that it says it has left out."""

import re
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import IO

from routestore.records import ScenarioOutcome
from routestore.route_xml import scenario_name
from routestore.routes import Route

# The leaderboard's evaluator prints one of these, drives on, and says nothing of it in the result.
_LEFT_OUT = re.compile(rb"(?:Skipping|Ignoring) scenario '([^']+)'")
_MAX_LINE_BYTES = 1 << 16
_DRAIN_S = 5.0


def left_out_in(lines: Iterable[bytes], route: Route, note: str) -> tuple[ScenarioOutcome, ...]:
    """An outcome for each of the route's scenarios. Whether one that was set up has played is not known."""
    named = {name.decode(errors="replace") for line in lines for name in _LEFT_OUT.findall(line)}
    return tuple(
        ScenarioOutcome(each.type, False, note=note)
        if not named.isdisjoint((scenario_name(each, number), each.type))  # some evaluators print only the type
        else ScenarioOutcome(each.type, None)
        for number, each in enumerate(route.scenarios, 1)
    )


class CollectorOutput:
    def __init__(self, pipe: IO[bytes], route: Route) -> None:
        self._pipe, self._route = pipe, route
        self._notices: set[bytes] = set()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        with self._pipe:
            while line := self._pipe.readline(_MAX_LINE_BYTES):
                self._notices.update(found[0] for found in _LEFT_OUT.finditer(line))
                with suppress(OSError):
                    sys.stdout.buffer.write(line)
                    sys.stdout.buffer.flush()

    def scenarios(self) -> tuple[ScenarioOutcome, ...]:
        """For after the collector's processes have ended."""
        self._reader.join(_DRAIN_S)
        return left_out_in(list(self._notices), self._route, "the collector left it out")
