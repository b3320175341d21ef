"""The rig through the real client. The geometry here is worked out from the files alone, as a loader would."""

import gzip
import itertools
import json
import math
import subprocess
import sys
from pathlib import Path

import cv2
import laspy
import numpy as np
import pytest
from support.runs import SHORT, routewarden, sets
from support.standin import standin

from routestore import previews
from routestore.frames import folders
from routestore.frames.presets import GARAGE
from routestore.previews import PREVIEWS_FILE
from scoring import checks

ROAD, ROAD_LINE, CAR, PEDESTRIAN = 1, 24, 14, 12
FOCAL = 512 / math.tan(math.radians(55))
TWINS = ("", "_augmented")


def record(out, faults=(), **options):
    with standin(faults=faults) as port:
        command = [sys.executable, Path(__file__).with_name("rig_drive.py"), str(port), out, json.dumps(options)]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=180, check=True)
    return json.loads(done.stdout.splitlines()[-1])


class Frame:
    def __init__(self, folder, number):
        self.folder, self.stem = folder, f"{number:04}"
        self.labels, self.boxes = (
            json.loads(gzip.decompress((folder / f"{stream}/{self.stem}.json.gz").read_bytes()))
            for stream in ("measurements", "boxes")
        )

    def picture(self, stream):
        return cv2.imread(str(next((self.folder / stream).glob(f"{self.stem}.*"))), cv2.IMREAD_UNCHANGED)

    def cloud(self):
        return laspy.read(self.folder / f"lidar/{self.stem}.laz").xyz

    def box(self, actor):
        return next(box for box in self.boxes if box["id"] == actor)

    def shift(self, twin):
        return (self.labels["augmentation_translation"], self.labels["augmentation_rotation"]) if twin else (0, 0)


def turned(points, radians):
    cos, sin = math.cos(radians), math.sin(radians)
    return np.asarray(points, float) @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])


def shifted(points, shift):
    """How both loaders move a label into the frame of the second camera."""
    return turned(np.asarray(points) - (0, shift[0], 0), -math.radians(shift[1]))


def project(points, shift):
    """Column, row and depth."""
    x, y, z = shifted(np.asarray(points) - (-1.5, 0, 2), shift).T
    return (512 + FOCAL * y / x).astype(int), (256 - FOCAL * z / x).astype(int), x


def on_box(cloud, box, margin=0.06):
    local = turned(cloud - box["position"], -box["yaw"]) - (0, 0, box["extent"][2] * (box["class"] == "car"))
    return cloud[(np.abs(local) < np.add(box["extent"], margin)).all(axis=1) & (cloud[:, 2] > 0.05)]


@pytest.fixture(scope="module")
def garage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("route")
    facts = record(folder, sensors="garage")
    assert "error" not in facts
    return facts, [Frame(folder, number) for number in range(facts["frames"])]


def test_every_picture_and_cloud_has_a_preview_that_agrees_with_its_file(garage, monkeypatch):
    folder = garage[1][0].folder
    monkeypatch.setattr(previews, "DECODE_EVERY", 1)
    compared = []
    for kind in previews.AnyPreview.__args__:
        monkeypatch.setattr(kind, "agrees_with", lambda *pair, real=kind.agrees_with: compared.append(real(*pair)))
    with (folder / PREVIEWS_FILE).open("rb") as file:
        checks.DecodedFrames(folder, folders.list_streams(folder), 6, GARAGE, previews.PreviewReader(file))
    assert compared == [True] * 6 * 9


def test_every_stream_holds_every_frame_in_the_loaders_formats(garage):
    facts, frames = garage
    assert (facts["frames"], facts["sensors_left"]) == (6, 0)
    shapes = {"rgb": (512, 1024, 3), "semantics": (512, 1024), "depth": (512, 1024), "bev_semantics": (256, 256)}
    streams = {"measurements", "boxes", "lidar", *(kind + twin for kind in shapes for twin in TWINS)}
    assert {path.name for path in frames[0].folder.iterdir()} == {*streams, PREVIEWS_FILE}
    for stream in streams:
        assert sorted(path.name[:4] for path in (frames[0].folder / stream).iterdir()) == [f.stem for f in frames]
    for (kind, shape), twin in itertools.product(shapes.items(), TWINS):
        picture = frames[0].picture(kind + twin)
        assert (picture.shape, picture.dtype) == (shape, np.uint8)
    header = laspy.read(frames[0].folder / "lidar/0000.laz").header
    assert (header.point_format.id, list(header.scales), header.are_points_compressed) == (0, [0.01] * 3, True)
    assert np.allclose([header.mins, header.maxs], [frames[0].cloud().min(axis=0), frames[0].cloud().max(axis=0)])


def route_share_on_road(frame, twin, shift):
    """Of the points beyond the bonnet, those that have road under them and under both wheels."""
    columns, rows, _ = project([(x, y + side, 0) for x, y in frame.labels["route"][8:] for side in (-1, 0, 1)], shift)
    tags = frame.picture("semantics" + twin)[rows, columns].reshape(-1, 3)
    return np.isin(tags, (ROAD, ROAD_LINE)).all(axis=1).mean()


