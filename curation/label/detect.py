"""Pre-labels for one recording, from the simulator's ground truth, failure-mode tags and risk rules."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from curation import risk
from curation.label import camera, false_alarms, staged
from curation.label.catalogue import Catalogue
from curation.label.hazards import INSTANCE, MIN_INSTANCE_FRAMES, RECORDING, SPAN, HazardDefinition, level_of
from curation.label.records import HazardLabel, Sighting, area, digest, intersection
from curation.risk_settings import Rule
from curation.sources.recording import Frame, Recording
from routestore.frames.rig import RigCamera
from routestore.records import RouteRecord
from routestore.situations import daytime_of, sky_of

_MAX_GAP_S = 1.0  # a rule that pauses for no longer than this gives one event
_MIN_ACTOR_EVENT_S = 0.5  # a rule that fires for an actor in a single frame is usually noise
_MIN_EGO_EVENT_S = 0.25
_REACTION_S = 1.0  # after a span, in which slowing still counts
_RULE_CONFIDENCE = 0.6
_MIN_HIDDEN_SHARE = 0.7
_NO_MITIGATION = "The recording shows no measure against it."


class Event(NamedTuple):
    cue: str
    first: int
    last: int
    confidence: float
    actor_id: int | None = None
    actor_kind: str = ""

    def fits(self, hazard: HazardDefinition) -> bool:
        cued = self.cue in hazard.cues or f"{self.cue}/{self.actor_kind}" in hazard.cues
        return cued and (self.actor_id is not None or level_of(hazard.id) != INSTANCE)


def spans(indices: Iterable[int], bridged: int = 0) -> list[tuple[int, int]]:
    """Rising frame numbers as runs from first to last, across holes of up to `bridged` frames."""
    found: list[tuple[int, int]] = []
    for index in indices:
        first = found.pop()[0] if found and index - found[-1][1] <= bridged + 1 else index
        found.append((first, index))
    return found


def _weather_events(record: RouteRecord | None, length: int) -> Iterator[Event]:
    """Only what holds from start to end: a route's weather may move through key frames."""
    if record and (start := record.drive.weather):
        states = [start, *(start | key.values for key in record.route.weather)]
        for name, word_for in (("sky", sky_of), ("daytime", daytime_of)):
            if len(words := set(map(word_for, states))) == 1:
                yield Event(f"{name}:{words.pop()}", 0, length - 1, 1.0)


def _tag_events(frames: Sequence[Frame], catalogue: Catalogue) -> Iterator[Event]:
    tagged = [frame for frame in frames if frame.tags]
    for cue in sorted({cue for hazard in catalogue.hazards for cue in hazard.cues if cue.startswith("tag:")}):
        wanted = set(cue.removeprefix("tag:").split("+"))
        for first, last in spans(frame.index for frame in tagged if wanted.issubset(frame.tags)):
            yield Event(cue, first, last, fmean(frame.tag_confidence for frame in frames[first : last + 1]))


def _rule_events(recording: Recording, frames: Sequence[Frame], rules: Sequence[Rule]) -> Iterator[Event]:
    fired: dict[tuple[str, int | None, str], list[int]] = defaultdict(list)
    daytime = recording.situation.daytime
    for frame in frames:
        for found in risk.assess(frame, rules, daytime):
            actor = found.actor
            fired[(found.rule, actor.id, actor.kind) if actor else (found.rule, None, "")].append(frame.index)
    for (rule, actor_id, kind), indices in fired.items():
        for first, last in spans(indices, round(_MAX_GAP_S / recording.period_s)):
            held_s = (last - first + 1) * recording.period_s
            if actor_id is None:
                counts = held_s >= _MIN_EGO_EVENT_S
            else:
                event = false_alarms.RuleEvent(recording, frames, actor_id, first, last)
                counts = held_s >= _MIN_ACTOR_EVENT_S and false_alarms.is_confirmed(rule, event)
            if counts:
                yield Event(f"rule:{rule}", first, last, _RULE_CONFIDENCE, actor_id, kind)


def _hidden_share(sighting: Sighting, frame: Frame, lens: RigCamera | None) -> float:
    """The share of an actor's box that one nearer actor covers. Walls and trees are not in the ground truth."""
    if (box := sighting.box) is None:
        return 1.0
    away_m = math.hypot(*sighting.actor.position[:2])
    nearer = (camera.project(each, lens) for each in frame.actors if math.hypot(*each.position[:2]) < away_m)
    return min(max((area(intersection(box, other)) for other in nearer if other), default=0.0) / area(box), 1.0)


