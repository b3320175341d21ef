"""How well the front picture shows an actor, and in which frame it shows best."""

import math
from collections.abc import Sequence

from curation import risk
from curation.label import camera
from curation.label.drive import RecordedDrive, sightings
from curation.label.records import Sighting, area, intersection

_MIN_HIDDEN_SHARE = 0.7
_LARGE_ENOUGH = 0.015  # of the picture; any nearer, and the picture no longer shows where the actor is
_BONNET_HIDES_M = 3.5
_PLAIN_M = 25.0


def track(drive: RecordedDrive, actor_id: int | None, first: int, last: int) -> tuple[Sighting, ...]:
    seen = sightings(drive.around(first, last), actor_id)
    return tuple(Sighting(frame.index, actor, camera.project(actor, drive.recording.camera)) for frame, actor in seen)


def _is_past_bonnet(sighting: Sighting, drive: RecordedDrive) -> bool:
    """Whether the ground under it shows."""
    return sighting.actor.position[0] - drive.frames[sighting.frame].ego_half_size_m[0] > _BONNET_HIDES_M


def hidden_share(sighting: Sighting, drive: RecordedDrive) -> float:
    """The share of an actor's box that one nearer actor covers, or that the collector found no camera to show."""
    if (box := sighting.box) is None or (risk.is_flat(sighting.actor) and not _is_past_bonnet(sighting, drive)):
        return 1.0
    away_m, actors = math.hypot(*sighting.actor.position[:2]), drive.frames[sighting.frame].actors
    nearer = (each for each in actors if each.position[0] > 0 and math.hypot(*each.position[:2]) < away_m)
    boxes = filter(None, (camera.project(each, drive.recording.camera) for each in nearer))
    covered = max((area(intersection(box, other)) for other in boxes), default=0.0) / area(box)
    unseen = 0.0 if sighting.actor.visibility is None else 1 - sighting.actor.visibility
    return min(max(covered, unseen), 1.0)


def is_hidden(sighting: Sighting, drive: RecordedDrive) -> bool:
    return hidden_share(sighting, drive) > _MIN_HIDDEN_SHARE


def is_plain(sighting: Sighting, drive: RecordedDrive) -> bool:
    """A vehicle is near enough for the picture to show what it does, and is not hidden."""
    return math.hypot(*sighting.actor.position[:2]) < _PLAIN_M and not is_hidden(sighting, drive)


def is_whole(sighting: Sighting) -> bool:
    """No edge of the picture cuts it."""
    return sighting.box is not None and min(sighting.box) > 0 and max(sighting.box) < 1


def _prominence(sighting: Sighting, drive: RecordedDrive) -> float:
    """Large enough, whole and near the middle: a wide lens stretches whatever is at its edge."""
    if (box := sighting.box) is None:
        return 0.0
    whole = is_whole(sighting) and _is_past_bonnet(sighting, drive)
    centred = 1 - abs(box[0] + box[2] - 1)
    return min(area(box), _LARGE_ENOUGH) * centred**2 * (1.0 if whole else 0.05)


def clearest(candidates: Sequence[Sighting], drive: RecordedDrive) -> Sighting:
    """The one that is the most prominent, and not behind another."""
    best, best_clarity = candidates[0], 0.0
    for prominence, sighting in sorted(
        ((_prominence(each, drive), each) for each in candidates), key=lambda pair: -pair[0]
    ):
        if prominence <= best_clarity:
            break
        clarity = prominence * (1.001 - hidden_share(sighting, drive)) ** 3
        if clarity > best_clarity:
            best, best_clarity = sighting, clarity
    return best
