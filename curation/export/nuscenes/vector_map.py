"""The map expansion's JSON. The devkit knows four places only, so all towns lie side by side in one of them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import msgspec
import numpy as np
import shapely

from curation.export import lane_map
from curation.export.lane_map import LaneMap, MapLane, Marking, unpack
from curation.export.nuscenes.names import token
from routestore.frames.projection import Floats

REACH_M = 300.0  # of the map around the routes; VAD looks through every record of it for each sample
_LAYERS = (
    "node", "line", "polygon", "drivable_area", "road_segment", "road_block", "lane", "lane_connector",
    "ped_crossing", "walkway", "stop_line", "carpark_area", "road_divider", "lane_divider", "traffic_light",
)  # fmt: skip
_STRAIGHT_RADIUS_M = 999.999
_STOP_TYPES = {"light": "TRAFFIC_LIGHT", "stop": "STOP_SIGN"}
_PATTERNS = {
    "Solid": "SINGLE_SOLID",
    "Broken": "SINGLE_DASHED",
    "SolidSolid": "DOUBLE_SOLID",
    "BrokenBroken": "DOUBLE_DASHED",
    "SolidBroken": "DOUBLE_SOLID",
    "BrokenSolid": "DOUBLE_SOLID",
}


def _arcline(centre: Floats) -> list[dict[str, Any]]:
    """A straight piece from each point to the next."""
    pieces = []
    for start, end in pairwise(centre[:, :2].round(3).tolist()):
        if (length_m := math.dist(start, end)) > 0.001:
            yaw = round(math.atan2(end[1] - start[1], end[0] - start[0]), 6)
            poses = {"start_pose": [*start, yaw], "end_pose": [*end, yaw]}
            pieces.append(
                poses | {"shape": "LSL", "radius": _STRAIGHT_RADIUS_M, "segment_length": [0.0, round(length_m, 4), 0.0]}
            )
    return pieces


class VectorMap:
    """Records are encoded as they are added, since a large town has millions of nodes."""

    def __init__(self) -> None:
        self._records: dict[str, list[bytes]] = {layer: [] for layer in _LAYERS}
        self._arclines: dict[str, msgspec.Raw] = {}
        self._connectivity: dict[str, dict[str, list[str]]] = {}
        self._canvas = np.ones(2)
        self._town, self._offset = "", np.zeros(2)

    def encode(self) -> bytes:
        layers = {layer: msgspec.Raw(b"[%s]" % b",".join(records)) for layer, records in self._records.items()}
        head = {"version": "1.3", "canvas_edge": self._canvas.tolist()}
        return msgspec.json.encode(
            head | layers | {"arcline_path_3": self._arclines, "connectivity": self._connectivity}
        )

    def _add(self, layer: str, own_token: str = "", /, **fields: Any) -> str:
        own_token = own_token or token(layer, len(self._records[layer]))
        self._records[layer].append(msgspec.json.encode({"token": own_token, **fields}))
        return own_token

    def _nodes(self, points: Floats) -> list[str]:
        return [self._add("node", x=x, y=y) for x, y in (points[:, :2] + self._offset).round(3).tolist()]

    def _line(self, points: Floats) -> str:
        return self._add("line", node_tokens=self._nodes(points))

    def _polygon(self, shape: Any) -> str:
        exterior, *holes = (self._nodes(np.array(ring.coords)[:-1]) for ring in (shape.exterior, *shape.interiors))
        return self._add("polygon", exterior_node_tokens=exterior, holes=[{"node_tokens": hole} for hole in holes])

    def _ends(self, left: Floats, right: Floats) -> dict[str, str]:
        first, last = (self._line(np.array([left[at], right[at]])) for at in (0, -1))
        return {"from_edge_line_token": first, "to_edge_line_token": last}

    def add_town(self, name: str, town: LaneMap, offset: Sequence[int], driven: Floats) -> list[Any]:
        """What is near the `driven` points. Returns the surfaces of its roads and sidewalks, where they now lie."""
        self._town, self._offset = name, np.array(offset, float)
        self._canvas = np.maximum(self._canvas, np.ceil(town.bounds[1] + self._offset + REACH_M))
        routes = shapely.STRtree(shapely.points(driven))

        def near(shapes: Sequence[Any]) -> set[int]:
            return set(routes.query(np.array(shapes, object), "dwithin", REACH_M)[0].tolist())

        # A piece of road is kept whole, or its cut would look like a kerb.
        def piece(lane: MapLane) -> tuple[int | None, int]:
            return lane.junction, lane.section if lane.junction is None else 0

        pieces = {piece(town.lanes[at]) for at in near([shapely.linestrings(unpack(each.left)) for each in town.lanes])}
        kept = [number for number, lane in enumerate(town.lanes) if piece(lane) in pieces]
        shapes = {number: shape for number in kept if (shape := lane_map.polygon(town.lanes[number].outline))}
        surfaces, segments = self._roads(town, kept)
        self._lanes(town, shapes, segments)
        crosswalks = [shape for outline in town.crosswalks if (shape := lane_map.polygon(unpack(outline)))]
        for number in sorted(near(crosswalks)):
            self._add("ped_crossing", polygon_token=self._polygon(crosswalks[number]), road_segment_token=None)
        lights = unpack(town.lights)
        for x, y, z in lights[sorted(near(shapely.points(lights)))]:
            pose = {"tx": float(x + offset[0]), "ty": float(y + offset[1]), "tz": float(z), "rx": 0, "ry": 0, "rz": 0}
            line = self._line(np.array([[x, y], [x + 0.1, y]]))
            fields = {"traffic_light_type": "VERTICAL", "from_road_block_token": "", "items": [], "pose": pose}
            self._add("traffic_light", line_token=line, **fields)
        surfaces += [shape for number, shape in shapes.items() if town.lanes[number].kind == "sidewalk"]
        return list(shapely.transform(surfaces, lambda points: points + self._offset))

    def _roads(self, town: LaneMap, kept: list[int]) -> tuple[list[Any], dict[int, str]]:
        """Returns the surfaces, and the token of each lane's road segment."""
        surfaces, segments = [], dict[int, str]()
        for lanes, shape in town.road_surfaces(kept):
            polygon, is_junction = self._polygon(shape), town.lanes[lanes[0]].junction is not None
            area = self._add("drivable_area", polygon_tokens=[polygon])
            fields = {"polygon_token": polygon, "is_intersection": is_junction, "drivable_area_token": area}
            segments |= dict.fromkeys(lanes, self._add("road_segment", **fields))
            surfaces.append(shape)
        return surfaces, segments

    def _lanes(self, town: LaneMap, shapes: dict[int, Any], segments: dict[int, str]) -> None:
        blocks: dict[int, str] = {}
        for group in town.groups:
            if group[0] in segments and town.lanes[group[0]].junction is None:
                left, right = unpack(town.lanes[group[0]].left), unpack(town.lanes[group[-1]].right)
                if shape := lane_map.polygon(lane_map.outline_of(left, right)):
                    fields = {"polygon_token": self._polygon(shape), "road_segment_token": segments[group[0]]}
                    blocks |= dict.fromkeys(group, self._add("road_block", **fields, **self._ends(left, right)))
        dividers: dict[tuple[int, bool], list[dict[str, str]]] = defaultdict(list)  # by lane, and whether on its left
        for marking in town.markings:
            if marking.divides and marking.lane in segments:
                lane = town.lanes[marking.lane]
                is_left, parts = marking.line == lane.left, self._divider(marking, segments[marking.lane])
                if (other := lane.left_lane if is_left else lane.right_lane) is not None:
                    dividers[marking.lane, is_left] = dividers[other, not is_left] = parts
        for number, shape in shapes.items():
            lane = town.lanes[number]
            if lane.kind == "sidewalk":
                self._add("walkway", polygon_token=self._polygon(shape))
            elif lane.kind == "parking":
                dx, dy, _ = lane.centre[-1] - lane.centre[0]
                polygon, yaw = self._polygon(shape), math.atan2(dy, dx)
                self._add("carpark_area", polygon_token=polygon, orientation=yaw, road_block_token="")
            elif lane.kind == "driving":
                self._driving_lane(town, number, shapes, dividers[number, True], dividers[number, False])
                if lane.control and (line := lane_map.polygon(lane.stop_outline)):
                    self._add(
                        "stop_line",
                        polygon_token=self._polygon(line),
                        stop_line_type=_STOP_TYPES[lane.control],
                        ped_crossing_tokens=[],
                        traffic_light_tokens=[],
                        road_block_token=blocks.get(number, ""),
                    )

    def _divider(self, marking: Marking, segment: str) -> list[dict[str, str]]:
        nodes = self._nodes(unpack(marking.line))
        line = self._add("line", node_tokens=nodes)
        if marking.divides == "directions":
            self._add("road_divider", line_token=line, road_segment_token=segment)
            return []
        pattern = _PATTERNS.get(marking.pattern)
        kind = f"{pattern}_{'YELLOW' if marking.colour == 'Yellow' else 'WHITE'}" if pattern else "NIL"
        parts = [{"node_token": node, "segment_type": kind} for node in nodes]
        self._add("lane_divider", line_token=line, lane_divider_segments=parts)
        return parts

    def _driving_lane(self, town: LaneMap, number: int, shapes: dict[int, Any], left: object, right: object) -> None:
        lane, own, polygon = town.lanes[number], token(self._town, "lane", number), self._polygon(shapes[number])
        if lane.junction is None:
            self._add(
                "lane",
                own,
                polygon_token=polygon,
                lane_type="CAR",
                left_lane_divider_segments=left,
                right_lane_divider_segments=right,
                **self._ends(unpack(lane.left), unpack(lane.right)),
            )
        else:
            self._add("lane_connector", own, polygon_token=polygon)
        self._arclines[own] = msgspec.Raw(msgspec.json.encode(_arcline(lane.centre[:, :2] + self._offset)))

        def tokens(numbers: list[int], *, is_forward: bool) -> list[str]:
            """A lane that is too short to have an area is bridged."""
            found, seen, waiting = [], set(), list(numbers)
            while waiting:
                if (each := waiting.pop(0)) not in seen:
                    seen.add(each)
                    if each in shapes:
                        found.append(token(self._town, "lane", each))
                    elif lane_map.polygon((short := town.lanes[each]).outline) is None:
                        waiting += short.successors if is_forward else short.predecessors
            return found

        self._connectivity[own] = {
            "incoming": tokens(lane.predecessors, is_forward=False),
            "outgoing": tokens(lane.successors, is_forward=True),
        }
