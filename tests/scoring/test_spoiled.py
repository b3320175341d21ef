"""What a real server can spoil without a file being damaged, and the look-alikes that are sound."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.damage import label_stop_sign
from support.gate import verdict_of
from support.synthetic import laz, read_json, sweep, write_json, write_route

from routestore.frames.labels import BoxLabel
from routestore.frames.presets import ROOF_LIDAR
from scoring import clouds, smoke
from scoring.settings import ScoringSettings

FRAMES = 30
CAR = (9, 3, 0), (2, 1, 0.8), 0.1  # the one in the synthetic route's boxes
WALL = (5, 1.7, 0), (0.2, 3, 2), 0.3


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_route(tmp_path_factory.mktemp("spoiled") / "Town01_Rep0_0", FRAMES, ours=False)


@pytest.fixture
def route(original, tmp_path):
    return shutil.copytree(original, tmp_path / original.name)


def kinds(route):
    return [finding.kind for finding in verdict_of(route, ScoringSettings()).findings]


def add_lidar(route, points):
    (route / "lidar").mkdir()
    for index in range(FRAMES):
        (route / f"lidar/{index:04}.laz").write_bytes(laz(np.roll(points, index, axis=0)))


def edit_all(route, stream, change):
    for path in (route / stream).iterdir():
        write_json(path, change(read_json(path)))


SEEN = sweep([CAR])
CLOUDS = {
    "sound": (SEEN, []),
    "car behind a wall": (sweep([CAR, WALL]), []),
    "rear half of the sweep only": (SEEN[SEEN[:, 0] < 0], []),
    "longer range": (np.r_[SEEN, [[180, 0, 5]]], []),
    "moved origin": (np.add(SEEN, (4000, 2000, 0)), ["misplaced_lidar"]),
    "in range, but elsewhere": (np.add(SEEN, (0, 25, 0)), ["misplaced_lidar"]),
    "at the map's altitude": (np.add(SEEN, (0, 0, -370)), ["misplaced_lidar"]),
    "half of it elsewhere": (np.r_[SEEN, np.add(SEEN[::2], (2000, 0, 0))], ["misplaced_lidar"]),
    "mirrored": (SEEN * (1, -1, 1), ["lidar_misses_vehicles"]),
    "in the sensor's frame": (np.add(SEEN, (0, 0, -2.5)), ["lidar_misses_vehicles"]),
    "car left out": (sweep(), ["lidar_misses_vehicles"]),
}


@pytest.mark.parametrize("name", CLOUDS)
def test_clouds_must_lie_around_the_car_and_on_its_neighbours(route, name):
    points, expected = CLOUDS[name]
    add_lidar(route, points)
    assert kinds(route) == expected
    if expected:
        assert [finding.kind for finding in smoke.check(route)] == expected


def test_our_own_lidar_has_a_known_range(tmp_path):
    route = write_route(tmp_path / "Town01_Rep0_0", FRAMES)
    add_lidar(route, CLOUDS["longer range"][0])
    assert kinds(route) == ["misplaced_lidar"]


@pytest.mark.parametrize(("num_points", "expected"), [(0, ["lidar_misses_vehicles"]), (-1, []), (80, [])])
def test_num_points_must_not_hide_a_vehicle_that_the_cloud_shows(route, num_points, expected):
    add_lidar(route, SEEN)
    edit_all(route, "boxes", lambda boxes: [box | {"num_points": num_points} for box in boxes])
    assert kinds(route) == expected


def test_one_vehicle_that_is_never_hit_is_found_among_others(route):
    add_lidar(route, SEEN)
    edit_all(route, "boxes", lambda boxes: [*boxes, boxes[1] | {"id": 7, "position": [-8, 0, 0]}])
    assert "vehicle 7 is near" in verdict_of(route, ScoringSettings()).message


_places = st.tuples(st.floats(-19, 19), st.floats(-19, 19), st.just(0.0)).filter(lambda at: np.hypot(*at[:2]) > 6)
_vehicles = st.tuples(_places, st.sampled_from([(1.8, 0.75, 0.7), (2.4, 1, 0.75), (5.1, 2, 2.1)]), st.floats(-3, 3))


@given(vehicles=st.lists(_vehicles, min_size=1, max_size=6), walls=st.lists(_places, max_size=4))
@settings(max_examples=40)
def test_no_true_scene_is_taken_for_a_spoiled_one(vehicles, walls):
    cloud = sweep([*vehicles, *((at, (3, 0.2, 1.5), at[0]) for at in walls)]).T.astype(np.float32)
    boxes = [
        BoxLabel(kind="car", id=number, position=position, extent=extent, yaw=yaw)
        for number, (position, extent, yaw) in enumerate(vehicles)
    ]
    sightings = clouds.LidarHitCheck()
    for index in range(10):
        sightings.add(str(index), list(filter(clouds.is_near_vehicle, boxes)), cloud)
    assert (clouds.misplacement(cloud, ROOF_LIDAR), list(sightings.faults())) == (None, [])


@pytest.mark.parametrize(
    ("kind", "type_id", "extent", "is_sound"),
    [
        ("car", "vehicle.mitsubishi.fusorosa", (5.14, 1.97, 2.13), True),
        ("car", "vehicle.diamondback.century", (0.82, 0.18, 0.56), True),
        ("walker", "walker.pedestrian.0009", (0.19, 0.19, 0.55), True),
        ("static", "static.prop.dirtdebris01", (0.93, 0.75, 0.0), True),
        ("static", "static.prop.mesh", (0, 0, 0), True),
        ("stop_sign", None, (0.01, 1.6, 1.0), True),
        ("landmark", None, (0, 0, 0), True),
        ("traffic_light_vqa", None, (0, 0, 0), True),
        ("car", "vehicle.audi.tt", (0, 0, 0), False),
        ("car", "vehicle.bh.crossbike", (0.75, 0.0, 0.8), False),
        ("car", "vehicle.yamaha.yzf", (1.1, 0.43, 250), False),
        ("car", "vehicle.audi.tt", (209, 100, 69), False),
        ("ego_car", None, (0, 0, 0), False),
        ("walker", None, (0.19, 0.19, 0), False),
        ("static", "static.prop.barrel", (0, 0, 0), False),
    ],
)
def test_box_sizes(route, kind, type_id, extent, is_sound):
    box = {"class": kind, "type_id": type_id, "extent": extent, "position": [30, 20, 0], "yaw": 0}
    write_json(route / "boxes/0012.json.gz", [box | {"speed": 0, "brake": 0, "affects_ego": False}])
    assert kinds(route) == ([] if is_sound else ["impossible_box"])


@pytest.mark.parametrize(
    ("sign", "junction", "is_run"),
    [
        ({"z": 1}, False, True),
        ({"z": -4.5}, False, True),
        ({"z": -4.5, "aside_m": 1.75}, False, True),
        ({"z": -4.5, "id": None}, False, True),
        ({"z": -40}, True, True),
        ({"z": 1, "aside_m": 1.75, "affects_ego": True}, False, True),
        ({"z": 1, "aside_m": 1.75}, False, False),
        ({"z": -4.5, "aside_m": -3.5}, True, False),
        ({"z": -6}, False, False),
        ({"z": 7}, False, False),
    ],
    ids=str,
)
def test_another_tools_route_shows_a_run_stop_sign_in_its_boxes(route, sign, junction, is_run):
    edit_all(route, "measurements", lambda frame: frame | {"junction": junction})
    label_stop_sign(route, 18, **sign)
    verdict = verdict_of(route, ScoringSettings())
    assert (verdict.outcome, verdict.reason) == (("rejected", "stop_infraction") if is_run else ("accepted", ""))


@pytest.mark.parametrize(("frame", "reason"), [(15, ""), (18, ""), (30, "stop_infraction"), (39, "")])
def test_a_stop_counts_only_at_the_sign_and_a_route_may_end_before_one(tmp_path, frame, reason):
    route = write_route(tmp_path / "Town01_Rep0_0", 40, ours=False, wait_frames=1)
    label_stop_sign(route, frame, z=-4.5)
    assert verdict_of(route, ScoringSettings()).reason == reason
