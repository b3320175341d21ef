"""The event log: JSON lines in the file, and one readable line each for people."""

import logging
from collections.abc import Callable, Mapping, MutableMapping
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from daemon.processes.logfile import LogFile
from routestore.display.text import printable

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

LEVELS = ("debug", "info", "warning", "error")
Event = Mapping[str, Any]


def readable(event: Event) -> str:
    when = datetime.fromisoformat(event["timestamp"].replace("Z", "+00:00")).astimezone()
    line = f"{when:%Y-%m-%d %H:%M:%S} {event['level']:7} "
    if where := " ".join(f"{key} {event[key]}" for key in ("task", "slot") if event.get(key) is not None):
        line += f"{where}: "
    line += event["message"]
    if event.get("evidence"):
        line += f" See {event['evidence']}"
    return printable(line.replace("\n", " "))


def _drop_empty_values(_logger: object, _level: str, event: MutableMapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in event.items() if value is not None}


class _EventWriter:
    """The logger that structlog wraps. It gets each finished event as keyword arguments."""

    def __init__(self, file: LogFile, listener: Callable[[Event], None]) -> None:
        self._file, self._listener = file, listener

    def msg(self, **event: object) -> None:
        self._file.write(msgspec.json.encode(event) + b"\n")
        self._listener(event)

    debug = info = warning = error = msg


class EventLog:
    """Gives a run's loggers. Log as `log.info("restart", message="A sentence.", cause=...)`; None is left out.

    It does not use or change structlog's global configuration, which belongs to the program that calls us.
    """

    def __init__(self, file: LogFile, task: int | None, listener: Callable[[Event], None]) -> None:
        self._writer, self._task = _EventWriter(file, listener), task

    @cached_property
    def log(self) -> "FilteringBoundLogger":
        import structlog  # slow to import, and a rerun of a finished plan logs nothing

        timestamp = structlog.processors.TimeStamper(fmt="iso")
        log: FilteringBoundLogger = structlog.wrap_logger(
            self._writer,
            processors=[_drop_empty_values, structlog.processors.add_log_level, timestamp],
            wrapper_class=structlog.make_filtering_bound_logger(logging.DEBUG),
            context_class=dict,
        )
        return log.bind(task=self._task)

    def for_slot(self, slot: int | None) -> "FilteringBoundLogger":
        return self.log.bind(slot=slot)

    def for_route(self, route: str) -> "FilteringBoundLogger":
        return self.log.bind(route=route)
