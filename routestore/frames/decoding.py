"""Decodes the files of a frame. Each function raises ValueError on what a loader would fail on or misread."""

import io
import json
import os
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import msgspec
import numpy as np
import simplejpeg
from isal import isal_zlib
from msgspec import Struct
from numpy.typing import NDArray

from routestore.frames.labels import PLACEMENT_FIELDS, REQUIRED_BOX_FIELDS, BoxLabel, EgoState, Measurement

MAX_FILE_BYTES = 64 << 20
MAX_JSON_BYTES = 16 << 20
MAX_PIXELS = 1 << 25
MAX_LIDAR_POINTS = 5_000_000

Pixels = NDArray[np.uint8]
Cloud = NDArray[np.float32]  # three rows: x, y and z in metres
Label = TypeVar("Label", bound=Struct)

_CHECKED_IF_PLACED = ("ego_car", "static")
_fields = cache(msgspec.structs.fields)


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


def _fits(value: Any, kind: Any) -> bool:
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError:
        return False
    return True


def _convert(entry: dict[str, Any], kind: type[Label]) -> Label:
    """An optional field counts as absent if another tool has given it another type."""
    try:
        return msgspec.convert(entry, kind)
    except msgspec.ValidationError:
        optional = (field for field in _fields(kind) if not field.required and field.encode_name in entry)
        odd = {field.encode_name for field in optional if not _fits(entry[field.encode_name], field.type)}
        return msgspec.convert({key: value for key, value in entry.items() if key not in odd}, kind)


def _object(data: bytes, kind: type[Label]) -> Label:
    text = unzip(data)
    try:
        return msgspec.json.decode(text, type=kind)
    except msgspec.ValidationError:
        return _convert(msgspec.json.decode(text, type=dict[str, Any]), kind)


def measurement(data: bytes) -> Measurement:
    return _object(data, Measurement)


def ego_state(data: bytes) -> EgoState:
    return _object(data, EgoState)


def _entries(data: bytes) -> list[dict[str, Any]]:
    text = unzip(data)
    try:
        return msgspec.json.decode(text, type=list[dict[str, Any]])
    except msgspec.DecodeError:
        # Other collectors write NaN and Infinity into fields that no loader reads. Only this slower parser takes them.
        return msgspec.convert(json.loads(text), list[dict[str, Any]])


def _box(entry: dict[str, Any]) -> BoxLabel:
    if "affects_ego" in entry:
        entry["affects_ego"] = bool(entry["affects_ego"])  # some tools write 0 and 1
    return _convert(entry, BoxLabel)


def boxes(data: bytes) -> list[BoxLabel]:
    """The entries of the classes that loaders read, and the ego and the props if they have a position."""
    found = []
    for entry in _entries(data):
        if not isinstance(kind := entry.get("class"), str):
            raise msgspec.ValidationError("a box has no class")
        if missing := REQUIRED_BOX_FIELDS.get(kind, frozenset()) - entry.keys():
            raise msgspec.ValidationError(f"a box of class {kind} lacks {', '.join(sorted(missing))}")
        if kind in REQUIRED_BOX_FIELDS or (kind in _CHECKED_IF_PLACED and entry.keys() >= PLACEMENT_FIELDS):
            found.append(_box(entry))
    return found


def usable_boxes(data: bytes) -> dict[int, BoxLabel]:
    """The entries of any class that have a valid position and size, by their place in the file."""
    found = {}
    for number, entry in enumerate(_entries(data)):
        if entry.get("position") and entry.get("extent"):
            entry["yaw"] = entry.get("yaw") or 0.0
            with suppress(msgspec.ValidationError):
                found[number] = _box(entry)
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
