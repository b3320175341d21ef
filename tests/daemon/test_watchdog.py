"""The promises of docs/watchdog.md, on the real loop with scripted children and a fake clock. Nothing is random."""

import itertools
import signal
from pathlib import Path

import pytest
from support.fake_host import FakeHost, planned_routes

from daemon import lock
from daemon.policy.ledger import Ledger
from daemon.settings import DaemonSettings, WatchdogSettings
from routestore.errors import InputError
from routestore.layout import Layout
from routestore.messages import DriveProgress, Failed
from routestore.records import Finding

HOUR_S = 3600


@pytest.fixture
def collect(tmp_path, monkeypatch):
    """Runs a daemon to its end, with the default settings but for those of [watchdog] that are given."""

    def run(host, routes=1, slots=1, **watchdog):
        host.install(monkeypatch)
        settings, layout = DaemonSettings(slots=slots, watchdog=WatchdogSettings(**watchdog)), Layout(tmp_path)
        with lock.exclusive(layout):
            return host.daemon(settings, Ledger(layout, planned_routes(routes), settings.watchdog.attempts)).run()

    return run


def restarts(host):
    return [event for event in host.events if event["event"] == "restart"]


def never_answers(child, request):
    yield


def stopped_by_a_signal(child, request):
    child.is_stopped = True
    yield


def server_stopped_by_a_signal(collector, job):
    yield from stopped_by_a_signal(collector.server, job)


def test_a_hung_scorer_is_replaced_and_the_drive_is_scored_again(collect):
    host = FakeHost(scores=[never_answers])
    status = collect(host)
    assert (status.routes.accepted, status.attempts, status.restarts_by_cause) == (1, 1, {"scorer_hang": 1})
    assert 1800 < restarts(host)[0]["time"] < 1810


def test_a_stopped_scorer_is_replaced_within_seconds(collect):
    host = FakeHost(scores=[stopped_by_a_signal])
    status = collect(host)
    assert (status.routes.accepted, status.attempts, status.restarts_by_cause) == (1, 1, {"scorer_hang": 1})
    assert restarts(host)[0]["time"] < 10


@pytest.mark.parametrize("script", [stopped_by_a_signal, server_stopped_by_a_signal])
def test_a_stopped_process_is_replaced_long_before_the_deadline_for_loading(collect, script):
    host = FakeHost(drives=[script])
    status = collect(host)
    [restart] = restarts(host)
    assert (status.routes.accepted, restart["cause"]) == (1, "hang")
    assert "stopped by a signal while loading" in restart["message"]
    assert 10 <= restart["time"] < 15


def test_a_process_that_is_continued_in_time_is_left_alone(collect):
    def stopped_briefly(collector, job):
        collector.is_stopped = True
        yield from collector.wait(8)
        collector.is_stopped = False
        yield from collector.wait(60)
        yield from collector.drive(Path(job.out))

    assert collect(FakeHost(drives=[stopped_briefly])).restarts == 0


def suspended_for_two_hours(child):
    """The whole job is suspended, as by Slurm. The child is stopped just before the daemon, and continued after it."""
    child.is_stopped = True
    yield from child.wait(2)
    child.host.time += 2 * HOUR_S
    yield from child.wait(1)
    child.is_stopped = False


def test_the_daemons_own_suspension_in_mid_drive_is_no_hang(collect):
    def drive(collector, job):
        collector.inbox.append(DriveProgress("driving", 1))
        yield from suspended_for_two_hours(collector)
        yield from collector.drive(Path(job.out))

    status = collect(FakeHost(drives=[drive]), route_s=HOUR_S)
    assert (status.routes.accepted, status.attempts, status.restarts) == (1, 1, 0)


def test_the_daemons_own_suspension_during_scoring_is_no_hang(collect):
    def score(scorer, request):
        yield from suspended_for_two_hours(scorer)
        yield from scorer.score(request)

    status = collect(FakeHost(scores=[score]))
    assert (status.routes.accepted, status.restarts) == (1, 0)


def long_drive(collector, job):
    for frames in range(0, 1000, 10):
        yield collector.inbox.append(DriveProgress("driving", frames))
    yield from collector.drive(Path(job.out))


def test_a_long_first_route_with_black_pictures_is_ended_in_mid_route(collect):
    host = FakeHost(drives=[long_drive] * 2)
    host.smoke_findings = (Finding("black_frames", "the pictures are black"),)
    with pytest.raises(InputError, match=r"smoke test failed twice.*the pictures are black"):
        collect(host)
    [restart] = restarts(host)
    assert restart["cause"] == "black_frames"
    assert 20 <= restart["time"] < 30  # ten frames a second, and `smoke_frames` is 200


def test_the_smoke_check_is_made_once_where_it_passes(collect):
    host = FakeHost(drives=[long_drive] * 2)
    assert (collect(host, routes=2).routes.accepted, host.smoke_checks) == (2, 1)


