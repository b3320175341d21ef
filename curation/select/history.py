"""What one selection hands to the next: fitted models, calibration, reference set, trained set and dedup index.

It is a ZIP file. `history.json` holds the format, `state` the rest as MessagePack, and `scenes/` the frames and
pictures behind the two sets, which stay on disk until a new model has to read them.
"""

import os
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct, field

from curation.select import dedup
from curation.select.builtin import Sums
from curation.select.models import ModelOutput
from curation.select.observer import Observation
from curation.select.packing import Floats, pack, unpack
from curation.sources.recording import Frame
from routestore import files, formats
from routestore.errors import InputError

FORMAT = 1
HISTORY_FILE = "history.zip"
MAX_TRAINED = 2000  # observations
_MAX_MEMBER_BYTES = 512 << 20


class StoredFrame(Struct, frozen=True, array_like=True):
    frame: Frame
    jpeg: bytes | None


class RecordingPart(Struct):
    """Observations from one recording, `step` frames apart."""

    key: str  # a hash of what it shows. It names its scenes, and orders stretches at random.
    recording: str
    daytime: str
    period_s: float
    step: int
    observations: list[Observation]


class Scale(Struct, frozen=True):
    """A raw signal's quantiles on the reference set; see `signals.LEVELS`. Without any, it is taken as it is."""

    quantiles: tuple[float, ...] = ()


class Calibration(Struct, kw_only=True):
    fingerprint: str = ""  # of the settings that it holds for
    own_uncertainty: bool = True  # whether the user's model gives it, or else the built-in one
    own_embedding: bool = True
    centre: Floats | None = None  # of the reference set's embeddings
    radius: float = 1.0
    uncertainty: Scale = Scale()
    novelty: Scale = Scale()
    drift: Scale = Scale()
    threshold: float = 1.0


class HistoryState(Struct):
    sums: Sums = field(default_factory=Sums.empty)
    calibration: Calibration = field(default_factory=Calibration)
    reference: list[RecordingPart] = []  # fixed by the first run
    trained: list[RecordingPart] = []  # a sample of all that was kept
    probes: list[ModelOutput] = []  # see `calibration.probe`
    index: Floats = field(default_factory=lambda: np.zeros((0, dedup.KEY_SIZE), np.float32))

    @property
    def cold(self) -> bool:
        return not self.trained


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            if any(member.file_size > _MAX_MEMBER_BYTES or member.compress_type for member in archive.infolist()):
                raise ValueError("it was repacked, or is too large")
            yield archive
    except (OSError, KeyError, ValueError, zipfile.BadZipFile, msgspec.DecodeError) as error:
        raise InputError(
            f"{path} is not a whole history ({error}). Name an earlier output of `select`, or its {HISTORY_FILE}."
        ) from error


def _stored_scenes(path: Path, key: str) -> list[StoredFrame]:
    with _opened(path) as archive:
        return unpack(archive.read(f"scenes/{key}"), list[StoredFrame])


class History:
    """An empty one is a cold start."""

    def __init__(self) -> None:
        self.state = HistoryState()
        self.scenes: dict[str, Callable[[], list[StoredFrame]]] = {}  # by a stretch's key
        self.merged = False  # whether some stretches may have been observed with another model

    @classmethod
    def load(cls, *paths: str | os.PathLike[str]) -> "History":
        """The first gives the models and the reference set. The others, such as other vehicles', add what they kept."""
        history = cls()
        for number, given in enumerate(map(Path, paths)):
            path = (given / HISTORY_FILE if given.is_dir() else given).absolute()
            with _opened(path) as archive:
                formats.refuse_newer(path, formats.number_in(archive.read("history.json")), FORMAT)
                state = unpack(archive.read("state"), HistoryState)
                if state.index.shape[1:] != (dedup.KEY_SIZE,):
                    raise ValueError("its dedup index has the wrong size")
            for stretch in (*state.reference, *state.trained):
                history.scenes[stretch.key] = partial(_stored_scenes, path, stretch.key)
            if number == 0:
                history.state = state
            else:
                history.add_trained(state.trained)
                history.state.index = dedup.union(history.state.index, state.index)
                history.state.calibration.fingerprint = ""
                history.merged |= pack(state.probes) != pack(history.state.probes)
        return history

    def add_trained(self, stretches: Sequence[RecordingPart]) -> None:
        """Keeps those with the lowest keys, which is an even sample of all that were ever offered."""
        unique = {stretch.key: stretch for stretch in (*self.state.trained, *stretches)}
        room, self.state.trained = MAX_TRAINED, []
        for key in sorted(unique):
            if (room := room - len(unique[key].observations)) < 0:
                break
            self.state.trained.append(unique[key])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Readers see the old file or the new one, never a part."""
        path = Path(path).absolute()
        draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
        keys = dict.fromkeys(stretch.key for stretch in (*self.state.reference, *self.state.trained))
        try:
            with zipfile.ZipFile(draft, "w") as archive:
                archive.writestr(zipfile.ZipInfo("history.json"), msgspec.json.encode({"format": FORMAT}))
                archive.writestr(zipfile.ZipInfo("state"), pack(self.state))
                for key in keys:
                    archive.writestr(zipfile.ZipInfo(f"scenes/{key}"), pack(self.scenes[key]()))
            files.sync(draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
