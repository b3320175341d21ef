"""The life of a route: handed to a slot, then to the scorer, then done or queued again."""

import time
from dataclasses import dataclass
from pathlib import Path

import xxhash

from daemon.monitoring.events import Events
from daemon.policy.blame import CrashBlame
from daemon.policy.disk import Debris, leftovers
from daemon.policy.faults import GPU_FAULT, ProcessFault
from daemon.policy.ledger import NEEDS_A_PERSON, Ledger
from daemon.policy.route_queue import RouteQueue
from daemon.policy.smoke_gate import SmokeGate, YieldWatch
from daemon.policy.states import SlotState
from daemon.scorer import ScorerPool
from daemon.settings import DaemonSettings
from daemon.slot import Slot
from routestore import journal
from routestore.journal import Ended, Outcome, Requeued
from routestore.messages import DriveJob, Scored, ScoreRequest, Smoked, SmokeRequest
from routestore.plan import Planned
from routestore.records import RECORD_FILE, Verdict

MAX_UNCHARGED = 5  # attempts at one route that faults of the host or of a slot may cost
MAX_ABANDONED = 20  # deaths of the daemon during one route; each new daemon begins with the same routes


@dataclass
class Attempt:
    planned: Planned
    number: int
    staged: Path
    slot: Slot | None = None  # None for one that an earlier daemon drove
    server_pid: int = 0
    smoked: bool = False


