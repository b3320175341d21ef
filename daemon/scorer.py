"""Keeps the inline scorers alive, and feeds each one order at a time."""

import errno
import selectors
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from daemon.monitoring.logfile import LogFile
from daemon.policy import disk, faults
from daemon.policy.faults import ProcessFault
from daemon.processes import launchers
from daemon.processes.child import Child
from daemon.processes.identity import PidFile
from daemon.settings import DaemonSettings
from routestore.errors import HostNotReadyError, InputError
from routestore.frames.folders import count_frames
from routestore.layout import Layout
from routestore.manifest import MANIFEST_FILE
from routestore.messages import Deferred, Listening, Message, Scored, ScoreRequest, Smoked, SmokeRequest
from routestore.records import Verdict

TIMEOUT_S = 1800.0  # an hour's drive with every sensor, on a slow network disk
START_S = 120.0
FROZEN_S = 5.0
BACKOFF_MAX_S = 30.0
FULL_DISK_RETRY_S = 5.0
TRIES = 3
MAX_FAILED_STARTS = 8
SLOTS_A_SCORER = 2  # with every sensor, a frame takes about half as long to check as to collect
_SET_UP_ERRORS = (errno.EXDEV, errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST, errno.ELOOP)
_HOST_ERRORS = (errno.EROFS, errno.ESTALE, errno.EMFILE, errno.ENFILE, errno.ENOMEM)  # they say nothing of a drive

ScorerRequest = ScoreRequest | SmokeRequest
News = Iterator[tuple[ScorerRequest | None, Message | ProcessFault]]


