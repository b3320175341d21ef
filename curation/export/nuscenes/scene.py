"""One route as one scene: its sensor files, its CAN bus, and its rows of each table."""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from curation.export import axes, motion, objects
from curation.export.formats import RouteJob
from curation.export.nuscenes import channels, clouds, names
from curation.export.nuscenes.names import token
from curation.export.objects import Object
from routestore import copying
from routestore.frames import projection
from routestore.frames.projection import Floats
from routestore.frames.rig import RgbCamera, RigRadar
from routestore.processes import parallel

Row = dict[str, Any]

CAN_MESSAGES = ("pose", "steeranglefeedback")
_FULL_LOCK_RAD = math.radians(70) * 15  # of the steering wheel: CARLA's 70 degrees at the road wheel, at a usual ratio
_MOVING_MPS = 0.2
_RADAR_MARGIN_M = 0.1  # detections lie on a box's faces
_LIDAR_MARGIN_M = 0.05
_FORMATS = {"camera": ("jpg", ".jpg"), "lidar": ("pcd", ".pcd.bin"), "radar": ("pcd", ".pcd")}


def _placement(poses: Floats) -> list[Row]:
    rows = axes.position_and_quaternion(poses).round(9).tolist()
    return [{"translation": row[:3], "rotation": row[3:]} for row in rows]


def _link(rows: Sequence[Row]) -> None:
    tokens = ["", *(row["token"] for row in rows), ""]
    for row, before, after in zip(rows, tokens, tokens[2:], strict=False):
        row["prev"], row["next"] = before, after


def _attribute(body: Object) -> str | None:
    is_moving, is_driven = math.hypot(*body.velocity[:2]) > _MOVING_MPS, body.label.kind == "car"
    if body.category in ("adult", "child"):
        return "pedestrian.moving" if is_moving else "pedestrian.standing"
    if body.category in ("bicycle", "motorcycle"):
        return "cycle.with_rider" if is_driven else "cycle.without_rider"
    if not names.CATEGORY_OF[body.category].startswith("vehicle."):
        return None
    if not is_driven:
        return "vehicle.parked"
    return "vehicle.moving" if is_moving else "vehicle.stopped"


def _visibility(body: Object) -> str:
    """Empty for a route that stored none, as in nuScenes' own unlabelled rows."""
    if (share := body.label.visibility) is None:
        return ""
    return next(level for level, (_, highest) in names.VISIBILITIES.items() if round(100 * share) <= highest)