@pytest.mark.parametrize("twin", TWINS)
def test_the_route_label_lies_on_the_road_in_both_cameras(garage, twin):
    for frame in garage[1]:
        assert route_share_on_road(frame, twin, frame.shift(twin)) == 1


@pytest.mark.parametrize("signs", [(-1, 1), (1, -1), (-1, -1)])
def test_with_a_sign_of_the_shift_flipped_the_route_leaves_the_road(garage, signs):
    frame = garage[1][0]
    assert frame.shift("_augmented") == (1, 5)
    assert route_share_on_road(frame, "_augmented", np.multiply(frame.shift("_augmented"), signs)) < 0.5


def test_a_published_routes_own_label_lies_on_the_road_in_both_cameras(tmp_path):
    settings = SHORT | {"collector.sensors": "garage", "traffic.vehicles": 0, "plan.length_m": 60}
    done = routewarden("run", tmp_path / "out", "--count", 1, *sets(settings))
    assert done.returncode == 0, done.stderr
    [route] = tmp_path.glob("out/data/simlingo/*/*/*/*")
    for twin in TWINS:
        tags = []
        for frame in (Frame(route, number) for number in range(0, 24, 3)):
            points = [(x, y, 0) for x, y in frame.labels["route"][8:25] if x > abs(y)]
            columns, rows, depths = project(np.reshape(points, (-1, 3)), frame.shift(twin))
            inside = (columns >= 0) & (columns < 1024)
            pixels = rows[inside], columns[inside]
            unhidden = frame.picture("depth" + twin)[pixels] / 255 * 50 > 0.9 * depths[inside]
            tags += list(frame.picture("semantics" + twin)[pixels][unhidden])
        assert len(tags) > 30
        assert set(tags) <= {ROAD, ROAD_LINE}


@pytest.mark.parametrize("twin", TWINS)
def test_a_projected_box_covers_its_vehicle_tightly(garage, twin):
    facts, frames = garage
    for frame in frames:
        box = frame.box(facts["car"])
        corners = np.array(list(itertools.product((-1, 1), (-1, 1), (0, 2)))) * box["extent"]
        columns, rows, _ = project(turned(corners, box["yaw"]) + box["position"], frame.shift(twin))
        _, parts, stats, _ = cv2.connectedComponentsWithStats((frame.picture("semantics" + twin) == CAR).astype("u1"))
        part = parts[int(rows.mean()), int(columns.mean())]
        left, top, width, height, _ = stats[part]
        assert part
        drawn, labelled = (left, left + width, top, top + height), (min(columns), max(columns), min(rows), max(rows))
        assert np.abs(np.subtract(drawn, labelled)).max() <= 4


@pytest.mark.parametrize("twin", TWINS)
def test_the_colour_camera_looks_where_its_semantic_twin_does(garage, twin):
    frame = garage[1][-1]
    edges = cv2.dilate(cv2.Canny(frame.picture("rgb" + twin), 10, 20), np.ones((3, 3))) > 0
    same, other = (np.diff(frame.picture("semantics" + each)) != 0 for each in (twin, TWINS[not twin]))
    assert edges[:, 1:][same].mean() > 0.85
    assert edges[:, 1:][other].mean() < 0.6


@pytest.mark.parametrize("twin", TWINS)
def test_lidar_points_in_a_box_lie_on_that_vehicle_in_the_pictures(garage, twin):
    facts, frames = garage
    for frame in frames:
        box = frame.box(facts["car"])
        points = on_box(frame.cloud(), box)
        assert len(points) > 20
        assert box["num_points"] == pytest.approx(len(points), rel=0.1)
        columns, rows, depths = project(points, frame.shift(twin))
        assert (frame.picture("semantics" + twin)[rows, columns] == CAR).mean() > 0.8
        assert np.median(np.abs(frame.picture("depth" + twin)[rows, columns] / 255 * 50 - depths)) < 0.2


def test_both_half_sweeps_are_in_the_current_frame_of_a_moving_ego(garage):
    """The car falls in the older half on every other frame, where 0.4 m of travel would put points beside it."""
    facts, frames = garage
    for frame in frames:
        cloud, box = frame.cloud(), frame.box(facts["car"])
        sectors, _ = np.histogram(np.arctan2(cloud[:, 1], cloud[:, 0]), 12, (-math.pi, math.pi))
        assert sectors.min() > 0.5 * sectors.mean()
        points = on_box(cloud, box)
        assert len(on_box(cloud, box, margin=0.8)) == len(points)
        rear = turned(points - box["position"], -box["yaw"])[:, 0].min()
        assert rear == pytest.approx(-box["extent"][0], abs=0.06)
    travelled = np.diff([frame.box(facts["car"])["position"][0] for frame in frames])
    assert (travelled < -1.5).all()


