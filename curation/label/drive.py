"""A recording's frames as a whole, and whether an actor in them concerns the ego."""

import cmath
import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property

from curation import risk
from curation.risk import Encounter
from curation.sources.recording import Actor, Frame, Recording
from routestore.frames.labels import BoxLabel, Measurement
from routestore.frames.reader import UNREADABLE, RouteReader

_REACH_M, _REACH_S = 12.0, 2.5  # an actor is in the ego's reach if it is within either


def spans(indices: Iterable[int], bridged: int = 0) -> list[tuple[int, int]]:
    """Rising frame numbers as runs from first to last, across holes of up to `bridged` frames."""
    found: list[tuple[int, int]] = []
    for index in indices:
        first = found.pop()[0] if found and index - found[-1][1] <= bridged + 1 else index
        found.append((first, index))
    return found


class RecordedDrive:
    def __init__(self, recording: Recording, frames: Sequence[Frame]) -> None:
        self.recording, self.frames = recording, frames
        self.lead_in_frames = recording.lead_in_frames  # which a student drove, before the expert took over
        self.encounters = [risk.encounters(frame) for frame in frames]

    def frames_in(self, seconds: float) -> int:
        return round(seconds / self.recording.period_s)

    def around(self, first: int, last: int, before_s: float = 0.0, after_s: float = 0.0) -> Sequence[Frame]:
        return self.frames[max(first - self.frames_in(before_s), 0) : last + self.frames_in(after_s) + 1]

    def decisions(self, frames: Sequence[Frame]) -> dict[int, Measurement]:
        route = RouteReader(self.recording.folder)
        with suppress(*UNREADABLE):  # the gate may have refused this drive for its measurements
            return {frame.index: route.measurement(frame.index) for frame in frames}
        return {}

    def lights(self, index: int) -> list[BoxLabel]:
        with suppress(*UNREADABLE):
            return [
                box for box in RouteReader(self.recording.folder).boxes(index).values() if box.kind == "traffic_light"
            ]
        return []

    @cached_property
    def _poses(self) -> list[tuple[complex, complex]]:
        """The ego's place and heading by dead reckoning, which is good for a few seconds."""
        poses, period_s = [(0j, 1 + 0j)], self.recording.period_s
        for before, frame in itertools.pairwise(self.frames):
            place, heading = poses[-1]
            half_turn = cmath.rect(1, (frame.yaw_rate_rps or 0.0) * period_s / 2)
            step_m = ((before.speed_mps or 0.0) + (frame.speed_mps or 0.0)) / 2 * period_s
            poses.append((place + step_m * heading * half_turn, heading * half_turn**2))
        return poses

    def to_ground(self, index: int, point: complex) -> complex:
        """From the ego frame of that frame to one that stands still. Points are x + iy."""
        place, heading = self._poses[index]
        return place + point * heading

    def to_ego(self, index: int, point: complex) -> complex:
        place, heading = self._poses[index]
        return (point - place) / heading

    def met(self, index: int, actor_id: int | None) -> Encounter | None:
        return next((each for each in self.encounters[index] if each.actor.id == actor_id), None)

    def first_in_the_way(self, index: int) -> Iterator[Encounter]:
        """The actors in or entering the ego's path, up to the first that is in it, or to a red light or a stop sign."""
        frame = self.frames[index]
        line_m = frame.signal_m if frame.signal in ("red", "stop") else None
        for each in self.encounters[index]:
            if line_m is not None and each.distance_m > line_m - frame.ego_half_size_m[0]:
                return
            if each.place != "aside":
                yield each
            if each.place == "in_path" and each.actor.kind != "walker" and each.heading == "same":
                return

    def confronts(self, index: int, actor_ids: Collection[int | None], within_m: float = _REACH_M) -> bool:
        """Whether one of them is the first thing in the ego's way, and within its reach."""
        reach_m = max(within_m, _REACH_S * abs(self.frames[index].speed_mps or 0.0))
        return any(each.actor.id in actor_ids and each.distance_m <= reach_m for each in self.first_in_the_way(index))


def sightings(frames: Iterable[Frame], actor_id: int | None) -> list[tuple[Frame, Actor]]:
    return [(frame, actor) for frame in frames for actor in frame.actors if actor.id == actor_id]


def comes_from_behind(actor: Actor) -> bool:
    return actor.position[0] < 0 and math.cos(actor.yaw) > 0.7


def off_lane_m(frame: Frame) -> float:
    """How far the ego is beside the lane that its route follows."""
    return abs(frame.path[0][1]) if frame.path else 0.0
