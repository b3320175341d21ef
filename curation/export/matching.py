"""Gives a rig's sensors the names that a format has for their places on the car."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from routestore.frames.reader import RouteReader
from routestore.frames.rig import AnySensor, RigSensor

Sensor = TypeVar("Sensor", bound=RigSensor)
Name = TypeVar("Name")
_DEGREES_A_METRE = 20.0  # how a distance between mounts counts against an angle


class Place(NamedTuple):
    """In CARLA's ego frame. A camera's has a direction only."""

    yaw_deg: float
    position: tuple[float, float] | None = None
    name: str = ""  # a sensor of this name, in any case, has the place wherever it is


def stored_sensors(route: RouteReader) -> list[AnySensor]:
    return [sensor for sensor in route.rig.sensors if route.has(sensor.stream)]


def _distance_deg(sensor: RigSensor, place: Place) -> float:
    if sensor.name.casefold() == place.name.casefold():
        return -math.inf
    apart_m = math.dist((sensor.x, sensor.y), place.position) if place.position else 0.0
    return abs(math.remainder(sensor.yaw - place.yaw_deg, 360)) + abs(sensor.pitch) + _DEGREES_A_METRE * apart_m


def match(sensors: Sequence[Sensor], places: Mapping[Name, Place], max_deg: float = math.inf) -> dict[Name, Sensor]:
    """The nearest pairs first. A sensor that is too far from every free place gets none."""
    pairs = [(sensor, name) for sensor in sensors for name in places]
    matched: dict[Name, Sensor] = {}
    for sensor, name in sorted(pairs, key=lambda pair: _distance_deg(pair[0], places[pair[1]])):
        if name not in matched and sensor not in matched.values() and _distance_deg(sensor, places[name]) <= max_deg:
            matched[name] = sensor
    return {name: matched[name] for name in places if name in matched}
