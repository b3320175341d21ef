"""`routewarden language`, on the dataset that version 0.2.0 collected and on copies of its route."""

import fcntl
import json
import os
import shutil
import subprocess
from pathlib import Path

import msgspec
import pytest
from support import language_checkout
from support.inprocess import main
from support.odd_maps import OddMap
from support.synthetic import contents, read_json, write_json

from routestore import route_xml
from routestore.language_files import COMMENTARY, QUESTIONS
from routestore.layout import Layout
from routestore.publish import publish
from routestore.records import read_record
from routestore.routes import Route, Scenario

FRAMES, COMMENTS = 43, 24


class Labelling:
    def __init__(self, folder, capsys):
        # The generators would fail on a path with these words.
        self.root, self._capsys = folder / "data" / "boxes parking_lane", capsys
        self.root.mkdir(parents=True)
        subprocess.run(
            ["tar", "xf", Path(__file__).parents[1] / "stored/dataset-0.2.0.tar.xz", "-C", self.root], check=True
        )
        self.checkout = language_checkout.write(folder / "simlingo")
        [self.route] = map(Path, Layout(self.root).published())

    def __call__(self, *options, code=0):
        arguments = ["language", self.root, "--checkout", self.checkout, "--json", "--jobs", "1", *options]
        assert main(list(map(str, arguments))) == code
        printed = self._capsys.readouterr()
        self.errors = printed.err
        return json.loads(printed.out or "null")

    def label(self, kind, frame, route=None):
        return read_json(kind.folder(route or self.route) / kind.stream / f"{frame:04}.json.gz")

    def position(self, frame):
        return (*read_json(self.route / f"measurements/{frame:04}.json.gz")["pos_global"], 0.0)

    def as_pdm_lites(self):
        for path in (self.route / "boxes").iterdir():
            path.unlink()
            write_json(path, [{"class": "ego_info", "affects_ego_40": None}])

    def rewrite_record(self, **changes):
        record = msgspec.structs.replace(read_record(self.route), **changes)
        (self.route / "route.json").unlink()
        record.write(self.route)


@pytest.fixture
def language(tmp_path, capsys):
    return Labelling(tmp_path, capsys)


def test_a_route_of_0_2_0_gets_its_lane_fields_from_the_map_and_stays_unchanged(language):
    before = contents(language.root / "data"), contents(language.checkout)
    report = language()
    assert report["commentary"] == {"eligible": COMMENTS, "labelled": COMMENTS, "missing": []}
    assert report["questions"] == {"eligible": FRAMES, "labelled": FRAMES, "missing": []}
    assert "non-commercial" in language.errors
    assert (contents(language.root / "data"), contents(language.checkout)) == before
    where_the_loader_looks = str(language.route.relative_to(language.root)).replace("data/", "drivelm/")
    label = read_json(language.root / where_the_loader_looks / "vqa/0040.json.gz")
    assert language.root / label["image"] == language.route / "rgb/0040.jpg"
    assert label["boxes"][-1].keys() >= {"junction_id", "next_road_ids", "left_lane_marking_type", "affects_ego_40"}


def test_a_route_of_0_2_0_is_left_out_with_another_map_or_none(language, tmp_path):
    (tmp_path / "Town90.xodr").write_text(OddMap().opendrive)
    [left_out] = language("--maps", tmp_path, code=2)["left_out"]
    assert "was not driven on the roads of" in left_out["cause"]
    language.rewrite_record(route=Route("Town07", ()))
    [left_out] = language(code=2)["left_out"]
    assert "Give --maps a folder with Town07.xodr" in left_out["cause"]


def test_missing_labels_are_counted_by_cause_and_again_without_new_work(language, monkeypatch):
    monkeypatch.setenv("FAULT_commentary", "raise 12")
    monkeypatch.setenv("FAULT_vqa", "skip 3")
    report = language()
    [failed], [skipped] = report["commentary"]["missing"], report["questions"]["missing"]
    assert "ValueError at carla_commentary_generator_main.py" in failed["cause"]
    assert failed["cause"].endswith("Unknown position of vehicle N.")
    assert (failed["count"], failed["first"][-12:]) == (1, "0012.json.gz")
    assert "passed over it" in skipped["cause"]
    assert (report["commentary"]["labelled"], report["questions"]["labelled"]) == (COMMENTS - 1, FRAMES - 1)
    assert language("--python", "false") == report | {"labelled_now": 0, "labelled_before": 1}


def test_a_run_that_dies_leaves_no_half_route_and_the_next_gives_the_same_labels(language, monkeypatch):
    monkeypatch.setenv("FAULT_vqa", "die 20")
    language(code=75)
    assert "stopped at frame 20" in language.errors
    assert not contents(language.root / QUESTIONS.tree)
    monkeypatch.delenv("FAULT_vqa")
    monkeypatch.setenv("FAULT_commentary", "die all")  # the comments are finished, so this is never reached
    assert language()["questions"]["labelled"] == FRAMES
    monkeypatch.delenv("FAULT_commentary")
    first = contents(language.root / COMMENTARY.tree)
    (COMMENTARY.folder(language.route) / "commentary/0015.json.gz").unlink()
    assert language()["labelled_now"] == 1
    assert contents(language.root / COMMENTARY.tree) == first


