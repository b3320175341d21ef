"""Has the user's evaluator drive and score one route after another."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

import collector
from collector.external.evaluator import attempt, checkout, host
from collector.external.evaluator.attempt import EvaluatorAttempt
from collector.external.output import left_out_in
from collector.external.questions import ServerQuestions
from collector.navigation.planner import UnplannableError
from collector.settings import DriveSettings, EvalSettings
from collector.world import client_cache
from routestore import evaluation, route_xml
from routestore.errors import InputError
from routestore.messages import Connect, DrivePhase
from routestore.records import Drive
from routestore.routes import Route

EXPERT_AGENT = Path(collector.__file__).with_name("agents") / "leaderboard_agent.py"
_TIMEOUT_S = 86_400  # the evaluator's own; the daemon's deadlines and the agent's come first
# It loads the folder `host` as a package, without putting any folder of ours on the import path.
_START_HOST = """
import importlib, sys, types
del sys.path[0]
package = sys.modules["routewarden_host"] = types.ModuleType("routewarden_host")
package.__path__ = [sys.argv[1]]
importlib.import_module("routewarden_host.serve").main(*sys.argv[2:])
"""


class EvaluatorDriver:
    last_rig = town = None  # the evaluator mounts the sensors, and loads the town

    def __init__(self, ports: Connect, drive: DriveSettings, settings: EvalSettings, agent_output: str) -> None:
        self._ports, self._drive, self._settings = ports, drive, settings
        self._checkout = checkout.locate(settings)
        self._python = drive.collector.python or sys.executable
        self._questions = ServerQuestions(ports.port, self._python, drive.collector.allow_version_mismatch)
        self._track = settings.track or ("SENSORS" if drive.collector.agent else "MAP")
        self._host = self._start_host(agent_output)

    def ask_server(self) -> dict[str, Any]:
        return self._questions.facts()

    def _environment(self, agent_output: str) -> dict[str, str]:
        found, carla_root = self._checkout, self._drive.carla_root
        agents = carla_root and f"{carla_root}/PythonAPI/carla"  # CARLA's `agents` package is not in its wheel
        paths = (*found.import_paths, *self._settings.paths, agents, os.environ.get("PYTHONPATH"))
        env = os.environ | {
            "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
            "LEADERBOARD_ROOT": str(found.leaderboard),
            "SCENARIO_RUNNER_ROOT": str(found.scenario_runner),
            "CHALLENGE_TRACK_CODENAME": self._track,
            "CARLA_CACHE_DIR": str(client_cache.folder() / "evaluator"),
            "DATAGEN": "0",  # with 1, carla_garage's evaluator and agents collect data
        }
        if found.dialect == checkout.BENCH2DRIVE:
            return {"CARLA_ROOT": carla_root, "IS_BENCH2DRIVE": "True", "SAVE_PATH": agent_output} | env
        return env

    def _start_host(self, agent_output: str) -> subprocess.Popen[bytes]:
        client_cache.clear()
        ours = [] if self._drive.collector.agent else [str(Path(collector.__file__).parents[1])]
        reading, writing = os.pipe()
        process = subprocess.Popen(
            [self._python, "-c", _START_HOST, host.__path__[0], str(self._checkout.script), str(writing), *ours],
            stdin=subprocess.PIPE,
            cwd=self._drive.workdir or None,
            env=self._environment(agent_output),
            pass_fds=[writing],
            start_new_session=True,
        )
        os.close(writing)
        with os.fdopen(reading) as ready:
            answer = ready.read()
        if not answer:
            raise RuntimeError(f"the evaluator's import ended its process, with status {process.wait()}")
        if answer != "ready":
            raise InputError(
                f"{self._python} cannot import {self._checkout.script}. Name the interpreter of its environment with "
                f"--python, and add any folder that it lacks, such as CARLA's PythonAPI/carla, to eval.paths.\n"
                f"{answer.rstrip()}"
            )
        return process

    def _job(self, route_file: Path, seed: int, out: Path) -> dict[str, Any]:
        agent = self._drive.collector.agent or str(EXPERT_AGENT)
        options = {
            "host": "127.0.0.1",
            "port": self._ports.port,
            "traffic-manager-port": self._ports.tm_port,
            "traffic-manager-seed": seed,
            "routes": route_file,
            "agent": agent,
            "agent-config": self._drive.collector.agent_config,
            "checkpoint": out / "checkpoint.json",
            "debug-checkpoint": out / "live_results.txt",
            "track": self._track,
            "timeout": _TIMEOUT_S,
        }
        return {
            "arguments": [f"--{name}={value}" for name, value in options.items()],
            "env": {"ROUTES": str(route_file)},
            "agent": agent,
            "tm_port": self._ports.tm_port,
            "ticks_per_frame": attempt.TICKS_PER_FRAME,
            "events": str(out / attempt.EVENTS_FILE),
            "log": str(out / attempt.LOG_FILE),
            "stacks": str(out / attempt.STACKS_FILE),
            "trace": str(out / evaluation.TRACE_FILE),
            "pictures": str(out / evaluation.PICTURES_FOLDER),
        }

    def drive(self, route: Route, seed: int, out: Path, progress: Callable[[DrivePhase, int], None]) -> Drive:
        """Raises RuntimeError if the drive has no score that the agent has earned."""
        progress("loading", 0)
        if self._checkout.dialect == checkout.BENCH2DRIVE and not route.scenarios:
            raise UnplannableError("Bench2Drive's evaluator takes only routes that have a scenario")
        given, route_file = self._questions.with_points(route), out / f"{out.stem}.xml"
        route_xml.write(given, route_file, evaluation.id_in_file(route))
        for name in (attempt.EVENTS_FILE, attempt.LOG_FILE):
            (out / name).touch()
        assert self._host.stdin
        self._host.stdin.write(json.dumps(self._job(route_file, seed, out)).encode() + b"\n")
        self._host.stdin.flush()
        limits_s = self._drive.agent_start_s, self._drive.agent_step_s
        running = EvaluatorAttempt(out, limits_s, self.ask_server, progress)
        result, failure = running.follow(lambda: self._host.poll() is None)
        (out / attempt.EVENTS_FILE).unlink()
        if result:
            (out / evaluation.EVALUATOR_FILE).write_bytes(msgspec.json.encode(result))
        with (out / attempt.LOG_FILE).open("rb") as log:
            scenarios = left_out_in(log, route, "the evaluator could not set it up")
        key_points = () if route.points else given.points
        return Drive(frames=running.frames, scenarios=scenarios, key_points=key_points, agent_failure=failure)
