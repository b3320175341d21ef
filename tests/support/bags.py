"""Bags with known faults: a drive seen by several sensors, each with its own clock, latency and losses."""

import json
import multiprocessing
import signal
from dataclasses import dataclass, field
from functools import cache

import cv2
import msgspec
import numpy as np
import pyarrow.parquet as pq
import simplejpeg
from mcap.writer import CompressionType, Writer
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from curation.clean.batch import clean
from curation.clean.settings import CleanSettings
from curation.ros_messages import Messages, cloud, header

T0 = 1_700_000_000_123_456_789
S, MS = 10**9, 10**6
FORMATS = ("mcap", "sqlite", "ros1")


@cache
def builder(ros1=False, **definitions):
    """`definitions` are further types of the package acme_msgs."""
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_HUMBLE)
    for name, text in definitions.items():
        store.register(get_types_from_msg(text, f"acme_msgs/msg/{name}"))
    return Messages(store)


def write_bag(path, entries, form="mcap", build=None, compression=None):
    """`entries` are arrival, topic and message, in the order to write them. Returns what to give to `clean`."""
    store, connections = (build or builder(form == "ros1")).store, {}
    if form == "ros1":
        writer, serialise = rosbag1.Writer(path := path.with_suffix(".bag")), store.serialize_ros1
        if compression:
            writer.set_compression(writer.CompressionFormat[compression])
    else:
        plugin = rosbag2.StoragePlugin.MCAP if form == "mcap" else rosbag2.StoragePlugin.SQLITE3
        writer, serialise = rosbag2.Writer(path, version=9, storage_plugin=plugin), store.serialize_cdr
        if compression:
            writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    with writer:
        for arrival_ns, topic, message in entries:
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=store)
            writer.write(connections[topic], int(arrival_ns), serialise(message, message.__msgtype__))
    return path


def scene(seed=0, size=(160, 96)):
    """BGR, with crisp edges."""
    rng = np.random.default_rng(seed)
    return cv2.resize(rng.integers(40, 230, (9, 14, 3), np.uint8), size, interpolation=cv2.INTER_NEAREST)


def picture(build, stamp_ns, pixels, raw=False):
    head, (height, width) = header(stamp_ns, "camera"), pixels.shape[:2]
    if raw:
        shape = {"height": height, "width": width, "step": 3 * width}
        return build.make("sensor_msgs/Image", header=head, encoding="bgr8", data=pixels.ravel(), **shape)
    data = np.frombuffer(simplejpeg.encode_jpeg(pixels, 90, "BGR"), np.uint8)
    return build.make("sensor_msgs/CompressedImage", header=head, format="jpeg", data=data)


def scan(build, stamp_ns, points=200, intensity=80.0):
    """As with a real lidar, no two are the same."""
    rows = np.random.default_rng(stamp_ns).uniform(1, 40, (points, 4))
    rows[:, 3] = intensity
    return cloud(build, header(stamp_ns, "lidar"), rows)


