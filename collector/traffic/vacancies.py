"""Finds the places at which background vehicles are missing.

The aim is the leaderboard's traffic: two vehicles ahead and two behind in each lane of the ego's direction, a stream in
each oncoming lane, and a few on most other roads into its junctions.
"""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from collector.geometry import Points
from collector.navigation.roads import Lane, Spot
from collector.traffic import paths
from collector.traffic.corridor import Corridor, CourseJunction
from collector.traffic.fleet import Fleet
from collector.traffic.models import Kind
from collector.traffic.pacing import ESCORTS_PER_LANE
from collector.traffic.restrictions import Restrictions, Role

NEAR_M = 50.0  # nothing comes or goes nearer than this, even behind the cameras: the lidar and the labels reach there
STOPPING_S = 5.0
ROAD_GAP_M, _ONCOMING_GAP_M, _SIDE_GAP_M = 15.0, 40.0, 14.0
EXTRA_REACH_M, _EXTRA_TRIES = 250.0, 12
_SIDE_ENTRY_SHARE, _SIDE_ENTRY_VEHICLES, _MAX_SIDE_ENTRY_VEHICLES = 0.8, (1, 2), 4
_SIDE_FEED_M = 60.0
_JUNCTION_NOTICE_M = 30.0  # its side roads reach towards the ego, and so come into sight before it does
_STAGGER_POINTS = 8
_PAST_END_M = 45.0
_NO_ESCORT_AFTER_JUNCTION_M = 22.0


class Moment(NamedTuple):
    """What placing a vehicle has to know."""

    station: float
    ego: complex
    speed_limit: float
    others: Points  # all that is not a background vehicle, but for the ego
    is_start: bool = False


class Vacancy(NamedTuple):
    """A vehicle is missing. It may start at any of the indices of these lanes, the first that will do."""

    lanes: paths.LaneChain
    indices: list[int]
    role: Role
    is_moving: bool = False
    waits_for: CourseJunction | None = None
    entry: "_SideEntry | None" = None
    is_extra: bool = False


@dataclass(eq=False)
class _SideEntry:
    lanes: paths.LaneChain
    wanted: int
    placed: int = 0


def _at(spot: Spot, role: Role, *, is_moving: bool = False, is_extra: bool = False) -> Vacancy:
    return Vacancy(paths.LaneChain([spot.lane]), [spot.at], role, is_moving, is_extra=is_extra)


