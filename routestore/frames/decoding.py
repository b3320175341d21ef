"""Decodes the files of a frame. Each function raises ValueError on what a loader would fail on or misread."""

import io
import json
import os
from contextlib import suppress
from functools import cache, lru_cache
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
import numpy as np
import simplejpeg
from isal import isal_zlib
from msgspec import Meta, Struct
from numpy.typing import NDArray

from routestore.frames import file_bytes
from routestore.frames.labels import (
    PLACEMENT_FIELDS,
    REQUIRED_BOX_FIELDS,
    BoxLabel,
    EgoState,
    GnssReading,
    ImuReading,
    MatrixRow,
    Measurement,
)
from routestore.frames.rig import DepthCamera
from routestore.frames.streams import MAX_PICTURE_PIXELS

MAX_FILE_BYTES = 64 << 20
MAX_JSON_BYTES = 16 << 20
MAX_PIXELS = MAX_PICTURE_PIXELS
MAX_LIDAR_POINTS = 5_000_000

Pixels = NDArray[np.uint8]
Cloud = NDArray[np.float32]  # three rows: x, y and z in metres
Detections = NDArray[np.float32]  # a row each: velocity in m/s, azimuth and altitude in radians, depth in metres
Label = TypeVar("Label", bound=Struct)
FULL_INTENSITY = 65535  # in a LAS file


class Sweep(NamedTuple):
    """A lidar's file. All but `points` are 0 for a lidar that is `xyz_only`."""

    points: Cloud
    intensity: NDArray[np.float32]  # from 0 to 1
    ring: NDArray[np.uint8]  # CARLA's channel; 0 is the highest beam
    age_ticks: NDArray[np.uint16]  # how long before the frame the point was measured


class Instances(NamedTuple):
    tags: Pixels  # CARLA's semantic classes
    ids: NDArray[np.uint16]


class _EgoPose(Struct, gc=False):
    ego_matrix: tuple[MatrixRow, MatrixRow, MatrixRow, MatrixRow]


_EGO_POSE = msgspec.json.Decoder(_EgoPose)
_CHECKED_IF_PLACED = ("ego_car", "static")
_LAS_VLR_COUNT_AT, _LAS_VLR_MIN_BYTES = 100, 54  # of the variable length records that follow a LAS header
_fields = cache(msgspec.structs.fields)


def read(path: str | os.PathLike[str]) -> bytes:
    return file_bytes.read(path, MAX_FILE_BYTES)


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


def ego_position(data: bytes) -> tuple[float, float, float]:
    """In the world. It skips all other labels, which is several times faster."""
    x, y, z, _ = _EGO_POSE.decode(unzip(data)).ego_matrix
    return x[3], y[3], z[3]


def ego_state(data: bytes) -> EgoState:
    return _object(data, EgoState)


def entries(data: bytes) -> list[dict[str, Any]]:
    """A file of `boxes/` as it is stored."""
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
    for entry in entries(data):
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
    for number, entry in enumerate(entries(data)):
        if entry.get("position") and entry.get("extent"):
            entry["yaw"] = entry.get("yaw") or 0.0
            with suppress(msgspec.ValidationError):
                found[number] = _box(entry)
    return found


def jpeg_size(data: bytes) -> tuple[int, int]:
    """Width and height."""
    if not data.endswith(b"\xff\xd9"):
        raise ValueError("the JPEG is cut short")
    height, width, _, _ = simplejpeg.decode_jpeg_header(data)
    if height * width > MAX_PIXELS:
        raise ValueError(f"the JPEG claims {width}x{height} pixels")
    return width, height


def jpeg(data: bytes) -> tuple[tuple[int, int], Pixels]:
    """Width and height, and the picture in grey at an eighth of that. It reads every coded block, unlike a header."""
    size = jpeg_size(data)
    return size, simplejpeg.decode_jpeg(data, "GRAY", fastdct=True, min_height=1, min_width=1, strict=True)[:, :, 0]


def colour(data: bytes, min_width: int = 0) -> Pixels:
    """A JPEG as rows of red, green and blue. With `min_width` it may come out smaller, which is faster."""
    jpeg_size(data)
    return np.asarray(simplejpeg.decode_jpeg(data, min_width=min_width, min_height=min(min_width, 1)), np.uint8)


def _png(data: bytes, channels: int, bits: int) -> NDArray[Any]:
    import cv2  # only rigs with such cameras pay for this import

    if not data.endswith(b"IEND\xaeB`\x82"):
        raise ValueError("the PNG is cut short")
    if int.from_bytes(data[16:20], "big") * int.from_bytes(data[20:24], "big") > MAX_PIXELS:
        raise ValueError("the PNG claims an impossible size")
    image = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if image is None:
        raise ValueError("the PNG does not decode")
    if np.atleast_3d(image).shape[2] != channels or 8 * image.itemsize != bits:
        raise ValueError(f"the PNG is not {'one channel' if channels == 1 else 'three channels'} of {bits} bits")
    return image


