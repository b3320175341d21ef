"""A leaderboard agent that follows its plan by GNSS and compass, and sees nothing else. It runs on Python 3.7.

Its config is `key=value,...`: `speed` in m/s; `steer`, added to its own from `at` seconds on; `fail`, which is `setup`,
`raise`, `exit`, `abort`, `hang`, `nan` or `world`; and `sensors`, a JSON file with more sensors. With `notes`, it
writes what it was given to that file.
"""

import json
import math
import os
import sys
import time

import carla
import numpy as np
from leaderboard.autoagents import autonomous_agent
from srunner.scenariomanager.carla_data_provider import CarlaDataProvider

AT_ORIGIN = {"x": 0, "y": 0, "z": 0, "roll": 0, "pitch": 0, "yaw": 0}


def get_entry_point():
    return "Follower"


def flat(latitude, longitude, near):
    return 111_319.5 * complex(longitude * math.cos(math.radians(near)), -latitude)


class Follower(autonomous_agent.AutonomousAgent):
    def set_global_plan(self, gps, world):
        super().set_global_plan(gps, world)
        self.near = gps[0][0]["lat"]
        self.path = np.array([flat(point["lat"], point["lon"], self.near) for point, _ in gps])

    def setup(self, config):
        self.config = config
        self.options = dict(pair.split("=") for pair in config.split("+")[0].split(",") if pair)
        self.track = autonomous_agent.Track[self.options.get("track", "SENSORS")]
        self.index, self.position = 0, None
        if self.options.get("fail") == "setup":
            raise FileNotFoundError("no checkpoint")

    def sensors(self):
        own = [
            dict(AT_ORIGIN, type="sensor.other.gnss", id="gps"),
            dict(AT_ORIGIN, type="sensor.other.imu", id="imu"),
            {"type": "sensor.speedometer", "id": "speed", "reading_frequency": 20},
        ]
        if "sensors" in self.options:
            with open(self.options["sensors"]) as file:
                own += json.load(file)
        return own

    def run_step(self, input_data, timestamp, sensors=None):
        if "notes" in self.options and timestamp < 0.06:
            self.write_notes(input_data)
        is_late = timestamp >= float(self.options.get("at", 0))
        fail = self.options.get("fail") if is_late else None
        if fail == "nan":
            return carla.VehicleControl(steer=math.nan)
        if fail:
            self.go_wrong(fail)
        speed, heading = input_data["speed"][1]["speed"], np.exp(1j * (input_data["imu"][1][6] - math.pi / 2))
        fix = flat(*input_data["gps"][1][:2], self.near)
        expected = fix if self.position is None else self.position + 0.05 * speed * heading
        self.position = expected + 0.1 * (fix - expected)
        self.index += int(np.abs(self.path[self.index : self.index + 10] - self.position).argmin())
        ahead = self.index + 5
        aim = self.path[ahead] if ahead < len(self.path) else self.path[-1] + 5 * (self.path[-1] - self.path[-2])
        steer = 1.1 * np.angle((aim - self.position) / heading) + float(self.options.get("steer", 0)) * is_late
        wanted = float(self.options.get("speed", 6))
        return carla.VehicleControl(0.6 * (speed < wanted), float(np.clip(steer, -1, 1)), float(wanted == 0))

    def go_wrong(self, how):
        if how == "exit":
            os._exit(3)
        if how == "abort":
            os.abort()
        if how == "hang":
            time.sleep(600)
        if how == "world":
            CarlaDataProvider.get_world().get_actors().filter("vehicle.*")
        raise ValueError("the model is lost")

    def write_notes(self, input_data):
        notes = {
            "pid": os.getpid(),
            "config": self.config,
            "ours": [name for name in sys.modules if name.split(".")[0] in ("collector", "routewarden", "routestore")],
            "frames": sorted({frame for frame, _ in input_data.values()}),
            "data": {
                name: sorted(value) if isinstance(value, dict) else [value.dtype.name, *value.shape]
                for name, (_, value) in input_data.items()
            },
            "goals": len(self._global_plan),
            "metrics": self.get_metric_info() if "+" in self.config else None,
        }
        with open(self.options["notes"], "w") as file:
            json.dump(notes, file)
