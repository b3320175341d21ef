"""The stand-in's faults, met by the real daemon, our own collector and the real client."""

import os
import signal
import subprocess

import pytest
from support.runs import SHORT, SMALL, digest, names, standin_command, until

IMPATIENT = {"watchdog.stall_s": 5, "watchdog.backoff_max_s": 0, "watchdog.grace_s": 0.2, "watchdog.attempts": 9}


def once(run, *faults):
    """Fault N strikes the Nth server alone."""
    script = run.root.parent / "server.sh"
    lines = [f"echo >> {run.root.parent}/starts; case $(wc -l < {run.root.parent}/starts) in"]
    lines += [f"{n}) exec {standin_command(fault)} ;;" for n, fault in enumerate(faults, 1)]
    script.write_text("\n".join([*lines, "esac", f"exec {standin_command()}"]).replace("'{port}'", '"$1"'))
    return {"server.command": f"sh {script} {{port}}"}


def causes(run):
    return [event["cause"] for event in run.events("restart")]


def test_crashes_at_start_on_load_and_in_mid_route(run):
    faults = ("exit:code=0", "gpu-lost", "segfault:load=1", "segfault:tick=60")
    status = run.run("--count", 1, settings=SMALL | IMPATIENT | once(run, *faults))
    assert causes(run) == ["server_exited", "gpu_fault", "server_crashed", "server_crashed"]
    assert (status["routes"]["accepted"], status["attempts"]) == (1, 3)
    with open(run.events("restart")[1]["evidence"]) as evidence:
        assert "VK_ERROR_DEVICE_LOST" in evidence.read()


@pytest.mark.parametrize(
    "fault",
    ["freeze:tick=60", *(pytest.param(f"{name}:tick=60", marks=pytest.mark.slow) for name in ("withhold", "busy"))],
)
def test_a_hang_is_seen_from_outside(run, fault):
    status = run.run("--count", 1, settings=SMALL | IMPATIENT | once(run, fault))
    assert (status["routes"]["accepted"], causes(run)) == (1, ["hang"])


def test_slow_moments_and_late_pictures_are_sat_out(run):
    slow = standin_command("slow-start:seconds=1", "slow-load:seconds=1", "long-tick:tick=60,seconds=1", "late:by=2")
    settings = SMALL | {"server.command": slow, "collector.render_every_tick": True}
    assert run.run("--count", 1, settings=settings)["restarts"] == 0


@pytest.mark.slow
def test_bad_pictures_get_a_fresh_server_and_never_reach_the_data(run):
    settings = SHORT | IMPATIENT | once(run, "drop:tick=60,ticks=6", "black:tick=50") | {"watchdog.smoke_frames": 0}
    status = run.run("--count", 1, settings=settings)
    assert causes(run) == ["collector_error", "recycled"]
    assert [event["outcome"] for event in run.events("route")] == ["broken", "accepted"]
    assert status["routes"]["accepted"] == 1


def test_a_route_that_always_loses_the_gpu_is_set_aside(run):
    settings = {"server.command": standin_command("gpu-lost:load=1"), "watchdog.attempts": 1}
    status = run.run("--count", 1, settings=SMALL | IMPATIENT | settings, code=3)
    assert (status["routes"]["failed"], causes(run)) == (1, ["gpu_fault"] * 2)


@pytest.mark.slow
def test_a_leak_is_recycled_between_routes(run):
    settings = SHORT | once(run, "leak:mb=4") | {"recycle.memory_mib": 700}
    status = run.run("--count", 2, settings=settings)
    assert (status["routes"]["accepted"], causes(run)) == (2, ["recycled"])
    assert "MiB of memory" in run.events("restart")[0]["message"]


@pytest.mark.parametrize(
    ("fault", "code", "words", "starts"),
    [("root", 2, "server.user", 1), ("exit", 2, "Vulkan", 8), ("gpu-lost", 75, "GPU was lost", 8)],
)
def test_a_server_that_never_starts_ends_the_run_with_the_cause(run, fault, code, words, starts):
    status = run.run("--count", 3, settings=IMPATIENT | once(run, *[fault] * 9), code=code)
    assert words in run.output
    assert (status["state"], status["attempts"]) == ("gave_up", 0)
    assert len((run.root.parent / "starts").read_text()) == starts


def test_a_server_that_listens_and_never_answers_runs_into_its_deadline(run):
    run.start("--count", 1, settings=once(run, *["mute"] * 9) | {"watchdog.start_s": 1})
    assert until(lambda: causes(run))[0] == "start_timeout"


@pytest.mark.slow
def test_kill_9_of_each_process_in_turn_ends_with_the_same_routes(run):
    settings = SMALL | IMPATIENT | {"watchdog.stall_s": 60, "standin.ticks_per_s": 100}
    daemon = run.start("--count", 3, settings=settings)
    line = run.driving(accepted=1)
    before = {name: digest(path) for name, path in run.published().items()}
    os.kill(line["server_pid"], signal.SIGKILL)
    until(lambda: run.driving()["server_pid"] != line["server_pid"])
    line = run.driving()
    os.kill(line["collector_pid"], signal.SIGKILL)
    os.kill(int((run.root / "run" / "scorer.pid").read_text()), signal.SIGKILL)
    until(lambda: run.driving()["collector_pid"] != line["collector_pid"])
    daemon.kill()
    daemon.wait()
    run.run(settings={"standin.ticks_per_s": 0})
    assert sorted(run.published()) == sorted(names(3, length_m=70.0))
    assert all(digest(run.published()[name]) == seen for name, seen in before.items())
    assert sorted(causes(run)) == ["collector_killed", "scorer_killed", "server_killed"]


@pytest.fixture
def small_disk(run):
    disk = run.root.parent / "disk"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", disk], capture_output=True, check=False
    ).returncode:
        pytest.skip("needs the right to mount a small file system")
    run.root.symlink_to(disk / "out")
    (disk / "out").mkdir()
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.slow
def test_a_full_disk_pauses_the_run_and_costs_no_attempt(run, small_disk):
    run.start("--count", 1, settings=SHORT | {"standin.ticks_per_s": 60, "watchdog.attempts": 1})
    run.driving()
    with open(small_disk / "filler", "wb", buffering=0) as filler:
        while run.status()["state"] != "paused" or run.status()["slots"][0]["route"]:
            assert run.daemons[-1].poll() is None, run.output
            with pytest.raises(OSError, match="No space"):  # noqa: PT012
                while True:
                    filler.write(bytes(1 << 20))
    (small_disk / "filler").unlink()
    status = run.finish()
    assert (status["routes"]["accepted"], status["attempts"], status["restarts_by_cause"]) == (1, 2, {"disk_full": 1})
    assert run.events("resumed")
