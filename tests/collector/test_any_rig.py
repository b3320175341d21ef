"""Each preset and seeded random rigs, through the real client.

The geometry is worked out from the files and the stored calibration alone, with CARLA's own matrices.
"""

import gzip
import json
import math
import subprocess
import sys
from pathlib import Path

import carla
import cv2
import laspy
import msgspec
import numpy as np
import pytest
from support.rig_files import CAMERAS, random_rig
from support.standin import standin

from routestore.frames import decoding, presets, projection
from routestore.frames.rig import Rig

SEEDS = range(5)
RIGS = [*presets.PRESETS, *(f"random-{seed}" for seed in SEEDS)]
TICK_S, PROP_TAG, EARTH_RADIUS_M = 0.05, 21, 6_378_137


def record(folder, rigs, **server):
    settings = []
    for name in rigs:
        settings.append(name if name in presets.PRESETS else str(folder / f"{name}.toml"))
        if name not in presets.PRESETS:
            Path(settings[-1]).write_text(random_rig(int(name.partition("-")[2])))
    with standin(**server) as port:
        command = [sys.executable, Path(__file__).with_name("any_rig_drive.py"), str(port), folder, *settings]
        subprocess.run(command, timeout=300, check=True)
    return {name: LastFrame(folder / str(number)) for number, name in enumerate(rigs)}


def apply(matrix, points):
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def mount_of(sensor):
    location = carla.Location(sensor["x"], sensor["y"], sensor["z"])
    return np.array(
        carla.Transform(location, carla.Rotation(sensor["pitch"], sensor["yaw"], sensor["roll"])).get_matrix()
    )


class LastFrame:
    def __init__(self, folder):
        facts = json.loads((folder / "rig.json").read_text())
        self.folder, self.rig, self.tick = folder, facts["rig"], facts["saved"][-1]
        self.stem = f"{len(facts['saved']) - 1:04}"
        self.poses = {int(tick): np.array(pose) for tick, pose in facts["poses"].items()}
        self.boxes = [box for box in self.json("boxes") if "centre" in box]
        self.props = [box for box in self.boxes if box["class"] == "static"]

    def sensors(self, *kinds):
        return [sensor for sensor in self.rig["sensors"] if sensor["type"] in kinds]

    def path(self, name):
        return next((self.folder / name).glob(f"{self.stem}.*"))

    def json(self, name):
        return json.loads(gzip.decompress(self.path(name).read_bytes()))

    def picture(self, camera):
        return cv2.imread(str(self.path(camera["name"])), cv2.IMREAD_UNCHANGED)

    def depth_m(self, camera):
        return self.picture(camera) * (camera["range"] / (2 ** camera["bits"] - 1))

    def shows_prop(self, camera):
        picture = self.picture(camera).astype(int)
        if camera["type"] == "rgb":
            blue, green, red = picture.transpose(2, 0, 1)
            return (red > 1.4 * green) & (green > 1.3 * blue)
        return (picture if camera["type"] == "semantics" else picture[..., 2]) == PROP_TAG

    def world_position(self, sensor, tick):
        return (self.poses[tick] @ mount_of(sensor))[:3, 3]


def in_box_frame(points, box):
    cos, sin = math.cos(box["yaw"]), math.sin(box["yaw"])
    return (points - box["centre"]) @ np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def inside(points, box, margin_m):
    return (np.abs(in_box_frame(points, box)) < np.add(box["extent"], margin_m)).all(axis=1)


def first_box(boxes, eye, ends):
    """Along the lines from `eye` through `ends`: the first box or -1, and how many lengths of the line away it is."""
    entries = []
    for box in boxes:
        start = in_box_frame(eye, box)
        step = in_box_frame(ends, box) - start + 1e-12
        low, high = np.sort([(-np.array(box["extent"]) - start) / step, (box["extent"] - start) / step], axis=0)
        entries.append(np.where((low.max(axis=1) < high.min(axis=1)) & (high.min(axis=1) > 0), low.max(axis=1), np.inf))
    return np.where(np.isfinite(np.min(entries, axis=0)), np.argmin(entries, axis=0), -1), np.min(entries, axis=0)


def project(camera, points):
    """Column, row and depth."""
    forward, right, up = apply(np.linalg.inv(mount_of(camera)), points).T
    column, row, depth = np.array(camera["intrinsics"]) @ [right, -up, forward]
    return column / depth, row / depth, depth


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    return record(tmp_path_factory.mktemp("rigs"), RIGS)


@pytest.fixture(params=RIGS)
def frame(frames, request):
    return frames[request.param]


