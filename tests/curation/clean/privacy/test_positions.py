"""No number gives a place on the Earth away, and what is measured from the vehicle stays."""

import math
import re

import numpy as np
import pytest
import tomli
from support.bags import (
    T0,
    Cleaned,
    builder,
    cleaned,
    odometry,
    ticks,
    transforms,
)

from curation.ros_messages import cloud, header

LEVEL = (0, 0, 0, 1)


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
