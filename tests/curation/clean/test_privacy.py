import json
import math
import os
import re
import signal
import sys
import tempfile
import wave

import numpy as np
import pytest
import tomli
from mcap.writer import Writer
from rosbags.interfaces import Nodetype
from rosbags.typesys import get_types_from_msg
from support.bags import (
    MS,
    T0,
    Cleaned,
    builder,
    cleaned,
    definition_of,
    fielded_cloud,
    imu,
    killed,
    odometry,
    picture,
    scan,
    scene,
    straight,
    ticks,
    transforms,
    write_bag,
    write_mcap,
)

from curation.clean.streams import TopicStream
from curation.ros_messages import cloud, header
from routewarden.cli import main

VIN = "1HGCM82633A004352"
LEVEL = (0, 0, 0, 1)


def revealing_bag(folder):
    build = builder(
        Car="string owner\nuint64 contact\nuint8[] payload\nint32[] codes\nstring plate\nfloat32 speed",
        Nav="float64 a\nfloat64 b\nint32 c\nfloat64 latitude\nfloat64 speed",
        AudioData="uint8[] data",
    )
    entries = []
    for step, time in enumerate(range(T0, T0 + 300 * MS, 100 * MS)):
        lat, lon, east, north = 48.137154 + step * 1e-6, 11.576124 + step * 1e-6, 691607.86 + step, 5334760.39
        pairs = [
            build.make("diagnostic_msgs/KeyValue", key=k, value=v)
            for k, v in (("Plate", "Zoomzoom"), ("Latitude", "48.13"))
        ]
        status = build.make("diagnostic_msgs/DiagnosticStatus", hardware_id=VIN, values=pairs)
        link = build.make(
            "geometry_msgs/TransformStamped", header=header(time, "a"), transform=((east, north, 0), (0, 0, 0, 1))
        )
        codes = np.frombuffer(VIN.encode(), np.uint8)
        car = {"contact": 4155550132, "payload": codes, "codes": codes.astype("i4"), "plate": "xyz9876", "speed": 8.25}
        messages = {
            f"/{VIN}/imu": imu(build, time),
            "/car_7abc123/camera": picture(build, time, scene()),
            "/notes": build.make("std_msgs/String", data=f"{VIN} passed 7ABC123, call +1 415 555 0132 or Zoomzoom"),
            "/serial": build.make("std_msgs/String", data="$GPRMC,123519,A,4808.229,N,01134.567,E,0,0,230394,,*6A"),
            "/where": build.make("sensor_msgs/NavSatFix", header=header(time, "7ABC123"), latitude=lat, longitude=lon),
            "/odom_a": odometry(build, time, position=(east, north, 519.37)),
            "/odom_b": odometry(build, time, position=(lon, lat, 519.37)),
            "/odom": odometry(build, time, position=(step * 0.8125, 0, 0)),
            "/tf": build.make("tf2_msgs/TFMessage", transforms=[link]),
            "/numbers": build.make("std_msgs/Float64MultiArray", data=np.array([lat, lon, 3.0])),
            "/one": build.make("std_msgs/Float64", data=lat),
            "/gps/velocity": build.make("acme_msgs/Nav", a=lat, b=lon, latitude=lat, speed=8.25),
            "/vendor": build.make("acme_msgs/Nav", a=lat, b=lon, c=int(lat * 1e7), latitude=lat, speed=8.25),
            "/car": build.make("acme_msgs/Car", owner="tel 415-555-0132", **car),
            "/diagnostics": build.make("diagnostic_msgs/DiagnosticArray", header=header(time, ""), status=[status]),
            "/cabin": build.make("acme_msgs/AudioData", data=np.frombuffer(b"spoken words", np.uint8)),
            "/map_cloud": cloud(build, header(time, "map"), np.array([[east, north, 5.0]])),
        }
        entries += [(time, topic, message) for topic, message in messages.items()]
    return write_mcap(folder / f"{VIN}_7ABC123.mcap", entries, build)


def test_nothing_personal_is_under_out_by_default(tmp_path):
    bag = revealing_bag(tmp_path)
    (broken := tmp_path / "call 415-555-0132.mcap").write_bytes(VIN.encode())
    done = Cleaned([bag, broken], tmp_path / "out")
    everything = done.everything().lower()
    secrets = (VIN, "7ABC123", "xyz9876", "zoomzoom", "555 0132", "555-0132", "4155550132", "spoken", "49, 72, 71")
    places = ("48.13", "11.576", "4808.2", "481371", "691607", "5334760", "519.37")
    assert [each for each in (*secrets, *places, "only these tests") if each.lower() in everything] == []
    assert {path.suffix for path in done.out.rglob("*") if path.is_file()} == {
        ".parquet",
        ".json",
        ".jsonl",
        ".html",
    }
    assert done.table("streams/odom")["pose.pose.position.x"][1] == 0.8125
    assert done.table("streams/odom_a")["twist.twist.linear.x"][0] == 8
    assert done.table("streams/odom_a")["pose.pose.position.x"][:3] == pytest.approx([0, 1, 2])
    assert done.streams["/notes"].left_out == {"free text": ["data"]}
    said = " ".join(done.report.privacy)
    assert all(
        part in said for part in ("Pictures left out", "GNSS tracks", "Audio is left out", "No legal compliance")
    )


