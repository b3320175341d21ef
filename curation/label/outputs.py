"""Writes what follows from a label folder's records: OpenLABEL files, coverage, agreement, the plan and the page."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from curation import steering
from curation.label import agreement, coverage, openlabel, report, state, store
from curation.label.agreement import Agreement
from curation.label.coverage import Coverage
from curation.label.hazards import DATASET, level_of
from curation.label.records import FORMAT
from curation.label.settings import LabelSettings
from curation.label.store import LabelStore
from routestore import files

PLAN = "gaps.toml"


class Summary(Struct, frozen=True, kw_only=True):
    catalogue_version: int
    recordings: int
    labels: int
    by_hazard: dict[str, int]
    by_origin: dict[str, int]
    confirmed: int  # machine-made labels that a labeller submitted unchanged
    migrated: int  # stored under an id that has been renamed or merged
    undecided: int  # their hazard was split, and a labeller has to choose
    retired: int  # stored, but of a hazard that the catalogue has dropped
    stale_tasks: int
    edited_files: list[str]  # OpenLABEL files that someone changed, and that were left alone


class Outputs(NamedTuple):
    summary: Summary
    coverage: Coverage
    agreement: Agreement


def _export(folder: LabelStore, now: state.LabelState) -> list[str]:
    catalogue = folder.catalogue
    tags = [
        hazard
        for hazard in catalogue.current.values()
        if level_of(hazard.id) == DATASET and set(hazard.cues) & set(folder.index.traits)
    ]
    stray, edited = set(folder.root.glob(f"*{openlabel.SUFFIX}")), []
    for sheet in (sheet for sheet in now.sheets.values() if not sheet.rejected):
        path = folder.root / f"{sheet.name}{openlabel.SUFFIX}"
        labels = list(map(folder.unnamed, now.settled[sheet.name].labels))
        content = openlabel.document(sheet, labels, tags, catalogue.version)
        if not openlabel.write(path, content):
            edited.append(path.name)
        stray.discard(path)
    for path in stray:
        openlabel.withdraw(path)
    return edited


def _summary(folder: LabelStore, now: state.LabelState, edited: list[str]) -> Summary:
    labels = [label for _, label in now.labels()]
    stored = [label for sheet in now.sheets.values() if not sheet.rejected for label in sheet.labels]
    answers = (review for task in folder.tasks.values() for review in task.reviews.values())
    stored += [label for review in answers for label in review.labels if label.origin != "machine"]
    ends = [(label.hazard_id, folder.catalogue.resolve(label.hazard_id)) for label in stored]
    return Summary(
        catalogue_version=folder.catalogue.version,
        recordings=sum(not sheet.rejected for sheet in now.sheets.values()),
        labels=len(labels),
        by_hazard=dict(sorted(Counter(f"{label.hazard_id} {label.hazard_type}" for label in labels).items())),
        by_origin=dict(Counter(label.origin for label in labels)),
        confirmed=sum(bool(label.confirmed_by) for label in labels),
        migrated=sum(len(new) == 1 and new[0] != old for old, new in ends),
        undecided=sum(bool(label.candidates) for label in labels),
        retired=sum(not new for _, new in ends),
        stale_tasks=now.stale,
        edited_files=edited,
    )


def refresh(folder: LabelStore) -> Outputs:
    now = state.of(folder)
    summary = _summary(folder, now, _export(folder, now))
    covered = coverage.measure(now, folder.catalogue, folder.index.coverage)
    agreed = agreement.measure(now.answered, folder.index.agreement)
    agreed = msgspec.structs.replace(agreed, aliases={who: folder.alias(who) for who in agreed.labellers})
    for name, content in (("coverage.json", covered), ("agreement.json", agreed)):
        data = msgspec.json.encode({"format": FORMAT, **msgspec.structs.asdict(content)})
        files.replace(folder.root / name, msgspec.json.format(data), durable=False)
    steering.write(
        folder.root / PLAN, "orders", covered.orders, "Routes for the gaps in coverage. This file is rewritten."
    )
    files.replace(folder.root / "report.html", report.render(folder, now, summary, covered, agreed), durable=False)
    return Outputs(summary, covered, agreed)


def update(labels: Path, settings: LabelSettings) -> Outputs:
    """Behind `label migrate`, `agree` and `coverage`. `settings` build on `store.remembered(labels)`."""
    with store.opened(labels) as folder:
        folder.adopt(settings)
        return refresh(folder)
