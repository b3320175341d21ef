"""Asks a server from short-lived processes with another interpreter's `carla`, so no client of ours stays connected."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import carla
import msgspec

from collector.navigation.planner import Planner
from collector.world import client_cache, server_probe
from routestore.errors import InputError
from routestore.routes import Route


class ServerQuestions:
    """Each method waits for as long as the server does not answer."""

    def __init__(self, port: int, python: str, allow_version_mismatch: bool) -> None:
        self._port, self._python, self._allow_version_mismatch = port, python, allow_version_mismatch
        self._planner: tuple[str, Planner] | None = None

    def _ask(self, question: str) -> str:
        with tempfile.NamedTemporaryFile("r", encoding="utf-8") as answer:
            source = Path(server_probe.__file__).read_text()
            asked = subprocess.run(
                [self._python, "-c", source, str(self._port), str(client_cache.folder()), question, answer.name],
                stderr=subprocess.PIPE,
                check=False,
            )
            if b"No module named 'carla'" in asked.stderr:
                raise InputError(f"collector.python: {self._python} cannot import carla. Install the wheel there.")
            if asked.returncode:
                raise RuntimeError(f"asking the server failed: {asked.stderr[-400:].decode(errors='replace')}")
            return answer.read()

    def facts(self) -> dict[str, Any]:
        return dict(json.loads(self._ask("facts-despite-mismatch" if self._allow_version_mismatch else "facts")))

    def with_points(self, route: Route) -> Route:
        """A generated route gets key points, for which its town is loaded."""
        if route.points:
            return route
        if self._planner is None or self._planner[0] != route.town:
            self._planner = route.town, Planner(carla.Map(route.town, self._ask(route.town)))
        return msgspec.structs.replace(route, points=tuple(self._planner[1].key_points(route)))
