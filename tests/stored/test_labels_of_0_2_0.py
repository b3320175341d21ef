"""A label folder that version 0.2.0 made of the scripted scenes. Two model-made answers confirm its cut-in."""

import json
import subprocess
from pathlib import Path

import pytest
from support import labels
from support.inprocess import main
from support.synthetic import contents


@pytest.fixture
def stored(tmp_path):
    (folder := tmp_path / "labels").mkdir()
    subprocess.run(["tar", "xf", Path(__file__).with_name("labels-0.2.0.tar.xz"), "-C", folder], check=True)
    return folder


def all_labels(folder):
    return {name: labels.exported(folder, f"Town01_Rep0_{name}") for name in ("lead", "cut", "walk")}


def test_it_opens_whole_without_its_dataset(stored):
    before, reviews = all_labels(stored), contents(stored / "reviews")
    assert len(before["cut"]["cut_in"]["confirmed_by"]) == 2
    assert main(["label", "coverage", str(stored)]) == 0
    assert (all_labels(stored), contents(stored / "reviews")) == (before, reviews)


def test_labelling_again_keeps_the_answers_and_adds_the_new_hazards(stored, tmp_path):
    before, source = all_labels(stored), labels.write_dataset(tmp_path / "moved")
    assert main(["label", "auto", str(source), "--out", str(stored), "--jobs", "1"]) == 0
    assert all_labels(stored)["cut"] == before["cut"]
    assert "merge" in {cell["hazard_type"] for cell in json.loads((stored / "coverage.json").read_text())["cells"]}
