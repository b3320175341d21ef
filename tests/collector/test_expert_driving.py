"""The built-in expert in closed loop, among actors that never make room for it.

Each test draws its speeds, gaps and offsets from a seed. `EXPERT_SEEDS=50` runs that many of each.
"""

import os
import random
from functools import cache
from types import SimpleNamespace

import carla
import numpy as np
import pytest
from support.maps import TOWN90
from support.odd_maps import OddMap
from support.scripted_world import AMBULANCE, BICYCLE, CAR, LAMPS, VAN, WALKER, Actor, ScriptedWorld, signal, stream

from collector.capture.evidence_recorder import EvidenceRecorder
from collector.expert.candidates import Candidate
from collector.expert.detours import side_of
from collector.expert.limits import BRISK, Limit
from collector.expert.rules import Rules
from collector.navigation.course import RUN_OUT_M
from collector.navigation.planner import Planner
from collector.navigation.roads import LEFT, RIGHT
from collector.navigation.signals import RouteSignals
from routestore.frames.clock import TICK_S
from routestore.routes import Generated, Route
from simulator import doors
from simulator.bodies import Dynamics
from simulator.settings import StandinSettings

SEEDS = int(os.environ.get("EXPERT_SEEDS", "3"))
LANE_M, HALF_LENGTH_M, HALF_WIDTH_M = 3.5, 2.446, 0.918
MIDDLE = LANE_M / 2 * 1j  # of the first lane to the right of the centre line, on a straight road along x
# Town90's junction of a four-lane avenue along x with a street. The ego comes up the street, towards -y.
JUNCTION, UP, STREET_MOUTH_M = 250 - 110j, -1j, 12.0
HAZARD_LAMPS, BEACONS = LAMPS.LeftBlinker | LAMPS.RightBlinker, LAMPS.Special1 | LAMPS.Special2
NEEDS_LEFT_HAND = pytest.mark.skipif(not hasattr(carla.Waypoint, "is_rht"), reason="the client has no left-hand rule")
either_side = pytest.mark.parametrize("side", [LEFT, RIGHT], ids=["left", "right"])
either_rule = pytest.mark.parametrize(
    "kerb", [pytest.param(RIGHT, id="right_hand"), pytest.param(LEFT, id="left_hand", marks=NEEDS_LEFT_HAND)]
)


@pytest.fixture(params=range(SEEDS))
def rng(request):
    return random.Random(request.node.name)


@cache
def straight(lanes=1, kerb=RIGHT):
    """From x = -300 to 700, with this many lanes each way and a parking lane on each side."""
    side = (*[("driving", LANE_M)] * lanes, ("parking", 2.5), ("sidewalk", 2.0))
    rule = "RHT" if kerb == RIGHT else "LHT"
    odd = OddMap(pieces=((50, 0), (900, 0), (50, 0)), right=side, left=side, rule=rule, start=-300 + 0j)
    return Planner(carla.Map("Straight", odd.opendrive))


@cache
def town():
    return Planner(carla.Map("Town90", TOWN90))


def along(length_m, actors, *, lane=MIDDLE, lanes=1, kerb=RIGHT, **options):
    """A route from x = 0 that keeps to its lane."""
    return ScriptedWorld(straight(lanes, kerb), (lane, lane + length_m), actors, **options)


def on_street(past_m):
    """In the ego's lane, this far past the middle of the junction."""
    return JUNCTION + UP * (past_m + MIDDLE)


def broken_down(centre):
    return Actor(CAR, centre, hand_brake=True, lamps=HAZARD_LAMPS)


def assert_clean(drive, gap_m=0.1):
    assert drive.least_gap_m > gap_m
    assert drive.finished


# Streams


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


# Obstacles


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


def oncoming_cars(rng, lane):
    """Too close together to pass between. The last reaches x = 40 after 9 to 13 s, which is also returned."""
    speed, last_s = rng.uniform(7, 14), rng.uniform(9, 13)
    return [Actor(CAR, lane + 40 + speed * s, -1, speed) for s in np.arange(last_s, 0, -2.0)], last_s


@either_rule
def test_it_waits_for_oncoming_traffic_before_it_passes(rng, kerb):
    cars, last_s = oncoming_cars(rng, -kerb * MIDDLE)
    drive = past_obstacle(rng, kerb, cars)
    assert_clean(drive)
    aside_m = kerb * drive.centre.imag
    assert aside_m[drive.time_s < last_s].min() > HALF_WIDTH_M
    assert aside_m.min() < 0.5
    assert drive.blames(cars[0]).any()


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


def test_it_keeps_its_headway_while_it_finds_no_gap_in_which_to_make_way(rng):
    speed = rng.uniform(5, 8)
    leader = Actor(CAR, MIDDLE + 8 + speed, speed=speed)
    ambulance = Actor(AMBULANCE, MIDDLE - rng.uniform(20, 40), speed=speed, lamps=BEACONS)
    cars = stream(rng, 3 * MIDDLE, 1, speed + rng.uniform(8, 11), (11, 14), (-250, 60))
    drive = along(200, [leader, ambulance, *cars], lanes=2, limit=14, speed=speed).drive(8)
    assert (leader.centre - drive.centre[-1]).real - 2 * HALF_LENGTH_M > speed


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


# Other vehicles as the ego

other_vehicle = pytest.mark.parametrize(
    "vehicle", [AMBULANCE, "vehicle.carlamotors.firetruck", "vehicle.yamaha.yzf"], ids=["van", "lorry", "motorcycle"]
)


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


def test_the_next_lane_goes_on_through_a_junction_unless_the_route_turns():
    lane = JUNCTION + 3 * MIDDLE
    for end, expected in ((lane + 40, ["next", "own"]), (on_street(30), ["own", "own"])):
        course = ScriptedWorld(town(), (lane - 90, end), limit=10).course
        middle = float(np.mean(course.junctions()[-1]))
        assert [side_of(course, middle, middle, side).lane for side in (LEFT, RIGHT)] == expected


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


# Cars that only wait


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


# Walkers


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


# Rules and labels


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


# Any route


def test_it_drives_a_random_route_among_random_actors_and_beyond_its_end_without_an_error(rng):
    """The actors go straight on through everything, so only the decisions are judged."""
    planned = town().plan(Route("Town90", (), generated=Generated(rng.randrange(10**6), rng.choice([8, 30, 120]))))
    actors = []
    for _ in range(rng.randint(0, 12)):
        at = rng.randrange(len(planned.points))
        heading = planned.headings[at] * rng.choice([1, 1, -1, 1j, -1j])
        place = planned.points[at] + planned.headings[at] * complex(rng.uniform(-15, 5), rng.uniform(-5, 5))
        type_id = rng.choice([CAR, CAR, VAN, AMBULANCE, BICYCLE, WALKER, "static.prop.trafficwarning"])
        speed = 0 if type_id.startswith("static") else rng.choice([0, 0.2, 2, 9])
        actors.append(Actor(type_id, place, heading, speed, hand_brake=not speed, lamps=rng.choice([0, BEACONS])))
    world = ScriptedWorld(town(), planned.points[[0, planned.end]], actors, limit=rng.uniform(5, 30))
    for decision in world.drive(15, beyond_m=RUN_OUT_M + 1).decisions:
        assert -1 <= decision.steer <= 1
        assert 0 <= decision.throttle <= 1
        assert 0 <= decision.brake <= 1
        assert 0 <= decision.target_speed < 30
