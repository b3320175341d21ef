"""The daemon's own memory and descriptors over many scripted routes, and its CPU share while two slots really drive."""

import argparse
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.harness import Run, scripted_run

DRIVING_S = 30


def soak(folder: Path, routes: int) -> None:
    run = scripted_run(folder)
    settings = run.script() | {"slots": 2, "server.standin": True}
    daemon = psutil.Process(run.start("--count", routes, settings=settings).pid)
    for mark in (routes // 20, *range(routes // 5, routes, routes // 5), routes - 10):
        while run.status()["routes"]["accepted"] < mark:
            time.sleep(0.1)
        print(f"after {mark:5} routes: {daemon.memory_info().rss / 2**20:.1f} MiB, {daemon.num_fds()} descriptors")
    print(run.finish()["routes"])


def cpu_share(folder: Path) -> None:
    folder.mkdir()
    run = Run(folder / "out")
    daemon = psutil.Process(run.start("--count", 50, settings={"slots": 2}).pid)
    run.driving()
    daemon.cpu_percent()
    time.sleep(DRIVING_S)
    print(f"while two slots drive: {daemon.cpu_percent():.1f}% of a core over {DRIVING_S} s")
    daemon.terminate()
    run.finish()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--routes", type=int, default=2000)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        cpu_share(Path(folder, "driven"))
        soak(Path(folder, "scripted"), parser.parse_args().routes)


if __name__ == "__main__":
    main()
