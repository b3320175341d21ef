"""An HTML page on a dataset, with clips and a dataset card.

Every route's small files are read; frames only of a bounded sample.
"""

import itertools
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from routestore import files, journal, plan
from routestore.display import page
from routestore.errors import InputError
from routestore.layout import Layout
from routestore.processes import parallel
from scoring.report import card, causes, clips, drives, figures, tracks
from scoring.report.drives import DriveRow

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

SAMPLED_ROUTES = 500
EXAMINED_CRASHES = 500
DETAILED_DRIVES = 150
LISTED_DRIVES = 50_000

_BATCH = 100
_MESSAGE_CHARACTERS = 240


class _ParallelWork:
    """Several rounds of parallel work behind one progress count."""

    def __init__(self, progress: parallel.Progress, expected: int, jobs: int | None) -> None:
        self._progress, self._jobs = progress, jobs
        self._done, self._expected = 0, expected

    def expect(self, remaining: int) -> None:
        self._expected = self._done + remaining
        self._progress(self._done, self._expected)

    def run(self, work: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
        found = []
        for outcome in parallel.in_parallel(work, items, self._jobs, None):
            found.append(outcome)
            self._done += 1
            self._progress(self._done, self._expected)
        return found


def _to_detail(rows: Sequence[DriveRow], wanted: Collection[str]) -> list[int]:
    """The wanted routes' drives, then some of each reason in turn, so that a rare fault is among them."""
    by_reason = defaultdict(list)
    for index, row in enumerate(rows):
        if row.folder:
            by_reason[row.reason].append(index)
    turns = itertools.zip_longest(*(tracks.spread(group, DETAILED_DRIVES) for group in by_reason.values()))
    varied = itertools.islice((index for turn in turns for index in turn if index is not None), DETAILED_DRIVES)
    asked = (index for index, row in enumerate(rows) if row.folder and row.route in wanted)
    return list(dict.fromkeys(itertools.chain(asked, varied)))


def _listing(rows: Sequence[DriveRow], detailed: list[int]) -> list[tuple[Any, ...]]:
    """Those with details first, in that order, then lost drives before accepted ones."""
    rest = sorted(set(range(len(rows))) - set(detailed), key=lambda index: (rows[index].outcome == "accepted", index))
    return [
        (r.route, r.attempt, r.outcome, r.reason, r.message[:_MESSAGE_CHARACTERS], r.frames, r.score, bool(r.folder))
        for r in map(rows.__getitem__, detailed + rest[:LISTED_DRIVES])
    ]


def _content(
    layout: Layout, progress: parallel.Progress, wanted: Collection[str], jobs: int | None
) -> tuple[dict[str, Any], list[DriveRow]]:
    found = drives.list_folders(layout)
    entries = journal.read(layout)
    batches = [found[start : start + _BATCH] for start in range(0, len(found), _BATCH)]
    reader = _ParallelWork(
        progress, len(batches) + min(len(found), SAMPLED_ROUTES) + min(len(found), DETAILED_DRIVES), jobs
    )
    towns = {route.name: route.town for route in plan.load(layout).routes}
    rows = drives.with_journal([row for batch in reader.run(drives.read, batches) for row in batch], entries, towns)
    if unknown := set(wanted) - {row.route for row in rows if row.folder}:
        raise InputError(f"{layout.root} has no route named {min(unknown)!r}. Use a name from the report's list.")

    accepted = [row for row in rows if row.outcome == "accepted"]
    sampled = tracks.spread(accepted, SAMPLED_ROUTES)
    crashed = tracks.spread([row for row in rows if figures.collisions(row)], EXAMINED_CRASHES)
    detailed = _to_detail(rows, wanted)
    reader.expect(len(sampled) + len(crashed) + len(detailed))
    samples = reader.run(tracks.sample, sampled)
    crashes = list(zip(crashed, reader.run(tracks.collision_places, crashed), strict=True))
    details = reader.run(tracks.detail, [rows[index] for index in detailed])

    lines = [(row, around.line) for row, around in crashes]
    lines += ((row, [frame.pos_global for frame in one.frames]) for row, one in zip(sampled, samples, strict=True))
    overall = figures.yields(rows, lambda row: ["all"])
    # Only a drive that came to its end has its hazards on record.
    finished = figures.yields(rows, lambda row: ["all"] if row.outcome not in ("crashed", "interrupted") else [])
    by_hazard = figures.yields(rows, lambda row: row.hazards)
    by_town = figures.yields(rows, lambda row: [row.town])
    motion, restarts = figures.motion(samples), figures.restarts(entries)
    content = {
        "root": str(layout.root.resolve()),
        "time": time.time(),
        "standin": sum(row.standin for row in rows),
        "kept": len(found),
        "frames": sum(row.frames for row in accepted),
        "seconds": sum(row.frames * row.frame_s for row in accepted),
        "overall": overall,
        "causes": [
            *causes.unfit(rows),
            *causes.collisions(crashes),
            *causes.frequent_place(rows),
            *causes.commonest_reason(rows),
            *causes.weak_group(by_hazard, finished, "with the hazard {}"),
            *causes.weak_group(by_town, overall, "in {}"),
            *causes.restarts(restarts),
            *causes.standing(motion),
        ],
        "funnel": figures.funnel(set(towns), rows, entries),
        "reasons": figures.bars(Counter(row.reason for row in rows if row.outcome != "accepted")),
        "hits": figures.hits(rows),
        "maps": figures.maps(rows, lines),
        "hazards": by_hazard,
        "scenarios": figures.scenarios(rows),
        "no_room": sorted({row.town: row.no_room for row in rows if row.no_room}.items()),
        "town_yields": by_town,
        "not_staged": figures.bars(Counter(kind for row in accepted for kind in set(row.not_staged))),
        "motion": motion,
        "towns": figures.frames_by(accepted, lambda row: row.town),
        "weather": figures.frames_by(accepted, lambda row: row.weather),
        "daytime": figures.frames_by(accepted, lambda row: row.daytime),
        "restarts": restarts,
        "journal": bool(entries),
        "drives": len(rows),
        "listing": _listing(rows, detailed),
        "details": details,
    }
    return content, rows


def card_of(out: Path) -> Path:
    """Where the dataset card of the report `out` lies."""
    return out.with_name(f"{out.stem}-dataset-card.md")


def write_report(
    root: Path,
    out: Path,
    progress: Callable[[int, int], None],
    routes: Collection[str] = (),
    jobs: int | None = None,
    film: Callable[[clips.ClipRequest], bool] | str = "",
) -> None:
    """Writes `out`, and the card and the clips beside it. The page shows frames of a selection, and of all `routes`.

    `film` makes a clip. Text in its place says why none can be made.
    """
    if out.is_dir():
        raise InputError(f"{out} cannot be written: Is a directory. Name a file for the report.")
    content, rows = _content(Layout(root), progress, frozenset(routes), jobs)
    film_all = None if isinstance(film, str) else partial(_film_all, film, jobs, progress)
    try:
        card.write(card_of(out), [row for row in rows if row.outcome == "accepted"])
        content["clips"] = clips.update(root.resolve(), rows, out.with_name(f"{out.stem}-clips"), film_all)
        content["no_clips"] = film if isinstance(film, str) else ""
        content["card"] = quote(os.fsencode(card_of(out).name))
        files.replace(out, page.render(content, "scoring.report"))
    except OSError as error:
        raise InputError(f"{out} cannot be written: {error.strerror}. Name another file for the report.") from error


def _film_all(
    film: Callable[[clips.ClipRequest], bool],
    jobs: int | None,
    progress: parallel.Progress,
    requests: list[clips.ClipRequest],
) -> list[bool]:
    return list(parallel.in_parallel(film, requests, jobs, progress))
