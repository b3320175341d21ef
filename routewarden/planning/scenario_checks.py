"""Checks the scenarios that route files hold and that a plan asks for, for the built-in collector."""

import difflib
import sys
from collections import Counter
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
        raise InputError(f"{setting}: there is no scenario type {wanted.scenario[:80]!r}. {remedy}")
    if wanted.hazard not in ("", kind.family):
        raise InputError(f"{setting}: {kind.name} is of the family {kind.family}, not {wanted.hazard}. Name only one.")


def with_room(
    draft: PlanDraft, maps: Mapping[str, Path], default_towns: Collection[str], scratch: Path, problems: PlanProblems
) -> PlanDraft:
    """Finds out from the maps at hand which towns lack room for the types that the orders and the focus name."""
    user_types = draft.config.hazards.types
    asked: dict[Situation, str] = {order: "plan.orders" for order, _ in draft.ordered if order.scenario}
    if draft.generated_count or draft.frame_target:
        asked |= {focus: "plan.focus" for focus in draft.focus if focus.scenario}
    towns, question = draft.with_towns(default_towns).towns, Question("", {}, user_types)
    for wanted, setting in asked.items():
        _check_name(setting, wanted, registry.load(user_types))
        for town in towns_for(wanted, towns, None):
            if known := plan.town_on_server(town, maps):
                recipe = Generated(0, 0.0, scenario=wanted.scenario)
                route = Route(town, (), generated=recipe, source=f"{setting}, {wanted.scenario}")
                question.routes.setdefault(str(maps[known]), {})[f"{town}/{wanted.scenario}"] = route
    answer = ask(question, scratch)
    problems.fatal += [fault for fault in answer.bad_maps.values() if fault not in problems.fatal]
    no_room: dict[str, set[str]] = {}
    for key, fault in answer.unplannable.items():
        town, _, name = key.rpartition("/")
        if fault == NO_ROOM:
            no_room.setdefault(town, set()).add(name)
        else:
            problems.fatal.append(fault)
    for wanted, setting in asked.items():
        if (named := towns_for(wanted, towns, None)) and not towns_for(wanted, towns, no_room):
            problems.fatal.append(
                f"{setting}: there is no room for {wanted.scenario} in {', '.join(named)}. Name another town, or leave "
                "that type out."
            )
    return replace(draft, no_room=no_room)
