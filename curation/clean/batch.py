"""Cleans many bags into one folder, and resumes where a killed job stopped."""

import fcntl
import multiprocessing
import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from xxhash import xxh3_64_hexdigest

from curation import extras
from curation.clean import keys
from curation.clean.results import BAG_FILE, BAGS_FOLDER, FORMAT, MARKER_FILE, BagReport, Report
from curation.clean.settings import CleanSettings, PrivacySettings
from routestore import files
from routestore.errors import InputError
from scoring.folders import Progress, in_parallel
from scoring.report import page

if TYPE_CHECKING:
    from curation.clean.bag import Job


class _Marker(msgspec.Struct):
    format: int
    fingerprint: str


def _fingerprint(settings: CleanSettings, key: bytes) -> str:
    """Of the key, the settings and the content of the files that they name. It gives none of them away."""
    from curation.clean.pseudonyms import Scrubber

    values = msgspec.to_builtins(settings)
    del values["privacy"]["key_file"]
    named = {"privacy": ("face_model", "plate_model", "boxes"), "labels": ("file", "map")}
    for table, name in ((table, name) for table, names in named.items() for name in names if values[table][name]):
        path = Path(values[table][name])
        if not path.is_file():
            raise InputError(f"clean.{table}.{name}: {path} is no file. Check the path.")
        values[table][name] = xxh3_64_hexdigest(path.read_bytes())
    return Scrubber(key, positions=False).digest(repr(values))


@contextmanager
def _claimed(out: Path, fingerprint: str) -> Iterator[None]:
    """One OUT holds the work of one set of settings, so that a stricter run never sits beside a laxer one's files."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give --out a new or empty folder.")
    out.mkdir(parents=True, exist_ok=True)
    marker = out / MARKER_FILE
    if not marker.exists() and any(out.iterdir()) and not marker.exists():
        raise InputError(f"{out} holds files that `clean` did not write. Give --out a new or empty folder.")
    with marker.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another `clean` is writing to {out}. Wait for it, or give another --out.") from None
        found = files.read_versioned(marker, _Marker, FORMAT)
        if found is None and (file.tell() or len(list(out.iterdir())) > 1):
            raise InputError(f"{marker} is damaged, or not from `clean`. Give --out a new or empty folder.")
        if found is None or found.fingerprint != fingerprint:
            if any((out / BAGS_FOLDER).glob("*")):
                raise InputError(
                    f"{out} was cleaned with other settings or another key. Use the same ones to resume, or give "
                    "another --out."
                )
            file.truncate(0)
            file.write(msgspec.json.encode(_Marker(FORMAT, fingerprint)))
            file.flush()
            files.sync(marker)
        yield


def _pooled(work: Callable[[Path], BagReport], bags: list[Path], jobs: int | None, job: "Job") -> Iterator[BagReport]:
    """If a worker dies, the first unfinished bag is tried on its own, to tell whether it was the cause."""
    done = 0
    while done < len(bags):
        try:
            for report in in_parallel(work, bags[done:], jobs, None):
                done += 1
                yield report
        except BrokenProcessPool:
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as alone:
                try:
                    yield alone.submit(work, bags[done]).result()
                except BrokenProcessPool:
                    yield job.broken(bags[done], "the process that read it died twice; it may have run out of memory")
            done += 1


def _privacy(settings: PrivacySettings, bags: Sequence[BagReport]) -> Iterator[str]:
    from curation.clean import withholding

    streams = [stream for bag in bags for stream in bag.streams.values()]
    reasons = {reason for stream in streams for reason in stream.left_out}

    def total(kind: str, what: str) -> int:
        return sum(stream.media.get(what, 0) for stream in streams if stream.kind == kind)

    if left_out := total("camera", "left_out"):
        yield (
            f"Pictures left out because they were not screened for faces and plates: {left_out:,}. Give "
            "`clean.privacy.face_model` and `plate_model`, or `boxes`; or ask for them with "
            "`clean.privacy.pictures=all`."
        )
    for subject in ("faces", "plates") if (written := total("camera", "written")) else ():
        if unscreened := written - total("camera", f"screened_for_{subject}"):
            yield f"Pictures written WITHOUT screening for {subject}, as asked: {unscreened:,}."
        else:
            yield f"All pictures written were screened for {subject}. Screening can miss some: look at a sample."
    if settings.gnss:
        yield "GNSS tracks and other positions are written, as asked. They are personal data."
    elif withholding.POSITION in reasons or total("lidar", "left_out"):
        yield "GNSS tracks and other positions on Earth are left out. `clean.privacy.gnss=true` keeps them."
    if withholding.AUDIO in reasons:
        yield "Audio is left out, since it may hold speech. `clean.privacy.audio=true` keeps it."
    elif total("audio", "written"):
        yield "Audio is written, as asked. Speech in it is not removed."
    if reasons & {withholding.OPAQUE, withholding.IDENTIFIER}:
        yield "Bytes and numbers that may identify someone are left out. `clean.privacy.keep` names exceptions."
    yield (
        "VINs, plates and phone numbers in text become keyed pseudonyms; people's names do not. "
        "No legal compliance is claimed."
    )


def clean(
    bags: Sequence[Path],
    out: Path,
    settings: CleanSettings | None = None,
    *,
    jobs: int | None = None,
    spark: str | None = None,
    progress: Progress | None = None,
) -> Report:
    """Cleans bags, or folders of them, into `out`. The report lists them in order, then those of earlier calls."""
    extras.require("bags", "`clean`")
    if spark is not None:
        extras.require("spark", "--spark")
    import cv2

    from curation.clean import bag, label_rules, message_types, reader, screening

    cv2.setNumThreads(1)  # a forked worker would wait for ever on the threads that OpenCV had started here

    settings, out, paths = settings or CleanSettings(), Path(out).resolve(), reader.find(list(map(Path, bags)))
    if inside := next(
        (path for path in paths if out.is_relative_to(path.resolve()) or path.resolve().is_relative_to(out)), None
    ):
        raise InputError(f"{out} and the bag {inside} lie one inside the other. Give --out a folder elsewhere.")
    key = keys.load(settings.privacy.key_file, out)
    job = bag.Job(out, settings, _fingerprint(settings, key), key)
    screening.screen_for(settings.privacy, job.fingerprint)  # bad files are refused before anything is written
    label_rules.rules_for(settings.labels, job.fingerprint)
    if settings.definitions:
        message_types.standard_types(settings.definitions)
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
        waiting.sort(key=lambda path: -sum(size for size, _ in reader.sizes_and_dates(path)))
        work = partial(bag.clean_bag, job)
        if progress:
            progress(len(reports), len(paths))
        try:
            if spark is not None and waiting:
                from curation.clean.spark import run

                outcomes = run(work, waiting, spark, progress)
            else:
                outcomes = _pooled(work, waiting, jobs, job)
            for path, outcome in zip(waiting, outcomes, strict=True):
                reports[path] = outcome
                if progress:
                    progress(len(reports), len(paths))
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        listed = [*(reports[path] for path in paths), *published.values()]
        whole = Report(
            privacy=list(_privacy(settings.privacy, listed)), tolerance_ms=settings.clocks.tolerance_ms, bags=listed
        )
        files.replace(out / "report.json", msgspec.json.format(msgspec.json.encode(whole)))
        files.replace(out / "report.html", page.render(msgspec.to_builtins(whole), "curation.clean"))
    return whole
