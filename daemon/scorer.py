"""Keeps the inline scorers alive, and feeds each one order at a time."""

import selectors
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from daemon import faults, launchers
from daemon.child import Child
from daemon.logfile import LogFile
from daemon.process import PidFile, stat
from routestore.layout import Layout
from routestore.messages import Deferred, Message, Score, Scored, Smoke, Smoked
from routestore.records import Verdict

PATIENCE_S = 1800.0  # an hour's drive with every sensor, on a slow network disk
TRIES = 3
SLOTS_A_SCORER = 2  # with every sensor, a frame takes about half as long to check as to collect

Order = Score | Smoke


class Scorer:
    def __init__(
        self, name: str, layout: Layout, settings: bytes, log_mib: float, selector: selectors.BaseSelector
    ) -> None:
        self.backlog: deque[Order] = deque()  # the first is in hand if `_sent_at` is set
        self.refusal = ""  # why the file system last refused a route
        self._name, self._layout, self._settings, self._selector = name, layout, settings, selector
        self.log = LogFile(layout.logs / f"{name}.log", log_mib)
        self._child: Child | None = None
        self.ending = False
        self._sent_at: float | None = None
        self._due = 0.0
        self._deaths = self._refusals = 0

    def forgive(self, seconds: float) -> None:
        if self._sent_at is not None:
            self._sent_at += seconds

    def tick(self, now: float, wanted: bool) -> Iterator[tuple[Order | None, Message | faults.Fault]]:
        """Yields each answer with its order, and each of the scorer's own deaths."""
        if self._child and not self.ending:
            yield from self._watch(self._child, now)
        if self.ending:
            self.ending = not self.end(now)
        if self.ending or now < self._due:
            return
        if self._child is None and (wanted or self.backlog):
            launch = launchers.python_child("scoring.inline", self._layout.run, self._settings)
            try:
                self._child = Child(launch, PidFile(self._layout.run, self._name), self.log, self._selector)
            except OSError:  # out of memory or processes, for now
                self._due = now + 1
        if self._child and self.backlog and self._sent_at is None:
            self._sent_at = now
            self._child.send(self.backlog[0])

    def _watch(self, child: Child, now: float) -> Iterator[tuple[Order | None, Message | faults.Fault]]:
        code = child.exit_code()
        if child.inbox:
            reply, self._sent_at, self._deaths = child.inbox.pop(), None, 0
            if isinstance(reply, Deferred) and isinstance(self.backlog[0], Score):
                self._refusals += 1
                self.refusal, self._due = reply.message, now + faults.backoff_s(self._refusals + 1, 30.0)
                if faults.explained(faults.Fault("", ""), reply.message.encode()).cause or self._refusals < TRIES:
                    return  # a full disk is waited out, however long that takes
                yield self._give_up(reply.message)
            else:
                yield self.backlog.popleft(), reply
            self.refusal, self._refusals = "", 0
        process = stat(child.pid) if self._sent_at is not None and now - self._sent_at > 5 else None
        hung = process and self._sent_at is not None and (process.frozen or now - self._sent_at > PATIENCE_S)
        if code is None and not hung:
            return
        fault = faults.Fault("scorer_hang", "the scorer hung") if code is None else faults.exited("scorer", code)
        in_hand, self._sent_at, self.ending = self._sent_at is not None, None, True
        self._deaths += 1
        self._due = now + faults.backoff_s(self._deaths, 30.0)
        yield None, fault
        if in_hand and (self._deaths >= TRIES or not Path(self.backlog[0].staged).exists()):
            self._deaths = 0
            yield self._give_up(fault.message)

    def _give_up(self, message: str) -> tuple[Order, Message]:
        """The answer that the scorer could not give: it may have died just after its rename."""
        order = self.backlog.popleft()
        if isinstance(order, Smoke):
            return order, Smoked(())
        for outcome, folder in (("accepted", Path(order.accepted)), ("rejected", Path(order.rejected))):
            if folder.exists():
                frames = sum(1 for _ in folder.glob("measurements/*"))
                return order, Scored(
                    Verdict(outcome="accepted" if outcome == "accepted" else "rejected", frames=frames)
                )
        return order, Scored(Verdict(outcome="broken", reason="unscored", message=message))

    def end(self, now: float) -> bool:
        """Publishing is one rename, so the scorer can be killed at any moment."""
        if self._child and self._child.end(now):
            self._child = None
        return self._child is None


class Scorers:
    """Enough of them that no slot waits. A slot's orders all go to the same one, so they keep their sequence."""

    def __init__(
        self, slots: int, layout: Layout, settings: bytes, log_mib: float, selector: selectors.BaseSelector
    ) -> None:
        names = (f"scorer-{first}" if first else "scorer" for first in range(0, slots, SLOTS_A_SCORER))
        self.all = [Scorer(name, layout, settings, log_mib, selector) for name in names]

    @property
    def backlog(self) -> int:
        return sum(len(scorer.backlog) for scorer in self.all)

    @property
    def refusal(self) -> str:
        return next((scorer.refusal for scorer in self.all if scorer.refusal), "")

    def submit(self, order: Order, slot: int) -> None:
        self.all[slot // SLOTS_A_SCORER].backlog.append(order)

    def wake_in_s(self) -> float:
        return 0.02 if any(scorer.ending for scorer in self.all) else float("inf")

    def tick(self, now: float, wanted: bool) -> Iterator[tuple[Scorer, Order | None, Message | faults.Fault]]:
        return ((scorer, *answer) for scorer in self.all for answer in scorer.tick(now, wanted))

    def end(self, now: float) -> bool:
        ended = [scorer.end(now) for scorer in self.all]
        return all(ended)
