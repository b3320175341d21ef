"""A town's driving lanes and how they join. A lane's geometry is read when first needed, so large maps cost little."""

import math
from functools import cached_property
from typing import Literal, NamedTuple

import carla
import numpy as np

from collector.geometry import Floats, Points, distances_along, facing, flat
from collector.navigation.map_cache import MapCache
from collector.world import versions

LEFT, RIGHT = -1, 1
CAR_WIDTH_M = 2.2  # with its mirrors
MAX_TAPER = 30  # waypoints; a lane that opens or closes is narrower than a car for about this long
_MIN_LANE_M = 0.5  # so that a walk along lanes always gets on
_PROBE_M = 20.0
_MAX_GAP_M = 10.0
_MAX_LANES_BESIDE = 4

LaneKey = tuple[int, int, int]
Control = Literal["light", "stop", ""]

_SIGNAL_TYPES: dict[str, Control] = {"206": "stop", "1000001": "light"}  # OpenDRIVE's codes; the later one prevails
_MAX_LANE_ID = 50  # files mark a signal as valid for all lanes with huge ids
_MAX_SETBACK_M = 20.0  # of a signal from its junction


def _key(waypoint: carla.Waypoint) -> LaneKey:
    return waypoint.road_id, waypoint.section_id, waypoint.lane_id


def has_place(waypoint: carla.Waypoint) -> bool:
    """CARLA gives NaN along a spiral whose curvature does not change, which is how some tools write an arc."""
    return math.isfinite(waypoint.transform.location.x)


def _along_lane(start: carla.Waypoint, *, backwards: bool = False) -> list[carla.Waypoint]:
    found, key, step = [start], _key(start), carla.Waypoint.previous if backwards else carla.Waypoint.next
    # On a ring road the lane follows itself, which shows as a leap in s.
    while (ahead := step(found[-1], 1.0)) and _key(ahead[0]) == key and abs(ahead[0].s - found[-1].s) < 2:
        if not has_place(ahead[0]):
            break
        found.append(ahead[0])
    return found


def _beside(waypoint: carla.Waypoint, side: int, direction: int) -> carla.Waypoint | None:
    other = versions.beside(waypoint, side)
    if other is None or other.lane_type != carla.LaneType.Driving or other.lane_id * waypoint.lane_id * direction < 0:
        return None
    return other


def next_lane(waypoint: carla.Waypoint, side: int) -> carla.Waypoint | None:
    """The waypoint beside this one, if that is in a driving lane of the same direction."""
    return _beside(waypoint, side, 1)


def oncoming_lane(waypoint: carla.Waypoint, side: int) -> carla.Waypoint | None:
    """The same for a driving lane of the other direction, outside junctions."""
    return None if waypoint.is_junction else _beside(waypoint, side, -1)


def types_beside(waypoint: carla.Waypoint, side: int) -> tuple[str, ...]:
    """The types of the nearest lanes on one side, outwards, up to the first oncoming one."""
    types: list[str] = []
    other = waypoint
    while len(types) < _MAX_LANES_BESIDE and (other := versions.beside(other, side)):
        if other.lane_id * waypoint.lane_id < 0:
            return *types, f"oncoming {other.lane_type}"
        types.append(str(other.lane_type))
    return tuple(types)


def kerb_side(waypoint: carla.Waypoint) -> int:
    """The side on which traffic keeps. Oncoming traffic is on the other."""
    return RIGHT if getattr(waypoint, "is_rht", True) else LEFT


def may_cross(waypoint: carla.Waypoint, side: int) -> bool:
    """Whether no marking on that side forbids a lane change."""
    marking = waypoint.right_lane_marking if side == RIGHT else waypoint.left_lane_marking
    wanted = carla.LaneChange.Right if side == RIGHT else carla.LaneChange.Left
    return marking is None or bool(marking.lane_change & wanted)


class Lane:
    """One lane of one section of a road. `exit` is where the next lane begins."""

    def __init__(self, entry: carla.Waypoint, exit_: carla.Waypoint) -> None:
        self.key = _key(entry)
        self.entry, self.exit = entry, exit_
        self.is_junction: bool = entry.is_junction
        # CARLA's topology also lists a shoulder that continues a driving lane. No lane leads into that one here.
        self.is_driving: bool = entry.lane_type == carla.LaneType.Driving
        self.successors: list[Lane] = []
        self.predecessors: list[Lane] = []

    @cached_property
    def waypoints(self) -> list[carla.Waypoint]:
        """A metre apart on the road's reference line, up to a metre or two before the exit."""
        found, end = _along_lane(self.entry), self.exit.transform.location
        while len(found) > 1 and found[-1].transform.location.distance(end) <= 1.0:
            found.pop()
        return found

    @cached_property
    def points(self) -> Points:
        return np.array([flat(waypoint.transform.location) for waypoint in self.waypoints])

    @cached_property
    def heights(self) -> Floats:
        return np.array([waypoint.transform.location.z for waypoint in self.waypoints])

    @cached_property
    def length_m(self) -> float:
        return float(distances_along(np.append(self.points, flat(self.exit.transform.location)))[-1])

    @cached_property
    def breaks_off(self) -> bool:
        """Whether it ends far from its exit: it is linked to a road that lies elsewhere, or part of it has no place."""
        return abs(self.points.item(-1) - flat(self.exit.transform.location)) > _MAX_GAP_M

    @cached_property
    def is_strip(self) -> bool:
        """Whether it is too narrow for a car all along. Some maps give gutters and cycle lanes the type "driving"."""
        if self.entry.lane_width >= CAR_WIDTH_M or len(self.waypoints) <= MAX_TAPER:
            return False
        return all(waypoint.lane_width < CAR_WIDTH_M for waypoint in self.waypoints)

    @property
    def entry_heading(self) -> complex:
        return facing(self.entry.transform.rotation)

    @property
    def exit_heading(self) -> complex:
        return facing(self.exit.transform.rotation)

    @property
    def straightness(self) -> float:
        """The cosine of the angle by which it turns."""
        return (self.exit_heading / self.entry_heading).real

    def nearest(self, position: complex) -> int:
        return int(np.abs(self.points - position).argmin())


