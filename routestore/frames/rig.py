"""The sensors on the ego, and the sets of them that `collector.sensors` chooses from.

Positions are in the ego frame: metres, x forward, y right and z up. Angles are degrees, positive to the right.
"""

import math
from typing import Literal, NamedTuple

from routestore.frames import streams
from routestore.frames.streams import FrameStream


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


class RigCamera(NamedTuple):
    """The defaults are those that the SimLingo and carla_garage loaders expect."""

    stream: FrameStream
    mount: Mount = Mount(-1.5, 0.0, 2.0)
    width: int = 1024
    height: int = 512
    fov_deg: float = 110  # horizontal

    @property
    def focal_px(self) -> float:
        return self.width / 2 / math.tan(math.radians(self.fov_deg / 2))

    def mount_with(self, shift: Shift) -> Mount:
        """Where the camera sits on a drive with this shift."""
        if not self.stream.augmented:
            return self.mount
        x, y, z, yaw_deg = self.mount
        return Mount(x, y + shift.translation_m, z, yaw_deg + shift.rotation_deg)


class RigLidar(NamedTuple):
    stream: FrameStream
    mount: Mount = Mount(0.0, 0.0, 2.5, -90.0)
    range_m: float = 85
    rotation_hz: float = 10
    points_per_second: int = 600_000
    channels: int = 64
    upper_fov_deg: float = 10
    lower_fov_deg: float = -30


class SensorSet(NamedTuple):
    cameras: tuple[RigCamera, ...]
    max_shift: Shift
    lidar: RigLidar | None = None
    birds_eye: tuple[FrameStream, ...] = ()  # drawn from the map and the actors, so they need no sensor

    @property
    def streams(self) -> list[FrameStream]:
        """All that a route with this set holds."""
        sensors: list[RigCamera | RigLidar] = [*self.cameras, self.lidar] if self.lidar else [*self.cameras]
        return [streams.MEASUREMENTS, streams.BOXES, *(sensor.stream for sensor in sensors), *self.birds_eye]


FRONT_CAMERA = RigCamera(streams.RGB)
ROOF_LIDAR = RigLidar(streams.LIDAR)
_RGB_CAMERAS = (FRONT_CAMERA, RigCamera(streams.RGB_AUGMENTED))
_LABEL_CAMERAS = (
    RigCamera(streams.SEMANTICS),
    RigCamera(streams.SEMANTICS_AUGMENTED),
    RigCamera(streams.DEPTH),
    RigCamera(streams.DEPTH_AUGMENTED),
)

SensorSetName = Literal["camera", "simlingo", "garage"]
SENSOR_SETS: dict[str, SensorSet] = {
    "camera": SensorSet(_RGB_CAMERAS, Shift(1.5, 20.0)),
    "simlingo": SensorSet(_RGB_CAMERAS, Shift(1.5, 20.0), ROOF_LIDAR),
    "garage": SensorSet(
        _RGB_CAMERAS + _LABEL_CAMERAS, Shift(1.0, 5.0), ROOF_LIDAR, (streams.BIRDS_EYE, streams.BIRDS_EYE_AUGMENTED)
    ),
}

# By the name of the folder. Another tool's route may have further streams.
KNOWN_STREAMS = {stream.name: stream for sensors in SENSOR_SETS.values() for stream in sensors.streams}
KNOWN_CAMERAS = {camera.stream.name: camera for sensors in SENSOR_SETS.values() for camera in sensors.cameras}
