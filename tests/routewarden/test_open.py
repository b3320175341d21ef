"""`routewarden.open`."""

import math
import os
import pickle
import shutil
import subprocess
import sys

import cv2
import msgspec
import numpy as np
import pytest
from support import surround, synthetic
from support.synthetic import RADIUS_M, SPEED, contents, leaderboard_result, write_json

import routewarden
from routestore import route_index
from routestore.layout import Layout
from routestore.records import Drive, ScenarioOutcome, StagedHazard, read_record
from routestore.routes import Route
from routewarden import InputError
from routewarden.reading import index


@pytest.fixture(scope="module")
def six(tmp_path_factory):
    root = tmp_path_factory.mktemp("six")
    surround.dataset(root, surround.six_cameras(10), 6)
    return root


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = synthetic.write_route(tmp_path_factory.mktemp("template") / "route", 30)
    write_json(folder / "results.json.gz", leaderboard_result())
    return folder


def add(template, root, name, split="training", *, foreign=False, **drive):
    folder = Layout(root).destination("standin", split, "g", name)
    shutil.copytree(template, folder, copy_function=os.link, ignore=shutil.ignore_patterns("r*.json*"))
    shutil.copy(template / "results.json.gz", folder)
    if not foreign:
        route = Route(name.partition("_")[0], ())
        msgspec.structs.replace(read_record(template), route=route, drive=Drive(frames=30, **drive)).write(folder)
    return folder


def names(dataset):
    return [route.name for route in dataset.routes]


def test_a_sample_holds_every_sensor_and_the_calibration_finds_the_car(six):
    dataset = routewarden.open(six)
    sample = dataset[31]
    assert (sample.frame, sample.scenario, dataset[29].scenario) == (31, "StaticCutIn", "")
    assert (sample.time_s, sample.measurement.speed) == pytest.approx((3.1, SPEED))
    [car] = sample.boxes
    column, row, depth = sample.calibration("ahead").ego_to_picture @ (*car.position[:2], 0.8, 1)
    red, green, blue = sample.picture("ahead")[int(row / depth), int(column / depth)]
    assert red > 200 > 60 > max(green, blue)
    assert np.array_equal(sample.picture(), cv2.imread(f"{sample.folder}/ahead/0031.jpg")[:, :, ::-1])
    assert sample.picture("far")[0, 0] == pytest.approx(12.34)
    assert sample.cloud().tolist() == [[10, 3, 0.5, 0, 0, 0]] * 5
    assert sample.radar().round(4).tolist() == [[2, 10, 0.5, -3]]
    assert (len(sample.imu()), sample.gnss()[-1].latitude) == (2, 48.123456789)
    with pytest.raises(KeyError, match=r"named 'rgb'.*back, left"):
        sample.picture("rgb")


@pytest.mark.parametrize(("step_s", "points"), [(None, 25), (0.5, 5)])
def test_waypoints_lie_on_the_arc_and_no_sample_lacks_one(six, step_s, points):
    dataset = routewarden.open(six, waypoint_step_s=step_s)
    turned = np.arange(1, points + 1) * 2.5 / points * SPEED / RADIUS_M
    arc = RADIUS_M * np.column_stack((np.sin(turned), np.cos(turned) - 1))
    assert (len(dataset), dataset[-1].frame) == (35, 34)
    assert dataset[-1].waypoints == pytest.approx(arc, abs=1e-4)
    assert np.hypot(*np.diff(dataset[-1].path, axis=0).T) == pytest.approx(1, abs=1e-3)
    assert [sample.frame for sample in routewarden.open(six, future_s=0)] == list(range(60))
    with pytest.raises(IndexError):
        dataset[35]


def test_the_shifted_viewpoint_is_moved_right_and_turned(template, tmp_path):
    add(template, tmp_path, "Town01_Rep0_a", foreign=True)
    sample = routewarden.open(tmp_path)[0]
    ahead = 10 * math.cos(math.radians(-6)), 0.7 + 10 * math.sin(math.radians(-6))
    assert sample.shifted([ahead]) == pytest.approx(np.array([[10, 0]]), abs=1e-5)
    assert sample.calibration("rgb_augmented").to_ego[1, 3] == pytest.approx(0.7)
    assert sample.calibration("rgb").intrinsics[:2, 2].tolist() == [128, 64]  # its pictures are smaller than ours


def test_items_have_the_same_shapes_and_survive_pickling(six):
    dataset = routewarden.open(six, streams=["left", "far", "top", "2nose", "imu", "gps", "boxes"])
    one, other = dataset[0], pickle.loads(pickle.dumps(dataset))[1]
    assert {name: array.shape for name, array in one["streams"].items()} == {
        name: array.shape for name, array in other["streams"].items()
    }
    assert (one["counts"], other["counts"]) == ({"top": 2, "2nose": 0, "boxes": 1}, {"top": 5, "2nose": 1, "boxes": 1})
    assert one["streams"]["boxes"][0].tolist() == pytest.approx([9, -1, 0.8, 2, 1, 0.8, 0, 0, -1, 0])
    assert pickle.loads(pickle.dumps(other)) == dataset[1] != one
    assert list(routewarden.open(six)[0]["streams"]) == list(surround.YAWS)


