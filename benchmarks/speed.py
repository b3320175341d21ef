"""The speed of collecting on the stand-in, side by side: routewarden, unmodified PDM-Lite, and a bare client.

    python -m benchmarks.speed [FILES...] [--maps DIR] [--peer CHECKOUT --peer-python PY] [--only PART...]

paced    Accepted frames for each second of a server's time, on a stand-in that has a real server's costs.
full     Frames a second and CPU time for each, on a stand-in that runs as fast as it can.
limit    Our share of the frames a second that a bare client gets, on generated routes.
scaling  CPU time for a tick, by the number of vehicles and the length of the route.

In `paced` and `full`, both collectors get one attempt at the same routes. These are drawn at random from those in FILES
that have a scenario. Without FILES they are generated, and beside a peer they then have no scenario. Each side brings
its own traffic: the peer the leaderboard's, and we our default, which is as dense. Both have the `simlingo` sensors,
with photo-like pictures rendered on every tick. One gate judges both, except that only our scenarios must be shown to
have played.

The costs of a tick and a camera follow from CARLA's issue 3891: 245 ticks a second with no camera, and 45 with two.
Those of a start and a load are assumptions. The server's time runs from its start to its end, with every load, restart
and rejected drive. The peer keeps its server between routes, which its own scripts do not.

Both sides must have the same release of carla, and CARLA's `agents` package must be on the peer's path. Run this on an
idle machine.
"""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from functools import cached_property
from itertools import count
from pathlib import Path

from benchmarks.harness import spread, standin
from benchmarks.speed_runs import BenchmarkError, Run, measure, peer_settings, row
from routestore import route_files, route_xml
from routestore.errors import InputError
from routestore.frames.clock import TICKS_PER_FRAME
from routestore.settings import PlanSettings
from simulator.engine import installed_version
from simulator.towns import BUILT_IN, town_files

