"""The built-in expert. It plans eight times a second, on every saved frame among others, and steers on every tick."""

import math

import carla

from collector.expert import sight
from collector.expert.control import Pedals, Steering
from collector.expert.doors import OpenDoors
from collector.expert.forecast import Forecaster
from collector.expert.handling import Handling
from collector.expert.interface import Cause, Decision, Task
from collector.expert.limits import (
    CALM,
    COMFORTABLE_BRAKING_MPS2,
    HARDEST_BRAKING_MPS2,
    RESPONSE_S,
    Limit,
    cause_of,
)
from collector.expert.motion import MotionTracker
from collector.expert.passing import Passing
from collector.expert.rules import Rules
from collector.expert.speed_planner import PlanningInputs, SpeedPlan, SpeedPlanner
from collector.world.scene import Scene
from routestore.frames.clock import TICK_S

_SHARE_OF_LIMIT = 0.95
_TOP_SPEED_MPS = 20.0  # the highest speed class of the carla_garage models
_CYCLE_TICKS, _PLANNING_TICKS = 5, (0, 2)
_SIGHT_M, _FAR_SIGHT_M = 80.0, 150.0  # the second is for crossing or entering another lane
_TO_PULL_OUT_M = 50
_ACCEPTABLE_RISK = 5.0  # for a change of line that can also wait; see risk.py
_UNACCEPTABLE_RISK = 40.0  # for one that has begun
_ALSO_A_CAUSE_MPS = 1.0
# While it slows down, the target speed is the speed of this much later. PDM-Lite's controller brakes when the speed is
# 3.1% over the target, and at 20 m/s a deceleration of 1 m/s2 takes 0.62 s to make that difference.
TARGET_AHEAD_S = 0.8


