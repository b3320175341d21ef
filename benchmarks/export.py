"""Speed and memory of `export`, on a dataset and on ten times its routes.

    routewarden run DIR --count 2 --set server.standin=true --set collector.sensors=nuscenes
    python -m benchmarks.export DIR

The larger dataset is made of hard links. Each export goes into a new folder, so it includes tracing the towns.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.harness import ROUTEWARDEN
from routestore import copying
from routestore.frames.folders import count_frames, rig_of
from routestore.layout import Layout


def multiplied(dataset: Path, times: int, root: Path) -> Path:
    for route in Layout(dataset).published():
        place = root / Path(route.path).relative_to(dataset)
        for copy in range(times):
            shutil.copytree(route.path, f"{place}-{copy}", copy_function=copying.link)
    shutil.copytree(Layout(dataset).maps, Layout(root).maps)
    return root


def measure(src: Path, kind: str, out: Path) -> dict[str, float]:
    """The memory is that of the largest process."""
    started = time.monotonic()
    process = subprocess.Popen([*ROUTEWARDEN, "export", src, "--format", kind, "--out", out], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"The export of {src} failed.")
    cpu_s, wall_s = usage.ru_utime + usage.ru_stime, time.monotonic() - started
    return {"cpu_s": round(cpu_s, 2), "wall_s": round(wall_s, 2), "peak_mib": usage.ru_maxrss // 1024}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--formats", nargs="+", default=["nuscenes", "py123d", "mcap"])
    parser.add_argument("--times", nargs="+", type=int, default=[1, 10])
    args = parser.parse_args()
    dataset = args.dataset.resolve()
    routes = [Path(route.path) for route in Layout(dataset).published()]
    driven_s = sum(count_frames(route) * rig_of(route).frame_s for route in routes)
    for times in args.times:
        with tempfile.TemporaryDirectory(dir=dataset.parent) as scratch:
            src = multiplied(dataset, times, Path(scratch, "src"))
            for kind in args.formats:
                out = Path(scratch, kind)
                first, again = measure(src, kind, out), measure(src, kind, out)
                speeds = {
                    "real_time_a_core": round(times * driven_s / first["cpu_s"], 1),
                    "real_time_by_the_clock": round(times * driven_s / first["wall_s"], 1),
                }
                about = {"format": kind, "routes": times * len(routes), "driven_s": round(times * driven_s, 1)}
                print(json.dumps(about | first | speeds | {"nothing_new_cpu_s": again["cpu_s"]}), flush=True)
                shutil.rmtree(out)


if __name__ == "__main__":
    main()
