"""Reads an OpenDRIVE map: the `carla` wheel parses it, and what the wheel does not tell is taken from the XML."""

import itertools
import re
import signal
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.etree import ElementTree

import carla
import numpy as np

from simulator.errors import RefusedError

MAX_ROADS_KM = 5000
"""Of all roads together. Town13 has about 400."""
PARSE_CPU_S = 60
"""Town13 takes 2 s. Some damaged files keep CARLA's parser busy for ever, and the process then dies of SIGVTALRM."""
_DEFAULT_NAMESPACE = re.compile(r"""\sxmlns\s*=\s*("[^"]*"|'[^']*')""")
_CHUNK = 2**16


@dataclass(frozen=True)
class LaneSection:
    road: int
    in_junction: bool
    start_m: float
    end_m: float
    kinds: dict[int, str]
    """The type of each lane, by id."""


@dataclass
class Outline:
    sections: list[LaneSection] = field(default_factory=list)
    light_cycles: list[list[list[str]]] = field(default_factory=list)
    """For each junction, the ids of the signals that have green together, in turn."""
    lowest_z: float = 0.0
    highest_z: float = 0.0


def parse(name: str, opendrive: str) -> tuple[carla.Map, Outline]:
    """Raises `RefusedError` for text that is not a usable map."""
    try:
        outline = _outline(opendrive)
        signal.setitimer(signal.ITIMER_VIRTUAL, PARSE_CPU_S)
        return carla.Map(name, opendrive), outline
    except (ElementTree.ParseError, RuntimeError, ValueError, IndexError) as error:
        raise RefusedError(f"{name} is not valid OpenDRIVE: {error}") from error
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def top_level(opendrive: str) -> Iterator[ElementTree.Element]:
    """The root's children, each dropped after use: the whole tree of a large map takes 700 MB."""
    opendrive = _DEFAULT_NAMESPACE.sub("", opendrive, count=1)  # CARLA's parser knows no namespaces
    builder = ElementTree.TreeBuilder()
    document = builder.start("document", {})
    parser = ElementTree.XMLParser(target=builder)
    for start in range(0, len(opendrive), _CHUNK):
        parser.feed(opendrive[start : start + _CHUNK])
        for root in document:
            yield from root[:-1]
            del root[:-1]
    parser.close()
    yield from document[0]


def _outline(opendrive: str) -> Outline:
    outline, total_m = Outline(), 0.0
    elevations: list[list[float]] = []
    members: dict[str | None, list[str]] = {}
    turns: list[list[str | None]] = []
    for element in top_level(opendrive):
        if element.tag == "road":
            try:
                length_m = _number(element, "length")
                total_m += abs(length_m)
                outline.sections += _sections(element, length_m)
                elevations += _elevations(element, length_m)
                _check_geometry(element)
            except ValueError as error:
                raise ValueError(f"road {element.get('id')}: {error}") from error
        elif element.tag == "controller":
            members[element.get("id")] = list(dict.fromkeys(control.get("signalId", "") for control in element))
        elif element.tag == "junction":
            turns.append([controller.get("id") for controller in element.iterfind("controller")])
    if not outline.sections:
        raise ValueError("it has no road with lanes")
    if total_m > MAX_ROADS_KM * 1000:
        raise ValueError(f"its roads are {total_m / 1000:.6g} km long, and the stand-in takes {MAX_ROADS_KM} km")
    outline.light_cycles = [[members.get(controller, []) for controller in junction] for junction in turns]
    spans_m, a, b, c, d = np.array(elevations).T
    s = np.linspace(0, spans_m, 17)
    z = a + s * (b + s * (c + s * d))
    outline.lowest_z, outline.highest_z = float(z.min()), float(z.max())
    return outline


def _number(element: ElementTree.Element, name: str, default: str = "") -> float:
    text = element.get(name, default)
    if not text or not abs(float(text)) < 1e12:
        raise ValueError(f'<{element.tag}> needs a finite number for "{name}"')
    return float(text)


def _check_geometry(road: ElementTree.Element) -> None:
    pieces = road.findall("planView/geometry")
    if not pieces:
        raise ValueError("it has no <geometry> in its <planView>")
    for piece, name in itertools.product(pieces, ("s", "x", "y", "hdg", "length")):
        _number(piece, name, "0")


def _sections(road: ElementTree.Element, length_m: float) -> Iterator[LaneSection]:
    if not road.get("id", "").strip().isdecimal():
        raise ValueError("CARLA needs a whole number for the id of a road")
    number, in_junction = int(road.attrib["id"]), road.get("junction", "-1") != "-1"
    elements = road.findall("lanes/laneSection")
    starts = [min(max(_number(element, "s"), 0), length_m) for element in elements]
    for element, start, end in zip(elements, starts, [*starts[1:], length_m], strict=False):
        kinds = {int(lane.get("id", "")): lane.get("type", "none").lower() for lane in element.iterfind("*/lane")}
        yield LaneSection(number, in_junction, start, end, kinds)


def _elevations(road: ElementTree.Element, length_m: float) -> list[list[float]]:
    """The length and the four coefficients of each piece of the road's profile."""
    rows = [[_number(piece, name, "0") for name in "sabcd"] for piece in road.iterfind("elevationProfile/elevation")]
    ends = [*(row[0] for row in rows[1:]), length_m]
    return [[max(end - row[0], 0), *row[1:]] for row, end in zip(rows, ends, strict=False)] or [[0.0] * 5]
