"""The expert joins, crosses and follows streams of traffic."""

import numpy as np
import pytest
from support.expert_scenes import (
    HALF_LENGTH_M,
    JUNCTION,
    LANE_M,
    MIDDLE,
    UP,
    along,
    assert_clean,
    either_rule,
    either_side,
    on_street,
    straight,
    town,
)
from support.scripted_world import CAR, Actor, ScriptedWorld, stream

from routestore.frames.clock import TICK_S


@either_side
def test_it_changes_lane_into_a_stream_that_never_brakes(rng, side):
    speed = rng.uniform(9, 18)
    own, other = (MIDDLE, 3 * MIDDLE)[::side]
    cars = stream(rng, other, 1, speed, (25, 45), (-150, 150))
    points = own, own + 70, other + 110, other + 160
    drive = ScriptedWorld(straight(2), points, cars, limit=speed + 1, speed=speed * rng.uniform(0.8, 1)).drive(35)
    assert_clean(drive)
    assert abs(drive.centre[-1].imag - other.imag) < 0.5


def test_it_does_not_change_lane_into_a_motorcycle_that_brakes_beside_its_nose(rng):
    def hesitate(motorcycle, world):
        ahead = motorcycle.centre - world.ego.centre
        is_crowded = 0 < ahead.real < 4.5 and abs(ahead.imag) < LANE_M - 0.1
        wanted = 0.5 * world.ego.speed + 1 if is_crowded else 9 + np.sin(4 * world.time_s)
        motorcycle.speed += np.clip(wanted - motorcycle.speed, -6 * TICK_S, 4 * TICK_S)

    motorcycle = Actor("vehicle.yamaha.yzf", 3 * MIDDLE - rng.uniform(2, 8), speed=9, script=hesitate)
    points = MIDDLE, MIDDLE + 22, 3 * MIDDLE + 45, 3 * MIDDLE + 70
    assert_clean(ScriptedWorld(straight(2), points, [motorcycle], limit=7.5, speed=7).drive(25), 0.2)


def test_it_turns_from_a_stand_into_a_stream_that_never_brakes(rng):
    speed, lane = rng.uniform(8, 16), JUNCTION + 3 * MIDDLE
    cars = stream(rng, lane, 1, speed, (30, 55), (-40 * speed, 60))
    world = ScriptedWorld(town(), (on_street(-rng.uniform(16, 35)), lane + 55), cars, limit=speed + 1)
    assert_clean(world.drive(35))


def crossing(rng, *, is_teleported):
    speed, heading = rng.uniform(8, 20), rng.choice([1, -1])
    lane = JUNCTION + heading * rng.choice([1, 3]) * MIDDLE
    cars = stream(rng, lane, heading, speed, (25, 55), (-40 * speed, 40), is_teleported=is_teleported)
    points = on_street(-rng.uniform(25, 50)), on_street(25)
    return ScriptedWorld(town(), points, cars, limit=rng.uniform(8, 14), speed=rng.uniform(0, 7)).drive(35)


def test_it_crosses_a_stream_that_never_brakes(rng):
    assert_clean(crossing(rng, is_teleported=False))


def test_it_crosses_a_stream_that_hybrid_physics_teleports(rng):
    assert_clean(crossing(rng, is_teleported=True))


def test_it_follows_a_teleported_car_at_that_cars_speed(rng):
    speed = rng.uniform(6, 14)
    leader = Actor(CAR, MIDDLE + rng.uniform(50, 60), speed=speed, is_teleported=True)  # physics ends at 50 m
    drive = along(400, [leader], limit=speed + 6, speed=speed + 5).drive(14)
    assert drive.speed.min() > speed - 1
    assert drive.speed[-1] == pytest.approx(speed, abs=1)
    assert 0.8 * speed < (leader.centre - drive.centre[-1]).real - 2 * HALF_LENGTH_M < 2 * speed + 3


@either_rule
def test_it_leaves_a_parking_space_into_traffic(rng, kerb):
    space, speed = kerb * (MIDDLE + 1j * rng.uniform(2.8, 3.2)), rng.uniform(6, 11)
    parked = [Actor(CAR, space + ahead * rng.uniform(8.5, 11), hand_brake=True) for ahead in (1, -1)]
    cars = stream(rng, kerb * MIDDLE, 1, speed, (30, 55), (-35 * speed, 30))
    drive = along(45, [*parked, *cars], lane=kerb * MIDDLE, kerb=kerb, limit=speed + 2, start=space).drive(35)
    assert_clean(drive)
    assert (kerb * drive.centre.imag).min() > 0.5


def test_it_leaves_a_parking_space_that_lies_before_the_start_of_its_route(rng):
    space = MIDDLE - rng.uniform(2, 4) + 1j * rng.uniform(2.8, 3.2)
    drive = along(40, [], limit=10, start=space).drive(15)
    assert drive.finished
    assert drive.centre.imag.min() > 0.5


def test_it_gives_way_to_ordinary_traffic_before_the_junction_and_not_inside_it(rng):
    def vary_speed(car, world):
        car.speed = 7 + np.sin(3 * world.time_s + car.id)

    cars = stream(rng, JUNCTION - MIDDLE, -1, 7, (11, 13), (-60, 0), script=vary_speed)
    world = ScriptedWorld(town(), (on_street(-rng.uniform(28, 35)), on_street(25)), cars, limit=9, speed=5)
    drive = world.drive(25)
    assert_clean(drive, 0.5)
    waits = drive.speed < 0.1
    assert waits.any()
    entry = world.course.points[world.course.junctions()[0][0]]
    assert ((drive.centre[waits] - entry) / UP).real.max() < -HALF_LENGTH_M + 0.5
