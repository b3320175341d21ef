"""The plan: every route that this dataset is to hold. It only grows, and outlives the files it was read from."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec
import xxhash
from msgspec import Raw, Struct

from routestore import files
from routestore.errors import InputError
from routestore.layout import REAL_RUN, STANDIN_RUN, Layout
from routestore.records import read_record
from routestore.routes import Route, Split

FORMAT = 1
TOWN_NAME = re.compile(r"(?!.*rgb)Town\d+\w*", re.ASCII)
_canonical = msgspec.json.Encoder(order="sorted")


class Planned(Struct, array_like=True, gc=False):
    name: str
    town: str
    split: Split
    encoded: Raw  # decoded only when driven, which keeps resuming a large plan quick

    @property
    def route(self) -> Route:
        return msgspec.json.decode(self.encoded, type=Route)


class Plan(Struct):
    format: int = FORMAT
    sources: dict[str, int] = {}  # each file or folder already read, to the repetitions it was read with
    generated: int = 0
    ordered: dict[str, int] = {}  # each order's key, to the routes made for it
    routes: list[Planned] = []


def entry(route: Route, split: Split, repetition: int = 0) -> Planned:
    """Names a route by its content, so neither its file nor its place in it matters."""
    if not TOWN_NAME.fullmatch(route.town):
        raise InputError(
            f"{route.source}: the loaders cannot read a route in {route.town[:60]!r}. "
            "Use a town whose name is Town, then digits, then any letters or digits."
        )
    digest = xxhash.xxh3_64_hexdigest(_canonical.encode(msgspec.structs.replace(route, source="")))
    return Planned(f"{route.town}_Rep{repetition}_{digest}", route.town, split, Raw(_canonical.encode(route)))


def read_source(source: Path, repetitions: int) -> Iterator[Planned]:
    """The routes of an XML file or a folder of them. Those with `validation` in their path are held out."""
    from routestore import route_xml  # an XML parser is no part of resuming

    paths = [source]
    if source.is_dir():
        found = (path for path in source.rglob("*") if path.suffix.lower() == ".xml")
        paths = sorted(path for path in found if not any(p.startswith(".") for p in path.relative_to(source).parts))
        if not paths:
            raise InputError(f"{source} holds no .xml file. Name a route file, or a folder of them.")
    for path in paths:
        split: Split = "validation" if "validation" in str(path.relative_to(source.parent)).lower() else "training"
        for route in route_xml.read(path):
            yield from (entry(route, split, repetition) for repetition in range(repetitions))


def town_on_server(town: str, towns: Collection[str]) -> str | None:
    """The server's name for a town: UE5 releases ship some only as their layered `_Opt` twin."""
    return next((name for name in (town, f"{town}_Opt") if name in towns), None)


def load(layout: Layout) -> Plan:
    """An empty plan if there is none, or if it is damaged: `run` then makes it again from config.toml."""
    return files.read_versioned(layout.plan, Plan, FORMAT) or Plan()


def recover(layout: Layout) -> list[Planned]:
    """What a lost plan held, as far as the records of the published routes show."""
    folders = (Path(found.path) for found in layout.published())
    records = ((folder, read_record(folder)) for folder in folders if folder.parts[-4] in (STANDIN_RUN, REAL_RUN))
    return [
        msgspec.structs.replace(
            entry(record.route, "validation" if folder.parts[-3] == "routes_validation" else "training"),
            name=folder.name,
        )
        for folder, record in records
        if record
    ]


def save(layout: Layout, plan: Plan) -> None:
    files.replace(layout.plan, msgspec.json.encode(plan))
