import pickle
import shutil
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
from support.bags import FORMATS, drive, rig, write_bag
from support.synthetic import contents

from curation.clean.bag import CleanJob
from curation.clean.batch import clean
from curation.clean.privacy import keys
from curation.clean.settings import CleanSettings, PrivacySettings
from curation.clean.spark import SparkTask


@pytest.mark.parametrize("in_file", [False, True])
def test_a_task_holds_no_key_and_works_only_where_it_finds_the_same(tmp_path, monkeypatch, in_file):
    def set_key(key):
        (tmp_path / "key").write_text(key)
        monkeypatch.setenv(keys.VARIABLE, "unused" if in_file else key)

    set_key(key := "the secret of the driver's host")
    settings = CleanSettings(privacy=PrivacySettings(key_file=str(tmp_path / "key") if in_file else ""))
    bag, out = write_bag(tmp_path / "bag", drive(rig(), 1)), tmp_path / "out"
    [expected] = clean([bag], out, settings, jobs=1).bags
    shutil.rmtree(out / "bags" / expected.name)
    (out / "staging").mkdir()
    sent = pickle.dumps(SparkTask(CleanJob(out, settings, "settings", key.encode())))
    assert key.encode() not in sent
    set_key("the secret of another host")
    assert "does not find this host's key" in str(pickle.loads(sent)(bag))
    (tmp_path / "key").unlink()
    monkeypatch.delenv(keys.VARIABLE)
    assert "clean.privacy.key_file" in str(pickle.loads(sent)(bag))
    assert not list((out / "bags").iterdir())
    set_key(key)
    assert pickle.loads(sent)(bag).name == expected.name


def working_executor(driver, out):
    """Waits for an executor below our driver, one of whose Python workers has a bag open."""
    while driver.poll() is None:
        started = any((out / "staging").glob("*"))
        for process in psutil.Process(driver.pid).children(recursive=True) if started else ():
            with suppress(psutil.Error):
                if "python" in process.name() and any("/bag" in file.path for file in process.open_files()):
                    return next(each for each in process.parents() if "ExecutorBackend" in " ".join(each.cmdline()))
        time.sleep(0.03)
    pytest.fail("Spark ended before an executor was seen at work")


@pytest.mark.slow
@pytest.mark.parametrize("kill", [False, True])
def test_spark_gives_the_same_output_as_the_pool(tmp_path, kill):
    rng, paths, out = np.random.default_rng(0), [], tmp_path / "spark"
    for seed, form in enumerate(FORMATS * 2):
        sensors = [sensor.plant(rng, 30) for sensor in rig()]
        paths.append(write_bag(tmp_path / f"bag{seed}", drive(sensors, 30, seed, form == "ros1"), form))
    (broken := tmp_path / "broken.mcap").write_bytes(b"no bag")
    clean([*paths, broken], tmp_path / "pool", jobs=2)
    command = [
        sys.executable,
        "-m",
        "routewarden",
        "clean",
        *paths,
        broken,
        "--out",
        out,
        "--spark",
        "local-cluster[2,1,1024]",
    ]
    with (tmp_path / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log, cwd=tmp_path) as driver:
        try:
            if kill:
                executor = working_executor(driver, out)
                for process in (executor, *executor.children(recursive=True)):
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
            assert driver.wait(900) == 3, (tmp_path / "log").read_text()
        finally:
            driver.kill()
    assert ("Lost executor" in (tmp_path / "log").read_text()) == kill
    assert contents(out) == contents(tmp_path / "pool")
