"""Writes a collected route as a ROS 2 bag in one MCAP file, in ROS's right-handed axes."""

import heapq
import math
import re
import struct
import tempfile
from collections.abc import Iterator
from itertools import chain, dropwhile
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from msgspec.structs import asdict

from curation import extras
from curation.export import axes, motion, objects
from curation.export.motion import GRAVITY, reading
from curation.ros_messages import Messages, cloud, header
from routestore import files, ownership
from routestore.errors import InputError
from routestore.frames import decoding, projection
from routestore.frames.labels import BoxLabel, Measurement
from routestore.frames.projection import Floats
from routestore.frames.reader import RouteReader
from routestore.frames.rig import (
    AnyCamera,
    AnySensor,
    DepthCamera,
    RgbCamera,
    RigGnss,
    RigImu,
    RigLidar,
    RigRadar,
)
from routestore.frames.streams import BOXES, LIDAR, MEASUREMENTS, RGB, RGB_AUGMENTED

START_NS = 1000 * motion.START_US
TICK_NS = 1000 * motion.TICK_US
CAMERA_NAMES = {RGB.name: "front", RGB_AUGMENTED.name: "shifted"}  # any other sensor keeps its name
EARTH_RADIUS_M = 6_378_137
_DEPTH_HEADER = struct.pack("<iff", 0, 0, 0)  # of compressedDepth; only its 32-bit form needs the two numbers
_MAX_DEPTH_MM = 65535
_CUBE, _DELETE_ALL = 1, 3  # a marker's type, and an action
_BOX_COLOUR = (0.2, 0.6, 1.0, 0.5)
_SIGNAL_COLOURS = {"Red": (1.0, 0.1, 0.1, 0.5), "Yellow": (1.0, 0.8, 0.0, 0.5), "Green": (0.1, 0.8, 0.2, 0.5)}

Entry = tuple[int, str, Any]  # time, topic, message


def _about_z(yaw: float) -> tuple[float, ...]:
    return 0.0, 0.0, math.sin(yaw / 2), math.cos(yaw / 2)


def _transform(pose: Floats) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """A position, and a quaternion in ROS's order: x, y, z, w."""
    x, y, z, w, *vector = axes.position_and_quaternion(pose).tolist()
    return (x, y, z), (*vector, w)


def _frame_ns(route: RouteReader) -> int:
    return round(route.frame_s * 1e9)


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


