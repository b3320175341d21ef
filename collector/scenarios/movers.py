"""How a scenario's actors drive and walk.

A vehicle steers with its wheels, but its speed is set on each tick. Pedals would make the timing depend on the
blueprint, on a gearbox that starts in neutral, and on whether the physics has put the vehicle to sleep.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Literal

import carla
import numpy as np

from collector.expert.control import Steering
from collector.expert.handling import Handling
from collector.geometry import Boxes, touching
from collector.scenarios.paths import SAME_LEVEL_M, Path
from collector.world.moving_off import WalkerSpeed
from collector.world.scene import Body, Scene
from routestore.frames.clock import TICK_S

Speed = float | Callable[[Scene], float]  # m/s
Blindness = Literal["nobody", "ego", "everyone"]
StopLines = Sequence[tuple[float, carla.TrafficLight]]  # metres along the path

USUAL_MPS2 = 3.8  # what a car gains at the three quarters of throttle that the leaderboard's actors use
_PLANNED_BRAKING_MPS2, _FULL_BRAKING_MPS2 = 4.0, 8.0
_SIDEWAYS_MPS2 = 7.0
_LOOK_EVERY_TICKS = 4
_OTHERS_WITHIN_M = 200.0
_PUSH_MPS = 2.0  # the set speed stays this near the measured one, so that a car does not plough on after a crash
_FIRST_TICKS = 10
_ROLLING_THROTTLE = 0.45  # keeps the wheels turning with the car
_STANDING_MPS = 0.05
_PATH_END_M = 25.0


class Surroundings:
    """The ego and all vehicles and walkers on one tick. They are looked up only if some mover asks."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene

    @cached_property
    def bodies(self) -> list[Body]:
        return [self.scene.ego, *(body for body in self.scene.around(_OTHERS_WITHIN_M) if body.kind != "static")]

    @cached_property
    def boxes(self) -> Boxes:
        return Boxes.of([body.box for body in self.bodies])


def _arriving_speed(room_m: float, final_mps: float, braking_mps2: float) -> float:
    return math.sqrt(max(final_mps**2 + 2 * braking_mps2 * room_m, 0.0))


