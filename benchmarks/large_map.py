"""The collector's CPU time from a loaded large map to its first frame, and its peak memory over a few routes.

Each start is a new collector process in the same working directory, as after a crash. Run it under tests/isolated.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import psutil

import benchmarks.harness  # noqa: F401  (it makes `support` importable)
from routestore import route_xml
from routestore.routes import Generated, Route

TARGET_S, TARGET_MIB = 5.0, 1024


def collect(port: int, routes: list[Route]) -> None:
    """Runs in the collector's own process. The clock starts before the load, and counts the client's threads too."""
    from collector.drive import Driver
    from collector.settings import CollectorSettings, DriveSettings
    from collector.world import client_cache, server_probe

    client = server_probe.connect(port, str(client_cache.folder()))
    driver = Driver(client, port + 3, DriveSettings(CollectorSettings(sensors="simlingo")))
    began_s, frames = time.process_time(), 0
    first_frame_s: list[float] = []

    def progress(phase: str, _frames: int) -> None:
        if phase == "driving" and not first_frame_s:
            first_frame_s.append(time.process_time() - began_s)

    for seed, route in enumerate(routes):
        with tempfile.TemporaryDirectory() as out:
            frames += driver.drive(route, seed, Path(out), progress).frames
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"\n{json.dumps([first_frame_s[0], peak_mib, frames])}", flush=True)
    os._exit(0)  # the client's destructors can wait for the server


def start(port: int, routes: list[Route], folder: str) -> tuple[float, float, int]:
    answer = subprocess.run(
        [sys.executable, "-m", "benchmarks.large_map", "--collect", str(port)],
        input=msgspec.json.encode(routes),
        stdout=subprocess.PIPE,
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parents[1])},
        check=True,
    )
    return msgspec.json.decode(answer.stdout.splitlines()[-1], type=tuple[float, float, int])


def main() -> int:
    from support.standin import standin_process

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--maps", type=Path, required=True, help="a folder that holds the town")
    parser.add_argument("--town", default="Town12")
    parser.add_argument("--routes", type=Path, help="a route file; without one, routes are generated")
    parser.add_argument("--starts", type=int, default=3)
    parser.add_argument("--each", type=int, default=2, help="routes for each start")
    options = parser.parse_args()
    count = options.starts * options.each
    routes = [Route(options.town, (), generated=Generated(seed, 230)) for seed in range(count)]
    if options.routes:
        listed, faults = route_xml.read_each(options.routes)
        if faults:
            raise SystemExit("\n".join(faults))
        routes = [route for route in listed if route.town == options.town][:count]
    if len(routes) < count:
        parser.error(f"{options.routes} has {len(routes)} routes in {options.town}, and {count} are needed")

    met = True
    with tempfile.TemporaryDirectory() as folder, standin_process(maps=options.maps.resolve()) as (server, port):
        for number in range(options.starts):
            cpu_s, peak_mib, frames = start(port, routes[number :: options.starts], folder)
            print(f"start {number + 1}: {cpu_s:.2f} s to the first frame, {peak_mib:.0f} MiB at most, {frames} frames")
            met &= cpu_s < TARGET_S and peak_mib < TARGET_MIB
        print(f"the stand-in holds {psutil.Process(server.pid).memory_info().rss / 2**20:.0f} MiB")
    print(f"under {TARGET_S:g} s and {TARGET_MIB} MiB: {'yes' if met else 'no'}")
    return 0 if met else 1


if __name__ == "__main__":
    if sys.argv[1:2] == ["--collect"]:
        collect(int(sys.argv[2]), msgspec.json.decode(sys.stdin.buffer.read(), type=list[Route]))
    sys.exit(main())
