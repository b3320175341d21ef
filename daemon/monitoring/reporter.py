"""Tells the outside how the run is doing: the log, alerts, the snapshot, metrics and systemd."""

import os
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

import msgspec

from daemon.monitoring import alerts, metrics, snapshot, status
from daemon.monitoring.events import Event, Events
from daemon.monitoring.logfile import LogFile
from daemon.monitoring.notify import notify
from daemon.monitoring.snapshot import LIVE_STATES, SlotView, Snapshot
from daemon.policy.ledger import Ledger
from daemon.policy.states import SlotState
from daemon.settings import DaemonSettings
from daemon.slot import Slot

RATE_WINDOW = 100  # routes over which the rate is taken
METRICS_EVERY_S = 10.0

Observer = Callable[[Event | status.Status], None]


def _waits_for(slot: Slot, obstacle: str, now: float) -> str | None:
    if slot.state not in (SlotState.IDLE, SlotState.DOWN):
        return None
    if not obstacle and now < slot.start_at:
        return f"its next start, in {slot.start_at - now:.0f} s"
    return obstacle or None


class StatusReporter:
    def __init__(self, ledger: Ledger, settings: DaemonSettings, frame_target: int, observer: Observer) -> None:
        layout = self._layout = ledger.layout
        self._ledger, self._settings, self._frame_target, self._observer = ledger, settings, frame_target, observer
        self._file = LogFile(layout.events, settings.disk.log_mib)
        self.events = Events(self._file, layout.task, self._heard)
        earlier = snapshot.read(layout)
        self.server = earlier.server if earlier else ""
        self._pool = ThreadPoolExecutor(1)
        self._deliveries: deque[Future[str | None]] = deque()
        self._marks: deque[tuple[float, int, int]] = deque(maxlen=RATE_WINDOW)  # time, routes settled, frames
        self._metrics_due = 0.0

    def _heard(self, event: Event) -> None:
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
            if problem := "An alert was dropped: on_event is too slow." if delivery.cancelled() else delivery.result():
                self.events.emit("warning", "alert_failed", problem)

    def _pace(self, now: float) -> tuple[float, float | None]:
        """Accepted frames a second, and the time left."""
        counts, frames = self._ledger.counts, self._ledger.totals.frames
        settled = counts.planned - counts.pending
        if not self._marks or self._marks[-1][1] != settled:
            self._marks.append((now, settled, frames))
        since, settled_then, frames_then = self._marks[0]
        if settled <= settled_then or now <= since:
            return 0.0, None
        rate = (frames - frames_then) / (now - since)
        eta_s = counts.pending * (now - since) / (settled - settled_then)
        return round(rate, 2), round(max(eta_s, (self._frame_target - frames) / rate if rate else 0))

    def beat(self, now: float, state: str, message: str, slots: Sequence[Slot], obstacle: str = "") -> status.Status:
        """`obstacle` is what keeps any route from being handed out."""
        self._log_deliveries()
        host, task = os.uname().nodename, self._layout.task
        views = [
            SlotView(
                slot=slot.number,
                task=task,
                host=host,
                gpu=slot.gpu,
                port=slot.ports.rpc if slot.ports else None,
                server_pid=slot.server.pid if slot.server else None,
                collector_pid=slot.collector.pid if slot.collector else None,
                phase=slot.state.value,
                route=slot.job.name if slot.job else None,
                town=slot.job.route.town if slot.job else None,
                frames=slot.frames if slot.job else 0,
                last_progress_s=round(now - slot.progress_at, 1),
                waits_for=_waits_for(slot, obstacle, now),
            )
            for slot in slots
        ]
        rate, eta_s = self._pace(now)
        counts, totals = self._ledger.counts, self._ledger.totals
        own = Snapshot(state=state, message=message, server=self.server, routes=counts, totals=totals, slots=views)
        own = msgspec.structs.replace(own, frames_per_s=rate, eta_s=eta_s)
        snapshot.write(self._layout, own)
        whole = status.combine(self._layout.root, {None: own}, os.getpid() if state in LIVE_STATES else None)
        if now >= self._metrics_due or state not in LIVE_STATES:
            self._metrics_due = now + METRICS_EVERY_S
            metrics.write(self._layout, whole)
        progress = f"{state}: {counts.accepted} of {counts.planned} routes accepted, {totals.frames} frames. {message}"
        notify(WATCHDOG=1, STATUS=progress)
        self._observer(whole)
        return whole

    def close(self) -> None:
        """Waits for the alerts. However slow the command, the last is sent: it says how the run ended."""
        earlier = list(self._deliveries)[:-1]
        for delivery in wait(earlier, alerts.TIMEOUT_S).not_done:
            delivery.cancel()
        self._pool.shutdown()
        self._log_deliveries()
        self._file.close()
