"""Ends a killed daemon's children if DIR is deleted or moved, or if no new daemon has done so in time.

While the daemon lives, the orphan reaper is only a shell that reads a pipe from it. The pipe closes when the daemon
dies, however it dies, and the shell then runs this module.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from daemon.processes import tree
from daemon.processes.launchers import unattended_environment

GRACE_S = 30.0  # a drive that ends in this time is scored by the next run, and need not be driven again
_SCRIPT = 'containers=$(tail -n 256); exec "$@" $containers'


class OrphanReaper:
    """It carries the daemon's mark, so the next `run` or `stop` ends it with the other orphans."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._containers: set[str] = set()

    def start(self, run: Path) -> None:
        arguments = (tree.own_mark(run), str(run), str(run.stat().st_ino), str(GRACE_S))
        self._process = subprocess.Popen(
            [
                "/bin/sh",
                "-c",
                _SCRIPT,
                "routewarden-orphan-reaper",
                sys.executable,
                "-m",
                "daemon.processes.orphan_reaper",
                *arguments,
            ],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=unattended_environment() | {tree.MARK: tree.new_mark(run)},
            start_new_session=True,
        )
        assert self._process.stdin
        os.set_blocking(self._process.stdin.fileno(), False)

    def note_container(self, container: str | None) -> None:
        """Its id is otherwise only in a file under DIR."""
        if container and container not in self._containers and self._process and self._process.stdin:
            self._containers.add(container)
            with suppress(OSError):
                self._process.stdin.write(f"{container}\n".encode())

    def close(self) -> None:
        if self._process:
            with self._process:
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process = None


def _is_there(run: Path, inode: int) -> bool:
    try:
        return run.stat().st_ino == inode and any(run.glob("*.pid"))
    except OSError:
        return False


def main(mark: str, run: str, inode: str, grace_s: str, *containers: str) -> None:
    deadline = time.monotonic() + float(grace_s)
    while time.monotonic() < deadline and _is_there(Path(run), int(inode)):
        time.sleep(0.1)
    try:
        # Each child leads a session, so a process in the session of a marked one is ours too.
        tree.end_all(mark, {member.session for member in tree.members(mark, ())})
    finally:
        for container in reversed(containers):
            tree.remove_container(container)


if __name__ == "__main__":
    main(*sys.argv[1:])