def test_what_is_left_out_can_be_asked_for(tmp_path):
    bag = revealing_bag(tmp_path)
    asked = {"gnss": True, "audio": True, "pictures": "all", "keep": ["/car", "/diagnostics"], "drop": ["/car:contact"]}
    done = Cleaned([bag], tmp_path / "out", privacy=asked)
    assert done.table("streams/where")["latitude"][0] == 48.137154
    assert done.table("streams/odom_a")["pose.pose.position.x"][0] == 691607.86
    assert done.table("streams/car")["payload"][0] == VIN.encode()
    assert "contact" not in done.table("streams/car")
    assert re.fullmatch(
        r"tel PHONE_\w+ PLATE_\w+", " ".join(done.table("streams/car")[name][0] for name in ("owner", "plate"))
    )
    [[(plate, latitude)]] = done.table("streams/diagnostics")["status.values.value"][:1]
    assert (plate[:6], latitude) == ("PLATE_", "48.13")
    assert (done.folder / "media/cabin/audio.bin").read_bytes() == b"spoken words" * 3
    assert len(list(done.folder.glob("media/*/*.jpg"))) == len(list(done.folder.glob("media/*/*.npy"))) == 3
    assert sum("WITHOUT screening" in line for line in done.report.privacy) == 2


def test_a_pattern_that_matches_nothing_is_a_finding(tmp_path, monkeypatch, capsys):
    bag = write_bag(tmp_path / "bag", [(T0, "/notes", builder().make("std_msgs/String", data="Jo drives"))])
    for _ in ("first", "resumed"):
        privacy = {"drop": ["/notes", "/note:data"], "keep": ["/Notes"]}
        said = Cleaned([bag], tmp_path / "out", privacy=privacy).report.findings
        assert [line.partition(" matches no topic")[0] for line in said] == [
            "clean.privacy.drop, pattern 2: /note:data",
            "clean.privacy.keep, pattern 1: /Notes",
        ]
    command = ["clean", str(write_mcap(tmp_path / "drive.mcap", straight(1))), "--out", str(tmp_path / "other")]
    monkeypatch.setattr(sys, "argv", ["routewarden", *command, "--set=clean.privacy.drop=/odom:twists"])
    assert main() == 3
    assert "/odom:twists matches no topic or field" in capsys.readouterr().out


def test_names_are_shown_to_the_user_and_written_only_on_request(tmp_path, monkeypatch, capsys):
    build = builder(Car="float64 uispeed\nfloat64 erika")
    entries = [*straight(1, topic="/erika/odom"), (T0, "/herbie/state", build.make("acme_msgs/Car", uispeed=3.0))]
    bag = write_mcap(tmp_path / "drive.mcap", entries, build)
    monkeypatch.setattr(sys, "argv", ["routewarden", "clean", str(bag), "--out", str(tmp_path / "out")])
    assert main() == 0
    pseudonym = re.search(r"(name_\w+) is erika\n", capsys.readouterr().out)[1]
    default = Cleaned([bag], tmp_path / "out")
    assert default.bag.motion.speed == f"/{pseudonym}/odom:twist.twist.linear.x"
    assert not re.search("erika|herbie|uispeed", default.everything())
    kept = Cleaned([bag], tmp_path / "kept", privacy={"keep": ["/herbie/state:ui*"], "drop": [f"/{pseudonym}/*:twist"]})
    assert (kept.table("streams/herbie_state")["uispeed"], "erika" in kept.everything()) == ([3], False)
    assert "twist.twist.linear.x" not in kept.table(f"streams/{pseudonym}_odom")
    assert "/erika/odom" in Cleaned([bag], tmp_path / "named", privacy={"names": ["eri*"]}).streams


def test_the_lines_in_the_report_keep_all_that_was_left_out(tmp_path):
    bag, privacy = revealing_bag(tmp_path), {"keep": []}
    for stream in Cleaned([bag], tmp_path / "first").streams.values():
        assert stream.to_keep.keys() == {*stream.left_out, *stream.changed}
        for line in stream.to_keep.values():
            asked = tomli.loads(line)["clean"]["privacy"]
            privacy |= asked | {"keep": privacy["keep"] + asked.get("keep", [])}
    streams = Cleaned([bag], tmp_path / "second", privacy=privacy).streams
    assert {topic: each.left_out | each.changed for topic, each in streams.items() if each.to_keep} == {}


