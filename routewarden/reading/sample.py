"""One frame of a dataset. Its files are read when they are asked for."""

import math
from array import array
from collections.abc import Callable, Iterator, KeysView, Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from routestore.errors import InputError
from routestore.frames import decoding, projection, streams
from routestore.frames.clock import TICK_S
from routestore.frames.labels import BoxLabel, GnssReading, ImuReading, Measurement, Point2
from routestore.frames.reader import UNREADABLE, RouteReader
from routestore.frames.rig import AnySensor, Rig, RigCamera, RigLidar, RigRadar
from routestore.frames.streams import FrameStream, StreamKind
from routestore.route_index import RouteEntry

PATH_POINTS = 20
MAX_BOXES = 256
BOX_CLASSES = ("car", "walker", "static", "traffic_light", "stop_sign")

Floats = NDArray[np.float32]
Content = TypeVar("Content")

_PICTURES: tuple[StreamKind, ...] = ("rgb", "depth", "semantics", "instances", "birds_eye")


class Calibration(NamedTuple):
    to_ego: NDArray[np.float64]  # 4x4, from the sensor's frame: x forward, y right and z up
    intrinsics: NDArray[np.float64] | None  # 3x3, of a camera
    ego_to_picture: NDArray[np.float64] | None  # 3x4, of a camera: to column and row, both times depth, and depth


class OpenRoute:
    """What the samples of one route share."""

    def __init__(self, root: Path, entry: RouteEntry, future: range, batched: tuple[str, ...] | None) -> None:
        self.entry, self.future, self.reader = entry, future, RouteReader(root / entry.place)
        self._batched = batched
        self.positions = array("d", [math.nan]) * (3 * entry.frames)  # the ego's x, y and z in the world, once read

    @cached_property
    def streams(self) -> dict[str, FrameStream]:
        return {stream.name: stream for stream in self.reader.rig.streams if stream != streams.MEASUREMENTS}

    @cached_property
    def batched(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.reader.rig.colour_cameras) if self._batched is None else self._batched

    @cached_property
    def matrices(self) -> dict[str, dict[str, NDArray[np.float64]]]:
        """Of the sensors in a batch."""
        sensors = (sensor for sensor in self.reader.rig.sensors if sensor.name in self.batched)
        return {
            sensor.name: {key: value for key, value in _calibration(sensor)._asdict().items() if value is not None}
            for sensor in sensors
        }

    def stream(self, name: str | None, kinds: tuple[StreamKind, ...]) -> FrameStream:
        """Without a name, the first of these kinds."""
        if name in self.streams and (stream := self.streams[name]).kind in kinds:
            return stream
        fitting = [stream for stream in self.streams.values() if stream.kind in kinds]
        if name is None and fitting:
            return fitting[0]
        wanted = ("picture" if kinds == _PICTURES else kinds[0]) + ("" if name is None else f" named {name!r}")
        raise KeyError(f"The rig has no {wanted}. Of that kind it has: {', '.join(s.name for s in fitting) or 'none'}.")


@lru_cache(256)
def _calibration(sensor: AnySensor) -> Calibration:
    to_ego = projection.to_ego(sensor.mount)
    if isinstance(sensor, RigCamera):
        return Calibration(to_ego, np.array(sensor.intrinsics), projection.camera_matrix(sensor))
    return Calibration(to_ego, None, None)


