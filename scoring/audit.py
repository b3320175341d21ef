"""Checks a published dataset, ours or not, and takes bad routes out of it on request."""

import itertools
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct, field

from routestore import evidence, journal, manifest, plan
from routestore.errors import InputError
from routestore.frames import folders, names
from routestore.frames.streams import RGB
from routestore.layout import STANDIN_RUN, Layout, check_loadable
from routestore.processes import parallel
from routestore.publish import withdraw
from routestore.records import RECORD_FILE, RESULTS_FILE, Finding, read_record
from routestore.result_file import UnscoredError
from scoring import kinds, loaders, results
from scoring.results import Result
from scoring.settings import Leaderboard, ScoringSettings
from scoring.verdict import Inspection, unfit_reason

FORMAT = 1
MAX_FINDINGS_PER_ROUTE = 20

Rescore = Leaderboard | Literal["stored"]


class RouteFinding(Struct, frozen=True):
    route: str  # relative to DIR; empty if the finding is about the dataset
    file: str
    kind: str
    message: str


class LoaderView(Struct):
    kept: int = 0
    lets_through: list[str] = []  # routes with findings that it would train on
    raises_on: list[str] = []


class Audit(Struct, kw_only=True):
    format: int = FORMAT
    routes: int = 0
    clean: int = 0
    frames: int = 0  # in clean routes
    by_manifest: int = 0
    decoded: int = 0
    older_gate: int = 0  # of the decoded routes, those that were published before the present checks
    unproven_pictures: list[str] = []  # routes whose pictures may be a tick older than their labels
    findings: list[RouteFinding] = []
    loaders: dict[str, LoaderView] = field(default_factory=lambda: {name: LoaderView() for name in loaders.LOADERS})
    rescored: dict[str, float] = {}  # by route, the score that its evidence gives now
    moved: dict[str, str] = {}  # by route, where it went
    requeued: list[str] = []
    updated: int = 0  # manifests that now say that their route has passed the present checks


class _Checked(NamedTuple):
    route: str
    frames: int
    decoded: bool
    older_gate: bool
    findings: list[Finding]
    loader_outcomes: dict[str, loaders.LoaderOutcome]
    rescored: float | None
    kind: kinds.Kind
    unproven_pictures: bool


def _rescored(folder: Path, stored: Result, rescore: Rescore) -> tuple[float | None, list[Finding]]:
    """The score under the requested rules, and a finding if the stored result does not follow from the evidence."""
    try:
        log = evidence.read(folder)
    except evidence.EvidenceError as error:
        return None, [Finding("unscored", str(error), evidence.EVIDENCE_FILE)]
    own_rules = stored.routewarden.leaderboard if stored.routewarden else ScoringSettings().leaderboard
    true = results.score(log, own_rules, folder.name)
    findings = []
    if (true.status, true.scores, true.num_infractions) != (stored.status, stored.scores, stored.num_infractions):
        said, given = (f"{result.status}, {result.scores.score_composed:g}" for result in (stored, true))
        findings.append(Finding("wrong_score", f"the result says {said}; the evidence gives {given}", RESULTS_FILE))
    if rescore not in ("stored", own_rules):
        true = results.score(log, rescore, folder.name)
    return true.scores.score_composed, findings


def _has_unproven_pictures(folder: Path) -> bool:
    """Version 0.2.0 did not wait for pictures. That is safe only on CARLA 0.9.16, and no file shows a late one."""
    record = read_record(folder)
    if record is None or record.collector != "routewarden":
        return False
    return record.format == 1 and not record.server.version.startswith("0.9.16")


def _inspect(layout: Layout, decode: bool, rescore: Rescore | None, distrust_pictures: bool, route: str) -> _Checked:
    folder = layout.root / route
    frames, score, findings, older_gate, rig = 0, None, [], False, folders.stored_rig(folder)
    if fault := names.naming_fault(folder.relative_to(layout.data).parts):
        findings.append(Finding("misplaced", fault))
    try:
        if any((folder / name).exists() for name in (manifest.MANIFEST_FILE, RECORD_FILE)):
            findings += manifest.not_plain(folder)
        changes = manifest.verify(folder)
        findings += changes or ()
        older_gate = changes != [] and manifest.is_outdated(folder)
        if decode := decode or older_gate or changes is None:
            inspection = Inspection(folder, ScoringSettings())
            verdict = inspection.verdict()
            frames = verdict.frames
            findings += verdict.findings
            if inspection.result and inspection.from_evidence:
                if unfit := unfit_reason(inspection.result, frames, rig):
                    findings.append(Finding(*unfit, RESULTS_FILE))
                rescore = rescore or "stored"
        else:
            frames, unpaired = folders.pair_frames(folders.list_streams(folder), rig)
            findings += () if changes else unpaired
        stored = results.read(folder)
        if unfit := unfit_reason(stored, frames, rig):
            findings.append(Finding(*unfit, RESULTS_FILE))
        if rescore and (stored.routewarden or (folder / evidence.EVIDENCE_FILE).exists()):
            score, differences = _rescored(folder, stored, rescore)
            findings += differences
    except UnscoredError as error:
        findings.append(Finding("unscored", str(error), RESULTS_FILE))
    except OSError as error:
        findings.append(Finding("unreadable", str(error.strerror), Path(error.filename or "").name))
    unproven = _has_unproven_pictures(folder)
    if unproven and distrust_pictures:
        findings.append(Finding("unproven_pictures", "its pictures may be a tick older than its labels", RGB.name))
    findings = list(dict.fromkeys(findings))
    if (more := len(findings) - MAX_FINDINGS_PER_ROUTE) > 1:
        last = findings[MAX_FINDINGS_PER_ROUTE]
        findings[MAX_FINDINGS_PER_ROUTE:] = [Finding(last.kind, f"{last.message}; and {more - 1} more", last.file)]
    kind = {} if findings else kinds.of_route(folder)  # a damaged route must not count as a second kind
    return _Checked(
        route, frames, decode, older_gate, findings, loaders.outcomes(layout.data, folder), score, kind, unproven
    )


