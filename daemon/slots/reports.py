"""What a slot tells the daemon's loop."""

from dataclasses import dataclass

from daemon.policy.faults import ProcessFault
from routestore.messages import DriveJob, Warned
from routestore.records import ServerFacts


@dataclass(frozen=True)
class RouteDriven:
    job: DriveJob


@dataclass(frozen=True)
class RouteUnplannable:
    job: DriveJob
    reason: str


@dataclass(frozen=True)
class SlotFailed:
    fault: ProcessFault
    job: DriveJob | None
    log_tails: dict[str, bytes]  # by "server" and "collector"


@dataclass(frozen=True)
class SlotRecycled:
    reason: str


SlotReport = ServerFacts | RouteDriven | RouteUnplannable | SlotFailed | SlotRecycled | Warned
