"""The counts behind the page's charts. Each is bounded, whatever the size of the dataset."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct

from routestore import journal
from routestore.frames.labels import Command
from scoring.report.drives import COLLISION, DriveRow, Incident
from scoring.report.tracks import FrameSample, TrackPoints, rounded, spread

Bars = list[tuple[str, int]]

STANDING_MPS = 0.5
COMMANDS: dict[int, str] = {
    Command.LEFT: "turn left",
    Command.RIGHT: "turn right",
    Command.STRAIGHT: "straight on",
    Command.FOLLOW: "follow lane",
    Command.CHANGE_LEFT: "change left",
    Command.CHANGE_RIGHT: "change right",
}
REST = "all others"

_MAX_BARS = 12
_TOP_SPEED_BIN = 30
_TIME_BINS = 48
_MAX_CAUSES = 6
_MAX_MAPS = 16
_MAX_MARKS_PER_MAP = 1500


class FunnelStage(NamedTuple):
    name: str
    routes: int
    lost: str  # what became of those that reached the stage before, and not this one


class Yield(Struct):
    name: str
    drives: int
    accepted: int
    first_drives: int
    first_accepted: int


class Hit(Struct):
    other: str
    times: int
    median_impulse_ns: float | None


class TownMap(Struct):
    town: str
    incidents: int
    marks: list[tuple[str, float, float]]
    lines: list[TrackPoints]


class Restarts(Struct):
    start: float  # seconds since the epoch
    bin_s: float
    by_cause: list[tuple[str, list[int]]]


class MotionFigures(Struct):
    routes: int
    frames: int  # those read
    speeds: list[int]  # frames in each whole m/s, the last bin open-ended
    commands: Bars
    standing_share: float


def bars(counts: Counter[str], limit: int = _MAX_BARS) -> Bars:
    """The largest first; the tail is summed into one."""
    ranked = [(name, round(count)) for name, count in counts.most_common()]
    return ranked if len(ranked) <= limit else [*ranked[: limit - 1], (REST, sum(n for _, n in ranked[limit - 1 :]))]


def frames_by(rows: Iterable[DriveRow], key: Callable[[DriveRow], str]) -> Bars:
    counts: Counter[str] = Counter()
    for row in rows:
        counts[key(row)] += row.frames
    return bars(counts)


def funnel(planned: set[str], rows: Sequence[DriveRow], entries: Sequence[journal.Entry]) -> list[FunnelStage]:
    """Counts routes. Two folders in data/ count as two, even if they have one name."""
    published = Counter(row.route for row in rows if row.outcome in ("accepted", "unfit"))
    started = {row.route for row in rows} | {entry.route for entry in entries if isinstance(entry, journal.Started)}
    duplicates = published.total() - len(published)
    scored = sum(row.outcome in ("accepted", "unfit") and row.score is not None for row in rows)
    scored += len({row.route for row in rows if row.outcome == "rejected"} - published.keys())
    stages = [
        FunnelStage("Planned", len(planned | started) + duplicates, ""),
        FunnelStage("Started" if planned else "Found", len(started) + duplicates, "not started"),
        FunnelStage("Scored", scored, "in flight, crashed or without a true score"),
        FunnelStage("Accepted", sum(row.outcome == "accepted" for row in rows), "not fit to train on"),
    ]
    return stages if planned else stages[1:]


def yields(rows: Iterable[DriveRow], keys: Callable[[DriveRow], Iterable[str]]) -> list[Yield]:
    """The yield of each group over all attempts, however they ended. The worst group comes first."""
    groups: dict[str, Yield] = {}
    for row in rows:
        accepted, first = row.outcome == "accepted", row.attempt == 1
        for name in set(keys(row)):
            if name not in groups:
                groups[name] = Yield(name, 0, 0, 0, 0)
            group = groups[name]
            group.drives += 1
            group.accepted += accepted
            group.first_drives += first
            group.first_accepted += first and accepted
    return sorted(groups.values(), key=lambda group: (group.accepted / group.drives, group.name))[: 2 * _MAX_BARS]


def scenarios(rows: Sequence[DriveRow]) -> list[tuple[str, int, int, int]]:
    """For each type: how often it was driven, played, and played in an accepted drive. The worst comes first."""
    played = Counter(kind for row in rows for kind in row.played)
    driven = played + Counter(kind for row in rows for kind in row.not_staged)
    accepted = Counter(kind for row in rows if row.outcome == "accepted" for kind in row.played)
    kinds = sorted(driven, key=lambda kind: (accepted[kind] / driven[kind], kind))
    return [(kind, driven[kind], played[kind], accepted[kind]) for kind in kinds]


def collisions(row: DriveRow) -> list[Incident]:
    return [incident for incident in row.incidents if incident.kind.startswith(COLLISION)]


def hits(rows: Iterable[DriveRow]) -> list[Hit]:
    impulses: dict[str, list[float | None]] = defaultdict(list)
    for row in rows:
        for hit in collisions(row):
            impulses[hit.other or hit.kind].append(hit.impulse_ns)
    found = []
    for other, times in bars(Counter({other: len(each) for other, each in impulses.items()})):
        known = [impulse for impulse in impulses.get(other, ()) if impulse is not None]
        found.append(Hit(other, times, statistics.median(known) if known else None))
    return found


def maps(rows: Iterable[DriveRow], lines: Iterable[tuple[DriveRow, TrackPoints]]) -> list[TownMap]:
    """The streets are drawn by the tracks that were read. The town with the most incidents comes first."""
    towns: dict[str, TownMap] = {}
    for row, line in lines:
        if line:
            towns.setdefault(row.town, TownMap(row.town, 0, [], [])).lines.append(rounded(line, 40))
    for row in rows:
        for kind, place, _, _ in row.incidents:
            if place:
                town = towns.setdefault(row.town, TownMap(row.town, 0, [], []))
                town.marks.append((kind, *rounded([place])[0]))
    for town in towns.values():
        town.incidents, town.marks = len(town.marks), spread(town.marks, _MAX_MARKS_PER_MAP)
    return sorted(towns.values(), key=lambda town: (-town.incidents, town.town))[:_MAX_MAPS]


def restarts(entries: Sequence[journal.Entry]) -> Restarts | None:
    """Restarts over the whole time of the run, so that a burst of them stands out."""
    found = [entry for entry in entries if isinstance(entry, journal.Restarted)]
    if not found:
        return None
    start = min(entry.time for entry in entries)
    bin_s = max(1.0, (max(entry.time for entry in entries) - start) / _TIME_BINS)
    series = {cause: [0] * _TIME_BINS for cause, _ in bars(Counter(entry.cause for entry in found), _MAX_CAUSES)}
    for entry in found:
        counts = series[entry.cause if entry.cause in series else REST]
        counts[min(_TIME_BINS - 1, int((entry.time - start) / bin_s))] += 1
    return Restarts(start, bin_s, list(series.items()))


def motion(samples: Sequence[FrameSample]) -> MotionFigures:
    speeds, standing = [0.0] * (_TOP_SPEED_BIN + 1), 0.0
    commands: dict[str, float] = defaultdict(float)
    for weight, frames in samples:
        for frame in frames:
            speeds[min(_TOP_SPEED_BIN, int(abs(frame.speed)))] += weight
            standing += weight * (abs(frame.speed) < STANDING_MPS)
            commands[COMMANDS.get(frame.command, "invalid")] += weight
    return MotionFigures(
        routes=len(samples),
        frames=sum(len(sample.frames) for sample in samples),
        speeds=[round(count) for count in speeds],
        commands=bars(Counter({name: round(count) for name, count in commands.items()})),
        standing_share=standing / (sum(speeds) or 1),
    )
