"""The control of the yield benchmark: the simple expert that many projects start with.

It steers for a point a fixed 8 m ahead, drives at a fixed speed, and watches lights, signs and the vehicles in front of
it, but no scenery.
"""

import cmath

import carla

from collector.expert.interface import Decision, Task
from collector.world.scene import Scene

LOOK_AHEAD_M = 8
SPEED_MPS = 6.0
WHEEL_BASE_M, LOCK_RAD = 2.84, 0.69


class SimpleExpert:
    def __init__(self, task: Task) -> None:
        self._points = task.course.points
        self._lights = task.signals.lights
        self._signs = list(task.signals.stop_signs)

    def step(self, scene: Scene) -> Decision:
        ego, station = scene.ego, scene.station
        aim = self._points.item(min(round(station) + LOOK_AHEAD_M, len(self._points) - 1))
        local = (aim - ego.box.centre) / ego.box.heading
        steer = cmath.phase(complex(abs(local) ** 2, 2 * WHEEL_BASE_M * local.imag)) / LOCK_RAD
        steer = max(-1.0, min(steer, 1.0))
        if self._signs and self._signs[0].station - station < 3 and ego.speed < 0.05:
            del self._signs[0]
        ahead = self._points[int(station) + 3 : int(station) + 12]
        if (
            any(
                0 < light.station - station < 8 and light.actor.state != carla.TrafficLightState.Green
                for light in self._lights
            )
            or any(sign.station - station < 3 for sign in self._signs[:1])
            or any(other.kind == "vehicle" and abs(ahead - other.box.centre).min() < 2 for other in scene.others)
        ):
            return Decision(steer, 0.0, 1.0, 0.0, aim)
        return Decision(steer, max(0.0, min(0.45 + 0.3 * (SPEED_MPS - ego.speed), 0.75)), 0.0, SPEED_MPS, aim)
