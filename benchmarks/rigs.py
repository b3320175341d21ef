"""Each rig beside a bare client that receives the same sensors and keeps nothing.

    tests/isolated python -m benchmarks.rigs [--rigs NAME_OR_FILE ...] [--length-m M] [--vehicles N] [--ticks-per-s N]
        [--runs N]

Both run on the stand-in, with pictures that cost as much to compress as real ones, and with the same traffic. The
collector is timed from its first saved frame to its last, with the built-in expert driving. The ceiling is the share
that it would reach if its own CPU time and the server's kept every core busy.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import standin
from benchmarks.speed_runs import BenchmarkError, Run, measure
from routestore import rig_file
from routestore.frames.presets import PRESETS
from simulator.towns import BUILT_IN

TARGET = 0.8
CORES = len(os.sched_getaffinity(0))
_LIMIT_S = 6.0  # for which the bare client is timed, at about the collector's pace


class Figures(NamedTuple):
    """Rates are in frames a second, and CPU times are for one frame."""

    rate: float
    bare_rate: float
    share: float
    ceiling: float
    server_ms: float
    collector_ms: float
    main_thread_ms: float
    bare_ms: float
    scorer_ms: float
    peak_mib: float


def collect(rig: str, folder: Path, options: argparse.Namespace) -> Run:
    settings = {
        "collector.sensors": rig,
        "collector.first_contact": False,
        "watchdog.smoke_frames": 0,
        "standin.photo": True,
        "standin.ticks_per_s": options.ticks_per_s,
        "plan.length_m": options.length_m,
        "traffic.vehicles": options.vehicles,
        "hazards.share": 0,
    }
    return measure(folder, 1, settings)


def limit(rig: str, ticks: int, options: argparse.Namespace) -> tuple[float, float]:
    """Frames a second, and the client's CPU time for each in ms."""
    with standin(photo=True, ticks_per_s=options.ticks_per_s, output=subprocess.DEVNULL) as port:
        arguments = map(str, (port, BUILT_IN, 1, options.length_m, options.vehicles, rig, ticks))
        command = [sys.executable, "-m", "benchmarks.speed_limit", *arguments]
        child = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    if child.returncode:
        raise BenchmarkError(f"the bare client failed:\n{child.stderr[-2000:]}")
    rate, cpu_ms = map(float, child.stdout.splitlines()[-1].split())
    return rate, cpu_ms


def compare(rig: str, options: argparse.Namespace) -> Figures:
    with tempfile.TemporaryDirectory(prefix="rigs-") as scratch:
        run = collect(rig, Path(scratch, "run"), options)
    rate, ticks_per_frame = run.rates[0], rig_file.load(rig).ticks_per_frame
    bare_rate, bare_ms = limit(rig, max(60, round(min(_LIMIT_S * rate, run.frames)) * ticks_per_frame), options)
    server_ms, collector_ms = (run.cpu_ms_a_frame(role)[0] for role in ("server", "collector"))
    return Figures(
        rate=rate,
        bare_rate=bare_rate,
        share=rate / bare_rate,
        ceiling=min(1, 1000 * CORES / (server_ms + collector_ms) / bare_rate),
        server_ms=server_ms,
        collector_ms=collector_ms,
        main_thread_ms=run.cpu_ms_a_frame("collector", main_thread=True)[0],
        bare_ms=bare_ms,
        scorer_ms=1000 * run.cpu_s(["scorer"], run.drives[0].ended, math.inf) / run.frames,
        peak_mib=run.peak_mib("collector"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rigs", nargs="+", default=list(PRESETS))
    parser.add_argument("--length-m", type=float, default=60)
    parser.add_argument("--vehicles", type=int, default=20)
    parser.add_argument("--ticks-per-s", type=float, default=0, help="the stand-in's highest pace; 0 for none")
    parser.add_argument("--runs", type=int, default=1, help="for each rig, of both clients in turn")
    options = parser.parse_args()
    print(f"{CORES} cores, medians of {options.runs}. CPU is in ms a frame, and memory is the collector's peak.\n")
    print(
        "| Rig | Frames a second | The bare client's | Share | Ceiling | CPU: server | Collector | Its main thread "
        "| Bare client | Scorer | MiB |"
    )
    print("|---" * 11 + "|")
    for rig in options.rigs:
        runs = [compare(rig, options) for _ in range(options.runs)]
        middle, shares = Figures(*map(statistics.median, zip(*runs, strict=True))), [run.share for run in runs]
        share = f"{middle.share:.0%} ({min(shares):.0%} to {max(shares):.0%})"
        share += "" if middle.share >= TARGET else ", **missed**"
        print(
            f"| `{rig}` | {middle.rate:.1f} | {middle.bare_rate:.1f} | {share} | {middle.ceiling:.0%} "
            f"| {middle.server_ms:.0f} | {middle.collector_ms:.0f} | {middle.main_thread_ms:.0f} "
            f"| {middle.bare_ms:.0f} | {middle.scorer_ms:.1f} | {middle.peak_mib:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
