"""Checks routes and a user's expert with no server. Reads a Question on standard input, and prints the Answer.

CARLA's OpenDRIVE parser can abort, loop or eat all memory on a bad file. So each map is opened in a worker process that
has limits on its time and memory.
"""

import faulthandler
import math
import multiprocessing
import operator
import os
import resource
import signal
import sys
from collections import deque
from dataclasses import dataclass
from itertools import pairwise
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import cast

import carla
import msgspec
import psutil

from collector.expert import interface
from collector.navigation.planner import Planner, UnplannableError
from collector.scenarios import registry
from collector.scenarios.finding import PlaceFinder
from routestore import opendrive
from routestore.errors import InputError
from routestore.route_check import NO_ROOM, Answer, Question
from routestore.routes import Route

MIN_BATCH = 200  # routes; each batch parses its map anew
MEMORY_BYTES = 1 << 30  # for all workers together; a map that needs more runs alone
WORKER_BYTES, BYTES_PER_MAP_BYTE = 64 << 20, 11  # measured on Town01 to Town13
CPU_S, CPU_S_PER_MIB = 10.0, 1.0  # for opening a map, and for each route; Town13 opens in 2 s
DETOUR_FACTOR, DETOUR_M = 3.0, 150.0  # a detour is both this many times the straight line, and this much longer
_SHORT_M = 30.0
_MAP_REMEDY = "Check it with an OpenDRIVE validator and export it again, or remove it."


@dataclass
class MapBatch:
    """Routes of one map for one worker. Each leaves `routes` when it is answered."""

    xodr: Path
    map_bytes: int
    routes: deque[tuple[str, Route]]
    opened: bool = False

    @property
    def memory_bytes(self) -> int:
        return WORKER_BYTES + BYTES_PER_MAP_BYTE * self.map_bytes

    @property
    def cpu_s(self) -> float:
        return CPU_S + CPU_S_PER_MIB * self.map_bytes / 2**20


def _length_m(planner: Planner, route: Route) -> float:
    """Raises UnplannableError. Smoothing is most of planning, and can refuse only a route that is very short."""
    if route.generated is None:
        points = [lane.points.item(at) for (lane, at), _ in planner.steps(route)]
        if (length_m := sum(map(abs, map(operator.sub, points[1:], points)))) > _SHORT_M:
            return float(length_m)
    return planner.plan(route).end


def detour(planner: Planner, route: Route) -> str:
    """Describes the worst leg that is far longer than its two points suggest, if any. Raises UnplannableError."""
    length_m = _length_m(planner, route)
    straight = [math.dist(start[:2], goal[:2]) for start, goal in pairwise(route.points)]
    if not straight or length_m - sum(straight) < DETOUR_M:
        return ""
    found = []
    for number, (points, straight_m) in enumerate(zip(pairwise(route.points), straight, strict=True), 1):
        try:
            leg_m = _length_m(planner, msgspec.structs.replace(route, points=points)) if len(straight) > 1 else length_m
        except UnplannableError:  # too short to be a route of its own
            continue
        if leg_m > max(DETOUR_FACTOR * straight_m, straight_m + DETOUR_M):
            found.append((leg_m - straight_m, number, leg_m, straight_m))
    if not found:
        return ""
    _, number, leg_m, straight_m = max(found)
    x, y, _ = route.points[number]
    return (
        f"{route.source}: a detour of {leg_m:,.0f} m leads from point {number} to point {number + 1} "
        f"(x={x:g}, y={y:g}), which are {straight_m:,.0f} m apart. If that is not meant, check whether the second lies "
        "behind the first, or one of them in the oncoming lane."
    )


def _open(xodr: Path) -> Planner:
    try:
        carla_map = carla.Map(opendrive.town_name(xodr), opendrive.read(xodr))
        if carla_map.get_waypoint(carla.Location()) is None:  # the nearest, however far
            raise InputError(f'{xodr} has no driving lane. Give the lanes for cars type="driving", or remove the file.')
        return Planner(carla_map)
    except UnplannableError as error:
        raise InputError(f"{xodr}: {error}") from error
    except MemoryError as error:
        raise InputError(f"{xodr} makes CARLA's parser run out of memory. {_MAP_REMEDY}") from error
    except (ValueError, RuntimeError, IndexError, OverflowError) as error:
        raise InputError(f"{xodr} cannot be read as OpenDRIVE: {error}. {_MAP_REMEDY}") from error


