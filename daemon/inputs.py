"""What a daemon is given by its caller."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from msgspec import Struct

from daemon.policy.ledger import Ledger
from daemon.processes.launchers import Launcher
from daemon.settings import DaemonSettings
from routestore.frames.clock import FRAME_S
from routestore.plan import Planned
from routestore.records import ServerFacts


@dataclass(frozen=True)
class DaemonSetup:
    """The daemon passes the collector's and the scorer's settings on unread."""

    settings: DaemonSettings
    launcher: Launcher
    collector_settings: Struct
    scorer_settings: Struct
    frame_s: float = FRAME_S  # simulated time between two saved frames
    collector_uses_gpu: bool = False  # it hosts an agent, which then sees only its slot's card


@dataclass(frozen=True, kw_only=True)
class PlanOutline:
    """What the daemon must know of a plan besides its routes, which are in the ledger."""

    run: str | None = None  # the <run> folder, if a server has ever answered for this dataset
    needs_server: bool = False  # some routes can only be made or checked once a server has answered
    frame_target: int = 0
    town_block: int = 1
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()  # sentences for the `started` event


@dataclass(frozen=True)
class PlanUpdate:
    run: str | None
    routes: Sequence[Planned] = ()
    warnings: Sequence[str] = ()


class RouteSource(Protocol):
    """Gives the routes that could not be planned before the daemon started."""

    def routes_for_server(self, server: ServerFacts, ledger: Ledger) -> PlanUpdate:
        """Called for each server that starts. Raises InputError if it does not suit the plan."""

    def more_routes(self, ledger: Ledger, suspended_towns: Collection[str]) -> Sequence[Planned]:
        """Towards a target of frames. Called when the queue is empty."""
