"""Labels each route of a dataset that has no labels yet, and counts the labels against the eligible frames."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
import xxhash
from isal import igzip
from msgspec import Struct, field

from routestore import files, language_files
from routestore.errors import InputError
from routestore.frames.reader import UNREADABLE
from routestore.frames.streams import BOXES, file_name
from routestore.language_files import COMMENTARY, KINDS, RECEIPT_FILE, LabelKind, Receipt
from routestore.layout import Layout
from routestore.manifest import MANIFEST_FILE
from routestore.processes import parallel
from routestore.records import RESULTS_FILE
from routestore.route_index import RouteEntry
from routewarden.language.generators import Checkout, Generators
from routewarden.language.preparing import PreparedRoute, Sources, prepare
from routewarden.language.scenario_names import NotLabelledError
from routewarden.reading import index

TRANSLATION = 1  # raise it when the generators are shown a route differently, so that its labels are made again
_DRAFTS = ".drafts"
_FIRST_COMMENT, _LAST_WITHOUT_COMMENT = 10, 9  # a comment needs the frames before and after
_NO_QUESTIONS = ("InterurbanAdvancedActorFlow", "MergerIntoSlowTraffic")  # SimLingo marks its answers there as wrong


class Cause(Struct):
    cause: str
    count: int
    first: str  # within the dataset: a route's folder, or a frame's boxes


class LabelCount(Struct):
    eligible: int = 0
    labelled: int = 0
    missing: list[Cause] = []


class LanguageReport(Struct):
    routes: int = 0
    labelled_now: int = 0
    labelled_before: int = 0
    left_out: list[Cause] = []  # whole routes
    commentary: LabelCount = field(default_factory=LabelCount)
    questions: LabelCount = field(default_factory=LabelCount)


class _Outcome(Struct):
    receipts: list[Receipt] = []  # in the order of KINDS
    is_new: bool = False
    left_out: str = ""


@dataclass(frozen=True)
class _Job:
    root: Path
    checkout: Checkout
    scratch: Path


# Workers are forked, so each finds the sources here, and starts its generators once, when it first needs them.
_sources: dict[_Job, Sources] = {}
_generators: dict[_Job, Generators] = {}


def _made_from(route: Path, checkout: Checkout) -> str:
    drive = files.content(route / MANIFEST_FILE) + files.content(route / RESULTS_FILE)
    return xxhash.xxh3_64_hexdigest(drive + f"{checkout.digest} {TRANSLATION}".encode())


def _finished(route: Path, kind: LabelKind, made_from: str) -> Receipt | None:
    """Raises NotLabelledError if the place holds labels that are not ours to replace."""
    folder = kind.folder(route)
    if not (folder / RECEIPT_FILE).is_file() and folder.is_dir() and os.listdir(folder):
        raise NotLabelledError(f"Another tool has made its labels. To replace them, delete its folder in {kind.tree}/")
    receipt = files.read_versioned(folder / RECEIPT_FILE, Receipt, language_files.FORMAT)
    with suppress(FileNotFoundError):
        if receipt and receipt.made_from == made_from and len(os.listdir(folder / kind.stream)) == receipt.labelled:
            return receipt
    return None


def _eligible(kind: LabelKind, scenarios: list[str]) -> list[int]:
    if kind == COMMENTARY:
        return list(range(_FIRST_COMMENT, len(scenarios) - _LAST_WITHOUT_COMMENT))
    return [frame for frame, name in enumerate(scenarios) if not name.startswith(_NO_QUESTIONS)]


def _make(job: _Job, kind: LabelKind, route: PreparedRoute, made_from: str) -> Receipt:
    """The labels of a route appear in one rename, so a loader never meets half a file."""
    place, frames = str(route.folder.relative_to(job.root)), _eligible(kind, route.scenarios)
    draft = job.root / kind.tree / _DRAFTS / os.urandom(8).hex()
    (draft / kind.stream).mkdir(parents=True)
    missing: dict[str, list[int]] = {}
    with _generators[job].route(sorted(set(route.scenarios))) as shown:
        route.write(kind, shown)
        for frame in frames:
            withheld = route.withheld.get(frame) if kind == COMMENTARY else None
            label = withheld or _generators[job].label(kind, frame, route.scenarios[frame], place)
            if isinstance(label, str):
                missing.setdefault(label, []).append(frame)
            else:
                (draft / kind.stream / file_name(frame, BOXES.suffix)).write_bytes(igzip.compress(label, mtime=0))
    receipt = Receipt(made_from=made_from, eligible=len(frames), missing=missing)
    if frames and not receipt.labelled:  # the environment is the likely cause, so the next run tries again
        raise NotLabelledError(f"It got no {kind.name} at all. {max(missing, key=lambda cause: len(missing[cause]))}")
    (draft / RECEIPT_FILE).write_bytes(msgspec.json.encode(receipt))
    language_files.remove(route.folder, kind)
    kind.folder(route.folder).parent.mkdir(parents=True, exist_ok=True)
    files.move_into_place(draft, kind.folder(route.folder))
    return receipt


def _label(job: _Job, entry: RouteEntry) -> _Outcome:
    folder = job.root / entry.place
    made_from = _made_from(folder, job.checkout)
    finished = [_finished(folder, kind, made_from) for kind in KINDS]
    if all(finished):
        return _Outcome(list(filter(None, finished)))
    try:
        route = prepare(folder, entry.frames, _sources[job])
    except UNREADABLE as error:
        raise NotLabelledError("A file is missing or damaged. `routewarden audit` names it") from error
    if job not in _generators:
        _generators[job] = Generators(job.checkout, job.scratch)
    receipts = [done or _make(job, kind, route, made_from) for kind, done in zip(KINDS, finished, strict=True)]
    if _made_from(folder, job.checkout) != made_from:
        for kind in KINDS:
            language_files.remove(folder, kind)
        raise NotLabelledError("It was replaced or moved meanwhile. Run the command again")
    return _Outcome(receipts, is_new=True)


def _label_or_leave_out(job: _Job, entry: RouteEntry) -> _Outcome:
    try:
        return _label(job, entry)
    except NotLabelledError as error:
        return _Outcome(left_out=str(error))


def _count(causes: list[Cause], cause: str, count: int, place: str) -> None:
    if known := next((each for each in causes if each.cause == cause), None):
        known.count += count
    else:
        causes.append(Cause(cause, count, place))
    causes.sort(key=lambda each: -each.count)


def _add(report: LanguageReport, place: str, outcome: _Outcome) -> None:
    if outcome.left_out:
        _count(report.left_out, outcome.left_out, 1, place)
        return
    report.labelled_now += outcome.is_new
    report.labelled_before += not outcome.is_new
    for total, receipt in zip((report.commentary, report.questions), outcome.receipts, strict=True):
        total.eligible += receipt.eligible
        total.labelled += receipt.labelled
        for cause, frames in receipt.missing.items():
            _count(total.missing, cause, len(frames), f"{place}/{BOXES.file(frames[0])}")


def _remove_drafts(root: Path) -> None:
    for kind in KINDS:
        shutil.rmtree(root / kind.tree / _DRAFTS, ignore_errors=True)


@contextmanager
def _working(layout: Layout, checkout: Checkout, sources: Sources) -> Iterator[_Job]:
    """A run may go on collecting meanwhile, so this lock is not the daemon's."""
    layout.state.mkdir(exist_ok=True)
    with (layout.state / "language.lock").open("a") as lock:
        if not files.try_lock(lock.fileno()):
            raise InputError(f"Another `routewarden language` is at work in {layout.root}. Wait for it to end.")
        _remove_drafts(layout.root)
        with tempfile.TemporaryDirectory(prefix="routewarden-language-") as scratch:
            job = _Job(layout.root, checkout, Path(scratch))
            _sources[job] = sources
            try:
                yield job
            finally:
                del _sources[job]
                if job in _generators:
                    _generators.pop(job).close()
                _remove_drafts(layout.root)


def label_dataset(
    layout: Layout, checkout: Checkout, sources: Sources, jobs: int | None, progress: parallel.Progress | None = None
) -> LanguageReport:
    entries, unfit = index.scan(layout.root)
    if not entries and not unfit:
        raise InputError(f"{layout.root} holds no accepted route yet. Collect or import some first.")
    report = LanguageReport(routes=len(entries) + len(unfit))
    for route in unfit:
        _count(report.left_out, "It is not fit to train on. `routewarden audit` says why", 1, route.place)
    with _working(layout, checkout, sources) as job:
        outcomes = parallel.in_parallel(partial(_label_or_leave_out, job), entries, jobs, progress)
        for entry, outcome in zip(entries, outcomes, strict=True):
            _add(report, entry.place, outcome)
    return report
