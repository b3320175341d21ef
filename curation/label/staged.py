"""Finds each scenario that played in a route's frames.

The record gives its actors and its span. That of version 0.2.0 has only a start, and the frames must show the rest.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from curation.label.hazards import MIN_INSTANCE_FRAMES
from curation.sources.recording import Actor, Frame
from routestore.frames.reader import RouteReader
from routestore.records import ScenarioOutcome

_MAX_HAZARD_S = 180.0
_MAX_ALIGNING_S = 2.0  # of a car that has cut in
_MAX_CROSSING_S = 4.0  # of a car that runs a red light
_SEARCH_S = 6.0  # on a fast road, an actor is set off before it is near enough to have a box
_MOVING_MPS = 0.3
_IN_LANE_M = 1.0
_CLEAR_M = 5.0

# A family; and if the frames show it, the id of its actor if it has one, and its first and last frame.
Located = tuple[str, tuple[int | None, int, int] | None]


class _ActorState(NamedTuple):
    frame: int
    actor: Actor
    off_path_m: float  # from the ego's planned lane; infinite where that is not known
    ego_half_size_m: tuple[float, float]

    @property
    def moves(self) -> bool:
        return abs(self.actor.speed_mps) > _MOVING_MPS

    @property
    def passed(self) -> bool:
        return self.actor.position[0] < -self.ego_half_size_m[0] and math.hypot(*self.actor.position[:2]) < 12


def _off_path_m(frame: Frame, actor: Actor) -> float:
    if len(frame.path) < 2:
        return math.inf
    points = np.array([0, *(complex(*point) for point in frame.path)])
    steps, offsets = np.diff(points), complex(*actor.position[:2]) - points[:-1]
    along = ((offsets * steps.conj()).real / np.maximum(np.abs(steps) ** 2, 1e-9)).clip(0, 1)
    return float(np.abs(offsets - along * steps).min())


def _first(moments: Sequence[_ActorState], test: Callable[[_ActorState], bool], start: int = 0) -> int:
    return next((at for at in range(start, len(moments)) if test(moments[at])), len(moments))


def _hazard_span(kind: str, moments: list[_ActorState], frame_s: float) -> list[_ActorState]:
    """The moments that the hazard lasts, or none if the actor did not do what its kind says."""
    moments = moments[: _first(moments, lambda each: each.passed)]
    moved = _first(moments, lambda each: each.moves)
    if kind in ("lead_stopped", "blocked_lane"):
        return moments[:moved]
    if kind == "lead_braking":
        stood = _first(moments, lambda each: not each.moves)
        return moments[: _first(moments, lambda each: each.moves, stood)] if 0 < stood < len(moments) else []
    if kind == "cut_in":
        inside = _first(moments, lambda each: each.off_path_m < _IN_LANE_M, moved)
        aligned = _first(moments, lambda each: each.off_path_m < _IN_LANE_M / 2, inside)
        return (
            moments[moved : min(aligned, inside + round(_MAX_ALIGNING_S / frame_s)) + 1]
            if inside < len(moments)
            else []
        )
    if kind == "red_light_runner":
        inside = _first(moments, lambda each: each.off_path_m < _CLEAR_M / 2, moved)
        left = _first(moments, lambda each: each.off_path_m > _CLEAR_M or not each.moves, inside + 1)
        return moments[moved : min(left, inside + round(_MAX_CROSSING_S / frame_s))] if inside < len(moments) else []
    inside = _first(moments, lambda each: each.off_path_m < each.ego_half_size_m[1] + 1, moved)
    left = _first(moments, lambda each: each.off_path_m > each.ego_half_size_m[1] + 1.5, inside)
    return moments[moved:left] if inside < len(moments) else []


def _staged_actors(route: RouteReader, frame: Frame) -> Iterator[Actor]:
    """The actors that the collector placed for hazards."""
    ids = {box.id for box in route.boxes(frame.index).values() if box.role_name == "scenario"}
    return (actor for actor in frame.actors if actor.id in ids)


def locate(folder: Path, frames: Sequence[Frame], scenarios: Sequence[ScenarioOutcome]) -> Iterator[Located]:
    """Leaves out the scenarios that did not play."""
    for scenario in scenarios:
        if scenario.played and scenario.family:
            yield scenario.family, _as_recorded(scenario, frames)
    set_off = [
        (each.first_frame, each.family) for each in scenarios if each.played is None and each.first_frame is not None
    ]
    if set_off:
        yield from _by_the_boxes(folder, frames, set_off)


def _as_recorded(scenario: ScenarioOutcome, frames: Sequence[Frame]) -> tuple[int | None, int, int] | None:
    """Its first actor that has boxes for long enough stands for it, in the frames in which it has them."""
    first, last = scenario.first_frame or 0, len(frames) - 1
    if scenario.last_frame is not None:
        last = min(scenario.last_frame, last)
    if first > last:
        return None
    during = frames[first : max(last + 1, first + MIN_INSTANCE_FRAMES)]
    sightings = Counter(actor.id for frame in during for actor in frame.actors)
    shown = next((each for each in scenario.actors if sightings[each] >= MIN_INSTANCE_FRAMES), None)
    if shown is None:
        return None, first, last
    seen = [frame.index for frame in during if any(actor.id == shown for actor in frame.actors)]
    return shown, seen[0], seen[-1]


def _by_the_boxes(folder: Path, frames: Sequence[Frame], set_off: Iterable[tuple[int, str]]) -> Iterator[Located]:
    route = RouteReader(folder)
    search_frames, max_frames = round(_SEARCH_S / route.frame_s), round(_MAX_HAZARD_S / route.frame_s)
    taken: set[int] = set()
    for start, kind in sorted(set_off):
        found = None
        tried = set(taken)
        for frame in frames[start : start + search_frames]:
            for actor in sorted(_staged_actors(route, frame), key=lambda actor: math.hypot(*actor.position[:2])):
                if found or actor.id in tried or (actor.kind == "walker") != (kind == "crossing_pedestrian"):
                    continue
                tried.add(actor.id)
                moments = [
                    _ActorState(later.index, seen, _off_path_m(later, seen), later.ego_half_size_m)
                    for later in frames[frame.index : start + max_frames]
                    for seen in later.actors
                    if seen.id == actor.id
                ]
                if span := _hazard_span(kind, moments, route.frame_s):
                    found = actor.id, span[0].frame, span[-1].frame
                    taken.add(actor.id)
            if found:
                break
        yield kind, found
