"""A large map's parked cars are read from boxes that include actors, even those that the client does not list yet."""

import random

import carla
import numpy as np
import pytest
from support.maps import write_far_town
from support.standin import standin

from collector.geometry import facing, flat, transform
from collector.world.scenery import Scenery
from routestore.frames.clock import TICK_S


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with standin(maps=write_far_town(tmp_path_factory.mktemp("maps"))) as port:
        client = carla.Client("127.0.0.1", port)
        client.set_timeout(60)
        world = client.load_world("Town12")
        world.apply_settings(carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=TICK_S))
        blueprint = world.get_blueprint_library().find("vehicle.lincoln.mkz_2020")
        blueprint.set_attribute("role_name", "hero")
        world.spawn_actor(blueprint, world.get_map().get_spawn_points()[0])
        world.tick()
        yield world


def test_a_vehicle_spawned_in_a_lane_since_the_last_tick_is_not_a_parked_car(world):
    rng, carla_map = random.Random(0), world.get_map()
    hero, *places = carla_map.get_spawn_points()
    near = [place for place in places if 10 < place.location.distance(hero.location) < 150]
    points, z = np.array([flat(hero.location)]), np.zeros(1)
    before = Scenery(world, carla_map).parked(points, z, 200)
    cars = []
    for place in rng.sample(near, 6):
        heading = facing(place.rotation)
        pose = transform(flat(place.location) + 1j * heading * rng.uniform(0, 1.2), 0.2, heading)
        cars.append(world.spawn_actor(world.get_blueprint_library().find("vehicle.audi.tt"), pose))
    listed = {actor.id for actor in world.get_actors()}
    after = Scenery(world, carla_map).parked(points, z, 200)
    for car in cars:
        car.destroy()
    assert not listed & {car.id for car in cars}
    assert before
    assert after == before


def test_a_vehicle_that_is_parked_off_the_road_since_the_last_tick_is_not_listed_for_good(world):
    world.tick()
    carla_map = world.get_map()
    here = carla_map.get_spawn_points()[0].location
    before = Scenery(world, carla_map).parked_around(here, 200)
    scenery, blueprint = Scenery(world, carla_map), world.get_blueprint_library().find("static.prop.mesh")
    blueprint.set_attribute("mesh_path", "/Game/Parked/SM_LincolnParked.SM_LincolnParked")
    pose = carla_map.get_spawn_points()[0]
    prop = world.spawn_actor(blueprint, transform(flat(here) + 12j * facing(pose.rotation), 0.0, 1))
    scenery.parked_around(here, 200)
    world.tick()
    after = scenery.parked_around(here, 200)
    prop.destroy()
    assert [vehicle.id for vehicle in after] == [vehicle.id for vehicle in before]
