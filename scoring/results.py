"""`results.json.gz`: the leaderboard's route record, written from evidence or read from another tool."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from routestore import result_file
from routestore.evidence import Evidence
from routestore.result_file import UnscoredError
from scoring import stop_signs
from scoring.rules import MIN_SPEED, NOT_YIELDED, OUTSIDE_LANES, SCENARIO_TIMEOUT, Criteria, Infraction
from scoring.settings import Leaderboard

SCORER_VERSION = 2  # raised whenever the same evidence would get another record

# For each event: its factor in leaderboard 2.0, and its weight in 2.1.
PENALTIES = {
    "collisions_layout": (0.65, 0.6),
    "collisions_pedestrian": (0.5, 1.0),
    "collisions_vehicle": (0.6, 0.7),
    "red_light": (0.7, 0.4),
    "stop_infraction": (0.8, 0.25),
    NOT_YIELDED: (0.7, 0.4),
    SCENARIO_TIMEOUT: (0.7, 0.4),
}
FAILURES = {
    "route_dev": "Failed - Agent deviated from the route",
    "vehicle_blocked": "Failed - Agent got blocked",
    "route_timeout": "Failed - Agent timed out",
}
KINDS = (*PENALTIES, OUTSIDE_LANES, MIN_SPEED, *FAILURES)
_ALWAYS_LISTED = set(KINDS) - {NOT_YIELDED, SCENARIO_TIMEOUT}

Percent = Annotated[float, Meta(ge=0, le=100)]


class Scores(Struct, frozen=True):
    score_route: Percent
    score_penalty: Annotated[float, Meta(ge=0, le=1)]
    score_composed: Percent


class Odometer(Struct, frozen=True):
    """A common shortcut to a score. It is recorded for comparison and decides nothing."""

    distance_m: float
    score: float


class ScoringDetails(Struct, frozen=True):
    """What routewarden adds to the leaderboard's record."""

    version: int
    leaderboard: Leaderboard
    odometer: Odometer
    events: list[Infraction]  # the listed infractions as data, in the order they happened
    contacts: int  # raw collision events, counted or not
    masked_collision: Infraction | None = None


class Result(Struct, frozen=True, kw_only=True, omit_defaults=True):
    index: int | None = None
    route_id: str | None = None
    status: str
    num_infractions: int
    infractions: dict[str, list[str]]
    scores: Scores
    meta: dict[str, Any] = {}
    routewarden: ScoringDetails | None = None
    clip_of: dict[str, Any] | None = None  # in a clip that `select` has cut from a route


def penalty(events: Iterable[tuple[str, float | None]], leaderboard: Leaderboard) -> float:
    """The factor that completion is multiplied by, from each event's kind and share."""
    product, weights, in_lanes = 1.0, 0.0, 1.0
    for kind, share in events:
        if kind == OUTSIDE_LANES:
            in_lanes *= 1 - (share or 0)
        elif kind == MIN_SPEED:
            product *= 0.7 + 0.3 * (share or 0)
            weights += 0.4 * (1 - (share or 0))
        elif kind in PENALTIES:
            product *= PENALTIES[kind][0]
            weights += PENALTIES[kind][1]
    return in_lanes * (product if leaderboard == "2.0" else 1 / (1 + weights))


def _odometer(criteria: Criteria, evidence: Evidence) -> Odometer:
    percent = min(100.0, 100 * criteria.odometer_m / criteria.length_m) if criteria.length_m else 0.0
    crashed = any(math.hypot(*event.impulse) > 200 for event in evidence.collisions)
    return Odometer(round(criteria.odometer_m, 3), round(percent * (0.6 if crashed else 1), 6))


def score(evidence: Evidence, leaderboard: Leaderboard, route_id: str) -> Result:
    criteria = Criteria.replay(stop_signs.with_triggers_on_road(evidence))
    events = criteria.infractions()
    factor = penalty(((event.kind, event.share) for event in events), leaderboard)
    if criteria.ending == "completed":
        status = "Completed" if events else "Perfect"
    else:
        status = FAILURES[criteria.ending] if criteria.ending else "Failed"
    return Result(
        index=0,
        route_id=route_id,
        status=status,
        num_infractions=len(events),
        infractions={kind: [event.message for event in events if event.kind == kind] for kind in KINDS},
        scores=Scores(criteria.completion, round(factor, 6), round(criteria.completion * factor, 6)),
        meta={
            "route_length": round(criteria.length_m, 3),
            "duration_game": round(evidence.ticks[-1].time_s - evidence.ticks[0].time_s, 3),
            "duration_system": round(evidence.wall_s, 3),
        },
        routewarden=ScoringDetails(
            SCORER_VERSION,
            leaderboard,
            _odometer(criteria, evidence),
            events,
            len(evidence.collisions),
            criteria.masked_collision,
        ),
    )


def parse(raw: dict[str, Any]) -> Result:
    """Raises UnscoredError unless this is a whole record that agrees with itself."""
    if "scores" in raw and "infractions" not in raw:
        raise UnscoredError("the result has scores only, like the placeholder that converters write")
    try:
        result = msgspec.convert(raw, Result)
    except msgspec.ValidationError as error:
        raise UnscoredError(f"the result is not a whole leaderboard 2 record: {error}") from error
    scores, listed = result.scores, sum(map(len, result.infractions.values()))
    if missing := _ALWAYS_LISTED - result.infractions.keys():
        raise UnscoredError(f"the result lacks the list {min(missing)}, like the placeholder that converters write")
    if result.num_infractions != listed:
        raise UnscoredError(f"the result counts {result.num_infractions} infractions and lists {listed}")
    if abs(scores.score_composed - scores.score_route * scores.score_penalty) > 0.01:
        raise UnscoredError("the result's score is not its completion times its penalty")
    # Each slow section costs a factor of 0.7 at worst in 2.0, and less in 2.1.
    if listed == len(result.infractions[MIN_SPEED]) and scores.score_penalty < 0.7**listed - 1e-5:
        raise UnscoredError(f"the result has a penalty of {scores.score_penalty} and lists nothing that explains it")
    return result


def read(folder: Path) -> Result:
    return parse(result_file.read(folder))


def driving_fault(result: Result) -> tuple[str, str] | None:
    """Why a drive is not fit to train on, as a reason and a message. It names the first fault."""
    ours = result.routewarden
    in_order = [(event.kind, event.message) for event in ours.events] if ours else []
    listed = [(kind, message) for kind, messages in result.infractions.items() for message in messages]
    if fault := next((fault for fault in in_order + listed if fault[0] != MIN_SPEED), None):
        return fault
    if ours and ours.masked_collision:
        return ours.masked_collision.kind, f"{ours.masked_collision.message}, just after touching a kerb"
    if result.status not in ("Perfect", "Completed") or result.scores.score_route != 100:
        return "unfinished", f"{result.status}, at {result.scores.score_route:g}% of the route"
    return None
