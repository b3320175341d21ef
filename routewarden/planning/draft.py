"""A draft: the stored plan, and what a request adds to it."""

import math
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from daemon.policy.ledger import Ledger
from routestore import plan
from routestore.display.text import count
from routestore.frames import presets
from routestore.frames.rig import Rig
from routestore.generate import NoRoom
from routestore.plan import Plan, Planned
from routestore.settings import PlanSettings
from routestore.situations import Focus, Order
from routewarden.config import Config
from routewarden.planning.route_checks import PlanProblems
from routewarden.planning.state import PlanState

MEAN_SPEED_MPS = 4.6  # of a typical drive, stops included
_EVALUATION_BIT = 1 << 62


@dataclass(frozen=True, kw_only=True)
class PlanDraft:
    config: Config
    state: PlanState
    towns: Sequence[str]  # to generate routes in; empty until they are chosen
    focus: Sequence[Focus]
    rig: Rig = presets.CAMERA  # as the run read it at its start
    sources: Sequence[str] = ()  # the route files and folders that this request reads
    from_files: Sequence[Planned] = ()  # their routes that the plan lacks
    held_out_by: Sequence[str] = ()  # the names that put some of those into the validation split
    generated_count: int = 0  # how many numbered routes follow the plan's last one, recovered ones included
    ordered: Sequence[tuple[Order, int]] = ()  # each missing route of an order, by its number in that order
    no_room: NoRoom = field(default_factory=dict)  # for the types that the orders and the focus name

    @property
    def frame_target(self) -> int:
        return 0 if self.state.is_array_task else self.config.plan.frames

    @property
    def wanted_from_files(self) -> list[Planned]:
        return [planned for planned in self.from_files if not self.state.dropped.covers(planned)]

    @property
    def to_generate(self) -> int:
        new = self.generated_count - len(self.state.recovered) + len(self.ordered)
        if not self.config.eval.enabled or self.state.is_array_task:
            return new
        return new * self.config.plan.repetitions + len(self.repeats_of(self.state.plan))

    def repeats_of(self, stored: Plan) -> list[Planned]:
        """The repetitions of its generated routes that an evaluation's plan lacks. A dataset has none."""
        if not self.config.eval.enabled:
            return []
        routes = ((planned.route, planned.split) for planned in stored.routes if not planned.repetition)
        generated = ((route, split) for route, split in routes if route.generated)
        return list(plan.new_entries(stored, generated, self.config.plan.repetitions))

    @property
    def route_seed(self) -> int:
        """An evaluation's generated routes are never those that `run` generates from the same seed."""
        return self.config.seed ^ _EVALUATION_BIT if self.config.eval.enabled else self.config.seed

    @property
    def size(self) -> int:
        """Of the plan that it will make."""
        return len(self.state.plan.routes) + len(self.from_files) + self.to_generate

    @property
    def held_out_note(self) -> str:
        """Says how many new routes go to the validation split, and for which names. Empty if none."""
        routes = sum(planned.split == "validation" for planned in self.from_files)
        names = f", from {', '.join(self.held_out_by)}" if self.held_out_by else ""
        return f"Held out for validation: {count(routes, 'route')}{names}." if routes else ""

    def routes_short(self, ledger: Ledger, suspended_towns: Collection[str] = ()) -> int:
        """How many more routes the target of frames seems to need, beyond those that are pending and can be driven."""
        counts, frames = ledger.counts, ledger.totals.frames
        if frames >= self.frame_target:
            return 0
        frames_per_route = (
            frames / counts.accepted if frames else self.config.plan.length_m / MEAN_SPEED_MPS * self.rig.rate_hz
        )
        suspended = sum(planned.town in suspended_towns for planned in ledger.pending()) if suspended_towns else 0
        return max(0, math.ceil((self.frame_target - frames) / frames_per_route) - counts.pending + suspended)

    def with_towns(self, available: Collection[str]) -> "PlanDraft":
        """Chooses the towns for generated routes, unless the settings name some or they are chosen already."""
        if self.towns or self.config.plan.towns:
            return self
        usual = usual_towns(available, any_name=bool(self.config.server.maps))
        return replace(self, towns=[town for town in usual if town not in self.state.dropped.towns])

    def without_towns(self, towns: Collection[str]) -> "PlanDraft":
        return replace(
            self,
            towns=[town for town in self.towns if town not in towns],
            focus=[focus for focus in self.focus if focus.town not in towns],
        )


