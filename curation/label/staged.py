"""Finds each scenario that played in a route's frames.

The record gives its actors and its span, which runs on after the hazard is over. The frames say where that is, and
which actor shows it best. A record of version 0.2.0 has only a start, so the frames must show that it played.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, get_args

import numpy as np

from curation.label import flows, key_frames, lights, mitigation
from curation.label.drive import RecordedDrive, comes_from_behind, sightings, spans
from curation.label.hazards import MIN_INSTANCE_FRAMES, OWN_FAMILY
from curation.sources.recording import Actor, Frame
from routestore.frames.reader import RouteReader
from routestore.records import ScenarioOutcome
from routestore.situations import HazardKind

_MAX_HAZARD_S = 180.0
_MAX_ALIGNING_S = 2.0  # of a car that has cut in
_MAX_CROSSING_S = 4.0  # of a car that runs a red light
_RUNNER_NEAR_M = 20.0
_SEARCH_S = 6.0  # on a fast road, an actor is set off before it is near enough to have a box
_MOVING_MPS = 0.3
_BRAKING_MPS2 = 3.0
_IN_LANE_M = 1.0
_CLEAR_M = 5.0
_LEAD_IN_S = 2.0  # for which debris or a flow is in view before it confronts the ego
_NEAR_M = 30.0
_ON_DEBRIS_M = 3.0
_BETWEEN_PATCHES_S = 4.0
_BETWEEN_CARS_S = 3.0
_FLOWS = ("junction_flow", "merge")
_PEOPLE = ("crossing_pedestrian", "crossing_cyclist")
_CROSSINGS = (*_PEOPLE, "red_light_runner", "emergency_vehicle")
_TYPICAL = (*_CROSSINGS, "lead_stopped", "lead_braking", "blocked_lane", "cut_in")  # those that `_hazard_span` knows
_PLAYED_WITHIN_M = 25.0  # as the collector judges it


class Located(NamedTuple):
    """A scenario's hazard as the frames show it."""

    first: int
    last: int
    ends: int  # the scenario's own last frame
    actor_id: int | None = None  # of the one that stands for it
    actor_ids: frozenset[int] = frozenset()
    key_frame: int | None = None  # where it is not just the one that shows the actor best
    hidden: bool = False  # for a hazard without an actor


class _ActorState(NamedTuple):
    frame: int
    actor: Actor
    off_path_m: float  # from the ego's planned lane; infinite where that is not known
    ego_half_size_m: tuple[float, float]

    @property
    def moves(self) -> bool:
        return abs(self.actor.speed_mps) > _MOVING_MPS

    @property
    def is_near(self) -> bool:
        return math.hypot(*self.actor.position[:2]) < _RUNNER_NEAR_M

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


def _moments(frames: Iterable[Frame], actor_id: int) -> list[_ActorState]:
    return [
        _ActorState(frame.index, actor, _off_path_m(frame, actor), frame.ego_half_size_m)
        for frame, actor in sightings(frames, actor_id)
    ]


def _until_passed(moments: list[_ActorState]) -> list[_ActorState]:
    """A car that cuts in may first overtake the ego."""
    ahead = _first(moments, lambda each: each.actor.position[0] > 0)
    return moments[ahead : _first(moments, lambda each: each.passed, ahead)]


def _hazard_span(kind: str, moments: list[_ActorState], frame_s: float) -> list[_ActorState]:
    """The moments that the hazard lasts, or none if the actor did not do what its kind says."""
    moments = _until_passed(moments)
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
    if kind in ("red_light_runner", "emergency_vehicle"):
        inside = _first(moments, lambda each: each.off_path_m < _CLEAR_M / 2, moved)
        left = _first(moments, lambda each: each.off_path_m > _CLEAR_M or not each.moves, inside + 1)
        # Where the ego turns in behind it, it never leaves the path.
        met = _first(moments, lambda each: each.off_path_m < _CLEAR_M / 2 and each.is_near, moved)
        away = _first(moments, lambda each: not each.is_near, met)
        over = min(left, away, inside + round(_MAX_CROSSING_S / frame_s))
        return moments[moved:over] if inside < len(moments) else []
    inside = _first(moments, lambda each: each.off_path_m < each.ego_half_size_m[1] + 1, moved)
    left = _first(moments, lambda each: each.off_path_m > each.ego_half_size_m[1] + 1.5, inside)
    return moments[moved:left] if inside < len(moments) else []


