"""The life of a route: handed to a slot, then to the scorer, then done or queued again."""

import time
from dataclasses import dataclass
from pathlib import Path

import xxhash

from daemon.inputs import PlanOutline
from daemon.monitoring.events import EventLog
from daemon.monitoring.failure_reports import FailureReports
from daemon.policy.blame import CrashBlame
from daemon.policy.faults import GPU_FAULT, ProcessFault
from daemon.policy.ledger import ALWAYS_FREE_REASONS, Ledger, RouteHistory
from daemon.policy.route_queue import RouteQueue
from daemon.policy.smoke_gate import SmokeGate
from daemon.policy.staging import StagingCleaner, leftovers
from daemon.policy.student_gate import StudentGate
from daemon.policy.yield_alarm import YieldAlarm
from daemon.scorer import ScorerPool
from daemon.settings import DaemonSettings
from daemon.slots.slot import Slot
from routestore import journal
from routestore.journal import Ended, Outcome, Requeued
from routestore.messages import DriveJob, Scored, ScoreRequest, SmokeChecked, SmokeRequest
from routestore.plan import Planned
from routestore.records import AGENT_FAILURE, RECORD_FILE, Verdict

MAX_UNCHARGED = 5  # attempts at one route that faults of the host or of a slot may cost
MAX_ABANDONED = 20  # deaths of the daemon during one route; each new daemon begins with the same routes


@dataclass
class RouteAttempt:
    planned: Planned
    number: int
    staged: Path
    slot: Slot | None = None  # None for one that an earlier daemon drove
    server_pid: int = 0
    smoke_requested: bool = False


