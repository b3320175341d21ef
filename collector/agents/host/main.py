"""Imports an agent once, and then does for it what an evaluator does, one request of the collector at a time."""

from __future__ import annotations

import faulthandler
import importlib
import importlib.util
import math
import os
import signal
import socket
import sys
import traceback
from types import SimpleNamespace
from typing import Any

import carla
import numpy as np

from . import dialects, provider, substitutes
from .channel import Channel

_OWN_FOLDER = os.path.dirname(__file__)


class _Readings:
    """Takes the place of the agent's `sensor_interface`."""

    def __init__(self) -> None:
        self.latest: dict[str, tuple[int, Any]] = {}

    def get_data(self, frame: int = 0) -> dict[str, tuple[int, Any]]:
        return self.latest


def _import_file(path: str) -> Any:
    """By its own name and with its folder first on the path, as the evaluators do."""
    name = os.path.basename(path).rpartition(".")[0]
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(name, module)
    spec.loader.exec_module(module)
    return module


class AgentHost:
    """Each public method answers the request of its name."""

    def __init__(self, channel: Channel) -> None:
        self._channel, self._readings = channel, _Readings()
        self._agent: Any = None
        self._town, self._opendrive = "", ""
        self._map: carla.Map | None = None

    def load(self, request: dict[str, Any], buffers: list[bytearray]) -> dict[str, Any]:
        sys.path += request["paths"]
        self._import_leaderboard()  # first, as in an evaluator, so that no file beside the agent shadows it
        sys.path[:] = [os.path.dirname(request["file"]), *sys.path, os.getcwd()]
        sys.argv[:] = [request["file"]]
        module = _import_file(request["file"])
        if not hasattr(module, "get_entry_point"):
            raise TypeError("the file has no get_entry_point(), which returns the name of the agent's class")
        self._class = getattr(module, module.get_entry_point())
        if hasattr(self._class, "get_ros_version") and self._class.get_ros_version() != -1:
            raise TypeError("a ROS agent needs its own evaluator: use `routewarden eval --evaluator`")
        self._dialect = dialects.dialect_of(self._class)
        return {"dialect": self._dialect}

    def setup(self, request: dict[str, Any], buffers: list[bytearray]) -> dict[str, Any]:
        if request["town"] != self._town:
            self._town, self._opendrive, self._map = request["town"], "", None
        gps_plan, world_plan = [], []
        for x, y, z, pitch, yaw, latitude, longitude, number in request["plan"]:
            option = self._option(number)
            gps_plan.append(({"lat": latitude, "lon": longitude, "z": z}, option))
            world_plan.append((carla.Transform(carla.Location(x, y, z), carla.Rotation(pitch, yaw, 0)), option))
        self._clock.restart()
        provider.HERO.state = request["hero"]
        self._agent = agent = dialects.construct(self._class, self._dialect, request["config"], request["name"])
        if hasattr(agent, "set_global_plan"):
            agent.set_global_plan(gps_plan, world_plan)
        dialects.set_up(agent, self._dialect, request["config"], request["name"])
        agent.sensor_interface = self._readings
        return {"sensors": agent.sensors(), "track": self._track()}

    def step(self, request: dict[str, Any], buffers: list[bytearray]) -> dict[str, Any]:
        frame, arrays = request["frame"], iter(buffers)
        data: dict[str, tuple[int, Any]] = {}
        for name, kind, value in request["readings"]:
            if kind == "map":
                data[name] = frame, {"opendrive": self._get_opendrive()}
            elif kind == "plain":
                data[name] = frame, value
            else:
                data[name] = frame, np.frombuffer(next(arrays), kind).reshape(value)
        self._readings.latest = data
        provider.HERO.state = request["hero"]
        self._clock.on_carla_tick(SimpleNamespace(frame=frame, **request["timestamp"]))
        control = self._agent() if callable(self._agent) else self._agent.run_step(data, self._clock.get_time())
        if not isinstance(control, carla.VehicleControl):
            raise TypeError(f"run_step returned {control!r}, not a carla.VehicleControl")
        if not math.isfinite(control.throttle + control.steer + control.brake):
            raise ValueError(f"run_step returned {control}, which holds a number that is not finite")
        return {"control": [control.throttle, control.steer, control.brake, control.hand_brake, control.reverse]}

    def destroy(self, request: dict[str, Any], buffers: list[bytearray]) -> dict[str, Any]:
        agent, self._agent = self._agent, None
        dialects.destroy(agent)
        return {}

    def _import_leaderboard(self) -> None:
        substitutes.install()
        dialects.prepare_environment(importlib.import_module("leaderboard.autoagents.autonomous_agent").AutonomousAgent)
        self._clock = importlib.import_module("srunner.scenariomanager.timer").GameTime
        self._option = importlib.import_module("agents.navigation.local_planner").RoadOption
        data_provider = importlib.import_module("srunner.scenariomanager.carla_data_provider").CarlaDataProvider
        provider.restrict(data_provider, self._get_map)

    def _track(self) -> str:
        track = getattr(self._agent, "track", "SENSORS")
        return str(getattr(track, "name", track))

    def _get_opendrive(self) -> str:
        if not self._track().startswith("MAP"):
            raise provider.PrivilegedError("Outside the MAP track, the map")
        if not self._opendrive:
            self._channel.send({"wants_map": True})
            self._opendrive = self._channel.receive()[1][0].decode()
        return self._opendrive

    def _get_map(self) -> carla.Map:
        opendrive = self._get_opendrive()
        if self._map is None:
            self._map = carla.Map(self._town, opendrive)
        return self._map


def _failure(error: BaseException) -> dict[str, str]:
    """The traceback begins at the first frame that is not ours."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith((_OWN_FOLDER, "<frozen ")):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    return {"error": f"{type(error).__name__}: {error}", "traceback": text}


def main(socket_descriptor: int, stacks_descriptor: int) -> None:
    """A fatal signal, and the collector's SIGUSR1 after a hang, write the threads' stacks to the second descriptor."""
    faulthandler.enable(stacks_descriptor)
    faulthandler.register(signal.SIGUSR1, stacks_descriptor, chain=True)
    os.set_inheritable(socket_descriptor, False)
    channel = Channel(socket.socket(fileno=socket_descriptor))
    host = AgentHost(channel)
    while True:
        try:
            request, buffers = channel.receive()
        except (EOFError, ConnectionError):
            os._exit(0)  # the agent's threads must not keep the process
        try:
            reply = getattr(host, request["do"])(request, buffers)
        except BaseException as error:
            reply = _failure(error)
        channel.send(reply)
