"""Scores the observations once and keeps the scores on disk, so that they can be streamed many times."""

import heapq
import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import xxhash

from curation.select import calibration, pictures
from curation.select.calibration import KeepRule
from curation.select.clipper import Clip, Clipper
from curation.select.history import MAX_TRAINED, History, RecordingPart, StoredFrame
from curation.select.models import Model
from curation.select.observed import ObservedRecording
from curation.select.packing import read_records, write_records
from curation.select.signals import ScoredFrame
from curation.select.stream import Selector
from curation.settings import CurationSettings
from curation.sources.recording import Recording
from scoring import fitness

MAX_REFERENCE = 3600  # observations: half an hour at the default rate
_REFERENCE_STRETCH = 120
_TRAINED_STRIDE = 4
_TRAINED_STRETCH = 32
_SCENE_QUALITY = 85

Kept = list[tuple[int, Clip]]  # with the number of its recording


def _scenes(recording: Recording, step: int, part: slice, width: int) -> list[StoredFrame]:
    scenes = []
    for frame in islice(recording.frames(step), part.start, part.stop, part.step):
        pixels = pictures.load(recording.picture(frame.index), width)
        scenes.append(StoredFrame(frame, None if pixels is None else pictures.jpeg(pixels, _SCENE_QUALITY)))
    return scenes


def _digest(*parts: object) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(parts).encode())


class ScoredSource:
    """A history without a reference set gets one from these recordings."""

    def __init__(
        self,
        observed: Sequence[ObservedRecording],
        settings: CurationSettings,
        history: History,
        model: Model | None = None,
    ) -> None:
        self.observed, self.recordings = observed, [each.recording for each in observed]
        self.frames = sum(each.length for each in self.recordings)
        self._settings, self._history = settings, history
        self._steps = [each.step for each in observed]
        selector = Selector(settings, history, model)
        self.recalibrated, self._model = selector.recalibrated, selector.observer.model
        self._fitted = not history.state.reference
        if self._fitted:
            self._fit()
            self._draw_reference()
            history.state.probes = calibration.probe(history, selector.observer)
            calibration.calibrate(settings, history)
            selector = Selector(settings, history, self._model)
        for each in observed:
            selector.scorer.begin(each.step * each.recording.period_s)
            write_records(each.stem.with_suffix(".scored"), map(selector.scorer.score, each.observations()))

    def moments(self, number: int) -> Iterator[ScoredFrame]:
        return read_records(self.observed[number].stem.with_suffix(".scored"), ScoredFrame)

    def _fit(self) -> None:
        for each in self.observed:
            self._history.state.sums.add(each.recording.name, each.observations(), each.step * each.recording.period_s)

    def _stretch(self, key: str, number: int, part: slice) -> RecordingPart:
        recording, step = self.recordings[number], self._steps[number]
        self._history.scenes[key] = partial(_scenes, recording, step, part, self._settings.select.picture_width_px)
        observations = list(islice(self.observed[number].observations(), part.start, part.stop, part.step))
        daytime = recording.situation.daytime
        return RecordingPart(key, recording.name, daytime, recording.period_s, step * (part.step or 1), observations)

    def _draw_reference(self) -> None:
        blocks = (
            (_digest(self._settings.seed, number, each.name, start), number, start)
            for number, each in enumerate(self.recordings)
            for start in range(0, math.ceil(each.length / self._steps[number]), _REFERENCE_STRETCH)
        )
        room = MAX_REFERENCE
        for key, number, start in heapq.nsmallest(MAX_REFERENCE, blocks):
            stretch = self._stretch(key, number, slice(start, start + _REFERENCE_STRETCH))
            if (room := room - len(stretch.observations)) < 0:
                break
            self._history.state.reference.append(stretch)

    def _stream(self, clipper: Clipper) -> Iterator[tuple[int, Clip]]:
        for number, each in enumerate(self.recordings):
            # A route in which the car never gets going is not fit to train on, and neither is such a clip of one.
            min_speed_mps = fitness.MIN_SPEED_MPS if each.kind == "route" else 0.0
            for clip in clipper.replay(each.name, each.period_s, each.length, self.moments(number), min_speed_mps):
                yield number, clip

    def setting(self, settings: CurationSettings) -> KeepRule:
        """`settings` may differ from those of the scoring in the share, the floor, the clip's shape and the seed."""
        state, floor = self._history.state, calibration.floor_of(settings, self._history)
        if settings.select.calibrate_on == "reference":
            return KeepRule(state.calibration.threshold, floor)

        def share_at(setting: KeepRule) -> float:
            return sum(clip.frames for _, clip in self._stream(Clipper(settings, *setting, state.index))) / self.frames

        return calibration.solve(share_at, settings.select, floor, top_up=True)

    def keep(self, settings: CurationSettings, setting: KeepRule) -> tuple[Kept, Selector]:
        """The clips, with the pieces of one that outgrew the buffer joined again."""
        selector = Selector(settings, self._history, self._model, threshold=setting.threshold, floor=setting.floor)
        kept: Kept = []
        for number, clip in self._stream(selector):
            clip.payloads = []
            if kept and kept[-1][0] == number and (last := kept[-1][1]).last_frame + 1 == clip.first_frame:
                last.last_frame, last.peak = clip.last_frame, max(last.peak, clip.peak, key=lambda each: each.priority)
                last.confirmed, last.random = last.confirmed or clip.confirmed, last.random or clip.random
            else:
                kept.append((number, clip))
        return kept, selector

    def learn(self, kept: Kept) -> None:
        """Counts the clips as trained on, brings the built-in models up to date, and calibrates for the next run."""
        stretches, room = [], MAX_TRAINED
        keys = [_digest(clip.recording, clip.first_frame, clip.last_frame, clip.peak.descriptor) for _, clip in kept]
        for key, (number, clip) in sorted(zip(keys, kept, strict=True), key=lambda pair: pair[0]):
            start = math.ceil(clip.first_frame / self._steps[number])
            stop = clip.last_frame // self._steps[number] + 1
            stride = max(_TRAINED_STRIDE, (stop - start) // _TRAINED_STRETCH)
            stretches.append(self._stretch(key, number, slice(start, stop, stride)))
            if (room := room - len(stretches[-1].observations)) < 0:
                break
        self._history.add_trained(stretches)
        if not self._fitted:
            self._fit()
        calibration.calibrate(self._settings, self._history)