class SceneWriter:
    """Frames after the last key frame are left out, since each sweep belongs to the sample that follows it."""

    def __init__(self, job: RouteJob, root: Path, town_offset: tuple[int, int]) -> None:
        self._job, self._route, self._root = job, job.route, root
        self._name, self._slot = job.entry.name, names.slot_of(job.entry)
        self._channels = channels.of(job.route)
        self._step = job.route.rig.rate_hz // names.SAMPLES_HZ
        self._frames = job.frames[: (len(job.frames) - 1) // self._step * self._step + 1]
        self._to_map = axes.placed(*town_offset, 0.0)
        self._to_axle = axes.inverse(axes.rear_axle(job.route.rig))
        self._motion = motion.at_rear_axle(job.route, self._frames)
        self._is_frame = self._motion.ticks % job.route.rig.ticks_per_frame == 0
        self._times: list[int] = (self._slot.start_us + motion.TICK_US * self._motion.ticks[self._is_frame]).tolist()
        count = len(self._frames)
        self._pose_tokens = [token(self._name, "ego_pose", index) for index in range(count)]
        self._sample_tokens = [token(self._name, "sample", math.ceil(index / self._step)) for index in range(count)]
        self._radar_points: dict[int, list[Floats]] = defaultdict(list)  # of the key frames
        self._tables: dict[str, list[Row]] = defaultdict(list)

    def write(self) -> dict[str, list[Row]]:
        """Returns the rows, by table."""
        for channel, camera in self._channels.cameras.items():
            self._camera(channel, camera)
        for channel, radar in self._channels.radars.items():
            self._radar(channel, radar)
        lidars = self._channels.lidars
        paths = self._channel(channels.LIDAR, "lidar", clouds.lidar_pose(lidars[0]))
        write_lidar = partial(clouds.write_lidar, self._route, lidars)
        list(parallel.in_parallel(write_lidar, list(enumerate(paths)), self._job.jobs, None))
        self._annotations()
        self._scene()
        self._can_bus()
        return self._tables

    def _channel(self, channel: str, modality: str, to_ego: Floats, camera: RgbCamera | None = None) -> list[str]:
        """Adds its rows, and returns the path of each frame's file."""
        calibration, (fileformat, suffix) = token(self._name, channel), _FORMATS[modality]
        self._tables["sensor"].append({"token": token("sensor", channel), "channel": channel, "modality": modality})
        self._tables["calibrated_sensor"].append(
            {"token": calibration, "sensor_token": token("sensor", channel)}
            | _placement((self._to_axle @ to_ego)[None])[0]
            | {"camera_intrinsic": camera.intrinsics if camera else []}
        )
        for folder in ("samples", "sweeps"):
            (self._root / folder / channel).mkdir(parents=True, exist_ok=True)
        rows: list[Row] = []
        for index, time_us in enumerate(self._times):
            is_key = index % self._step == 0
            folder = "samples" if is_key else "sweeps"
            row = {
                "token": token(self._name, channel, index),
                "sample_token": self._sample_tokens[index],
                "ego_pose_token": self._pose_tokens[index],
                "calibrated_sensor_token": calibration,
                "timestamp": time_us,
                "fileformat": fileformat,
                "is_key_frame": is_key,
                "height": camera.height if camera else 0,
                "width": camera.width if camera else 0,
                "filename": f"{folder}/{channel}/{self._name}__{channel}__{time_us}{suffix}",
            }
            rows.append(row)
        _link(rows)
        self._tables["sample_data"] += rows
        return [f"{self._root}/{row['filename']}" for row in rows]

    def _camera(self, channel: str, camera: RgbCamera) -> None:
        paths, stream = self._channel(channel, "camera", axes.mount(camera.mount) @ axes.OPTICAL, camera), camera.stream
        for index, path in enumerate(paths):
            copying.link(str(self._route.path(stream, index)), path)

    def _radar(self, channel: str, radar: RigRadar) -> None:
        velocity, turn_rates = self._motion.velocity[self._is_frame], self._motion.turn_rates[self._is_frame]
        own_velocities = clouds.radar_velocities(radar, self._to_axle, velocity, turn_rates)
        for index, path in enumerate(self._channel(channel, "radar", axes.mount(radar.mount))):
            with motion.reading(self._route.folder / radar.name):
                detections = self._route.radar(index, radar.name)
            with open(path, "wb") as file:
                file.write(clouds.radar_file(detections, own_velocities[index]))
            if index % self._step == 0:
                self._radar_points[index].append(axes.points(projection.radar_points(radar, detections).T))

    def _lidar_hits(self, index: int, bodies: list[Object]) -> list[int]:
        """As the collector counted them. Another tool may not have."""
        stored = [-1 if body.label.num_points is None else body.label.num_points for body in bodies]
        if min(stored, default=0) >= 0:
            return stored
        with motion.reading(self._route.folder):
            cloud = axes.points(np.hstack([self._route.points(index, each.name) for each in self._channels.lidars]).T)
        return [objects.count_inside(body, cloud, _LIDAR_MARGIN_M) for body in bodies]

    def _annotations(self) -> None:
        tracks: dict[str, list[Row]] = defaultdict(list)
        categories = {}
        for index in range(0, len(self._frames), self._step):
            frame = self._frames[index]
            bodies = objects.of(objects.boxes(self._route, index), index, frame)
            poses = self._to_map @ axes.pose(frame.ego_matrix) @ np.reshape([b.to_ego for b in bodies], (-1, 4, 4))
            radar_points = np.vstack([np.zeros((0, 3)), *self._radar_points[index]])
            for body, placement, hits in zip(bodies, _placement(poses), self._lidar_hits(index, bodies), strict=True):
                (length, width, height), attribute = body.size, _attribute(body)
                row = placement | {
                    "token": token(self._name, "annotation", body.track, index),
                    "sample_token": self._sample_tokens[index],
                    "instance_token": token(self._name, "instance", body.track),
                    "visibility_token": _visibility(body),
                    "attribute_tokens": [token("attribute", attribute)] if attribute else [],
                    "size": [width, length, height],
                    "num_lidar_pts": hits,
                    "num_radar_pts": objects.count_inside(body, radar_points, _RADAR_MARGIN_M),
                }
                # Trainers take `next` for half a second later, so an actor that comes back is a new instance.
                last = tracks[body.track][-1] if tracks[body.track] else None
                if last and last["sample_token"] == self._sample_tokens[index - self._step]:
                    row["instance_token"] = last["instance_token"]
                elif last:
                    row["instance_token"] = token(self._name, "instance", body.track, index)
                tracks[body.track].append(row)
                categories[row["instance_token"]] = names.CATEGORY_OF[body.category]
        instances = defaultdict(list)
        for rows in tracks.values():
            for row in rows:
                instances[row["instance_token"]].append(row)
        for instance, rows in instances.items():
            _link(rows)
            self._tables["sample_annotation"] += rows
            self._tables["instance"].append(
                {
                    "token": instance,
                    "category_token": token("category", categories[instance]),
                    "nbr_annotations": len(rows),
                    "first_annotation_token": rows[0]["token"],
                    "last_annotation_token": rows[-1]["token"],
                }
            )

    def _scene(self) -> None:
        scene, log = token(self._name, "scene"), token(self._name, "log")
        poses = _placement(self._to_map @ self._motion.poses[self._is_frame])
        self._tables["ego_pose"] = [
            {"token": pose_token, "timestamp": time_us} | pose
            for pose_token, time_us, pose in zip(self._pose_tokens, self._times, poses, strict=True)
        ]
        samples = self._tables["sample"] = [
            {"token": self._sample_tokens[index], "timestamp": self._times[index], "scene_token": scene}
            for index in range(0, len(self._frames), self._step)
        ]
        _link(samples)
        self._tables["scene"].append(
            {
                "token": scene,
                "log_token": log,
                "nbr_samples": len(samples),
                "first_sample_token": samples[0]["token"],
                "last_sample_token": samples[-1]["token"],
                "name": self._slot.name,
                "description": f"{self._job.entry.town}, {self._name}",
            }
        )
        self._tables["log"].append(
            {
                "token": log,
                "logfile": self._name,
                "vehicle": axes.vehicle(self._route.rig).blueprint,
                "date_captured": datetime.fromtimestamp(self._times[0] // 10**6, timezone.utc).date().isoformat(),
                "location": names.LOCATION,
            }
        )

    def _can_bus(self) -> None:
        moved = self._motion
        times = (self._slot.start_us + motion.TICK_US * moved.ticks).tolist()
        felt = moved.acceleration + motion.GRAVITY * moved.poses[:, 2, :3]
        vectors = np.stack([felt, moved.turn_rates, moved.velocity], axis=1).round(6).tolist()
        # Converters join the values in the order of these keys.
        poses = [
            {
                "accel": accel,
                "orientation": pose["rotation"],
                "pos": pose["translation"],
                "rotation_rate": rates,
                "utime": time_us,
                "vel": velocity,
            }
            for time_us, pose, (accel, rates, velocity) in zip(
                times, _placement(self._to_map @ moved.poses), vectors, strict=True
            )
        ]
        steering = [
            {"utime": time_us, "value": round(0.0 - _FULL_LOCK_RAD * frame.steer, 6)}
            for time_us, frame in zip(self._times, self._frames, strict=True)
        ]
        (self._root / "can_bus").mkdir(exist_ok=True)
        for message, rows in zip(CAN_MESSAGES, (poses, steering), strict=True):
            (self._root / "can_bus" / f"{self._slot.name}_{message}.json").write_bytes(msgspec.json.encode(rows))
