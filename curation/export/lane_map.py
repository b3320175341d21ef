"""A town's lanes as lines, in right-handed world axes, and the surfaces that both map formats make of them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import shapely
from msgspec import Struct
from numpy.typing import ArrayLike

from routestore.frames.projection import Floats

LaneKind = Literal["driving", "parking", "shoulder", "sidewalk"]

_OVERLAP_M = 0.05  # neighbouring surfaces overlap by this much, so that their union has no cracks
_JUNCTION_GAP_M = 0.5
_MAX_FILLED_M2 = 100.0  # a smaller hole between a junction's lanes is road, and a larger one an island
_STOP_LINE_M = 0.5
_MIN_AREA_M2 = 0.01


def pack(line: ArrayLike) -> bytes:
    """Rows of x, y and z. A large map has millions."""
    return np.asarray(line, "<f4").tobytes()


def unpack(line: bytes) -> Floats:
    return np.frombuffer(line, "<f4").reshape(-1, 3).astype(np.float64)


class MapLane(Struct, array_like=True, gc=False):
    """One lane of one section of a road. Lanes refer to each other by their place in `LaneMap.lanes`."""

    kind: LaneKind
    section: int
    direction: int  # 1 or -1; lanes of a section that have the same one form a group
    junction: int | None
    left: bytes  # its edges have the same number of points, in the direction of travel
    right: bytes
    left_lane: int | None = None  # driving lanes of the same direction only
    right_lane: int | None = None
    successors: list[int] = []
    predecessors: list[int] = []
    control: str = ""  # "light" or "stop", at its end
    speed_limit_mps: float | None = None

    @property
    def centre(self) -> Floats:
        return (unpack(self.left) + unpack(self.right)) / 2

    @property
    def outline(self) -> Floats:
        return outline_of(unpack(self.left), unpack(self.right))

    @property
    def stop_outline(self) -> Floats:
        left, right = unpack(self.left)[-1], unpack(self.right)[-1]
        step = np.diff(self.centre[-2:], axis=0)[0]
        back = step * (_STOP_LINE_M / max(float(np.linalg.norm(step)), 1e-6))
        return outline_of(np.array([left - back, left]), np.array([right - back, right]))


class Marking(Struct, array_like=True, gc=False):
    """An edge of a driving lane outside junctions."""

    lane: int
    line: bytes
    pattern: str  # CARLA's name: Solid, Broken, SolidSolid, NONE and so on
    colour: str
    divides: Literal["lanes", "directions", ""]


class LaneMap(Struct, dict=True):
    lanes: list[MapLane]
    markings: list[Marking]
    crosswalks: list[bytes]
    lights: bytes  # where each stands

    @cached_property
    def bounds(self) -> Floats:
        """The lowest x and y, and the highest."""
        points = unpack(b"".join(lane.left + lane.right for lane in self.lanes))[:, :2]
        return np.array([points.min(axis=0), points.max(axis=0)])

    @cached_property
    def driving(self) -> list[int]:
        return [number for number, lane in enumerate(self.lanes) if lane.kind == "driving"]

    @cached_property
    def _centres(self) -> Any:
        return shapely.STRtree([shapely.LineString(self.lanes[number].centre) for number in self.driving])

    @cached_property
    def groups(self) -> list[list[int]]:
        """The driving lanes of each section and direction, from left to right."""
        members = defaultdict(list)
        for number in self.driving:
            members[self.lanes[number].section, self.lanes[number].direction].append(number)
        return list(members.values())

    def share_near_lanes(self, points: Floats, reach_m: float) -> float:
        near = self._centres.query(shapely.points(points[:, :2]), "dwithin", reach_m)[0]
        return len(set(near.tolist())) / len(points)

    def lanes_after(self, x: float, y: float, yaw: float) -> list[int]:
        """The junction's lanes that a stop line at this pose holds traffic back from, or else its own lane."""
        here, heading = shapely.Point(x, y), np.array([np.cos(yaw), np.sin(yaw)])
        fitting = []
        for found in self._centres.query(here, "dwithin", 1.5).tolist():
            line, lane = self._centres.geometries[found], self.lanes[self.driving[found]]
            at = line.project(here)
            ends = shapely.get_coordinates([line.interpolate(max(at - 0.5, 0)), line.interpolate(at + 0.5)])
            step = ends[1] - ends[0]
            if step @ heading > 0.7 * np.linalg.norm(step):
                fitting.append((lane.junction is not None, line.distance(here), self.driving[found]))
        return self.held_back_by(min(fitting)[2]) if fitting else []

    def held_back_by(self, number: int) -> list[int]:
        """The lanes that a signal at the end of this one governs."""
        ahead = [each for each in self.lanes[number].successors if self.lanes[each].junction is not None]
        return ahead if ahead and self.lanes[number].junction is None else [number]

    def road_surfaces(self, numbers: Iterable[int]) -> Iterator[tuple[list[int], Any]]:
        """The lanes and a polygon of each piece of road, from kerb to kerb: a junction, or a section outside them."""
        members = defaultdict(list)
        for number in numbers:
            lane = self.lanes[number]
            if lane.kind != "sidewalk":
                members[(False, lane.section) if lane.junction is None else (True, lane.junction)].append(number)
        for (is_junction, _), lanes in members.items():
            grow_m = _JUNCTION_GAP_M if is_junction else _OVERLAP_M
            parts = [part for number in lanes if (part := polygon(self.lanes[number].outline))]
            surface = shapely.union_all(shapely.buffer(parts, grow_m, join_style="mitre", mitre_limit=2))
            if is_junction:
                surface = surface.buffer(_OVERLAP_M - grow_m, join_style="mitre")
            for part in shapely.get_parts(surface.simplify(0.01)):
                if part.geom_type == "Polygon" and part.area > _MIN_AREA_M2:
                    yield lanes, without_small_holes(part)


def without_small_holes(surface: Any) -> Any:
    holes = [hole for hole in surface.interiors if shapely.Polygon(hole).area > _MAX_FILLED_M2]
    return shapely.Polygon(surface.exterior, holes)


def outline_of(left: Floats, right: Floats) -> Floats:
    return np.concatenate([left, right[::-1], left[:1]])


def polygon(outline: Floats) -> Any:
    """A valid polygon seen from above, or None if it has no area. The inner edge of a tight turn can cross itself."""
    shape = shapely.Polygon(outline[:, :2])
    if not shape.is_valid:
        shape = max(shapely.get_parts(shape.buffer(0)), key=shapely.area, default=None)
    return shape if shape is not None and shape.area > _MIN_AREA_M2 else None


@lru_cache(2)
def load(path: Path) -> LaneMap:
    return msgspec.msgpack.decode(path.read_bytes(), type=LaneMap)
