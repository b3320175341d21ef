import itertools
import struct

import cv2
import numpy as np
import pytest

from simulator.errors import RefusedError
from simulator.geometry import rotation
from simulator.sensors import SENSORS, Moment
from simulator.settings import StandinSettings
from simulator.weather import Weather
from simulator.wire import GREEN, RED, Label

WIDTH, HEIGHT, FOCAL = 1024, 512, 512 / np.tan(np.radians(55))
CAMERA = {"image_size_x": WIDTH, "image_size_y": HEIGHT, "fov": 110}
LIDAR = {"channels": 64, "range": 85, "points_per_second": 600000}
MOUNT = (-1.5, 0, 2, 0, 0, 0)


def mount(stage, car, name, pose=MOUNT, photo=False, **attributes):
    actor = stage.put(pose, f"sensor.{name}", car.id, **attributes)
    return SENSORS[actor.type_id](actor, stage, StandinSettings(photo=photo))


def read(sensor):
    (reading,) = sensor.read(Moment(sensor.world, 0.05), sensor.world.pose(sensor.actor))
    return b"".join(reading())


def picture(stage, car, kind="rgb", pose=MOUNT, **options):
    data = read(mount(stage, car, f"camera.{kind}", pose, **CAMERA, **options))
    return np.frombuffer(data[12:], np.uint8).reshape(HEIGHT, WIDTH, 4)


def metres(depth):
    return depth[..., :3] @ np.array([65536, 256, 1]) / (2**24 - 1) * 1000


def sweep(lidar):
    return np.frombuffer(read(lidar)[8 + 4 * LIDAR["channels"] :], np.float32).reshape(-1, 4)[:, :3]


def pixels(points, pose):
    """Row, column and depth of world points."""
    forward, right, up = ((np.atleast_2d(points) - pose[:3]) @ rotation(pose)).T
    return (HEIGHT / 2 - FOCAL * up / forward).astype(int), (WIDTH / 2 + FOCAL * right / forward).astype(int), forward


@pytest.fixture
def ego(stage):
    stage.put((150, -104.75, 0, 0, 10, 0), color="200,0,0")
    stage.put((147, -111, 0.93, 0, 0, 0), "walker.pedestrian.0001")
    return stage.put((140, -108.25, 0, 0, 0, 0))


@pytest.mark.parametrize("pose", [MOUNT, (-1.5, 1.2, 2, -6, 18, 9)])
def test_the_three_cameras_show_things_where_they_are(stage, ego, pose):
    colour, labels = picture(stage, ego, pose=pose), picture(stage, ego, "semantic_segmentation", pose)[..., 2]
    depth = metres(picture(stage, ego, "depth", pose))
    eye = np.add(pose, (140, -108.25, 0, 0, 0, 0))
    for point, label in {
        (147.61, -105.17, 0.45): Label.CAR,
        (146.82, -111, 1.2): Label.PEDESTRIAN,
        (152, -108.25, 0): Label.ROAD,
        (149, -110, 0): Label.ROAD_LINE,
        (144, -101, 0): Label.SIDEWALK,
    }.items():
        row, column, distance = pixels(point, eye)
        assert labels[row, column] == label
        assert depth[row, column] == pytest.approx(distance, rel=0.03)
        if label == Label.CAR:
            assert colour[row, column][0, 2] > 100 > 30 > colour[row, column][0, 0]
    assert {Label.BUILDING, Label.VEGETATION, Label.POLE, Label.SKY} <= set(np.unique(labels))
    assert (depth[labels == Label.SKY] > 999).all()
    assert (colour[..., 3] == 255).all()


