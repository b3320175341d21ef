import json
import shutil
import sqlite3
import zlib
from contextlib import closing
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2
from mcap.reader import make_reader
from mcap.writer import CompressionType, IndexType, Writer
from mcap_protobuf.schema import build_file_descriptor_set
from support.bags import (
    MS,
    T0,
    Cleaned,
    builder,
    cleaned,
    definition_of,
    fielded_cloud,
    image,
    scan,
    scene,
    straight,
    ticks,
    write_bag,
    write_mcap,
)

from curation.clean.pixels import encode
from curation.ros_messages import header

ODOMETRY = "nav_msgs/msg/Odometry"


def write_channels(path, channels, profile="", **options):
    """`channels` are topic, encoding, schema (name, encoding and content, or None) and payloads at 10 Hz."""
    with path.open("wb") as file:
        writer = Writer(file, **options)
        writer.start(profile, "")
        for topic, encoding, schema, payloads in channels:
            key = writer.register_channel(topic, encoding, writer.register_schema(*schema) if schema else 0)
            for step, data in enumerate(payloads):
                writer.add_message(key, T0 + step * 100 * MS, bytes(data), T0)
        writer.finish()
    return path


def odometry_channel(seconds=1, name=ODOMETRY, whole=True):
    store, definition = builder().store, definition_of(builder(), ODOMETRY)
    schema = name, "ros2msg", (definition if whole else definition.partition(b"====")[0])
    return "/odom", "cdr", schema, [store.serialize_cdr(message, ODOMETRY) for *_, message in straight(seconds)]


BARE = dict.fromkeys(
    ("use_chunking", "use_statistics", "use_summary_offsets", "repeat_channels", "repeat_schemas"), False
)


@pytest.mark.parametrize(
    ("channel", "options"),
    [
        ({}, {"compression": CompressionType.LZ4}),
        ({}, BARE | {"index_types": IndexType.NONE, "enable_data_crcs": True}),
        ({"name": "nav_msgs/Odometry", "whole": False}, {}),
    ],
)
def test_mcap_files_of_any_make_are_read(tmp_path, channel, options):
    others = [("/meta", "json", None, [b'{"a": 1}']), ("/odom", "json", ("Note", "jsonschema", b"{}"), [b"[1]"])]
    done = Cleaned(
        [write_channels(tmp_path / "a.mcap", [odometry_channel(**channel), *others], **options)], tmp_path / "out"
    )
    assert (done.bag.status, [each.messages for each in done.streams.values()]) == ("clean", [1, 10, 1])
    assert done.table("timeline")["speed_mps"] == [10] * 10


