"""Vehicles, walkers and props, as the columns of one table, so that a tick moves them all at once.

Vehicles are kinematic bicycles. Cars have the response of CARLA's Lincoln MKZ 2020, as PDM-Lite's authors fitted it.
A longer vehicle than any car has a wheelbase to match, and a heavier one accelerates less.
"""

import math

import numpy as np

from simulator.blueprints import Blueprint
from simulator.geometry import Array, Pose, SparseGrid
from simulator.ground import Ground
from simulator.habits import Habits
from simulator.settings import StandinSettings
from simulator.signals import Signals
from simulator.wire import ACTIVE, ACTOR_STATE, DORMANT, GREEN, RED

# The rows of the table. Angles are radians. The origin is under a vehicle or prop, and in the middle of a walker.
(
    X, Y, Z, PITCH, YAW, ROLL,
    VX, VY, VZ, SPIN_X, SPIN_Y, SPIN_Z, AX, AY, AZ,
    THROTTLE, STEER, BRAKE, HAND_BRAKE, REVERSE, MANUAL, GEAR,
    WALK_X, WALK_Y, WALK_Z, WALK_SPEED,
    SPEED, WHEELS, HELD_SPEED, LIMIT_KMH, LIGHT, PHYSICS, GRAVITY, SOLID, LAMPS,
    NEUTRAL_S, STOOD_S, IS_DORMANT,
    ID, IS_VEHICLE, IS_WALKER, HALF_X, HALF_Y, HALF_Z, LIFT, RADIUS, REAR_AXLE, POWER, MASS,
) = range(49)  # fmt: skip

REAR_M, SLIP_RATIO, STEER_RAD = 1.418, 1.068, 0.3685
_MKZ_HALF_LENGTH_M, _LONGEST_CAR_HALF_M, _HEAVIEST_CAR_KG = 2.446, 2.8, 2350.0
G, DEFAULT_LIMIT_KMH = 9.81, 30.0
AT_STOP_SIGN = -2
"""In the row LIGHT. CARLA then reports red with no light, which makes the Traffic Manager stop and take turns."""
FLAT_M = 0.1
"""Props with a half height under this, such as debris, are driven over."""

_SPEEDS = (0, 2, 4, 6, 10, 15, 20, 30, 50)
_DRIVE = {  # m/s2 by throttle, at each of those speeds
    0.0: (0.0, -1.3, -2.4, -3.2, -4.1, -4.1, -4.1, -4.1, -4.1),
    0.3: (0.2, -0.3, -0.7, -1.1, -1.5, -1.5, -1.5, -1.5, -3.0),
    0.5: (1.4, 1.1, 0.8, 0.6, 0.3, 0.2, 0.2, 0.0, -2.0),
    0.7: (3.3, 3.0, 2.8, 2.6, 2.2, 1.7, 1.4, 1.0, -1.0),
    0.85: (5.2, 4.9, 4.5, 4.2, 3.5, 2.8, 2.2, 1.1, -0.5),
    1.0: (7.6, 7.0, 6.5, 5.9, 5.0, 3.9, 3.0, 1.8, 0.0),
}
_FULL_BRAKE = {0.5: 8.5, 1: 14.6, 2: 21.2, 4: 21.2, 6: 15.2, 8: 9.9, 10: 7.3, 30: 7.2}  # m/s2 by speed
_THROTTLE_STEPS, _STEPS_PER_MPS = 200, 10
_FRONT_TO_BACK = np.array([[1.0], [0.0], [-1.0]])
_POSE_UNITS = np.array([1, 1, 1, *[180 / math.pi] * 3])
_MOTION_UNITS = np.append(_POSE_UNITS, (1, 1, 1))


class Dynamics:
    """The response of a vehicle, tabulated, with the factors of the settings applied."""

    def __init__(self, settings: StandinSettings) -> None:
        speeds = np.arange(_SPEEDS[-1] * _STEPS_PER_MPS + 1) / _STEPS_PER_MPS
        throttles = np.linspace(0, 1, _THROTTLE_STEPS + 1)
        weights = np.array([np.interp(throttles, list(_DRIVE), unit) for unit in np.eye(len(_DRIVE))])
        drive = weights.T @ np.array([np.interp(speeds, _SPEEDS, row) for row in _DRIVE.values()])
        self._drive = drive * np.where(drive > 0, settings.power, settings.coasting)
        self._brake = np.interp(speeds, list(_FULL_BRAKE), list(_FULL_BRAKE.values())) * settings.braking
        self.steer_rad, self.lag_s = min(STEER_RAD * settings.steering_gain, 1.4), settings.steering_lag_s

    def acceleration(self, speed: Array, throttle: Array, brake: Array, power: Array) -> Array:
        step = np.minimum(speed * _STEPS_PER_MPS + 0.5, len(self._brake) - 1).astype(np.intp)
        drive = self._drive[(throttle * _THROTTLE_STEPS + 0.5).astype(np.intp), step]
        drive = np.minimum(drive, drive * power)
        return np.asarray(drive - (drive + self._brake[step]) * brake)


