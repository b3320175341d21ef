"""The speed limit at a place on the road, and along a course.

CARLA tells a vehicle 30 km/h until it has passed a sign, and then that sign's limit wherever it goes. Here the limit
belongs to the place, whichever way a route came to it: the last sign up the road, or else the road's <speed> record.
"""

import math
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from collector.geometry import Floats
from collector.navigation.course import Course
from collector.navigation.posted_limits import (
    CACHE_NAME,
    PostedLane,
    PostedLimits,
    SpeedRecord,
    SpeedSign,
    SpeedTags,
    speed_tags,
)
from collector.navigation.roads import LEFT, RIGHT, Lane, Roads

DEFAULT_KMH = 30.0  # CARLA's, where the file says nothing
TOWN_STREET_KMH = 50.0
MAX_KMH = 130.0  # for "no limit", and for Town13's 120 mph
_MAX_BLOCK_M = 400.0  # a town street has its crossings closer together than this
_SIGNPOSTED = 10  # on a map with this many signs, the fast roads have them
_LOOK_BACK_M = 3000.0
_SIGN_LEAD_M = 50.0  # a sign can stand this far before the record that goes with it
_TURN_COS = math.cos(math.radians(50))


def _turns_off(lane: Lane) -> bool:
    """Some bends are drawn as junctions too, but with one way in and one way out."""
    forks = any(len(each.successors) > 1 for each in lane.predecessors)
    joins = any(len(each.predecessors) > 1 for each in lane.successors)
    return lane.is_junction and (forks or joins) and lane.straightness < _TURN_COS


class _CurrentLimit:
    """The limit of a driver who passes signs and records, one after the other."""

    def __init__(self) -> None:
        self._record = SpeedRecord(0.0, None)
        self._sign_kmh: float | None = None
        self._sign_at_m = -math.inf

    def meet(self, change: SpeedRecord | SpeedSign, at_m: float) -> None:
        if isinstance(change, SpeedSign):
            self._sign_kmh, self._sign_at_m = change.kmh, at_m
            return
        is_new = self._record.kmh not in (None, change.kmh) and not change.editor_default
        if is_new and at_m - self._sign_at_m > _SIGN_LEAD_M:
            self._sign_kmh = None
        self._record = change

    def kmh(self, highest_default_kmh: float) -> float:
        road_kmh = self._record.kmh or DEFAULT_KMH
        if self._record.editor_default:
            road_kmh = min(road_kmh, highest_default_kmh)
        return min(self._sign_kmh or road_kmh, MAX_KMH)


class SpeedLimits:
    def __init__(self, roads: Roads) -> None:
        self._roads = roads
        tags = roads.cache.read(CACHE_NAME, SpeedTags)
        if tags is None:
            tags = speed_tags(roads.map.to_opendrive())
            roads.cache.write(CACHE_NAME, tags)
        self._posted = PostedLimits(tags)
        self._lanes: dict[Lane, PostedLane] = {}
        signs_kmh = self._posted.signs_kmh
        self._highest_default_kmh = max(*signs_kmh, TOWN_STREET_KMH) if len(signs_kmh) >= _SIGNPOSTED else MAX_KMH

    def along(self, course: Course) -> Floats:
        """In m/s, at each station."""
        limits_kmh: list[float] = []
        for lane, spots in groupby(course.spots, lambda spot: spot.lane):
            limits_kmh += self.in_lane(lane, [abs(spot.waypoint.s - lane.entry.s) for spot in spots])
        return np.asarray(np.divide(limits_kmh, 3.6), np.float64)

    def in_lane(self, lane: Lane, places_m: list[float]) -> list[float]:
        """In km/h, at these distances from the lane's entry."""
        changes, entry_m = list(self._posted_in(lane).changes), 0.0
        for earlier in self._straight_on(lane, _LOOK_BACK_M, backwards=True):
            posted = self._posted_in(earlier)
            entry_m -= posted.length_m
            changes[:0] = [(entry_m + at_m, change) for at_m, change in posted.changes]
        highest_default_kmh = TOWN_STREET_KMH if self._is_town_street(lane) else self._highest_default_kmh
        limit = _CurrentLimit()
        limits_kmh = [limit.kmh(highest_default_kmh)]
        for at_m, change in changes:
            limit.meet(change, at_m)
            limits_kmh.append(limit.kmh(highest_default_kmh))
        passed = np.searchsorted([at_m for at_m, _ in changes], np.add(places_m, 0.01))
        return [limits_kmh[count] for count in passed.tolist()]

    def _posted_in(self, lane: Lane) -> PostedLane:
        if lane not in self._lanes:
            self._lanes[lane] = self._posted.lane(*lane.key, lane.entry.s)
        return self._lanes[lane]

    def _linked(self, lane: Lane, *, backwards: bool) -> list[Lane]:
        """A lane that begins or ends beside another goes with that one."""
        links = lane.predecessors if backwards else lane.successors
        if links:
            return links
        beside = filter(None, (self._roads.beside(lane, side) for side in (LEFT, RIGHT)))
        return [link for other in beside for link in (other.predecessors if backwards else other.successors)]

    def _straight_on(self, lane: Lane, reach_m: float, *, backwards: bool) -> Iterator[Lane]:
        """The lanes after or before this one, up to a junction that has no way straight through."""
        seen = {lane}
        while reach_m > 0 and (links := self._linked(lane, backwards=backwards)):
            best = max(links, key=lambda each: (each.straightness, each.key))
            if best in seen or (_turns_off(best) and not lane.is_junction):
                return
            lane = best
            seen.add(lane)
            reach_m -= self._posted_in(lane).length_m
            yield lane

    def _is_crossing(self, lane: Lane) -> bool:
        """Whether it lies in a junction at which cars turn, and not only merge or leave by a slip road."""
        return lane.is_junction and any(map(_turns_off, self._roads.junction_of(lane)))

    def _metres_to_crossing(self, lane: Lane, *, backwards: bool) -> float:
        metres = 0.0
        for other in (lane, *self._straight_on(lane, _MAX_BLOCK_M, backwards=backwards)):
            metres += 0.0 if other is lane else self._posted_in(other).length_m
            if any(map(self._is_crossing, self._linked(other, backwards=backwards))):
                return metres
        return math.inf

    def _is_town_street(self, lane: Lane) -> bool:
        if self._is_crossing(lane):
            return True
        before_m, after_m = (self._metres_to_crossing(lane, backwards=backwards) for backwards in (True, False))
        return before_m + self._posted_in(lane).length_m + after_m < _MAX_BLOCK_M
