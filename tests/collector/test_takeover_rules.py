"""When the expert takes over, on a made-up straight road or bend."""

from types import SimpleNamespace

import carla
import numpy as np
import pytest

from collector.expert.interface import Decision
from collector.geometry import Box
from collector.takeovers.students import MAX_DISTURBANCE_S, SteeringDisturbances
from collector.takeovers.triggers import STALLED_S, TakeoverRules, deviation_of
from routestore.layout import planned_name, recovery_name

STRAIGHT = np.arange(100.0) + 0j
BEND = np.concatenate([STRAIGHT[:12], 12 + 10j - 10j * np.exp(1j * np.arange(30) / 10)])
THROTTLE = carla.VehicleControl(throttle=0.5)


def scene(speed=8.0, aside_m=0.0, heading_deg=0.0, others=()):
    heading = np.exp(1j * np.radians(heading_deg))
    ego = SimpleNamespace(box=Box(10 + 1j * aside_m, heading, 2.4 + 1j), speed=speed, velocity=speed * heading)
    return SimpleNamespace(ego=ego, station=10.0, speed_limit=13.9, others=others)


def wants(target, brake=0.0):
    return Decision(0.0, 0.0 if brake else 0.4, brake, target, 20 + 0j)


def first_trigger(scenes, decision, control=THROTTLE, line=STRAIGHT):
    rules = TakeoverRules()
    triggers = (rules.check(each, decision, deviation_of(each, decision, line), control) for each in scenes)
    return next(filter(None, triggers), None)


@pytest.mark.parametrize("side", [-1, 1])
def test_it_takes_over_before_the_car_has_left_its_line_but_not_while_it_returns(side):
    assert first_trigger([scene(aside_m=0.5 * side, heading_deg=8 * side)], wants(8)) == "off_line"
    assert first_trigger([scene(aside_m=0.8 * side, heading_deg=-3 * side)], wants(8)) is None


@pytest.mark.parametrize(("line", "inside"), [(BEND, 1), (BEND.conjugate(), -1)])
def test_it_takes_over_sooner_on_the_inside_of_a_tight_bend(line, inside):
    assert first_trigger([scene(4.0, aside_m=0.6 * inside)], wants(4), line=line) == "off_line"
    assert first_trigger([scene(4.0, aside_m=-0.6 * inside)], wants(4), line=line) is None
    assert first_trigger([scene(4.0, aside_m=0.6 * inside)], wants(4)) is None


def test_a_detour_of_the_expert_is_the_line_that_counts():
    detour = Decision(0.0, 0.4, 0.0, 8.0, 20 + 3j, line=STRAIGHT + 3j)
    assert first_trigger([scene(aside_m=3)], detour) is None
    assert first_trigger([scene()], detour) == "off_line"


def test_it_takes_over_from_a_student_that_does_not_brake_in_time():
    steady, slowing = [scene(8.0)] * 3, [scene(8.0), scene(7.8), scene(7.6)]
    assert first_trigger(steady, wants(4.5, brake=0.3)) == "too_fast"
    assert first_trigger(steady, wants(4.5, brake=0.3), carla.VehicleControl(brake=0.3)) is None
    assert first_trigger(slowing, wants(4.5, brake=0.3), carla.VehicleControl()) is None
    assert first_trigger(steady, wants(6.5, brake=0.01)) is None  # there is still time
    assert first_trigger([scene(0.4)] * 2, wants(0, brake=1)) == "too_fast"


def test_gentle_braking_is_urgent_before_a_tight_bend():
    assert first_trigger([scene(9.0)] * 2, wants(7, brake=0.01), line=BEND) == "too_fast"
    assert first_trigger([scene(6.0)] * 2, wants(5.6, brake=0.01), line=BEND) is None


def test_standing_is_a_stall_only_if_the_expert_would_go():
    ticks = round(20 * STALLED_S) + 1
    assert first_trigger([scene(0.0)] * ticks, wants(10)) == "stalled"
    assert first_trigger([scene(0.0)] * ticks, wants(0, brake=1)) is None
    assert first_trigger([scene(0.025 * tick) for tick in range(2 * ticks)], wants(13)) is None


def steering_errors(seed, at):
    student, errors, decision = SteeringDisturbances(seed), [], wants(8)
    student.start()
    for _ in range(200):
        control, trigger = student.drive(at, decision, deviation_of(at, decision, STRAIGHT))
        errors.append(control.steer)
        if trigger:
            break
    return errors


def test_disturbances_follow_their_seed_go_both_ways_and_are_short():
    runs = [steering_errors(seed, scene()) for seed in range(30)]
    assert runs[0] == steering_errors(0, scene())
    assert {np.sign(run[-1]) for run in runs} == {-1, 1}
    assert all(0 < np.count_nonzero(run) <= 20 * MAX_DISTURBANCE_S for run in runs)


def test_no_disturbance_begins_near_oncoming_traffic():
    oncoming = SimpleNamespace(box=Box(50 - 3.5j, -1 + 0j, 2.4 + 1j), velocity=-8 + 0j)
    assert not any(steering_errors(0, scene(others=[oncoming])))


def test_a_recovery_names_its_planned_route():
    planned = "Town00_my_takeover1_Rep0_0123456789abcdef"
    assert planned_name(recovery_name(planned, 12)) == planned_name(planned) == planned
