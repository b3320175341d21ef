"""Where each planned route stands, worked out from the directory tree and the journal."""

import os
import time
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from daemon.monitoring.snapshot import Counts, Totals
from routestore import dropped, journal
from routestore.frames.streams import MEASUREMENTS
from routestore.journal import Ended, Entry, Requeued, Restarted, Started
from routestore.layout import Layout, planned_name
from routestore.plan import Planned
from routestore.records import NOT_PLAYED
from routestore.routes import Route

Standing = Literal["pending", "rejected", "failed"]
Recorded = tuple[dict[str, str], list[Entry]]  # published routes to their paths, and the journal
ALWAYS_FREE_REASONS = ("", "setup")  # of a stop and of exit 2, after which only the user starts another attempt


@dataclass(slots=True)
class RouteHistory:
    """The attempts so far at a route that is not accepted."""

    planned: Planned
    attempts: int = 0
    charged: int = 0
    uncharged: int = 0  # attempts lost to the host, a slot or a failed smoke check
    abandoned: int = 0  # attempts during which the daemon died
    misses: int = 0  # drives on which its scenario did not play
    was_rejected: bool = False  # one of its drives was complete, but unfit to train on
    crashed: bool = False
    unplannable: bool = False
    reason: str = ""
    message: str = ""

    @property
    def route(self) -> Route:
        """What to drive next. Only a miss moves a generated scenario: after a crash, that would favour easy ones."""
        route = self.planned.route
        return replace(route, generated=replace(route.generated, misses=self.misses)) if route.generated else route


