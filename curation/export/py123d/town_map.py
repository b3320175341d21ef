"""A town as py123d's map: a row for each object, with its layer, its features and its shape.

A lane's id is its place in the LaneMap, which is also what the traffic lights of a log name.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import shapely

from curation.export import lane_map
from curation.export.lane_map import LaneMap, Marking, unpack
from curation.export.py123d import arrow
from routestore.frames.projection import Floats

Row = tuple[int, int, bytes, bytes]  # id, layer, features, shape

_LANE, _GROUP, _INTERSECTION, _CROSSWALK, _WALKWAY, _CARPARK, _DRIVABLE, _STOP_ZONE, _EDGE, _LINE = range(10)
_OTHER_LANES = {"sidewalk": _WALKWAY, "parking": _CARPARK, "shoulder": _DRIVABLE}
_CONTROLS = {"": 0, "light": 1, "stop": 2}  # the types of stop zones and of intersections alike
_UNDEFINED_LANE, _BOUNDARY, _UNKNOWN_LINE = 0, 1, 1
_LINE_TYPES = {  # white, and yellow
    "NONE": (0, 0),
    "Solid": (11, 10),
    "Broken": (4, 5),
    "SolidSolid": (7, 6),
    "BrokenBroken": (9, 8),
    "SolidBroken": (12, 13),
    "BrokenSolid": (3, 2),
}
_EDGE_POINTS = 32  # in one piece of a kerb


def location(town: str) -> str:
    return quote(town, safe="")


def metadata(town: str) -> dict[str, Any]:
    names = {"dataset": arrow.DATASET, "location": location(town), "split": None, "log_name": None}
    return names | {"map_has_z": True, "map_is_per_log": False, "version": arrow.VERSION}


def _surface(number: int, layer: int, outline: Floats, **features: Any) -> Row:
    """A lane without area keeps its place in the network, as a thin sliver."""
    shape = lane_map.polygon(outline) or shapely.MultiPoint(outline[:, :2]).convex_hull.buffer(0.01, 1)
    return number, layer, arrow.packed(features | {"outline": outline}), shape.wkb


def _lanes(town: LaneMap, group_of: dict[int, int]) -> Iterator[Row]:
    for number, lane in enumerate(town.lanes):
        if lane.kind != "driving":
            if lane_map.polygon(lane.outline):
                yield _surface(number, _OTHER_LANES[lane.kind], lane.outline)
            continue
        yield _surface(
            number,
            _LANE,
            lane.outline,
            lane_type=_UNDEFINED_LANE,
            lane_group_id=group_of[number],
            left_boundary=unpack(lane.left),
            right_boundary=unpack(lane.right),
            centerline=lane.centre,
            left_lane_id=lane.left_lane,
            right_lane_id=lane.right_lane,
            predecessor_ids=lane.predecessors,
            successor_ids=lane.successors,
            speed_limit_mps=lane.speed_limit_mps,
        )
        if lane.control:
            kind, lanes = _CONTROLS[lane.control], town.held_back_by(number)
            yield _surface(number, _STOP_ZONE, lane.stop_outline, stop_zone_type=kind, lane_ids=lanes)


def _groups(town: LaneMap, group_of: dict[int, int]) -> Iterator[Row]:
    for number, group in enumerate(town.groups):
        lanes = [town.lanes[each] for each in group]
        left, right = unpack(lanes[0].left), unpack(lanes[-1].right)
        yield _surface(
            number,
            _GROUP,
            lane_map.outline_of(left, right),
            lane_ids=group,
            left_boundary=left,
            right_boundary=right,
            intersection_id=lanes[0].junction,
            predecessor_ids=sorted({group_of[each] for lane in lanes for each in lane.predecessors}),
            successor_ids=sorted({group_of[each] for lane in lanes for each in lane.successors}),
        )


def _roads(town: LaneMap, group_of: dict[int, int]) -> Iterator[Row]:
    """Intersections and kerbs. They are worked out from above, and get the height of the nearest edge of a lane."""
    known = unpack(b"".join(lane.left + lane.right for lane in town.lanes if lane.kind != "sidewalk"))
    nearest = shapely.STRtree(shapely.points(known[:, :2])).nearest

    def with_heights(ring: Any) -> Floats:
        points = shapely.get_coordinates(ring)
        return np.column_stack([points, known[nearest(shapely.points(points)), 2]])

    surfaces, junctions = [], defaultdict(list)
    for lanes, shape in town.road_surfaces(range(len(town.lanes))):
        surfaces.append(shape)
        if (junction := town.lanes[lanes[0]].junction) is not None:
            junctions[junction].append((lanes, shape))
    for junction, parts in junctions.items():
        lanes, whole = parts[0][0], shapely.MultiPolygon([shape for _, shape in parts])
        outline = with_heights((whole.convex_hull if len(parts) > 1 else parts[0][1]).exterior)
        controls = {town.lanes[each].control for number in lanes for each in town.lanes[number].predecessors}
        kind = _CONTROLS["light" if "light" in controls else "stop" if "stop" in controls else ""]
        groups = sorted({group_of[number] for number in lanes if number in group_of})
        yield _surface(junction, _INTERSECTION, outline, intersection_type=kind, lane_group_ids=groups)
    networks = map(lane_map.without_small_holes, shapely.get_parts(shapely.union_all(surfaces)))
    rings = (with_heights(ring) for network in networks for ring in shapely.get_rings(network))
    pieces = (
        ring[start : start + _EDGE_POINTS + 1] for ring in rings for start in range(0, len(ring) - 1, _EDGE_POINTS)
    )
    for number, piece in enumerate(pieces):
        yield number, _EDGE, arrow.packed({"road_edge_type": _BOUNDARY}), shapely.LineString(piece).wkb


def _line(number: int, marking: Marking) -> Row:
    kind = _LINE_TYPES.get(marking.pattern, (_UNKNOWN_LINE, _UNKNOWN_LINE))[marking.colour == "Yellow"]
    return number, _LINE, arrow.packed({"road_line_type": kind}), shapely.LineString(unpack(marking.line)).wkb


def write(path: Path, name: str, town: LaneMap) -> None:
    group_of = {lane: number for number, group in enumerate(town.groups) for lane in group}
    rows = [*_lanes(town, group_of), *_groups(town, group_of), *_roads(town, group_of)]
    rows += [_surface(number, _CROSSWALK, unpack(outline)) for number, outline in enumerate(town.crosswalks)]
    rows += [_line(number, marking) for number, marking in enumerate(town.markings) if marking.pattern != "NONE"]
    columns = {"object_id": pa.int64(), "map_layer": pa.int8(), "features": pa.binary(), "wkb": pa.binary()}
    arrow.write(path, columns, metadata(name), rows)
