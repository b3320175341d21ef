import json
import math
import pickle

import cv2
import numpy as np
import pytest
from support.bags import MS, T0, Cleaned, S, builder, imu, odometry, picture, scan, scene, write_mcap

from curation.clean.resample import Sampler, Timeline, timeline
from curation.ros_messages import header
from curation.sources import bags


def sampler(times_ms, frames_ms, period_ms):
    frames = Timeline(T0 + np.array(frames_ms) * MS, 100 * MS, [slice(0, len(frames_ms))])
    return Sampler(T0 + np.array(times_ms) * MS, frames, period_ms * MS, 2.5)


def test_nothing_is_extrapolated_or_carried_across_a_gap():
    found = sampler([100, 200, 300, 900, 1000], [50, 150, 300, 500, 950, 1001], 100).linear(
        np.array([1.0, 2, 3, 9, 10])
    )
    np.testing.assert_allclose(found, [np.nan, 1.5, 3, np.nan, 9.5, np.nan])


def test_angles_and_rotations_go_the_short_way():
    halfway = sampler([0, 100], [50], 100)
    assert abs(halfway.angle(np.array([179.0, -179]))[0]) == pytest.approx(180)
    assert halfway.angle(np.array([358.0, 4]))[0] == pytest.approx(1)
    assert abs(halfway.angle(np.array([3.1, -3.1]))[0]) == pytest.approx(math.pi)
    rotations = np.array([[0, 0, 0, 1], [0, 0, -math.sin(1), -math.cos(1)]])
    np.testing.assert_allclose(
        sampler([0, 100], [25], 100).slerp(rotations.T), [[0, 0, math.sin(0.25), math.cos(0.25)]]
    )


def test_vibration_does_not_alias_into_the_timeline():
    times, frames = np.arange(0, 10_000, 5), np.arange(0, 10_000, 100)
    found = sampler(times, frames, 5).linear(np.sin(times / 1000 * math.tau) + np.sin(times / 1000 * 31 * math.tau))
    assert np.abs(found - np.sin(frames / 1000 * math.tau))[5:-5].max() < 0.01


