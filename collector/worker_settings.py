"""What the daemon tells a collector process when it starts. Light to import: the daemon's process builds it."""

from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from collector.settings import DriveSettings, EvalSettings
from routestore.routes import Route


class WorkerSettings(Struct, frozen=True, kw_only=True):
    drive: DriveSettings
    fingerprint: dict[str, str]
    workdir: str
    carla_root: str
    evaluation: EvalSettings = EvalSettings()
    agent_output: str = ""  # the folder for an agent's own files, under an evaluator
    first_contact_routes: tuple[Route, ...] | None = None  # if given, it starts with that check, on one of them

    def for_record(self) -> dict[str, Any]:
        """The tables for route.json. Datasets are shared, so they hold no command line and no path of this host."""
        collector = self.drive.collector
        public = msgspec.structs.replace(
            collector,
            command="",
            checkout="",
            python="",
            agent=Path(collector.agent).name,
            agent_config="",
            expert=Path(collector.expert).name,
            sensors=Path(collector.sensors).name,
        )
        tables: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(self.drive, collector=public))
        return {name: tables[name] for name in ("collector", "traffic", "hazards")}
