"""Nothing personal reaches the output, wherever a bag hides it and however a job ends."""

import json
import os
import re
import signal
import tempfile

import numpy as np
import pytest
from mcap.writer import Writer
from rosbags.interfaces import Nodetype
from support.bags import (
    T0,
    Cleaned,
    builder,
    definition_of,
    fielded_cloud,
    imu,
    killed,
    odometry,
    scan,
    ticks,
    write_bag,
)
from support.revealing_bags import VIN, revealing_bag

from curation.clean.streams import TopicStream
from curation.ros_messages import cloud, header

SECRET_TYPES = {
    "Trip": "string driver\nfloat64 a\nint64[] b\nuint8[] c\ngeometry_msgs/Pose[] d\nsensor_msgs/Imu e",
    "Odometry": "std_msgs/Header header\nfloat64 speed\nfloat64 x\nstring[] names",
}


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
