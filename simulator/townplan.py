"""The plan of the built-in town. `python -m simulator.townplan` rewrites its OpenDRIVE file from it.

Coordinates are OpenDRIVE's: metres, right-handed. A ring road with four bends surrounds a four-lane avenue and two
cross streets. Every junction is square, with its arms along the axes.
"""

import cmath
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from simulator.towns import BUILT_IN, town_files

LANE_M, SHOULDER_M, SIDEWALK_M, KERB_RADIUS_M = 3.5, 0.3, 3.0, 5.0


@dataclass(frozen=True)
class Street:
    start: str
    end: str
    via: tuple[complex, ...] = ()
    radius_m: float = 30.0
    lanes: int = 1
    limit_kmh: int = 30


JUNCTIONS = {
    "west": 110j, "market": 120 + 110j, "station": 250 + 110j, "east": 380 + 110j,
    "mill": 120 + 0j, "harbour": 250 + 0j, "school": 120 + 230j, "park": 250 + 230j,
}  # fmt: skip
STREETS = (
    Street("west", "market", lanes=2, limit_kmh=50),
    Street("market", "station", lanes=2, limit_kmh=50),
    Street("station", "east", lanes=2, limit_kmh=50),
    Street("west", "mill", (0j,), 35, limit_kmh=40),
    Street("mill", "harbour", (150 + 0j, 185 - 18j, 220 + 0j), 40, limit_kmh=40),
    Street("harbour", "east", (380 + 0j,), 14, limit_kmh=40),
    Street("east", "park", (380 + 230j,), 70, limit_kmh=60),
    Street("park", "school", limit_kmh=40),
    Street("school", "west", (50 + 230j, 180j), 25, limit_kmh=40),
    Street("mill", "market"),
    Street("market", "school", (120 + 145j, 134 + 170j, 120 + 195j), 22),
    Street("harbour", "station"),
    Street("station", "park"),
)
# Arms are named by the side of the junction they lie on. Those in one string have green together.
LIGHTS = {"west": ("N", "S", "E"), "market": ("EW", "NS"), "station": ("E", "W", "NS"), "harbour": ("EW", "N")}
STOPS = {"east": "W", "mill": "N", "school": "SEW", "park": "S"}
SIDES = {1: "E", 1j: "N", -1: "W", -1j: "S"}


@dataclass(frozen=True)
class Arm:
    """Where a street meets a junction."""

    road: int
    contact: str
    outward: complex
    lanes: int

    @property
    def side(self) -> str:
        return SIDES[self.outward]

    def lane_id(self, rank: int, *, incoming: bool) -> int:
        """The lane `rank` places from the centre line."""
        return -rank if incoming == (self.contact == "end") else rank


def add(parent: Element, tag: str, **attributes: object) -> Element:
    text = {key: f"{round(v, 9) + 0:.12g}" if isinstance(v, float) else str(v) for key, v in attributes.items()}
    return SubElement(parent, tag, text)


def unit(vector: complex) -> complex:
    return vector / abs(vector)


def rounded(points: Sequence[complex], radius: float) -> Iterator[tuple[complex, float, float, float]]:
    """Start, heading, length and curvature of the lines and arcs along a polyline with rounded corners."""
    at = points[0]
    for corner, after in itertools.pairwise(points[1:]):
        before, onward = unit(corner - at), unit(after - corner)
        turn = cmath.phase(onward / before)
        cut = radius * math.tan(abs(turn) / 2)
        yield at, cmath.phase(before), abs(corner - at) - cut, 0.0
        yield corner - before * cut, cmath.phase(before), radius * abs(turn), math.copysign(1 / radius, turn)
        at = corner + onward * cut
    yield at, cmath.phase(points[-1] - at), abs(points[-1] - at), 0.0


