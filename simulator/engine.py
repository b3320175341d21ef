"""The server's clock: it steps the world, publishes what results, and changes towns."""

import itertools
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

import carla

from simulator import blueprints
from simulator.bodies import IS_VEHICLE, Dynamics
from simulator.errors import RefusedError
from simulator.faults import Faults
from simulator.geometry import Pose
from simulator.habits import habits_of
from simulator.network import STATE_STREAM, Network
from simulator.sensors import SENSORS, CameraSensor, Moment, Payload, Reading, Sensor
from simulator.settings import StandinSettings
from simulator.town import Town, cached_town
from simulator.towns import read_opendrive
from simulator.wire import EPISODE_STATE_TYPE, Record, message_head
from simulator.world import ORIGIN, Actor, World

DEFAULT_EPISODE_SETTINGS: Record = [False, False, [False], True, 0.01, 10, 0.0, True, 3000.0, 2000.0, True]
IDLE_STEP_S = 0.02
"""How often the world steps by itself in asynchronous mode."""
LOAD_FRAMES = 2
"""A new episode begins this many steps after the reply to a load, since the client subscribes anew in between."""
RENDER_THREAD_LAG_S = 0.002
"""The least time from a tick's state to the numbering of its pictures, in the releases that number them late."""
GENERATED_TOWN = "OpenDriveMap"


def installed_version() -> str:
    """The release whose wire format the installed wheel speaks, going by what it offers, as its name varies."""
    if hasattr(carla.World, "is_weather_enabled"):
        return "0.10.0"
    return "0.9.16" if hasattr(carla.TrafficManager, "keep_slow_lane_rule_percentage") else "0.9.15"


