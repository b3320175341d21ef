"""Accepted frames for each second of a server's time: routewarden beside unmodified PDM-Lite.

    python -m benchmarks.speed_server_time ROUTES... --maps DIR [--peer CHECKOUT --peer-python PY]

Both get one attempt at the same routes, drawn at random from those in ROUTES that have a scenario. Each brings its own
traffic: the peer the leaderboard's, and we our default, which is as dense. They have the `simlingo` sensors and
photo-like pictures, and are judged by the same gate, except that only our scenarios must be shown to have played.

The stand-in has a real server's costs. Those of a tick and a camera follow from CARLA's issue 3891: 245 ticks a second
with no camera, and 45 with two. Those of a start and a load are assumptions. The server's time runs from its start to
its end, with every load, restart and rejected drive. The peer keeps its server between routes, which its own scripts
do not.

Each side uses the carla client of its interpreter, so run this once with 0.9.15 in both and once with 0.9.16. CARLA's
`agents` package must be on the peer's path. Run this on an idle machine.
"""

import argparse
import random
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import spread
from benchmarks.speed_runs import BenchmarkError, Run, measure, peer_settings, row
from routestore import route_files, route_xml
from routestore.errors import InputError
from routestore.settings import PlanSettings
from simulator.engine import installed_version

# The small towns for which PDM-Lite has its tables of speed limits.
TOWNS = ("Town01", "Town02", "Town03", "Town04", "Town05", "Town06", "Town07", "Town10HD")
# SimLingo's scenario runner has no T_Junction.
SKIPPED_SCENARIOS = (route_files.NO_SCENARIO, "T_Junction")
TICK_MS, CAMERA_MS = 4.0, 9.0


def draw_routes(options: argparse.Namespace, folder: Path) -> None:
    wanted = PlanSettings(only_towns=tuple(options.towns), skip_scenarios=SKIPPED_SCENARIOS)
    found = [route for route, _ in route_files.read(options.routes, wanted, folder).routes]
    if len(found) < options.count:
        raise BenchmarkError(f"only {len(found)} routes have a scenario and lie in {', '.join(options.towns)}")
    folder.mkdir()
    for number, route in enumerate(random.Random(options.seed).sample(found, options.count)):
        route_xml.write(route, folder / f"{number}.xml")
        print(f"  {route.town}, {', '.join(scenario.type for scenario in route.scenarios)}: {route.source}")


def server_s(run: Run) -> float:
    return sum(run.lifetimes_s("server"))


def accepted_frames(run: Run) -> int:
    return sum(drive.frames for drive in run.accepted)


def show(title: str, run: Run, routes: int) -> float:
    """Returns the accepted frames for each second of the server's time."""
    began, ended, _ = run.ticks.T
    rate = accepted_frames(run) / server_s(run)
    print(title)
    row("accepted routes; their frames", f"{len(run.accepted)} of {routes}; {accepted_frames(run)}")
    row("frames of a drive, accepted or not", spread([drive.frames for drive in run.drives], 0))
    row("background vehicles; kB a JPEG", f"{run.background_vehicles:.0f}; {run.jpeg_kb:.0f}")
    # Above the costs that were set, the host was too slow for the stand-in's own work.
    row("ms a tick in the server, the mean", f"{1000 * np.mean(ended - began):.1f}")
    row("saved frames a second while driving", spread(run.rates, 2))
    row("server busy, from the first tick to the last", f"{run.busy_share:.1%}")
    row("the server's starts; its seconds", f"{len(run.lifetimes_s('server'))}; {server_s(run):.0f}")
    row("accepted frames for each of those seconds", f"{rate:.2f}")
    return rate


def compare(options: argparse.Namespace, folder: Path) -> None:
    routes, version = folder / "routes", installed_version()
    peer = peer_settings(options.peer, options.peer_python) if options.peer else None
    if peer and peer["standin.version"] != version:
        raise BenchmarkError(f"the peer has carla {peer['standin.version']}, and this interpreter has {version}")
    print(
        f"carla {version} on the stand-in: {TICK_MS:g} ms a tick, {CAMERA_MS:g} ms a camera, "
        f"{options.start_s:g} s a start, {options.load_s:g} s a load"
    )
    draw_routes(options, routes)
    settings = {
        "server.maps": str(options.maps),
        "collector.sensors": "simlingo",
        "standin.photo": True,
        "standin.ticks_per_s": 1000 / TICK_MS,
        "standin.camera_ms": CAMERA_MS,
        "standin.start_s": options.start_s,
        "standin.load_s": options.load_s,
    }
    ours = show("routewarden", measure(folder / "ours", routes, settings), options.count)
    if options.saved_ticks:
        run = measure(folder / "saved", routes, settings | {"collector.render_every_tick": False})
        show("routewarden, rendering only the saved ticks", run, options.count)
    if peer:
        run = measure(folder / "peer", routes, settings | peer)
        if not (theirs := show("PDM-Lite", run, options.count)):
            raise BenchmarkError("none of PDM-Lite's drives was accepted, so there is no ratio")
        row("ours over PDM-Lite's", f"{ours / theirs:.2f}", "2", ours >= 2 * theirs)
        more_starts_s = max(0, options.count - len(run.lifetimes_s("server"))) * options.start_s
        ratio = ours * (server_s(run) + more_starts_s) / accepted_frames(run)
        row("worked out, if it started a server for each route", f"{ratio:.2f}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("routes", type=Path, nargs="+", metavar="ROUTES", help="route files, or folders of them")
    parser.add_argument("--maps", type=Path, required=True, metavar="DIR", help="the OpenDRIVE files of their towns")
    parser.add_argument("--peer", type=Path, metavar="CHECKOUT", help="a SimLingo checkout")
    parser.add_argument("--peer-python", default=sys.executable, metavar="PY", help="its environment's interpreter")
    parser.add_argument("--towns", nargs="+", default=TOWNS, help="to draw routes from (default: the small ones)")
    parser.add_argument("--count", type=int, default=10, help="routes to draw (default 10)")
    parser.add_argument("--seed", type=int, default=0, help="of that draw")
    parser.add_argument("--start-s", type=float, default=30, help="for the server to start (default 30)")
    parser.add_argument("--load-s", type=float, default=10, help="for it to load a town (default 10)")
    parser.add_argument("--saved-ticks", action="store_true", help="also run ours with render_every_tick = false")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="speed-") as folder:
        try:
            compare(options, Path(folder))
        except (BenchmarkError, InputError) as error:
            print(error, file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
