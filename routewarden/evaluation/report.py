"""An evaluation's HTML page, with a clip of each incident."""

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import msgspec
import xxhash

from routestore import files
from routestore.display import page
from routestore.errors import InputError
from routestore.evaluation import DriveScore
from routestore.layout import Layout
from routestore.processes import parallel
from routewarden.evaluation import results
from routewarden.view import incidents
from routewarden.view.incidents import IncidentClips
from scoring.evaluation.comparison import Comparison, compare

_OUR_CLIP = re.compile(r"incident-[0-9a-f]{16}-\d+\.mp4")


def _clip_names(score: DriveScore) -> list[str]:
    """They follow from the drive, so a later report uses the clips again."""
    digest = xxhash.xxh3_64_hexdigest(msgspec.json.encode(score))
    return [f"incident-{digest}-{number}.mp4" for number in range(len(score.incidents))]


def _missing_clips(layout: Layout, scores: dict[str, DriveScore], folder: Path) -> Iterator[IncidentClips]:
    for name, score in scores.items():
        paths = (folder / clip for clip in _clip_names(score))
        if wanted := [(each, path) for each, path in zip(score.incidents, paths, strict=True) if not path.exists()]:
            yield IncidentClips(layout.evaluated_route(name), wanted)


def _links(scores: dict[str, DriveScore], folder: Path) -> dict[str, list[str | None]]:
    """By route, for each of its incidents. Deletes those of our clips that nothing links."""
    present = set(os.listdir(folder)) if folder.is_dir() else set()
    names = {name: _clip_names(score) for name, score in scores.items() if score.incidents}
    for stale in filter(_OUR_CLIP.fullmatch, present.difference(*names.values())):
        (folder / stale).unlink(missing_ok=True)
    prefix = quote(os.fsencode(folder.name))
    return {name: [f"{prefix}/{clip}" if clip in present else None for clip in clips] for name, clips in names.items()}


def write_report(
    layout: Layout, out: Path, other: Layout | None, no_clips: str, jobs: int | None, progress: parallel.Progress
) -> Comparison | None:
    """`no_clips` says why no new clip is made, and is otherwise empty."""
    if out.is_dir():
        raise InputError(f"{out} cannot be written: Is a directory. Name a file for the report.")
    found, folder = results.read(layout), out.with_name(f"{out.stem}-clips")
    comparison = compare(found.result, results.read(other).result) if other else None
    try:
        if not no_clips and (missing := list(_missing_clips(layout, found.scores, folder))):
            folder.mkdir(exist_ok=True)
            list(parallel.in_parallel(incidents.film, missing, jobs, progress))
        content = {
            "root": str(layout.root),
            "other": other and str(other.root),
            "time": time.time(),
            "result": found.result,
            "comparison": comparison,
            "clips": _links(found.scores, folder),
            "no_clips": no_clips,
        }
        files.replace(out, page.render(content, "routewarden.evaluation"))
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror}. Name another file for the report.") from error
    return comparison
