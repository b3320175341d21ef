"""Drives routes from files with the collector's own Driver, without pictures, and stores what became of each."""

import argparse
import ctypes
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest import mock

import carla
import msgspec
import psutil
import xxhash
from msgspec import Struct

from benchmarks.leaderboard_drive import FORK, build_towns, forked, forked_standin, wait_unless_hung
from benchmarks.leaderboard_routes import Route
from benchmarks.leaderboard_towns import write_whole
from benchmarks.leaderboard_trace import Trace, WorldReader
from benchmarks.scenarios_pops import Pop, Pops
from benchmarks.yield_rate import BlindRig, dynamics, objection
from collector.capture.evidence_recorder import EvidenceRecorder
from collector.drive import Driver
from collector.expert.interface import Decision, Driving, Task
from collector.navigation.planner import UnplannableError
from collector.settings import CollectorSettings, DriveSettings
from collector.world.scene import Scene
from routestore import evidence, route_xml
from routestore.frames.clock import TICK_S
from routestore.records import Drive
from scoring import played, results

CRASH, TIME_LIMIT = "crash", "time limit"
CLIENT_TIMEOUT_S = 900.0  # a hang is found by the watch, which does not count the time spent waiting for a core

RouteExpert = Callable[[Route, Task], Driving]
"""Makes an expert that is also told the route's file."""


class Outcome(Struct, kw_only=True):
    route: str
    type: str
    reason: str
    """Empty if the route is accepted."""
    message: str = ""
    played: bool = False
    """All of its scenarios, as the evidence confirms."""
    scenarios: list[dict[str, Any]] = []
    """As the drive's record has them."""
    status: str = ""
    infractions: dict[str, list[str]] = {}
    completion: float = 0.0
    game_s: float = 0.0
    pops: list[Pop] = []
    cpu_s: float = 0.0
    """Of the collector and the stand-in, with the loading of the town if this route was its first."""

    def line(self) -> str:
        verb = "played" if self.played else "NOT played"
        figures = f"{self.completion:.0f}% in {self.game_s:.0f} s, {len(self.pops)} pops, {self.cpu_s:.1f} s of CPU"
        notes = [each["note"] for each in self.scenarios if each.get("note")]
        return " ".join([f"{self.route}: {verb}, {self.reason or 'accepted'} ({figures})", self.message, *notes])


def stored(options: argparse.Namespace, route: Route) -> Path:
    return options.results / f"{route.name}.json"


