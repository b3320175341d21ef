"""Looks on from inside the evaluator's process: times the agent's steps, and writes the trace of a drive."""

import ctypes
import dataclasses
import math
import signal
import time
from collections.abc import Callable
from typing import Any, BinaryIO

import carla
import msgspec
import numpy as np

TRACE_REACH_M = 80.0
MAX_TRACED_POINTS = 40
_RELIST_STEPS = 20  # a scenario that is set up on the way brings criteria of its own


def _plain(value: Any) -> Any:
    """For JSON, whatever fields a Decision has. A point is [x, y], and a long array is thinned."""
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if hasattr(value, "_asdict"):
        return {name: _plain(field) for name, field in value._asdict().items()}
    if isinstance(value, np.ndarray) and value.ndim:
        value = value[:: max(math.ceil(len(value) / MAX_TRACED_POINTS), 1)]
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, complex):
        return [round(value.real, 2), round(value.imag, 2)]
    return round(value, 3) if isinstance(value, float) else value


class Trace:
    """One JSON line a tick, and one for each event. Each has `t`, the simulated time in seconds."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._kinds: dict[int, tuple[str, list[float]] | None] = {}

    def write(self, **fields: object) -> None:
        self._file.write(msgspec.json.encode(fields, enc_hook=repr) + b"\n")

    def tick(self, seconds: float, hero: carla.Vehicle, control: carla.VehicleControl, decision: object) -> None:
        world = hero.get_world()
        snapshot = world.get_snapshot()
        self._meet(world, snapshot)
        here = snapshot.find(hero.id).get_transform().location
        states = (snapshot.find(actor_id) for actor_id, kind in self._kinds.items() if kind and actor_id != hero.id)
        near = [each for each in states if each and each.get_transform().location.distance(here) < TRACE_REACH_M]
        self.write(
            t=seconds,
            ego=self._body(snapshot.find(hero.id)),
            control=_plain([control.steer, control.throttle, control.brake]),
            decision=_plain(decision),
            actors=list(map(self._body, near)),
        )

    def _meet(self, world: carla.World, snapshot: carla.WorldSnapshot) -> None:
        new = [state.id for state in snapshot if state.id not in self._kinds]
        self._kinds |= dict.fromkeys(new)
        for actor in world.get_actors(new) if new else ():
            if actor.type_id.startswith(("vehicle.", "walker.", "static.")):
                extent = actor.bounding_box.extent
                self._kinds[actor.id] = actor.type_id, _plain([2 * extent.x, 2 * extent.y, 2 * extent.z])

    def _body(self, state: carla.ActorSnapshot) -> dict[str, object]:
        placed, (type_id, size) = state.get_transform(), self._kinds[state.id]
        at = placed.location
        numbers = {"x": at.x, "y": at.y, "z": at.z, "yaw": placed.rotation.yaw, "speed": state.get_velocity().length()}
        return {"id": state.id, "type": type_id, "size": size} | {name: round(n, 2) for name, n in numbers.items()}


@dataclasses.dataclass
class Watch:
    evaluator: Any
    heartbeat: ctypes.c_long
    trace: Trace | None
    time_limit_s: float
    stop_at_collision: bool

    def __post_init__(self) -> None:
        self.step_cpu_s: list[float] = []
        self.stopped = ""
        self.scenario: Any = None
        """The evaluator's RouteScenario, which it lets go of at the end."""
        self._criteria: list[Any] = []
        self._events: set[int] = set()
        self._triggered = 0
        self._seconds = 0.0

    def around(self, run_step: Callable[..., carla.VehicleControl]) -> Callable[..., carla.VehicleControl]:
        def watched(agent: object, input_data: object, timestamp: float, *more: object) -> carla.VehicleControl:
            self.scenario = self.evaluator.route_scenario
            began = time.thread_time()
            control = run_step(agent, input_data, timestamp, *more)
            self.step_cpu_s.append(time.thread_time() - began)
            self._after_step(agent, control, round(timestamp, 2))
            return control

        return watched

    @property
    def triggered(self) -> list[str]:
        """The types of the scenarios that have started."""
        started = self.scenario.scenario_triggerer._triggered_scenarios
        return [config.type for config in self.scenario.scenario_configurations if config.route_var_name in started]

    @property
    def set_up(self) -> list[str]:
        """The types of the scenarios that have started, or would have if the hero had come to them."""
        waiting = self.scenario.missing_scenario_configurations
        return [config.type for config in (*(each.config for each in self.scenario.list_scenarios), *waiting)]

    def _after_step(self, agent: object, control: carla.VehicleControl, seconds: float) -> None:
        if self.heartbeat.value % _RELIST_STEPS == 0:
            self._criteria = self.scenario.get_criteria()
        self.heartbeat.value += 1
        self.note_events()
        self._seconds = seconds
        if self.trace:
            self.trace.tick(seconds, self.scenario.ego_vehicles[0], control, getattr(agent, "decision", None))
        if seconds >= self.time_limit_s:
            self._stop("time limit")

    def note_events(self) -> None:
        """Those since the last step."""
        triggered = self.triggered
        if self.trace and len(triggered) > self._triggered:
            self.trace.write(t=self._seconds, event="SCENARIO_STARTED", message=", ".join(triggered))
        self._triggered = len(triggered)
        for event in (event for criterion in self._criteria for event in criterion.events):
            kind = event.get_type().name
            if id(event) not in self._events and kind != "ROUTE_COMPLETION":
                self._events.add(id(event))
                if self.trace:
                    self.trace.write(t=self._seconds, event=kind, message=event.get_message())
                if self.stop_at_collision and kind.startswith("COLLISION"):
                    self._stop("collision")

    def _stop(self, reason: str) -> None:
        """As Ctrl-C does, after which the evaluator scores what was driven."""
        self.stopped = self.stopped or reason
        self.evaluator.manager.signal_handler(signal.SIGINT, None)
