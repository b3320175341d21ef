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

from curation.clean.media import MediaWriter
from curation.clean.points import PointDecoder, Points
from curation.clean.privacy import allow_list, names, places
from curation.clean.privacy.allow_list import FieldPolicy
from curation.clean.settings import CleanSettings

_SAMPLES = 1024
_SAMPLE_PLACES = (np.arange(_SAMPLES) * (5**0.5 - 1) / 2) % 1  # the golden ratio spreads them over all beams
_SAMPLE_PLACES.sort()
_MIN_VIEW_COSINE = 0.1  # the cosine of the widest angle from its axis at which a camera sees anything
_MIN_SHARE_IN_VIEW = 0.9
_DIRECTIONS = 255  # how many points show where a cloud looks
_MIN_PICTURE_ROWS = 16  # a solid-state lidar may have a row for each of its few beams
_MIN_OPTICAL_Z = 0.8  # a camera's own frame looks along z, which no lidar's does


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


def _view_axis(axes: NDArray[np.float64]) -> NDArray[np.float64] | None:
    """The direction in which a camera could see nearly all these points. None if they lie further around."""
    directions = axes / _ranges(axes)
    axis = directions.sum(axis=1)
    axis /= max(math.hypot(*axis), 1e-9)
    in_view = np.count_nonzero(axis @ directions > _MIN_VIEW_COSINE)
    return axis if in_view >= _MIN_SHARE_IN_VIEW * directions.shape[1] else None


def _is_one_sweep(axes: NDArray[np.float64]) -> bool:
    """Whether the points are one turn of a single level beam, which is too little for a picture."""
    if axes.shape[1] < 2 or axes[2].any():
        return False
    steps = np.diff(np.unwrap(np.arctan2(axes[1], axes[0])))
    return bool((np.all(steps >= 0) or np.all(steps <= 0)) and 0 < abs(steps.sum()) <= math.tau)


@lru_cache(maxsize=256)
def _has(layout: np.dtype[Any], pattern: str) -> bool:
    return any(re.fullmatch(pattern, allow_list.folded(name)) for name in layout.names or ())


@lru_cache(maxsize=16)
def _head(layout: np.dtype[Any], length: int) -> bytes:
    head = io.BytesIO()
    np.lib.format.write_array_header_1_0(head, {"descr": layout.descr, "fortran_order": False, "shape": (length,)})
    return head.getvalue()