def load(path: Path) -> Outcome | None:
    """Raises ValueError for a damaged file."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=Outcome) if path.exists() else None
    except msgspec.DecodeError as error:
        raise ValueError(f"{path} is damaged ({error}); delete it to drive that route again") from error


class WatchedDriver(Driver):
    """Looks on through the expert, which is shown each tick. Only one can be made in a process."""

    def __init__(self, port: int, options: argparse.Namespace, expert: RouteExpert | None) -> None:
        client = carla.Client("127.0.0.1", port)
        client.set_timeout(CLIENT_TIMEOUT_S)
        self.rig = BlindRig()
        super().__init__(client, port + 5, DriveSettings(CollectorSettings(end_early=not options.drive_on)), self.rig)
        built_in, self._expert = self._expert, self._watch
        self._make_expert = expert or (lambda _, task: built_in(task))
        self.route: Route | None = None
        self.trace: Trace | None = None
        self.pops, self.seconds = Pops(), 0.0
        has_ended = EvidenceRecorder.ended.fget

        def ended(recorder: EvidenceRecorder) -> bool:
            has_collided = options.stop_at_collision and bool(recorder._criteria._collisions.counted)
            return has_ended(recorder) or has_collided or self.seconds >= options.time_limit

        mock.patch.object(EvidenceRecorder, "ended", property(ended)).start()

    def _watch(self, task: Task) -> "WatchedDriver":
        self._watched, self._reader = self._make_expert(self.route, task), WorldReader(task.ego)
        self.pops, self.seconds = Pops(), 0.0
        return self

    def step(self, scene: Scene) -> Decision:
        decision = self._watched.step(scene)
        self.seconds = round(scene.tick * TICK_S, 2)
        ego, others = self._reader.read(scene.snapshot)
        pops = self.pops.tick(self.seconds, ego, others)
        if self.trace:
            more = {"station": round(scene.station, 1), "scenarios": self.scenarios.states()}
            self.trace.tick(self.seconds, ego, others, decision, decision, **more)
            for pop in pops:
                self.trace.write(event="POP", **msgspec.structs.asdict(pop))
        return decision


def _judged(route: Route, drive: Drive, folder: Path, driver: WatchedDriver, time_limit_s: float) -> Outcome:
    reason, message = objection(folder, driver.rig, drive.scenarios)
    recorded = evidence.read(folder)
    result = results.score(recorded, "2.0", route.name)
    unconfirmed = list(played.against_evidence(drive.scenarios, recorded))
    return Outcome(
        route=route.name,
        type=route.type,
        reason=TIME_LIMIT if reason and driver.seconds >= time_limit_s else reason,
        message=message,
        played=all(each.played for each in drive.scenarios) and not unconfirmed,
        scenarios=msgspec.to_builtins(drive.scenarios),
        status=result.status,
        infractions={kind: list(messages) for kind, messages in result.infractions.items() if messages},
        completion=result.scores.score_route,
        game_s=driver.seconds,
        pops=driver.pops.found,
    )


def _drive(driver: WatchedDriver, route: Route, options: argparse.Namespace, beat: Callable[..., None]) -> Outcome:
    trace = stored(options, route).with_suffix(".jsonl")
    trace.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as name, trace.open("wb") if options.trace else nullcontext() as file:
        folder, driver.route, driver.trace = Path(name), route, file and Trace(file)
        (folder / "route.xml").write_text(f"<routes>{route.xml}</routes>")
        read, faults = route_xml.read_each(folder / "route.xml")
        if faults:
            return Outcome(route=route.name, type=route.type, reason="bad file", message=faults[0])
        seed = xxhash.xxh32_intdigest(f"{options.seed}/{route.name}".encode())
        try:
            drive = driver.drive(read[0], seed, folder, beat)
        except UnplannableError as error:
            return Outcome(route=route.name, type=route.type, reason="unplannable", message=str(error))
        return _judged(route, drive, folder, driver, options.time_limit)


def _store(outcome: Outcome, path: Path) -> None:
    write_whole(path, msgspec.json.format(msgspec.json.encode(outcome)))


def drive_all(routes: list[Route], maps: Path, options: argparse.Namespace, expert: RouteExpert | None) -> None:
    """Routes of one town, on one server. A crash or a hang fails its route, and the rest get a new server."""
    build_towns(routes[0].town, maps)
    while routes:
        routes = routes[_drive_until_crash(routes, maps, options, expert) :]


def _drive_until_crash(routes: list[Route], maps: Path, options: argparse.Namespace, expert: RouteExpert | None) -> int:
    """Returns how many now have an outcome."""
    heartbeat, done = FORK.RawValue(ctypes.c_long), FORK.RawValue(ctypes.c_long)
    log = stored(options, routes[0]).with_suffix(".log")
    write_whole(log, b"")
    settings = dynamics(f"{options.seed}/{routes[0].name}") if options.dynamics_off else {}
    console = os.dup(1)

    def beat(*_: object) -> None:
        heartbeat.value += 1

    def cpu_s() -> float:
        return time.process_time() + sum(psutil.Process(server.pid).cpu_times()[:2])

    def work() -> None:
        (options.cache / "run").mkdir(parents=True, exist_ok=True)
        os.chdir(options.cache / "run")  # where the collector keeps what it has worked out from a large map
        driver = WatchedDriver(port, options, expert)
        for route in routes:
            before_s = cpu_s()
            outcome = _drive(driver, route, options, beat)
            outcome.cpu_s = round(cpu_s() - before_s, 2)
            _store(outcome, stored(options, route))
            done.value += 1
            os.write(console, f"{outcome.line()}\n".encode())

    with forked_standin(maps, settings, log) as (server, port), forked(work, log) as client:
        ended = wait_unless_hung(client, server, heartbeat)
    os.close(console)
    if done.value == len(routes):
        return done.value
    route, last_line = routes[done.value], log.read_text(errors="replace").strip().rpartition("\n")[2]
    log = log.replace(stored(options, route).with_suffix(".log"))
    message = f"{last_line if ended else 'it hung'}; see {log}"
    outcome = Outcome(route=route.name, type=route.type, reason=CRASH, message=message)
    _store(outcome, stored(options, route))
    print(outcome.line(), flush=True)
    return done.value + 1
