"""A bag is `clean` only if its data is there and sound, and no signal is guessed in silence."""

import json
import math
import re

import numpy as np
import pytest
from rosbags.typesys import get_types_from_msg
from support.bags import (
    MS,
    T0,
    S,
    builder,
    cleaned,
    image,
    imu,
    odometry,
    picture,
    scan,
    scene,
    straight,
    ticks,
    transforms,
)

from curation.ros_messages import header
from curation.sources import bags
from routestore.errors import InputError


@pytest.mark.parametrize(("start_s", "span"), [(0, "0.9 s to 3.9"), (3, "0.0 s to 3.0")])
def test_a_lidar_that_dies_or_starts_late_is_found(tmp_path, start_s, span):
    done = cleaned(tmp_path, straight(4) + [(at, "/lidar", scan(builder(), at)) for _, at in ticks(1, start_s=start_s)])
    assert (done.bag.findings[0], done.bag.tags) == (f"/lidar: it is silent from {span} s.", {"SYNC_LOSS": 30})


def test_other_topics_show_that_the_only_sensor_died(tmp_path):
    build, lidar = builder(), [(at, "/lidar", scan(builder(), at)) for _, at in ticks(0.5)]
    links = [(at, "/tf", transforms(build, at, ("odom", "base_link", (t, 0, 0), (0, 0, 0, 1)))) for t, at in ticks(3)]
    note = T0 + 30 * S, "/notes", build.make("std_msgs/String", data="done")
    assert cleaned(tmp_path, [*lidar, *links, note]).bag.findings[:2] == [
        "The bag has 27 s after the last message of any sensor or steady signal.",
        "/lidar: it is silent from 0.4 s to 2.9 s.",
    ]


@pytest.mark.parametrize("speed", [0.0, 10.0])
def test_sensors_that_repeat_themselves_are_frozen_unless_the_vehicle_stands(tmp_path, speed):
    build, entries = builder(), straight(3, speed)
    for time, at in ticks(3):
        points = scan(build, T0, 300)
        points.header = build.make("std_msgs/Header", **header(at, "lidar"))
        entries += [
            (at, "/camera", picture(build, at, scene(size=(48, 32)))),
            (at, "/lidar", points),
            (at, "/imu", imu(build, at, min(time, 1))),
        ]
    tags = {"V_FROZEN+L_FROZEN+IMU_FROZEN": 19, "V_FROZEN+L_FROZEN": 10}
    assert cleaned(tmp_path, entries).bag.tags == (tags if speed else {})


@pytest.mark.parametrize(
    ("encoding", "pixels", "tags"),
    [
        ("mono16", np.zeros((64, 64), "u2"), {"V_LOWLUX": 1}),
        ("bayer_rggb16", np.full((64, 64), 30, "u2"), {"V_LOWLUX": 1}),
        ("mono16", scene()[:, :, 0].astype("u2") * 16, {}),
        ("32FC1", np.full((64, 64), np.nan, "f4"), {"V_LOWLUX": 1}),
        ("16UC1", np.full((64, 64), 90, "u2"), {}),
        ("mono8", np.full((64, 64), 255, "u1"), {"V_BLUR": 1}),
    ],
)
def test_an_empty_picture_is_tagged_at_any_depth(tmp_path, encoding, pixels, tags):
    assert cleaned(tmp_path, [(T0, "/camera", image(builder(), T0, encoding, pixels))]).bag.tags == tags


def test_a_jpeg_that_goes_dark_at_the_same_size_is_found(tmp_path):
    rng, entries = np.random.default_rng(0), []
    noise = rng.integers(0, 50, (240, 400, 3), np.uint8)
    for step, (_, at) in enumerate(ticks(0.9)):
        entries.append(
            (at, "/camera", picture(builder(), at, np.roll(noise, step, axis=1) + (0 if 3 <= step < 6 else 120)))
        )
    assert np.ptp([len(message.data) for *_, message in entries]) < 1000 < 32 << 10 < len(entries[0][2].data)
    assert cleaned(tmp_path, entries).bag.tags == {"V_LOWLUX": 3}


def test_sensors_without_values_are_found(tmp_path):
    build, entries = builder(), []
    for _, at in ticks(0.3):
        empty = build.make("sensor_msgs/Imu", header=header(at, "imu"))
        entries += [(at, "/a", empty), (at, "/b", imu(build, at, math.nan)), (at, "/lidar", scan(build, at, 0))]
        entries += [
            (at, "/fix", build.make("sensor_msgs/NavSatFix", header=header(at, "gps"), latitude=math.nan)),
            (at, "/radar", scan(build, at, 0)),
            (at, "/steering", build.make("std_msgs/Float32", data=math.nan)),
        ]
    assert cleaned(tmp_path, entries).bag.findings == [
        "/a: all its accelerations and angular rates are zero.",
        "/b: values that are no numbers in 3 messages.",
        "/fix: values that are no numbers in 3 messages.",
        "/radar: none of its scans has a return.",
        "/steering: values that are no numbers in 3 messages.",
        "Tagged frames, of 3: L_SPARSE 3.",
    ]


