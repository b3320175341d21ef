"""Turns a draft into a plan."""

import msgspec

from routestore import plan
from routestore.errors import InputError
from routestore.generate import fill, generate
from routestore.plan import Plan, Planned
from routewarden.planning.draft import PlanDraft, filters_of


def check_has_towns(draft: PlanDraft) -> None:
    if draft.towns or not (draft.generated_count or draft.ordered):
        return
    if draft.state.dropped.towns:
        raise InputError(
            "Every town to generate routes in is dropped. List another in plan.towns, or take one back with "
            "`routewarden drop --undo --town`."
        )
    raise InputError(
        "No town is known to generate routes in: neither the server nor the .xodr files of its install name "
        "one. List some in plan.towns."
    )


def make_plan(draft: PlanDraft) -> Plan:
    """The stored plan, followed by the new routes. The same draft always gives the same plan."""
    check_has_towns(draft)
    stored, settings = draft.state.plan, draft.config.plan
    new = msgspec.structs.replace(
        stored,
        routes=[*stored.routes, *draft.from_files, *_generated(draft), *_ordered(draft)],
        generated=stored.generated + draft.generated_count,
        ordered=stored.ordered | {order.key: number + 1 for order, number in draft.ordered},
        sources=stored.sources | dict.fromkeys(draft.sources, settings.repetitions),
        filters=filters_of(settings),
    )
    return new if draft.state.is_array_task else msgspec.structs.replace(new, routes=new.routes + draft.repeats_of(new))


def _generated(draft: PlanDraft) -> list[Planned]:
    settings, seed, first = draft.config.plan, draft.route_seed, draft.state.plan.generated
    share = settings.validation_share
    return [
        plan.entry(*generate(number, seed, draft.towns, settings.length_m, share, draft.focus, draft.no_room))
        for number in range(first, first + draft.generated_count)
        if number not in draft.state.recovered
    ]


def _ordered(draft: PlanDraft) -> list[Planned]:
    if not draft.ordered:
        return []
    seed, length_m = draft.route_seed, draft.config.plan.length_m
    routes = (
        plan.entry(fill(order, number, seed, draft.towns, length_m, draft.no_room), "training")
        for order, number in draft.ordered
    )
    known = {planned.name for planned in draft.state.plan.routes}  # a recovered plan may hold some
    return [planned for planned in routes if planned.name not in known]