def test_lines_that_are_pasted_after_set_add_up_with_or_without_their_quotes(tmp_path, monkeypatch):
    entries = [(T0, topic, builder().make("std_msgs/String", data="hi")) for topic in ("/a", "/b", "/c", "/d")]
    lines = ['keep=["/a:data"]', "keep=[/b:data,/c:data]", "keep=/d", 'drop=["/c"]', "drop=[/d]"]
    command = ["clean", str(write_mcap(tmp_path / "drive.mcap", entries)), "--out", str(tmp_path / "out")]
    monkeypatch.setattr(sys, "argv", ["routewarden", *command, *(f"--set=clean.privacy.{line}" for line in lines)])
    assert main() == 0
    streams = json.loads((tmp_path / "out/report.json").read_text())["bags"][0]["streams"].values()
    assert [list(each["left_out"]) for each in streams] == [[], [], ["clean.privacy.drop"], ["clean.privacy.drop"]]


@pytest.mark.parametrize("pictures", ["screened", "all"])
def test_keep_lets_no_picture_through_inside_another_type(tmp_path, pictures):
    build = builder(Detection="float32 score\nsensor_msgs/CompressedImage[] crops")
    message = build.make("acme_msgs/Detection", score=0.5, crops=[picture(build, T0, scene())])
    done = cleaned(tmp_path, [(T0, "/seen", message)], build, privacy={"keep": ["*"], "pictures": pictures})
    table = done.table("streams/seen")
    assert (table["score"], "crops.data" in table) == ([0.5], pictures == "all")


def test_pcm_audio_becomes_a_wav_file(tmp_path):
    build = builder(
        AudioData="uint8[] data",
        AudioInfo="uint8 channels\nuint32 sample_rate\nstring sample_format\nstring coding_format",
    )
    info = build.make("acme_msgs/AudioInfo", channels=1, sample_rate=8000, sample_format="S16LE", coding_format="wave")
    chunks = [
        (T0 + n * 10 * MS, "/mic/audio", build.make("acme_msgs/AudioData", data=np.full(160, n, np.uint8)))
        for n in range(5)
    ]
    done = Cleaned(
        [write_bag(tmp_path / "bag", [(T0, "/mic/audio_info", info), *chunks], build=build)],
        tmp_path / "out",
        privacy={"audio": True},
    )
    with wave.open(str(done.folder / "media/mic_audio/audio.wav")) as file:
        assert (file.getframerate(), file.getnframes()) == (8000, 400)


SECRET_TYPES = {
    "Trip": "string driver\nfloat64 a\nint64[] b\nuint8[] c\ngeometry_msgs/Pose[] d\nsensor_msgs/Imu e",
    "Odometry": "std_msgs/Header header\nfloat64 speed\nfloat64 x\nstring[] names",
}


def planted(build, kind, rng, text, number):
    """A message with the text in random text and byte fields, and with the number, if any, in all its numbers."""

    def value(node, detail):
        if node == Nodetype.NAME:
            return planted(build, detail, rng, text, None if "builtin" in detail else number)
        if node == Nodetype.BASE:
            if detail[0] == "string":
                return rng.choice([text, f"lidar_{text}", f'{{"a": "{text}"}}', ""]).item()
            return number if number and detail[0] in ("float64", "int64", "uint64") else 0
        (inner_node, inner), length = detail
        length = length if node == Nodetype.ARRAY else None
        if inner_node == Nodetype.NAME or inner[0] == "string":
            return [value(inner_node, inner) for _ in range(length or 2)]
        if inner[0] in ("uint8", "int8", "byte", "char"):
            return np.resize(np.frombuffer(text.encode(), np.uint8), length or len(text))
        return np.full(length or 2, value(inner_node, inner), inner[0])

    fields = build.store.get_msgdef(kind).fields
    return build.store.types[kind](**{name: value(*description) for name, description in fields})


def named(rng, word, name):
    """A name that has the secret word in one of the ways in which people join words."""
    return rng.choice([f"{word}/{name}", f"{word}_{name}", f"{name}{word.title()}", f"{name}/{word.upper()}2"]).item()


def camera_cloud(rng, grey):
    """The fields of a cloud with that picture as its intensity, which looks anywhere and may be shuffled."""
    v, u = np.indices(grey.shape).reshape(2, -1) / 30 - 0.4
    rays = np.stack([u, v, np.ones(grey.size)]) * rng.uniform(3, 30, grey.size)
    x, y, z = np.linalg.qr(rng.normal(size=(3, 3)))[0] @ rays
    order = rng.permutation(grey.size) if rng.random() < 0.5 else np.arange(grey.size)
    fields = {"x": x, "y": y, "z": z, rng.choice(["intensity", "i", "amplitude"]).item(): grey.ravel()}
    return {name: values[order].astype("f4") for name, values in fields.items()}


