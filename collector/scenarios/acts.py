"""What the actor of each hazard does. A script is a generator that runs one step on each tick."""

import itertools
import random
from collections.abc import Generator, Iterable
from dataclasses import dataclass

import carla
import numpy as np

from collector.expert.control import Pedals, Steering
from collector.geometry import Points, distances_along, ease, tangents
from collector.navigation.course import Course
from collector.navigation.signals import RouteSignals
from collector.scenarios.sites import Site
from collector.world.moving_off import WalkerSpeed
from collector.world.scene import Body, Scene
from routestore.frames.clock import TICK_S, TICKS_PER_SECOND

# Yields the actor's next control, or None to keep the last; is sent the scene and the actor's own body.
Script = Generator[carla.VehicleControl | carla.WalkerControl | None, tuple[Scene, Body], None]

_LONGEST_IN_QUEUE_S = 12
_RUNNER_RUN_UP_M = 12.0
_RUNNER_MPS, _RUNNER_MPS2 = 7.0, 4.0
_QUEUED_M = 11.0  # at most, from one standing vehicle to the next
_FAST_MPS = 14.0
_KERB_M = 1.2  # from the lane's edge to where a pedestrian waits


def _stand(*, parked: bool = False) -> carla.VehicleControl:
    return carla.VehicleControl(brake=1.0, hand_brake=parked)


class _Chauffeur:
    """Drives a hazard's vehicle along points a metre apart. It brakes for anyone but the ego."""

    def __init__(self, line: Points) -> None:
        self._line = line
        self._steering, self._pedals = Steering(), Pedals()
        self.driven_m = 0.0

    def drive(self, scene: Scene, car: Body, speed: float, most_mps2: float = 3.0) -> carla.VehicleControl:
        nearest = int(np.abs(self._line - car.box.centre).argmin())
        self.driven_m = nearest + ((car.box.centre - self._line.item(nearest)) / car.box.heading).real
        ahead = self._line[nearest + 3 : nearest + 8 + int(car.speed)]
        for other in scene.others:
            if other.id != car.id and len(ahead) and np.abs(ahead - other.box.centre).min() < 2.2:
                return _stand()
        steer, _ = self._steering.follow(car, self._line, self.driven_m)
        throttle, brake = self._pedals.press(car.speed, min(2 * (speed - car.speed), most_mps2))
        return carla.VehicleControl(throttle=throttle, steer=steer, brake=brake)


