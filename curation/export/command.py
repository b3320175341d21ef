"""Brings an export up to date with its source: adds what is new, on all cores, and clears what a kill left."""

import importlib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from curation import extras, out_folder
from curation.export import lane_map, motion, sources
from curation.export.formats import Format, RouteJob
from curation.export.ledger import FOLDER, Entry, Ledger
from curation.export.sources import SourceRoute
from curation.sources.find import LeftOut
from routestore import files, ownership
from routestore.errors import InputError
from routestore.frames.reader import RouteReader
from routestore.processes import parallel
from routestore.records import Finding
from scoring import fitness

SELECTED_FILE = "selected.json"
FORMATS = {  # the module whose `FORMAT` writes it, and the extra that it needs
    "nuscenes": ("curation.export.nuscenes.roots", ""),
    "py123d": ("curation.export.py123d.logs", "py123d"),
    "mcap": ("curation.export.mcap_folder", "bags"),
}
_LOCK_FILE = f"{FOLDER}.lock"
_ON_ROAD_M = 8.0  # from a lane's centre; the ego also starts in parking bays and passes obstacles
_PATH_STEP_M = 50


class Maps(NamedTuple):
    places: Sequence[Path]  # files and folders of OpenDRIVE, for a town that its dataset did not keep
    trace: Callable[[Path], bytes]  # from such a file to an encoded LaneMap


class Report(Struct, kw_only=True):
    format: str
    path: str
    added: int = 0
    removed: int = 0  # since they were rejected, driven again or moved to the other split
    not_in_source: int = 0  # exported earlier, and kept
    routes: dict[str, int] = {}  # all that it holds, by split
    frames: int = 0
    roots: list[str] = []
    streams_left_out: list[str] = []
    left_out: list[LeftOut] = []


class _Task(NamedTuple):
    folder: Path
    entry: Entry


def _left_out(folder: Path, finding: Finding) -> LeftOut:
    return LeftOut(str(folder), finding.kind, finding.text)


def _fitting(form: Format, found: list[SourceRoute], report: Report) -> list[SourceRoute]:
    """Raises InputError for a sound route whose rig does not fit. A damaged one may only seem to have such a rig."""
    kept, streams = [], set[str]()
    for route in found:
        try:
            streams.update(form.left_out_streams(RouteReader(route.folder)))
            kept.append(route)
        except InputError:
            if not isinstance(outcome := fitness.check(route.folder), Finding):
                raise
            report.left_out.append(_left_out(route.folder, outcome))
    report.streams_left_out = sorted(streams)
    return kept


def _opendrives(ledger: Ledger, routes: list[SourceRoute], places: Sequence[Path]) -> dict[str, Path]:
    """Of the towns that are new to this export."""
    found, missing = {}, set[str]()
    for route in {(route.town, route.dataset): route for route in routes}.values():
        if route.town not in found and not ledger.lanes(route.town).is_file():
            if path := sources.opendrive_of(route, places):
                found[route.town] = path
            else:
                missing.add(route.town)
    if towns := sorted(missing - found.keys()):
        raise InputError(
            f"The export needs the OpenDRIVE of {', '.join(towns)}, which the dataset does not hold. "
            f"Add --maps with your CARLA folder, or with a folder that holds {towns[0]}.xodr or {towns[0]}.xodr.gz."
        )
    return found


def _plain_name(route: SourceRoute) -> str:
    return re.sub(r"[^A-Za-z0-9-]+", "_", route.folder.name).strip("_")[:120] or "route"


def _identity(route: SourceRoute | Entry) -> tuple[str, str]:
    """The same for a route and its entry, whose name ends in the stamp if another route had the plain one."""
    name = route.name if isinstance(route, Entry) else _plain_name(route)
    return name.removesuffix(f"-{route.stamp}"), route.stamp


