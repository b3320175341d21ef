"""`doctor`: every check that `run` makes, all shown, and one real start of the server."""

import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec

from daemon import lock
from daemon.clock import Clock
from daemon.host import Check
from daemon.ledger import Ledger
from daemon.loop import Daemon
from daemon.settings import DiskSettings
from routestore import identity
from routestore.errors import HostNotReadyError, InputError
from routestore.layout import Layout, check_loadable
from routestore.plan import Planned
from routestore.records import ServerFacts
from routewarden.config import Request
from routewarden.forecast import forecast
from routewarden.outfit import Outfit
from routewarden.planning import Planning
from routewarden.running import examine


class _Questioning:
    """Work that ends when a server has answered."""

    def __init__(self) -> None:
        self.run: str | None = None
        self.needs_server, self.frame_target, self.town_block = True, 0, 1
        self.server: ServerFacts | None = None
        self.warnings: list[str] = []

    def meet(self, server: ServerFacts, ledger: Ledger) -> list[Planned]:
        self.server, self.needs_server = server, False
        return []

    def top_up(self, ledger: Ledger, bad_towns: Collection[str]) -> list[Planned]:
        return []


def _question(outfit: Outfit, scratch: Layout) -> tuple[ServerFacts, str]:
    """What the server says of itself, and its launch line."""
    anywhere = DiskSettings(min_free_mib=0, min_free_inodes=0)
    config, work = msgspec.structs.replace(outfit.config, slots=1, on_event="", disk=anywhere), _Questioning()
    with lock.exclusive(scratch):
        daemon = Daemon(Outfit(config).orders(), Ledger(scratch, [], 1), work, lambda _: None, Clock())
        daemon.run()
    if work.server is None:
        raise KeyboardInterrupt
    return work.server, daemon.slots[0].launch_line


def _warnings(planning: Planning) -> Iterator[Check]:
    yield from (Check("plan", warning, "warning") for warning in planning.warnings)
    planning.warnings.clear()


def diagnose(root: Path | None, request: Request) -> Iterator[Check]:
    scratch, stage = Layout(Path(tempfile.mkdtemp(prefix="routewarden-doctor-"))), "plan"
    layout = Layout(root.resolve()) if root else scratch
    try:
        if root:
            check_loadable(root)
        prepared = examine(layout, request, scratch.root)
        outfit, planning, stage = prepared.outfit, prepared.planning, "server"
        yield from _warnings(planning)
        if planning.held_out:
            yield Check("plan", planning.held_out)
        checks = list(outfit.checks())
        yield from checks
        ledger = Ledger(layout, planning.plan.routes, outfit.config.watchdog.attempts)
        more = max(planning.to_generate, planning.routes_short(ledger))
        routes = ledger.pending() + planning.additions
        if routes or more:
            yield forecast(layout.root if root else Path.cwd(), outfit.config, routes, more, outfit.standin)
        if all(check.result in ("ok", "warning") for check in checks):
            server, launch_line = _question(outfit, scratch)
            yield Check("launch", launch_line)
            yield Check("versions", f"client {server.client_version}, server {server.version}")
            if server.standin:
                text = "This is the stand-in, whose pictures are drawings. Set server.carla_root for a real one."
                yield Check("server", text, "warning")
            stage = "towns"
            planning.check_server(server, ledger)
            yield from _warnings(planning)
            identity.check_server(layout, server.standin)
            yield Check("towns", ", ".join(server.towns))
    except (InputError, HostNotReadyError) as error:
        for line in str(error).split("\n"):
            yield Check(stage, line, "setup" if isinstance(error, InputError) else "host")
        if str(scratch.root) in str(error):
            return  # the message points to the server's last words there
    shutil.rmtree(scratch.root)
