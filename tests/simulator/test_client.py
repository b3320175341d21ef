"""The unmodified client against the server. Each `drive_*` function runs in a child, since the client can abort."""

import queue
import subprocess
import sys
import time

import carla
import numpy as np
import pytest
from support.standin import standin

EGO = "vehicle.lincoln.mkz_2020"
CHILD = """
import os, runpy, sys
import carla
path, name, port, tests, cache = sys.argv[1:]
sys.path.insert(0, tests)
client = carla.Client("127.0.0.1", int(port))
client.set_timeout(60)
client.set_files_base_folder(cache)
runpy.run_path(path)[name](client, int(port))
os._exit(0)
"""


@pytest.fixture
def drive(request, tmp_path):
    def run(function, port):
        command = [
            sys.executable,
            "-c",
            CHILD,
            __file__,
            function.__name__,
            str(port),
            request.path.parents[1],
            tmp_path,
        ]
        child = subprocess.run(command, capture_output=True, text=True, timeout=180, check=False)
        assert child.returncode == 0, child.stderr

    return run


@pytest.fixture(scope="module")
def port():
    with standin() as port:
        yield port


def fresh_world(client):
    world = client.load_world("Town90")
    world.apply_settings(carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=0.05))
    return world


def spawn(world, type_id, x=0, y=0, z=0, yaw=0, parent=None):
    transform = carla.Transform(carla.Location(x, y, z), carla.Rotation(yaw=yaw))
    return world.spawn_actor(world.get_blueprint_library().find(type_id), transform, parent)


def listen(world, name, parent):
    inbox, sensor = queue.SimpleQueue(), spawn(world, f"sensor.{name}", z=2, parent=parent)
    sensor.listen(inbox.put)
    return sensor, inbox


def drive_episodes(client, port):
    assert client.get_server_version() == client.get_client_version()
    world = fresh_world(client)
    assert world.tick() + 1 == world.tick() == world.get_snapshot().frame
    assert world.get_map().name == "Carla/Maps/Town90"
    assert len(world.get_blueprint_library().filter("static.prop.routewarden_standin")) == 1
    world.set_weather(carla.WeatherParameters.HardRainNoon)
    assert world.get_weather() == carla.WeatherParameters.HardRainNoon
    with pytest.raises(RuntimeError):
        client.load_world("Town00")
    spawn(world, EGO, 140, -108.25, 0.3)
    again = client.reload_world(False)
    assert again.id != world.id
    assert again.get_settings().synchronous_mode
    assert len(again.get_actors().filter("vehicle.*")) == 0
    assert client.generate_opendrive_world(again.get_map().to_opendrive()).get_map().name.endswith("OpenDriveMap")


def drive_sensors(client, port):
    world = fresh_world(client)
    ego = spawn(world, EGO, 140, -108.25, 0.3)
    names = "camera.rgb", "camera.depth", "camera.semantic_segmentation", "lidar.ray_cast", "other.imu", "other.gnss"
    sensors = [listen(world, name, ego) for name in names]
    ego.apply_control(carla.VehicleControl(throttle=1, manual_gear_shift=True, gear=1))
    for _ in range(12):
        frame = world.tick()
        rgb, depth, labels, lidar, imu, gnss = readings = [inbox.get(timeout=60) for _, inbox in sensors]
        assert {reading.frame for reading in readings} == {frame}
    assert rgb.transform.location.distance(ego.get_location()) == pytest.approx(2)
    assert (rgb.width, rgb.height, rgb.fov) == (800, 600, 90)
    assert np.frombuffer(labels.raw_data, np.uint8).reshape(600, 800, 4)[380, 400, 2] == int(
        carla.CityObjectLabel.Roads
    )
    depth.convert(carla.ColorConverter.Depth)
    assert np.frombuffer(depth.raw_data, np.uint8).reshape(600, 800, 4)[[0, 380], 400, 0] == pytest.approx(
        [255, 2.5], abs=1
    )
    assert len(lidar) == sum(lidar.get_point_count(channel) for channel in range(32)) > 100
    assert (imu.accelerometer.x, imu.accelerometer.z, imu.compass) == pytest.approx((7, 9.81, np.pi / 2), abs=0.4)
    assert gnss.longitude == pytest.approx(140 / 111_320, rel=0.02)