def _motion(build: Messages, moved: motion.Motion, frame_ns: int) -> Iterator[Entry]:
    """Odometry, and an IMU and a GNSS that every route has. They are worked out from the poses, level and exact."""
    columns = (moved.position, moved.yaw, moved.velocity, moved.rate_of(moved.yaw), moved.rate_of(moved.velocity))
    for time_ns, (x, y, z, yaw, vx, vy, _, turn, ax, ay, _) in zip(
        (START_NS + TICK_NS * moved.ticks).tolist(), np.column_stack(columns).tolist(), strict=True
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
    for each in sensors:
        position, rotation = _transform(axes.mount(each.sensor.mount))
        if isinstance(each.sensor, RigLidar | RigRadar):
            rotation = _about_z(0)  # clouds are stored along the ego's axes, and stay so
        links.append(("base_link", each.frame, (position, rotation)))
        if isinstance(each.sensor, AnyCamera):
            links.append((each.frame, f"{each.frame}_optical", _transform(axes.OPTICAL)))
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
        for at_ns, felt in zip(_ticks(time_ns, len(readings)), readings, strict=True):
            message = build.make(
                "sensor_msgs/Imu",
                header=header(at_ns, exported.frame),
                orientation=_about_z(math.pi / 2 - felt.compass),
                angular_velocity=tuple(axes.turn_rates(felt.gyroscope).tolist()),
                linear_acceleration=tuple(axes.points(felt.accelerometer).tolist()),
            )
            yield at_ns, f"{topic}/data", message
    elif isinstance(sensor, RigGnss):
        fixes = route.gnss(index, sensor.name)
        for at_ns, fix in zip(_ticks(time_ns, len(fixes)), fixes, strict=True):
            head = header(at_ns, exported.frame)
            yield at_ns, f"{topic}/fix", build.make("sensor_msgs/NavSatFix", header=head, status=(0, 1), **asdict(fix))
    else:
        further: dict[str, Any]
        points: projection.AnyFloats
        if isinstance(sensor, RigRadar):
            detections = route.radar(index, sensor.name)
            points, further = projection.radar_points(sensor, detections), {"velocity": detections[:, 0]}
        else:
            sweep = route.sweep(index, sensor.name)
            points, is_bare = sweep.points, isinstance(sensor, RigLidar) and sensor.xyz_only
            further = {} if is_bare else {"intensity": sweep.intensity, "ring": sweep.ring}
        to_mount = axes.placed(*-axes.points(sensor.mount[:3]))
        rows = np.column_stack((*axes.cloud_columns(to_mount, points), *further.values()))
        yield time_ns, f"{topic}/points", cloud(build, header(time_ns, exported.frame), rows, tuple(further))


def _stream(build: Messages, route: RouteReader, exported: _Exported, frames: int) -> Iterator[Entry]:
    for index in range(frames):
        with reading(route.path(exported.sensor.stream, index)):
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


def _boxes(build: Messages, route: RouteReader, frames: list[Measurement]) -> Iterator[Entry]:
    """Each message replaces all markers of the one before. A marker's namespace is its category."""
    for index, frame in enumerate(frames):
        time_ns, labels = START_NS + index * _frame_ns(route), objects.boxes(route, index)
        head, ego = header(time_ns, "map"), axes.pose(frame.ego_matrix)
        shown: list[tuple[str, BoxLabel, Floats]] = [
            (body.category, body.label, body.to_ego) for body in objects.of(labels, index, frame)
        ]
        lines = (box for box in labels.values() if box.kind in ("traffic_light", "stop_sign"))
        shown += [(box.kind, box, axes.pose(projection.box_to_ego(box, frame.ego_matrix))) for box in lines]
        poses = axes.position_and_quaternion(ego @ np.reshape([pose for _, _, pose in shown], (-1, 4, 4)))
        markers = [build.make("visualization_msgs/Marker", header=head, action=_DELETE_ALL)]
        for number, ((category, box, _), (x, y, z, w, *vector)) in enumerate(zip(shown, poses.tolist(), strict=True)):
            marker = build.make(
                "visualization_msgs/Marker",
                header=head,
                ns=category,
                id=number,  # the lines of one light have one actor's id
                type=_CUBE,
                pose=((x, y, z), (*vector, w)),
                scale=tuple(2.0 * half for half in box.extent),
                color=_SIGNAL_COLOURS.get(str(box.state), _BOX_COLOUR),
                text="" if box.id is None else str(box.id),
            )
            markers.append(marker)
        yield time_ns, "/boxes", build.make("visualization_msgs/MarkerArray", markers=markers)


def _route(build: Messages, route: RouteReader, frames: list[Measurement]) -> Iterator[Entry]:
    """The path that the expert means to drive."""
    for index, frame in enumerate(frames):
        time_ns = START_NS + index * _frame_ns(route)
        head, points = header(time_ns, "base_link"), axes.points([(x, y, 0.0) for x, y in frame.route])
        steps = np.gradient(points, axis=0)
        stamp = build.make("std_msgs/Header", **head)
        poses = [
            build.make("geometry_msgs/PoseStamped", header=stamp, pose=(tuple(point), _about_z(yaw)))
            for point, yaw in zip(points.tolist(), np.arctan2(steps[:, 1], steps[:, 0]).tolist(), strict=True)
        ]
        yield time_ns, "/route", build.make("nav_msgs/Path", header=stamp, poses=poses)


def _entries(build: Messages, route: RouteReader, frames: list[Measurement]) -> Iterator[Entry]:
    sensors = _sensors(route)
    streams = [
        _motion(build, motion.of(route, frames), _frame_ns(route)),
        *(_stream(build, route, each, len(frames)) for each in sensors),
        _signals(build, route, frames),
        _route(build, route, frames),
    ]
    if route.has(BOXES):
        streams.append(_boxes(build, route, frames))
    entries: Iterator[Entry] = heapq.merge(*streams, key=lambda entry: entry[0])
    if route.first_frame:  # the evidence, and a frame's readings of an IMU or GNSS, reach back into the lead-in
        entries = dropwhile(lambda entry: entry[0] < START_NS, entries)
    first = next(entries)
    return chain([(first[0], "/tf_static", _mounts(build, first[0], sensors)), first], entries)


def write(route: RouteReader, frames: list[Measurement], draft: Path, out: Path) -> dict[str, int]:
    """Builds the bag in the new folder `draft`, and renames it to `out`. Returns the number of messages by topic."""
    from rosbags import interfaces as ros
    from rosbags.rosbag2 import StoragePlugin, Writer
    from rosbags.typesys import Stores, get_typestore

    store, never = get_typestore(Stores.ROS2_HUMBLE), ros.QosTime(0, 0)
    latched = ros.Qos(
        ros.QosHistory.KEEP_LAST, 1, ros.QosReliability.RELIABLE, ros.QosDurability.TRANSIENT_LOCAL,
        never, never, ros.QosLiveliness.AUTOMATIC, never, False,
    )  # fmt: skip
    connections, counts = {}, dict[str, int]()
    # Version 8 writes QoS in the form that Humble and all later releases read.
    with Writer(draft, version=8, storage_plugin=StoragePlugin.MCAP) as writer:
        for time_ns, topic, message in _entries(Messages(store), route, frames):
            if topic not in connections:
                qos = [latched] if topic == "/tf_static" else []
                connections[topic] = writer.add_connection(
                    topic, message.__msgtype__, typestore=store, offered_qos_profiles=qos
                )
            writer.write(connections[topic], time_ns, store.serialize_cdr(message, message.__msgtype__))
            counts[topic] = counts.get(topic, 0) + 1
    files.sync(whole := draft / f"{draft.name}.mcap")
    whole.rename(out)
    return dict(sorted(counts.items()))


def export(route: Path, out: Path) -> dict[str, int]:
    """Writes any route's folder, fit to train on or not, as the new file `out`."""
    extras.require("bags", "`export`")
    route, out = Path(route), Path(out)
    ownership.check_new_file(out, ".mcap", route)
    count = len(list(route.glob(f"{MEASUREMENTS.name}/*{MEASUREMENTS.suffix}")))
    if not count:
        raise InputError(
            f"{route} is no route. Name the folder that holds measurements/, or for many routes give --format mcap "
            "and a folder as --out."
        )
    reader = RouteReader(route).after_lead_in()
    if reader.first_frame >= count:
        raise InputError(f"{route}: a student drove all of its frames, and those are not exported.")
    frames = motion.measurements(reader, count - reader.first_frame)
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=out.parent) as draft:
        return write(reader, frames, Path(draft, "bag"), out)
