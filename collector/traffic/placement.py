"""Decides where background vehicles are missing, and adds and removes them where no camera can see it.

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
from collector.navigation.roads import Lane, Spot, kerb_side, next_lane
from collector.settings import TrafficSettings
from collector.traffic import paths
from collector.traffic.corridor import Corridor, CourseJunction
from collector.traffic.fleet import Fleet, Vehicle
from collector.traffic.models import Kind
from collector.traffic.pacing import ESCORTS_PER_LANE, MAX_MPS, Pacing
from collector.traffic.restrictions import Restrictions, Role
from collector.world.camera_view import CameraView

MAX_VEHICLES = 64  # unless the settings give a number
_TWO_WHEELER_SHARE, _BICYCLE_SHARE = 0.14, 0.6
_MAX_BICYCLE_ROAD_MPS = 65 / 3.6
_ROAD_GAP_M, _ONCOMING_GAP_M, _SIDE_GAP_M = 15.0, 40.0, 14.0
_SIDE_ENTRY_SHARE, _SIDE_ENTRY_VEHICLES, _MAX_SIDE_ENTRY_VEHICLES = 0.8, (1, 2), 4
_SIDE_FEED_M = 60.0
_STAGGER_POINTS = 8
_NEAR_M = 50.0  # nothing comes or goes nearer than this, even behind the cameras: the lidar and the labels reach there
_UNWANTED_NEAR_M = 25.0
_CLEAR_OF_EGO_M, _CLEAR_M, _CLEAR_ASIDE_M, _CLEAR_S = 11.0, 10.0, 2.4, 1.5
_BEYOND_SIGHT_M = 15.0
_PAST_END_M = 45.0
_NO_ESCORT_AFTER_JUNCTION_M = 22.0
_FIRST_ROUNDS_M = (25.0, 40.0, 60.0, 90.0, math.inf)  # if the number is limited, the nearest places are filled first
_MAX_SPAWNS_AT_ONCE = 2
_LOOKS_PER_ROUND, _LOOK_CHANCE = 1, 0.3
_EXTRA_REACH_M, _EXTRA_TRIES = 250.0, 12
_STOPPING_S = 5.0
_STUCK_S, _HELD_UP_S = 45.0, 8.0


class Moment(NamedTuple):
    """What placing a vehicle has to know."""

    station: float
    ego: complex
    speed_limit: float
    others: Points  # all that is not a background vehicle, but for the ego
    is_start: bool = False


class _Vacancy(NamedTuple):
    """A vehicle is missing. It may start at any of the indices of these lanes, the first that will do."""

    lanes: paths.LanePath
    indices: list[int]
    role: Role
    is_moving: bool = False
    waits_for: CourseJunction | None = None
    entry: "_SideEntry | None" = None
    is_extra: bool = False


@dataclass(eq=False)
class _SideEntry:
    lanes: paths.LanePath
    wanted: int
    placed: int = 0


def _at(spot: Spot, role: Role, *, is_moving: bool = False, is_extra: bool = False) -> _Vacancy:
    return _Vacancy(paths.LanePath([spot.lane]), [spot.at], role, is_moving, is_extra=is_extra)


class Placement:
    def __init__(
        self,
        settings: TrafficSettings,
        fleet: Fleet,
        pacing: Pacing,
        corridor: Corridor,
        restrictions: Restrictions,
        view: CameraView,
        rng: random.Random,
    ) -> None:
        self._fleet, self._pacing, self._corridor, self._restrictions = fleet, pacing, corridor, restrictions
        self._view, self._rng = view, rng
        self._cars = None if settings.vehicles == "auto" else settings.vehicles
        self._two_wheelers = None if settings.two_wheelers == "auto" else settings.two_wheelers
        if not fleet.models.has(Kind.MOTORCYCLE) or (self._cars == 0 and self._two_wheelers is None):
            self._two_wheelers = 0
        if not fleet.models.has(Kind.CAR):
            self._cars = 0
        self._far_m = view.sight_m() + _BEYOND_SIGHT_M
        self._entries: dict[Lane, _SideEntry] = {}
        self._oncoming_stretch = 1.0  # of the next gap
        self._looks_left = 0

    def fill(self, now: Moment) -> None:
        """Before the first frame, when every place is unseen."""
        for reach_m in _FIRST_ROUNDS_M if self._cars is not None else (math.inf,):
            for vacancy in self._vacancies(now):
                self._take(vacancy, now, reach_m)
        for _ in range(self._missing()):
            for vacancy in self._extras(now):
                if self._take(vacancy, now):
                    break

    def top_up(self, now: Moment) -> None:
        self._looks_left, spawned = _LOOKS_PER_ROUND, 0
        self._fleet.remove([vehicle for vehicle in self._fleet.vehicles if self._can_go(vehicle, now)])
        self._looks_left = _LOOKS_PER_ROUND
        for source in (self._vacancies(now), self._extras(now)):
            for vacancy in source if self._has_room() else ():
                spawned += self._take(vacancy, now)
                if spawned == _MAX_SPAWNS_AT_ONCE:
                    return

    # How many

    def _counts(self) -> tuple[int, int]:
        two_wheelers = sum(vehicle.kind.has_two_wheels for vehicle in self._fleet.vehicles)
        return len(self._fleet.vehicles) - two_wheelers, two_wheelers

    def _missing(self) -> int:
        """Of the numbers that the settings give."""
        wanted = self._cars or 0, self._two_wheelers or 0
        return sum(max(number - count, 0) for number, count in zip(wanted, self._counts(), strict=True))

    def _has_room(self) -> bool:
        return self._missing() > 0 or (self._cars is None and len(self._fleet.vehicles) < MAX_VEHICLES)

    def _wants_two_wheels(self, vacancy: _Vacancy) -> bool:
        cars, two_wheelers = self._counts()
        if self._two_wheelers is None:
            return not (vacancy.is_extra and cars >= (self._cars or 0)) and self._rng.random() < _TWO_WHEELER_SHARE
        missing = self._two_wheelers - two_wheelers
        if missing <= 0:
            return False
        if self._cars is None:
            return vacancy.is_extra or cars >= MAX_VEHICLES or self._rng.random() < 0.5
        return self._rng.random() * self._missing() < missing

    # Where

    def _vacancies(self, now: Moment) -> Iterator[_Vacancy]:
        """Each is found after the one before has been filled."""
        yield from self._ahead(now)
        yield from self._behind(now)
        yield from self._oncoming(now)
        for junction in self._corridor.junctions:
            if now.station < junction.last and junction.first < min(now.station + self._far_m + 30, self._last_station):
                yield from self._side_roads(junction, now)

    @property
    def _last_station(self) -> float:
        return self._corridor.course.end + _PAST_END_M

    def _probes_m(self, now: Moment) -> list[float]:
        """How far ahead to look for vacancies: out of sight, and somewhere nearer that a building may hide."""
        nearest_m = min(_NEAR_M + _STOPPING_S * now.speed_limit, self._far_m)
        return [self._far_m, self._rng.uniform(nearest_m, self._far_m)]

    def _escorts(self, role: Role, lane: Lane, up_to: float) -> int:
        return sum(
            vehicle.role is role and vehicle.is_escort and vehicle.station < up_to and vehicle.will_use(lane)
            for vehicle in self._fleet.vehicles
        )

    def _ahead(self, now: Moment) -> Iterator[_Vacancy]:
        """Lanes that today's leaders will not reach, as after a turn, get leaders that wait there for the ego."""
        gap_m = self._restrictions.road_gap_m or _ROAD_GAP_M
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

    def _behind(self, now: Moment) -> Iterator[_Vacancy]:
        if not self._restrictions.admits_followers and not now.is_start:
            return
        gap_m = self._restrictions.road_gap_m or _ROAD_GAP_M
        for number, spot in enumerate(self._corridor.spots_abreast(now.station, oncoming=False)):
            for _ in range(ESCORTS_PER_LANE - self._escorts(Role.BEHIND, spot.lane, math.inf)):
                lanes, index = paths.leading_to(spot, self._far_m + gap_m)
                first_m = (
                    gap_m - (self._rng.randint(0, _STAGGER_POINTS) if number else 0) if now.is_start else _NEAR_M + 2
                )
                indices = [index - round(metres) for metres in np.arange(first_m, self._far_m + gap_m, gap_m).tolist()]
                yield _Vacancy(lanes, indices, Role.BEHIND, is_moving=not now.is_start)

    def _oncoming(self, now: Moment) -> Iterator[_Vacancy]:
        rules = self._restrictions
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

    def _side_roads(self, junction: CourseJunction, now: Moment) -> Iterator[_Vacancy]:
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
                    yield _Vacancy(entry.lanes, [index], Role.ELSEWHERE, waits_for=junction, entry=entry)
            elif entry.placed < _MAX_SIDE_ENTRY_VEHICLES and now.station < junction.first:
                coming = sum(vehicle.will_use(lane) for vehicle in self._fleet.vehicles)
                if coming < entry.wanted:
                    yield _Vacancy(entry.lanes, indices[2:], Role.ELSEWHERE, is_moving=True, entry=entry)

    def _extras(self, now: Moment) -> Iterator[_Vacancy]:
        """Places at random in and around the streets ahead, to make up a number that the settings give."""
        rng, corridor = self._rng, self._corridor
        for attempt in range(_EXTRA_TRIES * (4 if now.is_start else 1) if self._missing() else 0):
            station = now.station + rng.uniform(0, _EXTRA_REACH_M)
            spots = corridor.spots_abreast(station, oncoming=rng.random() < 0.5)
            if not spots:
                continue
            lane = rng.choice(spots).lane
            for _ in range(rng.randint(0, 3 + attempt // 2)):
                lane = rng.choice(lane.predecessors + lane.successors or [lane])
            spot = Spot(lane, rng.randrange(len(lane.points)))
            if abs(spot.position - now.ego) < _EXTRA_REACH_M + self._far_m and not lane.is_strip:
                yield _at(spot, Role.ELSEWHERE, is_moving=not now.is_start, is_extra=True)

    # Adding

    def _take(self, vacancy: _Vacancy, now: Moment, reach_m: float = math.inf) -> bool:
        if not self._has_room():
            return False
        fleet, lanes = self._fleet, vacancy.lanes
        speed = 0.8 * min(now.speed_limit, MAX_MPS, self._restrictions.speed_cap) * vacancy.is_moving
        free = [index for index in vacancy.indices if index >= 0 and self._is_free(lanes, index, speed, now, reach_m)]
        index = self._first_unseen(lanes, free)
        if index is None:
            return False
        spot = lanes.spot(index)
        station = self._corridor.stations_of(np.array([spot.position]), now.station, 2 * self._far_m).item()
        role = fleet.role_on(lanes, index, station > now.station) if vacancy.is_extra else vacancy.role
        if role is not Role.BEHIND and not speed and spot.lane in self._restrictions.run_off:
            return False
        kind = self._kind(vacancy, spot, now)
        path = fleet.plan([lane for lane, _ in lanes.onward(index)], spot.at, role, kind)
        if kind is Kind.BICYCLE and not self._corridor.own.isdisjoint(path.lanes):
            kind = Kind.MOTORCYCLE
        if not self._is_allowed(path, spot.at, role):
            return False
        wait = self._restrictions.first_wait(path, spot.at, role)
        if wait is not None and path.metres(spot.at, wait) < _STOPPING_S * speed:
            return False
        vehicle = fleet.spawn(kind, path, spot.at, role, station, speed)
        if vehicle is None:
            return False
        vehicle.waits_for, vehicle.is_extra = vacancy.waits_for, vacancy.is_extra
        vehicle.is_escort &= not vacancy.is_extra
        self._pacing.tell(vehicle, vehicle.speed)
        if vacancy.entry:
            vacancy.entry.placed += 1
        return True

    def _kind(self, vacancy: _Vacancy, spot: Spot, now: Moment) -> Kind:
        models = self._fleet.models
        if self._wants_two_wheels(vacancy):
            is_by_kerb = next_lane(spot.waypoint, kerb_side(spot.waypoint)) is None
            suits_bicycles = is_by_kerb and now.speed_limit < _MAX_BICYCLE_ROAD_MPS and models.has(Kind.BICYCLE)
            return Kind.BICYCLE if suits_bicycles and self._rng.random() < _BICYCLE_SHARE else Kind.MOTORCYCLE
        kind = models.four_wheeled()
        return kind if self._view.out_of_view(np.array([spot.position]), kind.value)[0] else Kind.CAR

    def _is_free(self, lanes: paths.LanePath, index: int, speed: float, now: Moment, reach_m: float) -> bool:
        """With room to brake, for it and for whoever comes up behind it."""
        spot = lanes.spot(index)
        from_ego_m = abs(spot.position - now.ego)
        if spot.lane.is_junction or from_ego_m > reach_m or (from_ego_m < _NEAR_M and not now.is_start):
            return False
        back = lanes.headings.item(index).conjugate()
        local = (np.concatenate((self._fleet.positions, now.others, [now.ego])) - spot.position) * back
        ahead_m = _CLEAR_M + _CLEAR_S * speed
        behind_m = _CLEAR_M + _CLEAR_S * now.speed_limit * (not now.is_start)
        is_close = (local.real > -behind_m) & (local.real < ahead_m) & (np.abs(local.imag) < _CLEAR_ASIDE_M)
        is_on_ego = spot.lane in self._corridor.own and from_ego_m < _CLEAR_OF_EGO_M
        return not is_close.any() and not is_on_ego and paths.has_room(spot.waypoint)

    def _first_unseen(self, lanes: paths.LanePath, indices: list[int]) -> int | None:
        if not indices:
            return None
        unseen = self._view.out_of_view(lanes.points[indices]).tolist()
        if not unseen[0]:
            index = self._rng.choice(indices[: unseen.index(True) if any(unseen) else None])
            if self._is_hidden(lanes.spot(index), Kind.CAR):
                return index
        return indices[unseen.index(True)] if any(unseen) else None

    def _is_hidden(self, spot: Spot, kind: Kind) -> bool:
        """Rays are calls to the server, so only a few places, drawn by chance, are looked at in each round."""
        if not self._looks_left or self._rng.random() > _LOOK_CHANCE:
            return False
        self._looks_left -= 1
        return self._view.is_unseen(spot.position, spot.waypoint.transform.location.z, kind.value)

    def _is_allowed(self, path: paths.LanePath, index: int, role: Role) -> bool:
        if path.dead_end is not None:
            ends_before_ego = role is Role.AHEAD and path.lanes[-1] in self._corridor.own
            if ends_before_ego or path.dead_end - index < _NEAR_M + _CLEAR_M:
                return False
        return self._restrictions.first_closed(path, index, role) is None

    # Removing

    def _can_go(self, vehicle: Vehicle, now: Moment) -> bool:
        from_ego_m = abs(vehicle.position - now.ego)
        if from_ego_m < (_UNWANTED_NEAR_M if vehicle.is_unwanted else _NEAR_M + _CLEAR_M):
            return False
        if not (vehicle.is_unwanted or self._is_done(vehicle, now, from_ego_m)):
            return False
        if self._view.out_of_view(np.array([vehicle.position]), vehicle.kind.value)[0]:
            return True
        is_on_path = abs(vehicle.spot.position - vehicle.position) < _CLEAR_ASIDE_M
        return is_on_path and self._is_hidden(vehicle.spot, vehicle.kind)

    def _is_done(self, vehicle: Vehicle, now: Moment, from_ego_m: float) -> bool:
        """Whether it will not be near the ego again."""
        is_behind = vehicle.station < now.station
        if vehicle.waits_for or (vehicle.role is Role.AHEAD and vehicle.is_escort):
            return False
        if vehicle.stood_s > _STUCK_S or from_ego_m > self._far_m + _EXTRA_REACH_M:
            return True
        if vehicle.role is Role.BEHIND and vehicle.is_escort:
            return vehicle.stood_s > _HELD_UP_S or from_ego_m > self._far_m + 2 * _ROAD_GAP_M
        if vehicle.is_extra or vehicle.role is Role.ONCOMING:
            return is_behind
        coming = [each.lanes for each in self._corridor.junctions if now.station < each.last < now.station + 400]
        onward = [lane for lane, _ in vehicle.path.onward(vehicle.index)]
        is_coming = any(not lanes.isdisjoint(onward) for lanes in coming)
        return vehicle.role is not Role.ELSEWHERE or not (is_coming or not self._corridor.along.isdisjoint(onward))
