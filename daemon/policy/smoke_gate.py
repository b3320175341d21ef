"""Ends a run whose first frames show a bad set-up."""

from collections.abc import Sequence

from routestore.errors import InputError
from routestore.records import Finding


class SmokeGate:
    """After one failure the server is replaced, which may help. A second in a row on that slot ends the run."""

    def __init__(self, frames: int, published_frames: int) -> None:
        self.frames_left = max(0, frames - published_frames)
        self._failed_servers: dict[int, int] = {}  # slot to the PID of the server that failed

    def passed(self, slot: int, frames: int) -> None:
        self.frames_left = max(0, self.frames_left - frames)
        self._failed_servers.pop(slot, None)

    def failed(self, slot: int, server_pid: int, findings: Sequence[Finding]) -> None:
        if self._failed_servers.setdefault(slot, server_pid) != server_pid:
            diagnosis = " ".join(dict.fromkeys(finding.message.rstrip(".") + "." for finding in findings))
            raise InputError(f"The smoke test failed twice, each time on a fresh server. {diagnosis}")
