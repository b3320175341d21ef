"""The roots of a nuScenes export. Each holds as many scenes as nuScenes has names for.

A scene's rows are kept in the ledger. A root's tables are joined from those, one scene at a time.
"""

import math
import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from curation.export import lane_map
from curation.export.formats import RouteJob
from curation.export.ledger import FORMAT as LEDGER_FORMAT
from curation.export.ledger import Entry, Ledger
from curation.export.nuscenes import channels, map_mask, names, scene
from curation.export.nuscenes.names import token
from curation.export.nuscenes.vector_map import VectorMap
from routestore import files
from routestore.errors import InputError
from routestore.frames.reader import RouteReader

TOWNS_FILE = "towns.json"
_SCENE_TABLES = (
    "log", "calibrated_sensor", "ego_pose", "instance", "sample_annotation", "sample_data", "sample", "scene",
)  # fmt: skip
_MARGIN_M = 100  # around each town


class _TownPlace(Struct):
    offset: tuple[int, int]  # added to right-handed world coordinates
    end_x: int


class _Towns(Struct):
    towns: dict[str, _TownPlace] = {}
    format: int = LEDGER_FORMAT


def _towns(ledger: Ledger) -> dict[str, _TownPlace]:
    path = ledger.folder / TOWNS_FILE
    if (stored := files.read_versioned(path, _Towns, LEDGER_FORMAT)) is None and path.exists():
        raise InputError(f"{path} is damaged. Export into a new folder.")
    return stored.towns if stored else {}


def _rows_file(ledger: Ledger, entry: Entry) -> Path:
    return ledger.folder / "rows" / f"{entry.name}.msgpack"


def _fixed_tables() -> dict[str, list[Any]]:
    def named(table: str, all_names: Sequence[str]) -> list[Any]:
        return [{"token": token(table, name), "name": name, "description": ""} for name in all_names]

    levels = [
        {"token": level, "level": f"v{low}-{high}", "description": f"{low} to {high}% of the box is visible"}
        for level, (low, high) in names.VISIBILITIES.items()
    ]
    categories = [row | {"index": index} for index, row in enumerate(named("category", names.CATEGORIES))]
    return {"category": categories, "attribute": named("attribute", names.ATTRIBUTES), "visibility": levels}


def _write_tables(folder: Path, scenes: Iterator[dict[str, bytes]], maps: list[Any]) -> None:
    folder.mkdir(parents=True)
    sensors: dict[str, Any] = {}
    with ExitStack() as stack:
        tables = {table: stack.enter_context((folder / f"{table}.json").open("wb")) for table in _SCENE_TABLES}
        for rows in scenes:
            sensors |= {row["token"]: row for row in msgspec.json.decode(rows["sensor"])}
            for table, file in tables.items():
                if inner := rows.get(table, b"[]")[1:-1]:
                    file.write(b",\n" if file.tell() else b"[")
                    file.write(inner)
        for file in tables.values():
            file.write(b"]" if file.tell() else b"[]")
    for table, whole in (_fixed_tables() | {"sensor": list(sensors.values()), "map": maps}).items():
        (folder / f"{table}.json").write_bytes(msgspec.json.encode(whole))


def _write_maps(ledger: Ledger, draft: Path, entries: list[Entry]) -> list[Any]:
    """Returns the rows of the `map` table: one for each town."""
    (draft / "maps" / "expansion").mkdir(parents=True)
    by_town, places, whole, rows = defaultdict(list), _towns(ledger), VectorMap(), []
    for entry in entries:
        by_town[entry.town].append(entry)

    def add_mask(town: str, surfaces: list[Any], logs: list[str]) -> None:
        filename = f"maps/{token('map', town)}.png"
        (draft / filename).write_bytes(map_mask.png(surfaces))
        rows.append(
            {"token": token("map", town), "category": "semantic_prior", "filename": filename, "log_tokens": logs}
        )

    for town, own in sorted(by_town.items()):
        driven = np.array(sorted({point for entry in own for point in entry.path}), float)
        surfaces = whole.add_town(town, lane_map.load(ledger.lanes(town)), places[town].offset, driven)
        add_mask(town, surfaces, [token(entry.name, "log") for entry in own])
    if not rows:
        add_mask("", [], [])  # the devkit needs one
    (draft / f"maps/expansion/{names.LOCATION}.json").write_bytes(whole.encode())
    for location in names.OTHER_LOCATIONS:  # VAD and UniAD open all four
        (draft / f"maps/expansion/{location}.json").write_bytes(VectorMap().encode())
    offsets = {town: {"offset": places[town].offset} for town in sorted(by_town)}
    (draft / "maps" / TOWNS_FILE).write_bytes(msgspec.json.encode(offsets))
    return rows


