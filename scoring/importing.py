"""`import`: brings in route folders from other tools. They pass the same gate as ours, and the originals stay."""

import errno
import shutil
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from routestore import copying, identity, manifest, ownership, result_file, route_index
from routestore.errors import InputError
from routestore.evidence import EVIDENCE_FILE
from routestore.frames import folders, names
from routestore.layout import STANDIN_RUN, Layout, check_loadable
from routestore.processes import parallel
from routestore.publish import publish
from routestore.records import RECORD_FILE, RESULTS_FILE, read_record
from routestore.result_file import UnscoredError
from scoring import kinds, results
from scoring.settings import ScoringSettings
from scoring.verdict import judge

FORMAT = 1
IMPORTED_RUN = "imported"

Outcome = Literal["imported", "present", "unscored", "rejected", "broken", "unlike"]
_STANDIN_HINT = "or pass --standin if another tool drove these routes on the stand-in."
_LEADERBOARD_1_KINDS = {"collisions_layout", "collisions_pedestrian", "collisions_vehicle", "red_light", "route_dev"}


class NotImported(Struct, frozen=True):
    source: str
    outcome: Outcome
    reason: str
    message: str


class ImportReport(Struct, kw_only=True):
    format: int = FORMAT
    imported: int = 0
    frames: int = 0  # in the routes imported now
    present: int = 0  # imported earlier
    unscored: int = 0
    rejected: int = 0
    broken: int = 0
    unlike: int = 0  # of another kind than the dataset's routes
    left_out: list[NotImported] = []


class _SourceRoute(NamedTuple):
    source: Path
    name: str
    split: str
    standin: bool
    own_name: str  # in the dataset that it comes from
    kind: kinds.Kind


class _ImportJob(NamedTuple):
    layout: Layout
    scratch: Path
    vouch: bool
    copy_file: copying.CopyFile


class _ImportOutcome(NamedTuple):
    outcome: Outcome
    reason: str = ""
    message: str = ""
    frames: int = 0


def _is_unpublished(route: Path, source: Path) -> bool:
    """A drive in a dataset's rejected/ is taken only if SRC lies in there, and any other withheld one never."""
    place = ownership.withheld_in(route)
    return place is not None and not (place.name == "rejected" and source.is_relative_to(place))


def _describe(source: Path, standin: bool) -> _SourceRoute:
    record = read_record(source)
    standin = record.server.standin if record else standin or f"/simlingo/{STANDIN_RUN}" in str(source)
    # Outside data/, the folder of one of our drives has the number of its attempt after the route's name.
    name = record.name if record and source.name.startswith(f"{record.name}.") else source.name
    split = names.split_of(source)
    return _SourceRoute(source, names.loadable_name(source, name), split, standin, name, kinds.of_route(source))


def _completed(raw: dict[str, Any], vouch: bool) -> dict[str, Any]:
    """The record with the keys that the loaders need, where those follow from what it says."""
    listed, scores = raw.get("infractions"), raw.get("scores")
    empty: dict[str, list[str]] = {kind: [] for kind in results.KINDS}
    if isinstance(listed, dict) and listed.keys() >= _LEADERBOARD_1_KINDS:
        if "num_infractions" in raw or not all(isinstance(events, list) for events in listed.values()):
            return raw
        return {**raw, "infractions": empty | listed, "num_infractions": sum(map(len, listed.values()))}
    if vouch and isinstance(scores, dict) and not (any(listed.values()) if isinstance(listed, dict) else listed):
        if scores.get("score_composed") != 100:
            raise UnscoredError("the result is not 100, and lists no infractions to tell whether they are harmless")
        scores = {"score_route": 100.0, "score_penalty": 1.0, **scores}
        return {
            "status": "Perfect",
            "num_infractions": 0,
            **raw,
            "infractions": empty,
            "scores": scores,
            "vouched": True,
        }
    return raw


def _stage(source: Path, staged: Path, copy_file: copying.CopyFile) -> None:
    staged.mkdir()
    is_foreign = read_record(source) is None and not (source / EVIDENCE_FILE).exists()
    own_files = (RECORD_FILE, EVIDENCE_FILE, manifest.MANIFEST_FILE)
    copying.copy_route(source, staged, copy_file, checked=own_files, reserved=own_files if is_foreign else ())


def _import_route(job: _ImportJob, route: _SourceRoute) -> _ImportOutcome:
    layout, staged = job.layout, job.scratch / route.name
    try:
        raw = result_file.read(route.source)
        result = results.parse(whole := _completed(raw, job.vouch))
    except UnscoredError as error:
        return _ImportOutcome("unscored", "unscored", str(error))
    if unfit := results.driving_fault(result):
        return _ImportOutcome("rejected", *unfit)
    try:
        _stage(route.source, staged, job.copy_file)
        if changes := manifest.verify(staged):
            return _ImportOutcome("broken", changes[0].kind, changes[0].text)
        if whole is not raw:
            (staged / RESULTS_FILE).rename(staged / copying.original_name(RESULTS_FILE))
            result_file.write(staged, whole)
        settings = ScoringSettings(leaderboard=ours.leaderboard) if (ours := result.routewarden) else ScoringSettings()
        verdict, digests = judge(staged, settings)
        if verdict.outcome != "accepted":
            return _ImportOutcome(verdict.outcome, verdict.reason, verdict.message)
        run = f"{STANDIN_RUN}-{IMPORTED_RUN}" if route.standin else IMPORTED_RUN
        destination = layout.destination(run, route.split, route.name.partition("_")[0], route.name)
        if not publish(staged, destination, digests):
            return _ImportOutcome("present")
        route_index.add(destination)
        return _ImportOutcome("imported", frames=verdict.frames)
    except OSError as error:
        if str(error.filename).startswith(f"{route.source}/") and error.errno in (errno.EACCES, errno.ENOENT):
            return _ImportOutcome("broken", "unreadable", f"{error.filename}: {error.strerror}")
        raise InputError(f"{layout.root}: {error}. Make room there, or make it writable, and import again.") from error
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _import_one_copy(job: _ImportJob, copies: list[_SourceRoute]) -> list[tuple[_SourceRoute, _ImportOutcome]]:
    failures = []
    for route in copies:
        done = _import_route(job, route)
        if not done.reason:
            return [(copy, done if copy is route else _ImportOutcome("present")) for copy in copies]
        failures.append((route, done))
    return failures


