"""A dataset from a rig file, on another vehicle and at another rate: the run, the record, the gate and import."""

import gzip
import json
import shutil

import cv2
import numpy as np
import pytest
from support.gate import verdict_of
from support.rig_files import sensor, text_of
from support.runs import SHORT, routewarden, sets

from routestore import route_index
from routestore.layout import Layout
from routewarden.reading import index
from scoring import smoke
from scoring.settings import ScoringSettings

SENSORS = [
    sensor("front", "rgb"),
    sensor("left", "rgb", yaw=-90, pitch=-10, width=128, height=160),
    sensor("sky", "rgb", pitch=90, fov=20, width=32, height=32),
    sensor("range", "depth"),
    sensor("things", "instances"),
    sensor("top", "lidar", z=3, channels=16, points_per_second=100_000, upper_fov=30, lower_fov=-45),  # sparse
    sensor("nose", "radar", x=2.5, z=0.5),
    sensor("imu", "imu", yaw=90),
    sensor("gnss", "gnss"),
]
RIG = text_of(SENSORS, {"cameras": ["front"]}, rate_hz=10)
VEHICLE = "vehicle.audi.tt"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "my rig.toml").write_text(RIG)
    settings = SHORT | {
        "collector.sensors": "my rig.toml",
        "collector.vehicle": VEHICLE,
        "collector.first_contact": True,
    }
    result = routewarden("run", "out", "--count", 1, *sets(settings), cwd=folder)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "10 sensors at 10 Hz" in result.stdout + result.stderr
    return folder / "out"


@pytest.fixture(scope="module")
def route(dataset):
    return next(dataset.glob("data/*/*/*/*/Town*"))


def test_the_route_stores_its_rig_and_no_path(dataset, route):
    text = (route / "route.json").read_text()
    rig, labels = (
        json.loads(text)["rig"],
        json.loads(gzip.decompress((route / "measurements/0000.json.gz").read_bytes())),
    )
    stored = {each["name"]: each for each in rig["sensors"]}
    assert all(stored[each["name"]].items() >= each.items() for each in SENSORS)
    assert np.array(stored["front"]["intrinsics"]) == pytest.approx(np.array([[128, 0, 128], [0, 128, 64], [0, 0, 1]]))
    assert rig["shift"] == [labels["augmentation_translation"], labels["augmentation_rotation"]]
    assert stored["front_augmented"]["yaw"] == labels["augmentation_rotation"] != 0
    assert (rig["rate_hz"], rig["vehicle"]["blueprint"]) == (10, VEHICLE)
    assert rig["vehicle"]["rear_axle_x"] < -1 < 1 < rig["vehicle"]["front_axle_x"]
    assert str(dataset.parent) not in text
    (contact,) = json.loads((dataset / "state/first_contact.json").read_text())["contacts"]
    outcomes = {each["name"]: each["outcome"] for each in contact["results"]}
    assert outcomes.items() >= dict.fromkeys(("pictures", "lidar", "streams"), "ok").items()


def is_indexed(root):
    [line] = route_index.read(Layout(root).route_index)
    place = line.entry.place
    return line == route_index.IndexLine(index._entry(root, place), route_index.stamp_of(f"{root}/{place}"))


def test_the_run_indexes_the_route_as_a_reader_would(dataset):
    assert is_indexed(dataset)


def test_the_rig_counts_by_its_content(dataset, tmp_path):
    def resume(text, *more):
        (tmp_path / "moved.toml").write_text(text)
        return routewarden("run", dataset, "--set", f"collector.sensors={tmp_path / 'moved.toml'}", *more)

    for refused in resume(RIG.replace("fov = 20", "fov = 21")), resume(RIG, "--set", 'collector.vehicle=""'):
        assert refused.returncode == 2
        assert "another folder" in refused.stderr
    refused = resume(RIG.replace("rate_hz = 10", "\nrate_hz = 8"))
    assert refused.returncode == 2
    assert "moved.toml, line 2: rate_hz" in refused.stderr
    assert resume("# the same\n" + text_of(SENSORS[::-1], {"cameras": ["front"]}, rate_hz=10)).returncode == 0


@pytest.mark.slow
def test_it_is_audited_and_imported(dataset, tmp_path):
    assert json.loads(routewarden("audit", dataset, "--decode", "--json").stdout)["clean"] == 1
    assert json.loads(routewarden("import", dataset, tmp_path / "other", "--json").stdout)["imported"] == 1
    assert json.loads(routewarden("audit", tmp_path / "other", "--json").stdout)["clean"] == 1
    assert is_indexed(tmp_path / "other")


def rewrite(files, change):
    for path in files:
        data = change(path)
        path.unlink()
        if isinstance(data, np.ndarray):
            np.save(path, data) if path.suffix == ".npy" else cv2.imwrite(str(path), data)
        else:
            path.write_bytes(data)


def readings(key, change):
    def changed(path):
        found = json.loads(gzip.decompress(path.read_bytes()))
        return gzip.compress(json.dumps([each | {key: change(each[key])} for each in found]).encode())

    return changed


def test_the_gate_checks_every_stream(route, tmp_path):
    def every(name):
        return sorted((copy / name).iterdir())

    copy = shutil.copytree(route, tmp_path / route.name)
    assert smoke.check(copy) == []
    first_picture = every("left")[0].read_bytes()
    rewrite(every("left"), lambda _: first_picture)
    rewrite(every("left")[7:8], lambda _: np.zeros((160, 128, 3), np.uint8))
    rewrite(every("front_augmented"), lambda path: (copy / "front" / path.name).read_bytes())
    rewrite(every("sky")[3:4], lambda path: cv2.imread(str(path))[:20])
    rewrite(every("range")[3:4], lambda path: cv2.imread(str(path), cv2.IMREAD_GRAYSCALE))
    rewrite(every("things")[3:4], lambda path: cv2.imread(str(path)) + 100)
    rewrite(every("top")[3:4], lambda path: path.read_bytes()[:500])
    rewrite(every("nose"), lambda path: np.load(path) * np.float32([-1, 1, 1, 1]))
    rewrite(every("nose")[3:4], lambda path: path.read_bytes()[:-3])
    rewrite(every("imu"), readings("compass", lambda radians: (radians + 1) % 6.28))
    rewrite(every("gnss"), readings("latitude", lambda _: 0))
    rewrite(every("gnss"), readings("longitude", lambda _: 0))
    found = {(each.kind, each.file.partition("/")[0]) for each in verdict_of(copy, ScoringSettings()).findings}
    lasting = {
        ("frozen_frames", "left"),
        ("radar_mismatch", "nose"),
        ("imu_mismatch", "imu"),
        ("gnss_mismatch", "gnss"),
    }
    assert found == lasting | {
        ("unshifted_camera", "front_augmented"),
        ("black_frames", "left"),
        ("picture_size", "sky"),
        ("undecodable", "range"),
        ("bad_field", "things"),
        ("undecodable", "top"),
        ("undecodable", "nose"),
    }
    assert {(each.kind, each.file.partition("/")[0]) for each in smoke.check(copy)} >= lasting
    shutil.rmtree(copy / "gnss")
    assert ("missing_stream", "gnss") in {
        (each.kind, each.file) for each in verdict_of(copy, ScoringSettings()).findings
    }
