"""What each kind of sensor sends after a step."""

import math
from collections import deque
from collections.abc import Callable
from functools import cached_property

import carla
import msgpack
import numpy as np

from simulator import bodies
from simulator.errors import RefusedError
from simulator.geometry import Array, Pose, flat, rotation
from simulator.lidar import Lidar
from simulator.radar import Radar
from simulator.settings import StandinSettings
from simulator.shapes import ANCHOR, faces_of
from simulator.weather import Weather, light_of
from simulator.wire import IMAGE_HEAD
from simulator.world import Actor, World

Payload = list[bytes | memoryview]
Reading = Callable[[], Payload]
"""Does the slow part of a reading. Whatever happens to the world meanwhile does not show in it."""
MAX_IMAGE_SIDE, MAX_POINTS_PER_S, MAX_RADAR_POINTS_PER_S = 8192, 20_000_000, 1_000_000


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

    @cached_property
    def bodies(self) -> tuple[Array, Array, Array]:
        """The id, the place as a complex number, and the velocity of each."""
        table = self.world.bodies.table.copy()
        return table[bodies.ID].astype(int), table[bodies.X] + 1j * table[bodies.Y], table[bodies.VX : bodies.SPIN_X].T

    def engine_position(self, pose: Pose) -> Array:
        """From the origin that a large map moves, so it jumps when that does."""
        origin = self.world.origin
        return np.array([pose[0] - origin.real, pose[1] - origin.imag, pose[2]])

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

    def follow(self, moment: Moment) -> None:
        """Called on each step on which it is due, even if no client listens."""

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


class MovingSensor(Sensor):
    """As in CARLA, it works out its motion from its last positions. Before its first step, those are all 0."""

    def __init__(self, actor: Actor, world: World, settings: StandinSettings) -> None:
        super().__init__(actor, world, settings)
        self.positions = deque([np.zeros(3)] * 3, 3)

    def follow(self, moment: Moment) -> None:
        self.positions.append(moment.engine_position(self.world.pose(self.actor)))


class ImuSensor(MovingSensor):
    wire_type = 5

    def read(self, moment: Moment, pose: Pose) -> list[Reading]:
        earlier, before, now = self.positions
        force = (now - 2 * before + earlier) / max(moment.dt, self._period_s) ** 2
        force = np.add(force, (0, 0, bodies.G)) @ rotation(pose)
        force += self.noise("accel_stddev_x", "accel_stddev_y", "accel_stddev_z")
        spin = self.noise("gyro_stddev_x", "gyro_stddev_y", "gyro_stddev_z")
        spin += [float(self.attributes[f"noise_gyro_bias_{axis}"]) for axis in "xyz"]
        if (column := self.world.bodies.column.get(self.actor.parent)) is not None:
            of_parent = self.world.bodies.table[bodies.SPIN_X : bodies.AX, column]
            # CARLA applies the mount's rotation here, where its inverse would be right.
            spin += rotation(self.actor.mount) @ (of_parent @ rotation(self.world.bodies.pose(self.actor.parent)))
        return [_packed(force.tolist(), spin.tolist(), math.radians(pose[4] + 90) % math.tau)]


class GnssSensor(Sensor):
    wire_type = 4

    def read(self, moment: Moment, pose: Pose) -> list[Reading]:
        # The installed client's own conversion runs one way or the other, as its release does.
        convert = self.world.town.roads.map.transform_to_geolocation
        rises_with_y = convert(carla.Location(y=1)).latitude > convert(carla.Location()).latitude
        y = pose[1] if rises_with_y == self.world.habits.latitude_rises_with_y else -pose[1]
        place = convert(carla.Location(pose[0], y, pose[2]))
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
        self._lidar = Lidar(world.town, self.attributes, is_upright=actor.mount[3] == actor.mount[5] == 0)

    def read(self, moment: Moment, pose: Pose) -> list[Reading]:
        parts = moment.parts(self.actor)
        return [lambda: [self._lidar.scan(pose, moment.dt, parts)]]


class RadarSensor(MovingSensor):
    wire_type = 9

    def __init__(self, actor: Actor, world: World, settings: StandinSettings) -> None:
        super().__init__(actor, world, settings)
        _require(self.attributes, "points_per_second", 1, MAX_RADAR_POINTS_PER_S)
        _require(self.attributes, "horizontal_fov", 0, 179)
        _require(self.attributes, "vertical_fov", 0, 179)
        self._radar = Radar(world.town, self.attributes)
        self.positions.append(Moment(world, 0).engine_position(world.pose(actor)))

    def read(self, moment: Moment, pose: Pose) -> list[Reading]:
        parts, (_, places, velocities) = moment.parts(self.actor), moment.bodies
        dt = max(moment.dt, self._period_s)
        own_velocity = (self.positions[-1] - self.positions[-2]) / dt
        return [lambda: [self._radar.scan(pose, dt, own_velocity, parts, places, velocities)]]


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


class InstanceSensor(CameraSensor):
    """As in 0.9.15, an instance has the engine's own id, which is not that of its actor."""

    wire_type = 15

    def read(self, moment: Moment, pose: Pose) -> list[Reading]:
        moving, (actor_ids, places, _) = moment.faces(self.actor), moment.bodies
        by_place = dict(zip(places.astype(np.complex64).tolist(), (actor_ids * 7919 % 32749).tolist(), strict=True))

        def ids(faces: Array) -> Array:
            anchors = flat(faces[:, ANCHOR]).tolist()
            return np.array([by_place.get(anchor, 32768 + hash(anchor) % 32749) for anchor in anchors])

        return [lambda: [self._head, self.camera.labels(pose, moving, ids).data.cast("B")]]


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
    "sensor.camera.instance_segmentation": InstanceSensor,
    "sensor.lidar.ray_cast": LidarSensor,
    "sensor.other.radar": RadarSensor,
    "sensor.other.collision": CollisionSensor,
    "sensor.other.gnss": GnssSensor,
    "sensor.other.imu": ImuSensor,
    "sensor.other.lane_invasion": Sensor,
}
