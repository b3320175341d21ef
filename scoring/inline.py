"""The inline scorer: a child of the daemon that judges each finished route and moves it into place."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from routestore.frames import names
from routestore.messages import (
    DaemonConnection,
    Deferred,
    Listening,
    Message,
    Scored,
    ScoreRequest,
    Smoked,
    SmokeRequest,
)
from routestore.publish import publish
from routestore.records import Verdict
from scoring import kinds, smoke
from scoring.settings import ScoringSettings
from scoring.verdict import SERVER_FAULTS, broken, judge_with_digests


def score(order: ScoreRequest, settings: ScoringSettings, fingerprint: kinds.Kind | None = None) -> Scored | Deferred:
    staged = Path(order.staged)
    verdict, digests = judge_with_digests(staged, settings)
    data = Path(order.accepted).parents[names.ROUTE_DEPTH - 1]
    if verdict.outcome == "accepted" and (unlike := kinds.unlike_dataset(staged, data, fingerprint or {})):
        verdict = broken([unlike])
    # What passes the whole gate passes the smoke check, which only says more about a failure.
    if order.smoke and verdict.outcome != "accepted" and (findings := tuple(smoke.check(staged))):
        verdict = Verdict(outcome="broken", reason=findings[0].kind, message=findings[0].message, findings=findings)
        return Scored(verdict, smoke=findings[:5], server_at_fault=True)
    if verdict.outcome != "broken":
        try:
            publish(staged, Path(order.accepted if verdict.outcome == "accepted" else order.rejected), digests)
        except OSError as error:
            return Deferred(str(error), error.errno or 0, whole=True)
    return Scored(
        msgspec.structs.replace(verdict, findings=verdict.findings[:20]),
        server_at_fault=any(finding.kind in SERVER_FAULTS for finding in verdict.findings),
    )


def main() -> None:
    with suppress(OSError):
        # It interrupts no slot, yet gets its full share of a busy host. At a lower priority it would starve there.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    line = DaemonConnection()
    fingerprint = line.settings.pop("fingerprint", None)
    settings = msgspec.convert(line.settings, ScoringSettings)
    line.send(Listening())
    for order in line:
        reply: Message
        try:
            if isinstance(order, SmokeRequest):
                reply = Smoked(tuple(smoke.check(Path(order.staged))[:5]))
            else:
                assert isinstance(order, ScoreRequest)
                reply = score(order, settings, fingerprint)
        except OSError as error:
            reply = Deferred(str(error), error.errno or 0)
        line.send(reply)


if __name__ == "__main__":
    main()