def check_folders(source: Path, root: Path) -> None:
    """The checks that can be made before DIR is created."""
    if not source.is_dir():
        raise InputError(f"{source}: no such folder. Name a route folder, or a folder with route folders below it.")
    check_loadable(root)
    source, layout = source.resolve(), Layout(root.resolve())
    if layout.root.is_relative_to(source) or any(map(source.is_relative_to, (layout.root / "data", layout.staging))):
        raise InputError(f"{source} and the dataset {layout.root} overlap. Import into a folder outside the source.")
    if next(folders.find(source), None) is None:
        raise InputError(f"{source}: no route folder here. A route folder holds measurements/.")


def _refuse_mixing(layout: Layout, routes: Sequence[_SourceRoute]) -> None:
    sources = {route.standin: str(route.source) for route in routes}
    if len(sources) > 1:
        raise InputError(
            f"{sources[True]} was drawn by the stand-in, and {sources[False]} counts as real. One dataset never "
            f"mixes the two: import them apart, {_STANDIN_HINT}"
        )
    try:
        for standin in sources:
            identity.check_server(layout, standin)
    except InputError:
        held, offered = ("a real server", "the stand-in") if standin else ("the stand-in", "a real server")
        raise InputError(
            f"{layout.root} holds routes from {held}, and {sources[standin]} counts as from {offered}. "
            f"One dataset never mixes the two: import into another folder{'.' if standin else ', ' + _STANDIN_HINT}"
        ) from None


def _unlike(difference: str) -> _ImportOutcome:
    return _ImportOutcome("unlike", "unlike", f"{difference}. Import it into another folder")


def _already_there(route: _SourceRoute, held: dict[str, Path]) -> _ImportOutcome | None:
    existing = held.get(route.name)
    same_name = held.get(route.own_name)
    if not existing and same_name and names.content_digest(same_name, "") == names.content_digest(route.source, ""):
        existing = same_name
    if existing is None:
        return None
    difference = kinds.KindCounts([kinds.of_route(existing)]).difference(route.kind)
    return _unlike(difference) if difference else _ImportOutcome("present")


def _by_kind(routes: Sequence[_SourceRoute]) -> list[list[_SourceRoute]]:
    """Groups routes by kind. An empty dataset takes the first: the commonest, or at a tie the one with more data."""
    groups: dict[frozenset[tuple[str, str]], list[_SourceRoute]] = {}
    for route in routes:
        groups.setdefault(frozenset(route.kind.items()), []).append(route)
    return sorted(groups.values(), key=lambda group: (len(group), kinds.data_size(group[0].kind)), reverse=True)


def _import_all(
    job: _ImportJob, routes: Sequence[_SourceRoute], jobs: int | None
) -> Iterator[tuple[_SourceRoute, _ImportOutcome]]:
    held = {entry.name: Path(entry.path) for entry in job.layout.published()}
    outcomes = [(route, _already_there(route, held)) for route in routes]
    new = [route for route, done in outcomes if done is None]
    _refuse_mixing(job.layout, new)
    yield from ((route, done) for route, done in outcomes if done)
    kind_counts = kinds.KindCounts(map(kinds.of_route, held.values()) if new else ())
    imported: set[str] = set()
    failed: list[tuple[_SourceRoute, _ImportOutcome]] = []
    for group in _by_kind(new):
        if difference := kind_counts.difference(group[0].kind):
            yield from ((route, _unlike(difference)) for route in group)
            continue
        copies: dict[str, list[_SourceRoute]] = {}  # by name: the copies of one route, of which only some may be whole
        for route in group:
            copies.setdefault(route.name, []).append(route)
        results_by_name = parallel.in_parallel(partial(_import_one_copy, job), list(copies.values()), jobs, None)
        for route, done in chain.from_iterable(results_by_name):
            if done.outcome == "imported":
                kind_counts.add(route.kind)
                imported.add(route.name)
            if done.reason:
                failed.append((route, done))
            else:
                yield route, done
    # A partial copy of a route may be in another group than its whole copy, which has been imported by now.
    yield from ((route, _ImportOutcome("present") if route.name in imported else done) for route, done in failed)


def import_routes(
    source: Path,
    root: Path,
    *,
    vouch: bool = False,
    standin: bool = False,
    link: bool = False,
    jobs: int | None = None,
    progress: parallel.Progress | None = None,
) -> ImportReport:
    """Publishes the clean routes below `source` that `root` lacks. The caller holds the dataset's lock."""
    check_folders(source, root)
    layout = Layout(root)
    source = source.resolve()
    routes = [_describe(folder, standin) for folder in folders.find(source) if not _is_unpublished(folder, source)]
    report = ImportReport()
    scratch = layout.staging / "import"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    job = _ImportJob(layout, scratch, vouch, copying.link if link else copying.clone)
    try:
        for number, (route, done) in enumerate(_import_all(job, routes, jobs), 1):
            setattr(report, done.outcome, getattr(report, done.outcome) + 1)
            report.frames += done.frames
            if done.reason:
                report.left_out.append(NotImported(str(route.source), done.outcome, done.reason, done.message))
            if progress:
                progress(number, len(routes))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return report
