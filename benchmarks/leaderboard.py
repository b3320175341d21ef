"""Our expert and PDM-Lite under the CARLA leaderboard's own evaluator, on the stand-in and without cameras.

    tests/isolated PYTHON -m benchmarks.leaderboard @FLAGS_FILE --results DIR --routes FILE_OR_FOLDER ...

PYTHON has carla 0.9.15, routewarden's dependencies and upstream's. A FLAGS_FILE has one `--flag=value` a line. Each
drive's result is stored in DIR, so the same command goes on where it stopped.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle threads would spin, and count as the drive's CPU time

import argparse
import ctypes
import math
from collections.abc import Callable
from contextlib import ExitStack
from fnmatch import fnmatchcase
from pathlib import Path

from benchmarks import leaderboard_routes as route_files
from benchmarks.leaderboard_drive import FORK, drive, forked
from benchmarks.leaderboard_evaluator import EXPERT, PDM_LITE, Evaluator, Upstream
from benchmarks.leaderboard_results import Result, load, table
from benchmarks.leaderboard_routes import NO_SCENARIO, Route
from simulator.towns import files_in


def _existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).resolve()


def _holding(file: str) -> Callable[[str], Path]:
    def checkout(text: str) -> Path:
        if not (_existing(text) / file).is_file():
            raise argparse.ArgumentTypeError(f"{text} has no {file}")
        return Path(text).resolve()

    return checkout


def _folder(text: str) -> Path:
    """It need not exist yet."""
    if Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is a file, not a folder")
    return Path(text).resolve()


def _seconds(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError("it must be over 0")
    return float(text)


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


class _Parser(argparse.ArgumentParser):
    def convert_arg_line_to_args(self, arg_line: str) -> list[str]:
        """A blank line in a file of flags would be an empty argument, which as a path is the working directory."""
        return [arg_line.strip()] if arg_line.strip() else []


def _parser() -> argparse.ArgumentParser:
    leaderboard = _holding("leaderboard/leaderboard_evaluator.py")
    scenario_runner = _holding("srunner/scenarios/basic_scenario.py")
    carla_agents = _holding("agents/navigation/global_route_planner.py")
    parser = _Parser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, fromfile_prefix_chars="@"
    )
    add = parser.add_argument_group("where things are").add_argument
    add("--leaderboard", type=leaderboard, required=True, help="a checkout of carla-simulator/leaderboard")
    add("--scenario-runner", type=scenario_runner, required=True, help="a checkout of carla-simulator/scenario_runner")
    add("--carla-agents", type=carla_agents, required=True, help="the folder that holds CARLA's `agents` package")
    add("--simlingo", type=_holding("team_code/autopilot.py"), help="a checkout of RenzKa/simlingo, for PDM-Lite")
    add("--maps", type=_existing, required=True, help="a folder of towns, as .xodr or .xodr.gz files")
    add("--cache", type=_folder, required=True, help="a folder for cut towns")
    add("--results", type=_folder, required=True, help="a folder for each drive's result, log and trace")
    add = parser.add_argument_group("which routes").add_argument
    add("--routes", type=_existing, nargs="+", required=True, help="route files, and folders of them")
    add("--types", nargs="+", default=["*"], help="only these scenario types; * and ? are wildcards")
    add("--ids", nargs="+", default=["*"], help="only these route ids, or names as printed; with wildcards too")
    add("--exclude", type=_existing, nargs="+", default=[], help="none with the type and the place of one of these")
    add("--sample", type=_positive, metavar="N", help="draw N, spread evenly over the types; --ids picks among them")
    add("--seed", type=_positive, default=1, help="of the sample, the scenarios, the traffic and the dynamics")
    add = parser.add_argument_group("how to drive").add_argument
    add("--drivers", nargs="+", choices=[EXPERT, PDM_LITE], default=[EXPERT])
    add("--dynamics-off", action="store_true", help="draw the cars' dynamics for each route, up to 30%% off")
    add("--time-limit", type=_seconds, default=math.inf, metavar="S", help="for tuning: stop after S simulated s")
    add("--stop-at-collision", action="store_true", help="for tuning: stop at the first collision")
    add("--trace", action="store_true", help="write each tick and each infraction to a .jsonl file beside the result")
    add("--again", choices=["all", "failed"], help="drive these routes again although they have a result")
    add("--jobs", type=_positive, default=1, help="drives at a time")
    add("--table-only", action="store_true", help="drive nothing, and print what is stored")
    return parser


def _matching(routes: list[Route], flag: str, patterns: list[str], names: Callable[[Route], list[str]]) -> list[Route]:
    """Raises ValueError for a pattern that matches nothing, since a slip would otherwise shrink the run unnoticed."""
    found: set[str] = set()
    for pattern in patterns:
        matches = {route.name for route in routes if any(fnmatchcase(name, pattern) for name in names(route))}
        if not matches:
            raise ValueError(f"{flag} {pattern} matches no route")
        found |= matches
    return [route for route in routes if route.name in found]


def _chosen(options: argparse.Namespace) -> list[Route]:
    """Raises ValueError if there is nothing to drive."""
    known = route_files.scenario_types(options.scenario_runner)
    routes = route_files.read(options.routes)
    if unknown := {route.type for route in routes} - known - {NO_SCENARIO}:
        print("Left out, since this scenario_runner does not have them:", ", ".join(sorted(unknown)))
    if NO_SCENARIO in options.types or not options.sample:
        known.add(NO_SCENARIO)
    routes = _matching(routes, "--types", options.types, lambda route: [route.type])
    routes = route_files.without([each for each in routes if each.type in known], route_files.read(options.exclude))
    if not routes:
        raise ValueError("no route is left; check --routes, --types and --exclude")
    if options.sample:
        routes = route_files.sample(routes, options.sample, options.seed)
    routes = _matching(routes, "--ids", options.ids, lambda route: [route.id, route.name])
    if missing := {route.town for route in routes} - files_in(options.maps).keys():
        raise ValueError(f"--maps {options.maps} lacks {', '.join(sorted(missing))}")
    return routes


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
    taken = FORK.Value(ctypes.c_long)

    def work() -> None:
        evaluator = Evaluator(Upstream.of(driver, options))
        while True:
            with taken.get_lock():
                index, taken.value = taken.value, taken.value + 1
            if index >= len(routes):
                return
            result = drive(evaluator, routes[index], options, _stored(options, driver, routes[index]))
            print(f"{index + 1}/{len(routes)} {driver} {result.line()}", flush=True)

    with ExitStack() as stack:
        workers = [stack.enter_context(forked(work)) for _ in range(min(options.jobs, len(routes)))]
        for worker in workers:
            worker.join()
    if any(worker.exitcode for worker in workers):
        raise SystemExit(f"The drives of {driver} ended with the error above.")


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
        _run(options, _chosen(options))
    except ValueError as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