@pytest.mark.parametrize("town", ["Town90", "Town04"], indirect=True)
def test_lidar_points_lie_on_what_the_depth_camera_sees(stage):
    """In Town04, from the steepest place."""
    lane = max(stage.town.roads.driving, key=lambda lane: (lane.z[-1] - lane.z[0], lane.along[-1]))
    i = len(lane.z) // 2
    car = stage.put((lane.centre[i].real, lane.centre[i].imag, lane.z[i], 0, np.angle(lane.forward[i], True), 0))
    stage.run(0.2)
    pose = (0, 0, 2.5, 0, 0, 0)
    depth, lidar = metres(picture(stage, car, "depth", pose)), mount(stage, car, "lidar.ray_cast", pose, **LIDAR)
    points = np.vstack([sweep(lidar), sweep(lidar)])
    row, column, distance = pixels(points[points[:, 0] > 1], np.zeros(6))
    seen = (row >= 0) & (row < HEIGHT) & (column >= 0) & (column < WIDTH)
    assert seen.sum() > 5000
    assert np.mean(np.abs(depth[row[seen], column[seen]] / distance[seen] - 1) < 0.06) > 0.85


def test_a_tick_gives_half_a_sweep_and_points_lie_on_a_vehicle(stage, ego):
    lidar = mount(stage, ego, "lidar.ray_cast", (0, 0, 2.5, 0, -90, 0), **LIDAR)
    first, second = sweep(lidar), sweep(lidar)
    assert (first[:, 1] < 0.01).all()
    assert (second[:, 1] > -0.01).all()
    assert 25_000 < len(first) + len(second) < 36_000
    pose = stage.pose(lidar.actor)
    local = (second @ rotation(pose).T + pose[:3] - (150, -104.75, 0)) @ rotation((0, 0, 0, 0, 10, 0))
    near = local[(np.abs(local[:, :2]) < (3, 1.4)).all(axis=1) & (local[:, 2] > 0.05)]
    assert len(near) > 150
    assert (np.abs(near - (0, 0, 0.745)) <= (2.446, 0.918, 0.745)).all()


def test_the_lidar_header_counts_its_points(stage, ego):
    data = read(mount(stage, ego, "lidar.ray_cast"))
    _, channels, *counts = struct.unpack_from("<fI32I", data)
    assert (channels, len(data)) == (32, 136 + 16 * sum(counts))


def test_weather_and_night_change_the_picture_but_leave_a_street(stage, ego):
    greys = []
    for weather in Weather(), Weather(sun_altitude_angle=-40), Weather(fog_density=100, precipitation=100):
        stage.weather = weather
        greys.append(cv2.cvtColor(picture(stage, ego), cv2.COLOR_BGRA2GRAY))
    day, night, fog = greys
    assert night.mean() < day.mean() / 2
    assert fog[200:270].std() < day[200:270].std()
    assert min(grey.std() for grey in greys) > 8


def test_a_light_shows_its_state(stage):
    car, counts = stage.put((228, -104.75, 0, 0, 0, 0)), {}
    for phase in RED, GREEN:
        stage.signals.phases[:] = phase
        head = picture(stage, car)[picture(stage, car, "semantic_segmentation")[..., 2] == Label.TRAFFIC_LIGHT]
        counts[phase] = (head[:, 2] > 200).sum(), (head[:, 1] > 200).sum()
    assert counts[RED][0] > 20 > counts[RED][1]
    assert counts[GREEN][1] > 20 > counts[GREEN][0]


def test_photo_pictures_compress_like_a_real_frame(stage, ego):
    plain, photo = (picture(stage, ego, photo=photo) for photo in (False, True))
    assert 150_000 < len(cv2.imencode(".jpg", photo[..., :3], [cv2.IMWRITE_JPEG_QUALITY, 95])[1]) < 260_000
    assert np.abs(cv2.blur(photo, (31, 31)).astype(int) - cv2.blur(plain, (31, 31))).mean() < 6


@pytest.mark.parametrize(("period", "gaps"), [(0, {1}), (0.25, {5}), (0.125, {2, 3})])
def test_sensor_tick(stage, ego, period, gaps):
    sensor = mount(stage, ego, "other.gnss", sensor_tick=period)
    due = [tick for tick in range(200) if sensor.is_due(0.05)]
    assert {b - a for a, b in itertools.pairwise(due)} == gaps


def test_an_absurd_camera_is_refused(stage, ego):
    with pytest.raises(RefusedError, match="image_size_x is 1000000"):
        mount(stage, ego, "camera.rgb", image_size_x=1_000_000)
