"""Reports whose turn it is, the agent's or the simulator's, and how the drive ended. It changes no score."""

from __future__ import annotations

import copy
import functools
import inspect
import signal
import traceback
from contextlib import suppress
from types import ModuleType
from typing import Any, Callable

from leaderboard.envs.sensor_interface import SensorInterface, SensorReceivedNoData

from .events import Events
from .trace import TraceWriter

_STAGES = {"__init__": "setup", "set_global_plan": "setup", "setup": "setup", "sensors": "setup", "__call__": "step"}


class DriveWatcher:
    def __init__(self, job: dict[str, Any], events: Events) -> None:
        self._events, self._trace = events, TraceWriter(job["trace"], job["pictures"], job["ticks_per_frame"])
        self._stage = ""  # of the agent, while it is its turn
        self._traffic_manager: Any = None
        self._statistics: Any = None
        self._compute: Callable[..., Any]  # the evaluator's own compute_route_statistics
        self._reported: object = None
        signal.signal(signal.SIGUSR2, self._interrupt)

    def _interrupt(self, *_: object) -> None:
        """Like the evaluator's own time-out, this makes it score the route as far as the agent has come."""
        if self._stage:
            raise TimeoutError("the agent took too long")

    def _turn(self, stage: str) -> None:
        self._stage = stage
        self._events.send("turn", stage=stage)

    def in_agent(self, function: Callable[..., Any], stage: str) -> Callable[..., Any]:
        @functools.wraps(function)
        def call_agent(*args: Any, **options: Any) -> Any:
            if self._stage:  # it calls one of its own methods, and its turn goes on
                return function(*args, **options)
            self._turn(stage)
            try:
                return function(*args, **options)
            except SensorReceivedNoData:
                raise
            except BaseException as error:
                self._events.send("raised", traceback=traceback.format_exc())
                if isinstance(error, Exception):
                    raise
                raise RuntimeError(repr(error)) from error  # the evaluator would let sys.exit() end it
            finally:
                self._turn("")

        return call_agent

    def attach(self, evaluator: ModuleType, agent_class: Any) -> None:
        for name, stage in _STAGES.items():
            setattr(agent_class, name, self.in_agent(getattr(agent_class, name), stage))
        _wrap(agent_class, "__call__", self._step)
        _wrap(SensorInterface, "get_data", self._wait_for_readings)
        _wrap(evaluator, "validate_sensor_configuration", self._validate)
        self._compute = evaluator.StatisticsManager.compute_route_statistics
        _wrap(evaluator.StatisticsManager, "compute_route_statistics", self._score)
        _wrap(evaluator.LeaderboardEvaluator, "run", self._run)

    def _run(self, run: Callable[..., Any], evaluator: Any, *args: Any) -> Any:
        self._traffic_manager, self._statistics = evaluator.traffic_manager, evaluator.statistics_manager
        return run(evaluator, *args)

    def release_traffic_manager(self) -> None:
        """The server would otherwise send the next evaluator to look for it."""
        if self._traffic_manager:
            self._traffic_manager.shut_down()

    def _step(self, step: Callable[..., Any], *args: Any, **options: Any) -> Any:
        with suppress(Exception):  # a copy of the evaluator that counts in another way must still drive
            self._report_progress()
        control = step(*args, **options)
        self._trace.add(control)
        self._events.send("stepped")
        return control

    def _report_progress(self) -> None:
        """The score that stands if this step takes the process down. The evaluator works it out, on a copy."""
        statistics = copy.copy(self._statistics)
        statistics._results = copy.deepcopy(statistics._results)
        is_dated = "route_date_string" in inspect.signature(self._compute).parameters  # carla_garage's
        self._compute(statistics, *(("", 0) if is_dated else (0,)), 0, 0, "Agent crashed")
        record = statistics._results.checkpoint.records[0].to_json()
        if record != self._reported:
            self._events.send("progress", drive=_drive(statistics, with_path=self._reported is None))
            self._reported = record

    def _wait_for_readings(self, get_data: Callable[..., Any], *args: Any, **options: Any) -> Any:
        stage = self._stage
        self._turn("")
        try:
            readings = get_data(*args, **options)
        finally:
            self._turn(stage)
        self._trace.see(readings)
        return readings

    def _validate(self, validate: Callable[..., Any], *args: Any, **options: Any) -> Any:
        try:
            return validate(*args, **options)
        except Exception:
            self._events.send("raised", traceback=traceback.format_exc())
            raise

    def _score(self, compute: Callable[..., Any], statistics: Any, *args: Any, **options: Any) -> Any:
        """The record is sent at once. The evaluator writes it only after its clean-up, in which clients often abort."""
        returned = compute(statistics, *args, **options)
        self._events.send("scored", drive=_drive(statistics, with_path=True))
        return returned


def _drive(statistics: Any, with_path: bool) -> dict[str, Any]:
    """The fields of an `EvaluatorDrive`."""
    scenario, results = statistics._scenario, statistics._results
    criteria, route = (scenario.get_criteria(), scenario.route) if scenario else ([], [])
    drive = {
        "record": results.checkpoint.records[0].to_json(),
        "sensors": results.sensors,
        "frames": {event.get_message(): event.get_frame() for each in criteria for event in each.events},
    }
    if with_path:
        drive["path"] = [(round(place.location.x, 2), round(place.location.y, 2)) for place, _ in route]
    return drive


def _wrap(owner: Any, name: str, around: Callable[..., Any]) -> None:
    """`around` gets the function that it replaces, and then that function's arguments."""
    inner = getattr(owner, name)

    @functools.wraps(inner)
    def outer(*args: Any, **options: Any) -> Any:
        return around(inner, *args, **options)

    setattr(owner, name, outer)
