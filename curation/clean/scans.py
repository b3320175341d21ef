"""Measures and writes the scans of one lidar or radar."""

import io
import math
import re
import tempfile
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib import recfunctions
from numpy.typing import NDArray

from curation.clean.media import Media
from curation.clean.points import Converter, Points
from curation.clean.privacy import allow_list, names
from curation.clean.privacy.allow_list import Policy
from curation.clean.settings import CleanSettings

_SAMPLES = 1024
_GOLDEN = (np.arange(_SAMPLES) * (5**0.5 - 1) / 2) % 1  # spread evenly, and in step with no ring pattern
_GOLDEN.sort()
_REACH_M = 500  # if most points are farther than this, they are not in a sensor's frame
_CAMERA_WORDS = "camera cam optical depth stereo rgbd tof zed realsense kinect"
_IN_VIEW = 0.1  # the cosine of the widest angle from its axis at which a camera sees anything
_DIRECTIONS = 255  # how many points show where a cloud looks
_ALONG_Z = 0.8  # a camera's own frame looks along z, which no lidar's does


def _axes(points: Points) -> NDArray[np.float64]:
    """x, y and z, one after another. Some radars give only a range and angles, and some leave z out."""
    fields = {name.lower(): name for name in points.dtype.names or ()}
    found = np.zeros((3, len(points)))
    for row, name in zip(found, ("x", "y", "z") if "x" in fields else ("range",), strict=False):
        if name != "z" or name in fields:
            row[:] = points[fields[name]]
    return found


