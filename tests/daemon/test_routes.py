"""The life of routes under the real daemon, with a scripted external collector."""

import json
import os
import shlex
import shutil
import signal
import sys
from unittest.mock import ANY

import pytest
from support import installs
from support.runs import digest, names, read_metrics, routewarden, standin_command, until

from simulator.towns import town_files


def test_a_rerun_does_nothing_and_a_larger_count_adds_only_new_routes(run):
    status = run.run("--count", 3, settings=run.script())
    assert status["routes"] == {"planned": 3, "accepted": 3, "rejected": 0, "failed": 0, "pending": 0}
    assert (status["state"], status["frames"], status["attempts"], status["restarts"]) == ("finished", 90, 3, 0)
    assert {path.parts[-4] for path in run.published().values()} == {"standin"}
    before, events = {name: digest(path) for name, path in run.published().items()}, run.events()
    assert run.run() == status | dict.fromkeys(("disk_free_bytes", "disk_free_inodes"), ANY)
    assert run.events() == events
    assert run.run("--count", 5)["attempts"] == 5
    assert sorted(run.published()) == sorted(names(5))
    assert before == {name: digest(run.published()[name]) for name in before}


def test_each_kind_of_bad_route_is_set_aside_while_the_rest_go_on(run):
    poison, collider, torn, silent, flaky, late_abort, _ = names(7)
    rules = [(poison, "crash"), (collider, "collide"), (torn, "tear"), (silent, "silent")]
    rules += [(rf"{flaky}\.1", "collide"), (late_abort, "abort-when-done")]
    settings = run.script(*rules) | {"watchdog.attempts": 2, "watchdog.backoff_max_s": 0, "watchdog.smoke_frames": 0}
    status = run.run("--count", 7, settings=settings, code=3)
    assert status["routes"] == {"planned": 7, "accepted": 3, "rejected": 1, "failed": 3, "pending": 0}
    assert sorted(run.published()) == sorted([flaky, late_abort, names(7)[6]])
    assert {path.name for path in (run.root / "rejected").iterdir()} == {f"{collider}.1", f"{collider}.2", f"{flaky}.1"}
    assert not list((run.root / "staging").iterdir())
    assert "in mid-route" in (run.root / "logs" / "failures" / f"{poison}.2.log").read_text()
    listed = routewarden("retry", run.root, "--list").stdout
    assert all(word in listed for word in (poison, "collector_error", "collisions_vehicle", "rgb/0012.jpg"))

    as_data = json.loads(routewarden("retry", run.root, "--list", "--json", "--route", collider).stdout)
    assert ([route["reason"] for route in as_data["routes"]], as_data["requeued"]) == (["collisions_vehicle"], False)

    run.script()
    assert routewarden("retry", run.root, "--town", "Town01").returncode == 2
    assert "1 route" in routewarden("retry", run.root, "--reason", "collisions_vehicle").stdout
    assert "1 route" in routewarden("retry", run.root, "--route", poison[-16:]).stdout
    assert run.status()["routes"]["pending"] == 2
    assert run.run(code=3)["routes"] == {"planned": 7, "accepted": 5, "rejected": 0, "failed": 2, "pending": 0}


@pytest.mark.slow
def test_a_running_daemon_takes_up_a_retry(run):
    first, second = names(2)
    settings = run.script((rf"{first}\.1", "collide"), (second, "hang")) | {"watchdog.attempts": 1, "slots": 2}
    run.start("--count", 2, settings=settings)
    until(lambda: run.status()["routes"]["rejected"])
    assert routewarden("retry", run.root).returncode == 0
    until(lambda: first in run.published())
    assert routewarden("stop", run.root).returncode == 0
    assert run.finish()["routes"]["pending"] == 1


def test_lost_state_is_rebuilt_from_the_tree(run):
    run.run("--count", 3, settings=run.script())
    shutil.rmtree(run.published()[names(1)[0]])
    for path in (run.root / "state").iterdir():
        path.write_bytes(b"")
    run.run(settings={"collector.command": ""}, code=2)
    status = run.run(settings={"plan.length_m": 60})
    assert (status["routes"]["planned"], status["frames"], status["attempts"], len(run.published())) == (3, 90, 1, 3)


@pytest.mark.slow
def test_a_town_that_cannot_be_driven_is_named_and_spares_its_routes_attempts(run):
    maps = run.root.parent / "maps"
    maps.mkdir()
    for town in ("Town91", "Town92"):
        shutil.copy(town_files(None)["Town90"], maps / f"{town}.xodr")
    settings = run.script(("Town92", "tear")) | {"server.maps": str(maps), "watchdog.smoke_frames": 0}
    status = run.run("--count", 16, settings=settings | {"plan.frames": 300}, code=3)
    assert (status["frames"], status["routes"]["failed"]) == (300, 8)
    assert status["attempts"] <= 10 + 6 + 3  # of 10 + 24; up to three more were with the scorer by then
    assert [event["town"] for event in run.events("town_fault")] == ["Town92"]
    run.script()
    assert "8 routes" in routewarden("retry", run.root, "--reason", "town_fault").stdout