@pytest.mark.parametrize("role", ["collector", "server"])
def test_a_death_after_the_record_is_written_does_not_cost_the_route(collect, role):
    def dies_before_it_reports(collector, job):
        yield from collector.drive(Path(job.out))
        collector.inbox.clear()
        (collector if role == "collector" else collector.server).code = -signal.SIGKILL

    status = collect(FakeHost(drives=[dies_before_it_reports]))
    assert (status.routes.accepted, status.attempts, status.restarts_by_cause) == (1, 1, {f"{role}_killed": 1})


def crashes(collector, job):
    yield from collector.drive(Path(job.out), "collector aborts")


def drives(collector, job):
    yield from collector.drive(Path(job.out))


@pytest.mark.parametrize(("crashed", "servers"), [(2, 1), (3, 2)])
def test_a_server_outlives_two_collectors_in_a_row_but_not_three(collect, crashed, servers):
    host = FakeHost(drives=[crashes] * crashed)
    assert collect(host, attempts=9).routes.accepted == 1
    assert (len(host.starts["collector"]), len(host.starts["server"])) == (crashed + 1, servers)


def test_each_attempt_has_a_seed_of_its_own(collect):
    host = FakeHost(drives=[crashes] * 2)
    collect(host)
    assert len({job.seed for _, job in host.jobs}) == 3


def test_restarts_wait_longer_and_longer_until_a_route_is_published(collect):
    def crashes_later(collector, job):
        yield from collector.wait(5)
        yield from crashes(collector, job)

    host = FakeHost(drives=[*[crashes] * 4, drives, crashes_later])
    assert collect(host, routes=2, attempts=9).routes.accepted == 2
    waits = [start - fault["time"] for fault, start in zip(restarts(host), host.starts["collector"][1:], strict=True)]
    assert waits == pytest.approx([0, 0.25, 0.5, 1, 0])


def test_a_slot_waits_for_a_slow_scorer_once_three_drives_are_unchecked(collect):
    def slow(scorer, request):
        yield from scorer.wait(100)
        yield from scorer.score(request)

    host = FakeHost(scores=[slow])
    assert collect(host, routes=6).routes.accepted == 6
    assert sum(handed_out_at < 100 for handed_out_at, _ in host.jobs) == 3


def test_a_drive_is_ended_at_the_frames_that_its_length_allows(collect):
    def endless(collector, job):
        for frames in itertools.count(step=100):
            yield collector.inbox.append(DriveProgress("driving", frames))

    host = FakeHost(drives=[endless])
    assert collect(host).lost_by_cause == {"overlong": 1}
    assert "over 2,160 frames" in restarts(host)[0]["message"]  # 1,200, and 9.6 for each of 100 metres


def test_a_dead_server_is_the_cause_whatever_its_collector_then_says(collect):
    def server_dies(collector, job):
        collector.server.code = -signal.SIGSEGV
        yield collector.inbox.append(Failed("setup", "your expert raised RuntimeError: time-out"))

    assert collect(FakeHost(drives=[server_dies])).restarts_by_cause == {"server_crashed": 1}


def test_output_from_an_earlier_route_explains_no_fault(collect):
    def survives_an_engine_error(collector, job):
        collector.server.tail = b"VK_ERROR_DEVICE_LOST"
        yield from drives(collector, job)

    status = collect(FakeHost(drives=[survives_an_engine_error, crashes]), routes=2)
    assert status.restarts_by_cause == {"collector_crashed": 1}


def test_no_route_starts_while_the_disk_is_full(collect):
    def fills_the_disk(collector, job):
        collector.host.full_until = 100
        yield from drives(collector, job)

    host = FakeHost(drives=[fills_the_disk])
    assert collect(host, routes=2).routes.accepted == 2
    assert host.jobs[1][0] >= 100
    assert [event["event"] for event in host.events if event["event"] in ("paused", "resumed")] == ["paused", "resumed"]


def test_a_slot_that_always_crashes_costs_no_route_its_only_attempt(collect):
    def crashes_in_slot_0(collector, job):
        yield from collector.wait(3 if collector.slot == "0" else 1)
        yield from (crashes if collector.slot == "0" else drives)(collector, job)

    host = FakeHost(drives=[crashes_in_slot_0] * 99)
    status = collect(host, routes=16, slots=2, attempts=1)
    assert [event["slot"] for event in host.events if event["event"] == "slot_fault"] == [0]
    assert (status.routes.accepted, status.restarts > 3) == (16, True)


def test_events_have_the_documented_keys(collect):
    host = FakeHost(drives=[crashes])
    collect(host)
    common = {"timestamp", "level", "event", "message", "time"}
    assert {event["event"]: event.keys() - common for event in host.events} == {
        "started": set(),
        "server": set(),
        "restart": {"slot", "cause", "route", "evidence"},
        "route": {"slot", "route", "town", "attempt", "outcome", "standing", "frames"},
        "finished": set(),
    }
    assert all(event.keys() >= common for event in host.events)
