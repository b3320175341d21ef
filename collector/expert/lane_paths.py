"""The paths that another vehicle can take from where it is, and which of them it is on."""

import cmath
from itertools import pairwise
from typing import NamedTuple

import carla
import numpy as np

from collector.geometry import Points, distances_along, flat, tangents
from collector.navigation.roads import Lane, LaneKey, Roads
from collector.world.scene import Body

STEP_M = 0.5
_REACH_M = 150.0  # beyond the fork's branch
_ON_LANE_M, _ON_JUNCTION_LANE_M, _ALIGNED_COS = 2.2, 1.5, 0.85
_METRES_PER_RADIAN = 6.0  # how an error of heading counts against one of position
_SAME_FIT_M, _WORST_FIT_M = 0.35, 1.5
_STRAIGHT_RAD, _SAME_TURN_RAD = 0.6, 0.2


class LanePath(NamedTuple):
    """A lane and one choice at the next fork, sampled every STEP_M. At later forks it goes straight on."""

    points: Points
    headings: Points
    renew_m: float  # from here on, a vehicle has other choices
    fork: tuple[LaneKey, LaneKey] | None  # the lane before the fork, and the branch
    turn_rad: float  # on that branch
    approach: Lane  # the last lane before the next junction


class Place(NamedTuple):
    """Where a vehicle is on a path."""

    path: LanePath
    along_m: float
    aside_m: float  # to the right
    heading: complex  # of the path


def _turn_rad(lane: Lane) -> float:
    """To the end of the junction, which can lie several lanes on."""
    last = lane
    for _ in range(5):
        if len(last.successors) != 1 or not last.successors[0].is_junction:
            break
        last = last.successors[0]
    return abs(cmath.phase(last.exit_heading / lane.entry_heading))


def _path(chain: list[Lane], fork: tuple[LaneKey, LaneKey] | None, renew_m: float) -> LanePath:
    turn_rad = _turn_rad(chain[-1]) if fork or chain[-1].is_junction else 0.0
    beyond_m = 0.0
    while beyond_m < _REACH_M and chain[-1].successors:
        chain = [*chain, min(chain[-1].successors, key=_turn_rad)]
        beyond_m += max(chain[-1].length_m, STEP_M)
    overrun = flat(chain[-1].exit.transform.location) + chain[-1].exit_heading * np.array([0.0, _REACH_M])
    points = np.concatenate([*(lane.points for lane in chain), overrun])
    even = np.interp(np.arange(0, renew_m + _REACH_M, STEP_M), distances_along(points), points)
    approach = next((lane for lane, after in pairwise(chain) if after.is_junction), chain[0])
    return LanePath(even, tangents(even), renew_m, fork, turn_rad, approach)


def _paths_from(lane: Lane) -> list[LanePath]:
    chain, beyond_m = [lane], 0.0
    while len(chain[-1].successors) == 1 and beyond_m < _REACH_M:
        chain.append(chain[-1].successors[0])
        beyond_m += max(chain[-1].length_m, STEP_M)
    last = chain[-1]
    if beyond_m >= _REACH_M or not last.successors:
        return [_path([lane], None, lane.length_m)]
    return [
        _path([*chain, branch], (last.key, branch.key), lane.length_m + beyond_m + branch.length_m)
        for branch in last.successors
    ]


def _place(path: LanePath, near_m: float, body: Body) -> Place | None:
    """None if the body does not drive along the path."""
    for _ in range(2):
        index = min(max(round(near_m / STEP_M), 0), len(path.points) - 1)
        heading = path.headings.item(index)
        local = (body.box.centre - path.points.item(index)) / heading
        near_m = index * STEP_M + local.real
    follows = abs(local.imag) < _ON_LANE_M and (body.velocity / heading).real > _ALIGNED_COS * body.speed
    return Place(path, near_m, local.imag, heading) if follows else None


class PathTracker:
    """Follows each moving vehicle along its paths, and remembers the branch that the last one took at each fork."""

    def __init__(self, roads: Roads) -> None:
        self._roads = roads
        self._paths: dict[LaneKey, list[LanePath]] = {}
        self._places: dict[int, list[Place]] = {}
        self._taken: dict[LaneKey, LaneKey] = {}

    def keep_only(self, actor_ids: set[int]) -> None:
        self._places = {actor_id: places for actor_id, places in self._places.items() if actor_id in actor_ids}

    def places(self, body: Body) -> list[tuple[Place, bool]]:
        """Each path that a moving vehicle could be on, and whether it is likely."""
        found = [_place(before.path, before.along_m, body) for before in self._places.get(body.id, ())]
        places = [place for place in found if place]
        if len(places) == 1 and len(found) > 1 and (fork := places[0].path.fork):
            self._taken[fork[0]] = fork[1]
        if not places or any(place.along_m > place.path.renew_m for place in places):
            places = self._search(body)
        self._places[body.id] = places
        return self._judge(body, places) if len(places) > 1 else [(place, True) for place in places]

    def _judge(self, body: Body, places: list[Place]) -> list[tuple[Place, bool]]:
        """Among paths that fit equally, a vehicle is likely to go straight on, or where the one before it went."""
        errors_m = [
            abs(place.aside_m) + _METRES_PER_RADIAN * abs(cmath.phase(body.velocity / place.heading))
            for place in places
        ]
        best_m = min(errors_m)
        fits = [error_m < best_m + _SAME_FIT_M for error_m in errors_m]
        straightest = min(place.path.turn_rad for place, fit in zip(places, fits, strict=True) if fit)
        judged = []
        for place, error_m, fit in zip(places, errors_m, fits, strict=True):
            fork = place.path.fork
            usual = straightest > _STRAIGHT_RAD or place.path.turn_rad < straightest + _SAME_TURN_RAD
            if error_m < best_m + _WORST_FIT_M:
                judged.append((place, fit and (usual or (fork is not None and self._taken.get(fork[0]) == fork[1]))))
        return judged

    def _search(self, body: Body) -> list[Place]:
        centre = body.box.centre
        lane = self._roads.lane_of(self._roads.map.get_waypoint(carla.Location(centre.real, centre.imag, body.z)))
        if lane is None:
            return []
        places = []
        for each in self._roads.junction_of(lane) if lane.is_junction else [lane]:
            if lane.is_junction and abs(each.points.item(each.nearest(centre)) - centre) > _ON_JUNCTION_LANE_M:
                continue
            if each.key not in self._paths:
                self._paths[each.key] = _paths_from(each)
            for path in self._paths[each.key]:
                index = int(np.abs(path.points[: int(each.length_m / STEP_M) + 2] - centre).argmin())
                if place := _place(path, index * STEP_M, body):
                    places.append(place)
        return places
