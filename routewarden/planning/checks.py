"""Checks a draft. Each check returns it without the routes that may be skipped, with warnings, or raises InputError."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from routestore import plan
from routestore.errors import InputError
from routestore.generate import generate
from routestore.plan import Planned
from routestore.routes import Route
from routewarden.planning import route_checks, scenario_checks
from routewarden.planning.draft import PlanDraft
from routewarden.planning.route_checks import PlanProblems


def check_without_server(
    draft: PlanDraft,
    problems: PlanProblems,
    scratch: Path,
    *,
    maps: Mapping[str, Path],
    server_towns: Collection[str] | None,
    default_towns: Collection[str],
) -> tuple[PlanDraft, list[str]]:
    """All that can be checked before a server starts. `problems` are those of reading the route files.

    `maps` are the OpenDRIVE files at hand, by town. `server_towns` is None if only a running server can list them.
    """
    config, routes = draft.config, _new_routes(draft)
    if not config.stages_scenarios and any(order.hazard or order.scenario for order, _ in draft.ordered):
        raise InputError("plan.orders asks for hazards, which only the built-in collector stages. Use that one.")
    if server_towns is not None:
        _check_towns(draft, server_towns, (), problems)
    samples = _sample_routes(draft, maps, default_towns)
    if config.collector.expert:
        route_checks.check_expert(config.collector.expert, config.watchdog.start_s, scratch)
    route_checks.check_on_maps(routes | samples, maps, scratch, problems)
    if config.stages_scenarios:
        scenario_checks.check_in_files(routes, config.hazards, problems)
        draft = scenario_checks.with_room(draft, maps, default_towns, scratch, problems)
    return _without_bad_routes(draft, problems)


def check_with_server(
    draft: PlanDraft, towns: Collection[str], pending: Sequence[Planned]
) -> tuple[PlanDraft, list[str]]:
    """`towns` are those that a server has listed."""
    problems = PlanProblems()
    _check_towns(draft, towns, pending, problems)
    return _without_bad_routes(draft, problems)


def _new_routes(draft: PlanDraft) -> dict[str, Route]:
    """By id, so that a route is checked once however often it is repeated."""
    by_id = {planned.id: planned for planned in draft.wanted_from_files}
    return {key: planned.route for key, planned in by_id.items()}


def _named_towns(draft: PlanDraft) -> dict[str, str]:
    """Each town that the settings name for generated routes, to the setting that names it."""
    towns = dict.fromkeys(draft.towns, "plan.towns")
    towns |= {focus.town: "plan.focus" for focus in draft.focus if focus.town}
    return towns | {order.town: "plan.orders" for order, _ in draft.ordered if order.town}


def _check_towns(draft: PlanDraft, towns: Collection[str], pending: Sequence[Planned], problems: PlanProblems) -> None:
    first_in_town = {planned.town: planned for planned in reversed(pending)}
    wanted = _named_towns(draft) | {town: planned.route.source for town, planned in first_in_town.items()}
    for town, place in wanted.items():
        if message := route_checks.missing_town(town, place, towns):
            problems.fatal.append(message)
    route_checks.check_towns(_new_routes(draft), towns, problems)


def _sample_routes(draft: PlanDraft, maps: Mapping[str, Path], default_towns: Collection[str]) -> dict[str, Route]:
    """One generated route in each of the user's own maps, to show that the map can be driven."""
    config = draft.config
    if not (draft.to_generate or (draft.frame_target and not draft.state.plan.generated)):
        return {}
    samples = {}
    for town in (*draft.with_towns(default_towns).towns, *_named_towns(draft)):
        if town in maps and (config.server.maps or not plan.NUMBERED_TOWN.fullmatch(town)):
            route, _ = generate(0, config.seed, [town], config.plan.length_m, 0)
            samples[town] = msgspec.structs.replace(route, source=str(maps[town]))
    return samples


def _without_bad_routes(draft: PlanDraft, problems: PlanProblems) -> tuple[PlanDraft, list[str]]:
    warnings = problems.enforce(draft.config.plan.skip_unplannable)
    draft = replace(
        draft, from_files=[planned for planned in draft.from_files if planned.id not in problems.bad_routes]
    )
    if problems.skippable and not draft.size and not draft.frame_target:
        raise InputError("\n".join([*warnings, "No route is left to drive. Mend one of these, or name others."]))
    return draft, [*problems.notes, *warnings]