def add_road(root: Element, number: int, junction: int, points: Sequence[complex], radius: float, kmh: int) -> Element:
    road = add(root, "road", name=f"Road {number}", id=number, junction=junction)
    add(road, "link")
    add(add(road, "type", s=0, type="town"), "speed", max=kmh, unit="km/h")
    view, s = add(road, "planView"), 0.0
    for at, heading, length, curvature in rounded(points, radius):
        if length > 1e-6:
            geometry = add(view, "geometry", s=s, x=at.real, y=at.imag, hdg=heading, length=length)
            add(geometry, "arc", curvature=curvature) if curvature else add(geometry, "line")
            s += length
    road.set("length", f"{s:.12g}")
    add(add(road, "elevationProfile"), "elevation", s=0, a=0, b=0, c=0, d=0)
    lanes = add(road, "lanes")
    add(lanes, "laneOffset", s=0, a=0, b=0, c=0, d=0)
    add(lanes, "laneSection", s=0)
    add(road, "signals")
    return road


def child(road: Element, path: str) -> Element:
    return road.findall(path)[0]


def add_lane(side: Element, number: int, kind: str, width: float, mark: str = "none") -> Element:
    lane = add(side, "lane", id=number, type=kind, level="false")
    add(lane, "link")
    if number:
        add(lane, "width", sOffset=0, a=width, b=0, c=0, d=0)
    colour, change = "white" if number else "yellow", "both" if mark == "broken" and number else "none"
    add(lane, "roadMark", sOffset=0, type=mark, material="standard", color=colour, width=0.15, laneChange=change)
    return lane


def add_verge(side: Element, first: int) -> None:
    add_lane(side, first, "shoulder", SHOULDER_M)
    add_lane(side, first + (1 if first > 0 else -1), "sidewalk", SIDEWALK_M)


def add_signal(
    road: Element, number: int, s: float, t: float, kind: str, lanes: Sequence[int], value: int = -1
) -> None:
    name = {"1000001": "Signal_3Light", "206": "Sign_Stop", "274": f"Speed_{value}"}[kind]
    signal = add(
        child(road, "signals"), "signal", name=name, id=number, s=s, t=t, zOffset=0, hOffset=0, roll=0, pitch=0,
        orientation="+" if t < 0 else "-", dynamic="yes" if kind == "1000001" else "no", country="OpenDRIVE",
        type=kind, subtype=value, value=value, unit="km/h", text="", height=1, width=0.6,
    )  # fmt: skip
    add(signal, "validity", fromLane=min(lanes), toLane=max(lanes))


