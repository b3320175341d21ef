"""Adds background vehicles where they are missing and removes those that are done, where no camera can see it."""

import math
import random
from collections.abc import Iterator

import numpy as np

from collector.navigation.roads import Spot, kerb_side, next_lane
from collector.settings import TrafficSettings
from collector.traffic import paths
from collector.traffic.corridor import Corridor
from collector.traffic.fleet import Fleet, Vehicle
from collector.traffic.models import Kind
from collector.traffic.pacing import MAX_MPS, Pacing
from collector.traffic.quota import Quota
from collector.traffic.restrictions import Restrictions, Role
from collector.traffic.vacancies import EXTRA_REACH_M, NEAR_M, ROAD_GAP_M, STOPPING_S, Moment, Vacancies, Vacancy
from collector.world.camera_view import CAR, CameraView, Size

_BICYCLE_SHARE = 0.6  # of the two-wheelers, where the road suits them
_MAX_BICYCLE_ROAD_MPS = 65 / 3.6
_UNWANTED_NEAR_M = 25.0
_CLEAR_OF_EGO_M, _CLEAR_M, _CLEAR_ASIDE_M, _CLEAR_S = 11.0, 10.0, 2.4, 1.5
_FIRST_ROUNDS_M = (25.0, 40.0, 60.0, 90.0, math.inf)  # if the number is limited, the nearest places are filled first
_MAX_SPAWNS_AT_ONCE = 2
_LOOKS_PER_ROUND, _LOOK_CHANCE = 1, 0.3
_STUCK_S, _HELD_UP_S = 45.0, 8.0
_COMING_JUNCTIONS_M = 400.0


