"""`drop` and `retry --accepted`: taking routes out of the plan, and accepted drives out of data/."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from daemon import lock
from daemon.deployment import slurm
from routestore import dropped, journal, plan
from routestore.dropped import Dropped
from routestore.errors import InputError
from routestore.layout import Layout
from routestore.plan import Planned
from routestore.publish import withdraw
from routewarden.operations import recount


class PlanChange(msgspec.Struct):
    """Each list holds names of routes."""

    routes: list[str]  # that have left the plan, or have come back
    moved: list[str] = []  # from data/ to rejected/
    kept: list[str] = []  # that match, and stay in data/


@contextmanager
def _changing(layout: Layout) -> Iterator[None]:
    slurm.refuse_if_active(layout)
    with lock.exclusive(layout):
        yield
    recount(layout)


def _published(layout: Layout) -> dict[str, Path]:
    return {name: Path(path) for name, path in layout.finished().items()}


def _choice(routes: list[Planned], towns: Collection[str], names: Collection[str]) -> Dropped:
    """Refuses a town or route that the plan lacks. A route may also be named by the path of its folder."""
    planned_towns = {planned.town for planned in routes}
    chosen_towns = set()
    for town in towns:
        if not (spellings := {known for known in planned_towns if known.casefold() == town.casefold()}):
            raise InputError(
                f"The plan has no route in {town}. Its towns: {', '.join(sorted(planned_towns)) or 'none'}."
            )
        chosen_towns |= {town} if town in spellings else spellings
    chosen_names = {Path(name).name for name in names}
    if unknown := chosen_names - {key for planned in routes for key in (planned.name, planned.id)}:
        raise InputError(
            f"The plan has no route {min(unknown)!r}. Give a name as `routewarden logs` shows it, or an id."
        )
    return Dropped(towns=frozenset(chosen_towns), routes=frozenset(chosen_names))


def _move_to_rejected(layout: Layout, folder: Path, why: str) -> None:
    """A student's drive takes its recoveries along."""
    if folder.parent == layout.student_drives:
        for recovery in layout.recoveries_of(folder.name):
            withdraw(layout, recovery, why)
    withdraw(layout, folder, why)


def drop(layout: Layout, towns: Collection[str], names: Collection[str], *, accepted: bool) -> PlanChange:
    with _changing(layout):
        routes, before, published = plan.load(layout).routes, dropped.load(layout), _published(layout)
        choice = _choice(routes, towns, names)
        dropped.save(layout, Dropped(towns=before.towns | choice.towns, routes=before.routes | choice.routes))
        change = PlanChange([])
        for planned in filter(choice.covers, routes):
            if planned.name not in published:
                if not before.covers(planned):
                    change.routes.append(planned.name)
            elif accepted:
                _move_to_rejected(layout, published[planned.name], "dropped")
                change.routes.append(planned.name)
                change.moved.append(planned.name)
            else:
                change.kept.append(planned.name)
        _give_attempts_back(layout, change.moved)
    return change


def undo(layout: Layout, towns: Collection[str], names: Collection[str]) -> PlanChange:
    with _changing(layout):
        routes, before, published = plan.load(layout).routes, dropped.load(layout), _published(layout)
        choice = _choice(routes, towns, names)
        chosen = [planned for planned in routes if choice.covers(planned) and planned.name not in published]
        keys = choice.routes | {key for planned in chosen for key in (planned.name, planned.id)}
        after = Dropped(towns=before.towns - choice.towns, routes=before.routes - keys)
        if still := next(filter(after.covers, chosen), None):
            raise InputError(f"{still.name} is dropped with all of {still.town}. Undo that with --town.")
        dropped.save(layout, after)
    return PlanChange(
        [one.name for one in routes if before.covers(one) and not after.covers(one) and one.name not in published]
    )


def _give_attempts_back(layout: Layout, names: Collection[str]) -> None:
    if names:
        journal.append(layout.retries, *(journal.Requeued(time.time(), name) for name in names))


def accepted_routes(layout: Layout, towns: Collection[str], names: Collection[str]) -> dict[str, Path]:
    """The folders of those that match both filters, by name."""
    if layout.is_evaluation:
        raise InputError("A drive that has a score is never driven again. More seeds come with --repetitions.")
    if not towns and not names:
        raise InputError("With --accepted, name the routes to drive again by --route or --town.")
    routes, published, left_out = plan.load(layout).routes, _published(layout), dropped.load(layout)
    choice = _choice(routes, towns, names)
    filters = [Dropped(towns=choice.towns)] if towns else []
    if names:
        filters.append(Dropped(routes=choice.routes))
    chosen = [one for one in routes if one.name in published and all(each.covers(one) for each in filters)]
    if not chosen:
        raise InputError("No accepted route matches. Without --accepted, `retry` takes rejected and failed routes.")
    if gone := next(filter(left_out.covers, chosen), None):
        raise InputError(f"{gone.name} is dropped, so it would not be driven. See `routewarden drop --undo`.")
    return {planned.name: published[planned.name] for planned in chosen}


def drive_again(layout: Layout, towns: Collection[str], names: Collection[str]) -> list[str]:
    """Moves accepted drives to rejected/, so that the next run drives their routes again. Returns their names."""
    with _changing(layout):
        chosen = accepted_routes(layout, towns, names)
        _give_attempts_back(layout, chosen)  # first: after a crash in between, the route is still accepted
        for folder in chosen.values():
            _move_to_rejected(layout, folder, "replaced")
    return list(chosen)
