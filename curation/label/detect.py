"""Pre-labels for one recording, from the simulator's ground truth, failure-mode tags and risk rules."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from curation import risk
from curation.label import false_alarms, key_frames, merging, mitigation, staged
from curation.label.catalogue import Catalogue
from curation.label.drive import RecordedDrive, spans
from curation.label.hazards import INSTANCE, MIN_INSTANCE_FRAMES, RECORDING, SPAN, HazardDefinition, level_of
from curation.label.records import HazardLabel, digest
from curation.risk_settings import Rule
from curation.sources.recording import Frame, Recording
from routestore.records import RouteRecord
from routestore.situations import daytime_of, sky_of

_MAX_GAP_S = 1.0  # a rule that pauses for no longer than this gives one event
_MIN_ACTOR_EVENT_S = 0.5  # a rule that fires for an actor in a single frame is usually noise
_MIN_EGO_EVENT_S = 0.25
_RULE_CONFIDENCE = 0.6


class Event(NamedTuple):
    cue: str
    first: int
    last: int
    confidence: float
    actor_id: int | None = None
    actor_kind: str = ""
    scenario: staged.Located | None = None

    def fits(self, hazard: HazardDefinition) -> bool:
        cued = self.cue in hazard.cues or f"{self.cue}/{self.actor_kind}" in hazard.cues
        return cued and (self.actor_id is not None or level_of(hazard.id) != INSTANCE)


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


def _rule_events(drive: RecordedDrive, rules: Sequence[Rule]) -> Iterator[Event]:
    fired: dict[tuple[str, int | None, str], list[int]] = defaultdict(list)
    daytime = drive.recording.situation.daytime
    for frame, encounters in zip(drive.frames, drive.encounters, strict=True):
        for found in risk.assess(frame, rules, daytime, encounters):
            actor = found.actor
            if actor is None and frame.index < drive.lead_in_frames:
                continue
            fired[(found.rule, actor.id, actor.kind) if actor else (found.rule, None, "")].append(frame.index)
    for (rule, actor_id, kind), indices in fired.items():
        for first, last in spans(indices, drive.frames_in(_MAX_GAP_S)):
            held_s = (last - first + 1) * drive.recording.period_s
            event = false_alarms.RuleEvent(drive, actor_id, first, last)
            long_enough = held_s >= (_MIN_EGO_EVENT_S if actor_id is None else _MIN_ACTOR_EVENT_S)
            if long_enough and false_alarms.is_confirmed(rule, event):
                yield Event(f"rule:{rule}", *false_alarms.full_span(rule, event), _RULE_CONFIDENCE, actor_id, kind)


def _staged_event(family: str, found: staged.Located) -> Event:
    return Event(f"staged:{family}", found.first, found.last, 1.0, found.actor_id, scenario=found)


def _candidate(hazard: HazardDefinition, event: Event, drive: RecordedDrive) -> merging.Candidate | None:
    first, last, scenario = event.first, event.last, event.scenario
    if level_of(hazard.id) == INSTANCE:  # a brief event takes in the moments after it, or at the end, before it
        last = min(max(last, first + MIN_INSTANCE_FRAMES - 1), len(drive.frames) - 1)
        first = max(min(first, last - MIN_INSTANCE_FRAMES + 1), 0)
    track = key_frames.track(drive, event.actor_id, first, last)
    if level_of(hazard.id) == INSTANCE and len(track) < MIN_INSTANCE_FRAMES:
        return None
    given_key = scenario.key_frame if scenario else None
    key = key_frames.clearest([each for each in track if each.frame == given_key] or track, drive) if track else None
    hidden = key_frames.is_hidden(key, drive) if key else bool(scenario and scenario.hidden)
    if hidden and drive.recording.camera and event.cue in merging.BUILT_IN_CUES:
        return None  # what is first in the ego's way shows in the front picture
    actor_ids = scenario.actor_ids if scenario else frozenset(each.actor.id for each in track)
    mitigated, evidence = False, mitigation.NOT_JUDGED
    if track and not risk.is_flat(track[0].actor):
        mitigated, evidence = mitigation.assess(drive, track, (first, last), actor_ids)
    key_frame = key.frame if key else given_key
    label = HazardLabel(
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
        key_frame=(first + last) // 2 if key_frame is None else key_frame,
        box=key.box if key else None,
        hidden=hidden,
        track=track,
    )
    return merging.Candidate(label, actor_ids, first, max(last, scenario.ends) if scenario else last)


def detect(
    recording: Recording,
    frames: Sequence[Frame],
    record: RouteRecord | None,
    catalogue: Catalogue,
    rules: Sequence[Rule],
) -> tuple[tuple[HazardLabel, ...], tuple[str, ...]]:
    """The labels in order of time, and the families of the staged hazards that the frames do not show.

    Labels carry the id of the hazard whose cue fired, even if that has been replaced since: they migrate when read.
    """
    drive = RecordedDrive(recording, false_alarms.with_stable_ids(frames, recording.period_s))
    located = list(staged.locate(drive, record.drive.scenarios if record else ()))
    events = (
        *_weather_events(record, len(frames)),
        *_tag_events(frames, catalogue),
        *(_staged_event(family, found) for family, found in located if found),
        *_rule_events(drive, rules),
    )
    hazards = [hazard for hazard in catalogue.hazards if level_of(hazard.id) in (RECORDING, SPAN, INSTANCE)]
    cued = {cue for hazard in hazards for cue in hazard.cues}
    candidates, unseen = [], [family for family, found in located if not found]
    for event in events:
        fitting = [hazard for hazard in hazards if event.fits(hazard)]
        made = []
        for hazard in fitting:
            successors = set(catalogue.resolve(hazard.id)) - {hazard.id}
            replaced = any(other.id in successors for other in fitting)  # by a successor that has this cue too
            if not replaced and (candidate := _candidate(hazard, event, drive)):
                made.append(candidate)
        if event.scenario and event.cue in cued and not made:
            unseen.append(event.cue.removeprefix("staged:"))
        candidates += made
    labels = merging.merged(candidates, drive, catalogue)
    return tuple(sorted(labels, key=lambda label: (label.first_frame, label.hazard_id, label.id))), tuple(unseen)
