"""The costly half of scoring: everything about a frame that needs no fitting or calibration."""

import math

from msgspec import Struct

from curation import risk
from curation.risk import Risk
from curation.select import descriptor, models, pictures
from curation.select.models import Model, ModelOutput
from curation.select.packing import Floats
from curation.settings import CurationSettings
from curation.sources.recording import Frame

STILL_MPS = 0.3


class Observation(Struct, frozen=True, array_like=True):
    index: int
    speed_mps: float | None
    yaw_rate_rps: float | None
    others_move: bool
    descriptor: Floats
    risks: list[Risk]
    reading: ModelOutput  # of the user's model; empty without one


def step_of(period_s: float, settings: CurationSettings) -> int:
    """The number of frames from one scored frame to the next."""
    return max(1, round(1 / (settings.select.rate_hz * period_s)))


def _known(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


class Observer:
    def __init__(self, settings: CurationSettings, model: Model | None = None) -> None:
        self.model = model or models.load(settings.select)
        self.width = settings.select.picture_width_px
        self._rules = settings.risk.in_force()

    def observe(self, frame: Frame, picture: pictures.Picture, daytime: str) -> Observation:
        pixels, met = pictures.load(picture, self.width), risk.encounters(frame)
        return Observation(
            frame.index,
            _known(frame.speed_mps),
            _known(frame.yaw_rate_rps),
            any(abs(each.actor.speed_mps) > STILL_MPS for each in met),
            descriptor.describe(frame, met, pixels),
            risk.assess(frame, self._rules, daytime, met),
            models.read(self.model, frame, pixels) if self.model else ModelOutput(),
        )
