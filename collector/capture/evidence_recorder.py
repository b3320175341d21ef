"""Writes the evidence of a drive. It watches the car and has no say in how it is driven."""

import math
import time
from collections.abc import Iterable
from pathlib import Path
from queue import Empty, SimpleQueue

import carla

from collector.geometry import point
from collector.navigation.stop_lines import TownSignal, TownSignals, lane_id
from collector.world.actors import ActorTracker
from routestore import evidence
from routestore.evidence import (
    ActorState,
    Collision,
    Header,
    LaneId,
    LaneState,
    Pose,
    ScenarioEvent,
    ScenarioStep,
    Tick,
)
from routestore.routes import Point
from scoring.rules import LANE_STEP_M, LIGHT_REACH_M, STOP_REACH_M, TAIL_MARGIN_M, Criteria

BACKGROUND_ROLES = ("background", "autopilot")
TRAFFIC_REACH_M = 100.0  # the leaderboard keeps its background traffic around the ego; ours roams the town
_NEARBY_EVERY_TICKS = 20
_NEARBY_SIGNAL_M = LIGHT_REACH_M + 55.0  # no car covers the extra 55 m in one second
_QUIET_S = 0.05


def _state_of(actor_id: int, snapshot: carla.WorldSnapshot) -> ActorState:
    if (state := snapshot.find(actor_id)) is None:
        return ActorState(actor_id, None)
    velocity = state.get_velocity()
    return ActorState(actor_id, point(state.get_transform().location), math.hypot(velocity.x, velocity.y))


