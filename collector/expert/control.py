"""Turns a line and a wanted acceleration into steering and pedals.

Both controllers start from the Lincoln MKZ's figures and correct them from how the car responds, since those figures
are a fit, and differ between CARLA's releases.
"""

import cmath

from collector.geometry import Points
from collector.world.scene import Body
from routestore.frames.clock import TICK_S

REAR_AXLE_M = 1.4  # behind the middle of the car
_CURVATURE_AT_FULL_LOCK = 1 / 3.6
_GAIN_PRIOR = 0.05  # the weight of that figure, against the sum of the squares of the steering seen
_STEER_LAG = 0.35  # share of a change in steering that is taken to show on each tick
_MOST_STEER_A_TICK = 0.12

_THROTTLE_GAIN = 9.5  # m/s2 for the whole travel of the pedal
_LEARNING_RATE = 0.2


def _clip(value: float, low: float, high: float) -> float:
    return low if value < low else min(value, high)


def point_at(line: Points, station: float) -> complex:
    index = int(_clip(station, 0, len(line) - 2))
    here: complex = line.item(index)
    onward: complex = line.item(index + 1)
    return here + (onward - here) * (station - index)


class Steering:
    """Pure pursuit from the rear axle."""

    def __init__(self) -> None:
        self._steer = self._lagged = 0.0
        self._heading: complex | None = None
        self._response, self._effort = _GAIN_PRIOR * _CURVATURE_AT_FULL_LOCK, _GAIN_PRIOR

    def follow(self, car: Body, line: Points, station: float, curvature: float = 0.0) -> tuple[float, complex]:
        """The steering, and the point aimed at. `curvature` is the sharpest just ahead, in 1/m."""
        self._learn(car)
        # Far enough to be steady at speed, and near enough not to cut a corner.
        reach_m = max((3.0 + 0.6 * car.speed) / (1 + 3 * curvature), 3.8)
        aim = point_at(line, station + reach_m - REAR_AXLE_M)
        local = (aim - car.box.centre) / car.box.heading + REAR_AXLE_M
        gain = _clip(self._response / self._effort, 0.5 * _CURVATURE_AT_FULL_LOCK, 2 * _CURVATURE_AT_FULL_LOCK)
        wanted = _clip(2 * local.imag / max(abs(local), 1.0) ** 2 / gain, -1, 1)
        self._steer += _clip(wanted - self._steer, -_MOST_STEER_A_TICK, _MOST_STEER_A_TICK)
        return self._steer, aim

    def _learn(self, car: Body) -> None:
        self._lagged += _STEER_LAG * (self._steer - self._lagged)
        if self._heading is not None and car.speed > 1.5:
            curvature = cmath.phase(car.box.heading / self._heading) / (car.speed * TICK_S)
            self._response += curvature * self._lagged
            self._effort += self._lagged**2
        self._heading = car.box.heading


class Pedals:
    def __init__(self) -> None:
        self._shortfall = 0.0  # m/s2 that the car gives less than the figures say
        self._last: tuple[float, float] | None = None  # the speed, and the acceleration asked for

    def hold(self) -> tuple[float, float]:
        """Throttle and brake for standing still."""
        self._last, self._shortfall = None, 0.0
        return 0.0, 1.0

    def press(self, speed: float, acceleration: float) -> tuple[float, float]:
        """Throttle and brake for an acceleration in m/s2."""
        if self._last is not None:
            speed_before, asked = self._last
            missed = asked - (speed - speed_before) / TICK_S
            # The limits keep it from winding up while a gearbox engages, or while the pedal is at its stop.
            self._shortfall = _clip(self._shortfall + _LEARNING_RATE * _clip(missed, -3, 3), -4.0, 3.0)
        self._last = speed, acceleration
        wanted = acceleration + self._shortfall
        level = 0.27 + 0.02 * min(speed, 10.0)  # the throttle that keeps the speed
        coasting = -min(0.3 + 0.4 * speed, 3.0)
        if wanted >= 0:
            return min(level + wanted / _THROTTLE_GAIN, 1.0), 0.0
        if wanted >= coasting:
            return level * (1 - wanted / coasting), 0.0
        full_brake = -_clip(22.0 - 1.5 * speed, 7.5, 15.0)
        return 0.0, min((wanted - coasting) / (full_brake - coasting), 1.0)
