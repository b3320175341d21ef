"""How far labellers agree: Cohen's kappa for each pair, and the normalised entropy of their votes."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from itertools import combinations

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

from curation.label import arbitration
from curation.label.records import WHOLE_PICTURE, HazardLabel, Review, ReviewTask
from curation.label.settings import AgreementSettings

ROWS, COLUMNS = 16, 32  # of a picture's heat map
Heat = NDArray[np.float64]


class Pair(Struct, frozen=True):
    labellers: tuple[str, str]
    tasks: int
    alike: int
    kappa: float | None  # None if both always gave one and the same answer
    review: bool


class Dispute(Struct, frozen=True, kw_only=True):
    task: str
    recording: str
    key_frame: int
    link: str
    answers: dict[str, list[str]]  # hazard ids, by labeller
    entropy: float
    reasons: list[str]


class Agreement(Struct, frozen=True, kw_only=True):
    min_kappa: float
    max_entropy: float
    reviewed_tasks: int
    labellers: dict[str, int]  # how many tasks each has answered
    aliases: dict[str, str] = {}  # what the OpenLABEL files call each
    absent_arbiters: list[str]  # named, but with no answer: perhaps mistyped
    pairs: list[Pair]
    entropy: dict[str, float]  # by task, where two or more have answered
    review: list[Dispute]


def kappa(one: Sequence[Hashable], other: Sequence[Hashable]) -> float | None:
    """Cohen's, over paired answers. None where chance alone would agree every time."""
    total, counts = len(one), Counter(other)
    alike = sum(first == second for first, second in zip(one, other, strict=True))
    chance = sum(number * counts[answer] for answer, number in Counter(one).items())
    return (alike * total - chance) / (total**2 - chance) if chance < total**2 else None


def entropy(share: ArrayLike) -> Heat:
    """The normalised entropy of a vote for or against: 0 when all agree, and 1 at a tie."""
    both = np.stack([np.asarray(share, float), 1 - np.asarray(share, float)]).clip(0, 1)
    return np.asarray(np.abs((both * np.log2(np.maximum(both, 1e-300))).sum(axis=0)))


def _weight(review: Review) -> float:
    return max((label.confidence for label in review.labels), default=review.confidence)


def _heat(votes: Sequence[NDArray[np.bool_]], reviews: Mapping[str, Review]) -> tuple[Heat, float]:
    """The entropy of each place, and its mean over the places that anyone marked."""
    heat = entropy(np.average(votes, axis=0, weights=[_weight(review) for review in reviews.values()]))
    marked = np.any(votes, axis=0)
    return heat, float(heat[marked].mean()) if marked.any() else 0.0


def picture_heat(reviews: Mapping[str, Review]) -> tuple[Heat, float]:
    votes = [np.zeros((ROWS, COLUMNS), bool) for _ in reviews]
    for cells, review in zip(votes, reviews.values(), strict=True):
        for label in review.labels:
            left, top, right, bottom = np.array(label.box or WHOLE_PICTURE) * (COLUMNS, ROWS, COLUMNS, ROWS)
            cells[int(top) : int(np.ceil(bottom)), int(left) : int(np.ceil(right))] = True
    return _heat(votes, reviews)


def frame_heat(task: ReviewTask, reviews: Mapping[str, Review]) -> tuple[int, Heat, float]:
    """The first frame's number, the entropy of each frame, and its mean over the marked ones."""
    spanning: list[ReviewTask | HazardLabel] = [
        task,
        *(label for review in reviews.values() for label in review.labels),
    ]
    first = min(each.first_frame for each in spanning)
    last = max(each.last_frame for each in spanning)
    votes = [np.zeros(last + 1 - first, bool) for _ in reviews]
    for frames, review in zip(votes, reviews.values(), strict=True):
        for label in review.labels:
            frames[label.first_frame - first : label.last_frame + 1 - first] = True
    return first, *_heat(votes, reviews)


def _entropies(task: ReviewTask, reviews: Mapping[str, Review]) -> dict[str, float]:
    hazard_votes = arbitration.votes(reviews)
    return {
        "the hazard": max((float(entropy(vote.share)) for vote in hazard_votes), default=0.0),
        "the frames": frame_heat(task, reviews)[2],
        "the box": picture_heat(reviews)[1],
    }


def _answer(review: Review) -> tuple[str, ...]:
    return tuple(sorted({label.hazard_id for label in review.labels}))


def measure(tasks: Sequence[ReviewTask], settings: AgreementSettings) -> Agreement:
    """`tasks` are migrated, and have an answer each. For kappa, an answer is the set of hazards that it names."""
    paired: dict[tuple[str, str], list[tuple[Hashable, Hashable]]] = defaultdict(list)
    for task in tasks:
        for one, other in combinations(sorted(task.reviews), 2):
            paired[one, other].append((_answer(task.reviews[one]), _answer(task.reviews[other])))
    pairs = []
    for names, answers in sorted(paired.items()):
        value = kappa([one for one, _ in answers], [other for _, other in answers])
        alike = sum(one == other for one, other in answers)
        pairs.append(Pair(names, len(answers), alike, value, value is not None and value < settings.min_kappa))
    entropies, disputes = {}, []
    for task in (task for task in tasks if len(task.reviews) > 1):
        entropies[task.key] = round(max((parts := _entropies(task, task.reviews)).values()), 4)
        voters = arbitration.voters(task, settings.arbiters)
        parts = parts if voters is task.reviews else _entropies(task, voters)
        given = {who: _answer(review) for who, review in voters.items()}
        reasons = [f"entropy {value:.2f} on {part}" for part, value in parts.items() if value > settings.max_entropy]
        reasons += [
            f"kappa {pair.kappa:.2f} between {' and '.join(pair.labellers)}"
            for pair in pairs
            if pair.review and len({given[who] for who in pair.labellers if who in given}) == 2
        ]
        if reasons:
            dispute = Dispute(
                task=task.key,
                recording=task.recording,
                key_frame=task.key_frame,
                link=task.link,
                answers={who: list(answer) for who, answer in given.items()},
                entropy=entropies[task.key],
                reasons=reasons,
            )
            disputes.append(dispute)
    labellers = Counter(who for task in tasks for who in task.reviews)
    return Agreement(
        min_kappa=settings.min_kappa,
        max_entropy=settings.max_entropy,
        reviewed_tasks=len(tasks),
        labellers=dict(sorted(labellers.items())),
        absent_arbiters=[who for who in settings.arbiters if who.lower() not in map(str.lower, labellers)],
        pairs=pairs,
        entropy=entropies,
        review=sorted(disputes, key=lambda dispute: (-dispute.entropy, dispute.task)),
    )
