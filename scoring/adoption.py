"""Adopts route folders from other tools: through the same gate as our own, and without touching the originals."""

import errno
import os
import re
import shutil
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

import xxhash
from msgspec import Struct

from routestore import identity, manifest
from routestore.errors import InputError
from routestore.evidence import EVIDENCE_FILE
from routestore.layout import STANDIN_RUN, Layout, check_loadable
from routestore.publish import publish
from routestore.records import RECORD_FILE, RESULTS_FILE, RouteRecord, read_record
from scoring import checks, folders, results
from scoring.results import UnscoredError
from scoring.settings import ScoringSettings
from scoring.verdict import judge

FORMAT = 1
IMPORTED_RUN = "imported"
UNKNOWN_TOWN = "Town00"
ORIGINAL_RESULT = "results.original.json.gz"

Outcome = Literal["imported", "present", "unscored", "rejected", "broken"]
_CANNOT_LINK = (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.EOPNOTSUPP)
_STANDIN_HINT = "or pass --standin if another tool drove these routes on the stand-in."
_LEADERBOARD_1_KINDS = {"collisions_layout", "collisions_pedestrian", "collisions_vehicle", "red_light", "route_dev"}


class LeftOut(Struct, frozen=True):
    source: str
    outcome: Outcome
    reason: str
    message: str


class Adoption(Struct, kw_only=True):
    format: int = FORMAT
    imported: int = 0
    frames: int = 0  # in the routes imported now
    present: int = 0  # imported earlier
    unscored: int = 0
    rejected: int = 0
    broken: int = 0
    left_out: list[LeftOut] = []


class _Route(NamedTuple):
    source: Path
    name: str
    split: str
    standin: bool


class _Done(NamedTuple):
    outcome: Outcome
    reason: str = ""
    message: str = ""
    frames: int = 0


def _record(source: Path) -> RouteRecord | None:
    with suppress(InputError, OSError, ValueError):
        return read_record(source)
    return None


def _digest(source: Path) -> str:
    digest = xxhash.xxh3_64(os.fsencode(source.name))
    for first in (source / "measurements" / "0000.json.gz", source / "rgb" / "0000.jpg"):
        with suppress(OSError):
            digest.update(first.read_bytes() if first.is_file() else b"")
    return digest.hexdigest()[:10]


def loadable_name(source: Path) -> str:
    """One that both loaders accept. It stays the same wherever the source is moved, and as it grows."""
    towns = (re.search(r"town([0-9]{1,4})(hd)?", part, re.IGNORECASE) for part in reversed(source.parts))
    town = next((f"Town{found[1]}{(found[2] or '').upper()}" for found in towns if found), UNKNOWN_TOWN)
    repetition = re.search(r"_Rep([0-9]{1,4})", source.name)
    plain = unicodedata.normalize("NFKD", source.name).encode("ascii", "ignore").decode()
    rest = re.sub(r"Town\d+(HD)?|_Rep\d+|rgb|measurements|lb1_split|routes_(training|validation)", "-", plain)
    # Hyphens between the words, so that none that a loader looks for can form again.
    words = "-".join(re.findall(r"[A-Za-z0-9]+", rest))[:80]
    return "_".join(filter(None, (town, f"Rep{int(repetition[1]) if repetition else 0}", words, _digest(source))))


def _describe(source: Path, standin: bool) -> _Route:
    record = _record(source)
    standin = record.server.standin if record else standin or f"/simlingo/{STANDIN_RUN}" in str(source)
    return _Route(
        source, loadable_name(source), "validation" if "routes_validation" in source.parts else "training", standin
    )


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


def link(source: str, destination: str) -> None:
    try:
        os.link(os.path.realpath(source) if os.path.islink(source) else source, destination)
    except OSError as error:
        if error.errno not in _CANNOT_LINK:
            raise
        shutil.copyfile(source, destination)


def _stage(source: Path, staged: Path) -> None:
    staged.mkdir()
    streams = checks.list_streams(source)
    count, _ = checks.pairing(streams)
    for stream, names in streams.items():
        # Logs and debug output stay behind: a subfolder of a route holds one file for each frame.
        if stream in checks.SUFFIXES or [name.partition(".")[0] for name in names] == [f"{i:04}" for i in range(count)]:
            (staged / stream).mkdir()
            for name in names:
                if not name.startswith(".") and os.path.isfile(file := f"{source}/{stream}/{name}"):
                    link(file, f"{staged}/{stream}/{name}")
    foreign = _record(source) is None and not (source / EVIDENCE_FILE).exists()
    for path in source.iterdir():
        if path.name == RESULTS_FILE:
            shutil.copyfile(path, staged / path.name)
        elif path.is_file():
            clashes = foreign and path.name in (RECORD_FILE, manifest.MANIFEST_FILE)
            link(str(path), str(staged / (f"{path.stem}.original.json" if clashes else path.name)))


