"""What the ego should steer round rather than wait behind, judged by how it looks and moves."""

from typing import NamedTuple

import carla
import numpy as np

from collector.expert.forecast import STANDING_MPS
from collector.expert.interface import Task
from collector.expert.sight import is_vulnerable
from collector.geometry import Box, flat, half_spans
from collector.world.scene import Body, Scene
from routestore.frames.clock import TICK_S

_LAMPS = carla.VehicleLightState
_BLINKERS = int(_LAMPS.LeftBlinker | _LAMPS.RightBlinker)
_BEACONS = int(_LAMPS.Special1 | _LAMPS.Special2)
_LOOK_AGAIN_TICKS = 20  # reading a vehicle's lamps is a call to the server
_OFF_CENTRE_M = 0.6  # from the middle of its lane; a vehicle that only waits is nearer to it
_ABANDONED_S = 20.0  # a vehicle whose hand brake has held up the ego for this long is not going to move
_STAND_OFF_S = 3.0  # and one that has stopped astride a lane's edge or in a junction may be waiting for the ego
_HOLDS_UP_M = 20.0
_QUEUE_GAP_M, _MAX_QUEUE_M = 14.0, 80.0
_BESIDE_M = 9.0  # farther from the course than this, nothing matters to a detour
_CYCLING_MPS = 8.0
_SLOW_SHARE = 0.6  # of the cruising speed; a slower cyclist is overtaken
_PARALLEL_COS, _ACROSS_COS = 0.9, 0.5

# The room that the ego likes to leave, in metres.
MIN_CLEARANCE_M = 0.3
_BERTH_M, _DOOR_BERTH_M, _CYCLIST_BERTH_M, _ONCOMING_BERTH_M = 0.55, 1.4, 0.9, 0.75


class Obstacle(NamedTuple):
    """The stations that a box covers, and its sides as offsets from the course."""

    box: Box
    first: float
    last: float
    left_m: float
    right_m: float
    berth_m: float
    speed: float = 0.0  # along the course

    def clearance_m(self, offset: float, half_width_m: float) -> float:
        return max(self.left_m - offset, offset - self.right_m) - half_width_m


class _Standing(NamedTuple):
    looked_at: int
    is_parked: bool
    held_up_s: float


def _queues_behind(body: Body, leader: Body) -> bool:
    local = (leader.box.centre - body.box.centre) / body.box.heading
    return body.kind == "vehicle" and 0 < local.real < _QUEUE_GAP_M and abs(local.imag) < 1.0


def _stands_across(body: Body, ego: Body) -> bool:
    return (body.box.heading / ego.box.heading).real < _ACROSS_COS


def has_beacons_on(body: Body) -> bool:
    return body.actor.attributes.get("special_type") == "emergency" and bool(
        int(body.actor.get_light_state()) & _BEACONS
    )