def test_boxes_cover_their_pixels_in_every_camera(frame):
    is_prop = np.array([box["class"] == "static" for box in frame.boxes] + [False])
    for camera in frame.sensors(*CAMERAS):
        rows, columns = np.random.default_rng(0).integers((camera["height"], camera["width"]), size=(4000, 2)).T
        right, down, forward = np.linalg.inv(camera["intrinsics"]) @ [columns + 0.5, rows + 0.5, np.ones(len(rows))]
        mount = mount_of(camera)
        box, depth_m = first_box(frame.boxes, mount[:3, 3], apply(mount, np.array([forward, right, -down]).T))
        expected, judged = is_prop[box], is_prop[box] | (box < 0)  # a car does not fill its box
        assert expected.sum() > 50, camera
        if camera["type"] == "depth":
            error_m = np.abs(frame.depth_m(camera)[rows, columns] - depth_m)[expected]
            assert (error_m < 0.2).mean() > 0.95, camera
            continue
        shown = frame.shows_prop(camera)[rows, columns] & judged
        assert (shown & expected).sum() / (shown | expected).sum() > 0.88, camera
        within_a_pixel = cv2.dilate(frame.shows_prop(camera).astype(np.uint8), np.ones((3, 3)))[rows, columns]
        assert within_a_pixel[expected].mean() > 0.98, camera
        if camera["type"] == "instances":
            ids = decoding.instances(frame.path(camera["name"]).read_bytes()).ids[rows, columns]
            large = [number for number in set(box[expected]) if (box == number).sum() > 20]
            assert len({np.bincount(ids[box == number]).argmax() for number in large}) == len(large)


def test_lidar_points_lie_on_the_boxes_and_on_their_pixels_in_every_camera(frame):
    on_props = []
    for lidar in frame.sensors("lidar"):
        points = laspy.read(frame.path(lidar["name"])).xyz
        points = points[points[:, 2] > 0.1]
        on_prop = np.any([inside(points, box, 0.04) for box in frame.props], axis=0)
        on_car = np.any([inside(points, box, 1.2) for box in frame.boxes if box not in frame.props], axis=0)
        assert on_prop.sum() > 100, lidar
        assert (on_prop | on_car).all(), lidar
        on_props.append(points[on_prop])
    if not on_props:
        return
    points = np.concatenate(on_props)
    assert sum(box["num_points"] for box in frame.props) == pytest.approx(len(points), rel=0.05)
    for camera in frame.sensors(*CAMERAS):
        column, row, depth_m = project(camera, points)
        box, share = first_box(frame.boxes, mount_of(camera)[:3, 3], points)
        shown = (depth_m > 0) & (column >= 0) & (column < camera["width"]) & (row >= 0) & (row < camera["height"])
        shown &= (box >= 0) & (share > 0.99)
        at = row[shown].astype(int), column[shown].astype(int)
        assert shown.sum() > 20, camera
        if camera["type"] == "depth":
            assert (np.abs(frame.depth_m(camera)[at] - depth_m[shown]) < 0.25).mean() > 0.9, camera
        else:
            assert frame.shows_prop(camera)[at].mean() > 0.95, camera


def test_our_own_projection_agrees(frame):
    points = np.array([box["centre"] for box in frame.props])
    for stored, camera in zip(frame.sensors(*CAMERAS), msgspec.convert(frame.rig, Rig).cameras, strict=True):
        expected = np.array(project(stored, points))
        ahead = expected[2] > 1
        assert projection.project(camera, points.T)[:, ahead] == pytest.approx(expected[:, ahead], abs=0.05)


