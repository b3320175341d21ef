"""The frames in which the ego crosses or joins a staged flow, and the vehicle that it has to reckon with there."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import shapely

from curation.label import camera, key_frames
from curation.label.drive import RecordedDrive, spans
from curation.label.records import Sighting
from curation.sources.recording import Frame

_MOVING_MPS = 0.3
_ON_LINE_M = 1.5  # from the middle of the flow's lane, at which the ego is in it
_LEAD_IN_S = 3.0  # before the ego enters the lane
_FOLLOW_UP_S = 1.5
_AROUND_KEY_S = 1.0
_IN_SIGHT_M = 45.0
_HELD_WITHIN_M = 20.0  # a red light further off is that of the next junction
_CLOSE_IN_TIME_S = 3.0  # a vehicle that is this close before or behind the ego at one place concerns it
_MAX_LAG_S = 5.0  # and so does this one, if the closer ones show only from afar


class FlowSpan(NamedTuple):
    first: int
    last: int
    key: Sighting


class _Passage(NamedTuple):
    """One vehicle of the flow."""

    sightings: list[Sighting]
    places: list[complex]  # on the ground

    def frame_at(self, place: complex) -> int:
        """When it is nearest. For one that has not got there by its last box, that is too early."""
        return self.sightings[int(np.abs(np.array(self.places) - place).argmin())].frame


def _passages(drive: RecordedDrive, actor_ids: Collection[int]) -> list[_Passage]:
    found: dict[int, _Passage] = defaultdict(lambda: _Passage([], []))
    for frame in drive.frames:
        for actor in frame.actors:
            if actor.id in actor_ids and abs(actor.speed_mps) > _MOVING_MPS:
                found[actor.id].sightings.append(Sighting(frame.index, actor, None))
                found[actor.id].places.append(drive.to_ground(frame.index, complex(*actor.position[:2])))
    return [each for each in found.values() if len(each.places) > 1]


def _entry(drive: RecordedDrive, passages: Sequence[_Passage], first: int, last: int) -> int:
    """The frame in which the ego gets into the flow's lane, or else the last in which it is nearest to it."""
    lanes = shapely.MultiLineString([[(place.real, place.imag) for place in each.places] for each in passages])
    frames = drive.around(first, last, _LEAD_IN_S)
    places = np.array([drive.to_ground(frame.index, 0j) for frame in frames])
    off_m = shapely.distance(shapely.points(places.real, places.imag), lanes)
    inside = np.flatnonzero(off_m <= _ON_LINE_M)
    nearest = np.flatnonzero(off_m <= off_m.min() + _ON_LINE_M / 10)
    return frames[int(inside[0] if len(inside) else nearest[-1])].index


def _is_held(frame: Frame) -> bool:
    return frame.signal == "red" and (frame.signal_m or 0.0) < _HELD_WITHIN_M


def _is_in_view(sighting: Sighting, drive: RecordedDrive) -> bool:
    is_near = sighting.actor.position[0] > 0 and math.hypot(*sighting.actor.position[:2]) < _IN_SIGHT_M
    return is_near and not (drive.recording.camera and key_frames.is_hidden(sighting, drive))


def _until_through(drive: RecordedDrive, entry: int, last: int) -> int:
    end = min(entry + drive.frames_in(_FOLLOW_UP_S), last)
    junctions = spans(frame.index for frame in drive.around(entry, last) if frame.junction)
    return max(end, junctions[0][1]) if junctions and junctions[0][0] <= end else end


def locate(drive: RecordedDrive, actor_ids: Collection[int], first: int, last: int) -> FlowSpan | None:
    """`first` and `last` are the scenario's. None if the picture shows no vehicle and no red narrows them."""
    if not (passages := _passages(drive, actor_ids)):
        return None
    entry = _entry(drive, passages, first, last)
    start, end = min(first, entry - drive.frames_in(_LEAD_IN_S)), _until_through(drive, entry, last)
    place = drive.to_ground(entry, 0j)
    lags_s = [abs(each.frame_at(place) - entry) * drive.recording.period_s for each in passages]
    present = [
        (lag_s, Sighting(each.frame, each.actor, camera.project(each.actor, drive.recording.camera)))
        for lag_s, passage in zip(lags_s, passages, strict=True)
        for each in passage.sightings
        if start <= each.frame <= end
    ]
    in_view = [(lag_s, each) for lag_s, each in present if _is_in_view(each, drive)]
    # A vehicle that goes by while the ego has red, or is far off, may show as well, but does not concern it.
    green = max((frame.index + 1 for frame in drive.around(0, entry) if _is_held(frame)), default=0)
    shown, hidden = ([(lag_s, each) for lag_s, each in group if each.frame >= green] for group in (in_view, present))
    if not (seen := shown or (hidden if green > max(start, 0) else [])):
        return None
    plain = [(lag_s, each) for lag_s, each in seen if lag_s <= _MAX_LAG_S and key_frames.is_plain(each, drive)]
    max_lag_s = max(_CLOSE_IN_TIME_S, min(lag_s for lag_s, _ in plain or seen))
    close = [sighting for lag_s, sighting in plain or seen if lag_s <= max_lag_s]
    key = key_frames.clearest([each for each in close if not _is_held(drive.frames[each.frame])] or close, drive)
    start = max(first, green, min(sighting.frame for _, sighting in in_view or seen))
    around_key = drive.around(key.frame, key.frame, _AROUND_KEY_S, _AROUND_KEY_S)
    start = start if start < key.frame else max(around_key[0].index, green)
    return FlowSpan(start, max(end, min(around_key[-1].index, last)), key)
