"""What each step of `label` says on a terminal, line by line."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from routestore.display.text import count
from routewarden.terminal import table

if TYPE_CHECKING:
    from curation.label.agreement import Agreement
    from curation.label.auto import Labelled
    from curation.label.catalogue import Catalogue
    from curation.label.coverage import Coverage
    from curation.label.enrich.subset import Subset
    from curation.label.f1 import F1Report
    from curation.label.outputs import Summary
    from curation.label.studio.pull import Pulled
    from curation.label.studio.push import Pushed

_MAX_LINES = 20


def _first_lines(lines: Iterable[str]) -> Iterator[str]:
    listed = list(lines)
    yield from listed[:_MAX_LINES]
    if len(listed) > _MAX_LINES:
        yield f"... and {len(listed) - _MAX_LINES:,} more, which --json lists."


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}"


def _summary(summary: "Summary", folder: Path) -> Iterator[str]:
    origins = summary.by_origin
    yield (
        f"{count(summary.labels, 'label')} in {count(summary.recordings, 'recording')}: {origins.get('machine', 0):,} "
        f"machine-made ({summary.confirmed:,} confirmed), {origins.get('edited', 0):,} edited, "
        f"{origins.get('labeller', 0):,} drawn by labellers."
    )
    if summary.undecided:
        yield f"Split hazards leave {count(summary.undecided, 'label')} undecided. `label push` offers them."
    if summary.stale_tasks:
        yield f"Kept but not used: answers to {count(summary.stale_tasks, 'task')} whose recording has gone or changed."
    yield from _first_lines(
        f"{folder / name} was changed by hand, and stays. Move it to get a new one." for name in summary.edited_files
    )
    yield f"Wrote {folder}/*.openlabel.json and {folder / 'report.html'}."


def auto(done: "Labelled", folder: Path) -> Iterator[str]:
    yield from _first_lines(f"Left out {each.route}: {each.message}" for each in done.left_out)
    yield from _first_lines(
        f"{each} was staged, but the frames do not show it. It has no label." for each in done.unseen
    )
    yield from _first_lines(
        f'The risk rule {name} makes no label. Give a hazard the cue "rule:{name}".' for name in done.unused_rules
    )
    yield from _first_lines(
        f'The cue "rule:{name}" makes no label. Add that rule to risk.rules.' for name in done.missing_rules
    )
    yield from (f"{number:7,}  {hazard}" for hazard, number in done.summary.by_hazard.items())
    yield from _summary(done.summary, folder)


def _gap_note(covered: bool, collectable: bool) -> str:
    if covered:
        return ""
    return "gap, in the plan" if collectable else "gap"


def coverage(found: "Coverage", folder: Path) -> Iterator[str]:
    from curation.label.outputs import PLAN

    rows = [(cell.name, cell.before, cell.after, _gap_note(cell.covered, cell.collectable)) for cell in found.cells]
    yield from table([("Recordings that show", "before", "after", ""), *rows])
    yield f"Covered after cleaning: {found.covered_after} of {found.denominator}. Before: {found.covered_before}."
    yield f"The {found.denominator} are {found.denominator_is}. Each needs {count(found.min_recordings, 'recording')}."
    yield from (f"Cleaning lost {count(number, 'label')} {cause}." for cause, number in found.labels_lost.items())
    yield f"Wrote {folder / 'coverage.json'} and {folder / 'report.html'}."
    if routes := sum(order.routes for order in found.orders):
        yield f"Wrote a plan of {count(routes, 'route')}. To collect it: routewarden run DIR --config {folder / PLAN}"
    else:
        yield "No gap is left that `run` can be asked for."


def push(done: "Pushed") -> Iterator[str]:
    yield from _first_lines(done.failed)
    causes = {
        "there already": done.present,
        "without a picture": done.without_picture,
        "beyond the budget": done.beyond_budget,
    }
    if unsent := [f"{number:,} {cause}" for cause, number in causes.items() if number]:
        yield f"Not sent: {', '.join(unsent)}."
    yield f"Pushed {count(done.pushed, 'task')} to {done.project}"


def pull(done: "Pulled", folder: Path) -> Iterator[str]:
    yield from _first_lines(
        f"Not taken: the annotation of {each.labeller} at {each.link} : {each.problem}." for each in done.invalid
    )
    yield f"Answers: {done.new:,} new, {done.known:,} known, {done.skipped:,} skipped, {len(done.invalid):,} invalid."
    if done.to_review:
        yield f"To review: {count(done.to_review, 'task')}. `routewarden label agree` lists them."
    yield from _summary(done.summary, folder)


def agree(found: "Agreement", folder: Path) -> Iterator[str]:
    for pair in found.pairs:
        kappa = "undefined" if pair.kappa is None else f"{pair.kappa:.3f}"
        remark = f", below {found.min_kappa}" if pair.review else ""
        yield f"{' and '.join(pair.labellers)}: {pair.alike} of {pair.tasks} alike, kappa {kappa}{remark}"
    yield from _first_lines(f"Review {each.link} : {'; '.join(each.reasons)}" for each in found.review)
    for who in found.absent_arbiters:
        yield f"The arbiter {who} has answered no task. These have: {', '.join(found.labellers) or 'none'}."
    yield (
        f"{count(found.reviewed_tasks, 'task')} answered, {len(found.entropy):,} by two labellers or more. "
        f"{len(found.review):,} to review."
    )
    yield f"Wrote {folder / 'agreement.json'} and {folder / 'report.html'}."


def f1(found: "F1Report") -> Iterator[str]:
    rows = [
        (name, each.hits, each.false_alarms, each.misses, *map(_figure, (each.precision, each.recall, each.f1)))
        for name, each in (found.hazards | {"All, pooled": found.micro}).items()
    ]
    yield from table([("Frames of critical hazards", "hits", "false", "missed", "precision", "recall", "F1"), *rows])
    yield (
        f"Macro F1 {_figure(found.macro_f1)}. Found {found.events_found:,} of {count(found.events, 'event')}. "
        f"Passed over {count(found.ignored_rows, 'row')} of other hazards."
    )
    yield f"The truth holds {count(found.unreviewed, 'machine-made label')} that no labeller has reviewed."
    yield from _first_lines(
        f"Warning: {name} was changed by hand, and these scores leave the change out. Correct labels in Label Studio."
        for name in found.edited_files
    )


def enrich(subset: "Subset", out: Path) -> Iterator[str]:
    yield from _first_lines(f"No clip of {each}" for each in subset.failed)
    for row in subset.hazards:
        yield f"{row.wanted_share:6.1%}  {row.hazard}: {count(row.clips, 'clip')} of {count(row.labels, 'label')}"
    if subset.unmet_share:
        yield f"Hazards with {subset.unmet_share:.1%} of the weight have no label. The others took their place."
    yield subset.notice
    yield f"Wrote {count(len(subset.clips), 'clip')} to {out}, and {out / 'report.html'}."


def catalogue(found: "Catalogue") -> Iterator[str]:
    hazards = found.current.values()
    yield from table(
        [(each.id, f"{each.type} *" if each.critical else each.type, each.trigger_condition) for each in hazards]
    )
    for change in found.changes:
        yield f"Version {change.version}: {', '.join(change.old)} -> {', '.join(change.new) or 'retired'}"
    yield f"Catalogue version {found.version}: {count(len(hazards), 'hazard')}. * marks the critical ones."


def migrate(summary: "Summary", folder: Path) -> Iterator[str]:
    yield (
        f"At catalogue version {summary.catalogue_version}: {count(summary.migrated, 'label')} renamed or merged, "
        f"{summary.undecided:,} split, {summary.retired:,} retired. `label auto` applies any new cues."
    )
    yield from _summary(summary, folder)
