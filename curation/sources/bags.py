"""The bags that `clean` has published, as recordings."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from curation.clean.results import BAG_FILE, BAGS_FOLDER, FORMAT, FRAMES_FILE, MARKER_FILE, BagReport
from curation.sources.recording import Frame, Recording
from routestore import files
from routestore.errors import InputError
from routestore.situations import Situation


class _TimelineRow(Struct, gc=False):
    speed_mps: float | None
    acceleration_mps2: float | None
    yaw_rate_rps: float | None
    tags: tuple[str, ...]
    tag_confidence: float
    flags: tuple[str, ...]
    picture: str | None


def _rows(folder: Path, first: int, length: int, step: int) -> Iterator[_TimelineRow]:
    try:
        with (folder / FRAMES_FILE).open("rb") as file:
            yield from map(msgspec.json.Decoder(_TimelineRow).decode, islice(file, first, first + length, step))
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"{folder / FRAMES_FILE}: {error}. Delete {folder} and clean its bag again.") from error


@lru_cache(maxsize=4)
def _pictures(folder: Path, first: int, length: int, source: str) -> list[str | None]:
    return [row.picture for row in _rows(folder, first, length, 1)]


@dataclass(frozen=True)
class CleanedBag:
    """One segment of a bag's timeline: all of it, unless the recording has long pauses."""

    folder: Path
    period_s: float
    length: int
    source: str
    first: int = 0  # its first row in the timeline
    segment: int = 0

    @property
    def kind(self) -> Literal["bag"]:
        return "bag"

    @property
    def lead_in_frames(self) -> int:
        return 0

    @property
    def camera(self) -> None:
        return None

    @property
    def name(self) -> str:
        return f"{self.folder.name}-{self.segment + 1}" if self.segment else self.folder.name

    @property
    def situation(self) -> Situation:
        return Situation()

    def frames(self, step: int = 1) -> Iterator[Frame]:
        for number, row in enumerate(_rows(self.folder, self.first, self.length, step)):
            yield Frame(
                index=number * step,
                speed_mps=row.speed_mps,
                acceleration_mps2=row.acceleration_mps2,
                yaw_rate_rps=row.yaw_rate_rps and -row.yaw_rate_rps,  # ROS counts a left turn as positive
                tags=row.tags,
                tag_confidence=row.tag_confidence,
                flags=row.flags,
            )

    def picture(self, index: int) -> Path | None:
        names = _pictures(self.folder, self.first, self.length, self.source)
        name = names[index] if 0 <= index < len(names) else None
        return self.folder / name if name and name.endswith((".jpg", ".png")) else None


def is_output(src: Path) -> bool:
    return (src / MARKER_FILE).is_file()


def read_report(folder: Path) -> BagReport:
    if (report := files.read_versioned(folder / BAG_FILE, BagReport, FORMAT)) is None:
        raise InputError(f"{folder / BAG_FILE} is damaged. Run `routewarden clean` on its bag again.")
    return report


def recordings(src: Path) -> list[Recording]:
    """Those with frames, by name. `src` is an output of `clean`."""
    found: list[Recording] = []
    for path in sorted((src / BAGS_FOLDER).glob(f"*/{BAG_FILE}")):
        report = read_report(path.parent)
        first = 0
        for segment, length in enumerate([each.frames for each in report.segments] or [report.frames]):
            if length:
                found.append(CleanedBag(path.parent, report.period_ns / 1e9, length, report.source, first, segment))
            first += length
    return found
