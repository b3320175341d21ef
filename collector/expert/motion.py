"""How each actor has been moving since the expert last looked."""

from collections import Counter
from typing import NamedTuple

from collector.world.scene import Body
from routestore.frames.clock import TICK_S

_MIN_MOVING_MPS, _MAX_MOVING_MPS = 0.5, 45.0  # faster than this, an actor has been put somewhere else
_ADJUSTING_MPS2, _JUMP_MPS2 = 0.6, 15.0  # a larger change of speed is no driver's doing
_MIN_ADJUSTMENTS = 4


class Motion(NamedTuple):
    acceleration: float  # in m/s2
    is_attentive: bool  # it has been seen to adjust its speed, so it is trusted to brake for the ego


class MotionTracker:
    def __init__(self) -> None:
        self._before: dict[int, Body] = {}
        self._adjustments: Counter[int] = Counter()
        self._tick = -1
        self.motions: dict[int, Motion] = {}

    def update(self, bodies: list[Body], tick: int) -> list[Body]:
        """Returns the bodies with their true velocities.

        In hybrid physics mode the Traffic Manager moves far vehicles by teleporting them, and the server says that
        they stand still.
        """
        elapsed_s, found = (tick - self._tick) * TICK_S, []
        self.motions = {}
        for body in bodies:
            before = self._before.get(body.id, body)
            velocity = (body.box.centre - before.box.centre) / elapsed_s
            if body.speed == 0 and _MIN_MOVING_MPS < abs(velocity) < _MAX_MOVING_MPS:
                found.append(body._replace(velocity=abs(velocity) * body.box.heading, speed=abs(velocity)))
                acceleration = 0.0
            else:
                found.append(body)
                acceleration = (body.speed - before.speed) / elapsed_s
                acceleration *= abs(acceleration) < _JUMP_MPS2
                self._adjustments[body.id] += abs(acceleration) > _ADJUSTING_MPS2
            self.motions[body.id] = Motion(acceleration, self._adjustments[body.id] >= _MIN_ADJUSTMENTS)
        self._before, self._tick = {body.id: body for body in found}, tick
        return found
