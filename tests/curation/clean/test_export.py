from collections import defaultdict

import cv2
import laspy
import numpy as np
import pytest
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from support.bags import Cleaned
from support.synthetic import RADIUS_M, SPEED, contents, write_route

from curation.export.mcap import export
from curation.sources import bags
from routestore.errors import InputError


@pytest.mark.parametrize("ours", [True, False])
def test_another_library_reads_a_left_bend_in_ros_axes(tmp_path, ours):
    route = write_route(tmp_path / "route", 8, ours=ours)
    (route / "lidar").mkdir()
    for index in range(8):
        scan = laspy.LasData(laspy.LasHeader(point_format=0))
        scan.x, scan.y, scan.z = [10.0], [3.0], [0.5]
        scan.write(route / f"lidar/{index:04}.laz")
    before = contents(route)
    counts, read = export(route, tmp_path / "route.mcap"), defaultdict(list)
    with (tmp_path / "route.mcap").open("rb") as file:
        reader = make_reader(file, validate_crcs=True, decoder_factories=[DecoderFactory()])
        for _, channel, _, message in reader.iter_decoded_messages():
            read[channel.topic].append(message)
    assert counts == {topic: len(messages) for topic, messages in read.items()}
    assert contents(route) == before
    assert bytes(read["/camera/front/image/compressed"][3].data) == (route / "rgb/0003.jpg").read_bytes()
    odom, imu = read["/odom"][-3], read["/imu/data"][-3]
    assert odom.pose.pose.position.y > -50  # CARLA's y falls from 50
    assert (odom.twist.twist.linear.x, odom.twist.twist.linear.y) == pytest.approx((SPEED, 0), abs=1e-6)
    assert (imu.angular_velocity.z, imu.linear_acceleration.y) == pytest.approx(
        (SPEED / RADIUS_M, SPEED**2 / RADIUS_M), rel=0.01
    )
    _, car = read["/boxes"][0].markers
    assert (car.ns, car.scale.x, car.pose.position.x, car.pose.position.y) == ("car", 4, 109, -53)
    assert read["/route"][0].poses[-1].pose.position.y > 0
    assert read["/vehicle/steering"][0].data > 0
    assert np.frombuffer(bytes(read["/lidar/points"][0].data), "f4").tolist() == [10, -3, -2]
    assert {link.child_frame_id for link in read["/tf_static"][0].transforms} >= {"lidar", "camera_front_optical"}


def test_an_exported_route_cleans_into_a_recording(tmp_path):
    route = write_route(tmp_path / "route", 24)
    export(route, tmp_path / "route.mcap")
    cleaned = Cleaned([tmp_path / "route.mcap"], tmp_path / "out", privacy={"pictures": "all"})
    assert not any(each.missing or each.duplicates or each.out_of_order for each in cleaned.streams.values())
    assert "pose.pose.position.x" in cleaned.table("aligned/odom")
    [recording] = bags.recordings(tmp_path / "out")
    frame = list(recording.frames())[50]
    assert (frame.speed_mps, frame.yaw_rate_rps) == pytest.approx((SPEED, -SPEED / RADIUS_M), rel=0.01)
    assert np.array_equal(*(cv2.imread(str(path)) for path in (recording.picture(50), route / "rgb/0020.jpg")))


def test_a_refused_export_leaves_nothing(tmp_path):
    route = write_route(tmp_path / "route", 5)
    (tmp_path / "mine.mcap").write_text("mine")
    (route / "rgb/0003.jpg").write_bytes(b"")
    before = contents(tmp_path)
    for source, out, message in (
        (route, "mine.mcap", "exists"),
        (route, "a.bag", "end it in .mcap"),
        (route, "route/a.mcap", "inside the route"),
        (tmp_path, "a.mcap", "is no route"),
        (route, "a.mcap", "0003.jpg cannot be read"),
    ):
        with pytest.raises(InputError, match=message):
            export(source, tmp_path / out)
    assert contents(tmp_path) == before