class Vacancies:
    def __init__(
        self, fleet: Fleet, corridor: Corridor, restrictions: Restrictions, far_m: float, rng: random.Random
    ) -> None:
        """At `far_m` from the ego, any vehicle is out of sight."""
        self._fleet, self._corridor, self._restrictions = fleet, corridor, restrictions
        self._far_m, self._rng = far_m, rng
        self._entries: dict[Lane, _SideEntry] = {}
        self._oncoming_stretch = 1.0  # of the next gap

    def usual(self, now: Moment) -> Iterator[Vacancy]:
        """Each is found after the one before has been filled."""
        yield from self._ahead(now)
        yield from self._behind(now)
        yield from self._oncoming(now)
        for junction in self._corridor.junctions:
            if now.station < junction.last and junction.first < min(
                now.station + self._far_m + _JUNCTION_NOTICE_M, self._last_station
            ):
                yield from self._side_roads(junction, now)

    @property
    def _last_station(self) -> float:
        return self._corridor.course.end + _PAST_END_M

    def _probes_m(self, now: Moment) -> list[float]:
        """How far ahead to look for vacancies: out of sight, and somewhere nearer that a building may hide."""
        nearest_m = min(NEAR_M + STOPPING_S * now.speed_limit, self._far_m)
        return [self._far_m, self._rng.uniform(nearest_m, self._far_m)]

    def _escorts(self, role: Role, lane: Lane, up_to: float) -> int:
        return sum(
            vehicle.role is role and vehicle.is_escort and vehicle.station < up_to and vehicle.will_use(lane)
            for vehicle in self._fleet.vehicles
        )

    def _ahead(self, now: Moment) -> Iterator[Vacancy]:
        """Lanes that today's leaders will not reach, as after a turn, get leaders that wait there for the ego."""
        gap_m = self._restrictions.road_gap_m or ROAD_GAP_M
        distances_m = np.arange(gap_m, self._far_m, gap_m).tolist() if now.is_start else self._probes_m(now)
        for station in (now.station + ahead_m for ahead_m in distances_m):
            if station > self._last_station or self._corridor.is_just_past_junction(
                station, _NO_ESCORT_AFTER_JUNCTION_M
            ):
                continue
            for number, spot in enumerate(self._corridor.spots_abreast(station, oncoming=False)):
                if self._escorts(Role.AHEAD, spot.lane, station + self._far_m) < ESCORTS_PER_LANE:
                    stagger = self._rng.randint(0, _STAGGER_POINTS) if number else 0
                    yield _at(Spot(spot.lane, max(spot.at - stagger, 0)), Role.AHEAD)

    def _behind(self, now: Moment) -> Iterator[Vacancy]:
        if not self._restrictions.admits_followers and not now.is_start:
            return
        gap_m = self._restrictions.road_gap_m or ROAD_GAP_M
        for number, spot in enumerate(self._corridor.spots_abreast(now.station, oncoming=False)):
            for _ in range(ESCORTS_PER_LANE - self._escorts(Role.BEHIND, spot.lane, math.inf)):
                lanes, index = paths.leading_to(spot, self._far_m + gap_m)
                first_m = (
                    gap_m - (self._rng.randint(0, _STAGGER_POINTS) if number else 0) if now.is_start else NEAR_M + 2
                )
                indices = [index - round(metres) for metres in np.arange(first_m, self._far_m + gap_m, gap_m).tolist()]
                yield Vacancy(lanes, indices, Role.BEHIND, is_moving=not now.is_start)

    def _oncoming(self, now: Moment) -> Iterator[Vacancy]:
        rules = self._restrictions
        if not (rules.admits_oncoming or now.is_start):
            return
        gap_m = rules.oncoming_gap_m or _ONCOMING_GAP_M
        first_m = self._rng.uniform(0, gap_m / 2)
        distances_m = np.arange(first_m, self._far_m, 5.0).tolist() if now.is_start else self._probes_m(now)
        # One that starts farther on would not meet the ego before the route ends.
        last = min(rules.last_oncoming_station, 2 * self._last_station - now.station)
        for station in (now.station + ahead_m for ahead_m in distances_m if now.station + ahead_m < last):
            spots = self._corridor.spots_abreast(station, oncoming=True)
            for lane, at in spots:
                spot = Spot(lane, max(at - self._rng.randint(0, _STAGGER_POINTS), 0))  # or they would come in pairs
                coming = [each for each in self._fleet.vehicles if each.role is Role.ONCOMING]
                if sum(each.station > now.station for each in coming) >= len(spots) * (self._far_m / gap_m + 1):
                    return  # they are queueing at a light
                onward = self._fleet.plan([spot.lane], spot.at, Role.ONCOMING, Kind.CAR) if coming else None
                near = (each for each in coming if abs(each.position - spot.position) < gap_m * self._oncoming_stretch)
                if not any(onward and (each.spot.lane in onward.lanes or each.will_use(spot.lane)) for each in near):
                    self._oncoming_stretch = 1.0 if rules.oncoming_gap_m else self._rng.uniform(0.6, 1.3)
                    yield _at(spot, Role.ONCOMING, is_moving=True)

    def _side_roads(self, junction: CourseJunction, now: Moment) -> Iterator[Vacancy]:
        """The first vehicles wait until the ego is near. More follow while it is, from wherever they are unseen."""
        for lane in junction.side_entries:
            if lane not in self._entries:
                lanes, _ = paths.leading_to(Spot(lane, len(lane.points) - 1), self._far_m)
                is_used = self._rng.random() < _SIDE_ENTRY_SHARE
                self._entries[lane] = _SideEntry(lanes, is_used * self._rng.randint(*_SIDE_ENTRY_VEHICLES))
            entry = self._entries[lane]
            indices = np.arange(len(entry.lanes.points) - 10, 0, -_SIDE_GAP_M).astype(int).tolist()
            if junction.first - now.station > _SIDE_FEED_M or now.is_start:
                for index in indices[entry.placed : entry.wanted]:
                    yield Vacancy(entry.lanes, [index], Role.ELSEWHERE, waits_for=junction, entry=entry)
            elif entry.placed < _MAX_SIDE_ENTRY_VEHICLES and now.station < junction.first:
                coming = sum(vehicle.will_use(lane) for vehicle in self._fleet.vehicles)
                if coming < entry.wanted:
                    yield Vacancy(entry.lanes, indices[2:], Role.ELSEWHERE, is_moving=True, entry=entry)

    def extra(self, now: Moment) -> Iterator[Vacancy]:
        """Places at random in and around the streets ahead, to make up a number that the settings give."""
        rng, corridor = self._rng, self._corridor
        for attempt in range(_EXTRA_TRIES * (4 if now.is_start else 1)):
            station = now.station + rng.uniform(0, EXTRA_REACH_M)
            spots = corridor.spots_abreast(station, oncoming=rng.random() < 0.5)
            if not spots:
                continue
            lane = rng.choice(spots).lane
            for _ in range(rng.randint(0, 3 + attempt // 2)):
                lane = rng.choice(lane.predecessors + lane.successors or [lane])
            spot = Spot(lane, rng.randrange(len(lane.points)))
            if abs(spot.position - now.ego) < EXTRA_REACH_M + self._far_m and not lane.is_strip:
                yield _at(spot, Role.ELSEWHERE, is_moving=not now.is_start, is_extra=True)
