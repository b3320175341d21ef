"""The real loop, on a fake clock, through seeded sequences of faults: every run ends within a bound on attempts."""

import random
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.fake_host import FAULTS, DaemonKilled, FakeHost

from daemon.dispatcher import MAX_ABANDONED, MAX_UNCHARGED, RouteDispatcher
from daemon.inputs import DaemonSetup, PlanOutline, PlanUpdate
from daemon.loop import Daemon
from daemon.policy.ledger import Ledger
from daemon.processes import lock
from daemon.processes.launchers import Launcher
from daemon.settings import DaemonSettings, WatchdogSettings
from routestore import journal, plan
from routestore.errors import HostNotReadyError, InputError
from routestore.generate import generate
from routestore.layout import Layout

RESTARTS = 2  # after exit 75, as systemd would make them


def collect(root, patch, host, routes, slots, attempts):
    """Runs daemons until one ends for good. Returns how it ended, the last ledger and all events."""
    patch.setattr("daemon.slots.processes.Child", host.spawn)
    patch.setattr("daemon.scorer.Child", host.spawn)
    patch.setattr("daemon.policy.disk.shortage", host.shortage)
    patch.setattr("daemon.slots.processes.is_free", host.is_free)
    patch.setattr("daemon.slots.verification.listened_on", lambda pids: set(range(21000, 21200)))
    for name in ("scorer.TIMEOUT_S", "scorer.START_TIMEOUT_S"):
        patch.setattr(f"daemon.{name}", 6)
    for name in (
        "daemon.processes.orphan_reaper.OrphanReaper.start",
        "daemon.monitoring.snapshot.write",
        "daemon.monitoring.metrics.write",
        "os.fdatasync",
    ):
        patch.setattr(name, lambda *_: None)
    patch.setattr("daemon.policy.disk.TRIAL_BYTES", 1)
    interrupted = RouteDispatcher.interrupted  # a killed daemon writes no last lines
    patch.setattr(RouteDispatcher, "interrupted", lambda *call: sys.exc_info()[0] is DaemonKilled or interrupted(*call))
    limits = {"stall_s": 2, "start_s": 3, "load_s": 3, "route_s": 12, "backoff_max_s": 2, "give_up_s": 30}
    settings = DaemonSettings(slots=slots, watchdog=WatchdogSettings(attempts=attempts, **limits))
    orders, layout = DaemonSetup(settings, Launcher(settings, ["standin"]), settings, settings), Layout(root)
    planned = [plan.entry(*generate(index, 0, ("Town01", "Town02"), 100.0, 0)) for index in range(routes)]
    work = SimpleNamespace(routes_for_server=lambda *_: PlanUpdate("standin"), more_routes=lambda *_: [])
    news, ending, restarts = [], None, 0
    with lock.exclusive(layout):
        while ending is None:
            daemon = Daemon(
                orders,
                PlanOutline(run="standin", town_block=2),
                Ledger(layout, planned, attempts),
                work,
                news.append,
                host,
            )
            try:
                ending = daemon.run().state
            except DaemonKilled:
                pass
            except InputError:
                ending = "exit 2"
            except HostNotReadyError:
                restarts += 1
                ending = "exit 75" if restarts > RESTARTS else None
            assert not host.children
            assert all(map(Path.exists, map(Path, host.clean_drives))), "a clean drive was deleted"
    return ending, Ledger(layout, planned, attempts), [event for event in news if isinstance(event, dict)]


def check(root, patch, seed, chances, routes, slots, attempts):
    host = FakeHost(seed, chances)
    ending, ledger, events = collect(root, patch, host, routes, slots, attempts)
    entries = journal.read(ledger.layout)
    started = Counter(entry.route for entry in entries if isinstance(entry, journal.Started))
    refunds = Counter(entry.route for entry in entries if isinstance(entry, journal.Requeued))
    for name, made in started.items():
        assert refunds[name] <= routes // 2  # each takes at least two routes that had never crashed
        assert made <= (1 + refunds[name]) * (attempts + MAX_UNCHARGED + MAX_ABANDONED) + RESTARTS + 1
    assert ending != "finished" or ledger.counts.pending == 0
    assert ledger.counts.accepted == len(list(ledger.layout.published()))
    return host, ending, started.total(), {event["event"] for event in events}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_that_never_passes_costs_a_known_number_of_attempts(tmp_path, monkeypatch, fault):
    host, ending, made, events = check(tmp_path, monkeypatch, 0, {fault: 1}, routes=1, slots=1, attempts=2)
    uncharged = {"disk fills": MAX_UNCHARGED, "port taken": MAX_UNCHARGED, "daemon dies": MAX_ABANDONED}
    once = ("unplannable", "dies when done", "scorer dies after rename", "cannot publish", "no room to publish")
    expected = 0 if fault.startswith("server") and fault != "server crashes" else 2 + uncharged.get(fault, 0)
    if fault in (*once, "scorer cannot spawn", "scorer exits", "scorer is mute"):
        expected = 1
    assert fault in host.struck
    assert made == expected + (fault == "gpu lost")
    assert ("uncharged" in events) == (fault in uncharged)
    assert ("finished" if ending == "finished" else "gave_up") in events


@pytest.mark.parametrize("seeds", [range(40), pytest.param(range(40, 500), marks=pytest.mark.slow)], ids=str)
def test_every_run_ends_whatever_the_sequence_of_faults(tmp_path, seeds):
    endings = set()
    for seed in seeds:
        rng = random.Random(seed)
        chances = {fault: rng.choice([0.05, 0.2, 0.6, 1]) for fault in rng.sample(FAULTS, rng.randint(2, 8))}
        sizes = {"routes": rng.randint(1, 7), "slots": rng.randint(1, 3), "attempts": rng.randint(1, 3)}
        print(seed, chances, sizes)
        with pytest.MonkeyPatch.context() as patch:
            endings.add(check(tmp_path / str(seed), patch, seed, chances, **sizes)[1])
    assert endings >= {"finished", "exit 75"}