def _work(batch: MapBatch, types: str, parent: Connection) -> None:
    """Sends the map's fault or "", and then for each route its fault and its detour."""
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    limit = psutil.Process().memory_info().data + MEMORY_BYTES + 2 * batch.memory_bytes
    if not 0 <= resource.getrlimit(resource.RLIMIT_DATA)[0] <= limit:
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    signal.setitimer(signal.ITIMER_PROF, batch.cpu_s)
    try:
        planner = _open(batch.xodr)
    except InputError as error:
        parent.send(str(error))
        return
    parent.send("")
    finder = PlaceFinder(planner.roads, lambda: signal.setitimer(signal.ITIMER_PROF, batch.cpu_s))
    sought = {route.generated.scenario for _, route in batch.routes if route.generated} - {""}
    try:
        no_room = finder.without_room([registry.load(types)[name] for name in sought]) if sought else []
        faults = dict.fromkeys(no_room, NO_ROOM)
    except InputError as error:  # in the script of a user's type
        faults = dict.fromkeys(sought, str(error))
    for _, route in batch.routes:
        signal.setitimer(signal.ITIMER_PROF, batch.cpu_s)
        if route.generated and route.generated.scenario:
            parent.send((faults.get(route.generated.scenario, ""), ""))
            continue
        try:
            parent.send(("", detour(planner, route)))
        except UnplannableError as error:
            parent.send((f"{route.source}: {str(error).rstrip('.')}.", ""))


def _batches(question: Question, cores: int, answer: Answer) -> deque[MapBatch]:
    batches: deque[MapBatch] = deque()
    for path, by_key in question.routes.items():
        try:
            whole = MapBatch(Path(path), opendrive.size(Path(path)), deque())
        except InputError as error:
            answer.bad_maps[path] = str(error)
            continue
        routes = list(by_key.items())
        parts = max(1, min(cores, len(routes) // MIN_BATCH, MEMORY_BYTES // whole.memory_bytes))
        batches += (MapBatch(whole.xodr, whole.map_bytes, deque(routes[part::parts])) for part in range(parts))
    return batches


def _record_reply(batch: MapBatch, reply: str | tuple[str, str], answer: Answer) -> None:
    if isinstance(reply, str):
        batch.opened = not reply
        if reply:
            answer.bad_maps[str(batch.xodr)] = reply
            batch.routes.clear()
        return
    key, _ = batch.routes.popleft()
    fault, detour_text = reply
    if fault:
        answer.unplannable[key] = fault
    if detour_text:
        answer.detours[key] = detour_text


def _record_crash(batch: MapBatch, code: int, answer: Answer) -> None:
    """Blames the map, or the current route if the map had been opened."""
    if code == -signal.SIGPROF:
        how = f"does not finish within {batch.cpu_s:.0f} s"
    elif code == -signal.SIGKILL:
        how = "is killed, possibly for lack of memory"
    else:
        how = f"crashes with {signal.Signals(-code).name}" if code < 0 else "fails with an error"
    if batch.opened:
        source = batch.routes[0][1].source
        _record_reply(batch, (f"{source}: planning it on {batch.xodr} {how}. Check the roads along it.", ""), answer)
    else:
        _record_reply(batch, f"{batch.xodr}: CARLA's OpenDRIVE parser {how} on this file. {_MAP_REMEDY}", answer)


def check_routes(question: Question) -> Answer:
    """Uses as many cores as `MEMORY_BYTES` allows."""
    context, cores, answer = multiprocessing.get_context("fork"), len(os.sched_getaffinity(0)), Answer()
    waiting = _batches(question, cores, answer)
    running: dict[Connection, tuple[MapBatch, multiprocessing.process.BaseProcess]] = {}
    while waiting or running:
        in_use = sum(batch.memory_bytes for batch, _ in running.values())
        if waiting and (not running or (len(running) < cores and in_use + waiting[0].memory_bytes <= MEMORY_BYTES)):
            batch, (ours, theirs) = waiting.popleft(), context.Pipe(duplex=False)
            batch.opened = False
            running[ours] = batch, context.Process(target=_work, args=(batch, question.types, theirs), daemon=True)
            with theirs:
                running[ours][1].start()
            continue
        for pipe in cast(list[Connection], wait(running)):
            batch, worker = running[pipe]
            try:
                _record_reply(batch, pipe.recv(), answer)
            except EOFError:
                worker.join()
                pipe.close()
                del running[pipe]
                if batch.routes:
                    _record_crash(batch, worker.exitcode or 0, answer)
                if batch.routes:
                    waiting.append(batch)
    return answer


def main() -> None:
    question = msgspec.json.decode(sys.stdin.buffer.read(), type=Question)
    # The answer has standard output to itself. What the C++ side or an expert prints goes to standard error.
    with os.fdopen(os.dup(1), "wb") as reply:
        os.dup2(2, 1)
        try:
            if question.expert:
                interface.load(question.expert)
        except InputError as error:
            answer = Answer(bad_expert=str(error))
        else:
            answer = check_routes(question)
        reply.write(msgspec.json.encode(answer))
    os._exit(0)  # an orderly exit would wait for an expert's threads


if __name__ == "__main__":
    main()
