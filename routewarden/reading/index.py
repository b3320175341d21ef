"""Lists the routes that training may see, with what the filters need to know of each.

The tree is the truth, and it is listed at every call. The dataset's index spares reading the routes that it published
itself. What is read of many others is kept in the user's cache, since the dataset may be read-only or someone else's.
"""

import multiprocessing
import os
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path

import xxhash
from msgspec import Struct

from routestore import files, ownership, route_index
from routestore.errors import InputError
from routestore.frames import folders
from routestore.layout import Layout
from routestore.processes import parallel
from routestore.records import read_record_strictly
from routestore.result_file import UnscoredError
from routestore.route_index import IndexLine, RouteEntry, Stamp
from scoring import results
from scoring.verdict import unfit_reason

MIN_CACHED_ROUTES = 200  # fewer are read in a few hundredths of a second
MAX_CACHED_DATASETS = 16  # each job of a cluster may open its own copy, under a new path
SETTLED_NS = 2 * 10**9  # a file that changed this recently may change again without getting a new time
_BATCH = 2000

Stamps = Mapping[str, Stamp | None]  # by a route's place


class LeftOut(Struct, frozen=True):
    place: str
    reason: str


def _entry(root: Path, place: str) -> RouteEntry | LeftOut:
    folder = root / place
    try:
        record, result = read_record_strictly(folder), results.read(folder)  # a damaged record hides the frame rate
    except (InputError, UnscoredError) as error:
        return LeftOut(place, str(error).removeprefix(f"{folder}/"))
    rig = folders.rig_with(record, folder)
    entry = route_index.entry_of(folder, place, record, rig)
    unfit = unfit_reason(result, entry.frames, rig)
    return LeftOut(place, unfit[1]) if unfit else entry


def _read_batch(root: Path, places: list[str]) -> list[RouteEntry | LeftOut]:
    return [_entry(root, place) for place in places]


def _read_all(root: Path, places: list[str]) -> list[RouteEntry | LeftOut]:
    batches = [places[start : start + _BATCH] for start in range(0, len(places), _BATCH)]
    jobs = 1 if multiprocessing.current_process().daemon else None  # a DataLoader's worker may start no process
    return list(chain.from_iterable(parallel.in_parallel(partial(_read_batch, root), batches, jobs, None)))


def _folders(root: Path) -> Iterable[str]:
    """In a dataset, only what lies where the loaders scan. Any other folder is searched."""
    layout = Layout(root)
    if layout.data.is_dir() or ownership.is_dataset(root):
        return (entry.path for entry in layout.published() if not entry.name.startswith("."))
    found = [str(folder) for folder in folders.find(root) if not ownership.withheld_in(folder)]
    if not found:
        raise InputError(f"{root} holds no route that training may see. Name the folder that holds data/.")
    return found


def _unchanged(indexes: Iterable[Path], stamps: Stamps) -> dict[str, RouteEntry]:
    lines = chain.from_iterable(map(route_index.read, indexes))
    return {line.entry.place: line.entry for line in lines if line.stamp == stamps.get(line.entry.place)}


def _cache_path(root: Path) -> Path | None:
    """None for a user without a home, so that nothing is written into the working folder."""
    homes = filter(os.path.isabs, (os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")))
    return next((Path(home, "routewarden", f"index-{xxhash.xxh3_64_hexdigest(bytes(root))}") for home in homes), None)


def _save(cache: Path, lines: Iterable[IndexLine]) -> None:
    """A full or read-only disk, or a name that is not UTF-8, only costs the next call some time."""
    with suppress(OSError, UnicodeEncodeError):
        cache.parent.mkdir(0o700, parents=True, exist_ok=True)
        files.replace(cache, route_index.encode(lines), durable=False)
        others = sorted(set(cache.parent.glob("index-" + "[0-9a-f]" * 16)) - {cache}, key=os.path.getmtime)
        for path in others[::-1][MAX_CACHED_DATASETS - 1 :]:
            path.unlink()


def _not_indexed(root: Path, stamps: Stamps, settled_ns: int) -> dict[str, RouteEntry | LeftOut]:
    cache = _cache_path(root) if len(stamps) >= MIN_CACHED_ROUTES else None
    cached = _unchanged([cache] if cache else [], stamps)
    new = _read_all(root, [place for place in stamps if place not in cached])
    fit = [each for each in new if isinstance(each, RouteEntry)]
    if cache and fit:
        lines = (IndexLine(each, stamp) for each in (*cached.values(), *fit) if (stamp := stamps[each.place]))
        _save(cache, (line for line in lines if max(line.stamp.result_ns, line.stamp.record_ns) < settled_ns))
    return cached | {each.place: each for each in new}


def scan(root: Path) -> tuple[list[RouteEntry], list[LeftOut]]:
    """The routes under the resolved path `root` that are fit to train on, and the others, sorted by path."""
    if not root.is_dir():
        raise InputError(f"{root}: no such folder. Name a dataset, or a folder of routes.")
    settled_ns, prefix = time.time_ns() - SETTLED_NS, len(os.path.join(root, ""))
    # `audit` or `drop` may have moved a route since it was listed.
    stamps = {
        path[prefix:]: stamp
        for path in sorted(_folders(root))
        if (stamp := route_index.stamp_of(path)) or os.path.isdir(path)
    }
    indexed = _unchanged(Layout(root).all_indexes(), stamps)
    found = indexed | _not_indexed(root, {at: stamp for at, stamp in stamps.items() if at not in indexed}, settled_ns)
    listed = [found[place] for place in stamps]
    routes = [each for each in listed if isinstance(each, RouteEntry)]
    return routes, [each for each in listed if isinstance(each, LeftOut)]
