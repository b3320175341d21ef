"""The files of an evaluation: what an evaluator's drive leaves in its folder, and each drive's score."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from routestore import files
from routestore.layout import Layout
from routestore.records import AgentFailure
from routestore.routes import Route

FORMAT = 1
SCORE_FILE = "score.json"
EVALUATOR_FILE = "evaluator.json"  # an `EvaluatorDrive`
TRACE_FILE = "trace.jsonl"  # a `TraceFrame` on each line
PICTURES_FOLDER = "pictures"  # of the agent's first camera, as <number of the line in the trace>.jpg
TRACE_HZ = 4

Record = dict[str, Any]  # the leaderboard's record of one route


class TraceActor(Struct, frozen=True, array_like=True):
    """In CARLA's world frame."""

    kind: str  # "ego", "vehicle", "walker" or "static"
    x: float
    y: float
    yaw_deg: float
    half_length_m: float
    half_width_m: float


class TraceFrame(Struct, frozen=True):
    frame: int  # the simulator's
    speed: float
    control: tuple[float, float, float]  # steer, throttle and brake
    actors: list[TraceActor]  # the ego first


class EvaluatorDrive(Struct, frozen=True, kw_only=True):
    record: Record
    sensors: list[str] = []
    frames: dict[str, int] = {}  # by an infraction's message, the simulator's frame
    path: list[tuple[float, float]] = []


class Incident(Struct, frozen=True):
    """An infraction, or the end of a drive that failed without one."""

    kind: str
    message: str
    time_s: float  # since the drive began
    place: tuple[float, float] | None = None


class SkippedScenario(Struct, frozen=True):
    type: str
    reason: str


class DriveScore(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    name: str
    route: Route
    seed: int
    attempt: int
    standin: bool
    scorer: str  # "routewarden", or the evaluator with the checksum of its code
    record: Record
    sensors: list[str] = []
    scenarios: tuple[str, ...] = ()  # the types that the route has
    skipped: tuple[SkippedScenario, ...] = ()
    incidents: tuple[Incident, ...] = ()
    agent_failure: AgentFailure | None = None

    @property
    def driving_score(self) -> float:
        return float(self.record["scores"]["score_composed"])

    @property
    def is_success(self) -> bool:
        """As Bench2Drive counts: completed, with no infraction but low speed."""
        return not self.incidents

    def write(self, folder: Path) -> None:
        (folder / SCORE_FILE).write_bytes(msgspec.json.encode(self))


def read_score(folder: Path) -> DriveScore | None:
    """None if it is missing or damaged."""
    return files.read_versioned(folder / SCORE_FILE, DriveScore, FORMAT)


def read_scores(layout: Layout) -> dict[str, DriveScore]:
    """By the route's name."""
    scores = ((folder.name, read_score(folder)) for folder in layout.evaluated())
    return {name: score for name, score in scores if score}


def read_trace(folder: Path) -> list[TraceFrame]:
    """A last line that was cut off is left out."""
    path = folder / TRACE_FILE
    data = path.read_bytes() if path.is_file() else b""
    return msgspec.json.Decoder(TraceFrame).decode_lines(data[: data.rfind(b"\n") + 1])


def id_in_file(route: Route) -> int:
    """The `id` that the route had in its XML file, by which upstream's tools know it. 0 if it had no number."""
    number = route.source.rpartition("route ")[2]
    return int(number) if number.isascii() and number.isdecimal() else 0
