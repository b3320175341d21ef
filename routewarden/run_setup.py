"""What follows from a run's settings: which server, which towns, and what the children are told."""

import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec

from collector.external import checkout
from collector.preflight import agent_check
from collector.settings import DriveSettings
from collector.worker_settings import WorkerSettings
from daemon.deployment import host
from daemon.deployment.host import Check
from daemon.inputs import DaemonSetup
from daemon.processes import launchers
from daemon.processes.launchers import Launcher
from routestore import identity
from routestore.errors import InputError
from routestore.evaluation import TRACE_HZ
from routestore.layout import STANDIN_RUN, Layout
from routestore.routes import Route
from routewarden import trainers
from routewarden.config import Config
from routewarden.evaluation import checks as evaluation_checks
from routewarden.fingerprint import fingerprint, rig_of
from scoring.inline_settings import InlineSettings
from simulator import towns

STANDIN_ROUTES = 100  # more drawings than this are unlikely to be what someone wanted


def _names_no_server(config: Config) -> bool:
    server = config.server
    return not (server.carla_root or server.image or server.command or server.standin)


def with_default_server(config: Config, layout: Layout | None) -> Config:
    """`$CARLA_ROOT` is the server if none is named, unless the dataset began on the stand-in."""
    root, stored = os.environ.get("CARLA_ROOT"), identity.load(layout) if layout else None
    if not root or not _names_no_server(config) or config.server.maps or (stored and stored.run == STANDIN_RUN):
        return config
    server = msgspec.structs.replace(config.server, carla_root=os.path.abspath(root))
    return msgspec.structs.replace(config, server=server)


def _standin_command(config: Config) -> list[str]:
    argv = [sys.executable, "-m", "simulator"]
    if config.server.maps:
        argv.append(f"--maps={config.server.maps}")
    defaults = msgspec.structs.asdict(type(config.standin)())
    for key, value in msgspec.structs.asdict(config.standin).items():
        if value != defaults[key]:
            argv.append(f"--set={key}={msgspec.json.encode(value).decode()}")
    return argv


class RunSetup:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.launcher = Launcher(config, _standin_command(config))
        self.standin = self.launcher.kind == "standin"
        if config.collector.command and config.collector.checkout:
            raise InputError('collector.command and collector.checkout each name a collector. Set one to "".')
        evaluation_checks.check_settings(config)
        agent_check.check(config.collector)
        self.rig = rig_of(config)
        self._fingerprint = fingerprint(config, rig=self.rig)

    def maps(self) -> dict[str, Path]:
        """The towns whose OpenDRIVE files are at hand."""
        server = self.config.server
        if not self.standin:
            return launchers.install_towns(Path(server.carla_root)) if server.carla_root else {}
        own = towns.files_in(Path(server.maps)) if server.maps else {}
        if server.maps and not own:
            raise InputError(f"server.maps: {server.maps} holds no .xodr or .xodr.gz file. Name a folder of maps.")
        if odd := next((path for town, path in own.items() if not town.isprintable()), None):
            raise InputError(f"{odd}: the name is not UTF-8, or holds a control character. Rename the file.")
        return towns.town_files(Path(server.maps) if server.maps else None, self.config.standin.profile)

    def default_towns(self) -> list[str]:
        """Where to generate routes, as far as that is known with no server."""
        own = [town for town in self.maps() if town != towns.BUILT_IN and not town.startswith(".")]
        return own or list(self.maps())

    def check_size(self, routes: int) -> None:
        if routes > STANDIN_ROUTES and _names_no_server(self.config):
            raise InputError(
                f"No server is named, so these {routes:,} routes would be driven on the stand-in, whose pictures are "
                "drawings. Name a real one with --set server.carla_root=PATH, or confirm: --set server.standin=true."
            )

    def checks(self) -> Iterator[Check]:
        config, collector = self.config, self.config.collector
        yield from host.checks(config, self.launcher)
        if not collector.is_external and not config.eval.enabled:
            yield Check("rig", trainers.note(self.rig, collector.vehicle))
        if collector.command:
            yield host.program("collector.command", collector.command, config.workdir)
        if collector.checkout:
            checkout.check(Path(collector.checkout))
            yield Check("collector", f"PDM-Lite from {collector.checkout}")
        if collector.python and not shutil.which(collector.python):
            yield Check("collector", f"collector.python: {collector.python} cannot be run. Check the path.", "setup")

    def daemon_setup(
        self, first_contact_routes: tuple[Route, ...] | None = None, agent_output: str = ""
    ) -> DaemonSetup:
        config = self.config
        carla_root = config.server.carla_root or os.environ.get("CARLA_ROOT", "")
        collector = WorkerSettings(
            drive=DriveSettings(
                collector=config.collector,
                traffic=config.traffic,
                hazards=config.hazards,
                rig=self.rig,
                agent_start_s=config.watchdog.load_s,
                agent_step_s=config.eval.agent_timeout_s if config.eval.enabled else config.watchdog.stall_s,
                evaluation=config.eval.enabled,
                workdir=config.workdir,
                carla_root=carla_root,
            ),
            fingerprint=self._fingerprint,
            workdir=config.workdir,
            carla_root=carla_root,
            evaluation=config.eval,
            agent_output=agent_output,
            first_contact_routes=first_contact_routes,
        )
        rig = None if config.collector.is_external else self.rig
        scorer = InlineSettings(config.scoring, self._fingerprint, rig, has_student=config.collector.has_student)
        frame_s = 1 / TRACE_HZ if config.eval.evaluator else self.rig.frame_s
        return DaemonSetup(config, self.launcher, collector, scorer, frame_s, bool(config.collector.agent))
