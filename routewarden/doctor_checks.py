"""`doctor`: every check that `run` makes, all shown, and one real start of the server."""

import math
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import msgspec

from daemon import lock
from daemon.clock import LoopClock
from daemon.deployment.host import Check
from daemon.inputs import PlanOutline, PlanUpdate
from daemon.loop import Daemon
from daemon.policy.ledger import Ledger
from daemon.settings import DiskSettings
from daemon.slots.watchdog import deadline_s
from routestore import first_contact, identity, ownership
from routestore.errors import HostNotReadyError, InputError
from routestore.generate import generate
from routestore.layout import Layout, check_loadable
from routestore.plan import LARGE_MAPS, Planned
from routestore.records import ServerFacts
from routestore.routes import Route
from routewarden.config import Config, Request, user_files
from routewarden.forecast import forecast
from routewarden.planning.checks import check_with_server
from routewarden.run_setup import RunSetup
from routewarden.running import prepare


class _ServerQuery:
    """A `RouteSource` with no routes, so that the daemon ends as soon as a server has answered."""

    def __init__(self) -> None:
        self.server: ServerFacts | None = None

    def routes_for_server(self, server: ServerFacts, ledger: Ledger) -> PlanUpdate:
        self.server = server
        return PlanUpdate(run=None)

    def more_routes(self, ledger: Ledger, suspended_towns: Collection[str]) -> list[Planned]:
        return []


def _scene_routes(routes: Sequence[Planned], towns: Sequence[str], length_m: float) -> list[Route]:
    """Where to stage the first-contact check. A large map asks the most of a server, far from its origin above all."""
    large = [planned.route for planned in routes if planned.town in LARGE_MAPS]
    large.sort(key=lambda route: -math.hypot(*route.points[0][:2]) if route.points else 0)
    generated = [generate(0, 0, towns, length_m, 0)[0]] if towns else []
    return [*large[:1], *(planned.route for planned in routes[:1]), *generated]


def _first_contact(config: Config, scratch: Layout) -> Iterator[Check]:
    if config.collector.is_external or not config.collector.first_contact:
        return
    results = [result for contact in first_contact.load(scratch.first_contact) for result in contact.results]
    if not results:
        yield Check("scene", "The first-contact check was not made: no route could be planned for it.", "warning")
    for result in results:
        yield Check(result.name, result.message, "setup" if result.outcome == "failed" else result.outcome)


def _ask_server(setup: RunSetup, scratch: Layout, scene_routes: list[Route]) -> tuple[ServerFacts, str]:
    """What the server says of itself, and its launch line."""
    limits = setup.config.watchdog
    start_s = limits.start_s + limits.load_s + deadline_s("preparing", limits)  # the scene is staged meanwhile
    config = msgspec.structs.replace(
        setup.config,
        slots=1,
        on_event="",
        disk=DiskSettings(min_free_mib=0, min_free_inodes=0),
        watchdog=msgspec.structs.replace(limits, start_s=start_s),
    )
    query, outline = _ServerQuery(), PlanOutline(needs_server=True)
    with lock.exclusive(scratch):
        daemon_setup = RunSetup(config).daemon_setup(first_contact_routes=tuple(scene_routes))
        daemon = Daemon(daemon_setup, outline, Ledger(scratch, [], 1), query, lambda _: None, LoopClock())
        daemon.run()
    if query.server is None:
        raise KeyboardInterrupt
    return query.server, daemon.slots[0].processes.launch_line


def diagnose(root: Path | None, request: Request) -> Iterator[Check]:
    scratch, stage = Layout(Path(tempfile.mkdtemp(prefix="routewarden-doctor-"))), "plan"
    layout = scratch
    try:
        if root:
            layout = ownership.locate(root)
            check_loadable(root)
            ownership.check(layout.root, *user_files(layout, request))
            ownership.check_publishing(layout.root)
        prepared = prepare(layout, request, scratch.root)
        setup, draft, stage = prepared.setup, prepared.draft, "server"
        yield from (Check("plan", warning, "warning") for warning in prepared.warnings)
        if draft.held_out_note:
            yield Check("plan", draft.held_out_note)
        checks = list(setup.checks())
        yield from checks
        ledger = Ledger(layout, draft.state.plan.routes, setup.config.watchdog.attempts)
        more = max(draft.to_generate, draft.routes_short(ledger))
        routes = ledger.pending() + draft.wanted_from_files
        if routes or more:
            yield forecast(layout.root if root else Path.cwd(), setup.config, routes, more, setup.standin)
        if all(check.result in ("ok", "warning") for check in checks):
            scene_routes = _scene_routes(routes, draft.towns, setup.config.plan.length_m)
            server, launch_line = _ask_server(setup, scratch, scene_routes)
            yield Check("launch", launch_line)
            yield Check("versions", f"client {server.client_version}, server {server.version}")
            if server.standin:
                text = "This is the stand-in, whose pictures are drawings. Set server.carla_root for a real one."
                yield Check("server", text, "warning")
            stage = "towns"
            _, warnings = check_with_server(draft, server.towns, ledger.pending())
            yield from (Check("plan", warning, "warning") for warning in warnings)
            identity.check_server(layout, server.standin)
            yield Check("towns", ", ".join(server.towns))
            yield from _first_contact(setup.config, scratch)
    except (InputError, HostNotReadyError) as error:
        for line in str(error).split("\n"):
            yield Check(stage, line, "setup" if isinstance(error, InputError) else "host")
        if str(scratch.root) in str(error):
            return  # the message points to the server's last output there
    shutil.rmtree(scratch.root)
