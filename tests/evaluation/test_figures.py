"""The intervals, the merged file, the comparison and the next run's plan."""

import random

import pytest

from curation import steering
from routestore import identity, plan
from routestore.errors import InputError
from routestore.evaluation import DriveScore, Incident, SkippedScenario
from routestore.records import AgentFailure
from routestore.routes import Route, Scenario, WeatherKey
from routewarden import config
from scoring import results
from scoring.evaluation import comparison, failures, intervals, merged, summary

HIT = Incident("collisions_vehicle", "Agent collided", 3.0, (500.0, 0.0))


def drive(number, score, repetition=0, kinds=("Accident",), weather=None, **fields):
    scenarios = tuple(Scenario(kind, (500.0 * place, 0.0, 0.0), 0.0, {}) for place, kind in enumerate(kinds))
    points, keys = ((number, 0.0, 0.0), (9.0, 9.0, 0.0)), (WeatherKey(0.0, weather or {}),)
    route = Route("Town01", keys, points, scenarios, source=f"a.xml, route {number}")
    planned = plan.entry(route, "training", repetition)
    record = {
        "status": "Completed",
        "infractions": {kind: [] for kind in results.KINDS},
        "scores": {"score_route": 100, "score_penalty": score / 100, "score_composed": score},
        "meta": {"route_length": 100, "duration_game": 1, "duration_system": 1},
    }
    known = {"record": record, "incidents": (HIT,) * (score < 100), "scenarios": kinds} | fields
    return planned, DriveScore(name=planned.name, route=route, seed=0, attempt=1, standin=False, scorer="x", **known)


def evaluation(*drives, scorer="leaderboard"):
    scores = {score.name: score for _, score in drives}
    return summary.summarise([planned for planned, _ in drives], scores, {}, [], {identity.EVALUATOR: scorer})


@pytest.mark.parametrize(("freedom", "table"), [(1, 12.706), (4, 2.776), (5, 2.571), (10, 2.228), (120, 1.980)])
def test_students_quantile_agrees_with_the_table(freedom, table):
    assert intervals.t_quantile(freedom) == pytest.approx(table, abs=0.004)


@pytest.mark.parametrize(("routes", "seeds"), [(20, 2), (20, 3), (60, 3)])
def test_the_intervals_cover_the_truth(routes, seeds):
    rng, trials, scores_covered, rates_covered = random.Random(0), 200, 0, 0
    for _ in range(trials):
        chances = [rng.choice((0, 1, rng.random(), rng.random())) for _ in range(routes)]
        scores = [[100 if rng.random() < chance else 40 for _ in range(seeds)] for chance in chances]
        truth, rate = sum(chances) / routes, (intervals.mean_of_routes(scores) - 40) / 60
        low, high = intervals.over_seeds(scores)
        scores_covered += low <= 40 + 60 * truth <= high
        low, high = intervals.of_rate(rate, routes * seeds)
        rates_covered += low <= truth <= high
    assert 0.9 <= scores_covered / trials < 1
    assert rates_covered / trials >= 0.95


def test_a_route_weighs_the_same_however_many_of_its_drives_have_a_score():
    result = evaluation(drive(1, 100), drive(1, 100, 1), drive(1, 100, 2), drive(2, 40, kinds=("Accident", "Cut")))
    assert (result.driving_score, result.success_rate, result.leaderboard_score) == (70, 0.5, True)
    assert {kind: one.driving_score for kind, one in result.by_scenario.items()} == {"Accident": 70, "Cut": 40}
    assert evaluation(drive(1, 100), drive(2, 40)).driving_score_interval is None


def test_two_evaluations_are_compared_on_their_shared_routes():
    this = evaluation(drive(1, 100), drive(2, 40), drive(2, 60, 1), drive(3, 0))
    found = comparison.compare(this, evaluation(drive(1, 70), drive(2, 60), drive(4, 100), scorer="Bench2Drive"))
    assert [route.change for route in found.routes] == [-10, 30]
    assert (found.change, found.unmatched) == (10, 2)
    assert "scorers differ" in found.notes[0]
    with pytest.raises(InputError, match="no route in common"):
        comparison.compare(this, evaluation(drive(9, 1)))


def test_failures_become_orders_that_a_run_takes(tmp_path):
    night_rain, ended = {"precipitation": 80, "sun_altitude_angle": -20}, Incident("unfinished", "", 1.0)
    drives = [
        drive(1, 60, weather=night_rain),
        drive(1, 60, 1, weather=night_rain),
        drive(2, 100),
        drive(3, 60, kinds=("Accident", "ParkingExit")),  # the collision is at the second
        drive(4, 60, skipped=(SkippedScenario("Accident", ""),)),
        drive(5, 60, kinds=("NotOurs",)),
        drive(6, 10, incidents=(ended,), agent_failure=AgentFailure("crash", "")),
    ]
    families = {"Accident": "blocked_lane", "ParkingExit": "parking_exit"}
    orders = failures.orders([score for _, score in drives], families, "b")
    steering.write(tmp_path / "next.toml", "orders", orders, "")
    taken = config.load(None, config.Request(tmp_path / "next.toml"))[0].plan.orders
    assert {(each.scenario, each.sky, each.daytime): each.routes for each in taken} == {
        ("Accident", "rain", "night"): 10,
        ("", "clear", "day"): 10,
        ("ParkingExit", "clear", "day"): 5,
    }
    assert {each.scenario: each.hazard for each in taken} == families | {"": ""}


def test_the_merged_file_counts_as_upstream_does():
    drives = [drive(10, 100), drive(9, 60, 1), drive(9, 20)]
    routes, scores = [planned for planned, _ in drives], {score.name: score for _, score in drives}
    whole = merged.merge(routes, scores)
    records = whole["_checkpoint"]["records"]
    assert [each["route_id"][14:] for each in records] == ["9_rep0", "9_rep1", "10_rep0"]
    assert whole["_checkpoint"]["global_record"]["scores_std_dev"]["score_composed"] == 40
    assert dict(zip(whole["labels"], whole["values"], strict=True))["Avg. driving score"] == "60.0"
    del scores[routes[1].name]
    part = merged.merge(routes, scores)
    assert (part["driving score"], part["entry_status"], part["_checkpoint"]["progress"]) == (40, "Started", [2, 3])
