"""Imports the evaluator once, and then runs it in a new fork for each job on standard input."""

from __future__ import annotations

import faulthandler
import importlib
import importlib.util
import json
import os
import signal
import sys
import traceback
from contextlib import suppress
from types import ModuleType
from typing import Any, NoReturn

from . import containment
from .events import Events


def _import_evaluator(script: str) -> ModuleType:
    # The client of 0.9.15 does not know CARLA_CACHE_DIR. It takes its cache from HOME, when it is imported.
    home = os.path.expanduser("~")
    os.environ["HOME"] = os.environ["CARLA_CACHE_DIR"]
    importlib.import_module("carla")
    os.environ["HOME"] = home
    sys.path.insert(0, os.path.dirname(script))
    spec = importlib.util.spec_from_file_location("leaderboard_evaluator", script)
    assert spec
    assert spec.loader
    evaluator = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(evaluator)
    return evaluator


def _evaluate(evaluator: ModuleType, job: dict[str, Any], events: Events) -> None:
    from .watching import DriveWatcher

    watcher = DriveWatcher(job, events)
    agent = job["agent"]
    try:
        sys.path.insert(0, os.path.dirname(agent))
        module = watcher.in_agent(importlib.import_module, "import")(os.path.basename(agent).split(".")[0])
        agent_class = getattr(module, module.get_entry_point())
    except Exception:
        events.send("unusable", traceback=traceback.format_exc())
        return
    watcher.attach(evaluator, agent_class)
    containment.keep_ports(evaluator, job["tm_port"])
    containment.find_weather_table(evaluator)
    with suppress(SystemExit):
        evaluator.main()
    watcher.release_traffic_manager()


def _run_fork(evaluator: ModuleType, job: dict[str, Any]) -> NoReturn:
    try:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        log = os.open(job["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        os.dup2(log, 1)
        os.dup2(log, 2)
        stacks = os.open(job["stacks"], os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        faulthandler.enable(stacks)
        faulthandler.register(signal.SIGUSR1, stacks)
        os.environ.update(job["env"])
        sys.argv = [str(evaluator.__file__), *job["arguments"]]
        events = Events(job["events"])
        events.send("forked", pid=os.getpid())
        _evaluate(evaluator, job, events)
    except BaseException:
        traceback.print_exc()
    finally:
        # The client can abort in an orderly exit, and Bench2Drive has asked to kill a process group in it.
        os._exit(0)


def main(script: str, ready_descriptor: str, *last_paths: str) -> None:
    sys.path += last_paths
    containment.block_commands()
    with os.fdopen(int(ready_descriptor), "w") as ready:
        try:
            evaluator = _import_evaluator(script)
            importlib.import_module(".watching", __package__)
        except Exception:
            ready.write(traceback.format_exc())
            return
        ready.write("ready")
    for line in sys.stdin:
        job = json.loads(line)
        pid = os.fork()
        if not pid:
            _run_fork(evaluator, job)
        status = os.waitpid(pid, 0)[1]
        code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        events = Events(job["events"])
        events.send("exited", code=code)
        events.close()
