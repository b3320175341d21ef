"""How fast each background vehicle goes, so that traffic stays around the ego and out of the scenarios' way."""

import math

import carla
import numpy as np

from collector.geometry import Boxes, Points, touching
from collector.navigation.roads import Spot
from collector.traffic.corridor import PAST_END_M, Corridor
from collector.traffic.fleet import Fleet, Vehicle
from collector.traffic.models import Kind
from collector.traffic.restrictions import Restrictions, Role
from collector.world.scene import Scene

ESCORTS_PER_LANE = 2  # ahead of the ego, and again behind it
MAX_MPS = 90 / 3.6
_SIDE_ROAD_MPS = 50 / 3.6
# The leaderboard's rule: full speed up to this far ahead of the ego, and then slower until it stands.
_LEAD_M, _LEAD_S, _SLOWING_M = 30.0, 1.7, 15.0
_NO_WAITING_AFTER_JUNCTION_M = 20.0
_QUEUE_M, _LANE_M = 45.0, 2.0
_HURRY, _HURRY_FROM_M, _HURRY_OVER_M = 1.5, 20.0, 30.0
_RELEASE_M, _RELEASE_S = 40.0, 1.5  # side roads come to life this far before their junction
_BRAKING_MPS2, _REACTION_S = 2.0, 0.7
# One that is held any nearer to a stop sign has taken a turn at that junction, and all others would wait for it.
_WAIT_SHORT_M = 10.0
# The Traffic Manager destroys a vehicle as soon as a dead end is within its look-ahead of 15 m or more.
_DEAD_END_M = 27.0
_LOOK_AHEAD_POINTS = 60
_LETS_IN_M = (8.0, 40.0)  # one that is this far behind a gap that is needed holds back
_LETS_IN_S = 8.0
_SLOW_MPS = 2.0
_MIN_MPS = 0.6  # any slower, and it stands
_FORK_DECIDED_POINTS = 12


def _stopping_speed(vehicle: Vehicle, metres: float) -> float:
    return math.sqrt(2 * _BRAKING_MPS2 * max(metres - _REACTION_S * vehicle.speed, 0.0))


def _speed_before(vehicle: Vehicle, obstacles: Boxes) -> float:
    if np.abs(obstacles.centre - vehicle.position).min(initial=math.inf) > _LOOK_AHEAD_POINTS:
        return math.inf
    path, ahead = vehicle.path, slice(vehicle.index + 1, vehicle.index + _LOOK_AHEAD_POINTS)
    _, poses = touching(obstacles, path.points[ahead], path.headings[ahead], vehicle.half_size)
    return _stopping_speed(vehicle, poses.min() - _WAIT_SHORT_M) if len(poses) else math.inf


