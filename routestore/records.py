"""What is known about a driven route: who drove it, on what, and what the scorer made of it."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import force_setattr

from routestore import formats
from routestore.errors import InputError
from routestore.frames import file_bytes
from routestore.frames.presets import PRESETS
from routestore.frames.rig import Rig
from routestore.routes import Point, Route, Scenario

FORMAT = 3
MAX_RECORD_BYTES = 64 << 20
RECORD_FILE = "route.json"
CLIP_FILE = "clip.json"  # in place of the record, in a clip that `select` has cut from a route
RESULTS_FILE = "results.json.gz"
NOT_PLAYED, AGENT_FAILURE = "not_played", "agent_failure"  # reasons of a verdict


class ServerFacts(Struct, frozen=True):
    """What a running server said about itself."""

    version: str
    client_version: str
    standin: bool
    towns: tuple[str, ...]


class ScenarioOutcome(Struct, frozen=True):
    """What became of one scenario. Frames are saved ones.

    It is `played` only if the evidence shows that it confronted the ego. None means that there is no such evidence
    either way: the drive is an external collector's, or version 0.2.0's.
    """

    type: str
    played: bool | None = False
    first_frame: int | None = None  # at which it began to concern the ego: its actors set off, or came into reach
    last_frame: int | None = None
    note: str = ""  # why it did not play
    actors: tuple[int, ...] = ()  # ids, as in boxes/. Those that confronted the ego come first.
    family: str = ""

    @property
    def span(self) -> tuple[int, int] | None:
        """Its first and last frame, unless it is known not to have played. Version 0.2.0 recorded only the first."""
        if self.played is False or self.first_frame is None:
            return None
        return self.first_frame, max(self.first_frame, self.last_frame or 0)


class StagedHazard(Struct, frozen=True):
    """A scenario in the short form that version 0.2.0 wrote."""

    kind: str
    frame: int | None = None  # the saved frame at which it was set off; None if it never was
    note: str = ""  # why not


AgentFailureKind = Literal["setup", "sensors", "crash", "hang"]
_AGENT_STATUS = {
    "setup": "Failed - Agent couldn't be set up",
    "sensors": "Failed - Agent's sensors were invalid",
    "crash": "Failed - Agent crashed",
    "hang": "Failed - Agent crashed",
}


class AgentFailure(Struct, frozen=True):
    """How a user's agent ended its own drive. No fault of the simulator can cause one."""

    kind: AgentFailureKind
    message: str
    traceback: str = ""  # after a hang or a fatal signal, the stacks of its threads

    @property
    def status(self) -> str:
        """In the leaderboard's words."""
        return _AGENT_STATUS[self.kind]


TakeoverTrigger = Literal["off_line", "too_fast", "stalled", "disturbance"]


class Takeover(Struct, frozen=True, kw_only=True):
    """A stretch of a student's drive on which the expert had the controls. Ticks count from that drive's first."""

    trigger: TakeoverTrigger
    first_tick: int
    last_tick: int
    offset_m: float  # at the first tick, to the right of the expert's line
    speed: float
    student: dict[str, float]  # the steer, throttle and brake that were overruled
    expert: dict[str, float]
    route: str = ""  # the name of its recovery; empty if it was too short to make a route


class Recovery(Struct, frozen=True, kw_only=True):
    """Of a route that was cut from a student's drive."""

    of: str  # the planned route
    lead_in_frames: int  # these first frames lie before the takeover. They give history, and must never be sampled.
    takeover: Takeover


class Drive(Struct, frozen=True, kw_only=True):
    """What the collector reports of a drive. It makes no claim about quality: that is the scorer's job."""

    frames: int
    weather: dict[str, float] | None = None  # as the server reported it at the start; None if it has no weather
    vehicles: int = 0  # background vehicles that really spawned
    scenarios: tuple[ScenarioOutcome, ...] = ()  # one for each of the route's
    hazards: tuple[StagedHazard, ...] = ()  # follows from `scenarios`: their families
    not_staged: tuple[str, ...] = ()  # follows from `scenarios`: the types that did not play
    drawn: tuple[Scenario, ...] = ()  # of a generated route: its scenario's trigger and parameters
    no_room: tuple[str, ...] | None = None  # of a generated route: the scenario types that fit nowhere in its town
    key_points: tuple[Point, ...] = ()  # what an external collector was given in place of a generated route
    agent_failure: AgentFailure | None = None
    takeovers: tuple[Takeover, ...] | None = None  # of a student's whole drive, which is never training data
    recovery: Recovery | None = None

    def __post_init__(self) -> None:
        """An older record has only `hazards` and `not_staged`, and gets its `scenarios` from them."""
        if not self.scenarios:
            force_setattr(self, "scenarios", _outcomes_of(self.hazards, self.not_staged))
            return
        hazards = (
            StagedHazard(each.family, None if each.played is False else each.first_frame, each.note)
            for each in self.scenarios
            if each.family
        )
        force_setattr(self, "hazards", tuple(hazards))
        force_setattr(self, "not_staged", tuple(each.type for each in self.scenarios if each.played is False))

    @property
    def lead_in_frames(self) -> int:
        return self.recovery.lead_in_frames if self.recovery else 0

    @property
    def played(self) -> tuple[str, ...]:
        return tuple(each.type for each in self.scenarios if each.played)

    @property
    def families(self) -> tuple[str, ...]:
        """Of the scenarios that played. A drive of version 0.2.0 has those of the hazards that were set off."""
        return tuple(each.family for each in self.scenarios if each.family and each.played is not False)


