"""A rig: the sensors on the ego, and how often their readings are saved. docs/rigs.md describes each field.

The same structs are read from a rig file and stored in route.json. Positions are in CARLA's ego frame: metres,
x forward, y right and z up, from the ground under the vehicle's middle. Angles are degrees, as in `carla.Rotation`.
"""

import cmath
import math
from typing import Annotated, ClassVar, Literal, NamedTuple

from msgspec import Meta, Struct, field
from msgspec.structs import force_setattr, replace

from routestore.frames import streams
from routestore.frames.clock import TICKS_PER_SECOND
from routestore.frames.streams import FrameStream, StreamKind

RATES_HZ = (2, 4, 5, 10, 20)
MAX_SIDE_PX = 8192

_Offset = Annotated[float, Meta(ge=-100, le=100)]  # wider than a rig file's limits, for a twin's shift
_Angle = Annotated[float, Meta(ge=-720, le=720)]
_Side = Annotated[int, Meta(ge=16, le=MAX_SIDE_PX)]
_Elevation = Annotated[float, Meta(ge=-89, le=89)]
_Row = tuple[float, float, float]


class Shift(NamedTuple):
    """How far the viewpoint of the augmented streams is moved and turned to the right."""

    translation_m: float
    rotation_deg: float


NO_SHIFT = Shift(0.0, 0.0)


class Mount(NamedTuple):
    x: float
    y: float
    z: float
    yaw_deg: float = 0.0
    pitch_deg: float = 0.0
    roll_deg: float = 0.0


class RigSensor(Struct, frozen=True, kw_only=True, tag_field="type"):
    kind: ClassVar[StreamKind]

    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}\Z")]  # of its stream's folder
    x: _Offset
    y: _Offset
    z: _Offset
    roll: _Angle = 0.0
    pitch: _Angle = 0.0
    yaw: _Angle = 0.0

    @property
    def mount(self) -> Mount:
        return Mount(self.x, self.y, self.z, self.yaw, self.pitch, self.roll)

    @property
    def stream(self) -> FrameStream:
        return FrameStream(self.name, self.kind)


class RigCamera(RigSensor, frozen=True, kw_only=True):
    """A pinhole camera with square pixels."""

    width: _Side
    height: _Side
    fov_deg: Annotated[float, Meta(ge=1, le=170)] = field(name="fov")  # horizontal
    twin_of: str | None = None  # the camera that this one is a shifted copy of
    intrinsics: tuple[_Row, ...] = ()  # always worked out from the fields above, and stored for other readers

    def __post_init__(self) -> None:
        focal = self.focal_px
        rows = (focal, 0.0, self.width / 2), (0.0, focal, self.height / 2), (0.0, 0.0, 1.0)
        force_setattr(self, "intrinsics", rows)

    @property
    def focal_px(self) -> float:
        return self.width / 2 / math.tan(math.radians(self.fov_deg / 2))

    @property
    def stream(self) -> FrameStream:
        return FrameStream(self.name, self.kind, augmented=self.twin_of is not None)


class RgbCamera(RigCamera, frozen=True, kw_only=True, tag="rgb"):
    kind = "rgb"


class SemanticCamera(RigCamera, frozen=True, kw_only=True, tag="semantics"):
    kind = "semantics"


class InstanceCamera(RigCamera, frozen=True, kw_only=True, tag="instances"):
    kind = "instances"


class DepthCamera(RigCamera, frozen=True, kw_only=True, tag="depth"):
    """By default, a pixel holds centimetres."""

    kind = "depth"
    bits: Literal[8, 16] = 16
    range_m: Annotated[float, Meta(ge=1, le=1000)] = field(name="range", default=655.35)  # of the highest value

    @property
    def metres_per_step(self) -> float:
        return self.range_m / ((1 << self.bits) - 1)


class RigLidar(RigSensor, frozen=True, kw_only=True, tag="lidar"):
    kind = "lidar"
    range_m: Annotated[float, Meta(ge=5, le=300)] = field(name="range", default=85.0)
    rotation_hz: Literal[5, 10, 20] = 10
    points_per_second: Annotated[int, Meta(ge=10_000, le=5_000_000)] = 600_000
    channels: Annotated[int, Meta(ge=1, le=256)] = 64
    upper_fov_deg: _Elevation = field(name="upper_fov", default=10.0)
    lower_fov_deg: _Elevation = field(name="lower_fov", default=-30.0)
    drop_off: bool = True  # CARLA's random loss of points, of 45% and more
    xyz_only: bool = False  # its files hold no intensity, ring or age

    @property
    def ticks_per_sweep(self) -> int:
        return TICKS_PER_SECOND // self.rotation_hz

    @property
    def is_all_round(self) -> bool:
        """Whether every sweep must show the road all round, and the vehicles near it. An odd lidar may see nothing."""
        is_dense = self.channels >= 16 and self.points_per_second >= 10_000 * self.rotation_hz
        covers = -45 <= self.lower_fov_deg <= -15 and -2 <= self.upper_fov_deg <= 30 and self.range_m >= 30
        return is_dense and covers and 1.5 <= self.z <= 3 and max(abs(self.pitch), abs(self.roll)) <= 3


