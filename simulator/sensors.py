"""What each kind of sensor sends after a step."""

import math
from collections.abc import Callable
from functools import cached_property

import carla
import msgpack
import numpy as np

from simulator import bodies
from simulator.errors import RefusedError
from simulator.geometry import Array, Pose, rotation
from simulator.lidar import Lidar
from simulator.settings import StandinSettings
from simulator.shapes import faces_of
from simulator.weather import Weather, light_of
from simulator.wire import IMAGE_HEAD
from simulator.world import Actor, World

Payload = list[bytes | memoryview]
Reading = Callable[[], Payload]
"""Does the slow part of a reading. Whatever happens to the world meanwhile does not show in it."""
MAX_IMAGE_SIDE, MAX_POINTS_PER_S = 8192, 20_000_000


class Moment:
    """The world after one step. What moves is worked out once, around the first sensor that looks."""

    def __init__(self, world: World, dt: float) -> None:
        self.world, self.dt = world, dt
        self._parts: dict[int, Array] = {}
        self._faces: dict[int, Array] = {}

    def parts(self, sensor: Actor) -> Array:
        host = sensor.parent or sensor.id
        if host not in self._parts:
            self._parts[host] = self.world.moving_parts(complex(*self.world.pose(self.world.actors[host])[:2]))
        return self._parts[host]

    def faces(self, sensor: Actor) -> Array:
        host = sensor.parent or sensor.id
        if host not in self._faces:
            lamps = self.world.signals.lamps(complex(*self.world.pose(self.world.actors[host])[:2]))
            self._faces[host] = faces_of(np.concatenate([self.parts(sensor), lamps]))
        return self._faces[host]


class Sensor:
    """A sensor that sends nothing: the client works out lane invasions by itself."""

    wire_type = 0

    def __init__(self, actor: Actor, world: World, settings: StandinSettings) -> None:
        self.actor, self.world, self.settings, self.attributes = actor, world, settings, actor.attributes
        self._period_s, self._waited_s = float(self.attributes.get("sensor_tick", 0)), math.inf

    def is_due(self, dt: float) -> bool:
        """Call once a step. Time left over counts towards the next reading, so uneven periods alternate."""
        self._waited_s += dt
        if self._waited_s < self._period_s - 1e-6:
            return False
        self._waited_s = self._waited_s - self._period_s if self._waited_s < 2 * self._period_s else 0.0
        return True

    def read(self, moment: Moment, pose: Pose) -> list[Reading]:
        return []

    def noise(self, *names: str) -> Array:
        return self._random.normal(0, [abs(float(self.attributes[f"noise_{name}"])) for name in names])

    @cached_property
    def _random(self) -> np.random.Generator:
        return np.random.default_rng(abs(int(self.attributes["noise_seed"])))


class CollisionSensor(Sensor):
    def read(self, moment: Moment, pose: Pose) -> list[Reading]:
        readings = []
        for contact in self.world.contacts:
            if contact.actor_id == self.actor.parent:
                if contact.label is None:
                    other = self.world.actors[contact.other_id]
                else:
                    other = Actor(0, [0, f"static.{contact.label.name.lower()}", []], label=contact.label)
                readings.append(_packed(self.world.actors[contact.actor_id].record(), other.record(), contact.impulse))
        return readings


class ImuSensor(Sensor):
    wire_type = 5

    def read(self, moment: Moment, pose: Pose) -> list[Reading]:
        column, axes = self.world.bodies.column.get(self.actor.parent), rotation(pose)
        body = np.zeros(bodies.THROTTLE) if column is None else self.world.bodies.table[:, column]
        force = np.add(body[bodies.AX : bodies.THROTTLE], (0, 0, bodies.G)) @ axes
        force += self.noise("accel_stddev_x", "accel_stddev_y", "accel_stddev_z")
        spin = body[bodies.SPIN_X : bodies.AX] @ axes + self.noise("gyro_stddev_x", "gyro_stddev_y", "gyro_stddev_z")
        spin += [float(self.attributes[f"noise_gyro_bias_{axis}"]) for axis in "xyz"]
        return [_packed(force.tolist(), spin.tolist(), math.radians(pose[4] + 90) % math.tau)]


class GnssSensor(Sensor):
    wire_type = 4

    def read(self, moment: Moment, pose: Pose) -> list[Reading]:
        place = self.world.town.roads.map.transform_to_geolocation(carla.Location(*pose[:3]))
        fix = self.noise("lat_stddev", "lon_stddev", "alt_stddev")
        fix += place.latitude, place.longitude, place.altitude
        fix += [float(self.attributes[f"noise_{axis}_bias"]) for axis in ("lat", "lon", "alt")]
        return [_packed(*fix.tolist())]


class LidarSensor(Sensor):
    wire_type = 11

    def __init__(self, actor: Actor, world: World, settings: StandinSettings) -> None:
        super().__init__(actor, world, settings)
        _require(self.attributes, "channels", 1, 1024)
        _require(self.attributes, "points_per_second", 1, MAX_POINTS_PER_S)
        _require(self.attributes, "horizontal_fov", 1, 360)
        _require(self.attributes, "lower_fov", -89, float(self.attributes["upper_fov"]))
        self._lidar = Lidar(world.town, self.attributes)

    def read(self, moment: Moment, pose: Pose) -> list[Reading]:
        parts = moment.parts(self.actor)
        return [lambda: [self._lidar.scan(pose, moment.dt, parts)]]


class CameraSensor(Sensor):
    wire_type = 13

    def __init__(self, actor: Actor, world: World, settings: StandinSettings) -> None:
        from simulator.camera import Camera  # OpenCV takes a fifth of the start-up time, and not every run needs it

        super().__init__(actor, world, settings)
        width, height = (int(_require(self.attributes, f"image_size_{axis}", 1, MAX_IMAGE_SIDE)) for axis in "xy")
        fov = _require(self.attributes, "fov", 1, 170)
        self.camera, self._head = Camera(world.town, width, height, fov), IMAGE_HEAD.pack(width, height, fov)

    def read(self, moment: Moment, pose: Pose) -> list[Reading]:
        faces, weather = moment.faces(self.actor), self.world.weather
        return [lambda: [self._head, self.picture(pose, faces, weather).data.cast("B")]]

    def picture(self, pose: Pose, moving: Array, weather: Weather) -> Array:
        return self.camera.colour(pose, moving, light_of(weather), photo=self.settings.photo)


class DepthSensor(CameraSensor):
    wire_type = 1

    def picture(self, pose: Pose, moving: Array, weather: Weather) -> Array:
        return self.camera.depth(pose, moving)


class LabelSensor(CameraSensor):
    wire_type = 14

    def picture(self, pose: Pose, moving: Array, weather: Weather) -> Array:
        return self.camera.labels(pose, moving)


def _packed(*fields: object) -> Reading:
    return lambda: [msgpack.packb(fields)]


def _require(attributes: dict[str, str], name: str, least: float, most: float) -> float:
    value = float(attributes[name])
    if not least <= value <= most:
        raise RefusedError(f"{name} is {attributes[name]}, but must be from {least} to {most}")
    return value


SENSORS = {
    "sensor.camera.rgb": CameraSensor,
    "sensor.camera.depth": DepthSensor,
    "sensor.camera.semantic_segmentation": LabelSensor,
    "sensor.lidar.ray_cast": LidarSensor,
    "sensor.other.collision": CollisionSensor,
    "sensor.other.gnss": GnssSensor,
    "sensor.other.imu": ImuSensor,
    "sensor.other.lane_invasion": Sensor,
}
