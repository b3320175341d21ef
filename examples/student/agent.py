"""The network as an ordinary leaderboard agent. Its config is the path of the weights that train.py has saved."""

import cmath
import math
from typing import Any

import carla
import cv2
import numpy as np
import torch
from leaderboard.autoagents.autonomous_agent import AutonomousAgent, Track
from network import PATH_M, Network, situation

TICK_S = 0.05
METRES_PER_DEGREE = 111_319.5
GOAL_REACHED_M = 7.5  # as in the labels
GNSS_WEIGHT = 0.1  # its noise is about half a metre
REAR_AXLE_M = 1.4
CURVATURE_AT_FULL_LOCK = 0.28  # 1/m
FOLLOW_LANE = 4
JPEG_QUALITY = 95  # the default of collector.jpeg_quality


def get_entry_point() -> str:
    return "StudentAgent"


class StudentAgent(AutonomousAgent):
    """Points on the ground are complex numbers: x + iy in the world, and forward + i right for the ego."""

    def setup(self, path_to_conf_file: str) -> None:
        self.track = Track.SENSORS
        self._network = Network().eval()
        self._network.load_state_dict(torch.load(path_to_conf_file))
        self._goals = [(self._flat(place["lat"], place["lon"]), option.value) for place, option in self._global_plan]
        self._next_goal = 1
        self._position = self._goals[0][0]

    def sensors(self) -> list[dict[str, Any]]:
        origin = {"x": 0.0, "y": 0.0, "z": 0.0, "roll": 0.0, "pitch": 0.0, "yaw": 0.0}
        camera = {"x": -1.0, "z": 2.5, "pitch": -8.0, "width": 128, "height": 48, "fov": 120}
        return [
            {"type": "sensor.camera.rgb", "id": "rgb", **origin, **camera},
            {"type": "sensor.other.gnss", "id": "gnss", **origin},
            {"type": "sensor.other.imu", "id": "imu", **origin},
            {"type": "sensor.speedometer", "id": "speed"},
        ]

    def run_step(self, input_data: dict[str, Any], timestamp: float) -> carla.VehicleControl:
        speed = input_data["speed"][1]["speed"]
        goal, command = self._navigate(input_data["gnss"][1], input_data["imu"][1][6], speed)
        picture = torch.from_numpy(_as_in_training(input_data["rgb"][1]))[None]
        with torch.inference_mode():
            paths, speeds = self._network(picture, torch.from_numpy(situation(speed, goal, command))[None])
        return _control(paths[0].numpy(), speeds.item(), speed)

    def _flat(self, latitude: float, longitude: float) -> complex:
        east = longitude * math.cos(math.radians(self._global_plan[0][0]["lat"]))
        return METRES_PER_DEGREE * complex(east, -latitude)

    def _navigate(self, gnss: np.ndarray, compass: float, speed: float) -> tuple[tuple[float, float], int]:
        """The next goal in the ego frame, and the command of the one before it."""
        heading = cmath.rect(1, math.pi / 2 if math.isnan(compass) else compass - math.pi / 2)  # NaN is due south
        self._position += heading * speed * TICK_S
        self._position += GNSS_WEIGHT * (self._flat(gnss[0], gnss[1]) - self._position)
        goals = self._goals
        while self._next_goal < len(goals) - 1 and abs(goals[self._next_goal][0] - self._position) < GOAL_REACHED_M:
            self._next_goal += 1
        goal = (goals[self._next_goal][0] - self._position) / heading
        return (goal.real, goal.imag), goals[self._next_goal - 1][1] if self._next_goal > 1 else FOLLOW_LANE


def _as_in_training(bgra: np.ndarray) -> np.ndarray:
    """Saved pictures are JPEGs, which blur the colour of a lamp that is one pixel large."""
    jpeg = cv2.imencode(".jpg", bgra, (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))[1]
    return cv2.cvtColor(cv2.imdecode(jpeg, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)


def _control(path: np.ndarray, target_speed: float, speed: float) -> carla.VehicleControl:
    """Pure pursuit for the steering, and proportional pedals."""
    aim = np.interp(2.0 + 0.4 * speed, PATH_M, path[:, 0] + 1j * path[:, 1]) + REAR_AXLE_M
    steer = float(np.clip(2 * aim.imag / abs(aim) ** 2 / CURVATURE_AT_FULL_LOCK, -1, 1))
    if target_speed < 0.5:
        return carla.VehicleControl(0.0, steer, 1.0 if speed < 1 else 0.5)
    pedal = 0.3 + 0.015 * speed + 0.25 * (target_speed - speed)
    return carla.VehicleControl(min(max(pedal, 0.0), 0.7), steer, min(max(-0.5 * pedal, 0.0), 1.0))
