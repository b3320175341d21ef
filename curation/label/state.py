"""A label folder's labels as they stand: migrated to its catalogue, and with the labellers' votes counted."""

from collections import defaultdict
from typing import NamedTuple

from curation.label import arbitration
from curation.label.arbitration import Settled
from curation.label.records import HazardLabel, LabelSheet, ReviewTask
from curation.label.store import LabelStore


class LabelState(NamedTuple):
    sheets: dict[str, LabelSheet]
    settled: dict[str, Settled]  # by sheet
    answered: list[ReviewTask]
    stale: int  # answered tasks whose recording has gone, or has been driven again

    def labels(self) -> list[tuple[LabelSheet, HazardLabel]]:
        """Those of the recordings that training can see."""
        kept = (sheet for sheet in self.sheets.values() if not sheet.rejected)
        return [(sheet, label) for sheet in kept for label in self.settled[sheet.name].labels]


def of(store: LabelStore) -> LabelState:
    by_recording: dict[str, list[ReviewTask]] = defaultdict(list)
    stale = 0
    for task in (task for task in store.tasks.values() if task.reviews):
        if (sheet := store.sheets.get(task.recording)) and sheet.fingerprint == task.fingerprint:
            by_recording[task.recording].append(arbitration.migrated(task, store.catalogue))
        else:
            stale += 1
    settled = {
        name: arbitration.settle(sheet, by_recording.get(name, ()), store.catalogue, store.index.agreement.arbiters)
        for name, sheet in store.sheets.items()
    }
    return LabelState(store.sheets, settled, [task for tasks in by_recording.values() for task in tasks], stale)
