"""Filters out false alarms. A risk rule sees one frame, but a label must also fit the frames before and after."""

import cmath
import itertools
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from curation import risk
from curation.label import camera, key_frames
from curation.label.drive import RecordedDrive, off_lane_m, sightings, spans
from curation.risk import Encounter
from curation.sources.recording import Actor, Frame
from routestore.frames.reader import RouteReader

_AROUND_S = 3.0
_APPROACH_S = 1.5  # after a rule has fired, in which the ego may still come within reach
_HARD_LOSS_MPS = 3.0
_LEAD_LOSS_MPS, _FIRM_MPS2 = 4.0, 3.0  # a lead loses that much, while it never brakes less than this
_SPEED_STEP_S = 0.25  # over a shorter time, a change of speed shows the jitter of single ticks
_MAX_COVERED_SHARE = 0.4
_MIN_BRAKING_FROM_MPS = 5.0
_MIN_COUNTERSTEER_MPS2 = 2.0
_MOVING_MPS = 0.5
_CREEPING_MPS = 3.0  # a queue that moves up no faster than this is still the same queue
_TURN, _TURN_S = math.radians(30), 2.0  # a change of heading, from that long before an event to that long after it
_NEAR_MISS_M = 2.5
_VERY_NEAR_M = 1.0
_EMERGENCY_MPS2 = 5.0
_CONTACT_TIMES_S = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0, 1.2)
_SAME_PLACE_M = 1.5
_LANE_CHANGES = (5, 6)


def with_stable_ids(frames: Sequence[Frame], period_s: float) -> list[Frame]:
    """Tracks by position any prop that another collector gave no id, and leaves it out if it is flat."""
    found: list[Frame] = []
    fresh_ids, before = itertools.count(-1, -1), dict[int, complex]()
    for frame in frames:
        turn = cmath.rect(1, -(frame.yaw_rate_rps or 0.0) * period_s)
        expected = {key: (place - (frame.speed_mps or 0.0) * period_s) * turn for key, place in before.items()}
        before, actors = {}, []
        for actor in (each for each in frame.actors if each.id >= 0 or not risk.is_flat(each)):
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
    drive: RecordedDrive
    actor_id: int | None  # None for a rule about the ego alone
    first: int
    last: int

    def around(self, before_s: float, after_s: float) -> Sequence[Frame]:
        return self.drive.around(self.first, self.last, before_s, after_s)

    def seen(self, before_s: float, after_s: float) -> list[tuple[Frame, Actor]]:
        return sightings(self.around(before_s, after_s), self.actor_id)

    def met(self, after_s: float) -> list[Encounter]:
        return [met for frame in self.around(0, after_s) if (met := self.drive.met(frame.index, self.actor_id))]


def _confronted(event: RuleEvent) -> bool:
    """What happens behind another vehicle, beyond a red light or far ahead does not concern the ego."""
    return any(event.drive.confronts(frame.index, (event.actor_id,)) for frame in event.around(0, _APPROACH_S))


def _in_lane(event: RuleEvent) -> bool:
    """A frame's path is the lane, so the vehicles that the ego passes on a detour are not in its way."""
    return off_lane_m(event.drive.frames[event.first]) < 1


def _is_no_cross_traffic(event: RuleEvent) -> bool:
    """A vehicle that waits side on in a junction is no lead. A prop blocks the lane whichever way it points."""
    return any(met.actor.kind == "static" or met.heading != "crossing" for met in event.met(0))


def _stayed_in_lane(event: RuleEvent) -> bool:
    """Pulling out round an obstacle as planned is no near miss."""
    return all(off_lane_m(frame) < 1 for frame, _ in event.seen(0, 0.5))


def _braking_onset(event: RuleEvent) -> int | None:
    """The frame from which it brakes hard in one go. Dabs may take off as much, but it lets go in between."""
    speeds = {frame.index: actor.speed_mps for frame, actor in event.seen(1.0, 1.0)}
    step = math.ceil(_SPEED_STEP_S / event.drive.recording.period_s)
    min_loss_mps = _FIRM_MPS2 * step * event.drive.recording.period_s
    firm = (index for index, speed in speeds.items() if speeds.get(index - step, speed) - speed >= min_loss_mps)
    runs = ((first - step, last) for first, last in spans(firm) if last >= event.first)
    return next((onset for onset, last in runs if speeds[onset] - speeds[last] >= _LEAD_LOSS_MPS), None)