def test_each_segment_of_a_timeline_is_filtered_on_its_own():
    times = np.concatenate([np.arange(0, 3000, 5), np.arange(500_033, 504_000, 5)])
    frames = timeline([T0 + times * MS], 100 * MS)
    assert [(frames.frames[each][0] - T0) // MS for each in frames.segments] == [0, 500_033]
    wave = np.sin(times / 1000 * math.tau) + np.sin(times / 1000 * 31 * math.tau)
    found = Sampler(T0 + times * MS, frames, 5 * MS, 2.5).linear(wave)
    errors = np.abs(found - np.sin((frames.frames - T0) / S * math.tau))
    assert max(errors[each][5:-5].max() for each in frames.segments) < 0.01


def test_each_kind_of_field_is_resampled_its_own_way_and_normalised(tmp_path):
    build, entries = builder(State="std_msgs/Header header\nfloat64 heading\nint32 gear"), []
    for step, time in enumerate(range(T0, T0 + 3 * S, 200 * MS)):
        state = build.make("acme_msgs/State", header=header(time, ""), heading=(350 + 20 * step) % 360, gear=step)
        made = {
            "/state": state,
            "/imu": imu(build, time, 5.0),
            "/lidar": scan(build, time),
            "/camera": picture(build, time, scene(), raw=True),
        }
        entries += [(time, topic, message) for topic, message in made.items()]
    asked = {
        "normalise": {"pictures": True, "imu": True, "lidar": True},
        "privacy": {"pictures": "all", "keep": ["/state"]},
    }
    cleaned = Cleaned([write_mcap(tmp_path / "bag.mcap", entries, build=build)], tmp_path / "out", **asked)
    state, inertial = cleaned.table("aligned/state"), cleaned.table("aligned/imu")
    assert state["time_ns"][:2] == [T0, T0 + 100 * MS]
    assert (state["heading"][:4], state["gear"][:4]) == ([350, 0, 10, 20], [0, 0, 1, 1])
    assert (inertial["angular_velocity.z.normalised"][1], inertial["linear_acceleration.z.normalised"][1]) == (
        1,
        9.81 / 20,
    )
    assert cleaned.table("aligned/camera")["file"][2] == "000001.png"
    pixels, points = (np.load(cleaned.folder / f"media/{name}/000000.npy") for name in ("camera", "lidar"))
    np.testing.assert_allclose(pixels, scene()[:, :, ::-1] / 127.5 - 1, atol=1e-3)
    ranges = np.sqrt(points["x"] ** 2 + points["y"] ** 2 + points["z"] ** 2)
    np.testing.assert_allclose(points["range_normalised"], np.log1p(ranges) / np.log1p(200), atol=1e-5)


@pytest.mark.parametrize("raw", [True, False])
def test_failure_modes_are_tagged_alone_and_combined(tmp_path, raw):
    build, sharp, entries = builder(), scene(size=(320, 180)), []
    blurred = cv2.GaussianBlur(sharp, (0, 0), 2.5)
    views = {3: blurred, 5: sharp // 8, 7: blurred // 8, 9: cv2.blur(sharp, (13, 1))}
    scans = {11: (40, 80), 13: (200, 10), 7: (40, 80)}
    for step, time in enumerate(range(T0, T0 + 3 * S, 100 * MS)):
        entries.append((time, "/camera", picture(build, time, views.get(step, np.roll(sharp, step, axis=1)), raw)))
        entries += [(time, "/lidar", scan(build, time, *scans.get(step, ())))] * (step not in (20, 21))
    cleaned = Cleaned([write_mcap(tmp_path / "bag.mcap", entries)], tmp_path / "out")
    [recording] = bags.recordings(cleaned.out)
    frames = list(recording.frames())
    assert {frame.index: "+".join(frame.tags) for frame in frames if frame.tags} == {
        3: "V_BLUR", 5: "V_LOWLUX", 7: "V_BLUR+V_LOWLUX+L_SPARSE", 9: "V_BLUR",
        11: "L_SPARSE", 13: "L_LOWLUX", 20: "SYNC_LOSS", 21: "SYNC_LOSS",
    }  # fmt: skip
    assert all(0.5 <= frame.tag_confidence <= 1 if frame.tags else frame.tag_confidence == 0 for frame in frames)
    assert frames[7].tag_confidence > max(frames[index].tag_confidence for index in (3, 5, 11))
    assert cleaned.bag.tags["V_BLUR+V_LOWLUX+L_SPARSE"] == 1
    assert recording.picture(0) is None


@pytest.mark.parametrize("raw", [True, False])
def test_a_frame_is_tagged_by_its_own_picture_when_the_camera_is_faster(tmp_path, raw):
    build, sharp = builder(), scene()
    times = range(T0, T0 + 2 * S, S // 25)
    entries = [(t, "/camera", picture(build, t, sharp // (8 if n % 3 == 1 else 1), raw)) for n, t in enumerate(times)]
    cleaned = Cleaned([write_mcap(tmp_path / "bag.mcap", entries)], tmp_path / "out", privacy={"pictures": "all"})
    timeline = cleaned.table("timeline")
    dark = [cv2.imread(str(cleaned.folder / file)).mean() < 38 for file in timeline["picture"]]
    assert any(dark)
    assert "/camera: 17 found dark, of 50 messages." in cleaned.bag.findings
    assert ["V_LOWLUX" in tags for tags in timeline["tags"]] == dark


def test_cameras_and_lidars_of_other_layouts(tmp_path):
    build, red = builder(), np.zeros((32, 32), np.uint8)
    red[::2, ::2] = 250

    def image(encoding, data, step):
        fields = {"height": 32, "width": 32, "step": step, "encoding": encoding, "data": data.view(np.uint8).ravel()}
        return build.make("sensor_msgs/Image", header=header(T0, ""), **fields)

    fields = [
        build.make("sensor_msgs/PointField", name=name, offset=4 * n, datatype=7, count=1)
        for n, name in enumerate(("x", "y", "z", "rgb"))
    ]
    coloured = np.array([[1, 2, 3, 77, 88]] * 4, "f4").view(np.uint8).ravel()
    messages = {
        "/bayer": image("bayer_rggb8", red, 32),
        "/padded": image("rgb8", np.tile(np.uint8([250, 0, 0]), (32, 40)), 120),
        "/depth": image("16UC1", np.full((32, 32), 1234, np.uint16), 64),
        "/short": image("rgb8", red, 96),
        "/coloured": build.make(
            "sensor_msgs/PointCloud2",
            header=header(T0, ""),
            height=2,
            width=2,
            fields=fields,
            point_step=20,
            row_step=40,
            data=coloured,
        ),
        "/sweep": build.make(
            "sensor_msgs/LaserScan",
            header=header(T0, ""),
            angle_increment=math.pi / 2,
            range_max=9,
            ranges=np.float32([1, 2, 99]),
        ),
    }
    bag = write_mcap(tmp_path / "bag.mcap", [(T0, topic, message) for topic, message in messages.items()])
    cleaned = Cleaned([bag], tmp_path / "out", privacy={"pictures": "all"})
    media = cleaned.folder / "media"
    for name in ("bayer", "padded"):
        np.testing.assert_allclose(cv2.imread(str(media / name / "000000.png"))[16, 16], (0, 0, 250))
    assert cv2.imread(str(media / "depth/000000.png"), cv2.IMREAD_UNCHANGED)[0, 0] == 1234
    assert cleaned.streams["/short"].media["undecodable"] == 1
    assert np.load(media / "coloured/000000.npy").tobytes() == np.float32([1, 2, 3] * 4).tobytes()
    np.testing.assert_allclose(np.load(media / "sweep/000000.npy")["y"], [0, 2, np.nan], atol=1e-6)


def test_labels_that_contradict_the_signals_or_the_map_are_flagged_and_kept(tmp_path):
    build, entries = builder(), []
    for time in range(T0, T0 + 10 * S, 100 * MS):
        speed = float(np.clip(12 - 6 * ((time - T0) / S - 6), 0, 12))
        entries.append((time, "/odom", odometry(build, time, speed, 0.1)))
    entries += [(T0 + at * S, "/labels", build.make("std_msgs/String", data="Emergency braking")) for at in (2, 7)]
    lines = [
        {"label": "parked_car 7ABC123", "start_ns": T0 + S, "position": [5, 5]},
        {"label": "parked car", "start_ns": T0 + S, "position": [50, 5]},
        {"label": "turning left", "start_ns": T0 + 4 * S, "end_ns": T0 + 5 * S},
        {"label": "turning right", "start_ns": T0 + 4 * S, "end_ns": T0 + 5 * S, "bag": "bag"},
        {"label": "turning right", "start_ns": T0 + 4 * S, "bag": "another"},
    ]
    (labels := tmp_path / "labels.jsonl").write_text("\n".join(map(json.dumps, lines)))
    polygon = {"type": "Polygon", "coordinates": [[[0, 0], [9, 0], [9, 9], [0, 9], [0, 0]]]}
    (zones := tmp_path / "map.geojson").write_text(
        json.dumps({"features": [{"properties": {"kind": "crosswalk"}, "geometry": polygon}]})
    )
    cleaned = Cleaned(
        [write_mcap(tmp_path / "bag.mcap", entries)], tmp_path / "out", labels={"file": str(labels), "map": str(zones)}
    )
    assert [(flag.label[:13], flag.start_ns - T0, flag.reason) for flag in cleaned.bag.flags] == [
        ("parked_car PL", S, "it lies on a polygon of the kind crosswalk"),
        ("turning right", 4 * S, "yaw_rate_rps should be at most -0.05, and comes no closer than 0.10"),
        ("emergency bra", 2 * S, "acceleration_mps2 should be at most -3, and comes no closer than 0.00"),
    ]
    assert (cleaned.bag.labels, "data" in cleaned.table("streams/labels")) == (6, False)
    [recording] = pickle.loads(pickle.dumps(bags.recordings(cleaned.out)))
    frames = {frame.index: frame for frame in recording.frames(10)}
    assert (list(frames), recording.length, recording.period_s) == (list(range(0, 100, 10)), 100, 0.1)
    assert [index for index, frame in frames.items() if frame.flags] == [10, 20, 40, 50]
    assert (frames[70].speed_mps, frames[70].acceleration_mps2, frames[70].yaw_rate_rps) == pytest.approx((6, -6, -0.1))


def test_large_jpegs_are_decoded_only_when_their_size_changes(tmp_path):
    build, sharp = builder(), scene(size=(640, 360)) + np.random.default_rng(0).integers(0, 25, (360, 640, 3), np.uint8)
    views = {12: cv2.GaussianBlur(sharp, (0, 0), 5), 17: sharp // 5}
    times = enumerate(range(T0, T0 + 2 * S, 100 * MS))
    bag = write_mcap(
        tmp_path / "bag.mcap",
        [(t, "/camera", picture(build, t, views.get(n, np.roll(sharp, n, axis=1)))) for n, t in times],
    )
    quick, thorough = Cleaned([bag], tmp_path / "a"), Cleaned([bag], tmp_path / "b", tags={"every_picture": True})
    assert quick.table("timeline")["tags"] == thorough.table("timeline")["tags"]
    assert quick.bag.tags == {"V_BLUR": 1, "V_LOWLUX": 1}
    assert [each.streams["/camera"].media["measured"] for each in (quick, thorough)] == [6, 20]
