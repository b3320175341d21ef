"""Chooses the line: past obstacles, cyclists and wide oncoming vehicles, out of a parking space, and out of the way."""

import cmath

import numpy as np

from collector.expert import detours
from collector.expert.candidates import Crossing
from collector.expert.detours import Detour, ramp_m
from collector.expert.emergency import EmergencyVehicles
from collector.expert.handling import Handling
from collector.expert.interface import Cause, Task
from collector.expert.limits import CALM, Limit, cause_of
from collector.expert.line import Line
from collector.expert.line_options import RAMP_S, RAMP_SLACK_M, SAME_OFFSET_M, SAME_STATION_M, LineOptions, Option
from collector.expert.obstacles import MIN_CLEARANCE_M, Obstacle, Obstacles
from collector.expert.scenery_scan import SceneryScan
from collector.expert.setting_off import SettingOff
from collector.expert.sight import is_vulnerable
from collector.geometry import Box, flat
from collector.navigation.roads import LEFT, RIGHT, kerb_side
from collector.world.scene import Body, Scene
from routestore.frames.clock import TICK_S

_SCRAPING = 0.3 + 0.05j  # along and across; nearer than this to scenery, the ego stops
_ONE_GROUP_M = 25.0  # obstacles that are closer together are passed as one
_LEAVING_M, _FULL_LOCK_RAD = 6.5, 0.45  # out of a parking space
_OFF_LINE_M = 1.8  # this far from its line, the ego is not following it
# Before it goes into the oncoming lane, the ego watches the road from this near, for this long.
_WATCH_M, _WATCH_S = 22.0, 4.5
_EARLY_S = 7.0  # from this long before an obstacle, the ego looks for a gap in the next lane
_CYCLIST_S = 4.0  # and from this long before a cyclist
_CLOSED_UP_M = 20.0  # it moves towards oncoming traffic only from this near to a cyclist
_NUDGE_S, _MAX_NUDGE_M = 4.0, 1.5  # a move within the lane is planned this long ahead, and is no wider
_RETRY_TICKS = 5
_JUNCTION_M = 5  # this near to a junction counts as at it
_MAKE_WAY_M = 120.0  # the ego plans to stay this long in the next lane for an emergency vehicle
_PASSED_M = 10.0  # this far ahead or behind, something has been passed


