import math

import pytest
from msgspec.structs import replace

from curation.risk import assess
from curation.risk_settings import RiskSettings
from curation.sources.recording import Actor, Frame
from routestore.errors import InputError
from routewarden.config import load_curation

STRAIGHT = tuple((2.5 + step, 0.0) for step in range(40))
LEFT_TURN = tuple((min(2.5 + step, 10.5), -max(step - 8.0, 0)) for step in range(40))


def car(x, y=0.0, speed=0.0, yaw=0.0, gain=0.0):
    return Actor(round(x), "vehicle", (x, y, 0.0), (2.4, 1.0, 0.8), yaw, speed, gain)


def risks(*actors, rules=None, daytime="day", **fields):
    frame = Frame(**{"index": 0, "speed_mps": 8.0, "path": STRAIGHT, "actors": actors} | fields)
    return assess(frame, (rules or RiskSettings()).in_force(), daytime)


@pytest.mark.parametrize(
    ("actor", "rule"),
    [
        (car(25), "standing_obstacle"),
        (car(25, speed=4, gain=-7), "lead_braking"),
        (car(14, -2.6, speed=5, yaw=0.3), "cut_in"),
        (car(15, 9, speed=7, yaw=-math.pi / 2), "crossing_vehicle"),
        (car(9, speed=3), "near_collision"),
        (Actor(1, "walker", (15, 3, 0), (0.3, 0.3, 0.9), -math.pi / 2, 1.5), "person_in_path"),
    ],
)
def test_a_hazard_names_its_rule_and_its_actor(actor, rule):
    first = risks(actor)[0]
    assert (first.rule, first.actor) == (rule, actor)
    assert first.level >= 0.7
    assert rule.replace("_", " ") in str(first)


@pytest.mark.parametrize(
    ("actors", "fields"),
    [
        ([car(20, speed=8)], {}),
        ([car(20, -3.5, speed=8, yaw=math.pi)], {}),
        ([car(-10)], {}),
        ([Actor(1, "static", (15, 0, 0), (0.75, 0.93, 0.07), 0, 0)], {}),
        ([car(20), car(28), car(36)], {"stop_lines": ((42.0, 0.0),)}),
        ([car(x) for x in range(24, 60, 8)], {}),
        ([car(30)], {"path": LEFT_TURN}),
        ([car(15, 9, speed=7, yaw=-math.pi / 2)], {"signal": "red"}),
    ],
    ids=["following", "oncoming", "behind", "debris", "queue", "queue out of sight", "beyond a turn", "held at red"],
)
def test_ordinary_traffic_triggers_nothing(actors, fields):
    assert all(risk.level < 0.7 for risk in risks(*actors, **fields))


def test_a_vehicle_that_crosses_on_the_egos_green_counts_though_the_ego_has_stopped_for_it():
    runner, scene = car(12, 9, speed=7, yaw=-math.pi / 2), {"speed_mps": 0.0, "junction": True}
    assert risks(runner, signal="green", **scene)[0].rule == "crossing_on_green"
    assert risks(runner, signal="red", **scene) == []


def test_a_turning_car_is_no_crossing_vehicle():
    straight = car(15, 9, speed=7, yaw=-math.pi / 2)
    assert "crossing_vehicle" in {risk.rule for risk in risks(straight)}
    assert "crossing_vehicle" not in {risk.rule for risk in risks(replace(straight, yaw_rate_rps=-0.5))}


@pytest.mark.parametrize(
    ("fields", "rules"),
    [
        ({"speed_mps": 8.0, "acceleration_mps2": -7.0}, ["hard_braking"]),
        ({"speed_mps": 0.2, "acceleration_mps2": -7.0}, []),
        ({"yaw_rate_rps": 0.8}, ["swerve"]),
        ({"yaw_rate_rps": 0.8, "junction": True}, []),
    ],
    ids=["braking at speed", "the last jolt of a stop", "on the open road", "a brisk turn"],
)
def test_the_egos_own_motion(fields, rules):
    assert [risk.rule for risk in risks(**fields)] == rules


@pytest.mark.parametrize(("right_m", "fires"), [(0.5, True), (4.0, False)], ids=["in the lane", "on the sidewalk"])
def test_a_person_at_night_has_to_be_in_the_way(right_m, fires):
    walker = Actor(1, "walker", (15, right_m, 0), (0.3, 0.3, 0.9), 0, 1.5)
    assert ("person_at_night" in {risk.rule for risk in risks(walker, daytime="night")}) == fires


def test_a_lead_that_slows_for_no_light_is_an_early_sign():
    [sign] = risks(car(20, speed=7, gain=-2))
    assert sign.rule == "lead_slowing"
    assert 0.7 * 0.7 <= sign.level < 0.7
    assert risks(car(20, speed=7, gain=-2), stop_lines=((40.0, 0.0),)) == []


def test_a_queue_that_waits_for_nothing_is_an_obstacle():
    assert risks(car(20), car(28), stop_lines=((60.0, 0.0),))[0].actor == car(20)


def test_a_frame_that_says_nothing_has_no_risk():
    assert assess(Frame(index=0), RiskSettings().in_force()) == []


def test_rules_from_a_file_add_replace_and_switch_off(tmp_path):
    (path := tmp_path / "rules.toml").write_text(
        '[[risk.rules]]\nname = "standing_obstacle"\nlevel = 0\n'
        '[[risk.rules]]\nname = "night_junction"\nclasses = ["vehicle"]\nroad = "junction"\ndaytimes = ["night"]\n'
    )
    rules = load_curation(path).risk
    assert [risk.rule for risk in risks(car(25), rules=rules, daytime="night", junction=True)] == ["night_junction"]
    assert risks(car(25), rules=rules, junction=True) == []
    assert risks(car(25), rules=rules, daytime="night", junction=False) == []


@pytest.mark.parametrize(
    ("line", "message"),
    [("max_distanc_m = 3", "max_distanc_m"), ("max_distance_m = 3", "needs `classes`"), ("", "no condition")],
)
def test_a_rule_that_cannot_mean_what_it_says_is_refused(tmp_path, line, message):
    (path := tmp_path / "rules.toml").write_text(f'[[risk.rules]]\nname = "mine"\n{line}\n')
    with pytest.raises(InputError, match=message):
        load_curation(path)