def _ranges(axes: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(np.sqrt(np.einsum("ij,ij->j", axes, axes)))


@lru_cache(maxsize=256)
def _has(layout: np.dtype[Any], pattern: str) -> bool:
    return any(re.fullmatch(pattern, allow_list.folded(name)) for name in layout.names or ())


@lru_cache(maxsize=64)
def _packed(layout: np.dtype[Any], fields: tuple[str, ...]) -> np.dtype[Any]:
    return np.dtype([(name, layout[name]) for name in fields])


@lru_cache(maxsize=16)
def _head(layout: np.dtype[Any], length: int) -> bytes:
    head = io.BytesIO()
    np.lib.format.write_array_header_1_0(head, {"descr": layout.descr, "fortran_order": False, "shape": (length,)})
    return head.getvalue()


class Scans(Media):
    COLUMNS = (("file", pa.string()), ("returns", pa.int64()), ("intensity", pa.float32()))

    def __init__(self, topic: str, folder: Path, settings: CleanSettings, policy: Policy, payload: str) -> None:
        """`payload` is the field that stands for the whole scan in patterns and reports."""
        super().__init__(folder)
        self.radar = False
        self._payload = payload
        self._topic, self._settings, self._policy = topic, settings, policy
        self._converter = Converter()
        self._anywhere = settings.privacy.gnss or policy.kept(payload)
        # Only the whole bag shows whether a frame of any other name than a sensor's is a map. Such scans wait here.
        self._held = tempfile.SpooledTemporaryFile(1, dir=str(folder.parent))  # noqa: SIM115
        self._waiting: list[tuple[int, str, int]] = []  # the row, frame and bytes of each
        self._written_fields = lru_cache(maxsize=64)(self._choose_fields)

    def _choose_fields(self, layout: np.dtype[Any], from_camera: bool) -> tuple[str, ...]:
        found = []
        for name in layout.names or ():
            if reason := self._policy.point_reason(name, int(np.prod(layout[name].shape)), from_camera=from_camera):
                self.left_out[name] = reason
            else:
                found.append(name)
        return tuple(found)

    def _is_radar(self, layout: np.dtype[Any], frame: str) -> bool:
        """Some lidars measure velocity too, so a name counts for more than the fields."""
        named = f"{self._topic} {frame}"
        return "radar" in named.lower() or (_has(layout, allow_list.RADAR) and not names.has_word(named, "lidar"))

    def _from_camera(self, message: Any, layout: np.dtype[Any], frame: str, axes: NDArray[np.float64]) -> bool:
        """A cloud that was made from a camera has the picture in its intensity. Some cameras time their points."""
        if self.radar or hasattr(message, "ranges") or _has(layout, allow_list.BEAMS):
            return False
        if names.has_word(f"{self._topic} {frame}", _CAMERA_WORDS):
            return True
        if _has(layout, allow_list.TIMES):
            return False
        directions = axes / _ranges(axes)
        directions = directions[:, np.isfinite(directions[0])]
        axis = directions.sum(axis=1)
        axis /= max(math.hypot(*axis), 1e-9)
        if getattr(message, "height", 1) <= 1 and axis[2] < _ALONG_Z:
            return False
        return bool(np.all(axis @ directions > _IN_VIEW))

    def _write(self, points: Points, fields: tuple[str, ...], row: int, frame: str) -> str | None:
        packed = _packed(points.dtype, fields)  # the bytes between fields stay behind
        written = np.ascontiguousarray(points if packed == points.dtype else points[list(fields)].astype(packed))
        if self._settings.normalise.lidar and not self.radar:
            scaled = (np.log1p(_ranges(_axes(points))) / np.log1p(self._settings.normalise.range_m)).clip(0, 1)
            added = np.rec.fromarrays([np.nan_to_num(scaled)], dtype=[("range_normalised", "f4")])
            written = recfunctions.merge_arrays([written, added], flatten=True)
        parts = _head(written.dtype, len(written)), written.view(np.uint8).data
        if self._anywhere or names.is_body_frame(frame):
            return self.write(row, "npy", *parts)
        self._waiting.append((row, frame.lstrip("/"), self._held.write(parts[0]) + self._held.write(parts[1])))
        return None

    def release(self, world: set[str]) -> None:
        """Writes the scans that wait, unless their frame is one of `world`."""
        self._held.seek(0)
        for row, frame, size in self._waiting:
            content = self._held.read(size)
            if frame in world:
                self.left_out[self._payload] = allow_list.POSITION
            else:
                self._rows[row] = (self.write(row, "npy", content), *self._rows[row][1:])
                self.counts.update(written=1, left_out=-1)
        if not self.counts["left_out"]:
            del self.counts["left_out"]
        self.close()

    def close(self) -> None:
        self._held.close()

    def _add(self, message: Any, time_ns: int, row: int) -> None:
        """Returns and intensity are estimated from a sample of the points."""
        points, misfits = self._converter.points(message)
        frame, layout = getattr(message, "header", message).frame_id or "", points.dtype
        self.left_out |= dict.fromkeys(misfits, allow_list.MISFIT)
        self.radar = self.radar or self._is_radar(layout, frame)
        sample = points.take((_GOLDEN * len(points)).astype(int)) if len(points) > _SAMPLES else points
        axes = _axes(sample)
        ranges = _ranges(axes)
        returned = (ranges > 0) & (ranges < np.inf)
        ranges = ranges[returned]
        name = next((name for name in allow_list.INTENSITIES if name in (layout.names or ())), None)
        intensity = float(sample[name][returned].mean()) if name and len(ranges) else None
        far = 2 * np.count_nonzero(ranges > _REACH_M) > len(ranges)
        placed = far or names.is_world_frame(frame) or names.is_about_earth(frame)
        from_camera = self._from_camera(message, layout, frame, axes[:, :: len(sample) // _DIRECTIONS + 1])
        fields, file = self._written_fields(layout, from_camera), None
        if placed and not self._anywhere:
            self.left_out[self._payload] = allow_list.POSITION
        elif fields:
            file = self._write(points, fields, row, frame)
        if name not in fields:
            intensity = None
        returns = len(ranges) * len(points) // max(1, len(sample))
        self.record(row, ranges, file, returns, intensity)
