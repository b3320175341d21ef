"""The places of a town at which a scenario could be staged, grouped by what the road is like there.

Only the ends of lanes are looked at, so a large map costs little.
"""

import cmath
import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import Literal, NamedTuple

from collector.navigation.course import turn_command
from collector.navigation.roads import LEFT, RIGHT, Lane, Roads, types_beside

_SAMPLE_M = 10.0
_MIN_ROAD_M = 30.0
_LENGTH_CLASSES_M = (60, 90, 130, 200)
_MAX_JUNCTION_LANES = 8  # in a row
_RAMP_M = 35.0  # a way through a junction that is longer is a ramp, or passes one

LaneChange = Literal["", "before", "after", "twice"]


class Stretch(NamedTuple):
    """A road from one junction to the next, in one lane. With `through`, the junction at its end is meant."""

    road: tuple[Lane, ...]
    length_m: float  # roughly
    through: tuple[Lane, ...] = ()  # the junction's lanes, and the one after them
    change: LaneChange = ""  # before or after the junction, or twice on the road
    side: int = 0  # to which that leads


def _only_successor(lane: Lane) -> Lane | None:
    if len(lane.successors) != 1:
        return None
    return None if lane.successors[0].is_junction else lane.successors[0]


def _roads(roads: Roads) -> Iterator[Stretch]:
    samples = Counter(map(roads.lane_of, roads.map.generate_waypoints(_SAMPLE_M)))
    lanes = [lane for _, lane in sorted(roads.lanes.items()) if not lane.is_junction]
    continued = set(map(_only_successor, lanes))
    seen: set[Lane] = set()
    for first in sorted(lanes, key=continued.__contains__):  # the second half is left only on a ring road
        road: list[Lane] = []
        lane: Lane | None = first
        while lane and lane not in seen:
            seen.add(lane)
            road.append(lane)
            lane = _only_successor(lane)
        if road:
            yield Stretch(tuple(road), _SAMPLE_M * sum(samples[each] for each in road))


def _ways_through(lanes: tuple[Lane, ...]) -> Iterator[tuple[Lane, ...]]:
    for lane in sorted(lanes[-1].successors, key=lambda each: each.key):
        if not lane.is_junction:
            yield *lanes, lane
        elif len(lanes) < _MAX_JUNCTION_LANES and lane not in lanes:
            yield from _ways_through((*lanes, lane))


def _road_likeness(place: Stretch) -> Hashable:
    lane = max(place.road, key=lambda each: each.entry.transform.location.distance(each.exit.transform.location))
    length_class = sum(place.length_m >= limit_m for limit_m in _LENGTH_CLASSES_M)
    return length_class, types_beside(lane.entry, LEFT)[:2], types_beside(lane.entry, RIGHT)


def _junction_likeness(roads: Roads, place: Stretch) -> Hashable:
    approach, (*through, leaving) = place.road[-1], place.through
    turns = (cmath.phase(lane.entry_heading / approach.exit_heading) for lane in roads.junction_of(through[0]))
    across_m = through[0].entry.transform.location.distance(leaving.entry.transform.location)
    return (
        turn_command(approach, through),
        roads.control(approach),
        frozenset(round(turn / (math.pi / 2)) % 4 for turn in turns),  # the arms
        len(approach.successors) > 1,
        len(leaving.predecessors) > 1,
        across_m > _RAMP_M,
        place.length_m >= _LENGTH_CLASSES_M[0],
        tuple(roads.beside(approach, side) is not None for side in (LEFT, RIGHT)),
        "Biking" in (*types_beside(approach.entry, RIGHT), *types_beside(leaving.entry, RIGHT)),
    )


def _with_lane_change(roads: Roads, place: Stretch) -> Iterator[Stretch]:
    for side in (LEFT, RIGHT):
        if not place.through:
            if roads.beside(place.road[0], side):
                yield place._replace(change="twice", side=side)
            continue
        if roads.beside(place.road[-1], -side) and len(place.road[-1].successors) > 1:
            yield place._replace(change="before", side=side)
        if roads.beside(place.through[-1], side):
            yield place._replace(change="after", side=side)


def grouped(roads: Roads) -> list[list[Stretch]]:
    """The same groups in the same order for the same map. What fits at one place is likely to fit in all its group."""
    groups: defaultdict[Hashable, list[Stretch]] = defaultdict(list)
    for road in _roads(roads):
        if road.length_m < _MIN_ROAD_M:
            continue
        entries = sorted((lane for lane in road.road[-1].successors if lane.is_junction), key=lambda lane: lane.key)
        junctions = [road._replace(through=way) for lane in entries for way in _ways_through((lane,))]
        for place in (road, *junctions):
            likeness = _junction_likeness(roads, place) if place.through else _road_likeness(place)
            for variant in (place, *_with_lane_change(roads, place)):
                groups[likeness, variant.change, variant.side].append(variant)
    return list(groups.values())