class Expert:
    def __init__(self, task: Task) -> None:
        self._course = task.course
        self._sight = sight.Sight()
        self._motion = MotionTracker()
        self._doors = OpenDoors(task.scenery)
        self._passing = Passing(task)
        self._lines = self._passing.lines
        self._rules = Rules(task)
        self._forecaster = Forecaster(task.roads, task.signals)
        self._speed_planner = SpeedPlanner(task.course.end + 5)
        self._steering, self._pedals = Steering(Handling.of(task.ego)), Pedals()
        self._plan = SpeedPlan(CALM, 0.0, [])
        self._limits: list[Limit] = []
        self._caps: list[tuple[float, Cause | None]] = []  # speeds to ease off to, each with its cause
        self._planned = 0
        self._acceleration = 0.0
        self._pedal = 0.0  # the last throttle, less the last brake

    def cruising_speed(self, scene: Scene) -> float:
        """In m/s, on a straight and empty road."""
        return min(_SHARE_OF_LIMIT * scene.speed_limit, _TOP_SPEED_MPS)

    def step(self, scene: Scene) -> Decision:
        if scene.tick % _CYCLE_TICKS in _PLANNING_TICKS:
            self._replan(scene)
        line, speed = self._lines.current.line, scene.ego.speed
        steer, aim = self._steering.follow(
            scene.ego, line.points, line.curvatures, scene.station, self._passing.full_lock(scene)
        )
        target, acceleration, causes = self._pace(scene)
        if target == 0 and speed < 0.3:
            self._acceleration = 0.0
            throttle, brake = self._pedals.hold()
        else:
            self._acceleration = min(acceleration, max(self._acceleration, -2.0) + self._plan.style.jerk_mps3 * TICK_S)
            throttle, brake = self._pedals.press(speed, self._acceleration)
            if self._acceleration < 0:
                target = max(speed + TARGET_AHEAD_S * self._acceleration, 0.0)
            else:
                target = max(target, speed)
        self._pedal = throttle - brake
        return Decision(steer, throttle, brake, target, aim, causes, line.points if line.moved else None)

    def overridden(self, control: carla.VehicleControl) -> None:
        """The controllers learn from how the car responds, and would take a student's driving for their own."""
        self._steering.applied = control.steer
        if not math.isclose(control.throttle - control.brake, self._pedal, abs_tol=1e-4):
            self._pedals.skip_lesson()

    def _replan(self, scene: Scene) -> None:
        passing, planner, here = self._passing, self._speed_planner, int(scene.station)
        lines, cruising = self._lines, self.cruising_speed(scene)
        sight_m = 25 + max(scene.ego.speed, cruising) ** 2 / (2 * COMFORTABLE_BRAKING_MPS2)
        ahead = slice(here, here + int(sight_m))
        crosses = bool(lines.offers or lines.current.crossing)
        crosses |= bool(self._course.junction[ahead].any() or self._course.changing[ahead].any())
        bodies = self._sight.known(scene.ego, scene.around(_FAR_SIGHT_M if crosses else max(_SIGHT_M, sight_m)))
        bodies = self._doors.widen(scene, self._motion.update(bodies, scene.tick), passing.parked)
        stops = passing.update(scene, bodies, sight_m + _TO_PULL_OUT_M, cruising) + self._rules.limits(scene, sight_m)
        covers = sight.covers_among(scene.ego, bodies, passing.parked, passing.scenery)
        careful, cover = sight.careful_speeds(scene, lines.current.line, covers, int(sight_m))
        stop = min((limit.station for limit in stops), default=math.inf)
        forecast = self._forecaster.of(
            scene.ego, bodies, self._motion.motions, is_wrong_way=passing.is_wrong_way(scene)
        )
        inputs = PlanningInputs(
            scene, forecast, cruising, stop, careful, passing.passable, passing.makes_way, self._pedals.power
        )

        plan = planner.plan(inputs, lines.current.line, lines.current.crossing)
        if (plan.hold or plan.risk > _UNACCEPTABLE_RISK) and (back := lines.way_back(scene)):
            other = planner.plan(inputs, back.line, back.crossing)
            if not lines.has_begun(scene) or other.risk < max(plan.risk, _ACCEPTABLE_RISK):
                lines.current, plan = back, other
        elif scene.tick % _CYCLE_TICKS == 0:
            for offer in lines.offers:
                other = planner.plan(inputs, offer.line, offer.crossing)
                if other.hold is None and other.risk < _ACCEPTABLE_RISK:
                    lines.current, plan = offer, other
                    break
        planner.adopt(scene, plan, is_blocked=bool(lines.offers))

        self._limits = stops + self._rules.behind(scene, plan.leaders, takes_gap=plan.style is not CALM)
        if plan.hold:
            motion = self._motion.motions.get(plan.hold.cause.id or -1)
            would_stop_for_us = motion is not None and motion.is_attentive and plan.hold.cause.kind == "vehicle"
            hold = self._rules.before_junction(scene, plan.hold) if would_stop_for_us else plan.hold
            self._limits.append(self._rules.off_stop_lines(scene, hold))
        self._plan, self._planned = plan, scene.tick
        soon = min(int(scene.ego.speed * RESPONSE_S), len(careful) - 1)
        self._caps = [(plan.top_speed, plan.eases_for)] if plan.eases_for else []
        if cover and plan.style is CALM:
            body = covers[cover]
            self._caps.append((careful.item(soon), cause_of(body, scene.ego) if body else None))

    def _pace(self, scene: Scene) -> tuple[float, float, tuple[Cause, ...]]:
        """The highest speed allowed here, the acceleration towards it, and whatever keeps that speed down."""
        plan, speed = self._plan, scene.ego.speed
        style, speeds = plan.style, self._lines.current.line.speeds(self._plan.style)
        soon = min(int(scene.station + speed * RESPONSE_S), len(speeds) - 1)
        top_speed = max(self.cruising_speed(scene), plan.top_speed) if plan.eases_for else plan.top_speed
        free = min(top_speed, speeds.item(soon), speeds.item(int(scene.station)))
        binding = [
            (allowed, scene.station, cause) for allowed, cause in self._caps if cause and allowed < max(free, speed)
        ]
        free = min([free, *(allowed for allowed, _ in self._caps)])
        response_s = RESPONSE_S if style is CALM or free < speed else RESPONSE_S / 2
        acceleration = min(max((free - speed) / response_s, -COMFORTABLE_BRAKING_MPS2), style.acceleration_mps2)
        since_s = (scene.tick - self._planned) * TICK_S
        for limit in self._limits:
            manner = style if limit.cause.kind == "vehicle" else CALM
            allowed, highest = limit.allows(scene.station - limit.speed * since_s, speed, manner)
            if allowed < free or highest < min(acceleration, 0.0):
                binding.append((allowed, limit.station, limit.cause))
            acceleration = min(acceleration, highest)
        binding.sort(key=lambda each: each[:2])
        target = min(binding[0][0], free) if binding else free
        causes = tuple(cause for allowed, _, cause in binding if allowed < binding[0][0] + _ALSO_A_CAUSE_MPS)
        return target, max(acceleration, -1.5 * HARDEST_BRAKING_MPS2), causes
