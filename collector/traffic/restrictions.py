"""Turns the scenarios' orders into stretches of lane that are closed, and places at which vehicles wait."""

import math
from collections.abc import Callable, Iterable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from collector.geometry import Points, flat, tangents
from collector.navigation.roads import Lane
from collector.traffic.corridor import Corridor
from collector.traffic.orders import (
    AnyOrder,
    ClearCrossing,
    EmptyLane,
    Gaps,
    HaltAhead,
    HaltBehind,
    Junction,
    Lead,
    NoFollowers,
    NoOncoming,
    Order,
    Orders,
    Room,
    SpeedCap,
)
from collector.traffic.paths import LaneChain

_ON_LINE_M, _SAME_WAY_COS = 1.9, 0.9
_MIN_SHARED_POINTS = 8  # lanes through a junction share their first or last few metres
_CLOSED_EXIT_POINTS = 60
_ONCOMING_PASSES_M = 80.0
_CROSSING_CLEAR_M = 12  # vehicles wait another 10 m short of that
_CROSSING_NOTICE_M, _CROSSING_ROAD_M = 60.0, 12.0
_JUNCTION_NOTICE_M = 80.0
_RUN_OFF_M = 100.0

Span = tuple[int, int]  # the first and last waypoint of a lane


class Role(Enum):
    AHEAD = auto()  # of the ego, in a lane of its direction
    BEHIND = auto()
    ONCOMING = auto()
    ELSEWHERE = auto()


class _Closure(NamedTuple):
    span_in: Callable[[Lane], Span | None]
    followers_too: bool = False
    may_be_blocked: bool = False  # something can stand there, so it is worse than a lane that is only to be kept free


class _Line:
    """Which part of each lane runs along some points."""

    def __init__(self, points: Points) -> None:
        self._points, self._headings = points, tangents(points)
        self._spans: dict[Lane, Span | None] = {}

    def span_in(self, lane: Lane) -> Span | None:
        if lane not in self._spans:
            self._spans[lane] = self._find(lane)
        return self._spans[lane]

    def _find(self, lane: Lane) -> Span | None:
        if len(lane.points) < 2 or np.abs(self._points - lane.points[0]).min() > lane.length_m + _ON_LINE_M:
            return None
        apart_m = np.abs(lane.points[:, None] - self._points)
        turn = self._headings[apart_m.argmin(axis=1)] * tangents(lane.points).conj()
        shared = np.flatnonzero((apart_m.min(axis=1) < _ON_LINE_M) & (turn.real > _SAME_WAY_COS))
        needed = min(_MIN_SHARED_POINTS, len(lane.points)) if lane.is_junction else 1
        return (shared.item(0), shared.item(-1)) if len(shared) >= needed else None


def _whole(lanes: Iterable[Lane], points: float = math.inf) -> _Closure:
    return _Closure({lane: (0, int(min(len(lane.points) - 1, points))) for lane in lanes}.get)


