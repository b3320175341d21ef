"""A run's status, from its daemons' snapshots and PID files. It costs the same for a plan of any size."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from daemon.monitoring import snapshot
from daemon.monitoring.snapshot import LIVE_STATES, Counts, RunState, ScenarioYield, SlotView, Snapshot, Totals
from daemon.processes.identity import PidFile
from routestore.layout import Layout

FROZEN_AFTER_S = 30.0
ELSEWHERE_AFTER_S = 120.0  # NFS caches a file's times for up to a minute

# Worst first. An array has the worst state of its tasks.
EXIT_CODES: dict[RunState, int] = {
    "frozen": 4,
    "dead": 1,
    "unknown": 4,
    "paused": 0,
    "running": 0,
    "starting": 0,
    "queued": 3,
    "gave_up": 3,
    "stopped": 3,
    "finished": 3,
}


class HazardYield(Struct):
    driven: int
    accepted: int


class Status(Struct, kw_only=True):
    state: RunState
    message: str
    pid: int | None
    server: str
    evaluation: bool = False  # then a route is `accepted` once it has a score, however bad
    routes: Counts
    attempts: int
    attempts_ended: int
    lost_by_cause: dict[str, int]
    frames: int
    yield_: float | None = msgspec.field(name="yield")
    frames_per_s: float
    eta_s: float | None
    restarts: int
    restarts_by_cause: dict[str, int]
    hazards: dict[str, HazardYield]
    scenarios: dict[str, ScenarioYield]
    not_staged: dict[str, int]
    no_room: dict[str, list[str]]
    disk_free_bytes: int
    disk_free_inodes: int
    slots: list[SlotView]
    tasks: dict[int, RunState]  # of an array, to their states

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.state]


def liveness(layout: Layout, last: Snapshot | None) -> RunState | None:
    """One daemon's true state, whatever its last snapshot says. None if it has never run."""
    pid_file = PidFile(layout.run, "daemon")
    if not pid_file.path.exists():
        if last is None:
            return None
        return "stopped" if last.state in LIVE_STATES else last.state
    identity = pid_file.read()
    if identity is None:
        return "dead"
    try:
        started_at = pid_file.path.stat().st_mtime
        heartbeat_at = layout.status.stat().st_mtime if last else 0.0
    except FileNotFoundError:  # it has just exited
        return "stopped"
    now = time.time()
    silent_s = min(abs(now - heartbeat_at), abs(now - started_at))  # both lie ahead if the clock has stepped back
    is_current = heartbeat_at >= started_at or started_at > now
    reported: RunState = last.state if last and is_current and last.state in LIVE_STATES else "starting"
    if identity.elsewhere:
        if identity.has_released(layout.lock):
            return "dead"
        return reported if silent_s < ELSEWHERE_AFTER_S else "unknown"
    process = identity.find()
    if process is None:
        return "dead"
    return "frozen" if process.is_stopped or (silent_s > FROZEN_AFTER_S and reported != "starting") else reported


def _sum(tallies: Iterable[Mapping[str, int]]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for tally in tallies:
        total.update(tally)
    return dict(total.most_common())


def _by_scenario(totals: Iterable[Totals]) -> dict[str, ScenarioYield]:
    found: dict[str, ScenarioYield] = {}
    for part in totals:
        for kind, counts in part.scenarios.items():
            found.setdefault(kind, ScenarioYield()).add(counts)
    return dict(sorted(found.items()))


def never_accepted(scenarios: Mapping[str, ScenarioYield]) -> list[str]:
    """The scenario types that were driven, and that no accepted route has played."""
    return sorted(kind for kind, counts in scenarios.items() if not counts.accepted)


def without_room(no_room: Mapping[str, Sequence[str]]) -> list[str]:
    """The scenario types that fit in none of these towns."""
    return [kind for kind in next(iter(no_room.values()), ()) if all(kind in types for types in no_room.values())]


def combine(root: Path, parts: Mapping[int | None, Snapshot], pid: int | None = None) -> Status:
    """`parts` holds the lone daemon's snapshot under None, or each task's under its number."""
    snapshots = list(parts.values()) or [Snapshot(state="unknown", message=f"{root} holds no routewarden run.")]
    worst = min(snapshots, key=lambda part: list(EXIT_CODES).index(part.state))
    live = [part for part in snapshots if part.state in LIVE_STATES]
    totals = [part.totals for part in snapshots]
    ended, restarts = sum(t.attempts - t.in_flight for t in totals), _sum(t.restarts for t in totals)
    accepted = _sum(t.hazards_accepted for t in totals)
    disk = os.statvfs(root) if root.exists() else None
    return Status(
        evaluation=Layout(root).is_evaluation,
        state=worst.state,
        message=worst.message,
        pid=pid,
        server=next((part.server for part in snapshots if part.server), ""),
        routes=Counts(**_sum(msgspec.structs.asdict(part.routes) for part in snapshots)),
        attempts=sum(t.attempts for t in totals),
        attempts_ended=ended,
        lost_by_cause=_sum(t.lost for t in totals),
        frames=sum(t.frames for t in totals),
        yield_=sum(t.clean for t in totals) / ended if ended else None,
        frames_per_s=sum(part.frames_per_s for part in live),
        eta_s=max((part.eta_s for part in live if part.eta_s is not None), default=None),
        restarts=sum(restarts.values()),
        restarts_by_cause=restarts,
        hazards={kind: HazardYield(n, accepted[kind]) for kind, n in _sum(t.hazards_driven for t in totals).items()},
        scenarios=_by_scenario(totals),
        not_staged=_sum(t.not_staged for t in totals),
        no_room={town: types for t in totals for town, types in t.no_room.items()},
        disk_free_bytes=disk.f_bavail * disk.f_frsize if disk else 0,
        disk_free_inodes=disk.f_favail if disk else 0,
        slots=[slot for part in snapshots if part.state in (*LIVE_STATES, "frozen") for slot in part.slots],
        tasks={task: part.state for task, part in parts.items() if task is not None},
    )


def read(root: Path) -> Status:
    parts: dict[int | None, Snapshot] = {}
    for layout in Layout(root).writers():
        last = snapshot.read(layout)
        if state := liveness(layout, last):
            part = parts[layout.task] = last or Snapshot(state=state)
            if state != part.state:
                part.state, part.message = state, ""
    if not parts and Layout(root).config.exists():
        parts[None] = Snapshot(state="stopped", message="It has not run yet, so nothing is counted.")
    daemon = PidFile(Layout(root).run, "daemon").read()
    return combine(root, parts, daemon.pid if daemon else None)
