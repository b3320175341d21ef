"""Runs `routewarden run` on the stand-in and measures it from outside, in the same way for any collector.

Frames are timed by their files, ticks by the server's log, and CPU and memory by sampling the processes.
"""

import gzip
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil

from routestore import journal
from routestore.layout import Layout

SAMPLE_S, SAMPLES_PER_SCAN = 0.1, 3
ROLES = {"simulator": "server", "collector": "collector", "scoring.inline": "scorer", "routewarden": "daemon"}


class BenchmarkError(Exception):
    """A run gave nothing to measure."""


@dataclass
class ProcessTrace:
    """One process over time."""

    role: str
    process: psutil.Process
    times: list[float] = field(default_factory=list)
    cpu_s: list[float] = field(default_factory=list)
    main_cpu_s: list[float] = field(default_factory=list)
    rss: list[int] = field(default_factory=list)

    def sample(self, now: float) -> None:
        with suppress(psutil.Error, OSError):
            total, rss = sum(self.process.cpu_times()[:2]), self.process.memory_info().rss
            main_ns = int(Path(f"/proc/{self.process.pid}/schedstat").read_text().split()[0])
            self.times.append(now)
            self.cpu_s.append(total)
            self.main_cpu_s.append(main_ns / 1e9)
            self.rss.append(rss)


@dataclass(frozen=True)
class SavedDrive:
    """One route's saved frames. The times are those of its first and its last."""

    folder: Path
    frames: int
    began: float
    ended: float
    is_accepted: bool

    @property
    def rate(self) -> float:
        return (self.frames - 1) / (self.ended - self.began)

    @property
    def cars_nearby(self) -> float:
        """The mean number of labelled vehicles, which are those within 64 m."""
        labels = (json.loads(gzip.decompress(path.read_bytes())) for path in (self.folder / "boxes").iterdir())
        return float(np.mean([sum(box["class"] == "car" for box in boxes) for boxes in labels]))


@dataclass(frozen=True)
class Run:
    drives: list[SavedDrive]
    traces: list[ProcessTrace]
    ticks: np.ndarray
    """A row a tick: when it began, when it ended, and the vehicles in the world."""
    losses: list[str]  # the cause of each attempt that was not accepted

    def cpu_s(self, roles: Iterable[str], began: float, ended: float, *, main_thread: bool = False) -> float:
        spans = (
            np.interp([began, ended], trace.times, trace.main_cpu_s if main_thread else trace.cpu_s)
            for trace in self.traces
            if trace.role in roles
        )
        return float(sum(after - before for before, after in spans))

    def cpu_ms_a_frame(self, role: str, *, main_thread: bool = False) -> list[float]:
        """For each route, while it was being driven."""
        return [
            1000 * self.cpu_s([role], d.began, d.ended, main_thread=main_thread) / (d.frames - 1) for d in self.drives
        ]

    def upkeep_ms_a_frame(self) -> float:
        """The CPU time of the daemon and the scorer, from the first frame until they end."""
        return 1000 * self.cpu_s(["daemon", "scorer"], self.drives[0].began, np.inf) / self.frames

    def peak_mib(self, *roles: str) -> float:
        """The sum of each role's highest resident size, which counts shared libraries once for each."""
        return sum(max(max(trace.rss) for trace in self.traces if trace.role == role) for role in roles) / 2**20

    def lifetimes_s(self, role: str) -> list[float]:
        return [trace.times[-1] - trace.times[0] for trace in self.traces if trace.role == role]

    @property
    def frames(self) -> int:
        return sum(drive.frames for drive in self.drives)

    @property
    def accepted(self) -> list[SavedDrive]:
        return [drive for drive in self.drives if drive.is_accepted]

    @property
    def accepted_frames(self) -> int:
        return sum(drive.frames for drive in self.accepted)

    @property
    def server_starts(self) -> int:
        return len(self.lifetimes_s("server"))

    @property
    def server_s(self) -> float:
        return sum(self.lifetimes_s("server"))

    @property
    def rates(self) -> list[float]:
        return [drive.rate for drive in self.drives]

    @property
    def gaps_s(self) -> list[float]:
        return [second.began - first.ended for first, second in pairwise(self.drives)]

    def _ticks_of(self, drive: SavedDrive) -> np.ndarray:
        return self.ticks[(drive.began <= self.ticks[:, 0]) & (self.ticks[:, 0] <= drive.ended)]

    @property
    def _driving_ticks(self) -> np.ndarray:
        return np.concatenate([self._ticks_of(drive) for drive in self.drives])

    @property
    def tick_ms(self) -> float:
        """The mean while driving."""
        began, ended, _ = self._driving_ticks.T
        return float(1000 * np.mean(ended - began))

    def busy_share(self, load_s: float) -> float:
        """Of the time from the first tick to the last, without the `load_s` that each town takes to load."""
        began, ended, _ = self.ticks.T
        loads = np.count_nonzero(began[1:] - ended[:-1] >= load_s)
        return float((ended - began).sum() / (ended[-1] - began[0] - loads * load_s))

    @property
    def busy_share_while_driving(self) -> float:
        began, ended, _ = self._driving_ticks.T
        driving_s = sum(ticks[-1, 1] - ticks[0, 0] for ticks in map(self._ticks_of, self.drives))
        return float((ended - began).sum() / driving_s)

    @property
    def background_vehicles(self) -> float:
        return float(self._driving_ticks[:, 2].mean() - 1)

    @property
    def jpeg_kb(self) -> float:
        return float(
            np.mean([path.stat().st_size for d in self.drives for path in (d.folder / "rgb").iterdir()]) / 1000
        )


