"""The sensors that an agent asks for, checked by the leaderboard's rules and with the attributes that it fixes."""

import math
from collections import Counter
from typing import Annotated, Any, ClassVar

import carla
import msgspec
from msgspec import Meta, Struct

from collector.agents.agent_process import AgentError
from collector.agents.host.dialects import BENCH2DRIVE
from collector.capture.sensors import LIDAR_DROP_OFF, SensorSpec

MAX_RADIUS_M = 3.0
BENCH2DRIVE_RADIUS_M = 100.0  # its agents mount a camera 50 m above the car, to save pictures from
_Pixels = Annotated[int, Meta(ge=1, le=8192)]
_Degrees = Annotated[float, Meta(ge=-720, le=720)]


class AgentSensor(Struct, tag_field="type", frozen=True, kw_only=True):
    id: str | int
    LIMITS: ClassVar[tuple[int, int]] = (1, 1)  # on the main tracks, and on the qualifiers

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class Speedometer(AgentSensor, tag="sensor.speedometer", frozen=True):
    pass


class OpenDriveMap(AgentSensor, tag="sensor.opendrive_map", frozen=True):
    pass


class MountedSensor(AgentSensor, frozen=True, kw_only=True):
    x: float
    y: float
    z: float
    roll: _Degrees = 0.0
    pitch: _Degrees = 0.0
    yaw: _Degrees = 0.0

    def attributes(self) -> dict[str, Any]:
        raise NotImplementedError

    def spec(self) -> SensorSpec:
        rotation = carla.Rotation() if isinstance(self, Gnss) else carla.Rotation(self.pitch, self.yaw, self.roll)
        return SensorSpec(
            self.type, self.attributes(), carla.Transform(carla.Location(self.x, self.y, self.z), rotation)
        )


class Camera(MountedSensor, tag="sensor.camera.rgb", frozen=True, kw_only=True):
    width: _Pixels
    height: _Pixels
    fov: Annotated[float, Meta(gt=0, lt=180)]
    LIMITS: ClassVar[tuple[int, int]] = (8, 4)

    def attributes(self) -> dict[str, Any]:
        return {"image_size_x": self.width, "image_size_y": self.height, "fov": self.fov}


class Lidar(MountedSensor, tag="sensor.lidar.ray_cast", frozen=True):
    LIMITS: ClassVar[tuple[int, int]] = (2, 1)

    def attributes(self) -> dict[str, Any]:
        beams = {"channels": 64, "upper_fov": 10, "lower_fov": -30, "range": 85, "atmosphere_attenuation_rate": 0.004}
        return beams | {"rotation_frequency": 10, "points_per_second": 600_000} | LIDAR_DROP_OFF


class Radar(MountedSensor, tag="sensor.other.radar", frozen=True, kw_only=True):
    horizontal_fov: Annotated[float, Meta(gt=0, lt=180)]
    vertical_fov: Annotated[float, Meta(gt=0, lt=180)]
    LIMITS: ClassVar[tuple[int, int]] = (4, 2)

    def attributes(self) -> dict[str, Any]:
        fovs = {"horizontal_fov": self.horizontal_fov, "vertical_fov": self.vertical_fov}
        return fovs | {"points_per_second": 1500, "range": 100}


class Gnss(MountedSensor, tag="sensor.other.gnss", frozen=True):
    def attributes(self) -> dict[str, Any]:
        return {f"noise_{axis}_stddev": "0.000005" for axis in ("alt", "lat", "lon")}


class Imu(MountedSensor, tag="sensor.other.imu", frozen=True):
    def attributes(self) -> dict[str, Any]:
        noise = {f"noise_{kind}_stddev_{axis}": 0.001 for kind in ("accel", "gyro") for axis in "xyz"}
        return noise | {"noise_accel_stddev_z": 0.015}


_AnySensor = Camera | Lidar | Radar | Gnss | Imu | Speedometer | OpenDriveMap


def checked(listed: object, track: str, dialect: str) -> list[AgentSensor]:
    """Raises AgentError for a list that the leaderboard would refuse."""
    try:
        sensors: list[AgentSensor] = list(msgspec.convert(listed, list[_AnySensor], strict=False))
    except msgspec.ValidationError as error:
        raise AgentError("sensors", f"sensors() returned a list that the leaderboard refuses: {error}") from None
    if problem := _problem(sensors, track, BENCH2DRIVE_RADIUS_M if dialect == BENCH2DRIVE else MAX_RADIUS_M):
        raise AgentError("sensors", problem)
    return sensors


def _problem(sensors: list[AgentSensor], track: str, radius_m: float) -> str | None:
    ids, types = Counter(sensor.id for sensor in sensors), Counter(sensor.type for sensor in sensors)
    for sensor in sensors:
        limit = sensor.LIMITS[1] if track.endswith("QUALIFIER") else sensor.LIMITS[0]
        if ids[sensor.id] > 1:
            return f"two sensors have the id {sensor.id!r}"
        if types[sensor.type] > limit:
            return f"the agent asks for {types[sensor.type]} of {sensor.type}, and the {track} track allows {limit}"
        if isinstance(sensor, OpenDriveMap) and not track.startswith("MAP"):
            return f"{sensor.type} is allowed only on the MAP track, and the agent's track is {track}"
        if isinstance(sensor, MountedSensor) and not math.hypot(sensor.x, sensor.y, sensor.z) <= radius_m:
            return f"the sensor {sensor.id!r} is mounted more than {radius_m:g} m from the ego's origin"
    return None
