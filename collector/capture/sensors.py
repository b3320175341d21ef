"""The sensors on the ego, and the pairing of their readings by frame number."""

import math
import random
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import carla

from routestore.frames.rig import AnySensor, Mount, Rig, RigCamera, RigGnss, RigImu, RigLidar, RigRadar, Shift

LATE_S = 10.0  # how long a reading may lag once the simulation has moved on
MAX_LATE_TICKS = 20  # how many further ticks a server may need to send a reading
OVERTAKEN_S = 1.0  # how long it may lag a later reading of the same sensor
_SPARE_TICKS = 2  # a reading can arrive before anyone knows that its frame will be saved
_MOVED_ON_TICKS = 5

_BLUEPRINTS = {
    "rgb": "sensor.camera.rgb",
    "semantics": "sensor.camera.semantic_segmentation",
    "instances": "sensor.camera.instance_segmentation",
    "depth": "sensor.camera.depth",
    "lidar": "sensor.lidar.ray_cast",
    "radar": "sensor.other.radar",
    "imu": "sensor.other.imu",
    "gnss": "sensor.other.gnss",
}
LIDAR_DROP_OFF = {"dropoff_general_rate": 0.45, "dropoff_intensity_limit": 0.8, "dropoff_zero_intensity": 0.4}
_NO_DROP_OFF = dict.fromkeys(LIDAR_DROP_OFF, 0.0)


class SensorError(Exception):
    """A reading never came, so the route would have a gap."""


class SensorSpec(NamedTuple):
    """A sensor in the terms that CARLA spawns it from."""

    blueprint: str
    attributes: dict[str, Any]
    transform: carla.Transform


def transform_of(mount: Mount) -> carla.Transform:
    rotation = carla.Rotation(pitch=mount.pitch_deg, yaw=mount.yaw_deg, roll=mount.roll_deg)
    return carla.Transform(carla.Location(mount.x, mount.y, mount.z), rotation)


def draw_shift(rig: Rig, rng: random.Random) -> Shift:
    """It draws for a rig without a twin too, so that the rest of a drive does not depend on the rig."""
    limits = (rig.twin.max_translation, rig.twin.max_rotation) if rig.twin else (0.0, 0.0)
    return Shift(*(round(rng.uniform(-limit, limit), 4) + 0.0 for limit in limits))


def ticks_in_file(sensor: AnySensor, rig: Rig) -> int:
    """How many ticks' readings go into one frame's file. The last is the frame's own."""
    if isinstance(sensor, RigLidar):
        return sensor.ticks_per_sweep
    return rig.ticks_per_frame if isinstance(sensor, RigImu | RigGnss) else 1


def _attributes(sensor: AnySensor, camera_period_s: float) -> dict[str, Any]:
    if isinstance(sensor, RigCamera):
        lens = {"image_size_x": sensor.width, "image_size_y": sensor.height, "fov": sensor.fov_deg}
        return lens | {"sensor_tick": camera_period_s} if camera_period_s else lens
    if isinstance(sensor, RigLidar):
        return {
            "range": sensor.range_m,
            "rotation_frequency": sensor.rotation_hz,
            "points_per_second": sensor.points_per_second,
            "channels": sensor.channels,
            "upper_fov": sensor.upper_fov_deg,
            "lower_fov": sensor.lower_fov_deg,
            "atmosphere_attenuation_rate": 0.004,
            **(LIDAR_DROP_OFF if sensor.drop_off else _NO_DROP_OFF),
        }
    if isinstance(sensor, RigRadar):
        return {
            "range": sensor.range_m,
            "points_per_second": sensor.points_per_second,
            "horizontal_fov": sensor.horizontal_fov_deg,
            "vertical_fov": sensor.vertical_fov_deg,
        }
    return {}


def specs(rig: Rig, *, render_every_tick: bool) -> dict[str, SensorSpec]:
    """By the name of the stream that each sensor feeds."""
    found = {}
    for sensor in rig.sensors:
        # A server turns an IMU's gyroscope against its mount, and its accelerometer with it. So we turn both ourselves.
        mount = Mount(sensor.x, sensor.y, sensor.z) if isinstance(sensor, RigImu) else sensor.mount
        attributes = _attributes(sensor, 0 if render_every_tick else rig.frame_s)
        found[sensor.name] = SensorSpec(_BLUEPRINTS[sensor.kind], attributes, transform_of(mount))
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

    def __init__(
        self, streams: Iterable[str], remedy: str = "", ticks_in_file: Mapping[str, int] | None = None
    ) -> None:
        """`ticks_in_file` is for the streams whose files reach back to earlier ticks. Two files may share a reading."""
        self._changed = threading.Condition(threading.Lock())
        self._held: dict[str, dict[int, Any]] = {stream: {} for stream in streams}
        self._claimed: dict[str, Counter[int]] = {stream: Counter() for stream in self._held}
        self._ticks_in_file = dict.fromkeys(self._held, 1) | dict(ticks_in_file or {})
        self._last_two = dict.fromkeys(self._held, (-1, -1))
        self._world_frame: float = -1
        self._remedy = remedy

    def deliver(self, stream: str, reading: Any) -> None:
        frame = reading.frame
        with self._changed:
            held, claimed = self._held[stream], self._claimed[stream]
            held[frame] = reading
            too_old = frame - self._ticks_in_file[stream] - _SPARE_TICKS
            for old in [old for old in held if old <= too_old and old not in claimed]:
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
                self._claimed[stream][wanted] += 1
            self._changed.notify_all()

    def has_reached(self, frame: int) -> bool:
        """Whether every sensor has sent this frame or a later one."""
        with self._changed:
            return all(newest >= frame for _, newest in self._last_two.values())

    def has_all_claimed(self, wait_s: float) -> bool:
        def has_all() -> bool:
            return all(claimed.keys() <= self._held[stream].keys() for stream, claimed in self._claimed.items())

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
            self._changed.wait_for(lambda: frame in held or self._world_frame >= frame + _MOVED_ON_TICKS)
            if self._changed.wait_for(lambda: frame in held or self._last_two[stream][1] > frame, LATE_S):
                self._changed.wait_for(lambda: frame in held, OVERTAKEN_S)
            self._claimed[stream] -= Counter([frame])
            if frame not in held:
                raise SensorError(f"The server sent no {stream} reading for simulation frame {frame}.{self._remedy}")
            return held.pop(frame) if self._ticks_in_file[stream] == 1 else held[frame]

    def silent(self, wait_s: float) -> list[str]:
        """The sensors that have not sent two readings. A stream connects in the background, and can miss some ticks."""

        def silent() -> list[str]:
            return [stream for stream, (before, _) in self._last_two.items() if before < 0]

        with self._changed:
            self._changed.wait_for(lambda: not silent(), wait_s)
            return silent()

    def phase(self, streams: list[str], ticks_per_frame: int) -> int:
        """On which tick of a saved frame these sensors render. Ask once they are flowing."""
        with self._changed:
            seen = {stream: self._last_two[stream] for stream in streams}
        phases = {last % ticks_per_frame for _, last in seen.values()}
        if len(phases) > 1 or any(last - before != ticks_per_frame for before, last in seen.values()):
            raise SensorError(
                f"The cameras do not render together every {ticks_per_frame} ticks. "
                f"Their last two frames: {seen}.{self._remedy}"
            )
        return phases.pop()
