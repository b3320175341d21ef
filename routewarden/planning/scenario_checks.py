"""Checks the scenarios that route files hold and that a plan asks for, for the built-in collector."""

import difflib
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

from collector.scenarios import registry
from collector.scenarios.registry import ScenarioType
from collector.settings import HazardSettings
from routestore import plan
from routestore.errors import InputError
from routestore.generate import towns_for
from routestore.route_check import NO_ROOM, Question
from routestore.routes import Generated, Route
from routestore.situations import Situation
from routewarden.planning.draft import PlanDraft
from routewarden.planning.route_checks import PlanProblems, ask


def check_in_files(routes: Mapping[str, Route], settings: HazardSettings, problems: PlanProblems) -> None:
    """`routes` is by id."""
    with redirect_stdout(sys.stderr):  # a user's file may print, and `--json` has standard output to itself
        types = registry.load(settings.types)
    unknown = []
    for key, route in routes.items():
        for scenario in () if key in problems.bad_routes else route.scenarios:
            if scenario.type not in types:
                unknown.append((scenario.type, route.source))
                continue
            try:
                types[scenario.type].read(scenario.parameters)
            except InputError as error:
                problems.skippable.append(f"{route.source}: {error}")
                problems.bad_routes.add(key)
                break
    if unknown and not settings.drive_unstaged:
        counts = ", ".join(f"{kind[:80]} ({n})" for kind, n in Counter(kind for kind, _ in unknown).most_common(20))
        problems.fatal.append(
            f"{unknown[0][1]}: the built-in collector cannot stage these scenario types: {counts}. Declare them in "
            "hazards.types, use an external collector (collector.checkout or collector.command), leave their routes "
            "out with plan.skip_scenarios, or set hazards.drive_unstaged = true to drive the routes without them."
        )


def _check_name(setting: str, wanted: Situation, types: Mapping[str, ScenarioType]) -> None:
    if (kind := types.get(wanted.scenario)) is None:
        by_lower = {name.lower(): name for name in types}
        close = [by_lower[name] for name in difflib.get_close_matches(wanted.scenario.lower(), by_lower)]
        remedy = f"Did you mean {' or '.join(close)}?" if close else f"Choose from {', '.join(sorted(types))}."
        if members := registry.families(types).get(wanted.scenario):
            remedy = f"That is the family of {', '.join(members)}."
        raise InputError(f"{setting}: there is no scenario type {wanted.scenario[:80]!r}. {remedy}")
    if wanted.hazard not in ("", kind.family):
        raise InputError(f"{setting}: {kind.name} is of the family {kind.family}, not {wanted.hazard}. Name only one.")


def _types_without_room(
    names: Mapping[str, Collection[str]],
    user_types: str,
    maps: Mapping[str, Path],
    scratch: Path,
    problems: PlanProblems,
) -> dict[str, set[str]]:
    """`names` is by town, as is the answer. A town whose map is not at hand is taken to have room."""
    question = Question("", {}, user_types)
    for town, types in names.items():
        if known := plan.town_on_server(town, maps):
            for name in sorted(types):
                route = Route(town, (), generated=Generated(0, 0.0, scenario=name), source=f"A route for {name}")
                question.routes.setdefault(str(maps[known]), {})[f"{town}/{name}"] = route
    answer = ask(question, scratch)
    problems.fatal += [fault for fault in answer.bad_maps.values() if fault not in problems.fatal]
    no_room: dict[str, set[str]] = {}
    for key, fault in answer.unplannable.items():
        town, _, name = key.rpartition("/")
        if fault == NO_ROOM:
            no_room.setdefault(town, set()).add(name)
        elif fault not in problems.fatal:
            problems.fatal.append(fault)
    return no_room


def with_room(
    draft: PlanDraft, maps: Mapping[str, Path], default_towns: Collection[str], scratch: Path, problems: PlanProblems
) -> PlanDraft:
    """Finds out which towns lack room for the types and families that the orders and the focus name."""
    types, towns = registry.load(draft.config.hazards.types), draft.with_towns(default_towns).towns
    families = registry.families(types)
    asked: dict[Situation, str] = {order: "plan.orders" for order, _ in draft.ordered}
    if draft.generated_count or draft.frame_target:
        asked |= dict.fromkeys(draft.focus, "plan.focus")
    sought: defaultdict[str, set[str]] = defaultdict(set)
    for wanted, setting in asked.items():
        if wanted.scenario:
            _check_name(setting, wanted, types)
        named = towns_for(wanted, towns, None)
        # A family's routes are driven even with no room, so it is worth a search only if there is a town to choose.
        if wanted.scenario or (wanted.hazard and len(named) > 1):
            for town in named:
                sought[town].update([wanted.scenario] if wanted.scenario else families[wanted.hazard])
    no_room = _types_without_room(sought, draft.config.hazards.types, maps, scratch, problems)
    for lacking in no_room.values():
        lacking.update([family for family, members in families.items() if lacking.issuperset(members)])
    for wanted, setting in asked.items():
        needs_room = wanted.scenario and not wanted.hazard  # otherwise, another type of the family will do
        if needs_room and (named := towns_for(wanted, towns, None)) and not towns_for(wanted, towns, no_room):
            problems.fatal.append(
                f"{setting}: there is no room for {wanted.scenario} in {', '.join(named)}. Name another town, or leave "
                "that type out."
            )
    return replace(draft, no_room=no_room)
