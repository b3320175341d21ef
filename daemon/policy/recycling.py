"""Judges, between routes, whether a server and its collector have worn out."""

import os
import statistics
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import psutil

from daemon.deployment.gpus import Gpu
from daemon.settings import RecycleSettings

RUN_LENGTH = 3  # routes that make a baseline, and slow ones in a row that make a lasting drop


def memory_share_mib(slots: int) -> int:
    job_mib = os.environ.get("SLURM_MEM_PER_NODE", "")
    total_mib = int(job_mib) if job_mib.isdigit() and int(job_mib) else psutil.virtual_memory().total >> 20
    return int(0.7 * total_mib / slots)


class RecyclePolicy:
    """One server's life."""

    def __init__(self, settings: RecycleSettings, memory_mib: int, now: float) -> None:
        self._settings, self._memory_mib, self._born = settings, settings.memory_mib or memory_mib, now
        self._routes = self._slow = 0
        self._first_rates: defaultdict[str, list[float]] = defaultdict(list)

    def add_route(self, town: str, frames_per_s: float | None) -> None:
        self._routes += 1
        if frames_per_s is None:
            return
        first = self._first_rates[town]
        if len(first) < RUN_LENGTH:
            first.append(frames_per_s)
        else:
            self._slow = self._slow + 1 if frames_per_s < self._settings.slowdown * statistics.median(first) else 0

    def reason(self, now: float, pids: Iterable[int], gpu: Gpu | None) -> str | None:
        memory_mib = 0
        for pid in pids:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                memory_mib += process.memory_info().rss >> 20
                if process.num_fds() > 0.8 * process.rlimit(psutil.RLIMIT_NOFILE)[0] > 0:
                    return f"process {pid} is running out of file descriptors"
        if memory_mib > self._memory_mib:
            return f"server and collector hold {memory_mib} MiB of memory"
        if gpu and gpu.free_mib is not None and gpu.free_mib < 256 and self._routes >= RUN_LENGTH:
            return f"the GPU has {gpu.free_mib} MiB of memory left"
        if self._slow >= RUN_LENGTH:
            return f"{self._slow} routes in a row ran slower than {self._settings.slowdown:.0%} of their town's first"
        if self._routes >= self._settings.routes:
            return f"the server has driven {self._routes} routes"
        if now - self._born > self._settings.age_s:
            return f"the server is {now - self._born:.0f} s old"
        return None
