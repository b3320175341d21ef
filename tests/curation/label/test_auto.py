import json
import shutil

import jsonschema
import pytest
import tomli
from msgspec.structs import replace
from support import inprocess
from support.labels import SCRIPTS, dangling, exported, route_folder, write_scene
from support.synthetic import contents

from curation import risk
from curation.label import camera, false_alarms, store
from curation.label.hazards import GIVE_WAY
from curation.risk_settings import BUILT_IN
from curation.sources import find
from curation.sources.recording import Actor, Frame
from routestore.frames.presets import FRONT_CAMERA
from routestore.records import Drive, ScenarioOutcome, read_record


@pytest.mark.parametrize(
    ("name", "kind", "first", "last"),
    [("lead", "lead_stopped", 6, 15), ("cut", "cut_in", 9, 15), ("walk", "crossing_pedestrian", 11, 20)],
)
def test_a_staged_hazard_lasts_as_long_as_the_frames_show_it(labelled, name, kind, first, last):
    found = exported(labelled, f"Town01_Rep0_{name}")[kind]
    assert (found["frame_start"], found["frame_end"]) == (first, last)
    assert (found["machine_made"], found["cue"], found["confidence"]) == (True, f"staged:{kind}", 1)
    assert "smallest gap" in found["mitigation_evidence"]
    assert not found["mitigated"]  # this ego holds its speed


def test_only_scenarios_that_played_are_labelled(tmp_path, label):
    folder = write_scene(route_folder(tmp_path / "src", "x"), "cut_in")
    scenarios = (
        ScenarioOutcome("MergerIntoSlowTraffic", True, 8, 20, actors=(99, 7), family="merge"),
        ScenarioOutcome("PriorityAtJunction", True, 22, 30, family="traffic_light"),
        ScenarioOutcome("Accident", False, 8, 20, actors=(7,), family="blocked_lane"),
        ScenarioOutcome("HardBreakRoute", None),
        ScenarioOutcome("InvadingTurn", True, 8, 20, actors=(99,), family="oncoming_in_lane"),
    )
    replace(read_record(folder), drive=Drive(frames=40, scenarios=scenarios)).write(folder)
    done = label("auto", tmp_path / "src", "--out", tmp_path / "out", "--jobs", 1)
    found = exported(tmp_path / "out", "Town01_Rep0_x").values()
    staged = {each["cue"]: (each["frame_start"], each["frame_end"]) for each in found if "staged" in each["cue"]}
    # The car drives off in frame 9, where it also shows best, and a flow has 1 s before its key frame.
    assert staged == {"staged:merge": (5, 20), "staged:traffic_light": (22, 30)}
    assert done["unseen"] == ["Town01_Rep0_x: oncoming_in_lane"]


def test_a_record_that_the_frames_contradict_makes_no_label(tmp_path, label):
    write_scene(route_folder(tmp_path / "src", "x"), "cut_in", claimed="lead_braking")
    done = label("auto", tmp_path / "src", "--out", tmp_path / "out")
    assert done["unseen"] == ["Town01_Rep0_x: lead_braking"]
    assert "lead_braking" not in exported(tmp_path / "out", "Town01_Rep0_x")


def test_a_rule_finds_what_no_record_names(tmp_path, label):
    (write_scene(route_folder(tmp_path / "src", "x"), "crossing_pedestrian") / "route.json").unlink()
    label("auto", tmp_path / "src", "--out", tmp_path / "out")
    assert exported(tmp_path / "out", "Town01_Rep0_x")["crossing_pedestrian"]["cue"] == "rule:person_in_path"


@pytest.mark.parametrize(("kind", "crosses"), [("crossing_vehicle", True), ("turning_vehicle", False)])
def test_a_vehicle_that_turns_into_the_oncoming_lane_does_not_cross(tmp_path, label, kind, crosses):
    write_scene(route_folder(tmp_path / "src", "x"), kind)
    [recording] = find.recordings(tmp_path / "src")
    assert "crossing_vehicle" in {
        each.rule for frame in recording.frames() for each in risk.assess(frame, BUILT_IN, "")
    }
    label("auto", tmp_path / "src", "--out", tmp_path / "out")
    assert ("crossing_vehicle" in exported(tmp_path / "out", "Town01_Rep0_x")) == crosses


def test_risk_rules_stay_until_they_are_given_anew(scenes, out, label, tmp_path):
    hazard = '{id = "H2-EGO-10", type = "fast", trigger_condition = "It is fast.", cues = ["rule:fast"]}'
    (tmp_path / "own.toml").write_text(f"version = 1\nhazards = [{hazard}]")

    def auto(*more):
        done = label("auto", scenes, "--out", out, "--jobs", 1, *more)
        return "H2-EGO-10 fast" in done["summary"]["by_hazard"], done["missing_rules"]

    rules = 'risk.rules=[{name="fast", min_ego_speed_mps=1}]'
    assert auto("--catalogue", tmp_path / "own.toml", "--set", rules) == auto() == (True, [])
    assert auto("--set", "risk.rules=[]") == (False, ["fast"])


