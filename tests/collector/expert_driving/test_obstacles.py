"""The expert passes whatever blocks its lane or reaches into it."""

import numpy as np
import pytest
from support.expert_scenes import (
    HALF_WIDTH_M,
    HAZARD_LAMPS,
    JUNCTION,
    LANE_M,
    MIDDLE,
    along,
    assert_clean,
    broken_down,
    either_rule,
    either_side,
    on_street,
    oncoming_cars,
    town,
)
from support.scripted_world import BICYCLE, CAR, Actor, ScriptedWorld, stream

from collector.expert.detours import side_of
from collector.navigation.roads import LEFT, RIGHT
from routestore.frames.clock import TICK_S
from simulator import doors


@either_side
def test_it_passes_an_obstacle_through_dense_traffic_in_the_next_lane(rng, side):
    own, other = (MIDDLE, 3 * MIDDLE)[::side]
    speed, at_m = rng.uniform(8, 15), rng.uniform(45, 80)
    obstacle = broken_down(own + at_m - 1j * side * rng.uniform(0, 1.1))
    cars = stream(rng, other, 1, speed, (22, 40), (-40 * speed, 120))
    oncoming = stream(rng, -MIDDLE, -1, speed, (15, 25), (-150, 0))
    world = along(at_m + 55, [obstacle, *cars, *oncoming], lane=own, lanes=2, limit=speed + 1, speed=0.8 * speed)
    drive = world.drive(40)
    assert_clean(drive)
    assert drive.centre.imag.min() > HALF_WIDTH_M
    assert abs(drive.centre[-1].imag - own.imag) < 0.5


def past_obstacle(rng, kerb, others):
    """The obstacle is at x = 40, and fills the only lane of the ego's direction."""
    obstacle = broken_down(kerb * (MIDDLE + 1j * rng.uniform(0, 0.6)) + 40)
    return along(70, [obstacle, *others], lane=kerb * MIDDLE, kerb=kerb, limit=rng.uniform(8, 14), speed=7).drive(35)


@either_rule
def test_it_waits_for_oncoming_traffic_before_it_passes(rng, kerb):
    cars, last_s = oncoming_cars(rng, -kerb * MIDDLE)
    drive = past_obstacle(rng, kerb, cars)
    assert_clean(drive)
    aside_m = kerb * drive.centre.imag
    assert aside_m[drive.time_s < last_s].min() > HALF_WIDTH_M
    assert aside_m.min() < 0.5
    assert drive.blames(cars[0]).any()


def test_it_takes_a_gap_of_seven_seconds_in_an_endless_oncoming_flow(rng):
    flow = stream(rng, -MIDDLE + 40, -1, 8.0, (53, 55), (-300, 60))
    assert_clean(along(70, [broken_down(MIDDLE + 40), *flow], limit=8.3, speed=7).drive(22), 0.3)


@either_rule
def test_it_does_not_wait_for_cars_beyond_the_kerb(rng, kerb):
    cars, _ = oncoming_cars(rng, kerb * (MIDDLE + 1j * rng.uniform(3.5, 5)))
    state = rng.getstate()
    drive = past_obstacle(rng, kerb, cars)
    rng.setstate(state)
    alone = past_obstacle(rng, kerb, [])
    assert_clean(drive)
    assert drive.time_s[-1] < alone.time_s[-1] + 0.5
    assert not any(drive.blames(car).any() for car in cars)


@either_rule
def test_it_keeps_its_distance_from_an_obstacle_that_it_passes_in_the_oncoming_lane(rng, kerb):
    assert_clean(past_obstacle(rng, kerb, []), 0.3)


def test_it_passes_an_obstacle_once_the_car_that_stood_beside_it_has_left(rng):
    leaves_s = rng.uniform(5, 9)

    def leave(car, world):
        if world.time_s > leaves_s:
            car.hand_brake, car.lamps, car.speed = False, 0, min(car.speed + 2 * TICK_S, 8)

    beside = Actor(CAR, 3 * MIDDLE + 40 + rng.uniform(-3, 3), hand_brake=True, lamps=HAZARD_LAMPS, script=leave)
    other_way = Actor(CAR, -MIDDLE + 40, -1, hand_brake=True, lamps=HAZARD_LAMPS)
    world = along(70, [broken_down(MIDDLE + 40), beside, other_way], lanes=2, limit=rng.uniform(8, 14), speed=7)
    assert_clean(world.drive(30))


@pytest.mark.parametrize("lanes", [1, 2])
def test_it_overtakes_a_cyclist_with_a_berth(rng, lanes):
    own = (2 * lanes - 1) * MIDDLE
    cyclist = Actor(BICYCLE, own + rng.uniform(25, 45) + 1j * rng.uniform(0.3, 1.3), speed=rng.uniform(1.5, 4))
    drive = along(130, [cyclist], lane=own, lanes=lanes, limit=rng.uniform(9, 14), speed=8).drive(30)
    assert_clean(drive, 0.7)
    assert drive.centre[-1].real > cyclist.centre.real + 10


