"""Publishes a student's drive. Each recovery goes through the ordinary gate, and the drive marks its route as done."""

import shutil
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from routestore import evidence, result_file
from routestore.display.text import count
from routestore.frames import folders, names
from routestore.layout import RECOVERIES, Layout
from routestore.messages import Deferred, Scored, ScoreRequest
from routestore.publish import publish
from routestore.records import Finding, RouteRecord, Verdict, read_record
from scoring import results
from scoring.settings import ScoringSettings
from scoring.verdict import broken

ScoreRoute = Callable[[ScoreRequest], Scored | Deferred]


def score(request: ScoreRequest, record: RouteRecord, settings: ScoringSettings, gate: ScoreRoute) -> Scored | Deferred:
    """Safe to repeat after a crash. A recovery that an earlier attempt has published under its name is kept."""
    staged, takeovers = Path(request.staged), record.drive.takeovers or ()
    try:
        result = results.score(evidence.read(staged), settings.leaderboard, record.name)
    except evidence.EvidenceError as error:
        return Scored(broken([Finding("unscored", str(error), evidence.EVIDENCE_FILE)]))
    published, rejected = [], []
    for name in filter(None, (takeover.route for takeover in takeovers)):
        own = replace(
            request,
            staged=str(staged / RECOVERIES / name),
            accepted=str(Path(request.accepted).with_name(name)),
            rejected=str(Path(request.rejected).with_name(f"{name}.{record.attempt}")),
        )
        reason = "rejected"
        if Path(own.staged).exists():
            reply = gate(own)
            if isinstance(reply, Deferred) or reply.verdict.outcome == "broken":
                return reply
            reason = reply.verdict.reason
        if Path(own.rejected).exists():
            rejected.append((Path(own.rejected).name, reason))
        else:
            published.append(Path(own.accepted))
    result_file.write(staged, result)
    layout = Layout(Path(request.accepted).parents[names.ROUTE_DEPTH + 1])
    try:
        _remove_recoveries(staged)
        publish(staged, layout.student_drives / record.name)
    except OSError as error:
        return Deferred(str(error), error.errno or 0, whole=True)
    drives = [each.drive for each in map(read_record, published) if each]
    verdict = Verdict(
        outcome="accepted",
        message=_summary(len(takeovers), len(published), [reason for _, reason in rejected], result),
        frames=sum(map(folders.count_frames, published)),
        hazards=tuple(dict.fromkeys(family for drive in drives for family in drive.families)),
        played=tuple(dict.fromkeys(kind for drive in drives for kind in drive.played)),
        no_room=record.drive.no_room,
    )
    return Scored(verdict, rejected_recoveries=tuple(name for name, _ in rejected))


def _remove_recoveries(staged: Path) -> None:
    """What is left there lost the race for its name."""
    if (staged / RECOVERIES).exists():
        shutil.rmtree(staged / RECOVERIES)


def _summary(takeovers: int, published: int, reasons: list[str], result: results.Result) -> str:
    parts = [f"{count(takeovers, 'takeover')}, {published} published"]
    parts += (f"{number} rejected for {reason}" for reason, number in Counter(reasons).items())
    if too_short := takeovers - published - len(reasons):
        parts.append(f"{too_short} too short")
    text = ", ".join(parts) if takeovers else "the expert never had to take over"
    fault = results.driving_fault(result)
    return f"{text}. The drive had a fault: {fault[1]}" if fault else text