class TownBuilder:
    """Builds the OpenDRIVE document."""

    def __init__(self) -> None:
        self.root = Element("OpenDRIVE")
        header = add(self.root, "header", revMajor=1, revMinor=4, name=BUILT_IN, version=1, vendor="routewarden")
        add(header, "geoReference").text = "+proj=tmerc +lat_0=0 +lon_0=0 +k=1 +x_0=0 +y_0=0 +datum=WGS84 +units=m"
        self.numbers = itertools.count(100)
        self.junction_ids = {name: next(self.numbers) for name in JUNCTIONS}
        self.arms: dict[str, list[Arm]] = {name: [] for name in JUNCTIONS}
        for number, street in enumerate(STREETS):
            path = [JUNCTIONS[street.start], *street.via, JUNCTIONS[street.end]]
            self.arms[street.start].append(Arm(number, "start", unit(path[1] - path[0]), street.lanes))
            self.arms[street.end].append(Arm(number, "end", unit(path[-2] - path[-1]), street.lanes))
        self.roads = [self.street(number, street) for number, street in enumerate(STREETS)]
        for name in JUNCTIONS:
            self.junction(name)
        self.root[:] = sorted(self.root, key=lambda e: ("header", "road", "controller", "junction").index(e.tag))

    def mouth(self, name: str, arm: Arm) -> complex:
        """The point of the arm's centre line at which the junction begins."""
        crossing = max(other.lanes for other in self.arms[name] if (other.outward / arm.outward).imag)
        return JUNCTIONS[name] + arm.outward * (crossing * LANE_M + KERB_RADIUS_M)

    def street(self, number: int, street: Street) -> Element:
        ends = (street.start, street.end)
        first, last = (self.mouth(name, arm) for name in ends for arm in self.arms[name] if arm.road == number)
        road = add_road(self.root, number, -1, [first, *street.via, last], street.radius_m, street.limit_kmh)
        for tag, name in zip(("predecessor", "successor"), ends, strict=True):
            add(child(road, "link"), tag, elementType="junction", elementId=self.junction_ids[name])
        left, centre, right = (add(child(road, "lanes/laneSection"), tag) for tag in ("left", "center", "right"))
        add_lane(centre, 0, "none", 0, "solid" if street.lanes > 1 else "broken")
        for side, sign, s in ((left, 1, float(road.attrib["length"]) - 10), (right, -1, 10.0)):
            for rank in range(1, street.lanes + 1):
                add_lane(side, sign * rank, "driving", LANE_M, "broken" if rank < street.lanes else "solid")
            add_verge(side, sign * (street.lanes + 1))
            t = sign * (street.lanes * LANE_M + 1)
            add_signal(road, next(self.numbers), s, t, "274", (sign, sign * street.lanes), street.limit_kmh)
        left[:] = left[::-1]
        return road

    def junction(self, name: str) -> None:
        junction = add(self.root, "junction", id=self.junction_ids[name], name=name)
        signals = {}
        for arm in self.arms[name]:
            if name in LIGHTS or arm.side in STOPS[name]:
                road, signals[arm.side] = self.roads[arm.road], next(self.numbers)
                s = float(road.attrib["length"]) - 0.1 if arm.contact == "end" else 0.1
                t = arm.lane_id(1, incoming=True) * (arm.lanes * LANE_M + 1)
                add_signal(road, signals[arm.side], s, t, "1000001" if name in LIGHTS else "206", (0,))
        for source, target in itertools.permutations(self.arms[name], 2):
            turn = (target.outward / -source.outward).imag
            if turn > 0:
                lane_pairs = [(1, 1)]
            elif turn < 0:
                lane_pairs = [(source.lanes, target.lanes)]
            else:
                lane_pairs = [(rank, rank) for rank in range(1, source.lanes + 1)]
            for ranks in lane_pairs:
                road = self.connect(name, junction, source, target, *ranks)
                if source.side in signals:
                    signal = signals[source.side]
                    reference = add(child(road, "signals"), "signalReference", id=signal, s=0, t=0, orientation="+")
                    add(reference, "validity", fromLane=-1, toLane=-1)
        for sequence, sides in enumerate(LIGHTS.get(name, ())):
            number = next(self.numbers)
            controller = add(self.root, "controller", name=f"{name}_{sides}", id=number, sequence=sequence)
            for side in sides:
                add(controller, "control", signalId=signals[side], type="")
            add(junction, "controller", id=number, type=0, sequence=sequence)

    def connect(self, name: str, junction: Element, source: Arm, target: Arm, leave: int, enter: int) -> Element:
        """A one-lane road through the junction, whose reference line is the lane's left edge."""
        first = self.mouth(name, source) + source.outward * 1j * (leave - 1) * LANE_M
        last = self.mouth(name, target) - target.outward * 1j * (enter - 1) * LANE_M
        points, radius = [first, last], 0.0
        if source.outward != -target.outward:
            corner = first + source.outward * ((last - first) / source.outward).real
            points, radius = [first, corner, last], min(abs(corner - first), abs(last - corner))
        number = next(self.numbers)
        road = add_road(self.root, number, self.junction_ids[name], points, radius, 30)
        centre, right = (add(child(road, "lanes/laneSection"), tag) for tag in ("center", "right"))
        add_lane(centre, 0, "none", 0)
        lane = add_lane(right, -1, "driving", LANE_M)
        lane_ids = source.lane_id(leave, incoming=True), target.lane_id(enter, incoming=False)
        for tag, arm, lane_id in zip(("predecessor", "successor"), (source, target), lane_ids, strict=True):
            add(child(road, "link"), tag, elementType="road", elementId=arm.road, contactPoint=arm.contact)
            add(child(lane, "link"), tag, id=lane_id)
        rightmost = min(
            (arm for arm in self.arms[name] if arm != source), key=lambda arm: (arm.outward / -source.outward).imag
        )
        if target == rightmost and leave == source.lanes:
            add_verge(right, -2)
        connection = add(
            junction, "connection", id=len(junction), incomingRoad=source.road, connectingRoad=number,
            contactPoint="start",
        )  # fmt: skip
        add(connection, "laneLink", **{"from": lane_ids[0], "to": -1})
        return road


def opendrive() -> str:
    root = TownBuilder().root
    indent(root, " ")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'


if __name__ == "__main__":
    town_files(None)[BUILT_IN].write_text(opendrive())
