import json
import shutil

import pytest
from support import labels
from support.labels import MODELS, TOKEN, aliases, answer, dangling, exported, route_folder, write_scene
from support.synthetic import contents

A, B, C = MODELS.values()


@pytest.fixture
def pull(out, studio, label):
    label("push", out, "--url", studio.url)
    return lambda code=0: label("pull", out, "--url", studio.url, code=code)


def test_push_goes_by_value_and_sends_nothing_twice(out, studio, label):
    assert label("push", out, "--url", studio.url, "--budget", 2)["beyond_budget"] == 2
    assert [label("push", out, "--url", studio.url)["pushed"] for _ in range(2)] == [2, 0]
    values = [task["data"]["value"] for task in studio.tasks]
    assert values == sorted(values, reverse=True)
    assert (len(studio.projects), studio.tasks[-1]) == (1, studio.task("H1-ENV-02"))
    assert not any(TOKEN.encode() in data for data in contents(out).values())


def test_an_unchanged_prelabel_stays_machine_made_through_a_rerun(scenes, out, studio, pull, label):
    for task in studio.tasks:
        studio.annotate(task, 1, answer(task, stars=2))
    assert [pull()["new"] for _ in range(2)] == [4, 0]
    reviews = contents(out / "reviews")
    label("auto", scenes, "--out", out, "--set", "risk.built_in=false", "--jobs", 1)
    assert contents(out / "reviews") == reviews
    for found in exported(out, "Town01_Rep0_lead").values():
        assert [found[key] for key in ("origin", "machine_made", "confirmed_by", "confidence")] == [
            "machine",
            True,
            aliases(out, A),
            0.8,
        ]


def test_edits_additions_and_rejections_are_told_apart(out, studio, pull):
    cut = studio.task("H3-VEH-03")
    box = {"rectanglelabels": ["H3-OBJ-01 blocked_lane"], "x": 90, "y": 50, "width": 5, "height": 5}
    drawn = [result | {"id": "new"} for result in answer(cut, hazard=box)]
    studio.annotate(cut, 1, answer(cut, last_frame={"number": 20}) + drawn)
    studio.annotate(studio.task("H3-VRU-01"), 1, [])
    pull()
    found = exported(out, "Town01_Rep0_cut")
    assert [found["cut_in"][key] for key in ("origin", "machine_made", "frame_end")] == ["edited", True, 20]
    assert [found["blocked_lane"][key] for key in ("origin", "machine_made", "labelled_by")] == [
        "labeller",
        False,
        aliases(out, A),
    ]
    assert dangling(json.loads((out / "Town01_Rep0_cut.openlabel.json").read_text())["openlabel"]) == []
    assert exported(out, "Town01_Rep0_walk") == {}


def test_invalid_annotations_are_reported_and_lose_no_other(out, studio, pull):
    task = studio.task("H3-VEH-03")
    key = json.loads((out / f"reviews/{task['data']['routewarden_task']}.json").read_text())["key_frame"]
    faults = {
        "no hazard of the catalogue": answer(task, hazard={"rectanglelabels": ["Unicorn"]}),
        "outside the picture": answer(task, hazard={"x": 300}),
        "5 frames or more": answer(task, first_frame={"number": key}, last_frame={"number": key + 3}),
        "end by 39": answer(task, last_frame={"number": 40}),
        "no mitigation_evidence": answer(task, mitigation_evidence={"text": ["NaN"]}),
        "uncertainty will not do": answer(task, stars=9),
        "not of this form": [7],
    }
    studio.annotate(task, 1, answer(task))
    for result in faults.values():
        studio.annotate(task, 2, result)
    studio.annotate(task, 3, [], was_cancelled=True)
    done = pull(code=3)
    assert (done["new"], done["skipped"]) == (1, 1)
    for message, invalid in zip(faults, done["invalid"], strict=True):
        assert (message in invalid["problem"], invalid["labeller"]) == (True, B)
    assert exported(out, "Town01_Rep0_cut")["cut_in"]["confirmed_by"] == aliases(out, A)


def test_one_sure_labeller_outweighs_two_who_guess(out, studio, pull):
    task = studio.task("H3-VEH-03")
    studio.annotate(task, 1, answer(task, 1, hazard={"rectanglelabels": ["H3-VEH-02 lead_braking"]}))
    for model in (2, 3):
        studio.annotate(task, model, answer(task, 5))
    pull()
    [found] = exported(out, "Town01_Rep0_cut").values()
    assert (found["hazard_type"], found["confidence"]) == ("lead_braking", round(1 / 1.4, 3))
    assert (found["disputed"], "brakes hard" in found["trigger_condition"]) == (True, True)


