import pytest
from support.labels import answer, exported


def hazard(hazard_id, name, more=""):
    return f'[[hazards]]\nid = "{hazard_id}"\ntype = "{name}"\ntrigger_condition = "It happens."\n{more}\n'


def change(old, new, version=2):
    return f"[[changes]]\nversion = {version}\nfrom = {old}\nto = {new}\n"


SECOND = (
    hazard("H3-VEH-10", "lead_vehicle")
    + hazard("H3-VRU-10", "adult")
    + hazard("H3-VRU-11", "child")
    + change(["H3-VEH-01", "H3-VEH-02"], ["H3-VEH-10"])
    + change(["H3-VRU-01"], ["H3-VRU-10", "H3-VRU-11"])
    + change(["H1-ENV-02"], [])
)


@pytest.fixture
def write(tmp_path):
    def written(version, text):
        (tmp_path / "own.toml").write_text(f"version = {version}\n{text}")
        return tmp_path / "own.toml"

    return written


def test_labels_follow_a_merge_a_split_a_retirement_and_a_rename(scenes, out, studio, label, write):
    label("push", out, "--url", studio.url)
    studio.annotate(studio.task("H3-VEH-01"), 1, answer(studio.task("H3-VEH-01")))
    label("pull", out, "--url", studio.url)
    done = label("migrate", out, "--catalogue", write(2, SECOND), code=3)
    assert (done["migrated"], done["undecided"], done["retired"]) == (1, 1, 1)
    assert exported(out, "Town01_Rep0_walk")["crossing_pedestrian"]["candidates"] == ["H3-VRU-10", "H3-VRU-11"]
    covered = {cell["hazard_type"] for cell in label("coverage", out)["cells"] if cell["covered"]}
    assert covered == {"lead_vehicle", "cut_in"}

    third = SECOND + hazard("H3-CAR-01", "ahead") + change(["H3-VEH-10"], ["H3-CAR-01"], 3)
    label("auto", scenes, "--out", out, "--catalogue", write(3, third), "--jobs", 1)
    [found] = exported(out, "Town01_Rep0_lead").values()
    assert (found["hazard_id"], found["machine_made"], len(found["confirmed_by"])) == ("H3-CAR-01", True, 1)
    assert "Use the newer file" in label("migrate", out, "--catalogue", write(2, SECOND), code=2)
    assert "what became of" in label("migrate", out, "--catalogue", write(4, SECOND), code=2)


def test_a_labeller_decides_a_split(out, studio, label, write):
    label("push", out, "--url", studio.url)
    before = studio.task("H3-VRU-01")
    studio.annotate(before, 1, answer(before))
    label("pull", out, "--url", studio.url)
    label("migrate", out, "--catalogue", write(2, SECOND), code=3)
    label("push", out, "--url", studio.url, "--budget", 1)
    assert (studio.tasks[-1]["project"], studio.tasks[-1]["predictions"]) == (2, [])
    studio.annotate(studio.tasks[-1], 2, answer(before, hazard={"rectanglelabels": ["H3-VRU-11 child"]}))
    assert label("pull", out, "--url", studio.url)["summary"]["undecided"] == 0
    assert exported(out, "Town01_Rep0_walk")["child"]["origin"] == "edited"


def test_an_older_catalogue_keeps_a_type_that_is_now_built_in(label, write):
    listed = label("catalogue", "--catalogue", write(1, hazard("H3-EMG-01", "emergency_vehicle")))["hazards"]
    assert [each["id"] for each in listed if each["type"] == "emergency_vehicle"] == ["H3-EMG-01"]


def test_own_hazards_are_found_by_own_rules(scenes, out, label, write):
    own = write(1, hazard("H2-EGO-09", "brisk", 'cues = ["rule:brisk"]'))
    rules = 'risk.rules=[{name="brisk", min_ego_speed_mps=5.5}, {name="other", min_ego_speed_mps=50}]'
    done = label("auto", scenes, "--out", out, "--catalogue", own, "--set", rules, "--jobs", 1)
    assert (done["summary"]["by_hazard"]["H2-EGO-09 brisk"], done["unused_rules"]) == (3, ["other"])
    assert label("coverage", out)["denominator"] == 29


@pytest.mark.parametrize(
    ("version", "text", "message"),
    [
        (1, hazard("UH-01", "x"), "such as H3-ANI-01"),
        (1, hazard("H3-ANI-01", "x") * 2, "defined twice"),
        (1, hazard("H3-ANI-01", "fog"), "both of type fog"),
        (1, hazard("H3-ANI-01", "x", 'cues = ["sky:fog"]'), "cannot have the cue"),
        (1, hazard("H3-VEH-01", "x"), "Raise its version to 2"),
        (1, change(["H3-VEH-01"], []), "Raise the file's own version"),
        (2, change(["H3-VEH-01"], ["H3-VEH-99"]), "not defined"),
        (2, change(["H3-VEH-01"], ["H1-ENV-01"]), "crosses levels"),
        (2, change(["H3-VEH-01"], ["H3-VEH-01", "H3-VEH-02"]), "new id"),
        (3, change(["H3-VEH-01"], ["H3-VEH-02"]) + change(["H3-VEH-02"], ["H3-VEH-01"], 3), "no id is used again"),
    ],
)
def test_a_bad_catalogue_is_refused(labelled, label, write, version, text, message):
    assert message in label("catalogue", labelled, "--catalogue", write(version, text), code=2)
