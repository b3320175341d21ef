"""An evaluation's result: its figures, overall and by scenario type, and what became of every route."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from msgspec import Struct, structs

from routestore import identity
from routestore.evaluation import DriveScore, Incident, SkippedScenario
from routestore.journal import Ended, Entry
from routestore.plan import Planned
from routestore.records import AgentFailure
from routestore.route_files import NO_SCENARIO
from scoring.evaluation import intervals
from scoring.evaluation.intervals import Interval

FORMAT = 1
NO_LEADERBOARD_SCORE = "This is no leaderboard score: routewarden's own scenarios, traffic and scorer gave it."
ON_STANDIN = "It was driven on the stand-in, so it does not compare with scores from CARLA."

Standing = Literal["scored", "pending", "unscored", "dropped"]
Unscored = tuple[Standing, str]  # with the reason


class RouteResult(Struct, frozen=True, kw_only=True):
    """One planned drive: a route, at one of its repetitions."""

    name: str
    id: str  # its repetitions share it, and so does the same route in another evaluation
    repetition: int
    source: str
    town: str
    standing: Standing
    status: str  # the leaderboard's, or why there is no score
    simulator_faults: int
    driving_score: float | None = None
    route_completion: float | None = None
    success: bool | None = None
    seed: int | None = None
    scenarios: tuple[str, ...] = ()
    skipped_scenarios: tuple[SkippedScenario, ...] = ()
    incidents: tuple[Incident, ...] = ()
    agent_failure: AgentFailure | None = None


class Figures(Struct, frozen=True, kw_only=True):
    """Over the drives that have a score. None where there is none."""

    driving_score: float | None = None
    driving_score_interval: Interval | None = None
    success_rate: float | None = None  # from 0 to 1
    success_rate_interval: Interval | None = None
    route_completion: float | None = None
    scored: int = 0


class ScenarioFigures(Figures, frozen=True, kw_only=True):
    skipped: int = 0  # of the scored drives, those without this scenario


class Evaluation(Figures, frozen=True, kw_only=True):
    format: int = FORMAT
    agent: str
    scorer: str
    leaderboard_score: bool  # whether an upstream evaluator gave it, on CARLA
    notes: list[str]
    planned: int
    agent_failures: int
    skipped_scenarios: int
    simulator_faults: int
    simulator_faults_by_cause: dict[str, int]
    infractions: dict[str, int]
    by_scenario: dict[str, ScenarioFigures]
    routes: list[RouteResult]


def by_route(drives: Iterable[RouteResult]) -> dict[str, list[RouteResult]]:
    """The scored ones, by id."""
    groups = defaultdict(list)
    for drive in drives:
        if drive.standing == "scored":
            groups[drive.id].append(drive)
    return groups


def _rounded(interval: Interval | None) -> Interval | None:
    return interval and (round(interval[0], 4), round(interval[1], 4))


def figures(drives: Iterable[RouteResult]) -> Figures:
    routes = list(by_route(drives).values())
    if not routes:
        return Figures()

    def values(field: str) -> list[list[float]]:
        return [[float(getattr(drive, field)) for drive in route] for route in routes]

    scored, rate = sum(map(len, routes)), intervals.mean_of_routes(values("success"))
    return Figures(
        driving_score=round(intervals.mean_of_routes(values("driving_score")), 6),
        driving_score_interval=_rounded(intervals.over_seeds(values("driving_score"))),
        success_rate=round(rate, 6),
        success_rate_interval=_rounded(intervals.of_rate(rate, scored)),
        route_completion=round(intervals.mean_of_routes(values("route_completion")), 6),
        scored=scored,
    )


def _by_scenario(routes: Sequence[RouteResult]) -> dict[str, ScenarioFigures]:
    groups = defaultdict(list)
    for route in routes:
        for kind in route.scenarios or (NO_SCENARIO,) if route.standing == "scored" else ():
            groups[kind].append(route)
    return {
        kind: ScenarioFigures(
            **structs.asdict(figures(drives)),
            skipped=sum(any(each.type == kind for each in drive.skipped_scenarios) for drive in drives),
        )
        for kind, drives in sorted(groups.items())
    }


def _route(planned: Planned, score: DriveScore | None, unscored: Unscored, faults: int) -> RouteResult:
    route = planned.route
    known = RouteResult(
        name=planned.name,
        id=planned.id,
        repetition=planned.repetition,
        source=route.source.rpartition("/")[2],
        town=planned.town,
        standing=unscored[0],
        status=unscored[1],
        simulator_faults=faults,
        scenarios=tuple(dict.fromkeys(each.type for each in route.scenarios)),
    )
    if score is None:
        return known
    return structs.replace(
        known,
        standing="scored",
        status=score.record["status"],
        driving_score=score.driving_score,
        route_completion=float(score.record["scores"]["score_route"]),
        success=score.is_success,
        seed=score.seed,
        scenarios=score.scenarios,
        skipped_scenarios=score.skipped,
        incidents=score.incidents,
        agent_failure=score.agent_failure,
    )


def _is_simulator_fault(ended: Ended) -> bool:
    """A stop that was asked for has no reason, and a bad set-up is the user's."""
    return ended.outcome in ("crashed", "broken", "interrupted") and ended.reason not in ("", "setup")


def _notes(routes: Sequence[RouteResult], scorer: str, standin: bool) -> list[str]:
    notes = [NO_LEADERBOARD_SCORE] if scorer == identity.OWN_SCORER else []
    if standin:
        notes.append(ON_STANDIN)
    standings = Counter(route.standing for route in routes if route.standing != "scored")
    if standings:
        counts = ", ".join(f"{number:,} {standing}" for standing, number in standings.items())
        notes.append(f"The figures leave out {standings.total():,} of {len(routes):,} drives: {counts}.")
    return notes


def summarise(
    plan: Sequence[Planned],
    scores: Mapping[str, DriveScore],
    unscored: Mapping[str, Unscored],
    journal: Iterable[Entry],
    fingerprint: Mapping[str, str],
) -> Evaluation:
    """`unscored` says of each planned route that has no score why that is."""
    faults = [entry for entry in journal if isinstance(entry, Ended) and _is_simulator_fault(entry)]
    by_name = Counter(fault.route for fault in faults)
    routes = [
        _route(planned, scores.get(planned.name), unscored.get(planned.name, ("scored", "")), by_name[planned.name])
        for planned in plan
    ]
    scorer, standin = fingerprint.get(identity.EVALUATOR, ""), any(score.standin for score in scores.values())
    agent = fingerprint.get(identity.AGENT, "")
    return Evaluation(
        **structs.asdict(figures(routes)),
        agent="expert" if agent == identity.NO_AGENT else agent,
        scorer=scorer,
        leaderboard_score=bool(scores) and scorer != identity.OWN_SCORER and not standin,
        notes=_notes(routes, scorer, standin),
        planned=len(routes),
        agent_failures=sum(bool(route.agent_failure) for route in routes),
        skipped_scenarios=sum(len(route.skipped_scenarios) for route in routes),
        simulator_faults=len(faults),
        simulator_faults_by_cause=dict(Counter(fault.cause for fault in faults).most_common()),
        infractions=dict(Counter(each.kind for route in routes for each in route.incidents).most_common()),
        by_scenario=_by_scenario(routes),
        routes=routes,
    )
