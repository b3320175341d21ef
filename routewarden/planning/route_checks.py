"""Checks the routes that are to join a plan, and gathers all that is wrong with them into one list."""

import subprocess
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from daemon.processes import bounded, launchers, tree
from routestore import plan
from routestore.display.text import count
from routestore.errors import InputError
from routestore.route_check import Answer, Question
from routestore.routes import Route

SKIP_REMEDY = "To go on without what cannot be planned, add --set plan.skip_unplannable=true."


@dataclass
class PlanProblems:
    """Each message is one line, with the place and the remedy."""

    fatal: list[str] = field(default_factory=list)
    skippable: list[str] = field(default_factory=list)  # of route files and their routes
    bad_routes: set[str] = field(default_factory=set)  # the ids of those that `skippable` tells of
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # warnings about the dataset, which are no part of any error

    def enforce(self, skip: bool) -> list[str]:
        """Raises InputError with every problem that stops the run. Otherwise returns the warnings."""
        lines = self.fatal + ([] if skip else self.skippable)
        remedy = [SKIP_REMEDY] if self.skippable and not skip else []
        if len(lines) == 1:
            raise InputError(" ".join(lines + remedy))
        if lines:
            raise InputError("\n".join([*lines, " ".join([f"These are all {len(lines):,} problems.", *remedy])]))
        return [*(f"Skipped: {line}" for line in self.skippable), *self.warnings]


def missing_town(town: str, place: str, towns: Collection[str]) -> str | None:
    """The message for a town that the server lacks. `place` is what asks for it."""
    if plan.town_on_server(town, towns):
        return None
    if other_spelling := next((known for known in towns if known.lower() == town.lower()), None):
        return f"{place}: the server has no {town}. Write it as {other_spelling}."
    return (
        f"{place}: the server has no {town}, only {', '.join(sorted(towns))}. Leave it out, or add the town: CARLA's "
        "additional maps for a real server, its .xodr in server.maps for the stand-in."
    )


def _place(routes: Mapping[str, Route]) -> str:
    first = next(iter(routes.values())).source
    return f"{first} and {count(len(routes) - 1, 'more route')}" if len(routes) > 1 else first


def _by_town(routes: Mapping[str, Route]) -> dict[str, dict[str, Route]]:
    groups: defaultdict[str, dict[str, Route]] = defaultdict(dict)
    for key, route in routes.items():
        groups[route.town][key] = route
    return groups


def check_towns(routes: Mapping[str, Route], towns: Collection[str], problems: PlanProblems) -> None:
    """`routes` is by id, here and below."""
    for town, group in _by_town(routes).items():
        if message := missing_town(town, _place(group), towns):
            problems.skippable.append(f"{message} plan.only_towns chooses routes by town.")
            problems.bad_routes.update(group)


def check_expert(expert: str, limit_s: float, run: Path) -> None:
    """Imports a user's expert in a process of its own, and ends whatever that starts."""
    launch = launchers.python_child("collector.preflight.route_check", run)
    env, problem = {**launch.env, tree.MARK: tree.new_mark(run)}, f"collector.expert = {expert!r}"
    ending = bounded.run(launch.argv, msgspec.json.encode(Question(expert, {})), str(run), env, limit_s, 0)
    last_output = f" Its last output:\n{ending.errors}" if ending.errors else ""
    if ending.code is None:
        raise InputError(
            f"{problem}: its import did not end within watchdog.start_s = {limit_s:g} s. Find what it waits for, or "
            f"allow more time.{last_output}"
        )
    if ending.code or not ending.output:
        raise InputError(
            f"{problem}: its import ended the process, with status {ending.code}. Correct it.{last_output}"
        )
    if fault := msgspec.json.decode(ending.output, type=Answer).bad_expert:
        raise InputError(fault)


def ask(question: Question, run: Path) -> Answer:
    if not question.routes:
        return Answer()
    launch = launchers.python_child("collector.preflight.route_check", run)
    asked = msgspec.json.encode(question)
    answer = subprocess.run(launch.argv, input=asked, capture_output=True, cwd=run, env=launch.env, check=False)
    if answer.returncode:
        last_output = answer.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(f"Checking {', '.join(question.routes)} failed: {last_output or answer.returncode}")
    return msgspec.json.decode(answer.stdout, type=Answer)


def check_on_maps(routes: Mapping[str, Route], maps: Mapping[str, Path], run: Path, problems: PlanProblems) -> None:
    """Plans each route whose map is at hand. A generated one stands for all in its town, so it cannot be skipped."""
    question = Question("", {})
    for town, group in _by_town(routes).items():
        if known := plan.town_on_server(town, maps):
            question.routes.setdefault(str(maps[known]), {}).update(group)
    answer = ask(question, run)
    for path, group in question.routes.items():
        if fault := answer.bad_maps.get(path):
            needed = any(route.generated for route in group.values())
            if needed:
                problems.fatal.append(fault)
            else:
                problems.skippable.append(f"{_place(group)}: {fault}")
            problems.bad_routes.update(group)
    for key, route in routes.items():
        if fault := answer.unplannable.get(key):
            (problems.fatal if route.generated else problems.skippable).append(fault)
            problems.bad_routes.add(key)
        if key in answer.detours:
            problems.warnings.append(answer.detours[key])
