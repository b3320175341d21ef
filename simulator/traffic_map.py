"""The ready-made road graph that a server hands to each client's Traffic Manager."""

import tempfile
import zlib
from functools import lru_cache
from pathlib import Path

from simulator.town import CACHED_TOWNS, Town


@lru_cache(1)
def file_name(town: Town) -> str:
    """Clients cache a file by its name for ever, so this one names the map's content and is no name of CARLA's."""
    return f"Standin/{zlib.crc32(town.opendrive.encode()):08x}/TM/Map.bin"


@lru_cache(CACHED_TOWNS)
def content(town: Town) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "Map.bin"
        town.roads.map.cook_in_memory_map(str(path))
        return path.read_bytes()
