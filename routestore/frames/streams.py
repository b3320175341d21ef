"""The streams of a route. Each is a subfolder that holds one file for every frame."""

from typing import Literal, NamedTuple

StreamKind = Literal["labels", "rgb", "semantics", "instances", "depth", "lidar", "radar", "imu", "gnss", "birds_eye"]

SUFFIXES: dict[StreamKind, str] = {
    "labels": ".json.gz",
    "rgb": ".jpg",
    "semantics": ".png",
    "instances": ".png",
    "depth": ".png",
    "lidar": ".laz",
    "radar": ".npy",
    "imu": ".json.gz",
    "gnss": ".json.gz",
    "birds_eye": ".png",
}
MAX_PIXEL_VALUES: dict[StreamKind, int] = {"semantics": 28, "instances": 28, "birds_eye": 10}  # the last classes
DEPTH_RANGE_M = 50.0  # the distance that the highest value of carla_garage's depth pictures stands for
MAX_PICTURE_PIXELS = 1 << 25
AUGMENTED = "_augmented"  # ends the name of a twin's stream


def file_name(index: int, suffix: str = "") -> str:
    return f"{index:04}{suffix}"


class FrameStream(NamedTuple):
    name: str  # of its folder
    kind: StreamKind
    augmented: bool = False  # seen from the shifted viewpoint that is drawn for each drive

    @property
    def suffix(self) -> str:
        return SUFFIXES[self.kind]

    def file(self, index: int) -> str:
        """The path of a frame's file within the route."""
        return f"{self.name}/{file_name(index, self.suffix)}"


MEASUREMENTS = FrameStream("measurements", "labels")
BOXES = FrameStream("boxes", "labels")
RGB = FrameStream("rgb", "rgb")
RGB_AUGMENTED = FrameStream("rgb_augmented", "rgb", augmented=True)
LIDAR = FrameStream("lidar", "lidar")
SEMANTICS = FrameStream("semantics", "semantics")
DEPTH = FrameStream("depth", "depth")
BIRDS_EYE = FrameStream("bev_semantics", "birds_eye")
BIRDS_EYE_AUGMENTED = FrameStream("bev_semantics_augmented", "birds_eye", augmented=True)

REQUIRED = (MEASUREMENTS, RGB, RGB_AUGMENTED)  # of a route that has no rig of its own: no loader can do without these
