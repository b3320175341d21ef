"""The plan: every route that this dataset is to hold. It only grows, and no longer needs its route files."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from pathlib import Path

import msgspec
import xxhash
from msgspec import Raw, Struct

from routestore import files
from routestore.frames.names import RESERVED_PATTERN
from routestore.layout import REAL_RUN, STANDIN_RUN, Layout
from routestore.records import read_record
from routestore.routes import Route, Split

FORMAT = 2
LARGE_MAPS = ("Town11", "Town12", "Town13", "Town15")
NUMBERED_TOWN = re.compile(r"Town\d+\w*", re.ASCII)  # as CARLA names its own
_LOADERS_LOOK_FOR = re.compile(rf"{RESERVED_PATTERN}|_Rep(etition)?\d")
_MAX_TOWN_CHARACTERS = 64
_canonical = msgspec.json.Encoder(order="sorted")


class Planned(Struct, array_like=True, gc=False):
    name: str
    town: str
    split: Split
    encoded: Raw  # decoded only when driven, which keeps resuming a large plan quick

    @property
    def id(self) -> str:
        """The hash of the route's content, which its repetitions share."""
        return self.name.rpartition("_")[2]

    @property
    def repetition(self) -> int:
        return int(self.name.rpartition("_Rep")[2].partition("_")[0])

    @property
    def route(self) -> Route:
        return msgspec.json.decode(self.encoded, type=Route)


class Plan(Struct):
    format: int = FORMAT
    sources: dict[str, int] = {}  # by file or folder already read: its number of repetitions
    filters: list[list[str]] = []  # those that the sources were read with, if any
    generated: int = 0
    ordered: dict[str, int] = {}  # by an order's key: the number of routes made for it
    routes: list[Planned] = []


@lru_cache
def folder_town(town: str) -> str:
    """The town as folder names spell it. The loaders need `Town<digits>`, ASCII, and none of the words they look for.

    Any other name becomes `Town00_<its plain letters>_<hash>`. The hash keeps similar names apart.
    """
    if NUMBERED_TOWN.fullmatch(town) and len(town) <= _MAX_TOWN_CHARACTERS and not _LOADERS_LOOK_FOR.search(town):
        return town
    plain = unicodedata.normalize("NFKD", town).encode("ascii", "ignore").decode().lower()
    words = _LOADERS_LOOK_FOR.sub("x", "_".join(re.findall("[a-z0-9]+", plain)))[:32].rstrip("_")
    return "_".join(filter(None, ("Town00", words, xxhash.xxh32_hexdigest(town.encode()))))


def _name(town: str, repetition: int, digest: str) -> str:
    return f"{folder_town(town)}_Rep{repetition}_{digest}"


def entry(route: Route, split: Split, repetition: int = 0) -> Planned:
    """Names a route by its content, so neither its file nor its place in it matters."""
    recipe = route.generated and msgspec.structs.replace(route.generated, turn=None, misses=0)
    digest = xxhash.xxh3_64_hexdigest(_canonical.encode(msgspec.structs.replace(route, source="", generated=recipe)))
    return Planned(_name(route.town, repetition, digest), route.town, split, Raw(_canonical.encode(route)))


def new_entries(plan: Plan, routes: Iterable[tuple[Route, Split]], repetitions: int) -> Iterator[Planned]:
    """The routes that the plan lacks. A planned route keeps its split. A new one in both splits is for validation."""
    found: dict[str, Planned] = {}
    for route, split in routes:
        first = entry(route, split)
        if first.id not in found or split == "validation":
            found[first.id] = first
    planned = [known for known in plan.routes if known.id in found]
    splits, taken = {known.id: known.split for known in planned}, {(known.id, known.repetition) for known in planned}
    for key, first in found.items():
        for repetition in range(repetitions):
            if (key, repetition) not in taken:
                yield Planned(
                    _name(first.town, repetition, key), first.town, splits.get(key, first.split), first.encoded
                )


def town_on_server(town: str, towns: Collection[str]) -> str | None:
    """The server's name for a town: UE5 releases ship some only as their layered `_Opt` twin."""
    spellings = (town, unicodedata.normalize("NFC", town), unicodedata.normalize("NFD", town), f"{town}_Opt")
    return next((name for name in spellings if name in towns), None)


def load(layout: Layout) -> Plan:
    """An empty plan if there is none, or if it is damaged: `run` then makes it again from config.toml."""
    return files.read_versioned(layout.plan, Plan, FORMAT) or Plan()


def is_whole(planned: Planned) -> bool:
    """Whether an entry still fits the hash in its name."""
    try:
        again = entry(planned.route, planned.split, planned.repetition)
    except (ValueError, msgspec.DecodeError):
        return False
    return (again.id, again.town) == (planned.id, planned.town) and "/" not in planned.name


def recover(layout: Layout) -> list[Planned]:
    """Rebuilds the entries of a lost plan from the records of the published routes."""
    folders = (Path(found.path) for found in layout.published())
    records = ((folder, read_record(folder)) for folder in folders if folder.parts[-4] in (STANDIN_RUN, REAL_RUN))
    return [
        msgspec.structs.replace(
            entry(record.route, "validation" if folder.parts[-3] == "routes_validation" else "training"),
            name=folder.name,
        )
        for folder, record in records
        if record and not record.drive.recovery
    ]


def save(layout: Layout, plan: Plan) -> None:
    files.replace_with_copy(
        layout.plan, msgspec.json.encode(msgspec.structs.replace(plan, format=max(plan.format, FORMAT)))
    )
