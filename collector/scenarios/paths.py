"""The lines that a scenario's actors follow, and how they are laid along a town's lanes."""

import heapq
from collections.abc import Collection, Sequence
from functools import cached_property

import carla
import numpy as np

from collector.expert.control import curvatures_of, point_at
from collector.geometry import Floats, Points, distances_along, ease, flat, tangents
from collector.navigation.roads import Lane
from collector.scenarios.places import NoRoomError, Place

RUN_M = 330.0  # before and after the part that matters, to where no camera sees an actor come or go
SAME_LEVEL_M = 3.0  # a road that is higher or lower than this passes over or under
_MIN_LENGTH_M = 4
_SWERVE_M = 20.0
_NEAR_GOAL_M = 15.0


class Path:
    """Entry i of each array lies i metres from the start. It matters from `begin_m` to `end_m`."""

    def __init__(self, points: Points, z: Floats, begin_m: float = 0.0, end_m: float | None = None) -> None:
        along_m = distances_along(points)
        if along_m[-1] < _MIN_LENGTH_M:
            raise NoRoomError("a lane is too short to drive on")
        even_m = np.arange(along_m[-1])
        self.points: Points = np.interp(even_m, along_m, points)
        self.z: Floats = np.interp(even_m, along_m, z)
        self.unswerved: Path | None = None  # the line that this one leaves
        self.length_m = len(even_m) - 1
        self.begin_m = min(max(begin_m, 0.0), self.length_m)
        self.end_m = self.length_m if end_m is None else min(end_m, self.length_m)

    @classmethod
    def straight(cls, start: Place, length_m: float, end_m: float) -> "Path":
        return cls(start.position + start.heading * np.array([0.0, length_m]), np.full(2, start.z), end_m=end_m)

    @cached_property
    def headings(self) -> Points:
        return tangents(self.points)

    @cached_property
    def curvatures(self) -> Floats:
        return curvatures_of(self.points)

    @property
    def main_part(self) -> Points:
        return self.points[int(self.begin_m) : int(self.end_m) + 1]

    def between(self, begin_m: float, end_m: float) -> "Path":
        """The same line, with another part that matters."""
        return Path(self.points, self.z, begin_m, end_m)

    def shifted(self, right_m: float | Floats) -> "Path":
        moved = Path(self.points + 1j * self.headings * right_m, self.z)
        moved.begin_m, moved.end_m = (moved.nearest(self.point(each)) for each in (self.begin_m, self.end_m))
        return moved

    def swerving(self, right_m: float) -> "Path":
        """Shifted along its main part only."""
        along_m = np.arange(len(self.points), dtype=np.float64)
        outside_m = np.maximum(self.begin_m - along_m, along_m - self.end_m)
        path = self.shifted(right_m * (1 - ease(outside_m / _SWERVE_M)))
        path.unswerved = self
        return path

    def point(self, at_m: float) -> complex:
        return point_at(self.points, at_m)

    def height(self, at_m: float) -> float:
        return float(self.z.item(self.index(at_m)))

    def place(self, at_m: float, waypoint: carla.Waypoint) -> Place:
        """A path has no waypoints of its own."""
        return Place(self.point(at_m), self.height(at_m), self.headings.item(self.index(at_m)), waypoint)

    def index(self, at_m: float) -> int:
        return min(max(round(at_m), 0), self.length_m)

    def nearest(self, position: complex) -> float:
        return self.locate(position, int(np.abs(self.points - position).argmin()))

    def locate(self, position: complex, near_m: float) -> float:
        """How far along a position is that lies within a few metres of `near_m`."""
        for _ in range(2):
            index = self.index(near_m)
            near_m = index + ((position - self.points.item(index)) / self.headings.item(index)).real
        return near_m


def _bend(lane: Lane) -> tuple[float, tuple[int, int, int]]:
    return -round(lane.straightness, 2), lane.key


