"""What SimLingo's generators are shown of our frames."""

import carla
import msgspec
import numpy as np
import pytest
from support import synthetic
from support.boxes import box_at
from support.odd_maps import OddMap

from collector.capture.ego_info import EgoInfoReader
from routestore.frames.labels import Measurement
from routestore.frames.presets import PRESETS
from routestore.records import Drive, RouteRecord, ScenarioOutcome, ServerFacts
from routestore.routes import Route, Scenario
from routewarden.language import comment_reasons, scenario_names, translation

TWO_LANES = (("driving", 3.5), ("driving", 3.5))
TOWN = carla.Map("Odd", OddMap(right=TWO_LANES, left=TWO_LANES).opendrive)
EGO = carla.Transform(carla.Location(100, 1.75, 0))  # in the inner lane, which has the oncoming one on its left
STRAIGHT = [(2.5 + step, 0.0) for step in range(40)]


def ahead(kind, x, y=0.0, yaw_deg=0.0, **fields):
    pose = carla.Transform(carla.Location(EGO.location.x + x, EGO.location.y + y, 0), carla.Rotation(yaw=yaw_deg))
    return box_at(kind, pose, EGO, **{"id": 7, "speed": 0.0} | fields)


def frame(*others, cause="", gain_mps=0.0, shift_m=0.0, **fields):
    """The first of `others` is the cause."""
    boxes = [box_at("ego_car", EGO, id=1), *others]
    label = synthetic.measurement(0, 8.0, 50) | {
        "route": [(x, shift_m * min(x / 20, 1)) for x, _ in STRAIGHT],
        "route_original": STRAIGHT,
        "target_speed": 8.0 + gain_mps,
    }
    if cause:
        label |= {"speed_reduced_by_obj_type": cause, "speed_reduced_by_obj_id": others[0].id}
        label["speed_reduced_by_obj_distance"] = others[0].distance
    return translation.Frame(msgspec.convert(label | fields, Measurement), boxes, EgoInfoReader(TOWN).describe(boxes))


def for_comment(shown, scenario="NoScenario"):
    return comment_reasons.reasoned([shown], scenario, translation.boxes(shown))


@pytest.mark.parametrize(
    ("planned", "shift_m", "named"),
    [
        ("AccidentTwoWays", 3.5, "Accident"),
        ("Accident", -3.5, "AccidentTwoWays"),
        ("AccidentTwoWays", 0.0, "AccidentTwoWays"),
        ("InvadingTurn", -3.5, "InvadingTurn"),
    ],
)
def test_a_detour_is_named_after_the_lane_that_it_takes(planned, shift_m, named):
    assert translation.named_by_detour([frame(), frame(shift_m=shift_m)], [planned] * 2) == [named] * 2


def test_a_sidestep_is_a_detour_only_where_the_scenario_asks_for_one():
    sidestep = frame(shift_m=1.0, changed_route=True)
    plain, asked = (translation.measurement(sidestep, name) for name in ("HazardAtSideLane", "InvadingTurn"))
    assert (plain.route == plain.route_original, plain.changed_route) == (True, False)
    assert (asked.route == asked.route_original, asked.changed_route) == (False, True)


def test_the_vehicle_ahead_is_the_nearest_on_the_path():
    road = translation.boxes(frame(ahead("car", 8, 3.5, id=5), ahead("car", 30, id=6), ahead("car", 18)))[-1]
    assert [road[f"affects_ego_{reach}"] for reach in (10, 15, 20, 40)] == [None, None, 7, 7]


def test_lidar_points_stand_for_what_the_camera_shows():
    hidden, near, far = (
        ahead("walker", -5, num_points=90, visibility=0.2),
        ahead("car", 15, visibility=1.0),
        ahead("car", 60, visibility=1.0),
    )
    points = [entry["num_points"] for entry in translation.boxes(frame(hidden, near, far))[1:4]]
    assert points[0] == 0 < points[2] < 15 < points[1]


def test_a_car_that_crosses_is_avoided_and_one_in_the_lane_is_followed():
    crossing, leading = (
        for_comment(frame(ahead("car", 15, yaw_deg=yaw_deg, speed=9.0), cause="vehicle.a", gain_mps=-3))
        for yaw_deg in (90, 0)
    )
    assert (leading.measurement.speed_reduced_by_obj_id, leading.measurement.vehicle_hazard) == (7, None)
    distances = {entry.get("id"): entry.get("distance") for entry in crossing.boxes}
    label = crossing.measurement
    assert (label.vehicle_hazard, label.vehicle_affecting_id) == (True, 7)
    assert distances[7] <= distances[label.speed_reduced_by_obj_id] - 5


