"""The towns on offer. Light to import."""

import gzip
import zlib
from pathlib import Path

from simulator.errors import RefusedError

BUILT_IN = "Town90"
UE5_TOWN = "Town10HD"
SUFFIXES = (".xodr.gz", ".xodr")
MAX_OPENDRIVE_MIB = 256
"""Once unpacked. The largest of CARLA's towns, Town13, has 85."""


def town_files(maps: Path | None, profile: str = "ue4") -> dict[str, Path]:
    """Each town's OpenDRIVE file, by name. The server boots into the first.

    The `ue5` profile has one town: Town10HD_Opt if `maps` holds Town10HD, or else the built-in one.
    """
    towns = {BUILT_IN: Path(__file__).with_name(f"{BUILT_IN}.xodr")}
    if maps is not None:
        towns.update(files_in(maps))
    if profile == "ue5":
        return {f"{UE5_TOWN}_Opt": towns[UE5_TOWN]} if UE5_TOWN in towns else {BUILT_IN: towns[BUILT_IN]}
    return towns


def files_in(maps: Path) -> dict[str, Path]:
    """The OpenDRIVE files of a folder, by town. A plain file wins over a compressed one of the same name."""
    files = {path.name.removesuffix(suffix): path for suffix in SUFFIXES for path in maps.glob(f"*{suffix}")}
    return dict(sorted(files.items()))


def read_opendrive(path: Path) -> str:
    """Raises `RefusedError` for a file that cannot be read, or that holds more than `MAX_OPENDRIVE_MIB`."""
    limit = MAX_OPENDRIVE_MIB * 2**20
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            content = file.read(limit + 1)
        if len(content) > limit:
            raise RefusedError(f"{path} holds more than {MAX_OPENDRIVE_MIB} MiB of OpenDRIVE; use a smaller map")
        return content.decode("utf-8-sig")
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise RefusedError(f"cannot read {path}: {error}") from error
