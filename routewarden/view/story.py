"""What a video needs to know of a whole drive: its labels, its scenarios, and where it went wrong."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from routestore import evidence
from routestore.errors import InputError
from routestore.frames import clock, names
from routestore.frames.labels import Measurement, Point2
from routestore.frames.reader import UNREADABLE, RouteReader
from routestore.frames.streams import MEASUREMENTS
from routestore.records import NOT_PLAYED, ScenarioOutcome, read_record
from routestore.result_file import UnscoredError
from scoring import results
from scoring.report.drives import place_in
from scoring.results import Result
from scoring.rules import MIN_SPEED
from scoring.settings import ScoringSettings
from scoring.verdict import Inspection

_FRAME_FILE = re.compile(r"/(\d{4,5})\.")


class Fault(NamedTuple):
    """An infraction, or something that the gate found. One that has no moment of its own is put at the last frame."""

    frame: int
    kind: str
    message: str
    place: Point2 | None = None  # in the world


class Story:
    """A frame whose labels cannot be read has None for them, since a broken drive is worth watching too."""

    def __init__(self, folder: Path) -> None:
        self.route = RouteReader(folder)
        numbers = (_FRAME_FILE.search(str(path.relative_to(folder))) for path in folder.glob(f"{MEASUREMENTS.name}/*"))
        length = max((int(number[1]) + 1 for number in numbers if number), default=0)
        self.labels = [self._measurement(index) for index in range(length)]
        if not any(self.labels):
            raise InputError(
                f"{folder} holds no frame that can be read. Name the folder of one route, which holds measurements/."
            )
        record = read_record(folder)
        self.scenarios: tuple[ScenarioOutcome, ...] = record.drive.scenarios if record else ()
        self.standin = bool(record and record.server.standin)
        self._evidence = None
        with suppress(evidence.EvidenceError):
            self._evidence = evidence.read(folder)
        self.planned = [pose[:2] for pose in self._evidence.header.path] if self._evidence else []
        self.hit_ids = {each.other_id for each in self._evidence.collisions} if self._evidence else set()
        self.faults = sorted(self._faults(folder), key=lambda fault: fault.frame)

    def _measurement(self, index: int) -> Measurement | None:
        with suppress(*UNREADABLE):
            return self.route.measurement(index)
        return None

    def _faults(self, folder: Path) -> Iterator[Fault]:
        last = len(self.labels) - 1
        result = None
        with suppress(UnscoredError):
            result = results.read(folder)
        if result and (fault := results.driving_fault(result)):
            yield from list(self._infractions(result)) or [Fault(last, *fault)]
        elif not (result and names.is_published(folder.resolve())):
            # Only the journal keeps what the gate found, so the gate is asked again.
            inspection = Inspection(folder, ScoringSettings())
            if inspection.result:
                yield from self._infractions(inspection.result)
            verdict = inspection.verdict()
            for finding in verdict.findings:
                number = _FRAME_FILE.search(finding.file)
                yield Fault(min(int(number[1]), last) if number else last, finding.kind, finding.message)
            if verdict.reason and not verdict.findings and verdict.reason not in results.KINDS:
                frame = self._nearest_to_unplayed() if verdict.reason == NOT_PLAYED else last
                yield Fault(frame, verdict.reason, verdict.message)

    def _nearest_to_unplayed(self) -> int:
        """The frame in which an actor of a scenario that did not play was nearest, or else the last."""
        actors = {actor for each in self.scenarios if each.played is False for actor in each.actors}
        nearest = math.inf, len(self.labels) - 1
        for frame in range(len(self.labels)):
            with suppress(*UNREADABLE):
                seen = (box for box in self.route.boxes(frame).values() if box.id in actors)
                nearest = min([nearest, *((math.hypot(*box.position), frame) for box in seen)])
        return nearest[1]

    def _infractions(self, result: Result) -> Iterator[Fault]:
        if result.routewarden and self._evidence:
            ours, frame_s = result.routewarden, self.route.frame_s
            places = {index: each.pos_global for index, each in enumerate(self.labels) if each}
            start_s = clock.TICK_S * self._evidence.first_saved_tick(places, self.route.rig.ticks_per_frame)
            for event in filter(None, (*ours.events, ours.masked_collision)):
                if event.kind != MIN_SPEED:
                    frame = math.ceil(round((event.time_s - start_s) / frame_s, 3))
                    yield Fault(max(0, min(frame, len(self.labels) - 1)), event.kind, event.message, event.position[:2])
            return
        for kind, messages in result.infractions.items():
            if kind != MIN_SPEED:
                for message in messages:
                    place = place_in(message)
                    yield Fault(self._nearest(place) if place else len(self.labels) - 1, kind, message, place)

    def _nearest(self, place: Point2) -> int:
        return min((math.dist(each.pos_global, place), index) for index, each in enumerate(self.labels) if each)[1]

    def scenarios_at(self, frame: int) -> list[ScenarioOutcome]:
        return [each for each in self.scenarios if each.span and each.span[0] <= frame <= each.span[1]]
