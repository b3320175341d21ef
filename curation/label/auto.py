"""`label auto`: pre-labels for every recording under SRC."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct

from curation.label import catalogue, outputs, sources, store
from curation.label.detect import detect
from curation.label.drive import spans
from curation.label.records import FORMAT, LabelSheet, digest
from curation.risk_settings import BUILT_IN, Rule
from curation.settings import CurationSettings
from curation.sources import find
from curation.sources.find import LeftOut
from curation.sources.recording import Recording
from curation.sources.routes import RouteRecording
from routestore import files
from routestore.errors import InputError
from routestore.frames import folders
from routestore.frames.streams import MEASUREMENTS
from routestore.layout import Layout
from routestore.processes import parallel
from routestore.records import read_record

_DETECTOR = 12  # raise it when `detect` changes, so that stored sheets are made again


class Labelled(Struct, frozen=True, kw_only=True):
    summary: outputs.Summary
    left_out: list[LeftOut]
    unseen: list[str]  # staged hazards that were set off, but that the frames do not bear out
    unused_rules: list[str]  # the user's risk rules that are no hazard's cue
    missing_rules: list[str]  # cues of the catalogue that name no risk rule, and so never fire


@dataclass(frozen=True)
class _LabelJob:
    recording: Recording
    name: str
    rejected: bool
    source: Path
    path: Path
    catalogue: catalogue.Catalogue
    rules: Sequence[Rule]
    recipe: str


def _sheet(job: _LabelJob) -> tuple[LabelSheet, set[str]]:
    """A recording's sheet and `source:` cues. A route's stored sheet is reused while the recipe is the same."""
    recording = job.recording
    record = read_record(recording.folder) if recording.kind == "route" else None
    traits = {
        "source:any",
        f"source:{recording.kind}",
        *(["source:standin"] if record and record.server.standin else []),
    }
    place, fingerprint = str(recording.folder.relative_to(job.source)), sources.fingerprint(recording)
    known = files.read_versioned(job.path, LabelSheet, FORMAT)
    same = known and (known.folder, known.fingerprint, known.recipe) == (place, fingerprint, job.recipe)
    if known and same and recording.kind == "route":
        return known, traits
    frames = list(recording.frames())
    labels, unseen = detect(recording, frames, record, job.catalogue, job.rules) if frames else ((), ())
    tags = sorted({tag for frame in frames for tag in frame.tags})
    marked = {tag: spans(frame.index for frame in frames if tag in frame.tags) for tag in tags}
    pixels = sources.picture(recording, next(filter(recording.picture, range(len(frames))), 0))
    sheet = LabelSheet(
        name=job.name,
        kind=recording.kind,
        folder=place,
        fingerprint=fingerprint,
        recipe=job.recipe,
        length=len(frames),
        period_s=recording.period_s,
        situation=recording.situation,
        picture_px=(0, 0) if pixels is None else (pixels.shape[1], pixels.shape[0]),
        rejected=job.rejected,
        labels=labels,
        marked=marked | {"": spans(frame.index for frame in frames if frame.flags)},
        unseen=unseen,
    )
    files.replace(job.path, msgspec.json.encode(sheet), durable=False)
    return sheet, traits


def _attempt(job: _LabelJob) -> tuple[LabelSheet, set[str]] | str:
    try:
        return _sheet(job)
    except (InputError, ValueError, FileNotFoundError, msgspec.DecodeError) as error:
        return str(error)


def _known_length(source: Path, out: Path, route: Path) -> int | None:
    """The length of a route that was labelled before. It saves checking every picture again on a rerun."""
    sheet = files.read_versioned(store.sheet_path(out, route.name), LabelSheet, FORMAT)
    if sheet and source / sheet.folder == route:
        with suppress(InputError):
            return sources.LabelSource(str(source)).recording(sheet).length
    return None


def _rejected(source: Path, left_out: Sequence[LeftOut]) -> list[Recording]:
    """The drives that cleaning took away: by the gate, or just now for damage."""
    places = [*folders.find(Layout(source).rejected), *(source / each.route for each in left_out)]
    counted = {place: sum(1 for _ in place.glob(f"{MEASUREMENTS.name}/*{MEASUREMENTS.suffix}")) for place in places}
    return [RouteRecording(place, length) for place, length in counted.items() if length]


def _names(recordings: Sequence[Recording], source: Path, prefix: str = "") -> list[str]:
    """Names that are safe for files and unique, although two runs may hold the same route."""
    plain = [prefix + re.sub(r"[^\w.+-]|^\.", "_", each.name, flags=re.ASCII)[:150] for each in recordings]
    uses = Counter(plain)
    return [
        name if uses[name] == 1 else f"{name}-{digest(ascii(each.folder.relative_to(source)))[:8]}"
        for name, each in zip(plain, recordings, strict=True)
    ]


def auto(
    src: Path, out: Path, settings: CurationSettings, jobs: int | None = None, progress: parallel.Progress | None = None
) -> Labelled:
    """Labellers' work under `out` is kept, and so is any OpenLABEL file that was changed by hand.

    `settings.risk` replaces what the folder has kept, so build it on `store.remembered(out)`.
    """
    source, rules = src.resolve(), settings.risk.in_force()
    store.catalogue_for(None, settings.label.catalogue)  # refuses a bad catalogue before the long search
    store.check(out, source)
    found = find.search(src, jobs, progress, partial(_known_length, source, out))
    with store.created(out, source) as labels:
        labels.update(
            catalogue=catalogue.with_new_built_ins(labels.following(settings.label.catalogue)), risk=settings.risk
        )
        recipe = digest(_DETECTOR, labels.catalogue, rules)
        work = [
            _LabelJob(recording, name, rejected, source, store.sheet_path(out, name), labels.catalogue, rules, recipe)
            for rejected, group in ((False, found.recordings), (True, _rejected(source, found.left_out)))
            for recording, name in zip(group, _names(group, source, "rejected." if rejected else ""), strict=True)
        ]
        sheets, traits, left_out = {}, [], list(found.left_out)
        for job, outcome in zip(work, parallel.in_parallel(_attempt, work, jobs, progress), strict=True):
            if not isinstance(outcome, str):
                sheets[job.name] = outcome[0]
                if not job.rejected:
                    traits.append(outcome[1])
            elif not job.rejected:
                left_out.append(LeftOut(str(job.recording.folder.relative_to(source)), "unreadable", outcome))
        if not traits:
            raise InputError(f"Nothing under {src} could be labelled. {left_out[-1].message}")
        gone = set(labels.index.sheets) - sheets.keys()
        labels.update(source=str(source), sheets=tuple(sheets), traits=tuple(sorted(set.intersection(*traits))))
        labels.sheets = sheets
        for name in gone:
            store.sheet_path(out, name).unlink(missing_ok=True)
        cued = {cue.partition("/")[0] for hazard in labels.catalogue.hazards for cue in hazard.cues}
        named = {f"rule:{rule.name}" for rule in (*BUILT_IN, *settings.risk.rules)}
        return Labelled(
            summary=outputs.refresh(labels).summary,
            left_out=left_out,
            unseen=[f"{each.name}: {kind}" for each in sheets.values() if not each.rejected for kind in each.unseen],
            unused_rules=[rule.name for rule in settings.risk.rules if rule.level and f"rule:{rule.name}" not in cued],
            missing_rules=sorted(cue.removeprefix("rule:") for cue in cued - named if cue.startswith("rule:")),
        )
