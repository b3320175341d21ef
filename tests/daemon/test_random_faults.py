"""The real loop, on a fake clock, through seeded sequences of faults: every run ends within a bound on attempts."""

import random
import sys
from collections import Counter
from pathlib import Path

import pytest
from support.fake_host import FAULTS, DaemonKilled, FakeHost, planned_routes

from daemon import lock
from daemon.dispatcher import MAX_ABANDONED, MAX_UNCHARGED, RouteDispatcher
from daemon.policy.ledger import Ledger
from daemon.settings import DaemonSettings, WatchdogSettings
from routestore import journal
from routestore.errors import HostNotReadyError, InputError
from routestore.layout import Layout

RESTARTS = 2  # after exit 75, as systemd would make them


def collect(root, patch, host, routes, slots, attempts):
    """Runs daemons until one ends for good. Returns how it ended, the last ledger and all events."""
    host.install(patch)
    for name in ("TIMEOUT_S", "START_TIMEOUT_S"):
        patch.setattr(f"daemon.scorer.{name}", 6)
    interrupted = RouteDispatcher.interrupted  # a killed daemon writes no last lines
    patch.setattr(RouteDispatcher, "interrupted", lambda *call: sys.exc_info()[0] is DaemonKilled or interrupted(*call))
    limits = {"stall_s": 2, "start_s": 3, "load_s": 3, "route_s": 12, "backoff_max_s": 2, "give_up_s": 30}
    settings = DaemonSettings(slots=slots, watchdog=WatchdogSettings(attempts=attempts, **limits))
    layout, planned = Layout(root), planned_routes(routes)
    ending, restarts = None, 0
    with lock.exclusive(layout):
        while ending is None:
            daemon = host.daemon(settings, Ledger(layout, planned, attempts))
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
    return ending, Ledger(layout, planned, attempts), host.events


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
