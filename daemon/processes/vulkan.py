"""The Vulkan drivers that a server would find on this host."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_ICD_FOLDERS = ("/usr/share/vulkan/icd.d", "/etc/vulkan/icd.d", "/usr/local/share/vulkan/icd.d")


def driver_files(env: Mapping[str, str]) -> list[Path]:
    """Their ICD files, by the rules of Vulkan's loader."""
    if named := env.get("VK_DRIVER_FILES") or env.get("VK_ICD_FILENAMES"):
        places = named.split(":")
    else:
        shares = [os.path.expanduser("~/.local/share"), *env.get("XDG_DATA_DIRS", "").split(":")]
        places = [*env.get("VK_ADD_DRIVER_FILES", "").split(":"), *_ICD_FOLDERS]
        places += (f"{share}/vulkan/icd.d" for share in shares if share)
    paths = (Path(place) for place in places if place)
    found = (file for path in paths for file in (sorted(path.glob("*.json")) if os.path.isdir(path) else [path]))
    return list(dict.fromkeys(filter(os.path.isfile, found)))


def is_nvidia(driver_file: Path) -> bool:
    """By the library that it names, such as libGLX_nvidia.so.0."""
    with suppress(OSError):
        return b"_nvidia" in driver_file.read_bytes()
    return False


def is_software(driver_file: Path) -> bool:
    """Mesa's lavapipe, which renders on the CPU."""
    return driver_file.name.startswith("lvp_")
