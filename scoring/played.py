"""Did a route's scenarios play? The record says so, and the evidence must bear it out."""

import math
from collections.abc import Iterator, Sequence

from routestore.evidence import Evidence, ScenarioEvent
from routestore.records import NOT_PLAYED, RECORD_FILE, Finding, RouteRecord, ScenarioOutcome

REACH_M = 60.0  # an actor that is farther from the ego does not confront it
# With dozens of scenarios, nearly every drive misses one, and the others are worth having.
ONE_MISS_IN = 5


def _is_shown(outcome: ScenarioOutcome, events: Sequence[ScenarioEvent], evidence: Evidence) -> bool:
    started = min((event.frame for event in events if event.what == "started"), default=math.inf)
    for event in events:
        index = event.frame - evidence.ticks[0].frame
        if event.what != "confronted" or event.frame < started or not 0 <= index < len(evidence.ticks):
            continue
        ego = evidence.ticks[index].position
        near = (actor.id for actor in event.actors if actor.position and math.dist(actor.position, ego) <= REACH_M)
        if not outcome.actors or any(actor_id in outcome.actors for actor_id in near):
            return True
    return False


def against_evidence(outcomes: Sequence[ScenarioOutcome], evidence: Evidence) -> Iterator[Finding]:
    """A scenario that played has started, and then confronted the ego with one of its actors, if it has any."""
    for number, outcome in enumerate(outcomes):
        events = [event for event in evidence.scenario_events if event.number == number]
        if outcome.played and not _is_shown(outcome, events, evidence):
            message = f"it says that {outcome.type} played, and the evidence does not show that it confronted the ego"
            yield Finding("unconfirmed_scenario", message, RECORD_FILE)


def missed(outcomes: Sequence[ScenarioOutcome]) -> tuple[str, str] | None:
    """A reason and a message, if so many did not play that the route is to be driven again."""
    unplayed = [outcome for outcome in outcomes if outcome.played is False]
    if len(unplayed) <= len(outcomes) // ONE_MISS_IN:
        return None
    first = unplayed[0]
    message = f"{first.type} did not play" + (f": {first.note}" if first.note else "")
    if len(outcomes) > 1:
        message = f"{len(unplayed)} of its {len(outcomes)} scenarios missed the ego. {message}"
    return NOT_PLAYED, message


def fault(record: RouteRecord) -> tuple[str, str] | None:
    """`missed`, by the settings that the route was driven with. A route from before they existed is not held to it."""
    settings = record.settings.get("hazards")
    if not isinstance(settings, dict) or not settings.get("require_played"):
        return None
    if record.collector == "external" and record.attempt > 1:
        return None  # it skips a scenario that it cannot set up there, so further drives would do the same
    outcomes, recipe = record.drive.scenarios, record.route.generated
    if recipe:  # a family that the town has no room for
        outcomes = tuple(outcome for outcome in outcomes if outcome.type != recipe.hazard)
    if settings.get("drive_unstaged") and record.collector != "external":  # a type that is not known has no family
        outcomes = tuple(outcome for outcome in outcomes if outcome.family)
    return missed(outcomes)
