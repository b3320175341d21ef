"""One drive: a fresh stand-in and a fresh evaluator, both forks of this process, watched for hangs and tried again."""

import argparse
import contextlib
import ctypes
import faulthandler
import gc
import multiprocessing
import os
import re
import resource
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.process import BaseProcess
from pathlib import Path
from types import SimpleNamespace

import msgspec
import psutil

import simulator.calls  # noqa: F401  the stand-in imports this late, which each fork would pay for
from benchmarks.leaderboard_evaluator import Evaluator
from benchmarks.leaderboard_results import Result, load
from benchmarks.leaderboard_routes import Route
from benchmarks.leaderboard_towns import Towns, write_whole
from benchmarks.leaderboard_trace import Trace
from benchmarks.yield_rate import dynamics
from simulator import cli, traffic_map
from simulator.habits import LARGE_MAPS
from simulator.settings import StandinSettings
from simulator.town import cached_town
from simulator.towns import BUILT_IN, read_opendrive, town_files
from tests.support.standin import free_ports, wait_until_listening

FORK = multiprocessing.get_context("fork")
ATTEMPTS = 4
POLL_S = 0.25
MAX_IDLE_S, MAX_BUSY_S = 5.0, 120.0
_PR_SET_PDEATHSIG = 1
_NOTE = re.compile(r"(?:Skipping|Ignoring) scenario .*|^[\w.]*(?:Error|Exception): .*", re.MULTILINE)


@contextlib.contextmanager
def forked(work: Callable[[], object], log: Path | None = None) -> Iterator[BaseProcess]:
    """A process that ends with this block, or with this process. It skips the clean-up that a client can abort in."""

    def run() -> None:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if log:
            file = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            os.dup2(file, 1)
            os.dup2(file, 2)
        faulthandler.register(signal.SIGUSR1, 2)
        code = 0
        try:
            work()
        except Exception:
            traceback.print_exc()
            code = 1
        sys.stdout.flush()
        os._exit(code)

    gc.freeze()  # or the fork's garbage collector would visit, and so copy, all that it has inherited
    process = FORK.Process(target=run)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def share_out(count: int, jobs: int, prepare: Callable[[], Callable[[int], None]]) -> None:
    """Each of `jobs` forks calls `prepare`, and then its result with the next number below `count` that is left."""
    taken = FORK.Value(ctypes.c_long)

    def work() -> None:
        task = prepare()
        while True:
            with taken.get_lock():
                index, taken.value = taken.value, taken.value + 1
            if index >= count:
                return
            task(index)

    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(forked(work)) for _ in range(min(jobs, count))]
        for worker in workers:
            worker.join()
    if any(worker.exitcode for worker in workers):
        raise SystemExit("The drives ended with the error above.")


@contextlib.contextmanager
def forked_standin(maps: Path, settings: dict[str, float], log: Path) -> Iterator[tuple[BaseProcess, int]]:
    """Yields the process and its port, once it listens."""
    with free_ports() as port:
        flags = [f"--port={port}", f"--maps={maps}", *(f"--set={key}={value}" for key, value in settings.items())]
        with forked(lambda: cli.main(flags), log) as server:
            wait_until_listening(SimpleNamespace(poll=lambda: server.exitcode), port)
            yield server, port


def wait_unless_hung(client: BaseProcess, server: BaseProcess, heartbeat: ctypes.c_long) -> bool:
    """Whether the client ended by itself. Time in which it waits for a core does not count against it."""
    both = [psutil.Process(client.pid), psutil.Process(server.pid)]
    beat, idle_s, cpu_at_beat_s = -1, 0.0, 0.0
    while True:
        cpu_s = sum(sum(each.cpu_times()[:2]) for each in both)
        if heartbeat.value != beat:
            beat, idle_s, cpu_at_beat_s = heartbeat.value, 0.0, cpu_s
        elif all(each.status() != psutil.STATUS_RUNNING for each in both):
            idle_s += POLL_S
        client.join(POLL_S)
        if not client.is_alive():
            return True
        if idle_s > MAX_IDLE_S or cpu_s - cpu_at_beat_s > MAX_BUSY_S or not server.is_alive():
            both[0].send_signal(signal.SIGUSR1)  # the log then shows where it hung
            client.join(POLL_S)
            return False


def children_cpu_s() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def build_towns(name: str, folder: Path) -> None:
    """Once for all forks of the stand-in: the town that it boots into, and the route's unless that is a cut."""
    files = town_files(folder)
    for each in {BUILT_IN, name}.difference(LARGE_MAPS):
        town = cached_town(each, read_opendrive(files[each]), StandinSettings())
        traffic_map.content(town)
        if each == name:
            town.scenery.objects  # noqa: B018


def _attempt(evaluator: Evaluator, route: Route, town: Path, options: argparse.Namespace, stored: Path) -> Result:
    log, heartbeat = stored.with_suffix(".log"), FORK.RawValue(ctypes.c_long)
    settings = dynamics(f"{options.seed}/{route.name}") if options.dynamics_off else {}
    log.write_text(f"Settings of the stand-in: {settings}\n")
    stored.with_suffix(".jsonl").unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        outcome = Path(folder) / "outcome.json"

        def evaluate() -> None:
            os.chdir(folder)
            with stored.with_suffix(".jsonl").open("wb") if options.trace else contextlib.nullcontext() as file:
                result = evaluator.run(route, town, port, options, heartbeat, file and Trace(file))
            write_whole(outcome, msgspec.json.encode(result))

        cpu_before_s = children_cpu_s()
        with forked_standin(town, settings, log) as (server, port), forked(evaluate, log) as client:
            ended = wait_unless_hung(client, server, heartbeat)
        status = f"the evaluator {'died' if ended else 'hung'} after {heartbeat.value} steps"
        result = load(outcome) or Result(route=route.name, type=route.type, scenario="no result", status=status)
    text = re.sub(r"^=== \[Agent\].*\n|\x1b\[\d+m", "", log.read_text(errors="replace"), flags=re.MULTILINE)
    log.write_text(text)
    result.notes, result.drive_cpu_s = _NOTE.findall(text), children_cpu_s() - cpu_before_s
    return result


def drive(evaluator: Evaluator, route: Route, options: argparse.Namespace, stored: Path) -> Result:
    """Stores the result, with the log and the trace beside it. Only a drive without a result is tried again."""
    town = Towns(options.maps, options.cache).folder_for(route)
    build_towns(route.town, town)
    stored.parent.mkdir(parents=True, exist_ok=True)
    for attempt in range(1, ATTEMPTS + 1):
        result = _attempt(evaluator, route, town, options, stored)
        result.attempts = attempt
        if result.scenario != "no result":
            break
        stored.with_suffix(".log").replace(stored.with_suffix(f".attempt{attempt}.log"))
        print(f"{route.name}: attempt {attempt} has no result: {result.status}", *result.notes[-1:], flush=True)
    write_whole(stored, msgspec.json.format(msgspec.json.encode(result)))
    return result
