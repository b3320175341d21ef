"""Runs one task a bag on Spark. Bags, OUT and the key must have the same paths on every executor."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from curation.clean.bag import CleanJob, clean_bag
from curation.clean.privacy import keys
from curation.clean.results import BagReport
from routestore.errors import InputError
from routestore.processes.parallel import Progress


class SparkTask:
    """What is sent to the executors. Spark's traffic is not encrypted by default, so each reads the key itself."""

    def __init__(self, job: CleanJob) -> None:
        self._job = replace(job, key=b"")
        self._key_file = keys.file_of(job.settings.privacy.key_file)
        self._proof = job.pseudonymiser().digest(job.fingerprint)

    def _with_key(self) -> CleanJob:
        with suppress(OSError):
            job = replace(self._job, key=keys.read(self._key_file))
            if job.pseudonymiser().digest(job.fingerprint) == self._proof:
                return job
        raise InputError(
            f"An executor does not find this host's key in {self._key_file or f'${keys.VARIABLE}'}. Copy the key to a "
            "file that all executors can read, and name that in clean.privacy.key_file."
        )

    def __call__(self, bag: Path) -> BagReport | Exception:
        try:
            return clean_bag(self._with_key(), bag)
        except (InputError, OSError) as error:  # for the driver to raise as what it is
            return error


def _context(master: str) -> Any:
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise InputError(
            "--spark needs Java 17 or newer. Install it, or leave --spark out to use this machine's cores."
        )
    local = master.startswith("local")
    if local:
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    import pyspark

    conf = pyspark.SparkConf().setMaster(master).setAppName("routewarden clean")
    conf.setAll(
        [("spark.ui.enabled", "false"), ("spark.ui.showConsoleProgress", "false"), ("spark.log.level", "ERROR")]
    )
    if local:
        conf.set("spark.executorEnv.SPARK_LOCAL_IP", os.environ["SPARK_LOCAL_IP"])
        os.environ.setdefault("SPARK_HOME", str(Path(pyspark.__file__).parent))
    try:
        return pyspark.SparkContext(conf=conf)
    except Exception as error:
        cause = next((line for line in str(error).splitlines() if "Exception" in line), str(error)[:200])
        raise InputError(
            f"Spark does not start with --spark {master}: {cause.strip(': ')}. Check the address."
        ) from error


def run(task: SparkTask, bags: Sequence[Path], master: str, progress: Progress | None) -> Iterator[BagReport]:
    """Spark repeats the tasks of an executor that dies, which is safe since a bag is published by one rename."""
    with ThreadPoolExecutor(1) as thread, _context(master) as context:
        job = thread.submit(context.parallelize(list(bags), len(bags)).map(task).collect)
        tracker = context.statusTracker()
        while not wait([job], timeout=0.5).done:
            stages = filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds()))
            if progress and (stage := next(stages, None)):
                progress(stage.numCompletedTasks, len(bags))
        if error := job.exception():
            cause = next((line for line in reversed(str(error).splitlines()) if "Error:" in line), "see its log above")
            raise InputError(
                f"Spark gave up ({cause.strip()[:200]}). Each executor needs routewarden[bags] in "
                "$PYSPARK_PYTHON, and the same paths. Run the command again to resume."
            ) from error
    for outcome in job.result():
        if isinstance(outcome, Exception):
            raise outcome
        yield outcome
