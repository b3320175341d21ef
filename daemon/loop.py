"""The daemon's one loop: each pass compares what should be running with what is, then waits for an event."""

import selectors
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from daemon.clock import LoopClock, waking_on_signals
from daemon.deployment import gpus
from daemon.dispatcher import RouteDispatcher
from daemon.monitoring.notify import notify
from daemon.monitoring.reporter import Observer, StatusReporter
from daemon.monitoring.status import Status
from daemon.policy import disk, recycling
from daemon.policy.faults import ProcessFault
from daemon.policy.ledger import Ledger
from daemon.policy.states import SlotState
from daemon.processes import docker
from daemon.processes.launchers import LOW_QUALITY_WARNING, Launcher
from daemon.processes.orphan_reaper import OrphanReaper
from daemon.scorer import ScorerPool
from daemon.settings import DaemonSettings
from daemon.slot import Faulted, Finished, Recycled, Report, Slot, SlotContext
from routestore import dataset_guard
from routestore.display.text import count, percent
from routestore.errors import HostNotReadyError, InputError
from routestore.journal import Restarted
from routestore.messages import Scored, Smoked, Warned
from routestore.plan import Planned
from routestore.records import ServerFacts

BEAT_S = 1.0
ABSENCE_S = 5.0  # a pass that took this long means that the daemon itself was held up
MAX_FAILED_STARTS = 8
LAST_SCORES_S = 2.0  # on a stop, the time that the scorer gets for its backlog
LAST_LINES = 40  # of a collector's output, enough for a traceback


class Work(Protocol):
    """What to drive. Some of a plan can only be made or checked once a server has answered."""

    run: str | None  # the <run> folder, if a server has ever answered for this dataset
    needs_server: bool
    frame_target: int
    town_block: int
    warnings: list[str]  # the daemon logs and removes them

    def meet(self, server: ServerFacts, ledger: Ledger) -> list[Planned]:
        """Checks a server, and returns the routes that were waiting for one. Raises InputError."""

    def top_up(self, ledger: Ledger, bad_towns: Collection[str]) -> list[Planned]:
        """More routes towards a target of frames. Called when the queue is empty."""


@dataclass(frozen=True)
class DaemonSetup:
    settings: DaemonSettings
    launcher: Launcher
    collector_settings: bytes
    scorer_settings: bytes
    notes: Sequence[str] = ()  # lines to open the log with


def _last_lines(output: bytes) -> str:
    return "\n".join(output.decode(errors="replace").strip().splitlines()[-LAST_LINES:]) or "(none)"


