"""The reason that a comment gives for the speed.

The generator words whatever limits the speed as PDM-Lite means it: a vehicle is one to follow, and a green light is why
the ego drives as it does. Our expert also slows for crossing cars, for cars that may hide a walker, and for bends. So
the generator is shown a cause only in a form that it words truly. Without such a form, the frame gets no comment.
"""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from collector.capture.surroundings import LIGHT
from routestore.frames.labels import BoxLabel, Measurement
from routewarden.language import translation
from routewarden.language.translation import DETOURS, WARNING_TRAILER, Entry, Frame, without_cause

NEXT_FRAMES = 4  # whose target speeds, with this frame's counted twice, decide the verb of a comment
_SAME_SPEED_MPS = 0.5
_BEHIND_M = -1.5  # where the camera is
_FOLLOWED_RAD = math.radians(60)  # the most between the path and a car that the ego follows
_STANDING_MPS = 0.5
_STOPPED_MPS = 0.2  # of the ego, to the generator
_MENTIONED_M = 40.0  # a comment names no cause that is farther away
_NAMED_M = 19.5  # a light, sign or walker that is farther away is worded as the speed limit
_DETOUR_M = 0.6
_FARTHER_ID, _FARTHER_M = 0, 5.1


class Reasoned(NamedTuple):
    measurement: Measurement
    boxes: list[Entry]
    withheld: str = ""  # why the frame must get no comment


def _is_detour(label: Measurement) -> bool:
    return max(map(math.dist, label.route, label.route_original)) > _DETOUR_M


def with_reached_speeds(frames: list[Frame]) -> list[Frame]:
    """The verb follows the target speeds. Ours leaps to the limit as the way clears, before the ego has sped up."""
    shown = []
    for index, frame in enumerate(frames):
        label = frame.measurement
        reached = max(each.measurement.speed for each in frames[index : index + NEXT_FRAMES])
        shown.append(frame._replace(measurement=replace(label, target_speed=min(label.target_speed, reached))))
    return shown


def with_awaited_detours(frames: list[Frame], scenarios: list[str]) -> list[Frame]:
    """Waiting for a gap has its own sentence, if the path shows the detour. Ours shows it only when the gap comes."""
    shown = list(frames)
    for index in reversed(range(len(frames) - 1)):
        frame, later = frames[index], shown[index + 1].measurement
        label, cause = frame.measurement, frame.cause
        is_waiting = max(label.speed, label.target_speed) < _STANDING_MPS and cause and cause.kind == "car"
        is_queued = cause and cause.role_name != "scenario" and _is_followed(frame, cause)
        if is_waiting and not is_queued and scenarios[index].startswith(DETOURS) and _is_detour(later):
            label = replace(without_cause(label), route=later.route, route_original=later.route_original)
            shown[index] = frame._replace(measurement=label)
    return shown


def _is_followed(frame: Frame, car: BoxLabel) -> bool:
    turn = frame.cars_in_path().get(car.id)
    return turn is not None and (abs(turn) < _FOLLOWED_RAD or abs(car.speed or 0) < _STANDING_MPS)


def _giving_way(label: Measurement, boxes: list[Entry], car: BoxLabel) -> Reasoned:
    """The generator speaks of avoiding a collision only with a hazard that is 5 m nearer than what limits the speed."""
    entry = next(each for each in boxes if each.get("id") == car.id)
    farther = entry | {"id": _FARTHER_ID, "distance": entry["distance"] + _FARTHER_M}
    label = replace(label, vehicle_hazard=True, vehicle_affecting_id=car.id, speed_reduced_by_obj_id=_FARTHER_ID)
    return Reasoned(label, [farther, *boxes])


def _for_car(frame: Frame, label: Measurement, boxes: list[Entry], car: BoxLabel, gain_mps: float) -> Reasoned:
    is_standing = abs(car.speed or 0) < _STANDING_MPS
    if _is_followed(frame, car):
        if is_standing and label.speed >= _STOPPED_MPS:  # it would be said to slow down for its light
            boxes = [each | {"traffic_light_state": None} if each.get("id") == car.id else each for each in boxes]
        return Reasoned(label, boxes)
    if gain_mps > _SAME_SPEED_MPS or (is_standing and _is_detour(label)):
        return Reasoned(without_cause(label), boxes)
    if car.position[0] < _BEHIND_M:
        return Reasoned(label, boxes, "The expert waits for a vehicle behind it, which SimLingo would call ahead")
    if is_standing:
        return Reasoned(label, boxes, "The expert slows for a car beside its path, which SimLingo has no words for")
    return _giving_way(label, boxes, car)


def _without_idle_green(boxes: list[Entry], gain_mps: float) -> list[Entry]:
    """A green light is no reason to slow down, and a distant one is no reason for anything."""

    def is_idle(entry: Entry) -> bool:
        is_green = entry["class"] == LIGHT and entry["state"] == "Green"
        return is_green and (gain_mps < -_SAME_SPEED_MPS or entry["distance"] > _MENTIONED_M)

    return [entry for entry in boxes if not is_idle(entry)]


def reasoned(onward: Sequence[Frame], scenario: str, boxes: list[Entry]) -> Reasoned:
    """`onward` is a frame and the next ones, and `boxes` are that frame's as translated."""
    frame, label = onward[0], translation.measurement(onward[0], scenario)
    gain_mps = fmean(each.measurement.target_speed for each in (frame, *onward)) - label.speed
    boxes, cause = _without_idle_green(boxes, gain_mps), frame.cause
    kind, distance_m = label.speed_reduced_by_obj_type or "", label.speed_reduced_by_obj_distance or 0.0
    if not kind.startswith("walker."):
        label = replace(label, walker_hazard=False)  # or the first cause would be said to cross the path
    if distance_m > _MENTIONED_M and label.speed < _STANDING_MPS and gain_mps <= _SAME_SPEED_MPS:
        return Reasoned(label, boxes, "The expert waits for something over 40 m away, which SimLingo does not name")
    if not kind or distance_m > _MENTIONED_M:
        return Reasoned(without_cause(label), boxes)
    if cause and cause.kind == "car":
        return _for_car(frame, label, boxes, cause, gain_mps)
    if cause and cause.kind == LIGHT:
        if gain_mps > _SAME_SPEED_MPS and label.target_speed < _STOPPED_MPS:
            return Reasoned(label, boxes, "The expert waits at a light that is about to turn green")
        if cause.state != "Red":
            label = replace(label, light_hazard=False)  # or a yellow light would be called red
    elif gain_mps > _SAME_SPEED_MPS:  # nobody speeds up because of a walker, a prop or a stop sign ahead
        return Reasoned(replace(without_cause(label), stop_sign_hazard=False), boxes)
    if kind.startswith("static.") and kind != WARNING_TRAILER:
        return Reasoned(label, boxes, "The expert slows for a prop or for scenery, which SimLingo has no words for")
    if distance_m > _NAMED_M and gain_mps < -_SAME_SPEED_MPS and not label.walker_hazard:
        return Reasoned(label, boxes, "The expert slows for something over 20 m away, which SimLingo calls the limit")
    return Reasoned(label, boxes)
