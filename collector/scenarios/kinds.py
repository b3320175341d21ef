"""The kinds of hazard. To add one, write a subclass of Hazard here and list it at the end of the file."""

import itertools

import carla
import numpy as np

from collector.geometry import Points, distances_along, ease
from collector.navigation.roads import Lane
from collector.scenarios import movers
from collector.scenarios.hazard import Hazard
from collector.scenarios.movers import PathFollower, Script, full_brake
from collector.scenarios.sites import RoadLayout, Site
from routestore.frames.clock import TICKS_PER_SECOND


class LeadStopped(Hazard):
    """A car stands in the ego's lane, and drives off once the ego has stopped behind it."""

    kind = "lead_stopped"

    @classmethod
    def site_at(cls, layout: RoadLayout, station: int, side: int) -> Site | None:
        return Site(cls.kind, station) if layout.is_plain(station, before=15, after=15) else None

    def script(self) -> Script:
        yield full_brake()
        scene = yield from self.wait_for_ego(within_m=25.0, within_s=0.0, in_lane=True)
        self.set_off_tick = scene.tick
        yield from self.stand_until_ego_stops()


class LeadBraking(Hazard):
    """A car sets off ahead of the ego, and then brakes hard."""

    kind = "lead_braking"

    @classmethod
    def site_at(cls, layout: RoadLayout, station: int, side: int) -> Site | None:
        return Site(cls.kind, station) if layout.is_plain(station, before=12, after=42) else None

    def script(self) -> Script:
        yield full_brake()
        yield from self.wait_for_ego(within_m=10.0, within_s=2.6, in_lane=True)
        follower, brakes_at_m = PathFollower(self.path), self.rng.uniform(22.0, 34.0)
        scene, car = yield None
        for _ in range(20 * TICKS_PER_SECOND):
            scene, car = yield follower.control(scene, car, min(0.85 * scene.speed_limit, 12.0))
            if follower.driven_m > brakes_at_m:
                self.set_off_tick = scene.tick
                yield from self.stand_until_ego_stops()
                return


class CutIn(Hazard):
    """A car waits in the next lane, and pulls in ahead of the ego."""

    kind = "cut_in"
    _FAST_EGO_MPS = 14.0
    _STRAIGHT_M, _LANE_CHANGE_M = 3, 16

    @classmethod
    def site_at(cls, layout: RoadLayout, station: int, side: int) -> Site | None:
        if layout.is_plain(station, before=5, after=35) and layout.has_lane(station, before=4, after=15, side=side):
            return Site(cls.kind, station, side)
        return None

    def lay_path(self) -> tuple[Points, float]:
        lane, z = super().lay_path()
        station = self.site.station
        aside = 1j * self.site.side * self.course.headings[station : station + len(lane)]
        changed = ease((np.arange(len(lane)) - self._STRAIGHT_M) / self._LANE_CHANGE_M)
        return lane + aside * self.course.spots[station].waypoint.lane_width * (1 - changed), z

    def script(self) -> Script:
        yield full_brake()
        lead_s = self.rng.uniform(1.7, 2.2)
        # It starts from a standstill. A fast ego would be alongside before it is over the line, so it starts earlier.
        scene = yield from self.wait_for_ego(within_m=9.0, within_s=2 * lead_s)
        if scene.ego.speed < self._FAST_EGO_MPS:
            scene = yield from self.wait_for_ego(within_m=9.0, within_s=lead_s)
        self.set_off_tick = scene.tick
        yield from movers.drive(self.path, min(0.7 * scene.speed_limit, 10.0), max_mps2=3.0, length_m=28.0)


class BlockedLane(Hazard):
    """A broken-down car has to be passed, in the next lane or else in the oncoming one."""

    kind = "blocked_lane"
    lights = carla.VehicleLightState(carla.VehicleLightState.LeftBlinker | carla.VehicleLightState.RightBlinker)
    _BEGINS_WITHIN_M = 35
    _MAX_QUEUED_S = 12

    @classmethod
    def site_at(cls, layout: RoadLayout, station: int, side: int) -> Site | None:
        if not layout.is_plain(station, before=30, after=30):
            return None
        if any(layout.has_lane(station, before=30, after=30, side=each) for each in (side, -side)):
            return Site(cls.kind, station)
        # Near a junction, its queue would stand where the ego has to come back.
        if not layout.is_plain(station, before=40, after=40):
            return None
        if layout.has_lane(station, before=30, after=30, side=-layout.kerb(station), oncoming=True):
            return Site(cls.kind, station, two_way=True)
        return None

    def script(self) -> Script:
        """Background vehicles never pass it. If the ego gets stuck in their queue, it is called off and drives away."""
        yield full_brake(hand_brake=True)
        queued_s = 0
        while queued_s < self._MAX_QUEUED_S:
            scene, _ = yield None
            if self.set_off_tick is None and self.ego_gap_m(scene) < self._BEGINS_WITHIN_M:
                self.set_off_tick = scene.tick
            if scene.tick % TICKS_PER_SECOND == 0:
                is_queued = self.holds_up_ego(scene) and self.queue_length(scene) > 0
                queued_s = queued_s + 1 if is_queued else 0
        self.set_off_tick = None
        yield full_brake()