def test_json_becomes_columns_and_what_its_schema_lacks_is_kept_beside_them(tmp_path):
    number, time = {"type": "number"}, {"properties": {"sec": {"type": "integer"}, "nsec": {"type": "integer"}}}
    rings = {"type": "array", "items": {"properties": {"x": {"type": "array", "items": number}}}}
    schema = {
        "properties": {
            "timestamp": time,
            "a": {"type": ["null", "integer"]},
            "b": {"properties": {"c": number}},
            "d": rings,
        }
    }
    messages = [
        {"timestamp": {"sec": T0 // 10**9, "nsec": 5}, "a": 1, "b": {"c": 2, "e": 3}, "d": [{"x": [1, 2]}, {"x": [3]}]},
        {"a": "many"},
    ]
    payloads = [*(json.dumps(each).encode() for each in messages), b"{not json"]
    channels = [
        ("/j", "json", ("J", "jsonschema", json.dumps(schema).encode()), payloads),
        ("/f", "cbor", None, [b"1"]),
    ]
    done = Cleaned([write_channels(tmp_path / "a.mcap", channels)], tmp_path / "out", privacy={"keep": ["/j"]})
    table = done.table("streams/j")
    assert (table["a"], table["b.c"], table["d.x"]) == ([1, None], [2, None], [[[1, 2], [3]], []])
    assert (table["timestamp"][0], table["json"]) == (T0 // 10**9 * 10**9 + 5, ['{"b.e":3}', '{"a":"many"}'])
    assert (done.bag.status, done.streams["/j"].unreadable, done.streams["/f"].messages) == ("findings", 1, 1)
    assert "not CDR, ROS 1, protobuf or JSON" in done.streams["/f"].error


def foxglove_types(**types):
    """Each field is a name and a type, with `[]` for many."""
    file = descriptor_pb2.FileDescriptorProto(name="f.proto", package="foxglove", syntax="proto3")
    file.dependency.append(timestamp_pb2.DESCRIPTOR.name)
    for name, fields in types.items():
        message = file.message_type.add(name=name)
        for number, (field, kind) in enumerate(map(str.split, fields.split(", ")), 1):
            added = message.field.add(name=field, number=number, label=3 if kind.endswith("[]") else 1)
            if (kind := kind.removesuffix("[]")).islower():
                added.type = getattr(added, f"TYPE_{kind.upper()}")
            else:
                added.type_name = ".google.protobuf.Timestamp" if kind == "Time" else f".foxglove.{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"foxglove.{name}")) for name in types}


def test_protobuf_sensors_are_written_like_those_of_ros(tmp_path):
    types = foxglove_types(
        Vector3="x double, y double, z double",
        Quaternion="x double, y double, z double, w double",
        Pose="position Vector3, orientation Quaternion",
        PoseInFrame="timestamp Time, frame_id string, pose Pose",
        PackedElementField="name string, offset fixed32, type int32",
        PointCloud="timestamp Time, frame_id string, point_stride fixed32, fields PackedElementField[], data bytes",
        RawImage="timestamp Time, width fixed32, height fixed32, encoding string, step fixed32, data bytes",
        Tree="weights float[], branches Tree[]",
    )
    points, stamps = (
        np.float32([[1, 2, 3], [4, 5, 6]]),
        [dict(zip(("seconds", "nanos"), divmod(at, 10**9), strict=True)) for _, at in ticks(1)],
    )
    fields = [{"name": axis, "offset": 4 * place, "type": 7} for place, axis in enumerate("xyz")]
    messages = {
        "PoseInFrame": [
            {"timestamp": at, "frame_id": "map", "pose": {"position": {"x": 9000 + n}}} for n, at in enumerate(stamps)
        ],
        "PointCloud": [{"timestamp": stamps[0], "point_stride": 12, "fields": fields, "data": points.tobytes()}],
        "RawImage": [{"width": 160, "height": 96, "encoding": "bgr8", "step": 480, "data": scene().tobytes()}],
        "Tree": [{"weights": [0.5], "branches": [{"weights": [2]}]}],
    }
    channels = [
        (
            f"/{name}",
            "protobuf",
            (f"foxglove.{name}", "protobuf", build_file_descriptor_set(types[name]).SerializeToString()),
            [types[name](**each).SerializeToString() for each in listed],
        )
        for name, listed in messages.items()
    ]
    done = Cleaned(
        [write_channels(tmp_path / "a.mcap", channels)],
        tmp_path / "out",
        privacy={"pictures": "all", "keep": ["/Tree"]},
    )
    assert done.table("streams/PoseInFrame")["pose.position.x"] == list(range(10))
    assert done.table("timeline")["speed_mps"] == pytest.approx([10] * 10)
    assert done.points("PointCloud").tobytes() == points.tobytes()
    assert np.array_equal(cv2.imread(str(done.folder / "media/RawImage/000000.png")), scene())
    assert (done.table("streams/Tree")["weights"], done.table("streams/Tree")["branches"]) == (
        [[0.5]],
        [["weights: 2\n"]],
    )


@pytest.mark.parametrize("compression", [CompressionType.NONE, CompressionType.ZSTD])
@pytest.mark.parametrize("place", [0, 5, 100])  # the chunk's opcode, its length, its content
def test_a_bad_chunk_of_an_mcap_file_costs_that_chunk(tmp_path, compression, place):
    path = write_channels(tmp_path / "a.mcap", [odometry_channel(3)], compression=compression, chunk_size=3000)
    with path.open("rb") as file:
        chunk = make_reader(file).get_summary().chunk_indexes[2]
    data = bytearray(path.read_bytes())
    data[chunk.chunk_start_offset + place] ^= 0x10
    path.write_bytes(data)
    done = Cleaned([path], tmp_path / "out")
    assert done.bag.status == "damaged"
    outside = [at for _, at in ticks(3) if not chunk.message_start_time <= at <= chunk.message_end_time]
    assert done.table("streams/odom")["time_ns"] == outside


def test_a_wrong_bit_outside_of_chunks_is_damage(tmp_path):
    path = write_channels(tmp_path / "a.mcap", [odometry_channel()], use_chunking=False, enable_data_crcs=True)
    path.write_bytes(path.read_bytes().replace(np.float64(10).tobytes(), np.float64(11).tobytes(), 1))
    assert "its checksum fails" in Cleaned([path], tmp_path / "out").bag.error


@pytest.mark.parametrize(("form", "compression"), [("ros1", None), ("ros1", "LZ4"), ("sqlite", None)])
def test_damage_early_in_a_file_does_not_cost_the_rest(tmp_path, form, compression):
    entries = [(at, "/lidar", scan(builder(form == "ros1"), at, 9000)) for _, at in ticks(3)]
    bag = write_bag(tmp_path / "bag", entries, form, compression=compression)
    with (bag if form == "ros1" else bag / "bag.db3").open("r+b") as file:
        file.seek(300_000)
        file.write(b"\xff" * 200_000)
    done = Cleaned([bag], tmp_path / "out")
    assert done.bag.status == "damaged"
    assert done.table("streams/lidar")["time_ns"][-21:] == [at for at, *_ in entries[-21:]]


def test_one_file_of_a_bag_with_compressed_messages_is_read_alone(tmp_path):
    bag = write_bag(tmp_path / "bag", straight(1), "sqlite", compression="MESSAGE")
    assert Cleaned([bag / "bag.db3"], tmp_path / "out").table("timeline")["speed_mps"] == [10] * 10


def test_lists_of_lists_keep_their_shape(tmp_path):
    build = builder(Objects="geometry_msgs/Polygon[] shapes")
    corners = [build.make("geometry_msgs/Point32", x=x) for x in range(4)]
    shapes = [build.make("geometry_msgs/Polygon", points=corners[:length]) for length in (3, 0, 4)]
    done = cleaned(
        tmp_path,
        [(T0, "/objects", build.make("acme_msgs/Objects", shapes=shapes))],
        build,
        privacy={"keep": ["/objects"]},
    )
    assert done.table("streams/objects")["shapes.points.x"] == [[[0, 1, 2], [], [0, 1, 2, 3]]]


def test_every_field_of_a_point_is_written_or_named(tmp_path):
    build, values = builder(), np.float32([1, 2, 3])
    place = dict.fromkeys("xyz", values)
    radar = place | dict.fromkeys(("vx", "vrad", "snr", "objLen", "label"), values)
    lidar = place | {"time_sec": np.uint32([7, 8, 9]), "laser_id": np.uint16([0, 1, 2]), "rgb": values}
    polar = dict.fromkeys(("Range", "Azimuth_Angle", "Doppler"), values)
    entries = [
        (T0, topic, fielded_cloud(build, T0, fields, "front"))
        for topic, fields in {"/a": radar, "/b": lidar, "/c": polar}.items()
    ]
    done = cleaned(tmp_path, entries)
    assert [each.kind for each in done.streams.values()] == ["radar", "lidar", "radar"]
    assert [each.left_out.get("not known to be safe") for each in done.streams.values()] == [["label"], ["rgb"], None]
    assert [done.points(name).dtype.names for name in "abc"] == [(*radar,)[:-1], (*lidar,)[:-1], (*polar,)]
    assert done.points("b")["time_sec"].tolist() == [7, 8, 9]
    kept = Cleaned([tmp_path / "drive.mcap"], tmp_path / "kept", privacy={"keep": ["/a:label"], "drop": ["/a:snr"]})
    assert kept.points("a").dtype.names == ("x", "y", "z", "vx", "vrad", "objLen", "label")


def test_lossless_pictures_stay_lossless(tmp_path):
    build, rng = builder(), np.random.default_rng(0)
    shapes = {
        "mono8": ("u1", ()),
        "bgr8": ("u1", (3,)),
        "bgra8": ("u1", (4,)),
        "mono16": ("u2", ()),
        "bgr16": ("u2", (3,)),
    }
    shapes |= {"32FC1": ("f4", ()), "32SC1": ("i4", ()), "16SC1": ("i2", ())}
    pictures = {name: rng.uniform(0, 250, (9, 7, *depth)).astype(kind) for name, (kind, depth) in shapes.items()}
    entries = [(T0, f"/{name.lower()}", image(build, T0, name, pixels)) for name, pixels in pictures.items()]
    pictures |= {"png": pictures["mono8"], "depth": np.full((9, 7), 2.5, "f4")}
    depth = (
        np.array([0], "i4").tobytes()
        + np.float32([100, -10]).tobytes()
        + cv2.imencode(".png", np.full((9, 7), 30, "u2"))[1].tobytes()
    )
    for topic, form, data in (
        ("/png", "", cv2.imencode(".png", pictures["png"])[1]),
        ("/depth", "32FC1; compressedDepth", depth),
    ):
        entries.append(
            (T0, topic, build.make("sensor_msgs/CompressedImage", format=form, data=np.frombuffer(data, np.uint8)))
        )
    done = cleaned(tmp_path, entries, privacy={"pictures": "all"})
    for name, pixels in pictures.items():
        [path] = (done.folder / "media" / done.streams[f"/{name.lower()}"].name).iterdir()
        np.testing.assert_array_equal(cv2.imread(str(path), cv2.IMREAD_UNCHANGED), pixels, name, strict=True)


@pytest.mark.parametrize(
    ("codec", "form", "options"),
    [
        ("libx264", "h264", {"bf": "0"}),
        ("libx264", "h264", {"x264-params": "bframes=2:b-adapt=0:scenecut=0"}),
        ("libx265", "h265", {"x265-params": "log-level=none:pools=none:bframes=0"}),
    ],
)
def test_video_gives_each_message_its_picture(tmp_path, codec, form, options):
    encoder, build = av.CodecContext.create(codec, "w"), builder()
    encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = 64, 64, "yuv420p", Fraction(1, 10)
    encoder.gop_size, encoder.options = 6, {"preset": "ultrafast"} | options
    frames = [av.VideoFrame.from_ndarray(np.full((64, 64, 3), 20 * n, np.uint8), "bgr24") for n in range(12)]
    for number, frame in enumerate(frames):
        frame.pts = number
    packets = [np.frombuffer(bytes(packet), np.uint8) for frame in (*frames, None) for packet in encoder.encode(frame)]
    entries = [
        (at, topic, build.make("sensor_msgs/CompressedImage", header=header(at, "camera"), format=form, data=data))
        for topic, start in (("/whole", 0), ("/joined_late", 2))
        for (_, at), data in list(zip(ticks(1.2), packets, strict=True))[start:]
    ]
    done = cleaned(tmp_path, entries, privacy={"pictures": "all"})
    for name, first in (("whole", 0), ("joined_late", 6)):
        files = done.table(f"aligned/{name}")["file"]
        greys = [file and round(cv2.imread(str(done.folder / "media" / name / file)).mean() / 20) for file in files]
        assert greys == [*[None] * first, *range(first, 12)]
    assert done.streams["/joined_late"].media["undecodable"] == 4


def test_velodyne_packets_become_points(tmp_path):
    """A VLP-16 in a round room with a radius of 10 m, in a bag that does not embed the type."""
    block = np.dtype([("flag", "<u2"), ("azimuth", "<u2"), ("returns", [("distance", "<u2"), ("intensity", "u1")], 32)])
    blocks = np.zeros(24, block)
    blocks["flag"], blocks["azimuth"], blocks["returns"] = 0xEEFF, 40 * np.arange(24), (5000, 77)
    build = builder(
        Packet="builtin_interfaces/Time stamp\nuint8[1206] data", Scan="std_msgs/Header header\nPacket[] packets"
    )
    tails = [np.uint32(1327 * n).tobytes() + b"\x37\x22" for n in range(2)]
    packets = [
        build.make(
            "acme_msgs/Packet",
            stamp=divmod(T0 + 1_327_000 * n, 10**9),
            data=np.frombuffer(blocks[12 * n :][:12].tobytes() + tail, np.uint8),
        )
        for n, tail in enumerate(tails)
    ]
    message = build.make("acme_msgs/Scan", header=header(T0, "velodyne"), packets=packets)
    bag = write_bag(tmp_path / "bag", [(T0, "/packets", message), *straight(0.2)], "sqlite", build)
    unknown = Cleaned([bag], tmp_path / "unknown").bag
    assert unknown.findings == ["/packets: its packets are not decoded, so none of its data is written."]
    with closing(sqlite3.connect(bag / "bag.db3")) as database, database:
        database.execute("UPDATE topics SET type = 'velodyne_msgs/msg/VelodyneScan' WHERE name = '/packets'")
    points = Cleaned([bag / "bag.db3"], tmp_path / "out").points("packets")
    assert (len(points), set(points["intensity"]), set(points["ring"])) == (768, {77}, set(range(16)))
    np.testing.assert_allclose(np.sqrt(points["x"] ** 2 + points["y"] ** 2 + points["z"] ** 2), 10, atol=0.01)
    assert (points["time"].min(), points["time"].max()) == pytest.approx((0, 0.00263), abs=5e-5)


def test_a_bad_chunk_of_a_ros1_bag_that_was_never_closed_costs_that_chunk(tmp_path):
    entries = [(at, "/lidar", scan(builder(True), at, 40_000)) for _, at in ticks(0.6)]  # two in each chunk
    bag = write_bag(tmp_path / "bag", entries, "ros1", compression="LZ4")
    data, frame = bag.read_bytes(), b"\x04\x22\x4d\x18"
    second = data.index(frame, data.index(frame) + 1)
    bag.write_bytes(data[:second] + b"junk" + data[second + 4 : data.rindex(b"op=\x07") - 20])
    done = Cleaned([bag], tmp_path / "out")
    assert done.bag.status == "damaged"
    assert done.table("streams/lidar")["time_ns"] == [at for at, *_ in entries[:2] + entries[4:]]


def test_a_search_finds_every_bag(tmp_path):
    logs = tmp_path / "logs"
    for speed, name in enumerate(("logs/day1/a", "logs/day1/a/inner", "elsewhere/b"), 1):
        write_bag(tmp_path / name, straight(0.2, speed))
    write_mcap(logs / "LOOSE.MCAP", straight(0.2, 4))
    write_mcap(logs / "day1/a/other.mcap", straight(0.2, 5))
    (logs / "metadata.yaml").write_text("vehicle: van3")
    (logs / "._LOOSE.MCAP").write_bytes(b"\0\5\x16\7")
    (logs / "linked").symlink_to(tmp_path / "elsewhere")
    (logs / "day1/loop").symlink_to(logs)
    found = {bag.path.removeprefix(f"{logs}/"): bag.status for bag in Cleaned([logs], tmp_path / "out").report.bags}
    assert found == dict.fromkeys(("LOOSE.MCAP", "day1/a", "day1/a/other.mcap", "day1/a/inner", "linked/b"), "clean")


@pytest.mark.parametrize(
    ("names", "missing"),
    [
        (["a_2023-11-14-22-13-20_0.bag", "a_2023-11-14-22-13-40_2.bag"], "part 1 is"),
        (["a_2023-11-14-22-13-20_0.bag", "a_2023-11-14-23-00-00_0.bag", "a_2023-11-14-23-00-10_1.bag"], None),
        (["rosbag2_2024_05_01-12_30_00_2.mcap"], "parts 0 to 1 are"),
        (["a_0.mcap", "a_1.mcap", "a_10.mcap"], "parts 2 to 9 are"),
        (["drive_3.mcap", "drive_7.mcap"], None),
    ],
)
def test_a_missing_part_of_a_split_recording_is_noticed(tmp_path, names, missing):
    (logs := tmp_path / "logs").mkdir()
    for number, name in enumerate(names):
        write_mcap(logs / name, straight(0.2, start_s=number))
    findings = [finding for bag in Cleaned([logs], tmp_path / "out").report.bags for finding in bag.findings]
    assert [finding.partition("whose ")[2] for finding in findings] == ([f"{missing} missing."] if missing else [])


def test_a_copied_or_converted_bag_is_noticed(tmp_path):
    first = write_bag(tmp_path / "first", straight(0.3))
    bags = first, shutil.copytree(first, tmp_path / "copy"), write_bag(tmp_path / "converted", straight(0.3), "sqlite")
    original, *copies = Cleaned(bags, tmp_path / "out").report.bags
    assert original.status == "clean"
    assert [f"copy of bags/{original.name}" in each.findings[0] for each in copies] == [True, True]


@pytest.mark.parametrize("size", [(1, 1), (3, 7), (2, 21_844), (2, 21_845)])
def test_a_colour_png_has_right_checksums_at_any_width(size):
    pixels = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    content = b"".join(encode(pixels, lossy=False)[1])
    np.testing.assert_equal(cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED), pixels)
    start, packed = 8, b""
    while start < len(content):
        end = start + 8 + int.from_bytes(content[start : start + 4], "big")
        assert zlib.crc32(content[start + 4 : end]).to_bytes(4, "big") == content[end : end + 4]
        packed += content[start + 8 : end] if content[start + 4 : start + 8] == b"IDAT" else b""
        start = end + 4
    assert len(zlib.decompress(packed)) == pixels.size + len(pixels)
