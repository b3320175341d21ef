"""The flags that the benchmarks of route files share, and the routes that they choose."""

import argparse
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from pathlib import Path

from benchmarks import leaderboard_routes as route_files
from benchmarks.leaderboard_routes import NO_SCENARIO, Route
from simulator.towns import files_in


def existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).resolve()


def holding(file: str) -> Callable[[str], Path]:
    def checkout(text: str) -> Path:
        if not (existing(text) / file).is_file():
            raise argparse.ArgumentTypeError(f"{text} has no {file}")
        return Path(text).resolve()

    return checkout


def folder(text: str) -> Path:
    """It need not exist yet."""
    if Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is a file, not a folder")
    return Path(text).resolve()


def seconds(text: str) -> float:
    if not float(text) > 0:
        raise argparse.ArgumentTypeError("it must be over 0")
    return float(text)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


class Parser(argparse.ArgumentParser):
    def convert_arg_line_to_args(self, arg_line: str) -> list[str]:
        """A blank line in a file of flags would be an empty argument, which as a path is the working directory."""
        return [arg_line.strip()] if arg_line.strip() else []


def common_parser(description: str | None) -> Parser:
    parser = Parser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter, fromfile_prefix_chars="@"
    )
    add = parser.add_argument_group("where things are").add_argument
    add("--maps", type=existing, required=True, help="a folder of towns, as .xodr or .xodr.gz files")
    add("--cache", type=folder, required=True, help="a folder for cut towns")
    add("--results", type=folder, required=True, help="a folder for each drive's result, log and trace")
    add = parser.add_argument_group("which routes").add_argument
    add("--routes", type=existing, nargs="+", required=True, help="route files, and folders of them")
    add("--types", nargs="+", default=["*"], help="only these scenario types; * and ? are wildcards")
    add("--ids", nargs="+", default=["*"], help="only these route ids, or names as printed; with wildcards too")
    add("--exclude", type=existing, nargs="+", default=[], help="none with the type and the place of one of these")
    add("--sample", type=positive, metavar="N", help="draw N, spread evenly over the types; --ids picks among them")
    add("--seed", type=positive, default=1, help="of the sample, the scenarios, the traffic and the dynamics")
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


def chosen(options: argparse.Namespace, known: Collection[str] | None = None) -> list[Route]:
    """`known` are the types that can be staged, if not all. Raises ValueError if there is nothing to drive."""
    routes = route_files.read(options.routes)
    types = {route.type for route in routes} - {NO_SCENARIO}
    if known is not None and (unknown := types.difference(known)):
        print("Left out, since this scenario_runner does not have them:", ", ".join(sorted(unknown)))
        types -= unknown
    if NO_SCENARIO in options.types or not options.sample:
        types.add(NO_SCENARIO)
    routes = _matching(routes, "--types", options.types, lambda route: [route.type])
    routes = route_files.without([each for each in routes if each.type in types], route_files.read(options.exclude))
    if not routes:
        raise ValueError("no route is left; check --routes, --types and --exclude")
    if options.sample:
        routes = route_files.sample(routes, options.sample, options.seed)
    routes = _matching(routes, "--ids", options.ids, lambda route: [route.id, route.name])
    if missing := {route.town for route in routes} - files_in(options.maps).keys():
        raise ValueError(f"--maps {options.maps} lacks {', '.join(sorted(missing))}")
    return routes
