"""Reads SRC, and keeps on disk all that needs no fitting: the observations, and each frame's driving task."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from curation.select import driving_task
from curation.select.models import Model, OnnxModel
from curation.select.observer import Observation, Observer, step_of
from curation.select.packing import read_records, write_records
from curation.settings import CurationSettings
from curation.sources.recording import Recording
from routestore.errors import InputError
from routestore.processes import parallel


class ObservedRecording(NamedTuple):
    recording: Recording
    step: int  # frames from one observation to the next
    stem: Path  # of its files

    @property
    def task_file(self) -> Path:
        """The bytes of its `driving_task.ROW`s."""
        return self.stem.with_suffix(".task")

    def observations(self) -> Iterator[Observation]:
        return read_records(self.stem.with_suffix(".seen"), Observation)


def _observe(observer: Observer, job: ObservedRecording) -> None:
    recording, daytime = job.recording, job.recording.situation.daytime
    try:
        frames = recording.frames(job.step)
        observations = (observer.observe(frame, recording.picture(frame.index), daytime) for frame in frames)
        write_records(job.stem.with_suffix(".seen"), observations)
        job.task_file.write_bytes(driving_task.rows_of(recording).tobytes())
    except InputError as error:
        raise InputError(f"{recording.name}: {error}") from error


def observe(
    recordings: Sequence[Recording],
    scratch: Path,
    settings: CurationSettings,
    model: Model | None = None,
    jobs: int | None = None,
    progress: parallel.Progress | None = None,
) -> list[ObservedRecording]:
    """`scratch` is an empty folder."""
    observer = Observer(settings, model)
    if observer.model and not isinstance(observer.model, OnnxModel):
        jobs = 1  # a callable need not pickle, nor survive a fork
    observed = [
        ObservedRecording(each, step_of(each.period_s, settings), scratch / str(number))
        for number, each in enumerate(recordings)
    ]
    for _ in parallel.in_parallel(partial(_observe, observer), observed, jobs, progress):
        pass
    return observed
