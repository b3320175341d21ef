"""Lists the routes that training may see, with what the filters need to know of each.

The tree is the truth, and it is listed at every call. A cache spares reading again the folders that have not changed.
"""

import multiprocessing
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from itertools import chain
from pathlib import Path

import msgspec
import xxhash
from msgspec import Struct

from routestore import files, ownership
from routestore.errors import InputError
from routestore.frames import folders, names
from routestore.layout import Layout
from routestore.processes import parallel
from routestore.records import read_record_strictly
from routestore.result_file import UnscoredError
from routestore.routes import Split
from scoring import results
from scoring.verdict import unfit_reason

FORMAT = 1
MIN_CACHED_ROUTES = 200  # fewer are read in a few hundredths of a second
_BATCH = 2000
SETTLED_NS = 2 * 10**9  # a folder that changed this recently may change again without getting a new time stamp


class ScenarioSpan(Struct, frozen=True, array_like=True, gc=False):
    type: str
    family: str
    first_frame: int
    last_frame: int


class RouteEntry(Struct, frozen=True, array_like=True, gc=False):
    """A route of a dataset."""

    place: str  # its folder, relative to the dataset's
    split: Split
    town: str
    frames: int
    frame_s: float
    scenarios: tuple[ScenarioSpan, ...]  # those that happened

    @property
    def name(self) -> str:
        return self.place.rpartition("/")[2]


class LeftOut(Struct, frozen=True):
    place: str
    reason: str


class _Known(Struct, frozen=True, array_like=True, gc=False):
    changed_ns: int
    entry: RouteEntry


class _Cache(Struct):
    format: int
    version: str
    routes: dict[str, _Known]


def _entry(root: Path, place: str) -> RouteEntry | LeftOut:
    folder = root / place
    try:
        record, result = read_record_strictly(folder), results.read(folder)  # a damaged record hides the frame rate
    except (InputError, UnscoredError) as error:
        return LeftOut(place, str(error).removeprefix(f"{folder}/"))
    frames = record.drive.frames if record and record.drive.frames else folders.count_frames(folder)
    rig = folders.rig_with(record, folder)
    if unfit := unfit_reason(result, frames, rig):
        return LeftOut(place, unfit[1])
    scenarios = record.drive.scenarios if record else ()
    spans = tuple(ScenarioSpan(each.type, each.family, *each.span) for each in scenarios if each.span)
    town = record.route.town if record else names.town_in(folder.name) or names.UNKNOWN_TOWN
    return RouteEntry(place, names.split_of(folder), town, frames, rig.frame_s, spans)


def _read_batch(root: Path, places: list[str]) -> list[RouteEntry | LeftOut]:
    return [_entry(root, place) for place in places]


def _read_all(root: Path, places: list[str]) -> list[RouteEntry | LeftOut]:
    batches = [places[start : start + _BATCH] for start in range(0, len(places), _BATCH)]
    jobs = 1 if multiprocessing.current_process().daemon else None  # a DataLoader's worker may start no process
    return list(chain.from_iterable(parallel.in_parallel(partial(_read_batch, root), batches, jobs, None)))


def _is_withheld(route: Path) -> bool:
    """Whether it lies in a dataset's staging/ or rejected/."""
    return any(each.name in ("staging", "rejected") and ownership.is_dataset(each.parent) for each in route.parents)


def _folders(root: Path) -> Iterable[str]:
    """In a dataset, only what lies where the loaders scan. Any other folder is searched."""
    layout = Layout(root)
    if layout.data.is_dir() or ownership.is_dataset(root):
        return (entry.path for entry in layout.published() if not entry.name.startswith("."))
    found = [str(folder) for folder in folders.find(root) if not _is_withheld(folder)]
    if not found:
        raise InputError(f"{root} holds no route that training may see. Name the folder that holds data/.")
    return found


def _cache_path(root: Path) -> Path:
    """It lies outside the dataset, which may be read-only or someone else's."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "routewarden", f"index-{xxhash.xxh3_64_hexdigest(bytes(root))}")


def _load(path: Path) -> dict[str, _Known]:
    with suppress(OSError, msgspec.DecodeError):
        cache = msgspec.msgpack.decode(files.checked(path.read_bytes()) or b"", type=_Cache)
        if (cache.format, cache.version) == (FORMAT, version("routewarden")):
            return cache.routes
    return {}


def _save(path: Path, routes: dict[str, _Known]) -> None:
    """A full or read-only disk, or a name that is not UTF-8, only costs the next call some time."""
    with suppress(OSError, UnicodeEncodeError):
        path.parent.mkdir(parents=True, exist_ok=True)
        content = msgspec.msgpack.encode(_Cache(FORMAT, version("routewarden"), routes))
        files.replace(path, files.with_checksum(content), durable=False)


def scan(root: Path) -> tuple[list[RouteEntry], list[LeftOut]]:
    """The routes under the resolved path `root` that are fit to train on, and the others, sorted by path."""
    if not root.is_dir():
        raise InputError(f"{root}: no such folder. Name a dataset, or a folder of routes.")
    settled_ns, prefix = time.time_ns() - SETTLED_NS, len(os.path.join(root, ""))
    paths = sorted(_folders(root))
    cache = _cache_path(root) if len(paths) >= MIN_CACHED_ROUTES else None
    before = _load(cache) if cache else {}
    changed_ns = {}
    for path in paths:
        with suppress(FileNotFoundError):  # `audit` or `drop` has just moved it
            changed_ns[path[prefix:]] = os.stat(path).st_ctime_ns
    known = {place: each.entry for place, each in before.items() if changed_ns.get(place) == each.changed_ns}
    new = _read_all(root, [place for place in changed_ns if place not in known])
    entries = {each.place: each for each in new if isinstance(each, RouteEntry)}
    if cache and (entries or len(known) < len(before)):
        settled = (each for each in (known | entries).values() if changed_ns[each.place] < settled_ns)
        _save(cache, {each.place: _Known(changed_ns[each.place], each) for each in settled})
    known |= entries
    return [known[place] for place in changed_ns if place in known], [each for each in new if isinstance(each, LeftOut)]
