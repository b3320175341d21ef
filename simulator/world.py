"""One episode: a town, its actors and the time."""

import math
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from simulator import bodies as table
from simulator import doors, shapes
from simulator.blueprints import WRONG_HALF_SIZES, Blueprint, with_mesh
from simulator.bodies import Bodies, Dynamics
from simulator.contacts import Contact, Contacts
from simulator.errors import RefusedError
from simulator.geometry import Array, Pose, compose
from simulator.habits import Habits
from simulator.large_map import HERO_ROLES, MIN_SPAWN_HEIGHT_M, TILE_LOAD_S, TILE_M, LargeMap
from simulator.roadside import PAINTS
from simulator.signals import Signals
from simulator.town import Town
from simulator.weather import Weather
from simulator.wire import ACTIVE, DORMANT, EPISODE_HEAD, PLAIN_ACTOR, Label, Record, box_record

ORIGIN = (0.0,) * 6
MAP_CHANGED = 1
BRAKE_LIGHT = 8
FALLEN_THROUGH_M = 3.0
CLOTHES = ((50, 60, 200), (190, 120, 40), (60, 180, 220), (200, 200, 200))
PROP_COLOUR = (30, 120, 235)


@dataclass
class Actor:
    id: int
    description: Record
    box: list[float] = field(default_factory=lambda: [0.0] * 7)
    label: Label | None = None
    parent: int = 0
    token: bytes = b""
    mount: Pose = ORIGIN
    """The pose of an actor that is not a body: on its parent, or else in the world."""
    open_doors: set[int] = field(default_factory=set)

    @property
    def type_id(self) -> str:
        return str(self.description[1])

    @property
    def attributes(self) -> dict[str, str]:
        return {name: value for name, _, value in self.description[2]}

    def record(self) -> Record:
        tags = bytes([self.label] if self.label else [])
        return [self.id, self.parent, self.description, box_record(self.box, self.id), tags, self.token]


