"""Finds the recordings under SRC: the routes that are fit to train on, or the bags that `clean` wrote."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from curation.sources.recording import Recording
from curation.sources.routes import RouteRecording
from routestore.display.text import count
from routestore.errors import InputError
from routestore.frames import folders
from routestore.frames.names import ROUTE_DEPTH
from routestore.layout import Layout
from routestore.processes import parallel
from routestore.records import Finding
from scoring import fitness


class LeftOut(Struct, frozen=True):
    route: str  # relative to SRC
    reason: str
    message: str


class Found(NamedTuple):
    recordings: list[Recording]
    left_out: list[LeftOut]


def search(
    src: Path,
    jobs: int | None = None,
    progress: parallel.Progress | None = None,
    trusted: Callable[[Path], int | None] = lambda _: None,
) -> Found:
    """Raises InputError if nothing under `src` can be used. Routes without a manifest are decoded in full.

    `trusted` gives the number of frames of a route that the caller has had checked before, and spares it the check.
    """
    if not src.is_dir():
        raise InputError(f"{src}: no such folder. Name a dataset, a folder of routes, or the output of `clean`.")
    layout = Layout(src.resolve())
    is_dataset = layout.data.is_dir() or layout.plan.is_file()
    routes = list(folders.find(layout.data, leaves_at=ROUTE_DEPTH) if is_dataset else folders.find(layout.root))
    if not routes:
        from curation.clean.results import BAG_FILE, BAGS_FOLDER
        from curation.sources import bags

        if bags.is_output(layout.root) and (cleaned := bags.recordings(layout.root)):
            published = {path.parent for path in layout.root.glob(f"{BAGS_FOLDER}/*/{BAG_FILE}")}
            empty = sorted(str(each.relative_to(layout.root)) for each in published - {bag.folder for bag in cleaned})
            return Found([*cleaned], [LeftOut(name, "no_frames", "cleaning gave it no timeline") for name in empty])
    found = Found([], [])
    known = {folder: frames for folder in routes if (frames := trusted(folder))}
    unknown = [folder for folder in routes if folder not in known]
    outcomes = known | dict(zip(unknown, parallel.in_parallel(fitness.check, unknown, jobs, progress), strict=True))
    for folder in routes:
        outcome = outcomes[folder]
        if isinstance(outcome, Finding):
            found.left_out.append(LeftOut(str(folder.relative_to(layout.root)), outcome.kind, outcome.text))
        else:
            found.recordings.append(RouteRecording(folder, outcome))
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
