"""A town's lanes as arrays, sampled when first needed. The `carla` wheel evaluates the OpenDRIVE geometry."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import carla
import numpy as np
import shapely

from simulator import opendrive as xodr
from simulator.errors import RefusedError
from simulator.geometry import Array
from simulator.ground import Ground
from simulator.regions import REGION_M, Region
from simulator.wire import Label, Record

STEP_M, JUNCTION_STEP_M = 3.0, 1.5
PAVED = (
    "driving",
    "shoulder",
    "median",
    "parking",
    "bidirectional",
    "biking",
    "stop",
    "entry",
    "exit",
    "onramp",
    "offramp",
)
SPAWN_GAP_M, SPAWN_HEIGHT_M = 18.0, 0.3
MAX_ACROSS_KM = 100
"""From one side of a map to the other."""
MAX_ROAD_WIDTH_M = 1000
MIN_SECTION_M = 0.02
OUTLINE_STRIDE, OUTLINE_SLACK_M = 5, 8.0
"""Where a section lies is known from every fifth sample of its outermost lanes, to within the slack."""


@dataclass(frozen=True, eq=False)
class Lane:
    """One lane of one section, sampled in its direction of travel. Points and directions are complex numbers."""

    id: int
    kind: str
    centre: Array
    forward: Array
    z: Array
    width: Array
    first: carla.Waypoint
    middle: carla.Waypoint
    outward: int
    """The side that is away from the middle of the road: the right (1), or in left-hand traffic the left (-1)."""

    def edge(self, side: int, beyond: Array | float = 0.0) -> Array:
        """Points `beyond` metres outside the right (1) or the left (-1) edge."""
        return np.asarray(self.centre + self.forward * 1j * side * (self.width / 2 + beyond))

    @cached_property
    def along(self) -> Array:
        return np.append(0.0, np.abs(np.diff(self.centre)).cumsum())

    @cached_property
    def curvature(self) -> Array:
        """1/m from each sample to the next; positive to the right."""
        turn = np.angle(self.forward[1:] / self.forward[:-1]) / np.maximum(np.diff(self.along), 1e-3)
        return np.append(turn, turn[-1])

    @cached_property
    def gradient(self) -> Array:
        """The rise per metre, as a complex number that points uphill."""
        slope = np.diff(self.z) / np.maximum(np.diff(self.along), 0.05)
        return np.asarray(np.append(slope, slope[-1]) * self.forward)


class Section:
    """Lanes that run side by side, with the same number of samples. `number` is its place in the file."""

    def __init__(self, number: int, town: carla.Map, outline: xodr.LaneSection) -> None:
        self.number, self.road, self.in_junction = number, outline.road, outline.in_junction
        self._town, self._outline = town, outline
        self._kinds = {
            lane: kind for lane, kind in sorted(outline.kinds.items()) if lane and kind in (*PAVED, "sidewalk")
        }

    @cached_property
    def driving(self) -> list[Lane]:
        return self._sampled([lane for lane, kind in self._kinds.items() if kind == "driving"])

    @cached_property
    def lanes(self) -> list[Lane]:
        """In rising order of id."""
        others = self._sampled([lane for lane, kind in self._kinds.items() if kind != "driving"])
        return sorted(self.driving + others, key=lambda lane: lane.id)

    def bounds(self) -> list[tuple[float, float, float, float]]:
        """Rectangles that together cover it, each as the least x and y and the greatest."""
        stations, ids = self._stations(), list(self._kinds)
        stations = [*stations[:-1:OUTLINE_STRIDE], stations[-1]]
        sides = [side for lane in {*ids[:1], *ids[-1:]} if (side := self._waypoints(lane, stations))]
        if not sides:
            return []
        places = [[waypoint.transform.location for waypoint in side] for side in sides]
        slack_m = OUTLINE_SLACK_M + max(abs(waypoint.lane_width) for side in sides for waypoint in side) / 2
        found = []
        for start in range(len(stations) - 1):
            corners = [(at.x, at.y) for side in places for at in side[start : start + 2] if math.isfinite(at.x)]
            if corners:
                x, y = zip(*corners, strict=True)
                reach_m = slack_m if len(corners) == 2 * len(sides) else slack_m + OUTLINE_STRIDE * STEP_M
                found.append((min(x) - reach_m, min(y) - reach_m, max(x) + reach_m, max(y) + reach_m))
        return found

    def _stations(self) -> list[float]:
        start, length_m = self._outline.start_m, self._outline.end_m - self._outline.start_m
        steps = math.ceil(length_m / (JUNCTION_STEP_M if self.in_junction else STEP_M))
        return [start + 0.002 + (length_m - 0.004) * step / steps for step in range(steps + 1)]

    def _waypoints(self, lane: int, stations: list[float]) -> list[carla.Waypoint]:
        """Empty if the client cannot follow the lane all the way."""
        waypoints = [self._town.get_waypoint_xodr(self.road, lane, s) for s in stations]
        return [] if None in waypoints else waypoints

    def _sampled(self, ids: list[int]) -> list[Lane]:
        stations = self._stations()
        lanes = (self._lane(lane, waypoints) for lane in ids if (waypoints := self._waypoints(lane, stations)))
        return [lane for lane in lanes if lane is not None]

    def _lane(self, lane: int, waypoints: list[carla.Waypoint]) -> Lane | None:
        """CARLA gives NaN along a spiral whose curvature does not change. The samples there are left out."""
        # Clients before 0.9.16 take every road for one with right-hand traffic, and so do their servers.
        outward = 1 if getattr(waypoints[0], "is_rht", True) else -1
        if lane * outward > 0:
            waypoints.reverse()
        rows = []
        for waypoint in waypoints:
            transform = waypoint.transform
            at = transform.location
            rows.append((at.x, at.y, at.z, transform.rotation.yaw, waypoint.lane_width))
        samples = np.array(rows)
        x, y, z, yaw, width = samples[np.isfinite(samples).all(axis=1)].T
        if len(x) < 2:
            return None
        forward, middle = np.exp(1j * np.radians(yaw)), waypoints[len(waypoints) // 2]
        return Lane(lane, self._kinds[lane], x + 1j * y, forward, z.copy(), width.copy(), waypoints[0], middle, outward)


class Roads:
    """Raises `RefusedError` for text that is not a usable OpenDRIVE map."""

    def __init__(self, name: str, opendrive: str) -> None:
        self.map, outline = xodr.parse(name, opendrive)
        self.light_cycles = outline.light_cycles
        """For each junction, the ids of the signals that have green together, in turn."""
        self.sections = [
            Section(number, self.map, section)
            for number, section in enumerate(outline.sections)
            if section.end_m - section.start_m >= MIN_SECTION_M
        ]
        try:
            covers = [section.bounds() for section in self.sections]
        except (RuntimeError, IndexError) as error:
            raise RefusedError(f"{name} is not valid OpenDRIVE: {error}") from error
        bounds = np.array([box for cover in covers for box in cover] or [(0.0, 0.0, 0.0, 0.0)])
        self.low, self.high = complex(*bounds[:, :2].min(axis=0)), complex(*bounds[:, 2:].max(axis=0))
        """The corners of a rectangle around all lanes."""
        if not np.ptp(bounds.reshape(-1, 2), axis=0).max() <= MAX_ACROSS_KM * 1000:
            raise RefusedError(f"the roads of {name} lie more than {MAX_ACROSS_KM} km apart; check their <geometry>")
        for section, cover in zip(self.sections, covers, strict=True):
            if any(max(right - left, bottom - top) > MAX_ROAD_WIDTH_M for left, top, right, bottom in cover):
                raise RefusedError(
                    f"road {section.road} of {name} is over {MAX_ROAD_WIDTH_M} m wide, or leaps that far; check its "
                    "<width> and <geometry>"
                )
        self._owners = np.repeat(np.arange(len(covers)), [len(cover) for cover in covers])
        self._tree = shapely.STRtree(shapely.box(*bounds[: len(self._owners)].T))
        self.ground = Ground(self, outline.lowest_z, outline.highest_z)

    def near(self, at: complex, reach_m: float) -> list[Section]:
        """The sections that reach into the square of this half size, and perhaps more, in the order of the file."""
        square = shapely.box(at.real - reach_m, at.imag - reach_m, at.real + reach_m, at.imag + reach_m)
        return [self.sections[index] for index in np.unique(self._owners[self._tree.query(square)]).tolist()]

    def regions(self, reach_m: float) -> frozenset[Region]:
        """Those that come within `reach_m` of a lane, and perhaps more."""
        bounds = (shapely.bounds(self._tree.geometries) + np.array([-1, -1, 1, 1]) * reach_m) // REGION_M
        return frozenset(
            region
            for left, top, right, bottom in np.unique(bounds.astype(int), axis=0).tolist()
            for region in itertools.product(range(left, right + 1), range(top, bottom + 1))
        )

    @cached_property
    def driving(self) -> list[Lane]:
        """Of the whole town."""
        return [lane for section in self.sections for lane in section.driving]

    def label_at(self, point: list[float]) -> Label:
        """What the ground is at a point."""
        at = carla.Location(*point)
        waypoint = self.map.get_waypoint(at, project_to_road=False, lane_type=carla.LaneType.Any)
        if waypoint is None:
            return Label.TERRAIN
        return Label.SIDEWALK if waypoint.lane_type == carla.LaneType.Sidewalk else Label.ROAD

    @cached_property
    def spawn_points(self) -> list[Record]:
        """Transforms on the lanes between junctions, above the ground as CARLA's are."""
        points = []
        for lane in (lane for section in self.sections if not section.in_junction for lane in section.driving):
            for i in lane.along.searchsorted(np.arange(6, lane.along[-1] - 10, SPAWN_GAP_M)):
                if lane.width[i] > 2.5:
                    at = [lane.centre[i].real, lane.centre[i].imag, lane.z[i] + SPAWN_HEIGHT_M]
                    points.append([[float(value) for value in at], [0.0, float(np.angle(lane.forward[i], True)), 0.0]])
        return points
