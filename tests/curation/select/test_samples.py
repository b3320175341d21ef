"""The files that name the samples, and their readers."""

import json
import os
import pickle
import shutil

import pytest
from support import inprocess
from support.selecting import add_route, settings

import routewarden
from curation.select.command import select
from routestore.errors import InputError

BELOW = "data/simlingo/run/routes_training/Town01_Repetition0"


def samples_of(out):
    return json.loads((out / "samples.json").read_text())


def bucket_of(out):
    return pickle.loads((out / "buckets_paths.pkl").read_bytes())["selected"]


@pytest.fixture(scope="module")
def src(tmp_path_factory):
    root = tmp_path_factory.mktemp("drives")
    for seed, letter in enumerate("abc"):
        add_route(root, f"Town01_Rep0_{letter}", 40, seed=seed)
    return root


@pytest.fixture
def out(tmp_path_factory):
    """Its path holds no test name, which the loaders might trip over."""
    return tmp_path_factory.mktemp("out")


def test_the_file_the_bucket_and_the_reader_give_the_same_frames(src, out, capsys):
    assert inprocess.main(["select", str(src), "--out", str(out), "--keep", "0.2", "--jobs", "1"]) == 0
    assert f"routewarden.open({str(src)!r}, split='training', samples={str(out)!r})" in capsys.readouterr().out
    stored = samples_of(out)
    listed = [(name, frame) for name, frames in stored["samples"].items() for frame in frames]
    assert (len(listed), stored["kept_share"], len(stored["samples"])) == (24, 0.2, 3)
    for given in (out, str(out / "samples.json"), stored["samples"]):
        assert [(each.route.name, each.frame) for each in routewarden.open(src, samples=given)] == listed
    assert bucket_of(out) == [f"database/mine/{BELOW}/{name}/measurements/{at:04}.json.gz" for name, at in listed]


def test_the_buckets_paths_begin_at_the_dataset_whichever_part_of_it_is_named(src, out):
    select(src / BELOW, out, settings(samples__simlingo_data_path="./sets/one/"), jobs=1)
    assert all(path.startswith(f"sets/one/{BELOW}/Town01_Rep0_") for path in bucket_of(out))
    assert len(routewarden.open(src, samples=out)) == 12
    with pytest.raises(InputError, match="from SimLingo's checkout"):
        select(src, out, settings(samples__simlingo_data_path=str(src)))


def test_routes_of_one_name_keep_their_own_samples(src, out):
    for name in ("one", "two"):
        shutil.copytree(src, out / "both" / name, copy_function=os.link)
    select(out / "both", out / "picked", settings(keep=0.3, duplicate_distance=0), jobs=1)
    listed = [(key, frame) for key, frames in samples_of(out / "picked")["samples"].items() for frame in frames]
    opened = routewarden.open(out / "both", samples=out / "picked")
    assert [(each.route.place, each.frame) for each in opened] == listed
    assert len(listed) == 72
    assert bucket_of(out / "picked")[-1].startswith(f"database/mine/two/{BELOW}")


def test_a_file_saved_by_an_editor_opens_and_a_wrong_one_is_explained(src, out):
    file = out / "samples.json"
    for encoding in ("utf-8-sig", "utf-16"):
        file.write_text('{"samples":\r\n{"Town01_Rep0_b": [3, 1]}}', encoding)
        assert [each.frame for each in routewarden.open(src, samples=out)] == [1, 3]
    for text, message in (
        ('{"samples": {"Town01_Rep0_b": [1', "no list of samples"),
        ('{"samples": {"Town01_Rep0_b": [1.5]}}', "no list of samples"),
        ('{"format": 2, "clips": []}', "no list of samples"),
        ('{"format": 99, "samples": []}', "Upgrade"),
        ('{"source": "/elsewhere", "samples": {"Town02_Rep0_z": [1]}}', "selected from /elsewhere"),
    ):
        file.write_text(text)
        with pytest.raises(InputError, match=message):
            routewarden.open(src, samples=out)
    file.write_text('{"samples": {"Town01_Rep0_b": [3], "Town01_Rep0_dropped": [1]}}')
    with pytest.warns(UserWarning, match="names 1 route that"):
        assert len(routewarden.open(src, samples=out)) == 1
    file.unlink()
    with pytest.raises(InputError, match="is missing"):
        routewarden.open(src, samples=out)
