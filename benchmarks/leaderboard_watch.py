"""Looks on from inside the evaluator's process: times the agent's steps, and writes the trace of a drive."""

import ctypes
import dataclasses
import signal
import time
from collections.abc import Callable
from typing import Any

import carla

from benchmarks.leaderboard_trace import Trace, WorldReader

_RELIST_STEPS = 20  # a scenario that is set up on the way brings criteria of its own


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
        self._world: WorldReader | None = None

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
            hero = self.scenario.ego_vehicles[0]
            self._world = self._world or WorldReader(hero)
            bodies = self._world.read(hero.get_world().get_snapshot())
            self.trace.tick(seconds, *bodies, control, getattr(agent, "decision", None))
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
