"""Keeps the inline scorers alive, and feeds each one request at a time."""

import errno
import selectors
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from daemon.policy import disk, faults
from daemon.policy.faults import ProcessFault
from daemon.processes import launchers
from daemon.processes.child import Child
from daemon.processes.identity import PidFile
from daemon.processes.logfile import LogFile
from daemon.settings import DaemonSettings
from routestore.errors import HostNotReadyError, InputError
from routestore.frames.folders import count_frames
from routestore.layout import Layout
from routestore.manifest import MANIFEST_FILE
from routestore.messages import Deferred, Listening, Message, Scored, ScoreRequest, SmokeChecked, SmokeRequest
from routestore.records import Verdict

TIMEOUT_S = 1800.0  # an hour's drive with every sensor, on a slow network disk
START_TIMEOUT_S = 120.0
STOPPED_S = 5.0
BACKOFF_MAX_S = 30.0
FULL_DISK_RETRY_S = 5.0
IDLE_RESTART_S = 0.25  # so that a scorer that keeps dying with nothing to do cannot make the loop spin
MAX_TRIES = 3
MAX_FAILED_STARTS = 8
SLOTS_PER_SCORER = 2  # with every sensor, a frame takes about half as long to check as to collect
_SET_UP_ERRORS = (errno.EXDEV, errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST, errno.ELOOP)
_HOST_ERRORS = (errno.EROFS, errno.ESTALE, errno.EMFILE, errno.ENFILE, errno.ENOMEM)  # they say nothing of a drive

ScorerRequest = ScoreRequest | SmokeRequest
ScorerReplies = Iterator[tuple[ScorerRequest | None, Message | ProcessFault]]


class ScorerProcess:
    """Raises InputError or HostNotReadyError where no route can be published. The drives then stay in staging/."""

    def __init__(
        self,
        name: str,
        layout: Layout,
        child_settings: Struct,
        settings: DaemonSettings,
        selector: selectors.BaseSelector,
    ) -> None:
        self.backlog: deque[ScorerRequest] = deque()  # the first may be in hand
        self.disk_error = ""  # how the disk last showed that it is full
        self._name, self._layout, self._child_settings, self._selector = name, layout, child_settings, selector
        self.log = LogFile(layout.logs / f"{name}.log", settings.disk.log_mib)
        self._backoff_max_s = min(BACKOFF_MAX_S, settings.watchdog.backoff_max_s)
        self._child: Child | None = None
        self.ending = self._is_ready = False
        self._asked_at: float | None = None  # when it was started or given a request, until it answers
        self._retry_at = self._checked_at = 0.0
        self._deaths = self._write_errors = self._failed_starts = 0  # the first two with the request in hand

    def extend_deadline(self, seconds: float) -> None:
        if self._asked_at is not None:
            self._asked_at += seconds

    def tick(self, now: float, wanted: bool) -> ScorerReplies:
        """Yields each answer with its request, and each of the scorer's own deaths."""
        if self._child and not self.ending:
            yield from self._watch(self._child, now)
        if self.ending:
            self.ending = not self.end(now)
        if self.ending or now < self._retry_at:
            return
        if self._child is None and (wanted or self.backlog):
            launch = launchers.python_child("scoring.inline", self._layout.run, self._child_settings)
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

    def _watch(self, child: Child, now: float) -> ScorerReplies:
        code = child.exit_code()
        if child.inbox:
            reply, self._asked_at = child.inbox.pop(), None
            if isinstance(reply, Listening):
                self._is_ready, self._failed_starts = True, 0
            elif isinstance(reply, Deferred) and isinstance(self.backlog[0], ScoreRequest):
                yield from self._handle_write_error(reply, now)
            else:
                yield self._pop_request(), reply
        if code is None and not self._is_hung(child, now):
            return
        fault = ProcessFault("scorer_hang", "the scorer hung") if code is None else faults.exited("scorer", code)
        was_ready, in_hand = self._is_ready, self._asked_at is not None
        self._asked_at, self._is_ready, self.ending = None, False, True
        if not was_ready:
            yield from self._failed_to_start(fault, now)
            return
        if not in_hand:
            self._retry_at = now + min(IDLE_RESTART_S, self._backoff_max_s)
            yield None, fault
            return
        self._deaths += 1
        self._retry_at = now + faults.backoff_s(self._deaths, self._backoff_max_s)
        yield None, fault
        staged = Path(self.backlog[0].staged)
        if self._deaths >= MAX_TRIES and (staged / MANIFEST_FILE).exists():  # it had been judged whole
            raise HostNotReadyError(self._unpublished(fault.message))
        if self._deaths >= MAX_TRIES or not staged.exists():
            yield self._reply_from_files(fault.message)

    def _is_hung(self, child: Child, now: float) -> bool:
        silent_s = 0.0 if self._asked_at is None else now - self._asked_at
        if silent_s < STOPPED_S or now - self._checked_at < 1:
            return False
        self._checked_at = now
        deadline_s = TIMEOUT_S if self._is_ready else START_TIMEOUT_S
        return silent_s > deadline_s or any(member.is_stopped for member in child.members())

    def _failed_to_start(self, fault: ProcessFault, now: float) -> ScorerReplies:
        """No drive is blamed for it."""
        self._failed_starts += 1
        self._retry_at = now + faults.backoff_s(self._failed_starts, self._backoff_max_s)
        yield None, fault
        if self._failed_starts >= MAX_FAILED_STARTS:
            raise HostNotReadyError(
                f"No scorer starts, in {MAX_FAILED_STARTS} tries: {fault.message}. The finished drives stay in "
                f"{self._layout.staging} for the next run. See {self.log.path}"
            )

    def _handle_write_error(self, reply: Deferred, now: float) -> ScorerReplies:
        full = reply.errno in disk.FULL  # that is waited out, however long it takes
        if full:
            self.disk_error, self._write_errors = reply.message, 0
            self._retry_at = now + FULL_DISK_RETRY_S
        else:
            self.disk_error = ""
            self._write_errors += 1
            self._retry_at = now + faults.backoff_s(self._write_errors + 1, self._backoff_max_s)
        if not Path(self.backlog[0].staged).exists():  # the error came after the rename
            yield self._reply_from_files(reply.message)
        elif self._write_errors >= MAX_TRIES and (reply.whole or reply.errno in _HOST_ERRORS):
            error = InputError if reply.errno in _SET_UP_ERRORS else HostNotReadyError
            raise error(self._unpublished(reply.message))
        elif self._write_errors >= MAX_TRIES:
            yield self._reply_from_files(reply.message)

    def _unpublished(self, cause: str) -> str:
        return (
            f"A drive cannot be published: {cause}. Make data/, rejected/ and staging/ writable folders of one file "
            f"system. The drive stays in {self.backlog[0].staged}, and the next run publishes it."
        )

    def _pop_request(self) -> ScorerRequest:
        self.disk_error, self._write_errors, self._deaths = "", 0, 0
        return self.backlog.popleft()

    def _reply_from_files(self, message: str) -> tuple[ScorerRequest, Message]:
        """Gives up on the scorer's reply. It may have died just after its rename, so the folders are checked."""
        request = self._pop_request()
        if isinstance(request, SmokeRequest):
            return request, SmokeChecked(())
        for folder in (Path(request.accepted), Path(request.rejected)):
            if folder.exists():
                frames = count_frames(folder)
                is_accepted = folder == Path(request.accepted)
                return request, Scored(Verdict(outcome="accepted" if is_accepted else "rejected", frames=frames))
        return request, Scored(Verdict(outcome="broken", reason="unscored", message=message))

    def end(self, now: float) -> bool:
        """Publishing is one rename, so the scorer can be killed at any moment."""
        if self._child and self._child.end(now):
            self._child = None
        return self._child is None


