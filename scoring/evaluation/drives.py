"""Gives a finished drive its score, and moves it into place. Bad driving is a result, and is never rejected."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from routestore import evaluation, evidence, identity
from routestore.errors import InputError
from routestore.evaluation import DriveScore, EvaluatorDrive, Incident, Record, SkippedScenario
from routestore.frames import decoding
from routestore.frames.clock import TICK_S
from routestore.frames.reader import UNREADABLE, RouteReader
from routestore.frames.rig import RgbCamera
from routestore.messages import Deferred, Scored, ScoreRequest
from routestore.publish import publish
from routestore.records import AGENT_FAILURE, AgentFailure, Drive, RouteRecord, Verdict, read_record_strictly
from scoring import pictures, results
from scoring.rules import MIN_SPEED
from scoring.settings import ScoringSettings

UNFINISHED = "unfinished"  # the kind of an incident
_FINISHED = ("Perfect", "Completed")


def _record_without_drive(failure: AgentFailure) -> Record:
    """For an agent that took the evaluator's process down with it before its first step."""
    return {
        "status": failure.status,
        "num_infractions": 0,
        "infractions": {kind: [] for kind in results.KINDS},
        "scores": {"score_route": 0.0, "score_penalty": 1.0, "score_composed": 0.0},
        "meta": {"route_length": 0.0, "duration_game": 0.0, "duration_system": 0.0},
    }


def _with_ending(incidents: list[Incident], record: Record, end: Incident) -> list[Incident]:
    """A drive can fail with no infraction for it, as when the agent crashes or Bench2Drive's ticks run out."""
    is_explained = record["status"] in _FINISHED or any(each.kind in results.FAILURES for each in incidents)
    return sorted(incidents if is_explained else [*incidents, end], key=lambda each: each.time_s)


def _by_our_scorer(folder: Path, drive: RouteRecord, settings: ScoringSettings) -> tuple[Record, list[Incident]]:
    log = evidence.read(folder)
    result = results.score(log, settings.leaderboard, drive.name)
    assert result.routewarden
    record: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(result, routewarden=None))
    if (failure := drive.drive.agent_failure) and result.status not in _FINISHED:
        record["status"] = failure.status
    incidents = [
        Incident(event.kind, event.message, event.time_s, event.position[:2])
        for event in result.routewarden.events
        if event.kind != MIN_SPEED
    ]
    end = Incident(UNFINISHED, record["status"], result.meta["duration_game"], log.ticks[-1].position[:2])
    return record, _with_ending(incidents, record, end)


def _evaluators_drive(folder: Path, failure: AgentFailure | None) -> EvaluatorDrive:
    path = folder / evaluation.EVALUATOR_FILE
    if failure and not path.exists():
        return EvaluatorDrive(record=_record_without_drive(failure))
    return msgspec.json.decode(path.read_bytes(), type=EvaluatorDrive)


def _evaluators_incidents(folder: Path, drive: EvaluatorDrive) -> list[Incident]:
    trace = evaluation.read_trace(folder)

    def incident(kind: str, message: str) -> Incident:
        if not trace:
            return Incident(kind, message, 0.0)
        frame = drive.frames.get(message, trace[-1].frame)
        ego = min(trace, key=lambda each: abs(each.frame - frame)).actors[0]
        return Incident(kind, message, round(max(0, frame - trace[0].frame) * TICK_S, 2), (ego.x, ego.y))

    listed = ((kind, messages) for kind, messages in drive.record["infractions"].items() if kind != MIN_SPEED)
    incidents = [incident(kind, message) for kind, messages in listed for message in messages]
    return _with_ending(incidents, drive.record, incident(UNFINISHED, drive.record["status"]))


def _skipped(drive: RouteRecord, record: Record) -> Iterator[SkippedScenario]:
    """One of ours that did not play on an unfinished drive may just not have been reached."""
    if drive.collector == "external" or record["status"] in _FINISHED:
        yield from (SkippedScenario(each.type, each.note) for each in drive.drive.scenarios if each.played is False)


