"""Finds the recordings under SRC: the routes that are fit to train on, or the bags that `clean` wrote."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from curation.sources.recording import Recording
from curation.sources.routes import RouteRecording
from routestore import manifest
from routestore.errors import InputError
from routestore.layout import Layout
from routestore.records import RECORD_FILE, Finding
from routestore.text import count
from scoring import checks, folders, results
from scoring.loaders import DEPTH
from scoring.settings import ScoringSettings
from scoring.verdict import Examination, objection_to


class LeftOut(Struct, frozen=True):
    route: str  # relative to SRC
    reason: str
    message: str


class Found(NamedTuple):
    recordings: list[Recording]
    left_out: list[LeftOut]


def _fault(folder: Path, frames: int, unpaired: list[Finding]) -> Finding | None:
    if objection := objection_to(results.read(folder), frames):
        return Finding(*objection)
    changes = manifest.verify(folder)
    # Nothing trains on the record, so a change to it alone is no damage. It does void the manifest.
    if damage := [change for change in changes or () if change.file != RECORD_FILE] or unpaired:
        return damage[0]
    # A manifest vouches for a route only under data/: rejected routes have one too.
    if changes == [] and folder.parts[-DEPTH - 2 : -DEPTH] == ("data", "simlingo"):
        return None
    verdict = Examination(folder, ScoringSettings()).verdict()
    return None if verdict.outcome == "accepted" else Finding(verdict.reason, verdict.message)


def _checked(folder: Path) -> RouteRecording | Finding:
    try:
        frames, unpaired = checks.pairing(checks.list_streams(folder))
        return _fault(folder, frames, unpaired) or RouteRecording(folder, frames)
    except results.UnscoredError as error:
        return Finding("unscored", str(error))
    except OSError as error:
        return Finding("unreadable", str(error))


def search(
    src: Path,
    jobs: int | None = None,
    progress: folders.Progress | None = None,
    trusted: Callable[[Path], int | None] = lambda _: None,
) -> Found:
    """Raises InputError if nothing under `src` can be used. Routes without a manifest are decoded in full.

    `trusted` gives the number of frames of a route that the caller has had checked before, and spares it the check.
    """
    if not src.is_dir():
        raise InputError(f"{src}: no such folder. Name a dataset, a folder of routes, or the output of `clean`.")
    layout = Layout(src.resolve())
    is_dataset = layout.data.is_dir() or layout.plan.is_file()
    routes = list(folders.find(layout.data, leaves_at=DEPTH) if is_dataset else folders.find(layout.root))
    if not routes:
        from curation.clean.results import BAG_FILE, BAGS_FOLDER
        from curation.sources import bags

        if bags.is_output(layout.root) and (cleaned := bags.recordings(layout.root)):
            published = {path.parent for path in layout.root.glob(f"{BAGS_FOLDER}/*/{BAG_FILE}")}
            empty = sorted(str(each.relative_to(layout.root)) for each in published - {bag.folder for bag in cleaned})
            return Found([*cleaned], [LeftOut(name, "no_frames", "cleaning gave it no timeline") for name in empty])
    found = Found([], [])
    known = {folder: RouteRecording(folder, frames) for folder in routes if (frames := trusted(folder))}
    unknown = [folder for folder in routes if folder not in known]
    outcomes = known | dict(zip(unknown, folders.in_parallel(_checked, unknown, jobs, progress), strict=True))
    for folder in routes:
        outcome = outcomes[folder]
        if isinstance(outcome, Finding):
            message = ": ".join(filter(None, (outcome.file, outcome.message)))
            found.left_out.append(LeftOut(str(folder.relative_to(layout.root)), outcome.kind, message))
        else:
            found.recordings.append(outcome)
    if found.left_out and not found.recordings:
        first = found.left_out[0]
        raise InputError(
            f"{src}: none of its {count(len(routes), 'route')} is fit to train on. The first, {first.route}: "
            f"{first.message}. `routewarden audit` lists the faults; `routewarden import` adopts other tools' routes."
        )
    if not found.recordings:
        raise InputError(f"{src} holds no route and no cleaned bag. Name a dataset, or the output of `clean`.")
    return found


def recordings(src: Path) -> list[Recording]:
    return search(src).recordings