def test_a_route_on_which_every_frame_fails_is_tried_again(language, monkeypatch):
    monkeypatch.setenv("FAULT_commentary", "raise all")
    assert "no commentary at all" in language(code=2)["left_out"][0]["cause"]
    monkeypatch.delenv("FAULT_commentary")
    assert language()["commentary"]["labelled"] == COMMENTS


def test_routes_are_labelled_side_by_side_and_labels_of_another_tool_stay(language):
    copies = [shutil.copytree(language.route, language.route.with_name(f"Town90_Rep0_{name}")) for name in "ab"]
    theirs = COMMENTARY.folder(copies[0]) / "commentary/0010.json.gz"
    theirs.parent.mkdir(parents=True)
    theirs.write_text("theirs")
    report = language("--jobs", "2", code=3)
    assert (report["labelled_now"], report["questions"]["labelled"]) == (2, 2 * FRAMES)
    assert "Another tool" in report["left_out"][0]["cause"]
    assert theirs.read_text() == "theirs"


def test_a_new_drive_of_a_route_never_meets_the_labels_of_the_old_one(language):
    language()
    staged = language.route.rename(language.root / "again")
    assert publish(staged, language.route)
    assert not contents(language.root / COMMENTARY.tree)
    assert not contents(language.root / QUESTIONS.tree)


def test_each_frame_of_an_external_collector_has_the_scenario_that_was_triggered_last(language):
    language.as_pdm_lites()
    scenarios = tuple(
        Scenario(name, language.position(frame), 0.0, {}) for name, frame in (("MergerIntoSlowTraffic", 42), ("<A>", 5))
    )
    language.rewrite_record(collector="external", route=Route("Town90", (), scenarios=scenarios))
    report = language()
    assert language.label(COMMENTARY, 10)["scenario"] == "<A>"
    assert language.label(COMMENTARY, 10)["boxes"] == read_json(language.route / "boxes/0010.json.gz")
    assert 20 < report["questions"]["eligible"] == report["questions"]["labelled"] < FRAMES


def test_an_imported_route_takes_its_scenario_from_the_route_file_that_it_was_driven_from(language, tmp_path):
    language.as_pdm_lites()
    start, goal = language.position(0), language.position(FRAMES - 1)
    (language.route / "route.json").unlink()
    (language.root / "state/routes.index").unlink(missing_ok=True)
    imported = language.route.rename(language.route.with_name("Town90_Rep0_17-route0-01-10-12-00-00_0123456789"))
    assert "Give --routes" in language(code=2)["left_out"][0]["cause"]

    def write(name, scenario, points):
        (tmp_path / "routes" / name).parent.mkdir(parents=True, exist_ok=True)
        route_xml.write(Route("Town90", (), points, (Scenario(scenario, start, 0.0, {}),)), tmp_path / "routes" / name)

    write("a/17.xml", "Accident", (start, goal))
    write("a/18.xml", "ParkedObstacle", (start, goal))
    write("b/17.xml", "ControlLoss", (goal, start))
    write("c/17.xml", "HardBreakRoute", (start, goal))
    assert "different scenarios" in language("--routes", tmp_path / "routes", code=2)["left_out"][0]["cause"]
    shutil.rmtree(tmp_path / "routes/c")
    language("--routes", tmp_path / "routes")
    assert language.label(QUESTIONS, 0, imported)["scenario"] == "Accident"


def test_an_external_collectors_route_with_a_damaged_file_is_left_out(language):
    language.as_pdm_lites()
    language.rewrite_record(collector="external")
    (language.route / "boxes/0012.json.gz").write_text("no gzip")
    assert "missing or damaged" in language(code=2)["left_out"][0]["cause"]


def test_another_rig_is_refused_with_the_preset_to_use(language):
    language.rewrite_record(settings={"collector": {"sensors": "nuscenes"}})
    assert "collector.sensors = simlingo" in language(code=2)["left_out"][0]["cause"]


def test_bad_input_names_its_remedy_and_writes_no_label(language, tmp_path):
    main_file = next(language.checkout.rglob("carla_vqa_generator_main.py"))
    main_file.write_text("import absent_package")
    for options, words in (
        (("--checkout", tmp_path), "Name a clone of"),
        (("--python", "no-such-python"), "cannot be run"),
        (("--routes", tmp_path / "absent"), "No such file"),
        (("--maps", main_file), "Name the folder"),
        ((), "No module named 'absent_package'"),
    ):
        language(*options, code=2)
        assert words in language.errors
    with (language.root / "state/language.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        language(code=2)
        assert "Wait for it to end" in language.errors
    assert not (language.root / COMMENTARY.tree).exists()
    language.root = tmp_path
    language(code=2)
    assert "is no routewarden dataset" in language.errors


@pytest.mark.slow
@pytest.mark.skipif("SIMLINGO" not in os.environ, reason="needs a checkout in SIMLINGO, and SIMLINGO_PYTHON")
def test_simlingos_own_generators_label_every_frame(language):
    report = language("--checkout", os.environ["SIMLINGO"], "--python", os.environ["SIMLINGO_PYTHON"])
    assert (report["commentary"]["labelled"], report["questions"]["labelled"]) == (COMMENTS, FRAMES)
    assert language.label(QUESTIONS, 20)["QA"]["perception"]


def test_it_warns_of_a_checkout_from_which_the_loader_finds_no_labels(language, tmp_path):
    language()
    assert "will find none" not in language.errors
    language.checkout = language_checkout.write(tmp_path / "bigdata" / "simlingo")
    language()
    assert "will find none of these labels" in language.errors
