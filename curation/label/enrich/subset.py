"""`label enrich`: draws labelled hazards by their share of crashes, and makes a synthetic clip of each."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from pathlib import Path

import cv2
import msgspec
import numpy as np
from msgspec import Struct

from curation import out_folder
from curation.label import csv_tables, numbers, pictures, sources, state, store
from curation.label.catalogue import Catalogue
from curation.label.enrich import clip
from curation.label.enrich.clip import SyntheticClip
from curation.label.hazards import DATASET, level_of
from curation.label.records import FORMAT, HazardLabel, LabelSheet, digest
from curation.label.settings import EnrichSettings
from routestore import files
from routestore.display import page
from routestore.errors import InputError
from routestore.processes.parallel import Progress, in_parallel

_MARKER = "SYNTHETIC"
_INDEX = "synthetic.json"
_PREVIEWS = 24


class Drawn(Struct, frozen=True):
    hazard: str
    wanted_share: float
    labels: int
    clips: int


class Subset(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    synthetic: bool = True
    notice: str = clip.NOTICE
    recipe: str  # of the labels drawn, the settings and the seed
    weights: str  # where they come from
    settings: EnrichSettings
    seed: int
    unmet_share: float  # of the weight, for hazards that have no label; the others take its place
    hazards: list[Drawn] = []
    clips: list[SyntheticClip] = []
    failed: list[str] = []


def _table(path: Path, catalogue: Catalogue) -> dict[str, float]:
    """Rows of one hazard add up. The parts of a split hazard share its weight evenly."""
    weights: dict[str, float] = defaultdict(float)
    rows = list(csv_tables.rows(path, ("hazard", "weight"), numeric="weight"))
    values = numbers.weights([(place, text) for place, (_, text) in rows])
    for (place, (name, _)), value in zip(rows, values, strict=True):
        for hazard_id in (ends := catalogue.find(name, place)):
            weights[hazard_id] += value / len(ends)
    return weights


def _shares(catalogue: Catalogue, table: str) -> dict[str, float]:
    given = (
        _table(Path(table), catalogue) if table else {key: each.crash_share for key, each in catalogue.current.items()}
    )
    weights = {key: weight for key, weight in sorted(given.items()) if weight and level_of(key) != DATASET}
    if not weights:
        raise InputError(f"{table or 'The catalogue'} gives no hazard a weight. Give one a weight above 0.")
    return {key: weight / math.fsum(weights.values()) for key, weight in weights.items()}


def apportion(shares: Mapping[str, float], total: int, rng: random.Random) -> Iterator[str]:
    """Systematic sampling: each count is its expected value, rounded up or down by chance."""
    edges = np.cumsum(list(shares.values())) / math.fsum(shares.values())
    keys = list(shares)
    return (keys[min(at, len(keys) - 1)] for at in np.searchsorted(edges, (np.arange(total) + rng.random()) / total))


def _page(out: Path, subset: Subset) -> bytes:
    def preview(each: SyntheticClip) -> str | None:
        pixels = cv2.imread(str(out / "clips" / each.name / each.preview)) if each.preview else None
        return None if pixels is None else pictures.data_uri(np.asarray(pixels, np.uint8), 400)

    previews = [preview(each) for each in subset.clips[:_PREVIEWS]]
    return page.render({"subset": msgspec.to_builtins(subset), "previews": previews}, "curation.label")


def _draw(
    pool: Mapping[str, Sequence[tuple[LabelSheet, HazardLabel]]], shares: Mapping[str, float], total: int, seed: int
) -> list[tuple[LabelSheet, HazardLabel]]:
    """No label is used again before all of its hazard have been."""
    rng = random.Random(seed)
    turns = {key: cycle(rng.sample(pool[key], len(pool[key]))) for key in shares if key in pool}
    drawn = [next(turns[key]) for key in apportion({key: shares[key] for key in turns}, total, rng)]
    rng.shuffle(drawn)
    return drawn


def enrich(
    labels: Path,
    out: Path,
    settings: EnrichSettings,
    seed: int = 0,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Subset:
    """The same command again finishes what is missing. `out` never holds two different subsets."""
    folder = store.read(labels)
    shares, source = _shares(folder.catalogue, settings.accidents), sources.LabelSource(folder.index.source)
    pool: dict[str, list[tuple[LabelSheet, HazardLabel]]] = defaultdict(list)
    for sheet, label in state.of(folder).labels():
        if label.hazard_id in shares and not label.disputed:
            pool[label.hazard_id].append((sheet, folder.unnamed(label)))
    if not pool:
        raise InputError(
            f"{labels} has no label of a hazard with a weight. Collect some with the plan of `routewarden label "
            "coverage`, or weigh other hazards with --accidents."
        )
    drawn = _draw(pool, shares, settings.count, seed)
    requests = [
        clip.ClipRequest(
            out / "clips" / f"synthetic_{at:05}", sheet, label, source.recording(sheet), settings, (seed, at)
        )
        for at, (sheet, label) in enumerate(drawn)
    ]
    subset = Subset(
        recipe=digest(settings, seed, [(sheet.fingerprint, label) for sheet, label in drawn]),
        weights=Path(settings.accidents).name or "the catalogue's crash shares, by default NHTSA's (DOT HS 810 767)",
        settings=settings,
        seed=seed,
        unmet_share=round(math.fsum(share for key, share in shares.items() if key not in pool), 4),
    )
    with out_folder.claimed(out, _MARKER):
        before = files.read_versioned(out / _INDEX, Subset, FORMAT)
        if (out / "clips").exists() and (before is None or before.recipe != subset.recipe):
            raise InputError(f"{out} holds a subset of other labels or settings. Choose another folder, or delete it.")
        (out / _MARKER).write_text(clip.NOTICE + "\n")
        files.replace(out / _INDEX, msgspec.json.encode(before or subset))
        (out / "clips").mkdir(exist_ok=True)
        made = list(in_parallel(clip.make, requests, jobs, progress))
        clips = [each for each in made if isinstance(each, SyntheticClip)]
        counts, current = Counter(each.hazard_id for each in clips), folder.catalogue.current
        hazards = [
            Drawn(f"{key} {current[key].type}", round(share, 4), len(pool.get(key, ())), counts[key])
            for key, share in shares.items()
        ]
        failed = list(dict.fromkeys(each for each in made if isinstance(each, str)))
        subset = msgspec.structs.replace(subset, hazards=hazards, clips=clips, failed=failed)
        files.replace(out / _INDEX, msgspec.json.format(msgspec.json.encode(subset)))
        files.replace(out / "report.html", _page(out, subset), durable=False)
    return subset
