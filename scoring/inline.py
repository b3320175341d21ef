"""The inline scorer: a child of the daemon that judges each finished route and moves it into place."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from routestore import identity, route_index
from routestore.frames import names
from routestore.messages import (
    DaemonConnection,
    Deferred,
    Listening,
    Message,
    Scored,
    ScoreRequest,
    SmokeChecked,
    SmokeRequest,
)
from routestore.publish import publish
from routestore.records import Verdict, read_record
from scoring import kinds, recoveries, smoke
from scoring.evaluation import drives as evaluated
from scoring.inline_settings import InlineSettings
from scoring.settings import ScoringSettings
from scoring.verdict import SERVER_FAULTS, broken, judge


def score(request: ScoreRequest, settings: ScoringSettings, fingerprint: kinds.Kind | None = None) -> Scored | Deferred:
    record = read_record(Path(request.staged))
    if record and record.drive.takeovers is not None and not record.drive.agent_failure:
        return recoveries.score(request, record, settings, lambda own: _score_route(own, settings, fingerprint))
    return _score_route(request, settings, fingerprint)


def _score_route(request: ScoreRequest, settings: ScoringSettings, fingerprint: kinds.Kind | None) -> Scored | Deferred:
    staged = Path(request.staged)
    verdict, digests = judge(staged, settings, use_previews=True)
    data = Path(request.accepted).parents[names.ROUTE_DEPTH - 1]
    if verdict.outcome == "accepted" and (unlike := kinds.unlike_dataset(staged, data, fingerprint or {})):
        verdict = broken([unlike])
    # What passes the whole gate passes the smoke check, which only says more about a failure.
    if request.smoke and verdict.outcome != "accepted" and (findings := tuple(smoke.check(staged))):
        verdict = Verdict(outcome="broken", reason=findings[0].kind, message=findings[0].message, findings=findings)
        return Scored(verdict, smoke=findings[:5], server_at_fault=True)
    if verdict.outcome != "broken":
        is_accepted = verdict.outcome == "accepted"
        try:
            if publish(staged, Path(request.accepted if is_accepted else request.rejected), digests) and is_accepted:
                route_index.add(Path(request.accepted), request.task)
        except OSError as error:
            return Deferred(str(error), error.errno or 0, whole=True)
    return Scored(
        msgspec.structs.replace(verdict, findings=verdict.findings[:20]),
        server_at_fault=any(finding.kind in SERVER_FAULTS for finding in verdict.findings),
    )


def main() -> None:
    with suppress(OSError):
        # As a batch process it interrupts no slot. A lower priority would starve it on a busy host.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    daemon = DaemonConnection(InlineSettings)
    settings = daemon.settings
    daemon.send(Listening())
    for request in daemon:
        reply: Message
        try:
            if isinstance(request, SmokeRequest):
                reply = SmokeChecked(tuple(smoke.check(Path(request.staged), settings.rig, settings.has_student)[:5]))
            else:
                assert isinstance(request, ScoreRequest)
                if identity.EVALUATOR in settings.fingerprint:
                    reply = evaluated.score(request, settings.scoring)
                else:
                    reply = score(request, settings.scoring, settings.fingerprint)
        except OSError as error:
            reply = Deferred(str(error), error.errno or 0)
        daemon.send(reply)


if __name__ == "__main__":
    main()
