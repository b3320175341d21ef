"""A junction on the route, and the ways through it from its other arms."""

import cmath
import math
from dataclasses import dataclass
from functools import cached_property

import carla
import numpy as np

from collector.geometry import flat
from collector.navigation.course import Command
from collector.navigation.roads import LEFT, RIGHT, Lane
from collector.scenarios import paths
from collector.scenarios.layout import RoadLayout
from collector.scenarios.paths import Path
from collector.scenarios.places import NoRoomError, Place
from collector.traffic.paths import through_junction

_STRAIGHT_DEG = 35.0
_SHALLOW_COS = math.cos(math.radians(50))
_SIGNAL_BEFORE_M, _SIGNAL_INSIDE_M = 20.0, 5.0  # a stop line or sign this near the entry belongs to the junction


@dataclass(frozen=True, eq=False)
class Way:
    """From one approach lane through the junction."""

    approach: Lane
    through: tuple[Lane, ...]
    arm: str  # that it comes from, seen from the ego: "own", "left", "right" or "opposite"

    @property
    def exit(self) -> Lane | None:
        return next(iter(self.through[-1].successors), None)

    @property
    def turn_deg(self) -> float:
        """Positive to the right."""
        return math.degrees(cmath.phase(self.through[-1].exit_heading / self.approach.exit_heading))

    @property
    def turn(self) -> str:
        if abs(self.turn_deg) < _STRAIGHT_DEG:
            return "straight"
        return "right" if self.turn_deg > 0 else "left"

    def path(self, before_m: float, after_m: float) -> Path:
        """It matters from `before_m` ahead of the junction, or from the junction before, to `after_m` past it."""
        room_m = self.approach.length_m + paths.road_m(self.approach, backwards=True)
        path = paths.along_lanes(self.through, [self.approach])
        return path.between(path.begin_m - min(before_m, room_m), path.end_m + after_m)


def _arm(turn: complex) -> str:
    """By the leaderboard's angles between the heading of an approach and the ego's."""
    degrees = math.degrees(cmath.phase(turn)) % 360
    for limit, arm in ((30, "own"), (135, "left"), (225, "opposite"), (330, "right")):
        if degrees <= limit:
            return arm
    return "own"