def test_a_long_pause_splits_the_timeline_and_drops_nothing(tmp_path):
    done = cleaned(tmp_path, straight(3, 10.0) + straight(2, 20.0, start_s=7200), privacy={"gnss": True})
    assert [(each.start_ns, each.frames) for each in done.bag.segments] == [(T0, 30), (T0 + 7200 * S, 20)]
    assert done.bag.findings == ["The timeline is split into 2 segments by 1 long pause."]
    assert done.table("timeline")["acceleration_mps2"] == [0] * 50
    parts = {each.name: [frame.speed_mps for frame in each.frames()] for each in bags.recordings(done.out)}
    assert parts == {done.bag.name: [10] * 30, f"{done.bag.name}-2": [20] * 20}


def test_each_can_id_has_its_own_aligned_rows(tmp_path):
    build = builder(Unused="bool a")
    definition = "std_msgs/Header header\nuint32 id\nuint8 dlc\nuint8[8] data"
    build.store.register(get_types_from_msg(definition, "can_msgs/msg/Frame"))
    ids = (0x100, 0x101, 0x18FEF100)
    entries = [
        (at + n, "/can", build.make("can_msgs/Frame", header=header(at, ""), id=key))
        for _, at in ticks(0.3, 100)
        for n, key in enumerate(ids)
    ]
    done = cleaned(tmp_path, entries, build)
    aligned = done.table("aligned/can")
    assert (done.bag.status, done.streams["/can"].left_out) == ("clean", {"not known to be safe": ["data"]})
    assert (aligned["id"][-6:], aligned["row"][-3:]) == ([*ids, *ids], [87, 88, 89])


def signal(value, topic="/vehicle/speed"):
    return [(at, topic, builder().make("std_msgs/Float32", data=value)) for _, at in ticks(2)]


def heading(yaw, twist, speed=15, topic="/odom"):
    places = [(at, (speed * t * math.cos(yaw), speed * t * math.sin(yaw), 0)) for t, at in ticks(2)]
    return [(at, topic, odometry(builder(), at, twist, position=place, yaw=yaw)) for at, place in places]


def stuck(position):
    return [(at, "/odom", odometry(builder(), at, position=position)) for _, at in ticks(2)]


def fixes(speed):
    made = [
        (at, {"header": header(at, "gps"), "latitude": 48 + speed * t / 111_195, "longitude": 11}) for t, at in ticks(2)
    ]
    return [(at, "/fix", builder().make("sensor_msgs/NavSatFix", **fields)) for at, fields in made]


TWIST = "/odom:twist.twist.linear"


@pytest.mark.parametrize(
    ("entries", "settings", "speed", "source", "finding"),
    [
        (lambda: heading(math.pi / 2, (0.01, 15, 0)), {}, 15, TWIST, None),
        (lambda: heading(math.pi, (-15, 0, 0)), {}, 15, TWIST, None),
        (lambda: heading(1, -2.0, -2), {}, -2, f"{TWIST}.x", None),
        (lambda: straight(2, 25.0, "/lead_vehicle/odom") + straight(2), {}, 10, f"{TWIST}.x", None),
        (lambda: straight(2, 25.0, "/lead_vehicle/odom"), {}, None, "", None),
        (lambda: straight(2, 25.0, "/car2/odom") + straight(2), {}, 10, f"{TWIST}.x", "disagree on the speed"),
        (lambda: straight(2, 25.0, "/b") + straight(2), {"odometry": "/odom"}, 10, f"{TWIST}.x", None),
        (lambda: heading(0, 0.0, 20) + signal(72), {}, 20, "/vehicle/speed:data", "is read as km/h"),
        (lambda: fixes(20) + signal(44.74), {}, 20, "/vehicle/speed:data", "is read as mph"),
        (lambda: heading(0, 0.0, 20) + signal(3), {}, 20, "the poses of /odom", "disagrees with the poses"),
        (lambda: heading(0, 54.0), {}, 15, f"{TWIST}.x", "is read as km/h"),
        (lambda: heading(0, 25.0), {}, 25, f"{TWIST}.x", "disagrees with the poses"),
        (lambda: straight(2, 25.0) + signal(3), {}, 25, f"{TWIST}.x", "/vehicle/speed:data disagrees"),
        (lambda: straight(2, 20.0) + signal(72), {}, 20, f"{TWIST}.x", None),
        (lambda: stuck((7, 0, 0)), {}, 8, f"{TWIST}.x", "disagrees with the poses"),
        (lambda: stuck((0, 0, 0)), {}, 8, f"{TWIST}.x", None),
        (lambda: signal(72), {}, 72, "/vehicle/speed:data", "no poses confirm it"),
        (lambda: signal(72, "/speed_kmh"), {}, 20, "/speed_kmh:data", None),
        (lambda: straight(2, 20.0) + signal(72, "/v"), {"speed": "/v:data", "speed_unit": "km/h"}, 20, "/v:data", None),
        (lambda: straight(2, 20.0) + signal(72, "/v"), {"speed": "/v:data"}, 72, "/v:data", "disagrees with the poses"),
    ],
)
def test_the_speed_is_checked_and_its_source_named(tmp_path, entries, settings, speed, source, finding):
    done = cleaned(tmp_path, entries(), **settings)
    assert (done.table("timeline")["speed_mps"][10], done.bag.motion.speed) == (
        speed and pytest.approx(speed, 1e-3),
        source,
    )
    assert [finding in each for each in done.bag.findings] == ([True] if finding else [])


