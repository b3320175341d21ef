"""Each rig beside a bare client that receives the same sensors and keeps nothing.

    tests/isolated python -m benchmarks.rigs [--rigs NAME_OR_FILE ...] [--length-m M] [--vehicles N] [--ticks-per-s N]

Both run on the stand-in, with pictures that cost as much to compress as real ones, and with the same traffic. The
collector is timed from its first saved frame to its last, with the built-in expert driving.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import standin
from benchmarks.speed_runs import BenchmarkError, Run, measure
from routestore import rig_file
from routestore.frames.presets import PRESETS
from simulator.towns import BUILT_IN

TARGET = 0.8
_LIMIT_S = 6.0  # for which the bare client is timed, at about the collector's pace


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


def limit(rig: str, ticks: int, options: argparse.Namespace) -> float:
    """Frames a second."""
    with standin(photo=True, ticks_per_s=options.ticks_per_s, output=subprocess.DEVNULL) as port:
        arguments = map(str, (port, BUILT_IN, 1, options.length_m, options.vehicles, rig, ticks))
        command = [sys.executable, "-m", "benchmarks.speed_limit", *arguments]
        child = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    if child.returncode:
        raise BenchmarkError(f"the bare client failed:\n{child.stderr[-2000:]}")
    return float(child.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rigs", nargs="+", default=list(PRESETS))
    parser.add_argument("--length-m", type=float, default=60)
    parser.add_argument("--vehicles", type=int, default=20)
    parser.add_argument("--ticks-per-s", type=float, default=0, help="the stand-in's highest pace; 0 for none")
    options = parser.parse_args()
    print(f"{len(os.sched_getaffinity(0))} cores. CPU is in ms a frame, and memory is the collector's peak.\n")
    print("| Rig | Frames | A second | Bare client | Share | Server CPU | Collector CPU | Its main thread | MiB |")
    print("|---|---|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory(prefix="rigs-") as scratch:
        for rig in options.rigs:
            run = collect(rig, Path(scratch, "run"), options)
            shutil.rmtree(Path(scratch, "run"))
            rate, ticks_per_frame = run.rates[0], rig_file.load(rig).ticks_per_frame
            bare = limit(rig, max(60, round(min(_LIMIT_S * rate, run.frames)) * ticks_per_frame), options)
            server, collector = (run.cpu_ms_a_frame(role)[0] for role in ("server", "collector"))
            driving = run.cpu_ms_a_frame("collector", main_thread=True)[0]
            share = f"{rate / bare:.0%}" + ("" if rate / bare >= TARGET else ", **missed**")
            print(
                f"| `{rig}` | {run.frames} | {rate:.1f} | {bare:.1f} | {share} | {server:.0f} | {collector:.0f} "
                f"| {driving:.0f} | {run.peak_mib('collector'):.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