def planted_numbers(build, rng, word, grey, degrees):
    """Messages by topic, with the picture and the degrees where a sensor's own values would be."""
    track = np.array(degrees) + np.arange(rng.integers(1, 30))[:, None] * 1e-7
    frames = rng.choice(["lidar", "base_link", "roof", "velodyne_top", "radar", word], 2).tolist()
    fields = {"x": track[:, 0], "y": track[:, 1], "z": track[:, 0] * 0, word: track[:, 1]}
    array = build.make("std_msgs/Float64MultiArray", data=rng.permutation([*degrees, 8.0]))
    return {
        "/points": fielded_cloud(build, T0, camera_cloud(rng, grey), frames[0], height=rng.choice([1, 1, 16]).item()),
        rng.choice(["/lidar/track", "/radar/points", "/cloud"]).item(): fielded_cloud(build, T0, fields, frames[1]),
        rng.choice(["/vehicle/speed", "/wheel_speeds", "/imu/mag"]).item(): array,
        "/steering_angle": build.make("geometry_msgs/Vector3", x=degrees[0], y=degrees[1]),
    }


@pytest.mark.parametrize("seed", range(20))
def test_a_secret_anywhere_stays_out_and_the_sensors_arrive_unchanged(tmp_path, seed):
    rng, build = np.random.default_rng(seed), builder(**SECRET_TYPES)
    word = "".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz"), 9))
    text = word + rng.choice(["", "@example.com", " Street 12"])
    number, degrees = int(rng.integers(10**8, 10**9)), rng.uniform(41, 79, 2).tolist()  # beyond all other points
    grey = rng.integers(1, 255, (16, 24)).astype("f4") + 0.4375  # no other output has such values
    sensors = re.compile(r"sensor_msgs/msg/(?!NavSat)|Clock")  # their numbers are measurements, and are written
    kinds = [
        *rng.choice(sorted(build.store.fielddefs), 5, replace=False),
        *(f"acme_msgs/msg/{each}" for each in SECRET_TYPES),
    ]
    kinds += ["sensor_msgs/msg/NavSatFix", "std_msgs/msg/Float64", "tf2_msgs/msg/TFMessage"]
    entries = []
    for place, kind in enumerate(kinds):
        measured = sensors.search(kind) or re.search("/(Pose|Transform).*Stamped|nav_msgs/msg/Odometry|TFMessage", kind)
        message = planted(build, str(kind), rng, text, None if measured else number)
        entries.append((T0, f"/{named(rng, word, f'topic{place}')}", message))
    entries += [(T0, *each) for each in planted_numbers(build, rng, word, grey, degrees).items()]
    turns, scans = rng.normal(size=10), [scan(build, at) for _, at in ticks(1)]
    for (time, at), turn, points in zip(ticks(1), turns, scans, strict=True):
        place = (number + 8 * time, number, 0)
        entries += [(at, "/imu", imu(build, at, turn)), (at, "/lidar", points)]
        entries.append((at, f"/{word}/odom", odometry(build, at, position=place, frame=text, child=word)))
    (path := tmp_path / text / f"drive {text}.mcap").parent.mkdir()
    with path.open("wb") as file:
        writer, channels = Writer(file), {}
        writer.start("ros2", text)
        for at, topic, message in entries:
            if topic not in channels:
                definition = definition_of(build, message.__msgtype__)
                schema = writer.register_schema(message.__msgtype__, "ros2msg", definition)
                channels[topic] = writer.register_channel(topic, "cdr", schema, {text: text})
            writer.add_message(channels[topic], at, bytes(build.store.serialize_cdr(message, message.__msgtype__)), at)
        properties = json.dumps({"properties": {text: {"type": "number"}}}).encode()
        for topic, encoding, kind, definition, data in (
            (f"/{text}", "json", text, properties, json.dumps({text: number, f"{word}2": text}).encode()),
            ("/custom", "ros1", f"{word}_msgs/{word.title()}", f"int64 {word}_id".encode(), np.int64(number).tobytes()),
            ("/air", "ros1", "sensor_msgs/Temperature", f"int64 {word}".encode(), np.int64(number).tobytes()),
            ("/other", "cdr", f"acme_msgs/{word.title()}", b"", text.encode()),
            ("/unknown", word, word, text.encode(), text.encode()),
        ):
            schema = writer.register_schema(kind, word, definition)
            writer.add_message(writer.register_channel(topic, encoding, schema), T0, data, T0)
        writer.add_metadata(text, {text: text})
        writer.add_attachment(T0, T0, text, "text/plain", text.encode())
        writer.finish()
    (broken := path.with_suffix(".db3")).write_text(text)
    done = Cleaned([path, broken], tmp_path / "out")
    everything = done.everything().lower()
    secrets = [word, str(number)[:8], str(list(text[:4].encode()))[1:-1], *(str(each)[:7] for each in degrees)]
    assert [each for each in secrets if each in everything] == []
    for points in map(np.load, done.out.rglob("*.npy")):
        values = np.concatenate([points[name] for name in points.dtype.names])
        assert np.isin(values, grey).sum() < 3
        assert not np.isclose(values[:, None], degrees, rtol=0, atol=1e-6).any()
    assert {topic for topic, each in done.streams.items() if each.unreadable or each.error} == {"/other", "/unknown"}
    assert done.bag.left_out == {"attachments": 1, "metadata records": 1}
    assert done.table("streams/imu")["angular_velocity.z"] == turns.tolist()
    assert [done.points("lidar", row).tobytes() for row in range(10)] == [each.data.tobytes() for each in scans]
    [track] = (each.name for each in done.streams.values() if each.kind == "odometry" and each.messages == 10)
    assert done.table(f"streams/{track}")["pose.pose.position.x"] == pytest.approx(0.8 * np.arange(10), abs=1e-6)
    assert (done.bag.path, word in done.bag.original_names.values()) == (str(path), True)


