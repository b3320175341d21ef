"""A dataset that version 0.2.0 collected on the stand-in. It was stopped after the first of its two routes.

Its settings are in its config.toml. The JPEG quality is very low, to keep the archive small.
"""

import gzip
import json
import subprocess
from importlib.metadata import version
from pathlib import Path

import msgspec
import pytest
from support.inprocess import main
from support.synthetic import contents

import routewarden
from routestore.frames import streams
from routestore.frames.labels import EgoInfo
from routestore.frames.reader import RouteReader
from routestore.records import read_record

FRAMES = 43
needs_its_carla_version = pytest.mark.skipif(version("carla") != "0.9.16", reason="it was collected on CARLA 0.9.16")


@pytest.fixture
def stored(run):
    run.root.mkdir()
    subprocess.run(["tar", "xf", Path(__file__).with_name("dataset-0.2.0.tar.xz"), "-C", run.root], check=True)
    return run


def audit(root, capsys):
    capsys.readouterr()
    assert main(["audit", str(root), "--json", "--jobs", "1"]) == 0
    return json.loads(capsys.readouterr().out)


def test_it_opens_and_passes_an_audit_unchanged(stored, capsys):
    before = contents(stored.root)
    assert stored.status()["routes"] == {"planned": 2, "accepted": 1, "rejected": 0, "failed": 0, "pending": 1}
    found = audit(stored.root, capsys)
    assert (found["clean"], found["frames"], found["older_gate"], found["findings"]) == (1, FRAMES, 1, [])
    assert contents(stored.root) == before


def test_the_label_structs_hold_every_field_and_encode_to_the_stored_bytes(stored):
    [route] = map(RouteReader, stored.published().values())
    for index in range(FRAMES):
        assert msgspec.json.encode(route.measurement(index)) == gzip.decompress(route.read(streams.MEASUREMENTS, index))
        text = gzip.decompress(route.read(streams.BOXES, index))
        ego_info = msgspec.convert(json.loads(text)[-1], EgoInfo)
        assert msgspec.json.encode([*route.boxes(index).values(), ego_info]) == text


@needs_its_carla_version
def test_a_run_adds_the_missing_route_and_leaves_the_stored_one(stored, capsys):
    [(name, folder)] = stored.published().items()
    before = contents(folder)
    assert stored.run("--set", "collector.first_contact=false")["routes"]["accepted"] == 2
    assert contents(folder) == before
    assert {each: read_record(path).format for each, path in stored.published().items()} == {
        name: 1,
        "Town90_Rep0_83782cdeaf757d2e": 3,
    }
    assert audit(stored.root, capsys)["clean"] == 2


def test_a_run_with_other_sensors_is_refused(stored, capsys):
    before = contents(stored.root / "data")
    assert main(["run", str(stored.root), "--set", "collector.sensors=simlingo"]) == 2
    assert "collector.sensors = camera, and now it is simlingo" in capsys.readouterr().err
    assert contents(stored.root / "data") == before


def test_the_reader_opens_it_with_the_shift_of_its_drive(stored):
    dataset = routewarden.open(stored.root)
    sample = dataset[-1]
    assert (len(dataset), sample["streams"]["rgb"].shape, sample.boxes[0].kind) == (
        FRAMES - 10,
        (512, 1024, 3),
        "ego_car",
    )
    shift_m = sample.calibration("rgb_augmented").to_ego[1, 3]
    assert shift_m == pytest.approx(sample.measurement.augmentation_translation, abs=1e-5)
