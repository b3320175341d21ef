"""The expert minds walkers, and the places that could hide one."""

import numpy as np
import pytest
from support.expert_scenes import HALF_WIDTH_M, MIDDLE, along, assert_clean, either_side
from support.scripted_world import VAN, WALKER, Actor

from collector.navigation.roads import LEFT, RIGHT
from routestore.frames.clock import TICK_S


def parked_van(rng):
    return Actor(VAN, MIDDLE + 60 + 1j * rng.uniform(2.9, 3.4), hand_brake=True)


def test_it_does_not_react_to_a_walker_who_is_still_hidden(rng):
    """The walker makes for the road, and is taken away before leaving the van's shadow."""
    van = parked_van(rng)
    limit, from_m = rng.uniform(11, 16), rng.uniform(25, 35)

    def dash(walker, world):
        walker.speed = 2.0 * ((walker.centre - world.ego.centre).real < from_m)
        if walker.centre.imag < van.centre.imag - 0.4:
            world.remove(walker)

    walker = Actor(WALKER, van.centre + van.half_size.real + 0.5 + 0.7j, -1j, script=dash)
    with_walker, without = (
        along(70, actors, limit=limit, speed=0.9 * limit).drive(15) for actors in ([van, walker], [van])
    )
    assert walker.speed > 0
    assert with_walker.speed.tolist() == without.speed.tolist()


def test_it_slows_beside_a_van_that_could_hide_someone(rng):
    van = parked_van(rng)
    limit = rng.uniform(14, 18)
    drive = along(100, [van], limit=limit, speed=0.9 * limit).drive(15)
    assert_clean(drive, 1)
    beside = np.abs(drive.centre.real - van.centre.real + 5) < 3
    assert drive.speed[beside].max() < 11.5
    assert drive.blames(van).any()
    assert drive.speed[-1] > 0.9 * limit


def test_it_slows_beside_a_van_that_stands_in_the_next_lane(rng):
    van, limit = Actor(VAN, 3 * MIDDLE + rng.uniform(60, 80), hand_brake=True), rng.uniform(14, 18)
    drive = along(van.centre.real + 5, [van], lanes=2, limit=limit, speed=0.9 * limit).drive(15)
    assert_clean(drive, 1)
    assert drive.speed[np.abs(drive.centre.real - van.centre.real + 5) < 3].max() < 11.5


def test_it_stops_for_a_walker_who_steps_out_from_behind_a_van(rng):
    """The walker sets off when the ego is two seconds away, and stays in the lane until the ego has stood a second."""
    van, limit = parked_van(rng), rng.uniform(8, 18)
    pace, warning_s, stood_s = rng.uniform(1.5, 2.0), rng.uniform(2.1, 2.6), []

    def step_out(walker, world):
        if world.ego.speed == 0:
            stood_s.append(TICK_S)
        if walker.centre.imag < MIDDLE.imag:
            walker.speed = pace * (sum(stood_s) > 1)
        elif (walker.centre - world.ego.centre).real < max(warning_s * world.ego.speed, 6):
            walker.speed = pace

    walker = Actor(WALKER, van.centre + van.half_size.real + rng.uniform(0.4, 0.7), -1j, script=step_out)
    drive = along(75, [van, walker], limit=limit, speed=0.9 * limit).drive(25)
    assert_clean(drive, 0.5)
    assert drive.speed[drive.blames(walker)].min() == 0


@pytest.mark.parametrize("spare_s", [(0.2, 1.9), (1.9, 2.7)], ids=["just_before", "well_before"])
def test_it_never_speeds_up_to_pass_in_front_of_a_walker(rng, spare_s):
    """At its cruising speed the ego would pass `spare_s` before the walker reaches its lane."""
    limit, pace, arrives_s = rng.uniform(7, 14), rng.uniform(1.2, 2.2), rng.uniform(3, 5)
    cruising, side = 0.95 * limit, rng.choice([LEFT, RIGHT])
    aside_m = HALF_WIDTH_M + pace * (arrives_s + rng.uniform(*spare_s))
    walker = Actor(WALKER, MIDDLE + cruising * arrives_s + 1j * side * aside_m, -1j * side, pace)
    drive = along(cruising * arrives_s + 12, [walker], limit=limit, speed=cruising).drive(20)
    assert_clean(drive, 0.6)
    assert drive.speed.max() < cruising + 0.3


@either_side
def test_it_does_not_slow_for_people_who_weave_along_the_pavement(rng, side):
    def weave(walker, world):
        walker.heading = side * np.exp(0.45j * np.sin(3 * world.time_s + walker.id))

    walkers = [Actor(WALKER, MIDDLE + at_m + 2.6j, side, rng.uniform(0.9, 1.6), script=weave) for at_m in (25, 45, 60)]
    limit = rng.uniform(8, 14)
    drive = along(75, walkers, limit=limit, speed=0.95 * limit).drive(12)
    assert_clean(drive, 0.8)
    assert drive.speed.min() > 0.9 * limit
