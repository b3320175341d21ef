"""Finds the open doors of parked cars. No box that a server reports includes one, but a ray hits it."""

from collector.geometry import Box, flat
from collector.world.scene import Body, Scene
from collector.world.scenery import Scenery

_DOOR_M = 1.15  # how far an open door reaches out
_RAY_OUT_M = 0.5  # from the car's side
_AHEAD_M, _BESIDE_M = 40.0, 8.0
_LOOK_AGAIN_TICKS = 5  # a ray is a call to the server
_SKIN_M = 0.2


def _holds(box: Box, point: complex) -> bool:
    local = (point - box.centre) / box.heading
    return abs(local.real) < box.half_size.real + _SKIN_M and abs(local.imag) < box.half_size.imag + _SKIN_M


class OpenDoors:
    def __init__(self, scenery: Scenery) -> None:
        self._scenery = scenery
        self._sides: dict[int, int] = {}  # of each open door, by car: 1 is its right, and -1 its left

    def widen(self, scene: Scene, bodies: list[Body], parked: list[Body]) -> list[Body]:
        """Returns the bodies, with each open door in its car's box. Only cars among `parked` are looked at."""
        if scene.tick % _LOOK_AGAIN_TICKS == 0:
            ids = {body.id for body in parked}
            self._sides = {
                body.id: side for body in bodies if body.id in ids and (side := self._side(scene, body, bodies))
            }
        return [self._with_door(body) if body.id in self._sides else body for body in bodies]

    def _side(self, scene: Scene, car: Body, bodies: list[Body]) -> int:
        ego, box = scene.ego.box, car.box
        local = (box.centre - ego.centre) / ego.heading
        is_ahead = box.half_size.real < local.real < _AHEAD_M and abs(local.imag) < _BESIDE_M
        if not is_ahead or car.actor.attributes.get("has_dynamic_doors") != "true":
            return self._sides.get(car.id, 0)
        side = self._sides.get(car.id) or (1 if ((ego.centre - box.centre) / box.heading).imag > 0 else -1)
        middle = box.centre + box.heading * 1j * side * (box.half_size.imag + _RAY_OUT_M)
        half = box.heading * box.half_size.real
        known = [ego, *(body.box for body in bodies)]
        hits = self._scenery.vehicle_surfaces(middle - half, middle + half, car.z)
        return side if any(not any(_holds(each, flat(hit)) for each in known) for hit in hits) else 0

    def _with_door(self, car: Body) -> Body:
        centre, heading, half_size = car.box
        out = 1j * _DOOR_M / 2
        return car._replace(
            box=Box(centre + heading * out * self._sides[car.id], heading, half_size + out), has_open_door=True
        )
