"""The road along one course, and where other lines meet it."""

from functools import cached_property
from typing import NamedTuple

import carla
import numpy as np

from collector.geometry import Mask, Points
from collector.navigation.course import Course
from collector.navigation.roads import Lane, Roads
from collector.navigation.signals import RouteSignals
from collector.scenarios.paths import SAME_LEVEL_M, Path
from collector.scenarios.places import Place
from routestore.routes import Scenario

_ON_COURSE, _LANES_ASIDE = (3.0, 0.9), (7.5, 0.8)  # of a trigger: metres away, and the cosine of the angle
_MEETING_M = 2.0  # between the middles of two cars that touch
_MAX_MEETING_AHEAD_M = 500
_NEXT_LIGHT_M = 150


class Meeting(NamedTuple):
    """Where a line first runs into the course."""

    along_m: int  # of that line
    station: int


class RoadLayout:
    def __init__(self, course: Course, roads: Roads, signals: RouteSignals | None) -> None:
        """Without `signals`, which need a server, scenarios can be fitted to the road but not staged."""
        self.course, self.roads, self.signals = course, roads, signals
        self.lights = signals.lights if signals else []
        self.junctions = course.junctions()
        self._plain: Mask = ~(course.junction | course.changing)
        self._plain[course.end :] = False

    @cached_property
    def lanes(self) -> frozenset[Lane]:
        return frozenset(spot.lane for spot in self.course.spots)

    def is_plain(self, first: float, last: float) -> bool:
        """Whether the stretch between these stations lies within the route, with no junction and no lane change."""
        return first >= 0 and last < self.course.end and bool(self._plain[int(first) : int(last) + 1].all())

    def place(self, station: float) -> Place:
        """The middle of the route's lane. Past the end of the course, the lane is followed."""
        last = len(self.course.spots) - 1
        index = min(max(round(station), 0), last)
        place = Place.of(self.course.spots[index].waypoint, station)
        if not 0 <= station <= last:
            return Place.of(place.along(station - index).waypoint, station)
        return place.shifted(((self.course.points.item(index) - place.position) / place.heading).real + station - index)

    def stop_lines_on(self, path: Path) -> list[tuple[float, carla.TrafficLight]]:
        """The ego's lights that a path passes too, with the metres along it."""
        found = []
        for light in self.lights:
            away_m = np.abs(path.points - self.course.points[round(light.station)])
            if away_m.min() < _MEETING_M:
                found.append((float(away_m.argmin()), light.actor))
        return found

    def next_light_on(self, path: Path, at_m: float) -> carla.TrafficLight | None:
        """The first light near the course whose stop line a path reaches soon after this many metres."""
        onward = path.points[int(at_m) : int(at_m) + _NEXT_LIGHT_M]
        found: dict[int, carla.TrafficLight] = {}
        for actor, middle in self.signals.by_lane.values() if self.signals else ():
            if (away_m := np.abs(onward - middle)).min() < _MEETING_M:
                found[int(away_m.argmin())] = actor
        return found[min(found)] if found else None

    def trigger_station(self, scenario: Scenario) -> int | None:
        """Where the course first passes the trigger point in its direction, or else passes it a lane or two aside.

        The leaderboard's route leaps from lane to lane, and public files have triggers in the lane that it lands in.
        """
        course = self.course
        away_m = np.abs(course.points[: course.end + 1] - complex(*scenario.trigger[:2]))
        turns = course.headings[: course.end + 1] / np.exp(1j * np.radians(scenario.trigger_yaw_deg))
        for reach_m, least_cos in (_ON_COURSE, _LANES_ASIDE):
            near = np.flatnonzero((away_m <= reach_m) & (turns.real >= least_cos))
            if len(near):
                return int(min(near[near <= near[0] + 2 * reach_m], key=away_m.item))
        return None

    def next_entry(self, after: float) -> int | None:
        """Where the course first enters a junction after that station."""
        return next((entry for entry, _ in self.junctions if entry > after), None)

    def last_exit(self, before: int) -> int:
        """Where the course last left a junction before that station, or 0. One that it starts in does not count."""
        return max((exit_ for entry, exit_ in self.junctions if entry > 0 and exit_ < before), default=0)

    def path_meeting(self, path: Path, after: float) -> Meeting | None:
        """Of a path's main part."""
        return self.meeting(path.main_part, path.z.item(int(path.begin_m)), after)

    def meeting(self, points: Points, z: float, after: float) -> Meeting | None:
        """With the course after that station. `z` is the line's rough height, which tells a bridge from a crossing."""
        stations = np.arange(int(after), min(int(after) + _MAX_MEETING_AHEAD_M, self.course.end + 1))
        apart_m = np.abs(points[:, None] - self.course.points[stations])
        climb_m = SAME_LEVEL_M + 0.1 * np.arange(len(points))[:, None]
        along, at = np.nonzero((apart_m < _MEETING_M) & (np.abs(self.course.z[stations] - z) < climb_m))
        return Meeting(int(along[0]), int(stations[at[0]])) if len(along) else None
