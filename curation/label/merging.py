"""One event gives one label. The other hazards that it fits are listed in that label's `also`."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from curation.label import hazards
from curation.label.catalogue import Catalogue
from curation.label.drive import RecordedDrive
from curation.label.records import HazardLabel
from curation.risk_settings import BUILT_IN

_SAME_ACTOR_S = 3.0  # one actor's hazards that follow each other this closely are one event
_REACTION_S = 1.0
BUILT_IN_CUES = {f"rule:{rule.name}" for rule in BUILT_IN}
_BUILT_IN_HAZARDS = {hazard.id for hazard in hazards.BUILT_IN}
# These say how an event went rather than what it was, so any other label of the event comes first.
_ASPECTS = ("rule:person_at_night", "rule:near_collision", "rule:hard_braking", "rule:swerve")
_LEADS = ("lead_braking", "lead_stopped", "standing_obstacle")


class Candidate(NamedTuple):
    label: HazardLabel
    actor_ids: frozenset[int]  # all that take part in its event
    first: int  # of the whole event: a scenario goes on after the ego has passed the labelled actor
    last: int


def _rank(candidate: Candidate) -> tuple[int, int]:
    cue = candidate.label.cue
    rank = 2 + _ASPECTS.index(cue) if cue in _ASPECTS else int(cue.startswith("rule:"))
    return rank, candidate.first


def _is_part_of(part: Candidate, event: Candidate, drive: RecordedDrive, catalogue: Catalogue) -> bool:
    if not catalogue.resolve(event.label.hazard_id):
        return False  # its hazard is retired, and would take the part along
    cue, other_cue = part.label.cue, event.label.cue
    if cue not in BUILT_IN_CUES or not (other_cue in BUILT_IN_CUES or other_cue.startswith("staged:")):
        return False
    is_one_finding = (cue, part.label.actor_id, part.first) == (other_cue, event.label.actor_id, event.first)
    if is_one_finding and not {part.label.hazard_id, event.label.hazard_id} <= _BUILT_IN_HAZARDS:
        return False  # the user's catalogue gives one cue to two hazards
    apart = max(part.first - event.last, event.first - part.last)
    if not part.actor_ids:  # the ego's own reaction
        return bool(event.actor_ids) and apart <= drive.frames_in(_REACTION_S)
    if part.actor_ids & event.actor_ids:
        return apart <= drive.frames_in(_SAME_ACTOR_S)
    in_one_queue = cue.endswith(_LEADS) and other_cue.endswith(_LEADS)
    alike = in_one_queue or part.label.hazard_id == event.label.hazard_id
    return alike and max(part.first - event.label.last_frame, event.first - part.last) <= drive.frames_in(_REACTION_S)


def _joined(event: Candidate, part: Candidate, catalogue: Catalogue) -> Candidate:
    """How a scenario looks to the rules is no sample of another family: a crashed car is no `lead_stopped`."""
    label = event.label
    cues = next(hazard.cues for hazard in catalogue.hazards if hazard.id == part.label.hazard_id)
    is_staged = label.cue.startswith("staged:")
    if part.label.hazard_id != label.hazard_id and not (is_staged and any(cue.startswith("staged:") for cue in cues)):
        label = replace(label, also=(*label.also, replace(part.label, track=())))
    if is_staged or not part.actor_ids:
        return event._replace(label=label)
    return Candidate(label, event.actor_ids | part.actor_ids, event.first, max(event.last, part.last))


def merged(candidates: Iterable[Candidate], drive: RecordedDrive, catalogue: Catalogue) -> list[HazardLabel]:
    """Only the labels of built-in rules are taken into others. Scenarios, tags and the user's own rules keep theirs."""
    events: list[Candidate] = []
    for candidate in sorted(candidates, key=_rank):
        at = next((at for at, event in enumerate(events) if _is_part_of(candidate, event, drive, catalogue)), None)
        if at is None:
            events.append(candidate)
        else:
            events[at] = _joined(events[at], candidate, catalogue)
    return [event.label for event in events]