def test_a_field_that_a_bag_adds_to_a_known_type_is_left_out(tmp_path):
    with (path := tmp_path / "drive.mcap").open("wb") as file:
        writer = Writer(file)
        writer.start("ros1", "")
        schema = writer.register_schema("sensor_msgs/Temperature", "ros1msg", b"float64 temperature\nfloat64 where")
        writer.add_message(writer.register_channel("/air", "ros1", schema), T0, np.array([21.5, 48.137]).tobytes(), T0)
        writer.finish()
    done = Cleaned([path], tmp_path / "out")
    assert (done.table("streams/air")["temperature"], "48.137" in done.everything()) == ([21.5], False)


def test_bare_numbers_are_written_only_under_the_name_of_a_vehicle_signal(tmp_path):
    build = builder()
    topics = (
        "/vehicle/steering_angle",
        "/brake/status",
        "/steering/driver_phone",
        "/gps/speed",
        "/b",
        "/cabin/samples",
    )
    entries = [(T0, topic, build.make("std_msgs/Float64", data=0.5)) for topic in topics]
    entries.append((T0, "/gps/mag", build.make("sensor_msgs/MagneticField", magnetic_field=(0.21, 0.01, 0.43))))
    entries.append((T0, "/position", build.make("geometry_msgs/Twist", linear=(48.137, 11.576, 0))))
    done = cleaned(tmp_path, entries)
    assert {topic for topic, stream in done.streams.items() if not stream.left_out} == {*topics[:2], "/gps/mag"}
    assert done.table("streams/gps_mag")["magnetic_field.z"] == [0.43]


@pytest.mark.parametrize("with_gnss", [False, True], ids=["while driving", "beside a fix that stands"])
def test_degrees_in_a_signal_or_an_imu_are_left_out_of_tables_and_timeline(tmp_path, with_gnss):
    build, rng, entries = builder(), np.random.default_rng(0), []
    for time, at in ticks(1):
        north, east = np.array([48.137154, 11.576124]) + time * 1e-4 * (not with_gnss)
        motion = {"linear_acceleration": (north, rng.normal(2, 0.01), 9.80665 + time / 1e6)}
        messages = {
            "/vehicle/speed": build.make("std_msgs/Float64", data=north if time else 0.0),
            "/gps/vel": build.make("geometry_msgs/TwistStamped", twist={"linear": (north, 0, 0)}),
            "/imu": build.make("sensor_msgs/Imu", header=header(at, "imu"), angular_velocity=(0, 0, east), **motion),
            "/battery/voltage": build.make("std_msgs/Float32", data=12.5999),
        }
        if with_gnss:
            messages["/fix"] = build.make("sensor_msgs/NavSatFix", latitude=north, longitude=east)
        entries += [(at, *each) for each in messages.items()]
    done = cleaned(tmp_path, entries)
    assert not re.search(r"48\.137|11\.576", done.everything())
    reason = "may be a latitude or longitude"
    assert done.streams["/imu"].left_out == {reason: ["angular_velocity.z", "linear_acceleration.x"]}
    assert done.table("streams/battery_voltage")["data"] == pytest.approx([12.5999] * 10)
    keep = tomli.loads(done.streams["/vehicle/speed"].to_keep[reason])["clean"]["privacy"]
    kept = Cleaned([tmp_path / "drive.mcap"], tmp_path / "kept", privacy=keep)
    assert kept.table("streams/vehicle_speed")["data"][1] == pytest.approx(48.137154, abs=1e-4)


def test_a_gnss_receivers_twist_gives_the_speed_and_is_not_written(tmp_path):
    westward = builder().make("geometry_msgs/TwistStamped", twist={"linear": (-8, 0, 0)})
    done = cleaned(tmp_path, [(at, "/kitti/oxts/gps/vel", westward) for _, at in ticks(1)])
    assert "linear.x" not in done.table("streams/kitti_oxts_gps_vel")
    assert (done.table("timeline")["speed_mps"], done.table("timeline")["yaw_rate_rps"]) == ([8] * 10, [None] * 10)