class RouteDispatcher:
    def __init__(
        self,
        ledger: Ledger,
        settings: DaemonSettings,
        plan: PlanOutline,
        scorers: ScorerPool,
        events: EventLog,
        failures: FailureReports,
    ) -> None:
        self._ledger, self._settings, self._scorers = ledger, settings, scorers
        self._events, self._failures = events, failures
        self.queue = RouteQueue(plan.town_block)
        self.in_flight: dict[str, RouteAttempt] = {}  # by staging folder; being driven or scored
        self.suspended_towns: dict[str, str] = {}  # towns in which every route crashes, to the last error
        self.run = plan.run
        self._cleaner = StagingCleaner(ledger.layout, settings.disk)
        self._blame = CrashBlame(settings.watchdog.attempts)
        self._is_evaluation = ledger.layout.is_evaluation
        smoke_frames = 0 if self._is_evaluation else settings.watchdog.smoke_frames  # bad driving would fail it
        self._smoke_gate = SmokeGate(smoke_frames, ledger.totals.frames)
        self._student_gate = StudentGate(ledger)
        self._yield_alarm = YieldAlarm()
        self._retries_read = ledger.layout.retries.stat().st_size if ledger.layout.retries.exists() else 0
        ledger.layout.staging.mkdir(parents=True, exist_ok=True)

    def resume(self) -> None:
        """Scores what an earlier daemon had driven to its end, clears the rest of staging/, and fills the queue."""
        for folder in leftovers(self._ledger.layout):
            name, _, number = folder.name.rpartition(".")
            history = self._ledger.open.get(name)
            if self.run and history and number == str(history.attempts) and (folder / RECORD_FILE).exists():
                self.in_flight[str(folder)] = RouteAttempt(history.planned, history.attempts, folder)
                self.driven(str(folder))
            else:
                self._cleaner.discard(folder)
        self._ledger.record()
        self._charge_daemon_deaths()
        self.enqueue(list(self._ledger.open))

    def close(self) -> None:
        self._cleaner.close()

    def _routes_in_flight(self) -> set[str]:
        return {attempt.planned.name for attempt in self.in_flight.values()}

    def _charge_daemon_deaths(self) -> None:
        """A route can kill the daemon, as by using up a job's memory. systemd would restart that for ever."""
        ledger, being_scored = self._ledger, self._routes_in_flight()
        for name, history in ledger.open.items():
            if history.abandoned >= MAX_ABANDONED and ledger.is_in_flight(name) and name not in being_scored:
                message = f"the daemon died during over {MAX_ABANDONED} of its attempts"
                ledger.record(Ended(time.time(), name, history.attempts, "crashed", True, "daemon_died", message))
                self._events.for_route(name).error("uncharged", message=f"{name}: {message}. This one is charged.")

    def enqueue(self, names: list[str]) -> None:
        """Queues those of the routes that are pending, not in flight, and not in a suspended town."""
        in_flight = self._routes_in_flight()
        for name in names:
            history = self._ledger.open.get(name)
            if history is None or name in in_flight or history.planned.town in self.suspended_towns:
                continue
            if self._ledger.standing(history) == "pending":
                self.queue.put(history.planned)

    def follow_retries(self) -> None:
        """Takes in what `retry` has requeued since the last call."""
        path = self._ledger.layout.retries
        if not path.exists() or path.stat().st_size <= self._retries_read:
            return
        data = path.read_bytes()
        end = data.rfind(b"\n") + 1
        entries = [entry for entry in journal.parse(data[self._retries_read : end]) if isinstance(entry, Requeued)]
        self._retries_read = end
        for entry in entries:
            self._ledger.note(entry)
        self.enqueue([entry.route for entry in entries])

    def hand_out(self, slot: Slot, now: float) -> None:
        """Raises OSError, with the route queued again, if the attempt cannot be recorded."""
        assert slot.processes.server
        planned = self.queue.take(slot.number)
        try:
            number = self._ledger.start(planned.name)
        except OSError:
            self.queue.put(planned)
            raise
        staged = self._ledger.layout.staging / f"{planned.name}.{number}"
        self.in_flight[str(staged)] = RouteAttempt(planned, number, staged, slot, slot.processes.server.pid)
        # In an evaluation, an attempt after a simulator's fault meets the traffic that the first would have met.
        drive = planned.name if self._is_evaluation else staged.name
        seed = xxhash.xxh32_intdigest(f"{self._settings.seed}/{drive}".encode()) >> 1
        route, maps = self._ledger.open[planned.name].route, str(self._ledger.layout.maps)
        slot.drive(DriveJob(planned.name, route, number, seed, str(staged), maps), now)

    def request_smoke_check(self, slot: Slot) -> None:
        """A first route may be very long, so it is checked as soon as it has enough frames."""
        if slot.job and self._smoke_gate.frames_left and slot.frames >= self._settings.watchdog.smoke_frames:
            attempt = self.in_flight[slot.job.out]
            if not attempt.smoke_requested:
                attempt.smoke_requested = True
                self._scorers.submit(SmokeRequest(slot.job.out), slot.number)

    def smoke_checked(self, staged: str, reply: SmokeChecked, now: float) -> None:
        attempt = self.in_flight.get(staged)
        slot = attempt.slot if attempt else None
        if not (attempt and slot and slot.is_running and slot.job and slot.job.out == staged):
            return  # the route has ended since, and gets the check again with its score
        if not reply.findings:
            self._smoke_gate.passed(slot.number, slot.frames)
            return
        self._smoke_gate.failed(slot.number, attempt.server_pid, reply.findings)
        slot.fail(ProcessFault(reply.findings[0].kind, f"smoke test: {reply.findings[0].message}", "host"), now)

    def driven(self, staged: str) -> None:
        assert self.run, "a server has answered, or nothing could have been driven"
        attempt, layout = self.in_flight[staged], self._ledger.layout
        planned = attempt.planned
        accepted = layout.destination(self.run, planned.split, planned.name.rpartition("_Rep")[0], planned.name)
        if self._is_evaluation:
            accepted = layout.evaluated_route(planned.name)
        smoke = bool(self._smoke_gate.frames_left and attempt.slot)
        request = ScoreRequest(staged, str(accepted), str(layout.rejected / attempt.staged.name), smoke, layout.task)
        self._scorers.submit(request, attempt.slot.number if attempt.slot else 0)

    def unplannable(self, staged: str, message: str) -> None:
        verdict = Verdict(outcome="broken", reason="unplannable", message=message)
        self._end(self.in_flight[staged], "unplannable", verdict)

    def interrupted(self, staged: str) -> None:
        self._end(self.in_flight[staged], "interrupted", Verdict(outcome="broken"))

    def crashed(self, staged: str, fault: ProcessFault, evidence: str | None) -> None:
        verdict = Verdict(outcome="broken", reason=fault.cause, message=fault.message)
        route_may_be_cause = fault.blame == "route" or fault.cause == GPU_FAULT
        self._end(self.in_flight[staged], "crashed" if route_may_be_cause else "interrupted", verdict, evidence)

    def scored(self, staged: str, reply: Scored) -> None:
        attempt, verdict = self.in_flight[staged], reply.verdict
        slot, evidence = attempt.slot, None
        if verdict.outcome == "broken":
            details = "\n".join(finding.text for finding in verdict.findings)
            evidence = self._failures.add(attempt.staged.name, details or verdict.message, {})
            server = slot.processes.server if slot else None
            if slot and reply.server_at_fault and server and server.pid == attempt.server_pid:
                slot.recycle(f"its last route had {verdict.reason}")
        elif slot:
            slot.reset_backoff()
            self._blame.completed(slot.number, attempt.planned.town)
            self._smoke_gate.passed(slot.number, verdict.frames)
        if verdict.outcome == "rejected":
            evidence = str(self._ledger.layout.rejected / attempt.staged.name)
            self._ledger.rejected_folders.append(attempt.staged.name)
        self._ledger.rejected_folders += reply.rejected_recoveries
        if verdict.outcome == "rejected" or reply.rejected_recoveries:
            self._cleaner.trim_rejected(self._ledger.rejected_folders)
        # A route is not charged for files that a power cut (under an earlier daemon) or a bad set-up has broken.
        is_free = verdict.outcome == "broken" and (slot is None or bool(reply.smoke))
        earlier_reason = self._ledger.open[attempt.planned.name].reason
        self._end(attempt, "interrupted" if is_free else verdict.outcome, verdict, evidence)
        if verdict.reason == AGENT_FAILURE:
            self._student_gate.failed(attempt.planned.name, earlier_reason != AGENT_FAILURE, verdict.message)
        elif verdict.outcome == "accepted":
            self._student_gate.passed()
        if reply.smoke and slot:
            self._smoke_gate.failed(slot.number, attempt.server_pid, reply.smoke)

    def _end(self, attempt: RouteAttempt, outcome: Outcome, verdict: Verdict, evidence: str | None = None) -> None:
        name = attempt.planned.name
        history = self._ledger.open[name]
        is_first_crash, may_be_free = not history.crashed, history.uncharged < MAX_UNCHARGED
        if outcome == "interrupted" and verdict.reason not in ALWAYS_FREE_REASONS and not may_be_free:
            outcome = "crashed"
        is_crash = outcome in ("crashed", "broken")
        is_free = outcome == "interrupted" or (is_crash and may_be_free and self._is_excused(attempt, history, verdict))
        ended = Ended(
            time.time(),
            name,
            attempt.number,
            outcome,
            charged=not is_free,
            reason=verdict.reason,
            message=verdict.message,
            frames=verdict.frames,
            hazards=list(verdict.hazards) or None,
            played=list(verdict.played) or None,
            not_staged=list(verdict.not_staged) or None,
            no_room=self._news_of_room(attempt.planned.town, verdict),
        )
        self._ledger.record(ended)
        if may_be_free and history.uncharged == MAX_UNCHARGED:
            text = f"{name} has lost {MAX_UNCHARGED} attempts that were not charged, the last because {verdict.message}"
            self._events.for_route(name).error("uncharged", message=f"{text.rstrip('.')}. Further ones are charged.")
        was_stopped = ended.cause == "interrupted"  # a stop that was asked for says nothing of the yield
        if not was_stopped and (alarm := self._yield_alarm.add(ended)):
            self._events.log.warning("yield_fell", message=alarm)
        del self.in_flight[str(attempt.staged)]
        self._cleaner.discard(attempt.staged)
        if is_crash and attempt.slot:
            self._blame_slot_or_town(attempt.planned, attempt.slot.number, is_first_crash, verdict.message)
        self.enqueue([name])
        self._log_end(attempt, history, outcome, verdict, evidence)

    def _news_of_room(self, town: str, verdict: Verdict) -> dict[str, list[str]] | None:
        """Says once for each town which scenario types it has no room for."""
        if verdict.no_room is None or (types := list(verdict.no_room)) == self._ledger.totals.no_room.get(town):
            return None
        if types:
            self._events.log.info("no_room", message=f"{town} has no room for {', '.join(types)}.", town=town)
        return {town: types}

    def _is_excused(self, attempt: RouteAttempt, history: RouteHistory, verdict: Verdict) -> bool:
        """Whether a crash counts against the slot or the host, and not against the route."""
        if attempt.slot and attempt.slot.number in self._blame.faulty_slots:
            return True
        # A lost GPU is the host's fault once. If it goes on, it is this route or town that the card cannot take.
        return verdict.reason == GPU_FAULT and not history.crashed

    def _log_end(
        self, attempt: RouteAttempt, history: RouteHistory, outcome: Outcome, verdict: Verdict, evidence: str | None
    ) -> None:
        standing = "accepted" if outcome == "accepted" else self._ledger.standing(history)
        if standing == "pending" and (outcome == "crashed" or (outcome == "interrupted" and not verdict.findings)):
            return  # the `restart` event has reported it
        planned = attempt.planned
        text = f"{planned.name} {'scored' if self._is_evaluation and outcome == 'accepted' else outcome}"
        if verdict.frames:
            text += f", {verdict.frames} frames"
        if verdict.score is not None:
            text += f", score {verdict.score:.1f}"
        why = verdict.message.partition("\n")[0].rstrip(".:")
        text += f": {why}." if why else "."
        if standing == "pending":
            text += " It will be driven again."
        elif standing != "accepted":
            text += f" Set aside as {standing}."
        log = self._events.for_slot(attempt.slot.number if attempt.slot else None)
        log = log.bind(route=planned.name, town=planned.town, attempt=attempt.number)
        write = {"accepted": log.info, "failed": log.error}.get(standing, log.warning)
        write(
            "route",
            message=text,
            outcome=outcome,
            standing=standing,
            reason=verdict.reason or None,
            frames=verdict.frames,
            score=verdict.score,
            evidence=evidence,
        )

    def _blame_slot_or_town(self, planned: Planned, slot: int, is_first_crash: bool, message: str) -> None:
        """If the slot or the town is at fault, the routes that crashed there get their attempts back."""
        ledger, town = self._ledger, planned.town
        self._blame.crashed(slot, town, planned.name, is_first_crash)
        if self._blame.keeps_crashing(town):
            self.queue.try_elsewhere(slot, town)
        routes_left = sum(history.planned.town == town for history in ledger.open.values())
        if refunds := self._blame.mark_slot_faulty(slot, town in ledger.working_towns):
            text = f"Routes crash here while other slots finish theirs: {message}. They are not charged for it."
            self._events.for_slot(slot).error("slot_fault", message=text)
        elif refunds := self._blame.suspend_town(town, routes_left):
            self.suspended_towns[town] = message
            self.queue.remove_town(town)
            text = f"Route after route crashes in {town}: {message}. Its routes are put off, with their attempts back."
            self._events.log.error("town_fault", message=text, town=town)
        ledger.record(*(Requeued(time.time(), name) for name in refunds if name in ledger.open))
        self.enqueue(sorted(refunds))

    @property
    def suspended_towns_are_at_fault(self) -> bool:
        """A town is at fault if it has never worked while another has. Otherwise the host may be."""
        working = self._ledger.working_towns
        return all(working and town not in working for town in self.suspended_towns)

    def fail_suspended_towns(self) -> None:
        ledger, entries = self._ledger, []
        for name, history in ledger.open.items():
            town = history.planned.town
            if town in self.suspended_towns and ledger.standing(history) == "pending":
                message = self.suspended_towns[town]
                entries.append(Ended(time.time(), name, history.attempts, "unplannable", False, "town_fault", message))
        ledger.record(*entries)