class ScorerProcess:
    """Raises InputError or HostNotReadyError where no route can be published. The drives then stay in staging/."""

    def __init__(
        self,
        name: str,
        layout: Layout,
        settings_line: bytes,
        settings: DaemonSettings,
        selector: selectors.BaseSelector,
    ) -> None:
        self.backlog: deque[ScorerRequest] = deque()  # the first is in hand if `_listens` and `_asked_at` are set
        self.refusal = ""  # how the disk last showed that it is full
        self._name, self._layout, self._settings_line, self._selector = name, layout, settings_line, selector
        self.log = LogFile(layout.logs / f"{name}.log", settings.disk.log_mib)
        self._backoff_max_s = min(BACKOFF_MAX_S, settings.watchdog.backoff_max_s)
        self._child: Child | None = None
        self.ending = self._listens = False
        self._asked_at: float | None = None  # when it was started or given an order, until it answers
        self._due = self._checked_at = 0.0
        self._deaths = self._refusals = self._failed_starts = 0  # the first two with the order in hand

    def discount(self, seconds: float) -> None:
        if self._asked_at is not None:
            self._asked_at += seconds

    def tick(self, now: float, wanted: bool) -> News:
        """Yields each answer with its order, and each of the scorer's own deaths."""
        if self._child and not self.ending:
            yield from self._watch(self._child, now)
        if self.ending:
            self.ending = not self.end(now)
        if self.ending or now < self._due:
            return
        if self._child is None and (wanted or self.backlog):
            launch = launchers.python_child("scoring.inline", self._layout.run, self._settings_line)
            try:
                self._child = Child(launch, PidFile(self._layout.run, self._name), self.log, self._selector)
                self._asked_at = now
            except OSError as error:
                yield from self._failed_to_start(
                    ProcessFault("scorer_cannot_start", f"the scorer cannot start: {error}"), now
                )
        if self._child and self.backlog and self._asked_at is None:
            self._asked_at = now
            self._child.send(self.backlog[0])

    def _watch(self, child: Child, now: float) -> News:
        code = child.exit_code()
        if child.inbox:
            reply, self._asked_at = child.inbox.pop(), None
            if isinstance(reply, Listening):
                self._listens, self._failed_starts = True, 0
            elif isinstance(reply, Deferred) and isinstance(self.backlog[0], ScoreRequest):
                yield from self._refused(reply, now)
            else:
                yield self._next(), reply
        if code is None and not self._is_hung(child, now):
            return
        fault = ProcessFault("scorer_hang", "the scorer hung") if code is None else faults.exited("scorer", code)
        listened, in_hand = self._listens, self._asked_at is not None
        self._asked_at, self._listens, self.ending = None, False, True
        if not listened:
            yield from self._failed_to_start(fault, now)
            return
        self._deaths += in_hand
        self._due = now + faults.backoff_s(self._deaths if in_hand else 2, self._backoff_max_s)
        yield None, fault
        if not in_hand:
            return
        staged = Path(self.backlog[0].staged)
        if self._deaths >= TRIES and (staged / MANIFEST_FILE).exists():  # it had been judged whole
            raise HostNotReadyError(self._unpublished(fault.message))
        if self._deaths >= TRIES or not staged.exists():
            yield self._give_up(fault.message)

    def _is_hung(self, child: Child, now: float) -> bool:
        silent_s = 0.0 if self._asked_at is None else now - self._asked_at
        if silent_s < FROZEN_S or now - self._checked_at < 1:
            return False
        self._checked_at = now
        return silent_s > (TIMEOUT_S if self._listens else START_S) or any(one.frozen for one in child.members())

    def _failed_to_start(self, fault: ProcessFault, now: float) -> News:
        """No drive is blamed for it."""
        self._failed_starts += 1
        self._due = now + faults.backoff_s(self._failed_starts, self._backoff_max_s)
        yield None, fault
        if self._failed_starts >= MAX_FAILED_STARTS:
            raise HostNotReadyError(
                f"No scorer starts, in {MAX_FAILED_STARTS} tries: {fault.message}. The finished drives stay in "
                f"{self._layout.staging} for the next run. See {self.log.path}"
            )

    def _refused(self, reply: Deferred, now: float) -> News:
        full = reply.errno in disk.FULL  # that is waited out, however long it takes
        self.refusal, self._refusals = reply.message if full else "", 0 if full else self._refusals + 1
        self._due = now + (FULL_DISK_RETRY_S if full else faults.backoff_s(self._refusals + 1, self._backoff_max_s))
        if not Path(self.backlog[0].staged).exists():  # the error came after the rename
            yield self._give_up(reply.message)
        elif self._refusals >= TRIES and (reply.whole or reply.errno in _HOST_ERRORS):
            error = InputError if reply.errno in _SET_UP_ERRORS else HostNotReadyError
            raise error(self._unpublished(reply.message))
        elif self._refusals >= TRIES:
            yield self._give_up(reply.message)

    def _unpublished(self, cause: str) -> str:
        return (
            f"A drive cannot be published: {cause}. Make data/, rejected/ and staging/ writable folders of one file "
            f"system. The drive stays in {self.backlog[0].staged}, and the next run publishes it."
        )

    def _next(self) -> ScorerRequest:
        self.refusal, self._refusals, self._deaths = "", 0, 0
        return self.backlog.popleft()

    def _give_up(self, message: str) -> tuple[ScorerRequest, Message]:
        """The answer that the scorer could not give: it may have died just after its rename."""
        order = self._next()
        if isinstance(order, SmokeRequest):
            return order, Smoked(())
        for outcome, folder in (("accepted", Path(order.accepted)), ("rejected", Path(order.rejected))):
            if folder.exists():
                frames = count_frames(folder)
                return order, Scored(
                    Verdict(outcome="accepted" if outcome == "accepted" else "rejected", frames=frames)
                )
        return order, Scored(Verdict(outcome="broken", reason="unscored", message=message))

    def end(self, now: float) -> bool:
        """Publishing is one rename, so the scorer can be killed at any moment."""
        if self._child and self._child.end(now):
            self._child = None
        return self._child is None


class ScorerPool:
    """Enough of them that no slot waits. A slot's orders all go to the same one, so they keep their sequence."""

    def __init__(
        self,
        slots: int,
        layout: Layout,
        settings_line: bytes,
        settings: DaemonSettings,
        selector: selectors.BaseSelector,
    ) -> None:
        names = (f"scorer-{first}" if first else "scorer" for first in range(0, slots, SLOTS_A_SCORER))
        self.all = [ScorerProcess(name, layout, settings_line, settings, selector) for name in names]

    @property
    def backlog(self) -> int:
        return sum(len(scorer.backlog) for scorer in self.all)

    @property
    def refusal(self) -> str:
        return next((scorer.refusal for scorer in self.all if scorer.refusal), "")

    def submit(self, order: ScorerRequest, slot: int) -> None:
        self.all[slot // SLOTS_A_SCORER].backlog.append(order)

    def wake_in_s(self) -> float:
        return 0.02 if any(scorer.ending for scorer in self.all) else float("inf")

    def tick(
        self, now: float, wanted: bool
    ) -> Iterator[tuple[ScorerProcess, ScorerRequest | None, Message | ProcessFault]]:
        return ((scorer, *answer) for scorer in self.all for answer in scorer.tick(now, wanted))

    def end(self, now: float) -> bool:
        ended = [scorer.end(now) for scorer in self.all]
        return all(ended)