def bend(gyro, twist, *, rotations=True):
    """A left bend of 0.2 rad/s, in which the IMU and the odometry's twist report these yaw rates."""
    entries = []
    for time, at in ticks(3):
        yaw = 3 + 0.2 * time
        place = (50 * math.sin(yaw), -50 * math.cos(yaw), 0)
        entries += [(at, "/imu", imu(builder(), at, gyro))]
        entries += [(at, "/odom", odometry(builder(), at, 10.0, twist, place, yaw=yaw * rotations))]
    return entries


@pytest.mark.parametrize(
    ("entries", "source", "finding"),
    [
        (lambda: bend(0.2, 0.0), "/imu:angular_velocity", None),
        (lambda: bend(math.degrees(0.2), 0.0), "/imu:angular_velocity", "is read as deg/s"),
        (lambda: bend(math.degrees(0.2), 0.0, rotations=False), "/imu:angular_velocity", "is read as deg/s"),
        (lambda: bend(0.0, math.degrees(0.2)), "/odom:twist.twist.angular.z", "is read as deg/s"),
        (lambda: bend(-0.2, 0.2), "/odom:twist.twist.angular.z", "/imu:angular_velocity disagrees"),
        (lambda: bend(0.6, 0.0), "the poses of /odom", "/imu:angular_velocity disagrees"),
    ],
)
def test_the_yaw_rate_is_checked_against_the_poses(tmp_path, entries, source, finding):
    done = cleaned(tmp_path, entries())
    assert (done.table("timeline")["yaw_rate_rps"][15], done.bag.motion.yaw_rate) == (pytest.approx(0.2), source)
    assert [finding in each for each in done.bag.findings if "speed" not in each] == ([True] if finding else [])


def test_a_yaw_rate_that_is_too_fast_and_cannot_be_checked_is_a_finding(tmp_path):
    done = cleaned(tmp_path, [(at, "/imu", imu(builder(), at, 11.5)) for _, at in ticks(2)])
    assert ["no poses confirm it" in each for each in done.bag.findings] == [True]


def with_labels(folder, labels, kind="crosswalk", side=10, **settings):
    square = {"type": "Polygon", "coordinates": [[[0, 0], [side, 0], [side, side], [0, side], [0, 0]]]}
    (folder / "map.json").write_text(json.dumps({"features": [{"properties": {"kind": kind}, "geometry": square}]}))
    (folder / "labels.jsonl").write_text("\n".join(json.dumps(each, ensure_ascii=False) for each in labels), "utf-8")
    return cleaned(
        folder, straight(3), labels={"file": str(folder / "labels.jsonl"), "map": str(folder / "map.json")} | settings
    )


BRAKING = {"label": "Emergency-Braking", "start_ns": T0 + 2 * S}
PARKED = {"label": "parked car", "start_ns": T0, "position": [5, 5]}


