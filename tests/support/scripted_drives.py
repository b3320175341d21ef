"""Bad drives through the real client, with the recorder watching: `scripted_drives.py PORT OUT`."""

import json
import math
import os
import sys
from pathlib import Path

import carla

from collector.capture.evidence_recorder import EvidenceRecorder
from collector.navigation.stop_lines import TownSignals
from collector.world.actors import ActorTracker


def trigger(actor):
    return actor.get_transform().transform(actor.trigger_volume.location)


def straight_lane(carla_map):
    """60 m of a two-way road with no junction."""
    for spawn in carla_map.get_spawn_points():
        lane = follow(carla_map.get_waypoint(spawn.location), 60)
        left = lane[0].get_left_lane()
        yaws = [waypoint.transform.rotation.yaw for waypoint in lane]
        two_way = left and left.lane_type == carla.LaneType.Driving and left.lane_id * lane[0].lane_id < 0
        if two_way and max(yaws) - min(yaws) < 1 and not any(waypoint.is_junction for waypoint in lane):
            return lane
    raise LookupError("no straight two-way road")


def follow(waypoint, metres):
    lane = [waypoint]
    while len(lane) < metres:
        lane.append(lane[-1].next(1.0)[0])
    return lane


def spawn(world, pattern, waypoint, height):
    at = waypoint.transform
    at.location.z += height
    return world.spawn_actor(world.get_blueprint_library().filter(pattern)[0], at)


def drive(world, carla_map, out, lane, *, aside=lambda index: 0.0, steer=None, halt_at=None, until=None):
    """Follows `lane` at 5 m/s; its last 10 m are only there to aim at."""
    ego = spawn(world, "vehicle.lincoln.mkz_2020", lane[0], 0.2)
    for _ in range(10):
        world.tick()
    poses = [waypoint.transform for waypoint in lane]
    path = [(at.location.x, at.location.y, at.location.z, at.rotation.yaw) for at in poses[:-10]]
    out.mkdir()
    recorder = EvidenceRecorder(world, carla_map, ActorTracker(world, ego), TownSignals(world, carla_map), path, out)
    for _ in range(500):
        at, speed = ego.get_transform(), ego.get_velocity().length()
        index = min(range(len(path)), key=lambda i: poses[i].location.distance(at.location))
        aim = poses[index + 4].transform(carla.Location(y=aside(index)))
        bearing = math.atan2(aim.y - at.location.y, aim.x - at.location.x) - math.radians(at.rotation.yaw)
        halting = halt_at is not None and halt_at.distance(at.location) < 3
        halt_at = None if halting and speed < 0.05 else halt_at
        wheel = steer or max(-1.0, min(1.0, 1.5 * math.remainder(bearing, math.tau)))
        ego.apply_control(carla.VehicleControl(0.7 * (speed < 5 and not halting), wheel, float(halting)))
        world.tick()
        recorder.tick(world.get_snapshot())
        if recorder.ended or (until and until(ego)):
            break
    recorder.finish()
    ego.destroy()
    world.tick()
    sensors = len(world.get_actors().filter("sensor.*"))
    (out / "seen.json").write_text(
        json.dumps({"ended": recorder.ended, "doomed": recorder.has_fault, "sensors": sensors})
    )


def main(port, out):
    client = carla.Client("127.0.0.1", port)
    client.set_timeout(60)
    world = client.get_world()
    world.apply_settings(carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=0.05))
    world.tick()
    carla_map = world.get_map()

    def run(name, lane, **script):
        drive(world, carla_map, out / name, lane, **script)

    def through(place):
        return follow(carla_map.get_waypoint(place).previous(20)[0], 50)

    lane = straight_lane(carla_map)
    run("clean", lane)
    run("wrong_lane", lane, aside=lambda index: -3.5 * (10 < index < 30))
    run("circling", lane, steer=-1.0)

    walker = spawn(world, "walker.*", lane[20], 1.0)

    def touched(ego):
        """Ends the drive on the very tick of the hit, so that its event may still be on its way."""
        return (
            ego.get_location().distance_2d(walker.get_location())
            < ego.bounding_box.extent.x + walker.bounding_box.extent.x
        )

    run("pedestrian", lane, until=touched)
    walker.destroy()

    sign = trigger(world.get_actors().filter("traffic.stop")[0])
    run("rolled_stop", through(sign))
    run("full_stop", through(sign), halt_at=sign)

    light = world.get_actors().filter("traffic.traffic_light")[0]
    world.freeze_all_traffic_lights(True)
    for name, state in (("red_light", carla.TrafficLightState.Red), ("green_light", carla.TrafficLightState.Green)):
        light.set_state(state)
        run(name, through(light.get_stop_waypoints()[0].transform.location))


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
    os._exit(0)  # the client may abort during an ordinary exit