class ScanWriter(MediaWriter):
    COLUMNS = (("file", pa.string()), ("returns", pa.int64()), ("intensity", pa.float32()))

    def __init__(self, topic: str, folder: Path, settings: CleanSettings, policy: FieldPolicy, payload: str) -> None:
        """`payload` is the field that stands for the whole scan in patterns and reports."""
        super().__init__(folder)
        self.radar = False
        self._payload = payload
        self._topic, self._settings, self._policy = topic, settings, policy
        self._converter = PointDecoder()
        self._places_allowed = settings.privacy.gnss or policy.kept(payload)
        self._extent = places.PointExtent()
        # Scans wait here until the whole bag shows that their frame is no map, and that their points are no degrees.
        self._held = tempfile.SpooledTemporaryFile(1, dir=str(folder.parent))  # noqa: SIM115
        self._waiting: list[tuple[int, str, int]] = []  # the row, frame and bytes of each
        self._written_fields = lru_cache(maxsize=64)(self._choose_fields)

    def _choose_fields(self, layout: np.dtype[Any], known_sensor: bool) -> tuple[str, ...]:
        found = []
        for name in layout.names or ():
            if reason := self._policy.point_reason(name, int(np.prod(layout[name].shape)), known_sensor=known_sensor):
                self.left_out[name] = reason
            else:
                found.append(name)
        return tuple(found)

    def _is_radar(self, layout: np.dtype[Any], frame: str) -> bool:
        """Some lidars measure velocity too, so a name counts for more than the fields."""
        named = f"{self._topic} {frame}"
        return "radar" in named.lower() or (_has(layout, allow_list.RADAR) and not names.has_word(named, "lidar"))

    def _is_known_sensor(self, message: Any, layout: np.dtype[Any], frame: str, axes: NDArray[np.float64]) -> bool:
        """Whether the cloud is known to be a lidar's or a radar's. Any other may have a picture in its intensity.

        `axes` are those of some returns. A cloud may have been moved into a sensor's frame, so the frame's name alone
        does not count for points that one camera could see.
        """
        if hasattr(message, "ranges") or hasattr(message, "packets"):
            return True
        if names.is_camera(f"{self._topic} {frame}"):
            return False
        if _has(layout, allow_list.BEAMS) or _is_one_sweep(axes):
            return True
        named = names.is_lidar(self._topic) or "radar" in self._topic.lower() or _has(layout, allow_list.RADAR)
        if not (named or self.radar or names.is_lidar(frame)):
            return False
        if _has(layout, allow_list.TIMES) or (axis := _view_axis(axes)) is None:
            return True
        return named and getattr(message, "height", 1) < _MIN_PICTURE_ROWS and bool(axis[2] < _MIN_OPTICAL_Z)

    def _write(self, points: Points, fields: tuple[str, ...], row: int, frame: str) -> str | None:
        written = np.ascontiguousarray(recfunctions.repack_fields(points[list(fields)]))  # without the bytes between
        if self._settings.normalise.lidar and not self.radar:
            scaled = (np.log1p(_ranges(_axes(points))) / np.log1p(self._settings.normalise.range_m)).clip(0, 1)
            added = np.rec.fromarrays([np.nan_to_num(scaled)], dtype=[("range_normalised", "f4")])
            written = recfunctions.merge_arrays([written, added], flatten=True)
        parts = _head(written.dtype, len(written)), written.view(np.uint8).data
        if self._places_allowed or (names.is_body_frame(frame) and not self._extent.may_be_degrees):
            return self.write(row, "npy", *parts)
        self._waiting.append((row, frame.lstrip("/"), self._held.write(parts[0]) + self._held.write(parts[1])))
        return None

    def release(self, world: set[str]) -> None:
        """Writes the scans that wait, unless their frame is one of `world` or their points may be degrees."""
        self._held.seek(0)
        for row, frame, size in self._waiting:
            content = self._held.read(size)
            if frame in world or self._extent.may_be_degrees:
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
        points, malformed = self._converter.points(message)
        frame, layout = getattr(message, "header", message).frame_id or "", points.dtype
        self.left_out |= dict.fromkeys(malformed, allow_list.MALFORMED)
        self.radar = self.radar or self._is_radar(layout, frame)
        sample = points.take((_SAMPLE_PLACES * len(points)).astype(int)) if len(points) > _SAMPLES else points
        axes = _axes(sample)
        ranges = _ranges(axes)
        returned = (ranges > 0) & (ranges < np.inf)
        ranges = ranges[returned]
        name = next((name for name in allow_list.INTENSITIES if name in (layout.names or ())), None)
        intensity = float(sample[name][returned].mean()) if name and len(ranges) else None
        placed = places.beyond_sensor_range(ranges) or names.is_world_frame(frame) or names.is_about_earth(frame)
        if not self._extent.in_metres and not hasattr(message, "ranges"):
            self._extent.add(axes[:2].T)
        some = axes[:, np.flatnonzero(returned)[:: len(ranges) // _DIRECTIONS + 1]]
        known_sensor = not len(points) or self._is_known_sensor(message, layout, frame, some)
        fields, file = self._written_fields(layout, known_sensor), None
        if placed and not self._places_allowed:
            self.left_out[self._payload] = allow_list.POSITION
        elif fields:
            file = self._write(points, fields, row, frame)
        if name not in fields:
            intensity = None
        returns = len(ranges) * len(points) // max(1, len(sample))
        self.record(row, ranges, file, returns, intensity)
