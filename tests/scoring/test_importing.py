import errno
import json
import os
import shutil
import subprocess
import sys

import pytest
from support.inprocess import main
from support.synthetic import contents, leaderboard_result, read_json, write_json, write_route

from routestore.errors import InputError
from routestore.layout import Layout
from scoring.audit import audit
from scoring.importing import import_routes

PLACEHOLDER = {"scores": {"score_composed": 100.0}}


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def root(tmp_path):
    return tmp_path / "dataset"


@pytest.fixture
def route(source):
    return write_route(source / "a/b/Town12_Rep1_7_route0", 24, ours=False)


def adopted(root):
    [entry] = Layout(root).published()
    return root / entry.path


def test_on_request_frames_are_linked_results_copied_and_the_source_left_alone(source, route, root, capsys):
    before = contents(source)
    assert main(["import", str(source), str(root), "--json", "--link"]) == 0
    assert json.loads(capsys.readouterr().out)["imported"] == 1
    copy = adopted(root)
    assert copy.name.startswith("Town12_Rep1_7-route0_")
    assert (copy / "rgb/0003.jpg").samefile(route / "rgb/0003.jpg")
    assert not (copy / "results.json.gz").samefile(route / "results.json.gz")
    assert (copy / "results.json.gz").read_bytes() == (route / "results.json.gz").read_bytes()
    assert contents(source) == before
    assert (route / "rgb/0003.jpg").stat().st_mode & 0o200
    assert audit(root).clean == 1


def test_across_file_systems_frames_are_copied(source, route, root, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", refuse)
    import_routes(source, root, link=True)
    assert contents(adopted(root) / "rgb") == contents(route / "rgb")


def test_a_second_import_adds_only_what_is_new_even_after_a_move(source, route, root):
    import_routes(source, root)
    moved = source.rename(source.with_name("moved"))
    write_route(moved / "c" / route.name, 24, ours=False, seed=1)
    report = import_routes(moved, root)
    assert (report.imported, report.present) == (1, 1)


def test_a_route_waits_for_its_result(source, route, root):
    (route / "results.json.gz").unlink()
    assert (import_routes(source, root).unscored, list(Layout(root).published())) == (1, [])
    write_json(route / "results.json.gz", leaderboard_result())
    assert import_routes(source, root).imported == 1


def test_a_placeholder_counts_only_when_vouched_for(source, route, root, shared):
    write_json(route / "results.json.gz", PLACEHOLDER)
    assert "placeholder" in import_routes(source, root).left_out[0].message
    assert import_routes(source, root, vouch=True).imported == 1
    assert read_json(adopted(root) / "results.json.gz")["vouched"] is True
    assert read_json(adopted(root) / "results.original.json.gz") == read_json(route / "results.json.gz") == PLACEHOLDER
    subprocess.run([sys.executable, shared / "check-dataset", root], check=True)


@pytest.mark.parametrize(
    "result",
    [
        {"scores": {"score_composed": 60.0, "score_route": 100.0}},
        {"scores": {"score_composed": 100.0, "score_route": 40.0}},
        {**PLACEHOLDER, "status": "Failed - Agent crashed"},
        leaderboard_result(red_light=["ran"]),
    ],
)
def test_vouching_admits_no_bad_route(source, route, root, result):
    write_json(route / "results.json.gz", result)
    assert import_routes(source, root, vouch=True).imported == 0


def test_a_leaderboard_1_record_gets_the_keys_that_the_loaders_need(source, route, root):
    old = leaderboard_result(status="Completed")
    del old["num_infractions"], old["infractions"]["min_speed_infractions"]
    write_json(route / "results.json.gz", old)
    import_routes(source, root)
    assert read_json(adopted(root) / "results.json.gz") == leaderboard_result(status="Completed")


def test_a_broken_route_stays_out_and_is_a_finding(source, route, root, capsys):
    (route / "rgb/0005.jpg").write_bytes(b"\xff\xd8")
    assert main(["import", str(source), str(root)]) == 3
    assert f"{route}: broken: rgb/0005.jpg" in capsys.readouterr().out
    assert list(Layout(root).published()) == list(Layout(root).staging.iterdir()) == []


def test_awkward_sources_get_names_and_contents_that_the_loaders_accept(source, root):
    route = write_route(source / "routes_validation/town03/café rrgbgb [1]", 24, ours=False)
    (route / "logs").mkdir()
    (route / "rgb/.DS_Store").touch()
    (route / "route.json").write_text("[]")
    (route / "manifest.json").write_text("[]")
    (source / "loop").symlink_to(source)
    assert import_routes(source, root).imported == 1
    assert "routes_validation/Town03_Repetition0/Town03_Rep0_cafe" in str(adopted(root))
    assert audit(root, decode=True).findings == []


def test_stand_in_routes_never_join_real_ones(source, route, root, tmp_path):
    import_routes(write_route(tmp_path / "drawn/Town01_Rep0_a", 24, ours=False), root, standin=True)
    with pytest.raises(InputError, match="never mixes"):
        import_routes(source, root)
    assert import_routes(source, root, standin=True).imported == 1
    assert [run.name for run in Layout(root).data.iterdir()] == ["standin-imported"]


@pytest.mark.parametrize(
    ("src", "dst", "said"),
    [
        ("absent", "dataset", "no such folder"),
        ("source/a/b/Town12_Rep1_7_route0/boxes", "dataset", "no route folder"),
        ("source", "source/dataset", "overlap"),
        ("source", "my_rgb", "holds 'rgb'"),
    ],
)
def test_bad_folders_are_refused_before_anything_is_made(route, tmp_path, capsys, src, dst, said):
    assert main(["import", str(tmp_path / src), str(tmp_path / dst)]) == 2
    assert said in capsys.readouterr().err
    assert not (tmp_path / dst).exists()


@pytest.mark.parametrize("other", ["0", "z"])
def test_of_two_copies_the_whole_one_is_taken(source, route, root, other):
    shutil.copytree(route, source / other / route.name, ignore=shutil.ignore_patterns("results.*"))
    report = import_routes(source, root)
    assert (report.imported, report.present) == (1, 1)


def test_a_copy_of_the_dataset_adds_nothing(source, route, root, tmp_path):
    import_routes(source, root)
    report = import_routes(shutil.copytree(root / "data", tmp_path / "copy"), root)
    assert (report.imported, report.present) == (0, 1)


def test_a_placeholder_with_just_the_lists_that_loaders_read_needs_vouching(source, route, root):
    lists = {"min_speed_infractions": [], "outside_route_lanes": []}
    write_json(route / "results.json.gz", leaderboard_result(status="Completed") | {"infractions": lists})
    assert import_routes(source, root).unscored == 1
    assert import_routes(source, root, vouch=True).imported == 1


def test_a_link_brings_no_other_file_and_a_datasets_rejected_drives_stay_out(source, route, root):
    Layout(source).marker.touch()
    (source / "config.toml").write_text("private")
    dropped = write_route(source / "rejected/Town01_Rep0_dropped.1", 25, ours=False, seed=1)
    for place in ("staging/Town01_Rep0_b.1", "evaluation/drives/Town01_Rep0_c"):
        shutil.copytree(dropped, source / place)
    (route / "notes").symlink_to(source / "config.toml")
    import_routes(source, root)
    assert not (adopted(root) / "notes").exists()
    assert import_routes(source / "rejected", root).imported == 1