def test_a_folder_that_auto_did_not_finish_gives_no_figures(scenes, tmp_path, label):
    with store.created(tmp_path / "out", scenes):
        pass
    assert "is unfinished" in label("coverage", tmp_path / "out", code=2)
    assert label("auto", scenes, "--out", tmp_path / "out", "--jobs", 1)["summary"]["recordings"] == 3


def test_labels_follow_a_moved_source_and_no_other(tmp_path, label):
    for name in ("one", "other"):
        write_scene(route_folder(tmp_path / name, name), "cut_in")
    label("auto", tmp_path / "one", "--out", tmp_path / "out")
    (tmp_path / "one").rename(tmp_path / "moved")
    assert "holds the labels of" in label("auto", tmp_path / "other", "--out", tmp_path / "out", code=2)
    assert label("auto", tmp_path / "moved", "--out", tmp_path / "out")["summary"]["labels"] == 1


def test_every_step_speaks_without_json(scenes, out, studio, tmp_path, capsys):
    (tmp_path / "p.csv").write_text("recording,hazard,first_frame,last_frame\nTown01_Rep0_cut,cut_in,9,15\n")
    (tmp_path / "own.toml").write_text("version = 2")
    for said, *arguments in (
        ("4 labels in 3 recordings", "auto", scenes, "--out", out, "--jobs", 1),
        ("Covered after cleaning: 4 of 28", "coverage", out),
        ("Not sent: 3 beyond the budget.", "push", out, "--url", studio.url, "--budget", 1),
        ("Answers: 0 new", "pull", out, "--url", studio.url),
        ("The arbiter typo has answered no task", "agree", out, "--set", "label.agreement.arbiters=typo"),
        ("Found 1 of 2 events", "f1", out, tmp_path / "p.csv"),
        ("Wrote 1 clip", "enrich", out, "--out", tmp_path / "subset", "--count", 1),
        ("At catalogue version 2", "migrate", out, "--catalogue", tmp_path / "own.toml"),
        ("Catalogue version 2: 30 hazards", "catalogue", out),
    ):
        assert inprocess.main(["label", *map(str, arguments)]) == 0
        assert said in capsys.readouterr().out
    assert "staged:cut_in" in (out / "report.html").read_text()


def test_the_files_are_openlabel(labelled, shared):
    schema = json.loads((shared / "data/openlabel/schema-1.0.0.json").read_text())
    documents = [json.loads(path.read_text()) for path in labelled.glob("*.openlabel.json")]
    assert len(documents) == 3
    for document in documents:
        jsonschema.Draft7Validator(schema).validate(document)


def test_every_reference_leads_somewhere(labelled):
    for path in labelled.glob("*.openlabel.json"):
        body = json.loads(path.read_text())["openlabel"]
        assert dangling(body) == []
        assert [tag["type"] for tag in body["tags"].values()] == ["simulated", "stand_in"]
        assert [each["name"] for each in body["objects"].values()] == ["actor 7"]


def test_projection():
    """A plate 2 m wide and 10 m from the lens, from the road up to the lens's height."""
    left, top, right, bottom = camera.project(Actor(1, "static", (8.5, 1, 0), (0, 1, 1), 0, 0), FRONT_CAMERA)
    assert (left, top) == (0.5, 0.5)
    assert ((right - left) * 1024, (bottom - top) * 512) == pytest.approx((71.7, 71.7), abs=0.1)
    assert camera.project(Actor(1, "vehicle", (-9, 0, 0), (2, 1, 1), 0, 0), FRONT_CAMERA) is None


def test_a_rerun_changes_nothing_and_keeps_a_file_that_was_edited(scenes, out, label):
    source, before = contents(scenes), contents(out)
    label("auto", scenes, "--out", out, "--jobs", 1)
    assert contents(out) == before
    path = out / "Town01_Rep0_cut.openlabel.json"
    path.write_text(edited := path.read_text().replace("close ahead", "far ahead"))
    assert label("auto", scenes, "--out", out, "--jobs", 1, code=3)["summary"]["edited_files"] == [path.name]
    assert (path.read_text(), contents(scenes)) == (edited, source)


