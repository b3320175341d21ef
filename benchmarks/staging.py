"""Drives the same routes under upstream's staging and under ours, and compares the scenes and how often drivers fail.

    tests/isolated PYTHON -m benchmarks.staging @FLAGS_FILE --released DIR --results DIR --routes FILE_OR_FOLDER ...

PYTHON and FLAGS_FILE are those of benchmarks.leaderboard. Each drive is stored, so the same command goes on where it
stopped. After a change to our staging, add `--sides ours --again all`.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle threads would spin, and count as the drive's CPU time

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import leaderboard_results, scenarios, scenarios_drive
from benchmarks.leaderboard import add_upstream_flags
from benchmarks.leaderboard_drive import drive, share_out
from benchmarks.leaderboard_evaluator import Evaluator, Upstream
from benchmarks.leaderboard_options import chosen, common_parser, holding, positive, seconds
from benchmarks.leaderboard_routes import Route, scenario_types
from benchmarks.staging_drivers import DRIVERS, ProbeDriver, released
from benchmarks.staging_report import OURS, SIDES, UPSTREAM, Drive, report
from collector.expert.interface import Decision, Task
from collector.world.scene import Scene

AGENT = Path(__file__).with_name("staging_agent.py")
ROUTE_NAMES = Path(__file__).with_name("staging_routes.txt")


class _ProbeExpert:
    """A probe driver as an expert for the collector."""

    def __init__(self, checkout: Path, driver: str, route: Route, task: Task) -> None:
        self._driver = ProbeDriver(checkout, driver, route.xml, task.ego, task.roads.map)

    def step(self, scene: Scene) -> Decision:
        return self._driver.step(scene.snapshot)


def _parser() -> argparse.ArgumentParser:
    parser = common_parser(__doc__)
    add_upstream_flags(parser)
    add = parser.add_argument_group("how to drive").add_argument
    add("--released", type=holding("collector/plane.py"), required=True, help="a checkout of routewarden 0.2.0")
    add("--sides", nargs="+", choices=SIDES, default=SIDES, help="drive only under this staging")
    add("--drivers", nargs="+", choices=DRIVERS, default=DRIVERS)
    add("--time-limit", type=seconds, default=60.0, metavar="S", help="a drive fails after S simulated s (default 60)")
    add("--again", choices=["all"], help="drive again what has a result, on the sides named")
    add("--jobs", type=positive, default=1, help="drives at a time")
    add("--table-only", action="store_true", help="drive nothing, and print what is stored")
    parser.set_defaults(ids=None, cut=True, trace=True, stop_at_collision=True, drive_on=True, dynamics_off=False)
    return parser


def _routes(options: argparse.Namespace) -> list[Route]:
    """Unless routes are sampled or named, one of each type that upstream is known to set up."""
    listed = not options.ids and not options.sample
    options.ids = options.ids or ["*"]
    routes = chosen(options, scenario_types(options.scenario_runner))
    if not listed:
        return routes
    names = set(ROUTE_NAMES.read_text().split())
    types = {route.type for route in routes}
    wanted = {name for name in names if options.types == ["*"] or name.partition("-")[0] in types}
    if missing := wanted - {route.name for route in routes}:
        raise ValueError(f"--routes lacks {min(missing)} of {ROUTE_NAMES.name}; choose others with --sample or --ids")
    return [route for route in routes if route.name in wanted]


def _of(options: argparse.Namespace, side: str, driver: str) -> argparse.Namespace:
    """The options of one side and driver. Drives with different time limits are kept apart."""
    folder = options.results / side / f"{driver}-seed{options.seed}-{options.time_limit:g}s"
    return argparse.Namespace(**vars(options) | {"results": folder})


def _drive_upstream(options: argparse.Namespace, driver: str, routes: list[Route]) -> None:
    files = {route: scenarios_drive.stored(options, route) for route in sorted(routes, key=lambda route: route.town)}
    due = [route for route, file in files.items() if options.again or not _upstream_drive(file)]

    def prepare() -> Callable[[int], None]:
        folders = options.leaderboard, options.scenario_runner, options.carla_agents
        evaluator = Evaluator(Upstream(*folders, "leaderboard_evaluator", AGENT, f"{driver}:{options.released}"))
        return lambda at: print(drive(evaluator, due[at], options, files[due[at]]).line(), flush=True)

    share_out(len(due), options.jobs, prepare)


def _upstream_drive(file: Path) -> Drive | None:
    result = leaderboard_results.load(file)
    if result is None or result.scenario == "no result":
        return None
    return Drive(result.infractions, result.completed, result.counts, file.with_suffix(".jsonl"))


def _our_drive(file: Path) -> Drive | None:
    """A scenario that ours does not play still counts, since that makes the route easier."""
    outcome = scenarios_drive.load(file)
    if outcome is None or not outcome.status:
        return None
    return Drive(outcome.infractions, outcome.status in leaderboard_results.COMPLETED, True, file.with_suffix(".jsonl"))


def _run(options: argparse.Namespace, routes: list[Route]) -> str:
    released(options.released)  # once for all forks
    drives = {}
    for driver in options.drivers:
        upstream, ours = _of(options, UPSTREAM, driver), _of(options, OURS, driver)
        if UPSTREAM in options.sides and not options.table_only:
            print(f"{driver} under upstream's staging", flush=True)
            _drive_upstream(upstream, driver, routes)
        if OURS in options.sides and not options.table_only:
            print(f"{driver} under our staging", flush=True)
            scenarios.drive_due(routes, ours, partial(_ProbeExpert, options.released, driver))
        for route in routes:
            drives[route, driver, UPSTREAM] = _upstream_drive(scenarios_drive.stored(upstream, route))
            drives[route, driver, OURS] = _our_drive(scenarios_drive.stored(ours, route))
    return report(sorted(routes, key=lambda route: route.name), options.drivers, drives)


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    try:
        print(_run(options, _routes(options)))
    except ValueError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