@pytest.mark.slow
def test_a_fault_on_every_route_is_the_hosts_and_costs_no_route(run):
    status = run.run("--count", 9, settings=run.script(("", "tear")) | {"watchdog.smoke_frames": 0}, code=75)
    assert (status["state"], status["routes"]["pending"]) == ("gave_up", 9)
    assert status["attempts"] <= 6 + 3


def test_the_smoke_gate_stops_a_blind_set_up_with_the_diagnosis(run):
    status = run.run("--count", 50, settings=run.script(("", "blind")), code=2)
    assert "smoke test failed twice" in run.output
    assert "black" in run.output
    assert status["routes"]["pending"] == 50
    assert status["attempts"] < 10


def test_a_collapse_in_yield_is_an_alert_that_gets_its_event_as_data(run):
    alerts = run.root.parent / "alerts; echo $HOME"
    on_event = shlex.join(
        [sys.executable, "-c", "import sys; open(sys.argv[1], 'a').write(input() + '\\n')", str(alerts)]
    )
    settings = run.script(("", "collide")) | {"on_event": on_event, "disk.keep_rejected": 4}
    assert run.run("--count", 4, settings=settings)["routes"]["rejected"] == 4
    heard = [json.loads(line) for line in alerts.read_text().splitlines()]
    assert [event["event"] for event in heard] == ["yield_fell", "finished"]
    assert "collisions_vehicle" in heard[0]["message"]
    assert heard[1]["dir"] == str(run.root)
    assert sorted(path.suffix for path in (run.root / "rejected").iterdir()) == [".3"] * 4


def test_a_target_of_frames_is_met_without_much_more(run):
    status = run.run(settings=run.script((names(1)[0], "collide")) | {"plan.frames": 200})
    assert 200 <= status["frames"] <= 240
    assert run.run()["attempts"] == status["attempts"]


def test_old_servers_are_recycled_free_of_charge_and_logs_are_capped(run):
    settings = run.script(("", "flood")) | {"recycle.routes": 2, "disk.log_mib": 0.5, "watchdog.attempts": 1}
    status = run.run("--count", 3, settings=settings)
    assert (status["routes"]["accepted"], status["restarts_by_cause"]) == (3, {"recycled": 1})
    logs = list((run.root / "logs").glob("collector-0.log*"))
    assert len(logs) == 4
    assert all(path.stat().st_size <= 2**19 for path in logs)
    metrics = read_metrics(run.root / "state", dir=str(run.root))
    assert metrics["routewarden_restarts_total{cause=recycled}"] == 1


@pytest.mark.slow
def test_a_town_that_only_the_server_can_deny_leaves_the_dataset_as_it_was(run):
    run.run("--count", 1, settings=run.script() | {"server.command": standin_command()})
    before = (run.root / "config.toml").read_text()
    run.run("--count", 2, settings={"plan.towns": ["Town12"]}, code=2)
    assert "no Town12" in run.output
    assert (run.root / "config.toml").read_text() == before
    assert run.run()["routes"]["planned"] == 1


@pytest.mark.slow
def test_many_slots_share_their_routes_among_several_scorers(run):
    run.start("--count", 3, settings=run.script(("", "hang")) | {"slots": 3})
    until(lambda: {path.stem for path in run.root.glob("run/scorer*.pid")} == {"scorer", "scorer-2"})
    for slot in range(3):
        run.driving(slot)
    run.script()
    for path in run.root.glob("run/collector-*.pid"):
        os.kill(int(path.read_text()), signal.SIGKILL)
    assert run.finish()["routes"]["accepted"] == 3


def test_a_town_that_pdm_lite_has_no_table_for_fails_at_once_and_says_so(run):
    checkout = run.root.parent / "checkout"
    for name in ("leaderboard_autopilot/leaderboard/leaderboard_evaluator_local.py", "team_code/data_agent.py"):
        installs.program(checkout / name, "")
    (checkout / "team_code" / "speed_limits").mkdir()
    run.run("--count", 1, "--json", settings={"collector.checkout": str(checkout)}, code=3)
    assert "no team_code/speed_limits/Town90_speed_limits.npy" in run.output
    assert json.loads(run.output[run.output.index("{\n") :])["routes"]["failed"] == 1