class Mover:
    """Moves one actor along a path.

    On the path's main part it does not react to those that it is `blind_to`. Before and after that part the
    leaderboard's actor does not exist, and this one brakes for everyone.
    """

    def __init__(
        self,
        path: Path,
        speed: Speed,
        *,
        blind_to: Blindness = "nobody",
        acceleration_mps2: float = USUAL_MPS2,
        braking_mps2: float = _PLANNED_BRAKING_MPS2,
        gap_m: float = 4.0,
        stop_at_m: float = math.inf,
        stop_lines: StopLines = (),
        at_m: float | None = None,
        start_mps: float | None = None,
    ) -> None:
        self.path, self.speed, self.blind_to, self.at_m = path, speed, blind_to, at_m
        self.acceleration_mps2, self.braking_mps2 = acceleration_mps2, braking_mps2
        self.is_braking = False
        self.revs_for_s = 0.0  # it stands this long with its throttle open before it moves
        self.set_mps = start_mps
        self._gap_m, self._stop_at_m, self._stop_lines = gap_m, min(stop_at_m, path.length_m - 1), stop_lines
        self._safe_mps, self._ticks = math.inf, 0
        self._steering: Steering | None = None
        self._start_pose: carla.Transform | None = None
        self._walking = WalkerSpeed()

    @property
    def is_past_main_part(self) -> bool:
        return self.at_m is not None and self.at_m >= self.path.end_m - 1.5

    @property
    def is_forcing_its_way(self) -> bool:
        return self.blind_to != "nobody" and not self.is_past_main_part

    @property
    def is_near_path_end(self) -> bool:
        return self.at_m is not None and self.at_m > self.path.length_m - _PATH_END_M

    def run_on_the_spot(self, state: carla.ActorSnapshot) -> list[object]:
        """For a vehicle with a `start_mps`: it has that speed, and is put back on each tick."""
        self._start_pose = self._start_pose or state.get_transform()
        return [
            carla.command.ApplyTransform(state.id, self._start_pose),
            carla.command.ApplyVehicleControl(state.id, carla.VehicleControl(throttle=_ROLLING_THROTTLE)),
            carla.command.ApplyTargetVelocity(state.id, self._start_pose.get_forward_vector() * (self.set_mps or 0.0)),
        ]

    def commands(self, body: Body, around: Surroundings) -> list[object]:
        path = self.path
        at_m = path.nearest(body.box.centre) if self.at_m is None else path.locate(body.box.centre, self.at_m)
        self.at_m = at_m
        if self.revs_for_s > 0:
            self.revs_for_s -= TICK_S
            return [carla.command.ApplyVehicleControl(body.id, carla.VehicleControl(_ROLLING_THROTTLE, brake=1.0))]
        if self._ticks % _LOOK_EVERY_TICKS == 0:
            self._safe_mps = self._safe_speed(body, at_m, around)
        self._ticks += 1
        wanted = min(self._wanted(around.scene), self._safe_mps)
        if body.kind == "walker":
            aim = path.point(at_m + 3) - body.box.centre
            pace = wanted if at_m < self._stop_at_m else 0.0
            return [carla.command.ApplyWalkerControl(body.id, self._walking.control(aim / abs(aim), pace, body.speed))]
        wanted = min(wanted, _arriving_speed(self._stop_at_m - at_m, 0.0, self.braking_mps2))
        return self._drive(body, at_m, wanted, around.scene)

    def _wanted(self, scene: Scene) -> float:
        return self.speed(scene) if callable(self.speed) else self.speed

    def _drive(self, body: Body, at_m: float, wanted: float, scene: Scene) -> list[object]:
        before = body.speed if self.set_mps is None else self.set_mps
        if self._ticks > _FIRST_TICKS:
            before = min(before, body.speed + _PUSH_MPS)
        slowest = before - max(self.braking_mps2, _FULL_BRAKING_MPS2) * TICK_S
        speed = self.set_mps = max(min(wanted, before + self.acceleration_mps2 * TICK_S), slowest, 0.0)
        self.is_braking = speed < before - TICK_S or speed < _STANDING_MPS
        if speed < _STANDING_MPS:
            return [carla.command.ApplyVehicleControl(body.id, carla.VehicleControl(brake=1.0))]
        self._steering = self._steering or Steering(Handling.of(body.actor))
        steer, _ = self._steering.follow(body, self.path.points, self.path.curvatures, at_m)
        velocity = speed * body.box.heading
        climbing = scene.snapshot.find(body.id).get_velocity().z  # left to gravity and the suspension
        return [
            carla.command.ApplyVehicleControl(body.id, carla.VehicleControl(throttle=_ROLLING_THROTTLE, steer=steer)),
            carla.command.ApplyTargetVelocity(body.id, carla.Vector3D(velocity.real, velocity.imag, climbing)),
        ]

    def _safe_speed(self, body: Body, at_m: float, around: Surroundings) -> float:
        path, half = self.path, body.box.half_size
        blind_to = self.blind_to if path.begin_m - 1 <= at_m < path.end_m else "nobody"
        if blind_to == "everyone":
            return math.inf
        speed = max(body.speed, self._wanted(around.scene))
        # A walker stops on the spot, and only for what is right before it.
        gap_m = (0.5 if body.kind == "walker" else self._gap_m) + body.speed * _LOOK_EVERY_TICKS * TICK_S
        first = path.index(at_m + half.real + 0.5)
        last = path.index(first + gap_m + speed**2 / (2 * self.braking_mps2) + 1)
        safe = math.inf
        ahead = slice(first, last + 1)
        hits = touching(around.boxes, path.points[ahead], path.headings[ahead], complex(0.5, half.imag))
        for which, step in zip(*(each.tolist() for each in hits), strict=True):
            other = around.bodies[which]
            is_ignored = other.id == body.id or (which == 0 and blind_to == "ego" and first + step < path.end_m)
            if not is_ignored and abs(other.z - path.z.item(first + step)) < SAME_LEVEL_M:
                is_oncoming = (other.box.heading / path.headings.item(first + step)).real < 0
                if path.unswerved is not None and is_oncoming and which != 0:
                    # Only the ego makes room. With any other vehicle, each would wait for the other for good.
                    self.path = path.unswerved
                its_mps = max((other.velocity / path.headings.item(first + step)).real, 0.0)
                safe = min(safe, _arriving_speed(step - gap_m, its_mps, self.braking_mps2))
        for line_m, light in self._stop_lines:
            room_m = line_m - at_m - half.real - 2
            can_stop = body.speed < _arriving_speed(room_m + 2, 0.0, _FULL_BRAKING_MPS2)
            if can_stop and line_m < last + 5 and light.state != carla.TrafficLightState.Green:
                safe = min(safe, _arriving_speed(room_m, 0.0, self.braking_mps2))
        if blind_to == "nobody" and body.kind == "vehicle":
            bend = np.abs(path.curvatures[path.index(at_m) : path.index(at_m + 3 + body.speed) + 1]).max()
            safe = min(safe, math.sqrt(_SIDEWAYS_MPS2 / max(bend, 1e-4)))
        return safe
