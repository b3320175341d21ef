"""Turns settings into a plan, checks it, and extends it while the daemon runs."""

import math
import subprocess
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import msgspec

from collector import scenarios
from daemon import launchers
from daemon.ledger import Ledger
from routestore import identity, plan
from routestore.errors import InputError
from routestore.generate import fill, generate, index_of
from routestore.layout import Layout
from routestore.plan import Planned
from routestore.records import ServerFacts
from routestore.routes import Route
from routestore.situations import Order
from routewarden.config import Config

LARGE_MAPS = ("Town11", "Town12", "Town13", "Town15")
METRES_A_FRAME = 1.15  # of a typical drive, stops included
FRUITLESS_ROUTES = 20  # generated in a row without a clean frame, after which a target of frames is given up


def fingerprint(config: Config, server_version: str = "") -> dict[str, str]:
    external = config.collector.is_external
    found = identity.fingerprint_of(msgspec.structs.asdict(config.collector), external, server_version)
    return found if external else found | {"scoring.leaderboard": config.scoring.leaderboard}


def usual_towns(towns: Collection[str]) -> list[str]:
    """Those that the loaders can read, without large maps and without the layered twins of others."""
    named = sorted(filter(plan.TOWN_NAME.fullmatch, towns))
    distinct = [town for town in named if not (town.endswith("_Opt") and town.removesuffix("_Opt") in towns)]
    return [town for town in distinct if not town.startswith(LARGE_MAPS)] or distinct


def check_towns(wanted: Mapping[str, str], towns: Collection[str]) -> None:
    """`wanted` maps each town to the place that asks for it."""
    for town, place in wanted.items():
        if not plan.town_on_server(town, towns):
            if twin := next((known for known in towns if known.lower() == town.lower()), None):
                raise InputError(f"{place}: the server has no {town}. Write it as {twin}.")
            raise InputError(
                f"{place}: the server has no {town}, only {', '.join(sorted(towns))}. Leave those routes out, or add "
                "the town: CARLA's additional maps for a real server, its .xodr in server.maps for the stand-in."
            )


def _check_scenarios(routes: Sequence[Route]) -> None:
    found = [(s.type, route.source) for route in routes for s in route.scenarios if scenarios.unsupported(s.type)]
    if found:
        counts = ", ".join(f"{kind} ({n})" for kind, n in Counter(kind for kind, _ in found).most_common())
        raise InputError(
            f"{found[0][1]}: the built-in collector cannot stage these scenario types: {counts}. Either use an "
            "external collector (collector.checkout or collector.command), or set hazards.drive_unstaged = true to "
            "drive the routes without them."
        )


def _survey(routes: Sequence[Route], maps: Mapping[str, Path], expert: str, run: Path) -> None:
    question: defaultdict[str, list[Route]] = defaultdict(list)
    for route in routes:
        if town := plan.town_on_server(route.town, maps):
            question[str(maps[town])].append(route)
    if not question and not expert:
        return
    launch = launchers.python_child("collector.survey", run, b"")
    asked = msgspec.json.encode((expert, question))
    answer = subprocess.run(launch.argv, input=asked, capture_output=True, cwd=run, env=launch.env, check=False)
    if answer.returncode:
        last_words = answer.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InputError(f"Checking {', '.join(question) or expert} failed: {last_words or answer.returncode}")
    if faults := msgspec.json.decode(answer.stdout.rpartition(b"\n")[2], type=list[str]):
        raise InputError(faults[0] + (f" ({len(faults) - 1} more routes cannot be planned.)" if faults[1:] else ""))


class Planning:
    """The daemon's `Work`. Making one reads and checks, and changes no file: `commit` does."""

    def __init__(self, layout: Layout, config: Config, named: Sequence[str], maps: Mapping[str, Path]) -> None:
        self._layout, self._config, self._maps = layout, config, maps
        self.plan = plan.load(layout)
        recovered = [] if self.plan.routes or layout.task is not None else plan.recover(layout)
        self.plan.routes += recovered
        self._recovered = {index for planned in recovered if (index := index_of(planned.route)) is not None}
        self.frame_target = config.plan.frames if layout.task is None else 0
        self.town_block = config.plan.town_block
        self.towns = list(config.plan.towns)
        stored = identity.load(layout)
        self.run = stored.run if stored else None
        self._met: ServerFacts | None = None
        self._fruitful: tuple[int, int] | None = None  # frames, and generated routes, when frames last grew
        repetitions = config.plan.repetitions
        unread = (path for path in config.plan.routes if self.plan.sources.get(path, 0) < repetitions)
        self._sources = list(dict.fromkeys([*named, *unread])) if layout.task is None else []
        self.additions: list[Planned] = []
        if self._sources:
            known = {planned.name for planned in self.plan.routes}
            found = (planned for path in self._sources for planned in plan.read_source(Path(path), repetitions))
            self.additions = list({planned.name: planned for planned in found if planned.name not in known}.values())
        count = max([config.plan.count, *(index + 1 for index in self._recovered)])
        self._new = range(self.plan.generated, count if layout.task is None else 0)
        self._focus = list(config.plan.focus)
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

    @property
    def to_generate(self) -> int:
        return len(self._new) - len(self._recovered) + len(self._ordered)

    @property
    def size(self) -> int:
        """Of the plan, once committed."""
        return len(self.plan.routes) + len(self.additions) + self.to_generate

    def _wanted_towns(self, pending: Sequence[Planned] = ()) -> dict[str, str]:
        firsts = {planned.town: planned for planned in reversed([*pending, *self.additions])}
        wanted = dict.fromkeys(self.towns, "plan.towns") | {one.town: "plan.focus" for one in self._focus if one.town}
        wanted |= {order.town: "plan.orders" for order, _ in self._ordered if order.town}
        return wanted | {town: one.route.source for town, one in firsts.items()}

    def check(self, towns: Collection[str] | None, scratch: Path) -> None:
        """All that can be checked with no server. `towns` is None if only the server can list them."""
        if towns is not None:
            check_towns(self._wanted_towns(), towns)
        routes = [planned.route for planned in self.additions]
        collector = self._config.collector
        if not (collector.is_external or self._config.hazards.drive_unstaged):
            _check_scenarios(routes)
        if collector.is_external and any(order.hazard for order, _ in self._ordered):
            raise InputError("plan.orders asks for hazards, which only the built-in collector stages. Use that one.")
        if self.to_generate and self._config.server.maps:  # one route shows that a user's map can be driven
            towns = self.towns or usual_towns(self._maps)
            routes += [generate(0, self._config.seed, [town], self._config.plan.length_m, 0)[0] for town in towns]
        _survey(routes, self._maps, collector.expert, scratch)

    def choose_towns(self, towns: Collection[str]) -> None:
        self.towns = self.towns or usual_towns(towns)

    def commit(self, more: int = 0) -> list[Planned]:
        """Stores and returns the additions, with `more` generated routes beyond the count."""
        settings, seed, count = self._config.plan, self._config.seed, len(self._new) + more
        if (count or self._ordered) and not self.towns:
            raise InputError(
                "No town is known to generate routes in: neither the server nor the .xodr files of its install name "
                "one. List some in plan.towns, named Town<digits>."
            )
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
        if added or count or sources != self.plan.sources or ordered != self.plan.ordered:
            self.plan.routes += added
            self.plan.generated += count
            self.plan.sources, self.plan.ordered = sources, ordered
            plan.save(self._layout, self.plan)
        return added

    def check_server(self, server: ServerFacts, ledger: Ledger) -> None:
        check_towns(self._wanted_towns(ledger.pending()), server.towns)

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
