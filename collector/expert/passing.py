"""Chooses the line: past obstacles, cyclists and wide oncoming vehicles, out of a parking space, and out of the way."""

from itertools import product
from typing import NamedTuple

import numpy as np

from collector.expert import detours
from collector.expert.candidates import Crossing
from collector.expert.detours import Detour, ramp_m
from collector.expert.interface import Cause, Task
from collector.expert.limits import CALM, FIRM_BRAKING_MPS2, Limit, cause_of
from collector.expert.line import Line
from collector.expert.obstacles import MIN_CLEARANCE_M, Obstacle, Obstacles, has_beacons_on
from collector.expert.scenery_scan import SceneryScan
from collector.expert.sight import is_vulnerable
from collector.geometry import Box, flat
from collector.navigation.roads import LEFT, RIGHT, kerb_side
from collector.world.scene import Body, Scene
from routestore.frames.clock import TICK_S

_SCRAPING = 0.3 + 0.05j  # along and across; nearer than this to scenery, the ego stops
_CLEARANCE, _AMPLE_CLEARANCE = 0.35 + 0.15j, 0.8 + 0.45j  # on a ramp
# Ramps, for the width of a lane.
_PULL_OUT_RAMPS_M = (14.0, 11.0, 9.0, 7.5)
_RAMP_SHARE_BEFORE = 0.95  # of a ramp lies before the obstacle
_RETURN_RAMP_M, _RAMP_S = 20.0, 2.3
_ONE_GROUP_M = 25.0  # obstacles that are closer together are passed as one
_SAME_OFFSET_M, _SAME_STATION_M = 0.15, 2.0
_LEAVING_M, _FULL_LOCK_M = 6.5, 1.4  # out of a parking space
_OFF_LINE_M = 1.8  # this far from its line, the ego is not following it
# Before it goes into the oncoming lane, the ego watches the road from this near, for this long.
_WATCH_M, _WATCH_S = 22.0, 4.5
_EARLY_S = 7.0  # from this long before an obstacle, the ego looks for a gap in the next lane
_JOINING_S, _DELAYS_S = 1.8, (0.0, 1.5, 3.0)  # a change into a gap takes this long, and can begin this much later
_CYCLIST_S = 4.0
_BESIDE_M, _LET_START_TICKS = 6.0 + 4.5j, 100
_NUDGE_S, _MAX_NUDGE_M = 4.0, 1.5
_RETRY_TICKS = 5
_RAMP_SLACK_M = 4.0  # this far into a ramp, the ego is still in its own lane
_MAKE_WAY_M, _PASSED_M = 120.0, 10.0


class Option(NamedTuple):
    line: Line
    detour: Detour | None = None
    crossing: Crossing | None = None
    fallback: "Option | None" = None  # what to return to, if the gap closes before the ego has left its lane


