"""Turns a line and a wanted acceleration into steering and pedals.

Both controllers start from the Lincoln MKZ's figures and correct them from how the vehicle responds, since those
figures are a fit, and differ between vehicles and between CARLA's releases.
"""

import cmath
import math

import numpy as np

from collector.expert.handling import Handling
from collector.geometry import Floats, Points, tangents
from collector.world.scene import Body
from routestore.frames.clock import TICK_S

_GAIN_PRIOR = 0.05  # the weight of the expected curvature, against the sum of the squares of the steering seen
_LAGS_S = (0.15, 0.0, 0.07, 0.22, 0.3)  # of the wheels behind the steering; the first holds until one fits better
_ENOUGH_STEERING = 0.02  # to tell them apart, as the same sum
_MAX_STEER_PER_TICK = 0.12
_MANOEUVRING_MPS = 6.0  # below this, the wheel may be turned twice as fast

_THROTTLE_GAIN = 9.5  # m/s2 for the whole travel of the pedal
_FULL_BRAKE_MPS2 = 8.0  # asked for this much, it is an emergency
_LEARNING_RATE = 0.2
# What a Lincoln MKZ's engine gives at full throttle, with a little to spare: in m/s2, and less for each m/s.
ENGINE_MPS2, ENGINE_FADE_PER_S = 6.6, 0.2
_THROTTLE_CURVE = 1.3  # the acceleration grows with this power of the pedal's travel
_POWER_PRIOR, _POWER_MEMORY = 5.0, 0.99  # the weight of the MKZ's power; what is kept of the weights on each tick
_LEAST_POWER = 0.25


def _clip(value: float, low: float, high: float) -> float:
    return low if value < low else min(value, high)


def point_at(line: Points, station: float) -> complex:
    """Before the start and after the end, the line goes straight on."""
    index = int(_clip(station, 0, len(line) - 2))
    here: complex = line.item(index)
    onward: complex = line.item(index + 1)
    return here + (onward - here) * (station - index)


def curvatures_of(line: Points) -> Floats:
    """In 1/m and positive to the right, for points about a metre apart."""
    headings = tangents(line)
    turns = np.angle(headings[2:] / headings[:-2]) / np.maximum(np.abs(line[2:] - line[:-2]), 0.1)
    return np.convolve(np.pad(turns, 1), np.ones(3) / 3, "same")


def _pursuit(rear_axle: complex, heading: complex, aim: complex) -> float:
    """The curvature of the arc that leads to `aim`."""
    local = (aim - rear_axle) / heading
    return 2 * local.imag / max(abs(local), 1.0) ** 2


class _SteeringFit:
    """The least-squares fit of the car's curvature to its steering, if the wheels follow that with this lag."""

    def __init__(self, lag_s: float) -> None:
        self.lag_s, self._share = lag_s, 1 - math.exp(-TICK_S / lag_s) if lag_s else 1.0
        self._wheels = self.response = self.effort = 0.0

    def add(self, steer: float, curvature: float | None) -> None:
        self._wheels += self._share * (steer - self._wheels)
        if curvature is not None:
            self.response += curvature * self._wheels
            self.effort += self._wheels**2


