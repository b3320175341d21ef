"""The host's NVIDIA GPUs, and which of them this run may use."""

import os
import shutil
import subprocess
from collections.abc import Sequence, Set
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple
from xml.etree import ElementTree

IDLE_MIB = 512  # a card with less in use is not rendering a CARLA town
_HOST_PID_NAMESPACE = 0xEFFFFFFC  # the inode that Linux gives the first one


class Gpu(NamedTuple):
    uuid: str
    name: str
    free_mib: int | None  # None where the driver does not say
    used_mib: int | None
    pids: frozenset[int]


def _mib(text: str | None) -> int | None:
    number = (text or "").partition(" ")[0]
    return int(number) if number.isdigit() else None


def query() -> list[Gpu]:
    """In nvidia-smi's order; empty if it is missing or fails. Only its XML lists graphics processes such as CARLA."""
    try:
        output = subprocess.run(["nvidia-smi", "-q", "-x"], capture_output=True, check=True, timeout=30).stdout
        root = ElementTree.fromstring(output)
    except (OSError, subprocess.SubprocessError, ElementTree.ParseError):
        return []
    return [
        Gpu(
            gpu.findtext("uuid", ""),
            gpu.findtext("product_name", ""),
            _mib(gpu.findtext("fb_memory_usage/free")),
            _mib(gpu.findtext("fb_memory_usage/used")),
            frozenset(int(pid.text) for pid in gpu.iterfind("processes/process_info/pid") if pid.text),
        )
        for gpu in root.iterfind("gpu")
    ]


def sees_host_pids() -> bool:
    """nvidia-smi knows processes by the host's PIDs, which mean nothing inside a container."""
    return os.stat("/proc/self/ns/pid").st_ino == _HOST_PID_NAMESPACE


def on_no_card(cards: Sequence[Gpu], pids: Set[int], trust_pids: bool) -> bool:
    """Whether it is certain that these processes use none of the cards."""
    if not cards or any(card.pids & pids for card in cards):
        return False
    return trust_pids or all(card.used_mib is not None and card.used_mib < IDLE_MIB for card in cards)


def allocated() -> tuple[int, ...]:
    """The host's numbers for the GPUs of this Slurm job. Empty outside one."""
    listed = os.environ.get("SLURM_STEP_GPUS") or os.environ.get("SLURM_JOB_GPUS", "")
    return tuple(int(number) for number in listed.split(",") if number.isdigit())


def usable(listed: Sequence[int]) -> tuple[int, ...]:
    """The GPUs of the Slurm allocation if there is one, or else those listed."""
    numbers = allocated()
    if not numbers:
        return tuple(listed)
    # Where a cgroup hides the other cards, those left are numbered from 0.
    return tuple(range(len(numbers))) if len(query()) == len(numbers) else numbers


class GpuWatch:
    """Asks nvidia-smi on a thread, since it takes seconds on a busy host."""

    def __init__(self, enabled: bool) -> None:
        self._pool = ThreadPoolExecutor(1) if enabled and shutil.which("nvidia-smi") else None

    def sample(self) -> Future[list[Gpu]]:
        if self._pool:
            return self._pool.submit(query)
        nothing: Future[list[Gpu]] = Future()
        nothing.set_result([])
        return nothing