def test_the_points_and_reports_of_common_drivers_arrive_whole(tmp_path):
    build, rng = builder(Other="bool b"), np.random.default_rng(0)
    build.store.register(get_types_from_msg("uint8 gear", "dbw_mkz_msgs/msg/Gear"))
    build.store.register(get_types_from_msg("Gear state\nGear cmd\nbool fault_bus", "dbw_mkz_msgs/msg/GearReport"))
    clouds = {
        "/kitti/velo/pointcloud": ("velo_link", 1, "i"),
        "/ouster/points": ("os_sensor", 16, "intensity t reflectivity ring ambient range"),
        "/rslidar_points": ("rslidar", 5, "intensity"),
        "/unilidar/cloud": ("base_link", 1, "intensity"),
        "/iv_points": ("innovusion", 1, "intensity timestamp scan_id scan_idx elongation flags"),
        "/carla/ego_vehicle/semantic_lidar": ("ego_vehicle/semantic_lidar", 1, "CosAngle ObjIdx ObjTag"),
        "/radar/detections": ("ars548", 1, "v rcs azimuth_std range_rate_std"),
    }
    entries = [(T0, "/vehicle/gear_report", build.make("dbw_mkz_msgs/GearReport"))]
    entries += [(T0, topic, build.make("geometry_msgs/Twist")) for topic in ("/cmd_vel_nav", "/cmd_vel_unstamped")]
    for topic, (frame, height, more) in clouds.items():
        fields = {name: rng.uniform(1, 40, 80) for name in f"x y z {more}".split()}
        entries.append((T0, topic, fielded_cloud(build, T0, fields, frame, height)))
    done = cleaned(tmp_path, entries, build)
    assert {topic: each.to_keep for topic, each in done.streams.items()} == {topic: {} for _, topic, _ in entries}


@pytest.mark.parametrize(
    ("parent", "child", "translation"),
    [
        ("earth", "map", (4.2e6, 7.3e5, 4.7e6)),
        ("globe", "site", (0, 0, 0)),
        ("world", "map", (0, 0, 0)),
        ("a", "b", (4.2e6, 7.3e5, 4.7e6)),
        ("base_link", "utm", (3, 4, 0)),
        ("base_link", "grid", (-549632, -5219123, 0)),
    ],
)
def test_a_transform_to_the_earth_is_left_out_and_a_mount_is_not(tmp_path, parent, child, translation):
    build, tilt = builder(), (0.2718281, 0.3456789, 0.4567891, 0.7853)
    links = (parent, child, translation, tilt), ("base_link", "lidar", (1.2, 0, 1.9), LEVEL)
    entries = [(at, "/odom", odometry(build, at, position=(8 * t, 0, 0), frame="site")) for t, at in ticks(0.3)]
    done = cleaned(tmp_path, [(T0, "/tf_static", transforms(build, T0, *links)), *entries])
    table = done.table("streams/tf_static")
    np.testing.assert_equal(table["transforms.transform.translation.x"], [[np.nan, 1.2]])
    np.testing.assert_equal(table["transforms.transform.rotation.w"], [[np.nan, 1]])
    assert "2718281" not in done.everything()
    assert "clean.privacy.gnss=true" in done.streams["/tf_static"].to_keep.values()


def test_tracks_start_at_their_origin_and_still_fit_together(tmp_path):
    build, entries, quarter = builder(), [], (0, 0, math.sqrt(0.5), math.sqrt(0.5))
    for time, at in ticks(1):
        in_odom, in_map = (700 + 8 * time, 50, 0), (3712 - 50, 7391 + 700 + 8 * time, 430)
        links = ("map", "odom", (3712, 7391, 430), quarter), ("odom", "base_link", in_odom, LEVEL)
        entries += [
            (at, "/odom", odometry(build, at, position=in_odom)),
            (at, "/localization", odometry(build, at, position=in_map, frame="map", yaw=math.pi / 2)),
            (at, "/lead/odom", odometry(build, at, position=(in_odom[0] + 30, 50, 0), child="lead")),
            (at, "/tf", transforms(build, at, *links)),
        ]
    done = cleaned(tmp_path, entries)
    for name, axis, start in (("odom", "x", 0), ("localization", "y", 0), ("lead_odom", "x", 30)):
        for part in ("streams", "aligned"):
            assert done.table(f"{part}/{name}")[f"pose.pose.position.{axis}"] == pytest.approx(
                start + 0.8 * np.arange(10)
            )
    links = [done.table("streams/tf")[f"transforms.transform.translation.{axis}"][5] for axis in "xyz"]
    np.testing.assert_allclose(links, [[0, 4], [0, 0], [0, 0]], atol=1e-9)