@dataclass
class Act:
    """One hazard. `line` starts where its actor waits and leads the way that it will go."""

    site: Site
    course: Course
    signals: RouteSignals
    rng: random.Random
    set_off_tick: int | None = None

    def __post_init__(self) -> None:
        site, course = self.site, self.course
        ahead = slice(site.station, site.station + 70)
        self.line: Points = course.points[ahead]
        self.z: float = course.z.item(site.station)
        width_m = course.spots[site.station].waypoint.lane_width
        aside = 1j * site.side * course.headings[ahead]
        if site.kind == "cut_in":
            self.line = self.line + aside * width_m * (1 - ease((np.arange(len(aside)) - 3) / 16))
        elif site.kind == "crossing_pedestrian":
            self.line = self.line[0] + aside[0] * np.array([width_m / 2 + _KERB_M, -width_m / 2 - _KERB_M])
        elif site.crossing is not None:
            approach = site.crossing.predecessors[0]
            way = np.concatenate((approach.points, site.crossing.ways[0].points))
            along_m = distances_along(way)
            start_m = approach.length_m - _RUNNER_RUN_UP_M
            self.line = np.interp(np.arange(start_m, along_m[-1]), along_m, way)
            self.z = approach.waypoints[approach.nearest(self.line.item(0))].transform.location.z
        self.heading: complex = tangents(self.line).item(0)

    def script(self) -> Script:
        """A vehicle whose script has ended joins the background traffic."""
        script: Script = getattr(self, f"_{self.site.kind}")()
        return script

    def _gap_m(self, scene: Scene) -> float:
        return self.site.station - scene.station

    def _await_ego(
        self, within_m: float, within_s: float, *, in_lane: bool = False
    ) -> Generator[None, tuple[Scene, Body], Scene]:
        """Until the ego is this near, or can come no nearer to an actor that stands in its lane."""
        while True:
            scene, _ = yield None
            near = self._gap_m(scene) < within_m + within_s * scene.ego.speed
            if near or (in_lane and scene.tick % TICKS_PER_SECOND == 0 and self._holds_up(scene)):
                return scene

    def _hold_up_ego(self) -> Script:
        """Stands until the ego has stood for a moment, or has had ample time to."""
        left_s, stood_s = 12.0, self.rng.uniform(1.0, 3.0)
        yield _stand()
        while min(left_s, stood_s) > 0:
            scene, _ = yield None
            left_s -= TICK_S
            stood_s -= TICK_S * (scene.ego.speed < 0.5)

    def _queue(self, scene: Scene) -> int:
        """How many vehicles stand between the ego and this actor."""
        between = self.course.points[int(scene.station) + 3 : self.site.station - 3]
        standing = (other.box.centre for other in scene.others if other.speed < 0.1 and len(between))
        return sum(bool(np.abs(between - centre).min() < 1.5) for centre in standing)

    def _holds_up(self, scene: Scene) -> bool:
        """Whether the ego stands because of this actor: in its queue, or before a junction that the queue reaches."""
        lights = (light for light in self.signals.lights if scene.station < light.station < self.site.station)
        if scene.ego.speed > 0.1 or any(light.actor.state != carla.TrafficLightState.Green for light in lights):
            return False
        road_m = self._gap_m(scene) - self.course.junction[int(scene.station) : self.site.station].sum()
        return bool(road_m < _QUEUED_M * (2 + self._queue(scene)))

    def _lead_stopped(self) -> Script:
        yield _stand()
        scene = yield from self._await_ego(25.0, 0.0, in_lane=True)
        self.set_off_tick = scene.tick
        yield from self._hold_up_ego()

    def _lead_braking(self) -> Script:
        yield _stand()
        yield from self._await_ego(10.0, 2.6, in_lane=True)
        chauffeur, brakes_at_m = _Chauffeur(self.line), self.rng.uniform(22.0, 34.0)
        scene, car = yield None
        for _ in range(20 * TICKS_PER_SECOND):
            scene, car = yield chauffeur.drive(scene, car, min(0.85 * scene.speed_limit, 12.0))
            if chauffeur.driven_m > brakes_at_m:
                self.set_off_tick = scene.tick
                yield from self._hold_up_ego()
                return

    def _cut_in(self) -> Script:
        yield _stand()
        lead_s = self.rng.uniform(1.7, 2.2)
        scene = yield from self._await_ego(9.0, 2 * lead_s)
        # It starts from a standstill, so a fast ego would be alongside by the time it is over the line.
        if scene.ego.speed < _FAST_MPS:
            scene = yield from self._await_ego(9.0, lead_s)
        self.set_off_tick = scene.tick
        yield from self._drive(min(0.7 * scene.speed_limit, 10.0), 3.0, 28.0)

    def _blocked_lane(self) -> Script:
        """Background vehicles never pass it. If the ego gets stuck in their queue, it is called off and drives away."""
        scene, _ = yield _stand(parked=True)
        queued_s = 0
        while queued_s < _LONGEST_IN_QUEUE_S:
            scene, _ = yield None
            if self.set_off_tick is None and self._gap_m(scene) < 35:
                self.set_off_tick = scene.tick
            if scene.tick % TICKS_PER_SECOND == 0:
                queued_s = queued_s + 1 if self._holds_up(scene) and self._queue(scene) else 0
        self.set_off_tick = None
        yield _stand()

    def _red_light_runner(self) -> Script:
        assert self.site.crossing is not None
        road, _, lane = self.site.crossing.predecessors[0].key
        light = self.signals.by_lane[road, lane].actor
        meeting_m = float(np.abs(self.line - self.course.points[self.site.station]).argmin())
        needs_s = meeting_m / _RUNNER_MPS + _RUNNER_MPS / (2 * _RUNNER_MPS2) + self.rng.uniform(0.3, 0.8)
        own = next(each for each in reversed(self.signals.lights) if each.station <= self.site.station + 1).actor
        scene, _ = yield _stand()
        while self._gap_m(scene) > 6:
            speed = scene.ego.speed
            ego_comes = speed > 1 and self._gap_m(scene) < speed * needs_s + (speed < 6) * needs_s**2 / 2
            if ego_comes and own.state == carla.TrafficLightState.Green and light.state == carla.TrafficLightState.Red:
                self.set_off_tick = scene.tick
                yield from self._drive(_RUNNER_MPS, _RUNNER_MPS2, _RUNNER_RUN_UP_M + self.site.crossing.length_m + 3)
                return
            scene, _ = yield None

    def _drive(self, speed: float, most_mps2: float, length_m: float) -> Script:
        chauffeur = _Chauffeur(self.line)
        scene, car = yield None
        for _ in range(12 * TICKS_PER_SECOND):
            scene, car = yield chauffeur.drive(scene, car, speed, most_mps2)
            if chauffeur.driven_m > length_m:
                return

    def _crossing_pedestrian(self) -> Script:
        """Steps out in time to meet the ego in the middle of its lane, goes a little farther, and turns back."""
        pace = self.rng.uniform(1.3, 2.2)
        kerb, far_side = self.line.tolist()
        scene = yield from self._await_ego(8.0, abs(far_side - kerb) / 2 / pace + 0.6)
        self.set_off_tick = scene.tick
        yield from _walk(kerb + (far_side - kerb) * 0.65, pace, range(8 * TICKS_PER_SECOND))
        yield from _walk(kerb, pace, itertools.count())
        yield carla.WalkerControl(speed=0.0)
        while True:
            yield None


def _walk(goal: complex, pace: float, ticks: Iterable[int]) -> Script:
    """It waits rather than walk into the side of a vehicle."""
    scene, walker = yield None
    speed = WalkerSpeed()
    for _ in ticks:
        way = goal - walker.box.centre
        if abs(way) < 0.3:
            return
        way /= abs(way)
        vehicles = (body for body in (scene.ego, *scene.others) if body.kind == "vehicle")
        free = not any(_covers(body, walker.box.centre + way) for body in vehicles)
        scene, walker = yield speed.control(way, pace * free, walker.speed)


def _covers(body: Body, point: complex) -> bool:
    local, size = (point - body.box.centre) / body.box.heading, body.box.half_size
    return abs(local.real) < size.real + 0.4 and abs(local.imag) < size.imag + 0.2
