"""A reason to slow down, and the speed and acceleration that follow from it."""

import math
from typing import NamedTuple

from collector.expert.interface import Cause
from collector.world.scene import Body

GENTLE_BRAKING_MPS2 = 2.0
COMFORTABLE_BRAKING_MPS2 = 2.5
FIRM_BRAKING_MPS2 = 4.0
HARDEST_BRAKING_MPS2 = 8.0
RESPONSE_S = 0.6
_ROLLING_MPS, _TOO_CLOSE_M, _DROPPING_BACK_MPS2, _MATCHING_S = 2.0, 0.8, 0.6, 0.3
_PRECAUTION_MPS2 = 5.0  # the hardest braking for a leader who is not being caught up with fast
_ARRIVED_M, _NOT_WORTH_STARTING_M = 0.2, 0.8


class Style(NamedTuple):
    """How hard the expert drives."""

    acceleration_mps2: float
    braking_mps2: float  # for what it sees coming
    sideways_mps2: float
    headway_s: float
    jerk_mps3: float  # when speeding up or letting go of the brake


CALM = Style(
    acceleration_mps2=2.8, braking_mps2=COMFORTABLE_BRAKING_MPS2, sideways_mps2=3.2, headway_s=1.0, jerk_mps3=10.0
)
# To take a gap, and to keep the speed of a stream.
BRISK = Style(acceleration_mps2=7.0, braking_mps2=FIRM_BRAKING_MPS2, sideways_mps2=7.0, headway_s=0.1, jerk_mps3=80.0)


def cause_of(body: Body, ego: Body) -> Cause:
    return Cause(body.kind, body.id, body.actor.type_id, abs(body.box.centre - ego.box.centre))


class Limit(NamedTuple):
    """The ego's middle should not pass `station`, which moves on at `speed`. It can overrun by `slack_m` unharmed."""

    station: float
    speed: float
    slack_m: float
    cause: Cause

    def allows(self, station: float, speed: float, style: Style = CALM) -> tuple[float, float]:
        """The speed and the acceleration for an ego at this station and speed."""
        gap_m = self.station - station
        if self.speed < 0.5 and gap_m < (_NOT_WORTH_STARTING_M if speed < 0.1 else _ARRIVED_M):
            allowed = 0.0
        else:
            room_m = gap_m - style.headway_s * self.speed
            allowed = math.sqrt(max(self.speed**2 + 2 * style.braking_mps2 * room_m, 0.0))
        closing = max(speed - self.speed, 0.0)
        acceleration = (allowed - speed) / RESPONSE_S - style.braking_mps2 * closing / max(allowed, 0.1)
        if self.speed > _ROLLING_MPS and gap_m + self.slack_m > _TOO_CLOSE_M:
            # After a cut-in, the gap is restored little by little.
            acceleration = max(acceleration, min((self.speed - speed) / _MATCHING_S - _DROPPING_BACK_MPS2, 1.0))
        # Never harder than it takes to stop, should the other brake as hard as a car can.
        room_m = gap_m + self.speed**2 / (2 * HARDEST_BRAKING_MPS2)
        needed = braking_for(speed, room_m)
        if needed > FIRM_BRAKING_MPS2:
            needed = max(FIRM_BRAKING_MPS2, 1.2 * braking_for(speed, room_m + self.slack_m))
        if self.speed > _ROLLING_MPS and braking_for(closing, gap_m) < COMFORTABLE_BRAKING_MPS2:
            needed = min(needed, _PRECAUTION_MPS2)
        return allowed, max(acceleration, -max(1.05 * needed, COMFORTABLE_BRAKING_MPS2))


def braking_for(speed: float, room_m: float) -> float:
    """The deceleration that stops the car within this room."""
    return speed**2 / (2 * max(room_m, 0.02))
