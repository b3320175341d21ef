"""The measuring in the benchmarks of scenarios, on made-up traces whose truth is known, and on real drives."""

import cmath
import math
import random
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import carla
import pytest
from msgspec.structs import replace
from support.scenarios import route_with

from benchmarks import route_files, scenarios_drive, staging_scene
from benchmarks.leaderboard_trace import Body, Trace
from benchmarks.scenarios_pops import Pops
from benchmarks.staging_report import Drive, compare
from collector.navigation.planner import Planner
from routestore import route_xml
from routestore.routes import Generated, Route, Scenario
from simulator.towns import BUILT_IN, town_files

CAR, WALKER = ("vehicle.audi.tt", [4.2, 2.0, 1.4]), ("walker.pedestrian.0001", [0.4, 0.4, 1.8])


def body(number, place, kind=CAR, *, z=0.0, yaw=0.0, speed=0.0, role="scenario"):
    return Body(number, kind[0], role, kind[1], place.real, place.imag, z, yaw, speed)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        (None, (40, 0), ["appeared"]),
        ((40, 0), None, ["vanished"]),
        ((40, -200), (40, 0), ["jumped"]),
        ((40, 0), (-40, 0), ["jumped"]),
        (None, (10 + 30j, 0), ["appeared"]),  # only the shifted camera shows it
        ((40, 0), (41.4, 0), []),
        (None, (-40, 0), []),
        (None, (40, -200), []),
    ],
)
def test_a_pop_counts_only_in_view_wherever_the_ego_is(seed, before, after, expected):
    rng = random.Random(seed)
    origin, yaw = complex(rng.uniform(-5e3, 5e3), rng.uniform(-5e3, 5e3)), rng.uniform(-180, 180)
    pops = Pops()
    for seconds, state in enumerate((before, after)):
        others = [body(2, origin + cmath.rect(1, math.radians(yaw)) * state[0], z=state[1], speed=28)] if state else []
        pops.tick(seconds, body(1, origin, yaw=yaw), others)
    assert [pop.what for pop in pops.found] == expected


def staged(path, *, parked_y=3.0, set_off_s=3.0, walker_mps=2.0, flow_mps=10.0, gap_m=30.0, underground_s=0.0):
    """The ego goes 10 m/s along x, past a parked car, a walker who crosses at 50 m, and an oncoming flow."""
    with path.open("wb") as file:
        for tick in range(160):
            t = tick / 20
            z = -200.0 if t < underground_s else 0.0
            others = [
                body(2, complex(45, parked_y), z=z),
                body(3, complex(50, 4 - walker_mps * max(t - set_off_s, 0)), WALKER, z=z),
                body(4, complex(10 * t + 20), role="background"),
                *(body(10 + n, complex(40 + gap_m * n - flow_mps * t, -3.5), yaw=180) for n in range(4)),
            ]
            control = SimpleNamespace(steer=0.0, throttle=0.0, brake=0.0)
            Trace(file).tick(t, body(1, complex(10 * t), speed=10.0), others, control, None)
    return staging_scene.read(path)


def test_a_scene_is_measured_from_places_alone(tmp_path):
    scene = staged(tmp_path / "trace")
    ((walker,), (parked,)) = scene.movers, scene.pieces
    assert (parked.kind, parked.place, walker.kind, walker.place) == ("car", 45 + 3j, "walker", 50 + 4j)
    assert walker.set_off_m == pytest.approx(abs(20 + 4j), abs=0.5)
    assert (walker.speed_mps, scene.flow.speed_mps, scene.flow.gap_m, scene.background) == pytest.approx((2, 10, 30, 1))


@pytest.mark.parametrize(
    ("change", "columns"),
    [
        ({"underground_s": 2.0}, []),
        ({"parked_y": 5.0}, [1]),
        ({"set_off_s": 2.5}, [2]),
        ({"walker_mps": 1.5}, [3]),
        ({"flow_mps": 7.0}, [3]),
        ({"gap_m": 55.0}, [3]),
    ],
)
def test_each_difference_between_scenes_is_marked_in_its_column(tmp_path, change, columns):
    measures = compare(staged(tmp_path / "upstream"), staged(tmp_path / "ours", **change))
    assert [at for at, column in enumerate(measures) if any(each.differs for each in column)] == columns


