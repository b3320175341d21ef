"""Whole process trees: finding every descendant of a child, and ending what an earlier daemon left behind.

Each child leads a session of its own and carries a mark in its environment. A descendant that leaves the session keeps
the mark, and one that clears its environment keeps the session or its parent. Nothing is matched by name.
"""

import hashlib
import os
import signal
import subprocess
import time
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from daemon.processes.identity import PidFile, ProcessStat, start_of, stat
from routestore.errors import HostNotReadyError

MARK = "ROUTEWARDEN_OWNER"
UNKILLABLE_S = 30.0


def owner(run: Path) -> str:
    """The start of the mark on all children of this run folder's daemons, past and present."""
    return hashlib.sha256(os.fsencode(f"{run.resolve()}:{run.stat().st_ino}")).hexdigest()[:24]


def own_mark(run: Path) -> str:
    """The start of the mark on this very daemon's children."""
    return f"{owner(run)}-{os.getpid()}.{start_of(os.getpid())}-"


def new_mark(run: Path) -> str:
    return own_mark(run) + os.urandom(8).hex()


def _marked(pid: int, mark: bytes) -> bool:
    try:
        with open(f"/proc/{pid}/environ", "rb", buffering=0) as file:
            return mark in b"\0" + file.readall()
    except OSError:
        return False


def members(
    mark: str | None, sessions: Collection[int], since: int = 0, known: Collection[ProcessStat] = ()
) -> list[ProcessStat]:
    """The living processes of a tree. `sessions` must be led by processes known to be ours."""
    stats = (stat(int(name)) for name in os.listdir("/proc") if name.isdigit())
    candidates = [found for found in stats if found and found.start >= since and found.pid != os.getpid()]
    needle, seen = f"\0{MARK}={mark}".encode(), {(found.pid, found.start) for found in known}
    tree: list[ProcessStat] = []
    others: defaultdict[int, list[ProcessStat]] = defaultdict(list)
    for found in candidates:
        ours = found.session in sessions or (found.pid, found.start) in seen
        ours = ours or (mark is not None and _marked(found.pid, needle))
        if ours:
            tree.append(found)
        else:
            others[found.parent].append(found)
    for found in tree:  # the list grows during the loop, so descendants at any depth are found
        tree += others.pop(found.pid, ())
    return [found for found in tree if found.alive]


def container_id(cid_file: Path) -> str | None:
    try:
        container = cid_file.read_text(errors="replace").strip()
    except FileNotFoundError:
        return None
    return container if len(container) == 64 and container.isalnum() else None


def container_remover(cid_file: Path) -> list[str] | None:
    """A container is no descendant of ours, and its shell passes on no signal, so Docker removes it by id."""
    return ["docker", "rm", "--force", container] if (container := container_id(cid_file)) else None


def remove_container(container: str) -> None:
    with suppress(OSError, subprocess.TimeoutExpired):
        argv = ["docker", "rm", "--force", container]
        subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=False, timeout=UNKILLABLE_S)


def end_all(mark: str, sessions: set[int]) -> int:
    """Kills a whole tree, waits until it is gone, and says how many processes it had."""
    deadline, ended = time.monotonic() + UNKILLABLE_S, set[int]()
    survivors: list[ProcessStat] = []
    while survivors := members(mark, sessions, known=survivors):
        if time.monotonic() > deadline:
            raise HostNotReadyError(
                f"Process {survivors[0].pid} of the last run cannot be killed. Check GPU and mounts."
            )
        for survivor in survivors:
            survivor.signal(signal.SIGKILL)
            ended.add(survivor.pid)
        sessions &= {survivor.session for survivor in survivors}
        time.sleep(0.005)
    return len(ended)


def end_orphans(run: Path) -> int:
    """Kills what a dead daemon left running, and says how many. The caller holds the lock on `run`."""
    pid_files = [PidFile(run, path.stem) for path in run.glob("*.pid") if path.stem != "daemon"]
    leaders = (identity.find() for pid_file in pid_files if (identity := pid_file.read()))
    ended = end_all(owner(run), {leader.pid for leader in leaders if leader})
    for cid_file in run.glob("*.cid"):
        ours = cid_file == PidFile(run, cid_file.name.partition(".")[0]).container
        if ours and (container := container_id(cid_file)):
            remove_container(container)
        cid_file.unlink()
    for pid_file in pid_files:
        pid_file.remove()
    return ended
