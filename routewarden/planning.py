"""Turns settings into a plan, checks it, and extends it while the daemon runs."""

import math
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import msgspec

from daemon.policy.ledger import Ledger
from routestore import dropped, files, identity, plan
from routestore.display.text import count as counted
from routestore.errors import InputError
from routestore.frames.clock import FRAME_S
from routestore.generate import fill, generate, index_of
from routestore.layout import Layout
from routestore.plan import Planned
from routestore.records import ServerFacts
from routestore.routes import Route
from routestore.situations import Order
from routewarden import route_checks
from routewarden.config import Config
from routewarden.fingerprint import fingerprint
from routewarden.route_checks import PlanProblems

METRES_A_FRAME = 4.6 * FRAME_S  # at the mean speed of a typical drive, stops included
FRUITLESS_ROUTES = 20  # generated in a row without a clean frame, after which a target of frames is given up


def usual_towns(towns: Collection[str], any_name: bool = False) -> list[str]:
    """Without large maps, and without the layered twins of others.

    A real server also lists levels that have no roads, so names other than `Town<digits>` count only with `any_name`.
    """
    named = sorted(town for town in towns if any_name or plan.NUMBERED_TOWN.fullmatch(town))
    distinct = [town for town in named if not (town.endswith("_Opt") and town.removesuffix("_Opt") in towns)]
    return [town for town in distinct if town not in plan.LARGE_MAPS] or distinct


