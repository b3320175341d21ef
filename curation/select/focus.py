"""Where value was found, as situations for the next run to be drawn from.

Only this module reads a route's scenarios, and only once the clips have been chosen.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import cast, get_args

from msgspec.structs import asdict, replace

from curation.select.clipper import Clip
from curation.sources.recording import Recording
from routestore.errors import InputError
from routestore.frames.names import UNKNOWN_TOWN
from routestore.records import read_record
from routestore.situations import Focus, HazardKind, Situation

STEERING_FILE = "steering.toml"
MAX_ENTRIES = 100


def _situation(recording: Recording, clip: Clip) -> Situation:
    situation = recording.situation
    with suppress(InputError, OSError, ValueError):
        if recording.kind == "route" and (record := read_record(recording.folder)):
            situation = replace(situation, town=record.route.town)
            for hazard in record.drive.hazards:
                if hazard.frame in range(clip.first_frame, clip.last_frame + 1) and hazard.kind in get_args(HazardKind):
                    return replace(situation, hazard=cast(HazardKind, hazard.kind))
    return replace(situation, town="") if situation.town == UNKNOWN_TOWN else situation


def entries(recordings: Sequence[Recording], clips: Sequence[tuple[Recording, Clip]]) -> list[Focus]:
    """Weights add up to 1. They are by value per route driven, so a situation gains nothing by being common."""
    driven = Counter(each.situation for each in recordings)
    found: defaultdict[Situation, float] = defaultdict(float)
    for recording, clip in clips:
        if clip.confirmed and (situation := _situation(recording, clip)) != Situation():
            # One more route than was driven, so that a single lucky one does not take over.
            found[situation] += clip.peak.value / (driven[recording.situation] + 1)
    best = sorted((pair for pair in found.items() if pair[1] > 0), key=lambda pair: -pair[1])[:MAX_ENTRIES]
    total = sum(value for _, value in best)
    return [Focus(**asdict(situation), weight=max(round(value / total, 4), 0.0001)) for situation, value in best]
