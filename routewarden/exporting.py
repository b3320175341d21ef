"""What the `export` command and function share: the choice between one bag and a folder, and the maps."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from routestore.errors import InputError

if TYPE_CHECKING:
    from curation.export.command import Report
    from routestore.processes.parallel import Progress

FormatName = Literal["nuscenes", "py123d", "mcap"]
FORMAT_NAMES: tuple[FormatName, ...] = get_args(FormatName)
BAG_SUFFIX = ".mcap"
_CARLA_MAPS = "Carla*/Content/Carla/Maps"


def _map_places(given: Sequence[Path]) -> list[Path]:
    from simulator import towns

    if missing := next((path for path in given if not path.exists()), None):
        raise InputError(f"--maps {missing}: no such file or folder.")
    root = os.environ.get("CARLA_ROOT")
    return [*given, *(Path(root).glob(_CARLA_MAPS) if root else ()), *towns.town_files(None).values()]


def _trace(opendrive: Path) -> bytes:
    from routewarden import lane_tracing  # it imports carla, which only a new town needs

    return lane_tracing.trace(opendrive)


def to_folder(
    src: Path, out: Path, kind: str | None, maps: Sequence[Path], jobs: int | None, progress: "Progress | None" = None
) -> "Report":
    if kind not in FORMAT_NAMES:
        raise InputError("Give --format nuscenes, py123d or mcap. For one route as one bag, end --out in .mcap.")
    if out.suffix == BAG_SUFFIX:
        raise InputError(f"--out {out}: --format {kind} writes a folder. Give a name without .mcap.")
    from curation.export.command import Maps, export

    return export(src, out, kind, Maps(_map_places(maps), _trace), jobs, progress)