def test_a_track_that_jumps_to_the_earth_or_lies_around_its_centre_gives_no_place(tmp_path):
    build, entries = builder(), []
    for time, at in ticks(1):
        late = (549632 + 8 * time, 5219123, 0) if time > 0.25 else (0, 0, 0)
        entries += [
            (at, "/late", odometry(build, at, position=late, frame="site")),
            (at, "/ins", odometry(build, at, position=(4212345 + 8 * time, 7.3e5, 4.73e6), frame="world")),
            (at, "/cloud", cloud(build, header(at, "site"), np.array([[123.0, 45, 6]]))),
        ]
    done = cleaned(tmp_path, entries)
    assert done.table("streams/late")["pose.pose.position.x"] == pytest.approx([0, 0, 0, *(0.8 * np.arange(7))])
    assert "/late: its position jumps 1 time. It is written without the jumps." in done.bag.findings
    assert not any(name.startswith(("pose.pose", "twist")) for name in done.table("streams/ins"))
    assert (done.streams["/cloud"].left_out, list(done.folder.glob("media/*"))) == ({"tied to the Earth": ["data"]}, [])


@pytest.mark.parametrize("topic", ["/a", "/ins/odom"], ids=["before the vehicle's", "after it"])
@pytest.mark.parametrize("no_fix_s", [None, 0, 0.2])
def test_degrees_in_a_local_frame_give_no_place(tmp_path, topic, no_fix_s):
    build, place = builder(), np.array([11.576124, 48.137154, 0])
    links = transforms(build, T0, ("base_link", "datum", tuple(place), LEVEL), ("odom", "home", tuple(place), LEVEL))
    entries = [(T0, "/tf_static", links)]
    for time, at in ticks(0.5):
        entries.append((at, topic, odometry(build, at, position=tuple((place + 1e-4 * time) * (time != no_fix_s)))))
        entries.append((at, "/odom", odometry(build, at, position=(8 * time, 0, 0))))
    done = cleaned(tmp_path, entries)
    assert not re.search(r"11\.576|48\.137", done.everything())
    assert done.table("streams/odom")["pose.pose.position.x"] == pytest.approx(0.8 * np.arange(5))


def test_what_lies_along_the_earths_axes_is_left_out(tmp_path):
    build, tilt = builder(), (0.2718281, 0.3456789, 0.4567891, 0.7853)
    pose = odometry(build, T0, position=(4212345, 7.3e5, 4.73e6), frame="ecef")
    pose.pose.covariance[1] = tilt[0]
    turned = build.make("sensor_msgs/Imu", header=header(T0, "ECEF"), orientation=tilt)
    links = transforms(build, T0, ("globe", "tangent", (0, 0, 0), tilt), ("tangent", "map", (0, 0, 0), LEVEL))
    done = cleaned(tmp_path, [(T0, "/ins", pose), (T0, "/imu", turned), (T0, "/tf_static", links)])
    assert "2718281" not in done.everything()
    assert all("clean.privacy.gnss=true" in stream.to_keep.values() for stream in done.streams.values())


def test_what_is_measured_from_the_vehicle_arrives_unchanged(tmp_path):
    build, rows = builder(), np.arange(36, dtype="f4").reshape(3, 4, 3)
    entries = [
        (
            T0,
            "/lead/pose",
            build.make("geometry_msgs/PoseStamped", header=header(T0, "base_link"), pose=((30, 1, 0), LEVEL)),
        )
    ]
    for (_, at), frame, points in zip(ticks(0.3), ("roof", "site", "roof"), rows, strict=True):
        entries += [
            (at, "/cloud", cloud(build, header(at, frame), points)),
            (at, "/odom", odometry(build, at, frame="site")),
        ]
    done = cleaned(tmp_path, entries)
    assert done.table("streams/lead_pose")["pose.position.x"] == [30]
    assert done.table("streams/cloud")["file"] == ["000000.npy", None, "000002.npy"]
    assert done.points("cloud", 2).tobytes() == rows[2].tobytes()
    assert done.streams["/cloud"].media == {"left_out": 1, "written": 2}


def test_a_cameras_cloud_loses_its_picture_and_a_lidars_keeps_its_intensity(tmp_path):
    build, (v, u) = builder(), np.mgrid[:16, :64].astype("f4")
    grey, angles = scene(size=(64, 16))[:, :, 0].astype("f4"), u / 64 * math.tau
    optical = {"x": (u - 32) / 20, "y": (v - 8) / 20, "z": u * 0 + 3, "intensity": grey}
    forward = {"x": optical["z"], "y": optical["x"], "z": optical["y"], "intensity": grey}
    around = {"x": 9 * np.cos(angles), "y": 9 * np.sin(angles), "z": v / 9, "intensity": grey}
    clouds = {
        "/organised": (optical, 16),
        "/flattened": (optical, 1),
        "/forward": (forward, 16),
        "/blind": (optical | {"z": u * np.nan}, 16),
        "/capitals": ({name.upper(): values for name, values in optical.items()}, 16),
        "/tof_camera": (forward | {"t": u}, 1),
        "/spinning": (around, 16),
        "/solid_state": (forward | {"ring": v.astype("u2")}, 16),
        "/forward_flattened": (forward, 1),
        "/front_lidar": (forward, 1),
        "/lidar/z_axis": (optical, 1),
    }
    done = cleaned(
        tmp_path, [(T0, topic, fielded_cloud(build, T0, *each[:1], height=each[1])) for topic, each in clouds.items()]
    )
    assert [topic for topic in clouds if "intensity" in done.points(done.streams[topic].name).dtype.names] == [
        "/spinning",
        "/solid_state",
        "/front_lidar",
    ]
    assert done.streams["/organised"].left_out == {"may be a camera's picture": ["intensity"]}
    assert done.points("capitals").dtype.names == ("X", "Y", "Z")


