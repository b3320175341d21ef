"""Nothing loops for ever, blocks the loop or outlives the run, on real processes."""

import fcntl
import os
import pty
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import termios
import time

import psutil
import pytest
from support import runs
from support.runs import SHORT, SMALL, names, routewarden, until

from daemon.processes import bounded, tree
from daemon.processes.orphan_reaper import OrphanReaper
from routestore import first_contact

QUICK = {"watchdog.backoff_max_s": 0, "watchdog.attempts": 1, "watchdog.grace_s": 0}
slow = pytest.mark.slow


def shell_collector(run, script):
    """It gets its folder as $1, and the Traffic Manager's port as $2."""
    path = run.root.parent / "collector.sh"
    path.write_text(script)
    return QUICK | {"collector.command": f"sh {path} {{out}} {{tm_port}}", "plan.length_m": 60}


def hook(run, module, code):
    """Runs `code` at the start of each child that is `python -m module`."""
    folder = run.root.parent / "hooks"
    folder.mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_text(f"import os, sys\nif {module!r} in sys.orig_argv:\n    {code}\n")
    run.env["PYTHONPATH"] = str(folder)


def alive(pid_file):
    pids = [int(word) for word in pid_file.read_text().split()]
    assert pids
    return [pid for pid in pids if psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE]


def detached_sleep(pid_file):
    """It leaves its session, its parent and its environment."""
    return f"(setsid env -i sleep 600 & echo $! >> {pid_file})"


def test_words_in_a_collectors_log_excuse_no_crash(run):
    words = "No space left on device. Address already in use. VK_ERROR_DEVICE_LOST. Refusing to run with the root"
    status = run.run("--count", 1, settings=shell_collector(run, f"echo {words} privileges; exit 1"), code=3)
    assert status["lost_by_cause"] == {"collector_error": 1}


@slow
def test_a_port_that_another_program_really_holds_is_not_charged(run):
    asked, held = run.root.parent / "asked", run.root.parent / "held"
    script = f"[ -e {held} ] && exit 1; echo $2 > {asked}; until [ -e {held} ]; do sleep 0.05; done; exit 1"
    run.start("--count", 1, settings=shell_collector(run, script))
    with socket.create_server(("127.0.0.1", int(until(lambda: asked.exists() and asked.read_text())))):
        held.touch()
        assert run.finish(3)["lost_by_cause"] == {"port_taken": 1, "collector_error": 1}


@pytest.mark.parametrize(
    ("frames", "limit", "words"),
    [(500, {}, "more than this route can take"), pytest.param(1, {"watchdog.route_s": 2}, "route_s", marks=slow)],
)
def test_a_collector_that_makes_frames_for_ever_is_ended_and_charged(run, frames, limit, words):
    script = f"mkdir $1/measurements; cd $1/m*; while sleep .1; do i=$((i+1)); touch $(seq -f $i-%g {frames}); done"
    status = run.run("--count", 1, settings=shell_collector(run, script) | limit, code=3)
    assert status["lost_by_cause"] == {"overlong": 1}
    assert words in run.output


@slow
def test_an_external_collector_that_fails_on_every_route_is_exit_2_with_its_traceback(run):
    daemon = run.start("--count", 9, settings=shell_collector(run, f"{sys.executable} -c '{{}}[\"scenario\"]'"))
    assert daemon.wait(90) == 2
    assert run.output.rstrip().endswith("KeyError: 'scenario'")
    assert run.status()["routes"]["pending"] == 9


@slow
def test_an_external_collector_that_raises_after_it_has_worked_is_exit_2_too(run):
    assert run.start("--count", 9, settings=run.script((names(1)[0], "clean"), ("", "raise"))).wait(90) == 2
    assert run.output.rstrip().endswith("KeyError: 'scenario'")
    assert run.status()["routes"]["accepted"] == 1


def test_a_paused_terminal_holds_up_neither_the_routes_nor_a_stop(run):
    settings = run.script((names(2)[1], "hang")) | QUICK | {"disk.min_free_mib": 1}
    ours, theirs = pty.openpty()
    termios.tcflow(theirs, termios.TCOOFF)  # what Ctrl-S does
    argv = [*runs.ROUTEWARDEN, "run", run.root, "--count", "2", *runs.sets(settings)]
    run.daemons.append(daemon := subprocess.Popen(argv, env=run.env | {"TERM": "xterm"}, stdout=theirs, stderr=theirs))
    until(run.published)
    daemon.terminate()
    assert daemon.wait(60) == 0
    assert (run.status()["state"], run.processes()) == ("stopped", [])
    os.close(ours)
    os.close(theirs)


