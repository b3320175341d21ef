"""The background traffic, as the world's snapshots show it. The Traffic Manager is the real one."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import carla
import numpy as np
import pytest
from support.odd_maps import OddMap
from support.standin import standin

import simulator
from collector.navigation.planner import Planner, UnplannableError
from collector.traffic import paths
from collector.traffic.corridor import Corridor
from collector.world.camera_view import MIN_PIXELS
from routestore.routes import Generated, Route

CHILD = Path(__file__).with_name("traffic_child.py")
TWO_LANES = (("driving", 3.5), ("driving", 3.5), ("sidewalk", 2.0))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("traffic")
    (folder / "DeadEnds.xodr").write_text(OddMap(right=TWO_LANES, left=TWO_LANES, slope=0.04).opendrive)

    def run(job, town="Town90"):
        command = [sys.executable, CHILD, str(port), town, job, folder / "out"]
        env = os.environ | {"PYTHONPATH": str(CHILD.parents[2])}
        child = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False, cwd=folder, env=env)
        assert child.returncode == 0, child.stderr
        return pickle.loads((folder / "out").read_bytes())

    with standin(maps=folder) as port:
        yield run


@pytest.fixture(scope="module")
def streets(run):
    return run("streets")


def seen(drive, test, since_s=0):
    """Each sighting of an actor that passes the test, which is also given the ego's station."""
    samples = (sample for sample in drive["samples"] if sample["s"] >= since_s)
    return [actor for sample in samples for actor in sample["actors"] if test(actor, sample["station"])]


def is_vehicle(actor, _station=None):
    return actor["kind"] != "walker"


def in_lane(actor, aside_m=0.0):
    return is_vehicle(actor) and abs(actor["place"].imag - aside_m) < 1.5 and actor["turn"].real > 0.9


def test_a_four_lane_street_is_as_full_as_on_the_leaderboard(streets):
    """There, each of two lanes has four vehicles within 50 m, and each oncoming lane one in every 40 m."""
    for name in ("plain", "all round"):
        near = seen(streets[name], lambda actor, _: is_vehicle(actor) and actor["distance"] < 50)
        assert 9 < len(near) / len(streets[name]["samples"]) < 18


def test_nothing_appears_vanishes_or_jumps_in_a_picture(streets):
    pops = {name: drive["pops"] for name, drive in streets.items() if name != "facts"}
    assert len(pops["plain"]) > 5
    assert pops["all round"]
    assert {name: max(each) for name, each in pops.items() if max(each, default=0) > MIN_PIXELS} == {}


def test_one_seed_gives_the_same_streets(streets):
    def places(sample):
        return [actor["place"] for actor in sample["actors"]]

    for one, other in zip(streets["again"]["samples"], streets["plain"]["samples"], strict=False):
        assert places(one) == pytest.approx(places(other), abs=0.01)


def test_the_settings_give_the_numbers_and_all_kinds_are_about(streets):
    kinds = [actor["kind"] for actor in streets["counted"]["samples"][0]["actors"]]
    assert streets["counted"]["most"] == sum(map(kinds.count, ("car", "van", "truck"))) == 40
    assert (kinds.count("motorcycle") + kinds.count("bicycle"), kinds.count("walker")) == (7, 30)
    drives = (drive for name, drive in streets.items() if name != "facts")
    everyone = {actor["kind"] for drive in drives for actor in seen(drive, lambda *_: True)}
    assert everyone == {"car", "van", "truck", "motorcycle", "bicycle", "walker"}


def test_vans_and_lorries_also_come_from_ahead_after_the_start(streets):
    kinds = set()
    for drive in (drive for name, drive in streets.items() if name not in ("facts", "counted")):
        known = {actor["id"] for actor in drive["samples"][0]["actors"]}
        for sample in drive["samples"]:
            new = [actor for actor in sample["actors"] if actor["id"] not in known]
            kinds |= {actor["kind"] for actor in new if actor["place"].real > sample["station"] + 100}
            known |= {actor["id"] for actor in new}
    assert kinds & {"van", "truck"}