class ScorerPool:
    """Enough of them that no slot waits. A slot's requests all go to the same one, so they keep their sequence."""

    def __init__(
        self,
        slots: int,
        layout: Layout,
        child_settings: Struct,
        settings: DaemonSettings,
        selector: selectors.BaseSelector,
    ) -> None:
        names = (f"scorer-{first}" if first else "scorer" for first in range(0, slots, SLOTS_PER_SCORER))
        self._scorers = [ScorerProcess(name, layout, child_settings, settings, selector) for name in names]

    @property
    def backlog(self) -> int:
        return sum(len(scorer.backlog) for scorer in self._scorers)

    @property
    def disk_error(self) -> str:
        return next((scorer.disk_error for scorer in self._scorers if scorer.disk_error), "")

    def submit(self, request: ScorerRequest, slot: int) -> None:
        self._scorers[slot // SLOTS_PER_SCORER].backlog.append(request)

    def extend_deadlines(self, seconds: float) -> None:
        """By the time for which the daemon was suspended."""
        for scorer in self._scorers:
            scorer.extend_deadline(seconds)

    def close_logs(self) -> None:
        for scorer in self._scorers:
            scorer.log.close()

    def wake_in_s(self) -> float:
        return 0.02 if any(scorer.ending for scorer in self._scorers) else float("inf")

    def tick(
        self, now: float, wanted: bool
    ) -> Iterator[tuple[ScorerProcess, ScorerRequest | None, Message | ProcessFault]]:
        return ((scorer, *answer) for scorer in self._scorers for answer in scorer.tick(now, wanted))

    def end(self, now: float) -> bool:
        ended = [scorer.end(now) for scorer in self._scorers]
        return all(ended)
