"""A place on or beside the road, and the ways to get from one to another. Sides are LEFT (-1) and RIGHT (1)."""

import cmath
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import carla

from collector.geometry import facing, flat
from collector.navigation.roads import has_place
from collector.world import versions

_MAX_LANES_ACROSS = 30
_OUTSIDE_LAST_LANE_M = 1.5  # where there is no sidewalk
_HALF_CAR_WIDTH_M = 1.0
_ROAD = (carla.LaneType.Driving, carla.LaneType.Parking)


class NoRoomError(Exception):
    """The road does not have what a scenario needs. The message says what, as in "there is no junction ahead"."""


def side_name(side: int) -> str:
    return "right" if side > 0 else "left"


@dataclass(frozen=True)
class Place:
    """A pose on the ground. `waypoint` is the middle of the lane that it was reached from."""

    position: complex
    z: float
    heading: complex
    waypoint: carla.Waypoint
    station: float | None = None  # of the point on the route that it was reached from

    @classmethod
    def of(cls, waypoint: carla.Waypoint, station: float | None = None) -> "Place":
        pose = waypoint.transform
        return cls(flat(pose.location), pose.location.z, facing(pose.rotation), waypoint, station)

    @property
    def lane_width_m(self) -> float:
        return float(self.waypoint.lane_width)

    @property
    def lane_type(self) -> str:
        """CARLA's word for it, such as "Driving", "Parking" or "Sidewalk"."""
        return str(self.waypoint.lane_type)

    @property
    def is_roadside(self) -> bool:
        """Whether it lies beside the driving lane that it was reached from, or in a lane of another type."""
        middle = Place.of(self.waypoint)
        aside_m = abs(((self.position - middle.position) / middle.heading).imag)
        return self.lane_type != "Driving" or aside_m > self.lane_width_m / 2

    def shifted(self, ahead_m: float = 0.0, right_m: float = 0.0) -> "Place":
        """In a straight line, by its own heading."""
        return replace(self, position=self.position + complex(ahead_m, right_m) * self.heading)

    def towards(self, side: int, half_lanes: float) -> "Place":
        """1 is the edge of its lane."""
        return self.shifted(right_m=side * half_lanes * self.lane_width_m / 2)

    def turned(self, degrees: float) -> "Place":
        """To the right."""
        return replace(self, heading=self.heading * cmath.rect(1.0, math.radians(degrees)))

    def along(self, metres: float) -> "Place":
        """Along its own lane, in that lane's direction, or against it if `metres` is negative."""
        if abs(metres) < 0.01:
            return self
        found = self.waypoint.next(metres) if metres > 0 else self.waypoint.previous(-metres)
        if not (places := [Place.of(each) for each in found if has_place(each)]):
            raise NoRoomError("the lane ends too soon")
        heading = facing(self.waypoint.transform.rotation)
        return max(places, key=lambda place: (place.heading / heading).real)

    def lanes_to(self, side: int) -> Iterator["Place"]:
        """The middle of each lane on that side, of any type and nearest first. All face as this place does."""
        waypoint = self.waypoint
        ahead_m = ((self.position - flat(waypoint.transform.location)) / self.heading).real
        for _ in range(_MAX_LANES_ACROSS):
            runs_our_way = (facing(waypoint.transform.rotation) / self.heading).real > 0
            waypoint = versions.beside(waypoint, side if runs_our_way else -side)
            if waypoint is None or not has_place(waypoint):
                return
            yield replace(Place.of(waypoint, self.station), heading=self.heading).shifted(ahead_m)

    def beside(self, side: int) -> "Place":
        """In the next lane, of any type."""
        for place in self.lanes_to(side):
            return place
        raise NoRoomError(f"there is no lane on the {side_name(side)}")

    def parked(self, side: int, *, towards_road: bool = False) -> "Place":
        """Where a car parks in the next lane: a little off its middle, away from the road unless told otherwise."""
        place = self.beside(side)
        aside_m = (place.lane_width_m - _HALF_CAR_WIDTH_M) / 4
        return place.shifted(right_m=-side * aside_m if towards_road else side * aside_m)

    def lanes_alongside(self) -> list["Place"]:
        """This place and those in the other driving lanes of its direction, from left to right."""
        sides = []
        for side in (-1, 1):
            places = [self]
            while len(places) < _MAX_LANES_ACROSS and places[-1].lane_beside(side) == "same":
                places.append(places[-1].beside(side))
            sides.append(places)
        return sides[0][:0:-1] + sides[1]

    def lane_beside(self, side: int) -> str:
        """What the next lane is: "same" or "oncoming" if it is for driving, "parking", or else empty."""
        other = next(self.lanes_to(side), None)
        if other is None:
            return ""
        # Some towns, such as Town10HD, have their parking on a wide shoulder.
        if other.lane_type == "Parking" or (
            other.lane_type == "Shoulder" and other.lane_width_m > 2 * _HALF_CAR_WIDTH_M
        ):
            return "parking"
        if other.lane_type != "Driving":
            return ""
        return "same" if other.waypoint.lane_id * self.waypoint.lane_id > 0 else "oncoming"

    def sidewalk(self, side: int) -> "Place":
        """The middle of the first sidewalk on that side. Without one, a place just outside the last lane."""
        last = self
        for last in self.lanes_to(side):
            if last.waypoint.lane_type == carla.LaneType.Sidewalk:
                return last
        clear_m = last.lane_width_m / 2 + 0.5 if last.waypoint.lane_type == carla.LaneType.Driving else 0.0
        return last.shifted(right_m=side * max(_OUTSIDE_LAST_LANE_M, clear_m))

    def verge(self, side: int) -> "Place":
        """About a metre outside the last driving or parking lane."""
        last = self
        for place in self.lanes_to(side):
            if place.waypoint.lane_type not in _ROAD:
                break
            last = place
        return last.towards(side, 1.0).shifted(right_m=side * 0.3 * last.lane_width_m)