def usual_towns(towns: Collection[str], any_name: bool = False) -> list[str]:
    """Without large maps, and without the layered `_Opt` versions of other towns.

    A real server also lists levels that have no roads, so names other than `Town<digits>` count only with `any_name`.
    """
    named = sorted(town for town in towns if any_name or plan.NUMBERED_TOWN.fullmatch(town))
    distinct = [town for town in named if not (town.endswith("_Opt") and town.removesuffix("_Opt") in towns)]
    return [town for town in distinct if town not in plan.LARGE_MAPS] or distinct


def filters_of(settings: PlanSettings) -> list[list[str]]:
    """As the plan stores them."""
    filters = [settings.only_towns, settings.only_scenarios, settings.skip_scenarios]
    return [sorted(values) for values in filters] if any(filters) else []


def make_draft(config: Config, named: Sequence[str], state: PlanState, root: Path) -> tuple[PlanDraft, PlanProblems]:
    """`named` are the route files of this request. Returns the draft, and what was found wrong in reading them."""
    draft = PlanDraft(config=config, state=state, towns=config.plan.towns, focus=config.plan.focus)
    draft = draft.without_towns(state.dropped.towns)
    problems = PlanProblems()
    if state.is_array_task:
        return draft, problems
    total = max(config.plan.count, max(state.recovered, default=-1) + 1)
    draft = replace(
        draft,
        sources=_sources_to_read(config.plan, named, state),
        generated_count=max(0, total - state.plan.generated),
        ordered=_missing_ordered(config.plan.orders, state),
    )
    # Route files may be deleted once they are in the plan, so a lost plan does without them.
    gone = [path for path in draft.sources if state.was_lost and path not in named and not os.path.exists(path)]
    problems.notes += [
        f"The plan was lost and {path} is gone, so only its published routes are in the plan again. "
        "To get the others back, restore it and name it with --routes."
        for path in gone
    ]
    if paths := [Path(path) for path in draft.sources if path not in gone]:
        draft = _with_files(draft, paths, root, problems)
    return draft, problems


def _sources_to_read(settings: PlanSettings, named: Sequence[str], state: PlanState) -> list[str]:
    """Those named now, and those that may hold more for the plan than when they were last read."""
    filters_changed = filters_of(settings) != state.plan.filters
    stale = (
        path
        for path in settings.routes
        if state.plan.sources.get(path, 0) < settings.repetitions or (filters_changed and os.path.exists(path))
    )
    return list(dict.fromkeys([*named, *stale]))


def _missing_ordered(orders: Sequence[Order], state: PlanState) -> list[tuple[Order, int]]:
    merged: dict[str, Order] = {}
    for order in orders:
        earlier = merged[order.key].routes if order.key in merged else 0
        merged[order.key] = msgspec.structs.replace(order, routes=earlier + order.routes)
    return [
        (order, number)
        for key, order in merged.items()
        for number in range(state.plan.ordered.get(key, 0), order.routes)
    ]


def _with_files(draft: PlanDraft, paths: list[Path], root: Path, problems: PlanProblems) -> PlanDraft:
    from routestore import route_files  # slow to import, and resuming reads no XML

    settings, stored = draft.config.plan, draft.state.plan
    reading = route_files.read(paths, settings, root)
    problems.skippable += reading.faults
    unmatched = route_files.unmatched_filters(reading, settings)
    if reading.routes or reading.faults or stored.routes:
        problems.warnings += unmatched
    else:
        problems.fatal += [
            *unmatched,
            "No route of these files passes all of plan.only_towns, plan.only_scenarios and plan.skip_scenarios. "
            "Widen one of them.",
        ]
    for_validation = {plan.entry(route, split).id for route, split in reading.routes if split == "validation"}
    if trained_on := for_validation & {planned.id for planned in stored.routes if planned.split == "training"}:
        problems.warnings.append(
            f"The plan already has {count(len(trained_on), 'route')} of these validation files for training, "
            "and a route keeps its split. To hold them out, collect into a new folder."
        )
    return replace(
        draft,
        from_files=list(plan.new_entries(stored, reading.routes, settings.repetitions)),
        held_out_by=[name for name, _ in reading.held_out_by.most_common(3)],
    )
