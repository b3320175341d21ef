"""What SRC holds: a dataset's routes, one route, a selection's clips, or the routes of a selection's samples."""

import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import xxhash
from msgspec import Struct

from curation.select import samples_file
from curation.select.selection import SELECTION_FILE
from routestore import files, opendrive, ownership, plan, town_maps
from routestore.errors import InputError
from routestore.frames import folders, names
from routestore.frames.streams import MEASUREMENTS
from routestore.layout import Layout
from routestore.records import CLIP_FILE, RECORD_FILE, read_record
from routestore.routes import Split


class SourceRoute(NamedTuple):
    folder: Path
    stamp: str
    split: Split
    town: str
    dataset: Path | None  # that it was collected into
    samples: Sequence[int] | None  # the frames that a selection chose


class _Origin(Struct):
    source: str = ""


def stamp_of(folder: Path) -> str:
    """Tells one drive from another, and is the same for a copy. It reads three small files."""
    frames = folders.count_frames(folder)
    digest = xxhash.xxh3_64(str(frames).encode())
    for name in (RECORD_FILE, MEASUREMENTS.file(0), MEASUREMENTS.file(frames - 1)):
        with suppress(OSError):
            digest.update(files.content(folder / name))
    return digest.hexdigest()


def _source_in(path: Path) -> str:
    with suppress(OSError, msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(files.content(path), type=_Origin).source
    return ""


def _root_of(route: Path) -> Path | None:
    return route.parents[names.ROUTE_DEPTH + 1] if names.is_published(route) else None


def _original(folder: Path, selections: dict[Path, str]) -> Path:
    """The route that a clip was cut from, if its selection says. Any other folder is its own original."""
    if (root := _root_of(folder)) and (below := _source_in(folder / CLIP_FILE)):
        if root not in selections:
            selections[root] = _source_in(root / SELECTION_FILE)
        return Path(selections[root], below)
    return folder


def _folders(src: Path) -> list[Path]:
    if not src.is_dir():
        raise InputError(f"{src}: no such folder. Name a dataset, a route, a selection or its samples.json.")
    layout = Layout(src.resolve())
    if layout.data.is_dir() or ownership.is_dataset(layout.root):
        found = list(folders.find(layout.data, leaves_at=names.ROUTE_DEPTH))
    else:
        found = [folder for folder in folders.find(layout.root) if not ownership.withheld_in(folder)]
    if not found:
        raise InputError(f"{src} holds no route that training may see. Name a dataset, a route or a selection.")
    return found


def find(src: Path) -> list[SourceRoute]:
    """Reads no frame but two measurements of each route."""
    chosen = None
    if src.is_file():
        samples = samples_file.read(src)
        if not samples.source or not os.path.isdir(samples.source):
            raise InputError(f"{src} names frames of {samples.source!r}, which is no folder. Correct its `source`.")
        chosen = samples_file.FrameLookup(samples.samples)
        listed = [folder for folder in _folders(Path(samples.source)) if chosen.of(folder)]
        if not listed:
            raise InputError(f"{src} names no route of {samples.source}. Run `routewarden select` again.")
    else:
        listed = _folders(src)
    found, selections = [], dict[Path, str]()
    for folder in listed:
        original = _original(folder, selections)
        town = names.town_with(read_record(original), folder)
        frames = chosen.of(folder) if chosen else None
        found.append(SourceRoute(folder, stamp_of(folder), names.split_of(folder), town, _root_of(original), frames))
    return found


def was_rejected(folder: Path, stamp: str) -> bool:
    """Whether a route that has left this place lies in its dataset's rejected/, as after `audit` or `retry`."""
    root = _root_of(folder)
    namesakes = Layout(root).rejected.glob(f"{glob.escape(folder.name)}*") if root else ()
    return any(stamp_of(each) == stamp for each in namesakes)


def _opendrive_files(place: Path) -> Iterator[Path]:
    if place.is_file():
        yield place
    for folder, subfolders, listed in os.walk(place):
        subfolders.sort()
        yield from (Path(folder, name) for name in sorted(listed) if name.endswith((".xodr", ".xodr.gz")))


def opendrive_of(route: SourceRoute, places: Sequence[Path]) -> Path | None:
    """The file that the dataset kept, or else the first of the town's name in one of these files and folders."""
    if route.dataset and (kept := town_maps.path_in(Layout(route.dataset).maps, route.town)).is_file():
        with suppress(InputError):  # a damaged one counts as missing
            if opendrive.size(kept):
                return kept
    for place in places:
        by_town = {opendrive.town_name(path): path for path in reversed(list(_opendrive_files(place)))}
        if town := plan.town_on_server(route.town, by_town):
            return by_town[town]
    return None
