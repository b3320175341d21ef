"""A slot's states, and the moves between them."""

from enum import Enum, auto

from daemon.monitoring.snapshot import SlotPhase
from routestore.messages import DrivePhase


class SlotState(Enum):
    DOWN = auto()  # no process runs
    CHECKING_GPU = auto()  # nvidia-smi is asked whether the GPU has memory for a server
    SERVER_KEPT = auto()  # the server has outlived its collector, and waits for the next
    STARTING = auto()  # the server has not answered yet
    VERIFYING = auto()  # it has answered; nvidia-smi and Docker are asked where it runs
    IDLE = auto()
    LOADING = auto()
    PREPARING = auto()
    DRIVING = auto()
    CLEANING = auto()
    STOPPING_COLLECTOR = auto()  # the server stays
    STOPPING = auto()

    @property
    def phase(self) -> SlotPhase:
        """What `status` shows. The states of one phase share its deadline."""
        return _PHASES[self]

    @classmethod
    def of_drive(cls, phase: DrivePhase) -> "SlotState":
        return cls[phase.upper()]


_PHASES: dict[SlotState, SlotPhase] = {
    SlotState.DOWN: "down",
    SlotState.CHECKING_GPU: "down",
    SlotState.SERVER_KEPT: "down",
    SlotState.STARTING: "starting",
    SlotState.VERIFYING: "starting",
    SlotState.IDLE: "idle",
    SlotState.LOADING: "loading",
    SlotState.PREPARING: "preparing",
    SlotState.DRIVING: "driving",
    SlotState.CLEANING: "cleaning",
    SlotState.STOPPING_COLLECTOR: "stopping",
    SlotState.STOPPING: "stopping",
}

_STOPS = {SlotState.STOPPING_COLLECTOR, SlotState.STOPPING}
_ROUTE_ENDS = {SlotState.IDLE, *_STOPS}

# Progress reports are sampled, so a route may skip any of its phases.
MOVES = {
    SlotState.DOWN: {SlotState.CHECKING_GPU},
    SlotState.CHECKING_GPU: {SlotState.STARTING, SlotState.DOWN},
    SlotState.SERVER_KEPT: {SlotState.STARTING, SlotState.STOPPING},
    SlotState.STARTING: {SlotState.VERIFYING, *_STOPS},
    SlotState.VERIFYING: {SlotState.IDLE, *_STOPS},
    SlotState.IDLE: {SlotState.LOADING, *_STOPS},
    SlotState.LOADING: {SlotState.PREPARING, SlotState.DRIVING, SlotState.CLEANING, *_ROUTE_ENDS},
    SlotState.PREPARING: {SlotState.LOADING, SlotState.DRIVING, SlotState.CLEANING, *_ROUTE_ENDS},
    SlotState.DRIVING: {SlotState.CLEANING, *_ROUTE_ENDS},
    SlotState.CLEANING: _ROUTE_ENDS,
    SlotState.STOPPING_COLLECTOR: {SlotState.SERVER_KEPT, SlotState.STOPPING},
    SlotState.STOPPING: {SlotState.DOWN},
}