class Passing:
    """Keeps `lines` up to date. `passable` are the ids of the actors that the ego would steer round."""

    def __init__(self, task: Task) -> None:
        self._task, self._course = task, task.course
        self._half_size = flat(task.ego.bounding_box.extent)
        self._handling = Handling.of(task.ego)
        self._scenery = SceneryScan(task, self._half_size + 1j * MIN_CLEARANCE_M)
        self._obstacles = Obstacles(task)
        self._watched_since: int | None = None
        self._emergency = EmergencyVehicles()
        self._setting_off = SettingOff()
        self._parked_heading: complex | None = None  # until the ego has turned out of its parking space
        self._next_try = 0
        self.lines = LineOptions(task)
        self.parked: list[Body] = []
        self.scenery: list[Box] = []
        self.passable: set[int] = set()
        self.makes_way = False

    def update(self, scene: Scene, bodies: list[Body], sight_m: float, cruising: float) -> list[Limit]:
        """The limits are for scenery that there is no way round, and for watching the oncoming lane."""
        stations = slice(int(scene.station), max(min(int(scene.station + sight_m), self._course.end + 3), 1))
        self.lines.offers, self.makes_way = [], False
        if stations.stop <= stations.start:
            return []
        self.parked = self._obstacles.parked(scene, bodies)
        self.scenery = self._scenery.along(self.lines.current.line, stations)
        self.lines.obstacles = [*self.scenery, *(body.box for body in self.parked)]
        self.passable = {body.id for body in bodies if is_vulnerable(body) and body.kind == "vehicle"}
        self.passable |= {body.id for body in self.parked}
        fixed = self._obstacles.fixed(stations, self.parked, self.scenery)
        if not self._leave_parking_space(scene):
            self._choose(scene, bodies, fixed, self._obstacles.moving(scene, stations, bodies, cruising), cruising)
        return [
            *self._watch(scene, self._in_the_way(fixed, scene.station - 1)),
            *self._setting_off.beside(scene, self.lines, [body for body in bodies if body.id not in self.passable]),
            *self._setting_off.ahead(scene, self.parked, bodies),
            *self._stop_for_scenery(scene, self.scenery, stations),
        ]

    def _in_the_way(self, obstacles: list[Obstacle], after: float) -> list[Obstacle]:
        """Those that block the course and reach beyond a station, the nearest first."""
        return sorted(
            (each for each in obstacles if self._blocks(each) and each.last > after), key=lambda each: each.first
        )

    def _choose(
        self, scene: Scene, bodies: list[Body], fixed: list[Obstacle], moving: list[Obstacle], cruising: float
    ) -> None:
        blocking = self._in_the_way(fixed, scene.station - 1)
        cyclists = self._in_the_way([each for each in moving if each.speed > 0], scene.station - 3)
        if all(each.first > scene.station + _WATCH_M for each in (*blocking, *cyclists)):
            self._watched_since = None
        elif self._watched_since is None:
            self._watched_since = scene.tick

        if cyclists and (not blocking or cyclists[0].first < blocking[0].first + _ONE_GROUP_M):
            self._overtake(scene, [*cyclists, *blocking], fixed, cruising)
        elif blocking:
            self._pass(scene, blocking, fixed, cruising)
        elif self._make_way(scene, bodies, cruising):
            self.makes_way = True
        else:
            self._keep_clear(scene, [*fixed, *moving], cruising)

    def is_wrong_way(self, scene: Scene) -> bool:
        """Whether the ego is so far into the oncoming lane that it has to get through."""
        detour = self.lines.current.detour
        return detour is not None and detour.wrong_way and abs(self.lines.offset(scene)) > _MAX_NUDGE_M

    def full_lock(self, scene: Scene) -> int:
        """The side to which the wheels are turned all the way, for the first metres out of a parking space. Or 0."""
        if self._parked_heading is None:
            return 0
        turned_rad = abs(cmath.phase(scene.ego.box.heading / self._parked_heading))
        if turned_rad > _FULL_LOCK_RAD / self._handling.ramp_m(1.0):
            self._parked_heading = None
            return 0
        return LEFT if self.lines.offset(scene) > 0 else RIGHT

    def _blocks(self, obstacle: Obstacle) -> bool:
        return obstacle.clearance_m(0.0, self._half_size.imag) < MIN_CLEARANCE_M

    def _is_at_junction(self, first: float, last: float) -> bool:
        """A move aside there would sharpen a turn, and cost the speed that a gap was chosen with."""
        return bool(self._course.junction[max(int(first) - _JUNCTION_M, 0) : int(last) + _JUNCTION_M].any())

    def _has_watched(self, scene: Scene) -> bool:
        return self._watched_since is not None and (scene.tick - self._watched_since) * TICK_S >= _WATCH_S

    def _leave_parking_space(self, scene: Scene) -> bool:
        """Leads the line from where the ego stands to the course, as out of a parking space. True while it does."""
        here, course = int(scene.station), self._course
        offset = ((scene.ego.box.centre - course.points.item(here)) / course.headings.item(here)).imag
        if abs(offset - self.lines.offset(scene)) > _OFF_LINE_M and scene.ego.speed < 1:
            leaving_m = self._handling.ramp_m(_LEAVING_M)
            remaining = np.clip(1 - (np.arange(len(course.points)) - here) / leaving_m, 0.0, 1.0)
            line = Line(self._task, offset * remaining**2)
            self.lines.current = Option(line, None, Crossing(scene.station, here + leaving_m, False))
            self._parked_heading = scene.ego.box.heading
        crossing = self.lines.current.crossing
        return self.lines.current.detour is None and crossing is not None and scene.station < crossing.end

    def _detours(self, scene: Scene, group: list[Obstacle], others: list[Obstacle], last: float) -> list[Detour]:
        first, half_length_m = min(each.first for each in group), self._half_size.real
        beside = [each for each in others if each.last > max(first - 6, scene.station) and each.first < last + 6]
        found = detours.around(
            self._course, first - half_length_m, last + 1, [*group, *beside], self._half_size.imag, in_lane=False
        )
        # Once it is under way, the ego stays on its side of the obstacle.
        return [each for each in found if each.offset * self.lines.offset(scene) > -0.5]

    def _pass(self, scene: Scene, blocking: list[Obstacle], fixed: list[Obstacle], cruising: float) -> None:
        """Plans the latest detour, before which the ego can wait. In a lane of its own direction it would go sooner."""
        group, last = [], blocking[0].last
        for each in blocking:
            if each.first < last + _ONE_GROUP_M:
                group.append(each)
                last = max(last, each.last)
        known = self.lines.current.detour
        is_under_way = known is not None and known.lane != "own" and self.lines.has_begun(scene)
        if (
            known
            and is_under_way
            and known.last > last - SAME_STATION_M
            and self.lines.is_clear(self.lines.current, scene)
        ):
            return
        ways = self._detours(scene, group, fixed, last)
        if not any(self.lines.covers(detour, scene) for detour in ways) and scene.tick >= self._next_try:
            straight = self.lines.straightened(scene, cruising)
            # It may have to wait for the oncoming lane, and must not lean towards it meanwhile.
            leans = known is not None and known.lane == "own" and bool(ways) and ways[0].lane == "oncoming"
            if not self.lines.has_begun(scene) or (leans and self.lines.is_clear(straight, scene)):
                self.lines.current = straight
            option = self.lines.latest(scene, ways, cruising)
            self.lines.current, self._next_try = (
                option or self.lines.current,
                0 if option else scene.tick + _RETRY_TICKS,
            )
        detour = self.lines.current.detour
        is_waiting = detour is not None and detour.lane == "next" and not self.lines.has_begun(scene)
        if is_waiting and self.lines.current.fallback is None and scene.ego.speed > 4:
            for way in ways:
                if way.lane == "next" and way.first < scene.station + _EARLY_S * scene.ego.speed:
                    self.lines.offer(scene, way, cruising, ends_by=way.first + 2)

    def _overtake(self, scene: Scene, slow: list[Obstacle], fixed: list[Obstacle], cruising: float) -> None:
        """A cyclist is an obstacle that reaches as far as it will have ridden when the ego is past it."""
        nearest = min(slow, key=lambda each: each.first)
        speed = scene.ego.speed
        closing = max(speed - nearest.speed, 0.0)
        if nearest.first > scene.station + _ONE_GROUP_M + _CYCLIST_S * closing:
            return
        group = [each for each in slow if each.first < nearest.last + _ONE_GROUP_M]
        last = scene.station
        for each in group:
            gaining = max(cruising - each.speed, 1.0)
            catch_up_s = max(cruising - speed, 0.0) ** 2 / (2 * CALM.acceleration_mps2) / gaining
            last = max(last, each.last + each.speed * ((each.last + 5 - scene.station) / gaining + catch_up_s))
        known = self.lines.current.detour
        if known and known.last > scene.station and self.lines.current.fallback:
            if self.lines.has_begun(scene) and last > known.last + SAME_STATION_M:
                longer = self.lines.option(known._replace(last=last + 2), scene.station, _PASSED_M, cruising)
                self.lines.current = self.lines.current._replace(line=longer.line, detour=longer.detour)
            return
        for detour in self._detours(scene, group, fixed, last):
            is_early = detour.lane != "next" and nearest.first > scene.station + _CLOSED_UP_M + _CYCLIST_S / 2 * closing
            if not is_early and (not detour.wrong_way or self._has_watched(scene)):
                self.lines.offer(scene, detour, cruising)

    def _make_way(self, scene: Scene, bodies: list[Body], cruising: float) -> bool:
        """Moves to the next lane for an emergency vehicle that comes up from behind. True until it has passed."""
        if not self._emergency.want_to_pass(scene, bodies):
            return False
        known = self.lines.current.detour
        if known and known.lane == "next" and known.last > scene.station + _ONE_GROUP_M:
            return True
        kerb = kerb_side(self._course.spots[int(scene.station)].waypoint)
        for sign in (kerb, -kerb):
            side = detours.side_of(self._course, scene.station, scene.station + _MAKE_WAY_M / 3, sign)
            if side.lane == "next" and sign * self.lines.offset(scene) > -1:
                offset = sign * (side.edge_m + side.width_m / 2)
                self.lines.offer(scene, Detour(offset, scene.station, scene.station + _MAKE_WAY_M, "next"), cruising)
        return bool(self.lines.offers)

    def _keep_clear(self, scene: Scene, obstacles: list[Obstacle], cruising: float) -> None:
        """Moves over within the lane for what is merely close, and ends a detour that is no longer needed."""
        half_width_m, station = self._half_size.imag, scene.station
        known = self.lines.current.detour
        if known and known.lane != "own" and known.last > station:
            if not self.lines.has_begun(scene):
                self.lines.current = self.lines.straightened(scene, cruising)
            elif known.last > station + _PASSED_M:
                back = self.lines.straightened(scene, cruising)
                self.lines.offers.append(
                    back._replace(crossing=Crossing(station, station, False), fallback=self.lines.current)
                )
            return
        if known and known.last > station and not self.lines.is_clear(self.lines.current, scene):
            self.lines.current = self.lines.straightened(scene, cruising)
        reach_m = max(_NUDGE_S * scene.ego.speed, _ONE_GROUP_M)
        close = [
            each
            for each in obstacles
            if -1.0 < each.clearance_m(0.0, half_width_m) < each.berth_m - SAME_OFFSET_M
            and station < each.last
            and (each.speed < 0 or each.last < station + reach_m)
            and not (each.speed == 0 and self._is_at_junction(each.first, each.last))
        ]
        if not close or abs(self.lines.offset(scene)) > _MAX_NUDGE_M:
            return
        first = min(station if each.speed < 0 else each.first for each in close) - self._half_size.real
        last = max(each.last for each in close) + 1
        beside = [
            each for each in obstacles if each.last > station and each.first < last + 4 and not self._blocks(each)
        ]
        found = detours.around(self._course, first, last, [*close, *beside], half_width_m, in_lane=True)
        if found and (known or abs(found[0].offset) > SAME_OFFSET_M) and not self.lines.covers(found[0], scene):
            detour = found[0]._replace(last=last + 4)
            length_m = ramp_m(detour.offset - self.lines.offset(scene), RAMP_S * max(scene.ego.speed, 6.0))
            option = self.lines.option(detour, station, max(length_m, min(first - station, 2 * length_m)), cruising)
            if self.lines.is_clear(option, scene) or not self.lines.is_clear(self.lines.current, scene):
                self.lines.current = option

    def _watch(self, scene: Scene, blocking: list[Obstacle]) -> list[Limit]:
        detour, crossing = self.lines.current.detour, self.lines.current.crossing
        if not (blocking and detour and crossing and detour.wrong_way):
            return []
        if self.lines.has_begun(scene) or self._has_watched(scene):
            return []
        return [Limit(crossing.start, 0.0, RAMP_SLACK_M, self._cause(scene, blocking[0].box))]

    def _stop_for_scenery(self, scene: Scene, scenery: list[Box], stations: slice) -> list[Limit]:
        hits = self.lines.current.line.meets(scenery, stations, self._half_size + _SCRAPING)
        return [Limit(station - 2.0, 0.0, 1.0, self._cause(scene, box)) for station, box in hits[:1]]

    def _cause(self, scene: Scene, box: Box) -> Cause:
        for body in self.parked:
            if body.box == box:
                return cause_of(body, scene.ego)
        return Cause("static", None, "static.scenery", abs(box.centre - scene.ego.box.centre))
