"""Watches the stream of attempts for a bad set-up: at the start by the smoke check, and later by the yield."""

from collections import Counter, deque
from collections.abc import Sequence

from routestore.errors import InputError
from routestore.journal import Ended
from routestore.records import Finding

YIELD_WINDOW = 20
YIELD_FALLEN, YIELD_RECOVERED = 0.5, 0.75


class SmokeGate:
    """One failure gets a fresh server, which cures some. A second in a row on that slot is the set-up's."""

    def __init__(self, frames: int, published_frames: int) -> None:
        self.frames_left = max(0, frames - published_frames)
        self._strikes: dict[int, int] = {}  # slot to the PID of the server that failed

    def passed(self, slot: int, frames: int) -> None:
        self.frames_left = max(0, self.frames_left - frames)
        self._strikes.pop(slot, None)

    def failed(self, slot: int, server_pid: int, findings: Sequence[Finding]) -> None:
        if self._strikes.setdefault(slot, server_pid) != server_pid:
            diagnosis = " ".join(dict.fromkeys(finding.message.rstrip(".") + "." for finding in findings))
            raise InputError(f"The smoke test failed twice, each time on a fresh server. {diagnosis}")


class YieldWatch:
    def __init__(self) -> None:
        self._recent: deque[str] = deque(maxlen=YIELD_WINDOW)  # each attempt's cause; empty if accepted
        self._alarmed = False

    def add(self, ended: Ended) -> str | None:
        """The commonest cause and its share, when the yield has just collapsed."""
        self._recent.append("" if ended.outcome == "accepted" else ended.cause)
        causes = Counter(filter(None, self._recent))
        share = 1 - causes.total() / YIELD_WINDOW
        if share >= YIELD_RECOVERED:
            self._alarmed = False
        if share >= YIELD_FALLEN or self._alarmed:
            return None
        self._alarmed = True
        cause, count = causes.most_common(1)[0]
        return (
            f"{causes.total()} of the last {len(self._recent)} attempts were not accepted, {count} of them for {cause}."
        )