class EvidenceRecorder:
    """Make it once the ego has settled, call `tick` after every simulator tick, and `finish` once."""

    def __init__(
        self,
        world: carla.World,
        carla_map: carla.Map,
        actors: ActorTracker,
        signals: TownSignals,
        path: list[Pose],
        out: Path,
    ) -> None:
        # The rules that scenarios hand to the scorer. Set them before `tick`.
        self.oncoming_allowed = False  # an obstacle can only be passed in the oncoming lane
        self.timeout_running = False  # some scenario's own timeout runs
        self.emergency_vehicle: int | None = None  # its id. It must be ahead when this is unset, or the drive ends.
        self._noted: list[tuple[int, ScenarioStep, tuple[int, ...]]] = []
        self._world, self._map, self._actors = world, carla_map, actors
        self._ego = actors.ego.actor
        self._signals = signals.along(path)
        header = Header(
            path=[(float(x), float(y), float(z), float(yaw)) for x, y, z, yaw in path],
            half_length_m=actors.ego.known_box().extent[0],
            lights=tuple(signal.as_light() for signal in self._signals if signal.is_light),
            stop_signs=tuple(signal.as_stop_sign() for signal in self._signals if not signal.is_light),
        )
        self._tail_m = header.half_length_m + TAIL_MARGIN_M
        self._criteria = Criteria(header)
        self._log = evidence.EvidenceWriter(out, header)
        self._near_traffic: list[int] = []
        self._near_lights: list[TownSignal] = []
        self._near_stops: list[Point] = []
        self._ticks = 0
        self._started = time.monotonic()
        self._events: SimpleQueue[Collision] = SimpleQueue()
        blueprint = world.get_blueprint_library().find("sensor.other.collision")
        self._sensor = world.spawn_actor(blueprint, carla.Transform(), attach_to=self._ego)
        self._sensor.listen(self._on_collision)

    @property
    def ended(self) -> bool:
        """Completed, blocked, deviated or timed out."""
        return self._criteria.over

    @property
    def has_fault(self) -> bool:
        """The route can no longer be accepted."""
        return self._criteria.has_fault

    @property
    def completion(self) -> float:
        """Percent of the route, as it will be scored."""
        return self._criteria.completion

    def note_scenario(self, number: int, what: ScenarioStep, actors: Iterable[int] = ()) -> None:
        """Logs an event of scenario `number` with the next `tick`, and where the server then has these actors."""
        self._noted.append((number, what, tuple(actors)))

    def tick(self, snapshot: carla.WorldSnapshot) -> None:
        state = self._actors.ego_state(snapshot)
        placed, velocity = state.get_transform(), state.get_velocity()
        location, yaw_deg = placed.location, placed.rotation.yaw
        position = point(location)
        if self._ticks % _NEARBY_EVERY_TICKS == 0:
            self._find_nearby(snapshot, position)
        self._ticks += 1
        waypoint = self._map.get_waypoint(location)
        centre = waypoint.transform
        red = tuple(
            light.actor.id
            for light in self._near_lights
            if math.dist(light.trigger, position) <= LIGHT_REACH_M and light.actor.state == carla.TrafficLightState.Red
        )
        tick = Tick(
            snapshot.frame,
            snapshot.timestamp.elapsed_seconds,
            position,
            yaw_deg,
            (velocity.x, velocity.y),
            self._ego.get_speed_limit(),  # not the road's: the leaderboard times a route by the server's figure
            LaneState(
                lane_id(waypoint), waypoint.is_junction, centre.rotation.yaw, self._outside_m(location, waypoint)
            ),
            self._traffic_speed(snapshot),
            red,
            self._tail_lane(position, yaw_deg) if red else None,
            self._lane_ahead(waypoint) if self._near_stops else (),
            self.oncoming_allowed,
            self.timeout_running,
            self._emergency_pose(snapshot),
        )
        self._log.add(tick)
        self._criteria.tick(tick)
        for number, what, ids in self._noted:
            event = ScenarioEvent(snapshot.frame, number, what, tuple(_state_of(each, snapshot) for each in ids))
            self._log.add(event)
            self._criteria.scenario_event(event)
        self._noted.clear()
        while not self._events.empty():
            self._collided(self._events.get())

    def finish(self) -> None:
        """Completes the evidence and destroys the collision sensor."""
        # Collisions come on a stream of their own, which says nothing on a tick without one. The server has sent
        # them all by the time it answers a later call; after that, wait until the stream falls quiet.
        self._world.get_settings()
        try:
            while True:
                self._collided(self._events.get(timeout=_QUIET_S))
        except Empty:
            self._sensor.stop()
        self._sensor.destroy()
        while not self._events.empty():
            self._collided(self._events.get())
        self._log.finish(time.monotonic() - self._started)

    def _on_collision(self, event: carla.CollisionEvent) -> None:
        other = event.other_actor
        self._events.put(Collision(event.frame, other.id, other.type_id, point(event.normal_impulse)))

    def _collided(self, event: Collision) -> None:
        self._log.add(event)
        self._criteria.collision(event)

    def _find_nearby(self, snapshot: carla.WorldSnapshot, position: Point) -> None:
        """Once a second, picks out what is near enough to be looked at on every tick."""
        self._near_traffic = [
            tracked.id
            for tracked, _ in self._actors.within(snapshot, TRAFFIC_REACH_M)
            if tracked.kind == "vehicle" and tracked.attributes.get("role_name") in BACKGROUND_ROLES
        ]
        near = [signal for signal in self._signals if math.dist(signal.trigger, position) <= _NEARBY_SIGNAL_M]
        self._near_lights = [signal for signal in near if signal.is_light]
        self._near_stops = [signal.trigger for signal in near if not signal.is_light]

    def _emergency_pose(self, snapshot: carla.WorldSnapshot) -> Pose | None:
        state = None if self.emergency_vehicle is None else snapshot.find(self.emergency_vehicle)
        if state is None:
            return None
        placed = state.get_transform()
        return (*point(placed.location), placed.rotation.yaw)

    def _traffic_speed(self, snapshot: carla.WorldSnapshot) -> float | None:
        velocities = [state.get_velocity() for state in map(snapshot.find, self._near_traffic) if state is not None]
        return sum(math.hypot(each.x, each.y) for each in velocities) / len(velocities) if velocities else None

    def _outside_m(self, location: carla.Location, driving: carla.Waypoint) -> float:
        gap_m: float = location.distance(driving.transform.location)
        width_m: float = driving.lane_width
        # Looking for a parking lane is slow where there is none, and none is nearer than the lane the car is in.
        if gap_m > width_m / 2 and (parking := self._map.get_waypoint(location, lane_type=carla.LaneType.Parking)):
            gap_m, width_m = min((gap_m, width_m), (location.distance(parking.transform.location), parking.lane_width))
        return gap_m - width_m / 2

    def _tail_lane(self, position: Point, yaw_deg: float) -> LaneId:
        (x, y, z), yaw = position, math.radians(yaw_deg)
        tail = carla.Location(x - self._tail_m * math.cos(yaw), y - self._tail_m * math.sin(yaw), z)
        return lane_id(self._map.get_waypoint(tail))

    def _lane_ahead(self, waypoint: carla.Waypoint) -> tuple[Point, ...]:
        points = [point(waypoint.transform.location)]
        if all(math.dist(points[0], trigger) > STOP_REACH_M for trigger in self._near_stops):
            return ()
        while len(points) <= STOP_REACH_M / LANE_STEP_M and (ahead := waypoint.next(LANE_STEP_M)):
            waypoint = ahead[0]
            points.append(point(waypoint.transform.location))
        return tuple(points)
