"""Writes a collected route as a ROS 2 bag in one MCAP file.

CARLA's axes are left-handed, with y to the right. ROS's are right-handed, so y, yaw and roll change sign.
"""

import heapq
import math
import os
import re
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from msgspec.structs import asdict

from curation import extras
from curation.ros_messages import Messages, cloud, header
from routestore import evidence, files, ownership
from routestore.errors import InputError
from routestore.frames import clock, decoding, projection
from routestore.frames.labels import Measurement
from routestore.frames.reader import RouteReader
from routestore.frames.rig import (
    AnyCamera,
    AnySensor,
    DepthCamera,
    Mount,
    RgbCamera,
    RigGnss,
    RigImu,
    RigLidar,
    RigRadar,
)
from routestore.frames.streams import LIDAR, MEASUREMENTS, RGB, RGB_AUGMENTED

START_NS = 1_577_836_800 * 10**9  # 2020-01-01: simulated time has no date, and ROS tools take a stamp of 0 for none
TICK_NS = round(clock.TICK_S * 1e9)
CAMERA_NAMES = {RGB.name: "front", RGB_AUGMENTED.name: "shifted"}  # any other sensor keeps its name
GRAVITY = 9.80665
EARTH_RADIUS_M = 6_378_137
_DEPTH_HEADER = struct.pack("<iff", 0, 0, 0)  # of compressedDepth; only its 32-bit form needs the two numbers
_MAX_DEPTH_MM = 65535

Entry = tuple[int, str, Any]  # time, topic, message


def _about_z(yaw: float) -> tuple[float, ...]:
    return 0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2)


def _position(mount: Mount) -> tuple[float, float, float]:
    return mount.x, 0 - mount.y, mount.z  # a plain minus would turn 0 into -0


def _frame_ns(route: RouteReader) -> int:
    return round(route.frame_s * 1e9)


def _rotation(mount: Mount) -> tuple[float, ...]:
    """A quaternion: x, y, z, w."""
    halves = (math.radians(angle) / 2 for angle in (0 - mount.yaw_deg, 0 - mount.pitch_deg, mount.roll_deg))
    (cy, sy), (cp, sp), (cr, sr) = ((math.cos(half), math.sin(half)) for half in halves)
    x, y = sr * cp * cy - cr * sp * sy, cr * sp * cy + sr * cp * sy
    return x, y, cr * cp * sy - sr * sp * cy, cr * cp * cy + sr * sp * sy


class _Exported(NamedTuple):
    sensor: AnySensor
    topic: str  # the start of its topics

    @property
    def frame(self) -> str:
        return self.topic[1:].replace("/", "_")


def _sensors(route: RouteReader) -> list[_Exported]:
    """A ROS name has no hyphen, and starts with a letter."""
    found: dict[str, _Exported] = {}
    for sensor in route.rig.sensors:
        if route.has(sensor.stream):
            group = "camera" if isinstance(sensor, RgbCamera) else sensor.kind
            name = CAMERA_NAMES.get(sensor.name, sensor.name) if group == "camera" else sensor.name
            name = re.sub(r"^(?=\d)", "n", re.sub(r"[-_]+", "_", name))
            topic = "/lidar" if sensor.stream == LIDAR else f"/{group}/{name}"
            while topic in found:
                topic += "_2"
            found[topic] = _Exported(sensor, topic)
    return list(found.values())


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, evidence.EvidenceError) as error:
        raise InputError(f"{path} cannot be read: {error}. `routewarden audit` checks a dataset.") from error


