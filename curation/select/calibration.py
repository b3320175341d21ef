"""Sets the scales of the signals and the threshold, by the share of time that is kept.

A quantile of the scores alone would keep far too much, since each trigger keeps many seconds. So every candidate
threshold is tried on the real clipper.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import xxhash
from msgspec.structs import replace

from curation.risk import assess
from curation.select.clipper import Clipper
from curation.select.history import Calibration, History, HistoryState, RecordingPart
from curation.select.models import ModelOutput
from curation.select.observer import Observation, Observer
from curation.select.packing import pack
from curation.select.settings import SampleSettings, SelectSettings
from curation.select.signals import ValueScorer, scale_of
from curation.settings import CurationSettings
from routestore.errors import InputError

NEVER = 2.0  # above every priority
_HALVINGS = 18
_NEAR_ENOUGH = 0.02
_FULL_FLOOR = 4.0  # draws are jittered, so a floor of 1 still leaves gaps
_PROBES = 4


class KeepRule(NamedTuple):
    threshold: float
    floor: float  # the share of all frames that is drawn at random


def floor_of(settings: CurationSettings, history: History) -> float:
    return settings.select.keep * (settings.select.cold_floor if history.state.cold else settings.select.floor)


def solve(share_at: Callable[[KeepRule], float], options: SelectSettings, floor: float, *, top_up: bool) -> KeepRule:
    """The setting whose share is nearest to `keep`, among those that keep anything.

    Clips that pass a signal's own threshold may run over it a little. With `top_up`, a larger floor fills what no
    threshold can, as in data that is mostly duplicates.
    """
    keep, alarms_only = options.keep, KeepRule(1.0, floor)
    tried = {alarms_only: share_at(alarms_only)}
    over_budget = tried[alarms_only] > keep
    goal = min(tried[alarms_only], keep + min(options.overrun, keep / 5)) if over_budget else keep

    def miss(setting: KeepRule) -> float:
        share = tried[setting]
        if not share:
            return math.inf
        if keep <= share <= goal:
            return goal - share
        return goal - keep + abs(share - keep)

    def bisect(at: Callable[[float], KeepRule], too_few: float, too_many: float) -> None:
        for _ in range(_HALVINGS):
            if min(map(miss, tried)) < 0.005 * min(keep, 1 - keep):
                break
            setting = at(middle := (too_few + too_many) / 2)
            tried[setting] = share_at(setting)
            too_few, too_many = (middle, too_many) if tried[setting] < goal else (too_few, middle)

    bisect(partial(KeepRule, floor=floor), *((NEVER, 1.0) if over_budget else (1.0, 0.0)))
    short = [setting for setting, share in tried.items() if 0 < share < goal]
    # Where the best clip alone is over the budget, chance must not replace it by a shorter one.
    if top_up and (short or not any(tried.values())):
        fullest = max(short, key=tried.__getitem__, default=alarms_only).threshold
        # At a low threshold one draw can bring a whole merged route with it, which is too coarse a step.
        for threshold in sorted({fullest, max(fullest, 1.0)}):
            if min(map(miss, tried)) > goal - keep + _NEAR_ENOUGH:
                bisect(partial(KeepRule, threshold), floor, _FULL_FLOOR)
    return min(tried, key=miss)


def _fingerprint(settings: CurationSettings) -> str:
    select = replace(settings.select, history=(), model="", calibrate_on="source", label_budget=0, copy=False)
    select = replace(select, samples=SampleSettings())
    return xxhash.xxh3_64_hexdigest(pack((select, settings.risk.in_force())))


def _set_scales(settings: CurationSettings, state: HistoryState) -> None:
    observations = [each for stretch in state.reference for each in stretch.observations]
    state.calibration = calibration = Calibration(
        fingerprint=_fingerprint(settings),
        own_uncertainty=any(each.reading.uncertainty is not None for each in observations),
        own_embedding=any(each.reading.embedding is not None for each in observations),
    )
    scorer = ValueScorer(settings.select, state)
    readings = [[scorer.reading(each) for each in stretch.observations] for stretch in state.reference]
    calibration.uncertainty = scale_of([each.uncertainty for stretch in readings for each in stretch])
    embeddings = [each.embedding for stretch in readings for each in stretch if each.embedding is not None]
    if len({len(each) for each in embeddings}) > 1:
        raise InputError("The model gave embeddings of several sizes. Keep to one size.")
    if embeddings:
        calibration.centre = np.mean(embeddings, axis=0)
        calibration.radius = float(np.sqrt(np.var(embeddings, axis=0).sum())) or 1.0
    shifts: list[tuple[float | None, float | None]] = []
    for stretch, in_order in zip(state.reference, readings, strict=True):
        scorer.begin(stretch.period_s * stretch.step, without=stretch.recording)
        shifts += map(scorer.shifts, in_order)
    calibration.novelty = scale_of([novelty for novelty, _ in shifts])
    calibration.drift = scale_of([drift for _, drift in shifts])


def calibrate(settings: CurationSettings, history: History) -> None:
    """Scales and threshold, both on the reference set."""
    state = history.state
    _set_scales(settings, state)
    scorer, scored = ValueScorer(settings.select, state), []
    for stretch in state.reference:
        scorer.begin(stretch.period_s * stretch.step, without=stretch.recording)
        numbered = enumerate(stretch.observations)
        scored.append([scorer.score(replace(each, index=number * stretch.step)) for number, each in numbered])

    def share_at(setting: KeepRule) -> float:
        # The index would take the reference set's own clips for duplicates.
        clipper, kept, seen = Clipper(settings, *setting, state.index[:0]), 0, 0
        for stretch, moments in zip(state.reference, scored, strict=True):
            seen += (length := len(moments) * stretch.step)
            kept += sum(clip.frames for clip in clipper.replay(stretch.recording, stretch.period_s, length, moments))
        return kept / seen

    best = solve(share_at, settings.select, floor_of(settings, history), top_up=False)
    state.calibration.threshold = best.threshold


def _observe_again(
    history: History, stretch: RecordingPart, observer: Observer, count: int | None = None
) -> list[Observation]:
    scenes = history.scenes[stretch.key]()[:count]
    return [observer.observe(scene.frame, scene.jpeg, stretch.daytime) for scene in scenes]


def probe(history: History, observer: Observer) -> list[ModelOutput]:
    """What the model makes of a few stored scenes. It tells a new model from the old, wherever its weights are kept."""
    if observer.model is None:
        return []
    return [_observe_again(history, stretch, observer, 1)[0].reading for stretch in history.state.reference[:_PROBES]]


def _alike(first: ModelOutput, second: ModelOutput) -> bool:
    one, other = (
        np.append(() if each.embedding is None else each.embedding, each.uncertainty or 0) for each in (first, second)
    )
    return one.shape == other.shape and bool(np.allclose(one, other, rtol=1e-3, atol=1e-4))


def refresh(settings: CurationSettings, history: History, observer: Observer) -> bool:
    """Recalibrates a history that was made with another model or other settings. Returns whether it had to."""
    state = history.state
    if not state.reference:
        return False
    readings = probe(history, observer)
    same_model = len(readings) == len(state.probes) and all(map(_alike, readings, state.probes))
    if same_model and state.calibration.fingerprint == _fingerprint(settings):
        return False
    if same_model and not history.merged:
        rules = settings.risk.in_force()
        for stretch in state.reference:
            pairs = zip(stretch.observations, history.scenes[stretch.key](), strict=True)
            stretch.observations = [
                replace(each, risks=assess(scene.frame, rules, stretch.daytime)) for each, scene in pairs
            ]
    else:
        for stretch in (*state.reference, *state.trained):
            stretch.observations = _observe_again(history, stretch, observer)
    state.probes, history.merged = readings, False
    calibrate(settings, history)
    return True