@pytest.mark.filterwarnings("error::UserWarning")
def test_filters(template, tmp_path):
    played, missed = (
        ScenarioOutcome("Accident", True, 3, 9, family="blocked_lane"),
        ScenarioOutcome("Accident", False, 3),
    )
    add(template, tmp_path, "Town01_Rep0_a", scenarios=(played,))
    add(template, tmp_path, "Town01_Rep0_b", "validation", scenarios=(missed,))
    add(template, tmp_path, "Town02_Rep0_c", hazards=(StagedHazard("blocked_lane", 4),))
    add(template, tmp_path, "Town10HD_Rep0_d", foreign=True)
    for filters, expected in (
        ({}, "acd"),
        ({"split": "both"}, "acdb"),
        ({"split": "validation"}, "b"),
        ({"town": ["town02", "Town10HD"]}, "cd"),
        ({"town": "Town01", "split": "training"}, "a"),
        ({"town": "Town02", "split": "validation"}, ""),
        ({"scenario": "Accident"}, "a"),
        ({"scenario": "blocked_lane"}, "ac"),
    ):
        dataset = routewarden.open(tmp_path, **filters)
        assert "".join(sample.route.name[-1] for sample in dataset) == "".join(20 * each for each in expected)
    with pytest.warns(UserWarning, match="Left out 1 frame of samples"):
        chosen = routewarden.open(tmp_path, split="both", samples={"Town02_Rep0_c": [7, 2, 25], "Town01_Rep0_b": [19]})
    assert [(sample.route.town, sample.frame) for sample in chosen] == [("Town02", 2), ("Town02", 7), ("Town01", 19)]
    for filters, message in (
        ({"split": "train"}, "Give 'training', 'validation' or 'both'"),
        ({"town": "Town1"}, "has: Town01, Town02, Town10HD"),
        ({"scenario": "Acident"}, "has: Accident, blocked_lane"),
        ({"samples": {"data/Town01_Rep0_a": [1]}}, "such as Town01_Rep0_a"),
        ({"streams": "lidar"}, "no stream 'lidar'"),
        ({"waypoint_step_s": 0.1}, "0.25 s apart"),
        ({"future_s": math.nan}, "from 0 to 3600"),
    ):
        with pytest.raises(InputError, match=message):
            routewarden.open(tmp_path, **filters)


def test_validation_routes_alone_are_opened_only_by_name(template, tmp_path):
    add(template, tmp_path, "Town01_Rep0_b", "validation")
    with pytest.raises(InputError, match="only validation routes"):
        routewarden.open(tmp_path)
    assert len(routewarden.open(tmp_path, split="validation")) == 20


def test_it_shows_only_what_training_may_see_and_changes_nothing(template, tmp_path):
    root = tmp_path / "dataset"
    good = add(template, root, "Town01_Rep0_good")
    Layout(root).marker.touch()
    for place in ("staging/Town01_Rep0_b.1", "rejected/Town01_Rep0_c.1"):
        shutil.copytree(good, root / place, copy_function=os.link)
    write_json(add(template, root, "Town01_Rep0_hit") / "results.json.gz", leaderboard_result(0.7, red_light=["ran"]))
    (add(template, root, "Town01_Rep0_unscored") / "results.json.gz").unlink()
    (add(template, root, "Town01_Rep0_torn") / "route.json").write_text("{")
    before = contents(root)
    for folder in (root, tmp_path, root / "data"):
        with pytest.warns(UserWarning, match="3 routes left out"):
            assert names(routewarden.open(folder)) == [good.name]
    for folder in (root / "rejected", root / "staging/Town01_Rep0_b.1", tmp_path / "nothing"):
        with pytest.raises(InputError, match="Name"):
            routewarden.open(folder)
    assert contents(root) == before


def test_a_damaged_file_is_named(template, tmp_path):
    route = add(template, tmp_path, "Town01_Rep0_a")
    (route / "measurements/0005.json.gz").unlink()
    with pytest.raises(InputError, match=r"0005\.json\.gz cannot be read"):
        routewarden.open(tmp_path)[0]["waypoints"]