class RedLightRunner(Hazard):
    """A car crosses the ego's path against its red light. The site is where the two paths meet."""

    kind = "red_light_runner"
    min_trigger_gap_m = 0
    _RUN_UP_M = 12.0
    _SPEED_MPS, _ACCELERATION_MPS2 = 7.0, 4.0
    _TOO_LATE_M = 6
    _EGO_UNDER_WAY_MPS = 6  # a slower ego is taken to be speeding up, at 1 m/s²

    @classmethod
    def site_at(cls, layout: RoadLayout, station: int, side: int) -> Site | None:
        """`station` has to be the stop line of a light."""
        course = layout.course
        if not any(round(light.station) == station for light in layout.signals.lights):
            return None
        inside = [at for at in range(station, min(station + 40, course.end - 5)) if course.junction[at]]
        if not inside:
            return None
        for lane in sorted(layout.roads.junction_of(course.spots[inside[0]].lane), key=lambda lane: lane.key):
            comes_from_side = (lane.entry_heading / course.headings.item(station)).imag * side < -0.7
            if comes_from_side and cls._has_approach(layout, station, lane):
                meets = np.abs(course.points[inside, None] - lane.points).min(axis=1) < 1
                if meets.any():
                    return Site(cls.kind, inside[int(meets.argmax())], side, lane)
        return None

    @staticmethod
    def _has_approach(layout: RoadLayout, station: int, crossing: Lane) -> bool:
        """Whether the lane before it has a light and room for a run-up, and is not one that the ego comes by."""
        approach = crossing.predecessors[0] if crossing.predecessors else crossing
        road, _, lane = approach.key
        if (road, lane) not in layout.signals.by_lane or approach.is_junction or approach.length_m <= 16:
            return False
        return all(spot.lane is not approach for spot in layout.course.spots[max(station - 200, 0) : station])

    @property
    def _crossing(self) -> Lane:
        assert self.site.crossing is not None
        return self.site.crossing

    def lay_path(self) -> tuple[Points, float]:
        approach = self._crossing.predecessors[0]
        way = np.concatenate((approach.points, self._crossing.ways[0].points))
        along_m = distances_along(way)
        path = np.interp(np.arange(approach.length_m - self._RUN_UP_M, along_m[-1]), along_m, way)
        return path, approach.waypoints[approach.nearest(path.item(0))].transform.location.z

    def script(self) -> Script:
        road, _, lane = self._crossing.predecessors[0].key
        own_light = self.signals.by_lane[road, lane].actor
        ego_light = next(each for each in reversed(self.signals.lights) if each.station <= self.site.station + 1).actor
        meeting_m = float(np.abs(self.path - self.course.points[self.site.station]).argmin())
        speeding_up_s = self._SPEED_MPS / (2 * self._ACCELERATION_MPS2)
        needs_s = meeting_m / self._SPEED_MPS + speeding_up_s + self.rng.uniform(0.3, 0.8)
        scene, _ = yield full_brake()
        while self.ego_gap_m(scene) > self._TOO_LATE_M:
            ego_covers_m = scene.ego.speed * needs_s
            if scene.ego.speed < self._EGO_UNDER_WAY_MPS:
                ego_covers_m += needs_s**2 / 2
            if (
                scene.ego.speed > 1
                and self.ego_gap_m(scene) < ego_covers_m
                and ego_light.state == carla.TrafficLightState.Green
                and own_light.state == carla.TrafficLightState.Red
            ):
                self.set_off_tick = scene.tick
                length_m = self._RUN_UP_M + self._crossing.length_m + 3
                yield from movers.drive(self.path, self._SPEED_MPS, self._ACCELERATION_MPS2, length_m)
                return
            scene, _ = yield None


class CrossingPedestrian(Hazard):
    """Someone steps out in time to meet the ego in the middle of its lane, goes a little farther, and turns back."""

    kind = "crossing_pedestrian"
    is_walker = True
    _FROM_LANE_EDGE_M = 1.2  # where the pedestrian waits
    _TURNS_BACK_AT = 0.65  # of the way across

    @classmethod
    def site_at(cls, layout: RoadLayout, station: int, side: int) -> Site | None:
        if side != layout.kerb(station) or not layout.is_plain(station, before=12, after=12):
            return None
        # It starts from the kerb, so there must be no lane of the ego's direction in between.
        return None if layout.has_lane(station, before=0, after=1, side=side) else Site(cls.kind, station, side)

    def lay_path(self) -> tuple[Points, float]:
        course, station = self.course, self.site.station
        reach_m = course.spots[station].waypoint.lane_width / 2 + self._FROM_LANE_EDGE_M
        to_kerb = 1j * self.site.side * course.headings[station]
        return course.points[station] + to_kerb * np.array([reach_m, -reach_m]), course.z.item(station)

    def script(self) -> Script:
        pace = self.rng.uniform(1.3, 2.2)
        kerb, far_side = self.path.tolist()
        to_middle_s = abs(far_side - kerb) / 2 / pace
        scene = yield from self.wait_for_ego(within_m=8.0, within_s=to_middle_s + 0.6)
        self.set_off_tick = scene.tick
        yield from movers.walk(kerb + (far_side - kerb) * self._TURNS_BACK_AT, pace, range(8 * TICKS_PER_SECOND))
        yield from movers.walk(kerb, pace, itertools.count())
        yield carla.WalkerControl(speed=0.0)
        while True:  # only a vehicle can join the background traffic
            yield None


_CLASSES: tuple[type[Hazard], ...] = (LeadStopped, LeadBraking, CutIn, BlockedLane, RedLightRunner, CrossingPedestrian)
HAZARDS = {hazard.kind: hazard for hazard in _CLASSES}
