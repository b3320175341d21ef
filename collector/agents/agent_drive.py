"""A user's agent on one route: set up, asked for a control on each tick, and destroyed."""

import sys

import carla

from collector.agents import sensor_list
from collector.agents.agent_process import AgentError, AgentProcess
from collector.agents.agent_sensors import AgentSensors
from collector.agents.global_plan import GeoReference, dense_plan
from collector.agents.host.dialects import BENCH2DRIVE
from collector.capture.rig import AdvanceTick
from collector.geometry import point
from collector.navigation.course import Course
from collector.settings import DriveSettings
from collector.world.town import Town
from routestore.frames.clock import TICK_S
from routestore.records import AgentFailure

_WARM_UP_TICKS = 10  # as many as the leaderboard throws away
_FIRST_STEP_FACTOR = 5  # of the time for a step: agents build their planners and compile their models on the first


class AgentDrive:
    """The agent's errors are not raised. After the first, `failure` is set and the control is a full brake."""

    def __init__(
        self, process: AgentProcess, settings: DriveSettings, town: Town, ego: carla.Vehicle, course: Course, name: str
    ) -> None:
        self._process, self._settings, self._town, self._ego_id = process, settings, town, ego.id
        self.failure: AgentFailure | None = None
        self._steps = 0
        reference = GeoReference(town.map.to_opendrive())
        process.opendrive = town.map.to_opendrive
        wanted = []
        process.start()
        try:
            request = {
                "do": "setup",
                "name": name,
                "config": settings.collector.agent_config,
                "town": town.name,
                "plan": dense_plan(course, reference),
                "hero": self._hero(town.ticker.snapshot),
            }
            reply = process.ask(request, "setup", settings.agent_start_s)
            wanted = sensor_list.checked(reply["sensors"], reply["track"], process.dialect)
        except AgentError as error:
            self._fail(error)
        self._sensors = AgentSensors(town.world, ego, wanted, reference)

    def warm_up(self, tick: AdvanceTick) -> AdvanceTick:
        """Ticks until the sensors flow. Returns the way to run any further tick before the first step."""

        def tick_and_wait() -> carla.WorldSnapshot:
            snapshot = tick()
            self._sensors.missing(snapshot.frame)
            self._process.on_wait()
            return snapshot

        for _ in range(_WARM_UP_TICKS):
            tick_and_wait()
        return tick_and_wait

    def step(self, snapshot: carla.WorldSnapshot) -> carla.VehicleControl:
        """Call it on every tick. Raises SensorError, which is the simulator's fault."""
        if self.failure:
            return carla.VehicleControl(brake=1.0)
        readings, buffers = self._sensors.read(snapshot)
        request = {
            "do": "step",
            "frame": snapshot.frame,
            "timestamp": {"delta_seconds": TICK_S, "elapsed_seconds": snapshot.timestamp.elapsed_seconds},
            "readings": readings,
            "hero": self._hero(snapshot),
        }
        self._steps += 1
        limit_s = self._settings.agent_step_s * (_FIRST_STEP_FACTOR if self._steps == 1 else 1)
        try:
            throttle, steer, brake, hand_brake, reverse = self._process.ask(request, "crash", limit_s, buffers)[
                "control"
            ]
        except AgentError as error:
            self._fail(error)
            return carla.VehicleControl(brake=1.0)
        pedals = min(max(throttle, 0.0), 1.0), min(max(brake, 0.0), 1.0)
        return carla.VehicleControl(pedals[0], min(max(steer, -1.0), 1.0), pedals[1], hand_brake, reverse)

    def finish(self) -> None:
        """The Traffic Manager must be at rest. As on the leaderboard, an error in `destroy` does not change a score."""
        self._sensors.remove(self._town.ticker.snapshot.frame)
        if self._process.pid is None:
            return
        try:
            self._process.ask({"do": "destroy"}, "crash", self._settings.agent_step_s)
        except AgentError as error:
            print(f"In destroy(), {error}", file=sys.stderr)
            self._process.stop()
        if self.failure:
            self._process.stop()  # an error of the GPU, say, would last into the next route

    def _fail(self, error: AgentError) -> None:
        print(error, file=sys.stderr)
        self.failure = error.failure

    def _hero(self, snapshot: carla.WorldSnapshot) -> list[tuple[float, float, float]]:
        if self._process.dialect != BENCH2DRIVE:
            return []
        ego = snapshot.find(self._ego_id)
        pose = ego.get_transform()
        rotation = pose.rotation.pitch, pose.rotation.yaw, pose.rotation.roll
        motion = ego.get_velocity(), ego.get_angular_velocity(), ego.get_acceleration()
        return [point(pose.location), rotation, *map(point, motion)]
