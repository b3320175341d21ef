"""One row for each drive, from the small files of its folder and from the journal."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct

from routestore import journal
from routestore.errors import InputError
from routestore.frames import folders, names
from routestore.frames.clock import FRAME_S
from routestore.layout import STANDIN_RUN, Layout
from routestore.records import RouteRecord, ScenarioOutcome, read_record
from routestore.result_file import UnscoredError
from routestore.situations import daytime_of, sky_of
from scoring import results
from scoring.results import Result
from scoring.rules import MIN_SPEED
from scoring.verdict import unfit_reason

UNKNOWN = "not recorded"
COLLISION = "collisions_"

# "unfit" lies where training reads it, although it should not. The last four have no true score.
Outcome = Literal["accepted", "unfit", "rejected", "broken", "crashed", "unplannable", "interrupted"]

_OTHER = re.compile(r"type=(\S{1,80})")
_PLACE = re.compile(r"\(x=(-?\d{1,7}(?:\.\d+)?), y=(-?\d{1,7}(?:\.\d+)?)")


class DriveFolder(NamedTuple):
    path: str
    published: bool


class Incident(NamedTuple):
    kind: str
    place: tuple[float, float] | None
    other: str = ""  # what was hit
    impulse_ns: float | None = None


class DriveRow(Struct, kw_only=True, gc=False):
    route: str
    town: str
    outcome: Outcome
    folder: str = ""  # empty if its files were not kept
    attempt: int | None = None
    reason: str = ""
    message: str = ""
    frames: int = 0
    frame_s: float = FRAME_S
    split: str = ""
    score: float | None = None
    standin: bool = False
    daytime: str = UNKNOWN
    weather: str = UNKNOWN
    hazards: Sequence[str] = ()
    played: Sequence[str] = ()  # scenario types, as are the next two
    not_staged: Sequence[str] = ()
    no_room: Sequence[str] = ()
    scenarios: Sequence[ScenarioOutcome] = ()
    incidents: Sequence[Incident] = ()


def town_of(route: str) -> str:
    return names.town_in(route) or UNKNOWN


def list_folders(layout: Layout) -> list[DriveFolder]:
    """A DIR that is not in our layout is searched for route folders at any depth."""
    if not any(path.exists() for path in (layout.data, layout.rejected, layout.config, layout.plan)):
        if loose := [
            DriveFolder(str(path), True) for path in (folders.find(layout.root) if layout.root.is_dir() else ())
        ]:
            return loose
        raise InputError(f"{layout.root} holds no run and no route folder. Name the folder that holds data/.")
    found = sorted(DriveFolder(entry.path, True) for entry in layout.published())
    return found + sorted(DriveFolder(str(path), False) for path in layout.rejected.glob("*") if path.is_dir())


def place_in(message: str) -> tuple[float, float] | None:
    """The world's x and y in the message of a leaderboard's infraction."""
    found = _PLACE.search(message)
    return (float(found[1]), float(found[2])) if found else None


def _incidents(result: Result) -> list[Incident]:
    if ours := result.routewarden:
        events = [*ours.events, *filter(None, [ours.masked_collision])]
        return [
            Incident(e.kind, e.position[:2], e.other_type or "", e.impulse_ns) for e in events if e.kind != MIN_SPEED
        ]
    found = []
    for kind, messages in result.infractions.items():
        if kind == MIN_SPEED:
            continue
        for message in messages:
            other = _OTHER.search(message)
            found.append(Incident(kind, place_in(message), other[1] if other else ""))
    return found


def _add_record(row: DriveRow, record: RouteRecord) -> None:
    drive = record.drive
    row.town, row.attempt, row.standin = record.route.town, row.attempt or record.attempt, record.server.standin
    row.frames, row.not_staged = drive.frames, drive.not_staged
    row.hazards, row.played, row.no_room = drive.families, drive.played, drive.no_room or ()
    row.scenarios = [each for each in drive.scenarios if each.span]
    if drive.weather:
        row.daytime, row.weather = daytime_of(drive.weather), sky_of(drive.weather)


def _read(folder: DriveFolder) -> DriveRow:
    path = Path(folder.path)
    route, attempt = path.name, ""
    if not folder.published and "." in path.name:
        route, _, attempt = path.name.rpartition(".")
    row = DriveRow(route=route, town=town_of(route), outcome="accepted", folder=folder.path)
    row.attempt = int(attempt) if attempt.isdecimal() else None
    row.standin = f"/data/simlingo/{STANDIN_RUN}" in f"/{folder.path}"
    if record := read_record(path):
        _add_record(row, record)
    row.frames = row.frames or folders.count_frames(path)
    rig = folders.rig_with(record, path)
    row.frame_s, row.split = rig.frame_s, names.split_of(path)
    try:
        result = results.read(path)
    except UnscoredError as error:
        row.outcome, row.reason, row.message = "unfit" if folder.published else "broken", "unscored", str(error)
        return row
    row.score, row.incidents = result.scores.score_composed, _incidents(result)
    if unfit := unfit_reason(result, row.frames, rig):
        row.outcome = "unfit" if folder.published else "rejected"
        row.reason, row.message = unfit
    elif not folder.published:
        row.outcome, row.reason, row.message = "rejected", "failed_checks", "the driving was clean, the files were not"
    return row


def read(batch: Sequence[DriveFolder]) -> list[DriveRow]:
    return [_read(folder) for folder in batch]


def _ends(entries: Iterable[journal.Entry]) -> Iterator[journal.Ended]:
    """Adds an end for each attempt whose daemon died. A route that was postponed with its town had no attempt."""
    in_flight: dict[str, journal.Started] = {}
    for entry in entries:
        if isinstance(entry, journal.Started):
            if earlier := in_flight.get(entry.route):
                yield journal.Ended(entry.time, entry.route, earlier.attempt, "interrupted")
            in_flight[entry.route] = entry
        elif isinstance(entry, journal.Ended) and entry.reason != "town_fault":
            in_flight.pop(entry.route, None)
            yield entry


def with_journal(rows: list[DriveRow], entries: Iterable[journal.Entry], towns: Mapping[str, str]) -> list[DriveRow]:
    """The journal knows why a drive was turned away, also when its files are gone. `towns` is by planned route."""
    kept = {(row.route, row.attempt): row for row in rows if row.outcome in ("rejected", "broken")}
    gone = []
    for entry in _ends(entries):
        if entry.outcome == "accepted":
            continue
        if entry.outcome in ("crashed", "interrupted") or not (row := kept.pop((entry.route, entry.attempt), None)):
            town = towns.get(entry.route) or town_of(entry.route)
            row = DriveRow(route=entry.route, town=town, outcome=entry.outcome, attempt=entry.attempt)
            row.frames, row.hazards = entry.frames, entry.hazards or ()
            row.played, row.not_staged = entry.played or (), entry.not_staged or ()
            gone.append(row)
        row.outcome, row.reason, row.message = entry.outcome, entry.cause, entry.message
    return rows + gone
