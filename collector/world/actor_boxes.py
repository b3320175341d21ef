"""The size of an actor. A server's answer is not always usable.

A dormant actor of a large map has an empty box, and two-wheelers have had boxes that are flat or 500 m tall.
"""

from typing import NamedTuple

import carla

from routestore.frames import box_sizes
from routestore.routes import Point

_USUAL_HALF_M: dict[str, Point] = {  # two-wheelers with their riders
    "bicycle": (0.85, 0.38, 0.85),
    "motorcycle": (1.1, 0.42, 0.8),
    "walker": (0.19, 0.19, 0.93),
    "car": (2.4, 1.0, 0.75),
    "van": (2.9, 1.05, 1.25),
    "truck": (3.5, 1.35, 1.6),
    "bus": (5.1, 1.9, 2.1),
}


class ActorBox(NamedTuple):
    """In metres, in the actor's own frame."""

    centre: Point
    extent: Point  # half sizes
    estimated: bool = False  # the usual size of its kind, since the server's was impossible


def _usual(actor: carla.Actor) -> ActorBox:
    if actor.type_id.startswith("walker."):
        return ActorBox((0.0, 0.0, 0.0), _USUAL_HALF_M["walker"], estimated=True)
    attributes = actor.attributes
    by_wheels = "motorcycle" if attributes.get("number_of_wheels") == "2" else "car"
    extent = _USUAL_HALF_M.get(attributes.get("base_type", "").lower(), _USUAL_HALF_M[by_wheels])
    return ActorBox((0.0, 0.0, extent[2]), extent, estimated=True)


class ActorBoxes:
    """Asking for a box is a call to the server. One blueprint has one size, but a prop can hold any mesh."""

    def __init__(self) -> None:
        self._by_blueprint: dict[str, ActorBox] = {}

    def of(self, actor: carla.Actor) -> ActorBox | None:
        """Of a vehicle, walker or prop. None while it is dormant and its size is unknown: ask again when it is near."""
        if known := self._by_blueprint.get(actor.type_id):
            return known
        if actor.is_dormant:
            return None
        box = actor.bounding_box
        reported = ActorBox(
            (box.location.x, box.location.y, box.location.z), (box.extent.x, box.extent.y, box.extent.z)
        )
        if actor.type_id.startswith("static."):
            return reported
        if box_sizes.is_possible("walker" if actor.type_id.startswith("walker.") else "car", reported.extent):
            self._by_blueprint[actor.type_id] = reported
            return reported
        return _usual(actor)
