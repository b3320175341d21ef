"""The half of a Stage that asks about the road: what it must be like, and its places and paths."""

import math

import carla
import numpy as np

from collector.navigation.course import LANE_CHANGES
from collector.navigation.roads import kerb_side
from collector.scenarios import paths
from collector.scenarios.actors import StagedActor
from collector.scenarios.junctions import Junction
from collector.scenarios.layout import RoadLayout
from collector.scenarios.paths import Path
from collector.scenarios.places import NoRoomError, Place

_JUNCTION_SUITS_M = (10, 35)  # from the trigger, as in most public routes
_MAX_JUNCTION_M = 400
_AFTER_JUNCTION_M = 20
_QUEUE_M = 15


class RoadAhead:
    """Seen from one trigger. Distances are in metres, and sides are -1 (left) and 1 (right)."""

    def __init__(self, layout: RoadLayout, trigger: int, *, is_searching: bool) -> None:
        """While a place is being searched for, it has to suit the type as well as hold it."""
        self.layout, self.trigger, self._is_searching = layout, trigger, is_searching

    # What the road must be like

    def needs(self, condition: object, lack: str) -> None:
        """Without this the scenario cannot be staged. `lack` says what is wrong: "there is no parking lane"."""
        if not condition:
            raise NoRoomError(lack)

    def no_room(self, lack: str) -> NoRoomError:
        """An error to raise, with the same effect as a need that is not met."""
        return NoRoomError(lack)

    def suits(self, condition: object, lack: str) -> None:
        """Without this the place is not chosen for a generated route. A route file may still ask for it."""
        self.needs(condition or not self._is_searching, lack)

    def suits_road(self, first_m: float, last_m: float, side: int = 0, beside: str = "") -> None:
        """The route is plain between these distances from the trigger, with a kind of `Place.lane_beside`."""
        if not self._is_searching:
            return
        first, last = self.trigger + first_m, self.trigger + last_m
        self.needs(self.layout.is_plain(first, last), "a junction, a lane change or the route's end is too near")
        for station in np.linspace(first, last, 2 + int(last - first) // 10).tolist() if side else ():
            place = self.layout.place(station)
            self.needs(place.lane_beside(side) == beside, f"there is no {beside} lane beside the ego's")
            self.needs(not beside or place.beside(side).lane_width_m > 1.9, "the lane beside the ego's is too narrow")

    def suits_flow(self, path: Path) -> None:
        """It meets the route, and would not ram an ego that has to stop at a light or a sign after joining it."""
        if not self._is_searching:
            return
        meeting = self.meeting(path)
        if meeting is None:
            raise NoRoomError("the flow would not meet the route")
        course, first = self.layout.course, self._station_of(meeting)
        for entry, _ in self.layout.junctions:
            if entry > first + _QUEUE_M and self.layout.roads.control(course.spots[entry - 1].lane):
                queue = course.points[entry - _QUEUE_M]
                self.needs(np.abs(path.main_part - queue).min() > 2, "the flow would run into the next signal's queue")
                return

    # Places

    @property
    def kerb(self) -> int:
        """The side on which traffic keeps."""
        return kerb_side(self.layout.course.spots[self.trigger].waypoint)

    def ahead(self, metres: float) -> Place:
        """In the middle of the route's lane, this far from the trigger."""
        return self.layout.place(self.trigger + metres)

    def level_with(self, actor: StagedActor) -> Place:
        """In the route's lane. Ask after the start, since an actor whose place is taken moves along the road."""
        return self.layout.place(self.layout.course.locate(actor.position, self._station_of(actor.place)))

    def before_junction(self, metres: float, length_m: float = 0.0) -> float:
        """`metres`, or less if something of this length would there reach past the entry of the next junction."""
        room_m = (self.layout.next_entry(self.trigger) or math.inf) - self.trigger - 1 - length_m
        self.suits(room_m >= metres, "a junction is too near")
        return min(metres, room_m) if room_m > 10 else metres

    def junction(self, within_m: tuple[float, float] = _JUNCTION_SUITS_M, *, with_light: bool = False) -> Junction:
        """The first that ends after the trigger. `within_m` is the distance to it that suits the type."""
        junction = self.junction_after(self.ahead(0), with_light=with_light)
        self.suits(within_m[0] <= junction.entry - self.trigger <= within_m[1], "there is no junction just ahead")
        self.suits(junction.exit + _AFTER_JUNCTION_M < self.layout.course.end, "the route ends too soon")
        return junction

    def junction_after(self, place: Place, *, with_light: bool = False) -> Junction:
        """One that the route starts in has no approach, so it is taken only if there is no other."""
        station = self._station_of(place)
        for entry, exit_ in sorted(self.layout.junctions, key=lambda ends: ends[0] == 0):
            if exit_ > station and entry < min(station + _MAX_JUNCTION_M, self.layout.course.end):
                junction = Junction(self.layout, entry, exit_)
                if junction.has_light or not with_light:
                    return junction
        raise NoRoomError(f"there is no junction{' with lights' if with_light else ''} ahead")

    def _station_of(self, place: Place | StagedActor) -> float:
        if isinstance(place, Place) and place.station is not None:
            return place.station
        near = self.layout.course.points[self.trigger : self.trigger + 2 * _MAX_JUNCTION_M]
        return self.trigger + int(np.abs(near - place.position).argmin())

    def lane_changes(self, within_m: float) -> list[Place]:
        """Where each of the route's lane changes within this distance of the trigger lands."""
        course = self.layout.course
        goals = [goal.station for goal in course.goals if goal.command in LANE_CHANGES]
        landings = (station for station in goals[1::2] if self.trigger <= station <= self.trigger + within_m)
        return [self.layout.place(station + 1) for station in landings]

    # Paths

    def route(self, first_m: float, last_m: float) -> Path:
        """Along the route. It matters between these distances from the trigger."""
        course = self.layout.course
        start = max(min(int(self.trigger + first_m), len(course.points) - 10), 0)
        stretch = slice(start, int(self.trigger + last_m + paths.RUN_M))
        return Path(course.points[stretch], course.z[stretch], 0, self.trigger + last_m - start)

    def lane(self, place: Place, before_m: float, after_m: float, *, within_road: bool = False) -> Path:
        """Along the place's driving lane, in that lane's direction. `within_road` ends the main part at junctions."""
        lane = self.layout.roads.lane_of(place.waypoint)
        if lane is None:
            raise NoRoomError("a lane that it needs is no driving lane")
        path = paths.around(lane, place.position, self.layout.lanes)
        if within_road:
            before_m = min(before_m, paths.road_m(lane, backwards=True) + lane.nearest(place.position))
            after_m = min(after_m, paths.road_m(lane, backwards=False) - lane.nearest(place.position))
        return path.between(path.begin_m - before_m, path.begin_m + after_m)

    def path(self, start: Place, goal: Place) -> Path:
        """Along driving lanes, with no lane change."""
        lane = self.layout.roads.lane_of(start.waypoint)
        if lane is None:
            raise NoRoomError("its flow does not start in a driving lane")
        return paths.from_to(lane, start.position, goal.position)

    def cycle_lane(self, start: carla.Waypoint, past_junction_m: float) -> Path:
        return paths.along_cycle_lane(start, past_junction_m)

    def place_on(self, path: Path, at_m: float) -> Place:
        point = path.point(at_m)
        location = carla.Location(point.real, point.imag, path.height(at_m))
        return path.place(at_m, self.layout.roads.map.get_waypoint(location))

    def meeting(self, path: Path) -> Place | None:
        """Where a path's main part first runs into the route after the trigger."""
        meeting = self.layout.path_meeting(path, self.trigger)
        return self.layout.place(meeting.station) if meeting else None
