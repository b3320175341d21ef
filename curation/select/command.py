"""`select`: from SRC to OUT."""

import json
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import msgspec
from msgspec.structs import astuple

from curation import extras, steering
from curation.select import buckets, clip_folders, focus, models, observed, output, queue, report, sampling
from curation.select.clipper import Clip
from curation.select.history import HISTORY_FILE, History
from curation.select.models import Model
from curation.select.samples_file import SAMPLES_FILE
from curation.select.scored_source import ScoredSource
from curation.select.selection import SELECTION_FILE, KeptClip, Selection
from curation.select.signals import ValueSignals
from curation.settings import CurationSettings
from curation.sources import find
from curation.sources.recording import Recording
from routestore.errors import InputError
from routestore.frames.names import ROUTE_DEPTH
from routestore.layout import Layout, check_loadable
from routestore.processes.parallel import Progress

ProgressStep = Callable[[str], AbstractContextManager[Progress | None]]


def _entry(src: Path, recording: Recording, clip: Clip, places: Counter[tuple[str, ...]]) -> KeptClip:
    first, last = clip_folders.with_context(recording, clip.first_frame, clip.last_frame)
    shared = places[recording.folder.parts[-ROUTE_DEPTH:]] > 1
    folder = clip_folders.place(recording, clip.first_frame, clip.last_frame, place_is_shared=shared)
    return KeptClip(
        route=recording.name,
        first_frame=clip.first_frame,
        last_frame=clip.last_frame,
        signals=ValueSignals(*(round(level, 4) for level in astuple(clip.peak.signals))),
        reason=clip.reason,
        value=round(clip.peak.value, 4),
        peak_frame=clip.peak.index,
        random=clip.random,
        source=str(recording.folder.relative_to(src)),
        folder=str(folder),
        stored_first_frame=first,
        stored_last_frame=last,
    )


def _write_json(path: Path, record: object, indent: int | None = 2) -> None:
    # Unlike msgspec, it takes file names that are not UTF-8.
    path.write_text(json.dumps(msgspec.to_builtins(record), indent=indent) + "\n", "ascii")


def _quantile(scored: ScoredSource, threshold: float) -> float:
    below = Counter(each.priority < threshold for n in range(len(scored.recordings)) for each in scored.moments(n))
    return below[True] / below.total()


def select(
    src: Path,
    out: Path,
    settings: CurationSettings | None = None,
    *,
    model: Model | None = None,
    jobs: int | None = None,
    stage: ProgressStep = lambda _: nullcontext(),
) -> Selection:
    """`model` stands in for `select.model`. `stage` is entered with the name of each long step, for a progress bar."""
    settings, src, out = settings or CurationSettings(), src.resolve(), out.resolve()
    options = settings.select
    buckets.check_data_path(options.samples.simlingo_data_path)
    output.check(src, out, options.history)
    history, model = History.load(*options.history), model or models.load(options)
    with stage("Checking") as progress:
        recordings, left_out = find.search(src, jobs, progress)
    if not (recordings := [each for each in recordings if each.length]):
        raise InputError(f"{src} holds no frame. The report of `clean` says what became of its bags.")
    if routes := recordings[0].kind == "route":
        check_loadable(out)
    else:
        extras.require("bags", "Selecting from cleaned bags")
    with output.writing(src, out) as draft:
        (draft / "scores").mkdir()
        with stage("Scoring") as progress:
            seen = observed.observe(recordings, draft / "scores", settings, model, jobs, progress)
            scored = ScoredSource(seen, settings, history, model)
        with stage("Picking samples"):
            frames, summary = sampling.choose(scored, settings)
        with stage("Finding clips"):
            setting = scored.setting(settings)
            kept, selector = scored.keep(settings, setting)
        clips = [(recordings[number], clip) for number, clip in kept]
        places = Counter(each.folder.parts[-ROUTE_DEPTH:] for each in recordings)
        entries = [_entry(src, *pair, places) for pair in clips]
        frames_kept = sum(clip.frames for _, clip in clips)
        selection = Selection(
            source=str(src),
            keep=options.keep,
            kept_share=frames_kept / scored.frames,
            frames_seen=scored.frames,
            frames_kept=frames_kept,
            frames_stored=sum(each.stored_last_frame - each.stored_first_frame + 1 for each in entries),
            recordings=len(recordings),
            cold_start=history.state.cold,
            model=options.model or ("a Python callable" if model else "the built-in models"),
            recalibrated=scored.recalibrated,
            threshold=setting.threshold,
            threshold_quantile=_quantile(scored, setting.threshold),
            floor_share=min(setting.floor, 1.0),
            dropped_still=selector.dropped["still"],
            dropped_duplicate=selector.dropped["duplicate"],
            sampling=summary,
            clips=entries,
            left_out=left_out,
        )
        (Layout(draft).data if routes else draft / "data").mkdir(parents=True)
        with stage("Writing") as progress:
            for done, ((recording, _), entry) in enumerate(zip(clips, entries, strict=True), 1):
                clip_folders.write(recording, entry, draft, copy=options.copy)
                if progress:
                    progress(done, len(clips))
        with stage("Saving the history"):
            scored.learn(kept)
            selector.save(draft / HISTORY_FILE)
        if situations := focus.entries(recordings, clips):
            comment = "Where `routewarden select` found value. Use: routewarden run DIR --config THIS_FILE --count N"
            steering.write(draft / focus.STEERING_FILE, "focus", situations, comment)
        _write_json(draft / queue.QUEUE_FILE, queue.build(src, clips, options.label_budget))
        (draft / output.REPORT_FILE).write_bytes(report.page(scored, kept, frames, selection, situations))
        buckets.write(draft / buckets.BUCKETS_FILE, src, recordings, frames, options.samples.simlingo_data_path)
        _write_json(draft / SAMPLES_FILE, sampling.listing(src, scored, frames, options.keep), indent=None)
        _write_json(draft / SELECTION_FILE, selection)
    return selection
