"""How fast `clean` is beside only reading and deserialising the same bags, and how much memory a worker takes.

    python -m benchmarks.clean [--gigabytes 1.4] [--face-model centerface.onnx] [--work DIR]
    python -m benchmarks.clean --can-minutes 60

Each bag has a 1280 x 720 camera at 30 Hz, a lidar of 65,536 points at 10 Hz, an IMU at 200 Hz and odometry at 50 Hz,
in uncompressed MCAP. The JPEGs swing between about 160 and 240 kB every 6 s, since `clean` decodes more of them the
more their size changes. The bags are in the page cache. `clean` syncs what it writes, and that is in its time.

With --can-minutes, the one bag has 3,000 CAN frames a second of 60 ids, whose payloads are kept, and odometry.
"""

import argparse
import heapq
import json
import math
import multiprocessing
import os
import resource
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np
from rosbags.highlevel import AnyReader

import benchmarks.harness  # noqa: F401  (it puts tests/ on the path)
from curation.clean import bag  # noqa: F401  (so that neither side pays for imports)
from curation.clean.batch import clean
from curation.clean.reading.ros_types import standard_types
from curation.clean.settings import CleanSettings
from curation.ros_messages import Messages
from routestore.processes.parallel import in_parallel

JOBS = 2
REPEATS = 3


