"""An evaluation's result as text."""

from routestore.display.text import count, percent, printable
from routewarden.terminal import table
from scoring.evaluation.comparison import Comparison
from scoring.evaluation.summary import Evaluation, Figures

MAX_LISTED = 10


def _score(figures: Figures) -> str:
    if figures.driving_score is None:
        return "-"
    interval = figures.driving_score_interval
    return f"{figures.driving_score:.1f}" + (f" ({interval[0]:.1f} to {interval[1]:.1f})" if interval else "")


def _success(figures: Figures) -> str:
    if figures.success_rate is None or figures.success_rate_interval is None:
        return "-"
    low, high = map(percent, figures.success_rate_interval)
    return f"{percent(figures.success_rate)} ({low} to {high})"


def _listed(title: str, lines: list[str]) -> list[str]:
    more = [f"  and {len(lines) - MAX_LISTED:,} more"] if len(lines) > MAX_LISTED else []
    return ["", title, *(f"  {printable(line)}" for line in lines[:MAX_LISTED]), *more] if lines else []


def _tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{number:,} {name}" for name, number in counts.items()) or "none"


def result_text(result: Evaluation) -> str:
    rows = {
        "Agent": result.agent,
        "Scored by": result.scorer,
        "Drives": f"{result.scored:,} of {result.planned:,} scored",
        "Driving score": _score(result),
        "Success rate": _success(result),
        "Infractions": _tally(result.infractions),
        "Simulator faults": _tally(result.simulator_faults_by_cause),
    }
    lines = table([row for row in rows.items() if row[1]])
    if scenarios := [(kind, one.scored, _score(one), _success(one)) for kind, one in result.by_scenario.items()]:
        lines += ["", *table([("Scenario", "Drives", "Driving score", "Success rate"), *scenarios])]
    routes = result.routes
    failed = [f"{each.name}: {each.agent_failure.message}" for each in routes if each.agent_failure]
    skipped = [f"{each.name}: {one.type}: {one.reason}" for each in routes for one in each.skipped_scenarios]
    unscored = [f"{each.name}: {each.status}" for each in routes if each.standing == "unscored"]
    lines += _listed("The agent's own failures, whose tracebacks are in the result file:", failed)
    lines += _listed("Scenarios that did not take place:", skipped)
    lines += _listed("Drives without a score, which `routewarden retry` queues again:", unscored)
    return "\n".join([*lines, "", *result.notes]).rstrip()


def comparison_text(comparison: Comparison) -> str:
    changes = [route.change for route in comparison.routes]
    interval = comparison.change_interval
    within = f" ({interval[0]:+.1f} to {interval[1]:+.1f})" if interval else ""
    better, worse = sum(change > 0 for change in changes), sum(change < 0 for change in changes)
    text = (
        f"On {count(len(changes), 'shared route')}, the driving score differs by {comparison.change:+.1f}{within}: "
        f"{better:,} better, {worse:,} worse."
    )
    return printable(" ".join([text, *comparison.notes]))