def _poses(route: RouteReader, frames: list[Measurement]) -> tuple[Any, Any]:
    """Times, and rows of x, y, z, yaw, vx, vy in ROS's axes: for each tick of the evidence, or else each frame."""
    if (route.folder / evidence.EVIDENCE_FILE).exists():
        log, step = evidence.read(route.folder), route.rig.ticks_per_frame
        ticks = log.ticks
        rows = np.array([(*tick.position, math.radians(tick.yaw_deg), *tick.velocity) for tick in ticks])
        if len(ticks) <= step * (len(frames) - 1):
            raise ValueError("the evidence is shorter than the frames")
        first = log.first_saved_tick({index: frame.pos_global for index, frame in enumerate(frames)}, step)
        times = START_NS + TICK_NS * (np.arange(len(ticks)) - first)
    else:
        rows = np.array(
            [
                (
                    *each.pos_global,
                    each.ego_matrix[2][3],
                    each.theta,
                    each.speed * math.cos(each.theta),
                    each.speed * math.sin(each.theta),
                )
                for each in frames
            ]
        )
        times = START_NS + _frame_ns(route) * np.arange(len(frames))
    rows *= (1, -1, 1, -1, 1, -1)
    rows[:, 3] = np.unwrap(rows[:, 3])
    return times, rows


def _motion(build: Messages, times: Any, rows: Any, frame_ns: int) -> Iterator[Entry]:
    """Odometry, and an IMU and a GNSS that every route has. They are worked out from the poses, level and exact."""
    rates = np.gradient(rows[:, 3:], (times - times[0]) / 1e9, axis=0) if len(rows) > 1 else np.zeros((1, 3))
    for time_ns, (x, y, z, yaw, vx, vy), (turn, ax, ay) in zip(
        times.tolist(), rows.tolist(), rates.tolist(), strict=True
    ):
        cos, sin, rotation = math.cos(yaw), math.sin(yaw), _about_z(yaw)
        body, world = header(time_ns, "base_link"), header(time_ns, "map")
        felt = (ax * cos + ay * sin, ay * cos - ax * sin, GRAVITY)
        imu = build.make(
            "sensor_msgs/Imu",
            header=body,
            orientation=rotation,
            angular_velocity=(0, 0, turn),
            linear_acceleration=felt,
        )
        yield time_ns, "/imu/data", imu
        twist = {"twist": ((vx * cos + vy * sin, vy * cos - vx * sin, 0), (0, 0, turn))}
        pose = {"pose": ((x, y, z), rotation)}
        yield (
            time_ns,
            "/odom",
            build.make("nav_msgs/Odometry", header=world, child_frame_id="base_link", pose=pose, twist=twist),
        )
        link = build.make(
            "geometry_msgs/TransformStamped", header=world, child_frame_id="base_link", transform=pose["pose"]
        )
        yield time_ns, "/tf", build.make("tf2_msgs/TFMessage", transforms=[link])
        if (time_ns - START_NS) % frame_ns == 0:
            north, east = math.degrees(math.atan(math.sinh(y / EARTH_RADIUS_M))), math.degrees(x / EARTH_RADIUS_M)
            fix = build.make(
                "sensor_msgs/NavSatFix", header=body, status=(0, 1), latitude=north, longitude=east, altitude=z
            )
            yield time_ns, "/gnss/fix", fix


def _mounts(build: Messages, time_ns: int, sensors: list[_Exported]) -> Any:
    links: list[tuple[str, str, Any]] = []
    optical = ((0, 0, 0), (-0.5, 0.5, -0.5, 0.5))  # z forward, x right, y down
    for each in sensors:
        mount = each.sensor.mount
        # Clouds are stored along the ego's axes, and stay so.
        rotation = _about_z(0) if isinstance(each.sensor, RigLidar | RigRadar) else _rotation(mount)
        links.append(("base_link", each.frame, (_position(mount), rotation)))
        if isinstance(each.sensor, AnyCamera):
            links.append((each.frame, f"{each.frame}_optical", optical))
    made = [
        build.make(
            "geometry_msgs/TransformStamped", header=header(time_ns, parent), child_frame_id=child, transform=transform
        )
        for parent, child, transform in links
    ]
    return build.make("tf2_msgs/TFMessage", transforms=made)


