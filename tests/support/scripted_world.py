"""A world without a server, in which the expert drives in closed loop for about a millisecond a tick.

The map, the course, the scenes and the ego's dynamics are the real ones. The other actors follow scripts, and never
make room for the ego.
"""

import cmath
import itertools
import math
from fnmatch import fnmatch
from types import SimpleNamespace
from typing import NamedTuple

import carla
import numpy as np
import shapely

from collector.expert.builtin import Expert
from collector.expert.interface import Decision, Task
from collector.geometry import transform
from collector.navigation.signals import RouteSignals
from collector.navigation.stop_lines import TownSignals
from collector.world.actors import ActorTracker
from collector.world.scene import SceneBuilder
from collector.world.scenery import Scenery
from routestore.frames.clock import TICK_S
from routestore.routes import Route
from simulator import blueprints, bodies, doors
from simulator.habits import Habits
from simulator.settings import StandinSettings

CAR, VAN, AMBULANCE = "vehicle.lincoln.mkz_2020", "vehicle.mercedes.sprinter", "vehicle.ford.ambulance"
BICYCLE, WALKER = "vehicle.gazelle.omafiets", "walker.pedestrian.0001"
LAMPS = carla.VehicleLightState
_LIBRARY = blueprints.library("ue4")
_DYNAMICS = bodies.Dynamics(StandinSettings())
_LEVEL_GROUND = SimpleNamespace(terrain_z=0.0, is_level=True)
_NEAR_M = 10.0  # between two middles; gaps are measured within this


class Actor:
    """Answers as a `carla.Actor` does, and as its snapshot. It goes straight on at `speed`.

    `script(actor, world)` runs before each tick. One that `is_teleported` moves, but reports no speed.
    """

    is_dormant = False
    throttle = 0.0
    open_door = 0  # 1 on its right, -1 on its left

    def __init__(
        self, type_id, centre, heading=1, speed=0.0, *, hand_brake=False, lamps=0, is_teleported=False, script=None
    ):
        self.id, self.type_id = None, type_id
        self.centre, self.heading, self.speed = complex(centre), complex(heading), speed
        self.hand_brake, self.lamps, self.is_teleported, self.script = hand_brake, lamps, is_teleported, script
        blueprint = _LIBRARY.get(type_id, blueprints.Blueprint([]))
        self.attributes = {name: values[0] for name, _, values, _ in blueprint.attributes}
        self.half_size = complex(*blueprint.half[:2])
        self.bounding_box = carla.BoundingBox(carla.Location(z=blueprint.half[2]), carla.Vector3D(*blueprint.half))

    def get_transform(self):
        return transform(self.centre, 0.0, self.heading)

    def get_location(self):
        return self.get_transform().location

    def get_velocity(self):
        velocity = 0j if self.is_teleported else self.speed * self.heading
        return carla.Vector3D(velocity.real, velocity.imag, 0.0)

    def get_control(self):
        return carla.VehicleControl(throttle=self.throttle, hand_brake=self.hand_brake)

    def get_light_state(self):
        return self.lamps

    def get_speed_limit(self):
        return bodies.DEFAULT_LIMIT_KMH


def signal(type_id, trigger, heading, half_size=1.5 + 1.5j, **options):
    """A traffic light, which starts red, or a stop sign. It faces traffic that has this heading."""
    actor = Actor(type_id, trigger, heading * 1j, **options)
    actor.trigger_volume = carla.BoundingBox(carla.Location(z=1), carla.Vector3D(half_size.real, half_size.imag, 1))
    actor.state = carla.TrafficLightState.Red
    return actor


def stream(rng, through, heading, speed, gaps_m, span_m, **options):
    """Cars that never brake, from `span_m[0]` to `span_m[1]` past a point. Gaps are from middle to middle."""
    cars, at_m = [], span_m[1] - rng.uniform(0, gaps_m[1])
    while at_m > span_m[0]:
        cars.append(Actor(CAR, through + heading * at_m, heading, speed, **options))
        at_m -= rng.uniform(*gaps_m)
    return cars


class _Actors(list):
    def filter(self, pattern):
        return [actor for actor in self if fnmatch(actor.type_id, pattern)]


def _outlines(centres, headings, half_size):
    corners = np.array([half_size, half_size.conjugate(), -half_size, -half_size.conjugate()])
    points = np.array(centres)[:, None] + np.array(headings)[:, None] * corners
    return shapely.polygons(np.stack((points.real, points.imag), axis=2))


class Drive(NamedTuple):
    """Each array has one entry for each tick."""

    finished: bool
    time_s: np.ndarray
    centre: np.ndarray
    speed: np.ndarray
    decisions: list[Decision]
    gaps_m: dict[Actor, float]  # the least room between the ego and each actor that came near

    @property
    def least_gap_m(self):
        return min(self.gaps_m.values(), default=math.inf)

    @property
    def acceleration(self):
        """Over the tick that follows each decision but the last."""
        return np.diff(self.speed) / TICK_S

    def blames(self, actor):
        """For each tick, whether the expert named this actor as a cause."""
        return np.array([any(cause.id == actor.id for cause in each.causes) for each in self.decisions])


