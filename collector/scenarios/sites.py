"""A hazard's place on the course, and the questions about the road by which each kind finds one."""

from typing import NamedTuple

from collector.geometry import Mask
from collector.navigation.course import Course
from collector.navigation.roads import RIGHT, Lane, Roads, kerb_side, next_lane, oncoming_lane
from collector.navigation.signals import RouteSignals

_MIN_LANE_WIDTH_M = 2.8
_LANE_CHECK_STEP_M = 3


class Site(NamedTuple):
    kind: str  # a key of `kinds.HAZARDS`
    station: int
    side: int = RIGHT  # from which a vehicle cuts in, or a pedestrian comes
    crossing: Lane | None = None  # the junction lane that a red-light runner takes
    two_way: bool = False  # the ego has to use the oncoming lane here
    scenario: str = ""  # its type, if it comes from route XML


class RoadLayout:
    """The road along one course. `before` and `after` are metres from `station`."""

    def __init__(self, course: Course, roads: Roads, signals: RouteSignals) -> None:
        self.course, self.roads, self.signals = course, roads, signals
        self._plain: Mask = ~(course.junction | course.changing)
        self._plain[course.end :] = False

    def kerb(self, station: int) -> int:
        """LEFT or RIGHT."""
        return kerb_side(self.course.spots[station].waypoint)

    def is_plain(self, station: int, before: int, after: int) -> bool:
        """Whether this stretch lies within the route, and has no junction and no lane change."""
        return station >= before and bool(self._plain[station - before : station + after].all())

    def has_lane(self, station: int, before: int, after: int, side: int, *, oncoming: bool = False) -> bool:
        """Whether a lane that a car fits in runs beside this stretch."""
        find = oncoming_lane if oncoming else next_lane
        spots = self.course.spots[station - before : station + after : _LANE_CHECK_STEP_M]
        lanes = (find(spot.waypoint, side) for spot in spots)
        return all(lane is not None and lane.lane_width > _MIN_LANE_WIDTH_M for lane in lanes)
