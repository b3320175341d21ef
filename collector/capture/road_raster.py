"""The roads from above, as class numbers. Tiles are drawn when the ego nears them, so a map's size does not matter."""

import cmath
import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache

import carla
import cv2
import numpy as np
from numpy.typing import NDArray

from collector.geometry import Points
from collector.navigation.roads import has_place
from routestore.frames.decoding import Pixels

ROAD = 1
SIDEWALK = 2
MARKING = 3
BROKEN_MARKING = 4
PIXELS_PER_M = 4
FRACTION_BITS = 4  # of the pixel coordinates given to OpenCV

_TILE_M = 32
_PROBE_M = 4
_PIECE_M = 16
_SURFACES = {carla.LaneType.Driving: ROAD, carla.LaneType.Sidewalk: SIDEWALK}
_JUNCTION_ID = re.compile(r"""<junction\s(?:[^<]*?\s)?id\s*=\s*["'](\d+)["']""")

Shape = tuple[int, Points]  # a class, and an outline or a line in world metres


def fixed_point(pixels: Points) -> NDArray[np.int32]:
    return np.array(np.rint(pixels.view(np.float64).reshape(-1, 2) * 2**FRACTION_BITS), np.int32)


def edges(transform: carla.Transform, width_m: float) -> tuple[complex, complex]:
    """The left and the right end of a line across `transform`."""
    centre = complex(transform.location.x, transform.location.y)
    right = cmath.rect(width_m / 2, math.radians(transform.rotation.yaw + 90))
    return centre - right, centre + right


def _marking(marking: carla.LaneMarking | None) -> int:
    white = marking is not None and marking.color == carla.LaneMarkingColor.White
    return BROKEN_MARKING if white and marking and "Broken" in str(marking.type) else MARKING


def _lane_shapes(lane: list[carla.Waypoint]) -> Iterator[Shape]:
    """As in carla_garage's maps, both edges of a driving lane outside junctions count as markings."""
    left, right = np.array([edges(point.transform, point.lane_width) for point in lane]).T
    surface = _SURFACES[lane[0].lane_type]
    yield surface, np.concatenate([left, right[::-1]])
    if surface == ROAD and not lane[0].is_junction:
        middle = lane[len(lane) // 2]
        yield _marking(middle.left_lane_marking), left
        yield _marking(middle.right_lane_marking), right


class RoadRaster:
    def __init__(self, town: carla.Map) -> None:
        self._town = town
        self._tile = lru_cache(128)(self._draw_tile)
        self._piece = lru_cache(4096)(self._trace_piece)
        self._junction_pieces = lru_cache(256)(self._list_junction)
        self._junctions: dict[int, carla.Waypoint] = {}
        self._height_m = 0.0

    def around(self, centre: carla.Location, reach_m: float) -> tuple[Pixels, complex]:
        """A picture in world axes that covers `reach_m` each way, and the world position of its first pixel."""
        self._height_m = centre.z
        columns, rows = (
            range(math.floor((middle - reach_m) / _TILE_M), math.floor((middle + reach_m) / _TILE_M) + 1)
            for middle in (centre.x, centre.y)
        )
        picture = np.vstack([np.hstack([self._tile(column, row) for column in columns]) for row in rows])
        return picture, complex(columns[0], rows[0]) * _TILE_M

    def _draw_tile(self, column: int, row: int) -> Pixels:
        corner = complex(column, row) * _TILE_M
        shapes = [shape for piece in self._pieces_near(corner) for shape in self._piece(*piece)]
        tile = np.zeros((_TILE_M * PIXELS_PER_M,) * 2, np.uint8)
        for kind, points in sorted(shapes, key=lambda shape: shape[0]):
            outline = [fixed_point((points - corner) * PIXELS_PER_M)]
            if kind in (ROAD, SIDEWALK):
                cv2.fillPoly(tile, outline, (kind,), shift=FRACTION_BITS)
            else:
                cv2.polylines(tile, outline, False, (kind,), 2, shift=FRACTION_BITS)
        return tile

    def _pieces_near(self, corner: complex) -> set[tuple[int, int]]:
        """Probes find the nearest lane only, so what adjoins or overlaps that lane is added."""
        pieces: set[tuple[int, int]] = set()
        for x, y in itertools.product(range(0, _TILE_M + 1, _PROBE_M), repeat=2):
            place = carla.Location(corner.real + x, corner.imag + y, self._height_m)
            nearest = self._town.get_waypoint(place, lane_type=carla.LaneType.Any)
            if nearest is None or nearest.transform.location.distance_2d(place) > 2 * _PROBE_M:
                continue
            pieces.update((nearest.road_id, int(max(0, nearest.s + step) // _PIECE_M)) for step in (-8, 0, 8))
            if nearest.is_junction and nearest.junction_id in self._junction_ids:
                self._junctions.setdefault(nearest.junction_id, nearest)
                pieces |= self._junction_pieces(nearest.junction_id)
        return pieces

    @cached_property
    def _junction_ids(self) -> set[int]:
        """Of the <junction> elements. A road can name one that is not there, and `get_junction` then segfaults."""
        return {int(number) for number in _JUNCTION_ID.findall(self._town.to_opendrive())}

    def _list_junction(self, junction_id: int) -> set[tuple[int, int]]:
        pieces: set[tuple[int, int]] = set()
        for entry, end in self._junctions[junction_id].get_junction().get_waypoints(carla.LaneType.Any):
            pieces.update((entry.road_id, index) for index in range(int(max(entry.s, end.s) // _PIECE_M) + 1))
            # A road between two junctions can be shorter than the gap between probes.
            pieces.update((near.road_id, int(near.s // _PIECE_M)) for near in (*entry.previous(0.1), *end.next(0.1)))
        return pieces

    def _lanes(self, road: int, s: float) -> list[carla.Waypoint]:
        """Empty beyond the end of the road."""
        lanes = []
        for side in (-1, 1):
            for lane_id in itertools.count(side, side):
                if (waypoint := self._town.get_waypoint_xodr(road, lane_id, s)) is None:
                    break
                lanes.append(waypoint)
        return lanes

    def _cross_sections(self, road: int, start_m: float) -> Iterator[list[carla.Waypoint]]:
        s, step = start_m, 1.0
        if first := self._lanes(road, s):
            yield first
            while s < start_m + _PIECE_M and step > 0.05:
                if lanes := self._lanes(road, s + step):
                    s += step
                    yield lanes
                else:
                    step /= 2  # closes in on the end of the road

    def _trace_piece(self, road: int, index: int) -> list[Shape]:
        lanes = defaultdict(list)
        for section in self._cross_sections(road, index * _PIECE_M):
            for waypoint in section:
                if waypoint.lane_type in _SURFACES and has_place(waypoint):
                    lanes[waypoint.lane_id, waypoint.lane_type].append(waypoint)
        return [shape for lane in lanes.values() for shape in _lane_shapes(lane)]
