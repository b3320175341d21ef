"""What is done to a run besides running it: requeueing routes, and handing it to Slurm."""

import time
from collections.abc import Callable, Collection
from pathlib import Path

import msgspec

from daemon.deployment import slurm
from daemon.monitoring import snapshot, status
from daemon.monitoring.snapshot import RunState, Snapshot
from daemon.policy.ledger import Ledger, RouteHistory
from routestore import journal, ownership, plan
from routestore.errors import InputError
from routestore.layout import Layout
from routewarden import config
from routewarden.config import Request


def existing(root: Path) -> Layout:
    layout = ownership.locate(root)
    if not layout.config.is_file() and not layout.config_copy.is_file():
        raise InputError(f"{root} holds no routewarden run: it has no config.toml. Check the path.")
    return layout


def ledger_of(layout: Layout) -> Ledger:
    job, routes = slurm.load(layout), plan.load(layout).routes
    if job and layout.task is not None:
        routes = slurm.chunk(routes, layout.task, job.tasks)
    return Ledger(layout, routes, config.load(layout, Request())[0].watchdog.attempts)


def recount(layout: Layout) -> None:
    """Brings the status of daemons that have ended up to date with the tree and the journal."""
    for writer in layout.writers():
        last = snapshot.read(writer)
        if last and status.liveness(writer, last) in ("finished", "stopped", "gave_up"):
            ledger = ledger_of(writer)
            state: RunState = "stopped" if last.state == "finished" and ledger.counts.pending else last.state
            snapshot.write(
                writer, msgspec.structs.replace(last, state=state, routes=ledger.counts, totals=ledger.totals)
            )


def set_aside(
    layout: Layout, routes: Collection[str], towns: Collection[str], reasons: Collection[str]
) -> list[RouteHistory]:
    """The rejected and failed routes that match every filter given. A route matches by its name or its id."""
    everything = ledger_of(layout).set_aside()
    chosen = [
        history
        for history in everything
        if (not routes or history.planned.name in routes or history.planned.id in routes)
        and (not towns or history.planned.town in towns)
        and (not reasons or history.reason in reasons)
    ]
    if not chosen and (routes or towns or reasons):
        raise InputError(
            f"None of the {len(everything)} routes set aside matches. `routewarden retry --list` shows them, and "
            "--accepted drives an accepted route again."
        )
    return chosen


def requeue(layout: Layout, histories: list[RouteHistory]) -> None:
    if histories:
        journal.append(layout.retries, *(journal.Requeued(time.time(), one.planned.name) for one in histories))
        recount(layout)


def submit(root: Path, request: Request, warn: Callable[[str], None]) -> slurm.JobArray | None:
    """None if there is nothing to drive."""
    from routewarden.forecast import forecast
    from routewarden.planning import store
    from routewarden.running import storing

    layout = ownership.locate(root)
    with storing(layout, request) as prepared:
        setup, settings = prepared.setup, prepared.setup.config
        attempts = settings.watchdog.attempts
        for warning in prepared.warnings:
            warn(warning)
        draft, _ = store.commit(layout, prepared.draft.with_towns(setup.default_towns()))
        # A task cannot extend the plan, so all that a target of frames seems to need is planned now.
        draft, _ = store.commit(layout, draft, draft.routes_short(Ledger(layout, draft.state.plan.routes, attempts)))
        config.save(layout, settings)
        routes = draft.state.plan.routes
        tasks, recorded = min(settings.slurm.tasks, len(routes)), Ledger.recorded(layout)
        ledgers = [
            Ledger(Layout(layout.root, task), slurm.chunk(routes, task, tasks), attempts, recorded)
            for task in range(tasks)
        ]
        if not any(ledger.counts.pending for ledger in ledgers):
            return None
        pending = [planned for ledger in ledgers for planned in ledger.pending()]
        all_tasks = msgspec.structs.replace(settings, slots=tasks * (settings.slots or settings.slurm.gpus or 1))
        if not settings.eval.enabled:
            warn(forecast(layout.root, all_tasks, pending, 0, setup.standin).message)
        first = [Snapshot(state="queued", routes=ledger.counts, totals=ledger.totals) for ledger in ledgers]
        job = slurm.submit(layout, settings.slurm, 0 if setup.standin else settings.slurm.gpus, first)
        slurm.hand_over(layout, {name: task for task, ledger in enumerate(ledgers) for name in ledger.open})
    slurm.release(job)
    return job
