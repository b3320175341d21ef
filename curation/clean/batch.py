"""Cleans many bags into one folder, and resumes where a killed job stopped."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from curation import extras, out_folder
from curation.clean.privacy import keys
from curation.clean.results import BAG_FILE, BAGS_FOLDER, FORMAT, MARKER_FILE, BagReport, Report
from curation.clean.settings import CleanSettings
from routestore import files
from routestore.display import page
from routestore.errors import InputError, WorkerDiedError
from routestore.processes.parallel import Progress, in_own_process, in_parallel

if TYPE_CHECKING:
    from curation.clean.bag import CleanJob


class _Marker(msgspec.Struct):
    format: int
    fingerprint: str


def _fingerprint(settings: CleanSettings, key: bytes) -> str:
    """Of the key, the settings and the content of the files that they name. None of them can be read from it."""
    from curation.clean.privacy.pseudonyms import Pseudonymiser

    values = msgspec.to_builtins(settings)
    del values["privacy"]["key_file"]
    named = {"privacy": ("face_model", "plate_model", "boxes"), "labels": ("file", "map")}
    for table, name in ((table, name) for table, names in named.items() for name in names if values[table][name]):
        path = Path(values[table][name])
        if not path.is_file():
            raise InputError(f"clean.{table}.{name}: {path} is no file. Check the path.")
        values[table][name] = xxh3_64_hexdigest(path.read_bytes())
    return Pseudonymiser(key, positions=False).digest(repr(values))


@contextmanager
def _claimed(out: Path, fingerprint: str) -> Iterator[None]:
    """One OUT holds the work of one set of settings, so that it never mixes files of different privacy settings."""
    marker = out / MARKER_FILE
    with out_folder.claimed(out, MARKER_FILE):
        found = files.read_versioned(marker, _Marker, FORMAT)
        if found is None and (marker.stat().st_size or len(list(out.iterdir())) > 1):
            raise InputError(f"{marker} is damaged, or not from `clean`. Give --out a new or empty folder.")
        if found and found.format < FORMAT and any((out / BAGS_FOLDER).glob("*")):
            raise InputError(
                f"{out} was written by routewarden 0.2.0, which let text and positions through. Clean the bags again "
                "into another --out, and do not share this one."
            )
        if found != _Marker(FORMAT, fingerprint):
            if any((out / BAGS_FOLDER).glob("*")):
                raise InputError(
                    f"{out} was cleaned with other settings or another key. Use the same ones to resume, or give "
                    "another --out."
                )
            marker.write_bytes(msgspec.json.encode(_Marker(FORMAT, fingerprint)))  # in place, since it is the lock
            files.sync(marker)
        yield


def _pooled(
    work: Callable[[Path], BagReport], bags: list[Path], jobs: int | None, job: "CleanJob"
) -> Iterator[BagReport]:
    """If a worker dies, the first unfinished bag is tried on its own, to tell whether it was the cause."""
    done = 0
    while done < len(bags):
        try:
            for report in in_parallel(work, bags[done:], jobs, None):
                done += 1
                yield report
        except WorkerDiedError:
            try:
                yield in_own_process(work, bags[done])
            except WorkerDiedError:
                yield job.broken(bags[done], "the process that read it died twice; it may have run out of memory")
            done += 1


def clean(
    bags: Sequence[Path],
    out: Path,
    settings: CleanSettings | None = None,
    *,
    jobs: int | None = None,
    spark: str | None = None,
    progress: Progress | None = None,
) -> Report:
    """Cleans bags, or folders of them, into `out`. The report lists them in order, then those of earlier calls.

    The report that is returned has the paths of the bags and the names behind pseudonyms. The one under `out`
    has neither.
    """
    extras.require("bags", "`clean`")
    if spark is not None:
        extras.require("spark", "--spark")
    import cv2

    from curation.clean import bag, label_rules, summary
    from curation.clean.privacy import screening
    from curation.clean.reading import ros_types, search

    cv2.setNumThreads(1)  # a forked worker would wait for ever on the threads that OpenCV had started here

    settings, out, paths = settings or CleanSettings(), Path(out).resolve(), search.find(list(map(Path, bags)))
    if inside := next(
        (path for path in paths if out.is_relative_to(path.resolve()) or path.resolve().is_relative_to(out)), None
    ):
        raise InputError(f"{out} and the bag {inside} lie one inside the other. Give --out a folder elsewhere.")
    key = keys.load(settings.privacy.key_file, out)
    job = bag.CleanJob(out, settings, _fingerprint(settings, key), key)
    screen = screening.screen_for(settings.privacy, job.fingerprint)  # bad files are refused before anything is written
    rules = label_rules.rules_for(settings.labels, job.fingerprint)
    if settings.definitions:
        ros_types.standard_types(settings.definitions)
    with _claimed(out, job.fingerprint):
        staging = out / bag.STAGING_FOLDER
        shutil.rmtree(staging, ignore_errors=True)
        for folder in (staging, out / BAGS_FOLDER):
            folder.mkdir(exist_ok=True)
        published = {
            report.name.rpartition("-")[2]: report
            for path in sorted((out / BAGS_FOLDER).glob(f"*/{BAG_FILE}"))
            if (report := files.read_versioned(path, BagReport, FORMAT)) and report.name == path.parent.name
        }
        reports = {}
        for path in paths:
            if (earlier := published.pop(job.suffix(path), None)) and earlier.source == job.source(path):
                reports[path] = earlier
        waiting = [path for path in paths if path not in reports]
        suffixes = set(map(job.suffix, waiting))
        for folder in list((out / BAGS_FOLDER).iterdir()):
            if folder.name.rpartition("-")[2] in suffixes:  # its bag has changed since
                folder.rename(staging / folder.name)
        waiting.sort(key=lambda path: -sum(size for size, _ in search.sizes_and_dates(path)))
        if progress:
            progress(len(reports), len(paths))
        try:
            if spark is not None and waiting:
                from curation.clean.spark import SparkTask, run

                outcomes = run(SparkTask(job), waiting, spark, progress)
            else:
                outcomes = _pooled(partial(bag.clean_bag, job), waiting, jobs, job)
            for path, outcome in zip(waiting, outcomes, strict=True):
                reports[path] = outcome
                if progress:
                    progress(len(reports), len(paths))
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        listed = [*(reports[path] for path in paths), *published.values()]
        summary.note_copies(listed)
        summary.note_missing_parts(reports)
        whole = Report(
            privacy=list(summary.of_privacy(settings.privacy, listed)),
            findings=[
                *summary.of_patterns(settings.privacy, listed, job.pseudonymiser()),
                *summary.of_user_files(rules, screen, listed),
            ],
            tolerance_ms=settings.clocks.tolerance_ms,
            bags=listed,
        )
        shared = replace(whole, bags=[replace(each, original_names={}) for each in listed])
        files.replace(out / "report.json", msgspec.json.format(msgspec.json.encode(shared)))
        files.replace(out / "report.html", page.render(msgspec.to_builtins(shared), "curation.clean"))
    for path in paths:
        reports[path].path = os.fsencode(path).decode(errors="replace")
    return whole