def test_most_people_walk_and_keep_to_the_pavement(streets):
    people = [each for name in ("plain", "counted") for each in seen(streets[name], lambda a, _: not is_vehicle(a), 3)]
    on_road = {actor["id"] for actor in people if actor["lane_type"] == "Driving"}
    assert len(on_road) < 0.25 * len({actor["id"] for actor in people})
    assert np.mean([actor["speed"] > 0.5 for actor in people]) > 0.6


def test_vehicles_do_not_brake_for_people_on_the_pavement(streets):
    def mean_speed(name):
        return np.mean([actor["speed"] for actor in seen(streets[name], is_vehicle, since_s=3)])

    assert mean_speed("crowd") > 0.9 * mean_speed("nobody")


def test_orders_that_are_known_early_keep_lanes_free_from_the_start(streets):
    facts = streets["facts"]
    places = {
        "room": lambda actor, station: in_lane(actor) and station < actor["place"].real < 120,
        "lane": lambda actor, _: in_lane(actor, facts["aside_m"]) and 5 < actor["place"].real < facts["end"] - 5,
        "oncoming": lambda actor, station: (
            (is_vehicle(actor) and actor["turn"].real < -0.9 and abs(actor["place"].imag) < 12)
            and actor["place"].real > max(station, facts["junction"][1] + 30)
        ),
    }
    for name, test in places.items():
        assert seen(streets["plain"], test), name
        assert seen(streets["cleared"], test) == [], name
    assert seen(streets["cleared"], lambda actor, station: in_lane(actor) and actor["place"].real < station)


def test_no_more_oncoming_vehicles_come_to_an_ego_that_waits_for_them_to_dry_up(streets):
    first, *later = (
        {actor["id"] for actor in sample["actors"] if is_vehicle(actor) and actor["turn"].real < -0.9}
        for sample in streets["waiting"]["samples"]
    )
    at_start = {actor["id"] for actor in streets["waiting"]["samples"][0]["actors"]}
    assert first
    assert set().union(*later) <= at_start


def test_orders_that_come_late_are_met_by_driving_away(streets):
    def is_in_the_way(actor, station):
        return in_lane(actor) and station < actor["place"].real < min(station + 25, 140)

    assert seen(streets["late"], is_in_the_way)
    assert seen(streets["late"], is_in_the_way, since_s=23) == []


def test_other_roads_wait_at_a_junction_that_is_stopped(streets):
    first, last = streets["facts"]["junction"]

    def crosses(actor, station):
        is_inside = actor["in_junction"] and first < actor["place"].real < last and abs(actor["place"].imag) < 12
        return is_vehicle(actor) and is_inside and actor["turn"].real < 0.7 and station < last

    assert seen(streets["plain"], crosses)
    assert seen(streets["junction"], crosses) == []


def test_a_halt_and_a_cap_hold_for_all_lanes_of_the_egos_direction(streets):
    def goes_along(actor, _):
        return (in_lane(actor) or in_lane(actor, streets["facts"]["aside_m"])) and actor["distance"] < 45

    assert max(actor["speed"] for actor in seen(streets["halted"], goes_along)) > 5
    assert max(actor["speed"] for actor in seen(streets["halted"], goes_along, since_s=6.5)) < 0.1
    assert 2 < max(actor["speed"] for actor in seen(streets["capped"], goes_along, since_s=2)) < 12 / 3.6


@pytest.mark.slow
def test_the_traffic_manager_destroys_no_vehicle_that_has_stood_for_long(run):
    drive = run("long_wait")
    early, late = (
        {actor["id"] for actor in sample["actors"] if actor["speed"] < 0.1 and actor["distance"] < 30}
        for sample in (drive["samples"][30], drive["samples"][-1])
    )
    assert early > {drive["adopted"]}
    assert early <= late