class Engine:
    def __init__(self, network: Network, towns: dict[str, Path], settings: StandinSettings, faults: Faults) -> None:
        self.network, self.towns, self.settings, self.faults = network, towns, settings, faults
        self.version = settings.version or installed_version()
        self.blueprints = blueprints.library(settings.profile)
        self.episode_settings = DEFAULT_EPISODE_SETTINGS
        self.generated_opendrive = ""
        self.frame = self.cues = 0
        """The last frame, and how many more the clients have asked for."""
        self._dynamics, self._ids = Dynamics(settings), itertools.count(1)
        self._sensors: dict[int, Sensor] = {}
        self._next: tuple[int, Town, bool] | None = None
        self._unsent: deque[tuple[Sensor, Pose, Reading]] = deque()
        self._late: deque[tuple[int, int, bytes]] = deque()
        self._unnumbered: list[tuple[Sensor, Pose, Payload]] = []
        """Pictures that are drawn, and get their frame number once the render thread comes to them."""
        self._late_controls: deque[tuple[int, Callable[[], None]]] = deque()
        self._frozen: dict[int, bytes] = {}
        self._stepped_at = self._published_at = time.monotonic()
        self._tick_log = open(settings.tick_log, "a", buffering=1) if settings.tick_log else None  # noqa: SIM115
        self.world = self._new_world(self._town(next(iter(towns))))
        self._step()

    def _new_world(self, town: Town) -> World:
        return World(town, self._dynamics, self._ids, habits_of(self.version, self.settings.profile, town.name))

    def _town(self, name: str) -> Town:
        if name == GENERATED_TOWN and self.generated_opendrive:
            return cached_town(name, self.generated_opendrive, self.settings)
        path = self.towns.get(name) or self.towns.get(name.removesuffix("_Opt"))
        if path is None:
            raise RefusedError(f"Map '{name}' not found")
        return cached_town(name, read_opendrive(path), self.settings)

    def load(self, name: str, *, reset_settings: bool) -> None:
        town = self._town(name)
        self.faults.on_load(name)
        self._next = self.frame + LOAD_FRAMES, town, reset_settings

    def spawn(self, description: Record, pose: Pose, parent: int) -> Actor:
        if description[1] not in self.blueprints:
            raise RefusedError("Spawn failed because of invalid actor description")
        actor = self.world.spawn(description, self.blueprints[description[1]], pose, parent)
        if actor.type_id in SENSORS:
            try:
                self._sensors[actor.id] = SENSORS[actor.type_id](actor, self.world, self.settings)
            except (RefusedError, ValueError):
                self.world.destroy(actor)
                raise
            actor.token = self.network.token(actor.id)
            self.network.open_stream(actor.id)
        return actor

    def destroy(self, actor_id: int) -> None:
        self._send_readings()
        self._number_pictures()
        self.world.destroy(self.world.actor(actor_id))
        self._forget(actor_id)

    def _forget(self, sensor_id: int) -> None:
        self._sensors.pop(sensor_id, None)
        self._frozen.pop(sensor_id, None)
        self.network.close_stream(sensor_id)

    def run(self) -> None:
        """Serve for ever. Calls are answered between one reading and the next, so a client thinks while this draws."""
        while True:
            is_synchronous = self.episode_settings[0]
            wait_s = 0.1 if is_synchronous else self._stepped_at + IDLE_STEP_S - time.monotonic()
            if self._unnumbered:
                wait_s = min(wait_s, self._numbering_due_in_s())
            self.network.poll(0 if self._unsent else max(wait_s, 0))
            if self._unnumbered and self._numbering_due_in_s() <= 0:
                self._number_pictures()
            if self._unsent:
                self._send_reading()
            self.faults.on_time()
            self.run_cues()
            if not self.episode_settings[0] and time.monotonic() >= self._stepped_at + IDLE_STEP_S:
                self._step()

    def _numbering_due_in_s(self) -> float:
        fault = self.faults.active("late-number")
        return self._published_at + (fault.ms / 1000 if fault else 0) + RENDER_THREAD_LAG_S - time.monotonic()

    def control(self, apply: Callable[[], None]) -> None:
        """Applies a client's control, at once unless a fault delays it."""
        if fault := self.faults.active("late-control"):
            self._late_controls.append((self.frame + 1 + fault.by, apply))
        else:
            apply()

    def run_cues(self) -> None:
        """Take the steps that clients have asked for."""
        while self.cues:
            self.cues -= 1
            self._send_readings()
            began, world = time.monotonic(), self.world
            self.faults.on_tick(world.town.name, self._watched_places)
            self._step(began if self.settings.ticks_per_s or self.settings.camera_ms else None)
            if self._tick_log:
                vehicles = world.bodies.table[IS_VEHICLE].sum()
                self._tick_log.write(f"{began:.6f} {time.monotonic():.6f} {vehicles:.0f}\n")

    def _watched_places(self) -> list[complex]:
        return [complex(*self.world.bodies.pose(actor_id)[:2]) for actor_id in self.world.watched]

    def _step(self, paced_from: float | None = None) -> None:
        """A step that is paced from a monotonic time publishes nothing, and answers no call, until its time is up."""
        self._send_readings()
        now = time.monotonic()
        since, self._stepped_at = now - self._stepped_at, now
        if self.faults.active("withhold"):
            return
        self.frame += 1
        self._number_pictures()  # the cue came first, so they get this frame's number
        is_new = self._begin_episode()
        fixed = self.episode_settings[2]
        dt = fixed[1] if fixed[0] and fixed[1] > 0 else min(max(since, 1e-3), 0.1)
        world = self.world
        if large_map := world.large_map:
            large_map.tile_reach_m, large_map.actor_reach_m, large_map.spectator_as_ego = self.episode_settings[8:11]
        while self._late_controls and self._late_controls[0][0] <= self.frame:
            self._late_controls.popleft()[1]()
        world.step(dt)
        state = self._message(EPISODE_STATE_TYPE[self.version], ORIGIN, [world.state(dt, is_new=is_new)])
        self._take_readings(Moment(world, dt))
        if paced_from is not None:  # draw now, within the tick's time
            self._unsent = deque((sensor, pose, reading().copy) for sensor, pose, reading in self._unsent)
            time.sleep(max(paced_from + self._paced_tick_s() - time.monotonic(), 0))
        self.network.publish(STATE_STREAM, state)
        self._published_at = time.monotonic()
        while self._late and self._late[0][0] <= self.frame:
            _, stream, held = self._late.popleft()
            self.network.publish(stream, [held])
        if paced_from is not None:
            self._send_readings()

    def _paced_tick_s(self) -> float:
        """Of the step whose readings are still unsent."""
        cameras = sum(isinstance(sensor, CameraSensor) for sensor, _, _ in self._unsent)
        bare_s = 1 / self.settings.ticks_per_s if self.settings.ticks_per_s else 0.0
        return bare_s + cameras * self.settings.camera_ms / 1000

    def _begin_episode(self) -> bool:
        if self._next is None or self.frame < self._next[0]:
            return False
        (_, town, reset_settings), self._next = self._next, None
        for sensor_id in list(self._sensors):
            self._forget(sensor_id)
        if reset_settings:
            self.episode_settings = DEFAULT_EPISODE_SETTINGS
        self.world = self._new_world(town)
        return True

    def _message(self, wire_type: int, pose: Pose, payload: Payload) -> Payload:
        origin = self.world.origin
        local = [pose[0] - origin.real, pose[1] - origin.imag, *pose[2:]]
        return [message_head(wire_type, self.frame, self.world.seconds, local, sum(map(len, payload))), *payload]

    def _take_readings(self, moment: Moment) -> None:
        """Cameras come last, as they do from a GPU."""
        for stream, sensor in sorted(self._sensors.items(), key=lambda item: isinstance(item[1], CameraSensor)):
            if not sensor.is_due(moment.dt):
                continue
            sensor.follow(moment)
            if self.network.is_heard(stream):
                self.network.release_buffers(stream)
                pose = self.world.pose(sensor.actor)
                self._unsent.extend((sensor, pose, reading) for reading in sensor.read(moment, pose))

    def _send_reading(self) -> None:
        sensor, pose, reading = self._unsent.popleft()
        stream, payload = sensor.actor.id, reading()
        if type(sensor) is CameraSensor:
            payload[-1] = self._spoiled(stream, payload[-1])
        message = self._message(sensor.wire_type, pose, payload)
        if not isinstance(sensor, CameraSensor):
            self.network.publish(stream, message)
        elif fault := self.faults.active("late"):
            self._late.append((self.frame + fault.by, stream, b"".join(message)))
        elif self.faults.active("drop"):
            pass
        elif self.world.habits.late_frame_numbers or self.faults.active("late-number"):
            self._unnumbered.append((sensor, pose, payload))
        else:
            self.network.publish(stream, message)

    def _number_pictures(self) -> None:
        for sensor, pose, payload in self._unnumbered:
            self.network.publish(sensor.actor.id, self._message(sensor.wire_type, pose, payload))
        self._unnumbered.clear()

    def _send_readings(self) -> None:
        while self._unsent:
            self._send_reading()

    def _spoiled(self, stream: int, pixels: bytes | memoryview) -> bytes | memoryview:
        if self.faults.active("black"):
            return b"\0\0\0\xff" * (len(pixels) // 4)
        if self.faults.active("white"):
            return b"\xff" * len(pixels)
        if self.faults.active("frozen"):
            return self._frozen.setdefault(stream, bytes(pixels))
        return pixels
