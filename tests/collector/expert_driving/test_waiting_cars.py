"""The expert does not overtake those who only wait."""

import numpy as np
import pytest
from support.expert_scenes import STREET_MOUTH_M, UP, assert_clean, on_street, town
from support.scripted_world import CAR, LAMPS, Actor, ScriptedWorld, signal

from routestore.frames.clock import TICK_S


def test_it_closes_up_to_a_car_that_blocks_a_junctions_exit_and_does_not_overtake_it(rng):
    gone_s, waited_s = rng.uniform(6, 10), []

    def leave_once_the_ego_has_waited(car, world):
        if abs(world.ego.centre - car.centre) < 13:
            waited_s.append(TICK_S)
        if sum(waited_s) > gone_s:
            world.remove(car)

    place = on_street(STREET_MOUTH_M + rng.uniform(3, 7)) + rng.uniform(-0.2, 0.2)
    car = Actor(CAR, place, UP, hand_brake=True, lamps=LAMPS.Brake, script=leave_once_the_ego_has_waited)
    points = on_street(-rng.uniform(25, 40)), on_street(30)
    drive = ScriptedWorld(town(), points, [car], limit=rng.uniform(8, 14), speed=6).drive(30)
    assert_clean(drive, 1)
    assert sum(waited_s) > gone_s
    assert np.abs(drive.centre.real - on_street(0).real).max() < 0.3


@pytest.mark.parametrize("off_centre_m", [(0.0, 0.5), (0.65, 0.8)], ids=["in_the_middle", "near_the_edge"])
def test_it_does_not_overtake_a_queue_at_a_red_light(rng, off_centre_m):
    """Every car stands from the start, and all are within their lane."""
    light = signal("traffic.traffic_light", on_street(-STREET_MOUTH_M - 3), UP)
    queue, past_m = [], -STREET_MOUTH_M - 4
    for _ in range(rng.randint(1, 4)):
        queue.append(Actor(CAR, on_street(past_m) + rng.uniform(*off_centre_m), UP, lamps=LAMPS.Brake))
        past_m -= rng.uniform(6.5, 9)
    points = on_street(past_m - 25), on_street(25)
    drive = ScriptedWorld(town(), points, [light, *queue], limit=rng.uniform(8, 14), speed=6).drive(14)
    assert np.abs(drive.centre.real - on_street(0).real).max() < 0.3
    assert drive.speed[-1] == 0
    assert 1 < drive.gaps_m[queue[-1]] < 5


@pytest.mark.parametrize("cause", ["light", "queue"])
def test_it_does_not_overtake_a_motorcycle_that_is_held_up(rng, cause):
    speed, at_m = rng.uniform(1, 3), rng.uniform(25, 35)
    motorcycle = Actor("vehicle.yamaha.yzf", on_street(at_m - 95), UP, speed)
    light = signal("traffic.traffic_light", on_street(-STREET_MOUTH_M - 3), UP)
    other = light if cause == "light" else Actor(CAR, motorcycle.centre + UP * rng.uniform(6, 10), UP, speed)
    drive = ScriptedWorld(town(), (on_street(-90), on_street(25)), [motorcycle, other], limit=12, speed=6).drive(10)
    assert np.abs(drive.centre.real - on_street(0).real).max() < 0.3
    assert drive.blames(motorcycle).any()