class Junction:
    """The route enters it at station `entry`, and has left it at station `exit`."""

    def __init__(self, layout: RoadLayout, entry: int, exit_: int) -> None:
        self.layout, self.entry, self.exit = layout, entry, exit_
        course = layout.course
        self._heading: complex = course.spots[entry].lane.entry_heading
        self.approach = course.spots[max(entry - 1, 0)].lane
        self.exit_lane = course.spots[min(exit_, len(course.spots) - 1)].lane
        self.turn = {Command.LEFT: "left", Command.RIGHT: "right"}.get(course.commands[entry], "straight")

    def before(self, metres: float) -> Place:
        return self.layout.place(self.entry - metres)

    def after(self, metres: float) -> Place:
        return self.layout.place(self.exit + metres)

    def _governs(self, station: float) -> bool:
        first = max(self.entry - _SIGNAL_BEFORE_M, self.layout.last_exit(self.entry) - 1)
        return first <= station <= self.entry + _SIGNAL_INSIDE_M

    @cached_property
    def light(self) -> carla.TrafficLight | None:
        """The ego's."""
        return next((light.actor for light in self.layout.lights[::-1] if self._governs(light.station)), None)

    @property
    def has_light(self) -> bool:
        """For the ego, like the next."""
        if self.layout.signals is None:
            return self.layout.roads.control(self.approach) == "light"
        return self.light is not None

    @property
    def has_stop_sign(self) -> bool:
        if self.layout.signals is None:
            return self.layout.roads.control(self.approach) == "stop"
        return any(self._governs(sign.station) for sign in self.layout.signals.stop_signs)

    def light_of(self, way: Way) -> carla.TrafficLight | None:
        road, _, lane = way.approach.key
        found = self.layout.signals.by_lane.get((road, lane)) if self.layout.signals else None
        return found.actor if found else None

    @cached_property
    def ways(self) -> list[Way]:
        """All but those from the ego's own lane, the straightest first."""
        found: list[Way] = []
        inside = dict.fromkeys(spot.lane for spot in self.layout.course.spots[self.entry : self.exit])
        for first in dict.fromkeys(lane for each in inside for lane in self.layout.roads.junction_of(each)):
            through = tuple(lane for lane in through_junction(first) if lane.is_junction)
            found += (
                Way(approach, through, _arm(approach.exit_heading / self._heading))
                for approach in first.predecessors
                if not approach.is_junction and approach is not self.approach and not approach.is_strip
            )
        return sorted(found, key=lambda way: (round(abs(way.turn_deg) / 10), way.through[0].key, way.approach.key))

    @property
    def arms(self) -> set[str]:
        """The other arms that traffic comes from."""
        return {way.arm for way in self.ways} - {"own"}

    def conflict(self, way: Way) -> Place | None:
        """Where the way crosses or joins the route, in the junction or right after it."""
        points = np.concatenate([lane.points for lane in way.through])
        meeting = self.layout.meeting(points, way.through[0].heights.item(0), self.entry)
        return self.layout.place(meeting.station) if meeting and meeting.station < self.exit + 5 else None

    def ways_from(self, arm: str, turn: str = "straight") -> list[Way]:
        """Those that cross or join the route, if any do. Where none takes that turn, others that meet it stand in."""
        ways = [way for way in self.ways if way.arm == arm]
        if not ways:
            raise NoRoomError(f"the junction has no {arm} arm")
        turning = [way for way in ways if way.turn == turn]
        return list(filter(self.conflict, turning)) or turning or list(filter(self.conflict, ways)) or ways

    def merging_ways(self) -> list[Way]:
        """Those that come from another road, in about the ego's direction: a ramp, or the road that a ramp joins."""
        own = self.lanes_with(self.approach)
        shallow = (way for way in self.ways if (way.approach.exit_heading / self._heading).real > _SHALLOW_COS)
        return [way for way in shallow if way.approach not in own]

    @property
    def is_exit(self) -> bool:
        """Whether the route forks off here from a road that no other road joins."""
        onward = [way.exit for way in self.ways if way.arm == "own"]
        is_fork = any(lane not in self.lanes_with(self.exit_lane) for lane in onward)
        return is_fork and not self.arms & {"left", "right"} and len(self.lanes_with(self.exit_lane)) <= len(onward)

    def outermost(self, ways: list[Way], side: int) -> Way:
        """The one whose approach lane lies farthest to its own LEFT or RIGHT."""
        heading = ways[0].approach.exit_heading
        return max(ways, key=lambda way: round(side * (flat(way.approach.exit.transform.location) / heading).imag))

    def lanes_with(self, lane: Lane | None) -> list[Lane]:
        """This lane, and all beside it in its direction."""
        lanes = [lane] if lane else []
        for side in (LEFT, RIGHT) if lane else ():
            other = self.layout.roads.beside(lanes[0], side)
            while other and other not in lanes:
                lanes.append(other)
                other = self.layout.roads.beside(other, side)
        return lanes

    def crossing_of_lines(self, way: Way) -> Place | None:
        """Where the two approach lanes would cross if both ran straight on. None if they are nearly parallel."""
        entry = self.before(0)
        offset = (flat(way.approach.exit.transform.location) - entry.position) / entry.heading
        turn = way.approach.exit_heading / entry.heading
        if abs(turn.imag) < 0.5:
            return None
        return entry.shifted(offset.real - offset.imag * turn.real / turn.imag)

    def cycle_lanes(self) -> list[carla.Waypoint]:
        """Where each cycle lane enters it."""
        junction = self.layout.course.spots[self.entry].waypoint.get_junction()
        return [entry for entry, _ in junction.get_waypoints(carla.LaneType.Biking)]
