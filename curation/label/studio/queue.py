"""Which tasks are worth a labeller's time, the most valuable first."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from curation.label import arbitration
from curation.label.hazards import RECORDING
from curation.label.records import HazardLabel, LabelSheet, ReviewTask, digest
from curation.label.store import LabelStore
from routestore.errors import InputError


def _task(sheet: LabelSheet, first: int, last: int, key_frame: int, prelabel: HazardLabel | None) -> ReviewTask:
    return ReviewTask(
        key=digest(sheet.name, sheet.fingerprint, prelabel.id if prelabel else (first, last, key_frame)),
        recording=sheet.name,
        fingerprint=sheet.fingerprint,
        length=sheet.length,
        first_frame=first,
        last_frame=last,
        key_frame=key_frame,
        prelabel=prelabel,
    )


def _prelabelled(store: LabelStore) -> Iterator[tuple[float, ReviewTask]]:
    """A label is worth more for being critical, rare in this dataset, and doubtful. An H1 label is worth little."""
    labels = [(sheet, label) for sheet in store.sheets.values() if not sheet.rejected for label in sheet.labels]
    counts = Counter(store.catalogue.resolve(label.hazard_id) for _, label in labels)
    for sheet, label in labels:
        if ends := store.catalogue.resolve(label.hazard_id):
            critical = any(store.catalogue.current[end].critical for end in ends)
            value = 0.2 + 0.3 * critical + 0.3 / counts[ends] ** 0.5 + 0.2 * (1 - label.confidence)
            task = _task(sheet, label.first_frame, label.last_frame, label.key_frame, label)
            yield value * (0.2 if label.level == RECORDING else 1.0), task


def _with_selection(
    store: LabelStore, own: list[tuple[float, ReviewTask]], path: Path
) -> list[tuple[float, ReviewTask]]:
    """Only the clips that `select` queued, by its values. A clip with no pre-label becomes a task without one."""
    from curation.select import queue

    by_recording: dict[str, list[ReviewTask]] = {}
    for _, task in sorted(own, key=lambda each: -each[0]):
        if task.prelabel and task.prelabel.level != RECORDING:
            by_recording.setdefault(task.recording, []).append(task)
    named: dict[str, list[LabelSheet]] = {}
    for kept in (each for each in store.sheets.values() if not each.rejected):
        name = Path(kept.folder).name if kept.kind == "route" else ""  # the segments of a bag share its folder
        named.setdefault(name or kept.name, []).append(kept)
    queued, found = queue.read(path), []
    origin, source = Path(queued.source), Path(store.index.source)
    # Two runs of one plan give their routes the same names. A source that has been moved cannot be compared.
    if queued.source and origin.exists() and not (origin.is_relative_to(source) or source.is_relative_to(origin)):
        raise InputError(
            f"{path} was selected from {origin}, and these are the labels of {source}. Use one SRC for both."
        )
    for clip in queued.tasks:
        sheets = named.get(clip.route, [])
        if len(sheets) > 1:
            sheets = [each for each in sheets if Path(clip.picture or "").is_relative_to(source / each.folder)]
        sheet = next(iter(sheets), None)
        if sheet is None or not 0 <= clip.first_frame <= clip.frame <= clip.last_frame < sheet.length:
            raise InputError(f"{path} names frames of {clip.route[:80]} that have no labels. Use one SRC for both.")
        tasks = by_recording.get(sheet.name, ())
        inside = [task for task in tasks if clip.first_frame <= task.key_frame <= clip.last_frame]
        blank = _task(sheet, clip.first_frame, clip.last_frame, clip.frame, None)
        found += [(clip.value, task) for task in inside or [blank]]
    return found


def ranked(store: LabelStore, selection: Path | None) -> list[tuple[float, ReviewTask]]:
    """A task that was offered before is offered as it was. Those that a split has left undecided come first."""
    valued = list(_prelabelled(store))
    valued = _with_selection(store, valued, selection) if selection else valued
    found = {task.key: (value, store.tasks.get(task.key, task)) for value, task in valued}
    for task in store.tasks.values():
        sheet, reviews = store.sheets.get(task.recording), arbitration.migrated(task, store.catalogue).reviews
        undecided = any(label.candidates for review in reviews.values() for label in review.labels)
        if undecided and sheet and sheet.fingerprint == task.fingerprint:
            found[task.key] = 1.0, task
    return sorted(found.values(), key=lambda each: -each[0])