def _braked_in_one_go(event: RuleEvent) -> bool:
    return _braking_onset(event) is not None


def _in_plain_view(event: RuleEvent) -> bool:
    """Braking shows only over several frames, so one glimpse of the vehicle is not enough."""
    track = key_frames.track(event.drive, event.actor_id, event.first, event.last)
    covered = (key_frames.hidden_share(each, event.drive) for each in track)
    return event.drive.recording.camera is None or statistics.median(covered) < _MAX_COVERED_SHARE


def _entered_path(event: RuleEvent) -> bool:
    return any(met.place == "in_path" for met in event.met(_AROUND_S))


def _is_no_lead(event: RuleEvent) -> bool:
    """A lead vehicle that takes another way only seems to cross."""
    return not any(math.cos(each.yaw) > 0.8 and abs(each.position[1]) < 4 for _, each in event.seen(_AROUND_S, 0))


def _went_straight(event: RuleEvent) -> bool:
    rates = (actor.yaw_rate_rps for _, actor in event.seen(_TURN_S, _TURN_S))
    return abs(math.fsum(rates)) * event.drive.recording.period_s < _TURN


def _passing_frame(event: RuleEvent) -> int | None:
    """The first frame in which the actor has gone, side on, from one side of the ego's nose to the other."""
    sides = [
        (frame.index, actor.position[1] > 0)
        for frame, actor in event.seen(1.0, _AROUND_S)
        if abs(math.sin(actor.yaw)) > 0.7 and actor.position[0] > 0
    ]
    return next((index for index, is_right in sides if is_right != sides[0][1]), None)


def _passed_in_front(event: RuleEvent) -> bool:
    return _passing_frame(event) is not None


def _cut_in(event: RuleEvent) -> bool:
    """From beside the ego's lane into it, and not because the ego changes lanes."""
    plan = RouteReader(event.drive.recording.folder).measurement(event.first)
    if plan.command in _LANE_CHANGES or plan.next_command in _LANE_CHANGES:
        return False
    return all(math.cos(actor.yaw) > 0.8 for _, actor in event.seen(_AROUND_S, 0))


def _person_crossed(event: RuleEvent) -> bool:
    """A cyclist who rides along the lane, or turns into another, is ordinary traffic."""
    if event.seen(0, 0)[0][1].kind == "walker":
        return True
    return _is_no_lead(event) and _passed_in_front(event)


def _would_touch(frame: Frame, actor: Actor, seconds: float) -> bool:
    """If both kept their speed and their rate of turn."""

    def moved(speed_mps: float, yaw: float, rate_rps: float) -> complex:
        return cmath.rect(speed_mps * seconds, yaw + rate_rps * seconds / 2)

    there = complex(*actor.position[:2]) + moved(actor.speed_mps, actor.yaw, actor.yaw_rate_rps)
    later = replace(actor, position=(there.real, there.imag, 0.0), yaw=actor.yaw + actor.yaw_rate_rps * seconds)
    rate = frame.yaw_rate_rps or 0.0
    return camera.gap_m(later, frame, moved(frame.speed_mps or 0.0, 0.0, rate), rate * seconds) <= camera.CONTACT_M


def _nearly_hit(event: RuleEvent) -> bool:
    """The rule also fires for a car that is in the path now, but will have left it when the ego gets there."""
    came_near = any(camera.gap_m(actor, frame) < _NEAR_MISS_M for frame, actor in event.seen(0, 2.0))
    return came_near and any(_would_touch(*each, seconds) for each in event.seen(0, 0) for seconds in _CONTACT_TIMES_S)


def _was_no_ordinary_stop(event: RuleEvent) -> bool:
    """Any firm stop behind a car is under 1.2 s from contact for a while, although gentler braking would have done."""
    needed_hard_braking = any(met.closing_mps**2 >= 2 * _EMERGENCY_MPS2 * met.distance_m for met in event.met(0))
    return needed_hard_braking or any(camera.gap_m(actor, frame) < _VERY_NEAR_M for frame, actor in event.seen(0, 2.0))


def _ego_slowed(event: RuleEvent) -> bool:
    """A dab at the brake is no hard braking, and neither is a stop from walking pace."""
    speeds = [abs(frame.speed_mps or 0.0) for frame in event.around(0.25, 0.25)]
    return speeds[0] >= _MIN_BRAKING_FROM_MPS and speeds[0] - min(speeds) >= _HARD_LOSS_MPS