def test_each_point_has_its_ring_and_intensity(frame):
    for lidar in frame.sensors("lidar"):
        cloud = laspy.read(frame.path(lidar["name"]))
        if lidar["xyz_only"]:
            assert not np.any([cloud.intensity, cloud.user_data, cloud.point_source_id])
            continue
        assert set(cloud.point_source_id) == set(range(20 // lidar["rotation_hz"]))
        for age in set(cloud.point_source_id):
            part = cloud.point_source_id == age
            to_sensor = np.linalg.inv(frame.poses[frame.tick - int(age)] @ mount_of(lidar)) @ frame.poses[frame.tick]
            local = apply(to_sensor, cloud.xyz[part])
            range_m = np.linalg.norm(local, axis=1)
            beams_deg = np.linspace(lidar["upper_fov"], lidar["lower_fov"], lidar["channels"])[cloud.user_data[part]]
            assert np.abs(local[:, 2] - range_m * np.sin(np.radians(beams_deg))).max() < 0.03
            assert cloud.intensity[part] / 65535 == pytest.approx(np.exp(-0.004 * range_m), abs=1e-3)


def test_radar_detections_lie_on_things_and_have_their_radial_velocities(frame):
    to_world = frame.poses[frame.tick]
    for radar in frame.sensors("radar"):
        detections = np.load(frame.path(radar["name"]))
        stored = msgspec.convert(frame.rig, Rig).sensor(radar["name"])
        points = projection.radar_points(stored, detections).T
        here, before = (frame.world_position(radar, frame.tick - age) for age in (0, 1))
        directions = (apply(to_world, points) - here) / detections[:, 3:]
        on = np.array([inside(points, box, 0.03) for box in frame.boxes])
        assert len(points) > 10, radar
        assert (on.any(axis=0) | (np.abs(points[:, 2]) < 0.03)).all(), radar
        for box, mine in [*zip(frame.boxes, on & (points[:, 2] > 0.03), strict=True), ({}, ~on.any(axis=0))]:
            relative = np.subtract(box.get("velocity", 0), (here - before) / TICK_S)
            assert detections[mine, 0] == pytest.approx(directions[mine] @ relative, abs=0.05), radar


def test_several_of_those_radars_do_see_the_moving_car(frames):
    seen = 0
    for frame in frames.values():
        car = next(box for box in frame.boxes if box["class"] == "car")
        assert np.linalg.norm(car["velocity"]) > 5
        for radar in msgspec.convert(frame.rig, Rig).radars:
            seen += inside(projection.radar_points(radar, np.load(frame.path(radar.name))).T, car, 0.03).any()
    assert seen >= 4


def test_the_imu_agrees_with_the_poses_on_every_tick(frame):
    for imu in frame.sensors("imu"):
        readings = frame.json(imu["name"])
        assert len(readings) == 20 // frame.rig["rate_hz"]
        for tick, reading in zip(range(frame.tick, 0, -1), reversed(readings), strict=False):
            axes = (frame.poses[tick] @ mount_of(imu))[:3, :3]
            now, before, earlier = (frame.world_position(imu, tick - age) for age in range(3))
            felt = (now - 2 * before + earlier) / TICK_S**2 + (0, 0, 9.81)
            yaw, yaw_before = (math.atan2(*frame.poses[tick - age][1::-1, 0]) for age in (0, 1))
            assert np.hypot(*felt[:2]) > 1
            assert yaw - yaw_before > 0.01
            assert axes @ reading["accelerometer"] == pytest.approx(felt, abs=0.15)
            assert axes @ reading["gyroscope"] == pytest.approx([0, 0, (yaw - yaw_before) / TICK_S], abs=0.01)
            ahead = math.atan2(axes[1, 0], axes[0, 0])
            assert math.remainder(reading["compass"] - ahead - math.pi / 2, math.tau) == pytest.approx(0, abs=1e-3)


def test_the_gnss_follows_its_antenna_with_the_sign_of_the_release(frame):
    north = 1 if hasattr(carla.TrafficManager, "keep_slow_lane_rule_percentage") else -1  # that came with 0.9.16
    for gnss in frame.sensors("gnss"):
        fixes = frame.json(gnss["name"])
        assert len(fixes) == 20 // frame.rig["rate_hz"]
        if len(fixes) > 1:
            moved = frame.world_position(gnss, frame.tick) - frame.world_position(gnss, frame.tick + 1 - len(fixes))
            latitude, longitude = (math.radians(fixes[-1][key] - fixes[0][key]) for key in ("latitude", "longitude"))
            east = longitude * math.cos(math.radians(fixes[0]["latitude"]))
            assert EARTH_RADIUS_M * np.array([east, north * latitude]) == pytest.approx(moved[:2], rel=0.02)


def test_each_box_says_how_much_of_it_the_cameras_show(frame):
    cameras = [camera for camera in frame.sensors(*CAMERAS) if not camera["twin_of"]]
    spots = np.random.default_rng(0).uniform(-1, 1, (150, 3))
    for number, box in enumerate(frame.boxes[1:]):
        cos, sin = math.cos(box["yaw"]), math.sin(box["yaw"])
        points = spots * box["extent"] @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) + box["centre"]
        seen = np.zeros(len(points), bool)
        for camera in cameras:
            column, row, depth_m = project(camera, points)
            shown = (depth_m > 0) & (column >= 0) & (column < camera["width"]) & (row >= 0) & (row < camera["height"])
            if shown.any():
                seen |= shown & (first_box(frame.boxes[1:], mount_of(camera)[:3, 3], points)[0] == number)
        assert box["visibility"] == pytest.approx(seen.mean(), abs=0.25), box
    barrel = next(box for box in frame.props if box["type_id"] == "static.prop.barrel")
    assert barrel["visibility"] == 0
    assert max(box["visibility"] for box in frame.props) == 1


@pytest.mark.slow
@pytest.mark.parametrize("faults", [["late-number:ms=30"], ["late:by=12"]])
def test_at_every_rate_a_late_picture_is_still_that_of_its_own_tick(tmp_path, frames, faults):
    rigs = ["random-0", "random-3", "random-4"]
    for name, late in record(tmp_path, rigs, faults=faults, reported_version="0.9.15").items():
        for camera in late.sensors("depth"):
            assert np.array_equal(late.picture(camera), frames[name].picture(camera))
