"""The frames of a staged traffic light, and the one in which the light shows best."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from curation.label import camera, key_frames
from curation.label.drive import RecordedDrive
from curation.label.records import Sighting
from curation.sources.recording import Actor, Frame
from routestore.frames.labels import BoxLabel

_NEXT_LIGHT_M = 5.0  # a stop line that recedes by this much more than the ego drove is another light's
_LINE_SHOWS_BEST_M = 12.0  # for a route that does not say where the light stands
_RED_IS_WORTH_M = 4.0  # any nearer than that, and the pole may be out of the picture
# The boxes give only the foot of the pole. This is about where the lamps on it are.
_HEAD_ABOVE_M, _HEAD_EXTENT_M = 2.5, (0.2, 0.3, 0.7)
_READABLE_M = 18.0  # ahead of the ego; further off, a lamp is two or three pixels of a picture 512 wide
_MAX_CROSSING_S = 8.0


class LightSpan(NamedTuple):
    first: int
    last: int
    key_frame: int
    hidden: bool = False


def _is_another_light(before: Frame, after: Frame, drive: RecordedDrive) -> bool:
    apart = after.index - before.index
    driven_m = abs(after.speed_mps or 0.0) * apart * drive.recording.period_s
    receded_m = (after.signal_m or 0.0) - (before.signal_m or 0.0)
    return apart > drive.frames_in(1.0) + 1 or receded_m > driven_m + _NEXT_LIGHT_M


def _heads(drive: RecordedDrive, light: BoxLabel, known_in: int, frames: Sequence[Frame]) -> Iterator[Sighting]:
    """The light's lamps in those frames that show them. `light` is its box in the frame `known_in`."""
    assert light.pole is not None
    foot = drive.to_ground(known_in, complex(*light.pole[:2]))
    for frame in frames:
        place = drive.to_ego(frame.index, foot)
        head = Actor(-1, "static", (place.real, place.imag, light.pole[2] + _HEAD_ABOVE_M), _HEAD_EXTENT_M, 0.0, 0.0)
        sighting = Sighting(frame.index, head, camera.project(head, drive.recording.camera))
        if key_frames.is_whole(sighting) and not key_frames.is_hidden(sighting, drive):
            yield sighting


def _ahead_m(head: Sighting) -> float:
    return head.actor.position[0]


def _across_the_junction(drive: RecordedDrive, light: BoxLabel, at_line: int) -> list[Frame]:
    """The frames after the line, for as long as the light keeps the colour on which the ego went over it."""

    def keeps_colour(frame: Frame) -> bool:
        return any((each.id, each.state) == (light.id, light.state) for each in drive.lights(frame.index))

    return list(itertools.takewhile(keeps_colour, drive.around(at_line + 1, at_line, after_s=_MAX_CROSSING_S)))


def _by_the_pole(drive: RecordedDrive, light: BoxLabel, approach: Sequence[Frame]) -> LightSpan:
    first, last = approach[0].index, approach[-1].index
    heads = list(_heads(drive, light, last, approach))
    if readable := [each for each in heads if _ahead_m(each) <= _READABLE_M]:
        red = [each for each in readable if drive.frames[each.frame].signal == "red"]
        return LightSpan(first, last, key_frames.clearest(red or readable, drive).frame)
    heads += _heads(drive, light, last, _across_the_junction(drive, light, last))
    if not heads:
        return LightSpan(first, last, last, hidden=True)
    # Nearer than half that distance, an overhead light leaves the picture.
    key = min(heads, key=lambda each: max(_ahead_m(each), _READABLE_M / 2)).frame
    return LightSpan(first, max(last, key), key)


def _off_best_m(frame: Frame) -> float:
    return math.fabs((frame.signal_m or 0.0) - _LINE_SHOWS_BEST_M) - _RED_IS_WORTH_M * (frame.signal == "red")


def locate(drive: RecordedDrive, first: int, last: int) -> LightSpan | None:
    """Until the ego is over the line, or until it is near a light that stands across the junction."""
    lit = [frame for frame in drive.around(first, last) if frame.signal in ("red", "yellow", "green")]
    if not lit:
        return None
    ends = (before for before, after in itertools.pairwise(lit) if _is_another_light(before, after, drive))
    approach = drive.around(lit[0].index, next(ends, lit[-1]).index)
    with_pole = [each for each in drive.lights(approach[-1].index) if each.pole]
    if with_pole and drive.recording.camera:
        return _by_the_pole(drive, min(with_pole, key=lambda each: math.hypot(*each.position)), approach)
    return LightSpan(approach[0].index, approach[-1].index, min(approach, key=_off_best_m).index)
