import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
from support.bags import FORMATS, drive, rig, write_bag
from support.synthetic import contents

from curation.clean.batch import clean

pytestmark = pytest.mark.slow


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
