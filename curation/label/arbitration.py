"""Makes one set of labels from the machine's and the labellers', by votes that are weighted with their confidence."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from curation.label.catalogue import Catalogue
from curation.label.hazards import INSTANCE, MIN_INSTANCE_FRAMES
from curation.label.records import WHOLE_PICTURE, HazardLabel, LabelSheet, Review, ReviewTask, digest, overlap

N = TypeVar("N", int, float)
_SAME_ACTOR = 0.1  # the least overlap of two boxes that mean one actor
_SAME_EDGE = 0.001  # of the picture: Label Studio stores rounded percentages


class Vote(NamedTuple):
    """The vote on one hazard in one task."""

    in_favour: dict[str, HazardLabel]  # by labeller
    against: float

    @property
    def weight(self) -> float:
        return math.fsum(label.confidence for label in self.in_favour.values())

    @property
    def share(self) -> float:
        return round(self.weight / (self.weight + self.against), 9)


class Settled(NamedTuple):
    labels: list[HazardLabel]
    overruled: list[HazardLabel]  # pre-labels that the labellers took away


def _migrated(labels: Iterable[HazardLabel], catalogue: Catalogue) -> tuple[HazardLabel, ...]:
    return tuple(filter(None, (label.migrated(catalogue) for label in labels)))


def migrated(task: ReviewTask, catalogue: Catalogue) -> ReviewTask:
    """Answers from before a hazard was split do not choose a part, so they are dropped once newer ones exist."""
    reviews = {who: replace(each, labels=_migrated(each.labels, catalogue)) for who, each in task.reviews.items()}
    decided = {who: each for who, each in reviews.items() if not any(label.candidates for label in each.labels)}
    return replace(task, prelabel=task.prelabel and task.prelabel.migrated(catalogue), reviews=decided or reviews)


def voters(task: ReviewTask, arbiters: Sequence[str]) -> Mapping[str, Review]:
    named = {name.lower() for name in arbiters}
    return {who: review for who, review in task.reviews.items() if who.lower() in named} or task.reviews


def is_same_event(one: HazardLabel, other: HazardLabel) -> bool:
    if one.hazard_id != other.hazard_id or not one.meets(other):
        return False
    if one.track and other.track:
        return one.actor_id == other.actor_id
    if one.level != INSTANCE:
        return True
    seen = [(each.frame, each.box) for each in (*one.track, *other.track)]
    drawn = [label for label in (one, other) if not label.track]
    if len(drawn) == 2:
        seen, drawn = [(one.key_frame, one.box)], [other]
    at, box = drawn[0].key_frame, drawn[0].box
    return any(frame == at and box and each and overlap(box, each) >= _SAME_ACTOR for frame, each in seen)


def is_unchanged(label: HazardLabel, prelabel: HazardLabel) -> bool:
    fields = ("hazard_id", "first_frame", "last_frame", "mitigated", "trigger_condition", "mitigation_evidence")
    edges = zip(label.box or WHOLE_PICTURE, prelabel.box or WHOLE_PICTURE, strict=True)
    return all(getattr(label, name) == getattr(prelabel, name) for name in fields) and all(
        abs(one - other) <= _SAME_EDGE for one, other in edges
    )


def votes(reviews: Mapping[str, Review]) -> list[Vote]:
    groups: list[dict[str, HazardLabel]] = []
    for who, review in sorted(reviews.items()):
        for label in review.labels:
            fitting = (g for g in groups if who not in g and any(is_same_event(label, each) for each in g.values()))
            if (group := next(fitting, None)) is None:
                groups.append(group := {})
            group[who] = label
    return [
        Vote(group, math.fsum(review.confidence for who, review in reviews.items() if who not in group))
        for group in groups
    ]


def _median(values: Iterable[N], weights: Sequence[float]) -> N:
    """The lowest value with half of the weight at or below it."""
    left = math.fsum(weights) / 2 - 1e-9
    ranked = sorted(zip(values, weights, strict=True))
    for value, weight in ranked:
        left -= weight
        if left <= 0:
            return value
    return ranked[-1][0]


def _majority_label(vote: Vote, task: ReviewTask) -> HazardLabel:
    labels = list(vote.in_favour.values())
    weights = [label.confidence for label in labels]
    mitigated = bool(_median((int(label.mitigated) for label in labels), weights))  # a tie claims no mitigation
    surest = max((label for label in labels if label.mitigated == mitigated), key=lambda label: label.confidence)
    first = _median((label.first_frame for label in labels), weights)
    last = _median((label.last_frame for label in labels), weights)
    if surest.level == INSTANCE and last - first + 1 < MIN_INSTANCE_FRAMES:
        first, last = surest.first_frame, surest.last_frame
    left, top, right, bottom = (
        _median(((each.box or WHOLE_PICTURE)[at] for each in labels), weights) for at in range(4)
    )
    label = replace(
        surest,
        id=digest(task.key, surest.id),
        first_frame=first,
        last_frame=last,
        box=(left, top, right, bottom) if surest.box else None,
        confidence=round(vote.share * vote.weight / len(labels), 3),
        disputed=vote.against > 0,
    )
    prelabel = task.prelabel
    agreed = tuple(who for who, each in vote.in_favour.items() if prelabel and is_unchanged(each, prelabel))
    if prelabel and is_unchanged(label, prelabel):
        return replace(prelabel, confidence=label.confidence, confirmed_by=agreed, disputed=label.disputed)
    derived = next((each for each in labels if each.origin != "labeller"), None)
    return replace(
        label,
        origin="edited" if derived else "labeller",
        cue=derived.cue if derived else "",
        track=tuple(each for each in derived.track if first <= each.frame <= last) if derived else (),
        labelled_by=tuple(who for who in vote.in_favour if who not in agreed),
    )


def settle(sheet: LabelSheet, tasks: Iterable[ReviewTask], catalogue: Catalogue, arbiters: Sequence[str]) -> Settled:
    """`tasks` are this recording's, migrated. A tie leaves a pre-label standing as disputed, and adds nothing."""
    reviewed: list[HazardLabel] = []
    overruled: list[HazardLabel] = []
    for task in tasks:
        held = votes(voters(task, arbiters))
        reviewed += [_majority_label(vote, task) for vote in held if vote.share > 0.5]
        if prelabel := task.prelabel:
            own = (
                each.share
                for each in held
                if any(is_same_event(prelabel, supported) for supported in each.in_favour.values())
            )
            if (share := max(own, default=0.0)) == 0.5:
                reviewed.append(replace(prelabel, disputed=True))
            elif share < 0.5:
                overruled.append(prelabel)
    machine = [
        label
        for label in _migrated(sheet.labels, catalogue)
        if not any(is_same_event(label, each) for each in overruled)
    ]
    kept: dict[str, list[HazardLabel]] = defaultdict(list)
    # One event may be drawn in two tasks, or be found twice by hazards that have since been merged.
    for label in sorted(reviewed, key=lambda each: (each.disputed, -each.confidence)) + machine:
        if not any(is_same_event(label, each) for each in kept[label.hazard_id]):
            kept[label.hazard_id].append(label)
    labels = (label for group in kept.values() for label in group)
    return Settled(sorted(labels, key=lambda each: (each.first_frame, each.hazard_id, each.id)), overruled)