def test_the_queue_of_select_sets_the_order(out, studio, label, tmp_path):
    clips = [("lead", 10, 0, 20, 0.9), ("cut", 35, 30, 39, 0.5)]
    tasks = [
        {"route": f"Town01_Rep0_{name}", "frame": frame, "first_frame": first, "last_frame": last, "value": value}
        | {"reason": "", "picture": None, "prelabels": {"rules": [], "actors": [], "prediction": {}}}
        for name, frame, first, last, value in clips
    ]
    (tmp_path / "queue.json").write_text(json.dumps({"format": 1, "source": "", "tasks": tasks}))
    label("push", out, "--url", studio.url, "--queue", tmp_path)
    assert [(task["data"]["value"], len(task["predictions"])) for task in studio.tasks] == [(0.9, 1), (0.5, 0)]
    (tmp_path / "queue.json").write_text(json.dumps({"format": 1, "source": str(tmp_path), "tasks": tasks}))
    assert "was selected from" in label("push", out, "--url", studio.url, "--queue", tmp_path, code=2)


def test_a_tie_goes_to_review_until_an_arbiter_settles_it(out, studio, pull, label):
    task = studio.task("H3-VEH-03")
    for each in studio.tasks:
        studio.annotate(each, 1, answer(each, 3))
        studio.annotate(each, 2, [] if each is task else answer(each))
    assert pull()["to_review"] == 1
    found = label("agree", out, code=3)
    assert found["pairs"] == [{"labellers": [A, B], "tasks": 4, "alike": 3, "kappa": 9 / 13, "review": True}]
    assert {"entropy 1.00 on the hazard", f"kappa 0.69 between {A} and {B}"} <= set(found["review"][0]["reasons"])
    assert exported(out, "Town01_Rep0_cut")["cut_in"]["disputed"]
    studio.annotate(task, 3, [])
    pull()
    assert label("agree", out, "--set", f"label.agreement.arbiters={C}")["review"] == []
    assert label("coverage", out)["labels_lost"]["overruled by labellers"] == 1


def test_an_arbiter_stays_when_other_settings_are_given(out, studio, pull, label, tmp_path):
    task = studio.task("H3-VEH-03")
    studio.annotate(task, 1, answer(task, 3))
    studio.annotate(task, 2, [])
    pull()
    assert label("agree", out, "--set", f"label.agreement.arbiters={B},typo")["absent_arbiters"] == ["typo"]
    (tmp_path / "team.toml").write_text("[label.studio]\nbudget = 5\n")
    for kappa in (0.9, 0.85):
        found = label("agree", out, "--config", tmp_path / "team.toml", "--set", f"label.agreement.min_kappa={kappa}")
        assert (found["min_kappa"], exported(out, "Town01_Rep0_cut")) == (kappa, {})


def test_what_travels_with_a_dataset_names_no_account(out, studio, pull, label, tmp_path):
    for task in studio.tasks:
        studio.annotate(task, 1, answer(task))
        studio.annotate(task, 2, answer(task, mitigation_evidence={"text": ["It braked."]}))
    pull()
    assert len(set(aliases(out, A, B))) == 2
    label("enrich", out, "--out", tmp_path / "subset", "--count", 1)
    paths = [*out.glob("*.openlabel.json"), *tmp_path.glob("subset/clips/*/*.json")]
    assert [("labeller-" in path.read_text(), "example.invalid" in path.read_text()) for path in paths] == [
        (True, False)
    ] * 4


def test_answers_do_not_pass_to_another_drive_of_the_route(tmp_path, studio, label):
    src, out = tmp_path / "src", tmp_path / "out"
    write_scene(route_folder(src, "x"), "cut_in")
    label("auto", src, "--out", out)
    label("push", out, "--url", studio.url)
    studio.annotate(studio.tasks[0], 1, [])
    shutil.rmtree(route_folder(src, "x"))
    write_scene(route_folder(src, "x"), "cut_in", seed=1)
    assert "has gone or changed" in label("push", out, "--url", studio.url, code=2)
    label("auto", src, "--out", out)
    summary = label("pull", out, "--url", studio.url)["summary"]
    assert (summary["stale_tasks"], summary["labels"]) == (1, 1)


def test_the_token_follows_no_redirect(out, studio, label):
    with labels.studio() as other:
        studio.redirect = f"{other.url}/api/projects/"
        assert "redirects" in label("push", out, "--url", studio.url, code=2)
        assert other.requests == []


def test_a_missing_url_and_a_missing_or_wrong_token_are_refused(out, studio, label, tmp_path, monkeypatch):
    assert "--url" in label("push", out, code=2)
    assert "secret" not in label("push", out, "--url", studio.url.replace("//", "//me:secret@"), code=2)
    (tmp_path / "token").write_text("wrong\n")
    assert "refuses the token" in label("push", out, "--url", studio.url, "--token-file", tmp_path / "token", code=2)
    monkeypatch.delenv("LABEL_STUDIO_API_KEY")
    assert "holds no token" in label("pull", out, "--url", studio.url, code=2)
