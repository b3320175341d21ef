"""How the actor of a hazard drives and walks."""

from collections.abc import Generator, Iterable

import carla
import numpy as np

from collector.expert.control import Pedals, Steering, curvatures_of
from collector.expert.handling import Handling
from collector.geometry import Points
from collector.world.moving_off import WalkerSpeed
from collector.world.scene import Body, Scene
from routestore.frames.clock import TICKS_PER_SECOND

# A script runs one step on each tick. It yields the actor's next control, or None to keep the last one. It is sent the
# scene and the actor's own body.
Script = Generator[carla.VehicleControl | carla.WalkerControl | None, tuple[Scene, Body], None]

_MAX_DRIVE_S = 12
_IN_THE_WAY_M = 2.2  # from the path to the middle of another actor
_ARRIVED_M = 0.3


def full_brake(*, hand_brake: bool = False) -> carla.VehicleControl:
    return carla.VehicleControl(brake=1.0, hand_brake=hand_brake)


class PathFollower:
    """Drives a vehicle along points that are a metre apart. It brakes for anyone but the ego."""

    def __init__(self, path: Points) -> None:
        self._path = path
        self._curvatures = curvatures_of(path)
        self._steering, self._pedals = Steering(Handling()), Pedals()
        self.driven_m = 0.0

    def control(self, scene: Scene, car: Body, speed: float, max_mps2: float = 3.0) -> carla.VehicleControl:
        nearest = int(np.abs(self._path - car.box.centre).argmin())
        self.driven_m = nearest + ((car.box.centre - self._path.item(nearest)) / car.box.heading).real
        ahead = self._path[nearest + 3 : nearest + 8 + int(car.speed)]
        for other in scene.others:
            if other.id != car.id and len(ahead) and np.abs(ahead - other.box.centre).min() < _IN_THE_WAY_M:
                return full_brake()
        steer, _ = self._steering.follow(car, self._path, self._curvatures, self.driven_m)
        throttle, brake = self._pedals.press(car.speed, min(2 * (speed - car.speed), max_mps2))
        return carla.VehicleControl(throttle=throttle, steer=steer, brake=brake)


def drive(path: Points, speed: float, max_mps2: float, length_m: float) -> Script:
    """Drives the first `length_m` of the path. It gives up if that takes too long."""
    follower = PathFollower(path)
    scene, car = yield None
    for _ in range(_MAX_DRIVE_S * TICKS_PER_SECOND):
        scene, car = yield follower.control(scene, car, speed, max_mps2)
        if follower.driven_m > length_m:
            return


def walk(goal: complex, pace: float, ticks: Iterable[int]) -> Script:
    """Walks to the goal, until `ticks` runs out. It waits rather than walk into the side of a vehicle."""
    scene, walker = yield None
    speed = WalkerSpeed()
    for _ in ticks:
        to_goal = goal - walker.box.centre
        if abs(to_goal) < _ARRIVED_M:
            return
        direction = to_goal / abs(to_goal)
        vehicles = (body for body in (scene.ego, *scene.others) if body.kind == "vehicle")
        is_blocked = any(_covers(body, walker.box.centre + direction) for body in vehicles)
        scene, walker = yield speed.control(direction, 0.0 if is_blocked else pace, walker.speed)


def _covers(body: Body, point: complex) -> bool:
    local, size = (point - body.box.centre) / body.box.heading, body.box.half_size
    return abs(local.real) < size.real + 0.4 and abs(local.imag) < size.imag + 0.2
