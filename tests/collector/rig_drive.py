"""Drives a staged scene past a RigRecorder, in a process of its own: rig_drive.py PORT OUT [OPTIONS AS JSON]

The ego runs along the kerb towards a red light, with a car ahead in the next lane and a walker on its right. A van
comes and goes. It prints what happened as JSON.
"""

import json
import math
import os
import random
import sys
from pathlib import Path

import carla

from collector.capture import sensors
from collector.capture.rig import RigRecorder
from collector.navigation.stop_lines import TownSignals
from collector.settings import CollectorSettings
from collector.world import versions
from collector.world.actors import ActorTracker

SPEED = 8.0
VAN_FRAMES = range(2, 4)


class Largest(random.Random):
    def uniform(self, low, high):
        return high


def straight_approach(world):
    """A light, and a place 45 m before it in the outer of two lanes."""
    for light in sorted(world.get_actors().filter("traffic.traffic_light"), key=lambda actor: actor.id):
        for stop in light.get_stop_waypoints():
            start, left = stop.previous(45.0)[0], stop.get_left_lane()
            outer = stop.get_right_lane().lane_type != carla.LaneType.Driving and left.lane_id * stop.lane_id > 0
            if outer and start.transform.get_forward_vector().dot(stop.transform.get_forward_vector()) > 0.9999:
                return light, start
    raise LookupError("the town has no straight approach with two lanes")


def spawn(world, blueprint, waypoint, *, right_m=0.0, up_m=0.05, turn_deg=0.0):
    pose = waypoint.transform
    pose.location = carla.Location(pose.transform(carla.Location(0, right_m, up_m)))
    pose.rotation.yaw += turn_deg
    return world.spawn_actor(world.get_blueprint_library().filter(blueprint)[0], pose)


def measurements(rig, town, pose):
    to_ego = pose.get_inverse_matrix()
    ahead = (town.get_waypoint(pose.location).next(2.5 + step)[0].transform.location for step in range(25))
    return {
        "route": [[row[0] * at.x + row[1] * at.y + row[2] * at.z + row[3] for row in to_ego[:2]] for at in ahead],
        "augmentation_translation": rig.augmentation[0],
        "augmentation_rotation": rig.augmentation[1],
        "vehicle_affecting_id": None,
    }


def drive(port, out, frames=6, late_s=60, warm_up_s=60, full_disk_at=None, nan_at=None, **settings):
    client = carla.Client("127.0.0.1", port)
    client.set_timeout(60)
    world = client.get_world()
    world.apply_settings(carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=0.05))
    world.tick()
    town, (light, start) = world.get_map(), straight_approach(world)
    light.freeze(True)
    for each in world.get_actors().filter("traffic.traffic_light"):
        each.set_state(carla.TrafficLightState.Red)
    ego = spawn(world, "vehicle.lincoln.mkz*", start)
    car = spawn(world, "vehicle.audi*", start.next(26.0)[0].get_left_lane(), turn_deg=20)
    walker = spawn(world, "walker.pedestrian.*", start.next(22.0)[0], right_m=3.5, up_m=1.1)
    for _ in range(10):
        world.tick()
    car.apply_control(carla.VehicleControl(brake=0.75))
    sensors.LATE_S = sensors.OVERTAKEN_S = warm_up_s
    settings.setdefault("wait_for_pictures", versions.numbers_pictures_late(client.get_server_version()))
    rig = RigRecorder(
        world, ActorTracker(world, ego), TownSignals(world, town), CollectorSettings(**settings), out, Largest()
    )
    if full_disk_at is not None:
        (out / f"rgb/{full_disk_at:04}.jpg").symlink_to("/dev/full")
    facts = {"car": car.id, "walker": walker.id, "light": light.id, "saved": []}

    def tick():
        ego.set_target_velocity(start.transform.get_forward_vector() * SPEED)
        world.tick()
        return world.get_snapshot()

    try:
        try:
            snapshot = rig.warm_up(tick)
            sensors.LATE_S = sensors.OVERTAKEN_S = late_s
            for number in range(frames):
                for _ in range(5 if number else 0):
                    rig.before_tick(snapshot)
                    snapshot = tick()
                labels = measurements(rig, town, snapshot.find(ego.id).get_transform())
                if number == nan_at:
                    labels["route"][3][1] = math.nan
                rig.save(snapshot, labels, {light.id})
                facts["saved"].append(snapshot.frame)
                if number + 1 == VAN_FRAMES.start:
                    van = spawn(world, "vehicle.*", start.get_left_lane())
                    facts["van"] = van.id
                elif number + 1 == VAN_FRAMES.stop:
                    van.destroy()
        finally:
            facts["frames"] = rig.finish(world.get_snapshot(), tick)
    except Exception as error:
        facts["error"], facts["message"] = type(error).__name__, str(error)
    world.tick()
    facts["sensors_left"] = len(world.get_actors().filter("sensor.*"))
    return facts


if __name__ == "__main__":
    print(json.dumps(drive(int(sys.argv[1]), Path(sys.argv[2]), **json.loads(sys.argv[3]))), flush=True)
    os._exit(0)
