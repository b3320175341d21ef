"""The parts of the leaderboard benchmark that need no upstream code."""

import ctypes
import sys
import time
from collections import Counter
from types import SimpleNamespace
from xml.etree import ElementTree

import carla
import pytest

from benchmarks import leaderboard, leaderboard_drive, leaderboard_evaluator, leaderboard_routes, leaderboard_towns
from benchmarks.leaderboard_drive import FORK, forked, wait_unless_hung
from benchmarks.leaderboard_results import Result, table
from simulator.towns import BUILT_IN, town_files

ROUTE = """<route id="{id}" town="Town90">
<waypoints><position x="{x}" y="0" z="0"/><position x="{x}" y="90" z="0"/></waypoints>
<scenarios><scenario type="{type}"><trigger_point x="{x}" y="0" z="0" yaw="0"/></scenario></scenarios></route>"""


def routes(file, places):
    body = "".join(ROUTE.format(id=number, type=kind, x=x) for number, (kind, x) in enumerate(places))
    file.write_text(f"<routes>{body}</routes>")
    return leaderboard_routes.read([file])


def test_a_sample_is_seeded_even_and_free_of_repeated_or_excluded_scenes(tmp_path):
    pool = routes(tmp_path / "a.xml", [(kind, 50 * (n // 2)) for kind in "AB" for n in range(20)] + [("C", 0)])
    pool = leaderboard_routes.without(pool, routes(tmp_path / "b.xml", [("A", 3), ("D", 50)]))
    assert {route.place for route in pool if route.type == "A"} == set(range(50, 500, 50))
    drawn = leaderboard_routes.sample(pool, 11, 1)
    assert Counter(route.type for route in drawn) == {"A": 5, "B": 5, "C": 1}
    assert len({(route.type, route.place) for route in drawn}) == 11
    assert set(leaderboard_routes.sample(pool, 99, 1)) == set(pool)
    assert drawn == leaderboard_routes.sample(pool[::-1], 15, 1)[:11] != leaderboard_routes.sample(pool, 11, 2)


def test_a_bad_route_file_is_named(tmp_path):
    (tmp_path / "bad.xml").write_text('<routes><route id="1"/></routes>')
    with pytest.raises(ValueError, match=r"bad\.xml is no leaderboard route file"):
        leaderboard_routes.read([tmp_path])


def test_a_cut_town_is_smaller_and_the_same_near_the_route():
    opendrive = town_files(None)[BUILT_IN].read_text()
    whole = carla.Map("whole", opendrive)
    light = whole.get_all_landmarks_of_type("1000001")[0].transform.location
    cut = carla.Map("cut", leaderboard_towns.cut(leaderboard_towns.split(opendrive), [complex(light.x, light.y)], 45))

    def near(town):
        return sorted(
            (
                (each.road_id, each.lane_id, each.s),
                sorted((ahead.road_id, ahead.lane_id) for ahead in each.next(15)),
                sorted(landmark.id for landmark in each.get_landmarks(15)),
            )
            for each in town.generate_waypoints(2)
            if each.transform.location.distance(light) < 25
        )

    assert any(landmarks for _, _, landmarks in near(whole))
    assert near(cut) == near(whole)
    assert len(cut.get_topology()) < len(whole.get_topology()) / 2


def test_a_road_of_the_route_still_leads_on_at_its_far_end():
    road = """<road id="{id}" length="1000" junction="-1"><link>{link}</link>
        <planView><geometry x="{id}000" y="0" hdg="0" length="1000"/></planView></road>"""
    links = [f'<successor elementType="road" elementId="{other}"/>' for other in (1, 2)]
    roads = "".join(road.format(id=number, link=link) for number, link in enumerate([*links, ""]))
    cut = leaderboard_towns.cut(leaderboard_towns.split(f"<OpenDRIVE>{roads}</OpenDRIVE>"), [100 + 0j])
    assert {each.get("id"): len(each.find("link")) for each in ElementTree.fromstring(cut)} == {"0": 1, "1": 0}


def result(route, scenario="started", status="Completed", **fields):
    return Result(route=route, type="A", scenario=scenario, status=status, **fields)


def test_the_table_counts_only_routes_whose_scenario_ran_for_every_driver():
    ours = [
        result("slow", infractions={"min_speed_infractions": ["50%"]}, game_s=30),
        result("hit", infractions={"collisions_vehicle": ["a car"]}, game_s=10),
        result("stuck before it", "not reached", "Failed - Agent got blocked", game_s=200),
        result("skipped for the other"),
        result("driven past", "not reached"),
    ]
    theirs = [result(each.route, "skipped" if "other" in each.route else "started", game_s=10) for each in ours]
    text = table({"ours": ours, "theirs": theirs})
    total = next(line for line in text.splitlines() if line.startswith("| All"))
    cells = [cell.strip() for cell in total.split("|")[2:-1]]
    assert cells == ["1/3", "20.0", "", "collisions_vehicle 1, Failed - Agent got blocked 1", "3/3", "10.0", "", ""]
    assert "Not counted for theirs: A skipped 1" in text


def test_the_table_owns_up_to_dropped_failures_and_second_attempts():
    ours = [result("hit", infractions={"collisions_vehicle": ["a car"]}), result("hung once", attempts=2)]
    text = table({"ours": ours, "theirs": [result("hit", "no result"), result("hung once")]})
    assert text.splitlines()[-3:] == [
        "Not in the table, since they count only for ours: A failed 1",
        "Counted after an attempt without a result for ours: A 1",
        "Not counted for theirs: A no result 1",
    ]


def test_an_agent_that_cannot_be_set_up_has_failed_the_route(tmp_path):
    (route,) = routes(tmp_path / "a.xml", [("A", 0)])
    watch = SimpleNamespace(scenario=None)
    failed = leaderboard_evaluator._result(route, {"status": "Failed - Agent couldn't be set up"}, watch)
    assert failed.counts
    assert not failed.clean
    assert not leaderboard_evaluator._result(route, {"status": "Failed - Simulation crashed"}, watch).counts


@pytest.fixture
def benchmark(tmp_path, monkeypatch):
    """Runs the benchmark without a drive, on one route of the type A. Its file of flags has blank lines."""
    monkeypatch.chdir(tmp_path)
    for folder, name in (
        ("leaderboard", "leaderboard_evaluator.py"),
        ("srunner/scenarios", "basic_scenario.py"),
        ("agents/navigation", "global_route_planner.py"),
        ("maps", "Town90.xodr"),
    ):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / name).write_text("class A: pass")
    (route,) = routes(tmp_path / "a.xml", [("A", 0)])
    (tmp_path / "damaged/expert-seed1").mkdir(parents=True)
    (tmp_path / f"damaged/expert-seed1/{route.name}.json").write_text("{")
    flags = "--leaderboard=. --scenario-runner=. --carla-agents=. --maps=maps --cache=cache --results=out"
    (tmp_path / "flags").write_text("\n\n".join(flags.split()))

    def run(more):
        monkeypatch.setattr(sys, "argv", ["leaderboard", "@flags", "--routes=a.xml", "--table-only", *more.split()])
        leaderboard.main()

    return run


def test_good_flags_are_taken(benchmark, capsys):
    benchmark("--types A --ids 0 --time-limit 5")
    assert "expert has results for 0 of 1 routes" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--exclude maps", "maps holds no route"),
        ("--exclude a.xml", "no route is left"),
        ("--types A B", "--types B matches no route"),
        ("--ids 0 7", "--ids 7 matches no route"),
        ("--time-limit nan", "it must be over 0"),
        ("--leaderboard maps", "maps has no leaderboard/leaderboard_evaluator.py"),
        ("--results a.xml", "a.xml is a file"),
        ("--results damaged", ".json is damaged"),
    ],
)
def test_bad_flags_are_refused(benchmark, capsys, flags, message):
    with pytest.raises(SystemExit, match="2"):
        benchmark(flags)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("beats", [False, True])
def test_a_client_is_hung_when_it_sleeps_without_a_step(monkeypatch, tmp_path, beats):
    monkeypatch.setattr(leaderboard_drive, "MAX_IDLE_S", 0.5)
    heartbeat = FORK.RawValue(ctypes.c_long)

    def step():
        for _ in range(30 if beats else 600):
            heartbeat.value += beats
            time.sleep(0.05)

    with forked(lambda: time.sleep(60)) as server, forked(step, tmp_path / "log") as client:
        assert wait_unless_hung(client, server, heartbeat) == beats
    assert ("in step" in (tmp_path / "log").read_text()) != beats