def _every_metre(line: list[Point2]) -> list[float]:
    """x and y in turn, from the origin along the line, whose last point is repeated if it is too short.

    Decoding a picture empties the processor's caches. After that, a few NumPy calls take longer than this loop.
    """
    flat, x, y = [0.0, 0.0], 0.0, 0.0
    to_next_m = 1.0
    for end_x, end_y in line:
        length_m = math.hypot(end_x - x, end_y - y)
        while to_next_m <= length_m:
            share = to_next_m / length_m
            flat += (x + share * (end_x - x), y + share * (end_y - y))
            if len(flat) == 2 * PATH_POINTS:
                return flat
            to_next_m += 1.0
        x, y, to_next_m = end_x, end_y, to_next_m - length_m
    return flat + [x, y] * (PATH_POINTS - len(flat) // 2)


def _padded(rows: Floats, size: int) -> Floats:
    padded = np.zeros((size, rows.shape[1]), np.float32)
    padded[: len(rows)] = rows[:size]
    return padded


class Sample(Mapping[str, Any]):
    """Positions are in CARLA's ego frame: metres, x forward, y right and z up. A damaged file raises InputError.

    It is also a mapping to numbers, text and arrays of fixed shapes, which is what a DataLoader's collation takes.
    """

    def __new__(cls, *arguments: Any) -> Any:
        """PyTorch puts a batch in the type of its first item, as `type(item)(batch)`. A batch is a plain dict."""
        if len(arguments) == 1 and isinstance(arguments[0], dict):
            return arguments[0]
        return super().__new__(cls)

    def __init__(self, route: OpenRoute, frame: int) -> None:
        self._route, self.frame = route, frame

    def __repr__(self) -> str:
        return f"<Sample: frame {self.frame} of {self.route.name}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sample) and (self.folder, self.frame) == (other.folder, other.frame)

    def __hash__(self) -> int:
        return hash((self.folder, self.frame))

    def _read(self, stream: FrameStream, decode: Callable[[bytes], Content], later: int = 0) -> Content:
        reader = self._route.reader
        try:
            return decode(reader.read(stream, self.frame + later))
        except UNREADABLE as error:
            path = reader.path(stream, self.frame + later)
            raise InputError(f"{path} cannot be read: {error}. `routewarden audit` checks a dataset.") from error

    @property
    def route(self) -> RouteEntry:
        return self._route.entry

    @property
    def folder(self) -> Path:
        return self._route.reader.folder

    @property
    def rig(self) -> Rig:
        """With the mounts of this drive."""
        return self._route.reader.rig

    @property
    def time_s(self) -> float:
        """Since the route's first frame."""
        return self.frame * self.route.frame_s

    @property
    def scenario(self) -> str:
        """The type of the scenario that is playing, or empty. Of several, the one that began last."""
        playing = (each for each in self.route.scenarios if each.first_frame <= self.frame <= each.last_frame)
        return max(((each.first_frame, each.type) for each in playing), default=(0, ""))[1]

    @cached_property
    def measurement(self) -> Measurement:
        return self._read(streams.MEASUREMENTS, decoding.measurement)

    @cached_property
    def boxes(self) -> list[BoxLabel]:
        """The ego, the other actors and the stop lines."""
        return list(self._read(streams.BOXES, decoding.usable_boxes).values())

    @property
    def waypoints(self) -> Floats:
        """Rows of x and y: where the ego really went next."""
        (xx, xy, _, x0), (yx, yy, _, y0), (zx, zy, _, z0), _ = self.measurement.ego_matrix
        positions = self._route.positions
        flat: list[float] = []
        for step in self._route.future:
            at = 3 * (self.frame + step)
            if math.isnan(positions[at + 2]):
                positions[at : at + 3] = array("d", self._read(streams.MEASUREMENTS, decoding.ego_position, step))
            x, y, z = positions[at] - x0, positions[at + 1] - y0, positions[at + 2] - z0
            flat += (x * xx + y * yx + z * zx, x * xy + y * yy + z * zy)
        return np.array(flat, np.float32).reshape(-1, 2)

    @property
    def path(self) -> Floats:
        """Rows of x and y: the line that the expert means to drive, in 20 points 1 m apart from the ego's origin."""
        return np.array(_every_metre(self.measurement.route), np.float32).reshape(-1, 2)

    def shifted(self, points: ArrayLike) -> Floats:
        """Moves rows of x and y to the viewpoint of the `_augmented` streams, as SimLingo and carla_garage do."""
        angle = math.radians(self.measurement.augmentation_rotation)
        cos, sin = math.cos(angle), math.sin(angle)
        moved = np.asarray(points) - (0, self.measurement.augmentation_translation)
        return np.asarray(moved @ np.array([[cos, -sin], [sin, cos]]), np.float32)

    def calibration(self, name: str) -> Calibration:
        # Copies, since augmentation code changes matrices in place.
        to_ego, *others = _calibration(self.rig.sensor(name))
        return Calibration(to_ego.copy(), *(None if each is None else each.copy() for each in others))

    def picture(self, name: str | None = None) -> NDArray[Any]:
        """By default, the front camera's. docs/reading.md gives the shape and type for each kind of camera."""
        if name is None and (front := self.rig.front_camera):
            name = front.name
        stream = self._route.stream(name, _PICTURES)
        if stream.kind == "rgb":
            return self._read(stream, decoding.colour)
        if stream.kind == "depth":
            return self._read(stream, lambda data: decoding.depth_m(data, self.rig.depth_camera(stream.name)))
        if stream.kind == "instances":
            return np.stack(self._read(stream, decoding.instances), axis=-1).astype(np.int32)
        return self._read(stream, decoding.png)

    def cloud(self, name: str | None = None) -> Floats:
        """A lidar's sweep, as rows of x, y, z, intensity, ring, and seconds before the frame. By default, the first."""
        points, intensity, ring, age_ticks = self._read(self._route.stream(name, ("lidar",)), decoding.sweep)
        return np.stack([*points, intensity, ring, age_ticks * TICK_S], axis=1, dtype=np.float32)

    def radar(self, name: str | None = None) -> Floats:
        """Rows of x, y, z, and the speed in m/s at which the distance from the radar grows."""
        stream = self._route.stream(name, ("radar",))
        radar = next(each for each in self.rig.radars if each.name == stream.name)
        detections = self._read(stream, decoding.radar)
        return np.stack([*projection.radar_points(radar, detections), detections[:, 0]], axis=1, dtype=np.float32)

    def imu(self, name: str | None = None) -> list[ImuReading]:
        """One reading for each tick since the frame before. The last is of this frame."""
        return self._read(self._route.stream(name, ("imu",)), decoding.imu)

    def gnss(self, name: str | None = None) -> list[GnssReading]:
        """One reading for each tick since the frame before. The last is of this frame."""
        return self._read(self._route.stream(name, ("gnss",)), decoding.gnss)

    def _box_rows(self) -> Floats:
        boxes = sorted(
            (box for box in self.boxes if box.kind in BOX_CLASSES), key=lambda box: math.hypot(*box.position)
        )
        rows = [
            (
                *projection.box_centre(box),
                *box.extent,
                box.yaw,
                box.speed or 0.0,
                -1.0 if box.visibility is None else box.visibility,
                BOX_CLASSES.index(box.kind),
            )
            for box in boxes
        ]
        return np.array(rows, np.float32).reshape(-1, 10)

    def _fixed_shape(self, name: str) -> tuple[NDArray[Any], int | None]:
        """A stream's array, and how many of its rows are real if it is padded."""
        kind = self._route.streams[name].kind
        if kind in _PICTURES:
            return self.picture(name), None
        if kind == "imu":
            last = self.imu(name)[-1]
            return np.array((*last.accelerometer, *last.gyroscope, last.compass), np.float32), None
        if kind == "gnss":
            fix = self.gnss(name)[-1]
            return np.array((fix.latitude, fix.longitude, fix.altitude)), None
        sensor = None if name == streams.BOXES.name else self.rig.sensor(name)
        if isinstance(sensor, RigLidar):
            # The server rounds each channel's share of a tick.
            size = sensor.points_per_second // sensor.rotation_hz + sensor.channels * sensor.ticks_per_sweep
            rows = self.cloud(name)
            rows = rows[:: math.ceil(len(rows) / size) or 1]  # another tool's lidar may be denser than we assume
        elif isinstance(sensor, RigRadar):
            rows, size = self.radar(name), math.ceil(sensor.points_per_second * TICK_S) + 1
        else:
            rows, size = self._box_rows(), MAX_BOXES
        return _padded(rows, size), min(len(rows), size)

    @cached_property
    def _items(self) -> dict[str, Any]:
        label, route = self.measurement, self._route
        arrays: dict[str, NDArray[Any]] = {}
        counts: dict[str, int] = {}
        items = {
            "route_name": self.route.name,
            "frame": self.frame,
            "town": self.route.town,
            "scenario": self.scenario,
            "speed": np.float32(label.speed),
            "target_speed": np.float32(label.target_speed),
            "steer": np.float32(label.steer),
            "throttle": np.float32(label.throttle),
            "brake": np.float32(label.brake),
            "command": label.command,
            "next_command": label.next_command,
            "target_points": np.array((label.target_point, label.target_point_next), np.float32),
            "waypoints": self.waypoints,
            "path": self.path,
            "ego_matrix": np.array(label.ego_matrix),
            "shift": np.array((label.augmentation_translation, label.augmentation_rotation), np.float32),
            "streams": arrays,
            "counts": counts,
            "calibration": {
                name: {key: matrix.copy() for key, matrix in matrices.items()}
                for name, matrices in route.matrices.items()
            },
        }
        for name in route.batched:  # last, since small work is several times slower after a picture's decoding
            arrays[name], count = self._fixed_shape(name)
            if count is not None:
                counts[name] = count
        return items

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def keys(self) -> KeysView[str]:
        return self._items.keys()

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)
