"""The expert holds its line in other vehicles, and with slower steering."""

import numpy as np
import pytest
from support.expert_scenes import JUNCTION, MIDDLE, along, assert_clean, broken_down, on_street, oncoming_cars, town
from support.scripted_world import AMBULANCE, ScriptedWorld, stream

from collector.expert.candidates import Candidate
from collector.expert.limits import BRISK
from simulator.bodies import Dynamics
from simulator.settings import StandinSettings

other_vehicle = pytest.mark.parametrize(
    "vehicle", [AMBULANCE, "vehicle.carlamotors.firetruck", "vehicle.yamaha.yzf"], ids=["van", "lorry", "motorcycle"]
)


@pytest.mark.parametrize("lag_s", [0.0, 0.1, 0.2])
@pytest.mark.parametrize("end", [JUNCTION - MIDDLE - 30, JUNCTION + 3 * MIDDLE + 30], ids=["left", "right"])
def test_it_holds_its_line_in_a_brisk_turn_whatever_the_lag_of_its_steering(monkeypatch, lag_s, end):
    monkeypatch.setattr("support.scripted_world._DYNAMICS", Dynamics(StandinSettings(steering_lag_s=lag_s)))
    monkeypatch.setattr("collector.expert.speed_planner._usual", lambda *_: Candidate(BRISK, 13))
    world = ScriptedWorld(town(), (on_street(-20), end), limit=13)
    drive, course = world.drive(10), world.course
    nearest = np.abs(drive.centre[:, None] - course.points).argmin(axis=1)
    assert drive.finished
    assert np.abs(((drive.centre - course.points[nearest]) / course.headings[nearest]).imag).max() < 0.35


@other_vehicle
def test_another_vehicle_turns_through_a_stream_and_stays_on_its_line(rng, vehicle):
    speed = rng.uniform(8, 12)
    cars = stream(rng, JUNCTION + MIDDLE, 1, speed, (55, 80), (-20 * speed, 0))
    points = on_street(-rng.uniform(20, 35)), JUNCTION - MIDDLE - 40
    world = ScriptedWorld(town(), points, cars, limit=speed, vehicle=vehicle)
    drive = world.drive(35)
    assert_clean(drive, 0.3)
    assert np.abs(drive.centre[:, None] - world.course.points).min(axis=1).max() < 0.8


@other_vehicle
def test_another_vehicle_passes_an_obstacle_after_waiting_behind_it(rng, vehicle):
    cars, _ = oncoming_cars(rng, -MIDDLE)
    world = along(75, [broken_down(MIDDLE + 40), *cars], limit=rng.uniform(8, 14), speed=7, vehicle=vehicle)
    assert_clean(world.drive(35), 0.25)