def test_coverage_names_its_denominator_and_what_cleaning_lost(out, label):
    found = label("coverage", out)
    assert (found["covered_before"], found["covered_after"], found["denominator"]) == (5, 4, 28)
    assert (found["lost"], found["labels_lost"]) == (["H1-ENV-01 rain"], {"in rejected drives": 1})
    orders = tomli.loads((out / "gaps.toml").read_text())["plan"]["orders"]
    assert {order["hazard"] for order in orders} == {
        "blocked_lane",
        "lead_braking",
        "red_light_runner",
        "crossing_pedestrian",
        *("crossing_cyclist", "emergency_vehicle", "junction_flow", "merge", "oncoming_in_lane"),
        *("parking_exit", "control_loss", "traffic_light"),
    }
    assert {order.get(key) for order in orders for key in ("sky", "daytime")} == {"rain", "night", "low sun", None}
    crossed = label("coverage", out, "--set", "label.coverage.across=sky,daytime")
    assert crossed["denominator"] == 14 + 13 * 12 + 4
    assert label("coverage", out) == crossed


def test_a_route_that_has_gone_takes_its_file_along(scenes, tmp_path, label):
    src = shutil.copytree(scenes, tmp_path / "src")
    label("auto", src, "--out", src / "labels", "--jobs", 1)
    shutil.rmtree(route_folder(src, "cut"))
    assert label("auto", src, "--out", src / "labels", "--jobs", 1)["summary"]["recordings"] == 2
    assert len(list((src / "labels").glob("*.openlabel.json"))) == 2


def test_folders_that_are_not_for_labels_are_refused(scenes, out, tmp_path, label):
    other = write_scene(route_folder(tmp_path / "other", "x")).parents[4]
    assert "did not write" in label("auto", tmp_path / "not searched", "--out", tmp_path, code=2)
    assert "recordings only" in label("auto", other, "--out", other / "data/labels", code=2)
    assert f"holds the labels of {scenes}" in label("auto", other, "--out", out, code=2)
    assert "holds no labels" in label("coverage", other, code=2)
    with store.opened(out):
        assert "in use" in label("coverage", out, code=2)


@pytest.mark.parametrize("name", ["labels.json", "machine/Town01_Rep0_cut.json"])
def test_a_newer_format_is_refused(out, label, name):
    (out / name).write_text((out / name).read_text().replace('"format":2', '"format":3'))
    assert "from a newer routewarden" in label("coverage", out, code=2)


def test_props_without_ids_are_followed_and_flat_ones_left_out():
    def scene(frame):
        props = [((30 - 2 * frame, 0, 0), 0.5), ((30 - 2 * frame, 4, 0), 0.5), ((20 - 2 * frame, 0, 0), 0.07)]
        listed = enumerate(props[:: (-1) ** frame], 1)
        actors = tuple(Actor(-at, "static", place, (0.5, 0.5, height), 0, 0) for at, (place, height) in listed)
        return Frame(index=frame, speed_mps=8, actors=actors)

    frames = false_alarms.with_stable_ids([scene(frame) for frame in range(4)], 0.25)
    assert {(actor.id, actor.position[1]) for frame in frames for actor in frame.actors} == {(-1, 0), (-2, 4)}


def test_a_folder_of_an_earlier_release_gains_the_new_families(scenes, out, label):
    index = json.loads((out / "labels.json").read_text())
    index["catalogue"]["hazards"] = [each for each in index["catalogue"]["hazards"] if each["id"] not in GIVE_WAY]
    (out / "labels.json").write_text(json.dumps(index | {"format": 1}))
    assert label("coverage", out)["denominator"] == 20
    label("auto", scenes, "--out", out, "--jobs", 1)
    assert label("coverage", out)["denominator"] == 28


def test_coverage_and_f1_count_what_an_event_also_is(tmp_path, label):
    write_scene(route_folder(tmp_path / "src", "x"), "crossing_pedestrian", weather={"sun_altitude_angle": -30})
    label("auto", tmp_path / "src", "--out", tmp_path / "out", "--jobs", 1)
    found = exported(tmp_path / "out", "Town01_Rep0_x")
    assert (found.keys(), found["crossing_pedestrian"]["also"]) == ({"night", "crossing_pedestrian"}, ["H3-VRU-02"])
    covered = {cell["hazard_type"] for cell in label("coverage", tmp_path / "out")["cells"] if cell["covered"]}
    assert covered == {"night", "crossing_pedestrian", "person_at_night"}
    (tmp_path / "p.csv").write_text("recording,hazard,first_frame,last_frame\nTown01_Rep0_x,person_at_night,0,39\n")
    assert label("f1", tmp_path / "out", tmp_path / "p.csv")["hazards"]["H3-VRU-02 person_at_night"]["recall"] == 1


def test_a_hazard_of_version_0_2_0_that_never_reached_the_ego_has_no_label(tmp_path, label, monkeypatch):
    monkeypatch.setitem(SCRIPTS, "lead_stopped", (2, (0, 8, 39), (42, 42, 110), (0, 0, 0)))
    write_scene(route_folder(tmp_path / "src", "x"), "lead_stopped")
    done = label("auto", tmp_path / "src", "--out", tmp_path / "out", "--jobs", 1)
    assert (done["unseen"], done["summary"]["labels"]) == (["Town01_Rep0_x: lead_stopped"], 0)