def _outdated(entries: dict[str, Entry], routes: list[SourceRoute]) -> Iterator[Entry]:
    """A route that was deleted or damaged in the source is not among them: the export may be its only copy."""
    present = {_identity(route): route for route in routes}
    taken_places = {quote(bytes(route.folder)) for route in routes}
    for entry in entries.values():
        if route := present.get(_identity(entry)):
            is_outdated = route.split != entry.split
        else:
            is_replaced = entry.source in taken_places and not isinstance(fitness.check(entry.folder), Finding)
            is_outdated = is_replaced or sources.was_rejected(entry.folder, entry.stamp)
        if is_outdated or not entry.done:
            yield entry


def _tasks(entries: dict[str, Entry], routes: list[SourceRoute]) -> list[_Task]:
    """Town by town, so that each worker loads a map once."""
    names, known = set(entries), {_identity(entry) for entry in entries.values()}
    used = {(entry.split, entry.number) for entry in entries.values()}
    numbers = {"training": count(), "validation": count()}
    tasks = []
    for route in sorted(routes, key=lambda route: route.town):
        if _identity(route) not in known:
            known.add(_identity(route))
            name = _plain_name(route)
            name = f"{name}-{route.stamp}" if name in names else name
            names.add(name)
            number = next(each for each in numbers[route.split] if (route.split, each) not in used)
            source = quote(bytes(route.folder))
            entry = Entry(
                name=name, source=source, stamp=route.stamp, split=route.split, number=number, town=route.town
            )
            tasks.append(_Task(route.folder, entry))
    return tasks


def _export_route(form: Format, ledger: Ledger, jobs: int | None, task: _Task) -> Entry | Finding:
    if isinstance(length := fitness.check(task.folder), Finding):
        return length
    route = RouteReader(task.folder).after_lead_in()
    first = route.first_frame
    if first >= length:
        return Finding("lead_in", "a student drove all of its frames")
    try:
        frames = motion.measurements(route, length - first)
        positions = motion.frame_poses(frames)[:, :3, 3]
        if (
            form.needs_map
            and lane_map.load(ledger.lanes(task.entry.town)).share_near_lanes(positions, _ON_ROAD_M) < 0.9
        ):
            return Finding("other_map", f"it is not on the roads of the OpenDRIVE that was taken for {task.entry.town}")
        cells = (positions[:, :2] / _PATH_STEP_M).round().astype(int) * _PATH_STEP_M
        entry = replace(task.entry, first_frame=first, frames=len(frames), rate_hz=route.rig.rate_hz)
        ledger.write(entry)
        form.write(ledger, RouteJob(entry, route, frames, jobs))
    except motion.UnreadableRouteError as error:
        return Finding("unreadable", str(error))
    files.sync_file_system(ledger.out)
    entry = replace(entry, path=sorted({(x, y) for x, y in cells.tolist()}), done=True)
    ledger.write(entry)
    return entry


