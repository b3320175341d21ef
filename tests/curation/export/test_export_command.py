"""What every format shares, on synthetic routes round a ring road. The formats' own readers are in the slow tests."""

import json
import math
import multiprocessing
import os
import shutil
import signal

import msgspec
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rosbags.highlevel import AnyReader
from support import inprocess, surround, synthetic
from support.synthetic import contents

import routewarden
from curation.export import axes, ledger, mcap
from curation.export.command import Maps, export
from curation.export.lane_map import LaneMap, MapLane, pack
from curation.export.nuscenes import channels, names
from curation.export.py123d import ids
from routestore import copying, town_maps
from routestore.errors import InputError
from routestore.frames.presets import PRESETS
from routestore.frames.reader import RouteReader
from routestore.frames.rig import Mount, RgbCamera, Rig
from routestore.layout import Layout


def ring_road(_=None, away_m=0):
    angles = np.linspace(0, 6, 60)
    left, right = (
        np.c_[100 + away_m + radius * np.sin(angles), -25 - radius * np.cos(angles), 0 * angles] for radius in (23, 27)
    )
    return msgspec.msgpack.encode(LaneMap([MapLane("driving", 0, 1, None, pack(left), pack(right))], [], [], b""))


MAPS = Maps([], ring_road)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return surround.dataset(tmp_path_factory.mktemp("template"), surround.six_cameras(2))


@pytest.fixture
def add(tmp_path, template):
    """Adds a route to the dataset `tmp_path / "dir"`."""
    layout = Layout(tmp_path / "dir")
    layout.state.mkdir(parents=True)
    town_maps.keep(layout.maps, "Town01", lambda: "<OpenDRIVE/>")

    def add_route(name, split="training"):
        place = layout.destination("standin", split, "Town01", f"Town01_Rep0_{name}")
        return shutil.copytree(template, place, copy_function=copying.link)

    return add_route


def table(root, name):
    return json.loads((root / names.VERSION / f"{name}.json").read_text())


def visible(out):
    return {path: data for path, data in contents(out).items() if not path.parts[0].startswith(".")}


@given(st.tuples(*[st.floats(-180, 180)] * 3))
def test_a_mirrored_mount_has_the_quaternion_of_its_negated_yaw_and_pitch(angles):
    yaw, pitch, roll = angles
    (cy, sy), (cp, sp), (cr, sr) = ((math.cos(a), math.sin(a)) for a in np.radians((-yaw, -pitch, roll)) / 2)
    expected = (
        cr * cp * cy + sr * sp * sy,
        sr * cp * cy - cr * sp * sy,
        cr * sp * cy + sr * cp * sy,
        cr * cp * sy - sr * sp * cy,
    )
    found = axes.position_and_quaternion(axes.mount(Mount(1, 2, 3, yaw, pitch, roll)))
    assert found[:3].tolist() == [1, -2, 3]
    assert abs(found[3:] @ expected) == pytest.approx(1)


def test_a_nuscenes_scene_is_right_handed_and_links_its_pictures(tmp_path, add):
    route, out = add("a", "validation"), tmp_path / "out"
    report = export(tmp_path / "dir", out, "nuscenes", MAPS, 1)
    assert (report.routes, report.streams_left_out) == ({"training": 0, "validation": 1}, ["far"])
    assert [scene["name"] for scene in table(out, "scene")] == ["scene-0003"]
    assert min(out.glob("samples/CAM_FRONT_LEFT/*")).samefile(route / "left/0000.jpg")
    front = next(row for row in table(out, "calibrated_sensor") if row["token"] == names.token(route.name, "CAM_FRONT"))
    assert front["rotation"] == [0.5, -0.5, 0.5, -0.5]
    # The point is 9.5 m ahead of the lidar, 2.8 m to its right and 2 m below it.
    assert np.fromfile(min(out.glob("samples/LIDAR_TOP/*")), "f4")[:3] == pytest.approx((2.8, 9.5, -2), abs=1e-4)
    pose = json.loads((out / "can_bus/scene-0003_pose.json").read_text())[100]
    assert pose["rotation_rate"][2] == pytest.approx(synthetic.SPEED / synthetic.RADIUS_M, rel=0.01)
    assert pose["accel"][1:] == pytest.approx((synthetic.SPEED**2 / synthetic.RADIUS_M, 9.81), rel=0.01)
    assert json.loads((out / "can_bus/scene-0003_steeranglefeedback.json").read_text())[5]["value"] > 0
    assert {tuple(row["size"]) for row in table(out, "sample_annotation")} == {(2, 4, 1.6)}


