"""The towns on offer. Light to import."""

from pathlib import Path

BUILT_IN = "Town90"
UE5_TOWN = "Town10HD"


def town_files(maps: Path | None, profile: str = "ue4") -> dict[str, Path]:
    """Each town's OpenDRIVE file, by name. The server boots into the first.

    The `ue5` profile has one town: Town10HD_Opt if `maps` holds Town10HD, or else the built-in one.
    """
    towns = {BUILT_IN: Path(__file__).with_name(f"{BUILT_IN}.xodr")}
    if maps is not None:
        towns.update((path.stem, path) for path in sorted(maps.glob("*.xodr")))
    if profile == "ue5":
        return {f"{UE5_TOWN}_Opt": towns[UE5_TOWN]} if UE5_TOWN in towns else {BUILT_IN: towns[BUILT_IN]}
    return towns
