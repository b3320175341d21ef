"""Stop signs whose trigger volumes do not lie on their road, as in Town12, Town13 and Town15 of CARLA 0.9.16.

The leaderboard measures the distance to a trigger in three dimensions, so it overlooks such a sign.
"""

import math

import numpy as np
from msgspec.structs import replace

from routestore.evidence import Evidence, Tick
from routestore.routes import Point
from scoring.rules import LANE_STEP_M, STOP_REACH_M

_TRIGGER_HEIGHT_M = 1.0  # of the middle of a volume that stands on the road
_ON_ROAD_M = (-0.5, 2.5)  # the heights of a trigger's middle that need no correction
_POLE_ON_ROAD_M = (-2.0, 3.5)  # a sign's origin is its foot or its plate; another road's is 4.5 m away or more


def trigger_height(trigger_z: float, road_z: float) -> float:
    """The trigger's own height if that is at the road, and otherwise the height that it should have."""
    lowest_m, highest_m = _ON_ROAD_M
    return trigger_z if lowest_m <= trigger_z - road_z <= highest_m else road_z + _TRIGGER_HEIGHT_M


def _straight_ahead(tick: Tick) -> tuple[Point, ...]:
    (x, y, z), yaw = tick.position, math.radians(tick.lane.yaw_deg)
    distances_m = (step * LANE_STEP_M for step in range(int(STOP_REACH_M / LANE_STEP_M) + 1))
    return tuple((x + ahead_m * math.cos(yaw), y + ahead_m * math.sin(yaw), z) for ahead_m in distances_m)


def with_triggers_on_road(evidence: Evidence) -> Evidence:
    """Brings each misplaced trigger to the road that the car drove on, if the sign stands on that road.

    The recorder of 0.2.0 wrote triggers as the server gave them, and no `lane_ahead` near one that was out of reach.
    The lane is then taken to run straight on from the car.
    """
    signs, ticks = list(evidence.header.stop_signs), list(evidence.ticks)
    if not signs:
        return evidence
    x, y, z = np.array([tick.position for tick in ticks]).T
    for number, sign in enumerate(signs):
        trigger_x, trigger_y, trigger_z = sign.trigger
        away_m, pole_m = np.hypot(x - trigger_x, y - trigger_y), sign.position[2] - z
        near = np.flatnonzero((away_m <= STOP_REACH_M) & (pole_m > _POLE_ON_ROAD_M[0]) & (pole_m < _POLE_ON_ROAD_M[1]))
        if not near.size:
            continue
        height = trigger_height(trigger_z, z.item(near[away_m[near].argmin()]))
        if height != trigger_z:
            signs[number] = replace(sign, trigger=(trigger_x, trigger_y, height))
            for index in near.tolist():
                ticks[index] = replace(
                    ticks[index], lane_ahead=ticks[index].lane_ahead or _straight_ahead(ticks[index])
                )
    return evidence._replace(header=replace(evidence.header, stop_signs=tuple(signs)), ticks=ticks)