@pytest.mark.slow
def test_a_deadlocked_vehicle_is_edged_on_or_backs_off_and_a_queueing_one_is_left(run):
    moved_m = {}
    for name, drive in run("deadlocks", "DeadEnds").items():
        leader = drive["samples"][0]["actors"][0]["id"]
        places = [actor["place"].real for actor in seen(drive, lambda actor, _, key=leader: actor["id"] == key, 2)]
        assert places[12] == pytest.approx(places[0], abs=0.1), name
        moved_m[name] = places[-1] - places[0]
    assert moved_m["free"] > 2
    assert moved_m["queueing"] == pytest.approx(0, abs=0.1)
    assert moved_m["wedged"] < -3
    assert moved_m["with a queue"] < -3


@pytest.mark.slow
def test_dead_ends_make_nothing_vanish_and_block_nobody_and_lanes_are_changed(run):
    drives = run("whole_map", "DeadEnds")
    lanes = {}
    for drive in drives:
        assert drive["samples"][-1]["station"] > 110
        assert max(drive["pops"]) <= MIN_PIXELS
        for actor in seen(drive, is_vehicle):
            lanes.setdefault(actor["id"], set()).add(actor["lane"][1])
    assert any(len(used) > 1 for used in lanes.values())


@pytest.mark.slow
def test_leaders_change_lanes_rather_than_queue_at_an_obstacle(run):
    drive = run("obstacle", "DeadEnds")

    def is_before_obstacle(actor, station):
        return in_lane(actor) and station < actor["place"].real < 75 and actor["id"] != drive["obstacle"]

    assert seen(drive, is_before_obstacle)
    assert seen(drive, is_before_obstacle, since_s=22) == []


def test_a_street_that_the_course_comes_back_along_has_oncoming_traffic_both_times():
    planner = Planner(carla.Map("Town90", (Path(simulator.__file__).parent / "Town90.xodr").read_text()))
    course = planner.plan(Route("Town90", (), generated=Generated(0, 4000)))
    corridor, driven, comebacks = Corridor(course, planner.roads, 170), {spot.lane for spot in course.spots}, 0
    for station in range(0, course.end, 20):
        corridor.follow(station)
        along, oncoming = (
            {spot.lane for spot in corridor.spots_abreast(station, oncoming=each)} for each in (False, True)
        )
        assert along <= corridor.along
        assert oncoming <= corridor.oncoming
        assert oncoming.isdisjoint(corridor.own)
        comebacks += not oncoming.isdisjoint(driven)
    assert comebacks


def test_a_lane_that_becomes_a_shoulder_ends_there_and_gets_no_traffic():
    before, last_road = OddMap(right=TWO_LANES).opendrive.split('<road id="3"')
    last_road = last_road.replace('<lane id="-2" type="driving">', '<lane id="-2" type="shoulder">')
    planner = Planner(carla.Map("Odd", f'{before}<road id="3"{last_road}'))
    roads = planner.roads
    path = paths.extended([roads.lanes[1, 0, -2]], 0, 1000, lambda _: (0,))
    assert path.points[path.dead_end].real == pytest.approx(350, abs=3)
    corridor = Corridor(planner.plan(Route("Odd", (), ((300, 1.75, 0), (390, 1.75, 0)))), roads, 100)
    assert [len(corridor.spots_abreast(station, oncoming=False)) for station in (20, 70)] == [2, 1]


def test_no_route_leads_along_a_shoulder_that_interrupts_its_lane():
    first, middle, last = OddMap().opendrive.split("</road>", 2)
    middle = middle.replace('<lane id="-1" type="driving">', '<lane id="-1" type="shoulder">')
    planner = Planner(carla.Map("Odd", "</road>".join((first, middle, last))))
    with pytest.raises(UnplannableError, match="no way leads"):
        planner.plan(Route("Odd", (), ((10, 1.75, 0), (390, 1.75, 0))))
    for seed in range(10):
        course = planner.plan(Route("Odd", (), generated=Generated(seed, 60)))
        assert {spot.waypoint.lane_type for spot in course.spots} == {carla.LaneType.Driving}