def test_a_cloud_without_a_lidars_name_keeps_its_intensity_only_with_beams_or_as_one_sweep(tmp_path):
    angles = np.linspace(-2, 2, 200, dtype="f4")
    sweep = {"x": 9 * np.cos(angles), "y": 9 * np.sin(angles), "z": angles * 0, "intensity": angles}
    panorama = sweep | {"z": angles % 0.1}
    clouds = {"/a": sweep, "/b": panorama, "/c": panorama | {"t": angles}, "/d": panorama | {"ring": angles * 0}}
    done = cleaned(
        tmp_path, [(T0, topic, fielded_cloud(builder(), T0, each, "cloud")) for topic, each in clouds.items()]
    )
    assert [topic for topic in clouds if "intensity" in done.points(topic[1:]).dtype.names] == ["/a", "/d"]


def test_points_are_written_once_their_topic_shows_them_to_be_metres(tmp_path):
    build, entries = builder(Unused="bool b"), []
    build.store.register(get_types_from_msg("geometry_msgs/Point position", "radar_msgs/msg/RadarTrack"))
    build.store.register(get_types_from_msg("RadarTrack[] tracks", "radar_msgs/msg/RadarTracks"))
    for time, at in ticks(0.5):
        places = {"near": (31.234 - 9 * time, 2.345), "degrees": (11.576124, 48.137154 + time / 1e4)}
        for name, (x, y) in (places | {"utm": (691607.86 + 9 * time, 5334760.39)}).items():
            tracks = [build.make("radar_msgs/RadarTrack", position=(x, y, 0))]
            entries += [
                (at, f"/radar/{name}", cloud(build, header(at, "radar"), np.array([[x, y, 0]]))),
                (at, f"/tracks/{name}", build.make("radar_msgs/RadarTracks", tracks=tracks)),
            ]
    done = cleaned(tmp_path, entries, build)
    assert [topic for topic, each in done.streams.items() if "tied to the Earth" not in each.left_out] == [
        "/radar/near",
        "/tracks/near",
    ]
    assert [str(path.parent.name) for path in done.out.rglob("*.npy")] == ["radar_near"] * 5
    assert not re.search(r"11\.576|48\.137|5334760", done.everything())


def test_ousters_calibration_is_written_whole_and_its_addresses_are_not(tmp_path):
    calibration = {
        "beam_intrinsics": {"beam_altitude_angles": [16.6110001, -16.084], "lidar_origin_to_beam_origin_mm": 15.806},
        "lidar_data_format": {"pixel_shift_by_row": [12, 4], "udp_profile_lidar": "RNG19_RFL8_SIG16_NIR16"},
        "sensor_info": {"prod_line": "OS-1-128"},
    }
    whole = calibration | {"sensor_info": {"prod_line": "OS-1-128", "prod_sn": "122201000998"}, "user_data": "Erika"}
    texts = {"/ouster/metadata": json.dumps(whole), "/trip/metadata": '{"driver": "Erika"}'}
    entries = [(T0, topic, builder().make("std_msgs/String", data=text)) for topic, text in texts.items()]
    done = cleaned(tmp_path, entries)
    assert json.loads(done.table("streams/ouster_metadata")["data"][0]) == calibration
    assert done.streams["/trip/metadata"].left_out == {"free text": ["data"]}
    kept = Cleaned([tmp_path / "drive.mcap"], tmp_path / "kept", privacy={"keep": ["/ouster/*"]})
    found = json.loads(kept.table("streams/ouster_metadata")["data"][0])
    assert found["sensor_info"].pop("prod_sn") != "122201000998"
    assert found == calibration | {"user_data": "Erika"}


def test_no_unfiltered_copy_outlives_a_killed_job(tmp_path, monkeypatch):
    notes = [(at, "/notes", builder().make("std_msgs/String", data=VIN * 3000)) for _, at in ticks(2)]
    clouds = [(at, "/cloud", cloud(builder(), header(at, "site"), np.ones((9, 3)))) for _, at in ticks(1)]
    bag = write_bag(tmp_path / "in/bag", clouds + notes, "sqlite", compression="FILE")
    (temporary := tmp_path / "job/tmp").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    add = TopicStream.add
    monkeypatch.setattr(
        TopicStream,
        "add",
        lambda stream, *rest: os.kill(os.getpid(), signal.SIGKILL) if len(stream) == 19 else add(stream, *rest),
    )
    assert killed(lambda: Cleaned([bag], tmp_path / "job/out"))
    assert [path.name for path in (tmp_path / "job").rglob("*") if path.is_file()] == ["clean.json"]
