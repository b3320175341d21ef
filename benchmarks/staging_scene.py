"""What a scenario showed the ego, read from the trace of a drive. Nothing here knows who staged it."""

import statistics
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from benchmarks.leaderboard_trace import Body
from benchmarks.scenarios_pops import is_underground
from collector.capture.evidence_recorder import BACKGROUND_ROLES

MOVING_MPS, MOVED_M = 0.3, 1.5
MAX_MPS = 70.0  # anything faster was put there
SPAN_TICKS = 4  # over which a speed is taken from places, since an actor that falls or is pushed reports another
FLOW_VEHICLES = 3
NEAR_M = 60.0
SAME_LANE_M = 1.5
MAP_PARKED_CAR = "static.prop.mesh"
_MAX_TWO_WHEELER_WIDTH_M = 1.2


class _Line(msgspec.Struct):
    t: float
    ego: Body | None = None  # None for an event
    actors: list[Body] = []


class _Sample(NamedTuple):
    t: float
    body: Body
    ego: Body


class Piece(NamedTuple):
    """An actor that never moves."""

    kind: str
    place: complex
    yaw_deg: float


class Mover(NamedTuple):
    kind: str
    place: complex
    """From which it set off."""
    set_off_m: float
    """Its distance from the ego then."""
    ego_mps: float
    speed_mps: float


class Flow(NamedTuple):
    kind: str
    places: np.ndarray
    headings: np.ndarray
    speed_mps: float
    gap_m: float | None
    """Between centres, in one lane."""


@dataclass(frozen=True)
class Staged:
    pieces: list[Piece]
    movers: list[Mover]
    flow: Flow | None
    background: float
    """The mean number of background vehicles within NEAR_M of the ego."""


def _kind(body: Body) -> str:
    """Vehicles and walkers are drawn at random, so only a prop is known by its blueprint."""
    if body.type.startswith("vehicle."):
        return "two-wheeler" if body.size[1] < _MAX_TWO_WHEELER_WIDTH_M else "car"
    return "walker" if body.type.startswith("walker.") else body.type.rpartition(".")[2]


def _speeds(track: list[_Sample], span_ticks: int = SPAN_TICKS) -> np.ndarray:
    """From each sample on, over the ground."""
    places, times = np.array([each.body.place for each in track]), np.array([each.t for each in track])
    steps = np.abs(np.diff(places)) / np.maximum(np.diff(times), 1e-3)
    steps = np.append(np.where(steps > MAX_MPS, 0.0, steps), np.zeros(span_ticks))
    return np.convolve(steps, np.ones(span_ticks) / span_ticks, "valid")


def _has_moved(track: list[_Sample]) -> bool:
    hops = (abs(after.body.place - before.body.place) for before, after in pairwise(track))
    return sum(hop for hop in hops if hop < MAX_MPS / 20) > MOVED_M


def _cruising_mps(speeds: np.ndarray) -> float:
    """The upper quartile while it moves, which leaves out its start."""
    return float(np.quantile(speeds[speeds >= min(MOVING_MPS, speeds.max())], 0.75))


def _mover(track: list[_Sample]) -> Mover:
    speeds = _speeds(track)
    _, body, ego = track[int(np.argmax(np.minimum(speeds, _speeds(track, 1)) > MOVING_MPS))]
    return Mover(_kind(body), body.place, abs(body.place - ego.place), ego.speed, _cruising_mps(speeds))


def _gaps_m(bodies: list[Body]) -> list[float]:
    """From each vehicle to the next one ahead in its lane."""
    gaps = []
    for body in bodies:
        heading = np.exp(1j * np.radians(body.yaw))
        offsets = [(other.place - body.place) / heading for other in bodies if other is not body]
        if ahead := [each.real for each in offsets if each.real > 0 and abs(each.imag) < SAME_LANE_M]:
            gaps.append(min(ahead))
    return gaps


def _flow(tracks: list[list[_Sample]]) -> Flow:
    by_second = defaultdict(list)
    for sample in (sample for track in tracks for sample in track if sample.t.is_integer()):
        by_second[sample.t].append(sample.body)
    gaps = [gap for bodies in by_second.values() for gap in _gaps_m(bodies)]
    bodies = [sample.body for track in tracks for sample in track]
    return Flow(
        statistics.mode(_kind(track[0].body) for track in tracks),
        np.array([body.place for body in bodies]),
        np.exp(1j * np.radians([body.yaw for body in bodies])),
        statistics.median(_cruising_mps(_speeds(track)) for track in tracks),
        statistics.median(gaps) if gaps else None,
    )


def read(trace: Path) -> Staged:
    """An actor is the scenario's unless its role is one of the background's. Time spent underground does not count."""
    ticks = [line for line in msgspec.json.Decoder(_Line).decode_lines(trace.read_bytes()) if line.ego]
    tracks, background = defaultdict(list), 0
    for tick in ticks:
        for body in tick.actors:
            if body.role in BACKGROUND_ROLES:
                background += body.type.startswith("vehicle.") and abs(body.place - tick.ego.place) < NEAR_M
            elif body.type != MAP_PARKED_CAR and not is_underground(body, tick.ego):
                tracks[body.id].append(_Sample(tick.t, body, tick.ego))
    moving = [track for track in tracks.values() if _has_moved(track)]
    still = [track[len(track) // 2].body for track in tracks.values() if not _has_moved(track) and len(track) > 20]
    vehicles = [track for track in moving if track[0].body.type.startswith("vehicle.")]
    flowing = vehicles if len(vehicles) >= FLOW_VEHICLES else []
    return Staged(
        [Piece(_kind(body), body.place, body.yaw) for body in still],
        [_mover(track) for track in moving if not any(track is each for each in flowing)],
        _flow(flowing) if flowing else None,
        background / max(len(ticks), 1),
    )
