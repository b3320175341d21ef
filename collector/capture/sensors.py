"""The sensors on the ego, and the pairing of their readings by frame number."""

import random
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import carla

from routestore.frames.clock import FRAME_S, TICKS_PER_FRAME

WIDTH, HEIGHT, FOV_DEG = 1024, 512, 110
CAMERA_X_M, CAMERA_Z_M = -1.5, 2.0
LIDAR_MOUNT = carla.Transform(carla.Location(z=2.5), carla.Rotation(yaw=-90.0))
LIDAR = "lidar"
SHIFTED = "_augmented"

LATE_S = 10.0  # how long a reading may lag once the simulation has moved on
MAX_LATE_TICKS = 20  # how many further ticks a server may need to send a reading
OVERTAKEN_S = 1.0  # how long it may lag a later reading of the same sensor
_UNCLAIMED_TICKS = 3  # a reading can arrive before anyone knows that its frame will be saved

_CAMERAS = {
    "rgb": "sensor.camera.rgb",
    "semantics": "sensor.camera.semantic_segmentation",
    "depth": "sensor.camera.depth",
}
_LIDAR_ATTRIBUTES = {
    "range": 85,
    "rotation_frequency": 10,
    "points_per_second": 600_000,
    "channels": 64,
    "upper_fov": 10,
    "lower_fov": -30,
    "atmosphere_attenuation_rate": 0.004,
    "dropoff_general_rate": 0.45,
    "dropoff_intensity_limit": 0.8,
    "dropoff_zero_intensity": 0.4,
}


class SensorError(Exception):
    """A reading never came, so the route would have a gap."""


class Shift(NamedTuple):
    """Of the second camera against the first. Both are positive to the right."""

    translation_m: float
    rotation_deg: float


class SensorSet(NamedTuple):
    cameras: tuple[str, ...]  # each has a shifted twin
    lidar: bool
    birds_eye: bool
    largest_shift: Shift

    def draw_shift(self, rng: random.Random) -> Shift:
        return Shift(*(round(rng.uniform(-limit, limit), 4) for limit in self.largest_shift))


SETS = {
    "camera": SensorSet(("rgb",), lidar=False, birds_eye=False, largest_shift=Shift(1.5, 20.0)),
    "simlingo": SensorSet(("rgb",), lidar=True, birds_eye=False, largest_shift=Shift(1.5, 20.0)),
    "garage": SensorSet(("rgb", "semantics", "depth"), lidar=True, birds_eye=True, largest_shift=Shift(1.0, 5.0)),
}


class Mount(NamedTuple):
    blueprint: str
    attributes: dict[str, Any]
    transform: carla.Transform


def mounts(sensors: SensorSet, shift: Shift, *, render_every_tick: bool) -> dict[str, Mount]:
    """By the name of the stream that each sensor feeds."""
    lens: dict[str, float] = {"image_size_x": WIDTH, "image_size_y": HEIGHT, "fov": FOV_DEG}
    if not render_every_tick:
        lens["sensor_tick"] = FRAME_S
    found = {
        kind + suffix: Mount(
            _CAMERAS[kind], lens, carla.Transform(carla.Location(CAMERA_X_M, y, CAMERA_Z_M), carla.Rotation(yaw=yaw))
        )
        for kind in sensors.cameras
        for suffix, (y, yaw) in (("", (0.0, 0.0)), (SHIFTED, shift))
    }
    if sensors.lidar:
        found[LIDAR] = Mount("sensor.lidar.ray_cast", _LIDAR_ATTRIBUTES, LIDAR_MOUNT)
    return found


def attach(
    world: carla.World, ego: carla.Actor, wanted: dict[str, Mount], deliver: Callable[[str, Any], None]
) -> list[carla.Sensor]:
    library, attached = world.get_blueprint_library(), []
    for stream, mount in wanted.items():
        blueprint = library.find(mount.blueprint)
        for key, value in mount.attributes.items():
            blueprint.set_attribute(key, str(value))
        attached.append(world.spawn_actor(blueprint, mount.transform, attach_to=ego))
        attached[-1].listen(partial(deliver, stream))
    return attached


class Inbox:
    """Holds readings from their arrival, on the client's threads, until the writer takes them.

    Only claimed frames and the last few ticks are kept, so memory is bounded by the writer's queue.
    """

    def __init__(self, streams: Iterable[str], remedy: str = "") -> None:
        self._changed = threading.Condition(threading.Lock())
        self._held: dict[str, dict[int, Any]] = {stream: {} for stream in streams}
        self._claimed: dict[str, set[int]] = {stream: set() for stream in self._held}
        self._last_two = dict.fromkeys(self._held, (-1, -1))
        self._world_frame: float = -1
        self._remedy = remedy

    def deliver(self, stream: str, reading: Any) -> None:
        frame = reading.frame
        with self._changed:
            held, claimed = self._held[stream], self._claimed[stream]
            held[frame] = reading
            for old in [old for old in held if old <= frame - _UNCLAIMED_TICKS and old not in claimed]:
                del held[old]
            newest = self._last_two[stream][1]
            if frame > newest:
                self._last_two[stream] = newest, frame
            if claimed or self._world_frame < 0:
                self._changed.notify_all()

    def claim(self, frame: int, readings: Iterable[tuple[str, int]]) -> None:
        """The simulation has reached `frame`, and these readings, by stream and frame, will be taken."""
        with self._changed:
            self._world_frame = frame
            for stream, wanted in readings:
                self._claimed[stream].add(wanted)
            self._changed.notify_all()

    def has_all_claimed(self, wait_s: float) -> bool:
        def has_all() -> bool:
            return all(claimed <= self._held[stream].keys() for stream, claimed in self._claimed.items())

        with self._changed:
            return self._changed.wait_for(has_all, wait_s)

    def close(self) -> None:
        """No tick will follow, so whatever is still missing is late from now on."""
        with self._changed:
            self._world_frame = float("inf")
            self._changed.notify_all()

    def take(self, stream: str, frame: int) -> Any:
        held = self._held[stream]
        with self._changed:
            # A server that loads a tile holds back ticks and readings alike. That wait is the watchdog's to judge.
            self._changed.wait_for(lambda: frame in held or self._world_frame >= frame + TICKS_PER_FRAME)
            if self._changed.wait_for(lambda: frame in held or self._last_two[stream][1] > frame, LATE_S):
                self._changed.wait_for(lambda: frame in held, OVERTAKEN_S)
            self._claimed[stream].discard(frame)
            if frame not in held:
                raise SensorError(f"The server sent no {stream} reading for simulation frame {frame}.{self._remedy}")
            return held.pop(frame)

    def silent(self, wait_s: float) -> list[str]:
        """The sensors that have not sent two readings. A stream connects in the background, and can miss some ticks."""

        def silent() -> list[str]:
            return [stream for stream, (before, _) in self._last_two.items() if before < 0]

        with self._changed:
            self._changed.wait_for(lambda: not silent(), wait_s)
            return silent()

    def phase(self, streams: list[str]) -> int:
        """Which of every five frames these sensors render. Ask once they are flowing."""
        with self._changed:
            seen = {stream: self._last_two[stream] for stream in streams}
        phases = {last % TICKS_PER_FRAME for _, last in seen.values()}
        if len(phases) > 1 or any(last - before != TICKS_PER_FRAME for before, last in seen.values()):
            raise SensorError(
                f"The cameras do not render together on every fifth tick. Their last two frames: {seen}.{self._remedy}"
            )
        return phases.pop()