def _publish_root(ledger: Ledger, part: int, entries: list[Entry]) -> None:
    """Files are replaced one by one, since users put their own beside them. All are written before the first is."""
    root, receipt = ledger.out / names.root_of(part), ledger.folder / f"root-{part + 1}.published"
    entries = sorted(entries, key=names.slot_of)
    state = token(*((entry.name, entry.stamp, names.slot_of(entry).number) for entry in entries)).encode()
    if files.content(receipt) == state and (root / names.VERSION / "scene.json").exists():
        return
    receipt.unlink(missing_ok=True)
    draft = ledger.draft(".root")
    shutil.rmtree(draft, ignore_errors=True)
    maps = _write_maps(ledger, draft, entries)
    scenes = (msgspec.msgpack.decode(_rows_file(ledger, each).read_bytes(), type=dict[str, bytes]) for each in entries)
    _write_tables(draft / names.VERSION, scenes, maps)
    # The scripts of BEVFormer and VAD go on to the test set, and fail without one.
    _write_tables(draft / "v1.0-test", iter(()), [row | {"log_tokens": []} for row in maps])
    files.sync_file_system(draft)
    (root / "can_bus").mkdir(parents=True, exist_ok=True)
    for path in sorted(draft.rglob("*.*")):
        if path.is_file():
            target = root / path.relative_to(draft)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)
    files.sync_file_system(root)
    files.replace(receipt, state)
    shutil.rmtree(draft)


class NuScenes:
    needs_map = True

    def left_out_streams(self, route: RouteReader) -> list[str]:
        return channels.of(route).left_out

    def prepare(self, ledger: Ledger, towns: Collection[str]) -> None:
        """A new town goes to the right of the others, which keep their places. Small ones come first."""
        places = _towns(ledger)
        in_use = {entry.town for entry in ledger.entries().values()}
        places = {town: place for town, place in places.items() if town in in_use}
        bounds = {town: lane_map.load(ledger.lanes(town)).bounds for town in sorted(set(towns) - places.keys())}
        for town in sorted(bounds, key=lambda town: np.ptp(bounds[town], axis=0).prod()):
            (low_x, low_y), (high_x, _) = bounds[town].tolist()
            start_x = max((place.end_x for place in places.values()), default=0) + _MARGIN_M
            offset = start_x - math.floor(low_x), _MARGIN_M - math.floor(low_y)
            places[town] = _TownPlace(offset, math.ceil(high_x) + offset[0] + _MARGIN_M)
        files.replace(ledger.folder / TOWNS_FILE, msgspec.json.encode(_Towns(places)))

    def write(self, ledger: Ledger, job: RouteJob) -> None:
        root = ledger.out / names.root_of(names.slot_of(job.entry).part)
        tables = scene.SceneWriter(job, root, _towns(ledger)[job.entry.town].offset).write()
        encoded = {table: msgspec.json.encode(rows) for table, rows in tables.items()}
        files.replace(_rows_file(ledger, job.entry), msgspec.msgpack.encode(encoded), durable=False)

    def remove(self, ledger: Ledger, entries: Collection[Entry]) -> None:
        gone = {entry.name for entry in entries}
        for part in {names.slot_of(entry).part for entry in entries}:
            root = ledger.out / names.root_of(part)
            for folder in (*root.glob("samples/*/"), *root.glob("sweeps/*/")):
                for name in os.listdir(folder) if folder.is_dir() else ():
                    if name.partition("__")[0] in gone:
                        (folder / name).unlink()
        for entry in entries:
            slot = names.slot_of(entry)
            for message in scene.CAN_MESSAGES:
                (ledger.out / names.root_of(slot.part) / f"can_bus/{slot.name}_{message}.json").unlink(missing_ok=True)
            _rows_file(ledger, entry).unlink(missing_ok=True)

    def publish(self, ledger: Ledger, entries: Collection[Entry]) -> list[str]:
        by_part = defaultdict(list)
        for entry in entries:
            by_part[names.slot_of(entry).part].append(entry)
        part = 0
        while part <= max(by_part, default=-1) or (ledger.out / names.root_of(part) / names.VERSION).exists():
            _publish_root(ledger, part, by_part.get(part, []))
            part += 1
        return [str(names.root_of(part)) for part in sorted(by_part)]

    def sample_ids(self, entry: Entry, frames: Sequence[int]) -> list[str]:
        """The tokens of the nearest samples, each once."""
        step = entry.rate_hz // names.SAMPLES_HZ
        nearest = {min(round(frame / step), (entry.frames - 1) // step) for frame in frames}
        return [token(entry.name, "sample", number) for number in sorted(nearest)]


FORMAT = NuScenes()
