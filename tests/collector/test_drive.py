"""Whole drives with the real client, all on one stand-in."""

import numpy as np
import pytest
from msgspec.structs import replace
from support.drives import Job, Prop, drive
from support.scenarios import NOON, PLANNER, TOWN90, generated, route_with
from support.standin import standin

from collector.navigation.course import Command
from collector.settings import (
    CollectorSettings,
    DriveSettings,
    HazardSettings,
    TrafficSettings,
)
from routestore.routes import Route, Scenario, WeatherKey

STOP_SEED = 21  # of a route that meets a stop sign
SUNSET = (WeatherKey(0.0, {"sun_altitude_angle": 40.0}), WeatherKey(100.0, {"sun_altitude_angle": -10.0}))
EMPTY = DriveSettings(traffic=TrafficSettings(vehicles=0, cross_green_s=1), hazards=HazardSettings(share=0))
OWN_EXPERT = """
from collections import Counter
from dataclasses import replace
from pathlib import Path

import routewarden

class Slow(routewarden.Expert):
    def cruising_speed(self, scene):
        return 4.0

class Hugging(routewarden.Expert):
    # Its course leads into the railing on the inside of a right turn.
    def __init__(self, task):
        points = task.course.points + 0.9j * task.course.headings
        super().__init__(replace(task, course=replace(task.course, points=points)))

class HuggingBlindly(Hugging):
    def __init__(self, task):
        blind = type("Blind", (), {"parked": lambda *_: [], "struck": lambda *_: []})()
        super().__init__(replace(task, scenery=blind))

class Waiting(routewarden.Expert):
    # It stands for 15 s, and notes the vehicles that queue behind it and those of them that then drive on.
    def __init__(self, task):
        super().__init__(task)
        self.stood_ticks, self.followed = Counter(), set()

    def step(self, scene):
        for body in scene.within(100):
            self.stood_ticks[body.id] += body.speed < 0.001
            if self.stood_ticks[body.id] > 80 and body.speed > 1:
                self.followed.add(body.id)
        decision = super().step(scene)
        return decision if scene.tick > 300 else replace(decision, throttle=0.0, brake=1.0)

    def close(self):
        Path(__file__).with_name("followed").write_text(str(len(self.followed)))

class Swerving:
    def __init__(self, task: routewarden.Task):
        pass

    def step(self, scene):
        return routewarden.Decision(steer=0.3, throttle=0.6, brake=0.0, target_speed=5.0, aim=scene.ego.box.centre + 1)
"""


def staged(name, **given):
    return Job(route_with(name, **given), EMPTY)


def along_a_lane(length_m, weather=NOON, scenarios=()):
    """On the longest lane that has another beside it."""
    lanes = [lane for lane in PLANNER.roads.lanes.values() if PLANNER.roads.beside(lane, -1)]
    lane = max(lanes, key=lambda lane: (len(lane.points), lane.key))
    start, end = ((point.real, point.imag, 0.0) for point in lane.points[[3, 3 + length_m]].tolist())
    yaw_deg = lane.waypoints[3].transform.rotation.yaw
    listed = tuple(Scenario(kind, start, yaw_deg + turn_deg, parameters) for kind, turn_deg, parameters in scenarios)
    return Route("Town90", weather, (start, end), listed)


def right_turn():
    courses = (PLANNER.plan(generated(seed)) for seed in range(50))
    course = next(course for course in courses if Command.RIGHT in course.commands[20 : course.end])
    turn = [station for station, command in enumerate(course.commands) if command == Command.RIGHT]
    start, end = (course.points.item(station) for station in (turn[0] - 18, turn[-1] + 8))
    return Route("Town90", NOON, ((start.real, start.imag, 0.0), (end.real, end.imag, 0.0)))


def own(folder, name):
    return DriveSettings(CollectorSettings(expert=f"{folder}/mine.py:{name}"), EMPTY.traffic, EMPTY.hazards)


