"""Tells the outside how the run is doing: the log, alerts, the snapshot, metrics and systemd."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

from daemon.monitoring import alerts, metrics, snapshot, status
from daemon.monitoring.events import Event, EventLog
from daemon.monitoring.notify import notify
from daemon.monitoring.snapshot import LIVE_STATES, RunState, SlotView, Snapshot
from daemon.policy.ledger import Ledger
from daemon.processes.logfile import LogFile
from daemon.settings import DaemonSettings
from daemon.slots.slot import Slot
from routestore.display.text import count, percent

RATE_WINDOW = 100  # routes over which the rate is taken
METRICS_EVERY_S = 10.0

Observer = Callable[[Event | status.Status], None]


def _waits_for(slot: Slot, free_slots_wait_for: str, now: float) -> str | None:
    if slot.state.phase not in ("idle", "down"):
        return None
    if not free_slots_wait_for and now < slot.start_at:
        return f"its next start, in {slot.start_at - now:.0f} s"
    return free_slots_wait_for or None


def _view(slot: Slot, task: int | None, free_slots_wait_for: str, now: float) -> SlotView:
    processes, job = slot.processes, slot.job
    return SlotView(
        slot=slot.number,
        task=task,
        host=os.uname().nodename,
        gpu=slot.gpu,
        port=processes.ports.rpc if processes.ports else None,
        server_pid=processes.server.pid if processes.server else None,
        collector_pid=processes.collector.pid if processes.collector else None,
        phase=slot.state.phase,
        route=job.name if job else None,
        town=job.route.town if job else None,
        frames=slot.frames,
        last_progress_s=round(now - slot.progress_at, 1),
        waits_for=_waits_for(slot, free_slots_wait_for, now),
    )


class StatusReporter:
    def __init__(self, ledger: Ledger, settings: DaemonSettings, frame_target: int, observer: Observer) -> None:
        layout = self._layout = ledger.layout
        self._ledger, self._settings, self._frame_target, self._observer = ledger, settings, frame_target, observer
        self._file = LogFile(layout.events, settings.disk.log_mib)
        self.events = EventLog(self._file, layout.task, self._on_event)
        earlier = snapshot.read(layout)
        self.server = earlier.server if earlier else ""
        self._pool = ThreadPoolExecutor(1)
        self._deliveries: deque[Future[str | None]] = deque()
        self._samples: deque[tuple[float, int, int]] = deque(maxlen=RATE_WINDOW)  # time, routes settled, frames
        self._metrics_due = 0.0

    def _on_event(self, event: Event) -> None:
        self._observer(event)
        if event["event"] not in alerts.ALERTS or not self._settings.on_event:
            return
        alert = {**event, "dir": str(self._layout.root)}
        if os.environ.get(alerts.RELAYED):
            with suppress(OSError):
                alerts.post(self._layout, alert)
        else:
            self._deliveries.append(self._pool.submit(alerts.send, self._settings, alert))

    def _log_deliveries(self) -> None:
        while self._deliveries and self._deliveries[0].done():
            delivery = self._deliveries.popleft()
            problem = "An alert was dropped: on_event is too slow." if delivery.cancelled() else delivery.result()
            if problem:
                self.events.log.warning("alert_failed", message=problem)

    def _rate_and_eta(self, now: float) -> tuple[float, float | None]:
        """Accepted frames a second, and the time left."""
        counts, frames = self._ledger.counts, self._ledger.totals.frames
        settled = counts.planned - counts.pending
        if not self._samples or self._samples[-1][1] != settled:
            self._samples.append((now, settled, frames))
        since, settled_then, frames_then = self._samples[0]
        if settled <= settled_then or now <= since:
            return 0.0, None
        rate = (frames - frames_then) / (now - since)
        eta_s = counts.pending * (now - since) / (settled - settled_then)
        return round(rate, 2), round(max(eta_s, (self._frame_target - frames) / rate if rate else 0))

    def heartbeat(
        self, now: float, state: RunState, message: str, slots: Sequence[Slot], free_slots_wait_for: str = ""
    ) -> status.Status:
        self._log_deliveries()
        rate, eta_s = self._rate_and_eta(now)
        counts, totals = self._ledger.counts, self._ledger.totals
        own = Snapshot(
            state=state,
            message=message,
            server=self.server,
            routes=counts,
            totals=totals,
            slots=[_view(slot, self._layout.task, free_slots_wait_for, now) for slot in slots],
            frames_per_s=rate,
            eta_s=eta_s,
        )
        snapshot.write(self._layout, own)
        current = status.combine(self._layout.root, {None: own}, os.getpid() if state in LIVE_STATES else None)
        if now >= self._metrics_due or state not in LIVE_STATES:
            self._metrics_due = now + METRICS_EVERY_S
            metrics.write(self._layout, current)
        progress = f"{state}: {counts.accepted} of {counts.planned} routes accepted, {totals.frames} frames. {message}"
        notify(WATCHDOG=1, STATUS=progress)
        self._observer(current)
        return current

    def _summary(self) -> str:
        counts, totals = self._ledger.counts, self._ledger.totals
        if self._layout.is_evaluation:
            scored = f"{counts.accepted:,} of {count(counts.planned, 'drive')} scored"
            return f"{scored}, {counts.failed:,} failed without a score, {counts.pending:,} pending."
        summary = (
            f"{counts.accepted:,} of {count(counts.planned, 'route')} accepted ({count(totals.frames, 'frame')}), "
            f"{counts.rejected:,} rejected, {counts.failed:,} failed, {counts.pending:,} pending."
        )
        if ended := totals.attempts - totals.in_flight:
            summary += f" Yield: {percent(totals.clean / ended)} of {count(ended, 'attempt')}."
        if totals.scenarios:
            published = sum(bool(counts.accepted) for counts in totals.scenarios.values())
            summary += f" Accepted routes played {count(published, 'scenario type')}."
        if lacking := status.never_accepted(totals.scenarios):
            summary += f" None played {', '.join(lacking)}."
        if nowhere := status.without_room(totals.no_room):
            summary += f" There is no room in {', '.join(sorted(totals.no_room))} for {', '.join(nowhere)}."
        return summary

    def log_summary(self, state: RunState, message: str) -> None:
        """The run's last event, which is named after the state that it ends in."""
        text = f"{self._summary()} {message}".rstrip()
        if state == "gave_up":
            self.events.log.error(state, message=f"Gave up: {text}")
        else:
            self.events.log.info(state, message=f"{state.capitalize()}: {text}")

    def close(self) -> None:
        """Waits for the alerts. However slow the command, the last is sent: it says how the run ended."""
        earlier = list(self._deliveries)[:-1]
        for delivery in wait(earlier, alerts.TIMEOUT_S).not_done:
            delivery.cancel()
        self._pool.shutdown()
        self._log_deliveries()
        self._file.close()
