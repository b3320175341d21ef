"""What happened on a drive, as raw facts: enough to score it again without a simulator.

The log is JSON lines: a header, then ticks, collisions and scenario events, then an end line that counts them.
Coordinates are CARLA's: metres, left-handed, angles in degrees.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct

from routestore import formats
from routestore.errors import InputError
from routestore.routes import Point

FORMAT = 2
EVIDENCE_FILE = "evidence.jsonl"
MAX_BYTES = 256 << 20  # over ten hours of driving

Pose = tuple[float, float, float, float]  # x, y, z, yaw
LaneId = tuple[int, int]  # OpenDRIVE road and lane
ScenarioStep = Literal["started", "confronted", "timed_out", "ended"]


class EvidenceError(Exception):
    """The log is missing, cut off or garbled, so the drive has no score."""


class StopLine(Struct, frozen=True):
    """Where one lane that a light governs meets the junction."""

    lane: LaneId
    x: float
    y: float
    yaw_deg: float
    width_m: float


class Light(Struct, frozen=True):
    id: int
    position: Point
    trigger: Point  # the centre of its trigger volume
    lines: tuple[StopLine, ...]


class StopSign(Struct, frozen=True):
    id: int
    position: Point
    trigger: Point
    half_size_m: tuple[float, float]


class _LogLine(Struct, tag=str.lower, tag_field="is", frozen=True, gc=False):
    pass


class Header(_LogLine, frozen=True, kw_only=True):
    format: int = FORMAT
    path: Annotated[list[Pose], Meta(min_length=2)]  # the planned route, about 1 m apart
    half_length_m: float  # of the ego
    lights: tuple[Light, ...] = ()  # those near the route
    stop_signs: tuple[StopSign, ...] = ()


class LaneState(Struct, frozen=True, array_like=True, gc=False):
    """The driving lane nearest to the ego."""

    id: LaneId
    junction: bool
    yaw_deg: float
    outside_m: float  # how far the ego's origin is beyond the edge of this lane, or a nearer parking lane; < 0 inside


class Tick(_LogLine, frozen=True, omit_defaults=True, gc=False):
    frame: int  # the simulator's
    time_s: float
    position: Point
    yaw_deg: float
    velocity: tuple[float, float]  # m/s along the world's x and y
    limit_kmh: float
    lane: LaneState
    traffic_speed: float | None = None  # mean of the background vehicles nearby, m/s; None if there are none
    red: tuple[int, ...] = ()  # nearby lights that show red
    tail_lane: LaneId | None = None  # the lane 1 m behind the ego; only set if `red` is
    lane_ahead: tuple[Point, ...] = ()  # the lane's centre from the ego on; only near a stop sign
    oncoming_allowed: bool = False  # a staged obstacle has opened the oncoming lane
    timeout_running: bool = False  # a scenario's own timeout takes the place of the rule against standing
    emergency_vehicle: Pose | None = None  # while one is to be let by


class Collision(_LogLine, frozen=True, gc=False):
    """One event of the collision sensor, unmerged and unfiltered."""

    frame: int
    other_id: int  # 0 for the world's own geometry
    other_type: str
    impulse: Point  # N s


class ActorState(Struct, frozen=True, array_like=True, gc=False):
    id: int
    position: Point | None  # None if the server did not have it
    speed: float = 0.0  # m/s


class ScenarioEvent(_LogLine, frozen=True, gc=False):
    frame: int
    number: int  # the scenario's place in `drive.scenarios` of route.json
    what: ScenarioStep
    actors: tuple[ActorState, ...] = ()  # those that confronted the ego, as the server reported them on this tick


class End(_LogLine, frozen=True):
    ticks: int
    collisions: int
    wall_s: float
    scenario_events: int = 0


class Evidence(NamedTuple):
    header: Header
    ticks: list[Tick]
    collisions: list[Collision]
    wall_s: float
    scenario_events: Sequence[ScenarioEvent] = ()

    def first_saved_tick(self, places: Mapping[int, Sequence[float]], ticks_per_frame: int) -> int:
        """The tick of frame 0, found from the ego's x and y in some frames, which are given by number."""

        def error(start: int) -> float:
            ticks = (self.ticks[min(start + frame * ticks_per_frame, len(self.ticks) - 1)] for frame in places)
            return sum(math.dist(tick.position[:2], place) for tick, place in zip(ticks, places.values(), strict=True))

        return min(range(max(1, len(self.ticks) - ticks_per_frame * max(places))), key=error)


class EvidenceWriter:
    """Appends to the log in blocks. A log counts as cut off until `finish` has been called."""

    def __init__(self, folder: Path, header: Header) -> None:
        self._file = (folder / EVIDENCE_FILE).open("wb")
        self._encode = msgspec.json.Encoder().encode
        self._counts = {Tick: 0, Collision: 0, ScenarioEvent: 0}
        self._file.write(self._encode(header) + b"\n")
        self._file.flush()

    def add(self, line: Tick | Collision | ScenarioEvent) -> None:
        self._counts[type(line)] += 1
        self._file.write(self._encode(line) + b"\n")

    def finish(self, wall_s: float) -> None:
        end = End(self._counts[Tick], self._counts[Collision], wall_s, self._counts[ScenarioEvent])
        with self._file:
            self._file.write(self._encode(end) + b"\n")


_Line = Tick | Collision | ScenarioEvent | End
_lines: msgspec.json.Decoder[_Line] = msgspec.json.Decoder(_Line)


def read(folder: Path) -> Evidence:
    """The whole log of a finished drive, or an EvidenceError."""
    path = folder / EVIDENCE_FILE
    try:
        if path.stat().st_size > MAX_BYTES:
            raise EvidenceError(f"the evidence is larger than {MAX_BYTES >> 20} MiB")
        first, _, rest = path.read_bytes().partition(b"\n")
        formats.refuse_newer("the evidence", formats.number_in(first), FORMAT)
        header = msgspec.json.decode(first, type=Header)
        lines = _lines.decode_lines(rest)
    except InputError as error:
        raise EvidenceError(str(error)) from error
    except OSError as error:
        raise EvidenceError(f"the evidence cannot be read: {error.strerror}") from error
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise EvidenceError(f"the evidence is cut off or garbled: {error}") from error
    if not lines or not isinstance(end := lines[-1], End):
        raise EvidenceError("the evidence is cut off: it has no end line")
    ticks = [line for line in lines if isinstance(line, Tick)]
    collisions = [line for line in lines if isinstance(line, Collision)]
    events = [line for line in lines if isinstance(line, ScenarioEvent)]
    if (len(ticks), len(collisions), len(events)) != (end.ticks, end.collisions, end.scenario_events):
        raise EvidenceError("the evidence lacks lines that its end line counts")
    if not ticks:
        raise EvidenceError("the evidence holds no tick")
    for before, tick in pairwise(ticks):
        if tick.frame != before.frame + 1:
            raise EvidenceError(f"the evidence jumps from simulator frame {before.frame} to {tick.frame}")
    return Evidence(header, ticks, collisions, end.wall_s, events)