def png(data: bytes) -> Pixels:
    return _png(data, 1, 8)


def depth_steps(data: bytes, camera: DepthCamera) -> NDArray[Any]:
    return _png(data, 1, camera.bits)


def depth_m(data: bytes, camera: DepthCamera) -> NDArray[np.float32]:
    """Along the camera's axis. Whatever lies beyond the camera's range has that range."""
    return np.asarray(depth_steps(data, camera) * np.float32(camera.metres_per_step), np.float32)


def instances(data: bytes) -> Instances:
    high, low, tags = _png(data, 3, 8).transpose(2, 0, 1)  # blue, green and red
    return Instances(tags, high.astype(np.uint16) << 8 | low)


def _number_at(data: bytes, place: int, size: int) -> int:
    return int.from_bytes(data[place : place + size], "little")


@lru_cache(1024)  # parsing takes most of the time of a radar's file, and only the number of rows differs
def _array_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    file = io.BytesIO(header)
    np.lib.format.read_magic(file)
    return np.lib.format.read_array_header_1_0(file)


def radar(data: bytes) -> Detections:
    start = 10 + _number_at(data, 8, 2)  # the last two of the first ten bytes give the header's length
    try:
        shape, by_column, dtype = _array_header(data[:start])
    except Exception as error:  # a damaged header fails in Python's own tokenizer, among other places
        raise ValueError(f"the radar file does not decode: {error}") from error
    if len(shape) != 2 or shape[1] != 4 or by_column or dtype != np.float32:
        raise ValueError("the radar file does not hold rows of four float32 numbers")
    detections = np.frombuffer(data, np.float32, offset=start).reshape(shape)
    if not np.isfinite(detections).all():
        raise ValueError("a radar detection is not finite")
    return detections.copy()


def imu(data: bytes) -> list[ImuReading]:
    readings: list[ImuReading] = msgspec.json.decode(unzip(data), type=Annotated[list[ImuReading], Meta(min_length=1)])
    return readings


def gnss(data: bytes) -> list[GnssReading]:
    fixes: list[GnssReading] = msgspec.json.decode(unzip(data), type=Annotated[list[GnssReading], Meta(min_length=1)])
    return fixes


def lidar(data: bytes) -> Cloud:
    return sweep(data).points


def _compressed_points(data: bytes, start: int, count: int) -> bytes:
    """They begin with the place of their chunk table in the file. lazrs wants it counted from the points."""
    is_streamed = data[start : start + 8] == b"\xff" * 8  # such a writer puts the place at the file's end
    table = _number_at(data, len(data) - 8 if is_streamed else start, 8)
    # lazrs aborts the process if it cannot allocate the number of chunks that the table claims.
    if not start < table <= len(data) - 8 or _number_at(data, table + 4, 4) > count + 1:
        raise ValueError("it is cut short, or its chunk table is damaged")
    return (table - start).to_bytes(8, "little") + data[start + 8 :]


def _point_records(data: bytes) -> tuple[Any, NDArray[Any]]:
    """A LAS header, and the points as they are stored. laspy's reader is slower, as it streams the bytes."""
    import laspy
    import lazrs

    if _number_at(data, _LAS_VLR_COUNT_AT, 4) * _LAS_VLR_MIN_BYTES > len(data):  # laspy would go through billions
        raise ValueError("its header claims more records than the file can hold")
    header = laspy.LasHeader.read_from(io.BytesIO(data))
    count, start, dtype = header.point_count, header.offset_to_point_data, header.point_format.dtype()
    if count > MAX_LIDAR_POINTS:
        raise ValueError(f"it claims {count} points")
    if not (count and header.are_points_compressed):
        return header, np.frombuffer(data, dtype, count, start)
    packed, records = _compressed_points(data, start, count), np.empty(count * dtype.itemsize, np.uint8)
    lazrs.decompress_points(packed, header.vlrs.get("LasZipVlr")[0].record_data, records, False)
    return header, records.view(dtype)


def sweep(data: bytes) -> Sweep:
    try:
        header, records = _point_records(data)
    except Exception as error:  # laspy and lazrs raise half a dozen unrelated types
        raise ValueError(f"the point cloud does not decode: {error}") from error
    cloud, metres = np.empty((3, len(records)), np.float32), np.empty(len(records))
    for axis, name in enumerate("XYZ"):
        np.multiply(records[name], header.scales[axis], out=metres)
        metres += header.offsets[axis]
        # LAZ has no checksum: damaged bytes decode without complaint, into points far outside the header's box.
        if len(records) and not header.mins[axis] - 1 <= metres.min() <= metres.max() <= header.maxs[axis] + 1:
            raise ValueError("the point cloud is corrupt: its points lie outside its own bounds")
        cloud[axis] = metres
    intensity = np.divide(records["intensity"], FULL_INTENSITY, dtype=np.float32)
    return Sweep(cloud, intensity, records["user_data"].copy(), records["point_source_id"].copy())