def _staged_actors(route: RouteReader, frame: Frame) -> Iterator[Actor]:
    """The actors that the collector placed for hazards."""
    ids = {box.id for box in route.boxes(frame.index).values() if box.role_name == "scenario"}
    return (actor for actor in frame.actors if actor.id in ids)


def locate(drive: RecordedDrive, scenarios: Sequence[ScenarioOutcome]) -> Iterator[tuple[str, Located | None]]:
    """Each family, with None if the frames do not show it. Leaves out the scenarios that did not play."""
    for scenario in scenarios:
        if scenario.played and scenario.family:
            family = scenario.family if scenario.family in get_args(HazardKind) else OWN_FAMILY
            yield family, _as_recorded(scenario, drive)
    set_off = [
        (each.first_frame, each.family) for each in scenarios if each.played is None and each.first_frame is not None
    ]
    if set_off:
        yield from _by_the_boxes(drive, set_off)


def _as_recorded(scenario: ScenarioOutcome, drive: RecordedDrive) -> Located | None:
    first, last = scenario.first_frame or 0, len(drive.frames) - 1
    if scenario.last_frame is not None:
        last = min(scenario.last_frame, last)
    if first > last:
        return None
    whole = Located(first, last, last, None, frozenset(scenario.actors))
    if scenario.family == "traffic_light":
        light = lights.locate(drive, first, last)
        return whole._replace(**light._asdict()) if light else whole
    during = drive.around(first, max(last, first + MIN_INSTANCE_FRAMES - 1))
    counts = Counter(actor.id for frame in during for actor in frame.actors)
    shown = [each for each in scenario.actors if counts[each] >= MIN_INSTANCE_FRAMES]
    if not shown:
        return whole
    if scenario.family == "control_loss":
        return _debris(whole, shown[0], drive)
    if scenario.family in _FLOWS or (scenario.family == "crossing_cyclist" and len(scenario.actors) > 1):
        return _flow(whole._replace(actor_id=shown[0]), drive)
    if scenario.family == "oncoming_in_lane":
        return _oncoming(whole._replace(actor_id=shown[0]), drive)
    return _own_actors(
        whole._replace(actor_id=shown[0]), scenario.family, [_moments(during, at) for at in shown], drive
    )


def _own_actors(whole: Located, family: str, actors: list[list[_ActorState]], drive: RecordedDrive) -> Located | None:
    """From when the first of them confronts the ego, until the last is out of its way."""
    span, others = _own_span(family, actors[0], drive), []
    if family in _PEOPLE:
        if _crossed_behind(actors) and not mitigation.slowed_for(drive, (whole.first, whole.last), whole.actor_ids):
            return None
        others = [_hazard_span(family, each, drive.recording.period_s) for each in actors]
    elif family == "blocked_lane":
        others = [ahead for ahead in map(_until_passed, actors) if _is_obstacle(ahead)]
    key_frame = _while_braking(span, drive) if family == "lead_braking" else None
    last = max(each[-1].frame for each in (span, *others) if each)
    return whole._replace(first=span[0].frame, last=last, key_frame=key_frame)


def _crossed_behind(actors: list[list[_ActorState]]) -> bool:
    """Whether the ego got past them all before one came near its path, as when they set off too late."""
    ahead = itertools.chain(*map(_until_passed, actors))
    all_passed = all(any(each.passed for each in moments) for moments in actors)
    return all_passed and all(_CLEAR_M / 2 < each.off_path_m < math.inf for each in ahead)


def _is_obstacle(moments: list[_ActorState]) -> bool:
    """A scenario's actors include its oncoming cars, and props at the roadside."""
    is_oncoming = any(each.moves and math.cos(each.actor.yaw) < 0 for each in moments)
    return not is_oncoming and any(each.off_path_m < _CLEAR_M / 2 for each in moments)


def _while_braking(span: list[_ActorState], drive: RecordedDrive) -> int | None:
    """It is nearest once it stands, but that picture is one of a stopped lead."""
    braking = {each.frame for each in span if each.moves and each.actor.acceleration_mps2 < -_BRAKING_MPS2}
    track = key_frames.track(drive, span[0].actor.id, span[0].frame, span[-1].frame)
    shown = [each for each in track if each.frame in braking and key_frames.is_plain(each, drive)]
    return key_frames.clearest(shown, drive).frame if shown else None


