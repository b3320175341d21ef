"""Who is near the ego on a saved tick.

This runs on the tick thread, because controls and light states are not part of a snapshot and a destroyed actor
cannot be asked for its size. It only reads; the labels are built from its result on the writer's thread.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import carla
import numpy as np

from collector.navigation.stop_lines import trigger_on_road
from collector.world.actor_boxes import ActorBox, ActorBoxes

RADIUS_M = 64.0
_POLE_TO_LINE_M = 50.0  # a light can stand across the junction from its stop line
_STEP_M = 0.5
_CLASSES = {"vehicle.": "car", "walker.": "walker", "static.": "static"}
LIGHT, STOP_SIGN = "traffic_light", "stop_sign"


@dataclass(frozen=True, slots=True)
class Body:
    """What never changes about a vehicle, walker or prop."""

    kind: str
    extent: tuple[float, float, float]
    centre: tuple[float, float, float]  # of its box, in its own frame
    fields: dict[str, Any]  # those of its label


class Line(NamedTuple):
    """Where one lane must stop for a light or a sign."""

    transform: carla.Transform
    width_m: float


class Mover(NamedTuple):
    body: Body
    transform: carla.Transform
    velocity: carla.Vector3D
    control: carla.VehicleControl | None


class Signal(NamedTuple):
    id: int
    kind: str
    lines: list[Line]
    state: carla.TrafficLightState | None
    affects_ego: bool


class Scene(NamedTuple):
    ego: Mover
    others: list[Mover]
    signals: list[Signal]


def _body(actor: carla.Actor, kind: str, box: ActorBox) -> Body:
    attributes, (x, y, z) = actor.attributes, box.extent
    extent = (round(x, 4), round(y, 4), round(z, 4))
    fields = {"class": kind, "id": actor.id, "type_id": actor.type_id, "extent": extent}
    fields["role_name"] = attributes.get("role_name", "")
    for name in ("base_type", "number_of_wheels", "gender", "age", "mesh_path"):
        if name in attributes:
            fields[name] = attributes[name]
    if colour := attributes.get("color"):
        fields["color_rgb"] = [int(part) for part in colour.split(",")]
    if box.estimated:
        fields["extent_estimated"] = True
    return Body(kind, extent, box.centre, fields)


def _at_junction(trigger: carla.Waypoint) -> carla.Waypoint:
    """CARLA's stop waypoints lie in the trigger volume; the line that counts is where the junction begins."""
    waypoint = trigger
    for _ in range(int(_POLE_TO_LINE_M / _STEP_M)):
        ahead = waypoint.next(_STEP_M)
        if not ahead or ahead[0].is_junction:
            return waypoint
        waypoint = ahead[0]
    return trigger


def _lines(actor: carla.TrafficSign, kind: str, town: carla.Map) -> list[Line]:
    if kind == LIGHT:
        return [Line(line.transform, line.lane_width) for line in map(_at_junction, actor.get_stop_waypoints())]
    pose, volume = actor.get_transform(), actor.trigger_volume
    width_m = 2 * max(volume.extent.x, volume.extent.y)
    return [Line(carla.Transform(trigger_on_road(actor, town), pose.rotation), width_m)]


class Census:
    def __init__(self, world: carla.World, town: carla.Map, ego: carla.Vehicle) -> None:
        self._world, self._town = world, town
        self._ego = ego
        self._boxes = ActorBoxes()
        self._ego_body = self._body_of(ego, "ego_car")
        self._ids = {ego.id}
        self._next_id = 0
        self._movers: dict[int, tuple[carla.Actor, str]] = {}
        self._bodies: dict[int, Body] = {}
        self._signals: list[tuple[carla.TrafficSign, str, float, float]] = []
        self._signal_places = np.empty(0, complex)
        self._lines: dict[int, list[Line]] = {}
        self._recount(world.get_snapshot())

    def _body_of(self, actor: carla.Actor, kind: str) -> Body:
        box = self._boxes.of(actor)
        if box is None:
            raise RuntimeError(f"{actor.type_id} is dormant, although it is near the ego.")
        return _body(actor, kind, box)

    def _recount(self, snapshot: carla.WorldSnapshot) -> None:
        ids = {state.id for state in snapshot}
        for gone in self._ids - ids:
            for table in (self._movers, self._bodies, self._lines):
                table.pop(gone, None)
        signals = [signal for signal in self._signals if signal[0].id in ids]
        for actor in self._world.get_actors(sorted(ids - self._ids - {self._ego.id})):
            type_id = actor.type_id
            if kind := _CLASSES.get(type_id[: type_id.find(".") + 1]):
                self._movers[actor.id] = actor, kind
            elif type_id in ("traffic.traffic_light", "traffic.stop"):
                at = snapshot.find(actor.id).get_transform().location
                signals.append((actor, STOP_SIGN if type_id == "traffic.stop" else LIGHT, at.x, at.y))
        self._ids, self._next_id = ids, max(ids, default=0) + 1
        self._signals, self._signal_places = signals, np.array([complex(x, y) for _, _, x, y in signals])

    def take(self, snapshot: carla.WorldSnapshot, affecting: set[int]) -> Scene:
        """Call it before the next tick."""
        states = list(map(snapshot.find, self._movers))
        # Ids only rise, so this notices any newcomer without a walk over the thousands of signs of a large map.
        if len(snapshot) != len(self._ids) or snapshot.has_actor(self._next_id) or not all(states):
            self._recount(snapshot)
            states = list(map(snapshot.find, self._movers))
        if (own := snapshot.find(self._ego.id)) is None:
            raise RuntimeError("The ego vehicle is no longer in the world.")
        ego = Mover(self._ego_body, own.get_transform(), own.get_velocity(), self._ego.get_control())
        here = ego.transform.location

        others = []
        for (key, (actor, kind)), state in zip(self._movers.items(), states, strict=True):
            transform = state.get_transform()
            if here.distance(transform.location) < RADIUS_M:
                body = self._bodies.get(key) or self._bodies.setdefault(key, self._body_of(actor, kind))
                control = actor.get_control() if kind == "car" else None
                others.append(Mover(body, transform, state.get_velocity(), control))

        signals = []
        distances = np.abs(self._signal_places - complex(here.x, here.y))
        for index in np.flatnonzero(distances < RADIUS_M + _POLE_TO_LINE_M).tolist():
            actor, kind, _, _ = self._signals[index]
            key = actor.id
            if key not in self._lines:
                self._lines[key] = _lines(actor, kind, self._town)
            signals.append(
                Signal(key, kind, self._lines[key], actor.state if kind == LIGHT else None, key in affecting)
            )
        return Scene(ego, others, signals)
