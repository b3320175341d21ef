"""Compares two evaluations on the routes that both have scored."""

import statistics

from msgspec import Struct

from routestore.errors import InputError
from scoring.evaluation import intervals
from scoring.evaluation.intervals import Interval
from scoring.evaluation.summary import ON_STANDIN, Evaluation, RouteResult, by_route


class RouteChange(Struct, frozen=True, kw_only=True):
    """Scores are means over the route's repetitions."""

    id: str
    source: str
    town: str
    scenarios: tuple[str, ...]
    score: float
    other_score: float
    incidents: list[str]
    other_incidents: list[str]

    @property
    def change(self) -> float:
        return self.score - self.other_score


class Comparison(Struct, frozen=True, kw_only=True):
    other_agent: str
    change: float  # of the driving score; positive if this evaluation is better
    change_interval: Interval | None  # of the paired differences
    unmatched: int  # routes that only one of the two has scored
    notes: list[str]
    routes: list[RouteChange]  # the largest loss first


def _mean(drives: list[RouteResult]) -> float:
    return statistics.fmean(drive.driving_score or 0 for drive in drives)


def _kinds(drives: list[RouteResult]) -> list[str]:
    return sorted({incident.kind for drive in drives for incident in drive.incidents})


def compare(this: Evaluation, other: Evaluation) -> Comparison:
    ours, theirs = by_route(this.routes), by_route(other.routes)
    routes = [
        RouteChange(
            id=key,
            source=drives[0].source,
            town=drives[0].town,
            scenarios=drives[0].scenarios,
            score=_mean(drives),
            other_score=_mean(theirs[key]),
            incidents=_kinds(drives),
            other_incidents=_kinds(theirs[key]),
        )
        for key, drives in ours.items()
        if key in theirs
    ]
    if not routes:
        raise InputError(
            "The two evaluations have scored no route in common. Give both the same --routes, or the same seed and "
            "[plan] settings."
        )
    notes = []
    if this.scorer != other.scorer:
        notes.append(f"The scorers differ, which alone changes scores: {this.scorer} against {other.scorer}.")
    if (ON_STANDIN in this.notes) != (ON_STANDIN in other.notes):
        notes.append("Only one of the two was driven on the stand-in.")
    changes = [route.change for route in routes]
    return Comparison(
        other_agent=other.agent,
        change=statistics.fmean(changes),
        change_interval=intervals.of_mean(changes),
        unmatched=len(ours.keys() ^ theirs.keys()),
        notes=notes,
        routes=sorted(routes, key=lambda route: route.change),
    )
