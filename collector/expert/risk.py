"""What each rolled-out plan risks from each forecast. Costs are in seconds of delay that are worth avoiding them."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from collector.expert.forecast import STEPS_S, TIMES_S
from collector.expert.occupancy import Occupancy
from collector.expert.rollout import Rollouts
from collector.geometry import Floats, Indices, Mask

_T = TypeVar("_T", bound=np.generic)

_COLLISION_COST: Floats = 200.0 * np.exp(-TIMES_S / 4)  # a forecast is less sure the farther it looks
_BEFORE_S, _BEFORE_COST = 1.1, 28.0  # passing in front of someone with no time to spare
_AFTER_S, _AFTER_COST = 1.0, 16.0  # and behind
# Someone who crosses can be met between two steps of a forecast, so the ego is taken to be this early or late. The
# second grows with time, so that a gap which was worth setting off for still looks safe later.
_EARLY_S = 0.07
_LATE_S: Floats = STEPS_S / 2 + np.minimum(0.05 * TIMES_S[1:], 0.15)
_FORECAST_ERROR_M = 0.6  # so small a gap to the one ahead counts as none
_BEFORE_WALKER_S, _WALKER_FACTOR = 2.5, 3.0
_UNLIKELY_COST = 2.5  # for all the turns together that others will probably not take
_PUSHING_M = 5.0  # driving on for this far while in touch costs as much as the first touch
# An overlap that is shallower than this lies within the margins. It is better than stopping in someone's path.
_CERTAIN_M, _LEAST_CERTAINTY = 4.0, 0.15
_MAX_CHASED_COST = 40.0  # the ego would rather be hit from behind than hit someone
# In a stream of traffic, a gap counts as one second if it is this long, plus the distance that it closes in a second.
_STREAM_GAP_M, _STREAM_GAP_S = 1.5, 0.15
# How others brake for an ego that has moved in ahead. One who has not been seen to adjust its speed may never brake.
# It is only expected to after so long that the ego can get away first, or else the queue ahead stops them both.
_REACTION_S, _INATTENTIVE_REACTION_S, _YIELDING_MPS2 = 0.8, 3.0, 3.0
_DRIVING_MPS = 2.0


def _yielding_s(rollouts: Rollouts, occupancy: Occupancy, rows: Mask) -> Floats:
    """By candidate, row and time: for how long the other has been braking, because the ego joined its lane first."""
    near_m, each = occupancy.near_m[rows], np.arange(rows.sum())
    arrives = near_m.argmin(axis=1)
    same_way = occupancy.same_way[rows]
    # One who turns into the lane is still at an angle to it on arrival.
    joins = same_way[each, arrives] | (same_way & (occupancy.speeds[rows] > _DRIVING_MPS)).any(axis=1)
    reaction_s = np.where(occupancy.attentive[rows], _REACTION_S, _INATTENTIVE_REACTION_S)
    in_lane = rollouts.travel_m[:, None, :] > near_m[each, arrives, None] + 1
    entered_s = np.where(in_lane, TIMES_S, np.inf).min(axis=2)
    brakes_from_s = np.where(joins & (entered_s < TIMES_S[arrives]), entered_s + reaction_s, np.inf)
    return np.asarray(np.maximum(TIMES_S[1:] - brakes_from_s[:, :, None], 0.0))


def _at(values: NDArray[_T], times: Indices) -> NDArray[_T]:
    """For each candidate and row, the value at one time."""
    whole = np.broadcast_to(values, (*times.shape[:2], values.shape[2]))
    return np.take_along_axis(whole, times, axis=2)[:, :, 0]


def costs(rollouts: Rollouts, occupancy: Occupancy, rows: Mask, caution: float) -> Floats:
    """By candidate and by each of the occupancy's `rows`. `caution` scales the cost of passing close to a vehicle."""
    travel_m, own = rollouts.travel_m[:, None, 1:], rollouts.speeds[:, None, 1:]
    yielding_s, same_way = _yielding_s(rollouts, occupancy, rows), occupancy.same_way[rows, 1:]
    theirs = occupancy.speeds[rows, 1:] - _YIELDING_MPS2 * yielding_s
    past_m = travel_m - occupancy.far_m[rows, 1:] + _YIELDING_MPS2 / 2 * yielding_s**2
    short_m = np.where(yielding_s > 0, 0.0, occupancy.near_m[rows, 1:] - travel_m)
    short_m -= own * _EARLY_S * ~same_way
    short_m[:, occupancy.near_m[rows, 1:] == np.inf] = np.inf
    overlap_m = -np.maximum(past_m - own * _LATE_S * ~same_way, short_m)
    collides = overlap_m >= 0
    closing, catching_up = np.maximum(theirs - own, 0.0), np.maximum(own - theirs, 0.0)
    behind_mps = np.where(same_way, closing + _STREAM_GAP_S * own + _STREAM_GAP_M, np.maximum(own, 2.0))
    ahead_mps = np.where(same_way, catching_up + _STREAM_GAP_S * own + _STREAM_GAP_M, own + 0.5)
    walkers = np.array([body.kind == "walker" for body in occupancy.bodies])[rows]
    before_s = np.where(walkers, _BEFORE_WALKER_S, _BEFORE_S)[:, None]
    close = np.where(
        past_m > 0,
        _BEFORE_COST * np.clip(1 - past_m / behind_mps / before_s, 0.0, 1.0) ** 2,
        _AFTER_COST * np.clip(1 - (short_m - _FORECAST_ERROR_M) / ahead_mps / _AFTER_S, 0.0, 1.0) ** 2,
    ).max(axis=2)
    total = close * np.where(walkers, _WALKER_FACTOR, caution)

    first = collides.argmax(axis=2)[:, :, None]
    certainty = np.where(walkers, 1.0, np.clip(overlap_m.max(axis=2) / _CERTAIN_M, _LEAST_CERTAINTY, 1.0))
    collision = collides.any(axis=2) * certainty * _COLLISION_COST[first[:, :, 0] + 1]
    # A slow ego does less harm, unless it is hit from behind.
    from_behind = _at(same_way & (past_m > 0), np.maximum(first - 1, 0))
    pushing = (collides * own * (STEPS_S * _COLLISION_COST[1:])).sum(axis=2) * certainty / _PUSHING_M
    harm = collision * (0.5 + np.where(from_behind, _at(closing, first), _at(own, first)) / 5) + pushing * ~from_behind
    total += np.where(occupancy.follows[rows], collision * (_MAX_CHASED_COST / _COLLISION_COST[0]), harm)
    unlikely = ~occupancy.likely[rows]
    total[:, unlikely] = np.minimum(total[:, unlikely], _UNLIKELY_COST * caution)
    total[:, unlikely] /= np.maximum(total[:, unlikely].sum(axis=1, keepdims=True) / (_UNLIKELY_COST * caution), 1.0)
    return np.asarray(total)
