"""The collector against a real server's habits, which the stand-in has. Each `on_*` function runs in a child."""

import os
import random
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import carla
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.maps import write_far_town
from support.standin import standin
from support.straight_roads import opendrive, road

from collector.capture.boxes import of as boxes_of
from collector.capture.rig import RigRecorder
from collector.capture.surroundings import SurroundingsReader
from collector.external import checkout
from collector.geometry import flat
from collector.navigation.signals import RouteSignals
from collector.scenarios import paths, registry
from collector.scenarios.actors import StagedActor
from collector.scenarios.junctions import Junction
from collector.scenarios.layout import RoadLayout
from collector.scenarios.lights import LightPlan
from collector.scenarios.manager import ScenarioManager
from collector.scenarios.movers import USUAL_MPS2, Mover
from collector.scenarios.spawner import Spawner
from collector.settings import CollectorSettings, TrafficSettings
from collector.traffic.background import BackgroundTraffic
from collector.traffic.light_timing import CrossGreenShortener
from collector.traffic.orders import Orders
from collector.world import client_cache
from collector.world.actor_boxes import ActorBoxes
from collector.world.actors import ActorTracker
from collector.world.camera_view import CameraView, cones_of
from collector.world.moving_off import WalkerSpeed
from collector.world.scene import SceneBuilder
from routestore.frames import decoding, presets
from routestore.frames.rig import Rig, RigImu, RigRadar
from routestore.routes import Generated, Route, Scenario
from simulator.blueprints import WRONG_HALF_SIZES

CHILD = """
import os, runpy, sys
import carla
path, name, port, town, tests = sys.argv[1:]
sys.path.insert(0, tests)
client = carla.Client("127.0.0.1", int(port))
client.set_timeout(60)
from collector.world.town import Town
module = runpy.run_path(path)
module[name](Town(client, int(port) + 5, town))
os._exit(0)
"""


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    maps = write_far_town(tmp_path_factory.mktemp("maps"))
    (maps / "Town13.xodr").write_text(opendrive([road(50), road(1000), road(50)]))
    with standin(maps=maps) as port:
        yield port


def in_child(function, port, town, folder):
    command = [sys.executable, "-c", CHILD, __file__, function.__name__, str(port), town, Path(__file__).parents[1]]
    env = os.environ | {"HOME": str(folder)}
    child = subprocess.run(command, capture_output=True, text=True, timeout=180, check=False, cwd=folder, env=env)
    assert child.returncode == 0, child.stderr


def with_ego(town):
    """A course that passes a light, and the ego at rest on its start."""
    courses = (town.planner.plan(Route(town.name, (), generated=Generated(seed, 130))) for seed in range(100))
    course = next(course for course in courses if RouteSignals(town.signals, course).lights)
    ego = town.spawn_ego(course)
    town.settle(ego, lambda: None)
    return course, ego


def view_of(town):
    return CameraView(town.world, cones_of(presets.CAMERA))


def scenes_of(town, course, ego):
    return SceneBuilder(ActorTracker(town.world, ego), course, town.speed_limits.along(course))


def move(town, actor, by):
    pose = actor.get_transform()
    pose.location += carla.Location(by.real, by.imag)
    town.ticker.advance([carla.command.ApplyTransform(actor.id, pose)])


def on_landing(town):
    _, ego = with_ego(town)
    assert ego.get_location().z == pytest.approx(0, abs=0.01)
    blueprint = town.library.find("vehicle.audi.tt")
    blueprint.set_attribute("role_name", "hero")
    low = town.spawn(blueprint, 0j, 0.0, 1)
    town.ticker.advance()
    assert low.get_location().z < -1


def on_scenery(town):
    course, ego = with_ego(town)
    assert not town.world.get_environment_objects(carla.CityObjectLabel.Any)
    moving = town.spawn(town.cars[0], course.points.item(20), 0.0, course.headings.item(20))
    town.ticker.advance()
    parked = town.scenery.parked(course.points, course.z, 100)
    assert parked
    for actor in (ego, moving):
        assert all(abs(box.centre - flat(actor.get_location())) > 1 for box in parked)
    wall = min(
        town.world.get_level_bbs(carla.CityObjectLabel.Buildings),
        key=lambda box: box.location.distance(ego.get_location()),
    )
    assert not town.world.cast_ray(wall.location + carla.Location(x=-20), wall.location)
    through = flat(wall.location) + np.arange(-16.0, 0)
    assert town.scenery.struck(through, np.ones(16, complex), np.zeros(16), 2.4 + 1j)


