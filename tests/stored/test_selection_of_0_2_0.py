"""What `select` of version 0.2.0 made of the stored dataset, with `--keep 0.3` and pictures 32 pixels wide.

The archive leaves out the report, and the clip's frames, which are links to all those of the dataset's one route.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import routewarden
from curation.select import queue


@pytest.fixture
def stored(tmp_path_factory):
    src, out = tmp_path_factory.mktemp("drives"), tmp_path_factory.mktemp("picked")
    for name, folder in (("dataset", src), ("selection", out)):
        subprocess.run(["tar", "xf", Path(__file__).with_name(f"{name}-0.2.0.tar.xz"), "-C", folder], check=True)
    [clip] = json.loads((out / "selection.json").read_text())["clips"]
    for stream in filter(Path.is_dir, (src / clip["source"]).iterdir()):
        shutil.copytree(stream, out / clip["folder"] / stream.name, copy_function=os.link, dirs_exist_ok=True)
    (out / ".select/source").write_bytes(bytes(src))
    return src, out


def test_its_clips_and_its_queue_open_and_it_has_no_samples(stored):
    src, out = stored
    assert (len(routewarden.open(out)), len(queue.read(out).tasks)) == (33, 1)
    with pytest.raises(routewarden.InputError, match="wrote only clips"):
        routewarden.open(src, samples=out)


def test_its_history_is_built_on(stored, tmp_path_factory):
    src, out = stored
    later = routewarden.select(src, tmp_path_factory.mktemp("later"), settings={"select.history": [str(out)]}, jobs=1)
    assert (later.cold_start, later.recalibrated, later.sampling.frames_kept) == (False, True, 4)


def test_a_rerun_replaces_it_but_not_a_bucket_file_of_the_users(stored):
    src, out = stored
    (out / "buckets_paths.pkl").write_text("mine")
    with pytest.raises(routewarden.InputError, match=r"buckets_paths\.pkl was not written by"):
        routewarden.select(src, out, jobs=1)
    (out / "buckets_paths.pkl").unlink()
    for keep, samples in ((0.1, 4), (0.2, 9)):
        routewarden.select(src, out, keep=keep, jobs=1)
        assert len(routewarden.open(src, samples=out)) == samples
