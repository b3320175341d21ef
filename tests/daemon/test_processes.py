"""Whole process trees, PID files and stopping, with a scripted external collector."""

import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import textwrap

import psutil
import pytest
from support.runs import digest, names, routewarden, standin_command, until
from support.standin import free_ports


def wrapper(run, *faults):
    """A launcher like CARLA's: no exec, no signal passed on. Its helper leaves session, parent and environment."""
    script = run.root.parent / "wrapper.sh"
    engine = standin_command("ignore-term", *faults).replace("'{port}'", '"$1"')
    script.write_text(f"(setsid env -i sleep 3601 & echo $! >> {run.root.parent}/helpers)\n{engine}\necho over\n")
    return {"server.command": shlex.join(["sh", str(script), "{port}"]), "workdir": str(run.root.parent / "script")}


def helpers_alive(run):
    pids = map(int, (run.root.parent / "helpers").read_text().split())
    return [pid for pid in pids if psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize("how", ["SIGTERM", "SIGINT", "stop"])
def test_stopping_ends_the_whole_tree_and_charges_no_attempt(run, how):
    settings = run.script((r"\.1@", "escape")) | wrapper(run) | {"watchdog.attempts": 1, "watchdog.grace_s": 0.2}
    daemon = run.start("--count", 1, settings=settings)
    line = run.driving()
    assert (run.root / "run" / "daemon.pid").read_text() == f"{daemon.pid}\n"
    assert (run.root / "run" / "server-0.pid").read_text() == f"{line['server_pid']}\n"
    if how == "stop":
        assert routewarden("stop", run.root).returncode == 0
    else:
        daemon.send_signal(getattr(signal, how))
    status = run.finish()
    assert (status["state"], status["routes"]["pending"]) == ("stopped", 1)
    assert not helpers_alive(run)
    assert not list((run.root / "run").glob("*.pid"))
    assert not list((run.root / "staging").iterdir())


def test_a_successor_ends_survivors_and_spares_a_bystander_named_in_the_pid_files(run):
    first, second = names(2)
    daemon = run.start("--count", 2, settings=run.script((rf"{second}\.1", "escape")) | wrapper(run))
    line = run.driving(accepted=1)
    assert routewarden("status", run.root).returncode == 0
    refused = routewarden("run", run.root)
    assert (refused.returncode, f"PID {daemon.pid}" in refused.stderr) == (2, True)
    daemon.send_signal(signal.SIGSTOP)
    until(lambda: run.status()["state"] == "frozen")
    assert routewarden("status", run.root).returncode == 4
    daemon.kill()
    daemon.wait()
    assert routewarden("status", run.root).returncode == 1
    survivors, before = run.processes(), digest(run.published()[first])
    assert len(survivors) >= 4

    with free_ports() as port:
        same_command = [*psutil.Process(line["server_pid"]).children()[-1].cmdline(), f"--port={port}"]
        with subprocess.Popen(same_command) as bystander:
            try:
                identity = json.loads((run.root / "run" / "collector-0.json").read_text())
                (run.root / "run" / "collector-0.json").write_text(json.dumps(identity | {"pid": bystander.pid}))
                (run.root / "run" / "server-0.json").write_bytes(b"\xff{garbled")
                for name, text in (("server-0", bystander.pid), ("collector-0", ""), ("daemon", bystander.pid)):
                    (run.root / "run" / f"{name}.pid").write_text(str(text))
                status = run.run(settings={"watchdog.attempts": 1, "watchdog.grace_s": 0})
                assert bystander.poll() is None
            finally:
                bystander.kill()
    assert status["routes"]["accepted"] == 2
    assert not helpers_alive(run)
    assert digest(run.published()[first]) == before
    assert routewarden("status", run.root).returncode == 3


def test_a_copy_of_a_running_dataset_owns_none_of_its_processes_and_a_move_ends_the_run(run):
    daemon = run.start("--count", 1, settings=run.script(("", "hang")))
    line = run.driving()
    copy = run.root.parent / "copy"
    shutil.copytree(run.root / "run", copy / "run")
    assert [routewarden(command, copy).returncode for command in ("status", "stop")] == [1, 0]
    assert daemon.poll() is None
    assert all(psutil.Process(line[role]).status() != "zombie" for role in ("server_pid", "collector_pid"))
    run.root.rename(run.root.parent / "moved")
    run.finish(75)
    assert not run.root.exists()


def test_stop_cleans_up_after_a_dead_daemon(run):
    daemon = run.start("--count", 1, settings=run.script(("", "escape")))
    run.driving()
    daemon.kill()
    daemon.wait()
    assert "was dead" in routewarden("stop", run.root).stdout
    assert not run.processes()
    assert run.status()["state"] == "stopped"


def test_a_pid_from_another_host_is_never_signalled(run):
    run.run("--count", 1, settings=run.script())
    with subprocess.Popen(["sleep", "60"]) as bystander:
        from daemon.processes.identity import PidFile

        PidFile(run.root / "run", "daemon").write(bystander.pid)
        path = run.root / "run" / "daemon.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"host": "node7", "boot": "another"}))
        for command in ("stop", "run"):
            refused = routewarden(command, run.root)
            assert (refused.returncode, "node7" in refused.stderr) == (2, True)
        for name in ("run/daemon.pid", "state/status.json"):
            os.utime(run.root / name, (1, 1))
        assert routewarden("status", run.root).returncode == 4
        assert routewarden("run", run.root).returncode == 0
        assert bystander.poll() is None
        bystander.kill()


def test_slots_move_past_ports_that_others_hold(run):
    with socket.create_server(("127.0.0.1", 25001)), socket.create_server(("127.0.0.1", 25018)):
        run.start("--count", 2, settings=run.script(("", "hang")) | {"slots": 2, "server.port": 25000})
        lines = [run.driving(slot) for slot in (0, 1)]
    assert {line["port"] for line in lines} == {25032, 25048}
    assert {line["route"] for line in lines} == set(names(2))


def test_a_server_that_someone_else_started_on_our_port_is_not_driven(run):
    """The first launch starts nothing, and the test serves on its port instead."""
    script, seen = run.root.parent / "late.sh", run.root.parent / "port"
    engine = standin_command().replace("'{port}'", '"$1"')
    script.write_text(f'[ -e {seen} ] && exec {engine}\necho "$1" > {seen}.new; mv {seen}.new {seen}; sleep 600')
    run.start("--count", 1, settings=run.script() | {"server.command": f"sh {script} {{port}}"})
    until(seen.exists)
    with subprocess.Popen(shlex.split(standin_command().replace("{port}", seen.read_text().strip()))) as foreign_server:
        try:
            status = run.finish()
            assert foreign_server.poll() is None
        finally:
            foreign_server.kill()
    assert (status["routes"]["accepted"], status["attempts"], status["restarts_by_cause"]) == (1, 1, {"port_taken": 1})


KILLER = """
import os, pathlib, signal, sys

root, spent = pathlib.Path({root!r}), pathlib.Path({root!r} + ".spent")

def kill_at_step(event, args):
    if event in ("open", "os.rename") and not spent.exists():
        path = str(args[0])
        if {condition}:
            os.mknod(spent)
            os.kill(int((root / "run/daemon.pid").read_text()), signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill_at_step)
"""
STEPS = {
    "before the record": ("path.endswith('route.json') and 'w' in args[1]", 2),
    "before scoring": (
        "path.endswith('0003.jpg') and '/work/' not in path and '/staging/' in path and not args[2] & os.O_ACCMODE",
        1,
    ),
    "before the manifest": ("path.endswith('manifest.json') and 'w' in args[1]", 1),
    "before the sync": ("event == 'open' and path.endswith('.1') and os.path.exists(path + '/manifest.json')", 1),
    "before the rename": ("event == 'os.rename' and '/data/simlingo/' in str(args[1])", 1),
    "before the folder's sync": ("event == 'open' and path.endswith('_Repetition0')", 1),
    "before the journal": ("path.endswith('journal.jsonl') and any(root.glob('data/*/*/*/*/*'))", 1),
}


@pytest.mark.parametrize("step", STEPS)
def test_the_next_run_recovers_from_a_kill_at_each_step_of_publishing(run, step):
    """Both the daemon and the process that takes the step get SIGKILL."""
    condition, attempts = STEPS[step]
    hooks = run.root.parent / "hooks"
    hooks.mkdir()
    (hooks / "sitecustomize.py").write_text(textwrap.dedent(KILLER).format(root=str(run.root), condition=condition))
    run.env["PYTHONPATH"] = str(hooks)
    assert run.start("--count", 1, settings=run.script() | {"watchdog.attempts": 1}).wait(120) == -signal.SIGKILL
    before = {name: digest(path) for name, path in run.published().items()}
    status = run.run()
    assert (status["routes"]["accepted"], status["frames"], status["attempts"]) == (1, 30, attempts)
    assert all(digest(run.published()[name]) == seen for name, seen in before.items())
    assert not list((run.root / "staging").iterdir())
    from routestore import manifest

    assert manifest.verify(run.published()[names(1)[0]]) == []
