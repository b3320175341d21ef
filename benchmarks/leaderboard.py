"""Our expert and PDM-Lite under the CARLA leaderboard's own evaluator, on the stand-in and without cameras.

    tests/isolated PYTHON -m benchmarks.leaderboard @FLAGS_FILE --results DIR --routes FILE_OR_FOLDER ...

PYTHON has carla 0.9.15, routewarden's dependencies and upstream's. A FLAGS_FILE has one `--flag=value` a line. Each
drive's result is stored in DIR, so the same command goes on where it stopped.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle threads would spin, and count as the drive's CPU time

import argparse
import math
from collections.abc import Callable
from pathlib import Path

from benchmarks.leaderboard_drive import drive, share_out
from benchmarks.leaderboard_evaluator import EXPERT, PDM_LITE, Evaluator, Upstream
from benchmarks.leaderboard_options import chosen, common_parser, holding, positive, seconds
from benchmarks.leaderboard_results import Result, load, table
from benchmarks.leaderboard_routes import Route, scenario_types


def add_upstream_flags(parser: argparse.ArgumentParser) -> None:
    leaderboard = holding("leaderboard/leaderboard_evaluator.py")
    scenario_runner = holding("srunner/scenarios/basic_scenario.py")
    carla_agents = holding("agents/navigation/global_route_planner.py")
    add = parser.add_argument_group("upstream's code").add_argument
    add("--leaderboard", type=leaderboard, required=True, help="a checkout of carla-simulator/leaderboard")
    add("--scenario-runner", type=scenario_runner, required=True, help="a checkout of carla-simulator/scenario_runner")
    add("--carla-agents", type=carla_agents, required=True, help="the folder that holds CARLA's `agents` package")
    add("--simlingo", type=holding("team_code/autopilot.py"), help="a checkout of RenzKa/simlingo, for PDM-Lite")


def _parser() -> argparse.ArgumentParser:
    parser = common_parser(__doc__)
    add_upstream_flags(parser)
    add = parser.add_argument_group("how to drive").add_argument
    add("--drivers", nargs="+", choices=[EXPERT, PDM_LITE], default=[EXPERT])
    add("--dynamics-off", action="store_true", help="draw the cars' dynamics for each route, up to 30%% off")
    add("--time-limit", type=seconds, default=math.inf, metavar="S", help="for tuning: stop after S simulated s")
    add("--stop-at-collision", action="store_true", help="for tuning: stop at the first collision")
    add("--trace", action="store_true", help="write each tick and each infraction to a .jsonl file beside the result")
    add("--again", choices=["all", "failed"], help="drive these routes again although they have a result")
    add("--jobs", type=positive, default=1, help="drives at a time")
    add("--table-only", action="store_true", help="drive nothing, and print what is stored")
    return parser


def _stored(options: argparse.Namespace, driver: str, route: Route) -> Path:
    suffix = "-off" if options.dynamics_off else ""
    return options.results / f"{driver}-seed{options.seed}{suffix}" / f"{route.name}.json"


def _is_due(result: Result | None, options: argparse.Namespace) -> bool:
    """A drive that was stopped early stands only for a run that would have stopped it too."""
    if result is None or result.scenario == "no result" or options.again == "all":
        return True
    if options.again == "failed" and result.counts and not result.clean:
        return True
    if result.stopped == "collision":
        return not options.stop_at_collision
    return result.stopped == "time limit" and options.time_limit > result.game_s + 1


def _drive_all(options: argparse.Namespace, driver: str, routes: list[Route]) -> None:
    routes = sorted(routes, key=lambda route: route.town)  # each town is then built or indexed once

    def prepare() -> Callable[[int], None]:
        evaluator = Evaluator(Upstream.of(driver, options))

        def drive_one(index: int) -> None:
            result = drive(evaluator, routes[index], options, _stored(options, driver, routes[index]))
            print(f"{index + 1}/{len(routes)} {driver} {result.line()}", flush=True)

        return drive_one

    share_out(len(routes), options.jobs, prepare)


def _run(options: argparse.Namespace, routes: list[Route]) -> None:
    results = {}
    for driver in options.drivers:
        files = {route: _stored(options, driver, route) for route in routes}
        if not options.table_only:
            _drive_all(options, driver, [route for route, file in files.items() if _is_due(load(file), options)])
        results[driver] = [result for result in map(load, files.values()) if result]
        print(f"{driver} has results for {len(results[driver])} of {len(routes)} routes")
    print(table(results))


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    if PDM_LITE in options.drivers and not options.simlingo:
        parser.error(f"{PDM_LITE} needs --simlingo")
    try:
        _run(options, chosen(options, scenario_types(options.scenario_runner)))
    except ValueError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