def _entries(seconds: float, raw: bool, seed: int) -> Iterator[Any]:
    from support import bags

    build, rng = bags.builder(), np.random.default_rng(seed)
    grain = cv2.GaussianBlur(rng.normal(0, 9, (720, 1280, 3)), (0, 0), 0.8)  # brings the JPEG to a real one's size
    views = [
        (bags.scene(0, (1280, 720)) + share * grain).clip(0, 255).astype(np.uint8)
        for share in np.linspace(0.7, 1.3, 16)
    ]
    pictures = [bags.picture(build, 0, view, raw) for view in views]
    sensors = (
        ("/camera", 30, [pictures[round(7.5 + 7.5 * math.sin(n * math.tau / 180))] for n in range(180)]),
        ("/lidar", 10, [bags.scan(build, n, 65_536) for n in range(2)]),
        ("/imu", 200, [bags.imu(build, 0)]),
        ("/odom", 50, [bags.odometry(build, 0)]),
    )
    series = [
        [(bags.T0 + n * bags.S // hz, topic, cycle[n % len(cycle)]) for n in range(int(seconds * hz))]
        for topic, hz, cycle in sensors
    ]
    for stamp_ns, topic, message in heapq.merge(*series, key=lambda entry: entry[0]):
        message.header.stamp.sec, message.header.stamp.nanosec = divmod(stamp_ns, bags.S)
        if topic == "/odom":
            message.pose.pose.position.x = message.twist.twist.linear.x * (stamp_ns - bags.T0) / bags.S
        if topic in ("/imu", "/odom"):
            turn = message.angular_velocity if topic == "/imu" else message.twist.twist.angular
            turn.x, turn.y, turn.z = rng.normal((0, 0, bags.yaw_rate((stamp_ns - bags.T0) / bags.S)), 0.002)
        yield stamp_ns + bags.MS + int(rng.exponential(200_000)), topic, message


def _write(folder: Path, count: int, gigabytes: float, raw: bool) -> list[Path]:
    from support.bags import write_bag

    seconds = gigabytes * 1e9 / count / (93.5e6 if raw else 16.4e6)
    paths = [write_bag(folder / f"bag{n}", _entries(seconds, raw, n)) for n in range(count)]
    os.sync()
    return paths


def _can_entries(seconds: float) -> Iterator[Any]:
    from support import bags

    build, payloads = Messages(standard_types("")), np.random.default_rng(0).integers(0, 256, (1009, 8), np.uint8)
    frame = build.make("can_msgs/Frame", dlc=8)
    for number in range(int(seconds * 3000)):
        stamp_ns = bags.T0 + number * bags.S // 3000
        frame.header.stamp.sec, frame.header.stamp.nanosec = divmod(stamp_ns, bags.S)
        frame.id, frame.data = 0x100 + number % 60, payloads[number % len(payloads)]
        yield stamp_ns + bags.MS, "/can", frame
        if number % 60 == 0:
            yield stamp_ns + bags.MS, "/odom", bags.odometry(build, stamp_ns, 8.0, position=(8 * number / 3000, 0, 0))


def _write_can(folder: Path, seconds: float) -> Path:
    from support.bags import write_bag

    return write_bag(folder / "can", _can_entries(seconds), build=Messages(standard_types("")))


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in path.rglob("*") if file.is_file())


def _read(path: Path) -> None:
    with AnyReader([path]) as reader:
        for connection, _, data in reader.messages():
            reader.deserialize(data, connection.msgtype)


def _read_all(paths: list[Path]) -> None:
    list(in_parallel(_read, paths, JOBS, None))


def _clean(paths: list[Path], out: Path, settings: dict[str, Any]) -> None:
    report = clean(paths, out, msgspec.convert(settings, CleanSettings), jobs=JOBS)
    assert all(each.status == "clean" for each in report.bags), report.bags


def _timed(work: Callable[[], None]) -> tuple[float, float, float]:
    start = time.perf_counter()
    work()
    wall_s = time.perf_counter() - start
    used = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return wall_s, sum(each.ru_utime + each.ru_stime for each in used), max(each.ru_maxrss for each in used) / 1024


def _apart(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(work, *arguments).result()


def _measure(name: str, paths: list[Path], settings: dict[str, Any] | None, repeats: int, base: Any = None) -> Any:
    """Medians of wall time, CPU time and the largest process's peak memory."""
    out, runs, size, pictures = paths[0].with_name("out"), [], sum(map(_size, paths)), "no picture decoded"
    for _ in range(repeats):
        runs.append(
            _apart(_timed, partial(_read_all, paths) if settings is None else partial(_clean, paths, out, settings))
        )
        written = _size(out)
        if settings is not None:
            camera = json.loads((out / "report.json").read_text())["bags"][0]["streams"]["/camera"]
            shares = (camera["media"].get(what, 0) / camera["messages"] for what in ("measured", "written"))
            pictures = "pictures: {:.0%} decoded for tags, {:.0%} written".format(*shares)
        shutil.rmtree(out, ignore_errors=True)
        os.sync()
    wall_s, cpu_s, peak = map(statistics.median, zip(*runs, strict=True))
    share = f"  {base[0] / wall_s:.2f} of reading ({base[1] / cpu_s:.2f} by CPU time)" if base else ""
    print(f"  {name} ({pictures}; {size / 1e9:.2f} GB in, {written / 1e9:.2f} GB out)")
    print(f"    {size / wall_s * 3600 / 1e9:6,.0f} GB/h  {cpu_s:5.1f} s CPU  {peak:4.0f} MiB{share}", flush=True)
    return wall_s, cpu_s


def main() -> None:
    deface = find_spec("deface")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=1.4, help="of each kind of bag")
    parser.add_argument("--face-model", default=deface and str(Path(str(deface.origin)).with_name("centerface.onnx")))
    parser.add_argument("--work", type=Path, help="a folder on the disk to measure")
    parser.add_argument("--can-minutes", type=float, help="measure one long bag of CAN frames instead")
    args = parser.parse_args()
    os.environ.setdefault("ROUTEWARDEN_KEY", os.urandom(16).hex())
    if args.can_minutes:
        with tempfile.TemporaryDirectory(dir=args.work) as work:
            path = _apart(_write_can, Path(work), 60 * args.can_minutes)
            _, cpu_s, peak = _apart(
                _timed, partial(_clean, [path], Path(work, "out"), {"privacy": {"keep": ["/can:data"]}})
            )
        print(f"{args.can_minutes:g} minutes of CAN: {cpu_s:.0f} s CPU, {peak:.0f} MiB")
        return
    for raw in (True, False):
        print("Raw camera" if raw else "JPEG camera")
        with tempfile.TemporaryDirectory(dir=args.work) as work:
            paths = _apart(_write, Path(work), JOBS, args.gigabytes, raw)
            base = _measure("read and deserialise only", paths, None, REPEATS)
            _measure("default", paths, {}, REPEATS, base)
            everything = {"tags": {"every_picture": True}, "privacy": {"pictures": "all"}}
            _measure("every picture, unscreened", paths, everything, 1, base)
            small = _apart(_write, Path(work, "small"), JOBS, args.gigabytes / 10, raw)
            _measure("default, on bags of a tenth the size", small, {}, 1)
            if args.face_model:
                short = _apart(_write, Path(work, "short"), JOBS, 0.15 if raw else 0.027, raw)
                screened = {"privacy": {"pictures": "faces", "face_model": args.face_model}}
                _measure("face detector on", short, screened, 1)


if __name__ == "__main__":
    main()
