"""The bags that `clean` has published, as recordings."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from curation import extras
from curation.clean.results import BAG_FILE, BAGS_FOLDER, FORMAT, MARKER_FILE, TIMELINE_FILE, BagReport
from curation.sources.recording import Frame, Recording
from routestore import files
from routestore.errors import InputError
from routestore.situations import Situation


def _timeline(folder: Path) -> Any:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        return pq.ParquetFile(folder / TIMELINE_FILE)
    except (OSError, pa.ArrowException) as error:
        raise InputError(
            f"{folder / TIMELINE_FILE} cannot be read. Delete {folder} and clean its bag again."
        ) from error


@lru_cache(maxsize=4)
def _pictures(folder: Path, source: str) -> Any:
    return _timeline(folder).read(["picture"], use_threads=False).column(0)


@dataclass(frozen=True)
class CleanedBag:
    folder: Path
    period_s: float
    length: int
    source: str

    @property
    def kind(self) -> Literal["bag"]:
        return "bag"

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def situation(self) -> Situation:
        return Situation()

    def frames(self, step: int = 1) -> Iterator[Frame]:
        start = 0
        for batch in _timeline(self.folder).iter_batches(4096, use_threads=False):
            indices = range(start + -start % step, start + len(batch), step)
            start += len(batch)
            for index, row in zip(indices, batch[indices.start - start + len(batch) :: step].to_pylist(), strict=True):
                yield Frame(
                    index=index,
                    speed_mps=row["speed_mps"],
                    acceleration_mps2=row["acceleration_mps2"],
                    yaw_rate_rps=row["yaw_rate_rps"] and -row["yaw_rate_rps"],  # ROS counts a left turn as positive
                    tags=tuple(row["tags"]),
                    tag_confidence=row["tag_confidence"],
                    flags=tuple(row["flags"]),
                )

    def picture(self, index: int) -> Path | None:
        name = _pictures(self.folder, self.source)[index].as_py() if 0 <= index < self.length else None
        return self.folder / name if name and name.endswith((".jpg", ".png")) else None


def is_output(src: Path) -> bool:
    return (src / MARKER_FILE).is_file()


def recordings(src: Path) -> list[Recording]:
    """Those with frames, by name. `src` is an output of `clean`."""
    extras.require("bags", "Reading cleaned bags")
    found: list[Recording] = []
    for path in sorted((src / BAGS_FOLDER).glob(f"*/{BAG_FILE}")):
        report = files.read_versioned(path, BagReport, FORMAT)
        if report is None:
            raise InputError(f"{path} is damaged. Run `routewarden clean` on its bag again.")
        if report.frames:
            found.append(CleanedBag(path.parent, report.period_ns / 1e9, report.frames, report.source))
    return found
