"""A short video for each reason of rejection and each scenario type. One that an earlier report made is used again."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import quote

import xxhash
from msgspec import Struct

from scoring.report.drives import DriveRow

MAX_CLIPS = 100  # of each topic
MAX_TRIES = 3  # drives of one kind
_OUR_FILE = re.compile(r"(rejected|scenario)-[\w-]*-[0-9a-f]{16}\.mp4")

Topic = Literal["rejected", "scenario"]


class ClipRequest(NamedTuple):
    folder: Path
    kind: str
    span: tuple[int, int] | None  # a scenario's frames; None for a rejection
    out: Path


class Clip(Struct):
    topic: Topic
    kind: str
    route: str
    link: str  # relative to the report


class _Candidate(NamedTuple):
    row: DriveRow
    span: tuple[int, int] | None


FilmAll = Callable[[list[ClipRequest]], list[bool]]  # says of each whether it was made


def _candidates(rows: Sequence[DriveRow]) -> dict[tuple[Topic, str], list[_Candidate]]:
    found: dict[tuple[Topic, str], list[_Candidate]] = defaultdict(list)
    for row in rows:
        if row.outcome in ("rejected", "broken", "unfit") and row.reason:
            found["rejected", row.reason].append(_Candidate(row, None))
    # A scenario is shown as training sees it. A lost drive serves only if no accepted one has it.
    for row in sorted(rows, key=lambda row: row.outcome != "accepted"):
        for scenario in row.scenarios:
            found["scenario", scenario.type].append(_Candidate(row, scenario.span))
    by_topic = itertools.groupby(sorted(found), key=lambda key: key[0])
    return {key: found[key] for _, keys in by_topic for key in itertools.islice(keys, MAX_CLIPS)}


def _file_name(root: Path, topic: Topic, kind: str, row: DriveRow) -> str:
    """It follows from what the journal also holds, so a clip outlives the files of a rejected drive."""
    drive = ascii((str(root), kind, row.route, row.attempt, row.frames))
    words = re.sub(r"[^\w-]", "-", kind, flags=re.ASCII)[:60]
    return f"{topic}-{words}-{xxhash.xxh3_64_hexdigest(drive.encode())}.mp4"


def update(root: Path, rows: Sequence[DriveRow], folder: Path, film_all: FilmAll | None) -> list[Clip]:
    """Makes the missing clips in `folder`, if it can `film_all`, and deletes those of ours that nothing links."""
    present = set(os.listdir(folder)) if folder.is_dir() else set()
    chosen: dict[tuple[Topic, str], tuple[DriveRow, str]] = {}
    waiting: dict[tuple[Topic, str], Iterator[_Candidate]] = {}
    for key, candidates in _candidates(rows).items():
        named = ((each.row, _file_name(root, *key, each.row)) for each in candidates)
        if made := next((pair for pair in named if pair[1] in present), None):
            chosen[key] = made
        else:
            waiting[key] = (each for each in candidates if each.row.folder)
    for _ in range(MAX_TRIES):
        turn = {key: each for key in waiting if key not in chosen and (each := next(waiting[key], None))}
        if not turn or not film_all:
            break
        folder.mkdir(exist_ok=True)
        requests = [
            ClipRequest(Path(row.folder), key[1], span, folder / _file_name(root, *key, row))
            for key, (row, span) in turn.items()
        ]
        for key, request, is_made in zip(turn, requests, film_all(requests), strict=True):
            if is_made:
                chosen[key] = turn[key].row, request.out.name
    for name in filter(_OUR_FILE.fullmatch, present - {name for _, name in chosen.values()}):
        (folder / name).unlink(missing_ok=True)
    return [
        Clip(topic, kind, row.route, f"{quote(os.fsencode(folder.name))}/{name}")
        for (topic, kind), (row, name) in sorted(chosen.items(), key=lambda item: item[0])
    ]