@pytest.fixture(scope="module")
def drives(tmp_path_factory):
    folder = tmp_path_factory.mktemp("expert")
    (folder / "mine.py").write_text(OWN_EXPERT)
    scenarios = ("Accident", 0, {"distance": {"value": "45"}}), ("HardBreakRoute", 180, {}), ("Unheard", 0, {})
    keeps_unplayed = replace(EMPTY, hazards=HazardSettings(share=0, require_played=False))
    jobs = {
        "lead_stopped": staged("BlockedIntersection"),
        "lead_braking": staged("HardBreakRoute"),
        "cut_in": staged("StaticCutIn", distance=20),
        "blocked_lane": staged("ParkedObstacleTwoWays", distance=45),
        "crossing_pedestrian": staged("DynamicObjectCrossing", distance=30),
        "red_light_runner": staged("OppositeVehicleRunningRedLight"),
        "stop_sign": Job(generated(STOP_SEED, 90), EMPTY),
        "scenarios": Job(along_a_lane(105, SUNSET, scenarios), keeps_unplayed),
        "prop": Job(along_a_lane(60), EMPTY, props=[Prop("static.prop.constructioncone", 35, 1.0)]),
        "slow": Job(along_a_lane(30), own(folder, "Slow")),
        "swerving": Job(along_a_lane(80), own(folder, "Swerving")),
        "hugging": Job(right_turn(), own(folder, "Hugging")),
        "hugging_blindly": Job(right_turn(), own(folder, "HuggingBlindly")),
        "traffic": Job(along_a_lane(70), DriveSettings(), nudge_at_frame=10),
        "other_town": Job(replace(along_a_lane(45), town="Town91"), EMPTY),
    }
    (folder / "Town91.xodr").write_text(TOWN90)
    with standin(maps=folder) as port:
        return dict(zip(jobs, drive(port, list(jobs.values())), strict=True))


def column(driven, name):
    return np.array([frame[name] for frame in driven.frames])


def widest_detour_m(driven):
    return np.abs(column(driven, "route")[:, 0, 1] - column(driven, "route_original")[:, 0, 1]).max()


@pytest.mark.parametrize(
    "kind", ["lead_stopped", "lead_braking", "cut_in", "blocked_lane", "red_light_runner", "crossing_pedestrian"]
)
def test_each_hazard_is_set_off_and_survived(drives, kind):
    driven = drives[kind]
    [hazard] = driven.drive.hazards
    assert (hazard.kind, driven.objection) == (kind, "")
    assert hazard.frame is not None
    if kind != "blocked_lane":
        causes = {name.split(".")[0] for name in column(driven, "speed_reduced_by_obj_type")[hazard.frame :] if name}
        assert ("walker" if kind == "crossing_pedestrian" else "vehicle") in causes


def test_it_stands_behind_a_stopped_car_and_says_why(drives):
    frames = [frame for frame in drives["lead_stopped"].frames if frame["speed"] < 0.1 and frame["vehicle_hazard"]]
    assert len(frames) >= 4
    assert frames[0]["brake"] is True
    assert frames[0]["vehicle_affecting_id"] == frames[0]["speed_reduced_by_obj_id"]
    assert 6 < frames[0]["speed_reduced_by_obj_distance"] < 10


def test_a_blocked_lane_is_passed_with_room_to_spare_and_a_cone_by_a_nudge(drives):
    # The cars stand 1.05 to 1.2 m off the lane's middle, so a detour of 0.8 m would just clear them.
    for name, least_m, most_m in (("blocked_lane", 1.1, 4.2), ("scenarios", 1.1, 4.2), ("prop", 0.4, 1.1)):
        assert drives[name].objection == ""
        assert least_m < widest_detour_m(drives[name]) < most_m
        changed = column(drives[name], "changed_route")
        assert changed.any()
        assert not changed[0]
        assert not changed[-1]


def test_it_steers_round_a_railing_in_its_way_and_ignores_boxes_that_only_cover_the_road(drives):
    assert drives["hugging_blindly"].objection.startswith("collisions_layout")
    assert drives["hugging"].objection == ""
    for name in ("lead_stopped", "lead_braking", "cut_in", "red_light_runner", "stop_sign"):
        assert not column(drives[name], "changed_route").any()


def test_it_halts_at_a_stop_sign_which_then_stops_affecting_it(drives):
    driven = drives["stop_sign"]
    halts = np.flatnonzero(column(driven, "stop_sign_hazard") & (column(driven, "speed") < 0.1))
    sign = driven.frames[halts[0]]["speed_reduced_by_obj_id"]
    assert driven.objection == ""
    assert sign in driven.affecting[halts[0]]
    assert sign not in driven.affecting[halts[-1] + 2]