class RouteDispatcher:
    def __init__(
        self, ledger: Ledger, settings: DaemonSettings, town_block: int, scorers: ScorerPool, events: Events
    ) -> None:
        self.ledger, self._settings, self._scorers, self._events = ledger, settings, scorers, events
        self.queue = RouteQueue(town_block)
        self.in_flight: dict[str, Attempt] = {}  # by staging folder; being driven or scored
        self.suspended_towns: dict[str, str] = {}  # towns in which every route crashes, to how
        self.debris = Debris(ledger.layout, settings.disk)
        self.run = ""  # the <run> folder, known once a server has answered
        self._blame = CrashBlame(settings.watchdog.attempts)
        self._gate = SmokeGate(settings.watchdog.smoke_frames, ledger.totals.frames)
        self._yield = YieldWatch()
        self._retries_read = ledger.layout.retries.stat().st_size if ledger.layout.retries.exists() else 0
        ledger.layout.staging.mkdir(parents=True, exist_ok=True)

    def resume(self, run: str | None) -> None:
        """Scores what an earlier daemon had driven to its end, clears the rest of staging/, and fills the queue."""
        layout, self.run = self.ledger.layout, run or ""
        for folder in leftovers(layout):
            name, _, number = folder.name.rpartition(".")
            history = self.ledger.open.get(name)
            if run and history and number == str(history.attempts) and (folder / RECORD_FILE).exists():
                self.in_flight[str(folder)] = Attempt(history.planned, history.attempts, folder)
                self.driven(str(folder))
            else:
                self.debris.discard(folder)
        self.ledger.record()
        self._charge_daemon_deaths()
        self.offer(list(self.ledger.open))

    def _charge_daemon_deaths(self) -> None:
        """A route can take the daemon with it, as by using up a job's memory. systemd would restart that for ever."""
        scoring = {attempt.planned.name for attempt in self.in_flight.values()}
        for name, history in self.ledger.open.items():
            if history.abandoned >= MAX_ABANDONED and self.ledger.is_in_flight(name) and name not in scoring:
                message = f"the daemon died during over {MAX_ABANDONED} of its attempts"
                self.ledger.record(Ended(time.time(), name, history.attempts, "crashed", True, "daemon_died", message))
                self._events.emit("error", "uncharged", f"{name}: {message}. This one is charged.", route=name)

    def offer(self, names: list[str]) -> None:
        busy = {attempt.planned.name for attempt in self.in_flight.values()}
        for name in names:
            history = self.ledger.open.get(name)
            waiting = history and name not in busy and self.ledger.standing(history) == "pending"
            if history and waiting and history.planned.town not in self.suspended_towns:
                self.queue.put(history.planned)

    def follow_retries(self) -> None:
        """Takes in what `retry` has requeued since the last look."""
        path = self.ledger.layout.retries
        if not path.exists() or path.stat().st_size <= self._retries_read:
            return
        data = path.read_bytes()
        end = data.rfind(b"\n") + 1
        entries = [entry for entry in journal.parse(data[self._retries_read : end]) if isinstance(entry, Requeued)]
        self._retries_read = end
        for entry in entries:
            self.ledger.note(entry)
        self.offer([entry.route for entry in entries])

    def hand_out(self, slot: Slot, now: float) -> None:
        """Raises OSError, with the route queued again, if the attempt cannot be recorded."""
        assert slot.server
        planned = self.queue.take(slot.number)
        try:
            number = self.ledger.start(planned.name)
        except OSError:
            self.queue.put(planned)
            raise
        staged = self.ledger.layout.staging / f"{planned.name}.{number}"
        self.in_flight[str(staged)] = Attempt(planned, number, staged, slot, slot.server.pid)
        seed = xxhash.xxh32_intdigest(f"{self._settings.seed}/{staged.name}".encode()) >> 1
        slot.drive(DriveJob(planned.name, planned.route, number, seed, str(staged)), now)

    def smoke_check(self, slot: Slot) -> None:
        """A first route may be very long, so it is checked as soon as it has frames enough."""
        if slot.job and self._gate.frames_left and slot.frames >= self._settings.watchdog.smoke_frames:
            attempt = self.in_flight[slot.job.out]
            if not attempt.smoked:
                attempt.smoked = True
                self._scorers.submit(SmokeRequest(slot.job.out), slot.number)

    def smoked(self, staged: str, reply: Smoked, now: float) -> None:
        attempt = self.in_flight.get(staged)
        slot = attempt.slot if attempt else None
        if not (attempt and slot and slot.job and slot.job.out == staged and slot.state is not SlotState.STOPPING):
            return  # the route has ended since, and gets the check again with its score
        if not reply.findings:
            self._gate.passed(slot.number, slot.frames)
            return
        self._gate.failed(slot.number, attempt.server_pid, reply.findings)
        slot.fail(ProcessFault(reply.findings[0].kind, f"smoke test: {reply.findings[0].message}", "host"), now)

    def driven(self, staged: str) -> None:
        attempt, layout = self.in_flight[staged], self.ledger.layout
        planned = attempt.planned
        accepted = layout.destination(self.run, planned.split, planned.name.rpartition("_Rep")[0], planned.name)
        smoke = bool(self._gate.frames_left and attempt.slot)
        order = ScoreRequest(staged, str(accepted), str(layout.rejected / attempt.staged.name), smoke)
        self._scorers.submit(order, attempt.slot.number if attempt.slot else 0)

    def unplannable(self, staged: str, message: str) -> None:
        self._end(
            self.in_flight[staged], "unplannable", Verdict(outcome="broken", reason="unplannable", message=message)
        )

    def interrupted(self, staged: str) -> None:
        self._end(self.in_flight[staged], "interrupted", Verdict(outcome="broken"))

    def crashed(self, staged: str, fault: ProcessFault, evidence: str | None) -> None:
        verdict = Verdict(outcome="broken", reason=fault.cause, message=fault.message)
        suspect = fault.blame == "route" or fault.cause == GPU_FAULT
        self._end(self.in_flight[staged], "crashed" if suspect else "interrupted", verdict, evidence)

    def scored(self, staged: str, reply: Scored) -> None:
        attempt, verdict = self.in_flight[staged], reply.verdict
        slot, evidence = attempt.slot, None
        if verdict.outcome == "broken":
            details = "\n".join(f"{finding.file}: {finding.message}" for finding in verdict.findings)
            evidence = self.debris.report(attempt.staged.name, details or verdict.message, {})
            if slot and reply.server_at_fault and slot.server and slot.server.pid == attempt.server_pid:
                slot.recycle(f"its last route had {verdict.reason}")
        elif slot:
            slot.published()
            self._blame.completed(slot.number, attempt.planned.town)
            self._gate.passed(slot.number, verdict.frames)
        if verdict.outcome == "rejected":
            evidence = str(self.ledger.layout.rejected / attempt.staged.name)
            self.ledger.rejected_folders.append(attempt.staged.name)
            self.debris.trim_rejected(self.ledger.rejected_folders)
        # What a power cut or a bad set-up tore is not the route's doing.
        innocent = verdict.outcome == "broken" and (slot is None or bool(reply.smoke))
        self._end(attempt, "interrupted" if innocent else verdict.outcome, verdict, evidence)
        if reply.smoke and slot:
            self._gate.failed(slot.number, attempt.server_pid, reply.smoke)

    def _end(self, attempt: Attempt, outcome: Outcome, verdict: Verdict, evidence: str | None = None) -> None:
        name, slot = attempt.planned.name, attempt.slot
        history = self.ledger.open[name]
        may_be_free = history.uncharged < MAX_UNCHARGED
        if outcome == "interrupted" and verdict.reason not in NEEDS_A_PERSON and not may_be_free:
            outcome = "crashed"
        first_crash, crash = not history.crashed, outcome in ("crashed", "broken")
        # A lost GPU is the host's fault once. If it goes on, it is this route or town that the card cannot take.
        excused = (slot and slot.number in self._blame.faulty_slots) or (first_crash and verdict.reason == GPU_FAULT)
        charged = outcome != "interrupted" and not (crash and excused and may_be_free)
        hazards, not_staged = list(verdict.hazards) or None, list(verdict.not_staged) or None
        facts = (verdict.reason, verdict.message, verdict.frames, hazards, not_staged)
        ended = Ended(time.time(), name, attempt.number, outcome, charged, *facts)
        self.ledger.record(ended)
        if may_be_free and history.uncharged == MAX_UNCHARGED:
            text = f"{name} has lost {MAX_UNCHARGED} attempts that were not charged, the last because {verdict.message}"
            self._events.emit("error", "uncharged", f"{text.rstrip('.')}. Further ones are charged.", route=name)
        if ended.cause != "interrupted" and (
            collapse := self._yield.add(ended)
        ):  # a stop that was asked for is no news
            self._events.emit("warning", "yield_fell", collapse)
        del self.in_flight[str(attempt.staged)]
        self.debris.discard(attempt.staged)
        if crash and slot:
            self._blame_slot_or_town(attempt.planned, slot.number, first_crash, verdict.message)
        self.offer([name])
        standing = "accepted" if outcome == "accepted" else self.ledger.standing(history)
        if standing == "pending" and (outcome == "crashed" or (outcome == "interrupted" and not verdict.findings)):
            return  # the restart's line tells of it
        text = f"{name} {outcome}" + (f", {verdict.frames} frames" if verdict.frames else "")
        text += "" if verdict.score is None else f", score {verdict.score:.1f}"
        why = verdict.message.partition("\n")[0].rstrip(".:")
        text += f": {why}." if why else "."
        text += {"accepted": "", "pending": " It will be driven again."}.get(standing, f" Set aside as {standing}.")
        self._events.emit(
            {"accepted": "info", "failed": "error"}.get(standing, "warning"),
            "route",
            text,
            slot=slot.number if slot else None,
            route=name,
            town=attempt.planned.town,
            attempt=attempt.number,
            outcome=outcome,
            standing=standing,
            reason=verdict.reason or None,
            frames=verdict.frames,
            score=verdict.score,
            evidence=evidence,
        )

    def _blame_slot_or_town(self, planned: Planned, slot: int, first_crash: bool, message: str) -> None:
        town = planned.town
        self._blame.crashed(slot, town, planned.name, first_crash)
        if self._blame.keeps_crashing(town):
            self.queue.try_elsewhere(slot, town)
        refunds = self._blame.mark_slot_faulty(slot, town in self.ledger.working_towns)
        if refunds:
            text = f"Routes crash here while other slots finish theirs: {message}. They are not charged for it."
            self._events.emit("error", "slot_fault", text, slot=slot)
        elif refunds := self._blame.suspend_town(town, sum(h.planned.town == town for h in self.ledger.open.values())):
            self.suspended_towns[town] = message
            self.queue.withdraw(town)
            text = f"Route after route crashes in {town}: {message}. Its routes are put off, with their attempts back."
            self._events.emit("error", "town_fault", text, town=town)
        self.ledger.record(*(Requeued(time.time(), name) for name in refunds if name in self.ledger.open))
        self.offer(sorted(refunds))

    def fail_suspended_towns(self) -> bool:
        """A town that has never worked, where another has, is at fault itself. Otherwise the host may be: False."""
        working = self.ledger.working_towns
        if self.suspended_towns and (not working or working & self.suspended_towns.keys()):
            return False
        self.ledger.record(
            *(
                Ended(
                    time.time(), name, history.attempts, "unplannable", False, "town_fault", self.suspended_towns[town]
                )
                for name, history in self.ledger.open.items()
                if (town := history.planned.town) in self.suspended_towns and self.ledger.standing(history) == "pending"
            )
        )
        return True