def test_labels_are_read_as_people_write_them_or_named(tmp_path):
    labels = [BRAKING | {"bag": name} for name in ("drive", "Drive", "DRIVE.mcap", f"{tmp_path.name}\\drive", "dirve")]
    labels += [BRAKING | {"start_ns": (T0 + 2 * S) // MS}, BRAKING | {"start_ns": 2 * S}, PARKED]
    done = with_labels(tmp_path, labels, "Cross_Walk")
    assert [(flag.start_ns - T0 + MS) // S for flag in done.bag.flags] == [2, 2, 2, 2, 2, 0]
    assert "clean.labels.file, line 6: the times are read as milliseconds" in done.bag.findings[0]
    assert [finding[:41] for finding in done.report.findings] == ["clean.labels.file, lines 5, 7: no bag has"]


def test_rules_and_labels_may_be_in_any_script(tmp_path):
    rules = [{"words": ["急刹车", "Торможение"], "signal": "acceleration_mps2", "at_most": -3}]
    texts = ("晴天", "前方急刹车了", "没有急刹车", "резкое торможение", "刹车")
    done = with_labels(tmp_path, [BRAKING | {"label": text} for text in texts], "zebra", signal_rules=rules)
    assert [flag.label for flag in done.bag.flags] == ["前方急刹车了", "резкое торможение"]
    assert "no zone rule names: zebra" in done.report.findings[0]


@pytest.mark.parametrize(
    ("labels", "side", "message"),
    [([PARKED, BRAKING | {"pos": [5, 5]}], 10, "line 2: .*unknown field `pos`"), ([PARKED], 1e-4, "not in degrees")],
)
def test_a_label_or_map_that_would_be_misread_is_refused(tmp_path, labels, side, message):
    with pytest.raises(InputError, match=message):
        with_labels(tmp_path, labels, side=side)


def test_an_output_of_format_1_opens_and_takes_no_new_bags(tmp_path):
    (folder := tmp_path / "out/bags/drive-abc").mkdir(parents=True)
    (tmp_path / "out/clean.json").write_text('{"format":1,"fingerprint":"abc"}')
    stream = {
        "type": "nav_msgs/msg/Odometry",
        "kind": "odometry",
        "messages": 2,
        "left_out": {"may be a position on Earth": ["x"]},
    }
    about = {
        "format": 1,
        "path": "/logs/drive",
        "status": "clean",
        "name": folder.name,
        "period_ns": 100 * MS,
        "frames": 2,
    }
    (folder / "bag.json").write_text(json.dumps(about | {"streams": {"/odom": stream}, "dropped_by": [0]}))
    row = {"time_ns": T0, "speed_mps": 3.0, "acceleration_mps2": None, "yaw_rate_rps": 0.1, "tags": ["V_BLUR"]}
    row |= {"tag_confidence": 0.6, "flags": [], "picture": "media/camera/000000.jpg"}
    (folder / "timeline.jsonl").write_text(f"{json.dumps(row)}\n" * 2)
    with pytest.raises(InputError, match=r"written by routewarden 0\.2\.0.*another --out"):
        cleaned(tmp_path, straight(1))
    [recording] = bags.recordings(tmp_path / "out")
    assert (recording.name, [frame.speed_mps for frame in recording.frames()]) == ("drive-abc", [3, 3])
    assert recording.picture(1) == folder / row["picture"]


@pytest.mark.parametrize(
    ("topic", "kind"),
    [
        ("/ouster/lidar", "acme_msgs/PacketMsg"),
        ("/hesai/lidar", "acme_msgs/UdpFrame"),
        ("/lidar_packets", "std_msgs/UInt8MultiArray"),
        ("/velodyne", "velodyne_msgs/VelodyneScan"),
    ],
)
def test_packets_that_are_not_decoded_are_a_finding_beside_sound_data(tmp_path, topic, kind):
    build = builder(PacketMsg="uint8[] buf", UdpFrame="PacketMsg[] packets")
    for name, text in {
        "Packet": "builtin_interfaces/Time stamp\nuint8[1206] data",
        "Scan": "std_msgs/Header header\nVelodynePacket[] packets",
    }.items():
        build.store.register(get_types_from_msg(text, f"velodyne_msgs/msg/Velodyne{name}"))
    entries = straight(1)
    for _, at in ticks(1):
        fields = {}
        if "Velodyne" in kind:  # an HDL-64E does not name its model
            blocks = np.resize(np.frombuffer(b"\xff\xee" + bytes(98) + b"\xff\xdd" + bytes(98), np.uint8), 1200)
            packet = build.make("velodyne_msgs/VelodynePacket", data=np.append(blocks, np.zeros(6, np.uint8)))
            fields = {"header": header(at, "velodyne"), "packets": [packet]}
        entries.append((at, topic, build.make(kind, **fields)))
    done = cleaned(tmp_path, entries, build)
    assert done.bag.status == "findings"
    assert any(each.startswith(topic) and re.search("(not|cannot be) decoded", each) for each in done.bag.findings)
