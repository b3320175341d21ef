"""Cuts a large town down to the roads near a route, so that a drive does not begin with a minute of loading."""

import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import numpy as np
import xxhash

from benchmarks.leaderboard_routes import Route, outline
from simulator.habits import LARGE_MAPS
from simulator.opendrive import top_level
from simulator.towns import files_in, read_opendrive

REACH_M = 230.0
"""No scenario and no background traffic has a source or a sink farther from the route."""
STEP_M = 20.0
ON_ROUTE_SHARE = 0.25
"""Of the reach. A road that comes so near may be one of the route's own."""


class Part(msgspec.Struct, array_like=True):
    """A child of the OpenDRIVE's root."""

    tag: str
    id: str
    xml: msgspec.Raw
    junction: str = "-1"
    needs: list[str] = []
    """Of a junction, the roads that it joins. Of a road or a controller, the signals that it refers to."""
    signals: list[str] = []
    places: list[tuple[float, float]] = []
    links: list[tuple[str, str]] = []
    """The kind and the id of what lies at each end of a road."""


def write_whole(path: Path, content: bytes) -> None:
    """Several runs share the cache, and any may be killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.write_bytes(content)
    partial.replace(path)


def _places(road: ElementTree.Element) -> list[tuple[float, float]]:
    """Along the tangent of each piece, which is near enough for a margin of hundreds of metres. In CARLA's frame."""
    places = []
    for piece in road.iterfind("planView/geometry"):
        x, y, heading, length_m = (float(piece.attrib[name]) for name in ("x", "y", "hdg", "length"))
        along = complex(x, y) + np.exp(1j * heading) * np.append(np.arange(0, length_m, STEP_M), length_m)
        places += zip(along.real.tolist(), (-along.imag).tolist(), strict=True)
    return places


def _part(element: ElementTree.Element) -> Part:
    xml = msgspec.Raw(msgspec.msgpack.encode(ElementTree.tostring(element, encoding="unicode")))
    part = Part(element.tag, element.get("id", ""), xml, element.get("junction", "-1"))
    if element.tag == "road":
        part.needs = [each.attrib["id"] for each in element.iterfind("signals/signalReference")]
        part.signals = [each.attrib["id"] for each in element.iterfind("signals/signal")]
        part.places = _places(element)
        part.links = [(link.attrib["elementType"], link.attrib["elementId"]) for link in element.iterfind("link/*")]
    elif element.tag == "controller":
        part.needs = [each.attrib["signalId"] for each in element.iterfind("control")]
    return part


def split(opendrive: str) -> list[Part]:
    parts, joined = [], {}
    for element in top_level(opendrive):
        parts.append(_part(element))
        if element.tag == "road" and parts[-1].junction != "-1":
            links = [other for kind, other in parts[-1].links if kind == "road"]
            joined.setdefault(parts[-1].junction, []).extend([parts[-1].id, *links])
    for part in parts:
        if part.tag == "junction":
            part.needs = joined.get(part.id, [])
    return parts


def _kept_roads(parts: list[Part], around: list[complex], reach_m: float) -> set[str]:
    roads = {part.id: part for part in parts if part.tag == "road"}
    junctions = {part.id: part.needs for part in parts if part.tag == "junction"}
    owners = {signal: road.id for road in roads.values() for signal in road.signals}
    places = np.array([place for road in roads.values() for place in road.places]) @ [1, 1j]
    ids = np.repeat(list(roads), [len(road.places) for road in roads.values()])
    away_m = np.full(len(places), np.inf)
    for centre in {complex(round(at.real / 10), round(at.imag / 10)) * 10 for at in around}:
        away_m = np.minimum(away_m, np.abs(places - centre))
    kept, waiting = set(), set(ids[away_m < reach_m].tolist())
    # CARLA's route planner loses a lane that leads nowhere, however far from the route that end is.
    for road_id in set(ids[away_m < reach_m * ON_ROUTE_SHARE].tolist()):
        for kind, other in roads[road_id].links:
            waiting.update(junctions[other] if kind == "junction" else [other])
    while waiting:
        road = roads[waiting.pop()]
        kept.add(road.id)
        needed = {*junctions.get(road.junction, ()), *(owners[signal] for signal in road.needs if signal in owners)}
        waiting |= needed - kept
    return kept


def cut(parts: list[Part], around: list[complex], reach_m: float = REACH_M) -> str:
    """The roads within reach of these places, with whole junctions, the roads into them, and their signals."""
    roads = _kept_roads(parts, around, reach_m)
    kept = [part for part in parts if part.tag == "road" and part.id in roads]
    signals = {signal for road in kept for signal in road.signals}
    ids = {
        "road": roads,
        "junction": {road.junction for road in kept},
        "controller": {part.id for part in parts if part.tag == "controller" and signals.intersection(part.needs)},
    }
    root = ElementTree.Element("OpenDRIVE")
    for part in parts:
        if part.tag not in ids or part.id in ids[part.tag]:
            root.append(ElementTree.fromstring(msgspec.msgpack.decode(part.xml)))
    for links in root.iterfind("road/link"):
        links[:] = [link for link in links if link.attrib["elementId"] in ids[link.attrib["elementType"]]]
    for controller in root.iterfind("controller"):
        controller[:] = [control for control in controller if control.get("signalId") in signals]
    for junction in root.iterfind("junction"):
        junction[:] = [each for each in junction if each.tag != "controller" or each.get("id") in ids["controller"]]
    return ElementTree.tostring(root, encoding="unicode")


@lru_cache
def _digest(file: Path) -> str:
    """Of a town and of the code that cuts it."""
    return xxhash.xxh3_64_hexdigest(file.read_bytes() + Path(__file__).read_bytes())


@lru_cache(len(LARGE_MAPS))
def _parts(file: Path, cached: Path) -> list[Part]:
    if not cached.exists():
        write_whole(cached, msgspec.msgpack.encode(split(read_opendrive(file))))
    return msgspec.msgpack.decode(cached.read_bytes(), type=list[Part])


@dataclass(frozen=True)
class Towns:
    maps: Path
    cache: Path

    def folder_for(self, route: Route) -> Path:
        """A folder in the cache that holds the route's town, for the stand-in's `--maps`."""
        file = files_in(self.maps)[route.town]
        whole = self.cache / f"{route.town}-{_digest(file)}"
        is_large = route.town in LARGE_MAPS
        town = (whole / route.name if is_large else whole) / f"{route.town}.xodr"
        if not town.exists():
            text = cut(_parts(file, whole / "parts"), outline(route, STEP_M)) if is_large else read_opendrive(file)
            write_whole(town, text.encode())
        return town.parent
