"""The built-in expert. It plans eight times a second, on every saved frame among others, and steers on every tick."""

from collector.expert.control import Pedals, Steering
from collector.expert.forecast import Forecaster
from collector.expert.interface import Cause, Decision, Task
from collector.expert.limits import (
    ACCELERATION_MPS2,
    COMFORTABLE_BRAKING_MPS2,
    HARDEST_BRAKING_MPS2,
    RESPONSE_S,
    Limit,
)
from collector.expert.passing import Passing
from collector.expert.rules import Rules
from collector.expert.yielding import give_way
from collector.world.scene import Scene
from routestore.frames.clock import TICK_S, TICKS_PER_FRAME

_SHARE_OF_LIMIT = 0.95
_TOP_SPEED_MPS = 20.0  # the highest speed class of the carla_garage models
_PLANNING_TICKS = (0, 2)
_MOST_JERK_MPS3 = 8.0  # when speeding up or letting go of the brake
_TO_PULL_OUT_M = 20
_STAND_OFF_S = 4.0
_ALSO_A_CAUSE_MPS = 1.0


class Expert:
    def __init__(self, task: Task) -> None:
        self._passing = Passing(task)
        self._rules = Rules(task)
        self._forecaster = Forecaster(task.roads, task.signals)
        self._steering, self._pedals = Steering(), Pedals()
        self._limits: list[Limit] = []
        self._planned = self._last_moved = 0
        self._curvature = self._acceleration = 0.0
        self._squeeze_until = -1.0

    def cruising_speed(self, scene: Scene) -> float:
        """In m/s, on a straight and empty road."""
        return min(_SHARE_OF_LIMIT * scene.speed_limit, _TOP_SPEED_MPS)

    def step(self, scene: Scene) -> Decision:
        if scene.tick % TICKS_PER_FRAME in _PLANNING_TICKS:
            self._plan(scene)
        line = self._passing.line
        steer, aim = self._steering.follow(scene.ego, line.points, scene.station, self._curvature)
        target, acceleration, causes = self._pace(scene)
        if target == 0 and scene.ego.speed < 0.3:
            self._acceleration = 0.0
            throttle, brake = self._pedals.hold()
        else:
            self._acceleration = min(acceleration, max(self._acceleration, -2.0) + _MOST_JERK_MPS3 * TICK_S)
            throttle, brake = self._pedals.press(scene.ego.speed, self._acceleration)
        return Decision(steer, throttle, brake, target, aim, causes, line.points if line.moved else None)

    def _plan(self, scene: Scene) -> None:
        speed, here = scene.ego.speed, int(scene.station)
        cruising = self.cruising_speed(scene)
        sight_m = 25 + max(speed, cruising) ** 2 / (2 * COMFORTABLE_BRAKING_MPS2)
        limits = self._passing.update(scene, slice(here, here + int(sight_m) + _TO_PULL_OUT_M), cruising)
        limits += self._rules.limits(scene, sight_m)
        line, stations = self._passing.line, slice(here, here + int(sight_m))
        forecast = self._forecaster.of(scene, line.points[stations])
        if speed > 0.1:
            self._last_moved = scene.tick
        elif (scene.tick - self._last_moved) * TICK_S > _STAND_OFF_S and not limits:
            self._squeeze_until = scene.station + 8
        if forecast.bodies:
            top_speed = min(cruising, float(line.speeds[here : here + 25].mean()))
            stop = min((limit.station for limit in limits), default=len(line.points))
            stop = max(stop, scene.station + speed**2 / (2 * HARDEST_BRAKING_MPS2))
            squeeze = scene.station < self._squeeze_until
            others = give_way(scene, self._passing, stations, forecast, top_speed, stop, squeeze=squeeze)
            limits += (self._rules.outside_junctions(scene, limit) for limit in others)
        self._limits, self._planned = limits, scene.tick
        self._curvature = float(line.curvatures[here : here + 4 + int(0.6 * speed)].max())

    def _pace(self, scene: Scene) -> tuple[float, float, tuple[Cause, ...]]:
        """The speed to aim for, the acceleration towards it, and whatever keeps that speed down."""
        speed, speeds = scene.ego.speed, self._passing.line.speeds
        soon = min(int(scene.station + speed * RESPONSE_S), len(speeds) - 1)
        free = min(self.cruising_speed(scene), speeds.item(soon), speeds.item(int(scene.station)))
        acceleration = min(max((free - speed) / RESPONSE_S, -1.25 * COMFORTABLE_BRAKING_MPS2), ACCELERATION_MPS2)
        since_s = (scene.tick - self._planned) * TICK_S
        binding: list[tuple[float, float, Cause]] = []
        for limit in self._limits:
            allowed, most = limit.allows(scene.station - limit.speed * since_s, speed)
            acceleration = min(acceleration, most)
            if allowed < free:
                binding.append((allowed, limit.station, limit.cause))
        binding.sort(key=lambda each: each[:2])
        target = binding[0][0] if binding else free
        causes = tuple(cause for allowed, _, cause in binding if allowed < target + _ALSO_A_CAUSE_MPS)
        return target, max(acceleration, -1.5 * HARDEST_BRAKING_MPS2), causes
