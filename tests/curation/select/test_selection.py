import argparse
import errno
import fcntl
import json
import os
import shutil
import subprocess
import zipfile
from contextlib import nullcontext

import msgspec
import pytest
from support import inprocess
from support.runs import ROUTEWARDEN
from support.selecting import add_route, settings
from support.synthetic import contents, leaderboard_result, read_json, write_json, write_route

import routewarden
from curation import risk_settings
from curation.select import queue
from curation.select.command import select
from curation.select.history import History
from curation.select.stream import Selector
from curation.sources import find
from routestore.errors import InputError
from routewarden.commands.select import add_arguments
from scoring.audit import audit

SHORT = {"before_s": 1.5, "after_s": 2, "confirm_s": 1}  # clips of 15 frames, so that small datasets hold many
WALKERS = {"Town01_Rep0_a": 40, "Town01_Rep0_b": 60, "Town01_Rep0_c": 4}


def run(src, out, **options):
    return select(src, out, settings(**SHORT | {"keep": 0.25} | options), jobs=1)


@pytest.fixture(scope="module")
def src(tmp_path_factory):
    root = tmp_path_factory.mktemp("src")
    for seed, letter in enumerate("abcdef"):
        name, split = f"Town01_Rep0_{letter}", "validation" if letter == "b" else "training"
        add_route(root, name, 100, walker_at=WALKERS.get(name), split=split, seed=seed)
    return root


@pytest.fixture(scope="module")
def first(src, tmp_path_factory):
    """OUT of the real command, and what SRC held before."""
    before, out = contents(src), tmp_path_factory.mktemp("first") / "out"
    options = [word for key, value in SHORT.items() for word in ("--set", f"select.{key}={value}")]
    command = [*ROUTEWARDEN, "select", src, "--out", out, "--keep", "0.25", *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True)
    assert done.stdout.splitlines()[-1].startswith(f"Wrote {out}")
    return out, before


@pytest.fixture
def place(tmp_path_factory):
    """Its path holds no test name, which the loaders might trip over."""
    return tmp_path_factory.mktemp("place")


@pytest.fixture
def small(place):
    add_route(place / "src", "Town01_Rep0_a", 50, walker_at=24)
    return place / "src"


def selection_of(out):
    return json.loads((out / "selection.json").read_text())


def test_the_share_is_kept_and_holds_every_pedestrian_with_the_lead_up(first):
    selection = selection_of(first[0])
    kept = sum(clip["last_frame"] - clip["first_frame"] + 1 for clip in selection["clips"])
    assert selection["kept_share"] == kept / 600 == pytest.approx(0.25, abs=0.03)
    for name, at in WALKERS.items():
        [clip] = [c for c in selection["clips"] if c["route"] == name and c["first_frame"] <= at <= c["last_frame"]]
        assert clip["first_frame"] <= max(at - 6, 0)
        assert "person in path" in clip["reason"]
        assert clip["signals"]["risk"] > 0.9
        assert clip["signals"]["novelty"] == clip["signals"]["drift"] == 0


def test_a_clip_is_a_renumbered_padded_link_into_a_source_that_is_unchanged(src, first):
    out, before = first
    assert contents(src) == before
    for clip in selection_of(out)["clips"]:
        folder, source = out / clip["folder"], src / clip["source"]
        assert folder.relative_to(out).parent == source.relative_to(src).parent
        assert folder.name.startswith(clip["route"])
        for stream in ("rgb", "rgb_augmented", "boxes", "measurements"):
            linked, originals = sorted((folder / stream).iterdir()), sorted((source / stream).iterdir())
            assert len(linked) == clip["last_frame"] - clip["first_frame"] + 1 + 23
            assert all(map(os.path.samefile, linked, originals[clip["stored_first_frame"] :]))
        assert all(path.stat().st_nlink == 1 for path in folder.iterdir() if path.is_file())
        result = read_json(folder / "results.json.gz")
        assert result.pop("clip_of")["route"] == clip["route"]
        assert result == read_json(source / "results.json.gz")


def test_the_output_passes_the_audit(first):
    report = audit(first[0], decode=True, rescore="stored", jobs=1)
    assert report.findings == []
    assert report.loaders["simlingo"].kept == len(selection_of(first[0])["clips"])


def test_the_output_passes_the_outside_check(first, shared):
    assert subprocess.run([shared / "check-dataset", first[0]], timeout=120, check=False).returncode == 0


def test_the_queue_is_ordered_by_value_and_has_pre_labels(first):
    tasks = queue.read(first[0]).tasks
    assert [task.value for task in tasks] == sorted(
        (clip["value"] for clip in selection_of(first[0])["clips"]), reverse=True
    )
    walker = next(task for task in tasks if "person_in_path" in task.prelabels.rules)
    assert walker.prelabels.actors[0].kind == "walker"
    assert "speed_change_1s_mps" in walker.prelabels.prediction
    assert walker.picture.endswith(f"{walker.route}/rgb/{walker.frame:04}.jpg")


