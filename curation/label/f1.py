"""`label f1`: how well a user's predictions find the critical hazards, frame by frame."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean

from msgspec import Struct

from curation.label import csv_tables, openlabel, state, store
from curation.label.catalogue import Catalogue
from curation.label.hazards import DATASET, level_of
from curation.label.records import LabelSheet
from routestore.errors import InputError

Marks = Mapping[tuple[str, str], int]  # by hazard id and recording: one bit a frame


class F1Score(Struct, frozen=True):
    """Counts are frames. A ratio is None where it has nothing to divide by."""

    hits: int
    false_alarms: int
    misses: int
    precision: float | None
    recall: float | None
    f1: float | None


class F1Report(Struct, frozen=True, kw_only=True):
    micro: F1Score
    macro_f1: float | None  # over the hazards that were labelled or predicted
    hazards: dict[str, F1Score]
    events: int  # critical labels
    events_found: int  # with a prediction on at least one frame
    unreviewed: int  # of those events, made by the machine and seen by no labeller
    ignored_rows: int  # predictions of hazards that are not critical
    edited_files: list[str]  # OpenLABEL files that someone changed; the truth does not hold those changes


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def score(truth: Marks, predicted: Marks, hazard_id: str | None = None) -> F1Score:
    """Of one hazard, or pooled over all."""
    hits = false_alarms = misses = 0
    for key in truth.keys() | predicted.keys():
        if hazard_id in (None, key[0]):
            true, said = truth.get(key, 0), predicted.get(key, 0)
            hits += (true & said).bit_count()
            false_alarms += (said & ~true).bit_count()
            misses += (true & ~said).bit_count()
    ratios = _ratio(hits, hits + false_alarms), _ratio(hits, hits + misses)
    return F1Score(hits, false_alarms, misses, *ratios, _ratio(2 * hits, 2 * hits + false_alarms + misses))


def _bits(first: int, last: int) -> int:
    return (1 << last + 1) - (1 << first)


def _predicted(
    path: Path, sheets: Mapping[str, LabelSheet], catalogue: Catalogue, critical: set[str]
) -> tuple[Marks, int]:
    marks: dict[tuple[str, str], int] = defaultdict(int)
    known: dict[str, tuple[str, ...]] = {}
    ignored = 0
    for place, (name, hazard, *span) in csv_tables.rows(path, ("recording", "hazard", "first_frame", "last_frame")):
        if (sheet := sheets.get(name)) is None or sheet.rejected:
            raise InputError(f"{place}: no recording {name[:80]!r} is labelled. Use the name before .openlabel.json.")
        numbers = [int(found[1]) for text in span if (found := re.fullmatch(r"([0-9]{1,9})(\.0{1,2})?", text))]
        if len(numbers) < 2 or not numbers[0] <= numbers[1] < sheet.length:
            raise InputError(
                f"{place}: {span[0][:20]!r} to {span[1][:20]!r} is no span of frames. "
                f"Give whole numbers from 0 to {sheet.length - 1}, the lower first."
            )
        if hazard not in known:
            known[hazard] = catalogue.find(hazard, place)
        if len(ids := known[hazard]) > 1 and critical.intersection(ids):
            raise InputError(f"{place}: {hazard} was split. Name one of {', '.join(ids)}.")
        if critical.intersection(ids):
            marks[ids[0], name] |= _bits(*numbers)
        else:
            ignored += 1
    return marks, ignored


def f1(labels: Path, predictions: Path) -> F1Report:
    """Every labelled recording counts: one without a row in `predictions` is predicted to show no hazard."""
    folder = store.read(labels)
    current = folder.catalogue.current
    critical = {key for key, hazard in current.items() if hazard.critical and level_of(key) != DATASET}
    predicted, ignored = _predicted(predictions, folder.sheets, folder.catalogue, critical)
    standing = [(sheet, each) for sheet, label in state.of(folder).labels() for each in label.with_also()]
    events = [((label.hazard_id, sheet.name), label) for sheet, label in standing if label.hazard_id in critical]
    truth: dict[tuple[str, str], int] = defaultdict(int)
    for key, label in events:
        truth[key] |= _bits(label.first_frame, label.last_frame)
    # Nobody knows yet which part of a split hazard these frames show, so a prediction there is neither right nor wrong.
    predicted = dict(predicted)
    for sheet, label in standing:
        for key in ((candidate, sheet.name) for candidate in label.candidates):
            predicted[key] = predicted.get(key, 0) & (~_bits(label.first_frame, label.last_frame) | truth.get(key, 0))
    each = {f"{key} {current[key].type}": score(truth, predicted, key) for key in sorted(critical)}
    defined = [found.f1 for found in each.values() if found.f1 is not None]
    return F1Report(
        micro=score(truth, predicted),
        macro_f1=fmean(defined) if defined else None,
        hazards=each,
        events=len(events),
        events_found=sum(bool(predicted.get(key, 0) & _bits(one.first_frame, one.last_frame)) for key, one in events),
        unreviewed=sum(not label.reviewed for _, label in events),
        ignored_rows=ignored,
        edited_files=openlabel.edited(labels),
    )
