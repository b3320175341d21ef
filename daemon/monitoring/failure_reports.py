"""The files in logs/failures/: one for each fault, with the end of each child's output."""

import os
from collections import deque
from collections.abc import Mapping

from daemon.settings import DiskSettings
from routestore.layout import Layout


class FailureReports:
    def __init__(self, layout: Layout, settings: DiskSettings) -> None:
        self._folder, self._keep = layout.logs / "failures", settings.keep_failures
        self._reports = deque(sorted(self._folder.glob("*.log"), key=os.path.getmtime))

    def add(self, name: str, message: str, log_tails: Mapping[str, bytes]) -> str | None:
        """Returns the report's path, or None if it cannot be written."""
        path = self._folder / f"{name}.log"
        sections = (b"\n--- %s ---\n%s" % (role.encode(), tail) for role, tail in log_tails.items())
        try:
            self._folder.mkdir(exist_ok=True)
            is_new = not path.exists()
            path.write_bytes(message.encode() + b"\n" + b"".join(sections))
        except OSError:
            return None
        if is_new:
            self._reports.append(path)
        while len(self._reports) > self._keep:
            self._reports.popleft().unlink(missing_ok=True)
        return str(path)
