"""The lane fields of `boxes`, on maps whose answers are known."""

import math
import random

import carla
import pytest
from support.boxes import box_at, moved
from support.maps import TOWN90
from support.odd_maps import OddMap

from collector.capture.car_lanes import LaneFinder
from collector.capture.colour_names import colour_name
from collector.capture.ego_info import EgoInfoReader

SIDE = (("median", 1.0), ("driving", 3.5), ("driving", 3.5), ("shoulder", 0.3), ("parking", 2.5), ("sidewalk", 2))
RULES = ["RHT", "LHT"] if hasattr(carla.Waypoint, "is_rht") else ["RHT"]


def avenue(rule="RHT"):
    return carla.Map("Odd", OddMap(right=SIDE, left=SIDE, rule=rule).opendrive)


def middle_lane(town, lane_id):
    road = max(town.generate_waypoints(20), key=lambda waypoint: waypoint.s).road_id
    return town.get_waypoint_xodr(road, lane_id, 150)


def described(town, ego, *poses, speed=5.0):
    cars = [box_at("car", pose, ego, speed=speed) for pose in poses]
    return EgoInfoReader(town).describe([box_at("ego_car", ego), *cars]), cars


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize("turn_deg", [0, 180])
def test_lanes_are_counted_to_the_side_that_the_ego_sees_them_on(rule, sign, turn_deg):
    """Turned round, the ego is passing in the oncoming lane."""
    town = avenue(rule)
    ego = moved(middle_lane(town, 2 * sign), turn_deg=turn_deg)
    _, cars = described(town, ego, *(moved(middle_lane(town, lane * sign)) for lane in (-3, -2, 2, 3, 5)))
    assert [abs(car.lane_relative_to_ego) for car in cars] == [2, 1, 0, 1, 2]
    for car in cars:
        assert car.lane_relative_to_ego * car.position[1] >= 0
        assert car.same_direction_as_ego == (abs(car.yaw) < 1)
    assert [car.lane_type_str for car in cars] == ["Driving"] * 4 + ["Parking"]


def test_a_car_at_the_edge_of_its_lane_is_not_on_the_strip_beside_it():
    town = avenue()
    lane = middle_lane(town, -3)
    _, [car] = described(town, moved(lane), moved(lane.next(20)[0], right_m=1.4))
    assert (car.lane_type_str, car.lane_relative_to_ego) == ("Driving", 0)


def test_an_ego_that_is_parked_says_so():
    town = avenue()
    info, [car] = described(town, moved(middle_lane(town, -5)), moved(middle_lane(town, -3)))
    assert (info.lane_type_str, car.lane_relative_to_ego) == ("Parking", -1)


@pytest.mark.parametrize(
    ("ahead_m", "right_m", "turn_deg", "cuts_in"),
    [
        (15, 3.2, -12, True),
        (15, 1.2, -12, True),
        (15, 0.2, -12, False),  # it has arrived
        (15, 3.5, 0, False),
        (15, 1.2, 12, False),  # it leaves
        (-15, 3.2, -12, False),
    ],
)
def test_a_car_cuts_in_while_it_moves_into_the_lane_ahead(ahead_m, right_m, turn_deg, cuts_in):
    town = avenue()
    lane = middle_lane(town, -2)
    [there] = lane.next(ahead_m) if ahead_m > 0 else lane.previous(-ahead_m)
    _, [car] = described(town, moved(lane), moved(there, right_m, turn_deg))
    assert car.vehicle_cuts_in is cuts_in


def test_successors_are_those_that_a_walk_in_small_steps_finds():
    town = carla.Map("Town90", TOWN90)
    junctions = set()
    for start in random.Random(0).sample(town.generate_waypoints(7), 60):
        last = start
        while (ahead := last.next(0.5))[0].road_id == start.road_id:
            last = ahead[0]
        found = LaneFinder(town).successors(start)
        assert set(found.road_ids) == {each.road_id for each in ahead}
        assert found.junction_id == ahead[0].junction_id
        junctions.add(found.junction_id)
    assert len(junctions) > 2


@pytest.mark.parametrize("odd", [OddMap(linked=False), OddMap(pieces=((20, math.tau / 60),) * 3, ring=True)])
def test_the_search_for_successors_ends_at_a_dead_end_and_on_a_ring(odd):
    town = carla.Map("Odd", odd.opendrive)
    start = town.generate_waypoints(20)[1]
    found = LaneFinder(town).successors(start).road_ids
    assert found == ([start.next(21 - start.s if start.lane_id < 0 else start.s + 1)[0].road_id] if odd.ring else [])


def test_a_car_has_the_light_of_its_own_lane_when_near_it():
    town = carla.Map("Town90", TOWN90)
    line = next(
        each
        for each in town.generate_waypoints(1)
        if each.next(1)[0].is_junction and not each.is_junction and each.previous(40)[0].road_id == each.road_id
    )
    ego = moved(line.previous(20)[0])
    cars = [box_at("car", moved(each[0]), ego, speed=0) for each in (line.previous(8), line.previous(40), line.next(9))]
    light = box_at("traffic_light", moved(line), ego, state="Red", affects_ego=True)
    info = EgoInfoReader(town).describe([box_at("ego_car", ego), *cars, light])
    assert [car.traffic_light_state for car in cars] == ["Red", None, None]
    assert (info.traffic_light_state, info.junction_id) == ("Red", -1)
    assert info.next_junction_id == cars[0].next_junction_id == cars[2].junction_id != -1


def test_paints_get_their_everyday_names():
    paints = {
        "blue": (35, 70, 150),
        "dark blue": (0, 12, 58),
        "dark green": (0, 28, 0),
        "red": (170, 35, 35),
        "maroon": (90, 0, 10),
        "orange": (215, 88, 0),
        "yellow": (200, 160, 40),
        "black": (40, 40, 45),
        "gray": (130, 135, 140),
        "white": (255, 255, 255),
    }
    assert [colour_name(rgb) for rgb in paints.values()] == list(paints)
