"""One route as one log: a file for each stream, and `sync`, which says which rows belong to a frame."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from curation.export import axes, matching, motion, objects
from curation.export.formats import RouteJob
from curation.export.lane_map import LaneMap
from curation.export.ledger import Entry
from curation.export.objects import Category
from curation.export.py123d import arrow, ids, town_map
from curation.export.py123d.arrow import POSE, VECTOR
from curation.export.py123d.ids import SensorId
from routestore import files
from routestore.frames import decoding, projection
from routestore.frames.labels import BoxLabel
from routestore.frames.projection import Floats
from routestore.frames.reader import RouteReader
from routestore.frames.rig import DepthCamera, RgbCamera, RigGnss, RigImu, RigLidar, RigRadar
from routestore.frames.streams import BOXES, MEASUREMENTS, FrameStream
from routestore.processes import parallel
from routestore.records import CLIP_FILE, RECORD_FILE

_UUID_NAMESPACE = uuid.UUID("123d123d-123d-123d-123d-123d123d123d")
_LABEL_CLASS = "py123d.datatypes.detections.box_detection_label.DefaultBoxDetectionLabel"
_LABELS: dict[Category, int] = {"bicycle": 3, "motorcycle": 3, "adult": 4, "child": 4}
_LABELS |= {"car": 1, "truck": 1, "bus": 1, "ambulance": 1, "police": 1}
_LABELS |= {"cone": 7, "barrier": 9, "debris": 10, "prop": 10}
_LIGHT_STATES: dict[object, int] = {"Green": 0, "Yellow": 1, "Red": 2}
_IDENTITY = [0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0]


def split_name(entry: Entry) -> str:
    return f"{arrow.DATASET}_{'train' if entry.split == 'training' else 'val'}"


def time_us(entry: Entry, frame: int) -> int:
    return motion.START_US + frame * 10**6 // entry.rate_hz


def frame_uuid(entry: Entry, frame: int) -> uuid.UUID:
    return uuid.uuid5(_UUID_NAMESPACE, f"{split_name(entry)}:{entry.name}:{time_us(entry, frame)}")


def _seven(pose: Floats) -> list[Any]:
    return list(axes.position_and_quaternion(pose).tolist())


def _plain_json(data: bytes) -> Any:
    return msgspec.json.decode(decoding.unzip(data))


def _lidar_cloud(route: RouteReader, lidar: RigLidar, number: int, to_axle: Floats, frame: tuple[int, int]) -> bytes:
    index, at_us = frame
    with motion.reading(route.path(lidar.stream, index)):
        sweep = route.sweep(index, lidar.name)
    x, y, z = axes.cloud_columns(to_axle, sweep.points)
    columns: dict[str, Any] = {"x": x, "y": y, "z": z, "ids": np.full(len(x), number, np.uint8)}
    if not lidar.xyz_only:
        columns |= {"intensity": np.rint(255 * sweep.intensity).astype(np.uint8), "channel": sweep.ring}
        if lidar.ticks_per_sweep > 1:
            columns["timestamps"] = at_us - motion.TICK_US * sweep.age_ticks.astype(np.int64)
    return arrow.cloud(columns)


class LogWriter:
    """py123d's IMU frame, which all mounts and clouds are given in, is on the ground under the rear axle."""

    def __init__(self, job: RouteJob, town: LaneMap, folder: Path) -> None:
        self._job, self._route, self._town, self._folder = job, job.route, town, folder
        self._times = [time_us(job.entry, index) for index in range(len(job.frames))]
        self._to_axle = axes.inverse(axes.rear_axle(job.route.rig))
        self._origins = motion.frame_poses(job.frames)
        self._sync: dict[str, Sequence[int]] = {}  # by key, the row of each frame

    def write(self) -> None:
        self._folder.mkdir(parents=True)
        route, sensor_ids, sensors = self._route, ids.of(self._route), matching.stored_sensors(self._route)
        self._ego()
        if route.has(BOXES):
            self._boxes()
        for sensor_id, camera in sensor_ids.colour.items():
            self._camera(sensor_id, camera)
        for sensor_id, depth_camera in sensor_ids.depth.items():
            self._camera(sensor_id, depth_camera)
        for sensor_id, lidar in sensor_ids.lidars.items():
            self._lidar(sensor_id, lidar)
        if sensor_ids.radars:
            self._radars(sensor_ids.radars)
        for number, imu in enumerate(sensor for sensor in sensors if isinstance(sensor, RigImu)):
            self._imu(imu, imu.name if number else None)
        for number, gnss in enumerate(sensor for sensor in sensors if isinstance(sensor, RigGnss)):
            self._gnss(gnss, gnss.name if number else None)
        self._custom_streams()
        self._write_sync()

    def _stream(
        self,
        key: str,
        columns: Mapping[str, Any],
        metadata: object,
        rows: Iterable[Sequence[Any]],
        frame_rows: Sequence[int] | None = None,
    ) -> None:
        """Each row begins with its time. There is one for each frame, unless `frame_rows` says otherwise."""
        named = {f"{key}.{name}": kind for name, kind in {"timestamp_us": pa.int64(), **columns}.items()}
        arrow.write(self._folder / f"{key}.arrow", named, metadata, rows, is_large="data" in columns)
        self._sync[key] = range(len(self._times)) if frame_rows is None else frame_rows

    def _files(self, stream: FrameStream) -> Iterator[bytes]:
        for index in range(len(self._times)):
            with motion.reading(self._route.path(stream, index)):
                data = self._route.read(stream, index)
            yield data

    def _ego(self) -> None:
        rig = self._route.rig
        vehicle, (front_x, rear_x) = axes.vehicle(rig), axes.axles_x(rig)
        length, width, height = (2 * half for half in vehicle.extent)
        metadata = {
            "vehicle_name": vehicle.blueprint,
            "width": width,
            "length": length,
            "height": height,
            "wheel_base": front_x - rear_x,
            "center_to_imu_se3": _seven(self._to_axle @ axes.placed(*axes.points(vehicle.centre))),
            "rear_axle_to_imu_se3": _IDENTITY,
        }
        moved = motion.at_rear_axle(self._route, self._job.frames)
        dynamics = np.hstack([moved.velocity, moved.acceleration, moved.turn_rates]).tolist()
        rows = zip(
            (motion.START_US + motion.TICK_US * moved.ticks).tolist(), _seven(moved.poses), dynamics, strict=True
        )
        columns = {"imu_se3": POSE, "dynamic_state_se3": pa.list_(pa.float64(), 9)}
        frame_rows = np.flatnonzero(moved.ticks % rig.ticks_per_frame == 0).tolist()
        self._stream("ego_state_se3", columns, metadata, rows, frame_rows)

    def _lights(self, index: int, labels: Iterable[BoxLabel], lanes_after: Callable[..., list[int]]) -> dict[int, int]:
        """The state of each lane that a light near the ego governs."""
        states: dict[int, int] = {}
        for box in labels:
            if box.kind == "traffic_light" and box.state in _LIGHT_STATES:
                pose = self._origins[index] @ axes.pose(projection.box_to_ego(box))
                yaw = round(float(np.arctan2(pose[1, 0], pose[0, 0])), 1)
                lanes = lanes_after(round(float(pose[0, 3]), 1), round(float(pose[1, 3]), 1), yaw)
                states |= dict.fromkeys(lanes, _LIGHT_STATES[box.state])
        return states

    def _boxes(self) -> None:
        box_rows, light_rows, lanes_after = [], [], cache(self._town.lanes_after)
        for index, (at_us, frame) in enumerate(zip(self._times, self._job.frames, strict=True)):
            labels = objects.boxes(self._route, index)
            bodies = objects.of(labels, index, frame)
            poses = _seven(self._origins[index] @ np.reshape([body.to_ego for body in bodies], (-1, 4, 4)))
            box_rows.append(
                (
                    at_us,
                    [[*pose, *body.size] for pose, body in zip(poses, bodies, strict=True)],
                    [body.track for body in bodies],
                    [_LABELS[body.category] for body in bodies],
                    [body.velocity.tolist() for body in bodies],
                    [body.label.num_points for body in bodies],
                )
            )
            states = self._lights(index, labels.values(), lanes_after)
            light_rows.append((at_us, list(states), list(states.values())))
        kinds = {
            "bounding_box_se3": pa.list_(pa.float64(), 10),
            "track_token": pa.string(),
            "label": pa.uint16(),
            "velocity_3d": VECTOR,
            "num_lidar_points": pa.int32(),
        }
        columns = {name: pa.list_(kind) for name, kind in kinds.items()}
        self._stream("box_detections_se3", columns, {"box_detection_label_class": _LABEL_CLASS}, box_rows)
        columns = {"lane_id": pa.list_(pa.int32()), "status": pa.list_(pa.uint8())}
        self._stream("traffic_light_detections", columns, {}, light_rows)

    def _camera(self, sensor_id: SensorId, camera: RgbCamera | DepthCamera) -> None:
        to_ego, key = axes.mount(camera.mount) @ axes.OPTICAL, f"camera.{sensor_id.name}"
        metadata: dict[str, Any] = {
            "camera_model": "pinhole",
            "camera_name": camera.name,
            "camera_id": sensor_id.number,
            "intrinsics": [camera.focal_px, camera.focal_px, camera.width / 2, camera.height / 2, 0.0],
            "distortion": None,
            "width": camera.width,
            "height": camera.height,
            "camera_to_imu_se3": _seven(self._to_axle @ to_ego),
            "is_undistorted": True,
        }
        if isinstance(camera, DepthCamera):
            key = f"camera_depth.{sensor_id.name}"
            metadata = {"camera_metadata": metadata, "max_depth": camera.range_m, "depth_bits": camera.bits}
            metadata |= {"min_depth": 0.0, "depth_transform": "linear", "depth_type": "z_depth", "has_invalid": False}
        poses, exposures = _seven(self._origins @ to_ego), [None] * len(self._times)
        rows = zip(self._times, self._files(camera.stream), poses, exposures, strict=True)
        self._stream(
            key, {"data": pa.binary(), "camera_to_global_se3": POSE, "exposure_factor": pa.float32()}, metadata, rows
        )

    def _lidar(self, sensor_id: SensorId, lidar: RigLidar) -> None:
        metadata = {
            "lidar_name": lidar.name,
            "lidar_id": sensor_id.number,
            "lidar_to_imu_se3": _seven(self._to_axle @ axes.mount(lidar.mount)),
            "segmentation_label_class": None,
        }
        convert = partial(_lidar_cloud, self._route, lidar, sensor_id.number, self._to_axle)
        clouds = parallel.in_parallel(convert, list(enumerate(self._times)), self._job.jobs, None)
        # All points are in the frame's own ego frame, so a sweep begins and ends at that time.
        rows = zip(self._times, self._times, clouds, strict=True)
        self._stream(f"lidar.{sensor_id.name}", {"end_timestamp_us": pa.int64(), "data": pa.binary()}, metadata, rows)

    def _radars(self, radars: Mapping[SensorId, RigRadar]) -> None:
        poses = {each.number: self._to_axle @ axes.mount(radar.mount) for each, radar in radars.items()}

        def merged(index: int) -> bytes:
            with motion.reading(self._route.folder):
                scans = [self._route.radar(index, radar.name) for radar in radars.values()]
            parts = [
                axes.cloud_columns(pose, projection.radar_directions(scan) * scan[:, 3])
                for pose, scan in zip(poses.values(), scans, strict=True)
            ]
            x, y, z = np.hstack(parts)
            numbers = np.repeat(np.array(list(poses), np.uint8), [len(scan) for scan in scans])
            velocity = np.concatenate([scan[:, 0] for scan in scans])
            return arrow.cloud({"x": x, "y": y, "z": z, "ids": numbers, "radial_velocity": velocity})

        metadata = {
            str(number): {"radar_name": radar.name, "radar_id": number, "radar_to_imu_se3": _seven(poses[number])}
            for (number, _), radar in radars.items()
        }
        rows = ((at_us, merged(index)) for index, at_us in enumerate(self._times))
        self._stream("radar.radar_merged", {"data": pa.binary()}, metadata, rows)

    def _by_tick(self, stream: FrameStream, decode: Callable[[bytes], Any]) -> tuple[list[tuple[int, Any]], list[int]]:
        """Each reading with its time, and the row of each frame's own."""
        timed, frame_rows = [], []
        for at_us, readings in zip(self._times, self._decoded(stream, decode), strict=True):
            timed += [(at_us - motion.TICK_US * age, each) for age, each in enumerate(reversed(readings))][::-1]
            frame_rows.append(len(timed) - 1)
        return timed, frame_rows

    def _imu(self, imu: RigImu, own_id: str | None) -> None:
        timed, frame_rows = self._by_tick(imu.stream, decoding.imu)
        rates = axes.turn_rates([each.gyroscope for _, each in timed]).tolist()
        felt = axes.points([each.accelerometer for _, each in timed]).tolist()
        metadata = {"imu_name": imu.name, "imu_id": own_id, "has_orientation": False, "has_covariances": False}
        pose = {"imu_to_imu_se3": _seven(self._to_axle @ axes.mount(imu.mount))}
        rows = zip((at_us for at_us, _ in timed), rates, felt, strict=True)
        columns = {"angular_velocity": VECTOR, "linear_acceleration": VECTOR}
        self._stream(f"imu.{own_id}" if own_id else "imu", columns, metadata | pose, rows, frame_rows)

    def _gnss(self, gnss: RigGnss, own_id: str | None) -> None:
        timed, frame_rows = self._by_tick(gnss.stream, decoding.gnss)
        metadata = {"gnss_name": gnss.name, "gnss_id": own_id, "datum_lla": None, "has_solution_quality": False}
        pose = {"gnss_to_imu_se3": _seven(self._to_axle @ axes.mount(gnss.mount))}
        rows = ((at_us, [fix.latitude, fix.longitude, fix.altitude], None, None, None, None) for at_us, fix in timed)
        columns = {"lla": VECTOR, "position_covariance": pa.list_(pa.float64(), 9)}
        columns |= dict.fromkeys(("position_covariance_type", "status", "service"), pa.int32())
        self._stream(f"gnss.{own_id}" if own_id else "gnss", columns, metadata | pose, rows, frame_rows)

    def _custom(self, stream: FrameStream, about: object, values: Iterable[object]) -> None:
        rows = zip(self._times, map(arrow.packed, values), strict=True)
        metadata = {"modality_id": stream.name, "metadata": about}
        self._stream(f"custom.{stream.name}", {"data": pa.binary()}, metadata, rows)

    def _decoded(self, stream: FrameStream, decode: Callable[[bytes], Any]) -> Iterator[Any]:
        for data in self._files(stream):
            with motion.reading(self._route.folder / stream.name):
                value = decode(data)
            yield value

    def _custom_streams(self) -> None:
        """What py123d has no stream for stays as it is stored, in CARLA's axes."""
        route = self._route
        about: dict[str, object] = {"first_frame": route.first_frame}
        for name in (RECORD_FILE, CLIP_FILE):
            about[name] = files.content(route.folder / name).decode(errors="replace") or None
        self._custom(MEASUREMENTS, about, self._decoded(MEASUREMENTS, _plain_json))
        if route.has(BOXES):
            self._custom(BOXES, {}, ({"boxes": boxes} for boxes in self._decoded(BOXES, decoding.entries)))
        # py123d's own segmentation streams need a label class of its own, and none has CARLA's tags.
        for sensor in matching.stored_sensors(route):
            if sensor.kind in ("semantics", "instances"):
                self._custom(
                    sensor.stream, msgspec.to_builtins(sensor), ({"png": d} for d in self._files(sensor.stream))
                )
        for stream in filter(route.has, route.rig.birds_eye_streams):
            self._custom(stream, {}, ({"png": data} for data in self._files(stream)))

    def _write_sync(self) -> None:
        entry = self._job.entry
        metadata = {
            "dataset": arrow.DATASET,
            "split": split_name(entry),
            "log_name": entry.name,
            "location": town_map.location(entry.town),
            "version": arrow.VERSION,
            "map_metadata": town_map.metadata(entry.town),
        }
        columns = {"sync.uuid": pa.uuid(), "sync.timestamp_us": pa.int64()} | dict.fromkeys(self._sync, pa.int64())
        uuids = [frame_uuid(entry, index).bytes for index in range(len(self._times))]
        rows = zip(uuids, self._times, *self._sync.values(), strict=True)
        arrow.write(self._folder / "sync.arrow", columns, metadata, rows)