PARTS = ("paced", "full", "limit", "scaling")
PUBLIC_MAPS = Path(__file__).resolve().parents[2] / "shared/data/maps"
# The small towns for which PDM-Lite has its tables of speed limits.
PEER_TOWNS = ("Town01", "Town02", "Town03", "Town04", "Town05", "Town06", "Town07", "Town10HD")
SKIPPED_SCENARIOS = (route_files.NO_SCENARIO, "T_Junction")  # SimLingo's scenario runner has no T_Junction
TICK_MS, CAMERA_MS = 4.0, 9.0
LIMIT_M = 100
SAVED_TICKS_ONLY = {"collector.render_every_tick": False}
OUR_PROCESSES = ("collector", "scorer", "daemon")
PEER_EXTRAS = (
    "PDM-Lite also runs the leaderboard's scenario tree, forecasts a bicycle model for every actor, and builds its\n"
    "box labels and merges the lidar on every tick."
)
median = statistics.median


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self._folder = options, folder
        self._runs = (folder / str(number) for number in count())
        self.towns = [town for town in options.towns if town in town_files(options.maps)]
        self.town = self.towns[0] if self.towns else BUILT_IN  # of generated routes
        self.peer = peer_settings(options.peer, options.peer_python) if options.peer else None
        if (self.peer or options.files) and not self.towns:
            raise BenchmarkError(f"Name --maps with the OpenDRIVE file of one of {', '.join(options.towns)}.")
        if self.peer and (theirs := self.peer["standin.version"]) != installed_version():
            raise BenchmarkError(f"The peer has carla {theirs}, and this interpreter has {installed_version()}.")

    @cached_property
    def _drawn(self) -> Path:
        options, folder = self.options, self._folder / "routes"
        wanted = PlanSettings(only_towns=tuple(self.towns), skip_scenarios=SKIPPED_SCENARIOS)
        found = [route for route, _ in route_files.read(options.files, wanted, folder).routes]
        if len(found) < options.routes:
            raise BenchmarkError(f"Only {len(found)} routes have a scenario and lie in {', '.join(self.towns)}.")
        folder.mkdir()
        print(f"{options.routes} routes, drawn from {len(found)}")
        for number, route in enumerate(random.Random(options.seed).sample(found, options.routes)):
            route_xml.write(route, folder / f"{number}.xml")
            print(f"  {route.town}, {', '.join(scenario.type for scenario in route.scenarios)}: {route.source}")
        return folder

    def _measure(self, routes: int | Path, settings: Mapping[str, object]) -> Run:
        usual = {"server.maps": str(self.options.maps or ""), "standin.photo": True, "collector.sensors": "simlingo"}
        return measure(next(self._runs), routes, {**usual, **settings})

    def generated(self, routes: int, length_m: int, vehicles: int, more: Mapping[str, object]) -> Run:
        """Routes without a scenario."""
        plain = {"plan.towns": [self.town], "plan.length_m": length_m, "hazards.share": 0}
        return self._measure(routes, {**plain, "traffic.vehicles": vehicles, **more})

    def side(self, title: str, settings: Mapping[str, object]) -> Run:
        """Drives the routes that both collectors get, and prints what became of them."""
        options = self.options
        if options.files:
            run = self._measure(self._drawn, settings)
        else:
            plan = {"seed": options.seed, "plan.towns": [self.town]} | ({"hazards.share": 0} if self.peer else {})
            run = self._measure(options.routes, {**plan, **settings})
        print(title)
        row("accepted routes; their frames", f"{len(run.accepted)} of {options.routes}; {run.accepted_frames}")
        if run.losses:
            row("why the others were lost", ", ".join(run.losses))
        row("frames of a drive, accepted or not", spread([drive.frames for drive in run.drives], 0))
        row("background vehicles; kB a JPEG", f"{run.background_vehicles:.0f}; {run.jpeg_kb:.0f}")
        row("saved frames a second while driving", spread(run.rates, 2))
        return run

    def _paced_side(self, title: str, settings: Mapping[str, object], *, is_ours: bool = True) -> Run:
        costs = {"ticks_per_s": 1000 / TICK_MS, "camera_ms": CAMERA_MS}
        costs |= {"start_s": self.options.start_s, "load_s": self.options.load_s}
        run = self.side(title, {**{f"standin.{key}": value for key, value in costs.items()}, **settings})
        # Above the costs that were set, the host was too slow for the stand-in's own work.
        row("ms a tick in the server, the mean", f"{run.tick_ms:.1f}")
        busy = run.busy_share(self.options.load_s)
        row("server busy, from the first tick to the last", f"{busy:.1%}", "97%" if is_ours else "", busy >= 0.97)
        row("server busy while driving", f"{run.busy_share_while_driving:.1%}")
        row("the server's starts; its seconds", f"{run.server_starts}; {run.server_s:.0f}")
        row("accepted frames for each of those seconds", f"{run.accepted_frames / run.server_s:.2f}")
        return run

    def paced(self) -> None:
        options = self.options
        costs = f"{TICK_MS:g} ms a tick, {CAMERA_MS:g} ms a camera, {options.start_s:g} s a start"
        print(f"At a real server's pace: {costs}, {options.load_s:g} s a load")
        ours = self._paced_side("routewarden", {})
        if options.saved_ticks:
            self._paced_side("routewarden, rendering only the saved ticks", SAVED_TICKS_ONLY, is_ours=False)
        if not self.peer:
            return
        peer = self._paced_side("PDM-Lite", self.peer, is_ours=False)
        print("Ours over PDM-Lite's")
        row("saved frames a second while driving", f"{median(ours.rates) / median(peer.rates):.2f}")
        if not peer.accepted_frames:
            row("accepted frames for a second of the server", "none of its drives was accepted")
            return
        ratio = ours.accepted_frames / ours.server_s * peer.server_s / peer.accepted_frames
        row("accepted frames for a second of the server", f"{ratio:.2f}", "2", ratio >= 2)
        more_s = max(0, options.routes - peer.server_starts) * options.start_s
        row("worked out, if it started a server for each route", f"{ratio * (1 + more_s / peer.server_s):.2f}")

    def full(self) -> None:
        print("At full speed")
        ours = self.side("routewarden", {})
        collector, upkeep = ours.cpu_ms_a_frame("collector"), ours.upkeep_ms_a_frame()
        row("CPU ms a frame, the server", spread(ours.cpu_ms_a_frame("server")))
        row("CPU ms a frame, the collector", spread(collector))
        row("CPU ms a frame, the scorer and the daemon", f"{upkeep:.1f}")
        alone, together = ours.peak_mib("collector"), ours.peak_mib(*OUR_PROCESSES)
        row("peak MiB, the collector; with the scorer and the daemon", f"{alone:.0f}; {together:.0f}")
        if not self.peer:
            return
        peer = self.side("PDM-Lite", self.peer)
        theirs, memory = peer.cpu_ms_a_frame("peer"), peer.peak_mib("peer")
        row("CPU ms a frame, its own process", spread(theirs))
        row("peak MiB", f"{memory:.0f}")
        print("Ours and PDM-Lite's")
        ratio = median(ours.rates) / median(peer.rates)
        row("frames a second, ours over PDM-Lite's", f"{ratio:.1f}", "7", ratio >= 7)
        for name, cost, size in ("the collector", 0, alone), ("all but the server", upkeep, together):
            ratio = median(theirs) / (median(collector) + cost)
            row(f"CPU a frame, PDM-Lite's over ours ({name})", f"{ratio:.1f}", "8", ratio >= 8)
            row(f"peak memory, ours over PDM-Lite's ({name})", f"{size / memory:.2f}", "0.5", size <= memory / 2)
        print(PEER_EXTRAS)

    def _bare_client(self) -> list[float]:
        with standin(maps=self.options.maps, photo=True, output=subprocess.DEVNULL) as port:
            arguments = map(str, (port, self.town, self.options.routes, LIMIT_M, self.options.vehicles))
            command = [sys.executable, "-m", "benchmarks.speed_limit", *arguments]
            child = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
        if child.returncode:
            raise BenchmarkError(f"the bare client failed:\n{child.stderr[-2000:]}")
        return [float(line.split()[0]) for line in child.stdout.splitlines() if line[:1].isdigit()]

    def limit(self) -> None:
        routes, vehicles = self.options.routes, self.options.vehicles
        print(f"Beside a bare client: {routes} routes of {LIMIT_M} m in {self.town}, among {vehicles} vehicles")
        ours, limit = self.generated(routes, LIMIT_M, vehicles, {}), self._bare_client()
        row("saved frames a second, routewarden", spread(ours.rates))
        row("saved frames a second, the limit", spread(limit))
        share = median(ours.rates) / median(limit)
        row("share of the limit", f"{share:.0%}", "85%", share >= 0.85)
        if gaps_s := ours.gaps_s:
            name = "seconds from a route's last frame to the next one's first"
            row(name, spread(gaps_s, 2), "0.5", median(gaps_s) < 0.5)

    def scaling(self) -> None:
        print(f"CPU ms a tick in {self.town}, with two cameras rendered only on saved ticks")
        for routes, length_m, vehicles in (3, 200, 20), (2, 200, 200), (1, 2000, 20):
            run = self.generated(routes, length_m, vehicles, {"collector.sensors": "camera", **SAVED_TICKS_ONLY})
            nearby = median(drive.cars_nearby for drive in run.drives)
            print(
                f"  {length_m} m, {run.background_vehicles:.0f} vehicles, {nearby:.1f} within 64 m, {run.frames} frames"
            )
            for name, role, main_thread in (
                ("the collector's driving thread", "collector", True),
                ("with the writer and the Traffic Manager", "collector", False),
                ("the server", "server", False),
            ):
                costs = run.cpu_ms_a_frame(role, main_thread=main_thread)
                row(f"  {name}", spread([cost / TICKS_PER_FRAME for cost in costs], 2))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", type=Path, nargs="*", metavar="FILES", help="route files, or folders of them")
    parser.add_argument("--maps", type=Path, default=PUBLIC_MAPS if PUBLIC_MAPS.is_dir() else None, metavar="DIR")
    parser.add_argument("--peer", type=Path, metavar="CHECKOUT", help="a SimLingo checkout")
    parser.add_argument("--peer-python", default=sys.executable, metavar="PY", help="its environment's interpreter")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--routes", type=int, default=10, help="how many to drive (default 10)")
    parser.add_argument("--seed", type=int, default=0, help="of the draw of routes")
    parser.add_argument("--towns", nargs="+", default=PEER_TOWNS, help="to draw routes from (default: the small ones)")
    parser.add_argument("--start-s", type=float, default=30, help="for the server to start (default 30)")
    parser.add_argument("--load-s", type=float, default=10, help="for it to load a town (default 10)")
    parser.add_argument("--saved-ticks", action="store_true", help="also pace ours with render_every_tick = false")
    parser.add_argument("--vehicles", type=int, default=8, help="beside the bare client (default 8)")
    options = parser.parse_args()
    print(f"carla {installed_version()} on the stand-in. A figure with a range is the median over routes.")
    with tempfile.TemporaryDirectory(prefix="speed-") as folder:
        try:
            bench = Bench(options, Path(folder))
            for part in options.only:
                getattr(bench, part)()
        except (BenchmarkError, InputError) as error:
            print(error, file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
