"""The limit: a bare client that ticks the same world, with the same sensors, and throws the data away.

    python -m benchmarks.speed_limit PORT TOWN ROUTES LENGTH_M VEHICLES [RIG TICKS]

It prints, for each route's start, how many frames a second a collector could have saved, and its own CPU time for each
in ms. The Traffic Manager drives the ego. It ticks as the collector does, which is faster than `world.tick()`, so the
limit is not an easy one.
"""

import os
import random
import sys
import threading
import time
from typing import NamedTuple

import carla

from collector.capture import sensors
from collector.settings import TrafficSettings
from collector.traffic.background import BackgroundTraffic
from collector.traffic.orders import Orders
from collector.world.camera_view import CameraView, cones_of
from collector.world.town import Town
from routestore import rig_file
from routestore.frames.rig import Rig, Shift
from routestore.generate import generate

WARM_TICKS, TICKS = 25, 400
TRAFFIC_KMH = 30


class Limit(NamedTuple):
    frames_a_second: float
    cpu_ms_a_frame: float


class DiscardingBuffer:
    """Stands in for the collector's SensorBuffer, and keeps only the newest frame number of each stream."""

    def __init__(self, streams: list[str]) -> None:
        self._newest, self._changed = dict.fromkeys(streams, 0), threading.Condition()

    def deliver(self, stream: str, reading: carla.SensorData) -> None:
        with self._changed:
            self._newest[stream] = reading.frame
            self._changed.notify()

    def wait_for(self, frame: int) -> None:
        with self._changed:
            self._changed.wait_for(lambda: min(self._newest.values()) >= frame)


def drive(town: Town, index: int, length_m: float, vehicles: int, rig: Rig, timed_ticks: int) -> Limit:
    course, rng = town.planner.plan(generate(index, 0, [town.name], length_m, 0)[0]), random.Random(index)
    ego, settings = town.spawn_ego(course), TrafficSettings(vehicles=vehicles)
    traffic = BackgroundTraffic(town, course, settings, CameraView(town.world, cones_of(rig)), Orders(), rng)
    town.ticker.advance()
    traffic.spawn()
    for vehicle in town.world.get_actors(traffic.vehicle_ids):  # nothing paces them here
        town.manager.set_desired_speed(vehicle, TRAFFIC_KMH)
    ego.set_autopilot(True, town.tm_port)
    mounts = sensors.specs(rig.shifted(Shift(1.0, 10.0)), render_every_tick=True)
    discard = DiscardingBuffer(list(mounts))
    attached = sensors.attach(town.world, ego, mounts, discard.deliver)
    for ticks in WARM_TICKS, timed_ticks:
        began, cpu_s = time.perf_counter(), time.process_time()
        frames = [town.ticker.advance().frame for _ in range(ticks)]
        discard.wait_for(frames[-1])
    saved = timed_ticks / rig.ticks_per_frame
    limit = Limit(saved / (time.perf_counter() - began), 1000 * (time.process_time() - cpu_s) / saved)
    town.ticker.rest()
    for sensor in attached:
        sensor.stop()
        sensor.destroy()
    town.remove([ego.id, *traffic.ids])
    return limit


def main() -> None:
    port, name, routes, length_m, vehicles = sys.argv[1:6]
    rig, ticks = sys.argv[6:] or ("simlingo", str(TICKS))
    client = carla.Client("127.0.0.1", int(port))
    client.set_timeout(60)
    town = Town(client, int(port) + 3, name)
    for index in range(int(routes)):
        print(*drive(town, index, float(length_m), int(vehicles), rig_file.load(rig), int(ticks)), flush=True)
    os._exit(0)  # the client's threads can abort an orderly exit


if __name__ == "__main__":
    main()
