"""Scores SRC once and keeps the scores on disk, so that it can be streamed through the selector many times."""

import heapq
import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import xxhash

from curation.select import calibration, pictures
from curation.select.calibration import KeepRule
from curation.select.clipper import Clip, Clipper
from curation.select.history import MAX_TRAINED, History, RecordingPart, StoredFrame
from curation.select.models import Model, OnnxModel
from curation.select.observer import Observation, Observer, step_of
from curation.select.packing import read_records, write_records
from curation.select.signals import ScoredFrame
from curation.select.stream import Selector
from curation.settings import CurationSettings
from curation.sources.recording import Recording
from routestore.errors import InputError
from routestore.processes import parallel
from scoring import fitness

MAX_REFERENCE = 3600  # observations: half an hour at the default rate
_REFERENCE_STRETCH = 120
_TRAINED_STRIDE = 4
_TRAINED_STRETCH = 32
_SCENE_QUALITY = 85

Kept = list[tuple[int, Clip]]  # with the number of its recording


def _observe(observer: Observer, job: tuple[Recording, int, Path]) -> None:
    recording, step, path = job
    daytime = recording.situation.daytime
    try:
        frames = recording.frames(step)
        write_records(path, (observer.observe(frame, recording.picture(frame.index), daytime) for frame in frames))
    except InputError as error:
        raise InputError(f"{recording.name}: {error}") from error


def _scenes(recording: Recording, step: int, part: slice, width: int) -> list[StoredFrame]:
    scenes = []
    for frame in islice(recording.frames(step), part.start, part.stop, part.step):
        pixels = pictures.load(recording.picture(frame.index), width)
        scenes.append(StoredFrame(frame, None if pixels is None else pictures.jpeg(pixels, _SCENE_QUALITY)))
    return scenes


def _digest(*parts: object) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(parts).encode())


class ScoredSource:
    """`scratch` is an empty folder. A history without a reference set gets one from these recordings."""

    def __init__(
        self,
        recordings: Sequence[Recording],
        scratch: Path,
        settings: CurationSettings,
        history: History,
        model: Model | None = None,
        jobs: int | None = None,
        progress: parallel.Progress | None = None,
    ) -> None:
        self.recordings, self.frames = recordings, sum(each.length for each in recordings)
        self._scratch, self._settings, self._history = scratch, settings, history
        self._steps = [step_of(each.period_s, settings) for each in recordings]
        selector = Selector(settings, history, model)
        self.recalibrated, self._model = selector.recalibrated, selector.observer.model
        if self._model and not isinstance(self._model, OnnxModel):
            jobs = 1  # a callable need not pickle, nor survive a fork
        work = [(each, self._steps[number], scratch / f"{number}.seen") for number, each in enumerate(recordings)]
        for _ in parallel.in_parallel(partial(_observe, selector.observer), work, jobs, progress):
            pass
        self._fitted = not history.state.reference
        if self._fitted:
            self._fit()
            self._draw_reference()
            history.state.probes = calibration.probe(history, selector.observer)
            calibration.calibrate(settings, history)
            selector = Selector(settings, history, self._model)
        for number, recording in enumerate(recordings):
            selector.scorer.begin(self._steps[number] * recording.period_s)
            write_records(scratch / f"{number}.scored", map(selector.scorer.score, self._observations(number)))

    def _observations(self, number: int) -> Iterator[Observation]:
        return read_records(self._scratch / f"{number}.seen", Observation)

    def moments(self, number: int) -> Iterator[ScoredFrame]:
        return read_records(self._scratch / f"{number}.scored", ScoredFrame)

    def _fit(self) -> None:
        for number, each in enumerate(self.recordings):
            self._history.state.sums.add(each.name, self._observations(number), self._steps[number] * each.period_s)

    def _stretch(self, key: str, number: int, part: slice) -> RecordingPart:
        recording, step = self.recordings[number], self._steps[number]
        self._history.scenes[key] = partial(_scenes, recording, step, part, self._settings.select.picture_width_px)
        observations = list(islice(self._observations(number), part.start, part.stop, part.step))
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
