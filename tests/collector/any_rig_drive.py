"""Records a staged scene with each of several rigs, in a process of its own: any_rig_drive.py PORT OUT RIG...

The ego speeds up in a bend, on open ground. Orange blocks stand in a ring around it, a barrel hides behind the
one ahead, and a car drives away through a gap. Each rig gets a numbered folder, with its mounted rig in rig.json.
"""

import cmath
import math
import os
import random
import sys
from pathlib import Path

import carla
import msgspec

from collector.capture import mounting
from collector.capture.rig import RigRecorder
from collector.navigation.stop_lines import TownSignals
from collector.settings import CollectorSettings
from collector.world import versions
from collector.world.actors import ActorTracker
from collector.world.moving_off import first_gear
from routestore import rig_file

OPEN_GROUND, HEADING_DEG = 900 + 900j, 25
RING_M, RING_DEG = 13, (0, 50, 85, 120, 150, 180, 210, 240, 275, 310, 335)
CAR_DEG, CAR_MPS = 25, 7.0
FRAMES = 2


def spawn(world, name, metres, bearing_deg, turn_deg=0.0):
    place = OPEN_GROUND + cmath.rect(metres, math.radians(HEADING_DEG + bearing_deg))
    rotation = carla.Rotation(yaw=HEADING_DEG + bearing_deg + turn_deg)
    blueprint = world.get_blueprint_library().find(name)
    if blueprint.has_attribute("color"):
        blueprint.set_attribute("color", "20,40,220")
    return world.spawn_actor(blueprint, carla.Transform(carla.Location(place.real, place.imag, 0.0), rotation))


def record(client, world, out, setting):
    ego, car = spawn(world, "vehicle.lincoln.mkz_2020", 0, 0), spawn(world, "vehicle.audi.tt", 8, CAR_DEG)
    ego.apply_control(first_gear())
    poses = {}

    def tick():
        world.tick()
        snapshot = world.get_snapshot()
        poses[snapshot.frame] = snapshot.find(ego.id).get_transform().get_matrix()
        return snapshot

    for _ in range(3):
        tick()
    actors = ActorTracker(world, ego)
    rig = mounting.on_vehicle(rig_file.load(setting), actors.ego, is_default_vehicle=True)
    settings = CollectorSettings(wait_for_pictures=versions.numbers_pictures_late(client.get_server_version()))
    signals = TownSignals(world, world.get_map())
    recorder = RigRecorder(world, actors, signals, settings, out, random.Random(setting[-8:]), rig=rig)
    snapshot, saved = recorder.warm_up(tick), []
    recorder.save(snapshot, None, set())
    saved.append(snapshot.frame)
    ego.set_target_velocity(ego.get_transform().get_forward_vector() * 2.5)
    ego.apply_control(carla.VehicleControl(throttle=0.7, steer=0.5))
    car.enable_constant_velocity(carla.Vector3D(CAR_MPS, 0, 0))
    while len(saved) <= FRAMES or snapshot.frame - saved[0] < 4:
        for _ in range(rig.ticks_per_frame):
            recorder.before_tick(snapshot)
            snapshot = tick()
        recorder.save(snapshot, None, set())
        saved.append(snapshot.frame)
    recorder.finish(snapshot, tick)
    facts = {"rig": recorder.rig, "poses": poses, "saved": saved}
    (out / "rig.json").write_bytes(msgspec.json.encode(facts))
    ego.destroy()
    car.destroy()


def main(port, out, *settings):
    client = carla.Client("127.0.0.1", int(port))
    client.set_timeout(60)
    world = client.get_world()
    world.apply_settings(carla.WorldSettings(synchronous_mode=True, fixed_delta_seconds=0.05))
    world.set_weather(carla.WeatherParameters(sun_altitude_angle=80))
    for bearing_deg in RING_DEG:
        spawn(world, "static.prop.trafficwarning", RING_M, bearing_deg, turn_deg=bearing_deg / 7)
    spawn(world, "static.prop.barrel", RING_M + 3, 0)
    for number, setting in enumerate(settings):
        record(client, world, Path(out, str(number)), setting)


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)
