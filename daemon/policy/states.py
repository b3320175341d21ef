"""A slot's states, the moves between them, and how long each may go without progress."""

import math
from enum import Enum
from itertools import pairwise

from daemon.settings import WatchdogSettings
from routestore.plan import LARGE_MAPS
from routestore.routes import Route

LARGE_MAP_SPAWN_S = 300.0  # spawning the ego blocks while the tiles around it load; the leaderboard allows this long
FRAMES_PER_S = 4
# The leaderboard ends a route after 300 s, plus the time that its length takes at a tenth of the speed limit.
TIMEOUT_S, TIMEOUT_S_PER_M = 300.0, 1 / (0.1 * 30 / 3.6)
DETOUR_M = 1000.0  # the way between two points of a route file may lead round several blocks


class SlotState(Enum):
    DOWN = "down"
    STARTING = "starting"
    IDLE = "idle"
    LOADING = "loading"
    PREPARING = "preparing"
    DRIVING = "driving"
    CLEANING = "cleaning"
    STOPPING = "stopping"


# Progress reports are sampled, so a route may skip any of its phases.
MOVES = {
    SlotState.DOWN: {SlotState.STARTING},
    SlotState.STARTING: {SlotState.IDLE, SlotState.STOPPING},
    SlotState.IDLE: {SlotState.LOADING, SlotState.STOPPING},
    SlotState.LOADING: {SlotState.PREPARING, SlotState.DRIVING, SlotState.CLEANING, SlotState.IDLE, SlotState.STOPPING},
    SlotState.PREPARING: {SlotState.LOADING, SlotState.DRIVING, SlotState.CLEANING, SlotState.IDLE, SlotState.STOPPING},
    SlotState.DRIVING: {SlotState.CLEANING, SlotState.IDLE, SlotState.STOPPING},
    SlotState.CLEANING: {SlotState.IDLE, SlotState.STOPPING},
    SlotState.STOPPING: {SlotState.DOWN},
}


def deadline_s(state: SlotState, watchdog: WatchdogSettings, town: str = "") -> float:
    if state is SlotState.PREPARING:
        return max(5 * watchdog.stall_s, LARGE_MAP_SPAWN_S if town in LARGE_MAPS else 10.0)
    if state is SlotState.CLEANING:
        return max(2 * watchdog.stall_s, 10.0)
    limits = {
        SlotState.STARTING: watchdog.start_s,
        SlotState.LOADING: watchdog.load_s,
        SlotState.DRIVING: watchdog.stall_s,
    }
    return limits.get(state, float("inf"))


def max_frames(route: Route) -> int:
    """What the leaderboard's timeout allows for a route of twice this one's length, in a 30 km/h zone."""
    straight_m = sum(math.dist(start, goal) for start, goal in pairwise(route.points))
    length_m = route.generated.length_m if route.generated else straight_m + DETOUR_M
    return math.ceil(FRAMES_PER_S * (TIMEOUT_S + TIMEOUT_S_PER_M * 2 * length_m))