class Spot(NamedTuple):
    """One of a lane's waypoints."""

    lane: Lane
    at: int

    @property
    def waypoint(self) -> carla.Waypoint:
        return self.lane.waypoints[self.at]

    @property
    def position(self) -> complex:
        return complex(self.lane.points[self.at])


class Roads:
    def __init__(self, carla_map: carla.Map) -> None:
        self.map = carla_map
        self.lanes: dict[LaneKey, Lane] = {}
        self._junctions: dict[int, list[Lane]] = {}
        topology = [pair for pair in carla_map.get_topology() if has_place(pair[0]) and has_place(pair[1])]
        for entry, exit_ in topology:
            if _key(entry) not in self.lanes:
                self._add(entry, exit_)
        for entry, exit_ in topology:
            # A dead end is listed with its own last waypoint, or not at all.
            if _key(exit_) not in self.lanes:
                self._add(exit_, _along_lane(exit_)[-1])
            lane, successor = self.lanes[_key(entry)], self.lanes[_key(exit_)]
            is_link = successor.is_driving and (successor is not lane or abs(exit_.s - entry.s) < 1)
            if is_link and successor not in lane.successors:
                lane.successors.append(successor)
                successor.predecessors.append(lane)
        # The topology can leave out a lane that has no link at either end.
        for waypoint in carla_map.generate_waypoints(_PROBE_M):
            if _key(waypoint) not in self.lanes and has_place(waypoint):
                self._add(_along_lane(waypoint, backwards=True)[-1], _along_lane(waypoint)[-1])
        self.cache = MapCache(carla_map, list(self.lanes))

    def _add(self, entry: carla.Waypoint, exit_: carla.Waypoint) -> None:
        lane = self.lanes[_key(entry)] = Lane(entry, exit_)
        if lane.is_junction:
            self._junctions.setdefault(entry.junction_id, []).append(lane)

    def forget_geometry(self) -> None:
        """Frees the waypoints that have been read. They are read again when needed."""
        for lane in self.lanes.values():
            vars(lane).pop("waypoints", None)

    def lane_of(self, waypoint: carla.Waypoint | None) -> Lane | None:
        """None unless it is in a driving lane."""
        lane = self.lanes.get(_key(waypoint)) if waypoint else None
        return lane if lane is not None and lane.is_driving else None

    def beside(self, lane: Lane, side: int) -> Lane | None:
        return None if lane.is_junction else self.lane_of(next_lane(lane.entry, side))

    def control(self, lane: Lane) -> Control:
        """What governs a lane that leads into a junction, or one that begins there.

        It is read from the map, since a large map has no actors for the signals that are far from the ego.
        """
        approaches = lane.predecessors if lane.is_junction else [lane]
        return next((self._controls[each] for each in approaches if each in self._controls), "")

    @cached_property
    def _controls(self) -> dict[Lane, Control]:
        found: dict[Lane, Control] = {}
        for code, control in _SIGNAL_TYPES.items():
            for mark in self.map.get_all_landmarks_of_type(code):
                for ends in mark.get_lane_validities():
                    for lane_id in range(max(min(ends), -_MAX_LANE_ID), min(max(ends), _MAX_LANE_ID) + 1):
                        waypoint = self.map.get_waypoint_xodr(mark.road_id, lane_id, mark.s) if lane_id else None
                        found |= dict.fromkeys(self._approaches_at(waypoint), control)
        return found

    def _approaches_at(self, waypoint: carla.Waypoint | None) -> list[Lane]:
        """The last lanes before the junction that a signal at this waypoint belongs to."""
        if waypoint is None or (lane := self.lane_of(waypoint)) is None:
            return []
        if lane.is_junction:
            return [each for each in lane.predecessors if not each.is_junction]
        away_m = lane.exit.transform.location.distance(waypoint.transform.location)
        while away_m <= _MAX_SETBACK_M and lane.successors:
            if lane.successors[0].is_junction:
                return [lane]
            lane = lane.successors[0]
            away_m += max(lane.length_m, _MIN_LANE_M)
        return []

    def junction_of(self, lane: Lane) -> list[Lane]:
        """All the lanes of the junction that this one is in."""
        return self._junctions[lane.entry.junction_id]