class Pacing:
    def __init__(
        self, manager: carla.TrafficManager, fleet: Fleet, corridor: Corridor, restrictions: Restrictions
    ) -> None:
        self._manager, self._fleet, self._corridor, self._restrictions = manager, fleet, corridor, restrictions
        self._told: dict[Vehicle, tuple[float, float]] = {}  # speed and following distance
        self._gaps_needed: list[tuple[Vehicle, Spot]] = []
        self._scenario_movers: Points = np.empty(0, np.complex128)

    def update(self, scene: Scene) -> list[Vehicle]:
        """Tells the Traffic Manager each vehicle's speed. Returns those that must stand, which it cannot be told."""
        # The Traffic Manager does not see props, and would drive through a row of cones.
        props = Boxes.of([body.box for body in scene.others if body.kind == "static"])
        own = {vehicle.id for vehicle in self._fleet.vehicles}
        movers = (body for body in scene.others if body.kind == "vehicle" and body.speed > _MIN_MPS)
        self._scenario_movers = np.array([body.box.centre for body in movers if body.id not in own], np.complex128)
        self._gaps_needed = [(each, each.needs_gap) for each in self._fleet.vehicles if each.needs_gap]
        standing, told = [], {}
        for vehicle in self._fleet.vehicles:
            speed = min(self._speed(vehicle, scene), _speed_before(vehicle, props))
            if vehicle.is_unwanted and vehicle.role is Role.AHEAD:  # it keeps the room that it needs to pull out
                still = (body for body in scene.others if body.kind == "vehicle" and body.speed < _SLOW_MPS)
                speed = min(speed, _speed_before(vehicle, Boxes.of([b.box for b in still if b.id != vehicle.id])))
            if speed < _MIN_MPS:
                standing.append(vehicle)
            told[vehicle] = self.tell(vehicle, speed)
        self._told = told
        return standing

    def tell(self, vehicle: Vehicle, speed: float) -> tuple[float, float]:
        gap_m = self._restrictions.road_gap_m if vehicle.role in (Role.AHEAD, Role.BEHIND) else None
        following_m = max(gap_m - vehicle.size.length_m, 2.0) if gap_m else vehicle.following_m
        wanted = round(max(speed, _MIN_MPS), 1), following_m  # told 0, the manager divides by it
        if wanted != self._told.get(vehicle):
            self._manager.set_desired_speed(vehicle.actor, 3.6 * wanted[0])
            self._manager.distance_to_leading_vehicle(vehicle.actor, following_m)
        return wanted

    def cruising(self, vehicle: Vehicle, speed_limit: float) -> float:
        if vehicle.kind is Kind.BICYCLE:
            return vehicle.pace
        return vehicle.pace * min(speed_limit, _SIDE_ROAD_MPS if vehicle.role is Role.ELSEWHERE else MAX_MPS)

    def _speed(self, vehicle: Vehicle, scene: Scene) -> float:
        rules, role = self._restrictions, vehicle.role
        if (rules.halts_ahead and role is Role.AHEAD) or (rules.halts_behind and role is Role.BEHIND):
            return 0.0
        if junction := vehicle.waits_for:
            is_early = junction.first - scene.station > _RELEASE_M + _RELEASE_S * scene.ego.speed
            if is_early and not self._holds_up_scenario(vehicle):
                return 0.0
            vehicle.waits_for = None
        closed = self._first_closed(vehicle)
        is_in_egos_way = role is Role.AHEAD and self._is_in_egos_lane(vehicle)
        share = self._share(vehicle, scene)
        if closed is not None and (is_in_egos_way or closed == vehicle.index):
            share = _HURRY  # it can only get out of the way by driving on
        speed = min(share * self.cruising(vehicle, scene.speed_limit), rules.speed_cap)
        speed = min(speed, self._speed_to_let_in(vehicle))
        path, index = vehicle.path, vehicle.index
        stops = [] if is_in_egos_way else [closed, rules.first_wait(path, index, role)]
        for stop in (path.before_junction(stop) for stop in stops if stop is not None):
            if stop > index:
                speed = min(speed, _stopping_speed(vehicle, path.metres(index, stop) - _WAIT_SHORT_M))
        if path.dead_end is not None and not is_in_egos_way:
            speed = min(speed, _stopping_speed(vehicle, path.metres(index, path.dead_end) - _DEAD_END_M))
        return speed

    def _speed_to_let_in(self, vehicle: Vehicle) -> float:
        speed = math.inf
        for other, gap in self._gaps_needed if vehicle.stood_s < _LETS_IN_S else ():
            local = (gap.position - vehicle.position) / vehicle.heading
            if abs(local.imag) < _LANE_M and abs(local.real) < _LETS_IN_M[1] and other is not vehicle:
                if local.real > _LETS_IN_M[0]:
                    speed = min(speed, max(other.speed - 2, _stopping_speed(vehicle, local.real - 2 * _LETS_IN_M[0])))
                else:
                    vehicle.is_escort = False  # it must not wait for the ego there
        return speed

    def _is_in_egos_lane(self, vehicle: Vehicle) -> bool:
        return vehicle.spot.lane in self._corridor.own and vehicle.station < self._corridor.course.end + PAST_END_M

    def _first_closed(self, vehicle: Vehicle) -> int | None:
        """A vehicle that is heading for a closed stretch turns off before it, if it can."""
        rules, path, index = self._restrictions, vehicle.path, vehicle.index
        closed = rules.first_closed(path, index, vehicle.role)
        if closed is not None and not vehicle.is_unwanted and not vehicle.changing_s:
            decided = index + _FORK_DECIDED_POINTS
            lanes = [lane for lane, start in path.onward(index) if start <= decided]
            at = vehicle.spot.at
            self._fleet.send(vehicle, self._fleet.plan(lanes, at, vehicle.role, vehicle.kind), at)
            closed = rules.first_closed(vehicle.path, at, vehicle.role)
        vehicle.is_unwanted = closed is not None
        return closed

    def _share(self, vehicle: Vehicle, scene: Scene) -> float:
        """Of its cruising speed. Those ahead wait for the ego, and those behind catch up."""
        ahead_m = vehicle.station - scene.station
        if not vehicle.is_escort or vehicle.role not in (Role.AHEAD, Role.BEHIND):
            return 1.0
        if vehicle.role is Role.BEHIND:
            return 1 + (_HURRY - 1) * min(max(-ahead_m - _HURRY_FROM_M, 0) / _HURRY_OVER_M, 1)
        too_far_m = ahead_m - _LEAD_M - _LEAD_S * scene.ego.speed - self._restrictions.lead_m
        if too_far_m <= 0 or self._corridor.is_just_past_junction(vehicle.station, _NO_WAITING_AFTER_JUNCTION_M):
            return 1.0
        if self._holds_up_others(vehicle) or self._holds_up_scenario(vehicle):
            vehicle.is_escort = False
            return 1.0
        return max(1 - too_far_m / _SLOWING_M, 0.0)

    def _holds_up_others(self, vehicle: Vehicle) -> bool:
        """Where the leaderboard deletes a surplus vehicle, this one drives away."""
        lane = vehicle.spot.lane
        queue = [
            other
            for other in self._fleet.vehicles
            if other.role is Role.AHEAD and 0 < vehicle.station - other.station < _QUEUE_M and other.will_use(lane)
        ]
        return len(queue) >= ESCORTS_PER_LANE or any(
            other.is_unwanted or other.spot.lane.is_junction for other in queue
        )

    def _holds_up_scenario(self, vehicle: Vehicle) -> bool:
        behind = (vehicle.position - self._scenario_movers) / vehicle.heading
        is_followed = ((behind.real > 0) & (behind.real < _QUEUE_M) & (np.abs(behind.imag) < _LANE_M)).any()
        return bool(is_followed) or vehicle.spot.lane in self._restrictions.run_off
