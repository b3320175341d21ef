"""From a request to a running daemon."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from daemon import lock
from daemon.clock import LoopClock
from daemon.deployment import slurm
from daemon.inputs import PlanOutline
from daemon.loop import Daemon
from daemon.monitoring.status import Status
from daemon.policy.ledger import Ledger
from daemon.reporter import Observer
from routestore import files, identity, ownership
from routestore.errors import InputError
from routestore.layout import Layout, check_loadable
from routestore.repair import repair_state
from routewarden import config
from routewarden.config import Request
from routewarden.evaluation import checks as evaluation_checks
from routewarden.fingerprint import check_dataset
from routewarden.forecast import forecast
from routewarden.plan_extender import PlanExtender, ServerMismatchError
from routewarden.planning import store
from routewarden.planning.build import check_has_towns
from routewarden.planning.checks import check_without_server
from routewarden.planning.draft import MEAN_SPEED_MPS, PlanDraft, make_draft
from routewarden.planning.state import read_state
from routewarden.run_setup import RunSetup, with_default_server


@dataclass(frozen=True)
class PreparedRun:
    setup: RunSetup
    draft: PlanDraft
    warnings: list[str]  # for the user, before anything is driven
    orphans_ended: int = 0  # processes that an earlier daemon had left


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


def prepare(layout: Layout, request: Request, scratch: Path) -> PreparedRun:
    """Reads and checks all input, and changes nothing."""
    settings, named = config.load(layout, request)
    evaluation_checks.check_folder(layout, settings)
    setup = RunSetup(with_default_server(settings, layout))
    check_dataset(layout, settings)
    if setup.standin:
        identity.check_server(layout, standin=True)
    maps = setup.maps()
    with _without_garbage_collection():
        draft, problems = make_draft(setup.config, named, read_state(layout), layout.root)
        draft, warnings = check_without_server(
            replace(draft, rig=setup.rig),
            problems,
            scratch,
            maps=maps,
            server_towns=maps if setup.standin else None,
            default_towns=setup.default_towns(),
        )
    wanted_m = settings.plan.frames * setup.rig.frame_s * MEAN_SPEED_MPS
    setup.check_size(max(draft.size, round(wanted_m / settings.plan.length_m)))
    return PreparedRun(setup, draft, [*config.damage_warnings(layout), *warnings])


@contextmanager
def claimed(layout: Layout, request: Request) -> Iterator[PreparedRun]:
    """Holds the dataset's lock. A request that is refused leaves the folder as it was."""
    if not (layout.is_evaluation or request.values.get("eval.enabled")):  # no loader reads an evaluation
        check_loadable(layout.root)
    with lock.claimed(layout, *config.user_files(layout, request)) as orphans_ended:
        if layout.task is None:
            slurm.refuse_if_active(layout)
        prepared = prepare(layout, request, layout.run)
        if not prepared.draft.size and not prepared.draft.frame_target:
            raise InputError(f"{layout.root} has no routes yet. Give --count N to generate some, or --routes PATH.")
        yield replace(prepared, orphans_ended=orphans_ended)


@contextmanager
def storing(layout: Layout, request: Request) -> Iterator[PreparedRun]:
    """Like `claimed`, for `submit` and `service`: if they fail, the settings and the plan are put back."""
    with claimed(layout, request) as prepared:
        before = files.Backup(
            layout.config, layout.config_copy, layout.plan, files.copy_of(layout.plan), slurm.script_path(layout)
        )
        try:
            yield replace(prepared, warnings=[*prepared.warnings, *repair_state(layout)])
        except BaseException:
            before.restore()
            raise


def _check_host(prepared: PreparedRun, ledger: Ledger, to_generate: int) -> list[str]:
    """Raises if the host cannot drive the routes. Returns the sentences that the log opens with."""
    setup, draft, notes = prepared.setup, prepared.draft, []
    if prepared.orphans_ended:
        notes.append(f"Ended {prepared.orphans_ended} processes left by an earlier daemon.")
    if not (ledger.counts.pending or draft.wanted_from_files or to_generate):
        return notes
    for check in setup.checks():
        check.enforce()
        if check.result == "warning" or check.name == "rig":
            notes.append(check.message)
    if draft.held_out_note and not setup.config.eval.enabled:
        notes.append(draft.held_out_note)
    if setup.config.eval.enabled:  # its time depends on the agent, and it keeps few frames
        return notes
    routes = ledger.pending() + draft.wanted_from_files
    return [*notes, forecast(ledger.layout.root, setup.config, routes, to_generate, setup.standin).message]


def _plan_now(layout: Layout, prepared: PreparedRun, ledger: Ledger) -> PlanExtender:
    """For the stand-in, whose towns are known before it starts."""
    draft = prepared.draft.with_towns(prepared.setup.default_towns())
    check_has_towns(draft)
    config.save(layout, draft.config)
    draft, added = store.commit(layout, draft)
    ledger.add(added)
    extender = PlanExtender(layout, draft)
    if not ledger.counts.pending:  # so that a run with a target of frames can say how many routes it starts with
        ledger.add(extender.more_routes(ledger, ()))
    return extender


def run(root: Path, request: Request, observer: Observer, chunk: tuple[int, int] | None = None) -> Status:
    """Collects until the plan is done or a stop is asked for. `chunk` is an array task's number, and their count."""
    layout = Layout(ownership.locate(root).root, chunk[0] if chunk else None)
    if chunk:
        slurm.refuse_stray_task(layout)
    with claimed(layout, request) as prepared:
        setup, draft, settings = prepared.setup, prepared.draft, prepared.setup.config
        ledger = Ledger(layout, slurm.chunk(draft.state.plan.routes, *(chunk or (0, 1))), settings.watchdog.attempts)
        to_generate = max(draft.to_generate, draft.routes_short(ledger))
        notes = _check_host(prepared, ledger, to_generate)
        settings_before = files.Backup(layout.config, layout.config_copy)
        warnings = [*prepared.warnings, *repair_state(layout)]
        extender, needs_server = PlanExtender(layout, draft), False
        if chunk is None:
            if setup.standin:
                extender = _plan_now(layout, prepared, ledger)
            else:
                config.save(layout, settings)
                needs_server = bool(draft.from_files or to_generate)
                ledger.awaited = len(draft.wanted_from_files) + draft.to_generate
            slurm.hand_over(layout, {})
            slurm.retire(layout)
        outline = PlanOutline(
            run=draft.state.run,
            needs_server=needs_server,
            frame_target=draft.frame_target,
            town_block=settings.plan.town_block,
            warnings=warnings,
            notes=notes,
        )
        daemon_setup = setup.daemon_setup(agent_output=str(layout.evaluation / "agent-output"))
        try:
            status = Daemon(daemon_setup, outline, ledger, extender, observer, LoopClock()).run()
        except ServerMismatchError:
            if needs_server:  # the next run must not repeat a request that the server cannot meet
                settings_before.restore()
            raise
        if settings.eval.enabled:
            from routewarden.evaluation import results  # slow to import

            results.write(layout)
        return status
