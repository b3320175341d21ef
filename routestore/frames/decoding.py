"""Strict readers for the files of a frame. Each raises ValueError on what a loader would choke on or misread."""

import io
import json
import math
import os
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
import simplejpeg
from isal import isal_zlib
from msgspec import Meta, Struct
from numpy.typing import NDArray

MAX_FILE_BYTES = 64 << 20
MAX_JSON_BYTES = 16 << 20
MAX_PIXELS = 1 << 25
MAX_LIDAR_POINTS = 5_000_000

Pixels = NDArray[np.uint8]
Cloud = NDArray[np.float32]  # three rows: x, y and z in metres
Metres = Annotated[float, Meta(ge=-1e6, le=1e6)]
Point2 = tuple[Metres, Metres]
Row = tuple[Metres, Metres, Metres, Metres]
Polyline = Annotated[list[Point2], Meta(min_length=2, max_length=10_000)]
Command = Annotated[int, Meta(ge=1, le=6)]
Flag = bool | Annotated[float, Meta(ge=0, le=1)]


class Measurement(Struct, frozen=True, gc=False):
    """The fields that some loader needs, with the values that are possible."""

    ego_matrix: tuple[Row, Row, Row, Row]
    pos_global: Point2
    theta: Annotated[float, Meta(ge=-2 * math.pi, le=2 * math.pi)]
    speed: Annotated[float, Meta(ge=-10, le=100)]  # some collectors give it a sign
    target_speed: Annotated[float, Meta(ge=0, le=100)]
    route: Polyline
    route_original: Polyline
    target_point: Point2
    target_point_next: Point2
    aim_wp: Point2
    command: Command
    next_command: Command
    augmentation_translation: Annotated[float, Meta(ge=-10, le=10)]
    augmentation_rotation: Annotated[float, Meta(ge=-180, le=180)]
    steer: Annotated[float, Meta(ge=-1, le=1)]
    throttle: Annotated[float, Meta(ge=0, le=1)]
    angle: Annotated[float, Meta(ge=-2.001, le=2.001)]
    brake: Flag
    junction: Flag
    light_hazard: Flag
    stop_sign_hazard: Flag


_measurement = msgspec.json.Decoder(Measurement)
_PLACED = frozenset({"position", "extent", "yaw"})
_BOX_FIELDS = {
    "car": _PLACED | {"speed", "brake"},
    "walker": _PLACED | {"speed"},
    "traffic_light": _PLACED | {"state", "affects_ego"},
    "stop_sign": _PLACED | {"affects_ego"},
}


class _Placement(Struct, gc=False):
    position: tuple[Metres, Metres, Metres]
    extent: tuple[Metres, Metres, Metres]
    yaw: Annotated[float, Meta(ge=-4 * math.pi, le=4 * math.pi)]


class Box(NamedTuple):
    """An entry of `boxes` that has a place. Its position is that of the actor's origin, in the ego frame."""

    kind: str
    position: tuple[float, float, float]
    extent: tuple[float, float, float]  # half sizes
    yaw: float
    id: int | None
    type_id: str
    num_points: int | None
    affects_ego: bool


def read(path: str | os.PathLike[str]) -> bytes:
    # The size is 0 for a pipe or a device too, which must not be opened.
    if not 0 < (size := os.stat(path).st_size) <= MAX_FILE_BYTES:
        raise ValueError(f"the file holds {size} bytes")
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def unzip(data: bytes) -> bytes:
    stream = isal_zlib.decompressobj(wbits=31)
    try:
        text = stream.decompress(data, MAX_JSON_BYTES)
    except isal_zlib.error as error:  # type: ignore[misc]  # its stub declares an instance
        raise ValueError(f"not valid gzip ({error})") from error
    if len(text) >= MAX_JSON_BYTES:
        raise ValueError(f"it unpacks to over {MAX_JSON_BYTES >> 20} MiB")
    if not stream.eof or stream.unused_data:
        raise ValueError("the gzip stream is cut short, or has bytes after its end")
    return text


def measurement(data: bytes) -> Measurement:
    return _measurement.decode(unzip(data))


def _placed(kind: str, entry: dict[str, Any]) -> Box:
    placed = msgspec.convert(entry, _Placement)
    actor_id, num_points = (entry[key] if isinstance(entry.get(key), int) else None for key in ("id", "num_points"))
    type_id, affects_ego = str(entry.get("type_id") or ""), bool(entry.get("affects_ego"))
    return Box(kind, placed.position, placed.extent, placed.yaw, actor_id, type_id, num_points, affects_ego)


def boxes(data: bytes) -> list[Box]:
    """The entries of the classes that loaders read, and the ego and the props where they have a place."""
    found = []
    # Other collectors write NaN and Infinity into fields that no loader reads, which only this parser takes.
    for entry in msgspec.convert(json.loads(unzip(data)), list[dict[str, Any]]):
        if not isinstance(kind := entry.get("class"), str):
            raise msgspec.ValidationError("a box has no class")
        if missing := _BOX_FIELDS.get(kind, frozenset()) - entry.keys():
            raise msgspec.ValidationError(f"a box of class {kind} lacks {', '.join(sorted(missing))}")
        if kind in _BOX_FIELDS or (kind in ("ego_car", "static") and entry.keys() >= _PLACED):
            found.append(_placed(kind, entry))
    return found


def jpeg(data: bytes) -> tuple[tuple[int, int], Pixels]:
    """Width and height, and the picture in grey at an eighth of that. It reads every coded block, unlike a header."""
    if not data.endswith(b"\xff\xd9"):
        raise ValueError("the JPEG is cut short")
    height, width, _, _ = simplejpeg.decode_jpeg_header(data)
    if height * width > MAX_PIXELS:
        raise ValueError(f"the JPEG claims {width}x{height} pixels")
    small = simplejpeg.decode_jpeg(data, "GRAY", fastdct=True, min_height=1, min_width=1, strict=True)
    return (width, height), small[:, :, 0]


def png(data: bytes) -> Pixels:
    import cv2  # only the garage sensor set pays for this import

    if not data.endswith(b"IEND\xaeB`\x82"):
        raise ValueError("the PNG is cut short")
    if int.from_bytes(data[16:20], "big") * int.from_bytes(data[20:24], "big") > MAX_PIXELS:
        raise ValueError("the PNG claims an impossible size")
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if image is None:
        raise ValueError("the PNG does not decode")
    if image.ndim != 2 or image.dtype != np.uint8:
        raise ValueError("the PNG is not one channel of 8 bits")
    return np.asarray(image, np.uint8)


def lidar(data: bytes) -> Cloud:
    import laspy

    try:
        with laspy.open(io.BytesIO(data), laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False) as reader:
            header = reader.header
            points = reader.read_points(min(header.point_count, MAX_LIDAR_POINTS))
    except Exception as error:  # laspy and lazrs raise half a dozen unrelated types
        raise ValueError(f"the point cloud does not decode: {error}") from error
    if len(points) != header.point_count:
        raise ValueError(f"the point cloud claims {header.point_count} points and holds {len(points)}")
    # LAZ has no checksum: damaged bytes decode without complaint, into points that lie far outside the header's box.
    cloud = np.array([np.asarray(axis) for axis in (points.x, points.y, points.z)])
    bounds = zip(cloud, header.mins, header.maxs, strict=True)
    if len(points) and not all(low - 1 <= axis.min() and axis.max() <= high + 1 for axis, low, high in bounds):
        raise ValueError("the point cloud is corrupt: its points lie outside its own bounds")
    return cloud.astype(np.float32)
