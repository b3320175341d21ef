"""Times the operating commands on a finished dataset of 35 routes and on one of 35,000, and planning at two sizes."""

import gzip
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.harness import spread_ms
from routestore import journal, plan
from routestore.layout import Layout
from routewarden import config, operations
from routewarden.config import Request
from routewarden.planning.store import commit
from routewarden.running import prepare

ROUTEWARDEN = Path(sys.executable).with_name("routewarden")
RUNS = 7
# What the peers' scripts do to resume.
OPEN_EACH = "import glob, gzip, json, sys\nfor p in glob.glob(sys.argv[1]): json.load(gzip.open(p, 'rt'))"


def finished(root: Path, count: int) -> Layout:
    """Each route has its plan entry, its journal lines and a results file, but no frames."""
    from support.synthetic import leaderboard_result

    layout, result = Layout(root), gzip.compress(json.dumps(leaderboard_result(), indent=4).encode())
    root.mkdir()
    prepared = prepare(layout, Request(count=count, assignments=["server.standin=true"]), root)
    _, routes = commit(layout, prepared.draft.with_towns([f"Town0{number}" for number in range(1, 8)]))
    config.save(layout, prepared.setup.config)
    entries = []
    for planned in routes:
        folder = layout.destination("standin", planned.split, planned.town, planned.name)
        folder.mkdir(parents=True)
        (folder / "results.json.gz").write_bytes(result)
        entries.append(journal.Started(time.time(), planned.name, 1))
        entries.append(journal.Ended(time.time(), planned.name, 1, "accepted", True, frames=150))
    journal.append(layout.journal, *entries)
    command("run", root)()
    return layout


def command(*arguments: object) -> Callable[[], object]:
    return lambda: subprocess.run([ROUTEWARDEN, *map(str, arguments)], capture_output=True, check=False)


def compare(
    actions: dict[str, Callable[[], object]], runs: int = RUNS, clock: Callable[[], float] = time.perf_counter
) -> dict[str, float]:
    times = {name: [] for name in actions}
    for _ in range(runs):
        for name, action in actions.items():
            began = clock()
            action()
            times[name].append(clock() - began)
    for name, seconds in times.items():
        print(f"{name:58}{spread_ms(seconds)}")
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def time_resuming(layout: Layout) -> None:
    pattern = f"{layout.data}/*/*/*/*/results.json.gz"

    def open_each() -> None:
        for path in layout.data.glob("*/*/*/*/results.json.gz"):
            with gzip.open(path, "rt") as file:
                json.load(file)

    ours, theirs, our_process, their_process = compare(
        {
            "resume: read plan, tree and journal": lambda: operations.ledger_of(layout),
            "resume: open each results file": open_each,
            "resume: `run` on the finished plan, whole process": command("run", layout.root),
            "resume: open each results file, whole process": lambda: subprocess.run(
                [sys.executable, "-c", OPEN_EACH, pattern], check=True
            ),
        }
    ).values()
    print(f"resuming is {theirs / ours:.1f} times faster; as whole processes, {their_process / our_process:.1f} times")


def time_planning(folder: Path, count: int) -> None:
    import carla
    import msgspec

    from collector.navigation.planner import Planner
    from routestore import route_xml
    from routestore.generate import generate
    from simulator.towns import BUILT_IN, town_files

    planner = Planner(carla.Map(BUILT_IN, town_files(None)[BUILT_IN].read_text()))
    files = folder / f"xml-{count}"
    files.mkdir()
    for index in range(count):
        route = generate(index, 7, [BUILT_IN], 230.0, 0)[0]
        route_xml.write(msgspec.structs.replace(route, points=tuple(planner.key_points(route))), files / f"{index}.xml")

    def make(**request: object) -> None:
        with tempfile.TemporaryDirectory() as root:
            draft = prepare(Layout(Path(root)), Request(assignments=["server.standin=true"], **request), folder).draft
            commit(Layout(Path(root)), draft.with_towns([BUILT_IN]))
            assert plan.load(Layout(Path(root))).routes

    actions = {f"plan {count:,} generated routes": lambda: make(count=count)}
    actions[f"plan {count:,} XML files, each checked on its map"] = lambda: make(routes=[files])
    compare({f"{name}, CPU": action for name, action in actions.items()}, runs=1, clock=lambda: sum(os.times()[:4]))


def main() -> None:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        layouts = {count: finished(Path(name, str(count)), count) for count in (35, 35_000)}
        for words in (["status"], ["retry", "--list"], ["logs"]):
            compare({f"{' '.join(words)} at {n:,} routes": command(*words, one.root) for n, one in layouts.items()})
        compare({"--help": command("--help"), "doctor": command("doctor")})
        time_resuming(layouts[35_000])
        for count in (10, 10_000):
            time_planning(Path(name), count)


if __name__ == "__main__":
    main()
