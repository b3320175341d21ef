"""The sensors on the ego, and the pairing of their readings by frame number."""

import math
import random
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import carla

from routestore.frames.clock import FRAME_S, TICKS_PER_FRAME
from routestore.frames.rig import Mount, Rig, Shift

LATE_S = 10.0  # how long a reading may lag once the simulation has moved on
MAX_LATE_TICKS = 20  # how many further ticks a server may need to send a reading
OVERTAKEN_S = 1.0  # how long it may lag a later reading of the same sensor
_UNCLAIMED_TICKS = 3  # a reading can arrive before anyone knows that its frame will be saved

_CAMERA_BLUEPRINTS = {
    "rgb": "sensor.camera.rgb",
    "semantics": "sensor.camera.semantic_segmentation",
    "depth": "sensor.camera.depth",
}
_LIDAR_DROP_OFF = {
    "atmosphere_attenuation_rate": 0.004,
    "dropoff_general_rate": 0.45,
    "dropoff_intensity_limit": 0.8,
    "dropoff_zero_intensity": 0.4,
}


class SensorError(Exception):
    """A reading never came, so the route would have a gap."""


class SensorSpec(NamedTuple):
    """A sensor in the terms that CARLA spawns it from."""

    blueprint: str
    attributes: dict[str, Any]
    transform: carla.Transform


def transform_of(mount: Mount) -> carla.Transform:
    return carla.Transform(carla.Location(mount.x, mount.y, mount.z), carla.Rotation(yaw=mount.yaw_deg))


def draw_shift(sensors: Rig, rng: random.Random) -> Shift:
    limits = (sensors.twin.max_translation, sensors.twin.max_rotation) if sensors.twin else (0, 0)
    return Shift(*(round(rng.uniform(-limit, limit), 4) for limit in limits))


def specs(sensors: Rig, shift: Shift, *, render_every_tick: bool) -> dict[str, SensorSpec]:
    """By the name of the stream that each sensor feeds."""
    found = {}
    for camera in sensors.shifted(shift).cameras:
        attributes = {"image_size_x": camera.width, "image_size_y": camera.height, "fov": camera.fov_deg}
        if not render_every_tick:
            attributes["sensor_tick"] = FRAME_S
        blueprint = _CAMERA_BLUEPRINTS[camera.stream.kind]
        found[camera.stream.name] = SensorSpec(blueprint, attributes, transform_of(camera.mount))
    for lidar in sensors.lidars:
        attributes = {
            "range": lidar.range_m,
            "rotation_frequency": lidar.rotation_hz,
            "points_per_second": lidar.points_per_second,
            "channels": lidar.channels,
            "upper_fov": lidar.upper_fov_deg,
            "lower_fov": lidar.lower_fov_deg,
            **_LIDAR_DROP_OFF,
        }
        found[lidar.stream.name] = SensorSpec("sensor.lidar.ray_cast", attributes, transform_of(lidar.mount))
    return found


def attach(
    world: carla.World, ego: carla.Actor, wanted: dict[str, SensorSpec], deliver: Callable[[str, Any], None]
) -> list[carla.Sensor]:
    library, attached = world.get_blueprint_library(), []
    for stream, spec in wanted.items():
        blueprint = library.find(spec.blueprint)
        for key, value in spec.attributes.items():
            blueprint.set_attribute(key, str(value))
        attached.append(world.spawn_actor(blueprint, spec.transform, attach_to=ego))
        attached[-1].listen(partial(deliver, stream))
    return attached


class SensorBuffer:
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
            if claimed or self._world_frame in (-1, math.inf):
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
            self._world_frame = math.inf
            self._changed.notify_all()

    def wait_until_idle(self, last_frame: int, wait_s: float) -> bool:
        """After `close`, waits until every sensor has sent all that it was due to send up to this frame."""

        def is_idle() -> bool:
            return all(last + (last - before) > last_frame for before, last in self._last_two.values())

        with self._changed:
            return self._changed.wait_for(is_idle, wait_s)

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
        """On which tick of a saved frame these sensors render. Ask once they are flowing."""
        with self._changed:
            seen = {stream: self._last_two[stream] for stream in streams}
        phases = {last % TICKS_PER_FRAME for _, last in seen.values()}
        if len(phases) > 1 or any(last - before != TICKS_PER_FRAME for before, last in seen.values()):
            raise SensorError(
                f"The cameras do not render together every {TICKS_PER_FRAME} ticks. "
                f"Their last two frames: {seen}.{self._remedy}"
            )
        return phases.pop()
