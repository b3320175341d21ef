"""The samples as a bucket for SimLingo's loader, which knows a frame by its path from the checkout."""

import pickle
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from curation.sources.recording import Recording
from routestore.errors import InputError
from routestore.frames import names
from routestore.frames.streams import MEASUREMENTS

BUCKETS_FILE = "buckets_paths.pkl"
BUCKET = "selected"
_PICKLE_PROTOCOL = 4  # SimLingo's environment has Python 3.8


def check_data_path(data_path: str) -> None:
    if data_path.startswith(("/", "~")) or any(character in data_path for character in "*?["):
        raise InputError(
            f"select.samples.simlingo_data_path is {data_path!r}. "
            "Give the path from SimLingo's checkout to the dataset, without a pattern, such as database/mine."
        )


def _below_dataset(src: Path, route: Path) -> Path:
    """From the folder that holds data/simlingo, or from SRC if that holds several datasets."""
    dataset = route.parents[names.ROUTE_DEPTH + 1]
    return route.relative_to(src if dataset.is_relative_to(src) else dataset)


def write(
    path: Path, src: Path, recordings: Sequence[Recording], frames: Sequence[Iterable[int]], data_path: str
) -> None:
    """Writes nothing if no route lies where the loader scans."""
    listed = []
    for recording, numbers in zip(recordings, frames, strict=True):
        if recording.kind == "route" and names.is_published(recording.folder):
            folder = PurePosixPath(data_path, _below_dataset(src, recording.folder))
            listed += [f"{folder}/{MEASUREMENTS.file(number)}" for number in numbers]
    if listed:
        path.write_bytes(pickle.dumps({BUCKET: listed}, _PICKLE_PROTOCOL))
