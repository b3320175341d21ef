"""The expert makes way for an emergency vehicle."""

import numpy as np
from support.expert_scenes import BEACONS, HALF_LENGTH_M, MIDDLE, along, assert_clean, either_side
from support.scripted_world import AMBULANCE, CAR, Actor, stream


@either_side
def test_it_makes_way_for_an_emergency_vehicle_and_returns(rng, side):
    own, other = (MIDDLE, 3 * MIDDLE)[::side]
    limit = rng.uniform(9, 15)

    def chase(ambulance, world):
        """It stays in its lane, and closes up to the ego for as long as that is in the way."""
        ahead = world.ego.centre - ambulance.centre
        room_m = ahead.real - 9 if ahead.real > 0 and abs(ahead.imag) < 2.4 else np.inf
        ambulance.speed = min(world.ego.speed + room_m, limit + 10)

    ambulance = Actor(AMBULANCE, own - rng.uniform(40, 90), speed=limit + 10, lamps=BEACONS, script=chase)
    cars = stream(rng, other, 1, 0.9 * limit, (30, 50), (-100, 100))
    drive = along(19 * limit, [ambulance, *cars], lane=own, lanes=2, limit=limit, speed=0.9 * limit).drive(30)
    assert_clean(drive)
    assert ambulance.centre.real > drive.centre[-1].real + 30
    assert abs(drive.centre[-1].imag - own.imag) < 0.5


def test_it_does_not_make_way_for_a_police_car_that_stands_at_an_accident(rng):
    police = Actor("vehicle.dodge.charger_police_2020", 3 * MIDDLE - rng.uniform(8, 20), hand_brake=True, lamps=BEACONS)
    drive = along(60, [police], lane=3 * MIDDLE, lanes=2, limit=rng.uniform(8, 14), speed=6).drive(10)
    assert np.abs(drive.centre.imag - 3 * MIDDLE.imag).max() < 0.3


def test_it_keeps_its_headway_while_it_finds_no_gap_in_which_to_make_way(rng):
    speed = rng.uniform(5, 8)
    leader = Actor(CAR, MIDDLE + 8 + speed, speed=speed)
    ambulance = Actor(AMBULANCE, MIDDLE - rng.uniform(20, 40), speed=speed, lamps=BEACONS)
    cars = stream(rng, 3 * MIDDLE, 1, speed + rng.uniform(8, 11), (11, 14), (-250, 60))
    drive = along(200, [leader, ambulance, *cars], lanes=2, limit=14, speed=speed).drive(8)
    assert (leader.centre - drive.centre[-1]).real - 2 * HALF_LENGTH_M > speed