@either_rule
def test_it_leaves_room_for_the_door_of_a_parked_car(rng, kerb):
    parked = Actor(CAR, rng.uniform(35, 60) + kerb * (MIDDLE + 1j * rng.uniform(2.4, 3.0)), hand_brake=True)
    limit = rng.uniform(8, 14)
    drive = along(75, [parked], lane=kerb * MIDDLE, kerb=kerb, limit=limit, speed=0.9 * limit).drive(15)
    assert_clean(drive, doors.LENGTH_M * np.sin(doors.OPEN_RAD) + doors.HALF_THICKNESS_M)


@either_rule
def test_it_does_not_squeeze_between_an_open_door_and_oncoming_traffic(rng, kerb):
    def open_door(car, world):
        if (car.centre - world.ego.centre).real < max(10, 3 * world.ego.speed):
            car.open_door = -kerb

    cars, last_s = oncoming_cars(rng, -kerb * MIDDLE)
    parked = Actor(CAR, 40 + kerb * (MIDDLE + 1j * rng.uniform(2.0, 2.3)), hand_brake=True, script=open_door)
    drive = along(70, [parked, *cars], lane=kerb * MIDDLE, kerb=kerb, limit=8.3, speed=7).drive(35)
    assert_clean(drive)
    assert drive.gaps_m[parked] > doors.LENGTH_M * np.sin(doors.OPEN_RAD) + doors.HALF_THICKNESS_M + 0.2
    assert drive.time_s[drive.centre.real > 38].min() > last_s
    assert drive.acceleration[drive.speed[:-1] > 2.5].min() > -6


def test_it_lets_a_parked_car_pull_out_that_is_slow_to_get_going(rng):
    limit, late_s, waited = rng.uniform(8, 12), rng.uniform(1.6, 2.2), []

    def pull_out(car, world):
        if waited or (car.centre - world.ego.centre).real < 2.35 * world.ego.speed:
            car.hand_brake, car.throttle = False, 0.75
            waited.append(TICK_S)
        if sum(waited) > late_s:
            car.speed = min(car.speed + 3 * TICK_S, 6.0)
            car.heading = np.exp(-1j * min(0.2 * (car.centre - MIDDLE).imag, 0.5))

    parked = Actor(CAR, MIDDLE + rng.uniform(45, 60) + 3.2j, hand_brake=True, script=pull_out)
    drive = along(90, [parked], limit=limit, speed=0.9 * limit).drive(25)
    assert_clean(drive, 0.5)
    assert drive.blames(parked).any()
    assert parked.centre.real > drive.centre[-1].real


@either_rule
def test_it_leaves_room_for_oncoming_cars_that_are_over_the_line(rng, kerb):
    over_m, limit = rng.uniform(0.4, 1.05), rng.uniform(8, 14)
    lane = kerb * 1j * (over_m - HALF_WIDTH_M)
    cars = stream(rng, lane, -1, rng.uniform(7, 14), (35, 45), (-200, -60))
    drive = along(90, cars, lane=kerb * MIDDLE, kerb=kerb, limit=limit, speed=0.9 * limit).drive(20)
    assert_clean(drive, 0.3)
    assert len(drive.gaps_m) > 1
    assert (kerb * drive.centre.imag).max() < LANE_M


def test_it_returns_to_its_lane_when_a_car_comes_out_just_as_it_begins_to_overtake(rng):
    cyclist, cars = Actor(BICYCLE, MIDDLE + rng.uniform(30, 40), speed=rng.uniform(2, 4)), []

    def come_out(world):
        if not cars and world.ego.centre.imag < MIDDLE.imag - 0.3:
            cars.append(Actor(CAR, -MIDDLE + world.ego.centre.real + rng.uniform(40, 55), -1, 13))
            world.add(cars[0])

    drive = along(130, [cyclist], limit=rng.uniform(9, 14), speed=8).drive(30, come_out)
    assert_clean(drive, 0.5)
    assert cars[0] in drive.gaps_m
    assert drive.acceleration.min() > -6


def test_the_next_lane_goes_on_through_a_junction_unless_the_route_turns():
    lane = JUNCTION + 3 * MIDDLE
    for end, expected in ((lane + 40, ["next", "own"]), (on_street(30), ["own", "own"])):
        course = ScriptedWorld(town(), (lane - 90, end), limit=10).course
        middle = float(np.mean(course.junctions()[-1]))
        assert [side_of(course, middle, middle, side).lane for side in (LEFT, RIGHT)] == expected