class Placement:
    def __init__(
        self,
        settings: TrafficSettings,
        fleet: Fleet,
        pacing: Pacing,
        corridor: Corridor,
        restrictions: Restrictions,
        view: CameraView,
        far_m: float,
        rng: random.Random,
    ) -> None:
        """Vehicles that start in the cameras' direction do so `far_m` from the ego."""
        self._fleet, self._pacing, self._corridor, self._restrictions = fleet, pacing, corridor, restrictions
        self._view, self._rng = view, rng
        self._far_m = far_m
        self._quota = Quota(settings, fleet, rng)
        self._vacancies = Vacancies(fleet, corridor, restrictions, self._far_m, rng)
        self._looks_left = 0

    def fill(self, now: Moment) -> None:
        """Before the first frame, when every place is unseen."""
        for reach_m in _FIRST_ROUNDS_M if self._quota.is_fixed else (math.inf,):
            for vacancy in self._vacancies.usual(now):
                self._take(vacancy, now, reach_m)
        for _ in range(self._quota.missing()):
            for vacancy in self._extras(now):
                if self._take(vacancy, now):
                    break

    def top_up(self, now: Moment) -> None:
        self._looks_left, spawned = _LOOKS_PER_ROUND, 0
        self._fleet.remove([vehicle for vehicle in self._fleet.vehicles if self._can_go(vehicle, now)])
        self._looks_left = _LOOKS_PER_ROUND
        for source in (self._vacancies.usual(now), self._extras(now)):
            for vacancy in source if self._quota.allows_more() else ():
                spawned += self._take(vacancy, now)
                if spawned == _MAX_SPAWNS_AT_ONCE:
                    return

    def _extras(self, now: Moment) -> Iterator[Vacancy]:
        if self._quota.missing():
            yield from self._vacancies.extra(now)

    def _take(self, vacancy: Vacancy, now: Moment, reach_m: float = math.inf) -> bool:
        if not self._quota.allows_more():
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
        if wait is not None and path.metres(spot.at, wait) < STOPPING_S * speed:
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

    def _kind(self, vacancy: Vacancy, spot: Spot, now: Moment) -> Kind:
        models = self._fleet.models
        if self._quota.wants_two_wheels(is_extra=vacancy.is_extra):
            is_by_kerb = next_lane(spot.waypoint, kerb_side(spot.waypoint)) is None
            suits_bicycles = is_by_kerb and now.speed_limit < _MAX_BICYCLE_ROAD_MPS and models.has(Kind.BICYCLE)
            return Kind.BICYCLE if suits_bicycles and self._rng.random() < _BICYCLE_SHARE else Kind.MOTORCYCLE
        kind = models.four_wheeled()
        return kind if self._view.out_of_view(np.array([spot.position]), kind.value)[0] else Kind.CAR

    def _is_free(self, lanes: paths.LaneChain, index: int, speed: float, now: Moment, reach_m: float) -> bool:
        """With room to brake, for it and for whoever comes up behind it."""
        spot = lanes.spot(index)
        from_ego_m = abs(spot.position - now.ego)
        if spot.lane.is_junction or from_ego_m > reach_m or (from_ego_m < NEAR_M and not now.is_start):
            return False
        back = lanes.headings.item(index).conjugate()
        local = (np.concatenate((self._fleet.positions, now.others, [now.ego])) - spot.position) * back
        ahead_m = _CLEAR_M + _CLEAR_S * speed
        behind_m = _CLEAR_M + _CLEAR_S * now.speed_limit * (not now.is_start)
        is_close = (local.real > -behind_m) & (local.real < ahead_m) & (np.abs(local.imag) < _CLEAR_ASIDE_M)
        is_on_ego = spot.lane in self._corridor.own and from_ego_m < _CLEAR_OF_EGO_M
        return not is_close.any() and not is_on_ego and paths.fits_car(spot.waypoint)

    def _first_unseen(self, lanes: paths.LaneChain, indices: list[int]) -> int | None:
        if not indices:
            return None
        unseen = self._view.out_of_view(lanes.points[indices]).tolist()
        if not unseen[0]:
            index = self._rng.choice(indices[: unseen.index(True) if any(unseen) else None])
            if self._is_hidden(lanes.spot(index), CAR):
                return index
        return indices[unseen.index(True)] if any(unseen) else None

    def _is_hidden(self, spot: Spot, size: Size) -> bool:
        """Rays are calls to the server, so only a few places, drawn by chance, are looked at in each round."""
        if not self._looks_left or self._rng.random() > _LOOK_CHANCE:
            return False
        self._looks_left -= 1
        return self._view.is_unseen(spot.position, spot.waypoint.transform.location.z, size)

    def _is_allowed(self, path: paths.LaneChain, index: int, role: Role) -> bool:
        if path.dead_end is not None:
            ends_before_ego = role is Role.AHEAD and path.lanes[-1] in self._corridor.own
            if ends_before_ego or path.dead_end - index < NEAR_M + _CLEAR_M:
                return False
        return self._restrictions.first_closed(path, index, role) is None

    def _can_go(self, vehicle: Vehicle, now: Moment) -> bool:
        from_ego_m = abs(vehicle.position - now.ego)
        if from_ego_m < (_UNWANTED_NEAR_M if vehicle.is_unwanted else NEAR_M + _CLEAR_M):
            return False
        if not (vehicle.is_unwanted or self._is_done(vehicle, now, from_ego_m)):
            return False
        if self._view.out_of_view(np.array([vehicle.position]), vehicle.size)[0]:
            return True
        is_on_path = abs(vehicle.spot.position - vehicle.position) < _CLEAR_ASIDE_M
        return is_on_path and self._is_hidden(vehicle.spot, vehicle.size)

    def _is_done(self, vehicle: Vehicle, now: Moment, from_ego_m: float) -> bool:
        """Whether it will not be near the ego again."""
        is_behind = vehicle.station < now.station
        if from_ego_m > self._far_m + EXTRA_REACH_M:
            return True  # before a large map puts it to sleep
        if vehicle.waits_for or (vehicle.role is Role.AHEAD and vehicle.is_escort):
            return False
        if vehicle.stood_s > _STUCK_S:
            return True
        if vehicle.role is Role.BEHIND and vehicle.is_escort:
            return vehicle.stood_s > _HELD_UP_S or from_ego_m > self._far_m + 2 * ROAD_GAP_M
        is_to_be_overtaken = vehicle.kind is Kind.BICYCLE and vehicle.role is Role.AHEAD
        if vehicle.is_extra or vehicle.role is Role.ONCOMING or is_to_be_overtaken:
            return is_behind
        coming = [
            each.lanes
            for each in self._corridor.junctions
            if now.station < each.last < now.station + _COMING_JUNCTIONS_M
        ]
        onward = [lane for lane, _ in vehicle.path.onward(vehicle.index)]
        is_coming = any(not lanes.isdisjoint(onward) for lanes in coming)
        return vehicle.role is not Role.ELSEWHERE or not (is_coming or not self._corridor.along.isdisjoint(onward))
