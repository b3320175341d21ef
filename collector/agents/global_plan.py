"""The dense plan that an evaluator hands to an agent, in world and in GNSS coordinates."""

import math
import re

from collector.navigation.course import Course

_EARTH_RADIUS_M = 6_378_137.0
_DEFAULT_REFERENCE = {"lat": 42.0, "lon": 2.0}
_HEADER_CHARACTERS = 1 << 16

PlanPoint = tuple[
    float, float, float, float, float, float, float, int
]  # x, y, z, pitch, yaw, latitude, longitude, option


class GeoReference:
    """The leaderboard's spherical Mercator projection, in which CARLA's x is east and its y is south."""

    def __init__(self, opendrive: str) -> None:
        found = re.findall(r"\+(lat|lon)_0=([-+]?[\d.]+(?:[eE][-+]?\d+)?)", opendrive[:_HEADER_CHARACTERS])
        reference = _DEFAULT_REFERENCE | {axis: float(degrees) for axis, degrees in found}
        self._latitude, self._longitude = reference["lat"], reference["lon"]
        self._radius_m = _EARTH_RADIUS_M * math.cos(math.radians(self._latitude))
        self._northing = math.asinh(math.tan(math.radians(self._latitude)))

    def latitude(self, y: float) -> float:
        return math.degrees(math.atan(math.sinh(self._northing - y / self._radius_m)))

    def longitude(self, x: float) -> float:
        return self._longitude + math.degrees(x / self._radius_m)

    def like_the_plan(self, latitude: float, y: float) -> float:
        """CARLA 0.9.16 takes +y for north, which sends every agent off its plan. `y` is where the sensor really is."""
        measured_y = self._radius_m * (self._northing - math.asinh(math.tan(math.radians(latitude))))
        return self.latitude(-measured_y) if measured_y * y < 0 else latitude


def dense_plan(course: Course, reference: GeoReference) -> list[PlanPoint]:
    """Lane centres about a metre apart. As in CARLA's planner, a lane change is a leap between two points."""
    plan = []
    for index in range(course.end + 1):
        spot, command = course.spots[index], course.commands[index]
        if index and (spot, command) == (course.spots[index - 1], course.commands[index - 1]):
            continue
        place = spot.waypoint.transform
        at, rotation = place.location, place.rotation
        gnss = reference.latitude(at.y), reference.longitude(at.x)
        plan.append((at.x, at.y, at.z, rotation.pitch, rotation.yaw, *gnss, int(command)))
    return plan
