"""The graph in which routes are searched, with the same nodes and costs as that of CARLA's planner."""

import math
from itertools import pairwise
from typing import NamedTuple

import carla
import msgspec

from collector.navigation.roads import LEFT, RIGHT, Lane, LaneKey, Roads, may_cross

_CACHE_NAME = "road-graph-1"
_SAVE_AFTER_COSTS = 50

Node = tuple[int, int, int]


class Edge(NamedTuple):
    """Along `lane`, or with a `side`, out of it into `target`."""

    lane: Lane
    side: int = 0
    target: Lane | None = None


class _Link(msgspec.Struct, array_like=True, gc=False):
    """An edge as it is stored. Its cost is worked out when a search first reaches it."""

    start: Node
    end: Node
    lane: LaneKey
    side: int = 0
    target: LaneKey | None = None
    is_priced: bool = False
    cost: int | None = None


def node(waypoint: carla.Waypoint) -> Node:
    at = waypoint.transform.location
    return round(at.x), round(at.y), round(at.z)


def _lay_out(roads: Roads) -> list[_Link]:
    """The order matters, since it settles equal costs."""
    starts = {lane: node(lane.entry) for lane in roads.lanes.values()}
    links = [
        _Link(start, end, lane.key)
        for lane, start in starts.items()
        for end in [starts[successor] for successor in lane.successors] or [node(lane.exit)]
    ]
    for lane, start in starts.items():
        beside = {side: roads.beside(lane, side) for side in (RIGHT, LEFT)}
        links += (_Link(start, starts[other], lane.key, side, other.key) for side, other in beside.items() if other)
    return links


def _cost(edge: Edge) -> int | None:
    """As in CARLA's planner, a lane change is free. None hides an edge that cannot or may not be driven."""
    lane, side, target = edge
    if target is None:
        return None if lane.breaks_off or not lane.is_driving else max(len(lane.waypoints), 2)
    return 0 if any(may_cross(waypoint, side) for waypoint in lane.waypoints[1:]) and not target.is_strip else None


class RoadGraph:
    """On a large map, the layout and the costs known so far are kept for the next process."""

    def __init__(self, roads: Roads) -> None:
        import networkx  # here, as it takes longer to import than a generated route takes to plan

        self._roads = roads
        stored = roads.cache.read(_CACHE_NAME, list[_Link])
        self._links = stored or _lay_out(roads)
        self._unsaved = 0 if stored else _SAVE_AFTER_COSTS
        self._graph = networkx.DiGraph()
        self._graph.add_edges_from((link.start, link.end, {"link": link}) for link in self._links)

    def search(self, source: Node, goal: Node) -> list[Edge] | None:
        import networkx

        try:
            nodes = networkx.astar_path(self._graph, source, goal, math.dist, self._price)
        except (networkx.NetworkXNoPath, networkx.NodeNotFound):
            nodes = None
        if self._unsaved >= _SAVE_AFTER_COSTS:
            self._unsaved = 0
            self._roads.cache.write(_CACHE_NAME, self._links)
        return None if nodes is None else [self._edge(self._graph.edges[pair]["link"]) for pair in pairwise(nodes)]

    def _edge(self, link: _Link) -> Edge:
        lanes = self._roads.lanes
        return Edge(lanes[link.lane], link.side, None if link.target is None else lanes[link.target])

    def _price(self, _start: Node, _end: Node, data: dict[str, _Link]) -> int | None:
        link = data["link"]
        if not link.is_priced:
            link.is_priced, link.cost = True, _cost(self._edge(link))
            self._unsaved += 1
        return link.cost
