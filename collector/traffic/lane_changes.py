"""Background vehicles change lanes: now and then by chance, and to get out of a scenario's way or off a dead end."""

import random

import carla

from collector.geometry import facing
from collector.navigation.roads import LEFT, RIGHT, Roads, Spot, may_cross, next_lane
from collector.traffic.fleet import KNOWN_M, Fleet, Vehicle
from collector.traffic.models import Kind
from collector.traffic.paths import LaneChain
from collector.traffic.restrictions import Restrictions, Role
from collector.world.scene import Scene

_MEAN_S_BETWEEN_TRIES = 12.0
_CHANGE_S = 4.0
_MIN_CHANGE_MPS = 4.0
# The manager aims this far ahead in the new lane, and crashes if that lane ends sooner.
_AIM_S, _MAX_AIM_M, _ROAD_AFTER_AIM_M = 1.5, 20.0, 18.0
_GAP_M, _GAP_S, _CLOSING_S = 7.0, 0.5, 3.0  # between middles: a distance, a time, and a time at the closing speed
_EGO_GAP_M = 6.0  # more: a cut-in is a scenario's business
_PULL_OUT_M, _PATIENCE_S = 12.0, 10.0  # from any nearer, the manager can clip the vehicle ahead
_LANE_M = 2.3
_ENDS_SOON_POINTS = 120


class LaneChanges:
    def __init__(
        self,
        manager: carla.TrafficManager,
        roads: Roads,
        fleet: Fleet,
        restrictions: Restrictions,
        rng: random.Random,
    ) -> None:
        self._manager, self._roads, self._fleet, self._rng = manager, roads, fleet, rng
        self._restrictions = restrictions

    def update(self, scene: Scene, elapsed_s: float) -> None:
        """Of vehicles that are near each other, one at a time changes lanes, so that two never take the same gap."""
        changing = [vehicle.position for vehicle in self._fleet.vehicles if vehicle.changing_s]
        for vehicle in self._fleet.vehicles:
            vehicle.needs_gap = None
            if any(abs(position - vehicle.position) < _GAP_M + _CLOSING_S * vehicle.speed for position in changing):
                continue
            end = vehicle.path.dead_end
            must = vehicle.is_unwanted or (end is not None and end - vehicle.index < _ENDS_SOON_POINTS)
            if must or self._rng.random() < elapsed_s / _MEAN_S_BETWEEN_TRIES:
                sides = self._rng.sample((LEFT, RIGHT), 2)
                if self._is_free_to_change(vehicle, scene) and any(
                    self._change(vehicle, side, scene) for side in sides
                ):
                    changing.append(vehicle.position)

    def _is_free_to_change(self, vehicle: Vehicle, scene: Scene) -> bool:
        if vehicle.kind is Kind.BICYCLE or (vehicle.speed < _MIN_CHANGE_MPS and not vehicle.is_unwanted):
            return False
        return abs(vehicle.position - scene.ego.box.centre) < KNOWN_M or vehicle.is_unwanted

    def _change(self, vehicle: Vehicle, side: int, scene: Scene) -> bool:
        waypoint = vehicle.spot.waypoint
        lane = self._roads.lane_of(next_lane(waypoint, side))
        if lane is None or lane.is_junction or lane.is_strip or not may_cross(waypoint, side):
            return False
        target = Spot(lane, lane.nearest(vehicle.position))
        path = self._fleet.plan([lane], target.at, vehicle.role, vehicle.kind)
        needed = target.at + min(_AIM_S * vehicle.speed, _MAX_AIM_M) + _ROAD_AFTER_AIM_M
        ends_soon = path.dead_end is not None and path.dead_end < target.at + _ENDS_SOON_POINTS
        if (
            any(each.is_junction for each, start in path.onward(target.at) if start < needed)
            or ends_soon
            or not self._is_better(vehicle, path, target.at)
        ):
            return False
        if not self._has_gap(vehicle, target, scene):
            vehicle.needs_gap = target if vehicle.is_unwanted and vehicle.role is Role.AHEAD else None
            return False
        vehicle.needs_gap = None
        self._manager.force_lane_change(vehicle.actor, side == RIGHT)
        self._fleet.send(vehicle, path, target.at)
        vehicle.changing_s = _CHANGE_S
        return True

    def _is_better(self, vehicle: Vehicle, path: LaneChain, index: int) -> bool:
        """To get round an obstacle, it may take a lane that is closed too, if that has none or has it farther on."""
        rules, role = self._restrictions, vehicle.role
        blocked = rules.first_closed(vehicle.path, vehicle.index, role, blocked_only=True)
        closed = rules.first_closed(path, index, role, blocked_only=blocked is not None)
        if closed is None or blocked is None:
            return closed is None
        return closed - index > blocked - vehicle.index + _ENDS_SOON_POINTS

    def _has_gap(self, vehicle: Vehicle, target: Spot, scene: Scene) -> bool:
        """In the new lane, and ahead in the old one."""
        heading = facing(target.waypoint.transform.rotation)
        for body in (scene.ego, *scene.around(2 * KNOWN_M + abs(vehicle.position - scene.ego.box.centre))):
            local = (body.box.centre - target.position) / heading
            is_in_old_lane = abs(((body.box.centre - vehicle.position) / heading).imag) < _LANE_M
            is_leader = is_in_old_lane and local.real > 0
            # The ego may be about to move into the new lane from its other side.
            is_in_lane = abs(local.imag) < (2 * _LANE_M if body is scene.ego and not is_in_old_lane else _LANE_M)
            if body.id != vehicle.id and (is_leader or is_in_lane):
                closing = ((body.velocity / heading).real - vehicle.speed) * (-1 if local.real > 0 else 1)
                needed_m = _GAP_M + _GAP_S * vehicle.speed + _CLOSING_S * max(closing, 0.0)
                if is_leader and vehicle.stood_s < _PATIENCE_S:
                    needed_m = max(needed_m, _PULL_OUT_M)
                if abs(local.real) < needed_m + _EGO_GAP_M * (body is scene.ego):
                    return False
        return True
