"""The inline scorer: a child of the daemon that judges each finished route and moves it into place."""

import os
from pathlib import Path

import msgspec

from routestore.messages import Deferred, Line, Message, Score, Scored, Smoke, Smoked
from routestore.publish import publish
from routestore.records import Verdict
from scoring import smoke
from scoring.settings import ScoringSettings
from scoring.verdict import SERVER_FAULTS, judge


def score(order: Score, settings: ScoringSettings) -> Scored:
    staged = Path(order.staged)
    if order.smoke and (findings := tuple(smoke.check(staged))):
        verdict = Verdict(outcome="broken", reason=findings[0].kind, message=findings[0].message, findings=findings)
        return Scored(verdict, smoke=findings[:5], server_at_fault=True)
    verdict = judge(staged, settings)
    if verdict.outcome != "broken":
        publish(staged, Path(order.accepted if verdict.outcome == "accepted" else order.rejected))
    return Scored(
        msgspec.structs.replace(verdict, findings=verdict.findings[:20]),
        server_at_fault=any(finding.kind in SERVER_FAULTS for finding in verdict.findings),
    )


def main() -> None:
    os.nice(5)  # a slot that waits for a core leaves a GPU idle; a route that waits for its score does not
    line = Line()
    settings = msgspec.convert(line.settings, ScoringSettings)
    for order in line:
        reply: Message
        try:
            if isinstance(order, Smoke):
                reply = Smoked(tuple(smoke.check(Path(order.staged))[:5]))
            else:
                assert isinstance(order, Score)
                reply = score(order, settings)
        except OSError as error:
            reply = Deferred(str(error))
        line.send(reply)


if __name__ == "__main__":
    main()