def _run(lane: Lane, taken: set[Lane], preferred: Collection[Lane], *, backwards: bool) -> list[Lane]:
    """The lanes that carry on from this one, as straight as the town allows. They are added to `taken`."""
    lanes: list[Lane] = []
    length_m = 0.0
    while length_m < RUN_M:
        onward = lane.predecessors if backwards else lane.successors
        choices = [each for each in onward if each not in taken and not (each if backwards else lane).breaks_off]
        if not choices:
            break
        lane = min(choices, key=lambda each: (each not in preferred, _bend(each)))
        taken.add(lane)
        lanes.append(lane)
        length_m += lane.length_m
    return lanes[::-1] if backwards else lanes


def along_lanes(lanes: Sequence[Lane], preferred: Collection[Lane] = ()) -> Path:
    """These lanes, which are the part that matters, with a run before and after them."""
    taken = set(lanes)
    after = _run(lanes[-1], taken, preferred, backwards=False)
    before = _run(lanes[0], taken, preferred, backwards=True)
    chain = [*before, *lanes, *after]
    end = chain[-1].exit.transform.location
    points = np.concatenate([lane.points for lane in chain] + [[flat(end)]] * (not chain[-1].breaks_off))
    z = np.concatenate([lane.heights for lane in chain] + [[end.z]])[: len(points)]
    along_m = distances_along(points)
    first = sum(len(lane.points) for lane in before)
    last = min(first + sum(len(lane.points) for lane in lanes), len(points) - 1)
    return Path(points, z, along_m.item(first), along_m.item(last))


def around(lane: Lane, position: complex, preferred: Collection[Lane] = ()) -> Path:
    """Along a lane. The part that matters begins and ends at the position."""
    path = along_lanes([lane], preferred)
    at_m = path.begin_m + int(np.abs(path.main_part - position).argmin())
    return path.between(at_m, at_m)


def from_to(lane: Lane, start: complex, goal: complex) -> Path:
    """From `start` in this lane, with no lane change, to as near `goal` as that leads."""
    limit_m = 3 * abs(goal - start) + lane.length_m
    waiting: list[tuple[float, tuple[int, int, int], list[Lane]]] = [(0.0, lane.key, [lane])]
    seen, best, best_m = {lane}, [lane], np.inf
    while waiting:
        driven_m, _, chain = heapq.heappop(waiting)
        off_m = np.abs(chain[-1].points - goal).min()
        if off_m < best_m:
            best, best_m = chain, off_m
        for onward in chain[-1].successors if driven_m + chain[-1].length_m < limit_m else ():
            if onward not in seen:
                seen.add(onward)
                heapq.heappush(waiting, (driven_m + chain[-1].length_m, onward.key, [*chain, onward]))
    path = along_lanes(best)
    begin_m, end_m = (path.begin_m + int(np.abs(path.main_part - each).argmin()) for each in (start, goal))
    # Where the lanes lead nowhere near the goal, the leaderboard's cars just follow theirs.
    return path.between(begin_m, end_m if best_m < _NEAR_GOAL_M and end_m > begin_m else begin_m + abs(goal - start))


def along_cycle_lane(start: carla.Waypoint, past_junction_m: float) -> Path:
    """It matters from `start` to a distance past the next junction. The lane graph has no such lanes."""
    step_m = 2.0
    ways = []
    for sign in (-1, 1):
        places = [Place.of(start)]
        try:
            while len(places) * step_m < RUN_M:
                places.append(places[-1].along(sign * step_m))
        except NoRoomError:
            pass
        ways.append(places)
    before, after = ways
    inside = np.array([place.waypoint.is_junction for place in after])
    if not inside.any():
        raise NoRoomError("the cycle lane does not lead through a junction")
    exit_index = next((at for at in range(int(inside.argmax()), len(after)) if not inside[at]), len(after))
    places = before[:0:-1] + after
    path = Path(np.array([place.position for place in places]), np.array([place.z for place in places]))
    begin_m = path.locate(after[0].position, distances_along(np.array([each.position for each in before]))[-1])
    return path.between(begin_m, begin_m + exit_index * step_m + past_junction_m)


def road_m(lane: Lane, *, backwards: bool) -> float:
    """From this lane's entry to the next junction, or back to the last one. It counts no farther than RUN_M."""
    length_m = 0.0 if backwards else lane.length_m
    while length_m < RUN_M and (onward := lane.predecessors if backwards else lane.successors):
        lane = onward[0]
        if lane.is_junction:
            break
        length_m += max(lane.length_m, 0.5)
    return length_m
