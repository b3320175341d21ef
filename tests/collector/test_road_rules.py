"""What the docs promise of the expert at lights and in the oncoming lane, judged by whole drives on the stand-in.

The drivers of `road_rule_drivers.py` set up each situation and log what really happened. They reach the expert only
through its public interface.
"""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import carla
import numpy as np
import pytest
from support.drives import Driven, Job, drive
from support.maps import TOWN90
from support.standin import standin
from support.straight_roads import opendrive, road

from collector.navigation.planner import Planner
from collector.navigation.roads import LEFT, RIGHT, oncoming_lane
from collector.settings import CollectorSettings, DriveSettings, TrafficSettings
from routestore.routes import Route, Scenario

pytestmark = pytest.mark.slow

ROADS = Planner(carla.Map("Town90", TOWN90)).roads
LONGEST_FIRST = sorted(ROADS.lanes.values(), key=lambda lane: (-len(lane.points), lane.key))
TRAFFIC_LIGHT = "1000001"  # its type in OpenDRIVE
LIGHT_DRIVES = ("early_yellow", "late_yellow", "red")
ONCOMING_DRIVES = ("slow_oncoming", "fast_oncoming")


class Logged(NamedTuple):
    driven: Driven
    log: list[dict]  # one entry for each saved frame

    def truth(self, name):
        return np.array([entry[name] for entry in self.log])

    def label(self, name):
        return np.array([frame[name] for frame in self.driven.frames])


def route(town, start, end, yaw_deg=0.0, scenario=None, distance_m=0):
    points = tuple((point.real, point.imag, 0.0) for point in (complex(start), complex(end)))
    parameters = {"distance": {"value": str(distance_m)}}
    return Route(town, (), points, (Scenario(scenario, points[0], yaw_deg, parameters),) if scenario else ())


def to_a_light():
    """The last 70 m before a traffic light, and into its junction."""
    lit_roads = {light.road_id for light in ROADS.map.get_all_landmarks_of_type(TRAFFIC_LIGHT)}  # in the junctions
    lane = next(lane for lane in LONGEST_FIRST if any(after.entry.road_id in lit_roads for after in lane.successors))
    through = max(lane.successors, key=lambda each: (each.exit_heading / each.entry_heading).real)
    return route("Town90", lane.points[-70], through.successors[0].points[3])


def blocked_inner_lane():
    """An obstacle with the oncoming lane on its left, and a second lane of the ego's direction on its right."""
    lane = next(lane for lane in LONGEST_FIRST if ROADS.beside(lane, RIGHT) and oncoming_lane(lane.entry, LEFT))
    return route("Town90", lane.points[3], lane.points[88], lane.waypoints[3].transform.rotation.yaw, "Accident", 45)


def two_way(town, length_m, scenario=None, distance_m=0):
    """On a straight road with one lane each way."""
    return route(town, 200 + 1.75j, 200 + length_m + 1.75j, 0.0, scenario, distance_m)


@pytest.fixture(scope="module")
def drives(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rules")
    drivers = shutil.copy(Path(__file__).with_name("road_rule_drivers.py"), folder)
    for town in ("Town91", "Town92"):  # loading another town removes the oncoming cars
        (folder / f"{town}.xodr").write_text(opendrive([road(600)]))
    plan = {
        "early_yellow": ("EarlyYellow", to_a_light()),
        "late_yellow": ("LateYellow", to_a_light()),
        "red": ("Red", to_a_light()),
        "inner_lane": ("Watched", blocked_inner_lane()),
        "wrong_side_by_a_free_lane": ("WrongSide", blocked_inner_lane()),
        "stopped_car": ("Watched", two_way("Town91", 90, "HardBreakRoute", 40)),
        "wrong_side": ("WrongSide", two_way("Town91", 70)),
        "wrong_side_too_early": ("WrongSide", two_way("Town91", 180, "AccidentTwoWays", 130)),
        "wrong_side_at_obstacle": ("WrongSideAfterWatching", two_way("Town91", 80, "HazardAtSideLaneTwoWays", 40)),
        "slow_oncoming": ("SlowOncoming", two_way("Town91", 95, "AccidentTwoWays", 50)),
        "fast_oncoming": ("FastOncoming", two_way("Town92", 95, "AccidentTwoWays", 50)),
    }
    jobs = [
        Job(way, DriveSettings(CollectorSettings(expert=f"{drivers}:{driver}"), TrafficSettings(vehicles=0)))
        for driver, way in plan.values()
    ]
    with standin(maps=folder) as port:
        driven = drive(port, jobs)
    logs = map(json.loads, (folder / "log.jsonl").read_text().splitlines())
    return {name: Logged(each, log) for name, each, log in zip(plan, driven, logs, strict=True)}


@pytest.mark.parametrize("name", LIGHT_DRIVES)
def test_it_stops_for_a_yellow_or_red_light_when_it_safely_can(drives, name):
    logged = drives[name]
    closed = logged.truth("light") != "Green"
    assert logged.label("speed")[closed][0] > 5
    assert logged.truth("bumper_to_line_m")[closed].min() > 0
    assert logged.label("speed")[closed][-1] < 0.1
    assert logged.driven.objection == ""


@pytest.mark.parametrize("name", LIGHT_DRIVES)
def test_light_hazard_is_true_while_it_stops_for_a_light_and_false_on_green(drives, name):
    logged = drives[name]
    hazard, closed = logged.label("light_hazard"), logged.truth("light") != "Green"
    stopping = closed & (logged.label("speed") < 2)
    assert stopping.sum() >= 4
    assert hazard[stopping].all()
    just_turned_green = np.roll(closed, 1)  # one frame is allowed for the expert to react
    assert not hazard[~closed & ~just_turned_green].any()


@pytest.mark.parametrize("name", ["stopped_car", *ONCOMING_DRIVES])
def test_light_hazard_is_false_when_it_stops_for_a_vehicle(drives, name):
    logged = drives[name]
    assert logged.label("vehicle_hazard").any()
    assert not logged.label("light_hazard").any()


@pytest.mark.parametrize("name", ONCOMING_DRIVES)
def test_it_waits_for_oncoming_traffic_and_then_passes_the_obstacle(drives, name):
    logged = drives[name]
    traffic_ahead, over_line = logged.truth("oncoming_ahead") > 0, logged.truth("over_centre_line_m")
    assert over_line[traffic_ahead].max() <= 0
    assert over_line[~traffic_ahead].max() > 0.5  # the cars stand half in the lane
    assert logged.driven.objection == ""


@pytest.mark.parametrize("name", ["inner_lane", "stopped_car"])
def test_it_keeps_out_of_the_oncoming_lane_unless_an_obstacle_leaves_no_other_way(drives, name):
    logged = drives[name]
    assert logged.driven.drive.hazards[0].frame is not None
    assert logged.truth("over_centre_line_m").max() <= 0
    assert logged.driven.objection == ""


@pytest.mark.parametrize("name", ["wrong_side", "wrong_side_too_early", "wrong_side_by_a_free_lane"])
def test_the_oncoming_lane_is_an_infraction_where_no_obstacle_makes_it_necessary(drives, name):
    assert drives[name].driven.objection.startswith("outside_route_lanes")


def test_the_oncoming_lane_is_no_infraction_at_an_obstacle_on_a_two_way_road(drives):
    logged = drives["wrong_side_at_obstacle"]
    assert logged.truth("over_centre_line_m").max() > 2
    assert logged.driven.objection == ""
