"""The small file in which a daemon tells `status` how it is doing. Its modification time is the heartbeat."""

from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct

from routestore import dataset_guard, files
from routestore.journal import Ended
from routestore.layout import Layout
from routestore.messages import DrivePhase

FORMAT = 1

SlotPhase = Literal["down", "starting", "idle", "stopping"] | DrivePhase
RunState = Literal[
    "starting", "running", "paused", "queued", "gave_up", "stopped", "finished", "frozen", "dead", "unknown"
]
LIVE_STATES: tuple[RunState, ...] = ("running", "paused")
_NEVER_STORED: tuple[RunState, ...] = ("frozen", "dead", "unknown")  # `status` works these out from outside


class Counts(Struct, frozen=True):
    planned: int = 0
    accepted: int = 0
    rejected: int = 0
    failed: int = 0
    pending: int = 0


class ScenarioYield(Struct):
    """Of one scenario type. Each count is a part of the one before."""

    driven: int = 0
    played: int = 0
    accepted: int = 0

    def add(self, other: "ScenarioYield") -> None:
        self.driven += other.driven
        self.played += other.played
        self.accepted += other.accepted


class Totals(Struct):
    """Since the dataset began."""

    frames: int = 0  # in data/
    attempts: int = 0
    in_flight: int = 0  # attempts that have not ended
    clean: int = 0  # attempts that were accepted
    lost: dict[str, int] = {}  # the other attempts, by cause
    restarts: dict[str, int] = {}
    hazards_driven: dict[str, int] = {}
    hazards_accepted: dict[str, int] = {}
    not_staged: dict[str, int] = {}
    scenarios: dict[str, ScenarioYield] = {}  # by type
    no_room: dict[str, list[str]] = {}  # by town, the scenario types that fit nowhere in it

    def count_lost(self, cause: str) -> None:
        self.lost[cause] = self.lost.get(cause, 0) + 1

    def count_scenarios(self, ended: Ended) -> None:
        accepted = ended.outcome == "accepted"
        if ended.no_room:
            self.no_room |= ended.no_room
        for kind in set(ended.hazards or ()):
            self.hazards_driven[kind] = self.hazards_driven.get(kind, 0) + 1
            self.hazards_accepted[kind] = self.hazards_accepted.get(kind, 0) + accepted
        for kind in ended.played or ():
            self.scenarios.setdefault(kind, ScenarioYield()).add(ScenarioYield(1, 1, int(accepted)))
        for kind in ended.not_staged or ():
            self.scenarios.setdefault(kind, ScenarioYield()).driven += 1
            if accepted:
                self.not_staged[kind] = self.not_staged.get(kind, 0) + 1

    def take_back(self, ended: Ended) -> None:
        """For an accepted drive that `audit` has moved out of data/."""
        self.clean -= 1
        self.count_lost("taken_out")
        for kind in set(ended.hazards or ()):
            self.hazards_accepted[kind] -= 1
        for kind in ended.played or ():
            self.scenarios[kind].accepted -= 1
        for kind in ended.not_staged or ():
            self.not_staged[kind] -= 1
            if not self.not_staged[kind]:
                del self.not_staged[kind]


class SlotView(Struct):
    slot: int
    task: int | None
    host: str
    gpu: int | None
    port: int | None
    server_pid: int | None
    collector_pid: int | None
    phase: SlotPhase
    route: str | None
    frames: int
    last_progress_s: float  # how long ago
    town: str | None = None
    waits_for: str | None = None  # in words, if it is idle or down


class Snapshot(Struct, kw_only=True):
    format: int = FORMAT
    state: RunState
    message: str = ""
    server: str = ""
    routes: Counts = Counts()
    totals: Totals = msgspec.field(default_factory=Totals)
    slots: list[SlotView] = []
    frames_per_s: float = 0.0
    eta_s: float | None = None


def write(layout: Layout, snapshot: Snapshot) -> None:
    if dataset_guard.is_lost(layout.root):
        return
    data = msgspec.json.encode(snapshot)
    try:
        files.replace(layout.status, data, durable=False)
    except OSError:
        # A full disk must not make a live daemon look frozen, and the file's own blocks are still there to write on.
        with suppress(OSError), layout.status.open("r+b", buffering=0) as file:
            file.write(data.ljust(layout.status.stat().st_size))


def read(layout: Layout) -> Snapshot | None:
    found = files.read_versioned(layout.status, Snapshot, FORMAT)
    return found if found and found.state not in _NEVER_STORED else None
