"""The trace of a drive. It is read from the world alone, so it is the same whoever stages the scenario."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any, BinaryIO

import carla
import msgspec
import numpy as np

TRACE_REACH_M = 200.0
MAX_TRACED_POINTS = 40


class Body(msgspec.Struct):
    """A vehicle, walker or prop on one tick. `size` is length, width and height, and `yaw` is in degrees."""

    id: int
    type: str
    role: str
    size: list[float]
    x: float
    y: float
    z: float
    yaw: float
    speed: float

    @property
    def place(self) -> complex:
        return complex(self.x, self.y)


def _plain(value: Any) -> Any:
    """For JSON, whatever fields a Decision has. A point is [x, y], and a long array is thinned."""
    if dataclasses.is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if hasattr(value, "_asdict"):
        return {name: _plain(field) for name, field in value._asdict().items()}
    if isinstance(value, np.ndarray) and value.ndim:
        value = value[:: max(math.ceil(len(value) / MAX_TRACED_POINTS), 1)]
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, complex):
        return [round(value.real, 2), round(value.imag, 2)]
    return round(value, 3) if isinstance(value, float) else value


class WorldReader:
    def __init__(self, hero: carla.Vehicle) -> None:
        self._world, self._hero_id = hero.get_world(), hero.id
        self._ids: set[int] = set()
        self._next_id = 0
        self._kinds: dict[int, tuple[str, str, list[float]]] = {}

    def read(self, snapshot: carla.WorldSnapshot) -> tuple[Body, list[Body]]:
        """The hero, and all the others at any distance."""
        # Ids only rise, so this notices a change without a loop over the thousands of signs of a large map.
        known = all(map(snapshot.has_actor, self._kinds))
        if not known or len(snapshot) != len(self._ids) or snapshot.has_actor(self._next_id):
            self._meet(snapshot)
        bodies = {actor_id: self._body(snapshot.find(actor_id)) for actor_id in self._kinds}
        return bodies.pop(self._hero_id), list(bodies.values())

    def _meet(self, snapshot: carla.WorldSnapshot) -> None:
        ids = {state.id for state in snapshot}
        self._kinds = {actor_id: kind for actor_id, kind in self._kinds.items() if actor_id in ids}
        for actor in self._world.get_actors(sorted(ids - self._ids)):
            if actor.type_id.startswith(("vehicle.", "walker.", "static.")):
                extent = actor.bounding_box.extent
                size = _plain([2 * extent.x, 2 * extent.y, 2 * extent.z])
                self._kinds[actor.id] = actor.type_id, actor.attributes.get("role_name", ""), size
        self._ids, self._next_id = ids, max(self._next_id, max(ids) + 1)

    def _body(self, state: carla.ActorSnapshot) -> Body:
        placed = state.get_transform()
        at = placed.location
        numbers = at.x, at.y, at.z, placed.rotation.yaw, state.get_velocity().length()
        return Body(state.id, *self._kinds[state.id], *[round(100 * number) / 100 for number in numbers])


class Trace:
    """One JSON line a tick, and one for each event. Each has `t`, the simulated time in seconds."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def write(self, **fields: object) -> None:
        self._file.write(msgspec.json.encode(fields, enc_hook=repr) + b"\n")

    def tick(
        self, seconds: float, ego: Body, others: Iterable[Body], control: Any, decision: object, **more: object
    ) -> None:
        self.write(
            t=seconds,
            ego=ego,
            control=_plain([control.steer, control.throttle, control.brake]),
            decision=_plain(decision),
            **more,
            actors=[each for each in others if abs(each.place - ego.place) < TRACE_REACH_M],
        )