def _adopt(layout: Layout, scratch: Path, vouch: bool, route: _Route) -> _Done:
    staged = scratch / route.name
    try:
        raw = results.read_raw(route.source)
        result = results.parse(whole := _completed(raw, vouch))
    except UnscoredError as error:
        return _Done("unscored", "unscored", str(error))
    if objection := results.objection(result):
        return _Done("rejected", *objection)
    try:
        _stage(route.source, staged)
        if changes := manifest.verify(staged):
            return _Done("broken", changes[0].kind, f"{changes[0].file}: {changes[0].message}")
        if whole is not raw:
            (staged / RESULTS_FILE).rename(staged / ORIGINAL_RESULT)
            results.write(staged, whole)
        settings = ScoringSettings(leaderboard=ours.leaderboard) if (ours := result.routewarden) else ScoringSettings()
        verdict = judge(staged, settings)
        if verdict.outcome != "accepted":
            return _Done(verdict.outcome, verdict.reason, verdict.message)
        run = f"{STANDIN_RUN}-{IMPORTED_RUN}" if route.standin else IMPORTED_RUN
        destination = layout.destination(run, route.split, route.name.partition("_")[0], route.name)
        return _Done("imported", frames=verdict.frames) if publish(staged, destination) else _Done("present")
    except OSError as error:
        if str(error.filename).startswith(f"{route.source}/") and error.errno in (errno.EACCES, errno.ENOENT):
            return _Done("broken", "unreadable", f"{error.filename}: {error.strerror}")
        raise InputError(f"{layout.root}: {error}. Make room there, or make it writable, and import again.") from error
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _adopt_one_of(layout: Layout, scratch: Path, vouch: bool, copies: list[_Route]) -> list[tuple[_Route, _Done]]:
    failures = []
    for route in copies:
        done = _adopt(layout, scratch, vouch, route)
        if not done.reason:
            return [(copy, done if copy is route else _Done("present")) for copy in copies]
        failures.append((route, done))
    return failures


def check_folders(source: Path, root: Path) -> None:
    """Refuses what can be refused before DIR is made."""
    if not source.is_dir():
        raise InputError(f"{source}: no such folder. Name a route folder, or a folder with route folders below it.")
    check_loadable(root)
    source, layout = source.resolve(), Layout(root.resolve())
    if layout.root.is_relative_to(source) or any(map(source.is_relative_to, (layout.root / "data", layout.staging))):
        raise InputError(f"{source} and the dataset {layout.root} overlap. Import into a folder outside the source.")
    if next(folders.find(source), None) is None:
        raise InputError(f"{source}: no route folder here. A route folder holds measurements/ and rgb/.")


def _refuse_mixing(layout: Layout, routes: Sequence[_Route]) -> None:
    kinds = {route.standin: str(route.source) for route in routes}
    if len(kinds) > 1:
        raise InputError(
            f"{kinds[True]} was drawn by the stand-in, and {kinds[False]} counts as real. One dataset never mixes the "
            f"two: import them apart, {_STANDIN_HINT}"
        )
    try:
        for standin in kinds:
            identity.check_server(layout, standin)
    except InputError:
        held, offered = ("a real server", "the stand-in") if standin else ("the stand-in", "a real server")
        raise InputError(
            f"{layout.root} holds routes from {held}, and {kinds[standin]} counts as from {offered}. "
            f"One dataset never mixes the two: import into another folder{'.' if standin else ', ' + _STANDIN_HINT}"
        ) from None


def adopt(
    source: Path,
    root: Path,
    *,
    vouch: bool = False,
    standin: bool = False,
    jobs: int | None = None,
    progress: folders.Progress | None = None,
) -> Adoption:
    """Publishes the clean routes below `source` that `root` lacks. The caller holds the dataset's lock."""
    check_folders(source, root)
    layout = Layout(root)
    routes = [_describe(folder, standin) for folder in folders.find(source.resolve())]
    held = {entry.name: entry.path for entry in layout.published()}
    new: dict[str, list[_Route]] = {}  # by name: the copies of one route, of which only some may be whole
    report = Adoption()
    for route in routes:
        namesake = held.get(route.source.name)
        if route.name in held or (namesake and _digest(Path(namesake)) == _digest(route.source)):
            report.present += 1
        else:
            new.setdefault(route.name, []).append(route)
    _refuse_mixing(layout, [route for copies in new.values() for route in copies])
    scratch = layout.staging / "import"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    try:
        outcomes = folders.in_parallel(
            partial(_adopt_one_of, layout, scratch, vouch), list(new.values()), jobs, progress
        )
        for route, done in chain.from_iterable(outcomes):
            setattr(report, done.outcome, getattr(report, done.outcome) + 1)
            report.frames += done.frames
            if done.reason:
                report.left_out.append(LeftOut(str(route.source), done.outcome, done.reason, done.message))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return report
