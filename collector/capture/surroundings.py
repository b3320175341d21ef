"""What the labels of a saved frame need to know about the actors near the ego.

This runs on the tick thread, because controls and light states are not part of a snapshot. The labels are built from
its result on the writer's thread.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import carla

from collector.capture.colour_names import colour_name
from collector.geometry import flat, point
from collector.navigation.stop_lines import StopArea, TownSignals
from collector.world.actors import ActorTracker, TrackedActor
from collector.world.scenery import NOTHING_OPAQUE, OpaqueBoxes, ParkedVehicle, Scenery
from routestore.frames.labels import BoxLabel
from routestore.routes import Point

RADIUS_M = 64.0
LIGHT = "traffic_light"
STOP_SIGN = "stop_sign"

_POLE_TO_LINE_M = 50.0  # a light can stand across the junction from its stop line
_CLASSES = {"vehicle": "car", "walker": "walker", "static": "static"}


@dataclass(frozen=True, slots=True)
class FixedLabel:
    """The part of an actor's label that never changes."""

    kind: str
    extent: Point
    centre: Point  # of its box, in its own frame
    label: BoxLabel  # as if the actor stood at the ego's origin


class SeenActor(NamedTuple):
    body: FixedLabel
    transform: carla.Transform
    velocity: carla.Vector3D
    control: carla.VehicleControl | None


class SeenSignal(NamedTuple):
    id: int
    kind: str
    lines: list[StopArea]
    state: carla.TrafficLightState | None
    affects_ego: bool
    is_cause: bool  # the expert slows for it
    pole: Point  # in the world


class Surroundings(NamedTuple):
    ego: SeenActor
    others: list[SeenActor]
    signals: list[SeenSignal]
    scenery: OpaqueBoxes = NOTHING_OPAQUE


def _fixed_label(tracked: TrackedActor, kind: str) -> FixedLabel:
    attributes, box = tracked.attributes, tracked.known_box()
    x, y, z = box.extent
    extent = (round(x, 4), round(y, 4), round(z, 4))
    colour = [int(part) for part in attributes["color"].split(",")] if attributes.get("color") else None
    label = BoxLabel(
        kind=kind,
        id=tracked.id,
        type_id=tracked.actor.type_id,
        extent=extent,
        role_name=attributes.get("role_name", ""),
        base_type=attributes.get("base_type"),
        number_of_wheels=attributes.get("number_of_wheels"),
        gender=attributes.get("gender"),
        age=attributes.get("age"),
        mesh_path=attributes.get("mesh_path"),
        color_rgb=colour,
        color_name=colour_name(colour) if colour else None,
        extent_estimated=box.estimated,
        position=(0.0, 0.0, 0.0),
        yaw=0.0,
    )
    return FixedLabel(kind, extent, box.centre, label)


def _as_actor(vehicle: ParkedVehicle) -> SeenActor:
    """It is labelled like the props that the leaderboard parks, with its origin on the ground."""
    box = vehicle.box
    extent = (round(box.extent.x, 4), round(box.extent.y, 4), round(box.extent.z, 4))
    ground = carla.Transform(box.location, box.rotation).transform(carla.Location(z=-box.extent.z))
    label = BoxLabel(
        kind="static",
        id=vehicle.id,
        type_id=f"static.map.{vehicle.kind}",
        extent=extent,
        role_name="map",
        base_type=vehicle.kind,
        position=(0.0, 0.0, 0.0),
        yaw=0.0,
    )
    body = FixedLabel("static", extent, (0.0, 0.0, extent[2]), label)
    return SeenActor(body, carla.Transform(carla.Location(ground), box.rotation), carla.Vector3D(), None)


class SurroundingsReader:
    def __init__(self, actors: ActorTracker, signals: TownSignals, scenery: Scenery | None = None) -> None:
        """Without `scenery`, the map's parked vehicles get no box, and nothing but actors can hide one."""
        self._actors, self._signals, self._scenery = actors, signals, scenery
        self._labels = {actors.ego.id: _fixed_label(actors.ego, "ego_car")}
        self._parked_vehicles: dict[int, SeenActor] = {}

    def read(self, snapshot: carla.WorldSnapshot, affecting: set[int], causes: Collection[int] = ()) -> Surroundings:
        """Call it before the next tick. The actors and signals with an id in `causes` are read at any distance."""
        actors = self._actors
        ego = self._seen(actors.ego, actors.ego_state(snapshot))
        states = actors.within(snapshot, RADIUS_M)
        poles = actors.signals_within(snapshot, RADIUS_M + _POLE_TO_LINE_M)
        if far := set(causes) - {tracked.id for tracked, _ in states} - {pole.id for pole in poles}:
            found = filter(None, (actors.find(snapshot, actor_id) for actor_id in sorted(far)))
            states += [(tracked, state) for tracked, state in found if tracked.box is not None]
            poles += [pole for pole in actors.signals_within(snapshot, math.inf) if pole.id in far]
        others = [self._seen(tracked, state) for tracked, state in states]
        if self._scenery:
            others += map(self._parked, self._scenery.parked_around(ego.transform.location, RADIUS_M))
        signals = []
        for actor in poles:
            signal = self._signals.of(actor)
            kind, state = (LIGHT, actor.state) if signal.is_light else (STOP_SIGN, None)
            affects_ego, is_cause = actor.id in affecting, actor.id in causes
            pole = point(snapshot.find(actor.id).get_transform().location)
            signals.append(SeenSignal(actor.id, kind, signal.stop_areas, state, affects_ego, is_cause, pole))
        scenery = self._scenery.opaque(flat(ego.transform.location), RADIUS_M) if self._scenery else NOTHING_OPAQUE
        return Surroundings(ego, others, signals, scenery)

    def _parked(self, vehicle: ParkedVehicle) -> SeenActor:
        if vehicle.id not in self._parked_vehicles:
            self._parked_vehicles[vehicle.id] = _as_actor(vehicle)
        return self._parked_vehicles[vehicle.id]

    def _seen(self, tracked: TrackedActor, state: carla.ActorSnapshot) -> SeenActor:
        if tracked.id not in self._labels:
            self._labels[tracked.id] = _fixed_label(tracked, _CLASSES[tracked.kind])
        control = (tracked.commanded or tracked.actor.get_control()) if tracked.kind == "vehicle" else None
        return SeenActor(self._labels[tracked.id], state.get_transform(), state.get_velocity(), control)
