"""Notices when most of the recent attempts are lost."""

from collections import Counter, deque

from routestore.journal import Ended

YIELD_WINDOW = 20
YIELD_FALLEN, YIELD_RECOVERED = 0.5, 0.75


class YieldAlarm:
    def __init__(self) -> None:
        self._recent: deque[str] = deque(maxlen=YIELD_WINDOW)  # each attempt's cause; empty if accepted
        self._alarmed = False

    def add(self, ended: Ended) -> str | None:
        """Returns a message that names the commonest cause, if the yield has just fallen."""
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
