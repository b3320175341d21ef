"""`queue.json`: the frames to label first, with the model's pre-labels."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from curation.select.clipper import Clip
from curation.sources.recording import Actor, Recording
from routestore import files
from routestore.errors import InputError

FORMAT = 1
QUEUE_FILE = "queue.json"


class Prelabels(Struct, frozen=True):
    rules: list[str]  # the risk rules that fired
    actors: list[Actor]  # what they fired on
    prediction: dict[str, float]


class QueuedClip(Struct, frozen=True, kw_only=True):
    route: str
    frame: int
    first_frame: int
    last_frame: int
    value: float
    reason: str
    picture: str | None
    prelabels: Prelabels


class Queue(Struct, kw_only=True):
    format: int = FORMAT
    source: str
    tasks: list[QueuedClip]  # the highest value first


def _task(recording: Recording, clip: Clip) -> QueuedClip:
    peak, picture = clip.peak, recording.picture(clip.peak.index)
    actors = list(dict.fromkeys(risk.actor for risk in peak.risks if risk.actor))
    return QueuedClip(
        route=recording.name,
        frame=peak.index,
        first_frame=clip.first_frame,
        last_frame=clip.last_frame,
        value=round(peak.value, 4),
        reason=clip.reason,
        picture=str(picture) if picture else None,
        prelabels=Prelabels([risk.rule for risk in peak.risks], actors, peak.prediction),
    )


def build(source: Path, clips: Sequence[tuple[Recording, Clip]], budget: int) -> Queue:
    best = sorted(clips, key=lambda pair: -pair[1].peak.value)[:budget]
    return Queue(source=str(source), tasks=[_task(*pair) for pair in best])


def read(path: Path) -> Queue:
    """`path` is the file, or the output of `select` that holds it."""
    path = path / QUEUE_FILE if path.is_dir() else path
    if (queue := files.read_versioned(path, Queue, FORMAT)) is None:
        raise InputError(f"{path} is missing or is no labelling queue. Name the OUT of `routewarden select`.")
    return queue
