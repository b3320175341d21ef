"""The report, `select`, `label` and `export` take the cameras and the rate from the route."""

import json
import math
from collections import defaultdict

import cv2
import numpy as np
import pytest
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory
from scipy.spatial.transform import Rotation
from support import surround
from support.synthetic import RADIUS_M, SPEED

import routewarden
from curation.clean import pixels
from curation.label import camera
from curation.sources import find
from curation.sources.recording import Actor
from routestore.frames import projection
from routestore.frames.reader import RouteReader
from routestore.frames.rig import DepthCamera, InstanceCamera, RgbCamera, Rig, SemanticCamera
from routestore.layout import Layout
from scoring import report

SECONDS = 12


@pytest.fixture(scope="module", params=[2, 10, 20])
def six(request, tmp_path_factory):
    """The dataset, its route and its rate. No camera is called `rgb`, and the first looks backwards."""
    root, rig = tmp_path_factory.mktemp("six"), surround.six_cameras(request.param)
    if request.param > 2:
        rig = Rig(rate_hz=rig.rate_hz, sensors=rig.sensors[:6])
    return root, surround.dataset(root, rig, SECONDS), rig.rate_hz


def test_the_report_counts_time_at_the_rate_and_shows_pictures(six):
    root, _, rate_hz = six
    data, _ = report._content(Layout(root), lambda done, total: None, (), 1)
    assert (data["frames"], data["seconds"]) == (SECONDS * rate_hz, SECONDS)
    assert data["details"][0].pictures[-1][0] == data["details"][0].speeds[-1][0] == SECONDS - 1 / rate_hz


