"""What there is to see on one tick: the ego, and the vehicles, walkers and props near it."""

from functools import cached_property
from typing import Literal, NamedTuple

import carla

from collector.geometry import Box, Floats, facing, flat
from collector.navigation.course import Course
from collector.world.actor_boxes import ActorBoxes

SIGHT_M = 70.0
SIGHT_S = 5.0  # and this long at the ego's speed, if that is farther
_SURVEY_TICKS = 10
_SURVEY_MARGIN_M = 30.0  # two vehicles close in by less between two surveys
_OTHER_LEVEL_M, _STEEPEST = 3.0, 0.12  # on a bridge above, or a road below

Kind = Literal["vehicle", "walker", "static"]
_KINDS: tuple[Kind, ...] = ("vehicle", "walker", "static")
_DRIVEN_OVER_M = 0.15  # props lower than this are dirt and plates


class Body(NamedTuple):
    """An actor seen from above. Points and directions are complex numbers x + iy, in the world frame."""

    actor: carla.Actor
    id: int
    kind: Kind
    box: Box
    z: float
    velocity: complex
    speed: float


class _Known(NamedTuple):
    actor: carla.Actor
    kind: Kind
    offset: complex  # of its box
    half_size: complex


def _body(known: _Known, state: carla.ActorSnapshot) -> Body:
    placed, velocity = state.get_transform(), flat(state.get_velocity())
    location, heading = placed.location, facing(placed.rotation)
    box = Box(flat(location) + known.offset * heading, heading, known.half_size)
    return Body(known.actor, state.id, known.kind, box, location.z, velocity, abs(velocity))


class Scene:
    """One tick. It is only good until the next."""

    def __init__(self, lookout: "Lookout", snapshot: carla.WorldSnapshot, ego: Body, station: float, tick: int) -> None:
        self._lookout = lookout
        self.snapshot = snapshot
        self.ego = ego
        self.station = station  # metres along the course
        self.tick = tick  # 0 on the first saved frame; every fifth is saved

    @cached_property
    def speed_limit(self) -> float:
        """In m/s: the road's at the ego's station, and not what the server has told the ego."""
        return self._lookout.speed_limits.item(round(self.station))

    @cached_property
    def others(self) -> list[Body]:
        return self._lookout.nearby(self)

    def within(self, reach_m: float) -> list[Body]:
        """Like `others`, for a longer reach. This looks at every actor of the town."""
        return self._lookout.within(self, reach_m)

    def find(self, actor: carla.Actor) -> Body | None:
        """Any vehicle, walker or prop, however far away. None if it is not in this frame, or dormant and unmeasured."""
        return self._lookout.find(self.snapshot, actor.id)


class Lookout:
    """Makes the scenes of one drive. Far actors are looked at twice a second, and only near ones more often."""

    def __init__(self, world: carla.World, ego: carla.Vehicle, course: Course, speed_limits: Floats) -> None:
        self.speed_limits = speed_limits  # m/s, by station
        self._world, self._course = world, course
        self._ego_id: int = ego.id
        self._ego = _Known(ego, "vehicle", 0j, flat(ego.bounding_box.extent))
        self._boxes = ActorBoxes()
        self._dormant: dict[int, tuple[carla.Actor, Kind]] = {}  # of unknown size until they wake
        self._known: dict[int, _Known] = {}
        self._seen = {self._ego_id}
        self._population = self._next_id = 0
        self._near: list[int] = []
        self._surveyed = -_SURVEY_TICKS
        self._station = 0.0
        self._ticks = 0

    def look(self, snapshot: carla.WorldSnapshot) -> Scene:
        state = snapshot.find(self._ego_id)
        if state is None:
            raise RuntimeError("The ego vehicle is no longer in the world.")
        ego = _body(self._ego, state)
        self._station = self._course.locate(ego.box.centre, self._station)
        scene = Scene(self, snapshot, ego, self._station, self._ticks)
        self._ticks += 1
        return scene

    def find(self, snapshot: carla.WorldSnapshot, actor_id: int) -> Body | None:
        state = snapshot.find(actor_id)
        if state is not None and actor_id not in self._seen:
            self._meet(snapshot)
        elif actor_id in self._dormant:
            self._measure_woken(snapshot)
        return _body(self._known[actor_id], state) if state is not None and actor_id in self._known else None

    def nearby(self, scene: Scene) -> list[Body]:
        snapshot, ego = scene.snapshot, scene.ego
        sight_m = max(SIGHT_M, SIGHT_S * ego.speed)
        if len(snapshot) != self._population or snapshot.has_actor(self._next_id):
            self._meet(snapshot)
        if scene.tick - self._surveyed >= _SURVEY_TICKS:
            self._surveyed = scene.tick
            self._measure_woken(snapshot)
            here = snapshot.find(self._ego_id).get_transform().location
            self._near = [
                state.id
                for state in map(snapshot.find, self._known)
                if state is not None and state.get_transform().location.distance(here) < sight_m + _SURVEY_MARGIN_M
            ]
        return self.within(scene, sight_m, self._near)

    def within(self, scene: Scene, sight_m: float, ids: list[int] | None = None) -> list[Body]:
        ego, states = scene.ego, map(scene.snapshot.find, self._known if ids is None else ids)
        bodies = (_body(self._known[state.id], state) for state in states if state is not None)
        return [
            body
            for body in bodies
            if (away_m := abs(body.box.centre - ego.box.centre)) < sight_m
            and abs(body.z - ego.z) < _OTHER_LEVEL_M + _STEEPEST * away_m
        ]

    def _meet(self, snapshot: carla.WorldSnapshot) -> None:
        new = {state.id for state in snapshot} - self._seen
        self._seen |= new
        self._population, self._next_id = len(snapshot), max(self._seen) + 1
        self._surveyed = -_SURVEY_TICKS
        actors = self._world.get_actors(sorted(new))
        for kind in _KINDS:
            for actor in actors.filter(f"{kind}.*"):
                self._measure(actor, kind)

    def _measure(self, actor: carla.Actor, kind: Kind) -> None:
        box = self._boxes.of(actor)
        if box is None:
            self._dormant[actor.id] = actor, kind
        elif kind != "static" or 2 * box.extent[2] > _DRIVEN_OVER_M:
            self._known[actor.id] = _Known(actor, kind, complex(*box.centre[:2]), complex(*box.extent[:2]))

    def _measure_woken(self, snapshot: carla.WorldSnapshot) -> None:
        waiting, self._dormant = self._dormant, {}
        for actor_id, (actor, kind) in waiting.items():
            if snapshot.has_actor(actor_id):
                self._measure(actor, kind)