class Daemon:
    """The caller holds the lock on the ledger's layout."""

    def __init__(self, orders: DaemonSetup, ledger: Ledger, work: Work, observer: Observer, clock: LoopClock) -> None:
        settings, layout = orders.settings, ledger.layout
        self._orders, self._settings, self._ledger, self._work, self._clock = orders, settings, ledger, work, clock
        self._selector = selectors.DefaultSelector()
        self._reporter = StatusReporter(ledger, settings, work.frame_target, observer)
        self._events = self._reporter.events
        real = orders.launcher.kind != "standin"
        cards = gpus.usable(settings.gpus) if real else settings.gpus
        slots = settings.slots or len(cards) or 1
        self._scorers = ScorerPool(slots, layout, orders.scorer_settings, settings, self._selector)
        self._dispatcher = RouteDispatcher(ledger, settings, work.town_block, self._scorers, self._events)
        watch, memory_mib = gpus.GpuWatch(real), recycling.memory_share_mib(slots)
        self._room, self._reaper = disk.DiskSpace(layout, settings.disk), OrphanReaper()
        shared = (self._selector, watch, memory_mib, self._room, self._reaper)
        context = SlotContext(layout, settings, orders.launcher, orders.collector_settings, *shared)
        self.slots = [Slot(number, cards[number % len(cards)] if cards else None, context) for number in range(slots)]
        self._stop_asked = self._met = False
        self._paused = self._journal_refusal = ""
        self._has_room, self._had_work = True, bool(ledger.counts.pending)
        self._external_output = b""  # the last words of the user's collector, if the latest fault was its own
        self._beat_due = 0.0
        self._worked_at = clock.now()

    def stop(self) -> None:
        self._stop_asked = True

    def run(self) -> Status:
        """Returns when the plan is done or a stop was asked for. No child outlives it, whatever it raises."""
        state, message = "gave_up", ""
        with self._selector, waking_on_signals(self._selector, self.stop):
            try:
                self._begin()
                self._loop()
                state = "stopped" if self._stop_asked else "finished"
                if state == "finished" and (short := self._work.frame_target - self._ledger.totals.frames) > 0:
                    message = f"{short:,} frames short of plan.frames: new routes are not being accepted."
            except Exception as error:
                message = str(error) or repr(error)
                raise
            finally:
                self._wind_down()
                self._reaper.close()
                status = self._conclude(state, message)
        return status

    def _begin(self) -> None:
        now, counts = self._clock.now(), self._ledger.counts
        for slot in self.slots:
            slot.progress_at = now
        try:
            self._reaper.start(self._ledger.layout.run)
        except OSError as error:
            raise HostNotReadyError(f"Cannot start a process: {error}.") from error
        self._log_warnings()
        self._dispatcher.resume(self._work.run)
        if counts.pending or self._work.needs_server:
            todo = f"{counts.pending:,} of {count(counts.planned, 'route')} to drive" if counts.pending else "Starting"
            text = f"{todo}, on {count(len(self.slots), 'slot')}."
            self._events.emit("info", "started", " ".join([text, *self._orders.notes]))
        notify(READY=1)

    def _log_warnings(self) -> None:
        for warning in self._work.warnings:
            self._events.emit("warning", "plan", warning)
        self._work.warnings.clear()

    def _loop(self) -> None:
        now = self._clock.now()
        while not self._stop_asked and self._tick(now):
            waits = [self._beat_due - now, self._scorers.wake_in_s(), *(slot.wake_in_s(now) for slot in self.slots)]
            wait_s = max(0.0, min(waits))
            self._clock.wait(self._selector, wait_s)
            before, now = now, self._clock.now()
            if (absent_s := now - before - wait_s) > ABSENCE_S:  # suspended along with the children, most likely
                for scorer in self._scorers.all:
                    scorer.discount(absent_s)
                for slot in self.slots:
                    slot.discount(absent_s, now)

    def _tick(self, now: float) -> bool:
        """False when nothing is left to do."""
        self._check_folder()
        dispatcher, beat = self._dispatcher, now >= self._beat_due
        if beat:
            dispatcher.follow_retries()
            self._check_room()
        self._top_up()
        wanted = bool(dispatcher.queue or self._work.needs_server)
        for slot in self.slots:
            for report in slot.tick(now, (wanted or slot.job is not None) and self._has_room):
                self._hear(slot, report, now)
            dispatcher.smoke_check(slot)
        self._score(now, wanted=bool(dispatcher.in_flight))
        for slot in self.slots:
            if slot.is_free and dispatcher.queue and not self._backlog_is_full and self._check_room():
                self._hand_out(slot, now)
        if beat:
            self._beat_due = now + BEAT_S
            state = "paused" if self._paused else "running"
            self._reporter.beat(now, state, self._paused, self.slots, self._obstacle())
        self._top_up()
        if dispatcher.queue or dispatcher.in_flight or self._work.needs_server:
            return True
        if not dispatcher.fail_suspended_towns():
            towns, cause = ", ".join(dispatcher.suspended_towns), next(iter(dispatcher.suspended_towns.values()))
            text, failures = f"Route after route crashes in {towns}: {cause}.", self._ledger.layout.logs / "failures"
            if self._orders.launcher.low_quality_off_screen and not self._ledger.working_towns:
                raise InputError(f"{text} The routes stay pending. {self._how_started()} See {failures}")
            is_own_fault = (
                b"Traceback (most recent call last)" in self._external_output or not self._ledger.working_towns
            )
            if self._external_output and is_own_fault:
                text += f" The routes stay pending. Correct the collector. See {failures}, and its last output:"
                raise InputError(f"{text}\n{_last_lines(self._external_output)}")
            raise HostNotReadyError(
                f"{text} The fault looks like the host's, so the routes stay pending. {self._how_started()} "
                f"See {failures}"
            )
        return False

    @property
    def _backlog_is_full(self) -> bool:
        return self._scorers.backlog > 2 * len(self.slots)

    def _obstacle(self) -> str:
        """What keeps a free slot from getting a route, if anything does."""
        if self._paused:
            return "room on the disk"
        if self._backlog_is_full or (self._scorers.backlog and not self._dispatcher.queue):
            return f"the scorer, which has {count(self._scorers.backlog, 'drive')} to check"
        return "" if self._dispatcher.queue or self._work.needs_server else "a route: the last ones are being driven"

    def _hand_out(self, slot: Slot, now: float) -> None:
        try:
            self._dispatcher.hand_out(slot, now)
            self._journal_refusal = ""
        except OSError as error:
            if error.errno not in disk.FULL:
                kind = InputError if isinstance(error, PermissionError | IsADirectoryError) else HostNotReadyError
                raise kind(f"{self._ledger.layout.journal}: {error.strerror}. Make it writable.") from error
            self._journal_refusal = f"the journal cannot be written: {error.strerror}"
        self._check_room()

    def _how_started(self) -> str:
        """For a run that gives up: the server's launch line, and what is known to be wrong with it."""
        launcher = self._orders.launcher
        notes = [f"The server was started as `{slot.launch_line}`." for slot in self.slots if slot.launch_line][:1]
        if launcher.low_quality_off_screen:
            notes.append(LOW_QUALITY_WARNING)
        if launcher.lacks_nvidia_runtime:
            notes.append(f"Docker has no `nvidia` runtime. {docker.RUNTIME_REMEDY}")
        return " ".join(notes)

    def _top_up(self) -> None:
        if not self._dispatcher.queue and not self._work.needs_server:
            self._take_on(self._work.top_up(self._ledger, self._dispatcher.suspended_towns))

    def _take_on(self, routes: list[Planned]) -> None:
        if routes:
            self._ledger.add(routes)
            self._dispatcher.offer([planned.name for planned in routes])

    def _check_room(self) -> bool:
        self._check_folder()
        shortage = self._room.shortage() or self._scorers.refusal
        self._pause(shortage or self._journal_refusal)  # only the next write can tell that the journal has room
        self._has_room = not shortage
        return self._has_room

    def _check_folder(self) -> None:
        if dataset_guard.is_lost(self._ledger.layout.root):
            raise HostNotReadyError(f"{self._ledger.layout.root} has been moved, deleted or unmounted.")

    def _pause(self, reason: str) -> None:
        if reason and not self._paused:
            self._events.emit("warning", "paused", f"Paused: {reason}. The run goes on when there is room.")
        elif self._paused and not reason:
            self._events.emit("info", "resumed", "There is room again.")
        self._paused = reason

    def _score(self, now: float, wanted: bool) -> None:
        for scorer, order, reply in self._scorers.tick(now, wanted):
            if isinstance(reply, ProcessFault):
                self._restarted(None, reply.cause, reply.message, str(scorer.log.path))
            elif order and isinstance(reply, Scored):
                self._dispatcher.scored(order.staged, reply)
                self._beat_due = min(self._beat_due, now + 0.1)
            elif order and isinstance(reply, Smoked):
                self._dispatcher.smoked(order.staged, reply, now)

    def _hear(self, slot: Slot, report: Report, now: float) -> None:
        match report:
            case ServerFacts():
                self._take_on(self._work.meet(report, self._ledger))
                self._ledger.awaited = 0  # also if all that were waiting have been skipped
                self._log_warnings()
                self._dispatcher.run = self._work.run or ""
                kind = "stand-in (drawn pictures, not for training)" if report.standin else f"CARLA {report.version}"
                if not self._met:
                    self._events.emit("info", "server", f"The server is {'the ' * report.standin}{kind}.")
                self._met, self._reporter.server = True, kind
            case Finished(job, ""):
                self._worked_at = now
                self._dispatcher.driven(job.out)
            case Finished(job, why):
                self._dispatcher.unplannable(job.out, why)
            case Warned(event, text):
                self._events.emit("warning", event, text, slot=slot.number)
            case Recycled(reason):
                self._restarted(slot, "recycled", reason, None)
            case Faulted():
                self._faulted(slot, report, now)

    def _restarted(
        self, slot: Slot | None, cause: str, message: str, evidence: str | None, route: str | None = None
    ) -> None:
        number = slot.number if slot else None
        self._ledger.record(Restarted(time.time(), -1 if number is None else number, cause, self._ledger.layout.task))
        text = f"Restart{f' during {route}' if route else ''}: {message.rstrip('.')}."
        level = "info" if cause == "recycled" else "warning"
        self._events.emit(level, "restart", text, slot=number, cause=cause, route=route, evidence=evidence)

    def _faulted(self, slot: Slot, report: Faulted, now: float) -> None:
        self._check_folder()
        fault, job = report.fault, report.job
        if job:
            self._external_output = report.tails.get("collector", b"") if fault.external else b""
        name = f"{job.name}.{job.attempt}" if job else f"slot-{slot.number}-{time.time_ns() // 10**6}"
        evidence = self._dispatcher.debris.report(name, f"{fault.message}\nServer: {slot.launch_line}", report.tails)
        if fault.blame != "setup":
            self._restarted(slot, fault.cause, fault.message, evidence, job.name if job else None)
        if job:
            self._dispatcher.crashed(job.out, fault, evidence)
        if fault.blame == "setup":
            raise InputError(fault.message)
        if any(other.failed_starts < MAX_FAILED_STARTS for other in self.slots):
            if slot.failed_starts == MAX_FAILED_STARTS:
                text = f"This slot keeps failing: {fault.message}. It rests between tries; other slots take its routes."
                self._events.emit("error", "slot_fault", text, slot=slot.number, evidence=evidence)
            return
        if self._work.run is None and fault.cause == "collector_exited":
            output = _last_lines(report.tails.get("collector", b""))
            raise InputError(f"No collector starts: {fault.message}. See {evidence}, and its last output:\n{output}")
        last_words = report.tails.get("server", b"").decode(errors="replace").strip().splitlines()[-1:]
        text = f"No server works: {fault.message}." + "".join(f" Its last line: {line[:200]!r}." for line in last_words)
        text = f"{text} {self._how_started()}".rstrip()
        if self._work.run is None and fault.blame == "route":
            raise InputError(f"{text} Run `routewarden doctor`: most often Vulkan has no driver. See {evidence}")
        if not self._ledger.working_towns or now - self._worked_at >= self._settings.watchdog.give_up_s:
            raise HostNotReadyError(f"{text} See {evidence}")

    def _wind_down(self) -> None:
        notify(STOPPING=1)
        began = now = self._clock.now()
        while True:
            for slot in self.slots:
                slot.stop(now)
                slot.tick(now, wanted=False)
            if self._stop_asked and self._scorers.backlog and now - began < LAST_SCORES_S:
                with suppress(InputError, HostNotReadyError):  # no failure may cut the stopping short
                    self._score(now, wanted=False)
            elif self._scorers.end(now) and all(slot.state is SlotState.DOWN for slot in self.slots):
                break
            notify(WATCHDOG=1)
            self._clock.wait(self._selector, 0.01)
            now = self._clock.now()
        for slot in self.slots:
            if slot.job and slot.job.out in self._dispatcher.in_flight:
                self._dispatcher.interrupted(slot.job.out)
            slot.close()
        for scorer in self._scorers.all:
            scorer.log.close()
        self._dispatcher.debris.close()

    def _conclude(self, state: str, message: str) -> Status:
        counts, totals = self._ledger.counts, self._ledger.totals
        summary = (
            f"{counts.accepted:,} of {count(counts.planned, 'route')} accepted ({count(totals.frames, 'frame')}), "
            f"{counts.rejected:,} rejected, {counts.failed:,} failed, {counts.pending:,} pending."
        )
        if ended := totals.attempts - totals.in_flight:
            summary += f" Yield: {percent(totals.clean / ended)} of {count(ended, 'attempt')}."
        if self._had_work or self._met or state != "finished":  # a rerun of a finished plan is no news
            level, opening = ("error", "Gave up") if state == "gave_up" else ("info", state.capitalize())
            self._events.emit(level, state, f"{opening}: {summary} {message}".rstrip())
        status = self._reporter.beat(self._clock.now(), state, message, [])
        self._reporter.close()
        return status