def test_a_second_run_drops_what_the_first_kept_and_uses_all_four_signals(src, first, place):
    second = run(src, place / "out", history=[first[0]], label_budget=2)
    assert not second.cold_start
    assert second.dropped_duplicate
    assert not any(clip.signals.risk > 0.9 and not clip.random for clip in second.clips)
    assert all(clip.signals.novelty + clip.signals.drift > 0 for clip in second.clips)
    assert second.kept_share == pytest.approx(0.25, abs=0.03)
    assert len(queue.read(place / "out").tasks) == 2
    one, two = History.load(first[0]).state, History.load(place / "out").state
    assert [each.key for each in one.reference] == [each.key for each in two.reference]
    assert len(History.load(first[0], place / "out").state.index) == len(two.index) > len(one.index)


def test_a_vehicle_keeps_frame_by_frame_what_the_command_keeps(first, place):
    for seed in (11, 12):
        add_route(place / "src", f"Town01_Rep0_{seed}", 80, walker_at=4 * seed, seed=seed)
    options = {"history": [first[0]], "calibrate_on": "reference"}
    selection = run(place / "src", place / "out", **options)
    vehicle, clips = Selector(settings(**SHORT, keep=0.25), History.load(first[0])), []
    assert not vehicle.recalibrated
    for recording in find.recordings(place / "src"):
        vehicle.begin(recording.name)
        for frame in recording.frames(2):
            clips += vehicle.push(frame, recording.picture(frame.index)) + vehicle.push(frame)
        clips += vehicle.end()
    assert selection.clips
    assert sum(clip.frames for clip in clips) == selection.frames_kept
    assert {clip.last_frame for clip in selection.clips} <= {clip.last_frame for clip in clips}
    vehicle.save(place / "vehicle.zip")
    assert len(History.load(place / "vehicle.zip").state.index) > len(History.load(first[0]).state.index)


def test_a_new_model_is_recalibrated_on_the_reference_set(first, place):
    def brightness(frame, picture):
        return {"uncertainty": 1000 * picture[:8, :8].mean(), "embedding": picture[::32, ::32].ravel()}

    history, chosen = History.load(first[0]), settings(**SHORT, keep=0.25)
    vehicle = Selector(chosen, history, brightness)
    assert vehicle.recalibrated
    assert history.state.calibration.uncertainty.quantiles[-1] > 10_000
    vehicle.save(place / "new.zip")
    assert not Selector(chosen, History.load(place / "new.zip"), brightness).recalibrated
    assert Selector(chosen, History.load(place / "new.zip")).recalibrated


def test_a_shift_is_novel_at_once_and_drift_only_when_it_lasts(src, first):
    recording = find.recordings(src)[3]
    selector = Selector(settings(**SHORT, keep=0.25), History.load(first[0]))

    def signals(change):
        selector.scorer.begin(0.5)
        frames = [msgspec.structs.replace(frame, **change) for frame in recording.frames(2)][10:]
        observations = (selector.observer.observe(frame, recording.picture(frame.index), "") for frame in frames)
        return [selector.scorer.score(each).signals for each in observations]

    usual, fast = signals({}), signals({"speed_mps": 30.0})
    assert fast[0].novelty > 0.9 > usual[0].novelty
    assert fast[0].drift < 0.5
    assert fast[-1].drift > max(0.9, usual[-1].drift)


def test_copies_of_one_route_still_fill_the_budget(small, place):
    [route] = small.glob("data/*/*/*/*/*")
    for number in range(11):
        shutil.copytree(route, route.with_name(f"Town01_Rep0_{number}"), copy_function=os.link)
    selection = run(small, place / "out", keep=0.4)
    assert selection.dropped_duplicate
    assert selection.kept_share == pytest.approx(0.4, abs=0.03)


def test_a_dataset_smaller_than_one_clips_budget_keeps_its_best_clip(small, place):
    [clip] = run(small, place / "out", keep=0.01).clips
    assert clip.first_frame < 24 < clip.last_frame


def test_only_accepted_routes_are_seen(small, place):
    def route(name, sealed=False):
        return add_route(small, f"Town01_Rep0_{name}", 26, walker_at=10, sealed=sealed)

    write_json(route("crashed") / "results.json.gz", leaderboard_result(0.6, collisions_vehicle=["hit a car"]))
    (route("unscored") / "results.json.gz").unlink()
    (route("cut") / "rgb/0003.jpg").write_bytes(b"\xff\xd8")
    (route("changed", sealed=True) / "rgb_augmented/0003.jpg").write_bytes(b"other")
    (route("gap") / "boxes/0005.json.gz").unlink()
    write_route(small / "rejected/Town01_Rep0_aside", 26, ours=False)
    selection = run(small, place / "out")
    reasons = {each.route.rpartition("_")[2]: each.reason for each in selection.left_out}
    assert reasons == {
        "crashed": "collisions_vehicle",
        "unscored": "unscored",
        "cut": "undecodable",
        "changed": "changed_file",
        "gap": "missing_frame",
    }
    assert selection.frames_seen == 50
    assert inprocess.main(["select", str(small), "--out", str(place / "out")]) == 3


