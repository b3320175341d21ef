"""Saved frames a second on the stand-in, side by side: routewarden, unmodified PDM-Lite, and a bare client.

    python -m benchmarks.speed [--peer CHECKOUT --peer-python PY] [--maps DIR] [--only PART...]

All three get the same server, routes and `simlingo` sensors, with photo-like pictures rendered on every tick and JPEG
quality 95. PDM-Lite decides its own traffic, so it goes first and the others get as many vehicles as it had on average.
It needs Town01 among the maps, and CARLA's `agents` package on its interpreter's path. Run this on an idle machine.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path

from benchmarks.harness import spread
from benchmarks.speed_runs import BenchmarkError, Run, measure, peer_settings, row
from routestore.frames.clock import TICKS_PER_FRAME
from simulator.engine import installed_version
from simulator.towns import BUILT_IN
from tests.support.standin import standin

PARTS = ("full", "paced", "scaling")
PUBLIC_MAPS = Path(__file__).resolve().parents[2] / "shared/data/maps"
PEER_TOWN = "Town01"
FULL_M, PACED_M = 100, 50
PACE, PACED_PEER_ROUTES = 25, 1
USUAL_FRAMES = 150
PEER_SLEEPS_S = {"SimLingo": 182, "carla_garage": 62}
OUR_PROCESSES = ("collector", "scorer", "daemon")
PEER_EXTRAS = (
    "PDM-Lite also runs the leaderboard's scenario tree and its own background traffic, forecasts a bicycle model for\n"
    "every actor, builds its box labels and merges the lidar on every tick, and has richer labels for language data."
)
median = statistics.median


class Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.vehicles = options, options.vehicles
        self.town = PEER_TOWN if options.maps and (options.maps / f"{PEER_TOWN}.xodr").exists() else BUILT_IN
        self._folders = (folder / str(number) for number in count())

    def ours(self, routes: int, length_m: int, **more: object) -> Run:
        settings = {
            "server.maps": str(self.options.maps or ""),
            "standin.photo": True,
            "plan.towns": [self.town],
            "plan.length_m": length_m,
            "collector.sensors": "simlingo",
            "traffic.vehicles": self.vehicles,
            "hazards.share": 0,
        }
        return measure(next(self._folders), routes, settings | {key.replace("__", "."): v for key, v in more.items()})

    def peer(self, routes: int, length_m: int, **more: object) -> Run | None:
        """Only its own process is measured."""
        if not self.options.peer:
            return None
        settings = peer_settings(self.options.peer, self.options.peer_python)
        run, version = self.ours(routes, length_m, **settings, **more), settings["standin.version"]
        self.vehicles = round(run.background_vehicles)
        row(f"PDM-Lite with carla {version}: routes, frames", f"{len(run.drives)} of {routes}, {run.frames}")
        return run

    def limit(self, routes: int, length_m: int) -> list[float]:
        with standin(maps=self.options.maps, photo=True, output=subprocess.DEVNULL) as port:
            arguments = map(str, (port, self.town, routes, length_m, self.vehicles))
            command = [sys.executable, "-m", "benchmarks.speed_limit", *arguments]
            child = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
        if child.returncode:
            raise BenchmarkError(f"the bare client failed:\n{child.stderr[-2000:]}")
        return [float(line.split()[0]) for line in child.stdout.splitlines() if line[:1].isdigit()]

    def full(self) -> None:
        routes = self.options.routes
        print(f"At full speed: {routes} routes of {FULL_M} m in {self.town}")
        peer, ours, limit = self.peer(routes, FULL_M), self.ours(routes, FULL_M), self.limit(routes, FULL_M)
        row(
            f"routewarden with carla {installed_version()}: routes, frames",
            f"{len(ours.drives)} of {routes}, {ours.frames}",
        )
        row("background vehicles; kB a JPEG", f"{ours.background_vehicles:.0f}; {ours.jpeg_kb:.0f}")
        row("saved frames a second, routewarden", spread(ours.rates))
        row("saved frames a second, the limit", spread(limit))
        share = median(ours.rates) / median(limit)
        row("share of the limit", f"{share:.0%}", "85%", share >= 0.85)
        if ours.gaps_s:
            row(
                "seconds from a route's last frame to the next one's first",
                spread(ours.gaps_s, 2),
                "0.5",
                median(ours.gaps_s) < 0.5,
            )
        collector, upkeep = ours.cpu_ms_a_frame("collector"), ours.upkeep_ms_a_frame()
        row("CPU ms a frame, the server", spread(ours.cpu_ms_a_frame("server")))
        row("CPU ms a frame, the collector", spread(collector))
        row("CPU ms a frame, the scorer and the daemon", f"{upkeep:.1f}")
        alone, together = ours.peak_mib("collector"), ours.peak_mib(*OUR_PROCESSES)
        row("peak MiB, the collector; with the scorer and the daemon", f"{alone:.0f}; {together:.0f}")
        if peer:
            theirs, memory = peer.cpu_ms_a_frame("peer"), peer.peak_mib("peer")
            row("PDM-Lite: background vehicles; kB a JPEG", f"{peer.background_vehicles:.0f}; {peer.jpeg_kb:.0f}")
            row("PDM-Lite: saved frames a second", spread(peer.rates))
            row("PDM-Lite: CPU ms a frame", spread(theirs))
            row("PDM-Lite: peak MiB", f"{memory:.0f}")
            ratio = median(ours.rates) / median(peer.rates)
            row("frames a second, ours over PDM-Lite's", f"{ratio:.1f}", "7", ratio >= 7)
            for name, cost, size in ("the collector", 0, alone), ("all but the server", upkeep, together):
                ratio = median(theirs) / (median(collector) + cost)
                row(f"CPU a frame, PDM-Lite's over ours ({name})", f"{ratio:.1f}", "8", ratio >= 8)
                row(f"peak memory, ours over PDM-Lite's ({name})", f"{size / memory:.2f}", "0.5", size <= memory / 2)
            print(PEER_EXTRAS)

    def paced(self) -> None:
        routes = self.options.paced_routes
        print(f"At {PACE} ticks a second, as on a real server: {routes} routes of {PACED_M} m in {self.town}")
        peer = self.peer(min(routes, PACED_PEER_ROUTES), PACED_M, standin__ticks_per_s=PACE)
        ours = self.ours(routes, PACED_M, standin__ticks_per_s=PACE)
        row("routewarden: routes, frames", f"{len(ours.drives)} of {routes}, {ours.frames}")
        row("server busy, from the first tick to the last", f"{ours.busy_share:.1%}", "97%", ours.busy_share >= 0.97)
        row(f"saved frames a second while driving (at most {PACE / TICKS_PER_FRAME:g})", spread(ours.rates, 2))
        row("saved frames a second over the whole command", f"{ours.frames / ours.wall_s:.2f}")
        our_overhead_s = (ours.wall_s - sum(d.ended - d.began for d in ours.drives)) / len(ours.drives)
        row("seconds a route not spent saving frames", f"{our_overhead_s:.2f}")
        if peer:
            row("PDM-Lite: saved frames a second while driving", spread(peer.rates, 2))
            driving_s = median(drive.ended - drive.began for drive in peer.drives)
            overhead_s = median(peer.lifetimes_s("peer")) - driving_s
            row("PDM-Lite: seconds a route not spent saving frames", f"{overhead_s:.2f}")
            row("ours over PDM-Lite's, while driving", f"{median(ours.rates) / median(peer.rates):.2f}")
            print(f"  Worked out from those for routes of {USUAL_FRAMES} frames; the sleeps cover its server's start:")
            our_route_s = USUAL_FRAMES / median(ours.rates) + our_overhead_s
            for name, sleep_s in {"no": 0, **PEER_SLEEPS_S}.items():
                ratio = (USUAL_FRAMES / median(peer.rates) + overhead_s + sleep_s) / our_route_s
                sleep = f"{name}'s {sleep_s} s" if sleep_s else name
                row(f"ours over PDM-Lite's, whole routes, {sleep} sleep", f"{ratio:.1f}")

    def scaling(self) -> None:
        print(f"CPU ms a tick in {self.town}, with two cameras rendered only on saved ticks")
        for routes, length_m, vehicles in (3, 200, 20), (2, 200, 200), (1, 2000, 20):
            run = self.ours(
                routes, length_m, traffic__vehicles=vehicles, collector__sensors="camera",
                collector__render_every_tick=False,
            )  # fmt: skip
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
    parser.add_argument("--peer", type=Path, metavar="CHECKOUT", help="a SimLingo checkout")
    parser.add_argument("--peer-python", default=sys.executable, metavar="PY", help="its environment's interpreter")
    parser.add_argument("--maps", type=Path, default=PUBLIC_MAPS if PUBLIC_MAPS.is_dir() else None, metavar="DIR")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--routes", type=int, default=3, help="routes at full speed (default 3)")
    parser.add_argument("--paced-routes", type=int, default=20, help="routes at a real server's pace (default 20)")
    parser.add_argument("--vehicles", type=int, default=20, help="background vehicles when there is no peer")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="speed-") as folder:
        bench = Bench(options, Path(folder))
        if options.peer and bench.town != PEER_TOWN:
            parser.error(f"PDM-Lite has no data for the built-in town: name --maps with {PEER_TOWN}.xodr in it")
        print("Figures are medians over routes, with the lowest and the highest. All come from the stand-in.")
        try:
            for part in options.only:
                getattr(bench, part)()
        except BenchmarkError as error:
            print(error, file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