class Obstacles:
    def __init__(self, task: Task) -> None:
        self._course, self._map, self._lights = task.course, task.roads.map, task.signals.lights
        self._standing: dict[int, _Standing] = {}
        self._has_moved: set[int] = set()
        self._keeps_up: set[int] = set()  # those who have been seen at the speed of traffic
        self._placed: dict[Box, Obstacle | None] = {}

    def parked(self, scene: Scene, bodies: list[Body]) -> list[Body]:
        """Props, vehicles that are parked or broken down, and those who queue behind either."""
        self._has_moved.update(body.id for body in bodies if body.speed > 1)
        standing = [body for body in bodies if body.speed < STANDING_MPS and body.kind != "walker"]
        self._standing = {body.id: self._look_at(scene, body) for body in standing if body.kind == "vehicle"}
        found = {body.id: body for body in standing if body.kind == "static" or self._standing[body.id].is_parked}
        leaders = list(found.values())
        waiting = [body for body in standing if body.id not in found]
        while leaders and waiting:
            leader = leaders.pop()
            queued = [body for body in waiting if _queues_behind(body, leader)]
            found |= {body.id: body for body in queued}
            leaders += queued
            waiting = [body for body in waiting if body.id not in found]
        return list(found.values())

    def _look_at(self, scene: Scene, body: Body) -> _Standing:
        known = self._standing.get(body.id)
        if known and (known.is_parked or scene.tick < known.looked_at + _LOOK_AGAIN_TICKS):
            return known
        held_up_s = known.held_up_s if known else 0.0
        hand_brake = body.actor.get_control().hand_brake
        centre = body.box.centre
        is_held_up = scene.ego.speed < STANDING_MPS and abs(centre - scene.ego.box.centre) < _HOLDS_UP_M
        if is_held_up and not self._waits_for_light(scene):
            held_up_s += _LOOK_AGAIN_TICKS * TICK_S
        may_be_waiting = body.id in self._has_moved and held_up_s < _STAND_OFF_S
        if not hand_brake and may_be_waiting:
            return _Standing(scene.tick, False, held_up_s)
        lane = self._map.get_waypoint(carla.Location(centre.real, centre.imag, body.z))
        off_centre_m = abs(flat(lane.transform.location) - centre)
        if not hand_brake and off_centre_m < lane.lane_width / 2 and self._waits_for_light(scene):
            return _Standing(scene.tick, False, held_up_s)
        is_parked = off_centre_m > _OFF_CENTRE_M / (2 if hand_brake else 1)
        is_parked |= hand_brake and held_up_s > _ABANDONED_S
        is_parked |= _stands_across(body, scene.ego) and lane.is_junction and held_up_s > _STAND_OFF_S
        if hand_brake and not is_parked:
            lamps = int(body.actor.get_light_state())
            is_parked = lamps & _BLINKERS == _BLINKERS or bool(lamps & _BEACONS)
        return _Standing(scene.tick, is_parked, held_up_s)

    def _waits_for_light(self, scene: Scene) -> bool:
        ahead = (light for light in self._lights if 0 < light.station - scene.station < _MAX_QUEUE_M)
        return any(light.actor.state != carla.TrafficLightState.Green for light in ahead)

    def fixed(self, stations: slice, parked: list[Body], scenery: list[Box]) -> list[Obstacle]:
        """Those beside or on these stations. A vehicle that is parked beside the lane could open a door."""
        cars = (body for body in parked if body.kind == "vehicle" and not is_vulnerable(body))
        doors = {car.box for car in cars if not car.has_open_door}
        placed: dict[Box, Obstacle | None] = {}
        for box in (*scenery, *(body.box for body in parked)):
            placed[box] = self._placed.get(box) or self._place(box, stations)
        self._placed = placed
        found = []
        for obstacle in placed.values():
            if obstacle and obstacle.last > stations.start - 3:
                has_door = obstacle.box in doors and obstacle.clearance_m(0.0, 1.0) > 0
                found.append(obstacle._replace(berth_m=_DOOR_BERTH_M) if has_door else obstacle)
        return found

    def moving(self, scene: Scene, stations: slice, bodies: list[Body], cruising: float) -> list[Obstacle]:
        """Slow cyclists who go the ego's way, and oncoming vehicles before the next junction."""
        course, found = self._course, []
        heading = course.headings.item(stations.start)
        self._keeps_up.update(body.id for body in bodies if body.speed > max(_SLOW_SHARE * cruising, _CYCLING_MPS))
        for body in bodies:
            if body.kind != "vehicle" or body.speed < STANDING_MPS:
                continue
            is_slow_cyclist = is_vulnerable(body) and body.speed < _SLOW_SHARE * cruising
            is_slow_cyclist = is_slow_cyclist and not self._is_held_up(scene, body, bodies)
            if not is_slow_cyclist and (body.velocity / heading).real > 0:
                continue
            if obstacle := self._place(body.box, stations):
                at = min(max(int(obstacle.first), 0), len(course.points) - 1)
                along = (body.velocity / course.headings.item(at)).real
                if is_slow_cyclist and along > _PARALLEL_COS * body.speed:
                    found.append(obstacle._replace(berth_m=_CYCLIST_BERTH_M, speed=along))
                elif along < -_PARALLEL_COS * body.speed and not course.junction[stations.start : at + 1].any():
                    found.append(obstacle._replace(berth_m=_ONCOMING_BERTH_M, speed=along))
        return found

    def _is_held_up(self, scene: Scene, cyclist: Body, bodies: list[Body]) -> bool:
        """Whether a two-wheeler is slow only because of a light, of the vehicle before it, or for the moment."""
        leaders = (body for body in bodies if body.kind == "vehicle" and not is_vulnerable(body))
        is_queueing = any(_queues_behind(cyclist, body) and body.speed < cyclist.speed + 1 for body in leaders)
        return is_queueing or cyclist.id in self._keeps_up or self._waits_for_light(scene)

    def _place(self, box: Box, stations: slice) -> Obstacle | None:
        course, first = self._course, max(stations.start - 10, 0)
        at = first + int(np.abs(course.points[first : stations.stop] - box.centre).argmin())
        heading = course.headings.item(at)
        local, turn = (box.centre - course.points.item(at)) / heading, box.heading / heading
        if abs(local.real) > 2 or abs(local.imag) > _BESIDE_M:
            return None
        spans, middle = half_spans(box.half_size, turn), at + local.real
        along_m, across_m = spans.real, spans.imag
        return Obstacle(box, middle - along_m, middle + along_m, local.imag - across_m, local.imag + across_m, _BERTH_M)
