"""`eval` under an unmodified evaluator: its scores through faults, and the time that it loses between routes.

    tests/isolated python -m benchmarks.evaluation faults|between --evaluator CHECKOUT --python PYTHON
        --carla-agents DIR --maps DIR --routes FILE --ids ID...

`between` needs Bench2Drive's evaluator, which it also runs alone. That one kills processes by pattern, so it gets a
PID namespace of its own.
"""

import argparse
import json
import os
import shlex
import subprocess
import tempfile
import xml.etree.ElementTree as ET
from itertools import pairwise
from pathlib import Path

from benchmarks.harness import ROUTEWARDEN, spread, standin
from collector.external.evaluator import checkout
from collector.settings import EvalSettings

AGENT = Path(__file__).with_name("evaluation_agent.py")
SUPPORT = Path(__file__).resolve().parents[1] / "tests" / "support"
SHORT_ROUTE_POINTS = 6  # Bench2Drive's are 2 m apart
OWN_PIDS = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"]


def write_routes(options: argparse.Namespace, path: Path, points: int | None = None) -> Path:
    root = ET.Element("routes")
    root.extend(route for route in ET.parse(options.routes).iter("route") if route.get("id") in options.ids)
    for waypoints in root.iter("waypoints"):
        waypoints[:] = waypoints[:points]
    ET.ElementTree(root).write(path)
    return path


def standin_line(options: argparse.Namespace, *flags: str) -> str:
    return shlex.join([*ROUTEWARDEN, "sim", f"--maps={options.maps}", f"--set=version={options.version}", *flags])


def evaluate(options: argparse.Namespace, out: Path, routes: Path, repetitions: int, *faults: str) -> dict:
    settings = {
        "server.command": standin_line(options, "--port={port}", *(f"--fault={fault}" for fault in faults)),
        "eval.paths": [str(options.carla_agents), str(SUPPORT)],
        "watchdog.stall_s": 20,
    }
    argv = [*ROUTEWARDEN, "eval", out, "--agent", AGENT, "--routes", routes, "--repetitions", repetitions, "--json"]
    argv += ["--evaluator", options.evaluator, "--python", options.python]
    argv += [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    env = os.environ | {"STEP_TIMES": f"{out}.times"}
    return json.loads(subprocess.run(list(map(str, argv)), env=env, stdout=subprocess.PIPE, check=True).stdout)


def faults(options: argparse.Namespace, folder: Path) -> None:
    """Both strike in mid-route: the crash on the first server, and the freeze on the second.

    The second undisturbed run shows how far the evaluator differs from itself.
    """
    routes, counter = write_routes(options, folder / "routes.xml"), folder / "starts"
    injected = f"segfault:tick=120,starts=1,counter={counter}", f"busy:tick=160,starts=2,counter={counter}"
    for name, chosen in (("undisturbed", ()), ("disturbed", injected), ("undisturbed-again", ())):
        result = evaluate(options, folder / name, routes, 1, *chosen)
        print(f"{name}: {result['driving_score']}, with faults {result['simulator_faults_by_cause']}")
        for route in result["routes"]:
            kinds = [incident["kind"] for incident in route["incidents"]]
            print(f"  {route['source']}: {route['status']}, {route['driving_score']}, {kinds}")


def run_alone(options: argparse.Namespace, folder: Path, routes: Path, times: Path, port: int | None) -> None:
    """One route. With a `port`, a server listens there already, and the evaluator's launch and sleep are cut out."""
    found = checkout.locate(EvalSettings(evaluator=str(options.evaluator)))
    paths = (*found.import_paths, options.carla_agents, SUPPORT)
    env = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "SCENARIO_RUNNER_ROOT": str(found.scenario_runner),
        "CARLA_ROOT": str(folder),
        "HOME": str(folder),
        "STEP_TIMES": str(times),
    }
    launch = "" if port else f'exec {standin_line(options)} --port="${{3#*=}}"'  # from -carla-rpc-port=N
    (folder / "CarlaUE4.sh").write_text(
        f"#!/bin/sh\nunset PYTHONPATH\nHOME={shlex.quote(str(Path.home()))}\n{launch}\n"
    )
    (folder / "CarlaUE4.sh").chmod(0o755)
    patches = "e.find_free_port = int; e.time = types.SimpleNamespace(sleep=int, time=time.time); " if port else ""
    code = f"import time, types, leaderboard.leaderboard_evaluator as e; {patches}e.main()"
    argv = [*OWN_PIDS, options.python, "-c", code, f"--routes={routes}", f"--agent={AGENT}", "--host=127.0.0.1"]
    argv += [
        f"--checkpoint={folder / 'result.json'}",
        f"--port={port or 22000}",
        f"--traffic-manager-port={(port or 22000) + 5}",
    ]
    subprocess.run(argv, cwd=found.leaderboard.parent, env=env, stdout=subprocess.DEVNULL, check=False)


def gaps_s(times: Path) -> list[float]:
    drives = [list(map(float, line.split())) for line in times.read_text().splitlines()]
    return [after[0] - before[1] for before, after in pairwise(drives)]


def between(options: argparse.Namespace, folder: Path) -> None:
    """From the agent's last step on one route to its first on the next. Give one id, so that the town stays."""
    routes, drives = write_routes(options, folder / "routes.xml", SHORT_ROUTE_POINTS), options.gaps + 1
    evaluate(options, folder / "ours", routes, drives)
    for _ in range(drives):
        with standin(maps=options.maps, version=options.version) as port:
            run_alone(options, folder, routes, folder / "polled.times", port)
    for _ in range(drives):
        run_alone(options, folder, routes, folder / "theirs.times", None)
    ways = {"ours": "routewarden eval", "theirs": "a server for each route", "polled": "the same without its sleep"}
    for key, way in ways.items():
        print(f"{way}: {spread(gaps_s(folder / f'{key}.times'))} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=("faults", "between"))
    for name in ("evaluator", "carla-agents", "maps", "routes"):
        parser.add_argument(f"--{name}", type=lambda text: Path(text).absolute(), required=True)
    parser.add_argument("--python", required=True)
    parser.add_argument("--ids", nargs="+", required=True, help="of the routes to take from the file")
    parser.add_argument("--version", default="0.9.15", help="of the carla wheel in that Python")
    parser.add_argument("--gaps", type=int, default=3, help="how many `between` measures")
    options = parser.parse_args()
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"  # the checkouts stay as they are
    with tempfile.TemporaryDirectory() as folder:
        {"faults": faults, "between": between}[options.part](options, Path(folder))


if __name__ == "__main__":
    main()
