"""A lidar's points and calibration arrive whole, with no picture, place or address in them."""

import json
import math
import re

import numpy as np
from rosbags.typesys import get_types_from_msg
from support.bags import (
    T0,
    Cleaned,
    builder,
    cleaned,
    fielded_cloud,
    scene,
    ticks,
)

from curation.ros_messages import cloud, header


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
