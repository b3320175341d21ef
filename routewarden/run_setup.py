"""Fits a run out from its settings: which server, which towns, and what the children are told."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from collector.external import checkout
from daemon.deployment import host
from daemon.deployment.host import Check
from daemon.loop import DaemonSetup
from daemon.processes import launchers
from daemon.processes.launchers import Launcher
from routestore import identity
from routestore.errors import InputError
from routestore.layout import STANDIN_RUN, Layout
from routestore.routes import Route
from routewarden.config import Config
from routewarden.fingerprint import fingerprint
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


class RunSetup:
    def __init__(self, config: Config) -> None:
        self.config = config
        server = config.server
        options = msgspec.structs.asdict(config.standin)
        standin = [sys.executable, "-m", "simulator", *([f"--maps={server.maps}"] if server.maps else [])]
        defaults = msgspec.structs.asdict(type(config.standin)())
        standin += [f"--set={k}={msgspec.json.encode(v).decode()}" for k, v in options.items() if v != defaults[k]]
        self.launcher = Launcher(config, standin)
        self.standin = self.launcher.kind == "standin"
        if config.collector.command and config.collector.checkout:
            raise InputError('collector.command and collector.checkout each name a collector. Set one to "".')
        self._fingerprint = fingerprint(config)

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

    def sure_towns(self) -> list[str] | None:
        """None where only the server can list its towns."""
        return list(self.maps()) if self.standin else None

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
        if collector.command:
            yield host.program("collector.command", collector.command, config.workdir)
        if collector.checkout:
            checkout.check(Path(collector.checkout))
            yield Check("collector", f"PDM-Lite from {collector.checkout}")
        if collector.python and not shutil.which(collector.python):
            yield Check("collector", f"collector.python: {collector.python} cannot be run. Check the path.", "setup")

    def daemon_setup(self, *notes: str, check_on: Sequence[Route] | None = None) -> DaemonSetup:
        """With `check_on`, the collector opens with the first-contact check, on one of those routes."""
        config = self.config
        tables = {"collector": config.collector, "traffic": config.traffic, "hazards": config.hazards}
        # Datasets are shared, so a route's record holds no command line and no path of this host.
        collector = msgspec.structs.replace(
            config.collector, command="", checkout="", python="", expert=Path(config.collector.expert).name
        )
        greeting = {
            "tables": tables,
            "recorded": tables | {"collector": collector},
            "fingerprint": self._fingerprint,
            "check_on": check_on,
            "workdir": config.workdir,
            "carla_root": config.server.carla_root or os.environ.get("CARLA_ROOT", ""),
        }
        for_scorer = msgspec.structs.asdict(config.scoring) | {"fingerprint": self._fingerprint}
        return DaemonSetup(config, self.launcher, msgspec.json.encode(greeting), msgspec.json.encode(for_scorer), notes)