class World:
    """Actor ids come from `ids`, which goes on counting from one episode to the next."""

    def __init__(self, town: Town, dynamics: Dynamics, ids: Iterator[int], habits: Habits) -> None:
        self.town, self._ids, self.habits = town, ids, habits
        self.large_map = LargeMap() if habits.large_map else None
        self._heroes: list[int] = []
        self._sign_places = np.array([sign.at for sign in town.signs], complex)
        self.episode, self.seconds, self.weather = secrets.randbits(62) + 1, 0.0, Weather()
        self.spectator = Actor(next(ids), [0, "spectator", []])
        self.actors = {self.spectator.id: self.spectator}
        self.mounted = dict(self.actors)
        """The actors that are neither bodies nor signals."""
        for sign in town.signs:
            actor = Actor(next(ids), [0, sign.type_id, []], sign.trigger, sign.label, mount=sign.pose)
            if sign.type_id == "traffic.stop":
                actor.box[2] -= habits.stop_trigger_depth_m
            self.actors[actor.id] = actor
        self.signals = Signals(town.signs, town.roads.light_cycles, self.spectator.id + 1)
        self.bodies = Bodies(dynamics, town.roads.ground, habits)
        self.watched: set[int] = set()
        """The bodies that carry a sensor."""
        self.contacts: list[Contact] = []
        self._collisions = Contacts(self.bodies, town)
        self._models: dict[int, Array] = {}
        self._doors: dict[int, Array] = {}
        """The parts of the open doors of each vehicle that has any."""
        self._all_models: tuple[Array, Array] | None = None

    def actor(self, actor_id: int) -> Actor:
        if actor_id not in self.actors:
            raise RefusedError(f"Actor could not be found in the registry. Actor Id: {actor_id}")
        return self.actors[actor_id]

    def column(self, actor_id: int) -> int:
        """Of a body, in the table."""
        if actor_id not in self.bodies.column:
            raise RefusedError(f"{self.actor(actor_id).type_id} does not support this call. Actor Id: {actor_id}")
        return self.bodies.column[actor_id]

    def pose(self, actor: Actor) -> Pose:
        if actor.id in self.bodies.column:
            return self.bodies.pose(actor.id)
        return compose(self.pose(self.actors[actor.parent]), actor.mount) if actor.parent else actor.mount

    def place(self, actor: Actor, pose: Pose) -> None:
        if actor.id in self.bodies.column:
            self.bodies.place(self.bodies.column[actor.id], pose)
        else:
            actor.mount = pose

    def spawn(self, description: Record, blueprint: Blueprint, pose: Pose, parent: int) -> Actor:
        carrier = self.actor(parent) if parent else None
        actor = Actor(next(self._ids), description)
        if actor.type_id.startswith("sensor."):
            actor.parent, actor.mount = parent, pose
            self.mounted[actor.id] = actor
        else:
            blueprint = with_mesh(blueprint, actor.attributes)
            where = compose(self.pose(carrier), pose) if carrier else pose
            body = Bodies.new(actor.id, actor.type_id, blueprint, where)
            if blueprint.mass_kg and self._collisions.obstructed(body):
                raise RefusedError("Spawn failed because of collision at spawn position")
            actor.box, actor.label = [0.0, 0.0, float(body[table.LIFT, 0]), *blueprint.half, 0.0], blueprint.label
            if self.habits.wrong_two_wheeler_boxes:
                actor.box[3:6] = WRONG_HALF_SIZES.get(actor.type_id, blueprint.half)
            self._models[actor.id] = _model(actor, blueprint)
            self.bodies.add(body)
            if self.large_map and any(role in actor.attributes.get("role_name", "") for role in HERO_ROLES):
                self._add_hero(self.large_map, actor, where)
        self.actors[actor.id] = actor
        self._cast_changed()
        return actor

    def move_door(self, vehicle: Actor, door: int, *, to_open: bool) -> None:
        """As in CARLA, nothing happens to a vehicle without such a door."""
        if not vehicle.type_id.startswith("vehicle."):
            raise RefusedError(f"Actor is not a vehicle. Actor Id: {vehicle.id}")
        if vehicle.attributes.get("has_dynamic_doors") == "true":
            moved = doors.named_by(door)
            vehicle.open_doors = vehicle.open_doors | moved if to_open else vehicle.open_doors - moved
            self._doors.pop(vehicle.id, None)
            if vehicle.open_doors:
                self._doors[vehicle.id] = doors.open_parts(
                    self._models[vehicle.id], vehicle.box[3:6], vehicle.open_doors
                )
            self._cast_changed()

    def _add_hero(self, large_map: LargeMap, hero: Actor, pose: Pose) -> None:
        """The call blocks while the tiles load. There was no ground before that, to refuse a spawn that is too low."""
        place = np.array([complex(*pose[:2])])
        if not large_map.is_loaded(place)[0]:
            time.sleep(TILE_LOAD_S)
            if pose[2] - self.town.roads.ground.under(place, pose[2])[0][0] < MIN_SPAWN_HEIGHT_M:
                self.place(hero, [*pose[:2], pose[2] - FALLEN_THROUGH_M, *pose[3:]])
        self._heroes.append(hero.id)
        self._follow_heroes(large_map)

    def _follow_heroes(self, large_map: LargeMap) -> None:
        self._heroes = [hero for hero in self._heroes if hero in self.bodies.column]
        poses = [self.bodies.pose(hero) for hero in self._heroes]
        if not poses and large_map.spectator_as_ego:
            poses = [self.spectator.mount]
        large_map.follow([complex(*pose[:2]) for pose in poses])

    def _put_far_actors_to_sleep(self, large_map: LargeMap) -> None:
        t = self.bodies.table
        t[table.IS_DORMANT] = large_map.is_dormant(t[table.X] + 1j * t[table.Y])
        self.signals.states["state"] = np.where(large_map.is_dormant(self._sign_places), DORMANT, ACTIVE)

    def is_dormant(self, actor: Actor) -> bool:
        if actor.id in self.bodies.column:
            return bool(self.bodies.table[table.IS_DORMANT, self.bodies.column[actor.id]])
        is_signal = actor.type_id.startswith("traffic.")
        return is_signal and self.signals.states["state"][actor.id - self.signals.first_id] == DORMANT

    def loaded_scenery(self) -> list[tuple[Label, list[float]]]:
        if self.large_map is None:
            return self.town.scenery.objects
        reach_m = min(self.large_map.tile_reach_m, TILE_M / 2)
        return [each for at in self.large_map.centres[:1] for each in self.town.scenery.objects_near(at, reach_m)]

    @property
    def origin(self) -> complex:
        """Of the engine's own frame. Snapshots are global, but a sensor's header and `cast_ray` count from here."""
        return self.large_map.origin if self.large_map else 0j

    def destroy(self, actor: Actor) -> None:
        """Sensors outlive their parent, as in CARLA, and stay where they were."""
        if actor is self.spectator or actor.type_id.startswith("traffic."):
            raise RefusedError(f"{actor.type_id} is part of the map and cannot be destroyed")
        for child in self.mounted.values():
            if child.parent == actor.id:
                child.mount, child.parent = self.pose(child), 0
        if self.mounted.pop(actor.id, None) is None:
            self.bodies.remove(actor.id)
            del self._models[actor.id]
            self._doors.pop(actor.id, None)
        del self.actors[actor.id]
        self._cast_changed()

    def _cast_changed(self) -> None:
        self.watched = {actor.parent for actor in self.mounted.values()} & self.bodies.column.keys()
        self._all_models = None

    def step(self, dt: float) -> None:
        self.seconds += dt
        self.signals.advance(dt)
        self.contacts = []
        if self.bodies.column:
            self.bodies.step(dt)
            self.contacts = self._collisions.resolve(self.watched, self._doors)
            self.bodies.pass_signals(self.town.triggers, self.town.stop_triggers, self.signals)
        if self.large_map:
            self._follow_heroes(self.large_map)
            self._put_far_actors_to_sleep(self.large_map)

    def state(self, dt: float, *, is_new: bool) -> bytes:
        """The payload of the episode state."""
        origin = int(self.origin.real), int(self.origin.imag), 0
        return b"".join(
            [
                EPISODE_HEAD.pack(self.episode, time.monotonic(), dt, *origin, MAP_CHANGED * is_new),
                self.signals.states.tobytes(),
                self.bodies.states(self.signals) if self.bodies.column else b"",
                *(PLAIN_ACTOR.pack(actor.id, ACTIVE, *self.pose(actor)) for actor in self.mounted.values()),
            ]
        )

    def moving_parts(self, around: complex, within_m: float = math.inf) -> Array:
        """The parts of the bodies that are in reach from a point."""
        if self._all_models is None:
            ids, each = [*self._models, *self._doors], [*self._models.values(), *self._doors.values()]
            columns = np.array([self.bodies.column[actor_id] for actor_id in ids], np.intp)
            owners = columns.repeat([len(model) for model in each])
            self._all_models = np.vstack([np.zeros((0, shapes.PART_COLUMNS)), *each]), owners
        models, owners = self._all_models
        t = self.bodies.table
        at = t[table.X] + 1j * t[table.Y]
        near = np.flatnonzero(np.abs(at - around)[owners] < np.minimum(models[:, shapes.REACH], within_m))
        owners = owners[near]
        parts = shapes.placed(models[near], at[owners], t[table.Z, owners], t[table.YAW, owners])
        braking = (t[table.LAMPS].astype(int) & BRAKE_LIGHT)[owners] * (parts[:, shapes.COLOUR] == shapes.TAIL_LAMP).T
        parts[braking.all(axis=0), shapes.COLOUR] = shapes.BRAKE_LAMP
        return parts


def _model(actor: Actor, blueprint: Blueprint) -> Array:
    if blueprint.label == Label.PEDESTRIAN:
        return shapes.person(blueprint.half, CLOTHES[actor.id % len(CLOTHES)])
    if not blueprint.mass_kg and blueprint.label == Label.CAR:
        return shapes.car(blueprint.half, PAINTS[actor.id % len(PAINTS)], blueprint.label)
    if not blueprint.mass_kg:
        return shapes.block(blueprint.half, PROP_COLOUR, blueprint.label)
    red, green, blue = (float(value) for value in actor.attributes["color"].split(",")[:3])
    build = shapes.cycle if blueprint.label in (Label.BICYCLE, Label.MOTORCYCLE) else shapes.car
    return build(blueprint.half, (blue, green, red), blueprint.label)
