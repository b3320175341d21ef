"""The collector process: takes routes from the daemon, one at a time, for as long as its server lives."""

import math
import time
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from collector.navigation.planner import UnplannableError
from collector.preflight import code_digest
from collector.worker_settings import WorkerSettings
from collector.world import client_cache, connection, server_probe
from routestore import identity, town_maps
from routestore.messages import (
    Connect,
    DaemonConnection,
    DriveJob,
    Driven,
    DrivePhase,
    DriveProgress,
    Failed,
    Ready,
    Warned,
)
from routestore.plan import town_on_server
from routestore.processes import descendants
from routestore.records import RouteRecord, ServerFacts
from routestore.routes import Route

if TYPE_CHECKING:
    from collector.drive import Driver
    from collector.external.driver import ExternalDriver
    from collector.external.evaluator.driver import EvaluatorDriver

REPORT_EVERY_S = 0.25


class ExternalError(Exception):
    """The user's collector ended without a route."""


class _ProgressSender:
    """Passes on every change of phase, and a sample of the ticks."""

    def __init__(self, daemon: DaemonConnection[WorkerSettings]) -> None:
        self._daemon, self._phase, self._sent_at = daemon, "", -math.inf

    def __call__(self, phase: DrivePhase, frames: int) -> None:
        now = time.monotonic()
        if phase != self._phase or now - self._sent_at >= REPORT_EVERY_S:
            self._phase, self._sent_at = phase, now
            self._daemon.send(DriveProgress(phase, frames))


def _connect(
    connect: Connect, daemon: DaemonConnection[WorkerSettings]
) -> tuple["Driver | ExternalDriver | EvaluatorDriver", ServerFacts]:
    """Our own driver or an external one. Each imports only what it uses, since every restart waits for this."""
    worker, settings = daemon.settings, daemon.settings.drive
    allowed = settings.collector.allow_version_mismatch
    if settings.collector.is_external:
        from collector.external.driver import ExternalDriver

        external = ExternalDriver(connect, settings.collector, worker.workdir, worker.carla_root)
        return external, connection.checked_facts(external.ask_server(), allowed)
    if worker.evaluation.evaluator:
        from collector.external.evaluator.driver import EvaluatorDriver

        evaluator = EvaluatorDriver(connect, settings, worker.evaluation, worker.agent_output)
        return evaluator, connection.checked_facts(evaluator.ask_server(), allowed)
    from collector.drive import Driver
    from collector.world import versions

    client_cache.clear()
    client = server_probe.connect(connect.port, str(client_cache.folder()))
    facts = connection.checked_facts(server_probe.ask(client, allowed), allowed)
    versions.check_server(client.get_world(), settings.collector.vehicle)
    record = Path(connect.first_contact)
    driver = Driver(
        client,
        connect.tm_port,
        settings,
        first_contact=record,
        warn=lambda text: daemon.send(Warned("first_contact", text)),
    )
    if worker.first_contact_routes is not None:
        routes = (_on_server(route, facts) for route in worker.first_contact_routes)
        driver.check_server([route for route in routes if route.town in facts.towns])
    return driver, facts


def _on_server(route: Route, facts: ServerFacts) -> Route:
    return msgspec.structs.replace(route, town=town_on_server(route.town, facts.towns) or route.town)


def serve(daemon: DaemonConnection[WorkerSettings]) -> None:
    settings, messages = daemon.settings.drive, iter(daemon)
    connect = next(messages)
    assert isinstance(connect, Connect)
    fingerprint, workdir = daemon.settings.fingerprint, daemon.settings.workdir
    code_digest.require(fingerprint.get(identity.CODE), settings.collector, workdir, settings.hazards.types)
    is_external = settings.collector.is_external or bool(daemon.settings.evaluation.evaluator)
    driver, facts = _connect(connect, daemon)
    helpers = descendants.children()  # those that an expert's import started, such as a model server, are kept
    daemon.send(Ready(facts))
    for job in messages:
        assert isinstance(job, DriveJob)
        if settings.collector.is_external:  # it is read anew for each route, and an expert only once
            code_digest.require(fingerprint.get(identity.CODE), settings.collector, workdir)
        if settings.collector.agent:  # its `setup` reads the checkpoint anew for each route
            code_digest.require_agent(fingerprint[identity.AGENT], settings.collector, workdir)
        out = Path(job.out)
        out.mkdir(parents=True)
        try:
            drive = driver.drive(_on_server(job.route, facts), job.seed, out, _ProgressSender(daemon))
        except UnplannableError as error:
            daemon.send(Failed("unplannable", str(error)))
            continue
        except RuntimeError as error:
            if is_external:
                raise ExternalError(str(error)) from error
            raise
        agent = getattr(driver, "agent_pid", None)
        descendants.end_all(spare=[*helpers, *(child for child in descendants.children() if child.pid == agent)])
        if job.maps and driver.town:
            town_maps.keep(Path(job.maps), job.route.town, driver.town.map.to_opendrive)
        record = RouteRecord(
            name=job.name,
            route=msgspec.structs.replace(job.route, source=Path(job.route.source).name),
            attempt=job.attempt,
            seed=job.seed,
            collector="external" if is_external else "routewarden",
            server=facts,
            settings=daemon.settings.for_record(),
            drive=drive,
            rig=driver.last_rig,
            fingerprint=fingerprint | identity.of_server(facts.version),
        )
        if drive.takeovers is not None and not drive.agent_failure:
            from collector.takeovers import cutting

            record = cutting.cut(out, record)
        record.write(out)
        daemon.send(Driven(drive.frames))