def drive_collisions(client, port):
    world = fresh_world(client)
    ego, other = spawn(world, EGO, 140, -108.25), spawn(world, EGO, 146, -108.25)
    _sensor, inbox = listen(world, "other.collision", ego)
    ego.set_target_velocity(carla.Vector3D(8, 0, 0))
    frames = [world.tick() for _ in range(4)]
    event = inbox.get(timeout=60)
    assert (event.actor.id, event.other_actor.id) == (ego.id, other.id)
    assert event.frame in frames
    assert event.normal_impulse.x < -5000
    building = world.get_level_bbs(carla.CityObjectLabel.Buildings)[0]
    before = building.location - building.rotation.get_right_vector() * 12
    ego.set_transform(
        carla.Transform(carla.Location(before.x, before.y), carla.Rotation(yaw=building.rotation.yaw + 90))
    )
    ego.apply_control(carla.VehicleControl(throttle=1, manual_gear_shift=True, gear=1))
    for _ in range(60):
        world.tick()
    while event.other_actor.id:
        event = inbox.get(timeout=60)
    assert event.other_actor.type_id.startswith("static.")


def drive_signals_and_scenery(client, port):
    world = fresh_world(client)
    ego = spawn(world, EGO, 237, -108.25)
    world.tick()
    light = ego.get_traffic_light()
    assert sorted(waypoint.lane_id for waypoint in light.get_stop_waypoints()) == [-2, -1]
    assert len(light.get_group_traffic_lights()) == 4
    assert (light.get_green_time(), light.get_yellow_time(), light.get_red_time()) == (10, 3, 2)
    world.freeze_all_traffic_lights(True)
    light.set_state(carla.TrafficLightState.Yellow)
    world.tick()
    assert light.is_frozen()
    assert ego.get_traffic_light_state() == carla.TrafficLightState.Yellow
    signs = world.get_actors().filter("traffic.stop")
    assert len(signs) == 6
    trigger = signs[0].get_transform().transform(signs[0].trigger_volume.location)
    ego.set_transform(world.get_map().get_waypoint(carla.Location(trigger)).transform)
    world.tick()
    assert (ego.get_traffic_light_state(), ego.is_at_traffic_light()) == (carla.TrafficLightState.Red, False)

    parked = world.get_environment_objects(carla.CityObjectLabel.Car)
    assert len(world.get_level_bbs(carla.CityObjectLabel.Car)) == len(parked) + 1
    above = parked[0].bounding_box.location + carla.Location(z=2)
    hits = world.cast_ray(above, above - carla.Location(z=5))
    assert (hits[0].label, hits[-1].label) == (carla.CityObjectLabel.Car, carla.CityObjectLabel.Sidewalks)
    assert world.ground_projection(carla.Location(140, -108, 3), 10).label == carla.CityObjectLabel.Roads


def drive_traffic(client, port):
    world = fresh_world(client)
    manager = client.get_trafficmanager(port + 3)
    manager.set_synchronous_mode(True)
    manager.set_random_device_seed(1)
    blueprint, command = world.get_blueprint_library().find(EGO), carla.command
    spawns = [
        command.SpawnActor(blueprint, point).then(command.SetAutopilot(command.FutureActor, True, port + 3))
        for point in world.get_map().get_spawn_points()[::7]
    ]
    replies = client.apply_batch_sync([*spawns, spawns[0]])
    assert [bool(reply.error) for reply in replies] == [False] * len(spawns) + [True]
    world.tick()
    cars, town = world.get_actors().filter("vehicle.*"), world.get_map()
    starts = [car.get_location() for car in cars]
    for _ in range(150):
        time.sleep(0.002)  # lets the Traffic Manager's thread get back to its wait, so that it is not woken in vain
        world.tick()
    assert np.median([car.get_location().distance(start) for car, start in zip(cars, starts, strict=True)]) > 20
    offsets = [town.get_waypoint(car.get_location()).transform.location.distance(car.get_location()) for car in cars]
    assert np.median(offsets) < 0.2


@pytest.mark.parametrize(
    "function", [drive_episodes, drive_sensors, drive_collisions, drive_signals_and_scenery, drive_traffic]
)
def test_with_the_real_client(drive, port, function):
    drive(function, port)


def drive_and_leave(client, port):
    spawn(fresh_world(client), EGO, 140, -108.25)


def drive_the_leftovers(client, port):
    world = client.get_world()
    assert world.get_settings().synchronous_mode
    world.tick()
    assert len(world.get_actors().filter(EGO)) == 1


def test_actors_and_settings_outlive_their_client(drive, port):
    drive(drive_and_leave, port)
    drive(drive_the_leftovers, port)


def drive_ue5(client, port):
    assert client.get_server_version() == "0.9.15-dirty"
    assert len(client.get_available_maps()) == 1
    world = client.get_world()
    assert [blueprint.id for blueprint in world.get_blueprint_library().filter("*mkz*")] == ["vehicle.lincoln.mkz"]
    world.set_weather(carla.WeatherParameters.HardRainNoon)
    assert world.get_weather().precipitation == 0


def test_the_ue5_profile_and_a_reported_version(drive):
    with standin(profile="ue5", reported_version="0.9.15-dirty") as port:
        drive(drive_ue5, port)