class Ledger:
    """Covers `routes`, which is the whole plan or one task's chunk of it. Making one changes no file."""

    def __init__(self, layout: Layout, routes: list[Planned], attempts: int, recorded: Recorded | None = None) -> None:
        self.layout, self._attempts, self._routes = layout, attempts, list(routes)
        self._dropped = dropped.load(layout)
        self.awaited = 0  # routes that join the plan when a server has answered
        self._load(recorded or self.recorded(layout))

    @staticmethod
    def recorded(layout: Layout) -> Recorded:
        """What is on disk. Read once, it serves the ledgers of many chunks."""
        return layout.finished(), journal.read(layout)

    def _load(self, recorded: Recorded) -> None:
        published, entries = recorded
        self.totals = Totals()
        self.accepted = {planned.name for planned in self._routes if planned.name in published}
        self.open = self._histories([planned for planned in self._routes if planned.name not in published])
        self.working_towns = {planned.town for planned in self._routes if planned.name in published}
        self.rejected_folders: deque[str] = deque()  # oldest first
        self._unplanned = published.keys() - self.accepted  # known to the tree or the journal, but not to us
        self._unwritten: list[Entry] = []
        self._in_flight: set[str] = set()
        self._counted_clean: dict[str, Ended] = {}
        self._replay(published, entries)
        self._standings: Counter[str] = Counter(map(self.standing, self.open.values()))

    def add(self, routes: Sequence[Planned]) -> None:
        """Takes on routes that are new to the plan. If the plan was lost, they may not be new to the dataset."""
        self._routes += routes
        self.awaited = 0
        if any(planned.name in self._unplanned for planned in routes):
            self.record()
            self._load(self.recorded(self.layout))
        else:
            added = self._histories(routes)
            self.open |= added
            self._standings["pending"] += len(added)

    def _histories(self, routes: Sequence[Planned]) -> dict[str, RouteHistory]:
        return {planned.name: RouteHistory(planned) for planned in routes if not self._dropped.covers(planned)}

    def _replay(self, published: dict[str, str], entries: list[Entry]) -> None:
        frames: dict[str, int] = {}
        rejections: dict[str, float] = {}
        for entry in entries:
            if type(entry) is Ended and entry.outcome == "accepted":
                frames[entry.route] = entry.frames
            elif type(entry) is Ended and entry.outcome == "rejected":
                rejections[f"{entry.route}.{entry.attempt}"] = entry.time
            self._apply(entry)
        # A daemon that died between a rename and its journal line leaves a folder that the journal lacks.
        for name in self.accepted - frames.keys():
            with suppress(FileNotFoundError):
                frames[name] = self._count_frames(name, published[name])
                self._unwritten.append(Ended(time.time(), name, 0, "accepted", frames=frames[name]))
                self._apply(self._unwritten[-1])
        self.totals.frames = sum(frames.get(name, 0) for name in self.accepted)
        folders = os.listdir(self.layout.rejected) if self.layout.rejected.is_dir() else []
        for folder in sorted(folders, key=lambda folder: rejections.get(folder, 0)):
            name, _, attempt = folder.rpartition(".")
            if attempt.isdigit() and (planned_name(name) in self.open or planned_name(name) in self.accepted):
                self.rejected_folders.append(folder)
                if folder not in rejections and name in self.open:
                    self._unwritten.append(Ended(time.time(), name, int(attempt), "rejected", True, "rejected"))
                    self._apply(self._unwritten[-1])

    def _count_frames(self, name: str, folder: str) -> int:
        is_student_drive = Path(folder).parent == self.layout.student_drives
        routes = self.layout.recoveries_of(name) if is_student_drive else [Path(folder)]
        return sum(len(os.listdir(route / MEASUREMENTS.name)) for route in routes)

    def _apply(self, entry: Entry) -> None:
        totals = self.totals
        if isinstance(entry, Restarted):
            if self.layout.task in (None, entry.task):
                totals.restarts[entry.cause] = totals.restarts.get(entry.cause, 0) + 1
            return
        history = self.open.get(entry.route)
        if history is None and entry.route not in self.accepted:
            self._unplanned.add(entry.route)
            return
        if history and isinstance(entry, Started):
            history.abandoned += self.is_in_flight(entry.route)
        self._count(entry)
        if history is None:
            return
        if isinstance(entry, Requeued):
            history.charged = history.uncharged = history.abandoned = 0
            history.unplannable = False
            return
        history.attempts = max(history.attempts, entry.attempt)
        if isinstance(entry, Ended) and not entry.charged and entry.reason not in ALWAYS_FREE_REASONS:
            history.uncharged += 1
        if isinstance(entry, Ended) and entry.outcome != "interrupted":
            history.charged += entry.charged
            history.misses += entry.reason == NOT_PLAYED
            history.unplannable = entry.outcome == "unplannable"
            history.crashed |= entry.outcome in ("crashed", "broken")
            if entry.outcome == "rejected" or not history.was_rejected:
                history.reason, history.message = entry.reason, entry.message
            if entry.outcome == "rejected":
                history.was_rejected = True
                self.working_towns.add(history.planned.town)

    def _count(self, entry: Started | Ended | Requeued) -> None:
        """Each attempt is in flight, clean or lost. An end with no attempt in flight, as of `audit`, is no attempt."""
        totals = self.totals
        if isinstance(entry, Started):
            totals.attempts += 1
            if entry.route in self._in_flight:  # its daemon died
                totals.count_lost("interrupted")
            self._in_flight.add(entry.route)
        elif isinstance(entry, Ended) and entry.route in self._in_flight:
            self._in_flight.remove(entry.route)
            if entry.outcome == "accepted":
                totals.clean += 1
                self._counted_clean[entry.route] = entry
            else:
                totals.count_lost(entry.cause)
            totals.count_scenarios(entry)
        elif entry.route in self._counted_clean and (isinstance(entry, Requeued) or entry.reason == "audit"):
            clean = self._counted_clean.pop(entry.route)  # only `audit` requeues a route that was accepted
            totals.take_back(clean)
        totals.in_flight = len(self._in_flight)

    def is_in_flight(self, name: str) -> bool:
        """Whether the journal has the start of an attempt at this route, and no end."""
        return name in self._in_flight

    def standing(self, history: RouteHistory) -> Standing:
        if history.charged < self._attempts and not history.unplannable:
            return "pending"
        return "rejected" if history.was_rejected else "failed"

    def note(self, entry: Entry) -> None:
        """Takes in an entry that is in a journal already."""
        history = None if isinstance(entry, Restarted) else self.open.get(entry.route)
        if history:
            self._standings[self.standing(history)] -= 1
        self._apply(entry)
        if history and isinstance(entry, Ended) and entry.outcome == "accepted":
            self.accepted.add(entry.route)
            self.working_towns.add(self.open.pop(entry.route).planned.town)
            self.totals.frames += entry.frames
        elif history:
            self._standings[self.standing(history)] += 1

    def record(self, *entries: Entry) -> None:
        """On a full disk the entries wait in memory for the next write."""
        for entry in entries:
            self.note(entry)
        self._unwritten += entries
        with suppress(OSError):
            if self._unwritten:
                journal.append(self.layout.journal, *self._unwritten, durable=False)
            self._unwritten = []

    def start(self, name: str) -> int:
        """Counts an attempt durably and gives its number. Raises OSError, counting nothing, if it cannot."""
        entry = Started(time.time(), name, self.open[name].attempts + 1)
        journal.append(self.layout.journal, *self._unwritten, entry)
        self._unwritten = []
        self.note(entry)
        return entry.attempt

    @property
    def counts(self) -> Counts:
        accepted, rejected, failed = len(self.accepted), self._standings["rejected"], self._standings["failed"]
        pending = self._standings["pending"] + self.awaited
        return Counts(accepted + rejected + failed + pending, accepted, rejected, failed, pending)

    def pending(self) -> list[Planned]:
        return [history.planned for history in self.open.values() if self.standing(history) == "pending"]

    def set_aside(self) -> list[RouteHistory]:
        return [history for history in self.open.values() if self.standing(history) != "pending"]