def test_rates_of_change_are_true_and_the_picture_is_the_front_one(six):
    root, route, rate_hz = six
    [recording] = find.recordings(root)
    frames = list(recording.frames())
    assert frames[rate_hz // 2].acceleration_mps2 == pytest.approx(SPEED)
    assert frames[-1].yaw_rate_rps == pytest.approx(-SPEED / RADIUS_M)
    assert camera.gap_m(frames[0].actors[0], frames[0]) == 9 - 2 - surround.VAN.extent[0]
    assert recording.picture(3) == route / "ahead/0003.jpg"


def test_a_selected_clip_keeps_its_rig_and_rate(six, tmp_path):
    root, route, rate_hz = six
    routewarden.select(root, tmp_path / "best", keep=0.5, jobs=1)
    assert routewarden.audit(tmp_path / "best").clean == 1
    sample = routewarden.open(tmp_path / "best")[0]
    assert sample.rig == RouteReader(route).rig
    assert (len(sample.waypoints), len(sample["streams"])) == (int(2.5 * rate_hz), 6)


def test_a_label_boxes_the_car_in_the_front_picture(six, tmp_path):
    root, route, rate_hz = six
    routewarden.label(root, tmp_path, jobs=1)
    frames = json.loads((tmp_path / f"{route.name}.openlabel.json").read_text())["openlabel"]["frames"]
    assert frames["3"]["frame_properties"]["timestamp"] == 3 / rate_hz
    at, frame = next((at, frame) for at, frame in frames.items() if "objects" in frame)
    x, y, width, height = frame["objects"]["0"]["object_data"]["bbox"][0]["val"]
    red, green, _ = routewarden.open(root, future_s=0)[int(at)].picture("ahead")[int(y), int(x)]
    assert (red > 200, green < 60) == (True, True)
    assert (width, height) == pytest.approx((16.3, 13.1), abs=0.1)  # 2 m by 1.6 m, 7 m from a lens of 57.2 px


def test_a_turned_and_tilted_camera_projects_a_box_through_its_mount():
    lens = RgbCamera(name="a", x=0.0, y=0.0, z=10.0, yaw=90.0, pitch=-45.0, width=100, height=100, fov_deg=90.0)
    assert camera.project(Actor(1, "static", (0, 10, 0), (0.01, 0.01, 0.01), 0, 0), lens) == pytest.approx(
        (0.5,) * 4, abs=0.002
    )


def test_a_rig_without_a_camera_is_selected_labelled_and_reported(tmp_path):
    surround.dataset(tmp_path / "blind", Rig(rate_hz=2, sensors=surround.six_cameras(2).sensors[7:8]))
    assert routewarden.select(tmp_path / "blind", tmp_path / "best", keep=0.5, jobs=1).kept_share > 0
    assert not routewarden.label(tmp_path / "blind", tmp_path / "labels", jobs=1).left_out
    report.write_report(tmp_path / "blind", tmp_path / "report.html", lambda done, total: None, jobs=1)
    assert "| top | lidar |" in (tmp_path / "report-dataset-card.md").read_text()


def test_an_export_has_every_sensor_at_its_rate_and_mount(six, tmp_path):
    _, route, rate_hz = six
    counts, read = routewarden.export(route, tmp_path / "a.mcap"), defaultdict(list)
    names = [name.replace("-", "_") for name in surround.YAWS]
    assert [counts[f"/camera/{name}/image/compressed"] for name in names] == [SECONDS * rate_hz] * 6
    topics = ["/tf_static", "/camera/left/camera_info", "/imu/imu/data", "/radar/n2nose/points", "/lidar/top/points"]
    topics += ["/depth/far/image/compressedDepth"]
    with (tmp_path / "a.mcap").open("rb") as file:
        for _, channel, _, message in make_reader(file, decoder_factories=[DecoderFactory()]).iter_decoded_messages(
            topics
        ):
            read[channel.topic].append(message)
    lens = read["/camera/left/camera_info"][1]
    assert lens.header.stamp.nanosec == 10**9 // rate_hz
    assert lens.k[0] == pytest.approx(surround.WIDTH / 2 / math.tan(math.radians(surround.FOV_DEG / 2)))
    turns = {link.child_frame_id: link.transform.rotation for link in read["/tf_static"][0].transforms}
    turns = {name: Rotation.from_quat((turn.x, turn.y, turn.z, turn.w)) for name, turn in turns.items()}
    assert turns["camera_left"].as_rotvec(degrees=True) == pytest.approx((0, 0, 60))
    if rate_hz == 2:
        mirror, to_ego = np.diag((1, -1, 1)), projection.to_ego(RouteReader(route).rig.sensor("imu").mount)
        assert turns["imu_imu"].as_matrix() == pytest.approx(mirror @ to_ego[:3, :3] @ mirror)
        imu = read["/imu/imu/data"]
        assert (imu[3].header.stamp.nanosec, imu[3].angular_velocity.z) == (150_000_000, 0.25)
        assert np.frombuffer(bytes(read["/radar/n2nose/points"][1].data), "f4") == pytest.approx(
            (0, -10, 0, -3), abs=1e-5
        )
        assert np.frombuffer(bytes(read["/lidar/top/points"][0].data), "f4")[:3] == pytest.approx((9.5, -2.8, -2))
        assert counts["/gnss/gps/fix"] == len(imu)
        assert (pixels.decode(read["/depth/far/image/compressedDepth"][0]) == 12_340).all()
        assert "depth_far_optical" in turns


def test_an_export_keeps_label_pictures_and_gives_no_depth_beyond_the_range(tmp_path):
    lens = {"x": 0.0, "y": 0.0, "z": 2.0, "width": 32, "height": 16, "fov_deg": 90.0}
    near = DepthCamera(name="near", bits=8, range_m=51.0, **lens)
    cameras = near, DepthCamera(name="far", **lens), SemanticCamera(name="a", **lens), InstanceCamera(name="b", **lens)
    route = surround.write_route(tmp_path / "route", Rig(rate_hz=2, sensors=cameras), 1)
    stored = {"near": np.uint8([254, 255]), "far": np.uint16([6553, 6554]), "a": np.uint8([14, 1])}
    stored = {name: np.tile(pair, (16, 16)) for name, pair in stored.items()} | {"b": np.ones((16, 32, 3), np.uint8)}
    for path in route.glob("*/*.png"):
        cv2.imwrite(str(path), stored[path.parent.name])
    routewarden.export(route, tmp_path / "a.mcap")
    with (tmp_path / "a.mcap").open("rb") as file:
        messages = make_reader(file, decoder_factories=[DecoderFactory()]).iter_decoded_messages()
        found = {on.topic.split("/")[2]: pixels.decode(each) for _, on, _, each in messages if "/image/" in on.topic}
    assert (found["near"][0, :2].tolist(), found["far"][0, :2].tolist()) == ([50_800, 0], [65_530, 0])
    assert all(np.array_equal(found[name], stored[name]) for name in "ab")
    routewarden.clean(tmp_path / "a.mcap", tmp_path / "clean", jobs=1)
    assert "V_LOWLUX" not in (tmp_path / "clean/report.json").read_text()  # low class numbers are no darkness
