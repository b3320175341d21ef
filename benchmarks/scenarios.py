"""By scenario type: how many routes have their scenario played, and how many are accepted at the first attempt.

    tests/isolated python -m benchmarks.scenarios --maps DIR --cache DIR --results DIR --routes FILE_OR_FOLDER ...

The collector's own Driver drives them on the stand-in, without pictures, and the gate judges their evidence and labels.
Each outcome is stored, so the same command goes on where it stopped. A file named as @FILE has one flag a line.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle threads would spin, and count as the drive's CPU time

import argparse
import math
from collections import Counter
from itertools import groupby

from benchmarks.leaderboard_drive import share_out
from benchmarks.leaderboard_options import chosen, common_parser, positive, seconds
from benchmarks.leaderboard_results import markdown
from benchmarks.leaderboard_routes import Route
from benchmarks.leaderboard_towns import Towns
from benchmarks.scenarios_drive import TIME_LIMIT, Outcome, RouteExpert, drive_all, load, stored

POP_RANGES_M = (50, 100, 150, 200)
POP_COLUMN_M = 100
STRIP_M = 1000.0


def _parser() -> argparse.ArgumentParser:
    parser = common_parser(__doc__)
    add = parser.add_argument_group("how to drive").add_argument
    add("--cut", action="store_true", help="for tuning: cut Town11 to Town13 to the roads near each route")
    add("--dynamics-off", action="store_true", help="draw the cars' dynamics for each server, up to 30%% off")
    add("--time-limit", type=seconds, default=math.inf, metavar="S", help="for tuning: stop after S simulated s")
    add("--drive-on", action="store_true", help="do not end a drive at its first infraction")
    add("--stop-at-collision", action="store_true", help="with --drive-on: end it at its first collision after all")
    add("--trace", action="store_true", help="write each tick to a .jsonl file beside the outcome")
    add("--again", choices=["all", "failed"], help="drive these routes again although they have an outcome")
    add("--jobs", type=positive, default=1, help="servers at a time")
    add("--table-only", action="store_true", help="drive nothing, and print what is stored")
    return parser


def _is_due(outcome: Outcome | None, options: argparse.Namespace) -> bool:
    """A drive that was stopped early stands only for a run that would have stopped it too."""
    if outcome is None or options.again == "all":
        return True
    if options.again == "failed" and (outcome.reason or not outcome.played):
        return True
    return outcome.reason == TIME_LIMIT and options.time_limit > outcome.game_s


def _by_place(route: Route) -> tuple[str, int, float, str]:
    """A strip of a town at a time. The stand-in makes scenery as it is needed, and keeps only the latest."""
    start = route.points[0]
    return route.town, math.floor(start.real / STRIP_M), start.imag, route.name


def drive_due(routes: list[Route], options: argparse.Namespace, expert: RouteExpert | None = None) -> None:
    """Each town is loaded once. `expert` drives in place of the built-in one."""
    due = [route for route in routes if _is_due(load(stored(options, route)), options)]
    towns = Towns(options.maps, options.cache)
    due.sort(key=_by_place)
    maps = {route: towns.folder_for(route) if options.cut else options.maps for route in due}
    blocks = [list(block) for _, block in groupby(due, lambda route: (route.town, maps[route]))]
    share_out(len(blocks), options.jobs, lambda: lambda at: drive_all(blocks[at], maps[blocks[at][0]], options, expert))


def _share(count: int, total: int) -> str:
    return f"{count} of {total}" + (f" ({count / total:.1%})" if total >= 20 else "")


def _row(kind: str, outcomes: list[Outcome]) -> list[str]:
    reasons = Counter(outcome.reason for outcome in outcomes if outcome.reason)
    return [
        kind,
        _share(sum(outcome.played for outcome in outcomes), len(outcomes)),
        _share(sum(not outcome.reason for outcome in outcomes), len(outcomes)),
        str(sum(pop.distance_m < POP_COLUMN_M for outcome in outcomes for pop in outcome.pops)),
        ", ".join(f"{reason} {count}" for reason, count in reasons.most_common()),
    ]


def table(outcomes: list[Outcome]) -> str:
    rows = [["Type", "Played", "Accepted", f"Pops within {POP_COLUMN_M} m", "Reasons"]]
    kinds = sorted({outcome.type for outcome in outcomes})
    rows += [_row(kind, [outcome for outcome in outcomes if outcome.type == kind]) for kind in kinds]
    away_m = [pop.distance_m for outcome in outcomes for pop in outcome.pops]
    ranges = [f"{sum(each < range_m for each in away_m)} within {range_m} m" for range_m in POP_RANGES_M]
    game_s, cpu_s = sum(outcome.game_s for outcome in outcomes), sum(outcome.cpu_s for outcome in outcomes)
    return "\n".join(
        [
            markdown([*rows, _row("All", outcomes)]),
            f"Actors that appeared, vanished or jumped in view: {', '.join(ranges)}, {len(away_m)} in all",
            f"{game_s:.0f} simulated seconds took {cpu_s:.0f} s of CPU",
        ]
    )


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    try:
        routes = chosen(options)
        if not options.table_only:
            drive_due(routes, options)
        outcomes = [outcome for route in routes if (outcome := load(stored(options, route)))]
    except ValueError as error:
        parser.error(str(error))
    print(f"{len(outcomes)} of {len(routes)} routes have an outcome")
    print(table(outcomes))


if __name__ == "__main__":
    main()