def fielded_cloud(build, stamp_ns, fields, frame="lidar", height=1):
    """`fields` are arrays by name."""
    points = np.rec.fromarrays([np.ravel(values) for values in fields.values()], names=list(fields))
    codes = {name: code for code, name in enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"), 1)}
    described = [
        build.make("sensor_msgs/PointField", name=name, offset=offset, datatype=codes[kind.str[1:]], count=1)
        for name, (kind, offset) in points.dtype.fields.items()
    ]
    width, step = len(points) // height, points.itemsize
    shape = {"height": height, "width": width, "point_step": step, "row_step": width * step}
    data = np.frombuffer(points.tobytes(), np.uint8)
    return build.make("sensor_msgs/PointCloud2", header=header(stamp_ns, frame), fields=described, data=data, **shape)


def image(build, stamp_ns, encoding, pixels):
    shape = {"height": pixels.shape[0], "width": pixels.shape[1], "step": pixels[0].nbytes}
    data = pixels.ravel().view(np.uint8)
    return build.make("sensor_msgs/Image", header=header(stamp_ns, "camera"), encoding=encoding, data=data, **shape)


def transforms(build, stamp_ns, *links):
    """A link is parent, child, translation and rotation."""
    made = [
        build.make("geometry_msgs/TransformStamped", header=header(stamp_ns, a), child_frame_id=b, transform=(*rest,))
        for a, b, *rest in links
    ]
    return build.make("tf2_msgs/TFMessage", transforms=made)


def ticks(seconds, hz=10, start_s=0):
    """The time in seconds, and on the recorder's clock."""
    return [(start_s + n / hz, T0 + start_s * S + n * S // hz) for n in range(round(seconds * hz))]


def straight(seconds, speed=10.0, topic="/odom", start_s=0):
    """Entries of an odometry at a steady speed."""
    times = ticks(seconds, start_s=start_s)
    return [(at, topic, odometry(builder(), at, speed, position=(speed * (t - start_s), 0, 0))) for t, at in times]


def yaw_rate(time_s):
    return 0.3 * np.sin(1.3 * time_s) + 0.15 * np.sin(3.1 * time_s + 1)


def imu(build, stamp_ns, turn=0.0):
    motion = {"angular_velocity": (0, 0, turn), "linear_acceleration": (0.1, 0, 9.81)}
    return build.make("sensor_msgs/Imu", header=header(stamp_ns, "imu"), orientation=(0, 0, 0, 1), **motion)


def odometry(build, stamp_ns, speed=8.0, turn=0.0, position=(0, 0, 0), frame="odom", yaw=0.0, child="base_link"):
    """`speed` is forward, or else a vector."""
    linear = speed if isinstance(speed, tuple) else (speed, 0, 0)
    pose, twist = {"pose": (position, (0, 0, np.sin(yaw / 2), np.cos(yaw / 2)))}, {"twist": (linear, (0, 0, turn))}
    return build.make("nav_msgs/Odometry", header=header(stamp_ns, frame), child_frame_id=child, pose=pose, twist=twist)


@dataclass
class Sensor:
    topic: str
    hz: float
    offset_ns: int = 0
    skew_ppm: float = 0.0
    latency_ns: int = 2 * MS
    jitter_ns: int = MS  # the mean of what comes on top of the latency
    dropped: set = field(default_factory=set)
    repeated: set = field(default_factory=set)
    late: set = field(default_factory=set)  # each arrives after the next two

    def plant(self, rng, seconds):
        """A few faults of each kind, apart from each other."""
        places = rng.permutation(np.arange(5, int(seconds * self.hz) - 12, 10)).tolist()
        self.dropped = {places.pop() for _ in range(rng.integers(1, 3))}
        start = places.pop()
        self.dropped |= set(range(start, start + rng.integers(2, 6)))
        self.repeated = {places.pop() for _ in range(rng.integers(1, 3))}
        self.late = {places.pop() for _ in range(rng.integers(1, 3))}
        return self

    def events(self, rng, seconds):
        """Arrival, stamp and the true time in seconds."""
        for index in sorted(set(range(int(seconds * self.hz))) - self.dropped):
            true_ns = round(index * S / self.hz)
            stamp_ns = T0 + true_ns + self.offset_ns + round(true_ns * self.skew_ppm / 1e6)
            delay_ns = self.latency_ns + min(round(rng.exponential(self.jitter_ns)), round(0.4 * S / self.hz))
            arrival_ns = T0 + true_ns + delay_ns + (round(2.5 * S / self.hz) if index in self.late else 0)
            for copy in range(1 + (index in self.repeated)):
                yield arrival_ns + copy * 50_000, stamp_ns, true_ns / S


def rig():
    return [Sensor("/camera", 10), Sensor("/lidar", 10), Sensor("/imu", 50), Sensor("/odom", 20), Sensor("/fix", 10)]


def drive(sensors, seconds, seed=0, ros1=False):
    build, rng, entries = builder(ros1), np.random.default_rng(seed), []
    pixels = scene(seed, (48, 32))
    makers = {
        "/camera": lambda stamp, time: picture(build, stamp, np.roll(pixels, round(10 * time), axis=1)),
        "/lidar": lambda stamp, _: scan(build, stamp),
        "/imu": lambda stamp, time: imu(build, stamp, yaw_rate(time) + rng.normal(0, 0.001)),
        "/odom": lambda stamp, time: odometry(build, stamp, 8.0, yaw_rate(time), (8 * time, 0, 0)),
        "/fix": lambda stamp, time: build.make(
            "sensor_msgs/NavSatFix", header=header(stamp, "gps"), latitude=48.137154, longitude=11.576124 + time / 1e4
        ),
    }
    for sensor in sensors:
        events = list(sensor.events(rng, seconds))
        entries += [(arrival, sensor.topic, makers[sensor.topic](stamp, time)) for arrival, stamp, time in events]
    return sorted(entries, key=lambda entry: entry[0])


@cache
def definition_of(build, kind):
    return build.store.generate_msgdef(kind, ros_version=2)[0].encode()


def write_mcap(path, entries, build=None):
    """One file without metadata.yaml, which is several times quicker to write and to read than a folder."""
    build, channels = build or builder(), {}
    with path.open("wb") as file:
        writer = Writer(file, compression=CompressionType.NONE)
        writer.start("ros2", "")
        for arrival_ns, topic, message in entries:
            kind = message.__msgtype__
            if topic not in channels:
                schema = writer.register_schema(kind, "ros2msg", definition_of(build, kind))
                channels[topic] = writer.register_channel(topic, "cdr", schema)
            writer.add_message(channels[topic], int(arrival_ns), bytes(build.store.serialize_cdr(message, kind)), 0)
        writer.finish()
    return path


def cleaned(folder, entries, build=None, **settings):
    """Writes the entries as drive.mcap in the order of their arrival, and cleans it."""
    bag = write_mcap(folder / "drive.mcap", sorted(entries, key=lambda entry: entry[0]), build)
    return Cleaned([bag], folder / "out", **settings)


def killed(work):
    """Runs it in a process of its own. Returns whether SIGKILL ended that."""
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    process.join()
    return process.exitcode == -signal.SIGKILL


class Cleaned:
    """Cleans in this process, and reads the output of the first bag."""

    def __init__(self, bags, out, **settings):
        self.out = out
        self.report = clean(bags, out, msgspec.convert(settings, CleanSettings), jobs=1)
        self.bag = self.report.bags[0]
        self.streams = self.bag.streams
        self.folder = out / "bags" / self.bag.name

    def table(self, name):
        return pq.ParquetFile(self.folder / f"{name}.parquet").read(use_threads=False).to_pydict()

    def points(self, name, row=0):
        return np.load(self.folder / f"media/{name}/{row:06}.npy")

    def everything(self):
        """All that can be read under OUT: names, bytes, and the content of tables, which are compressed."""
        parts = []
        for path in self.out.rglob("*"):
            parts.append(str(path.relative_to(self.out)))
            if path.suffix == ".parquet":
                parts.append(
                    json.dumps(
                        pq.ParquetFile(path).read(use_threads=False).to_pydict(), default=repr, ensure_ascii=False
                    )
                )
            elif path.is_file():
                parts.append(path.read_bytes().decode("latin-1"))
        return "\n".join(parts)
