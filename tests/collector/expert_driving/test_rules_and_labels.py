"""The expert stops at lines, and its labels say what it does."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.expert_scenes import HALF_LENGTH_M, MIDDLE, STREET_MOUTH_M, UP, along, assert_clean, on_street, town
from support.scripted_world import CAR, VAN, Actor, ScriptedWorld, signal

from collector.capture.evidence_recorder import EvidenceRecorder
from collector.expert.limits import Limit
from collector.expert.rules import Rules
from collector.navigation.signals import RouteSignals
from routestore.frames.clock import TICK_S


@pytest.mark.parametrize(("speed", "is_moved"), [(2.0, True), (6.0, False)])
def test_a_halt_is_moved_back_from_a_lights_line_only_if_that_takes_no_hard_stop(speed, is_moved):
    light = signal("traffic.traffic_light", on_street(-STREET_MOUTH_M - 3), UP)
    world = ScriptedWorld(town(), (on_street(-50), on_street(25)), [light], limit=10)
    signals = RouteSignals(world.signals, world.course)
    rules, line = Rules(SimpleNamespace(signals=signals, course=world.course)), signals.lights[0].station
    ego = SimpleNamespace(speed=speed, box=SimpleNamespace(half_size=HALF_LENGTH_M + 0j))
    halt = rules.off_stop_lines(SimpleNamespace(station=line - 1, ego=ego), Limit(line + 4, 0.0, 1.0, None))
    assert (halt.station < line + 1) == is_moved


def test_it_stops_for_each_of_two_overlapping_stop_signs(rng, tmp_path):
    first = MIDDLE + rng.uniform(20, 30)
    signs = [
        signal("traffic.stop", place, 1, complex(rng.uniform(0.8, 2), rng.uniform(0.8, 2)))
        for place in (first, first + rng.uniform(0.5, 5))
    ]
    rng.shuffle(signs)
    world = along(45, signs, limit=rng.uniform(8, 14), speed=6)
    scorer = EvidenceRecorder(world, world.roads.map, world.tracker, world.signals, world.course.poses(), tmp_path)
    drive = world.drive(25, scorer.tick)
    scorer.finish()
    assert drive.finished
    assert drive.speed.min() == 0
    assert not scorer.has_fault


def test_the_target_speed_makes_pdm_lites_controller_brake_whenever_the_expert_slows(rng):
    """It slows beside a van, behind a car that brakes and drives on, and for a stop sign."""
    limit, braking, brakes_s = rng.uniform(10, 21), rng.uniform(2, 6), rng.uniform(1, 3)

    def brake_for_a_while(car, world):
        slows = brakes_s < world.time_s < brakes_s + 2
        car.speed = min(max(car.speed + (-braking if slows else 3) * TICK_S, 0), limit)

    leader = Actor(CAR, MIDDLE + 8 + 1.2 * limit, speed=0.9 * limit, script=brake_for_a_while)
    van = Actor(VAN, MIDDLE + 9 * limit + 3j, hand_brake=True)
    sign = signal("traffic.stop", MIDDLE + 13 * limit, 1)
    drive = along(13 * limit + 5, [leader, van, sign], limit=limit, speed=0.9 * limit).drive(40)
    assert_clean(drive)
    slows = drive.acceleration < -1
    targets = np.array([decision.target_speed for decision in drive.decisions[:-1]])
    assert slows.sum() > 50
    assert (drive.speed[:-1] > 1.031 * targets)[slows].all()
