"""Measures and writes the scans of one lidar."""

import io
import os
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib import recfunctions
from numpy.typing import NDArray

from curation.clean.columns import Column
from curation.clean.settings import CleanSettings
from curation.clean.withholding import LOCAL_M, on_earth

Points = NDArray[Any]  # with named fields

_TYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"), 1))
_INTENSITY = ("intensity", "reflectivity", "i")
# Colour, and the ambient light of some lidars, are pictures. Fields that we do not know may be anything.
_KEPT = {"x", "y", "z", *_INTENSITY, "ring", "channel", "t", "time", "timestamp", "time_stamp", "offset_time"} | {
    "return_type", "range", "distance", "azimuth", "elevation", "velocity", "doppler", "rcs",
}  # fmt: skip
_SAMPLES = 1024
_GOLDEN = (np.arange(_SAMPLES) * (5**0.5 - 1) / 2) % 1  # spread evenly, and in step with no ring pattern
_GOLDEN.sort()


@lru_cache(maxsize=64)
def _layout(fields: tuple[tuple[str, int, int], ...], step: int, order: str) -> np.dtype[Any]:
    names, offsets, types = zip(*fields, strict=True)
    formats = [order + _TYPES[kind] for kind in types]
    return np.dtype({"names": list(names), "formats": formats, "offsets": list(offsets), "itemsize": step})


def _cloud(message: Any) -> Points:
    fields = tuple((field.name, field.offset, field.datatype) for field in message.fields if field.name in _KEPT)
    layout = _layout(fields, message.point_step, ">" if message.is_bigendian else "<")
    if message.height * message.width * message.point_step > len(message.data):
        raise ValueError("too few bytes")
    row_step = max(message.row_step, message.width * message.point_step)
    return np.ndarray(
        (message.height, message.width), layout, message.data, strides=(row_step, layout.itemsize)
    ).ravel()


def _sweep(message: Any) -> Points:
    ranges = np.where(
        (message.ranges >= message.range_min) & (message.ranges <= message.range_max), message.ranges, np.nan
    )
    angles = message.angle_min + message.angle_increment * np.arange(len(ranges))
    fields = {"x": ranges * np.cos(angles), "y": ranges * np.sin(angles), "z": np.zeros(len(ranges))}
    if len(message.intensities) == len(ranges):
        fields["intensity"] = message.intensities
    return np.rec.fromarrays(list(fields.values()), dtype=[(name, "f4") for name in fields]).view(np.ndarray)


def _ranges(points: Points) -> NDArray[Any]:
    return np.asarray(np.hypot(np.hypot(points["x"], points["y"]), points["z"]))


@lru_cache(maxsize=16)
def _head(layout: np.dtype[Any], length: int) -> bytes:
    head = io.BytesIO()
    np.lib.format.write_array_header_1_0(head, {"descr": layout.descr, "fortran_order": False, "shape": (length,)})
    return head.getvalue()


class Lidar:
    columns = (
        Column("file", pa.string(), ""),
        Column("returns", pa.int64(), ""),
        Column("intensity", pa.float32(), ""),
    )

    def __init__(self, folder: Path, settings: CleanSettings) -> None:
        self.counts: Counter[str] = Counter(written=0)
        self._folder, self._settings = folder, settings

    def _write(self, points: Points, row: int) -> str:
        if self._settings.normalise.lidar:
            scaled = (np.log1p(_ranges(points)) / np.log1p(self._settings.normalise.range_m)).clip(0, 1)
            points = recfunctions.append_fields(
                points, "range_normalised", np.nan_to_num(scaled).astype("f4"), usemask=False
            )
        points = np.ascontiguousarray(recfunctions.repack_fields(points))  # the bytes between fields stay behind
        if not self.counts["written"]:
            self._folder.mkdir()
        head = _head(points.dtype, len(points))
        with open(f"{self._folder}/{row:06}.npy", "wb") as file:
            with suppress(OSError):  # reserving all blocks at once only saves time
                os.posix_fallocate(file.fileno(), 0, len(head) + points.nbytes)
            file.write(head)
            file.write(points.view(np.uint8).data)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # the disk starts now, and not at the sync
        return f"{row:06}.npy"

    def add(self, message: Any, time_ns: int, row: int) -> tuple[Any, ...]:
        """Returns and intensity are estimated from a sample of the points."""
        try:
            points = _sweep(message) if hasattr(message, "ranges") else _cloud(message)
            sample = points.take((_GOLDEN * len(points)).astype(int)) if len(points) > _SAMPLES else points
            ranges = _ranges(sample)
        except (ValueError, TypeError, LookupError):
            self.counts["undecodable"] += 1
            return None, None, None
        returned = (ranges > 0) & (ranges < np.inf)
        returns = int(np.count_nonzero(returned))
        name = next((name for name in _INTENSITY if name in (points.dtype.names or ())), None)
        intensity = float(sample[name][returned].mean()) if name and returns else None
        frame = message.header.frame_id
        placed = 2 * np.count_nonzero(ranges[returned] > LOCAL_M) > returns or on_earth(frame)
        file = None if placed and not self._settings.privacy.gnss else self._write(points, row)
        self.counts["written" if file else "left_out"] += 1
        return file, returns * len(points) // max(1, len(sample)), intensity