class RigRadar(RigSensor, frozen=True, kw_only=True, tag="radar"):
    kind = "radar"
    range_m: Annotated[float, Meta(ge=1, le=500)] = field(name="range", default=100.0)
    points_per_second: Annotated[int, Meta(ge=100, le=200_000)] = 1500
    horizontal_fov_deg: Annotated[float, Meta(ge=0.1, le=170)] = field(name="horizontal_fov", default=30.0)
    vertical_fov_deg: Annotated[float, Meta(ge=0.1, le=170)] = field(name="vertical_fov", default=30.0)


class RigImu(RigSensor, frozen=True, kw_only=True, tag="imu"):
    kind = "imu"


class RigGnss(RigSensor, frozen=True, kw_only=True, tag="gnss"):
    kind = "gnss"


AnyCamera = RgbCamera | DepthCamera | SemanticCamera | InstanceCamera
AnySensor = AnyCamera | RigLidar | RigRadar | RigImu | RigGnss


class Twin(Struct, frozen=True, kw_only=True):
    """The limits of the shift that is drawn for each drive. The twins turn as one, about the point (`pivot_x`, 0)."""

    max_translation: Annotated[float, Meta(ge=0, le=5)] = 1.0
    max_rotation: Annotated[float, Meta(ge=0, le=90)] = 5.0
    pivot_x: Annotated[float, Meta(ge=-5, le=5)] = 0.0


class RigVehicle(Struct, frozen=True, kw_only=True):
    """The ego, as the server described it."""

    blueprint: str
    extent: _Row  # half sizes of its box
    centre: _Row  # of its box
    front_axle_x: float | None = None
    rear_axle_x: float | None = None


class Rig(Struct, frozen=True, kw_only=True):
    """In a route's record, the mounts are those of that drive: the twins are shifted, and `vehicle` is filled in."""

    name: str = ""  # of a preset
    rate_hz: Literal[2, 4, 5, 10, 20] = 4
    sensors: tuple[AnySensor, ...]
    twin: Twin | None = None
    shift: Shift = NO_SHIFT
    birds_eye: bool = False  # drawn from the map and the actors, so it needs no sensor
    vehicle: RigVehicle | None = None

    @property
    def frame_s(self) -> float:
        """The time between two frames."""
        return 1 / self.rate_hz

    @property
    def ticks_per_frame(self) -> int:
        return TICKS_PER_SECOND // self.rate_hz

    @property
    def cameras(self) -> list[AnyCamera]:
        """Of every type, twins included."""
        return [sensor for sensor in self.sensors if isinstance(sensor, AnyCamera)]

    @property
    def colour_cameras(self) -> list[RgbCamera]:
        """Without the twins."""
        return [sensor for sensor in self.sensors if isinstance(sensor, RgbCamera) and not sensor.twin_of]

    @property
    def front_camera(self) -> RgbCamera | None:
        """The colour camera that looks most nearly ahead. Of several, the first."""

        def ahead(camera: RgbCamera) -> float:
            return round(math.cos(math.radians(camera.yaw)) * math.cos(math.radians(camera.pitch)), 2)

        return max(self.colour_cameras, key=ahead, default=None)

    @property
    def lidars(self) -> list[RigLidar]:
        return [sensor for sensor in self.sensors if isinstance(sensor, RigLidar)]

    @property
    def radars(self) -> list[RigRadar]:
        return [sensor for sensor in self.sensors if isinstance(sensor, RigRadar)]

    @property
    def birds_eye_streams(self) -> list[FrameStream]:
        if not self.birds_eye:
            return []
        return [streams.BIRDS_EYE, streams.BIRDS_EYE_AUGMENTED] if self.twin else [streams.BIRDS_EYE]

    @property
    def streams(self) -> list[FrameStream]:
        """All that a route with this rig holds."""
        of_sensors = (sensor.stream for sensor in self.sensors)
        return [streams.MEASUREMENTS, streams.BOXES, *of_sensors, *self.birds_eye_streams]

    def sensor(self, name: str) -> AnySensor:
        for sensor in self.sensors:
            if sensor.name == name:
                return sensor
        raise KeyError(f"The rig has no sensor {name!r}. It has {', '.join(each.name for each in self.sensors)}.")

    def depth_camera(self, name: str) -> DepthCamera:
        if not isinstance(camera := self.sensor(name), DepthCamera):
            raise KeyError(f"{name} is no depth camera.")
        return camera

    def shifted(self, shift: Shift) -> "Rig":
        """With each twin moved by `shift` from the camera that it copies."""
        pivot = self.twin.pivot_x if self.twin else 0.0
        originals = {camera.name: camera for camera in self.cameras}

        def moved(sensor: AnySensor) -> AnySensor:
            if not isinstance(sensor, AnyCamera) or sensor.twin_of not in originals:
                return sensor
            original = originals[sensor.twin_of]
            arm = complex(original.x - pivot, original.y) * cmath.rect(1, math.radians(shift.rotation_deg))
            x, y = round(pivot + arm.real, 6), round(arm.imag + shift.translation_m, 6)
            return replace(sensor, x=x, y=y, yaw=round(original.yaw + shift.rotation_deg, 6))

        return replace(self, sensors=tuple(map(moved, self.sensors)), shift=shift)


def twin_of(camera: AnyCamera) -> AnyCamera:
    """Not shifted yet."""
    return replace(camera, name=camera.name + streams.AUGMENTED, twin_of=camera.name)
