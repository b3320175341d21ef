"""The event log: JSON lines in the file, and one readable line each for people."""

import logging
from collections.abc import Callable, Mapping, MutableMapping
from datetime import datetime
from functools import cached_property
from typing import Any

import msgspec

from daemon.monitoring.logfile import LogFile
from routestore.display.text import printable

LEVELS = ("debug", "info", "warning", "error")
Event = Mapping[str, Any]


def readable(event: Event) -> str:
    when = datetime.fromisoformat(event["timestamp"].replace("Z", "+00:00")).astimezone()
    where = " ".join(f"{key} {event[key]}" for key in ("task", "slot") if event.get(key) is not None)
    line = f"{when:%Y-%m-%d %H:%M:%S} {event['level']:7} {where + ': ' if where else ''}{event['message']}"
    line += f" See {event['evidence']}" if event.get("evidence") else ""
    return printable(line.replace("\n", " "))


class Events:
    """Every event has `timestamp`, `level`, `event` and `message`. `listener` hears each one."""

    def __init__(self, file: LogFile, task: int | None, listener: Callable[[Event], None]) -> None:
        self._file, self._task, self._listener = file, task, listener

    @cached_property
    def _logger(self) -> Any:
        import structlog  # slow to import, and a rerun of a finished plan has nothing to say

        def deliver(_logger: object, _level: str, event: MutableMapping[str, Any]) -> str:
            self._file.write(msgspec.json.encode(event) + b"\n")
            self._listener(event)
            raise structlog.DropEvent

        logger = structlog.wrap_logger(
            structlog.ReturnLogger(),
            processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper(fmt="iso"), deliver],
            wrapper_class=structlog.make_filtering_bound_logger(logging.DEBUG),
        )
        return logger.bind() if self._task is None else logger.bind(task=self._task)

    def emit(self, level: str, event: str, message: str, **facts: object) -> None:
        known = {key: value for key, value in facts.items() if value is not None}
        getattr(self._logger, level)(event, message=message, **known)