class Planning:
    """The daemon's `Work`. Making one reads and checks, and changes no file: `commit` does."""

    def __init__(self, layout: Layout, config: Config, named: Sequence[str], maps: Mapping[str, Path]) -> None:
        self._layout, self._config, self._maps = layout, config, maps
        self.plan = plan.load(layout)
        self._dropped = dropped.load(layout)
        self._unsaved = layout.task is None and files.read_copy(layout.plan) is None
        self._lost = False
        recovered = self._recover() if self._unsaved else []
        self._recovered = {index for planned in recovered if (index := index_of(planned.route)) is not None}
        self.frame_target = config.plan.frames if layout.task is None else 0
        self.town_block = config.plan.town_block
        self.towns = self._not_dropped(config.plan.towns)
        stored = identity.load(layout)
        self.run = stored.run if stored else None
        self._met: ServerFacts | None = None
        self._fruitful: tuple[int, int] | None = None  # frames, and generated routes, when frames last grew
        filters = [config.plan.only_towns, config.plan.only_scenarios, config.plan.skip_scenarios]
        self._filters = [sorted(values) for values in filters] if any(filters) else []
        self._sources = self._to_read(named) if layout.task is None else []
        self.additions: list[Planned] = []
        self.warnings: list[str] = []  # for the user, before anything is driven
        self._held_out_by: list[str] = []
        self._problems = PlanProblems()
        if sources := self._still_there(named):
            self._read_sources(sources)
        count = max([config.plan.count, *(index + 1 for index in self._recovered)])
        self._new = range(self.plan.generated, count if layout.task is None else 0)
        self._focus = [one for one in config.plan.focus if one.town not in self._dropped.towns]
        orders: dict[str, Order] = {}
        for order in config.plan.orders:
            earlier = orders[order.key].routes if order.key in orders else 0
            orders[order.key] = msgspec.structs.replace(order, routes=earlier + order.routes)
        self._ordered = [
            (order, index)
            for key, order in (orders if layout.task is None else {}).items()
            for index in range(self.plan.ordered.get(key, 0), order.routes)
        ]
        self.needs_server = self.refused = False

    def _recover(self) -> list[Planned]:
        """For a plan without a checksum. If it is lost or damaged, begins it again and returns what is left of it."""
        whole = list(filter(plan.is_whole, self.plan.routes))
        if whole and len(whole) == len(self.plan.routes):
            return []
        routes = list({planned.name: planned for planned in (*whole, *plan.recover(self._layout))}.values())
        self._lost = bool(routes or self._layout.all_journals())
        self.plan = plan.Plan(routes=routes)
        return routes

    def _still_there(self, named: Sequence[str]) -> list[str]:
        """The sources to read. Route files may be deleted once they are in the plan, so a lost plan does without."""
        gone = [path for path in self._sources if self._lost and path not in named and not os.path.exists(path)]
        self.warnings += [
            f"The plan was lost and {path} is gone, so only its published routes are in the plan again. "
            "To get the others back, restore it and name it with --routes."
            for path in gone
        ]
        return [path for path in self._sources if path not in gone]

    def _not_dropped(self, towns: Collection[str]) -> list[str]:
        return [town for town in towns if town not in self._dropped.towns]

    @property
    def wanted_additions(self) -> list[Planned]:
        return [planned for planned in self.additions if not self._dropped.covers(planned)]

    def _to_read(self, named: Sequence[str]) -> list[str]:
        """Those named now, and those that may hold more for the plan than when they were last read."""
        settings, refiltered = self._config.plan, self._filters != self.plan.filters
        stale = (
            path
            for path in settings.routes
            if self.plan.sources.get(path, 0) < settings.repetitions or (refiltered and os.path.exists(path))
        )
        return list(dict.fromkeys([*named, *stale]))

    def _read_sources(self, sources: Sequence[str]) -> None:
        from routestore import route_files  # an XML parser is no part of resuming

        settings, problems = self._config.plan, self._problems
        reading = route_files.read(map(Path, sources), settings, self._layout.root)
        self.additions = list(plan.new_entries(self.plan, reading.routes, settings.repetitions))
        problems.skippable += reading.faults
        unmatched = route_files.unmatched_filters(reading, settings)
        if reading.routes or reading.faults or self.plan.routes:
            problems.warnings += unmatched
        else:
            problems.fatal += [
                *unmatched,
                "No route of these files passes all of plan.only_towns, plan.only_scenarios and plan.skip_scenarios. "
                "Widen one of them.",
            ]
        for_validation = {plan.entry(*found).id for found in reading.routes if found[1] == "validation"}
        trained_on = for_validation & {planned.id for planned in self.plan.routes if planned.split == "training"}
        if trained_on:
            problems.warnings.append(
                f"The plan already has {counted(len(trained_on), 'route')} of these validation files for training, "
                "and a route keeps its split. To hold them out, collect into a new folder."
            )
        self._held_out_by = [name for name, _ in reading.held_out_by.most_common(3)]

    @property
    def held_out(self) -> str:
        """Says how many of the additions go to the validation split, and for which names. Empty if none."""
        routes = sum(planned.split == "validation" for planned in self.additions)
        names = f", from {', '.join(self._held_out_by)}" if self._held_out_by else ""
        return f"Held out for validation: {counted(routes, 'route')}{names}." if routes else ""

    @property
    def to_generate(self) -> int:
        return len(self._new) - len(self._recovered) + len(self._ordered)

    @property
    def size(self) -> int:
        """Of the plan, once committed."""
        return len(self.plan.routes) + len(self.additions) + self.to_generate

    def _generating_towns(self) -> dict[str, str]:
        """Each town that the settings name, to the setting."""
        wanted = dict.fromkeys(self.towns, "plan.towns") | {one.town: "plan.focus" for one in self._focus if one.town}
        return wanted | {order.town: "plan.orders" for order, _ in self._ordered if order.town}

    def _added_routes(self) -> dict[str, Route]:
        """By id, so that a route is checked once however often it is repeated."""
        by_id = {planned.id: planned for planned in self.wanted_additions}
        return {key: planned.route for key, planned in by_id.items()}

    def _check_towns(self, routes: Mapping[str, Route], towns: Collection[str], pending: Sequence[Planned]) -> None:
        firsts = {planned.town: planned for planned in reversed(pending)}
        wanted = self._generating_towns() | {town: one.route.source for town, one in firsts.items()}
        self._problems.fatal += filter(None, (route_checks.missing_town(*each, towns) for each in wanted.items()))
        route_checks.check_towns(routes, towns, self._problems)

    def _trial_routes(self, default_towns: Collection[str]) -> dict[str, Route]:
        """One generated route shows that a user's own map can be driven."""
        config = self._config
        if not (self.to_generate or (self.frame_target and not self.plan.generated)):
            return {}
        towns = [*(self.towns or self._usual(default_towns)), *self._generating_towns()]
        return {
            town: msgspec.structs.replace(
                generate(0, config.seed, [town], config.plan.length_m, 0)[0], source=str(self._maps[town])
            )
            for town in towns
            if town in self._maps and (config.server.maps or not plan.NUMBERED_TOWN.fullmatch(town))
        }

    def _settle_problems(self) -> None:
        """Raises InputError with all of them, or leaves out the routes that may be skipped."""
        problems, self._problems = self._problems, PlanProblems()
        warnings = problems.enforce(self._config.plan.skip_unplannable)
        self.additions = [planned for planned in self.additions if planned.id not in problems.bad_routes]
        if problems.skippable and not self.size and not self.frame_target:
            raise InputError("\n".join([*warnings, "No route is left to drive. Mend one of these, or name others."]))
        self.warnings += warnings

    def check(self, towns: Collection[str] | None, scratch: Path, default_towns: Collection[str] = ()) -> None:
        """All that can be checked with no server. `towns` is None if only the server can list them."""
        routes, collector, problems = self._added_routes(), self._config.collector, self._problems
        if collector.is_external and any(order.hazard for order, _ in self._ordered):
            raise InputError("plan.orders asks for hazards, which only the built-in collector stages. Use that one.")
        if towns is not None:
            self._check_towns(routes, towns, ())
        trials = self._trial_routes(default_towns)
        if collector.expert:
            route_checks.check_expert(collector.expert, self._config.watchdog.start_s, scratch)
        route_checks.check_on_maps(routes | trials, self._maps, scratch, problems)
        if not (collector.is_external or self._config.hazards.drive_unstaged):
            route_checks.check_scenarios(routes, problems)
        self._settle_problems()

    def _usual(self, towns: Collection[str]) -> list[str]:
        if self._config.plan.towns:  # and all of them are dropped
            return []
        return self._not_dropped(usual_towns(towns, any_name=bool(self._config.server.maps)))

    def choose_towns(self, towns: Collection[str]) -> None:
        self.towns = self.towns or self._usual(towns)

    def check_has_towns(self, more: int = 0) -> None:
        if self.towns or not (self._new or self._ordered or more):
            return
        if self._dropped.towns:
            raise InputError(
                "Every town to generate routes in is dropped. List another in plan.towns, or take one back with "
                "`routewarden drop --undo --town`."
            )
        raise InputError(
            "No town is known to generate routes in: neither the server nor the .xodr files of its install name "
            "one. List some in plan.towns."
        )

    def commit(self, more: int = 0) -> list[Planned]:
        """Stores and returns the additions, with `more` generated routes beyond the count."""
        settings, seed, count = self._config.plan, self._config.seed, len(self._new) + more
        self.check_has_towns(more)
        for index in range(self.plan.generated, self.plan.generated + count):
            route, split = generate(index, seed, self.towns, settings.length_m, settings.validation_share, self._focus)
            if index not in self._recovered:
                self.additions.append(plan.entry(route, split))
        known = {planned.name for planned in self.plan.routes} if self._ordered else set()  # after a lost plan
        for order, index in self._ordered:
            planned = plan.entry(fill(order, index, seed, self.towns, settings.length_m), "training")
            self.additions += [] if planned.name in known else [planned]
        ordered = self.plan.ordered | {order.key: index + 1 for order, index in self._ordered}
        sources = self.plan.sources | dict.fromkeys(self._sources, settings.repetitions)
        added, self.additions, self.needs_server = self.additions, [], False
        self._new, self._recovered, self._ordered = range(0), set(), []
        if (
            added
            or count
            or self._unsaved
            or (sources, ordered, self._filters) != (self.plan.sources, self.plan.ordered, self.plan.filters)
        ):
            self.plan.routes += added
            self.plan.generated += count
            self.plan.sources, self.plan.ordered, self.plan.filters = sources, ordered, self._filters
            plan.save(self._layout, self.plan)
            self._unsaved = False
        return added

    def check_server(self, server: ServerFacts, ledger: Ledger) -> None:
        self._check_towns(self._added_routes(), server.towns, ledger.pending())
        self._settle_problems()

    def meet(self, server: ServerFacts, ledger: Ledger) -> list[Planned]:
        if server == self._met:
            return []
        self.refused = self.needs_server  # unless the next two lines pass
        self.check_server(server, ledger)
        self.run = identity.settle(self._layout, server.standin, fingerprint(self._config, server.version)).run
        self.refused = False
        self._met = server
        self.choose_towns(server.towns)
        return self.commit()

    def postpone(self) -> None:
        """Leaves the additions to the next run, which is to read their files again."""
        if self.plan.sources.keys() & self._sources:
            self.plan.sources |= dict.fromkeys(self._sources, 0)
            plan.save(self._layout, self.plan)

    def routes_short(self, ledger: Ledger, bad_towns: Collection[str] = ()) -> int:
        """How many more routes the target of frames looks like needing, beyond those pending in good towns."""
        counts, frames = ledger.counts, ledger.totals.frames
        if frames >= self.frame_target:
            return 0
        usual = frames / counts.accepted if frames else self._config.plan.length_m / METRES_A_FRAME
        put_off = sum(planned.town in bad_towns for planned in ledger.pending()) if bad_towns else 0
        return max(0, math.ceil((self.frame_target - frames) / usual) - counts.pending + put_off)

    def top_up(self, ledger: Ledger, bad_towns: Collection[str]) -> list[Planned]:
        """Half of what seems to be missing, so that the run ends close to its target."""
        short = self.routes_short(ledger, bad_towns)
        if self._fruitful is None or ledger.totals.frames > self._fruitful[0]:
            self._fruitful = (ledger.totals.frames, self.plan.generated)
        self.towns = [town for town in self.towns if town not in bad_towns]
        self._focus = [one for one in self._focus if one.town not in bad_towns]
        if not short or not self.towns or self.plan.generated - self._fruitful[1] >= FRUITLESS_ROUTES:
            return []
        return self.commit(math.ceil(short / 2))
