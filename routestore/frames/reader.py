"""Reads the frames of a route's folder, ours or another tool's."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from routestore.frames import decoding, folders, streams
from routestore.frames.labels import BoxLabel, EgoState, GnssReading, ImuReading, Measurement
from routestore.frames.rig import AnyCamera, DepthCamera, Rig, RigLidar, Shift
from routestore.frames.streams import FrameStream


@dataclass(frozen=True)
class RouteReader:
    """A missing file raises OSError, and a damaged one ValueError. A sensor that the rig lacks raises KeyError."""

    folder: Path

    @cached_property
    def rig(self) -> Rig:
        """With the mounts of this drive. A route that stores none gets it from its folders and its first labels."""
        rig = folders.rig_of(self.folder)
        if rig.vehicle is None:
            with suppress(OSError, ValueError):
                first = self.measurement(0)
                return rig.shifted(Shift(first.augmentation_translation, first.augmentation_rotation))
        return rig

    @property
    def frame_s(self) -> float:
        """The time between two frames."""
        return self.rig.frame_s

    @property
    def cameras(self) -> list[AnyCamera]:
        """Those whose streams the route holds."""
        return [camera for camera in self.rig.cameras if self.has(camera.stream)]

    @property
    def lidar(self) -> RigLidar | None:
        """The first one."""
        return next((lidar for lidar in self.rig.lidars if self.has(lidar.stream)), None)

    def has(self, stream: FrameStream) -> bool:
        return (self.folder / stream.name).is_dir()

    def path(self, stream: FrameStream, index: int) -> Path:
        return self.folder / stream.file(index)

    def read(self, stream: FrameStream, index: int) -> bytes:
        return decoding.read(f"{self.folder}/{stream.file(index)}")

    def _read_sensor(self, name: str, index: int) -> bytes:
        return self.read(self.rig.sensor(name).stream, index)

    def measurement(self, index: int) -> Measurement:
        return decoding.measurement(self.read(streams.MEASUREMENTS, index))

    def ego_state(self, index: int) -> EgoState:
        return decoding.ego_state(self.read(streams.MEASUREMENTS, index))

    def boxes(self, index: int) -> dict[int, BoxLabel]:
        """Those with a valid position and size, by their place in the file."""
        return decoding.usable_boxes(self.read(streams.BOXES, index))

    def depth(self, index: int) -> decoding.Pixels:
        """carla_garage's picture, as it is stored."""
        return decoding.png(self.read(streams.DEPTH, index))

    def depth_m(self, index: int, name: str) -> NDArray[np.float32]:
        camera = self.rig.sensor(name)
        if not isinstance(camera, DepthCamera):
            raise KeyError(f"{name} is no depth camera.")
        return decoding.depth_m(self._read_sensor(name, index), camera)

    def semantics(self, index: int, name: str) -> decoding.Pixels:
        return decoding.png(self._read_sensor(name, index))

    def instances(self, index: int, name: str) -> decoding.Instances:
        return decoding.instances(self._read_sensor(name, index))

    def points(self, index: int, name: str | None = None) -> decoding.Cloud:
        """A lidar's sweep, in the ego frame. By default, the first lidar's."""
        return self.sweep(index, name).points

    def sweep(self, index: int, name: str | None = None) -> decoding.Sweep:
        first = self.rig.lidars[0].stream if self.rig.lidars else streams.LIDAR
        return decoding.sweep(self._read_sensor(name, index) if name else self.read(first, index))

    def radar(self, index: int, name: str) -> decoding.Detections:
        return decoding.radar(self._read_sensor(name, index))

    def imu(self, index: int, name: str) -> list[ImuReading]:
        """One reading for each tick since the frame before. The last is of this frame."""
        return decoding.imu(self._read_sensor(name, index))

    def gnss(self, index: int, name: str) -> list[GnssReading]:
        """One reading for each tick since the frame before. The last is of this frame."""
        return decoding.gnss(self._read_sensor(name, index))