class Passing:
    """`current` is the line that the ego follows. `offers` are better ones, to be taken if the traffic allows."""

    def __init__(self, task: Task) -> None:
        self._task, self._course = task, task.course
        self._half_size = flat(task.ego.bounding_box.extent)
        self._scenery = SceneryScan(task, self._half_size + 1j * MIN_CLEARANCE_M)
        self._obstacles = Obstacles(task)
        self._watched_since: int | None = None
        self._emergency: set[int] = set()  # the vehicles that the ego makes way for
        self._let_start_until = _LET_START_TICKS
        self._full_lock_until = 0.0
        self._boxes: list[Box] = []
        self._next_try = 0
        self.current = Option(Line(task, np.zeros(len(task.course.points))))
        self.offers: list[Option] = []
        self.parked: list[Body] = []
        self.scenery: list[Box] = []
        self.passable: set[int] = set()
        self.makes_way = False

    def update(self, scene: Scene, bodies: list[Body], sight_m: float, cruising: float) -> list[Limit]:
        """The limits are for scenery that there is no way round, and for watching the oncoming lane."""
        stations = slice(int(scene.station), max(min(int(scene.station + sight_m), self._course.end + 3), 1))
        self.offers, self.makes_way = [], False
        if stations.stop <= stations.start:
            return []
        self.parked = self._obstacles.parked(scene, bodies)
        scenery = self._scenery.along(self.current.line, stations)
        self.scenery = scenery
        self._boxes = [*scenery, *(body.box for body in self.parked)]
        fixed = self._obstacles.fixed(stations, self.parked, scenery)
        moving = self._obstacles.moving(stations, bodies, cruising)
        cyclists = [each for each in moving if each.speed > 0 and self._blocks(each) and each.last > scene.station - 3]
        self.passable = {body.id for body in bodies if is_vulnerable(body) and body.kind == "vehicle"}
        self.passable |= {body.id for body in self.parked}

        blocking = sorted((each for each in fixed if self._blocks(each)), key=lambda each: each.first)
        blocking = [each for each in blocking if each.last > scene.station - 1]
        ahead = [each.first for each in (*blocking, *cyclists)]
        if not ahead or min(ahead) > scene.station + _WATCH_M:
            self._watched_since = None
        elif self._watched_since is None:
            self._watched_since = scene.tick

        if self._rejoin(scene):
            pass
        elif cyclists and (not blocking or min(each.first for each in cyclists) < blocking[0].first + _ONE_GROUP_M):
            self._overtake(scene, [*cyclists, *blocking], fixed, cruising)
        elif blocking:
            self._pass(scene, blocking, fixed, cruising)
        elif self._make_way(scene, bodies, cruising):
            self.makes_way = True
        else:
            self._keep_clear(scene, [*fixed, *moving], cruising)
        limits = [*self._watch(scene, blocking), *self._let_start(scene, bodies)]
        return limits + self._stop_for_scenery(scene, scenery, stations)

    def give_up(self, scene: Scene) -> bool:
        """Returns to the line from before an offer was taken, if the ego has not left that yet."""
        fallback = self.current.fallback
        if fallback is None or self._has_begun(scene):
            return False
        self.current = fallback
        return True

    def is_wrong_way(self, scene: Scene) -> bool:
        """Whether the ego is so far into the oncoming lane that it has to get through."""
        detour = self.current.detour
        return detour is not None and detour.wrong_way and abs(self._offset(scene)) > _MAX_NUDGE_M

    def full_lock(self, scene: Scene) -> int:
        """The side to which the wheels are turned all the way, for the first metres out of a parking space. Or 0."""
        if scene.station >= self._full_lock_until:
            return 0
        return LEFT if self._offset(scene) > 0 else RIGHT

    def _blocks(self, obstacle: Obstacle) -> bool:
        return obstacle.clearance_m(0.0, self._half_size.imag) < MIN_CLEARANCE_M

    def _has_begun(self, scene: Scene) -> bool:
        crossing = self.current.crossing
        return crossing is None or not crossing.is_ahead_of(scene.station)

    def _has_watched(self, scene: Scene) -> bool:
        return self._watched_since is not None and (scene.tick - self._watched_since) * TICK_S >= _WATCH_S

    def _offset(self, scene: Scene) -> float:
        return float(self.current.line.offsets[int(scene.station)])

    def _covers(self, detour: Detour, scene: Scene) -> bool:
        """Whether the current line already makes this detour."""
        known = self.current.detour
        return (
            known is not None
            and abs(known.offset - detour.offset) < _SAME_OFFSET_M
            and known.last > detour.last - _SAME_STATION_M
            and known.first < max(detour.first, scene.station) + _SAME_STATION_M
        )

    def _option(self, detour: Detour, start: float, out_m: float, cruising: float) -> Option:
        """From the current line at `start`. A detour that has not begun by then is replaced."""
        line = self.current.line
        back_m = ramp_m(detour.offset, _RETURN_RAMP_M if detour.lane == "oncoming" else _RAMP_S * max(cruising, 8.0))
        back = max(detour.last, start + 0.7 * out_m)
        moved = line.shifted((start, out_m, detour.offset), (back, back_m, 0.0))
        crossing = None if detour.lane == "own" else Crossing(start, back + back_m / 2, detour.lane == "oncoming")
        return Option(moved, detour, crossing)

    def _is_clear(self, option: Option, scene: Scene, margin: complex = _CLEARANCE) -> bool:
        last = max(option.detour.last, scene.station) if option.detour else scene.station
        stations = slice(int(scene.station) + 2, int(last) + 12)
        return not option.line.meets(self._boxes, stations, self._half_size + margin)

    def _straighten(self, scene: Scene, cruising: float) -> Option:
        """The line that leads back to the course from here."""
        length_m = ramp_m(self._offset(scene), _RAMP_S * max(min(cruising, scene.ego.speed + 2), 6.0))
        return Option(self.current.line.shifted((scene.station, length_m, 0.0)))

    def _rejoin(self, scene: Scene) -> bool:
        """Leads the line from where the ego stands to the course, as out of a parking space. True while it does."""
        here, course = int(scene.station), self._course
        offset = ((scene.ego.box.centre - course.points.item(here)) / course.headings.item(here)).imag
        if abs(offset - self._offset(scene)) > _OFF_LINE_M and scene.ego.speed < 1:
            remaining = np.clip(1 - (np.arange(len(course.points)) - here) / _LEAVING_M, 0.0, 1.0)
            line = Line(self._task, offset * remaining**2)
            self.current = Option(line, None, Crossing(scene.station, here + _LEAVING_M, False))
            self._full_lock_until = scene.station + _FULL_LOCK_M
        crossing = self.current.crossing
        return self.current.detour is None and crossing is not None and scene.station < crossing.end

    def _detours(self, scene: Scene, group: list[Obstacle], others: list[Obstacle], last: float) -> list[Detour]:
        first, half_length_m = min(each.first for each in group), self._half_size.real
        beside = [each for each in others if each.last > max(first - 6, scene.station) and each.first < last + 6]
        found = detours.around(
            self._course, first - half_length_m, last + 1, [*group, *beside], self._half_size.imag, in_lane=False
        )
        # Once it is under way, the ego stays on its side of the obstacle.
        return [each for each in found if each.offset * self._offset(scene) > -0.5]

    def _pass(self, scene: Scene, blocking: list[Obstacle], fixed: list[Obstacle], cruising: float) -> None:
        """Plans the latest detour, before which the ego can wait. In a lane of its own direction it would go sooner."""
        group, last = [], blocking[0].last
        for each in blocking:
            if each.first < last + _ONE_GROUP_M:
                group.append(each)
                last = max(last, each.last)
        known = self.current.detour
        is_under_way = known is not None and known.lane != "own" and self._has_begun(scene)
        if known and is_under_way and known.last > last - _SAME_STATION_M and self._is_clear(self.current, scene):
            return
        ways = self._detours(scene, group, fixed, last)
        if not any(self._covers(detour, scene) for detour in ways) and scene.tick >= self._next_try:
            if not self._has_begun(scene):
                self.current = self._straighten(scene, cruising)
            option = self._latest(scene, ways, cruising)
            self.current, self._next_try = option or self.current, 0 if option else scene.tick + _RETRY_TICKS
        detour = self.current.detour
        is_waiting = detour is not None and detour.lane == "next" and not self._has_begun(scene)
        if is_waiting and self.current.fallback is None and scene.ego.speed > 4:
            for way in ways:
                if way.lane == "next" and way.first < scene.station + _EARLY_S * scene.ego.speed:
                    self._offer(scene, way, cruising, ends_by=way.first + 2)

    def _latest(self, scene: Scene, ways: list[Detour], cruising: float) -> Option | None:
        """With the longest ramp that fits. If it can, that begins where the ego could still stop and wait."""
        stop = scene.station + scene.ego.speed**2 / (2 * FIRM_BRAKING_MPS2)
        for detour, margin in product(ways, (_AMPLE_CLEARANCE, _CLEARANCE)):
            is_rolling = detour.lane == "own" or abs(self._offset(scene)) > 1
            ramps_m = (_RAMP_S * cruising, *_PULL_OUT_RAMPS_M) if is_rolling else _PULL_OUT_RAMPS_M
            for earliest, for_a_lane_m in product((scene.station,) if is_rolling else (stop, scene.station), ramps_m):
                length_m = ramp_m(detour.offset - self._offset(scene), for_a_lane_m)
                start = max(detour.first - _RAMP_SHARE_BEFORE * length_m, earliest - 0.5)
                option = self._option(detour, start, length_m, cruising)
                if self._is_clear(option, scene, margin):
                    return option
        return None

    def _offer(self, scene: Scene, detour: Detour, cruising: float, ends_by: float = np.inf) -> None:
        """Offers to begin the detour now, and a little later, which leaves time to draw level with a gap."""
        speed = scene.ego.speed
        sign = RIGHT if detour.offset > 0 else LEFT
        joining_speed = min(speed, self._lane_speed(scene, sign) + 2)
        length_m = ramp_m(detour.offset - self._offset(scene), max(_JOINING_S * joining_speed, _PULL_OUT_RAMPS_M[0]))
        base = self.current
        if not self._has_begun(scene):
            self.current = self._straighten(scene, cruising)
        for delay_s in _DELAYS_S if detour.lane == "next" else (0.0,):
            start = scene.station + delay_s * (speed + joining_speed) / 2
            side = detours.side_of(self._course, start, max(detour.first, start + length_m), sign)
            if start + 0.75 * length_m < ends_by and detour.lane in (side.lane, "own"):
                option = self._option(detour, start, length_m, cruising)
                if self._is_clear(option, scene):
                    self.offers.append(option._replace(fallback=base))
        self.current = base

    def _lane_speed(self, scene: Scene, sign: int) -> float:
        """Of the traffic in the next lane on that side. Infinite if there is none nearby."""
        ego, speeds = scene.ego.box, []
        for body in scene.others:
            local = (body.box.centre - ego.centre) / ego.heading
            if abs(local.real) < _ONE_GROUP_M and 2 < sign * local.imag < 5 and (body.velocity / ego.heading).real > 1:
                speeds.append(body.speed)
        return max(speeds, default=np.inf)

    def _overtake(self, scene: Scene, slow: list[Obstacle], fixed: list[Obstacle], cruising: float) -> None:
        """A cyclist is an obstacle that reaches as far as it will have ridden when the ego is past it."""
        nearest = min(slow, key=lambda each: each.first)
        speed = scene.ego.speed
        if nearest.first > scene.station + _ONE_GROUP_M + _CYCLIST_S * max(speed - nearest.speed, 0.0):
            return
        group = [each for each in slow if each.first < nearest.last + _ONE_GROUP_M]
        last = scene.station
        for each in group:
            gaining = max(cruising - each.speed, 1.0)
            catch_up_s = max(cruising - speed, 0.0) ** 2 / (2 * CALM.acceleration_mps2) / gaining
            last = max(last, each.last + each.speed * ((each.last + 5 - scene.station) / gaining + catch_up_s))
        known = self.current.detour
        if known and known.last > scene.station and self.current.fallback:
            if self._has_begun(scene) and last > known.last + _SAME_STATION_M:
                longer = self._option(known._replace(last=last + 2), scene.station, _PASSED_M, cruising)
                self.current = self.current._replace(line=longer.line, detour=longer.detour)
            return
        for detour in self._detours(scene, group, fixed, last):
            if not detour.wrong_way or self._has_watched(scene):
                self._offer(scene, detour, cruising)

    def _make_way(self, scene: Scene, bodies: list[Body], cruising: float) -> bool:
        """Moves to the next lane for an emergency vehicle that comes up from behind. True until it has passed."""
        ego = scene.ego.box
        if scene.tick % _RETRY_TICKS == 0:  # reading a vehicle's lamps is a call to the server
            behind = [body for body in bodies if body.id in self._emergency or self._is_behind(scene, body)]
            self._emergency = {body.id for body in behind if has_beacons_on(body)}
        ahead_m = [((body.box.centre - ego.centre) / ego.heading).real for body in bodies if body.id in self._emergency]
        if min(ahead_m, default=np.inf) > _PASSED_M:
            return False
        known = self.current.detour
        if known and known.lane == "next" and known.last > scene.station + _ONE_GROUP_M:
            return True
        kerb = kerb_side(self._course.spots[int(scene.station)].waypoint)
        for sign in (kerb, -kerb):
            side = detours.side_of(self._course, scene.station, scene.station + _MAKE_WAY_M / 3, sign)
            if side.lane == "next" and sign * self._offset(scene) > -1:
                offset = sign * (side.edge_m + side.width_m / 2)
                self._offer(scene, Detour(offset, scene.station, scene.station + _MAKE_WAY_M, "next"), cruising)
        return bool(self.offers)

    def _is_behind(self, scene: Scene, body: Body) -> bool:
        """In the ego's lane. In a bend, the line between the two lies halfway between their headings."""
        ego = scene.ego.box
        between = ego.heading + body.box.heading
        if body.kind != "vehicle" or abs(between) < 1.8:
            return False
        local = (body.box.centre - ego.centre) / between * abs(between)
        return local.real < 0 and abs(local.imag) < 2.0

    def _keep_clear(self, scene: Scene, obstacles: list[Obstacle], cruising: float) -> None:
        """Moves over within the lane for what is merely close, and ends a detour that is no longer needed."""
        half_width_m, station = self._half_size.imag, scene.station
        known = self.current.detour
        if known and known.lane != "own" and known.last > station:
            if not self._has_begun(scene):
                self.current = self._straighten(scene, cruising)
            elif known.last > station + _PASSED_M:
                back = self._straighten(scene, cruising)
                self.offers.append(back._replace(crossing=Crossing(station, station, False), fallback=self.current))
            return
        if known and known.last > station and not self._is_clear(self.current, scene):
            self.current = self._straighten(scene, cruising)
        reach_m = max(_NUDGE_S * scene.ego.speed, _ONE_GROUP_M)
        close = [
            each
            for each in obstacles
            if -1.0 < each.clearance_m(0.0, half_width_m) < each.berth_m - _SAME_OFFSET_M
            and station < each.last
            and (each.speed < 0 or each.last < station + reach_m)
        ]
        if not close or abs(self._offset(scene)) > _MAX_NUDGE_M:
            return
        first = min(station if each.speed < 0 else each.first for each in close) - self._half_size.real
        last = max(each.last for each in close) + 1
        beside = [
            each for each in obstacles if each.last > station and each.first < last + 4 and not self._blocks(each)
        ]
        found = detours.around(self._course, first, last, [*close, *beside], half_width_m, in_lane=True)
        if found and (known or abs(found[0].offset) > _SAME_OFFSET_M) and not self._covers(found[0], scene):
            detour = found[0]._replace(last=last + 4)
            length_m = ramp_m(detour.offset - self._offset(scene), _RAMP_S * max(scene.ego.speed, 6.0))
            option = self._option(detour, station, max(length_m, min(first - station, 2 * length_m)), cruising)
            if self._is_clear(option, scene) or not self._is_clear(self.current, scene):
                self.current = option

    def _watch(self, scene: Scene, blocking: list[Obstacle]) -> list[Limit]:
        detour, crossing = self.current.detour, self.current.crossing
        if not (blocking and detour and crossing and detour.wrong_way):
            return []
        if self._has_begun(scene) or self._has_watched(scene):
            return []
        return [Limit(crossing.start, 0.0, _RAMP_SLACK_M, self._cause(scene, blocking[0].box))]

    def _let_start(self, scene: Scene, bodies: list[Body]) -> list[Limit]:
        """Does not pull out beside a vehicle that stands in that lane, since it may drive off at any moment."""
        crossing, ego = self.current.crossing, scene.ego
        if crossing is None or self._has_begun(scene) or scene.station < crossing.start - 3:
            self._let_start_until = scene.tick + _LET_START_TICKS
        elif scene.tick < self._let_start_until:
            entered = self.current.line.points[int(crossing.start) : int(crossing.end) + 2]
            side = ((entered.item(len(entered) // 2) - ego.box.centre) / ego.box.heading).imag
            for body in bodies:
                local = (body.box.centre - ego.box.centre) / ego.box.heading
                is_beside = abs(local.real) < _BESIDE_M.real and 0 < local.imag * np.sign(side) < _BESIDE_M.imag
                if is_beside and body.kind == "vehicle" and body.speed < 1 and body.id not in self.passable:
                    return [Limit(crossing.start, 0.0, _RAMP_SLACK_M, cause_of(body, ego))]
        return []

    def _stop_for_scenery(self, scene: Scene, scenery: list[Box], stations: slice) -> list[Limit]:
        hits = self.current.line.meets(scenery, stations, self._half_size + _SCRAPING)
        return [Limit(station - 2.0, 0.0, 1.0, self._cause(scene, box)) for station, box in hits[:1]]

    def _cause(self, scene: Scene, box: Box) -> Cause:
        for body in self.parked:
            if body.box == box:
                return cause_of(body, scene.ego)
        return Cause("static", None, "static.scenery", abs(box.centre - scene.ego.box.centre))
