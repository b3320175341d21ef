"""Writes the plan."""

from dataclasses import replace

import msgspec

from routestore import plan
from routestore.layout import Layout
from routestore.plan import Planned
from routewarden.planning.build import make_plan
from routewarden.planning.draft import PlanDraft


def commit(layout: Layout, draft: PlanDraft, extra_routes: int = 0) -> tuple[PlanDraft, list[Planned]]:
    """Stores the draft's plan, with `extra_routes` more generated ones.

    Returns a draft of the new plan that adds nothing to it, and the routes that were added.
    """
    before = draft.state
    new = make_plan(replace(draft, generated_count=draft.generated_count + extra_routes))
    if before.needs_saving or new != before.plan:
        plan.save(layout, new)
    after = replace(before, plan=new, needs_saving=False, recovered=frozenset())
    added = new.routes[len(before.plan.routes) :]
    return replace(draft, state=after, from_files=(), generated_count=0, ordered=()), added


def postpone(layout: Layout, draft: PlanDraft) -> None:
    """Leaves the new routes to the next run, which is to read their files again."""
    stored = draft.state.plan
    if stored.sources.keys() & draft.sources:
        plan.save(layout, msgspec.structs.replace(stored, sources=stored.sources | dict.fromkeys(draft.sources, 0)))
