"""Drives many candidate plans at once along one line, for the length of the forecasts."""

from typing import NamedTuple

import numpy as np

from collector.expert.candidates import Candidate
from collector.expert.control import ENGINE_FADE_PER_S, ENGINE_MPS2
from collector.expert.forecast import STEPS_S, TIMES_S
from collector.expert.limits import BRISK, CALM, COMFORTABLE_BRAKING_MPS2, HARDEST_BRAKING_MPS2
from collector.geometry import Floats

STYLES = (CALM, BRISK)


class Rollouts(NamedTuple):
    """One row for each candidate, and one column for each of TIMES_S."""

    travel_m: Floats
    speeds: Floats
    braking_mps2: Floats  # for each candidate, what it takes to stop at its hold


def _braking(speed: float, room_m: Floats) -> Floats:
    return np.asarray(
        np.clip(speed**2 / (2 * np.maximum(room_m, 0.02)), COMFORTABLE_BRAKING_MPS2, HARDEST_BRAKING_MPS2)
    )


def roll_out(
    candidates: list[Candidate], speed: float, allowed: Floats, stop_m: float, braking: float, power: float
) -> Rollouts:
    """`allowed` is the highest speed by time, style and metre ahead. No candidate passes `stop_m`.

    `braking` is the hardest that the ego slows down with, unless it has to stop. For `power`, see Pedals.
    """
    style = np.array([STYLES.index(each.style) for each in candidates])
    top, wait_s, wait_speed, hold_m = np.array([each[1:5] for each in candidates]).T
    waits = TIMES_S[:-1, None] < wait_s
    hold_m = np.minimum(hold_m, stop_m)
    hold_braking = _braking(speed, hold_m)
    holds_m = np.where(waits, hold_m, stop_m)
    brakings = np.where(waits, hold_braking, _braking(speed, np.array(stop_m)))
    slowed = speed - COMFORTABLE_BRAKING_MPS2 * TIMES_S[1:, None]
    caps = np.maximum(np.where(waits & (wait_speed < np.inf), wait_speed, top), slowed)
    styles = np.where(waits & (hold_m < stop_m), STYLES.index(CALM), style)
    gains = np.array([each.acceleration_mps2 for each in STYLES])[styles] * STEPS_S[:, None]
    losses = np.maximum(brakings, braking) * STEPS_S[:, None]
    metres = allowed.shape[2]
    tables, rows = allowed.reshape(len(TIMES_S), -1), styles * metres

    travel_m, speeds = np.zeros((2, len(TIMES_S), len(candidates)))
    speeds[0] = speed
    for step, step_s in enumerate(STEPS_S.tolist()):
        here, now = travel_m[step], speeds[step]
        ahead = here + now * step_s
        wanted = np.minimum(
            tables[step + 1].take(np.minimum(ahead, metres - 1).astype(np.intp) + rows[step]), caps[step]
        )
        wanted = np.minimum(wanted, np.sqrt(np.maximum(2 * brakings[step] * (holds_m[step] - ahead), 0.0)))
        gain = np.minimum(gains[step], (ENGINE_MPS2 - ENGINE_FADE_PER_S * now) * (power * step_s))
        speeds[step + 1] = later = np.maximum(np.minimum(wanted, now + gain), now - losses[step])
        travel_m[step + 1] = here + (now + later) * (step_s / 2)
    return Rollouts(travel_m.T, speeds.T, hold_braking)
