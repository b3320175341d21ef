"""Notices an emergency vehicle that comes up from behind with its beacons on."""

import math

from collector.expert.obstacles import has_beacons_on
from collector.world.scene import Body, Scene

_LOOK_TICKS = 5  # reading a vehicle's lamps is a call to the server
_PASSED_M = 10.0
_MOVING_MPS = 1.0  # a police car that stands at an accident has its beacons on too


def _comes_from_behind(scene: Scene, body: Body) -> bool:
    """In the ego's lane. In a bend, the line between the two lies halfway between their headings."""
    ego = scene.ego.box
    between = ego.heading + body.box.heading
    if body.kind != "vehicle" or body.speed < _MOVING_MPS or abs(between) < 1.8:
        return False
    local = (body.box.centre - ego.centre) / between * abs(between)
    return local.real < 0 and abs(local.imag) < 2.0


class EmergencyVehicles:
    def __init__(self) -> None:
        self._ids: set[int] = set()

    def want_to_pass(self, scene: Scene, bodies: list[Body]) -> bool:
        """True from when one is behind the ego, in its lane, until it is well ahead."""
        ego = scene.ego.box
        if scene.tick % _LOOK_TICKS == 0:
            behind = [body for body in bodies if body.id in self._ids or _comes_from_behind(scene, body)]
            self._ids = {body.id for body in behind if has_beacons_on(body)}
        ahead_m = [((body.box.centre - ego.centre) / ego.heading).real for body in bodies if body.id in self._ids]
        return min(ahead_m, default=math.inf) <= _PASSED_M
