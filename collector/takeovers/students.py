"""What drives between two recoveries: a user's agent, or the expert with a disturbed steering wheel."""

import random
from typing import Protocol

import carla

from collector.agents.agent_drive import AgentDrive
from collector.expert.interface import Decision, control_of
from collector.takeovers.triggers import Deviation, TakeoverRules
from collector.world.scene import Scene
from routestore.frames.clock import TICK_S, TICKS_PER_SECOND
from routestore.records import TakeoverTrigger

PAUSE_S = (0.5, 3.0)  # of undisturbed driving before each disturbance
OFFSET_M = (0.6, 1.3)  # at which a disturbance ends, half a second ahead
MAX_DISTURBANCE_S = 2.0  # it then fits into a recovery's lead-in

_MIN_SPEED_MPS = 3.0
_SIDEWAYS_JERK_MPS3 = 4.0
_CURVATURE_AT_FULL_LOCK = 0.3  # 1/m, roughly
_MAX_STEER_PER_S = 0.8
_CLEAR_M = 6.0
_SAME_LANE_M = 1.0


class Student(Protocol):
    def start(self) -> None:
        """It gets the controls, for the first time or after a recovery."""

    def watch(self, scene: Scene) -> None:
        """On each tick that the expert drives."""

    def drive(
        self, scene: Scene, decision: Decision, deviation: Deviation
    ) -> tuple[carla.VehicleControl, TakeoverTrigger | None]:
        """Its control for the coming tick, and why the expert's should be applied instead."""


class AgentStudent:
    def __init__(self, agent: AgentDrive) -> None:
        self._agent, self._rules = agent, TakeoverRules()

    def start(self) -> None:
        self._rules = TakeoverRules()

    def watch(self, scene: Scene) -> None:
        """An agent tracks its place on the plan, and filters its readings, so it must not miss a tick."""
        self._agent.step(scene.snapshot)

    def drive(
        self, scene: Scene, decision: Decision, deviation: Deviation
    ) -> tuple[carla.VehicleControl, TakeoverTrigger | None]:
        control = self._agent.step(scene.snapshot)
        return control, self._rules.check(scene, decision, deviation, control)


class SteeringDisturbances:
    """Adds a growing error to the expert's steering, until the car is about to be a drawn distance off its line."""

    def __init__(self, seed: int) -> None:
        self._rng = random.Random(f"disturbances/{seed}")  # its own, so that the traffic stays the same
        self._pause_ticks = self._ticks = self._side = 0
        self._offset_m = self._error = 0.0

    def start(self) -> None:
        self._pause_ticks = round(self._rng.uniform(*PAUSE_S) * TICKS_PER_SECOND)
        self._side, self._offset_m = self._rng.choice((-1, 1)), self._rng.uniform(*OFFSET_M)
        self._ticks, self._error = 0, 0.0

    def watch(self, scene: Scene) -> None:
        pass

    def drive(
        self, scene: Scene, decision: Decision, deviation: Deviation
    ) -> tuple[carla.VehicleControl, TakeoverTrigger | None]:
        control = control_of(decision)
        self._pause_ticks -= 1
        if not self._ticks and (self._pause_ticks > 0 or not _has_room(scene, decision)):
            return control, None
        self._ticks += 1
        per_s = _SIDEWAYS_JERK_MPS3 / (max(scene.ego.speed, 1.0) ** 2 * _CURVATURE_AT_FULL_LOCK)
        self._error += self._side * min(per_s, _MAX_STEER_PER_S) * TICK_S
        control.steer = min(max(control.steer + self._error, -1.0), 1.0)
        is_over = abs(deviation.offset_soon_m) >= self._offset_m or self._ticks * TICK_S >= MAX_DISTURBANCE_S
        return control, "disturbance" if is_over else None


def _has_room(scene: Scene, decision: Decision) -> bool:
    """Whether the expert is just cruising, and nobody can come beside the car while it is off its line."""
    ego = scene.ego
    if ego.speed < _MIN_SPEED_MPS or decision.brake > 0 or decision.line is not None:
        return False
    for body in scene.others:
        place = (body.box.centre - ego.box.centre) / ego.box.heading
        is_in_line = abs(place.imag) < _SAME_LANE_M
        if not is_in_line and abs(place) < _CLEAR_M + (MAX_DISTURBANCE_S + 1) * _closing_mps(
            scene, body.velocity, place
        ):
            return False
    return True


def _closing_mps(scene: Scene, velocity: complex, place: complex) -> float:
    relative = (velocity - scene.ego.velocity) / scene.ego.box.heading
    return max(-(relative / place).real * abs(place), 0.0)