def _compressed(camera: AnyCamera, data: bytes) -> tuple[str, bytes, tuple[int, ...]]:
    """A picture's format in ROS's words, its bytes, and its height and width."""
    if isinstance(camera, RgbCamera):
        return "jpeg", data, decoding.jpeg_size(data)[::-1]
    if isinstance(camera, DepthCamera):
        depth_mm = np.rint(1000 * decoding.depth_m(data, camera))
        beyond_mm = min(_MAX_DEPTH_MM, 1000 * (camera.range_m - camera.metres_per_step / 2))
        png = cv2.imencode(".png", np.where(depth_mm > beyond_mm, 0, depth_mm).astype(np.uint16))[1]
        return "16UC1; compressedDepth png", _DEPTH_HEADER + png.tobytes(), depth_mm.shape
    return "png", data, (decoding.png(data) if camera.kind == "semantics" else decoding.instances(data).tags).shape


def _camera(build: Messages, time_ns: int, exported: _Exported, camera: AnyCamera, data: bytes) -> Iterator[Entry]:
    form, data, (height, width) = _compressed(camera, data)
    head = header(time_ns, f"{exported.frame}_optical")
    lens = np.column_stack((camera.intrinsics, np.zeros(3)))
    picture = build.make("sensor_msgs/CompressedImage", header=head, format=form, data=np.frombuffer(data, np.uint8))
    transport = "compressedDepth" if isinstance(camera, DepthCamera) else "compressed"
    yield time_ns, f"{exported.topic}/image/{transport}", picture
    model = {
        "distortion_model": "plumb_bob",
        "d": np.zeros(5),
        "k": lens[:, :3].ravel(),
        "r": np.eye(3).ravel(),
        "p": lens.ravel(),
    }
    yield (
        time_ns,
        f"{exported.topic}/camera_info",
        build.make("sensor_msgs/CameraInfo", header=head, height=height, width=width, **model),
    )


def _ticks(time_ns: int, count: int) -> range:
    """The times of the readings in a frame's file. The last is the frame's."""
    return range(time_ns - (count - 1) * TICK_NS, time_ns + 1, TICK_NS)


def _readings(build: Messages, route: RouteReader, exported: _Exported, index: int) -> Iterator[Entry]:
    sensor, topic = exported
    time_ns = START_NS + index * _frame_ns(route)
    if isinstance(sensor, AnyCamera):
        yield from _camera(build, time_ns, exported, sensor, route.read(sensor.stream, index))
    elif isinstance(sensor, RigImu):
        readings = route.imu(index, sensor.name)
        for at_ns, reading in zip(_ticks(time_ns, len(readings)), readings, strict=True):
            (ax, ay, az), (gx, gy, gz) = reading.accelerometer, reading.gyroscope
            message = build.make(
                "sensor_msgs/Imu",
                header=header(at_ns, exported.frame),
                orientation=_about_z(math.pi / 2 - reading.compass),
                angular_velocity=(-gx, gy, -gz),
                linear_acceleration=(ax, -ay, az),
            )
            yield at_ns, f"{topic}/data", message
    elif isinstance(sensor, RigGnss):
        fixes = route.gnss(index, sensor.name)
        for at_ns, fix in zip(_ticks(time_ns, len(fixes)), fixes, strict=True):
            head = header(at_ns, exported.frame)
            yield at_ns, f"{topic}/fix", build.make("sensor_msgs/NavSatFix", header=head, status=(0, 1), **asdict(fix))
    else:
        further: dict[str, Any]
        if isinstance(sensor, RigRadar):
            detections = route.radar(index, sensor.name)
            points, further = projection.radar_points(sensor, detections).T, {"velocity": detections[:, 0]}
        else:
            sweep = route.sweep(index, sensor.name)
            points, is_bare = sweep.points.T.astype(float), isinstance(sensor, RigLidar) and sensor.xyz_only
            further = {} if is_bare else {"intensity": sweep.intensity, "ring": sweep.ring}
        rows = np.column_stack((points * (1, -1, 1) - _position(sensor.mount), *further.values()))
        yield time_ns, f"{topic}/points", cloud(build, header(time_ns, exported.frame), rows, tuple(further))