def _score_of(folder: Path, drive: RouteRecord, settings: ScoringSettings) -> DriveScore:
    sensors: list[str] = []
    if drive.collector == "external":
        theirs = _evaluators_drive(folder, drive.drive.agent_failure)
        record, sensors, incidents = theirs.record, theirs.sensors, _evaluators_incidents(folder, theirs)
    else:
        record, incidents = _by_our_scorer(folder, drive, settings)
    return DriveScore(
        name=drive.name,
        route=drive.route,
        seed=drive.seed,
        attempt=drive.attempt,
        standin=drive.server.standin,
        scorer=drive.fingerprint[identity.EVALUATOR],
        record=record,
        sensors=sensors,
        scenarios=tuple(dict.fromkeys(each.type for each in drive.drive.scenarios)),
        skipped=tuple(_skipped(drive, record)),
        incidents=tuple(incidents),
        agent_failure=drive.drive.agent_failure,
    )


def _blind_server(folder: Path, drive: RouteRecord) -> str | None:
    """A key of `pictures.FAULTS`. Only the first frame is asked, since later the agent may have driven into a wall."""
    cameras = (each for each in drive.rig.cameras if isinstance(each, RgbCamera)) if drive.rig else ()
    if camera := next(filter(pictures.looks_along_road, cameras), None):
        with suppress(*UNREADABLE):
            return pictures.empty_picture_fault(decoding.jpeg(RouteReader(folder).read(camera.stream, 0))[1])
    return None


def _delete_unneeded(folder: Path, result: DriveScore) -> None:
    """Frames are kept only for the clips of incidents."""
    for path in folder.iterdir():
        if path.suffix == ".tmp":
            path.unlink()
        elif result.is_success and path.is_dir():
            shutil.rmtree(path)


def _never_set_off(drive: Drive, scored_drives: Path) -> AgentFailure | None:
    """An agent that fails at once, and has never driven here, is wrongly set up, as by a mistyped checkpoint.

    A score would hide that, and would bind the folder to the mistake.
    """
    return drive.agent_failure if drive.frames <= 1 and not any(scored_drives.glob("Town*")) else None


def _published(staged: Path, destination: str, verdict: Verdict) -> Scored | Deferred:
    try:
        publish(staged, Path(destination))
    except OSError as error:
        return Deferred(str(error), error.errno or 0, whole=True)
    return Scored(verdict)


def score(request: ScoreRequest, settings: ScoringSettings) -> Scored | Deferred:
    """Safe to repeat. A drive is redone only if it has no score, the server gave no pictures, or it never began."""
    staged = Path(request.staged)
    try:
        if (drive := read_record_strictly(staged)) is None:
            raise InputError("the drive has no record")
        result = _score_of(staged, drive, settings)
    except (InputError, evidence.EvidenceError, msgspec.DecodeError, FileNotFoundError) as error:
        return Scored(Verdict(outcome="broken", reason="unscored", message=str(error)))
    if kind := _blind_server(staged, drive):
        verdict = Verdict(outcome="broken", reason=kind, message=f"before the agent set off, {pictures.FAULTS[kind]}")
        return Scored(verdict, server_at_fault=True)
    if failure := _never_set_off(drive.drive, Path(request.accepted).parent):
        message = f"{failure.message}\n{failure.traceback}".rstrip()
        return _published(staged, request.rejected, Verdict(outcome="rejected", reason=AGENT_FAILURE, message=message))
    result.write(staged)
    _delete_unneeded(staged, result)
    problems = [result.agent_failure.message] if result.agent_failure else [each.message for each in result.incidents]
    verdict = Verdict(
        outcome="accepted",
        message=next(iter(problems), ""),
        frames=drive.drive.frames,
        score=result.driving_score,
        played=drive.drive.played,
        not_staged=tuple(each.type for each in result.skipped),
        no_room=drive.drive.no_room,
    )
    return _published(staged, request.accepted, verdict)
