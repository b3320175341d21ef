"""Reads the frames of a route's folder, ours or another tool's."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from routestore.frames import decoding, folders, presets, streams
from routestore.frames.labels import BoxLabel, EgoState, GnssReading, ImuReading, Measurement
from routestore.frames.rig import AnyCamera, Rig, Shift
from routestore.frames.streams import FrameStream
from routestore.records import lead_in_with, read_record

UNREADABLE = (OSError, ValueError, msgspec.DecodeError, RecursionError)  # what a missing or damaged file raises


@dataclass(frozen=True)
class RouteReader:
    """A missing file raises OSError, and a damaged one ValueError. A sensor that the rig lacks raises KeyError."""

    folder: Path
    first_frame: int = 0  # the stored frame that has the index 0

    @cached_property
    def rig(self) -> Rig:
        """With the mounts of this drive. A route that stores none gets it from its folders and its first frame."""
        record = read_record(self.folder)
        rig = folders.rig_with(record, self.folder)
        if not (record and record.own_rig):
            with suppress(*UNREADABLE):
                rig = self._with_true_size(rig)
        if rig.vehicle is None:
            with suppress(*UNREADABLE):
                first = self.measurement(0)
                rig = rig.shifted(Shift(first.augmentation_translation, first.augmentation_rotation))
        return rig

    def _with_true_size(self, rig: Rig) -> Rig:
        """Another tool may have saved its pictures at another size than the loaders' own."""
        if (front := rig.front_camera) != presets.FRONT_CAMERA or front is None:
            return rig
        width, height = decoding.jpeg_size(self.read(front.stream, 0))
        if (width, height) == (front.width, front.height):
            return rig
        sized = {camera.name: replace(camera, width=width, height=height) for camera in rig.cameras}
        return replace(rig, sensors=tuple(sized.get(sensor.name, sensor) for sensor in rig.sensors))

    @cached_property
    def lead_in_frames(self) -> int:
        """How many of a recovery's first frames a student drove. Nothing may be trained on their future."""
        return lead_in_with(read_record(self.folder), self.folder)

    def after_lead_in(self) -> "RouteReader":
        """For a format with no place to mark a student's frames: its trainers would learn that student's path."""
        return RouteReader(self.folder, self.lead_in_frames)

    @property
    def frame_s(self) -> float:
        """The time between two frames."""
        return self.rig.frame_s

    @property
    def cameras(self) -> list[AnyCamera]:
        """Those whose streams the route holds."""
        return [camera for camera in self.rig.cameras if self.has(camera.stream)]

    def has(self, stream: FrameStream) -> bool:
        return (self.folder / stream.name).is_dir()

    def path(self, stream: FrameStream, index: int) -> Path:
        return self.folder / stream.file(self.first_frame + index)

    def read(self, stream: FrameStream, index: int) -> bytes:
        return decoding.read(f"{self.folder}/{stream.file(self.first_frame + index)}")

    def _read_sensor(self, name: str, index: int) -> bytes:
        return self.read(self.rig.sensor(name).stream, index)

    def measurement(self, index: int) -> Measurement:
        return decoding.measurement(self.read(streams.MEASUREMENTS, index))

    def ego_state(self, index: int) -> EgoState:
        return decoding.ego_state(self.read(streams.MEASUREMENTS, index))

    def boxes(self, index: int) -> dict[int, BoxLabel]:
        """Those with a valid position and size, by their place in the file."""
        return decoding.usable_boxes(self.read(streams.BOXES, index))

    def depth_m(self, index: int, name: str) -> NDArray[np.float32]:
        return decoding.depth_m(self._read_sensor(name, index), self.rig.depth_camera(name))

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