@pytest.mark.parametrize("twin", TWINS)
def test_the_birds_eye_view_agrees_with_boxes_and_route(garage, twin):
    facts, frames = garage
    frame = frames[-1]

    def class_at(point):
        x, y, _ = shifted([point], frame.shift(twin))[0]
        return frame.picture("bev_semantics" + twin)[int(128 + 2 * y), int(128 + 2 * x)]

    assert [class_at(frame.box(facts[name])["position"]) for name in ("car", "walker", "light")] == [9, 10, 8]
    assert {class_at((x, y, 0)) for x, y in frame.labels["route"][:20]} == {1}
    assert class_at((5, 3.5, 0)) == 2
    assert {class_at((5, y, 0)) for y in (-1.5, -1.75, -2)} >= {4}


def test_boxes_carry_controls_lights_and_the_road(garage):
    facts, frames = garage
    frame = frames[0]
    ego, *_, info = frame.boxes
    assert (ego["class"], ego["position"], ego["speed"]) == ("ego_car", [0, 0, 0], pytest.approx(8, abs=0.5))
    car, walker, light = (frame.box(facts[name]) for name in ("car", "walker", "light"))
    assert (car["class"], car["brake"], car["yaw"]) == ("car", 0.75, pytest.approx(math.radians(20), abs=0.01))
    assert (walker["class"], walker["position"][1]) == ("walker", pytest.approx(3.5, abs=0.05))
    assert (light["state"], light["affects_ego"]) == ("Red", True)
    assert {box["id"] for box in frame.boxes if box.get("affects_ego")} == {facts["light"]}
    assert info["distance_to_junction"] == pytest.approx(light["position"][0], abs=1.6)
    lanes = info["ego_lane_number"], info["num_lanes_same_direction"], info["num_lanes_opposite_direction"]
    assert (info["traffic_light_state"], lanes, info["sidewalk_right"]) == ("Red", (1, 2, 2), True)
    assert (car["lane_relative_to_ego"], car["road_id"], car["traffic_light_state"]) == (-1, info["road_id"], "Red")
    assert light["pole"][0] > 30


def test_an_actor_is_labelled_exactly_while_it_exists(garage):
    facts, frames = garage
    assert [any(box["id"] == facts["van"] for box in frame.boxes) for frame in frames] == [0, 0, 1, 1, 0, 0]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("route")
    return folder, record(folder)


def test_the_default_set_has_two_cameras_and_no_lidar_count(plain):
    folder, facts = plain
    assert folders.list_streams(folder).keys() == {"rgb", "rgb_augmented", "boxes", "measurements"}
    assert "num_points" not in Frame(folder, 0).box(facts["car"])


def test_late_pictures_are_paired_with_their_own_frame(plain, tmp_path):
    assert record(tmp_path, ["late:by=2"])["frames"] == 6
    pictures = [path.read_bytes() for path in sorted(tmp_path.glob("rgb*/*"))]
    assert len(set(pictures)) == 12
    assert pictures == [path.read_bytes() for path in sorted(plain[0].glob("rgb*/*"))]


@pytest.mark.parametrize("waits", [False, True])
def test_a_drive_that_ends_on_a_saved_tick_gets_that_ticks_late_pictures(tmp_path, waits):
    facts = record(tmp_path, ["late:by=7"], frames=2, late_s=5, wait_for_pictures=waits)
    assert (facts.get("error"), facts["frames"], len(list(tmp_path.glob("rgb*/*")))) == (None, 2, 4)


def test_waiting_keeps_pictures_that_are_numbered_late_on_their_own_tick(tmp_path):
    """The ego moves 0.4 m a tick, so a picture of another tick would differ. The start is the slowest."""
    found = []
    for name, faults in (("prompt", []), ("late", ["late-number:ms=400,ticks=17", "late-number:ms=30,tick=18"])):
        record(tmp_path / name, faults, frames=4, wait_for_pictures=True)
        found.append([path.read_bytes() for path in sorted(tmp_path.glob(f"{name}/rgb*/*"))])
    assert len(set(found[0])) == 8
    assert found[0] == found[1]


def test_rendering_only_saved_ticks_finds_the_cameras_phase(tmp_path):
    facts = record(tmp_path, sensors="simlingo", render_every_tick=False)
    assert (facts.get("error"), facts["frames"], set(np.diff(facts["saved"]))) == (None, 6, {5})
    assert len({path.read_bytes() for path in tmp_path.glob("rgb*/*")}) == 12


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"faults": ["drop:tick=20"], "late_s": 0.5}, "SensorError", "reading for simulation frame"),
        (
            {"faults": ["drop"], "warm_up_s": 0.2, "late_s": 0.2},
            "SensorError",
            "sends no readings for rgb, rgb_augmented.",
        ),
        ({"full_disk_at": 1}, "OSError", "No space left on device"),
        ({"nan_at": 1}, "ValueError", "measurements/0001.json.gz: 'route' is not finite"),
    ],
)
def test_a_fault_ends_the_drive_early_and_leaves_no_sensor(tmp_path, options, error, message):
    facts = record(tmp_path, frames=12, **options)
    assert (facts["error"], facts["sensors_left"]) == (error, 0)
    assert message in facts["message"]
    assert len(facts["saved"]) < 12
