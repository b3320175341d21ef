"""The dense path of a route: a line that a car can follow, with the commands and target points of the leaderboard."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from collector.geometry import Floats, Indices, Mask, Points, distances_along, ease, facing, flat, tangents
from collector.navigation.roads import CAR_WIDTH_M, LEFT, RIGHT, Lane, Spot, next_lane

RUN_OUT_M = 60  # beyond the end, so that the last frames have a full route label
LANE_CHANGE_LEAP = 5  # waypoints; CARLA's planner lands this far ahead in the new lane
_MIN_MERGE_M = 1.0
_MIN_TAPER_M, _MIN_USABLE_WIDTH_M = 0.3, 2.4
_GOAL_SPACING_M = 200.0
_MIN_CHANGE_M, _MAX_CHANGE_M = 12.0, 28.0


class Command(IntEnum):
    LEFT = 1
    RIGHT = 2
    STRAIGHT = 3
    FOLLOW = 4
    CHANGE_LEFT = 5
    CHANGE_RIGHT = 6


LANE_CHANGES = (Command.CHANGE_LEFT, Command.CHANGE_RIGHT)


class Step(NamedTuple):
    spot: Spot
    command: Command


class Goal(NamedTuple):
    """A node of the leaderboard's sparse plan, which the labels call a target point."""

    station: float
    position: complex
    command: Command


@dataclass(frozen=True)
class Course:
    """Entry i of each array lies i metres from the start. That distance, whole or not, is called a station.

    The route ends at station `end`; the arrays run on beyond it.
    """

    points: Points
    z: Floats
    headings: Points
    commands: tuple[Command, ...]
    spots: tuple[Spot, ...]  # the nearest lane waypoint; during a lane change, in the new lane
    junction: Mask
    changing: Mask  # between two lanes
    end: int
    goals: tuple[Goal, ...]

    def __post_init__(self) -> None:
        """Labels and the score are made from the course, so an expert must not be able to change it."""
        for array in (self.points, self.z, self.headings, self.junction, self.changing):
            array.flags.writeable = False

    def poses(self) -> list[tuple[float, float, float, float]]:
        """x, y, z and yaw in degrees, up to the end."""
        columns = self.points.real, self.points.imag, self.z, np.angle(self.headings, deg=True)
        return list(zip(*(column[: self.end + 1].tolist() for column in columns), strict=True))

    def locate(self, position: complex, near: float) -> float:
        """The station of a position that lies within a few metres of station `near`."""
        last = len(self.points) - 1
        for _ in range(2):
            index = min(max(round(near), 0), last)
            near = index + ((position - self.points.item(index)) / self.headings.item(index)).real
        return min(max(near, 0.0), last)

    def junctions(self) -> list[tuple[int, int]]:
        """The first station in, and the first after, each junction."""
        edges = np.flatnonzero(np.diff(self.junction, prepend=False, append=False)).tolist()
        return list(zip(edges[::2], edges[1::2], strict=True))


def follow(start: Spot, command: Command, stop: int | None = None) -> list[Step]:
    """Along a lane up to waypoint `stop`, or to its end."""
    after = len(start.lane.waypoints) if stop is None else max(stop, start.at) + 1
    return [Step(Spot(start.lane, index), command) for index in range(start.at, after)]


def change_lane(start: Spot, lane: Lane, side: int) -> list[Step]:
    command = Command.CHANGE_LEFT if side == LEFT else Command.CHANGE_RIGHT
    landing = min(lane.nearest(start.position) + LANE_CHANGE_LEAP, len(lane.waypoints) - 1)
    return [Step(start, command), Step(Spot(lane, landing), command)]


def turn_command(approach: Lane, through: list[Lane]) -> Command:
    """The command for the lanes `through` a junction, by the rule of CARLA's planner."""
    heading = approach.exit_heading
    turn = through[-1].exit_heading / heading
    if turn.real > math.cos(math.radians(35)):
        return Command.STRAIGHT
    fork = flat(approach.exit.transform.location)
    chords = [flat(lane.exit.transform.location) - fork for lane in approach.successors if lane is not through[0]]
    # A branch that lies to one side of all the others is named for that side, whichever way it bends.
    others = [(chord / heading).imag / max(abs(chord), 1e-9) for chord in chords] or [0.0]
    if min(others) <= turn.imag <= max(others):
        return Command.LEFT if turn.imag < 0 else Command.RIGHT
    return Command.LEFT if turn.imag < min(others) else Command.RIGHT


