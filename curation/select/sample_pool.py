"""The frames that can be samples, each with what the signals, its wait and its duplicates say of it."""

import tempfile
from typing import NamedTuple

import cv2
import numpy as np
import xxhash
from numpy.typing import NDArray

from curation.select import driving_task
from curation.select.clip_folders import context_frames
from curation.select.observer import STILL_MPS
from curation.select.packing import Floats
from curation.select.scored_source import ScoredSource
from curation.select.settings import SelectSettings
from curation.select.signals import ScoredFrame
from curation.sources.recording import Recording

_LEAD_UP_S, _FOLLOW_UP_S = 1.5, 3.0  # around a signal, in which the samples are denser too
_SHORT_WAIT_S = 4.0  # the time in a wait that counts in full
_DUPLICATE_SHARE = 0.2


class SamplePool(NamedTuple):
    """The candidates of all recordings, end to end."""

    starts: NDArray[np.int64]  # of each recording, and the total
    candidates: list[range]  # the frames of each recording
    periods_s: list[float]
    rows: np.ndarray  # `driving_task.ROW`s, on disk
    level: Floats  # the value of the frame itself, or 1 if a signal passes its own threshold
    level_nearby: Floats  # the highest level shortly before or after it
    wait_share: Floats  # below 1 in a long wait
    duplicate: NDArray[np.bool_]

    @property
    def thinning(self) -> Floats:
        return np.minimum(self.wait_share, np.where(self.duplicate, np.float32(_DUPLICATE_SHARE), np.float32(1)))

    def by_recording(self, numbers: NDArray[np.int64]) -> list[list[int]]:
        """From sorted places in the pool to the frames of each recording."""
        parts = np.split(numbers, np.searchsorted(numbers, self.starts[1:-1]))
        own = zip(parts, self.starts[:-1], self.candidates, strict=True)
        return [(part - start + frames.start).tolist() for part, start, frames in own]


def _nearby(level: Floats, period_s: float) -> Floats:
    earlier, later = round(_FOLLOW_UP_S / period_s), round(_LEAD_UP_S / period_s)
    window = np.ones((earlier + 1 + later, 1), np.uint8)
    return np.asarray(cv2.dilate(level[:, None], window, anchor=(0, earlier))[:, 0], np.float32)


def _wait_share(rows: np.ndarray, period_s: float) -> Floats:
    """It falls as a wait goes on. The two seconds before the ego moves off are no wait: they show why it does."""
    way_m = np.linalg.norm(rows["waypoints"][:, -2:].astype(np.float32), axis=1) * driving_task.UNIT_M
    waiting, now = (np.abs(rows["speed_mps"]) < STILL_MPS) & (way_m < STILL_MPS), np.arange(len(rows))
    waited_s = (now - np.maximum.accumulate(np.where(waiting, 0, now))) * period_s
    return np.asarray((_SHORT_WAIT_S / np.maximum(waited_s, _SHORT_WAIT_S)) ** 2, np.float32)


def _cell(moment: ScoredFrame, waypoints: Floats, width: float) -> int:
    """Frames are duplicates if scene, picture and the way ahead all fall into one cell of a grid."""
    key = np.concatenate((np.frombuffer(moment.descriptor, np.float32), waypoints))
    return xxhash.xxh3_64_intdigest(np.rint(key / width).astype(np.int32).tobytes())


def _candidates(recording: Recording) -> range:
    """Not what a student drove, and not the last frames, which lack the future that the loaders read."""
    first = recording.lead_in_frames
    return range(first, max(first, recording.length - context_frames(recording.period_s)[1]))


def gather(scored: ScoredSource, options: SelectSettings) -> SamplePool:
    """A frame that was not scored has the level and the cell of the last one that was."""
    candidates, width = list(map(_candidates, scored.recordings)), options.duplicate_distance / 2
    starts = np.cumsum([0, *map(len, candidates)])
    level, nearby, wait_share = (np.zeros(starts[-1], np.float32) for _ in range(3))
    cells, is_scored = np.zeros(starts[-1], np.uint64), np.zeros(starts[-1], bool)
    with tempfile.TemporaryFile(dir=scored.observed[0].stem.parent) as file:
        for number, (observed, frames) in enumerate(zip(scored.observed, candidates, strict=True)):
            rows, period_s = np.fromfile(observed.task_file, driving_task.ROW), observed.recording.period_s
            own, part = slice(starts[number], starts[number + 1]), slice(frames.start, frames.stop)
            levels = np.zeros(len(rows), np.float32)
            for moment in scored.moments(number):
                levels[moment.index : moment.index + observed.step] = min(moment.priority, 1)
                if width and moment.index in frames:
                    at = own.start + moment.index - frames.start
                    cells[at], is_scored[at] = _cell(moment, rows["waypoints"][moment.index], width), True
            level[own], nearby[own] = levels[part], _nearby(levels, period_s)[part]
            wait_share[own] = _wait_share(rows, period_s)[part]
            file.write(rows[part].tobytes())
        file.flush()
        all_rows = np.memmap(file, driving_task.ROW, "r") if starts[-1] else np.zeros(0, driving_task.ROW)
    repeated = np.ones(is_scored.sum(), bool)
    repeated[np.unique(cells[is_scored], return_index=True)[1]] = False
    duplicate = np.append(False, repeated)[np.cumsum(is_scored)]
    periods_s = [each.period_s for each in scored.recordings]
    return SamplePool(starts, candidates, periods_s, all_rows, level, nearby, wait_share, duplicate)