def _ego_steered_back(event: RuleEvent) -> bool:
    """A swerve goes to one side and then to the other. A bend that is taken briskly does not."""
    frames = event.around(_TURN_S, _TURN_S)
    sideways = [(frame.speed_mps or 0.0) * (frame.yaw_rate_rps or 0.0) for frame in frames]
    turned = math.fsum(frame.yaw_rate_rps or 0.0 for frame in frames) * event.drive.recording.period_s
    return min(max(sideways), -min(sideways)) >= _MIN_COUNTERSTEER_MPS2 and abs(turned) < _TURN


def _ego_left_its_route(event: RuleEvent) -> bool:
    """An S-bend and a lane change that the route asks for also go to one side and back. A bag has no route."""
    frames = event.around(_TURN_S, _TURN_S)
    if not any(frame.path for frame in frames):
        return True
    plans = event.drive.decisions(event.around(0, 0)).values()
    changes_lanes = any(
        plan.command in _LANE_CHANGES or (plan.changed_route and plan.next_command in _LANE_CHANGES) for plan in plans
    )
    return not changes_lanes and any(off_lane_m(frame) >= 1 for frame in frames)


_CHECKS: dict[str, tuple[Callable[[RuleEvent], bool], ...]] = {
    "standing_obstacle": (_confronted, _in_lane, _is_no_cross_traffic),
    "near_collision": (_stayed_in_lane, _nearly_hit, _was_no_ordinary_stop),
    "lead_braking": (_confronted, _in_lane, _braked_in_one_go, _in_plain_view),
    "crossing_vehicle": (_confronted, _is_no_lead, _went_straight, _passed_in_front, _entered_path),
    "cut_in": (_confronted, _entered_path, _cut_in),
    "person_in_path": (_confronted, _entered_path, _person_crossed),
    "person_at_night": (_confronted, _entered_path),
    "hard_braking": (_ego_slowed,),
    "swerve": (_ego_steered_back, _ego_left_its_route),
}


def is_confirmed(rule: str, event: RuleEvent) -> bool:
    """A user's own rule is not checked further."""
    return all(check(event) for check in _CHECKS.get(rule, ()))


def _is_crossing(event: RuleEvent, index: int) -> bool:
    """Once the ego turns in behind a vehicle, that one only drives ahead."""
    met = event.drive.met(index, event.actor_id)
    return met is not None and met.place != "aside" and met.heading != "same"


def _while_in_the_way(event: RuleEvent, last: int) -> Iterator[tuple[int, Encounter]]:
    for index in range(last + 1, len(event.drive.frames)):
        if (met := event.drive.met(index, event.actor_id)) is None or met.place == "aside":
            return
        yield index, met


def _until_clear(event: RuleEvent, last: int) -> int:
    """The last frame before an actor that crosses leaves the ego's way, or moves on along it."""
    for index, met in _while_in_the_way(event, last):
        if met.heading == "same" and met.actor.speed_mps > _MOVING_MPS:
            break
        last = index
    return last


def _until_it_drives_on(event: RuleEvent) -> int:
    """The last frame in which it stands in the ego's way, whichever way it leaves. It may creep and stand again."""
    last = event.last
    for index, met in _while_in_the_way(event, last):
        if abs(met.actor.speed_mps) > _CREEPING_MPS:
            break
        if abs(met.actor.speed_mps) <= _MOVING_MPS:
            last = index
    return last


def full_span(rule: str, event: RuleEvent) -> tuple[int, int]:
    """Braking shows only in a later speed. And three rules stop firing before the way is clear."""
    if rule == "hard_braking":
        return event.around(0.25, 0)[0].index, event.last
    if rule == "lead_braking" and (onset := _braking_onset(event)) is not None:
        return min(onset, event.first), event.last
    if rule == "standing_obstacle":
        return event.first, _until_it_drives_on(event)
    if rule == "person_in_path":
        return event.first, _until_clear(event, event.last)
    if rule == "crossing_vehicle":
        crossing = (frame.index for frame in event.around(0, _AROUND_S) if _is_crossing(event, frame.index))
        return event.first, _until_clear(event, max(event.last, _passing_frame(event) or 0, *crossing))
    return event.first, event.last
