"""The watchdog's rules: when a slot's processes count as crashed or hung.

A rule is a function from a `SlotReading` to a fault or None. To add one, write it here and list it in `RULES`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

from daemon.monitoring.snapshot import SlotPhase
from daemon.policy import faults
from daemon.policy.faults import ProcessFault
from daemon.settings import WatchdogSettings
from routestore import route_timeout
from routestore.frames.clock import FRAME_S
from routestore.plan import LARGE_MAPS
from routestore.routes import Route

MAX_STOPPED_S = 10.0
MAX_FAULTS_TO_KEEP_SERVER = 2
MIN_DEADLINE_S = 10.0  # for preparing and cleaning, however low `stall_s` is
LARGE_MAP_SPAWN_S = 300.0  # spawning the ego blocks while the tiles around it load; the leaderboard allows this long
DETOUR_M = 1000.0  # the way between two points of a route file may lead round several blocks


@dataclass(frozen=True, kw_only=True)
class SlotReading:
    """What the daemon sees of a slot from outside. No duration includes time for which the daemon was suspended."""

    phase: SlotPhase
    server_exit: int | None  # None while it runs; negative for a signal
    collector_exit: int | None
    quiet_s: float  # since the last progress
    stopped_s: float | None  # since a process was first seen stopped by a signal
    faults_in_a_row: int
    # Of the attempt in hand, if there is one:
    town: str = ""
    frames: int = 0
    max_frames: int = 0
    attempt_s: float = 0.0


def deadline_s(phase: SlotPhase, settings: WatchdogSettings, town: str = "") -> float:
    """How long a phase may go without progress."""
    match phase:
        case "starting":
            return settings.start_s
        case "loading":
            return settings.load_s
        case "preparing":
            return max(5 * settings.stall_s, LARGE_MAP_SPAWN_S if town in LARGE_MAPS else MIN_DEADLINE_S)
        case "driving":
            return settings.stall_s
        case "cleaning":
            return max(2 * settings.stall_s, MIN_DEADLINE_S)
    return math.inf


def max_frames(route: Route, frame_s: float = FRAME_S) -> int:
    """What the leaderboard's timeout allows for a route of twice this one's length, in a 30 km/h zone."""
    straight_m = sum(math.dist(start, goal) for start, goal in pairwise(route.points))
    length_m = route.generated.length_m if route.generated else straight_m + DETOUR_M
    return math.ceil((route_timeout.BASE_S + route_timeout.added_s(2 * length_m)) / frame_s)


def server_exited(slot: SlotReading, settings: WatchdogSettings) -> ProcessFault | None:
    if slot.server_exit is None:
        return None
    return faults.exited("server", slot.server_exit)


def collector_exited(slot: SlotReading, settings: WatchdogSettings) -> ProcessFault | None:
    """The next collector loads the world afresh. If that does not help, the server is replaced too."""
    if slot.collector_exit is None:
        return None
    fault = faults.exited("collector", slot.collector_exit)
    return replace(fault, keep_server=slot.faults_in_a_row < MAX_FAULTS_TO_KEEP_SERVER)


def no_progress(slot: SlotReading, settings: WatchdogSettings) -> ProcessFault | None:
    if slot.quiet_s <= deadline_s(slot.phase, settings, slot.town):
        return None
    cause = "start_timeout" if slot.phase == "starting" else "hang"
    return ProcessFault(cause, f"no progress for {slot.quiet_s:.0f} s while {slot.phase}")


def too_many_frames(slot: SlotReading, settings: WatchdogSettings) -> ProcessFault | None:
    if slot.frames <= slot.max_frames:
        return None
    return ProcessFault(
        "overlong", f"the collector made over {slot.max_frames:,} frames, more than this route can take"
    )


def attempt_too_long(slot: SlotReading, settings: WatchdogSettings) -> ProcessFault | None:
    if slot.attempt_s <= settings.route_s:
        return None
    return ProcessFault("overlong", f"the attempt took over watchdog.route_s = {settings.route_s:g} s")


def process_stopped(slot: SlotReading, settings: WatchdogSettings) -> ProcessFault | None:
    """A stopped process is not just slow, so it does not get its phase's long deadline."""
    if slot.stopped_s is None or slot.stopped_s < min(MAX_STOPPED_S, settings.stall_s):
        return None
    return ProcessFault("hang", f"a process was stopped by a signal while {slot.phase}")


WatchdogRule = Callable[[SlotReading, WatchdogSettings], ProcessFault | None]

# The first rule that fires names the fault, so a cause comes before its effects.
RULES: tuple[WatchdogRule, ...] = (
    server_exited,
    collector_exited,
    no_progress,
    too_many_frames,
    attempt_too_long,
    process_stopped,
)


def find_fault(slot: SlotReading, settings: WatchdogSettings) -> ProcessFault | None:
    for rule in RULES:
        if fault := rule(slot, settings):
            return fault
    return None
