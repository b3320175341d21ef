"""Questions for Docker. A container is a child of dockerd, so nothing of it shows in our own process tree."""

import subprocess
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import msgspec

from daemon.processes import tree
from daemon.processes.identity import ProcessStat, stat

TIMEOUT_S = 30.0
RUNTIME_REMEDY = "Register it: sudo nvidia-ctk runtime configure --runtime=docker, then restart Docker."


def _ask(*arguments: str) -> bytes:
    """Empty if Docker does not answer."""
    with suppress(OSError, subprocess.SubprocessError):
        argv = ["docker", *arguments]
        return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=TIMEOUT_S).stdout
    return b""


def lacks_nvidia_runtime() -> bool:
    """False also if Docker does not say."""
    with suppress(msgspec.DecodeError):
        return "nvidia" not in msgspec.json.decode(_ask("info", "--format={{json .Runtimes}}"), type=dict[str, object])
    return False


def _first_process(cid_file: Path, argument: str) -> ProcessStat | None:
    container = tree.container_id(cid_file)
    pid = _ask("inspect", "--format={{.State.Pid}}", container).strip() if container else b""
    # A dockerd on another host, or outside our own container, names a PID that means another process here.
    with suppress(OSError):
        if pid.isdigit() and argument.encode() in Path(f"/proc/{int(pid)}/cmdline").read_bytes().split(b"\0"):
            return stat(int(pid))
    return None


class Container:
    """A running container's processes, to watch but never to signal. `argument` is one that its command was given."""

    def __init__(self, cid_file: Path, argument: str) -> None:
        pool = ThreadPoolExecutor(1)
        self._first: Future[ProcessStat | None] = pool.submit(_first_process, cid_file, argument)
        pool.shutdown(wait=False)

    @property
    def is_looked_up(self) -> bool:
        return self._first.done()

    def members(self) -> list[ProcessStat]:
        """Empty if they cannot be seen from here."""
        first = self._first.result() if self._first.done() else None
        return tree.members(None, (), first.start, [first]) if first else []
