"""The page of a label folder, and the contact sheets for judging labels."""

import base64
import csv
import json
import re
import shutil

import cv2
import numpy as np
from msgspec.structs import replace
from support.labels import MODELS, aliases, answer, route_folder

from benchmarks import label_sheets
from curation.label import gallery, store


def page_data(out):
    return json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', (out / "report.html").read_text(), re.DOTALL)[1])


def test_each_label_has_its_picture_with_its_actor_marked(labelled):
    entries = page_data(labelled)["gallery"]
    assert [each["hazard"].split()[1] for each in entries] == ["lead_stopped", "cut_in", "crossing_pedestrian", "fog"]
    sheets = store.read(labelled).sheets
    for entry in entries[:3]:
        jpeg = base64.b64decode(entry["picture"].partition(",")[2])
        pixels = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR).astype(int)
        rows, columns = np.nonzero(pixels[..., [0, 2]].min(axis=2) - pixels[..., 1] > 110)
        [box] = [each.box for each in sheets[entry["recording"]].labels if each.box]
        assert abs(np.median(columns) / pixels.shape[1] - (box[0] + box[2]) / 2) < box[2] - box[0]
        assert abs(np.median(rows) / pixels.shape[0] - (box[1] + box[3]) / 2) < box[3] - box[1]


def test_pictures_outlast_the_dataset_but_not_their_labels(scenes, tmp_path, label):
    src, out = shutil.copytree(scenes, tmp_path / "src"), tmp_path / "out"
    label("auto", src, "--out", out, "--jobs", 1)
    shutil.rmtree(route_folder(src, "cut"))
    label("coverage", out)
    assert all(each["picture"] for each in page_data(out)["gallery"])
    label("auto", src, "--out", out, "--jobs", 1)
    assert len(list(out.glob("pictures/*"))) == 3


def test_past_the_limit_the_weather_gives_way(out, label, monkeypatch):
    monkeypatch.setattr(gallery, "MAX_LABELS", 3)
    label("coverage", out)
    assert [each["hazard"][:2] for each in page_data(out)["gallery"]] == ["H3"] * 3


def test_the_page_names_labellers_by_alias_only(out, label, studio):
    label("push", out, "--url", studio.url)
    for task in studio.tasks:
        studio.annotate(task, 1, answer(task))
        studio.annotate(task, 2, answer(task) if task["id"] % 2 else [])
    label("pull", out, "--url", studio.url)
    label("agree", out, "--set", "label.agreement.arbiters=absent@example.invalid", code=3)
    assert "example.invalid" not in (out / "report.html").read_text()
    shown, wanted = page_data(out)["agreement"], aliases(out, MODELS[1], MODELS[2])
    assert sorted(shown["pairs"][0]["labellers"]) == sorted(shown["review"][0]["answers"]) == wanted
    assert all(alias in shown["review"][0]["reasons"][-1] for alias in wanted)


def test_contact_sheets_hold_a_seeded_sample(labelled, tmp_path, capsys):
    for name in ("one", "again"):
        label_sheets.main([str(labelled), "--out", str(tmp_path / name), "--count", "2", "--seed", "5"])
    assert "Drew 2 of 3 labels" in capsys.readouterr().out
    one, again = ((tmp_path / name / "sample.csv").read_text() for name in ("one", "again"))
    assert one == again
    assert {row["sheet"] for row in csv.DictReader(one.splitlines())} == {"sheet_01.png"}
    assert cv2.imread(str(tmp_path / "one/sheet_01.png")).shape == (2 * 518, 1536, 3)


def test_a_sheet_shows_both_ends_of_a_label_and_its_key_frame(labelled):
    _, sheet, label = label_sheets.population([labelled])[0]
    for key in range(8, 31):
        shown = label_sheets.shown_frames(replace(label, first_frame=8, last_frame=30, key_frame=key), sheet)
        assert shown == sorted({4, 8, key, 30, *shown})