def commands_of(lanes: list[Lane]) -> list[Command]:
    """The command in each of these lanes, driven in order. A junction at the very start gets FOLLOW."""
    commands = [Command.FOLLOW] * len(lanes)
    for index in range(1, len(lanes)):
        if lanes[index].is_junction and lanes[index - 1].is_junction:
            commands[index] = commands[index - 1]
        elif lanes[index].is_junction:
            after = next((at for at in range(index, len(lanes)) if not lanes[at].is_junction), len(lanes))
            commands[index] = turn_command(lanes[index - 1], lanes[index:after])
    return commands


def _run_out(last: Spot) -> list[Step]:
    steps, lane = follow(last, Command.FOLLOW)[1:], last.lane
    while len(steps) < 2 * RUN_OUT_M and lane.successors and not lane.breaks_off:
        lane = max(lane.successors, key=lambda each: (each.straightness, each.key))
        steps += follow(Spot(lane, 0), Command.FOLLOW)
    return steps[: 2 * RUN_OUT_M]


def _lane_change_offsets(steps: list[Step], leaps: list[int], hops: Points, along_m: Floats) -> Floats:
    """How far to the right each point moves, so that every leap into the next lane becomes a ramp."""
    junction = np.array([step.spot.lane.is_junction for step in steps])
    offsets = np.zeros(len(steps))
    for index in leaps:
        ahead_m = along_m[index + 1 :] - along_m[index]
        room_m = ahead_m[junction[index + 1 :]].min(initial=math.inf)
        lanes_crossed = sum(abs(along_m[other] - along_m[index]) < _MIN_CHANGE_M for other in leaps)
        length_m = max(_MIN_CHANGE_M, min(room_m, _MAX_CHANGE_M * math.sqrt(lanes_crossed)))
        offsets[index + 1 :] -= hops.imag[index] * (1 - ease(ahead_m / length_m))
    return offsets


def _merge_offsets(steps: list[Step], index: int, aside_m: float, along_m: Floats) -> Floats:
    """The same for a sideways jump after step `index`, if a lane that opens or closes causes it.

    The ramp lies in that lane, where it is still wide enough to be left or entered.
    """
    before_m, after_m = (step.spot.waypoint.lane_width for step in steps[index : index + 2])
    offsets = np.zeros(len(steps))
    if min(before_m, after_m) < CAR_WIDTH_M:
        ramp = aside_m * (1 - ease(np.abs(along_m - along_m[index]) / _MAX_CHANGE_M))
        if before_m < after_m:
            offsets[: index + 1] = ramp[: index + 1]
        else:
            offsets[index + 1 :] = -ramp[index + 1 :]
    return offsets


class _Narrows(NamedTuple):
    """A step at which the line is in, or reaches into, a lane that is too narrow."""

    step: int
    side: int  # on which the wide lane lies from the narrow one
    wide_m: float
    is_in_wide_lane: bool  # the step's own lane is the wide one


def _narrows(steps: list[Step], offsets: Floats, runs: Indices) -> Iterator[_Narrows]:
    """`runs` numbers the stretches between sideways jumps. A lane of even width is not opening or closing."""
    widths_m = np.array([step.spot.waypoint.lane_width for step in steps])
    for index in np.flatnonzero(widths_m < _MIN_USABLE_WIDTH_M).tolist():
        for side in (LEFT, RIGHT) if np.ptp(widths_m[runs == runs[index]]) > _MIN_TAPER_M else ():
            if (wide := next_lane(steps[index].spot.waypoint, side)) and wide.lane_width >= _MIN_USABLE_WIDTH_M:
                yield _Narrows(index, side, wide.lane_width, False)
                break
    for index in np.flatnonzero((np.abs(offsets) > _MIN_TAPER_M) & (widths_m >= _MIN_USABLE_WIDTH_M)).tolist():
        towards = RIGHT if offsets[index] > 0 else LEFT
        if (other := next_lane(steps[index].spot.waypoint, towards)) and other.lane_width < _MIN_USABLE_WIDTH_M:
            yield _Narrows(index, -towards, widths_m.item(index), True)