def test_a_py123d_log_holds_the_stored_pictures(tmp_path, add):
    route = add("a")
    export(route, tmp_path / "out", "py123d", MAPS, 1)
    log = tmp_path / "out/logs/routewarden_train" / route.name
    for key, file in (("camera.pcam_l0", "left/0003.jpg"), ("camera_depth.pcam_f0", "far/0003.png")):
        assert (
            pa.ipc.open_file(log / f"{key}.arrow").read_all()[f"{key}.data"][3].as_py() == (route / file).read_bytes()
        )
    assert pa.ipc.open_file(log / "sync.arrow").read_all()["ego_state_se3"].to_pylist()[:3] == [0, 10, 20]


def test_the_frames_that_a_student_drove_are_left_out(tmp_path, add, monkeypatch):
    monkeypatch.setattr(RouteReader, "lead_in_frames", 4)
    route, out = add("a"), tmp_path / "out"
    assert export(route, out, "nuscenes", MAPS, 1).frames == 20
    assert min(out.glob("samples/CAM_FRONT/*")).samefile(route / "ahead/0004.jpg")
    poses = json.loads((out / "can_bus/scene-0001_pose.json").read_text())
    assert poses[0]["vel"][0] == pytest.approx(synthetic.SPEED, rel=0.01)  # the route itself begins at rest
    assert math.dist(poses[0]["pos"], poses[1]["pos"]) == pytest.approx(synthetic.SPEED * 0.05, rel=0.02)


@pytest.mark.parametrize("is_one_file", [True, False])
def test_a_bag_holds_nothing_that_a_student_drove(tmp_path, add, monkeypatch, is_one_file):
    monkeypatch.setattr(RouteReader, "lead_in_frames", 4)
    route, out = add("a"), tmp_path / "out"
    if is_one_file:
        mcap.export(route, out / "a.mcap")
    else:
        export(route, out, "mcap", MAPS, 1)
    with AnyReader(list(out.rglob("*.mcap"))) as bag:
        assert (bag.start_time, bag.topics["/vehicle/speed"].msgcount) == (mcap.START_NS, 20)
        connection, _, data = next(bag.messages(bag.topics["/odom"].connections))
        place = bag.deserialize(data, connection.msgtype).pose.pose.position
    assert (place.x, -place.y) == pytest.approx(RouteReader(route).measurement(4).pos_global, abs=0.01)


def _export_until_killed(src, out, kind, writes):
    write = ledger.Ledger.write

    def write_or_die(self, entry):
        if entry.done and not writes.pop():
            os.kill(os.getpid(), signal.SIGKILL)
        write(self, entry)

    ledger.Ledger.write = write_or_die
    export(src, out, kind, MAPS, 1)


@pytest.mark.parametrize("kind", ["nuscenes", "py123d", pytest.param("mcap", marks=pytest.mark.slow)])
def test_a_killed_export_resumes_and_equals_a_whole_one(tmp_path, add, kind):
    src, out = tmp_path / "dir", tmp_path / "out"
    add("a"), add("b", "validation")
    child = multiprocessing.get_context("fork").Process(target=_export_until_killed, args=(src, out, kind, [0, 1]))
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert export(src, out, kind, MAPS, 1).added == 1
    export(src, tmp_path / "whole", kind, MAPS, 2)
    assert visible(out) == visible(tmp_path / "whole")
    times = {path: (out / path).stat().st_mtime_ns for path in visible(out)}
    assert export(src, out, kind, MAPS).added == 0
    assert times == {path: (out / path).stat().st_mtime_ns for path in visible(out)}


def test_an_export_follows_rejections_and_splits_and_keeps_what_was_only_deleted(tmp_path, add):
    src, out = tmp_path / "dir", tmp_path / "out"
    rejected, deleted, moved = add("a"), add("b"), add("c")
    export(src, out, "nuscenes", MAPS, 1)
    (src / "rejected").mkdir()
    rejected.rename(src / "rejected" / f"{rejected.name}.1")
    shutil.rmtree(deleted), shutil.rmtree(moved), add("c", "validation")
    report = export(src, out, "nuscenes", MAPS, 1)
    assert (report.added, report.removed, report.not_in_source) == (1, 2, 1)
    assert [(row["name"], row["description"][-1]) for row in table(out, "scene")] == [
        ("scene-0002", "b"),
        ("scene-0003", "c"),
    ]
    on_disk = {str(path.relative_to(out)) for path in out.glob("s*/*/*")}
    assert on_disk == {row["filename"] for row in table(out, "sample_data")}


