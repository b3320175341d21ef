"""The daemon's decisions, apart from processes or with a clock that jumps."""

import subprocess
import time
from itertools import groupby, pairwise

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.runs import SMALL, standin_command

from daemon import lock, scorer
from daemon.clock import LoopClock
from daemon.inputs import PlanOutline
from daemon.loop import Daemon
from daemon.monitoring.follow import EventFollower
from daemon.policy.blame import CrashBlame
from daemon.policy.ledger import Ledger
from daemon.policy.recycling import RecyclePolicy
from daemon.policy.route_queue import RouteQueue
from daemon.processes.logfile import LogFile
from daemon.settings import RecycleSettings, WatchdogSettings
from daemon.slots.states import MOVES, SlotState
from daemon.slots.watchdog import deadline_s
from routestore import plan
from routestore.errors import HostNotReadyError
from routestore.generate import generate
from routestore.journal import Ended, Requeued
from routestore.layout import Layout
from routewarden.config import Request
from routewarden.plan_extender import PlanExtender
from routewarden.planning.store import commit
from routewarden.running import prepare


def planned(count, towns=("Town90",)):
    return [plan.entry(*generate(index, 0, towns, 230.0, 0)) for index in range(count)]


class Jumping(LoopClock):
    """Skips each backoff."""

    def __init__(self):
        self.daemon, self.skipped_s = None, 0.0

    def now(self):
        return time.monotonic() + self.skipped_s

    def wait(self, selector, seconds):
        (slot,) = self.daemon.slots
        backoff_s = max(0, slot.start_at - self.now()) if slot.state.phase == "down" else 0
        self.skipped_s += backoff_s
        super().wait(selector, 0 if backoff_s else seconds)


def test_an_hour_of_failed_starts_backs_off_to_the_cap_then_gives_up(run):
    run.run("--count", 1, settings=run.script() | {"server.command": standin_command()})
    layout, clock, starts = Layout(run.root), Jumping(), []
    prepared = prepare(layout, Request(count=2, assignments=["server.command=false {port}"]), layout.run)
    draft, _ = commit(layout, prepared.draft.with_towns(["Town90"]))

    def observe(news):
        if isinstance(news, dict) and news["event"] == "restart":
            starts.append(clock.skipped_s)

    with lock.exclusive(layout):
        ledger = Ledger(layout, draft.state.plan.routes, 3)
        outline, source = PlanOutline(run=draft.state.run), PlanExtender(layout, draft)
        clock.daemon = Daemon(prepared.setup.daemon_setup(), outline, ledger, source, observe, clock)
        with pytest.raises(HostNotReadyError, match="exited with status 1"):
            clock.daemon.run()
    waits = [later - earlier for earlier, later in pairwise(starts)]
    assert waits[0] == 0
    assert all(wait <= 120.01 for wait in waits)
    assert sum(wait > 60 for wait in waits) >= 25
    assert 3400 < starts[-1] < 3730
    assert ledger.counts.pending == 1


def test_default_deadlines_sit_out_a_real_servers_slow_moments():
    deadlines = {state: deadline_s(state.phase, WatchdogSettings()) for state in SlotState}
    assert deadlines[SlotState.STARTING] >= 2 * 120
    assert deadlines[SlotState.LOADING] >= 300
    assert 2 * 30 <= deadlines[SlotState.DRIVING] <= deadlines[SlotState.CLEANING] <= 120
    assert deadlines[SlotState.PREPARING] >= 300
    assert deadline_s("preparing", WatchdogSettings(stall_s=5), "Town12") >= 300


class SlowSpawn(Jumping):
    """The server freezes as the ego spawns. This lets 290 s pass with nothing heard, and then wakes it."""

    def wait(self, selector, seconds):
        slot = self.daemon.slots[0]
        is_due = slot.state is SlotState.PREPARING and self.skipped_s < 290
        server = psutil.Process(slot.processes.server.pid) if is_due else None
        if server is None or server.status() != psutil.STATUS_STOPPED:
            LoopClock.wait(self, selector, seconds)
            return
        self.skipped_s += seconds
        if self.skipped_s >= 290:
            server.resume()


def test_a_spawn_that_blocks_for_as_long_as_the_leaderboard_allows_is_no_hang(run, monkeypatch):
    # The real scorer starts meanwhile, and gets next to no real time in the 290 s that the clock skips.
    monkeypatch.setattr("daemon.scorer.START_TIMEOUT_S", 290 + scorer.START_TIMEOUT_S)
    monkeypatch.setattr("daemon.processes.identity.ProcessStat.is_stopped", False)  # so that it seems only to block
    values = SMALL | {
        "server.command": standin_command("freeze:x=0,y=0,radius=9000"),
        "disk.min_free_mib": 1,
    }
    layout, clock = Layout(run.root), SlowSpawn()
    with lock.exclusive(layout):
        prepared = prepare(layout, Request(count=1, values=values), layout.run)
        outline, source = PlanOutline(needs_server=True), PlanExtender(layout, prepared.draft)
        ledger = Ledger(layout, [], 1)
        clock.daemon = Daemon(prepared.setup.daemon_setup(), outline, ledger, source, lambda _: None, clock)
        ended = clock.daemon.run()
    assert (ended.routes.accepted, ended.attempts, clock.skipped_s > 289) == (1, 1, True)
    assert not ended.restarts_by_cause