@slow
def test_lines_that_waited_for_a_full_pipe_all_arrive(run):
    reader, writer = os.pipe()
    os.write(writer, b"\n" * fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ))
    argv = [*runs.ROUTEWARDEN, "run", run.root, "--count", "2", *runs.sets(run.script() | {"disk.min_free_mib": 1})]
    run.daemons.append(subprocess.Popen(argv, env=run.env, stdout=writer, stderr=writer))
    os.close(writer)
    until(lambda: run.status()["state"] == "finished")
    with open(reader) as pipe:
        assert pipe.read().count(" accepted, 30 frames") == 2


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("import time; time.sleep(600)", "did not end within watchdog.start_s"),
        pytest.param("def load():\n    raise KeyError('weights')\nload()", 'mine.py", line 4, in load', marks=slow),
        pytest.param("raise SystemExit('no GPU')", "SystemExit: no GPU", marks=slow),
        pytest.param("os.abort()", "ended the process", marks=slow),
    ],
)
def test_an_import_that_hangs_or_fails_is_exit_2_and_leaves_no_process(run, body, words):
    expert, helpers = run.root.parent / "mine.py", run.root.parent / "helpers"
    expert.write_text(f"import os\nos.system({detached_sleep(helpers)!r})\n{body}\n")
    settings = {"collector.expert": f"{expert}:Mine", "watchdog.start_s": 5 if "sleep" in body else 60}
    assert run.start("--count", 1, settings=settings).wait(90) == 2
    assert words in run.output
    assert not alive(helpers)


EXPERT = """
import atexit, os, pathlib, subprocess, threading, time, routewarden
atexit.register(print, "model released")
threading.Thread(target=time.sleep, args=[600]).start()
model_server, folder = subprocess.Popen(["sleep", "600"]), pathlib.Path(__file__).parent

class Mine(routewarden.Expert):
    def __init__(self, task):
        super().__init__(task)
        self.second = (folder / "helpers").exists()
        assert model_server.poll() is None
        assert not self.second or not os.path.exists("/proc/" + (folder / "helpers").read_text().strip())
        os.system({helper!r})

    def step(self, scene):
        if self.second:
            {mistake}
        return super().step(scene)

    def close(self):
        with open(folder / "closed", "a") as file:
            file.write("closed ")
"""


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("open('/dev/full', 'wb', 0).write(b'debug')", 'mine.py", line 17, in step'),
        pytest.param("raise __import__('asyncio').CancelledError", "CancelledError", marks=slow),
        pytest.param("return None", "step returned None", marks=slow),
        pytest.param("return routewarden.Decision(float('nan'), 0, 0, 0, 0)", "steer is nan", marks=slow),
        pytest.param("raise RuntimeError('CUDA error')", "RuntimeError: CUDA error", marks=slow),
    ],
)
def test_an_expert_is_closed_and_cleared_up_after_each_route_and_its_error_is_exit_2(run, mistake, words):
    expert, helpers = run.root.parent / "mine.py", run.root.parent / "helpers"
    expert.write_text(EXPERT.format(helper=detached_sleep(helpers), mistake=mistake))
    settings = SMALL | QUICK | {"collector.expert": f"{expert}:Mine", "traffic.vehicles": 0}
    assert run.start("--count", 2, settings=settings).wait(90) == 2
    assert words in run.output
    assert (run.root.parent / "closed").read_text() == "closed closed "
    assert (alive(helpers), run.processes(), run.status()["routes"]["failed"]) == ([], [], 0)


def test_a_drive_that_cannot_be_published_is_kept_for_the_next_run(run):
    hook(run, "scoring.inline", "os.rename = lambda *_, **__: os.stat('/dev/null/folder')")
    assert run.run("--count", 1, settings=run.script() | QUICK, code=2)["routes"]["pending"] == 1
    assert "cannot be published" in run.output
    del run.env["PYTHONPATH"]
    status = run.run()
    assert (status["routes"]["accepted"], status["attempts"]) == (1, 1)


@slow
def test_a_scorer_that_cannot_start_ends_the_run_and_costs_no_drive(run):
    hook(run, "scoring.inline", "import glob, time; time.sleep(0.5); os._exit(1)")
    status = run.run("--count", 1, settings=run.script() | QUICK, code=75)
    assert (status["restarts_by_cause"], "No scorer starts" in run.output) == ({"scorer_exited": 8}, True)
    del run.env["PYTHONPATH"]
    status = run.run()
    assert (status["routes"]["accepted"], status["attempts"]) == (1, 1)


@slow
def test_status_names_the_scorer_that_a_slot_waits_for_and_the_scorer_has_full_priority(run):
    hook(
        run,
        "scoring.inline",
        "import scoring.verdict, time; scoring.verdict.judge = lambda *_: time.sleep(600)",
    )
    run.start("--count", 5, settings=run.script())
    until(lambda: "Slot 0 waits for the scorer, which has 3 drives" in routewarden("status", run.root).stdout)
    assert psutil.Process(int((run.root / "run" / "scorer.pid").read_text())).nice() == os.nice(0)


@slow
def test_an_accepted_score_under_100_gives_its_reason(run):
    run.run("--count", 1, settings=run.script(("", "dawdle")))
    assert "score 76.0: it was slower than the traffic around it" in run.output