def test_scenes_beyond_the_official_names_go_into_a_further_root(tmp_path, add, monkeypatch):
    assert [len(set(names.SCENES[split])) for split in ("training", "validation")] == [685, 150]
    monkeypatch.setitem(names.SCENES, "training", [1])
    add("a"), add("b")
    out = tmp_path / "out"
    assert export(tmp_path / "dir", out, "nuscenes", MAPS, 1).roots == [str(out), str(out / "part-2")]
    assert table(out, "sample")[-1]["timestamp"] < table(out / "part-2", "sample")[0]["timestamp"]
    assert all((out / "part-2" / row["filename"]).is_file() for row in table(out / "part-2", "sample_data"))


def test_a_damaged_route_is_left_out(tmp_path, add):
    add("a"), (add("b") / "left/0003.jpg").unlink()
    report = export(tmp_path / "dir", tmp_path / "out", "nuscenes", MAPS, 1)
    assert (report.added, [each.reason for each in report.left_out]) == (1, ["missing_file"])


def test_a_route_that_is_damaged_after_its_export_is_kept_until_it_is_driven_again(tmp_path, add):
    src, out = tmp_path / "dir", tmp_path / "out"
    route = add("a")
    (chosen := tmp_path / "samples.json").write_text(
        json.dumps({"format": 1, "source": str(src), "samples": {route.name: [3]}})
    )
    export(chosen, out, "py123d", MAPS, 1)
    before = visible(out)
    (route / "measurements/0023.json.gz").unlink()
    report = export(src, out, "py123d", MAPS, 1)
    assert (report.removed, len(report.left_out)) == (0, 1)
    assert visible(out) == before
    shutil.rmtree(route)
    surround.dataset(tmp_path / "again", surround.six_cameras(2), seconds=13).rename(route)
    report = export(src, out, "py123d", MAPS, 1)
    assert (report.removed, report.added, report.frames) == (1, 1, 26)
    assert json.loads((out / "selected.json").read_text()) == {}


def test_an_export_that_has_lost_its_ledger_is_left_as_it_is(tmp_path, add):
    route, out = add("a"), tmp_path / "out"
    export(route, out, "nuscenes", MAPS, 1)
    shutil.rmtree(out / ledger.FOLDER)
    before = contents(out)
    for kind in ("nuscenes", "py123d"):
        with pytest.raises(InputError, match="nothing can be added"):
            export(add(kind), out, kind, MAPS, 1)
    assert contents(out) == before


def test_a_clip_that_a_student_drove_in_full_is_left_out(tmp_path, add, monkeypatch):
    monkeypatch.setattr(RouteReader, "lead_in_frames", 24)
    with pytest.raises(InputError, match="a student drove all"):
        export(add("a"), tmp_path / "out", "py123d", MAPS, 1)


