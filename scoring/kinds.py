"""The kind of a route, from its record and its files, so that one dataset holds only one kind."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
import simplejpeg

from routestore import identity, manifest, result_file
from routestore.frames import decoding, folders
from routestore.frames.streams import MEASUREMENTS, REQUIRED, RGB
from routestore.records import RECORD_FILE, Finding

PICTURE_SIZE = "picture_size"
SENSOR_SET = "sensor_set"
DRIVER = "driver"
_HEADER_BYTES = 1 << 17

Kind = dict[str, str]  # a fingerprint; unknown parts are left out, and are not compared


def _of_files(route: Path) -> Kind:
    kind = {}
    with suppress(OSError, ValueError):
        if (streams := folders.frame_streams(route)).keys() >= {stream.name for stream in REQUIRED}:
            kind[SENSOR_SET] = " ".join(sorted(streams))
        if os.path.isfile(first := route / RGB.file(0)):
            with first.open("rb") as file:
                height, width, _, _ = simplejpeg.decode_jpeg_header(file.read(_HEADER_BYTES))
            kind[PICTURE_SIZE] = f"{width}x{height}"
    return kind


def _of_labels(route: Path) -> Kind:
    """Another tool's route does not name its driver. Two such tools are told apart by the labels that they write."""
    with suppress(OSError, ValueError, RecursionError, msgspec.DecodeError, result_file.UnscoredError):
        if "clip_of" not in result_file.read(route):
            data = decoding.unzip(decoding.read(route / MEASUREMENTS.file(0)))
            names = sorted(msgspec.json.decode(data, type=dict[str, msgspec.Raw]))
            checksum = manifest.digest_of(" ".join(names).encode())[:6]
            return {DRIVER: f"one that writes {len(names)} labels, with checksum {checksum}"}
    return {}


def of_route(route: Path) -> Kind:
    kind = identity.of_route(route) | _of_files(route)
    return kind if os.path.lexists(route / RECORD_FILE) else kind | _of_labels(route)


def data_size(kind: Kind) -> tuple[int, int]:
    """The number of streams, and of pixels in a picture."""
    width, _, height = kind.get(PICTURE_SIZE, "0x0").partition("x")
    return len(kind.get(SENSOR_SET, "").split()), int(width) * int(height)


class KindCounts:
    """The values that a dataset's routes have for each part of the fingerprint."""

    def __init__(self, kinds: Iterable[Kind] = ()) -> None:
        self._counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._examples: dict[tuple[str, str], str] = {}
        for kind in kinds:
            self.add(kind)

    def add(self, kind: Kind, route: str = "") -> None:
        for key, value in kind.items():
            self._counts[key][value] += 1
            self._examples.setdefault((key, value), route)

    def difference(self, kind: Kind) -> str | None:
        """How a route differs from all that have been added."""
        for key, value in kind.items():
            if (counts := self._counts.get(key)) and value not in counts:
                return f"its {key} is {value}, and the dataset's is {counts.most_common(1)[0][0]}"
        return None

    def mixtures(self) -> Iterator[str]:
        for key, counts in self._counts.items():
            if len(counts) > 1:
                shares = (
                    f"{value} in {routes:,}, such as {self._examples[key, value]}"
                    for value, routes in counts.most_common(5)
                )
                yield f"the routes differ in {key}: {'; '.join(shares)}"


def unlike_dataset(staged: Path, data: Path, fingerprint: Mapping[str, str]) -> Finding | None:
    """How a drive that is about to enter `data` differs from the dataset, in a run with this `fingerprint`.

    It may have been driven under earlier settings. For an external collector, only its files show what it records.
    """
    kind, held = of_route(staged), KindCounts([dict(fingerprint)])
    samples = [(route, _of_files(route)) for routes in identity.samples(data).values() for route in routes]
    if KindCounts(sample for _, sample in samples).difference(kind):
        for route, sample in samples:
            if not manifest.verify(route):  # a damaged route says nothing about the dataset
                held.add(sample)
    difference = held.difference(kind)
    return Finding("unlike", f"{difference}. One dataset holds one kind of route") if difference else None
