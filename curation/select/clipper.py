"""Decides which scored frames become clips: two thresholds, the random floor, stillness and dedup."""

import random
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from curation.select import dedup
from curation.select.descriptor import SCENE_SIZE
from curation.select.observer import STILL_MPS
from curation.select.packing import Floats
from curation.select.ring import BufferState, Closed, RingBuffer
from curation.select.signals import NAMES, ScoredFrame
from curation.settings import CurationSettings
from routestore.frames.clock import FRAME_S

_PICTURE_CHANGE = 0.02  # in the descriptor's units: over two grey levels in some part of the picture
_WORDS = {
    "uncertainty": "the model is unsure",
    "novelty": "it is unlike what was trained on",
    "drift": "the data has drifted from the reference",
}


@dataclass
class Clip:
    """Frames count from the first of the recording, and `last_frame` is included."""

    recording: str
    first_frame: int
    last_frame: int
    peak: ScoredFrame  # the one with the highest priority
    confirmed: bool  # by a threshold
    random: bool  # drawn for the floor; a clip may be both
    payloads: list[Any]  # one for each frame

    @property
    def frames(self) -> int:
        return self.last_frame - self.first_frame + 1

    @property
    def reason(self) -> str:
        if not self.confirmed:
            return "Drawn at random, as a fair sample of the source."
        peak = self.peak
        levels = {name: getattr(peak.signals, name) for name in NAMES}
        causes = [
            f"{_WORDS.get(name) or (peak.risks[0] if peak.risks else 'no signal stands out')} ({name} {level:.2f})"
            for name, level in sorted(levels.items(), key=lambda item: -item[1])
            if level >= min(0.4, max(levels.values())) and (level or name == "risk")
        ]
        text = f"At frame {peak.index}, {'; '.join(causes)}."
        return f"{text} Also drawn at random." if self.random else text


class _RandomFloor:
    """Draws windows at random times, whatever they hold. It counts the frames drawn, so that it meets its share."""

    def __init__(self, share: float, seed: int) -> None:
        self._share, self._rng = share, random.Random(seed)
        self._credit, self._due = 0.0, self._rng.random()
        self.until = -1

    def draws(self, ring: RingBuffer) -> bool:
        in_window = ring.now <= self.until
        self._credit += self._share - 1 if in_window else self._share
        if in_window or self._credit <= self._due * (ring.before + 1 + ring.after):
            return False
        self._credit -= min(ring.before + 1, ring.now - self.until)
        self.until, self._due = ring.now + ring.after, self._rng.random()
        return True


class Clipper:
    """`floor` is the share of all frames to draw at random, and `keys` the dedup index to start from."""

    def __init__(self, settings: CurationSettings, threshold: float, floor: float, keys: Floats) -> None:
        self._settings = settings.select
        self.threshold = threshold
        self.index = dedup.DuplicateIndex(keys, settings.select.duplicate_distance)
        self.dropped: Counter[str] = Counter()  # clips, as "still" or "duplicate"
        self._floor = _RandomFloor(floor, settings.seed)
        self._start("", FRAME_S, 0.0)

    @property
    def state(self) -> BufferState:
        return self.ring.state

    def _start(self, name: str, period_s: float, min_speed_mps: float) -> None:
        self.ring = RingBuffer(self._settings, period_s)
        self._name, self._period_s, self._min_speed_mps = name, period_s, min_speed_mps
        self._floor.until = -1
        self._last: Clip | None = None

    def offer(self, moment: ScoredFrame | None, payload: Any = None, size: int = 0) -> list[Clip]:
        """Takes the next frame, with its moment if it was scored. Returns the clips that are now finished."""
        ring, low = self.ring, self._settings.freeze_ratio
        ring.add(moment, payload, size)
        if moment and (moment.alarm >= low or moment.value >= low * min(self.threshold, 1)):
            ring.freeze(alarm=moment.alarm >= 1)
            if moment.priority >= self.threshold:
                ring.confirm()
        if self._floor.draws(ring):
            ring.draw()
        return self._kept(closed) if (closed := ring.settle()) else []

    def end(self) -> list[Clip]:
        """The recording is over. Returns the clip that was still open, if any."""
        return self._kept(self.ring.drain())

    def replay(
        self, name: str, period_s: float, length: int, moments: Iterable[ScoredFrame], min_speed_mps: float = 0.0
    ) -> Iterator[Clip]:
        """A whole recording that was scored earlier. A clip needs the ego to hold `min_speed_mps` at some time."""
        self._start(name, period_s, min_speed_mps)
        remaining = iter(moments)
        coming = next(remaining, None)
        for index in range(length):
            moment = None
            if coming and coming.index == index:
                moment, coming = coming, next(remaining, None)
            yield from self.offer(moment)
        yield from self.end()

    def _moves(self, moments: list[ScoredFrame]) -> bool:
        speeds = [abs(each.speed_mps) for each in moments if each.speed_mps is not None]
        if self._min_speed_mps:
            return any(min(pair) > self._min_speed_mps for pair in pairwise(speeds))
        if speeds or len(moments) < 2:
            return max(speeds, default=1.0) > STILL_MPS or any(each.others_move for each in moments)
        looks = np.array([np.frombuffer(each.descriptor, np.float32)[SCENE_SIZE:] for each in moments])
        return not looks.any() or bool(np.ptp(looks, axis=0).max() > _PICTURE_CHANGE)

    def _key(self, peak: ScoredFrame, moments: list[ScoredFrame]) -> Floats:
        times_s = [(each.index - peak.index) * self._period_s for each in moments]
        speeds = np.interp(dedup.PROFILE_S, times_s, [each.speed_mps or 0 for each in moments])
        return np.concatenate((np.frombuffer(peak.descriptor, np.float32), speeds / 4), dtype=np.float32)

    def _kept(self, closed: list[Closed]) -> list[Clip]:
        clips = []
        for window, slots in closed:
            moments = [slot.moment for slot in slots if slot.moment]
            before = (
                self._last if window.continues and self._last and self._last.last_frame + 1 == window.first else None
            )
            if moments:
                peak = max(moments, key=lambda each: each.priority)
                key = self._key(peak, moments)
                # The tail of a clip that was kept is kept too. Only a longer rest is judged for stillness again.
                if not (before and len(slots) <= self.ring.after) and not self._moves(moments):
                    self.dropped["still"] += 1
                    continue
                if not self.index.holds(key):
                    self.index.add(key)
                elif not (window.drawn or before):
                    self.dropped["duplicate"] += 1
                    continue
            elif before:
                peak = before.peak
            else:
                continue
            clip = Clip(self._name, window.first, window.last, peak, window.confirmed, window.drawn, [])
            self._last = clip
            clips.append(replace(clip, payloads=[slot.payload for slot in slots]))
        return clips
