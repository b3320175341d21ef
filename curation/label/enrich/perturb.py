"""Drives a recorded trajectory again with a slightly other speed and steering, on a kinematic bicycle model."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from curation.label.settings import EnrichSettings

Series = NDArray[np.float64]
_MAX_WHEEL_RAD = math.radians(70)
_ROLLING_M = 0.02  # a shorter step says nothing about the steering
_HALVINGS = 10


class Trajectory(NamedTuple):
    """One pose a frame. Points are x + iy with y to the right, and yaws unwrapped radians, positive to the right."""

    points: NDArray[np.complex128]
    yaws: Series
    speeds_mps: Series


class Perturbed(NamedTuple):
    trajectory: Trajectory
    speed_change: Series  # as a share, at each frame
    steering_change_deg: Series  # from each frame to the next


def dead_reckoned(speeds_mps: Series, yaw_rates_rps: Series, period_s: float) -> Trajectory:
    yaws = _summed(0.0, _between(yaw_rates_rps) * period_s)
    steps = _between(speeds_mps) * period_s * np.exp(1j * _between(yaws))
    return Trajectory(np.concatenate(([0], np.cumsum(steps))), yaws, speeds_mps)


def _between(values: Series) -> Series:
    return (values[1:] + values[:-1]) / 2


def _summed(start: float, steps: Series) -> Series:
    return start + np.concatenate(([0], np.cumsum(steps)))


def _driven(recorded: Trajectory, speed_change: Series, steering_rad: Series, wheelbase_m: float) -> Trajectory:
    """With no change, this gives the recording back."""
    steps, turns, stretch = np.diff(recorded.points), np.diff(recorded.yaws), 1 + _between(speed_change)
    lengths_m = np.maximum(np.abs(steps), _ROLLING_M)
    wheels = np.arctan(wheelbase_m * turns / lengths_m)
    free = (np.abs(steps) > _ROLLING_M) & (np.abs(wheels) + np.abs(steering_rad) < _MAX_WHEEL_RAD)
    steered = np.tan(wheels + steering_rad * free) * lengths_m / wheelbase_m
    yaws = _summed(recorded.yaws[0], steered * stretch)
    moved = steps * stretch * np.exp(1j * _between(yaws - recorded.yaws))
    points = recorded.points[0] + np.concatenate(([0], np.cumsum(moved)))
    return Trajectory(points, yaws, recorded.speeds_mps * (1 + speed_change))


def accelerations(trajectory: Trajectory, period_s: float) -> tuple[Series, Series]:
    """The size of the forward and of the sideways acceleration, from each frame to the next."""
    lateral = _between(trajectory.speeds_mps) * np.diff(trajectory.yaws) / period_s
    return np.abs(np.diff(trajectory.speeds_mps) / period_s), np.abs(lateral)


def _within_limits(driven: Trajectory, recorded: Trajectory, period_s: float, settings: EnrichSettings) -> bool:
    """Where the recording itself passes a limit, the perturbed drive may not pass it by more."""
    limits = settings.max_forward_mps2, settings.max_lateral_mps2
    compared = zip(accelerations(driven, period_s), accelerations(recorded, period_s), limits, strict=True)
    return bool(np.abs(driven.points - recorded.points).max() <= settings.max_offset_m) and all(
        new.max() <= max(old.max(), limit) + 1e-9 for new, old, limit in compared
    )


def perturb(
    recorded: Trajectory,
    period_s: float,
    settings: EnrichSettings,
    rng: np.random.Generator,
    is_clear: Callable[[Trajectory], bool] = lambda _: True,
) -> Perturbed:
    """Smooth changes that start from the recorded state, weakened until the limits hold and the way `is_clear`."""
    phase = np.linspace(0, math.pi, len(recorded.points))
    for attempt in range(2 * _HALVINGS):
        speed, steering = rng.uniform(0.5, 1, 2) * rng.choice((-1, 1), 2) * 0.5 ** (attempt // 2)
        speed_change = speed * settings.speed_share * np.sin(phase * rng.uniform(0.5, 1.5))
        # Whole periods of a cosine turn the car out and back, where a steady angle would take it off the road.
        steering_deg = steering * settings.steering_deg * np.cos(_between(phase) * 2 * rng.integers(1, 4))
        driven = _driven(recorded, speed_change, np.radians(steering_deg), settings.wheelbase_m)
        if _within_limits(driven, recorded, period_s, settings) and is_clear(driven):
            return Perturbed(driven, speed_change, steering_deg)
    return Perturbed(recorded, np.zeros_like(phase), np.zeros(len(phase) - 1))
