"""The boxes of a frame as road users and props, in right-handed axes."""

import math
from typing import Literal, NamedTuple

import numpy as np

from curation.export import axes
from curation.export.motion import reading
from routestore.frames import projection
from routestore.frames.labels import BoxLabel, Measurement
from routestore.frames.projection import Floats
from routestore.frames.reader import RouteReader
from routestore.frames.streams import BOXES

Category = Literal[
    "car", "truck", "bus", "bicycle", "motorcycle", "ambulance", "police",
    "adult", "child", "cone", "barrier", "debris", "prop",
]  # fmt: skip

_VEHICLE_KINDS = ("car", "static_car")  # the second is a parked vehicle of PDM-Lite's
_BASE_TYPES: dict[str, Category] = {
    "truck": "truck",
    "bus": "bus",
    "bicycle": "bicycle",
    "motorcycle": "motorcycle",
}
# By a word in the blueprint's id. Some releases leave `base_type` empty.
_VEHICLE_WORDS: dict[Category, tuple[str, ...]] = {
    "ambulance": ("ambulance",),
    "police": ("police",),
    "bicycle": ("crossbike", "diamondback", "omafiets"),
    "motorcycle": ("harley", "kawasaki", "vespa", "yamaha"),
    "bus": ("fuso",),
    "truck": ("carlacola", "european_hgv", "firetruck"),
}
_PROP_WORDS: dict[Category, tuple[str, ...]] = {
    "cone": ("cone",),
    "barrier": ("barrier", "warning"),
    "debris": ("debris", "garbage", "brokentile"),
}


class Object(NamedTuple):
    track: str  # the same in each frame of a route
    category: Category
    to_ego: Floats  # from its centre to the ego's origin
    size: tuple[float, float, float]  # length, width and height
    velocity: Floats  # in the world
    label: BoxLabel


def _by_word(type_id: str, words: dict[Category, tuple[str, ...]]) -> Category | None:
    return next((category for category, some in words.items() if any(word in type_id for word in some)), None)


def category_of(box: BoxLabel) -> Category | None:
    """None for the ego, and for what is no body: stop lines, and other tools' further entries."""
    type_id = (box.type_id or "").lower()
    if box.kind == "walker":
        return "child" if (box.age or "").lower() == "child" else "adult"
    is_parked = box.kind == "static" and (box.role_name == "map" or "vehicle" in (box.mesh_path or "").lower())
    if box.kind in _VEHICLE_KINDS or is_parked:
        return _by_word(type_id, _VEHICLE_WORDS) or _BASE_TYPES.get((box.base_type or "").lower(), "car")
    if box.kind == "static":
        return _by_word(type_id, _PROP_WORDS) or "prop"
    return None


def boxes(route: RouteReader, index: int) -> dict[int, BoxLabel]:
    if not route.has(BOXES):
        return {}
    with reading(route.path(BOXES, index)):
        return route.boxes(index)


def of(labels: dict[int, BoxLabel], index: int, frame: Measurement) -> list[Object]:
    """A box that another tool gave no id is a track of one frame."""
    found: dict[str, Object] = {}
    ego_matrix = np.array(frame.ego_matrix)
    for number, box in labels.items():
        if (category := category_of(box)) and any(box.extent):
            to_ego = projection.box_to_ego(box, frame.ego_matrix)
            speed = box.speed if box.speed and math.isfinite(box.speed) else 0.0
            velocity = box.velocity or speed * (ego_matrix @ to_ego)[:3, 0]
            track = f"{index}.{number}" if box.id is None else str(box.id)
            length, width, height = (max(2 * half, 0.01) for half in box.extent)  # flat debris needs some volume
            size = length, width, height
            found.setdefault(track, Object(track, category, axes.pose(to_ego), size, axes.points(velocity), box))
    return list(found.values())


def count_inside(body: Object, points: Floats, margin_m: float) -> int:
    """`points` are rows in the frame of the ego's origin."""
    local = (points - body.to_ego[:3, 3]) @ body.to_ego[:3, :3]
    return int((np.abs(local) <= np.array(body.size) / 2 + margin_m).all(axis=1).sum())