class Steering:
    """Follows the line's own curvature, and corrects errors by pure pursuit. Pure pursuit alone would cut corners."""

    def __init__(self, handling: Handling) -> None:
        self._rear_axle_m, self._expected_gain = handling.rear_axle_m, handling.curvature_at_full_lock
        self._scale = handling.scale
        self._steer = 0.0
        self.applied = 0.0  # on the last tick: its own steering, unless someone else had the wheel
        self._heading: complex | None = None
        self._fits = [_SteeringFit(lag_s) for lag_s in _LAGS_S]
        self._fit = self._fits[0]

    def follow(
        self, car: Body, line: Points, curvatures: Floats, station: float, full_lock: int = 0
    ) -> tuple[float, complex]:
        """The steering, and the point aimed at. `full_lock` is LEFT or RIGHT, to leave a parking space."""
        self._learn(car)
        rear_m = self._rear_axle_m
        aim = point_at(line, station + max(2.5 + 0.55 * car.speed, 3.8) * self._scale - rear_m)
        middle = point_at(line, station)
        heading = middle - point_at(line, station - 2 * rear_m)
        heading /= abs(heading)
        error = _pursuit(car.box.centre - rear_m * car.box.heading, car.box.heading, aim)
        error -= _pursuit(middle - rear_m * heading, heading, aim)
        soon = int(_clip(station + max(self._fit.lag_s, TICK_S) * car.speed - rear_m / 2, 0, len(line) - 1))
        gain = (self._fit.response + _GAIN_PRIOR * self._expected_gain) / (self._fit.effort + _GAIN_PRIOR)
        gain = _clip(gain, 0.5 * self._expected_gain, 2 * self._expected_gain)
        wanted = full_lock or _clip((curvatures.item(soon) + error) / gain, -1, 1)
        change = _MAX_STEER_PER_TICK * (2 if car.speed < _MANOEUVRING_MPS else 1)
        self._steer += _clip(wanted - self._steer, -change, change)
        self.applied = self._steer
        return self._steer, aim

    def _learn(self, car: Body) -> None:
        is_moving = self._heading is not None and car.speed > 1.5
        curvature = cmath.phase(car.box.heading / (self._heading or 1)) / (car.speed * TICK_S) if is_moving else None
        for fit in self._fits:
            fit.add(self.applied, curvature)
        self._heading = car.box.heading
        if self._fit.effort > _ENOUGH_STEERING:
            self._fit = max(self._fits, key=lambda fit: fit.response**2 / fit.effort)


class Pedals:
    def __init__(self) -> None:
        self._shortfall = 0.0  # m/s2 that the car gives less than the figures say
        self._last: tuple[float, float] | None = None  # the speed, and the acceleration asked for
        self._expected = 0.0  # m/s2 that an MKZ would have got from the last throttle
        self._response = self._effort = _POWER_PRIOR

    @property
    def power(self) -> float:
        """How the vehicle has been accelerating, as a share of what a Lincoln MKZ does. It is at most 1."""
        return _clip(self._response / self._effort, _LEAST_POWER, 1.0)

    def skip_lesson(self) -> None:
        """The last answer was not applied, so the next change of speed says nothing about it."""
        self._last = None

    def hold(self) -> tuple[float, float]:
        """Throttle and brake for standing still."""
        self._last, self._shortfall = None, 0.0
        return 0.0, 1.0

    def press(self, speed: float, acceleration: float) -> tuple[float, float]:
        """Throttle and brake for an acceleration in m/s2."""
        if self._last is not None:
            speed_before, asked = self._last
            got = (speed - speed_before) / TICK_S
            if speed_before > 1.5 and self._expected > 1:  # by then it is in gear
                self._response = _POWER_MEMORY * self._response + got * self._expected
                self._effort = _POWER_MEMORY * self._effort + self._expected**2
            # The limits keep it from winding up while a gearbox engages, or while the pedal is at its stop.
            self._shortfall = _clip(self._shortfall + _LEARNING_RATE * _clip(asked - got, -3, 3), -4.0, 3.0)
        self._last, self._expected = (speed, acceleration), 0.0
        if acceleration <= -_FULL_BRAKE_MPS2:
            return 0.0, 1.0
        wanted = acceleration + self._shortfall
        level = 0.27 + 0.02 * min(speed, 10.0)  # the throttle that keeps the speed
        coasting = -min(0.3 + 0.4 * speed, 3.0)
        if wanted >= 0:
            throttle = min(level + wanted / _THROTTLE_GAIN, 1.0)
            full_mps2 = ENGINE_MPS2 - ENGINE_FADE_PER_S * speed
            self._expected = full_mps2 * ((throttle - level) / (1 - level)) ** _THROTTLE_CURVE
            return throttle, 0.0
        if wanted >= coasting:
            return level * (1 - wanted / coasting), 0.0
        full_brake = -_clip(22.0 - 1.5 * speed, 7.5, 15.0)
        return 0.0, min((wanted - coasting) / (full_brake - coasting), 1.0)
