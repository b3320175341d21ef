"""Restart and status times beside supervisord's, in one run. Needs the `bench` extra."""

import contextlib
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from benchmarks.harness import SHORT, Run, spread_ms, until

KILLS = 15
BIN = Path(sys.executable).parent
SUPERVISORD = """[supervisord]
nodaemon=true
silent=true
logfile={folder}/supervisord.log
pidfile={folder}/supervisord.pid
[unix_http_server]
file={folder}/socket
[supervisorctl]
serverurl=unix://{folder}/socket
[rpcinterface:supervisor]
supervisor.rpcinterface_factory=supervisor.rpcinterface:make_main_rpcinterface
[program:child]
command=sleep 1000
autorestart=true
"""


def children(pid: int) -> set[int]:
    return set(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


def time_until(action: Callable[[], object], done: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    while not done():
        time.sleep(0.0005)
    return time.perf_counter() - began


def replacement_s(parent: int, victim: int) -> float:
    """From the kill until the parent has a child that it did not have before."""
    before = children(parent)
    return time_until(lambda: os.kill(victim, signal.SIGKILL), lambda: children(parent) - before)


def command_s(*argv: object) -> float:
    return time_until(lambda: subprocess.run(list(map(str, argv)), capture_output=True, check=True), lambda: True)


@contextlib.contextmanager
def supervisord(folder: Path) -> Iterator[int]:
    (folder / "supervisord.conf").write_text(SUPERVISORD.format(folder=folder))
    with subprocess.Popen([BIN / "supervisord", "-c", folder / "supervisord.conf"]) as process:
        try:
            yield process.pid
        finally:
            process.terminate()


def healthy(run: Run, rng: random.Random) -> dict:
    """Waits for a published route, which resets the backoff, then for a random moment of the next drive."""
    line = run.driving(accepted=run.status()["routes"]["accepted"] + 1)
    time.sleep(rng.uniform(0, 0.3))
    return line


def next_frame_s(run: Run, server: int) -> float:
    before = set((run.root / "staging").iterdir())

    def saved() -> bool:
        started = set((run.root / "staging").iterdir()) - before
        return not psutil.pid_exists(server) and any((folder / "rgb/0000.jpg").exists() for folder in started)

    return time_until(lambda: os.kill(server, signal.SIGKILL), saved)


def main() -> None:
    rng, times = random.Random(0), {name: [] for name in ("ours", "theirs", "frame", "status", "supervisorctl")}
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name, supervisord(Path(name)) as peer:
        run = Run(Path(name) / "out")
        daemon = run.start("--count", 100, settings={"plan.length_m": SHORT["plan.length_m"], "watchdog.attempts": 99})
        try:
            for _ in range(KILLS):
                times["ours"].append(replacement_s(daemon.pid, healthy(run, rng)["collector_pid"]))
                times["theirs"].append(replacement_s(peer, *until(lambda: children(peer))))
                times["frame"].append(next_frame_s(run, healthy(run, rng)["server_pid"]))
            for _ in range(KILLS):
                times["status"].append(command_s(BIN / "routewarden", "status", run.root))
                times["supervisorctl"].append(
                    command_s(BIN / "supervisorctl", "-c", f"{name}/supervisord.conf", "status")
                )
        finally:
            daemon.terminate()
            run.finish()
    median = {name: statistics.median(values) for name, values in times.items()}
    print(f"collector's death to its replacement: {spread_ms(times['ours'])}")
    print(
        f"the same under supervisord:           {spread_ms(times['theirs'])}; {median['theirs'] / median['ours']:.0f}x"
    )
    print(f"server's death to the next frame:     {spread_ms(times['frame'])}")
    print(f"routewarden status:                   {spread_ms(times['status'])}")
    print(f"supervisorctl status:                 {spread_ms(times['supervisorctl'])}")


if __name__ == "__main__":
    main()