def _selected(ledger: Ledger) -> dict[str, msgspec.Raw]:
    """The ids of the chosen frames, by route."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(files.content(ledger.out / SELECTED_FILE), type=dict[str, msgspec.Raw])
    return {}


def _unselect(ledger: Ledger, gone: list[Entry]) -> None:
    """Another drive may get the name of a route that has gone, and with it the same tokens."""
    selected, names = _selected(ledger), {entry.name for entry in gone}
    if names & selected.keys():
        kept = {name: ids for name, ids in selected.items() if name not in names}
        files.replace(ledger.out / SELECTED_FILE, msgspec.json.encode(kept))


def _clear(form: Format, ledger: Ledger, entries: dict[str, Entry], gone: list[Entry]) -> None:
    """Readers lose sight of a route before its files go."""
    if gone:
        for entry in gone:
            ledger.write(replace(entry, done=False))
            entries.pop(entry.name, None)
        _unselect(ledger, gone)
        form.publish(ledger, entries.values())
        form.remove(ledger, gone)
        for entry in gone:
            ledger.forget(entry.name)
    shutil.rmtree(ledger.draft(""), ignore_errors=True)
    ledger.draft("").mkdir()


def _dataset_of(entry: Entry) -> str:
    return entry.source.rpartition("/data/simlingo/")[0]


def _write_selected(form: Format, ledger: Ledger, entries: dict[str, Entry], routes: list[SourceRoute]) -> None:
    """A selection replaces an earlier one from the same dataset, and leaves those from others."""
    by_identity = {_identity(entry): entry for entry in entries.values()}
    selected = {}
    for route in routes:
        if route.samples and (entry := by_identity.get(_identity(route))):
            frames = (each - entry.first_frame for each in route.samples)
            selected[entry.name] = form.sample_ids(entry, [each for each in frames if 0 <= each < entry.frames])
    if selected:
        datasets = {_dataset_of(entries[name]) for name in selected}
        others = {name for name, entry in entries.items() if _dataset_of(entry) not in datasets}
        kept = {name: ids for name, ids in _selected(ledger).items() if name in others}
        files.replace(ledger.out / SELECTED_FILE, msgspec.json.encode(kept | selected))


def _nothing_fit(src: Path, left_out: list[LeftOut]) -> InputError:
    first = left_out[0]
    remedy = "Give --maps the right file." if first.reason == "other_map" else "`routewarden audit` lists the faults."
    return InputError(f"{src}: no route can be exported. The first, {first.route}: {first.message}. {remedy}")


def _load(kind: str) -> Format:
    module, extra = FORMATS[kind]
    if extra:
        extras.require(extra, f"`export --format {kind}`")
    form: Format = importlib.import_module(module).FORMAT
    return form


def export(
    src: Path, out: Path, kind: str, maps: Maps, jobs: int | None = None, progress: parallel.Progress | None = None
) -> Report:
    """Raises InputError before it writes anything if a rig does not fit or a map is missing."""
    form, ledger, report = _load(kind), Ledger(Path(os.path.abspath(out))), Report(format=kind, path=str(out))
    ownership.check_output(out)
    out_folder.check(out, _LOCK_FILE, FOLDER)
    ledger.check(kind)
    routes = _fitting(form, sources.find(src), report)
    if not routes:
        raise _nothing_fit(src, report.left_out)
    opendrives = _opendrives(ledger, routes, maps.places) if form.needs_map else {}

    with out_folder.claimed(out, _LOCK_FILE, FOLDER):
        ledger.claim_for(kind)
        entries = ledger.entries()
        outdated = list(_outdated(entries, routes))
        report.removed = sum(entry.done for entry in outdated)
        _clear(form, ledger, entries, outdated)
        lane_map.load.cache_clear()
        for town, path in opendrives.items():
            files.replace(ledger.lanes(town), maps.trace(path))
        form.prepare(ledger, {route.town for route in routes})

        tasks, failed = _tasks(entries, routes), []
        work = partial(_export_route, form, ledger, jobs if len(tasks) == 1 else 1)
        for task, outcome in zip(tasks, parallel.in_parallel(work, tasks, jobs, progress), strict=True):
            if isinstance(outcome, Finding):
                report.left_out.append(_left_out(task.folder, outcome))
                failed.append(task.entry)
            else:
                entries[outcome.name] = outcome
                report.added += 1
        _clear(form, ledger, entries, failed)
        for town in {entry.town for entry in failed} - {entry.town for entry in entries.values()}:
            ledger.lanes(town).unlink(missing_ok=True)  # it may have been the wrong file
        if not entries:
            raise _nothing_fit(src, report.left_out)
        report.roots = [str(out / root) for root in form.publish(ledger, entries.values())]
        _write_selected(form, ledger, entries, routes)

    present = {_identity(route) for route in routes}
    report.not_in_source = sum(_identity(entry) not in present for entry in entries.values())
    splits = [entry.split for entry in entries.values()]
    report.routes = {"training": splits.count("training"), "validation": splits.count("validation")}
    report.frames = sum(entry.frames for entry in entries.values())
    return report
