"""Writes a collected route as a ROS 2 bag in one MCAP file.

CARLA's axes are left-handed, with y to the right. ROS's are right-handed, so y, yaw and roll change sign.
"""

import heapq
import math
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg

from curation import extras
from curation.ros_messages import Messages, cloud, header
from routestore import evidence, files, ownership
from routestore.errors import InputError
from routestore.frames import clock
from routestore.frames.labels import Measurement
from routestore.frames.presets import ROOF_LIDAR
from routestore.frames.reader import RouteReader
from routestore.frames.rig import Mount, RigCamera
from routestore.frames.streams import MEASUREMENTS, RGB, RGB_AUGMENTED

START_NS = 1_577_836_800 * 10**9  # 2020-01-01: simulated time has no date, and ROS tools take a stamp of 0 for none
TICK_NS = round(clock.TICK_S * 1e9)
CAMERA_NAMES = {RGB: "front", RGB_AUGMENTED: "shifted"}  # any other camera is named after its stream
GRAVITY = 9.80665
EARTH_RADIUS_M = 6_378_137

Entry = tuple[int, str, Any]  # time, topic, message


def _about_z(yaw: float) -> tuple[float, ...]:
    return 0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2)


def _position(mount: Mount) -> tuple[float, float, float]:
    return mount.x, 0 - mount.y, mount.z  # a plain minus would turn 0 into -0


def _frame_ns(route: RouteReader) -> int:
    return round(route.frame_s * 1e9)


def _cameras(route: RouteReader) -> dict[str, RigCamera]:
    colour = (camera for camera in route.cameras if camera.stream.kind == "rgb")
    return {CAMERA_NAMES.get(camera.stream, camera.stream.name): camera for camera in colour}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, evidence.EvidenceError) as error:
        raise InputError(f"{path} cannot be read: {error}. `routewarden audit` checks a dataset.") from error


def _poses(route: RouteReader, frames: list[Measurement]) -> tuple[Any, Any]:
    """Times, and rows of x, y, z, yaw, vx, vy in ROS's axes: for each tick of the evidence, or else each frame."""
    if (route.folder / evidence.EVIDENCE_FILE).exists():
        ticks = evidence.read(route.folder).ticks
        rows = np.array([(*tick.position, math.radians(tick.yaw_deg), *tick.velocity) for tick in ticks])
        places, step = np.array([frame.pos_global for frame in frames]), _frame_ns(route) // TICK_NS
        starts = range(len(ticks) - step * (len(frames) - 1))
        errors = [np.abs(rows[start::step, :2][: len(frames)] - places).sum() for start in starts]
        if not errors:
            raise ValueError("the evidence is shorter than the frames")
        times = START_NS + TICK_NS * (np.arange(len(ticks)) - int(np.argmin(errors)))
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
    """The route has no IMU or GNSS of its own. They are worked out from the poses, level and free of noise."""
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


def _mounts(build: Messages, time_ns: int, cameras: dict[str, RigCamera]) -> Any:
    links: list[tuple[str, str, Any]] = [("base_link", "lidar", (_position(ROOF_LIDAR.mount), _about_z(0)))]
    for name, camera in cameras.items():
        mount = camera.mount
        links.append(("base_link", f"camera_{name}", (_position(mount), _about_z(math.radians(0 - mount.yaw_deg)))))
    optical = ((0, 0, 0), (-0.5, 0.5, -0.5, 0.5))  # z forward, x right, y down
    links += [(f"camera_{name}", f"camera_{name}_optical", optical) for name in cameras]
    made = [
        build.make(
            "geometry_msgs/TransformStamped", header=header(time_ns, parent), child_frame_id=child, transform=transform
        )
        for parent, child, transform in links
    ]
    return build.make("tf2_msgs/TFMessage", transforms=made)


def _camera(build: Messages, time_ns: int, name: str, camera: RigCamera, jpeg: bytes) -> Iterator[Entry]:
    height, width = simplejpeg.decode_jpeg_header(jpeg)[:2]
    focal = camera.focal_px * width / camera.width  # another tool may have saved another size
    head = header(time_ns, f"camera_{name}_optical")
    lens = np.array([[focal, 0, width / 2, 0], [0, focal, height / 2, 0], [0, 0, 1, 0]])
    picture = build.make("sensor_msgs/CompressedImage", header=head, format="jpeg", data=np.frombuffer(jpeg, np.uint8))
    yield time_ns, f"/camera/{name}/image/compressed", picture
    model = {
        "distortion_model": "plumb_bob",
        "d": np.zeros(5),
        "k": lens[:, :3].ravel(),
        "r": np.eye(3).ravel(),
        "p": lens.ravel(),
    }
    yield (
        time_ns,
        f"/camera/{name}/camera_info",
        build.make("sensor_msgs/CameraInfo", header=head, height=height, width=width, **model),
    )


def _frames(build: Messages, route: RouteReader, frames: list[Measurement]) -> Iterator[Entry]:
    cameras, lidar = _cameras(route), route.lidar
    for index, frame in enumerate(frames):
        time_ns = START_NS + index * _frame_ns(route)
        for name, camera in cameras.items():
            with _reading(route.path(camera.stream, index)):
                yield from _camera(build, time_ns, name, camera, route.read(camera.stream, index))
        if lidar:
            with _reading(route.path(lidar.stream, index)):
                points = route.points(index).T * (1, -1, 1) - _position(lidar.mount)
            yield time_ns, "/lidar/points", cloud(build, header(time_ns, "lidar"), points)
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
        raise InputError(f"{route.folder} is no route. Name the folder that holds measurements/ and rgb/.")
    frames = []
    for index in range(count):
        with _reading(route.path(MEASUREMENTS, index)):
            frames.append(route.measurement(index))
    with _reading(route.folder / evidence.EVIDENCE_FILE):
        times, rows = _poses(route, frames)
    mounts = (int(times[0]), "/tf_static", _mounts(build, int(times[0]), _cameras(route)))
    motion = _motion(build, times, rows, _frame_ns(route))
    return heapq.merge([mounts], motion, _frames(build, route, frames), key=lambda entry: entry[0])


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