def _role(process: psutil.Process) -> str:
    arguments = process.cmdline()
    if any(argument.endswith("leaderboard_evaluator_local.py") for argument in arguments):
        return "peer"
    return ROLES.get(arguments[2], "") if arguments[1:2] == ["-m"] else ""


def _watch(daemon: subprocess.Popen[bytes]) -> list[ProcessTrace]:
    root, traces, count = psutil.Process(daemon.pid), dict[int, ProcessTrace](), 0
    while daemon.poll() is None:
        with suppress(psutil.Error):
            for process in [root, *root.children(recursive=True)] if count % SAMPLES_PER_SCAN == 0 else ():
                if role := _role(process):
                    traces.setdefault(process.pid, ProcessTrace(role, process)).role = role  # it changes with an exec
        now, count = time.time(), count + 1
        for trace in traces.values():
            trace.sample(now)
        time.sleep(SAMPLE_S)
    return [trace for trace in traces.values() if trace.times]


def _drives(layout: Layout) -> list[SavedDrive]:
    """Rejected routes count too: what is measured is the speed of saving frames."""
    drives = []
    for folder in [*map(Path, layout.published()), *layout.rejected.glob("*")]:
        times = sorted(path.stat().st_mtime for path in folder.glob("measurements/*"))
        if len(times) > 10:
            drives.append(SavedDrive(folder, len(times), times[0], times[-1], folder.parent != layout.rejected))
    return sorted(drives, key=lambda drive: drive.began)


def peer_settings(checkout: Path, python: str) -> dict[str, object]:
    """PDM-Lite runs under our supervisor, since its Traffic Manager can hang. The stand-in gets its version."""
    ask = [python, "-c", "from importlib.metadata import version; print(version('carla'))"]
    version = subprocess.run(ask, capture_output=True, text=True, check=False).stdout.strip()
    if not version:
        raise BenchmarkError(f"{python} has no carla package")
    return {
        "collector.checkout": str(checkout),
        "collector.python": python,
        "standin.version": version,
        "watchdog.stall_s": 20,
        "watchdog.smoke_frames": 0,
    }


def row(name: str, figure: str, target: str = "", met: bool = True) -> None:
    verdict = f"target {target}: {'met' if met else 'MISSED'}" if target else ""
    print(f"  {name:<64}{figure:<36}{verdict}".rstrip(), flush=True)


def measure(folder: Path, routes: int | Path, settings: Mapping[str, object]) -> Run:
    """`routes` is a number to generate, or a folder of route files. Each gets one attempt."""
    folder.mkdir()
    layout, log, output = Layout(folder / "out"), folder / "ticks", folder / "output"
    settings = {**settings, "server.standin": True, "standin.tick_log": str(log), "watchdog.attempts": 1}
    command = [sys.executable, "-m", "routewarden", "run", str(layout.root)]
    command += ["--routes" if isinstance(routes, Path) else "--count", str(routes)]
    command += [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    environment = {key: value for key, value in os.environ.items() if key != "CARLA_ROOT"}
    with output.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=file, env=environment) as daemon:
        try:
            traces = _watch(daemon)
        finally:
            daemon.terminate()
    if not (drives := _drives(layout)):
        raise BenchmarkError(f"no route was driven:\n{output.read_text()[-2000:]}")
    ticks = np.loadtxt(log)
    ticks[:, :2] += time.time() - time.monotonic()
    ends = (entry for entry in journal.read(layout) if isinstance(entry, journal.Ended))
    return Run(drives, traces, ticks, [end.cause for end in ends if end.outcome != "accepted"])
