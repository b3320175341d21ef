"""What background vehicles do beyond following their lanes: they change lanes, and they get out of deadlocks."""

import cmath
import random
from dataclasses import dataclass

import carla
import numpy as np

from collector.geometry import Boxes, facing, flat, touching
from collector.navigation.roads import LEFT, RIGHT, Roads, Spot, may_cross, next_lane
from collector.traffic.fleet import STANDING_MPS, Fleet, Vehicle
from collector.traffic.models import Kind
from collector.traffic.paths import LaneChain
from collector.traffic.restrictions import Restrictions, Role
from collector.world.scene import Body, Scene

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
_KNOWN_M = 55.0  # farther from the ego, the scene does not list all that is around a vehicle

_LOOK_AFTER_S, _DEADLOCK_S, _BACK_OFF_S = 4.0, 6.0, 15.0
_EDGE_POINTS, _QUEUE_POINTS = 6, 16
_EDGE_MPS, _EDGE_S = 1.5, 3.0
_BUSY_M, _SAME_WAY_COS = 20.0, 0.9
_MARGIN = 0.3 + 0.1j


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
        return abs(vehicle.position - scene.ego.box.centre) < _KNOWN_M or vehicle.is_unwanted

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
        for body in (scene.ego, *scene.around(2 * _KNOWN_M + abs(vehicle.position - scene.ego.box.centre))):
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


@dataclass
class _Edging:
    vehicle: Vehicle
    direction: int  # 1 forwards, -1 backwards
    left_s: float = _EDGE_S


class Deadlocks:
    """The Traffic Manager's vehicles can wait for each other, or for the ego, for ever. One is then driven by hand."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._edging: _Edging | None = None
        self._stuck_s: dict[Vehicle, float] = {}

    def update(self, scene: Scene, meant_to_stand: list[Vehicle], elapsed_s: float) -> None:
        """Only the time counts in which a vehicle has no reason to stand."""
        stuck_s = {}
        for vehicle in self._fleet.vehicles:
            is_near = abs(vehicle.position - scene.ego.box.centre) < _KNOWN_M
            is_stuck = vehicle.stood_s > _LOOK_AFTER_S and vehicle not in meant_to_stand
            if is_stuck and is_near and (direction := self._way_out(vehicle, scene)):
                stuck_s[vehicle] = self._stuck_s.get(vehicle, 0.0) + elapsed_s
                if self._edging is None and stuck_s[vehicle] > (_DEADLOCK_S if direction > 0 else _BACK_OFF_S):
                    self._edging = _Edging(vehicle, direction)
                    del stuck_s[vehicle]
        self._stuck_s = stuck_s

    def _way_out(self, vehicle: Vehicle, scene: Scene) -> int:
        actor = vehicle.actor
        if actor.is_at_traffic_light() and actor.get_traffic_light_state() != carla.TrafficLightState.Green:
            return 0
        others = _others(vehicle, scene)
        movers = (body for body in others if body.speed > STANDING_MPS and body.kind == "vehicle")
        if any(abs(body.box.centre - vehicle.position) < _BUSY_M for body in movers):
            return 0
        path, index = vehicle.path, vehicle.index
        # Before a junction, it is right to wait for room on the far side.
        beyond = next((start for lane, start in path.onward(index + _EDGE_POINTS) if not lane.is_junction), index)
        reach = _QUEUE_POINTS + max(beyond - index, 0) * (not vehicle.spot.lane.is_junction)
        if any(_goes_along(body, path) for body in _in_the_way(vehicle, others, 1, reach)):
            return 0  # it is only queueing
        blockers = _in_the_way(vehicle, others, 1, _EDGE_POINTS)
        if not blockers:
            return 1
        is_wedged = any(body.kind == "vehicle" for body in blockers)
        return -1 if is_wedged and not _in_the_way(vehicle, others, -1, _EDGE_POINTS) else 0

    def control(self, scene: Scene, elapsed_s: float) -> list[carla.command.ApplyVehicleControl]:
        """Call it on each tick."""
        edging = self._edging
        if edging is None:
            return []
        vehicle, state = edging.vehicle, scene.snapshot.find(edging.vehicle.id)
        edging.left_s -= elapsed_s
        if state is None or edging.left_s < 0 or _in_the_way(vehicle, _others(vehicle, scene), edging.direction, 3):
            self._edging = None
            return []
        pose, path = state.get_transform(), vehicle.path
        aim = path.points.item(min(vehicle.index + _EDGE_POINTS, len(path.points) - 1))
        steer = cmath.phase((aim - flat(pose.location)) / facing(pose.rotation)) if edging.direction > 0 else 0.0
        throttle = 0.5 * (state.get_velocity().length() < _EDGE_MPS)
        control = carla.VehicleControl(throttle, min(max(1.5 * steer, -0.8), 0.8), reverse=edging.direction < 0)
        return [carla.command.ApplyVehicleControl(vehicle.id, control)]


def _others(vehicle: Vehicle, scene: Scene) -> list[Body]:
    return [body for body in (scene.ego, *scene.others) if body.id != vehicle.id]


def _goes_along(body: Body, path: LaneChain) -> bool:
    nearest = int(np.abs(path.points - body.box.centre).argmin())
    return body.kind == "vehicle" and (body.box.heading / path.headings.item(nearest)).real > _SAME_WAY_COS


def _in_the_way(vehicle: Vehicle, others: list[Body], direction: int, metres: int) -> list[Body]:
    """Those that it would touch within some metres: along its path forwards, or in a straight line backwards."""
    if direction > 0:
        ahead = slice(vehicle.index + 1, vehicle.index + 1 + metres)
        points, headings = vehicle.path.points[ahead], vehicle.path.headings[ahead]
    else:
        points, headings = (
            vehicle.position - vehicle.heading * np.arange(1, metres + 1),
            np.full(metres, vehicle.heading),
        )
    hit, _ = touching(Boxes.of([body.box for body in others]), points, headings, vehicle.half_size + _MARGIN)
    return [others[number] for number in dict.fromkeys(hit.tolist())]