class ScriptedWorld:
    """Answers as a `carla.World` does, and as its snapshot. The map has no scenery."""

    def __init__(self, planner, points, actors=(), *, limit, speed=0.0, start=None, vehicle=CAR):
        """The route leads through `points`. The ego begins at `start`, or on the route; speeds are in m/s."""
        self.roads, self._limit = planner.roads, limit
        self.course = planner.plan(Route("Scripted", (), tuple((at.real, at.imag, 0.0) for at in points)))
        self.ego = Actor(vehicle, self.course.points[0] if start is None else start, self.course.headings[0], speed)
        self.frame, self._ids, self._actors = 0, itertools.count(1), {}
        for actor in (self.ego, *actors):
            self.add(actor)
        self._body = bodies.Bodies(_DYNAMICS, _LEVEL_GROUND, Habits(neutral_s=0.0))
        pose = [self.ego.centre.real, self.ego.centre.imag, 0, 0, math.degrees(cmath.phase(self.ego.heading)), 0]
        self._body.add(self._body.new(self.ego.id, vehicle, _LIBRARY[vehicle], pose))
        self._body.table[bodies.SPEED] = speed
        self.tracker, self.signals = ActorTracker(self, self.ego), TownSignals(self, self.roads.map)

    @property
    def time_s(self):
        return self.frame * TICK_S

    def add(self, actor):
        actor.id = next(self._ids)
        self._actors[actor.id] = actor

    def remove(self, actor):
        del self._actors[actor.id]

    def drive(self, limit_s, each_tick=None, beyond_m=0):
        """Until `beyond_m` past the end of the route, or for `limit_s` seconds."""
        course, ego = self.course, self.ego
        signals, scenery = RouteSignals(self.signals, course), Scenery(self, self.roads.map)
        expert = Expert(Task(self, ego, course, signals, self.roads, scenery))
        scenes = SceneBuilder(self.tracker, course, np.full(len(course.points), float(self._limit)))
        states, decisions, meetings = [], [], {}
        while (scene := scenes.build(self)).station < course.end + beyond_m and self.time_s < limit_s:
            if each_tick:
                each_tick(self)
            states.append((self.time_s, ego.centre, ego.speed))
            decisions.append(expert.step(scene))
            self._move_ego(decisions[-1])
            for actor in list(self._actors.values())[1:]:
                if actor.script:
                    actor.script(actor, self)
                actor.centre += actor.speed * actor.heading * TICK_S
                if actor.half_size and abs(actor.centre - ego.centre) < _NEAR_M:
                    meetings.setdefault(actor, []).append((ego.centre, ego.heading, actor.centre, actor.heading))
            self.frame += 1
        gaps_m = {actor: self._least_gap_m(actor, poses) for actor, poses in meetings.items()}
        return Drive(scene.station >= course.end, *map(np.array, zip(*states, strict=True)), decisions, gaps_m)

    def _move_ego(self, decision):
        state = self._body.table[:, 0]
        state[[bodies.THROTTLE, bodies.STEER, bodies.BRAKE]] = decision.throttle, decision.steer, decision.brake
        self._body.step(TICK_S)
        x, y, yaw, self.ego.speed = state[[bodies.X, bodies.Y, bodies.YAW, bodies.SPEED]].tolist()
        self.ego.centre, self.ego.heading = complex(x, y), cmath.rect(1, yaw)

    def _least_gap_m(self, actor, poses):
        columns = list(zip(*poses, strict=True))
        ours, theirs = _outlines(*columns[:2], self.ego.half_size), _outlines(*columns[2:], actor.half_size)
        return float(shapely.distance(ours, theirs).min())

    def get_actors(self, ids=None):
        return _Actors(self._actors.values() if ids is None else filter(None, map(self._actors.get, ids)))

    def get_environment_objects(self, label):
        return []

    def get_level_bbs(self, label):
        return []

    def project_point(self, start, direction, reach_m):
        """Rays meet only open doors."""
        end = start + direction * reach_m
        ray = shapely.LineString([(start.x, start.y), (end.x, end.y)])
        for car in self._actors.values():
            hinge = car.centre + car.heading * complex(0.42 * car.half_size.real, car.open_door * car.half_size.imag)
            tip = hinge - car.heading * cmath.rect(doors.LENGTH_M, -car.open_door * doors.OPEN_RAD)
            door = shapely.LineString([(hinge.real, hinge.imag), (tip.real, tip.imag)])
            if car.open_door and (hit := ray.intersection(door)):
                return SimpleNamespace(location=carla.Location(hit.x, hit.y, start.z), label=carla.CityObjectLabel.Car)
        return None

    def get_snapshot(self):
        return self

    def get_settings(self):
        return carla.WorldSettings()

    def get_blueprint_library(self):
        return SimpleNamespace(find=str)

    def spawn_actor(self, blueprint, pose, attach_to):
        """The scorer's collision sensor, which stays silent. `Drive.gaps_m` tells of collisions."""
        return SimpleNamespace(listen=lambda _: None, stop=lambda: None, destroy=lambda: None)

    @property
    def timestamp(self):
        return SimpleNamespace(elapsed_seconds=self.time_s)

    def find(self, actor_id):
        return self._actors.get(actor_id)

    def has_actor(self, actor_id):
        return actor_id in self._actors

    def __iter__(self):
        return iter(self._actors.values())

    def __len__(self):
        return len(self._actors)
