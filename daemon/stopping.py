"""`stop`: ends a run, in whatever state it is, and leaves no process of it."""

import signal
import time
from collections.abc import Callable

import msgspec

from daemon import lock
from daemon.deployment import slurm
from daemon.monitoring import snapshot, status
from daemon.processes.identity import PidFile
from routestore.errors import HostNotReadyError, InputError
from routestore.layout import Layout

TIMEOUT_S = 90.0


def _wait(done: Callable[[], bool], every_s: float) -> bool:
    deadline = time.monotonic() + TIMEOUT_S
    while not done():
        if time.monotonic() > deadline:
            return False
        time.sleep(every_s)
    return True


def stop(layout: Layout) -> str:
    """Returns what was done, in words."""
    outcome = ""
    if job := slurm.active(layout):
        slurm.cancel(job)
        if not _wait(lambda: not slurm.active(layout), 0.5):
            raise HostNotReadyError(f"Slurm job {job.job} is cancelled, but has not ended yet. See squeue.")
        outcome = f"Cancelled Slurm job {job.job}."
    for writer in reversed(layout.writers()):
        pid_file, last = PidFile(writer.run, "daemon"), snapshot.read(writer)
        identity = pid_file.read()
        if identity and identity.elsewhere:
            if not job and status.liveness(writer, last) not in ("unknown", "dead"):
                raise InputError(f"The daemon is PID {identity.pid} on {identity.host}. Run `routewarden stop` there.")
            pid_file.remove()
        elif identity and (process := identity.find()):
            process.signal(signal.SIGTERM)
            process.signal(signal.SIGCONT)
            if not _wait(lambda: not identity.find(), 0.01):  # noqa: B023
                process.signal(signal.SIGKILL)
                _wait(lambda: not identity.find(), 0.01)  # noqa: B023
            outcome = f"Stopped the daemon (PID {identity.pid})."
        if last and last.state == "queued":
            snapshot.write(writer, msgspec.structs.replace(last, state="stopped"))
    for writer in reversed(layout.writers()):
        if any(writer.run.glob("*.pid")):
            with lock.exclusive(writer) as orphans:
                outcome = outcome or f"The daemon was dead. Processes that it left, now ended: {orphans}."
    return outcome or "Nothing was running."
