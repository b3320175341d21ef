"""Compares two stagings of the same routes: their scenes, and how often each driver fails under them."""

import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from benchmarks import staging_scene
from benchmarks.leaderboard_results import LOW_SPEED, markdown
from benchmarks.leaderboard_routes import Route
from benchmarks.staging_scene import Flow, Mover, Piece, Staged

UPSTREAM, OURS = SIDES = "upstream", "ours"
PLACE_M = 1.5
SET_OFF_M, SET_OFF_SHARE = 2.0, 0.1
SPEED_SHARE = 0.15
GAP_SHARE = 0.4  # gaps are drawn at random, and a drive shows few

Actor = TypeVar("Actor", Piece, Mover)


class Drive(NamedTuple):
    infractions: dict[str, list[str]]
    completed: bool
    counts: bool
    trace: Path

    @property
    def failure(self) -> str:
        """Empty if it finished in time with no infraction but low speed."""
        faults = sorted(self.infractions.keys() - {LOW_SPEED})
        if any(kind.startswith("collisions") for kind in faults):
            return "collision"
        if not self.completed and set(faults) <= {"yield_emergency_vehicle_infractions"}:
            return "unfinished"
        return faults[0] if faults else ""


Drives = Mapping[tuple[Route, str, str], Drive | None]
"""By route, driver and side."""


class Measure(NamedTuple):
    """One thing measured under both stagings."""

    text: str
    differs: bool

    def __str__(self) -> str:
        return f"**{self.text}**" if self.differs else self.text


def _pairs(upstream: Sequence[Actor], ours: Sequence[Actor]) -> list[tuple[Actor, Actor]]:
    """Actors of one kind, the nearest first."""
    candidates = [(a, b) for a, one in enumerate(upstream) for b, other in enumerate(ours) if one.kind == other.kind]
    pairs: dict[int, int] = {}
    for a, b in sorted(candidates, key=lambda pair: abs(upstream[pair[0]].place - ours[pair[1]].place)):
        if a not in pairs and b not in pairs.values():
            pairs[a] = b
    return [(upstream[a], ours[b]) for a, b in sorted(pairs.items())]


def _cast(staged: Staged) -> str:
    kinds = Counter([*(piece.kind for piece in staged.pieces), *(f"moving {mover.kind}" for mover in staged.movers)])
    names = [f"{count} {kind}" for kind, count in sorted(kinds.items())]
    return ", ".join([*names, f"{staged.flow.kind} flow"] if staged.flow else names) or "none"


def _both(name: str, upstream: float, ours: float, share: float) -> Measure:
    return Measure(f"{name}{upstream:.1f} / {ours:.1f}", not math.isclose(upstream, ours, rel_tol=share))


def _set_off(upstream: Mover, ours: Mover) -> Measure:
    """Most cues go by time, and the ego's speed depends on the traffic. So the same time to the ego is alike too."""
    both = upstream, ours
    same_distance = math.isclose(*(each.set_off_m for each in both), rel_tol=SET_OFF_SHARE, abs_tol=SET_OFF_M)
    same_time = math.isclose(*(each.set_off_m / max(each.ego_mps, 1.0) for each in both), rel_tol=SET_OFF_SHARE)
    text = " / ".join(f"{each.set_off_m:.0f} at {each.ego_mps:.0f}" for each in both)
    return Measure(text, not (same_distance or same_time))


def _flow_offset_m(upstream: Flow, ours: Flow) -> float:
    """How far our line lies from upstream's, in the same direction. Where each begins and ends is left aside."""
    away_m = np.abs(upstream.places[::10, None] - ours.places)
    away_m[(upstream.headings[::10, None] / ours.headings).real < 0] = np.inf
    return float(np.median(away_m.min(axis=1)))


