"""The commands as Python functions."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from daemon.status import Status
    from scoring.audit import Audit

Folder = str | os.PathLike[str]


def run(
    folder: Folder,
    *,
    config: Folder | None = None,
    routes: Folder | Sequence[Folder] = (),
    count: int | None = None,
    settings: Mapping[str, Any] | None = None,
    on_event: Callable[[Mapping[str, Any]], None] | None = None,
) -> "Status":
    """Like `routewarden run`. `settings` is by dotted key; `on_event` hears each event of the log and must be quick."""
    from routewarden import running
    from routewarden.config import Request

    def observe(news: "Mapping[str, Any] | Status") -> None:
        if on_event and isinstance(news, Mapping):
            on_event(news)

    paths = [routes] if isinstance(routes, str | os.PathLike) else routes
    request = Request(Path(config) if config else None, list(map(Path, paths)), count, values=settings or {})
    return running.run(Path(folder), request, observe)


def status(folder: Folder) -> "Status":
    """Like `routewarden status`."""
    from daemon.status import read

    return read(Path(folder))


def audit(folder: Folder, *, decode: bool = False) -> "Audit":
    """Like `routewarden audit`. It changes nothing."""
    from scoring.audit import audit as examine

    return examine(Path(folder), decode=decode)