def _own_span(family: str, moments: list[_ActorState], drive: RecordedDrive) -> list[_ActorState]:
    """Of the actor that confronted the ego. It has played, so it has a span even if it moved unlike its kind."""
    if family == "emergency_vehicle" and comes_from_behind(moments[0].actor):
        return moments[: _first(moments, lambda each: each.actor.position[0] > _NEAR_M) + 1]
    typical = _hazard_span(family, moments, drive.recording.period_s) if family in _TYPICAL else []
    ahead = _until_passed(moments)
    return next(span for span in (typical, ahead, moments) if len(span) >= MIN_INSTANCE_FRAMES)


def _debris(whole: Located, first_patch: int, drive: RecordedDrive) -> Located:
    """The patch that shows best, from when it is in view until the ego is over those that follow it closely."""
    on_patch = [
        (frame.index, each.id)
        for frame in drive.around(whole.first, whole.last)
        for each in frame.actors
        if each.id in whole.actor_ids and math.hypot(*each.position[:2]) < _ON_DEBRIS_M
    ]
    reached = {actor_id: index for index, actor_id in reversed(on_patch)} or {first_patch: whole.first}
    lead_in = drive.frames_in(_LEAD_IN_S)
    seen = [each for key, index in reached.items() for each in key_frames.track(drive, key, index - lead_in, index)]
    actor_id = key_frames.clearest(seen, drive).actor.id if seen else next(iter(reached))
    runs = spans(sorted({*reached.values(), *(index for index, _ in on_patch)}), drive.frames_in(_BETWEEN_PATCHES_S))
    frames = drive.around(*next(run for run in runs if reached[actor_id] <= run[1]), _LEAD_IN_S, 0.5)
    return whole._replace(first=frames[0].index, last=frames[-1].index, actor_id=actor_id)


def _flow(whole: Located, drive: RecordedDrive) -> Located:
    if (found := flows.locate(drive, whole.actor_ids, whole.first, whole.last)) is None:
        return whole
    return whole._replace(first=found.first, last=found.last, actor_id=found.key.actor.id, key_frame=found.key.frame)


def _oncoming(whole: Located, drive: RecordedDrive) -> Located:
    """While its cars reach into the ego's lane ahead. The one that shows best there stands for them."""
    frames = drive.around(whole.first, whole.last, _LEAD_IN_S)
    tracks = (key_frames.track(drive, each, frames[0].index, whole.last) for each in whole.actor_ids)
    near = [
        each
        for each in sorted(itertools.chain(*tracks), key=lambda each: (each.frame, each.actor.id))
        if abs(each.actor.speed_mps) > _MOVING_MPS and (each.box or not drive.recording.camera)
        if each.actor.position[0] > 0 and math.hypot(*each.actor.position[:2]) < _NEAR_M
    ]
    in_the_way = [each for each in near if _off_path_m(drive.frames[each.frame], each.actor) < _CLEAR_M / 2]
    if not (candidates := in_the_way or near):
        return whole
    # Past the cones, its cars keep to their own lane.
    _, until = spans((each.frame for each in candidates), drive.frames_in(_BETWEEN_CARS_S))[0]
    key = key_frames.clearest([each for each in candidates if each.frame <= until], drive)
    first = whole.first if key.frame >= whole.first else frames[0].index
    last = min(max(whole.first, until) + drive.frames_in(1.0), whole.last)
    return whole._replace(first=first, last=last, actor_id=key.actor.id, key_frame=key.frame)


def _by_the_boxes(drive: RecordedDrive, set_off: Iterable[tuple[int, str]]) -> Iterator[tuple[str, Located | None]]:
    route, frames = RouteReader(drive.recording.folder), drive.frames
    search_frames, max_frames = drive.frames_in(_SEARCH_S), drive.frames_in(_MAX_HAZARD_S)
    taken: set[int] = set()
    for start, kind in sorted(set_off):
        found = None
        tried = set(taken)
        for frame in frames[start : start + search_frames]:
            for actor in sorted(_staged_actors(route, frame), key=lambda actor: math.hypot(*actor.position[:2])):
                if found or actor.id in tried or (actor.kind == "walker") != (kind == "crossing_pedestrian"):
                    continue
                tried.add(actor.id)
                span = _hazard_span(kind, _moments(frames[frame.index : start + max_frames], actor.id), route.frame_s)
                if any(drive.confronts(each.frame, (actor.id,), _PLAYED_WITHIN_M) for each in span):
                    found = Located(span[0].frame, span[-1].frame, span[-1].frame, actor.id, frozenset({actor.id}))
                    taken.add(actor.id)
            if found:
                break
        yield kind, found
