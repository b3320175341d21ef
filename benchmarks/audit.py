"""`audit` by manifest against decoding every image with OpenCV, and its memory at ten times the size.

    python benchmarks/audit.py [--dataset DIR] [--routes 10] [--repeats 3]

Without a dataset it collects two routes on the stand-in, with photo-like pictures. The routes are multiplied by hard
links, so both sides read from the page cache. Both run as whole commands, start-up included, on all cores.
"""

import argparse
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from routestore.layout import Layout

ROUTEWARDEN = [sys.executable, "-m", "routewarden"]


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mib: float  # of the largest process


def measure(command: list[str]) -> Cost:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} exited with {os.waitstatus_to_exitcode(status)}")
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def decode_route(route: str) -> None:
    import cv2

    cv2.setNumThreads(1)
    for image in (*Path(route).glob("*/*.jpg"), *Path(route).glob("*/*.png")):
        if cv2.imread(str(image), cv2.IMREAD_UNCHANGED) is None:
            raise ValueError(f"{image} does not decode")


def decode_all(root: Path) -> None:
    from multiprocessing import Pool

    with Pool(len(os.sched_getaffinity(0))) as pool:
        pool.map(decode_route, [entry.path for entry in Layout(root).published()], chunksize=1)


def multiply(source: Path, root: Path, count: int) -> int:
    """Returns the number of frames."""
    originals = [entry.path for entry in Layout(source).published()]
    frames = 0
    for number, original in zip(range(count), itertools.cycle(originals)):
        copy = Layout(root).destination("copies", "training", "Town01", f"Town01_Rep0_{number}")
        shutil.copytree(original, copy, copy_function=os.link)
        frames += len(os.listdir(copy / "rgb"))
    return frames


def summary(name: str, costs: list[Cost]) -> Cost:
    median = Cost(*map(statistics.median, zip(*costs, strict=True)))
    walls = [cost.wall_s for cost in costs]
    print(
        f"{name:<24}{median.wall_s:7.2f} s ({min(walls):.2f}-{max(walls):.2f})"
        f"{median.cpu_s:8.2f} s CPU{median.peak_mib:7.1f} MiB"
    )
    return median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dataset", type=Path, help="a dataset with manifests, on the file system of $TMPDIR")
    parser.add_argument("--routes", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--opencv", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.opencv:
        decode_all(args.opencv)
        return
    with tempfile.TemporaryDirectory(prefix="audit-") as scratch:
        source, small, large = (Path(scratch, name) for name in ("source", "small", "large"))
        if not args.dataset:
            settings = ["--set", "server.standin=true", "--set", "standin.photo=true"]
            subprocess.run([*ROUTEWARDEN, "run", str(source), "--count", "2", *settings], check=True)
        frames = multiply(args.dataset or source, small, args.routes)
        multiply(args.dataset or source, large, 10 * args.routes)
        print(f"{args.routes} routes, {frames} frames, {len(os.sched_getaffinity(0))} cores")
        commands = {
            "OpenCV": [sys.executable, __file__, "--opencv", str(small)],
            "audit --decode": [*ROUTEWARDEN, "audit", str(small), "--decode"],
            "audit": [*ROUTEWARDEN, "audit", str(small)],
            "audit, ten times the size": [*ROUTEWARDEN, "audit", str(large)],
        }
        rounds = [[measure(command) for command in commands.values()] for _ in range(args.repeats)]
    opencv, _, once, tenfold = (summary(name, [each[i] for each in rounds]) for i, name in enumerate(commands))
    print(
        f"By manifest: {opencv.wall_s / once.wall_s:.1f} times faster, {opencv.cpu_s / once.cpu_s:.1f} times less CPU."
    )
    print(f"At ten times the size: {tenfold.peak_mib / once.peak_mib:.2f} times the memory.")


if __name__ == "__main__":
    main()