def _outcomes_of(hazards: tuple[StagedHazard, ...], not_staged: tuple[str, ...]) -> tuple[ScenarioOutcome, ...]:
    """A hazard that was set off may still have missed the ego. On a route from XML, one that was not is in both."""
    staged = [
        ScenarioOutcome(each.kind, False if each.frame is None else None, each.frame, note=each.note, family=each.kind)
        for each in hazards
        if each.frame is not None or not not_staged
    ]
    return (*staged, *map(ScenarioOutcome, not_staged))


class RouteRecord(Struct, frozen=True, kw_only=True):
    """`route.json`, the last file that the collector writes."""

    format: int = FORMAT
    name: str
    route: Route
    attempt: int
    seed: int
    collector: Literal["routewarden", "external"]  # an external one brings results.json.gz in place of evidence
    server: ServerFacts
    settings: dict[str, Any]  # the tables of config.toml that the collector ran with
    drive: Drive
    fingerprint: dict[str, str] = {}  # the settings that shape the data; format 1 has none
    rig: Rig | None = None  # an external collector's route has none, and neither has one of format 1 or 2

    @property
    def collector_settings(self) -> dict[str, Any]:
        table = self.settings.get("collector")
        return table if isinstance(table, dict) else {}

    @property
    def own_rig(self) -> Rig | None:
        """`rig`, or the preset that an older route of our own collector was recorded with, without its shift."""
        if self.rig or self.collector == "external":
            return self.rig
        return PRESETS.get(str(self.collector_settings.get("sensors")))

    def write(self, folder: Path) -> None:
        (folder / RECORD_FILE).write_bytes(msgspec.json.encode(self))


def read_record_strictly(folder: Path) -> RouteRecord | None:
    """None for a route without a record, such as one made by another tool. Raises InputError for a damaged one."""
    path = f"{folder}/{RECORD_FILE}"
    try:
        record = msgspec.json.decode(file_bytes.read(path, MAX_RECORD_BYTES), type=RouteRecord)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from error
    formats.refuse_newer(path, record.format, FORMAT)
    return record


def read_record(folder: Path) -> RouteRecord | None:
    """None if the record is missing or damaged. One such route must stop no command; `audit` reports it."""
    with suppress(InputError):
        return read_record_strictly(folder)
    return None


class _ClipRecord(Struct):
    rig: Rig | None = None
    scenarios: tuple[ScenarioOutcome, ...] = ()  # in the clip's own frames; version 0.2.0 wrote none
    lead_in_frames: int = 0


def _read_clip(folder: Path) -> _ClipRecord:
    with suppress(OSError, msgspec.DecodeError, ValueError, RecursionError):
        return msgspec.json.decode(file_bytes.read(f"{folder}/{CLIP_FILE}", MAX_RECORD_BYTES), type=_ClipRecord)
    return _ClipRecord()


def read_clip_rig(folder: Path) -> Rig | None:
    """None unless the folder is a clip that holds its route's rig."""
    return _read_clip(folder).rig


def scenarios_with(record: RouteRecord | None, folder: Path) -> tuple[ScenarioOutcome, ...]:
    """`read_scenarios`, for a caller that has read the record."""
    return record.drive.scenarios if record else _read_clip(folder).scenarios


def lead_in_with(record: RouteRecord | None, folder: Path) -> int:
    """How many of the first frames of a recovery, or of a clip of one, a student drove."""
    return (record.drive if record else _read_clip(folder)).lead_in_frames


def read_scenarios(folder: Path) -> tuple[ScenarioOutcome, ...]:
    """Those of a route, or those that play in a clip."""
    return scenarios_with(read_record(folder), folder)


class Finding(Struct, frozen=True):
    """One thing wrong with a route's files."""

    kind: str  # a short stable word to count by, such as "black_frames"
    message: str
    file: str = ""  # relative to the route's folder

    @property
    def text(self) -> str:
        return f"{self.file}: {self.message}" if self.file else self.message


class Verdict(Struct, frozen=True, kw_only=True):
    """An accepted route goes to data/. A rejected one is whole but unfit. A broken one is damaged or has no score."""

    outcome: Literal["accepted", "rejected", "broken"]
    reason: str = ""  # a short stable word to count by: an infraction key, "too_short", or a finding's kind
    message: str = ""
    frames: int = 0
    score: float | None = None
    findings: tuple[Finding, ...] = ()
    hazards: tuple[str, ...] = ()  # the drive's `families`
    played: tuple[str, ...] = ()
    not_staged: tuple[str, ...] = ()
    no_room: tuple[str, ...] | None = None