class Bodies:
    def __init__(self, dynamics: Dynamics, ground: Ground, habits: Habits) -> None:
        self._dynamics, self._ground, self._habits = dynamics, ground, habits
        self.table: Array = np.zeros((MASS + 1, 0))
        self._has_walkers = False
        self.column: dict[int, int] = {}
        """By actor id."""
        self.landings: list[tuple[int, float]] = []
        """The column and the sinking speed of each body that came down in the last step."""

    @staticmethod
    def new(actor_id: int, type_id: str, blueprint: Blueprint, pose: Pose) -> Array:
        """A table of one body."""
        body = np.zeros(MASS + 1)
        body[:VX] = pose / _POSE_UNITS
        body[ID], body[IS_VEHICLE], body[IS_WALKER] = actor_id, type_id[0] == "v", type_id[0] == "w"
        body[HALF_X:LIFT], body[MASS] = blueprint.half, blueprint.mass_kg
        body[LIFT], body[RADIUS] = 0 if body[IS_WALKER] else blueprint.half[2], math.hypot(*blueprint.half[:2])
        body[REAR_AXLE] = REAR_M * (body[HALF_X] / _MKZ_HALF_LENGTH_M if body[HALF_X] > _LONGEST_CAR_HALF_M else 1)
        body[POWER] = math.sqrt(_HEAVIEST_CAR_KG / max(blueprint.mass_kg, _HEAVIEST_CAR_KG))
        body[PHYSICS], body[SOLID] = blueprint.mass_kg > 0, blueprint.half[2] > FLAT_M
        body[GRAVITY], body[HELD_SPEED], body[LIMIT_KMH], body[LIGHT], body[WALK_X] = (
            1,
            np.nan,
            DEFAULT_LIMIT_KMH,
            -1,
            1,
        )
        return body[:, None]

    def add(self, body: Array) -> None:
        body[NEUTRAL_S] = self._habits.neutral_s
        self.column[int(body[ID, 0])] = len(self.column)
        self._resize(np.hstack([self.table, body]))

    def remove(self, actor_id: int) -> None:
        self._resize(np.delete(self.table, self.column.pop(actor_id), axis=1))
        self.column = {key: column for column, key in enumerate(self.column)}

    def _resize(self, table: Array) -> None:
        self.table, self._has_walkers = np.ascontiguousarray(table), bool(table[IS_WALKER].any())

    def pose(self, actor_id: int) -> Pose:
        pose: list[float] = (self.table[:VX, self.column[actor_id]] * _POSE_UNITS).tolist()
        return pose

    def place(self, column: int, pose: Pose) -> None:
        self.table[:VX, column] = pose / _POSE_UNITS

    def step(self, dt: float) -> None:
        t, dynamics = self.table, self._dynamics
        dormant = np.flatnonzero(t[IS_DORMANT])
        kept = t[:, dormant]
        before = t[VX:SPIN_X].copy()
        supported = self._fall(dt)
        rolling = supported * t[IS_VEHICLE]

        # Throttle against the motion acts as a brake.
        gear = 1 - 2 * t[REVERSE]
        sense = np.where(t[SPEED] == 0, gear, np.sign(t[SPEED]))
        throttle = self._throttle_in_effect(dt)
        against = throttle * (sense != gear)
        brake = np.minimum(np.fmax(np.fmax(t[BRAKE], t[HAND_BRAKE]), against), 1)
        pace = np.abs(t[SPEED])
        pace = np.maximum(pace + dynamics.acceleration(pace, throttle - against, brake, t[POWER]) * rolling * dt, 0)
        t[SPEED] = np.where(np.isnan(t[HELD_SPEED]), sense * pace, t[HELD_SPEED]) * t[PHYSICS]

        follow = 1 - math.exp(-dt / dynamics.lag_s) if dynamics.lag_s else 1
        t[WHEELS] += (np.minimum(np.fmax(t[STEER], -1), 1) - t[WHEELS]) * follow
        slip = np.arctan(SLIP_RATIO * np.tan(dynamics.steer_rad * t[WHEELS]))
        t[SPIN_Z] = t[SPEED] * np.sin(slip) * rolling / t[REAR_AXLE]
        course = t[YAW] + slip
        t[VX], t[VY] = t[SPEED] * np.cos(course), t[SPEED] * np.sin(course)
        t[YAW] = (t[YAW] + t[SPIN_Z] * dt + math.pi) % math.tau - math.pi
        if self._has_walkers:
            walking = np.flatnonzero(t[IS_WALKER] * t[PHYSICS] * t[WALK_SPEED])
            told = t[WALK_SPEED, walking]
            pace = np.minimum(np.hypot(*before[:2, walking]) + told * dt / self._habits.walker_start_s, told)
            t[VX:VZ, walking] = t[WALK_X:WALK_Z, walking] * pace
            t[YAW, walking] = np.arctan2(t[VY, walking], t[VX, walking])
        t[X:Z] += t[VX:VZ] * dt
        t[AX:THROTTLE] = (t[VX:SPIN_X] - before) / dt
        t[:, dormant] = kept

    def _throttle_in_effect(self, dt: float) -> Array:
        """None while the gearbox finds its first gear, or while the body sleeps. Any motion wakes it."""
        t = self.table
        throttle = np.minimum(np.fmax(t[THROTTLE], 0), 1)
        t[NEUTRAL_S] *= t[MANUAL] * t[GEAR] == 0
        t[STOOD_S] = (t[STOOD_S] + dt) * (t[SPEED] == 0)
        answers = (t[NEUTRAL_S] < dt / 2) & (t[STOOD_S] < self._habits.sleep_after_s)
        t[NEUTRAL_S] -= dt * (throttle > 0)
        return np.asarray(throttle * answers)

    def _fall(self, dt: float) -> Array:
        """Drop bodies onto the ground, and return which stand on it. Those put far under it stay there."""
        t, floor = self.table, np.float64(self._ground.terrain_z)
        foot = t[Z] + t[LIFT] - t[HALF_Z]
        surface, rise = (floor, None) if self._ground.is_level else self._ground.under(t[X] + 1j * t[Y], foot)
        gap = foot - surface
        free = t[PHYSICS] * (gap > -1.5)
        sink = (G * dt * t[GRAVITY] - t[VZ]) * free
        supported = (gap <= sink * dt + 0.01 * np.abs(t[SPEED])) * free
        self.landings = [(column, sink[column]) for column in np.flatnonzero(sink * supported > 2 * G * dt).tolist()]
        t[VZ] = sink * (supported - 1)
        t[Z] += t[VZ] * dt - gap * supported
        t[PITCH] *= 1 - supported
        t[ROLL] *= 1 - supported
        if rise is not None:
            t[PITCH] += np.arctan((rise * np.exp(-1j * t[YAW])).real) * supported * t[IS_VEHICLE]
        return np.asarray(supported)

    def pass_signals(self, triggers: SparseGrid, stop_triggers: SparseGrid, signals: Signals) -> None:
        """A vehicle is at a light while any of it is in the trigger, and keeps the last speed limit that it passed."""
        t = self.table
        if signals.signs:
            points = t[X] + 1j * t[Y] + _FRONT_TO_BACK * (t[HALF_X] * np.exp(1j * t[YAW]))
            found = triggers.at(points).max(axis=0)
            limit = signals.limits_kmh[found] * (found >= 0)
            t[LIMIT_KMH] = np.where(limit, limit, t[LIMIT_KMH])
            t[LIGHT] = np.where(limit, -1, found)
            t[LIGHT, (t[LIGHT] < 0) & (stop_triggers.at(points).max(axis=0) >= 0)] = AT_STOP_SIGN

    def states(self, signals: Signals) -> bytes:
        """Every body's record in the episode state."""
        t = self.table
        states = np.zeros(t.shape[1], ACTOR_STATE)
        states["id"], states["state"] = t[ID], np.where(t[IS_DORMANT], DORMANT, ACTIVE)
        states["pose"], states["motion"] = t[:VX].T * _POSE_UNITS, t[VX:THROTTLE].T * _MOTION_UNITS
        states["pedals"], states["switches"] = t[THROTTLE:HAND_BRAKE].T, t[HAND_BRAKE:GEAR].T
        states["gear"], states["speed_limit"] = np.sign(t[SPEED]), t[LIMIT_KMH]
        states["light_state"] = np.where(t[LIGHT] == AT_STOP_SIGN, RED, GREEN)
        held = np.flatnonzero(t[LIGHT] >= 0)
        if len(held):
            light = t[LIGHT, held].astype(np.intp)
            states["light_state"][held], states["at_light"][held] = signals.phases[light], 1
            states["light_id"][held] = signals.first_id + light
        if self._has_walkers:
            walkers = np.flatnonzero(t[IS_WALKER])
            states["walk"][walkers] = t[WALK_X:SPEED, walkers].T
        return states.tobytes()


def boxes(table: Array) -> Array:
    """The box of each body, as `geometry` has them."""
    found = table[[X, Y, Z, HALF_X, HALF_Y, HALF_Z, YAW]]
    found[Z] += table[LIFT]
    return found.T