def test_every_state_has_a_way_to_stop():
    assert set(MOVES) == set(SlotState)
    assert {state.phase for state in SlotState if SlotState.STOPPING not in MOVES[state]} == {"down", "stopping"}
    assert all({SlotState.STOPPING, SlotState.DOWN} & MOVES[state] for state in set(SlotState) - {SlotState.DOWN})


def test_towns_rotate_in_blocks():
    queue = RouteQueue(town_block=4)
    for route in planned(18, ("Town01", "Town02", "Town03")):
        queue.put(route)
    blocks = [(town[-1], len(list(block))) for town, block in groupby(queue.take(0).town for _ in range(18))]
    assert blocks == [("1", 4), ("2", 4), ("3", 4), ("1", 2), ("2", 2), ("3", 2)]


def test_a_slot_is_blamed_only_where_another_finishes():
    blame = CrashBlame(attempts=3)
    for route in "abc":
        blame.crashed(0, "Town01", route, first_crash=True)
    assert not blame.mark_slot_faulty(0, town_works=True)
    blame.completed(1, "Town01")
    blame.crashed(0, "Town01", "d", first_crash=True)
    assert blame.mark_slot_faulty(0, town_works=True) == set("abcd")
    blame.completed(0, "Town01")
    assert not blame.faulty_slots


def test_known_bad_routes_at_the_end_of_a_plan_do_not_suspend_their_town():
    blame = CrashBlame(attempts=3)
    for route in "abcd" * 3:
        blame.crashed(0, "Town01", route, first_crash=False)
        assert not blame.suspend_town("Town01", routes_left=4)


def test_only_a_lasting_drop_in_one_towns_speed_recycles_the_server():
    policy = RecyclePolicy(RecycleSettings(), 1000, now=0)
    for town, rate in [("A", 10), ("A", 11), ("A", 9), ("B", 2), ("B", 2), ("A", 3), ("A", 10), ("A", 4), ("A", 4)]:
        policy.add_route(town, rate)
        assert policy.reason(1, [], None) is None
    policy.add_route("A", 4)
    assert "slower" in policy.reason(1, [], None)
    assert "old" in RecyclePolicy(RecycleSettings(), 1000, now=0).reason(7 * 3600, [], None)


OUTCOMES = st.sampled_from(["accepted", "rejected", "broken", "crashed", "interrupted", "unplannable", "retry"])


@given(steps=st.lists(st.tuples(st.integers(0, 3), OUTCOMES), max_size=25))
def test_a_ledger_read_back_from_disk_equals_the_one_that_wrote_it(tmp_path_factory, steps):
    layout, routes = Layout(tmp_path_factory.mktemp("ledger")), planned(4)
    ledger = Ledger(layout, routes, attempts=2)
    for index, outcome in steps:
        name = routes[index].name
        if outcome == "retry":
            ledger.record(Requeued(time.time(), name))
        elif routes[index] in ledger.pending():
            attempt = ledger.start(name)
            if outcome == "accepted":
                layout.destination("standin", "training", "Town90", name).mkdir(parents=True)
            ledger.record(Ended(time.time(), name, attempt, outcome, outcome != "interrupted", frames=30))
            with layout.journal.open("ab") as file:
                file.write(b'{"is": "torn \xc3'[: index * 5])
    again = Ledger(layout, routes, attempts=2)
    assert (again.counts, again.totals, again.open) == (ledger.counts, ledger.totals, ledger.open)


@given(bursts=st.lists(st.integers(0, 25), max_size=12))
def test_following_a_log_across_rotation_loses_and_repeats_nothing(tmp_path_factory, bursts):
    layout = Layout(tmp_path_factory.mktemp("log"))
    log, follower, heard, written = LogFile(layout.events, limit_mib=120 / 2**20), EventFollower(layout.root), [], 0
    for burst in bursts:
        for _ in range(burst):
            log.write(b'{"n":%4d}\n' % written)
            written += 1
        heard += [event["n"] for event in follower.news()]
    log.close()
    follower.close()
    assert heard == list(range(written))


def test_a_process_near_its_limit_of_descriptors_is_recycled():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        policy, watched = RecyclePolicy(RecycleSettings(), 1000, now=0), psutil.Process(process.pid)
        assert policy.reason(1, [process.pid], None) is None
        watched.rlimit(psutil.RLIMIT_NOFILE, (3, 3))
        assert "file descriptors" in policy.reason(1, [process.pid], None)
