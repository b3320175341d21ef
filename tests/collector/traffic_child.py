"""Drives the ego through background traffic in a child process, and records every actor from the world's snapshots.

The Traffic Manager drives the ego too, which is far cheaper than the expert.
"""

import os
import pickle
import random
import sys
from itertools import groupby
from pathlib import Path

import carla
import numpy as np
from msgspec.structs import replace

from collector.geometry import facing, flat
from collector.navigation.roads import LEFT, RIGHT
from collector.navigation.signals import RouteSignals
from collector.settings import TrafficSettings
from collector.traffic import orders as o
from collector.traffic.background import BackgroundTraffic
from collector.traffic.light_timing import CrossGreenShortener
from collector.traffic.paths import LaneChain
from collector.world.actors import ActorTracker
from collector.world.camera_view import CameraView, cones_of
from collector.world.scene import SceneBuilder
from collector.world.town import Town
from routestore.frames import presets, projection
from routestore.routes import Generated, Route

SAMPLE_TICKS = 10
NO_PEOPLE = TrafficSettings(walkers=0)


def pixels_shown(rig, ego, extent, pose):
    """How large an actor is in the picture that shows it largest, if nothing hid it. CameraView is not asked."""
    middle = pose.location + carla.Location(z=0.8)
    local = np.array(ego.get_inverse_matrix()) @ [middle.x, middle.y, middle.z, 1]
    size_m = 2 * max(extent.y, extent.z if extent.z < 3 else 0.9)  # a bicycle's box can be 500 m tall
    shown = 0.0
    for camera in rig.cameras:
        pixel = projection.project(camera, local[:3, None])
        if projection.in_picture(camera, pixel)[0] and np.linalg.norm(local[:3]) < 300:
            shown = max(shown, camera.focal_px * size_m / np.linalg.norm(local[:3]))
    return shown


def no_commands(_traffic, _tick):
    return []


def drive(town, course, seconds, *, settings=NO_PEOPLE, rig=presets.CAMERA, seed=0, early=(), begins=None, kmh=30,
          before=no_commands, after=no_commands):  # fmt: skip
    """`begins` has the orders that begin at each second. Places are given as station + 1j * metres to the right.

    `before` and `after` give commands that go around the traffic's own.
    """
    town.manager.set_random_device_seed(seed)
    town.world.reset_all_traffic_lights()
    ego, orders, view = town.spawn_ego(course), o.Orders(), CameraView(town.world, cones_of(rig))
    orders.announce(*early)
    town.ticker.advance()
    lights = CrossGreenShortener(RouteSignals(town.signals, course), 1.0)
    lights.follow(course.points.item(0))
    traffic = BackgroundTraffic(town, course, settings, view, orders, random.Random(seed))
    traffic.spawn()
    town.settle(ego, lambda: None)
    town.ticker.rest()
    if kmh:
        ego.set_autopilot(True, town.tm_port)
        town.manager.auto_lane_change(ego, False)
        town.manager.set_desired_speed(ego, kmh)
        town.manager.ignore_walkers_percentage(ego, 100)
        lanes = [lane for lane, _ in groupby(spot.lane for spot in course.spots)]
        town.manager.set_path(ego, LaneChain(lanes).turnings(course.spots[0].at), True)
    scenes = SceneBuilder(ActorTracker(town.world, ego), course, town.speed_limits.along(course))
    snapshot, known, poses, samples, pops = town.ticker.advance_and_rest(), {}, {}, [], []
    extents = {}
    ignored = {actor.id for actor in town.world.get_actors() if not actor.type_id.startswith(("vehicle", "walker"))}
    for tick in range(20 * seconds):
        scene = scenes.build(snapshot)
        view.follow(scene.ego)
        now = {state.id: state.get_transform() for state in snapshot if state.id not in ignored and state.id != ego.id}
        known |= {actor.id: actor for actor in town.world.get_actors(sorted(now.keys() - known.keys()))}
        extents |= {key: known[key].bounding_box.extent for key in now.keys() - extents.keys()}
        for key in now.keys() | poses.keys() if tick else ():
            if key not in now or key not in poses or now[key].location.distance(poses[key].location) > 2:
                pose = now.get(key, poses.get(key))
                pops.append(pixels_shown(rig, snapshot.find(ego.id).get_transform(), extents[key], pose))
        poses = now
        if tick % SAMPLE_TICKS == 0:
            actors = [_record(town, course, known[key], snapshot.find(key), scene) for key in sorted(now)]
            samples.append({"s": tick / 20, "station": scene.station, "actors": actors})
        if scene.station > course.end:
            break
        orders.begin(*(begins or {}).get(tick / 20, ()))
        snapshot = town.ticker.advance([*before(traffic, tick), *traffic.tick(scene), *after(traffic, tick)])
    lights.finish()
    town.remove([ego.id, *traffic.ids])
    town.ticker.advance_and_rest()
    return {"samples": samples, "pops": pops, "most": traffic.most_vehicles}


def _record(town, course, actor, state, scene):
    pose = state.get_transform()
    position = flat(pose.location)
    at = int(np.abs(course.points - position).argmin())
    lane = town.map.get_waypoint(pose.location, lane_type=carla.LaneType.Any)
    return {
        "id": actor.id,
        "kind": actor.attributes.get("base_type", "walker"),
        "place": at + (position - course.points.item(at)) / course.headings.item(at),
        "turn": facing(pose.rotation) / course.headings.item(at),
        "speed": state.get_velocity().length(),
        "distance": abs(position - scene.ego.box.centre),
        "lane_type": str(lane.lane_type),
        "lane": (lane.road_id, lane.lane_id),
        "in_junction": lane.is_junction,
    }