def on_dormant_lights(town):
    course, ego = with_ego(town)
    signals = RouteSignals(town.signals, course)
    group = signals.lights[0].actor.get_group_traffic_lights()
    waits = CrossGreenShortener(signals, 4.0)

    def greens_after(*moves):
        for by in moves:
            move(town, ego, by)
            waits.follow(flat(ego.get_location()))
        town.ticker.advance()
        return {light.get_green_time() for light in group}

    assert greens_after(1000) == {10}
    assert group[0].is_dormant
    assert not group[0].get_group_traffic_lights()
    assert greens_after(-1000) == {4, 10}
    greens_after(*[100] * 10)
    waits.finish()
    assert greens_after() == {10}


def on_boxes(town):
    course, ego = with_ego(town)
    far = town.spawn(town.library.find("vehicle.audi.tt"), course.points.item(0) + 1000, 0.0, 1)
    two_wheelers = [
        each for each in town.library.filter("vehicle.*") if each.get_attribute("number_of_wheels").as_int() == 2
    ]
    for number, blueprint in enumerate(two_wheelers, 1):
        town.spawn(blueprint, course.points.item(8 * number), 0.0, 1)
    snapshot, boxes = town.ticker.advance(), ActorBoxes()
    assert far.is_dormant
    assert boxes.of(far) is None
    move(town, far, -900)
    assert boxes.of(far).extent == pytest.approx((2.09, 1.0, 0.69))
    reader = SurroundingsReader(ActorTracker(town.world, ego), town.signals)
    bodies = [seen.body for seen in reader.read(snapshot, set()).others]
    assert len(bodies) == len(two_wheelers) > 0
    assert {body.label.type_id for body in bodies if body.label.extent_estimated} == set(WRONG_HALF_SIZES)
    for body in bodies:
        assert all(0.25 < half < 1.3 for half in body.extent)


def on_far_causes(town):
    course, ego = with_ego(town)
    car, other = (town.spawn(town.cars[0], course.points.item(0) + away, 0.0, 1) for away in (90, -90))
    lights = town.world.get_actors().filter("traffic.traffic_light")
    light = max(lights, key=lambda each: each.get_location().distance(ego.get_location()))
    snapshot = town.ticker.advance()
    reader = SurroundingsReader(ActorTracker(town.world, ego), town.signals)

    def distances(causes):
        return {box.id: box.distance for box in boxes_of(reader.read(snapshot, set(), causes))}

    near, with_causes = distances(set()), distances({car.id, light.id, other.id + 1000})
    assert with_causes.keys() - near.keys() == {car.id, light.id}
    assert with_causes[car.id] == pytest.approx(90, abs=0.1)
    assert with_causes[light.id] > 114


def on_parked_cars(town):
    course, ego = with_ego(town)
    reader = SurroundingsReader(ActorTracker(town.world, ego), town.signals, town.scenery)
    parked = town.scenery.parked(course.points, course.z, 30)[0]
    move(town, ego, parked.centre + 20 * parked.heading - flat(ego.get_location()))
    labels = [box for box in boxes_of(reader.read(town.ticker.advance(), set())) if box.role_name == "map"]
    assert len({box.id for box in labels}) == len(labels) > 0
    for box in labels:
        assert (box.kind, box.base_type, box.speed, box.id < 0) == ("static", "car", 0, True)
        assert box.extent == pytest.approx((2.2, 0.9, 0.72), abs=0.03)
        place = carla.Location(*(row[3] for row in box.matrix[:3]))
        hit = town.world.project_point(place + carla.Location(z=2), carla.Vector3D(z=-1), 5)
        assert (hit.label, hit.location.z - place.z) == (carla.CityObjectLabel.Car, pytest.approx(1.44, abs=0.1))


def traffic_of(town, course, vehicles):
    return BackgroundTraffic(
        town, course, TrafficSettings(vehicles=vehicles), view_of(town), Orders(), random.Random(0)
    )


def on_traffic(town):
    course, ego = with_ego(town)
    traffic, scenes = traffic_of(town, course, 8), scenes_of(town, course, ego)
    traffic.spawn()
    snapshot = town.ticker.advance()
    for _ in range(30):
        snapshot = town.ticker.advance(traffic.tick(scenes.build(snapshot)))
    assert np.median([snapshot.find(car).get_velocity().length() for car in traffic.vehicle_ids]) > 1


