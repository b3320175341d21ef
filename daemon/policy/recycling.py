"""Decides, between routes, whether to replace a server and its collector because they leak, slow down or are old."""

import os
import statistics
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import psutil

from daemon.processes.gpus import Gpu
from daemon.settings import RecycleSettings

BASELINE_ROUTES = 3  # a town's first routes, whose rate later ones are compared with
MAX_SLOW_ROUTES = 3  # in a row
MEMORY_SHARE = 0.7  # of the host's or the Slurm job's, for all slots together
MAX_DESCRIPTOR_SHARE = 0.8  # of a process's limit
MIN_FREE_GPU_MIB = 256


def memory_share_mib(slots: int) -> int:
    job_mib = os.environ.get("SLURM_MEM_PER_NODE", "")
    total_mib = int(job_mib) if job_mib.isdigit() and int(job_mib) else psutil.virtual_memory().total >> 20
    return int(MEMORY_SHARE * total_mib / slots)


class RecyclePolicy:
    """For one server, from its start on."""

    def __init__(self, settings: RecycleSettings, memory_mib: int, now: float) -> None:
        self._settings, self._memory_mib, self._started_at = settings, settings.memory_mib or memory_mib, now
        self._routes = self._slow = 0
        self._first_rates: defaultdict[str, list[float]] = defaultdict(list)

    def add_route(self, town: str, frames_per_s: float | None) -> None:
        self._routes += 1
        if frames_per_s is None:
            return
        first = self._first_rates[town]
        if len(first) < BASELINE_ROUTES:
            first.append(frames_per_s)
        elif frames_per_s < self._settings.slowdown * statistics.median(first):
            self._slow += 1
        else:
            self._slow = 0

    def reason(self, now: float, pids: Iterable[int], gpu: Gpu | None) -> str | None:
        memory_mib = 0
        for pid in pids:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                memory_mib += process.memory_info().rss >> 20
                limit, _ = process.rlimit(psutil.RLIMIT_NOFILE)  # negative if there is none
                if limit > 0 and process.num_fds() > MAX_DESCRIPTOR_SHARE * limit:
                    return f"process {pid} is running out of file descriptors"
        if memory_mib > self._memory_mib:
            return f"server and collector hold {memory_mib} MiB of memory"
        if gpu and gpu.free_mib is not None and gpu.free_mib < MIN_FREE_GPU_MIB and self._routes >= BASELINE_ROUTES:
            return f"the GPU has {gpu.free_mib} MiB of memory left"
        if self._slow >= MAX_SLOW_ROUTES:
            return f"{self._slow} routes in a row ran slower than {self._settings.slowdown:.0%} of their town's first"
        if self._routes >= self._settings.routes:
            return f"the server has driven {self._routes} routes"
        if now - self._started_at > self._settings.age_s:
            return f"the server is {now - self._started_at:.0f} s old"
        return None