def test_children_end_when_their_daemon_is_killed_and_its_folder_deleted(run):
    daemon = run.start("--count", 1, settings=run.script(("", "escape")))
    run.driving()
    daemon.kill()
    daemon.wait()
    survivors = run.processes()
    assert len(survivors) >= 4
    shutil.rmtree(run.root)
    began = time.monotonic()
    until(lambda: not run.processes())
    assert time.monotonic() - began < 25  # by the deletion, not by the end of the grace


def test_the_orphan_reaper_ends_processes_and_containers_when_no_successor_comes(tmp_path, monkeypatch):
    (tmp_path / "docker").write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/asked')
    (tmp_path / "docker").chmod(0o755)
    (tmp_path / "daemon.pid").touch()
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr("daemon.processes.orphan_reaper.GRACE_S", 0.1)
    ours, others = (
        subprocess.Popen(["sleep", "600"], env={tree.MARK: mark}, start_new_session=True)
        for mark in (tree.new_mark(tmp_path), f"{tree.owner(tmp_path)}-a-successor")
    )
    reaper = OrphanReaper()
    reaper.start(tmp_path)
    reaper.note_container("c" * 64)
    reaper._process.communicate()  # the pipe closes, as at the daemon's death
    spared = others.poll() is None
    others.kill()
    assert (ours.wait(10), others.wait(), spared) == (-signal.SIGKILL, -signal.SIGKILL, True)
    assert (tmp_path / "asked").read_text() == f"rm --force {'c' * 64}\n"


@pytest.mark.parametrize(("last", "limit_s", "code"), [("exit 7", 60, 7), ("sleep 600", 1, None)])
def test_a_users_command_leaves_no_process_whether_it_ends_or_hangs(tmp_path, last, limit_s, code):
    argv = ["sh", "-c", f"cat; {detached_sleep('helpers')}; echo oops >&2; {last}"]
    assert bounded.run(argv, b"event", str(tmp_path), os.environ, limit_s, 0.1) == (code, b"event", "oops")
    assert not alive(tmp_path / "helpers")


@slow
def test_what_on_event_leaves_in_the_background_may_finish_but_not_outlive_the_run(run):
    helpers, sent = run.root.parent / "helpers", run.root.parent / "sent"
    on_event = shlex.join(["sh", "-c", f"{detached_sleep(helpers)}; (sleep 0.3; touch {sent}) &"])
    run.run("--count", 1, settings=run.script() | {"on_event": on_event})
    assert (alive(helpers), sent.exists(), run.events("alert_failed")) == ([], True, [])


LATE_PORT = """
import itertools, os, pathlib, socket, sys, time
os.mkdir(sys.argv[1] + "/measurements")
for frame in itertools.count():
    open(f"{sys.argv[1]}/measurements/{frame}", "w").close()
    time.sleep(0.1)
    if frame == 8:
        listener = socket.create_server(("", 0))
    if frame >= 8 and listener.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16) == b"lo\\0":
        pathlib.Path(sys.argv[2]).touch()
"""


def late_port(run):
    argv = [sys.executable, "-SI", "-c", LATE_PORT.replace("{", "{ "), "{out}", str(run.root.parent / "closed")]
    return QUICK | {"collector.command": shlex.join(argv)}


def test_a_port_that_opens_in_mid_drive_is_closed(run):
    run.start("--count", 1, settings=late_port(run))
    until((run.root.parent / "closed").exists)
    assert run.status()["restarts"] == 0


def test_a_port_that_cannot_be_closed_stops_the_run_and_names_the_setting(run):
    hook(run, "routewarden", "import daemon.processes.sealing as s; s._PIDFD_GETFD = 9999")  # as on an old kernel
    status = run.run("--count", 1, settings=late_port(run), code=2)
    assert "server.open_ports = true" in run.output
    assert (status["attempts"], status["routes"]["pending"]) == (1, 1)  # it ran until a port was really open


KILL_ONCE_IN_THE_CHECK = """def strike(event, args):
        if event == "open" and "/first-contact-" in str(args[0]) and not os.path.lexists({note!r}):
            os.symlink(args[0], {note!r})
            os.kill(os.getpid(), 9)
    sys.addaudithook(strike)"""


@pytest.mark.slow
def test_a_kill_during_the_first_contact_check_leaves_no_frames_and_the_run_ends_well(run):
    note = run.root.parent / "struck-at"
    hook(run, "collector", KILL_ONCE_IN_THE_CHECK.format(note=str(note)))
    status = run.run("--count", 1, settings=SHORT | {"collector.first_contact": True})
    assert (status["routes"]["accepted"], status["restarts_by_cause"]) == (1, {"collector_killed": 1})
    assert note.readlink().is_relative_to(run.root / "staging")
    assert not list(run.root.rglob("first-contact-*"))
    assert [contact.passed for contact in first_contact.load(run.root / "state" / "first_contact.json")] == [True]
