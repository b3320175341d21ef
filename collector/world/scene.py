"""What an expert or a scenario sees on one tick: the ego, and the vehicles, walkers and props near it."""

from functools import cached_property
from typing import NamedTuple

import carla

from collector.geometry import Box, Floats, facing, flat
from collector.navigation.course import Course
from collector.world.actors import ActorKind, ActorState, ActorTracker, TrackedActor

SIGHT_M = 70.0
SIGHT_S = 5.0  # the sight grows to this many seconds at the ego's speed
# An actor is on another level, such as a bridge, if it is higher or lower than the steepest road explains.
_LEVEL_TOLERANCE_M, _MAX_SLOPE = 3.0, 0.12
_ORIGIN_MARGIN_M = 10.0  # the tracker measures to an actor's origin, and a scene to its box seen from above
_MIN_PROP_HEIGHT_M = 0.15  # lower props are dirt and plates, which a car drives over


class Body(NamedTuple):
    """An actor seen from above. Points and directions are complex numbers x + iy, in the world frame."""

    actor: carla.Actor
    id: int
    kind: ActorKind
    box: Box
    z: float
    velocity: complex
    speed: float
    height_m: float = 1.5
    has_open_door: bool = False  # the box then includes it; only the built-in expert finds these


def _body(tracked: TrackedActor, state: carla.ActorSnapshot, offset: complex, half_size: complex) -> Body:
    pose, velocity = state.get_transform(), flat(state.get_velocity())
    location, heading = pose.location, facing(pose.rotation)
    box = Box(flat(location) + offset * heading, heading, half_size)
    height_m = 2 * tracked.known_box().extent[2]
    return Body(tracked.actor, tracked.id, tracked.kind, box, location.z, velocity, abs(velocity), height_m)


def _other_body(tracked: TrackedActor, state: carla.ActorSnapshot) -> Body | None:
    """None for an actor of unknown size, and for a flat prop."""
    box = tracked.box
    if box is None or (tracked.kind == "static" and 2 * box.extent[2] <= _MIN_PROP_HEIGHT_M):
        return None
    return _body(tracked, state, complex(box.centre[0], box.centre[1]), complex(box.extent[0], box.extent[1]))


class Scene:
    """One tick. It is valid only until the next tick."""

    def __init__(
        self,
        actors: ActorTracker,
        snapshot: carla.WorldSnapshot,
        ego: Body,
        station: float,
        speed_limit: float,
        tick: int,
    ) -> None:
        self._actors = actors
        self.snapshot = snapshot
        self.ego = ego
        self.station = station  # metres along the course
        self.speed_limit = speed_limit  # the road's, in m/s; not the figure that the server has told the ego
        self.tick = tick  # 0 on the first saved frame

    @cached_property
    def others(self) -> list[Body]:
        return self.around(max(SIGHT_M, SIGHT_S * self.ego.speed))

    def around(self, reach_m: float) -> list[Body]:
        """Like `others`, for any reach. It can miss for half a second an actor that was moved here from afar."""
        return self._on_our_level(self._actors.around(self.snapshot, reach_m), reach_m)

    def within(self, reach_m: float) -> list[Body]:
        """Like `others`, for a longer reach. This looks at every actor of the town."""
        return self._on_our_level(self._actors.within(self.snapshot, reach_m + _ORIGIN_MARGIN_M), reach_m)

    def find(self, actor: carla.Actor) -> Body | None:
        """Any vehicle, walker or prop, however far away. None if it is not in this frame, or its size is unknown."""
        found = self._actors.find(self.snapshot, actor.id)
        return None if found is None else _other_body(*found)

    def _on_our_level(self, candidates: list[ActorState], reach_m: float) -> list[Body]:
        ego, bodies = self.ego, []
        for tracked, state in candidates:
            body = _other_body(tracked, state)
            if body is None:
                continue
            distance_m = abs(body.box.centre - ego.box.centre)
            if distance_m < reach_m and abs(body.z - ego.z) < _LEVEL_TOLERANCE_M + _MAX_SLOPE * distance_m:
                bodies.append(body)
        return bodies


class SceneBuilder:
    """Makes the scene of each tick of one drive, and follows the ego's progress along the course."""

    def __init__(self, actors: ActorTracker, course: Course, speed_limits: Floats) -> None:
        """`speed_limits` is in m/s, by station."""
        self._actors, self._course, self._speed_limits = actors, course, speed_limits
        self._ego_half_size = complex(*actors.ego.known_box().extent[:2])
        self._station = 0.0
        self._ticks = 0

    def build(self, snapshot: carla.WorldSnapshot) -> Scene:
        """Call it once on each tick."""
        actors = self._actors
        ego = _body(actors.ego, actors.ego_state(snapshot), 0j, self._ego_half_size)
        self._station = self._course.locate(ego.box.centre, self._station)
        speed_limit = self._speed_limits.item(round(self._station))
        scene = Scene(actors, snapshot, ego, self._station, speed_limit, self._ticks)
        self._ticks += 1
        return scene
