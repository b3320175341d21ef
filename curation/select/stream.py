"""The streaming selector: frames in, one at a time, and clips out."""

import os
from typing import Any

from msgspec.structs import replace

from curation.select import calibration
from curation.select.clipper import Clip, Clipper
from curation.select.history import History
from curation.select.models import Model
from curation.select.observer import Observer, step_of
from curation.select.pictures import Picture
from curation.select.signals import ValueScorer
from curation.settings import CurationSettings
from curation.sources.recording import Frame
from routestore.errors import InputError
from routestore.frames.clock import FRAME_S


class Selector(Clipper):
    """Call `begin` for each drive, `push` for each of its frames, and `end` after the last.

    The threshold is the history's, recalibrated on its reference set if the model or the settings are new. With no
    history at all, only the signals' own thresholds and the random floor keep clips.
    """

    def __init__(
        self,
        settings: CurationSettings | None = None,
        history: History | None = None,
        model: Model | None = None,
        *,
        threshold: float | None = None,
        floor: float | None = None,
    ) -> None:
        self.settings = settings = settings or CurationSettings()
        self.history = history = history or History()
        self.observer = Observer(settings, model)
        self.recalibrated = calibration.refresh(settings, history, self.observer)
        self.scorer = ValueScorer(settings.select, history.state)
        threshold = history.state.calibration.threshold if threshold is None else threshold
        floor = calibration.floor_of(settings, history) if floor is None else floor
        super().__init__(settings, threshold, floor, history.state.index)
        self._step, self._daytime = 0, ""

    def begin(self, name: str, period_s: float = FRAME_S, daytime: str = "") -> None:
        """`period_s` is the time between frames. `daytime` is for the risk rules: day, low sun or night."""
        if self._step:
            raise InputError("The last drive is still open, and its clip would be lost. Call end() before begin().")
        if not 0.001 <= period_s <= 60:
            raise InputError(f"period_s is {period_s}. Give the seconds between two frames, from 0.001 to 60.")
        self._start(name, period_s, 0.0)
        self._step, self._daytime = step_of(period_s, self.settings), daytime
        self.scorer.begin(self._step * period_s)

    def push(self, frame: Frame, picture: Picture = None, payload: Any = None, size: int | None = None) -> list[Clip]:
        """Returns the clips that are now finished. Frames are numbered as they come, whatever their `index`.

        The buffer holds `payload`, by default the frame and the picture. Give `size` unless it is bytes or an array.
        """
        if not self._step:
            raise InputError("No drive is open. Call begin() before push().")
        moment, number = None, self.ring.now + 1
        if number % self._step == 0:
            moment = self.scorer.score(self.observer.observe(replace(frame, index=number), picture, self._daytime))
        if size is None:
            held = picture if payload is None else payload
            size = len(held) if isinstance(held, bytes) else getattr(held, "nbytes", 0)
        return self.offer(moment, (frame, picture) if payload is None else payload, size)

    def end(self) -> list[Clip]:
        self._step = 0
        return super().end()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the history, with every clip that was kept so far in its dedup index."""
        self.history.state.index = self.index.keys
        self.history.save(path)