def _stream(build: Messages, route: RouteReader, exported: _Exported, frames: int) -> Iterator[Entry]:
    for index in range(frames):
        with _reading(route.path(exported.sensor.stream, index)):
            yield from _readings(build, route, exported, index)


def _signals(build: Messages, route: RouteReader, frames: list[Measurement]) -> Iterator[Entry]:
    for index, frame in enumerate(frames):
        time_ns = START_NS + index * _frame_ns(route)
        signals = {
            "speed": frame.speed,
            "steering": -frame.steer,
            "throttle": frame.throttle,
            "brake": float(frame.brake),
        }
        for name, value in signals.items():
            yield time_ns, f"/vehicle/{name}", build.make("std_msgs/Float32", data=value)


def _entries(build: Messages, route: RouteReader) -> Iterator[Entry]:
    count = len(list(route.folder.glob(f"{MEASUREMENTS.name}/*{MEASUREMENTS.suffix}")))
    if not count:
        raise InputError(f"{route.folder} is no route. Name the folder that holds measurements/.")
    frames = []
    for index in range(count):
        with _reading(route.path(MEASUREMENTS, index)):
            frames.append(route.measurement(index))
    with _reading(route.folder / evidence.EVIDENCE_FILE):
        times, rows = _poses(route, frames)
    sensors = _sensors(route)
    streams = (_stream(build, route, each, count) for each in sensors)
    motion = _motion(build, times, rows, _frame_ns(route))
    entries = heapq.merge(motion, *streams, _signals(build, route, frames), key=lambda entry: entry[0])
    first = next(entries)
    return chain([(first[0], "/tf_static", _mounts(build, first[0], sensors)), first], entries)


def export(route: Path, out: Path) -> dict[str, int]:
    """Writes the route's folder as the new file `out`. Returns the number of messages by topic."""
    extras.require("bags", "`export`")
    from rosbags import interfaces as ros
    from rosbags.rosbag2 import StoragePlugin, Writer
    from rosbags.typesys import Stores, get_typestore

    route, out = Path(route), Path(out)
    ownership.check_output(out)
    if out.suffix != ".mcap":
        raise InputError(f"--out {out}: ROS tools know the format by its name, so end it in .mcap.")
    if os.path.lexists(out):
        raise InputError(f"{out} exists. Delete it, or give another --out.")
    store, never = get_typestore(Stores.ROS2_HUMBLE), ros.QosTime(0, 0)
    entries = _entries(Messages(store), RouteReader(route))
    if out.resolve().is_relative_to(route.resolve()):
        raise InputError(f"{out} is inside the route, which would then fail its audit. Give another --out.")
    latched = ros.Qos(
        ros.QosHistory.KEEP_LAST, 1, ros.QosReliability.RELIABLE, ros.QosDurability.TRANSIENT_LOCAL,
        never, never, ros.QosLiveliness.AUTOMATIC, never, False,
    )  # fmt: skip
    out.parent.mkdir(parents=True, exist_ok=True)
    connections, counts = {}, dict[str, int]()
    with tempfile.TemporaryDirectory(prefix=".export-", dir=out.parent) as draft:
        # Version 8 writes QoS in the form that Humble and all later releases read.
        with Writer(Path(draft, "bag"), version=8, storage_plugin=StoragePlugin.MCAP) as writer:
            for time_ns, topic, message in entries:
                if topic not in connections:
                    qos = [latched] if topic == "/tf_static" else []
                    connections[topic] = writer.add_connection(
                        topic, message.__msgtype__, typestore=store, offered_qos_profiles=qos
                    )
                writer.write(connections[topic], time_ns, store.serialize_cdr(message, message.__msgtype__))
                counts[topic] = counts.get(topic, 0) + 1
        files.sync(whole := Path(draft, "bag", "bag.mcap"))
        whole.rename(out)
    return dict(sorted(counts.items()))
