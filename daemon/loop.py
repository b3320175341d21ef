"""The daemon's one loop: each pass compares what should be running with what is, then waits for an event."""

import selectors
import time
from collections.abc import Sequence
from contextlib import suppress

from daemon.clock import LoopClock, waking_on_signals
from daemon.dispatcher import RouteDispatcher
from daemon.giving_up import MAX_FAILED_STARTS, GiveUpPolicy
from daemon.inputs import DaemonSetup, PlanOutline, RouteSource
from daemon.monitoring.failure_reports import FailureReports
from daemon.monitoring.notify import notify
from daemon.monitoring.snapshot import RunState
from daemon.monitoring.status import Status
from daemon.policy import disk, recycling
from daemon.policy.faults import ProcessFault
from daemon.policy.ledger import Ledger
from daemon.processes import gpus
from daemon.processes.orphan_reaper import OrphanReaper
from daemon.reporter import Observer, StatusReporter
from daemon.scorer import ScorerPool
from daemon.slots.context import SlotContext
from daemon.slots.reports import RouteDriven, RouteUnplannable, SlotFailed, SlotRecycled, SlotReport
from daemon.slots.slot import Slot
from daemon.slots.states import SlotState
from routestore import dataset_guard
from routestore.display.text import count
from routestore.errors import HostNotReadyError, InputError
from routestore.journal import Restarted
from routestore.messages import Scored, SmokeChecked, Warned
from routestore.plan import Planned
from routestore.records import ServerFacts

HEARTBEAT_S = 1.0
SUSPENSION_S = 5.0  # a pass that is this late means that the daemon itself was suspended
LAST_SCORES_S = 2.0  # on a stop, the time that the scorer gets for its backlog
MAX_BACKLOG_PER_SLOT = 2  # drives that may wait for a scorer
_NO_SLOT = -1  # in the journal, for a scorer's restart