@pytest.mark.parametrize("how", ["asked", "other file system"])
def test_frames_are_copied_where_they_are_not_to_be_linked(small, place, monkeypatch, how):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    if how != "asked":
        monkeypatch.setattr(os, "link", refuse)
    run(small, place / "out", copy=how == "asked")
    assert {path.stat().st_nlink for path in (place / "out").rglob("*.jpg")} == {1}


def test_a_rerun_replaces_its_own_output_and_nothing_else(small, place):
    out = place / "out"
    out.mkdir()
    (out / "notes.txt").write_text("mine")
    run(small, out, keep=0.9)
    [clip] = run(small, out).clips
    assert list(out.glob("data/*/*/*/*/*")) == [out / clip.folder]
    (out / clip.folder / "labels.json").write_text("mine")
    before = contents(out)
    with pytest.raises(InputError, match=r"labels\.json was not written by"):
        run(small, out)
    with pytest.raises(InputError, match="holds a selection from"):
        run(small / "data", out)
    with pytest.raises(InputError, match="also the history"):
        run(small, out, history=[out])
    assert contents(out) == before
    assert (out / "notes.txt").exists()


def test_an_interrupted_run_leaves_the_earlier_output(small, place):
    def stage(name):
        if name == "Saving the history":
            raise KeyboardInterrupt
        return nullcontext()

    run(small, place / "out")
    before = contents(place / "out")
    with pytest.raises(KeyboardInterrupt):
        select(small, place / "out", jobs=1, stage=stage)
    assert contents(place / "out") == before


def test_bad_folders_are_refused(small, place):
    (place / "taken/data").mkdir(parents=True)
    (place / "busy/.select").mkdir(parents=True)
    (place / "empty").mkdir()
    with (place / "busy/.select/lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for source, out, message in (
            (small, small / "out", "never altered"),
            (small, place / "taken", "did not write it"),
            (place / "empty", small / "data/out", "must hold recordings only"),
            (small, place / "busy", "Another `select`"),
            (small, place / "rgb", "SimLingo"),
            (place / "nowhere", place / "out", "no such folder"),
            (place / "empty", place / "out", "holds no route"),
        ):
            with pytest.raises(InputError, match=message):
                run(source, out)
    assert not (place / "out").exists()


def test_the_share_may_be_a_percentage_and_a_bare_ten_is_explained(capsys):
    add_arguments(parser := argparse.ArgumentParser())
    assert parser.parse_args(["src", "--out", "out", "--keep", "10%"]).keep == 0.1
    for text in ("10", "0", "nan", "a tenth"):
        with pytest.raises(SystemExit):
            parser.parse_args(["src", "--out", "out", "--keep", text])
        assert "write 0.1 or 10%" in capsys.readouterr().err


def test_a_history_is_recalibrated_when_the_built_in_rules_have_changed(first, monkeypatch):
    monkeypatch.setattr(risk_settings, "BUILT_IN", risk_settings.BUILT_IN[1:])
    assert Selector(settings(**SHORT, keep=0.25), History.load(first[0])).recalibrated


def test_a_damaged_or_newer_history_is_refused(first, place):
    (place / "cut.zip").write_bytes((first[0] / "history.zip").read_bytes()[:-100])
    with zipfile.ZipFile(place / "newer.zip", "w") as archive:
        archive.writestr("history.json", '{"format": 99}')
    for name, message in (
        ("cut.zip", "not a whole history"),
        ("none.zip", "not a whole history"),
        ("newer.zip", "Upgrade"),
    ):
        with pytest.raises(InputError, match=message):
            History.load(place / name)


def test_a_cleaned_bag_is_selected_from_like_a_route(place, monkeypatch):
    monkeypatch.setenv("ROUTEWARDEN_KEY", "a key for this test only")
    routewarden.export(add_route(place / "src", "Town01_Rep0_a", 60), place / "drive.mcap")
    routewarden.clean([place / "drive.mcap"], place / "cleaned", settings={"clean.privacy.pictures": "all"}, jobs=1)
    selection = run(place / "cleaned", place / "out", keep=0.3)
    assert selection.clips
    for clip in selection.clips:
        frames = (place / "out" / clip.folder / "frames.jsonl").read_text().splitlines()
        assert [json.loads(line)["index"] for line in frames] == list(range(clip.last_frame - clip.first_frame + 1))
        assert any((place / "out" / clip.folder / "pictures").iterdir())