def _key_sighting(track: Sequence[Sighting], frames: Sequence[Frame], lens: RigCamera | None) -> Sighting:
    """Where the actor shows best: large, whole, and not behind another."""

    def clarity(sighting: Sighting) -> float:
        if (box := sighting.box) is None:
            return 0.0
        shown = area(box) * (1.001 - _hidden_share(sighting, frames[sighting.frame], lens))
        whole = min(box) > 0 and max(box) < 1
        centred = 1 - abs(box[0] + box[2] - 1)  # a wide lens stretches whatever is at its edge
        return shown * centred**2 * (1.0 if whole else 0.05)

    return max(track[:: len(track) // 24 + 1], key=clarity)


def _mitigation(track: Sequence[Sighting], frames: Sequence[Frame], period_s: float) -> tuple[bool, str]:
    """What the ego did about an actor, as far as the frames show."""
    during = frames[track[0].frame : track[-1].frame + 1 + round(_REACTION_S / period_s)]
    speeds = [abs(frame.speed_mps or 0.0) for frame in during]
    peak = fall_from = fall_to = speeds[0]
    for speed in speeds:
        peak = max(peak, speed)
        if peak - speed > fall_from - fall_to:
            fall_from, fall_to = peak, speed
    gap_m = min(camera.gap_m(sighting.actor, frames[sighting.frame]) for sighting in track)
    ahead_m, aside_m, _ = track[-1].actor.position
    if fall_from - fall_to >= 1:
        action = f"slowed from {fall_from:.1f} to {fall_to:.1f} m/s"
    elif min(speeds) < 0.5:
        action = "waited"
    elif ahead_m < during[0].ego_half_size_m[0] and abs(aside_m) < 6 and abs(track[-1].actor.speed_mps) < 0.3:
        action = f"passed it at {speeds[-1]:.1f} m/s"
    else:
        return False, f"The ego did not slow or swerve for it. The smallest gap was {gap_m:.1f} m."
    return gap_m > camera.CONTACT_M, f"The ego {action}. The smallest gap was {gap_m:.1f} m."


def _label(hazard: HazardDefinition, event: Event, recording: Recording, frames: Sequence[Frame]) -> HazardLabel | None:
    first, last = event.first, event.last
    if level_of(hazard.id) == INSTANCE:  # a brief event takes in the moments after it, or at the end, before it
        last = min(max(last, first + MIN_INSTANCE_FRAMES - 1), len(frames) - 1)
        first = max(min(first, last - MIN_INSTANCE_FRAMES + 1), 0)
    track = tuple(
        Sighting(frame.index, actor, camera.project(actor, recording.camera))
        for frame in (frames[first : last + 1] if event.actor_id is not None else ())
        for actor in frame.actors
        if actor.id == event.actor_id
    )
    if level_of(hazard.id) == INSTANCE and len(track) < MIN_INSTANCE_FRAMES:
        return None
    key = _key_sighting(track, frames, recording.camera) if track else None
    mitigated, evidence = _mitigation(track, frames, recording.period_s) if track else (False, _NO_MITIGATION)
    return HazardLabel(
        id=digest(hazard.id, event.cue, event.actor_id, first, last),
        hazard_id=hazard.id,
        hazard_type=hazard.type,
        trigger_condition=hazard.trigger_condition,
        mitigation_evidence=evidence,
        mitigated=mitigated,
        first_frame=first,
        last_frame=last,
        confidence=round(min(max(event.confidence, 0.0), 1.0), 3),
        origin="machine",
        cue=event.cue,
        key_frame=key.frame if key else (first + last) // 2,
        box=key.box if key else None,
        hidden=key is not None and _hidden_share(key, frames[key.frame], recording.camera) > _MIN_HIDDEN_SHARE,
        track=track,
    )


def _explained(event: Event, staged_events: Sequence[Event], catalogue: Catalogue) -> bool:
    """Whether a staged hazard already explains a rule's event. That holds only for hazards that can be staged."""
    overruled = any(
        event.fits(hazard) and any(cue.startswith("staged:") for cue in hazard.cues) for hazard in catalogue.hazards
    )
    own = "rule:crossing_vehicle"  # what a red-light runner looks like to the rules
    return (overruled or event.cue == own) and event.actor_id in {each.actor_id for each in staged_events} - {None}


def detect(
    recording: Recording,
    frames: Sequence[Frame],
    record: RouteRecord | None,
    catalogue: Catalogue,
    rules: Sequence[Rule],
) -> tuple[tuple[HazardLabel, ...], tuple[str, ...]]:
    """The labels in order of time, and the kinds of the staged hazards that the frames do not show.

    Labels carry the id of the hazard whose cue fired, even if that has been replaced since: they migrate when read.
    """
    frames = false_alarms.with_stable_ids(frames, recording.period_s)
    located = list(staged.locate(recording.folder, frames, record.drive.scenarios if record else ()))
    staged_events = [Event(f"staged:{kind}", found[1], found[2], 1.0, found[0]) for kind, found in located if found]
    rule_events = [
        event for event in _rule_events(recording, frames, rules) if not _explained(event, staged_events, catalogue)
    ]
    events = (*_weather_events(record, len(frames)), *_tag_events(frames, catalogue), *staged_events, *rule_events)
    hazards = [hazard for hazard in catalogue.hazards if level_of(hazard.id) in (RECORDING, SPAN, INSTANCE)]
    labels = []
    for event in events:
        fitting = [hazard for hazard in hazards if event.fits(hazard)]
        for hazard in fitting:
            successors = set(catalogue.resolve(hazard.id)) - {hazard.id}
            if not any(other.id in successors for other in fitting):  # a successor that has this cue replaces it
                labels.append(_label(hazard, event, recording, frames))
    ordered = sorted(filter(None, labels), key=lambda label: (label.first_frame, label.hazard_id, label.id))
    cued = {cue for hazard in hazards for cue in hazard.cues}
    without_actor = (event for event in staged_events if event.cue in cued and not any(map(event.fits, hazards)))
    unseen = [kind for kind, found in located if not found] + [each.cue.partition(":")[2] for each in without_actor]
    return tuple(ordered), tuple(unseen)
