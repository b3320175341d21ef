"""The cheap half of scoring: four signals from 0 to 1, and the value that they add up to."""

import bisect
import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from curation.risk import Risk
from curation.select.builtin import BuiltIn
from curation.select.history import HistoryState, Scale
from curation.select.models import ModelOutput
from curation.select.observer import Observation
from curation.select.settings import SelectSettings
from routestore.errors import InputError

# A signal rises by a third for each factor of ten in rarity: 1/3 is the top tenth of the reference set, 2/3 the top
# hundredth. An even spread from 0 to 1 would let ordinary frames outweigh the risk rules.
LEVELS = (0.0, 0.1, 0.2, 1 / 3, 2 / 3)
_KNEE = 0.9  # above it a signal only nears 1, so that outliers keep their order


class ValueSignals(Struct, frozen=True, gc=False):
    uncertainty: float
    novelty: float
    risk: float
    drift: float


NAMES = ValueSignals.__struct_fields__


class ScoredFrame(Struct, frozen=True, array_like=True):
    """A scored frame."""

    index: int
    signals: ValueSignals
    value: float
    alarm: float  # the highest ratio of a signal to its own threshold
    speed_mps: float | None
    others_move: bool
    descriptor: bytes
    risks: list[Risk]
    prediction: dict[str, float]

    @property
    def priority(self) -> float:
        """What is compared with the threshold: the value, or over 1 where a signal passes its own threshold.

        So a threshold up to 1 keeps all of those. A higher one chooses among them, the riskiest first.
        """
        return 1 + 0.97 * self.signals.risk + 0.03 * self.value if self.alarm >= 1 else self.value


def scale_of(raw: Sequence[float | None]) -> Scale:
    known = [value for value in raw if value is not None]
    return Scale(tuple(np.quantile(known, [1 - 1000**-level for level in LEVELS]).tolist()) if known else ())


def normalised(raw: float | None, scale: Scale) -> float:
    knots = scale.quantiles
    if raw is None or not knots:
        return max(0.0, min(raw or 0.0, 1.0))
    upper = min(bisect.bisect_left(knots, raw), len(knots) - 1)
    if upper == 0:
        return 0.0
    span = max(knots[upper] - knots[upper - 1], 1e-9)
    level = LEVELS[upper - 1] + (LEVELS[upper] - LEVELS[upper - 1]) * (raw - knots[upper - 1]) / span
    return level if level < _KNEE else 1 - (1 - _KNEE) ** 2 / (level - 2 * _KNEE + 1)


class ValueScorer:
    """Takes a recording's observations in order. On a cold start, novelty and drift are 0 and have no weight."""

    def __init__(self, settings: SelectSettings, state: HistoryState) -> None:
        self._settings, self._calibration = settings, state.calibration
        self._built_in = BuiltIn(state.sums)
        self._cold = state.cold
        weights = [
            0.0 if self._cold and name in ("novelty", "drift") else weight
            for name, weight in zip(NAMES, astuple(settings.weights), strict=True)
        ]
        self._weights = [weight / (sum(weights) or 1) for weight in weights]
        self._triggers = [math.inf if limit > 1 else limit for limit in astuple(settings.triggers)]
        trained = [
            (stretch.recording, embedding)
            for stretch in state.trained
            for each in stretch.observations
            if (embedding := self.reading(each).embedding) is not None
        ]
        self._owners = np.array([name for name, _ in trained], object)
        self._trained = np.array([embedding for _, embedding in trained], np.float32)
        self.begin(1.0)

    def begin(self, interval_s: float, without: str | None = None) -> None:
        """`without` names a recording whose trained frames do not count, so that it is scored as if unseen."""
        self._blend = 1 - math.exp(-interval_s / self._settings.drift_s)
        self._shift = np.zeros(1, np.float32)
        others = self._owners != without
        self._known = self._trained[others] if others.any() and not others.all() else self._trained
        self._squares = np.square(self._known).sum(axis=-1)

    def reading(self, observation: Observation) -> ModelOutput:
        """The output of the user's model. The built-in models supply what it lacks."""
        own, calibration = observation.reading, self._calibration
        if calibration.own_uncertainty and calibration.own_embedding:
            return own
        built_in = self._built_in.read(observation.descriptor)
        return ModelOutput(
            (own if calibration.own_uncertainty else built_in).uncertainty,
            (own if calibration.own_embedding else built_in).embedding,
            own.prediction or built_in.prediction,
        )

    def shifts(self, reading: ModelOutput) -> tuple[float | None, float | None]:
        """Novelty and drift, before they are normalised."""
        embedding, centre = reading.embedding, self._calibration.centre
        if self._cold or embedding is None or centre is None:
            return None, None
        if embedding.shape != centre.shape:
            raise InputError(
                f"The model gave embeddings of {len(centre)} and {len(embedding)} entries. Keep to one size."
            )
        offset = (embedding - centre) / self._calibration.radius
        # Bounded, so that no single frame passes for a sustained shift.
        offset *= 3 / max(3.0, math.sqrt(offset @ offset))
        self._shift = self._shift + self._blend * (offset - self._shift)
        novelty = None
        if count := min(self._settings.neighbours, len(self._known)):
            squares = np.partition(self._squares - 2 * (self._known @ embedding), count - 1)[:count]
            novelty = float(np.sqrt(np.maximum(squares + embedding @ embedding, 0)).sum()) / count
        return novelty, math.sqrt(self._shift @ self._shift)

    def score(self, observation: Observation) -> ScoredFrame:
        reading, calibration = self.reading(observation), self._calibration
        novelty, drift = self.shifts(reading)
        risk = observation.risks[0].level if observation.risks else 0.0
        levels = (
            normalised(reading.uncertainty, calibration.uncertainty),
            normalised(novelty, calibration.novelty),
            risk,
            normalised(drift, calibration.drift),
        )
        return ScoredFrame(
            observation.index,
            ValueSignals(*levels),
            sum(level * weight for level, weight in zip(levels, self._weights, strict=True)),
            max(level / limit for level, limit in zip(levels, self._triggers, strict=True)),
            observation.speed_mps,
            observation.others_move,
            observation.descriptor.tobytes(),
            observation.risks,
            reading.prediction,
        )
