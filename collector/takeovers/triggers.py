"""When the expert takes over from a student. Each rule compares the car's motion with what the expert wants now."""

import cmath
import math
from typing import NamedTuple

import carla

from collector.expert.builtin import TARGET_AHEAD_S
from collector.expert.control import curvatures_of, point_at
from collector.expert.interface import Decision
from collector.geometry import Points
from collector.world.scene import Scene
from routestore.frames.clock import TICK_S, TICKS_PER_SECOND
from routestore.records import TakeoverTrigger

MAX_OFFSET_M = 1.0  # in a lane of 3.5 m, the wheels are then over the line, and still clear of the next lane's cars
MAX_CORNER_CUT_M = 0.5  # a kerb or a railing lines the inside of a tight bend, and the rear wheels run nearer to it
TIGHT_BEND_RADIUS_M = 15.0
LOOK_AHEAD_S = 0.5  # about the time that the expert needs to stop a sideways drift
MAX_HEADING_ERROR_RAD = math.radians(30)
URGENT_BRAKING_MPS2 = 3.2  # above what the expert uses for anything that it has seen coming
MAX_SIDEWAYS_MPS2 = 5.0  # in the bend ahead; the expert plans for 3.2
MAX_SHARE_OF_LIMIT = 1.25
STALLED_S = 3.0

_MIN_BEND_POINTS = 5
_ROLLING_MPS = 0.15
_ENOUGH_BRAKING = 0.7  # as a share of the expert's
_SAME_PEDAL = 0.1
_WANTS_TO_GO_MPS = 2.0
_SLOW_SHARE = 0.3  # of the expert's target speed
_PICKING_UP_MPS = 1.0


class Deviation(NamedTuple):
    """From the line that the expert means to drive. Positive is to the right."""

    offset_m: float
    heading_rad: float
    drift_mps: float
    curvature_ahead: float  # the line's sharpest in the next second, in 1/m

    @property
    def offset_soon_m(self) -> float:
        return self.offset_m + LOOK_AHEAD_S * self.drift_mps


def deviation_of(scene: Scene, decision: Decision, course: Points) -> Deviation:
    line, ego = course if decision.line is None else decision.line, scene.ego
    along = point_at(line, scene.station + 1) - point_at(line, scene.station - 1)
    along /= abs(along)
    offset_m = ((ego.box.centre - point_at(line, scene.station)) / along).imag
    here = int(scene.station)
    ahead = line[here : here + int(ego.speed) + _MIN_BEND_POINTS]
    curvature = float(max(curvatures_of(ahead), key=abs)) if len(ahead) >= _MIN_BEND_POINTS else 0.0
    return Deviation(offset_m, cmath.phase(ego.box.heading / along), (ego.velocity / along).imag, curvature)


class TakeoverRules:
    """For one stretch of the student's driving. Call `check` on each of its ticks."""

    def __init__(self) -> None:
        self._last_speed: float | None = None
        self._slow_ticks, self._slow_speed = 0, 0.0

    def check(
        self, scene: Scene, decision: Decision, deviation: Deviation, control: carla.VehicleControl
    ) -> TakeoverTrigger | None:
        """`control` is the student's for the coming tick."""
        speed = scene.ego.speed
        braking_mps2 = math.inf if self._last_speed is None else (self._last_speed - speed) / TICK_S
        self._last_speed = speed
        self._count_slow_tick(speed, decision.target_speed)
        if _leaves_line(deviation) or _cuts_corner(deviation) or (control.reverse and control.throttle > 0):
            return "off_line"
        if _is_too_fast(scene, decision, deviation, control, braking_mps2):
            return "too_fast"
        return "stalled" if self._slow_ticks >= STALLED_S * TICKS_PER_SECOND else None

    def _count_slow_tick(self, speed: float, target: float) -> None:
        is_slow = target > _WANTS_TO_GO_MPS and speed < _SLOW_SHARE * target
        if is_slow and speed < self._slow_speed + _PICKING_UP_MPS:
            self._slow_ticks += 1
        else:
            self._slow_ticks, self._slow_speed = 0, speed


def _leaves_line(deviation: Deviation) -> bool:
    furthest_m = max(abs(deviation.offset_m), abs(deviation.offset_soon_m))
    return furthest_m > MAX_OFFSET_M or abs(deviation.heading_rad) > MAX_HEADING_ERROR_RAD


def _cuts_corner(deviation: Deviation) -> bool:
    inwards_m = math.copysign(1, deviation.curvature_ahead) * deviation.offset_soon_m
    return abs(deviation.curvature_ahead) > 1 / TIGHT_BEND_RADIUS_M and inwards_m > MAX_CORNER_CUT_M


def _is_too_fast(
    scene: Scene, decision: Decision, deviation: Deviation, control: carla.VehicleControl, braking_mps2: float
) -> bool:
    """The expert wants to brake urgently, and the student neither brakes enough nor is about to."""
    speed = scene.ego.speed
    wanted_mps2 = (speed - decision.target_speed) / TARGET_AHEAD_S
    must_stand = decision.target_speed == 0 and speed > _ROLLING_MPS
    is_speeding = speed > MAX_SHARE_OF_LIMIT * scene.speed_limit
    is_speeding |= wanted_mps2 > 0 and speed**2 * abs(deviation.curvature_ahead) > MAX_SIDEWAYS_MPS2
    if not (wanted_mps2 > URGENT_BRAKING_MPS2 or must_stand or is_speeding):
        return False
    presses_on = control.throttle - control.brake > decision.throttle - decision.brake + _SAME_PEDAL
    return presses_on and braking_mps2 < _ENOUGH_BRAKING * wanted_mps2
