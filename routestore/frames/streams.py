"""The streams of a route. Each is a subfolder that holds one file for every frame."""

from typing import Literal, NamedTuple

StreamKind = Literal["labels", "rgb", "semantics", "depth", "lidar", "birds_eye"]

SUFFIXES: dict[StreamKind, str] = {
    "labels": ".json.gz",
    "rgb": ".jpg",
    "semantics": ".png",
    "depth": ".png",
    "lidar": ".laz",
    "birds_eye": ".png",
}
MAX_PIXEL_VALUES: dict[StreamKind, int] = {"semantics": 28, "depth": 255, "birds_eye": 10}  # of one-channel pictures
DEPTH_RANGE_M = 50.0  # the distance that the highest value of a depth picture stands for


def file_name(index: int, suffix: str = "") -> str:
    return f"{index:04}{suffix}"


class FrameStream(NamedTuple):
    name: str  # of its folder
    kind: StreamKind
    typical_bytes: int  # of one file from a real server, for forecasts of disk space
    augmented: bool = False  # seen from the shifted viewpoint that is drawn for each drive

    @property
    def suffix(self) -> str:
        return SUFFIXES[self.kind]

    def file(self, index: int) -> str:
        """The path of a frame's file within the route."""
        return f"{self.name}/{file_name(index, self.suffix)}"


MEASUREMENTS = FrameStream("measurements", "labels", 2_000)
BOXES = FrameStream("boxes", "labels", 8_000)
RGB = FrameStream("rgb", "rgb", 205_000)
RGB_AUGMENTED = FrameStream("rgb_augmented", "rgb", 205_000, augmented=True)
LIDAR = FrameStream("lidar", "lidar", 110_000)
SEMANTICS = FrameStream("semantics", "semantics", 20_000)
SEMANTICS_AUGMENTED = FrameStream("semantics_augmented", "semantics", 20_000, augmented=True)
DEPTH = FrameStream("depth", "depth", 85_000)
DEPTH_AUGMENTED = FrameStream("depth_augmented", "depth", 85_000, augmented=True)
BIRDS_EYE = FrameStream("bev_semantics", "birds_eye", 5_000)
BIRDS_EYE_AUGMENTED = FrameStream("bev_semantics_augmented", "birds_eye", 5_000, augmented=True)

REQUIRED = (MEASUREMENTS, RGB, RGB_AUGMENTED)  # no loader can read a route without these
