"""Reads the frames of a route's folder, ours or another tool's."""

from dataclasses import dataclass
from pathlib import Path

from routestore.frames import clock, decoding, rig, streams
from routestore.frames.labels import BoxLabel, EgoState, Measurement
from routestore.frames.streams import FrameStream


@dataclass(frozen=True)
class RouteReader:
    """A missing file raises OSError, and a damaged one ValueError.

    Readers ask it for the frame rate and the sensors, and so need not know that all routes have the same ones.
    """

    folder: Path

    @property
    def frame_s(self) -> float:
        """The time between two frames."""
        return clock.FRAME_S

    @property
    def cameras(self) -> list[rig.RigCamera]:
        """Those whose streams the route holds."""
        return [camera for camera in rig.KNOWN_CAMERAS.values() if self.has(camera.stream)]

    @property
    def lidar(self) -> rig.RigLidar | None:
        return rig.ROOF_LIDAR if self.has(rig.ROOF_LIDAR.stream) else None

    def has(self, stream: FrameStream) -> bool:
        return (self.folder / stream.name).is_dir()

    def path(self, stream: FrameStream, index: int) -> Path:
        return self.folder / stream.file(index)

    def read(self, stream: FrameStream, index: int) -> bytes:
        return decoding.read(f"{self.folder}/{stream.file(index)}")

    def measurement(self, index: int) -> Measurement:
        return decoding.measurement(self.read(streams.MEASUREMENTS, index))

    def ego_state(self, index: int) -> EgoState:
        return decoding.ego_state(self.read(streams.MEASUREMENTS, index))

    def boxes(self, index: int) -> dict[int, BoxLabel]:
        """Those with a valid position and size, by their place in the file."""
        return decoding.usable_boxes(self.read(streams.BOXES, index))

    def depth(self, index: int) -> decoding.Pixels:
        return decoding.png(self.read(streams.DEPTH, index))

    def points(self, index: int) -> decoding.Cloud:
        """The lidar's sweep, in the ego frame."""
        return decoding.lidar(self.read(streams.LIDAR, index))
