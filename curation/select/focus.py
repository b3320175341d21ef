"""Where value was found, as situations for the next run to be drawn from.

A route's scenarios are looked up only once the clips have been chosen.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import cast, get_args

from msgspec.structs import asdict

from curation.select.clipper import Clip
from curation.sources.recording import Recording
from routestore.frames.names import UNKNOWN_TOWN
from routestore.records import read_scenarios
from routestore.situations import Focus, HazardKind, Situation

STEERING_FILE = "steering.toml"
MAX_ENTRIES = 100
_UNKNOWN_LENGTH_S = 15  # of a hazard of version 0.2.0, which recorded only its first frame


def _hazards(recording: Recording) -> list[tuple[Situation, range]]:
    """Those that played, each with its frames. They name no town and no weather: a hazard is worth meeting in all."""
    found = []
    for each in read_scenarios(recording.folder) if recording.kind == "route" else ():
        if each.span and each.family in get_args(HazardKind):
            first, last = each.span
            if each.last_frame is None:
                last += round(_UNKNOWN_LENGTH_S / recording.period_s)
            found.append((Situation(hazard=cast(HazardKind, each.family)), range(first, last + 1)))
    return found


def _conditions(recording: Recording) -> list[Situation]:
    """The town and the weather, apart, since few routes share both."""
    known = recording.situation
    town = Situation(town="" if known.town == UNKNOWN_TOWN else known.town)
    return [each for each in (town, Situation(sky=known.sky, daytime=known.daytime)) if each != Situation()]


def entries(recordings: Sequence[Recording], clips: Sequence[tuple[Recording, Clip]]) -> list[Focus]:
    """A clip's value goes to the hazards that play in it, or else to its town and its weather.

    Weights add up to 1. They are by value per route driven, so a situation gains nothing by being common.
    """
    hazards = {each.folder: _hazards(each) for each in recordings}
    driven: Counter[Situation] = Counter()
    for recording in recordings:
        driven.update({*_conditions(recording), *(hazard for hazard, _ in hazards[recording.folder])})
    found: defaultdict[Situation, float] = defaultdict(float)
    for recording, clip in clips:
        if not clip.confirmed:
            continue
        causes = [
            hazard
            for hazard, frames in hazards[recording.folder]
            if frames.start <= clip.last_frame and clip.first_frame < frames.stop
        ] or _conditions(recording)
        for situation in causes:
            # One more route than was driven, so that a single lucky one does not take over.
            found[situation] += clip.peak.value / len(causes) / (driven[situation] + 1)
    best = sorted((pair for pair in found.items() if pair[1] > 0), key=lambda pair: -pair[1])[:MAX_ENTRIES]
    total = sum(value for _, value in best)
    return [Focus(**asdict(situation), weight=max(round(value / total, 4), 0.0001)) for situation, value in best]