def on_distant_traffic(town):
    """A vehicle goes before it is far enough to be dormant, and one that is dormant already is not driven."""
    course, ego = with_ego(town)
    car = town.spawn(town.cars[0], course.points.item(20), 0.0, course.headings.item(20))
    traffic, scenes = traffic_of(town, course, 8), scenes_of(town, course, ego)
    traffic.spawn()
    first = set(traffic.vehicle_ids)
    move(town, ego, 600j * course.headings.item(0))
    for _ in range(10):
        town.ticker.advance(traffic.tick(scenes.build(town.ticker.snapshot)))
    assert first
    assert first.isdisjoint(traffic.ids)
    move(town, ego, 400j * course.headings.item(0))
    assert car.is_dormant
    traffic.adopt(car)
    assert (car.id in traffic.ids, car.id in traffic.vehicle_ids) == (True, False)


def on_staged_cars(town):
    """One is moved by its scenario, and one is handed to the traffic. Neither waits for its gearbox."""
    course, ego = with_ego(town)
    layout, scenes = RoadLayout(course, town.planner.roads, None), scenes_of(town, course, ego)
    spawner = Spawner(town, view_of(town), random.Random(0), headlights=False)
    moved, handed = (StagedActor(("car",), layout.place(station)) for station in (8, 30))
    traffic = traffic_of(town, course, 0)

    def speed_after(ticks, staged):
        for _ in range(ticks):
            town.ticker.advance(spawner.tick(scenes.build(town.ticker.snapshot)))
        return staged.actor.get_velocity().length()

    for staged in (moved, handed):
        assert spawner.spawn(staged)
    speed_after(15, moved)
    moved.mover = Mover(paths.Path.straight(moved.place, 30, 30), 10.0, blind_to="everyone")
    assert speed_after(20, moved) == pytest.approx(USUAL_MPS2, abs=0.3)
    traffic.adopt(handed.actor)
    assert speed_after(20, handed) > 1


def on_held_lights(town):
    course, ego = with_ego(town)
    layout = RoadLayout(course, town.planner.roads, RouteSignals(town.signals, course))
    junction = next(each for each in (Junction(layout, *ends) for ends in layout.junctions) if each.has_light)
    group = junction.light.get_group_traffic_lights()
    plan = LightPlan(junction, ego_green=False, green_for=())
    for by, station in ((1000, -1000), (-1000, 0)):
        move(town, ego, by)
        plan.update(station, None)
    town.ticker.advance()
    assert all(light.state == carla.TrafficLightState.Red and light.get_red_time() > 1000 for light in group)


def on_a_distant_scenario(town):
    course = town.planner.plan(Route(town.name, (), ((60.0, 1.75, 0.0), (950.0, 1.75, 0.0))))
    ego = town.spawn_ego(course)
    town.settle(ego, lambda: None)
    layout, scenes = (
        RoadLayout(course, town.planner.roads, RouteSignals(town.signals, course)),
        scenes_of(town, course, ego),
    )
    given = [Scenario("AccidentTwoWays", (760.0, 1.75, 0.0), 0.0, {"distance": {"value": "50"}})]
    scenarios = ScenarioManager(town, layout, registry.load(""), given, view_of(town), Orders(), random.Random(0))
    scenarios.open(ego, lambda _: None)
    for _ in range(135):
        move(town, ego, 5)
        assert not any(actor.is_dormant for actor in town.world.get_actors(scenarios.ids))
        scenarios.tick(scenes.build(town.ticker.snapshot), Mock())
    assert scenarios.ids


