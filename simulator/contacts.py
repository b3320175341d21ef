"""Collisions: bodies are pushed apart, lose their closing speed, and report the impulse."""

import cmath
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from simulator.bodies import ID, IS_VEHICLE, MASS, PHYSICS, RADIUS, SOLID, SPEED, VX, VY, YAW, Bodies, X, Y, Z, boxes
from simulator.geometry import HALF_X, HALF_Y, Array, flat, penetration
from simulator.shapes import placed
from simulator.town import Town
from simulator.wire import Label

HARD_LANDING_MPS = 4.5
"""The suspension takes a drop of about a metre; from higher up, the body strikes the road."""
CELL_M, MAX_BODY_M = 4.0, 4.5
"""No body reaches further from its middle than the second."""


class Contact(NamedTuple):
    actor_id: int
    other_id: int
    """0 for scenery."""
    label: Label | None
    """Of the scenery."""
    impulse: tuple[float, float, float]
    """On the actor, in N s."""


class Contacts:
    def __init__(self, bodies: Bodies, town: Town) -> None:
        self._bodies, self._town = bodies, town
        self._nearby = lru_cache(4096)(self._list_cell)

    def obstructed(self, body: Array) -> bool:
        """Whether a table of one body, not yet added, overlaps anything solid.

        Only another walker or a vehicle keeps a walker from spawning. A real bus stop or food cart has room within its
        box, and the leaderboard's scenarios put a walker there.
        """
        box, t, is_vehicle = boxes(body)[0].tolist(), self._bodies.table, bool(body[IS_VEHICLE, 0])
        near = (np.hypot(t[X] - box[X], t[Y] - box[Y]) < t[RADIUS] + body[RADIUS]) & (t[SOLID] > 0)
        near &= (t[MASS] > 0) | is_vehicle
        others = boxes(t[:, near]).tolist() + [solid for solid, _ in (self._scenery_near(box) if is_vehicle else ())]
        return any(penetration(box, other) for other in others)

    def resolve(self, watched: Iterable[int], doors: dict[int, Array]) -> list[Contact]:
        """Only the `watched` actors meet scenery, which keeps a tick with much traffic cheap.

        `doors` has the parts of the open doors, by vehicle. They are rigid, and count as their vehicle.
        """
        t = self._bodies.table
        contacts = [
            Contact(int(t[ID, column]), 0, Label.ROAD, (0.0, 0.0, float(t[MASS, column] * speed)))
            for column, speed in self._bodies.landings
            if speed > HARD_LANDING_MPS
        ]
        shapes = boxes(t)
        pairs = [(a, b, shapes[b]) for a, b in self._close_pairs(shapes)] + list(self._near_doors(doors))
        for a, b, shape in pairs:
            if push := penetration(shapes[a].tolist(), shape.tolist()):
                impulse = self._collide(push, a, b)
                contacts.append(Contact(int(t[ID, a]), int(t[ID, b]), None, (impulse.real, impulse.imag, 0.0)))
                contacts.append(Contact(int(t[ID, b]), int(t[ID, a]), None, (-impulse.real, -impulse.imag, 0.0)))
        for actor_id in watched:
            column = self._bodies.column[actor_id]
            if not (t[PHYSICS, column] and t[SOLID, column]):
                continue
            box = shapes[column].tolist()
            for solid, label in self._scenery_near(box):
                if push := penetration(box, solid):
                    impulse = self._collide(push, column, None)
                    box[X], box[Y] = box[X] + push.real, box[Y] + push.imag
                    contacts.append(Contact(actor_id, 0, label, (impulse.real, impulse.imag, 0.0)))
        return contacts

    def _near_doors(self, doors: dict[int, Array]) -> Iterator[tuple[int, int, Array]]:
        """The column of a movable body, that of a vehicle, and the box of one of its doors near that body."""
        t = self._bodies.table
        for vehicle_id, parts in doors.items():
            owner = self._bodies.column[vehicle_id]
            for door in placed(parts, complex(t[X, owner], t[Y, owner]), t[Z, owner], t[YAW, owner]):
                near = np.hypot(t[X] - door[X], t[Y] - door[Y]) < t[RADIUS] + door[HALF_X] + door[HALF_Y]
                columns = np.flatnonzero(near * t[SOLID] * t[PHYSICS] * t[SOLID, owner]).tolist()
                yield from ((column, owner, door) for column in columns if column != owner)

    def _close_pairs(self, shapes: Array) -> Iterator[tuple[int, int]]:
        """Pairs of solid bodies, one of them movable, that a rough test cannot tell apart."""
        t = self._bodies.table
        if len(shapes) < 2:
            return
        x, y = t[X].astype(np.float32), t[Y].astype(np.float32)
        movable = np.flatnonzero(t[PHYSICS])  # a town can have hundreds of parked props
        near = (np.abs(x[movable, None] - x) < 2 * MAX_BODY_M) & (np.abs(y[movable, None] - y) < 2 * MAX_BODY_M)
        row, b = np.divmod(np.flatnonzero(near), len(x))
        a = movable[row]
        once = (a < b) | (t[PHYSICS, b] == 0)
        a, b = a[once], b[once]
        if not len(a):
            return
        first, second = shapes[a], shapes[b]
        offset = (flat(second) - flat(first)) * np.exp(-1j * t[YAW, a])
        sideways = np.abs(np.sin(t[YAW, a] - t[YAW, b])) * second[:, HALF_X] + second[:, HALF_Y] + first[:, HALF_Y]
        close = (np.abs(offset.imag) < sideways) & (np.abs(offset.real) < first[:, HALF_X] + t[RADIUS, b])
        for i, j in zip(a[close].tolist(), b[close].tolist(), strict=True):
            if t[SOLID, i] and t[SOLID, j]:
                yield i, j

    def _scenery_near(self, box: list[float]) -> list[tuple[list[float], Label]]:
        return self._nearby(box[X] // CELL_M, box[Y] // CELL_M)

    def _list_cell(self, column: float, row: float) -> list[tuple[list[float], Label]]:
        middle, reach_m = complex(column + 0.5, row + 0.5) * CELL_M, CELL_M * 0.71 + MAX_BODY_M
        solids, labels = self._town.scenery.solids_near(middle, reach_m)
        near = np.abs(flat(solids) - middle) < np.hypot(solids[:, HALF_X], solids[:, HALF_Y]) + reach_m
        return list(zip(solids[near].tolist(), map(Label, labels[near]), strict=True))

    def _collide(self, push: complex, a: int, b: int | None) -> complex:
        """Part two columns, or one from scenery, without a bounce. Returns the impulse on the first."""
        t, normal = self._bodies.table, push / abs(push)
        sides = [(a, 1)] if b is None else [(a, 1), (b, -1)]
        movable = [(column, sign / t[MASS, column]) for column, sign in sides if t[PHYSICS, column]]
        give = sum(abs(share) for _, share in movable)
        closing = -sum(sign * complex(t[VX, column], t[VY, column]) for column, sign in sides) / normal
        impulse = max(closing.real, 0) / give * normal
        for column, share in movable:
            move, velocity = push * share / give, complex(t[VX, column], t[VY, column]) + impulse * share
            t[X, column] += move.real
            t[Y, column] += move.imag
            t[VX, column], t[VY, column] = velocity.real, velocity.imag
            t[SPEED, column] = (velocity / cmath.rect(1, t[YAW, column])).real
        return complex(impulse)
