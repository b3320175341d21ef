"""From a request to a running daemon."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from daemon.clock import LoopClock
from daemon.deployment import slurm
from daemon.loop import Daemon
from daemon.monitoring.reporter import Observer
from daemon.monitoring.status import Status
from daemon.policy.ledger import Ledger
from daemon.processes import lock
from routestore import files, identity, ownership
from routestore.errors import InputError
from routestore.layout import Layout, check_loadable
from routestore.repair import repair_state
from routewarden import config as configuration
from routewarden.config import Request
from routewarden.fingerprint import check_dataset
from routewarden.forecast import forecast
from routewarden.planning import METRES_A_FRAME, Planning
from routewarden.run_setup import RunSetup, with_default_server


@dataclass(frozen=True)
class PreparedRun:
    layout: Layout
    setup: RunSetup
    planning: Planning
    survivors: int = 0


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Large route files make millions of objects, which Python would scan again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def examine(layout: Layout, request: Request, scratch: Path) -> PreparedRun:
    """Reads and checks all input, and changes nothing."""
    config, named = configuration.load(layout, request)
    setup = RunSetup(with_default_server(config, layout))
    check_dataset(layout, config)
    if setup.standin:
        identity.check_server(layout, standin=True)
    with _without_garbage_collection():
        planning = Planning(layout, setup.config, named, setup.maps())
        planning.warnings += configuration.damage_warnings(layout)
        planning.check(setup.sure_towns(), scratch, setup.default_towns())
    setup.check_size(max(planning.size, round(config.plan.frames * METRES_A_FRAME / config.plan.length_m)))
    return PreparedRun(layout, setup, planning)


@contextmanager
def claimed(layout: Layout, request: Request) -> Iterator[PreparedRun]:
    """Holds the dataset's lock. A request that is refused leaves the folder as it was."""
    check_loadable(layout.root)
    with lock.claimed(layout, *configuration.user_files(layout, request)) as survivors:
        if layout.task is None:
            slurm.refuse_if_active(layout)
        prepared = examine(layout, request, layout.run)
        if not prepared.planning.size and not prepared.planning.frame_target:
            raise InputError(f"{layout.root} has no routes yet. Give --count N to generate some, or --routes PATH.")
        yield PreparedRun(layout, prepared.setup, prepared.planning, survivors)


@contextmanager
def storing(layout: Layout, request: Request) -> Iterator[PreparedRun]:
    """Like `claimed`, for `submit` and `service`: if they fail, the settings and the plan are put back."""
    with claimed(layout, request) as prepared:
        before = files.Backup(
            layout.config, layout.config_copy, layout.plan, files.copy_of(layout.plan), slurm.script_path(layout)
        )
        try:
            prepared.planning.warnings += repair_state(layout)
            yield prepared
        except BaseException:
            before.restore()
            raise


def run(root: Path, request: Request, observer: Observer, chunk: tuple[int, int] | None = None) -> Status:
    """Collects until the plan is done or a stop is asked for. `chunk` is an array task's number, and their count."""
    layout = Layout(ownership.locate(root).root, chunk[0] if chunk else None)
    if chunk:
        slurm.refuse_stray_task(layout)
    with claimed(layout, request) as prepared:
        setup, planning, config = prepared.setup, prepared.planning, prepared.setup.config
        ledger = Ledger(layout, slurm.chunk(planning.plan.routes, *(chunk or (0, 1))), config.watchdog.attempts)
        more = max(planning.to_generate, planning.routes_short(ledger))
        notes = [f"Ended {prepared.survivors} processes left by an earlier daemon."] if prepared.survivors else []
        if ledger.counts.pending or planning.wanted_additions or more:
            for check in setup.checks():
                check.enforce()
                notes += [check.message] if check.result == "warning" else []
            notes += [planning.held_out] if planning.held_out else []
            pending = ledger.pending() + planning.wanted_additions
            notes.append(forecast(layout.root, config, pending, more, setup.standin).message)
        before = files.Backup(layout.config, layout.config_copy)
        planning.warnings += repair_state(layout)
        if chunk is None:
            if setup.sure_towns() is not None:
                planning.choose_towns(setup.default_towns())
                planning.check_has_towns()
            configuration.save(layout, config)
            if setup.sure_towns() is not None:
                ledger.add(planning.commit())
                if not ledger.counts.pending:  # so that a target of frames starts with its routes and its forecast
                    ledger.add(planning.top_up(ledger, ()))
            else:
                planning.needs_server = bool(planning.additions or more)
                ledger.awaited = len(planning.wanted_additions) + planning.to_generate
            slurm.hand_over(layout, {})
            slurm.retire(layout)
        try:
            return Daemon(setup.daemon_setup(*notes), ledger, planning, observer, LoopClock()).run()
        except InputError:
            if planning.refused:  # the next run must not repeat a request that the server cannot meet
                before.restore()
            raise