@pytest.mark.parametrize(
    ("other", "cause", "words"),
    [
        (ahead("car", 10, 4), "vehicle.a", "beside its path"),
        (ahead("car", -10, 3.5, speed=12.0), "vehicle.a", "behind it"),
        (ahead("static", 10, 4), "static.prop.vendingmachine", "a prop"),
        (ahead("walker", 30, 4), "walker.pedestrian.0001", "over 20 m"),
    ],
)
def test_a_cause_without_words_costs_the_comment_only_while_the_ego_slows(other, cause, words):
    assert words in for_comment(frame(other, cause=cause, gain_mps=-2)).withheld
    speeding_up = for_comment(frame(other, cause=cause, gain_mps=2))
    assert (speeding_up.withheld, speeding_up.measurement.speed_reduced_by_obj_type) == ("", None)


def test_waiting_for_a_gap_shows_the_detour_and_waiting_in_a_queue_does_not():
    standing = {"cause": "vehicle.a", "speed": 0.0, "target_speed": 0.0}
    queued, waiting = frame(ahead("car", 8), **standing), frame(ahead("car", 60, -3.5, 180, speed=15.0), **standing)
    frames = [queued, waiting, waiting, frame(shift_m=-3.5)]
    shown = comment_reasons.with_awaited_detours(frames, ["AccidentTwoWays"] * 4)
    assert [each.measurement.route[-1][1] for each in shown] == [0, -3.5, -3.5, -3.5]
    assert (for_comment(shown[1]).withheld, "over 40 m" in for_comment(waiting).withheld) == ("", True)


def test_a_target_speed_is_no_higher_than_the_ego_gets_within_a_second():
    frames = [frame(speed=speed, target_speed=10.0) for speed in (0.0, 0.1, 0.2, 0.3, 4.0)]
    shown = comment_reasons.with_reached_speeds(frames)
    assert [each.measurement.target_speed for each in shown] == [0.3, 4.0, 4.0, 4.0, 4.0]


def test_the_last_moment_at_a_red_light_gets_no_comment():
    red = ahead("traffic_light", 5, state="Red", affects_ego=True)
    waiting = frame(red, cause="traffic.traffic_light", speed=0.0, target_speed=0.0)
    assert not comment_reasons.reasoned([waiting, waiting], "", []).withheld
    assert "about to turn green" in comment_reasons.reasoned([waiting, frame()], "", []).withheld


def test_a_cone_counts_as_its_construction_site():
    cone = frame(ahead("static", 10), cause="static.prop.constructioncone", gain_mps=-2)
    shown = for_comment(cone, "ConstructionObstacle")
    assert (shown.withheld, shown.measurement.speed_reduced_by_obj_type) == ("", "static.prop.trafficwarning")


def test_a_light_is_a_reason_only_in_its_own_colour():
    def light(state, x=15):
        return ahead("traffic_light", x, state=state, affects_ego=True)

    def is_shown(shown):
        return any(entry["class"] == "traffic_light" for entry in for_comment(shown).boxes)

    assert is_shown(frame(light("Green"), gain_mps=2))
    assert not is_shown(frame(light("Green"), gain_mps=-2))
    assert not is_shown(frame(light("Green", 55), gain_mps=2))
    yellow = frame(light("Yellow"), cause="traffic.traffic_light", gain_mps=-2, light_hazard=True)
    assert for_comment(yellow).measurement.light_hazard is False


def test_a_frame_is_named_after_the_scenario_that_plays_or_was_triggered_last():
    triggers = {"Accident": 20, "ControlLoss": 50, "StaticCutIn": 80}
    outcomes = (
        ScenarioOutcome("Accident", True, 35, 45),
        ScenarioOutcome("ControlLoss", True, 55, 60),
        ScenarioOutcome("StaticCutIn", False),
    )
    record = RouteRecord(
        name="",
        route=Route("Odd", (), scenarios=tuple(Scenario(name, (x, 0, 0), 0, {}) for name, x in triggers.items())),
        attempt=1,
        seed=1,
        collector="routewarden",
        server=ServerFacts("", "", True, ()),
        settings={},
        drive=Drive(frames=100, scenarios=outcomes),
        rig=PRESETS["camera"],
    )
    assert scenario_names.recorded(record, np.arange(100) + 0j) == ["Accident"] * 46 + ["ControlLoss"] * 54
