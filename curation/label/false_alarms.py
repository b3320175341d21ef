"""Filters out false alarms. A risk rule sees one frame, but a label must also fit the frames before and after."""

import cmath
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from curation import risk
from curation.sources.recording import Actor, Frame, Recording
from routestore.frames.reader import RouteReader

_AROUND_S = 3.0
_HARD_LOSS_MPS = 3.0
_SAME_PLACE_M = 1.5
_LANE_CHANGES = (5, 6)


def with_stable_ids(frames: Sequence[Frame], period_s: float) -> list[Frame]:
    """Leaves out flat debris, and tracks by position any prop that another collector gave no id."""
    found: list[Frame] = []
    fresh_ids, before = itertools.count(-1, -1), dict[int, complex]()
    for frame in frames:
        turn = cmath.rect(1, -(frame.yaw_rate_rps or 0.0) * period_s)
        expected = {key: (place - (frame.speed_mps or 0.0) * period_s) * turn for key, place in before.items()}
        before, actors = {}, []
        for actor in (each for each in frame.actors if not risk.is_flat(each)):
            key, place = actor.id, complex(*actor.position[:2])
            if key < 0:
                away_m, key = min(((abs(at - place), known) for known, at in expected.items()), default=(math.inf, 0))
                key = key if away_m < _SAME_PLACE_M else next(fresh_ids)
                expected.pop(key, None)
                before[key] = place
            actors.append(actor if key == actor.id else replace(actor, id=key))
        found.append(replace(frame, actors=tuple(actors)))
    return found


class RuleEvent(NamedTuple):
    recording: Recording
    frames: Sequence[Frame]
    actor_id: int
    first: int
    last: int

    def seen(self, before_s: float, after_s: float) -> list[tuple[Frame, Actor]]:
        start, stop = (round(seconds / self.recording.period_s) for seconds in (before_s, after_s))
        around = self.frames[max(self.first - start, 0) : self.last + stop + 1]
        return [(frame, actor) for frame in around for actor in frame.actors if actor.id == self.actor_id]


def _in_lane(event: RuleEvent) -> bool:
    """A frame's path is the lane, so the vehicles that the ego passes on a detour are not in its way."""
    path = event.frames[event.first].path
    return not path or abs(path[0][1]) < 1


def _stayed_in_lane(event: RuleEvent) -> bool:
    """Pulling out round an obstacle as planned is no near miss."""
    return all(not frame.path or abs(frame.path[0][1]) < 1 for frame, _ in event.seen(0, 0.5))


def _slowed(event: RuleEvent) -> bool:
    speeds = [actor.speed_mps for _, actor in event.seen(0.25, 1.0)]
    return _in_lane(event) and speeds[0] - speeds[-1] >= _HARD_LOSS_MPS and speeds[-1] <= speeds[1]


def _entered_path(event: RuleEvent) -> bool:
    later = (met for frame, _ in event.seen(0, _AROUND_S) for met in risk.encounters(frame))
    return any(met.actor.id == event.actor_id and met.place == "in_path" for met in later)


def _crossed(event: RuleEvent) -> bool:
    """A lead vehicle that takes another way only seems to cross, and so does one that turns into the oncoming lane."""
    led = any(math.cos(each.yaw) > 0.8 and abs(each.position[1]) < 4 for _, each in event.seen(_AROUND_S, 0))
    return not led and any(abs(math.sin(actor.yaw)) > 0.7 for _, actor in event.seen(0, 0)) and _entered_path(event)


def _cut_in(event: RuleEvent) -> bool:
    """From beside the ego's lane into it, and not because the ego changes lanes."""
    plan = RouteReader(event.recording.folder).measurement(event.first)
    if plan.command in _LANE_CHANGES or plan.next_command in _LANE_CHANGES:
        return False
    return _entered_path(event) and all(math.cos(actor.yaw) > 0.8 for _, actor in event.seen(_AROUND_S, 0))


_CHECKS: dict[str, Callable[[RuleEvent], bool]] = {
    "standing_obstacle": _in_lane,
    "near_collision": _stayed_in_lane,
    "lead_braking": _slowed,
    "crossing_vehicle": _crossed,
    "cut_in": _cut_in,
}


def is_confirmed(rule: str, event: RuleEvent) -> bool:
    """A user's own rule is not checked further."""
    return rule not in _CHECKS or _CHECKS[rule](event)