def _dataset_findings(layout: Layout, runs: set[str]) -> Iterator[RouteFinding]:
    try:
        check_loadable(layout.root)
    except InputError as error:
        yield RouteFinding("", "", "misplaced", str(error))
    for path in sorted(layout.data.glob("*/routes_*/*")):
        if path.is_file():
            message = "a plain file here stops carla_garage's scan"
            yield RouteFinding("", str(path.relative_to(layout.root)), "stray_file", message)
    if len({run.startswith(STANDIN_RUN) for run in runs}) > 1:
        yield RouteFinding("", "data/simlingo", "mixed_servers", "drawings from the stand-in lie beside real routes")


def _update_manifest(folder: Path) -> None:
    try:
        manifest.update(folder)
    except OSError as error:
        raise InputError(
            f"{folder}: its manifest cannot be updated: {error.strerror}. Make it writable, or audit without "
            "--update-manifests."
        ) from error


def audit(
    root: Path,
    *,
    decode: bool = False,
    rescore: Rescore | None = None,
    update_manifests: bool = False,
    distrust_pictures: bool = False,
    jobs: int | None = None,
    progress: parallel.Progress | None = None,
) -> Audit:
    """A route that the present checks have passed is compared with its manifest, unless `decode` asks for more.

    Nothing is changed unless `update_manifests` is set, for which the caller holds the dataset's lock.
    """
    layout = Layout(require_dataset(root).root.resolve())
    routes = [str(folder.relative_to(layout.root)) for folder in folders.find(layout.data, leaves_at=names.ROUTE_DEPTH)]
    report = Audit(routes=len(routes))
    report.findings += _dataset_findings(layout, {run for route in routes for run in route.split("/")[2:3]})
    kind_counts = kinds.KindCounts()
    for checked in parallel.in_parallel(
        partial(_inspect, layout, decode, rescore, distrust_pictures), routes, jobs, progress
    ):
        kind_counts.add(checked.kind, Path(checked.route).name)
        report.decoded += checked.decoded
        report.by_manifest += not checked.decoded
        report.older_gate += checked.older_gate
        if checked.unproven_pictures:
            report.unproven_pictures.append(checked.route)
        report.findings += (RouteFinding(checked.route, f.file, f.kind, f.message) for f in checked.findings)
        if not checked.findings:
            report.clean += 1
            report.frames += checked.frames
            if update_manifests and checked.older_gate:
                _update_manifest(layout.root / checked.route)
                report.updated += 1
        if rescore and checked.rescored is not None:
            report.rescored[checked.route] = checked.rescored
        for name, outcome in checked.loader_outcomes.items():
            view = report.loaders[name]
            view.kept += outcome == "kept"
            if outcome == "raises":
                view.raises_on.append(checked.route)
            elif outcome == "kept" and checked.findings:
                view.lets_through.append(checked.route)
    report.findings += (
        RouteFinding("", "data/simlingo", "mixed_routes", message) for message in kind_counts.mixtures()
    )
    return report


def require_dataset(root: Path) -> Layout:
    layout = Layout(root)
    if not (layout.data.is_dir() or layout.plan.is_file()):
        raise InputError(
            f"{root}: there is no data/simlingo in it. Name the folder that holds data/, "
            "or bring loose route folders into this layout with `routewarden import`."
        )
    return layout


def commonest(report: Audit) -> list[tuple[str, int]]:
    """Kinds of finding, by the number of routes that have them."""
    return Counter(kind for _, kind in dict.fromkeys((f.route, f.kind) for f in report.findings)).most_common()


def _rejection(folder: Path, finding: RouteFinding) -> journal.Ended:
    attempt = record.attempt if (record := read_record(folder)) else 1
    return journal.Ended(
        time.time(), folder.name, attempt, "rejected", True, "audit", f"{finding.kind}: {finding.message}"
    )


def move_aside(root: Path, report: Audit, *, requeue: bool) -> None:
    """Moves each route with findings to rejected/, and notes that in `report`. The caller holds the dataset's lock.

    The journal is written first: after a crash in between, the route is still published and the next audit finds it.
    """
    layout = Layout(root)
    planned = {each.name for each in plan.load(layout).routes}
    for route, found in itertools.groupby(report.findings, lambda finding: finding.route):
        folder = root / route
        if not route or folder == layout.data:
            continue
        if folder.name in planned:
            entry = journal.Requeued(time.time(), folder.name) if requeue else _rejection(folder, next(found))
            journal.append(layout.state / "audit.jsonl", entry)
        report.moved[route] = str(withdraw(layout, folder, "audit").relative_to(root))
        if requeue and folder.name in planned:
            report.requeued.append(folder.name)