def test_a_killed_worker_gives_a_message_and_the_function_resumes(tmp_path, add, monkeypatch, capsys):
    src, out = tmp_path / "dir", tmp_path / "out"
    route, _ = add("a"), add("b", "validation")
    with monkeypatch.context() as patch:
        patch.setattr(mcap, "write", lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        assert inprocess.main(["export", str(src), "--format=mcap", f"--out={out}", "--jobs=2"]) == 75
    assert "A worker process was killed" in capsys.readouterr().err
    assert routewarden.export(str(src), str(out), format="mcap").routes == {"training": 1, "validation": 1}
    assert routewarden.export(route, tmp_path / "a.mcap")["/tf_static"] == 1
    for name, kind, remedy in (
        ("b", None, "Give --format"),
        ("b", "kitti", "Give --format"),
        ("b.mcap", "mcap", "folder"),
    ):
        with pytest.raises(InputError, match=remedy):
            routewarden.export(src, tmp_path / name, format=kind)


def test_samples_bring_their_routes_and_are_named(tmp_path, add):
    add("a"), add("b")
    samples = {"format": 1, "source": str(tmp_path / "dir"), "samples": {"Town01_Rep0_b": [3, 11]}}
    (tmp_path / "samples.json").write_text(json.dumps(samples))
    export(tmp_path / "samples.json", out := tmp_path / "out", "nuscenes", MAPS, 1)
    tokens = [row["token"] for row in table(out, "sample")]
    assert json.loads((out / "selected.json").read_text()) == {"Town01_Rep0_b": [tokens[3], tokens[11]]}
    assert len(tokens) == 24


def test_a_selection_replaces_only_that_of_its_own_dataset(tmp_path, add):
    def selected_after(dataset, route):
        samples = {"format": 1, "source": str(tmp_path / dataset), "samples": {f"Town01_Rep0_{route}": [3]}}
        (tmp_path / "samples.json").write_text(json.dumps(samples))
        export(tmp_path / "samples.json", tmp_path / "out", "nuscenes", MAPS, 1)
        return "".join(sorted(name[-1] for name in json.loads((tmp_path / "out/selected.json").read_text())))

    add("a"), add("b"), add("c")
    shutil.copytree(tmp_path / "dir", tmp_path / "other", copy_function=copying.link)
    assert [selected_after(*each) for each in (("dir", "a"), ("other", "b"), ("dir", "c"))] == ["a", "ab", "bc"]


def test_the_clips_of_a_selection_keep_their_split_and_find_their_map(tmp_path, add):
    add("a", "validation")
    selection = routewarden.select(tmp_path / "dir", tmp_path / "selection", keep=0.5, jobs=1)
    report = export(tmp_path / "selection", tmp_path / "out", "nuscenes", MAPS, 1)
    assert report.routes == {"training": 0, "validation": len(selection.clips)}
    assert report.frames == selection.frames_stored > 0


def test_a_missing_or_wrong_map_names_the_remedy(tmp_path, add):
    src, out = tmp_path / "dir", tmp_path / "out"
    add("a")
    (tmp_path / "carla/Maps").mkdir(parents=True)
    (Layout(src).maps / "Town01.xodr.gz").rename(tmp_path / "carla/Maps/Town01.xodr.gz")
    (Layout(src).maps / "Town01.xodr.gz").write_bytes(b"cut short")
    with pytest.raises(InputError, match=r"OpenDRIVE of Town01.*--maps"):
        export(src, out, "nuscenes", MAPS)
    assert not out.exists()
    with pytest.raises(InputError, match=r"not on the roads.*--maps"):
        export(src, out, "nuscenes", Maps([tmp_path / "carla"], lambda path: ring_road(away_m=500)))
    assert export(src, out, "nuscenes", Maps([tmp_path / "carla"], ring_road)).added == 1
    with pytest.raises(InputError, match="in the format nuscenes"):
        export(src, out, "mcap", MAPS)
    with pytest.raises(InputError, match="did not write"):
        export(src, tmp_path / "carla", "nuscenes", MAPS)


def reader_with(folder, rig):
    for stream in rig.streams:
        (folder / stream.name).mkdir()
    reader = RouteReader(folder)
    vars(reader)["rig"] = rig
    return reader


@pytest.mark.parametrize("preset", PRESETS)
def test_each_preset_fits_or_is_told_which_does(tmp_path, preset):
    route = reader_with(tmp_path, PRESETS[preset])
    assert {each.name: camera for each, camera in ids.of(route).colour.items()}["pcam_f0"] == route.rig.front_camera
    if preset in ("camera", "simlingo", "garage"):
        with pytest.raises(InputError, match=r"CAM_BACK.*collector.sensors=nuscenes"):
            channels.of(route)
        return
    found = channels.of(route)
    radars = {each.name.upper(): radar for each, radar in ids.of(route).radars.items()}
    for name, sensor in (*found.cameras.items(), *found.radars.items(), *radars.items()):
        assert name.partition("_")[2] == sensor.name.upper().partition("_")[2]


def test_py123d_refuses_a_twelfth_camera(tmp_path):
    lens = {"x": 0, "y": 0, "z": 2, "width": 64, "height": 64, "fov_deg": 30}
    rig = Rig(sensors=tuple(RgbCamera(name=f"c{each}", yaw=30 * each, **lens) for each in range(12)))
    with pytest.raises(InputError, match=r"11 views.*collector.sensors=lead"):
        ids.of(reader_with(tmp_path, rig))