def test_scenarios_are_staged_at_their_trigger_and_the_rest_are_listed(drives):
    report = drives["scenarios"].drive
    assert [(each.type, each.played, each.note) for each in report.scenarios] == [
        ("Accident", True, ""),
        ("HardBreakRoute", False, "its trigger point is not on the route"),
        ("Unheard", False, "the collector knows no such type"),
    ]


def test_the_weather_follows_the_route(drives):
    assert drives["scenarios"].drive.weather["sun_altitude_angle"] == 40
    assert drives["scenarios"].weather_at_end == pytest.approx(-10, abs=3)
    assert drives["prop"].drive.weather["sun_altitude_angle"] == 70


def test_labels_are_in_the_ego_frame(drives):
    for driven in (drives["red_light_runner"], drives["stop_sign"], drives["cut_in"]):
        route = column(driven, "route")
        assert route.shape[1:] == (40, 2)
        assert np.hypot(*route[:, 0].T) == pytest.approx(2.5, abs=0.35)
        assert np.hypot(*np.diff(route, axis=1).T) == pytest.approx(1, abs=0.02)
        aim = column(driven, "aim_wp")
        assert column(driven, "angle") == pytest.approx(np.degrees(np.arctan2(aim[:, 1], aim[:, 0])) / 90, abs=1e-3)
        assert driven.frames[0]["command"] == Command.FOLLOW
        assert driven.frames[0]["speed"] < 0.05
        assert driven.frames[-1]["target_point"] == driven.frames[-1]["target_point_next"]


def test_a_command_begins_within_reach_of_its_target_point(drives):
    changes = [
        (before, frame)
        for driven in drives.values()
        for before, frame in zip(driven.frames, driven.frames[1:], strict=False)
        if frame["command"] != before["command"] == Command.FOLLOW
    ]
    assert changes
    for before, frame in changes:
        assert before["next_command"] == frame["command"]
        assert 7.5 < np.hypot(*before["target_point"]) < 7.6 + 0.3 * before["speed"]


def test_a_users_expert_drives_and_is_judged_like_any_other(drives):
    assert drives["slow"].objection == ""
    assert column(drives["slow"], "speed").max() == pytest.approx(4, abs=0.2)
    assert drives["swerving"].objection.startswith(("outside_route_lanes", "collisions_layout"))
    assert drives["swerving"].drive.frames < 40


def test_traffic_drives_on_after_a_needless_nudge(drives):
    driven = drives["traffic"]
    assert driven.objection == ""
    assert driven.drive.vehicles > 8
    assert driven.nudges > 0


def test_one_episode_serves_a_town_and_each_route_leaves_it_empty(drives):
    *first_town, other_town = (driven.episode for driven in drives.values())
    assert len(set(first_town)) == 1
    assert (other_town != first_town[0], drives["other_town"].objection) == (True, "")
    for driven in drives.values():
        assert driven.actors_left == []
        assert driven.phases == ["loading", "preparing", "driving", "cleaning"]
        assert driven.drive.frames == len(driven.frames)


@pytest.mark.slow
def test_on_ue5_the_ego_and_a_hazards_car_drive_on_after_a_long_stand():
    with standin(profile="ue5") as port:
        [driven] = drive(port, [staged("BlockedIntersection")])
    assert (driven.objection, driven.drive.hazards[0].frame is None) == ("", False)


@pytest.mark.slow
def test_on_ue5_traffic_drives_on_after_a_long_stand(tmp_path):
    (tmp_path / "mine.py").write_text(OWN_EXPERT)
    settings = replace(own(tmp_path, "Waiting"), traffic=TrafficSettings(vehicles=8, walkers=0))
    with standin(profile="ue5") as port:
        drive(port, [Job(along_a_lane(45), settings)])
    assert int((tmp_path / "followed").read_text()) > 0


def test_weather_that_a_server_ignores_is_not_recorded():
    with standin(profile="ue5") as port:
        [driven] = drive(port, [Job(along_a_lane(45, SUNSET), DriveSettings(traffic=TrafficSettings(vehicles=3)))])
    assert (driven.objection, driven.drive.vehicles) == ("", 3)
    assert (driven.drive.weather or {}).get("sun_altitude_angle") != 40
