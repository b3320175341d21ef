"""Motion, collisions and signals. In Town90, the avenue runs east along y = -110, with lanes at -108.25 and -104.75."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from shapely import Polygon

from simulator import bodies
from simulator.errors import RefusedError
from simulator.geometry import compose, footprints, pairs, penetration, rotation
from simulator.signals import LIGHT
from simulator.wire import GREEN, RED, YELLOW, Label

FIELD = (1000, 1000, 0, 0, 0, 0)
AVENUE = (140, -108.25, 0, 0, 0, 0)


def speed_after(stage, seconds, start=0.0, **controls):
    car = stage.put(FIELD)
    stage.set(car, bodies.SPEED, start)
    for name, value in controls.items():
        stage.set(car, getattr(bodies, name.upper()), value)
    stage.run(seconds)
    return stage.get(car, bodies.SPEED)


@pytest.mark.parametrize(("seconds", "speed"), [(1, 6.7), (2, 11.8), (5, 22.3)])
def test_full_throttle_matches_the_fitted_model(stage, seconds, speed):
    assert speed_after(stage, seconds, throttle=1) == pytest.approx(speed, abs=0.15)


@pytest.mark.parametrize(("speed", "distance"), [(10, 4.1), (20, 24.5)])
def test_stopping_distance(stage, speed, distance):
    assert speed_after(stage, 4, speed, brake=1) == 0
    assert stage.bodies.table[bodies.X, 0] - FIELD[0] == pytest.approx(distance, abs=0.3)


@pytest.mark.parametrize(("steer", "radius"), [(0.1, 36.0), (0.5, 7.3), (-1, -3.7)])
def test_turning_radius(stage, steer, radius):
    speed = speed_after(stage, 1, throttle=0.7, steer=steer)
    assert speed / stage.bodies.table[bodies.SPIN_Z, 0] == pytest.approx(radius, abs=0.06)


def test_reverse_and_hand_brake(new_stage):
    assert speed_after(new_stage(), 1, throttle=0.7, reverse=1) < -2
    assert speed_after(new_stage(), 1, throttle=1, hand_brake=1) == 0


@pytest.mark.parametrize(
    ("factor", "controls"), [("power", {"throttle": 1}), ("braking", {"brake": 1}), ("coasting", {})]
)
def test_a_factor_scales_its_acceleration(new_stage, factor, controls):
    plain, weak = (speed_after(new_stage(**{factor: k}), 0.05, 15, **controls) - 15 for k in (1, 0.7))
    assert weak == pytest.approx(0.7 * plain)


def test_steering_gain_and_lag(new_stage):
    def spin(**settings):
        stage = new_stage(**settings)
        speed_after(stage, 0.2, steer=0.1, held_speed=5)
        return stage.bodies.table[bodies.SPIN_Z, 0]

    assert spin(steering_gain=1.3) / spin() == pytest.approx(1.3, abs=0.01)
    assert spin(steering_lag_s=0.2) / spin() == pytest.approx(1 - 1 / math.e, abs=0.01)


def test_controls_that_are_not_numbers_do_not_spread(stage):
    assert speed_after(stage, 1, throttle=math.nan, steer=math.nan, brake=math.nan) == 0
    assert np.isfinite(stage.bodies.table[: bodies.THROTTLE]).all()


@pytest.mark.parametrize(("height", "struck"), [(0.5, []), (2.0, [Label.ROAD])])
def test_a_vehicle_drops_and_only_a_hard_landing_is_a_collision(stage, height, struck):
    car = stage.ego((*AVENUE[:2], height, 0, 0, 0))
    stage.run(0.1)
    assert 0 < stage.get(car, bodies.Z) < height
    assert [contact.label for contact in stage.run(1)] == struck
    assert stage.get(car, bodies.Z) == pytest.approx(0)


def test_what_is_parked_underground_stays_and_touches_nothing(stage):
    below = stage.put((*AVENUE[:2], -50, 0, 0, 0))
    stage.ego(AVENUE)
    assert stage.run(1) == []
    assert stage.get(below, bodies.Z) == -50


def test_a_crash_keeps_momentum_and_reports_opposite_impulses(stage):
    first, second = stage.put(FIELD), stage.put((1005, 1000, 0, 0, 0, 0))
    stage.set(first, bodies.SPEED, 10)
    one, other = stage.run(0.05)
    speed = stage.get(second, bodies.SPEED)
    assert stage.get(first, bodies.SPEED) == pytest.approx(speed) == pytest.approx(4.9, abs=0.1)
    assert (one.actor_id, one.other_id, other.actor_id) == (first.id, second.id, second.id)
    assert other.impulse[0] == -one.impulse[0] == pytest.approx(1696 * speed)


def test_scenery_stops_a_car(stage):
    solids, labels = stage.town.scenery.solids_near(complex(*AVENUE[:2]), 50)
    x, y, _, _, half_y, _, _ = solids[(labels == Label.BUILDING) & (abs(solids[:, 6]) < 0.01)][0]
    car = stage.ego((x, y + half_y + 5, 0, 0, -90, 0))
    stage.set(car, bodies.THROTTLE, 0.7)
    contacts = stage.run(6)
    assert contacts[0].other_id == 0
    assert contacts[0].impulse[1] > 2000
    assert stage.get(car, bodies.Y) > y + half_y


def test_a_walker_walks_and_is_hit_but_debris_is_driven_over(stage):
    walker = stage.put((1008, 999, 1, 0, 0, 0), "walker.pedestrian.0001")
    stage.put((1003.5, 1000, 0, 0, 0, 0), "static.prop.dirtdebris01")
    stage.bodies.table[bodies.WALK_X : bodies.SPEED, 0] = 0, 1, 0, 2
    car = stage.put(FIELD)
    stage.set(car, bodies.HELD_SPEED, 5)
    assert {contact.other_id for contact in stage.run(1.3) if contact.actor_id == car.id} == {walker.id}
    assert stage.pose(walker)[2:5] == pytest.approx((0.93, 0, 90))


def test_no_vehicle_spawns_inside_another_or_in_a_building(stage):
    stage.put(AVENUE)
    solids, labels = stage.town.scenery.solids_near(0j, 200)
    building = solids[labels == Label.BUILDING][0]
    for pose in AVENUE, (*building[:2], 0.3, 0, 0, 0):
        with pytest.raises(RefusedError, match="collision at spawn"):
            stage.put(pose)


def test_lights_take_turns(stage):
    cycle = next(cycle for cycle in stage.signals.cycles if len(cycle.sets) == 3)
    seen = []
    for wait in (5, 6.5, 2.5, 6, 15, 15):
        stage.run(wait)
        seen.append([stage.signals.phases[together[0]] for together in cycle.sets])
    assert seen == [
        [GREEN, RED, RED], [YELLOW, RED, RED], [RED, RED, RED], [RED, GREEN, RED], [RED, RED, GREEN], [GREEN, RED, RED],
    ]  # fmt: skip


def test_a_vehicle_learns_of_limits_and_lights_as_it_passes(stage):
    car = stage.put((130, *AVENUE[1:]))
    stage.set(car, bodies.HELD_SPEED, 10)
    assert stage.get(car, bodies.LIMIT_KMH) == 30
    at_light = []
    for _ in range(240):
        stage.run(0.05)
        if stage.get(car, bodies.LIGHT) >= 0:
            assert stage.town.signs[int(stage.get(car, bodies.LIGHT))].type_id == LIGHT
            at_light.append(stage.get(car, bodies.X))
    assert stage.get(car, bodies.LIMIT_KMH) == 50
    assert (at_light[0], at_light[-1]) == pytest.approx((234.5, 242), abs=1)  # the junction begins at 241.5
    assert np.diff(at_light).max() < 0.6


@pytest.mark.parametrize("town", ["Town04"], indirect=True)
def test_vehicles_stay_on_their_level_of_an_overpass(stage):
    points = stage.town.roads.spawn_points[::4]
    cars = [stage.put((*at, *turn)) for at, turn in points]
    assert stage.run(1) == []
    heights = np.array([stage.get(car, bodies.Z) for car in cars])
    assert heights.max() > 10
    assert heights == pytest.approx([at[2] - 0.3 for at, _ in points], abs=0.1)


BOXES = st.tuples(*[st.floats(-4, 4)] * 2, st.just(0), *[st.floats(0.1, 3)] * 3, st.floats(-4, 4))


@given(BOXES, BOXES)
def test_penetration_is_the_move_that_parts_two_boxes(a, b):
    def shared_area(move):
        first, second = footprints(np.array([a, b]))
        return Polygon(pairs(first + move)).intersection(Polygon(pairs(second))).area

    push = penetration(a, b)
    assert shared_area(push * 1.000001) < 1e-6
    assert abs(push) < 0.01 or shared_area(push * 0.9) > 0


@given(*[st.tuples(*[st.floats(-80, 80)] * 6)] * 2)
def test_poses_compose_as_their_matrices_do(parent, relative):
    pose = compose(parent, relative)
    assert rotation(pose) == pytest.approx(rotation(parent) @ rotation(relative), abs=1e-5)
    assert pose[:3] == pytest.approx(rotation(parent) @ relative[:3] + parent[:3], abs=1e-6)
