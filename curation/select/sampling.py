"""From a scored source to the samples to train on, and to the files that name them."""

from pathlib import Path

from curation.select import sample_picker, sample_pool, samples_file
from curation.select.samples_file import Samples
from curation.select.scored_source import ScoredSource
from curation.select.selection import SampleSummary
from curation.settings import CurationSettings


def choose(scored: ScoredSource, settings: CurationSettings) -> tuple[list[list[int]], SampleSummary]:
    """The frames of each recording, and what `selection.json` says of them."""
    options, pool = settings.select, sample_pool.gather(scored, settings.select)
    picks = sample_picker.pick(pool, max(1, round(options.keep * scored.frames)), options.samples, settings.seed)
    kinds = {
        "near a trigger": pool.level_nearby >= 1,
        "in a long wait": pool.wait_share < 1,
        "duplicate": pool.duplicate,
    }
    kinds["other"] = ~(kinds["near a trigger"] | kinds["in a long wait"] | kinds["duplicate"])
    summary = SampleSummary(
        kept_share=len(picks.numbers) / scored.frames,
        frames_kept=len(picks.numbers),
        candidates=len(pool.rows),
        recordings=sum(map(bool, frames := pool.by_recording(picks.numbers))),
        kinds={name: (int(among[picks.numbers].sum()), int(among.sum())) for name, among in kinds.items()},
        rounds=picks.rounds,
    )
    return frames, summary


def listing(src: Path, scored: ScoredSource, frames: list[list[int]], keep: float) -> Samples:
    paths = [str(each.folder.relative_to(src)) for each in scored.recordings]
    keys, kept = samples_file.keys_of([each.name for each in scored.recordings], paths), sum(map(len, frames))
    return Samples(
        source=str(src),
        keep=keep,
        kept_share=kept / scored.frames,
        frames_seen=scored.frames,
        frames_kept=kept,
        samples={key: numbers for key, numbers in zip(keys, frames, strict=True) if numbers},
    )