def _off_tapers(steps: list[Step], offsets: Floats, hops: Points, along_m: Floats) -> Floats:
    """Keeps the line in the next lane wherever one that is opening or closing is too narrow.

    A railing can stand on such a lane's far edge, and the leaderboard counts a car astride it as off the road.
    """
    jumps = np.abs(hops.imag) > _MIN_MERGE_M
    runs = np.concatenate(([0], np.cumsum(jumps)))
    lanes_right = np.concatenate(([0], np.cumsum(np.sign(hops.imag) * jumps)))  # of the first step's lane
    found = list(_narrows(steps, offsets, runs))
    if not found:
        return offsets
    offsets, narrow_at_m = offsets.copy(), along_m[[each.step for each in found]]
    for index, step in enumerate(steps):
        away_m = np.abs(narrow_at_m - along_m[index])
        if away_m.min() < _MAX_CHANGE_M:
            narrows = found[away_m.argmin()]
            wide_lane = lanes_right[narrows.step] + narrows.side * (not narrows.is_in_wide_lane)
            wanted_m = (wide_lane - lanes_right[index]) * (step.spot.waypoint.lane_width + narrows.wide_m) / 2
            offsets[index] += (wanted_m - offsets[index]) * (1 - ease(away_m.min() / _MAX_CHANGE_M))
    return offsets


def _blend_lane_changes(steps: list[Step], points: Points, headings: Points) -> tuple[Points, Mask]:
    """Turns each sideways jump into a ramp. Returns the points, and which of them are on a ramp."""
    directions = headings[1:] + headings[:-1]
    hops = np.diff(points) / directions * np.abs(directions)  # forward is real, and to the right is imaginary
    leaps = [
        index
        for index, (one, other) in enumerate(pairwise(steps))
        if one.command in LANE_CHANGES and other.command == one.command and one.spot.lane is not other.spot.lane
    ]
    lengths = np.abs(hops)
    lengths[leaps] = np.maximum(hops.real[leaps], 0.01)
    along_m = np.concatenate(([0.0], np.cumsum(lengths)))
    offsets = _lane_change_offsets(steps, leaps, hops, along_m)
    for index in np.flatnonzero(np.abs(hops.imag) > _MIN_MERGE_M).tolist():
        if index not in leaps:
            offsets += _merge_offsets(steps, index, hops.imag[index], along_m)
    offsets = _off_tapers(steps, offsets, hops, along_m)
    changing = np.abs(offsets) > 0.05
    changing[leaps] = True
    return points + 1j * headings * offsets, changing


def _goals(steps: list[Step], stations: list[float]) -> list[Goal]:
    """The leaderboard's sparse plan, which names no node where a lane change ends."""
    goals = [Goal(0.0, steps[0].spot.position, steps[0].command)]
    for index, (before, step) in enumerate(pairwise(steps), 1):
        if (
            step.command in LANE_CHANGES
            or (step.command != before.command and before.command not in LANE_CHANGES)
            or stations[index] - goals[-1].station > _GOAL_SPACING_M + 1
            or index == len(steps) - 1
        ):
            goals.append(Goal(stations[index], step.spot.position, step.command))
    return goals


def _smooth(points: Points) -> Points:
    """Takes out the kinks where lanes meet. It moves a point on a 6 m radius by 4 cm."""
    return np.concatenate((points[:1], (points[:-2] + 2 * points[1:-1] + points[2:]) / 4, points[-1:]))


def build(route_steps: list[Step]) -> Course:
    steps = route_steps + _run_out(route_steps[-1].spot)
    placed = [step.spot.waypoint.transform for step in steps]
    headings = np.array([facing(each.rotation) for each in placed])
    points, changing = _blend_lane_changes(steps, np.array([step.spot.position for step in steps]), headings)
    points = np.append(points, points[-1] + headings[-1] * (RUN_OUT_M + 1))  # straight on, past a dead end
    along_m = distances_along(points)
    end = int(along_m[len(route_steps) - 1])
    stations = np.arange(end + RUN_OUT_M + 1.0)
    even = _smooth(np.interp(stations, along_m, points))
    nearest = np.interp(stations, along_m[:-1], np.arange(len(steps))).round().astype(int).tolist()
    spots = tuple(steps[index].spot for index in nearest)
    return Course(
        points=even,
        z=np.interp(stations, along_m[:-1], [each.location.z for each in placed]),
        headings=tangents(even),
        commands=tuple(steps[index].command for index in nearest),
        spots=spots,
        junction=np.array([spot.lane.is_junction for spot in spots]),
        changing=changing[nearest],
        end=end,
        goals=tuple(_goals(route_steps, along_m.tolist())),
    )