def on_moving_origin(town):
    """The origin is at (4000, -4000), and moves when the ego is 2 km from it."""
    _, ego = with_ego(town)
    ego.enable_constant_velocity(carla.Vector3D(10, 0, 0))
    town.ticker.advance([carla.command.ApplyTransform(ego.id, carla.Transform(carla.Location(5993, -4000, 0)))])
    front = {"x": 2.6, "y": 0, "z": 0.5}
    rig = Rig(rate_hz=20, sensors=(RigImu(name="imu", **front), RigRadar(name="radar", **front)))
    actors, out = ActorTracker(town.world, ego), Path("out")
    recorder = RigRecorder(town.world, actors, town.signals, CollectorSettings(), out, random.Random(0), rig=rig)
    snapshot = recorder.warm_up(town.ticker.advance)
    while snapshot.find(ego.id).get_transform().location.x < 6003:
        recorder.before_tick(snapshot)
        snapshot = town.ticker.advance()
        recorder.save(snapshot, None, set())
    recorder.finish(snapshot, town.ticker.advance_and_rest)
    felt = [decoding.imu(path.read_bytes())[0].accelerometer for path in out.glob("imu/*")]
    assert np.abs(np.subtract(felt, (0, 0, 9.81))).max() < 1
    scans = [decoding.radar(path.read_bytes()) for path in out.glob("radar/*")]
    assert sum(not len(scan) for scan in scans) == 1
    assert np.concatenate(scans)[:, 0] == pytest.approx(-9.7, abs=0.5)


@pytest.mark.parametrize(
    "function",
    [
        on_landing,
        on_scenery,
        on_dormant_lights,
        on_boxes,
        on_parked_cars,
        on_traffic,
        on_distant_traffic,
        on_staged_cars,
        on_held_lights,
        on_moving_origin,
    ],
)
def test_far_from_the_origin_of_a_large_map(function, port, tmp_path):
    in_child(function, port, "Town12", tmp_path)


def test_a_scenarios_actors_are_not_spawned_where_they_would_be_dormant(port, tmp_path):
    in_child(on_a_distant_scenario, port, "Town13", tmp_path)


def test_what_the_expert_slows_for_is_in_the_boxes_at_any_distance(port, tmp_path):
    in_child(on_far_causes, port, "Town90", tmp_path)


def on_a_download(town):
    town.client.set_files_base_folder("carlaCache")
    [name] = town.client.get_required_files("TM", True)
    [file] = Path("carlaCache").glob(f"*/{name}")
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 3])


def test_a_download_that_was_cut_short_is_not_used_and_none_is_left(port, tmp_path):
    (tmp_path / f"carla-cache-{2**22 + 1}" / "torn").mkdir(parents=True)
    in_child(on_a_download, port, "Town90", tmp_path)
    [torn] = tmp_path.glob("carlaCache/**/*.bin")
    size = torn.stat().st_size
    in_child(on_traffic, port, "Town90", tmp_path)
    assert ([path.name for path in tmp_path.iterdir()], torn.stat().st_size) == (["carlaCache"], size)


def test_pdm_lite_downloads_into_a_folder_of_its_own(port, tmp_path, monkeypatch):
    evaluator = tmp_path / "leaderboard_autopilot/leaderboard/leaderboard_evaluator_local.py"
    evaluator.parent.mkdir(parents=True)
    evaluator.with_name("beside.py").touch()
    evaluator.write_text(
        "import os, sys, beside, carla\n"
        "client = carla.Client('127.0.0.1', int(sys.argv[2].removeprefix('--port=')))\n"
        "client.get_required_files('TM', True)\n"
        "print(__name__, os.environ['HOME'], flush=True)\n"
        "os._exit(0)\n"
    )
    monkeypatch.chdir(tmp_path)
    values = dict.fromkeys(("tm_port", "seed", "route_file", "out", "town"), "") | {"port": port}
    argv, env = checkout.pdm_lite(tmp_path, sys.executable, "", values, tmp_path)
    cache, home = client_cache.folder(), tmp_path / "home"
    env |= {"HOME": str(home), "CARLA_CACHE_DIR": str(cache)}
    done = subprocess.run(argv, env=os.environ | env, stdout=subprocess.PIPE, text=True, timeout=60, check=True)
    assert done.stdout.splitlines()[-1] == f"__main__ {home}"
    assert (len(list(cache.rglob("*.bin"))), home.exists()) == (1, False)


@given(start_s=st.floats(0.01, 6), pace=st.floats(1.0, 3.0), delay=st.integers(0, 1))
def test_a_walker_is_soon_at_its_pace_however_slowly_the_server_starts_it(start_s, pace, delay):
    control, speeds, told = WalkerSpeed(), [0.0], [0.0] * delay
    for _ in range(40):
        told.append(control.control(1, pace, speeds[-1]).speed)
        command = told.pop(0)
        speeds.append(min(speeds[-1] + command * 0.05 / start_s, command))
    assert speeds[18] > 0.9 * pace
    assert max(speeds) <= 2.01 * pace
    assert speeds[-1] == pytest.approx(pace)
