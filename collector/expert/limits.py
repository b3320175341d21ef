"""A reason to slow down, and the speed and acceleration that follow from it."""

import math
from typing import NamedTuple

from collector.expert.interface import Cause

COMFORTABLE_BRAKING_MPS2 = 2.0
FIRM_BRAKING_MPS2 = 4.0
HARDEST_BRAKING_MPS2 = 8.0
ACCELERATION_MPS2 = 2.0
RESPONSE_S = 0.6
_HEADWAY_S = 1.2
_ARRIVED_M, _NOT_WORTH_STARTING_M = 0.2, 0.8


class Limit(NamedTuple):
    """The ego's middle should not pass `station`, which moves on at `speed`. It can overrun by `slack_m` unharmed."""

    station: float
    speed: float
    slack_m: float
    cause: Cause

    def allows(self, station: float, speed: float) -> tuple[float, float]:
        """The speed and the acceleration for an ego at this station and speed."""
        gap_m = self.station - station
        if self.speed < 0.5 and gap_m < (_NOT_WORTH_STARTING_M if speed < 0.1 else _ARRIVED_M):
            allowed = 0.0
        else:
            room_m = gap_m - _HEADWAY_S * self.speed
            allowed = math.sqrt(max(self.speed**2 + 2 * COMFORTABLE_BRAKING_MPS2 * room_m, 0.0))
        closing = max(speed - self.speed, 0.0)
        acceleration = (allowed - speed) / RESPONSE_S - COMFORTABLE_BRAKING_MPS2 * closing / max(allowed, 0.1)
        # Never harder than it takes to stop, should the other brake as hard as a car can.
        room_m = gap_m + self.speed**2 / (2 * HARDEST_BRAKING_MPS2)
        needed = braking_for(speed, room_m)
        if needed > FIRM_BRAKING_MPS2:
            needed = max(FIRM_BRAKING_MPS2, 1.2 * braking_for(speed, room_m + self.slack_m))
        return allowed, max(acceleration, -max(1.05 * needed, COMFORTABLE_BRAKING_MPS2))


def braking_for(speed: float, room_m: float) -> float:
    """The deceleration that stops the car within this room."""
    return speed**2 / (2 * max(room_m, 0.02))