def test_an_actor_that_never_sets_off_is_a_difference(tmp_path):
    (actors,), *_ = compare(staged(tmp_path / "upstream"), staged(tmp_path / "ours", walker_mps=0.0))
    assert actors.differs


@pytest.mark.parametrize(
    ("kinds", "completed", "failure"),
    [
        (["min_speed_infractions"], True, ""),
        ([], False, "unfinished"),
        (["red_light"], True, "red_light"),
        (["outside_route_lanes", "collisions_layout"], False, "collision"),
    ],
)
def test_what_counts_as_a_failure(kinds, completed, failure):
    assert Drive({kind: ["text"] for kind in kinds}, completed, True, Path()).failure == failure


def test_refused_routes_and_scenarios_without_room_are_counted():
    good = route_with("ControlLoss")
    [debris] = good.scenarios
    no_trigger = replace(good, scenarios=(replace(debris, trigger=(9e3, 9e3, 0.0)),))
    no_cycle_lane = replace(good, scenarios=(replace(debris, type="CrossingBicycleFlow"),))
    faults = route_files.faults_in(BUILT_IN, town_files(None)[BUILT_IN], [good, no_trigger, no_cycle_lane])
    assert [kind for kind, _ in faults] == [route_files.REFUSED, route_files.NO_ROOM]


@pytest.mark.slow
def test_every_route_gets_an_outcome_and_keeps_it(tmp_path):
    town = town_files(None)[BUILT_IN]
    planner = Planner(carla.Map(BUILT_IN, town.read_text()))
    generated = Route(BUILT_IN, (), generated=Generated(1, 120.0))
    good, (*trigger, yaw) = tuple(planner.key_points(generated)), planner.plan(generated).poses()[5]
    debris = (Scenario("ControlLoss", tuple(trigger), yaw, {}),)
    (tmp_path / "routes").mkdir()
    for name, points in (("good", good), ("off-road", ((9e3, 9e3, 0.0), good[-1]))):
        route_xml.write(Route(BUILT_IN, (), points, debris), tmp_path / f"routes/{name}.xml")
    flags = [f"--maps={town.parent}", *(f"--{name}={tmp_path / name}" for name in ("routes", "cache", "results"))]

    def run(*more):
        command = [sys.executable, "-m", "benchmarks.scenarios", *flags, *more]
        text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        return text, sorted(scenarios_drive.load(file).reason for file in (tmp_path / "results").glob("*.json"))

    text, reasons = run("--time-limit=3", "--trace")
    assert reasons == ["time limit", "unplannable"]
    assert "time limit 1" in text
    assert max(file.read_text().count('"ego"') for file in (tmp_path / "results").glob("*.jsonl")) == 61
    assert run("--time-limit=3")[0].startswith("2 of 2 routes have an outcome")
    text, reasons = run()
    assert reasons == ["", "unplannable"]
    assert re.search(r"ControlLoss +\| 1 of 2 +\| 1 of 2", text)


@pytest.mark.slow
def test_a_highway_cut_in_plays_from_a_ramp_that_ends_in_the_lane_of_the_ego(shared, tmp_path):
    places = {"maps": shared / "data/all_towns", "routes": shared / "data/routes/bench2drive"}
    places |= {"cache": tmp_path / "cache", "results": tmp_path / "results"}
    flags = [f"--{name}={path}" for name, path in places.items()]
    subprocess.run([sys.executable, "-m", "benchmarks.scenarios", *flags, "--ids=3074", "--cut"], check=True)
    [outcome] = map(scenarios_drive.load, (tmp_path / "results").glob("*.json"))
    assert outcome.played
    assert 0 < outcome.scenarios[0]["first_frame"] < outcome.scenarios[0]["last_frame"]
