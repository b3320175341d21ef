"""Runs someone else's collector on one route, and reports its progress from the files that it writes."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from collector.external.checkout import lacks_town, pdm_lite
from collector.external.output import CollectorOutput
from collector.external.questions import ServerQuestions
from collector.navigation.planner import UnplannableError
from collector.settings import CollectorSettings
from collector.world import client_cache
from routestore import copying, route_xml
from routestore.errors import InputError
from routestore.evidence import EVIDENCE_FILE
from routestore.frames import folders
from routestore.frames.streams import MEASUREMENTS
from routestore.manifest import MANIFEST_FILE
from routestore.messages import Connect, DrivePhase
from routestore.processes import command, descendants
from routestore.records import RECORD_FILE, RESULTS_FILE, Drive
from routestore.routes import Route

POLL_S = 0.2
WORK_FOLDER = "work"


def _route_folder(out: Path) -> Path | None:
    """The collector writes into `out` itself, or into one folder of its own naming below it."""
    for folder, children, _ in os.walk(out):
        if MEASUREMENTS.name in children:
            return Path(folder)
        if linked := next((name for name in children if folders.is_route(f"{folder}/{name}")), None):
            return Path(folder, linked)  # os.walk does not enter a link
    return None


def _frames(folder: Path | None) -> int:
    return folders.count_frames(folder) if folder else 0


def _make_removable(work: Path) -> None:
    """Some collectors protect their finished folders against writing."""
    for folder, _, _ in os.walk(work):
        with suppress(OSError):
            os.chmod(folder, 0o755)


def _copy_route(folder: Path, out: Path, heartbeat: Callable[[], None]) -> None:
    """A move is not safe: a container or a service that the collector has started may still hold the files."""

    def copy_file(source: str, destination: str) -> None:
        copying.clone(source, destination)
        heartbeat()

    copying.copy_route(folder, out, copy_file, reserved=(RECORD_FILE, MANIFEST_FILE, EVIDENCE_FILE, WORK_FOLDER))


class ExternalDriver:
    last_rig = None  # it mounts its own sensors
    town = None  # and loads its own towns

    def __init__(self, ports: Connect, settings: CollectorSettings, workdir: str, carla_root: str) -> None:
        self._ports, self._settings, self._workdir, self._carla_root = ports, settings, workdir, carla_root
        self._python = settings.python or sys.executable
        self._questions = ServerQuestions(ports.port, self._python, settings.allow_version_mismatch)

    def ask_server(self) -> dict[str, Any]:
        client_cache.clear()
        return self._questions.facts()

    def _start(self, route: Route, seed: int, work: Path) -> subprocess.Popen[bytes]:
        values = {
            "port": self._ports.port,
            "tm_port": self._ports.tm_port,
            "route_file": work / "route.xml",
            "out": work / "out",
            "town": route.town,
            "seed": seed,
        }
        env: dict[str, str] = {}
        if self._settings.command:
            argv = command.split("collector.command", self._settings.command, **values)
            cwd = self._workdir or None
        else:
            argv, env = pdm_lite(Path(self._settings.checkout), self._python, self._carla_root, values, work)
            cwd = self._settings.checkout
        client_cache.clear()
        env["CARLA_CACHE_DIR"] = str(client_cache.folder())
        env["PYTHONUNBUFFERED"] = "1"  # the client often aborts on exit, which would lose what was printed
        try:
            return subprocess.Popen(
                argv,
                cwd=cwd,
                env=os.environ | env,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except (FileNotFoundError, PermissionError) as error:
            raise InputError(f"collector.command cannot be run: {error}. Check the program's path.") from error

    def drive(self, route: Route, seed: int, out: Path, progress: Callable[[DrivePhase, int], None]) -> Drive:
        progress("loading", 0)
        if self._settings.checkout and (reason := lacks_town(Path(self._settings.checkout), route.town)):
            raise UnplannableError(reason)
        work = out / WORK_FOLDER
        (work / "out").mkdir(parents=True)
        given = self._questions.with_points(route)
        route_xml.write(given, work / "route.xml")
        process, frames = self._start(route, seed, work), 0
        assert process.stdout
        output = CollectorOutput(process.stdout, route)
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(POLL_S)
            if (found := _frames(_route_folder(work / "out"))) > frames:
                frames = found
                progress("driving", frames)
        descendants.end_all()
        _make_removable(work)
        scenarios = output.scenarios()
        client_cache.clear()
        folder = _route_folder(work / "out")
        # The exit status alone says little. It can be 0 after a crash, and a signal after a whole route.
        if folder is None or not frames:
            raise RuntimeError(f"the external collector exited with status {process.returncode} and no frames")
        if process.returncode and not (folder / RESULTS_FILE).exists():
            raise RuntimeError(f"the external collector exited with status {process.returncode} in mid-route")
        progress("cleaning", frames)
        _copy_route(folder, out, lambda: progress("cleaning", frames))
        shutil.rmtree(work)
        return Drive(frames=frames, scenarios=scenarios, key_points=() if route.points else given.points)
