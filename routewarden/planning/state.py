"""What a dataset holds that planning starts from."""

from dataclasses import dataclass, replace

from routestore import dropped, files, identity, plan
from routestore.dropped import Dropped
from routestore.generate import index_of
from routestore.layout import Layout
from routestore.plan import Plan


@dataclass(frozen=True, kw_only=True)
class PlanState:
    plan: Plan
    dropped: Dropped
    run: str | None  # the <run> folder, if a server has ever answered
    is_array_task: bool  # a task drives its part of the plan, and adds nothing
    needs_saving: bool = False  # the plan has no copy with a checksum
    was_lost: bool = False  # the plan holds only what could be recovered
    recovered: frozenset[int] = frozenset()  # the numbers of the generated routes among those


def read_state(layout: Layout) -> PlanState:
    stored = identity.load(layout)
    state = PlanState(
        plan=plan.load(layout),
        dropped=dropped.load(layout),
        run=stored.run if stored else None,
        is_array_task=layout.task is not None,
    )
    if state.is_array_task or files.read_copy(layout.plan) is not None:
        return state
    return _recovered(layout, replace(state, needs_saving=True))


def _recovered(layout: Layout, state: PlanState) -> PlanState:
    """If the plan is lost or damaged, begins it again from its intact entries and the published routes."""
    intact = list(filter(plan.is_whole, state.plan.routes))
    if intact and len(intact) == len(state.plan.routes):
        return state
    by_name = {planned.name: planned for planned in (*intact, *plan.recover(layout))}
    numbers = (index_of(planned.route) for planned in by_name.values())
    return replace(
        state,
        plan=Plan(routes=list(by_name.values())),
        was_lost=bool(by_name or layout.all_journals()),
        recovered=frozenset(number for number in numbers if number is not None),
    )