def compare(upstream: Staged, ours: Staged) -> list[list[Measure]]:
    """Actors, places, set-off distances, and speeds with gaps."""
    casts = _cast(upstream), _cast(ours)
    actors = Measure(" / ".join(dict.fromkeys(casts)), casts[0] != casts[1])
    movers = _pairs(upstream.movers, ours.movers)
    offsets_m = [abs(one.place - other.place) for one, other in (*_pairs(upstream.pieces, ours.pieces), *movers)]
    set_off = [_set_off(*pair) for pair in movers]
    speeds = [_both("", one.speed_mps, other.speed_mps, SPEED_SHARE) for one, other in movers]
    if upstream.flow and ours.flow:
        offsets_m.append(_flow_offset_m(upstream.flow, ours.flow))
        speeds.append(_both("flow ", upstream.flow.speed_mps, ours.flow.speed_mps, SPEED_SHARE))
        if upstream.flow.gap_m and ours.flow.gap_m:
            speeds.append(_both("gaps in m ", upstream.flow.gap_m, ours.flow.gap_m, GAP_SHARE))
    places = [Measure(f"{max(offsets_m):.1f}", max(offsets_m) > PLACE_M)] if offsets_m else []
    return [[actors], places, set_off, speeds]


def _scenes(pairs: Mapping[tuple[Route, str], tuple[Drive, Drive]]) -> list[str]:
    read = lru_cache(None)(staging_scene.read)
    rows = [["Type", "Driver", "Actors", "Places differ by, m", "Sets off: m from an ego at m/s", "Speed, m/s"]]
    alike = 0
    for (route, driver), both in pairs.items():
        columns = compare(*(read(drive.trace) for drive in both))
        alike += not any(measure.differs for column in columns for measure in column)
        rows.append([route.type, driver, *("; ".join(map(str, column)) for column in columns)])
    traffic = [statistics.mean(read(both[at].trace).background for both in pairs.values()) for at in range(2)]
    return [
        "Scenes, as upstream / ours. What differs is bold.",
        markdown(rows),
        f"{alike} of {len(pairs)} pairs of drives show no difference.",
        f"Background vehicles within {staging_scene.NEAR_M:g} m of the ego: {traffic[0]:.1f} / {traffic[1]:.1f}",
    ]


def _failures(routes: list[Route], drivers: Sequence[str], drives: Drives) -> str:
    def outcome(drive: Drive | None) -> str:
        return "no result" if drive is None else drive.failure or "clean" if drive.counts else "not staged"

    columns = [(driver, side) for driver in drivers for side in SIDES]
    rows = [["Type", *(f"{driver}, {side}" for driver, side in columns)]]
    rows += [[route.type, *(outcome(drives[(route, *column)]) for column in columns)] for route in routes]
    return markdown(rows)


def _totals(driver: str, pairs: list[tuple[Drive, Drive]]) -> str:
    parts = []
    for at, side in enumerate(SIDES):
        kinds = Counter(both[at].failure for both in pairs if both[at].failure)
        alone = sum(bool(both[at].failure) and not both[1 - at].failure for both in pairs)
        listed = ", ".join(f"{kind} {count}" for kind, count in kinds.most_common())
        parts.append(f"{side} {kinds.total()} ({listed or 'none'}; {alone} only there)")
    return f"Of {len(pairs)} routes, {driver} fails under " + " and under ".join(parts)


def report(routes: list[Route], drivers: Sequence[str], drives: Drives) -> str:
    """Scenes and totals are of the routes that have a result on both sides, and that upstream has staged."""
    pairs = {}
    for route in routes:
        for driver in drivers:
            upstream, ours = (drives[route, driver, side] for side in SIDES)
            if upstream and ours and upstream.counts:
                pairs[route, driver] = upstream, ours
    totals = [_totals(driver, [both for key, both in pairs.items() if key[1] == driver]) for driver in drivers]
    return "\n\n".join([*(_scenes(pairs) if pairs else []), _failures(routes, drivers, drives), *totals])