class Daemon:
    """The caller holds the lock on the ledger's layout."""

    def __init__(
        self,
        setup: DaemonSetup,
        plan: PlanOutline,
        ledger: Ledger,
        source: RouteSource,
        observer: Observer,
        clock: LoopClock,
    ) -> None:
        settings, layout, now = setup.settings, ledger.layout, clock.now()
        self._plan, self._ledger, self._source, self._clock = plan, ledger, source, clock
        self._selector = selectors.DefaultSelector()
        self._reporter = StatusReporter(ledger, settings, plan.frame_target, observer)
        self._events = self._reporter.events
        self._failures = FailureReports(layout, settings.disk)
        self._disk = disk.DiskSpace(layout, settings.disk)
        self._reaper = OrphanReaper()

        is_real = setup.launcher.kind != "standin"
        cards = gpus.usable(settings.gpus) if is_real else settings.gpus
        slots = settings.slots or len(cards) or 1
        context = SlotContext(
            layout=layout,
            settings=settings,
            launcher=setup.launcher,
            collector_settings=setup.collector_settings,
            frame_s=setup.frame_s,
            collector_uses_gpu=setup.collector_uses_gpu,
            selector=self._selector,
            gpus=gpus.GpuWatch(is_real),
            memory_mib=recycling.memory_share_mib(slots),
            disk=self._disk,
            reaper=self._reaper,
        )
        self.slots = [Slot(n, cards[n % len(cards)] if cards else None, context, now) for n in range(slots)]
        self._scorers = ScorerPool(slots, layout, setup.scorer_settings, settings, self._selector)
        self._dispatcher = RouteDispatcher(ledger, settings, plan, self._scorers, self._events, self._failures)
        self._give_up = GiveUpPolicy(setup, ledger, self.slots, now)

        self._needs_server = plan.needs_server
        self._had_pending_routes = bool(ledger.counts.pending)
        self._server_answered = False
        self._stop_asked = False
        self._has_disk_space = True
        self._pause_reason = ""
        self._journal_error = ""
        self._heartbeat_at = 0.0

    def stop(self) -> None:
        self._stop_asked = True

    def run(self) -> Status:
        """Returns when the plan is done or a stop was asked for. No child outlives it, whatever it raises."""
        state: RunState = "gave_up"
        message = ""
        with self._selector, waking_on_signals(self._selector, self.stop):
            try:
                self._start()
                self._loop()
                state = "stopped" if self._stop_asked else "finished"
                if state == "finished" and (missing := self._plan.frame_target - self._ledger.totals.frames) > 0:
                    message = f"{missing:,} frames short of plan.frames: new routes are not being accepted."
            except Exception as error:
                message = str(error) or repr(error)
                raise
            finally:
                self._shut_down()
                self._reaper.close()
                is_news = self._had_pending_routes or self._server_answered or state != "finished"
                if is_news:  # a rerun of a finished plan logs nothing
                    self._reporter.log_summary(state, message)
                status = self._reporter.heartbeat(self._clock.now(), state, message, [])
                self._reporter.close()
        return status

    def _start(self) -> None:
        counts = self._ledger.counts
        try:
            self._reaper.start(self._ledger.layout.run)
        except OSError as error:
            raise HostNotReadyError(f"Cannot start a process: {error}.") from error
        self._log_plan_warnings(self._plan.warnings)
        self._dispatcher.resume()
        if counts.pending or self._needs_server:
            todo = f"{counts.pending:,} of {count(counts.planned, 'route')} to drive" if counts.pending else "Starting"
            text = f"{todo}, on {count(len(self.slots), 'slot')}."
            self._events.log.info("started", message=" ".join([text, *self._plan.notes]))
        notify(READY=1)

    def _log_plan_warnings(self, warnings: Sequence[str]) -> None:
        for warning in warnings:
            self._events.log.warning("plan", message=warning)

    def _loop(self) -> None:
        now = self._clock.now()
        while not self._stop_asked and self._tick(now):
            waits = [self._heartbeat_at - now, self._scorers.wake_in_s(), *(slot.wake_in_s(now) for slot in self.slots)]
            wait_s = max(0.0, min(waits))
            self._clock.wait(self._selector, wait_s)
            before, now = now, self._clock.now()
            if (late_s := now - before - wait_s) > SUSPENSION_S:  # the children were most likely suspended too
                self._scorers.extend_deadlines(late_s)
                for slot in self.slots:
                    slot.extend_deadlines(late_s, now)

    def _tick(self, now: float) -> bool:
        """False when nothing is left to do."""
        self._check_folder()
        dispatcher, heartbeat_is_due = self._dispatcher, now >= self._heartbeat_at
        if heartbeat_is_due:
            dispatcher.follow_retries()
            self._check_disk_space()
        self._refill_queue()
        has_work = bool(dispatcher.queue or self._needs_server)
        for slot in self.slots:
            for report in slot.tick(now, wanted=(has_work or slot.job is not None) and self._has_disk_space):
                self._handle(slot, report, now)
            dispatcher.request_smoke_check(slot)
        self._tick_scorers(now, wanted=bool(dispatcher.in_flight))
        self._hand_out_routes(now)
        if heartbeat_is_due:
            self._heartbeat_at = now + HEARTBEAT_S
            state: RunState = "paused" if self._pause_reason else "running"
            self._reporter.heartbeat(now, state, self._pause_reason, self.slots, self._free_slots_wait_for())
        self._refill_queue()
        if dispatcher.queue or dispatcher.in_flight or self._needs_server:
            return True
        if not dispatcher.suspended_towns_are_at_fault:
            raise self._give_up.error_for_suspended_towns(dispatcher.suspended_towns)
        dispatcher.fail_suspended_towns()
        return False

    @property
    def _backlog_is_full(self) -> bool:
        return self._scorers.backlog > MAX_BACKLOG_PER_SLOT * len(self.slots)

    def _free_slots_wait_for(self) -> str:
        """Empty if nothing keeps a free slot from getting a route."""
        if self._pause_reason:
            return "room on the disk"
        if self._backlog_is_full or (self._scorers.backlog and not self._dispatcher.queue):
            return f"the scorer, which has {count(self._scorers.backlog, 'drive')} to check"
        return "" if self._dispatcher.queue or self._needs_server else "a route: the last ones are being driven"

    def _hand_out_routes(self, now: float) -> None:
        for slot in self.slots:
            if not slot.is_free or not self._dispatcher.queue or self._backlog_is_full:
                continue
            self._check_disk_space()
            if not self._has_disk_space:
                return
            try:
                self._dispatcher.hand_out(slot, now)
                self._journal_error = ""
            except OSError as error:
                if error.errno not in disk.FULL:
                    kind = InputError if isinstance(error, PermissionError | IsADirectoryError) else HostNotReadyError
                    raise kind(f"{self._ledger.layout.journal}: {error.strerror}. Make it writable.") from error
                self._journal_error = f"the journal cannot be written: {error.strerror}"
            self._check_disk_space()

    def _refill_queue(self) -> None:
        if not self._dispatcher.queue and not self._needs_server:
            self._add_routes(self._source.more_routes(self._ledger, self._dispatcher.suspended_towns))

    def _add_routes(self, routes: Sequence[Planned]) -> None:
        if routes:
            self._ledger.add(routes)
            self._dispatcher.enqueue([planned.name for planned in routes])

    def _check_disk_space(self) -> None:
        """Pauses or resumes the run."""
        self._check_folder()
        shortage = self._disk.shortage() or self._scorers.disk_error
        self._has_disk_space = not shortage  # a full journal does not count: only the next write can show that it fits
        reason = shortage or self._journal_error
        if reason and not self._pause_reason:
            self._events.log.warning("paused", message=f"Paused: {reason}. The run goes on when there is room.")
        elif self._pause_reason and not reason:
            self._events.log.info("resumed", message="There is room again.")
        self._pause_reason = reason

    def _check_folder(self) -> None:
        if dataset_guard.is_lost(self._ledger.layout.root):
            raise HostNotReadyError(f"{self._ledger.layout.root} has been moved, deleted or unmounted.")

    def _tick_scorers(self, now: float, wanted: bool) -> None:
        for scorer, request, reply in self._scorers.tick(now, wanted):
            if isinstance(reply, ProcessFault):
                self._record_restart(None, reply.cause, reply.message, evidence=str(scorer.log.path))
            elif request and isinstance(reply, Scored):
                self._dispatcher.scored(request.staged, reply)
                self._heartbeat_at = min(self._heartbeat_at, now + 0.1)  # so that `status` soon shows the route
            elif request and isinstance(reply, SmokeChecked):
                self._dispatcher.smoke_checked(request.staged, reply, now)

    def _handle(self, slot: Slot, report: SlotReport, now: float) -> None:
        match report:
            case ServerFacts():
                self._server_is_ready(report)
            case RouteDriven(job):
                self._give_up.note_route_driven(now)
                self._dispatcher.driven(job.out)
            case RouteUnplannable(job, reason):
                self._dispatcher.unplannable(job.out, reason)
            case Warned(event, text):
                self._events.for_slot(slot.number).warning(event, message=text)
            case SlotRecycled(reason):
                self._record_restart(slot.number, "recycled", reason)
            case SlotFailed():
                self._slot_failed(slot, report, now)

    def _server_is_ready(self, server: ServerFacts) -> None:
        update = self._source.routes_for_server(server, self._ledger)
        self._needs_server = False
        self._add_routes(update.routes)
        self._ledger.awaited = 0  # also if all that were waiting have been skipped
        self._log_plan_warnings(update.warnings)
        self._dispatcher.run = update.run
        name = "stand-in (drawn pictures, not for training)" if server.standin else f"CARLA {server.version}"
        if not self._server_answered:
            article = "the " if server.standin else ""
            self._events.log.info("server", message=f"The server is {article}{name}.")
        self._server_answered = True
        self._reporter.server = name

    def _record_restart(
        self, slot: int | None, cause: str, message: str, *, route: str | None = None, evidence: str | None = None
    ) -> None:
        self._ledger.record(Restarted(time.time(), _NO_SLOT if slot is None else slot, cause, self._ledger.layout.task))
        log = self._events.for_slot(slot).bind(route=route)
        write = log.info if cause == "recycled" else log.warning
        opening = f"Restart during {route}" if route else "Restart"
        write("restart", message=f"{opening}: {message.rstrip('.')}.", cause=cause, evidence=evidence)

    def _slot_failed(self, slot: Slot, failure: SlotFailed, now: float) -> None:
        self._check_folder()
        self._give_up.note_failure(failure)
        fault, job = failure.fault, failure.job
        name = f"{job.name}.{job.attempt}" if job else f"slot-{slot.number}-{time.time_ns() // 10**6}"
        evidence = self._failures.add(name, f"{fault.message}\nServer: {slot.processes.launch_line}", failure.log_tails)
        if fault.blame != "setup":
            route = job.name if job else None
            self._record_restart(slot.number, fault.cause, fault.message, route=route, evidence=evidence)
        if job:
            self._dispatcher.crashed(job.out, fault, evidence)
        if fault.blame == "setup":
            raise InputError(fault.message)
        if self._give_up.no_slot_starts:
            is_new_dataset = self._dispatcher.run is None
            if error := self._give_up.error_for_failed_starts(failure, evidence, is_new_dataset, now):
                raise error
        elif slot.failed_starts == MAX_FAILED_STARTS:
            text = f"This slot keeps failing: {fault.message}. It rests between tries; other slots take its routes."
            self._events.for_slot(slot.number).error("slot_fault", message=text, evidence=evidence)

    def _shut_down(self) -> None:
        notify(STOPPING=1)
        began = now = self._clock.now()
        while True:
            for slot in self.slots:
                slot.stop(now)
                slot.tick(now, wanted=False)
            if self._stop_asked and self._scorers.backlog and now - began < LAST_SCORES_S:
                with suppress(InputError, HostNotReadyError):  # no failure may cut the stopping short
                    self._tick_scorers(now, wanted=False)
            elif self._scorers.end(now) and all(slot.state is SlotState.DOWN for slot in self.slots):
                break
            notify(WATCHDOG=1)
            self._clock.wait(self._selector, 0.01)
            now = self._clock.now()
        for slot in self.slots:
            if slot.job and slot.job.out in self._dispatcher.in_flight:
                self._dispatcher.interrupted(slot.job.out)
            slot.processes.close_logs()
        self._scorers.close_logs()
        self._dispatcher.close()
