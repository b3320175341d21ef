"""The Traffic Manager's vehicles can wait for each other, or for the ego, for ever. They are then driven by hand.

On the leaderboard such a deadlock ends after 90 s, when the manager destroys a vehicle in full view.
"""

import cmath
from dataclasses import dataclass

import carla
import numpy as np

from collector.geometry import Boxes, facing, flat, touching
from collector.traffic.fleet import KNOWN_M, STANDING_MPS, Fleet, Vehicle
from collector.world.scene import Body, Scene

_FORWARDS, _BACKWARDS = 1, -1
_LOOK_AFTER_S = 4.0
_PATIENCE_S = {_FORWARDS: 6.0, _BACKWARDS: 15.0}
_EDGE_S = {_FORWARDS: 3.0, _BACKWARDS: 4.0}
_ONE_BY_ONE_S = 1.0  # in a close queue, each has to wait for the one behind it to move
_LET_PASS_S = 4.0  # after backing off; the manager would close the gap again at once
_EDGE_POINTS, _QUEUE_POINTS, _STOP_POINTS = 6, 16, 3
_EDGE_MPS = 1.5
_BUSY_M, _SAME_WAY_COS = 20.0, 0.9
_MARGIN = 0.3 + 0.1j


@dataclass
class _Edging:
    vehicles: list[Vehicle]
    direction: int
    done_s: float = 0.0


class Deadlocks:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._edging: _Edging | None = None
        self._stuck_s: dict[Vehicle, float] = {}

    def update(self, scene: Scene, meant_to_stand: list[Vehicle], elapsed_s: float) -> None:
        """Only the time counts in which a vehicle has no reason to stand."""
        stuck_s = {}
        for vehicle in self._fleet.vehicles:
            is_near = abs(vehicle.position - scene.ego.box.centre) < KNOWN_M
            is_stuck = vehicle.stood_s > _LOOK_AFTER_S and vehicle not in meant_to_stand
            if is_stuck and is_near and (direction := _way_out(vehicle, scene)):
                stuck_s[vehicle] = self._stuck_s.get(vehicle, 0.0) + elapsed_s
                if self._edging is None and stuck_s[vehicle] > _PATIENCE_S[direction]:
                    vehicles = [vehicle] if direction == _FORWARDS else self._with_its_queue(vehicle, scene)
                    self._edging = _Edging(vehicles, direction)
                    del stuck_s[vehicle]
        self._stuck_s = stuck_s

    def _with_its_queue(self, vehicle: Vehicle, scene: Scene) -> list[Vehicle]:
        """Those that stand close behind it have to back off too."""
        standing = {each.id: each for each in self._fleet.vehicles if each.stood_s and each is not vehicle}
        queue = [vehicle]
        for member in queue:
            behind = _in_the_way(member, scene, _BACKWARDS, _EDGE_POINTS + _STOP_POINTS)
            queue += [standing.pop(body.id) for body in behind if body.id in standing and _goes_along(body, member)]
        return queue

    def control(self, scene: Scene, elapsed_s: float) -> list[carla.command.ApplyVehicleControl]:
        """Call it on each tick."""
        edging = self._edging
        if edging is None:
            return []
        edging.done_s += elapsed_s
        direction, commands = edging.direction, []
        driving_s = _EDGE_S[direction] + _ONE_BY_ONE_S * (len(edging.vehicles) - 1)
        for vehicle in edging.vehicles:
            if (state := scene.snapshot.find(vehicle.id)) is None:
                continue
            if edging.done_s < driving_s and not _in_the_way(vehicle, scene, direction, _STOP_POINTS):
                commands.append(carla.command.ApplyVehicleControl(vehicle.id, _edge(vehicle, state, direction)))
            elif direction == _BACKWARDS and edging.done_s < driving_s + _LET_PASS_S:
                commands.append(carla.command.ApplyVehicleControl(vehicle.id, carla.VehicleControl(brake=1.0)))
        if not commands:
            self._edging = None
        return commands


def _way_out(vehicle: Vehicle, scene: Scene) -> int | None:
    """None if it has a reason to stand."""
    actor, path, index = vehicle.actor, vehicle.path, vehicle.index
    if actor.is_at_traffic_light() and actor.get_traffic_light_state() != carla.TrafficLightState.Green:
        return None
    if blockers := _in_the_way(vehicle, scene, _FORWARDS, _EDGE_POINTS):
        standing = (body for body in blockers if body.kind == "vehicle" and body.speed < STANDING_MPS)
        return _BACKWARDS if any(not _goes_along(body, vehicle) for body in standing) else None
    movers = (body for body in _others(vehicle, scene) if body.speed > STANDING_MPS and body.kind == "vehicle")
    if any(abs(body.box.centre - vehicle.position) < _BUSY_M for body in movers):
        return None
    # Before a junction, it is right to wait for room on the far side.
    beyond = next((start for lane, start in path.onward(index + _EDGE_POINTS) if not lane.is_junction), index)
    reach = _QUEUE_POINTS + max(beyond - index, 0) * (not vehicle.spot.lane.is_junction)
    is_queueing = any(_goes_along(body, vehicle) for body in _in_the_way(vehicle, scene, _FORWARDS, reach))
    return None if is_queueing else _FORWARDS


def _edge(vehicle: Vehicle, state: carla.ActorSnapshot, direction: int) -> carla.VehicleControl:
    pose, path = state.get_transform(), vehicle.path
    aim = path.points.item(min(vehicle.index + _EDGE_POINTS, len(path.points) - 1))
    steer = cmath.phase((aim - flat(pose.location)) / facing(pose.rotation)) if direction == _FORWARDS else 0.0
    throttle = 0.5 * (state.get_velocity().length() < _EDGE_MPS)
    return carla.VehicleControl(throttle, min(max(1.5 * steer, -0.8), 0.8), reverse=direction == _BACKWARDS)


def _others(vehicle: Vehicle, scene: Scene) -> list[Body]:
    return [body for body in (scene.ego, *scene.others) if body.id != vehicle.id]


def _goes_along(body: Body, vehicle: Vehicle) -> bool:
    path = vehicle.path
    nearest = int(np.abs(path.points - body.box.centre).argmin())
    return body.kind == "vehicle" and (body.box.heading / path.headings.item(nearest)).real > _SAME_WAY_COS


def _in_the_way(vehicle: Vehicle, scene: Scene, direction: int, metres: int) -> list[Body]:
    """Those that it would touch within some metres: along its path forwards, or in a straight line backwards."""
    if direction == _FORWARDS:
        ahead = slice(vehicle.index + 1, vehicle.index + 1 + metres)
        points, headings = vehicle.path.points[ahead], vehicle.path.headings[ahead]
    else:
        points, headings = (
            vehicle.position - vehicle.heading * np.arange(1, metres + 1),
            np.full(metres, vehicle.heading),
        )
    others = _others(vehicle, scene)
    hit, _ = touching(Boxes.of([body.box for body in others]), points, headings, vehicle.half_size + _MARGIN)
    return [others[number] for number in dict.fromkeys(hit.tolist())]