@pytest.fixture
def read(tmp_path, monkeypatch):
    """The last letters of the routes whose files `open` has read. Even one route is cached."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(index, "MIN_CACHED_ROUTES", 1)
    monkeypatch.setattr(index, "SETTLED_NS", 0)
    letters, entry = [], index._entry
    monkeypatch.setattr(index, "_entry", lambda root, place: letters.append(place[-1]) or entry(root, place))
    return letters


def test_the_datasets_index_spares_reading_also_in_a_copy_and_yields_to_the_tree(template, tmp_path, read):
    root = tmp_path / "dataset"
    Layout(root, 3).state.mkdir(parents=True)
    played = (ScenarioOutcome("Accident", True, 3, 9),)
    for name, task in zip("abcd", (None, None, 3, 3), strict=True):
        route_index.add(add(template, root, f"Town01_Rep0_{name}", scenarios=played), task)
        with Layout(root, task).route_index.open("ab") as file:
            file.write(b"\n0123 [[\xff")  # a torn line
    copy = shutil.copytree(root, tmp_path / "copy")
    indexed = routewarden.open(copy, scenario="Accident")
    assert (len(indexed), read, (tmp_path / "cache").exists()) == (80, [], False)
    gone, hit, *_ = (copy / route.place for route in indexed.routes)
    shutil.rmtree(gone)
    write_json(hit / "results.json.gz", leaderboard_result(0.7, red_light=["ran"]))
    Layout(copy, 3).route_index.write_bytes(Layout(copy, 3).route_index.read_bytes().replace(b",30,", b",90,", 1))
    with pytest.warns(UserWarning, match="1 route left out"):
        assert (routewarden.open(copy).routes, read) == (indexed.routes[2:], ["b", "c"])


def test_the_cache_sees_a_foreign_route_change_in_place(template, tmp_path, read):
    grown, hit = (add(template, tmp_path / "dataset", f"Town01_Rep0_{name}", foreign=True) for name in "ab")
    os.utime(grown / "measurements", (1, 1))
    assert len(routewarden.open(tmp_path / "dataset")) == 40
    shutil.copy(grown / "measurements/0029.json.gz", grown / "measurements/0030.json.gz")
    write_json(hit / "results.json.gz", leaderboard_result(0.7, red_light=["ran"]))
    with pytest.warns(UserWarning, match="1 route left out"):
        assert len(routewarden.open(tmp_path / "dataset")) == 21


def test_the_cache_is_private_bounded_and_optional(template, tmp_path, monkeypatch, read):
    monkeypatch.setattr(index, "MAX_CACHED_DATASETS", 2)
    for job in "abc":
        add(template, tmp_path / job, "Town01_Rep0_a")
        routewarden.open(tmp_path / job)
    folder = tmp_path / "cache/routewarden"
    assert (len(list(folder.iterdir())), folder.stat().st_mode & 0o77) == (2, 0)
    monkeypatch.chdir(tmp_path / "a")
    monkeypatch.setenv("HOME", "nowhere")
    for unusable in ("relative", index._cache_path(tmp_path / "c")):
        monkeypatch.setenv("XDG_CACHE_HOME", str(unusable))
        assert (len(routewarden.open(".")), os.listdir()) == (20, ["data"])


def test_the_cache_spares_reading_and_follows_the_tree(template, tmp_path, read):
    root = tmp_path / "dataset"
    first, second, _ = (add(template, root, f"Town01_Rep0_{name}") for name in "abc")
    earlier = routewarden.open(root)
    shutil.rmtree(first)
    shutil.rmtree(second)
    add(template, root, second.name, scenarios=(ScenarioOutcome("Accident", True, 3, 9),))
    add(template, root, "Town01_Rep0_d")
    assert names(routewarden.open(root, scenario="Accident")) == [second.name]
    assert (len(earlier), len(routewarden.open(root)), "".join(read)) == (60, 60, "abcbd")
    [cache] = (tmp_path / "cache/routewarden").iterdir()
    cache.write_bytes(cache.read_bytes().replace(b"Town01", b"Town02"))
    assert {route.town for route in routewarden.open(root).routes} == {"Town01"}


LOADER = """
import sys, routewarden
if __name__ == "__main__":
    dataset = routewarden.open(sys.argv[1], streams=["ahead", "far", "top", "2nose", "imu", "gps", "boxes"])
    assert "torch" not in sys.modules
    import torch
    for start in ("fork", "spawn"):
        batches = list(torch.utils.data.DataLoader(dataset, 8, True, num_workers=2, multiprocessing_context=start))
        assert sorted(torch.cat([batch["frame"] for batch in batches]).tolist()) == list(range(len(dataset)))
        batch, sample = batches[0], dataset[batches[0]["frame"][3]]
        assert (batch["streams"]["ahead"][3].numpy() == sample.picture("ahead")).all()
        assert (batch["waypoints"][3].numpy() == sample.waypoints).all()
        print(type(batch).__name__, *batch["calibration"]["ahead"]["intrinsics"].shape, batch["speed"].dtype)
"""


@pytest.mark.slow
def test_a_dataloader_with_workers_takes_it_as_it_is(six, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "train.py").write_text(LOADER)
    printed = subprocess.check_output(
        [sys.executable, "-W", "error::UserWarning", tmp_path / "train.py", six], text=True
    )
    assert printed == "dict 8 3 3 torch.float32\n" * 2