class Restrictions:
    """What the orders ask of the traffic at one moment. `follow` moves that moment on."""

    def __init__(self, orders: Orders, corridor: Corridor, notice_m: float) -> None:
        """An announced order counts once the ego is within `notice_m` of its station."""
        self._orders, self._corridor, self._notice_m = orders, corridor, notice_m
        self._known: dict[Order, list[_Closure]] = {}
        self._run_offs: dict[EmptyLane, set[Lane]] = {}
        self.follow(0.0)

    def follow(self, station: float) -> None:
        self._station, orders = station, self._orders
        self._closures = [closure for order in self._due(Order) for closure in self._closures_of(order)]
        self.run_off = frozenset(lane for order in self._due(EmptyLane) for lane in self._run_off_of(order))
        self.is_quiet = not self._due(Order)
        self.speed_cap = min((order.kmh / 3.6 for order in orders.begun(SpeedCap)), default=math.inf)
        self.lead_m = max((order.metres for order in orders.begun(Lead)), default=0.0)
        self.halts_ahead, self.halts_behind = any(orders.begun(HaltAhead)), any(orders.begun(HaltBehind))
        self.admits_followers = not any(
            order.station < station + _JUNCTION_NOTICE_M for order in self._due(NoFollowers)
        )
        self.road_gap_m = next((order.road_m for order in self._due(Gaps) if order.road_m), None)
        self.oncoming_gap_m = next((order.oncoming_m for order in self._due(Gaps) if order.oncoming_m), None)
        # An oncoming vehicle covers about as many metres as the ego does on its way to the order's station.
        self.last_oncoming_station = min(
            (order.station + _ONCOMING_PASSES_M + order.station - station for order in self._due(NoOncoming)),
            default=math.inf,
        )
        # The ego may wait just short of that station for a gap, and newcomers would fill every one.
        self.admits_oncoming = all(order.station - station > _ONCOMING_PASSES_M / 2 for order in self._due(NoOncoming))
        self._crossings = [order.point for order in self._due(ClearCrossing) if self._is_approached(order.point)]
        self._stopped = frozenset(lane for order in self._due(Junction) for lane in self._stopped_lanes(order))

    def _due(self, kind: type[AnyOrder]) -> list[AnyOrder]:
        return [order for order in self._orders.announced(kind) if order.station < self._station + self._notice_m]

    def _is_approached(self, point: complex) -> bool:
        there = self._corridor.stations_of(np.array([point]), self._station, self._notice_m).item()
        return bool(0 < there - self._station < _CROSSING_NOTICE_M)

    def _stopped_lanes(self, order: Junction) -> frozenset[Lane]:
        junction = self._corridor.next_junction(order.station)
        is_clearing = order.clear_middle and order.station - _JUNCTION_NOTICE_M < self._station <= order.station + 1
        if junction is None or not (order.stop_entries or is_clearing) or self._station > junction.last:
            return frozenset()
        return junction.lanes

    def _closures_of(self, order: Order) -> list[_Closure]:
        if isinstance(order, Room) and self._station > order.station + order.metres:
            return []
        if order not in self._known:
            self._known[order] = self._close(order)
        return self._known[order]

    def _run_off_of(self, order: EmptyLane) -> set[Lane]:
        """The lanes in which a flow drives on after its end. A vehicle that waited there would dam it up."""
        if not len(order.points):
            return set()
        if order not in self._run_offs:
            closures, found, last = self._closures_of(order), set(), order.points.item(-1)
            at_end = self._corridor.lanes_at(last)
            lanes = [lane for lane in at_end if any(closure.span_in(lane) for closure in closures)] or at_end
            while lanes:
                found.add(lane := lanes.pop())
                is_near = abs(flat(lane.exit.transform.location) - last) < _RUN_OFF_M
                lanes += (each for each in lane.successors if is_near and each not in found)
            self._run_offs[order] = found
        return self._run_offs[order]

    def _close(self, order: Order) -> list[_Closure]:
        match order:
            case Room():
                room = self._close_course(order.station, order.station + order.metres)
                return [closure._replace(may_be_blocked=True) for closure in room]
            case EmptyLane() if len(order.points) > 1:
                return [_Closure(_Line(order.points).span_in, order.followers_too, may_be_blocked=True)]
            case Junction() if junction := self._corridor.next_junction(order.station):
                closures = [_whole(order.closed_entries), _whole(order.closed_exits, _CLOSED_EXIT_POINTS)]
                closures += self._close_course(junction.last, junction.last + order.free_exit_m)
                if order.clear_ahead:
                    beside = self._corridor.spots_abreast(junction.first - 2, oncoming=False)
                    closures.append(_whole(spot.lane for spot in beside))
                return closures
        return []

    def _close_course(self, first: float, last: float) -> list[_Closure]:
        points = self._corridor.course.points[max(int(first), 0) : max(int(last), 0) + 1]
        return [_Closure(_Line(points).span_in)] if len(points) > 1 else []

    def is_closed(self, lanes: list[Lane], role: Role) -> bool:
        return any(closure.span_in(lane) for closure in self._binding(role is Role.BEHIND, lanes[-1]) for lane in lanes)

    def _binding(self, follows_ego: bool, lane: Lane) -> list[_Closure]:
        is_follower = follows_ego and lane in self._corridor.own
        return [closure for closure in self._closures if closure.followers_too or not is_follower]

    def first_closed(self, path: LaneChain, index: int, role: Role, *, blocked_only: bool = False) -> int | None:
        """Where a vehicle at this index first is on a closed stretch. It is the index itself if it is on one now."""
        if not self._closures:
            return None
        follows_ego = role is Role.BEHIND and self._corridor.was_driven(path.points.item(index), self._station)
        for lane, start in path.onward(index):
            closures = (each for each in self._binding(follows_ego, lane) if each.may_be_blocked or not blocked_only)
            spans = filter(None, (closure.span_in(lane) for closure in closures))
            if firsts := [start + first for first, last in spans if start + last >= index]:
                return max(min(firsts), index)
        return None

    def first_wait(self, path: LaneChain, index: int, role: Role) -> int | None:
        """Where a vehicle from another direction than the ego's has to wait. One that is past that place drives on."""
        if role in (Role.AHEAD, Role.BEHIND):
            return None
        waits = [start for lane, start in path.onward(index) if lane in self._stopped][:1]
        for point in self._crossings:
            apart_m = np.abs(path.points[index:] - point)
            if apart_m.min() < _CROSSING_ROAD_M:
                waits.append(index + int(apart_m.argmin()) - _CROSSING_CLEAR_M)
        waits = [path.before_junction(wait) for wait in waits if wait > index]
        return min((wait for wait in waits if wait > index), default=None)
