"""Keeps track of the actors around the ego. The expert's scene, the labels and the evidence all ask here."""

from functools import cached_property
from typing import Literal, cast, get_args

import carla
import numpy as np

from collector.geometry import flat
from collector.world.actor_boxes import ActorBox, ActorBoxes

ActorKind = Literal["vehicle", "walker", "static"]

_KINDS = get_args(ActorKind)
_SIGNAL_TYPES = ("traffic.traffic_light", "traffic.stop")
_MAX_SCAN_AGE_TICKS = 10
_SCAN_MARGIN_M = 30.0  # two vehicles approach each other by less than this between two scans


class TrackedActor:
    """A vehicle, walker or prop, with the facts about it that never change."""

    def __init__(self, actor: carla.Actor, kind: ActorKind, boxes: ActorBoxes) -> None:
        self.actor = actor
        self.id: int = actor.id
        self.kind = kind
        self.commanded: carla.VehicleControl | None = None  # the ego's last control, without a scenario's noise
        self._boxes = boxes
        self._box = boxes.of(actor)

    @property
    def box(self) -> ActorBox | None:
        """None while its size is unknown, because it has been dormant since it appeared."""
        if self._box is None:
            self._box = self._boxes.of(self.actor)
        return self._box

    def known_box(self) -> ActorBox:
        """For an actor near the ego, which cannot be dormant."""
        if self.box is None:
            raise RuntimeError(f"{self.actor.type_id} is dormant, although it is near the ego.")
        return self.box

    @cached_property
    def attributes(self) -> dict[str, str]:
        return dict(self.actor.attributes)


ActorState = tuple[TrackedActor, carla.ActorSnapshot]


class ActorTracker:
    """For one drive. Each method takes the snapshot of the latest tick. Lists leave out the ego and are in id order."""

    def __init__(self, world: carla.World, ego: carla.Vehicle) -> None:
        self._world = world
        self._boxes = ActorBoxes()
        self.ego = TrackedActor(ego, "vehicle", self._boxes)
        self._actors: dict[int, TrackedActor] = {}
        self._signals: list[tuple[carla.TrafficSign, complex]] = []
        self._signal_positions = np.empty(0, np.complex128)
        self._ids: set[int] = set()  # of all actors, tracked or not
        self._next_id = 0
        self._distances: list[tuple[TrackedActor, float]] = []  # from the ego, at the last scan
        self._scan_frame: int | None = None
        self._update(world.get_snapshot())

    def ego_state(self, snapshot: carla.WorldSnapshot) -> carla.ActorSnapshot:
        state = snapshot.find(self.ego.id)
        if state is None:
            raise RuntimeError("The ego vehicle is no longer in the world.")
        return state

    def find(self, snapshot: carla.WorldSnapshot, actor_id: int) -> ActorState | None:
        """At any distance. None if the actor is not in this frame."""
        state = snapshot.find(actor_id)
        if state is None:
            return None
        if actor_id not in self._ids:
            self._update(snapshot)
        return (self._actors[actor_id], state) if actor_id in self._actors else None

    def within(self, snapshot: carla.WorldSnapshot, radius_m: float) -> list[ActorState]:
        """Exactly those whose origin is within the radius. This looks at every actor of the town."""
        self._scan(snapshot, max_age_ticks=0)
        return self._states(snapshot, radius_m)

    def around(self, snapshot: carla.WorldSnapshot, radius_m: float) -> list[ActorState]:
        """Those within the radius, and some just beyond it. It is cheap, as it reuses a scan for half a second."""
        self._scan(snapshot, _MAX_SCAN_AGE_TICKS)
        return self._states(snapshot, radius_m + _SCAN_MARGIN_M)

    def signals_within(self, snapshot: carla.WorldSnapshot, radius_m: float) -> list[carla.TrafficSign]:
        """The traffic lights and stop signs whose poles are within the radius."""
        self._update_if_changed(snapshot)
        here = flat(self.ego_state(snapshot).get_transform().location)
        near = np.flatnonzero(np.abs(self._signal_positions - here) < radius_m)
        return [self._signals[index][0] for index in near.tolist()]

    def _states(self, snapshot: carla.WorldSnapshot, radius_m: float) -> list[ActorState]:
        return [
            (tracked, state)
            for tracked, distance_m in self._distances
            if distance_m < radius_m and (state := snapshot.find(tracked.id)) is not None
        ]

    def _scan(self, snapshot: carla.WorldSnapshot, max_age_ticks: int) -> None:
        self._update_if_changed(snapshot)
        if self._scan_frame is not None and 0 <= snapshot.frame - self._scan_frame <= max_age_ticks:
            return
        here = self.ego_state(snapshot).get_transform().location
        states = [snapshot.find(actor_id) for actor_id in self._actors]
        if not all(states):  # one actor has gone and another has come, so their number is the same
            self._update(snapshot)
            states = [snapshot.find(actor_id) for actor_id in self._actors]
        self._distances = [
            (tracked, here.distance(state.get_transform().location))
            for tracked, state in zip(self._actors.values(), states, strict=True)
        ]
        self._scan_frame = snapshot.frame

    def _update_if_changed(self, snapshot: carla.WorldSnapshot) -> None:
        # Ids only rise, so this notices a new actor without a loop over the thousands of signs of a large map.
        if len(snapshot) != len(self._ids) or snapshot.has_actor(self._next_id):
            self._update(snapshot)

    def _update(self, snapshot: carla.WorldSnapshot) -> None:
        """Adds the actors that have appeared, and forgets those that are gone."""
        ids = {state.id for state in snapshot}
        self._actors = {actor_id: tracked for actor_id, tracked in self._actors.items() if actor_id in ids}
        self._signals = [(actor, position) for actor, position in self._signals if actor.id in ids]
        for actor in self._world.get_actors(sorted(ids - self._ids - {self.ego.id})):
            kind = actor.type_id.partition(".")[0]
            if kind in _KINDS:
                self._actors[actor.id] = TrackedActor(actor, cast(ActorKind, kind), self._boxes)
            elif actor.type_id in _SIGNAL_TYPES:
                self._signals.append((actor, flat(snapshot.find(actor.id).get_transform().location)))
        self._signal_positions = np.array([position for _, position in self._signals], np.complex128)
        self._ids = ids
        self._next_id = max(self._next_id, max(ids, default=0) + 1)
        self._scan_frame = None