def avenue(town):
    """A straight course on a road with two lanes each way, through a junction with lights."""
    roads = town.planner.roads
    for seed in range(500):
        course = town.planner.plan(Route(town.name, (), generated=Generated(seed, 150)))
        lane, junctions = course.spots[0].lane, course.junctions()
        is_straight = (course.headings[: course.end] / course.headings[0]).real.min() > 0.99
        is_wide = roads.beside(lane, LEFT) or roads.beside(lane, RIGHT)
        if is_straight and is_wide and not course.changing.any() and junctions and 50 < junctions[0][0] < 110:
            return course
    raise AssertionError("the town has no such course")


def coarse_all_round():
    """Six cameras, coarse enough for actors to come and go within the built-in town."""
    rig = presets.PRESETS["nuscenes"]
    return replace(rig, sensors=tuple(replace(camera, width=400, height=225) for camera in rig.cameras))


def streets(town):
    course = avenue(town)
    first, last = course.junctions()[0]
    roads, lane = town.planner.roads, course.spots[0].lane
    aside_m = 3.5 * (RIGHT if roads.beside(lane, RIGHT) else LEFT)
    beside = course.points[: course.end] + 1j * course.headings[: course.end] * aside_m
    everyone = TrafficSettings()
    return {
        "facts": {"junction": (first, last), "aside_m": aside_m, "end": course.end},
        "plain": drive(town, course, 25, settings=everyone),
        "again": drive(town, course, 10, settings=everyone),
        "all round": drive(town, course, 20, settings=everyone, rig=coarse_all_round(), seed=1),
        "counted": drive(town, course, 6, settings=TrafficSettings(vehicles=40, two_wheelers=7, walkers=30)),
        "crowd": drive(town, course, 5, settings=TrafficSettings(walkers=40)),
        "nobody": drive(town, course, 5),
        "cleared": drive(town, course, 25, early=[o.Room(5, 120), o.EmptyLane(5, beside), o.NoOncoming(0)]),
        "waiting": drive(town, course, 30, early=[o.NoOncoming(38)], rig=coarse_all_round(), kmh=0),
        "junction": drive(town, course, 20, early=[o.Junction(20, clear_ahead=True, stop_entries=True)]),
        "halted": drive(town, course, 8, begins={4: [o.HaltAhead(20), o.HaltBehind(20)]}),
        "capped": drive(town, course, 6, begins={0: [o.SpeedCap(0, 10)]}),
        "late": drive(town, course, 25, begins={2: [o.Room(10, 130), o.EmptyLane(10, beside)]}),
    }


def long_wait(town):
    """One of the cars is taken over from a scenario, and cannot move at all."""
    few, course = TrafficSettings(vehicles=6, two_wheelers=0, walkers=0), avenue(town)
    car = town.spawn(town.cars[0], course.points.item(8), course.z.item(8), course.headings.item(8))

    def pin(traffic, tick):
        if tick == 20:
            traffic.adopt(car)
        return [carla.command.ApplyTargetVelocity(car.id, carla.Vector3D())] * (tick > 20)

    driven = drive(town, course, 110, settings=few, begins={1: [o.HaltAhead(0)]}, kmh=0, after=pin)
    return driven | {"adopted": car.id}


def deadlocks(town):
    """The ego and its one leader stand. Brakes that are applied before the traffic's commands act as the manager's."""
    course, one = straight_on(town), TrafficSettings(vehicles=1, two_wheelers=0, walkers=0)

    def brakes(traffic, _):
        return [carla.command.ApplyVehicleControl(key, carla.VehicleControl(brake=1)) for key in traffic.vehicle_ids]

    drives = {}
    for name, turn in (("free", None), ("queueing", 1), ("wedged", 1j)):
        at = course.points.item(23 if turn == 1 else 22), course.z.item(22)
        cars = []

        def block(_, tick, turn=turn, at=at, cars=cars):
            if turn and tick == 0:
                cars.append(town.spawn(town.cars[0], *at, course.headings.item(22) * turn).id)
            return []

        drives[name] = drive(town, course, 24, settings=one, kmh=0, before=brakes, after=block)
        town.remove(cars)
    return drives | {"with a queue": wedged_with_a_queue(town, course, brakes)}


def wedged_with_a_queue(town, course, brakes):
    cars = [
        town.spawn(town.cars[0], course.points.item(at), course.z.item(at), course.headings.item(at) * turn)
        for at, turn in ((30, 1), (23, 1), (16, 1), (37, 1j))
    ]

    def adopt(traffic, tick):
        for car in cars[:3] if tick == 0 else ():
            traffic.adopt(car)
        return []

    return drive(town, course, 26, settings=TrafficSettings(vehicles=0), kmh=0, before=brakes, after=adopt)


def straight_on(town):
    courses = (town.planner.plan(Route(town.name, (), generated=Generated(seed, 120))) for seed in range(100))
    return next(each for each in courses if 50 < each.points[0].real < 100 and each.headings[0].real > 0)


def obstacle(town):
    """A car stands in the ego's lane, and the order for it comes when the ego's leaders are already on their way."""
    course = straight_on(town)
    car = town.spawn(town.cars[0], course.points.item(75), course.z.item(75), course.headings.item(75))
    driven = drive(town, course, 25, begins={1: [o.Room(10, 100)]}, kmh=15)
    return driven | {"obstacle": car.id}


def whole_map(town):
    courses = (town.planner.plan(Route(town.name, (), generated=Generated(seed, 120))) for seed in range(2))
    return [drive(town, course, 25, settings=TrafficSettings()) for course in courses]


if __name__ == "__main__":
    port, name, job, out = sys.argv[1:]
    client = carla.Client("127.0.0.1", int(port))
    client.set_timeout(60)
    Path(out).write_bytes(pickle.dumps(globals()[job](Town(client, int(port) + 5, name))))
    os._exit(0)
