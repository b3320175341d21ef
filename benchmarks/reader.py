"""`routewarden.open` beside SimLingo's unmodified loader: the same samples, their cost, and the time to open.

Run it with a Python that has both routewarden and what that loader imports:
    python -m benchmarks.reader DATASET --peer SIMLINGO_CHECKOUT
"""

import argparse
import contextlib
import dataclasses
import io
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import cv2
import numpy as np

import routewarden
from routestore import route_index
from routestore.layout import Layout
from routewarden.reading import dataset as reading
from routewarden.reading.index import SETTLED_NS

REAL_JPEG_BYTES = 205_000  # of a real server's picture at 1024x512
MAX_PATH_ERROR_M = 0.005  # SimLingo adds 0.1 mm to each step of the path before it resamples it
OPEN = """
import os, sys, time, routewarden
routewarden.open
wall, cpu = time.perf_counter(), sum(os.times()[:4])
dataset = routewarden.open(sys.argv[1])
print(time.perf_counter() - wall, sum(os.times()[:4]) - cpu, len(dataset.routes), len(dataset))
"""


def peer_loader(checkout, dataset, **changes):
    """By default with its augmentations and language labels off, which leaves it the least work."""
    sys.path.insert(0, str(checkout))
    with mock.patch("hydra.utils.get_original_cwd", return_value=str(checkout)):
        from simlingo_training.config import DatasetBaseConfig
        from simlingo_training.dataloader.dataset_driving import Data_Driving

    settings = DatasetBaseConfig(
        data_path=os.path.relpath(dataset, checkout), img_augmentation=False, img_shift_augmentation=False, **changes
    )
    with contextlib.redirect_stdout(io.StringIO()):
        return Data_Driving(split="train", bucket_name="all", **dataclasses.asdict(settings))


def with_real_sizes(source, target):
    """A copy whose pictures have enough grain to be as large as a real server's, and so as costly to decode."""
    shutil.copytree(Layout(source).data, Layout(target).data, ignore=shutil.ignore_patterns("*.laz", "*.png"))
    paths = sorted(Layout(target).data.glob("*/*/*/*/rgb/*.jpg"))
    first = cv2.imread(str(paths[0]))
    grain = np.random.default_rng(0).normal(size=(*first.shape[:2], 1)).astype(np.float32)

    def encoded(pixels, strength):
        return cv2.imencode(".jpg", (pixels + strength * grain).clip(0, 255).astype(np.uint8))[1].tobytes()

    strength = next(each / 4 for each in range(200) if len(encoded(first, each / 4)) >= REAL_JPEG_BYTES)
    for path in paths:
        data = encoded(cv2.imread(str(path)), strength)
        path.unlink()
        path.write_bytes(data)
    return target


def compare(theirs, ours, pairs):
    worst = np.zeros(3)
    for one, other in pairs:
        expected, sample = theirs[one], ours[other]
        assert np.array_equal(expected.image_ff[0], sample["streams"]["rgb"].transpose(2, 0, 1)), sample
        assert np.float32(expected.speed) == sample["speed"], sample
        errors = (expected.waypoints - sample["waypoints"], expected.target_points - sample["target_points"])
        worst = np.maximum(worst, [np.abs(each).max() for each in (*errors, expected.path - sample["path"])])
    assert (worst < (1e-4, 1e-4, MAX_PATH_ERROR_M)).all(), worst
    return f"pixels equal; waypoints, targets and path within {', '.join(f'{1000 * each:.3f}' for each in worst)} mm"


def cost_ms(load, numbers):
    start = time.process_time()
    for number in numbers:
        load(number)
    return 1000 * (time.process_time() - start) / len(numbers)


def side_by_side(title, checkout, dataset, samples, rounds):
    theirs, ours = peer_loader(checkout, dataset), routewarden.open(dataset, split="training")
    numbers = {(sample.route.name, sample.frame): number for number, sample in enumerate(ours)}
    files = [Path(each[0].decode()) for each in theirs.images]
    pairs = [(number, numbers[file.parents[1].name, int(file.stem)]) for number, file in enumerate(files)]
    size_kb = statistics.mean(file.stat().st_size for file in files) / 1000
    print(f"{title}, {size_kb:.0f} kB each. {len(pairs)} samples: {compare(theirs, ours, pairs)}")
    costs = {"SimLingo": [], "routewarden": [], "routewarden, with no route seen before": [], "the JPEG alone": []}
    for seed in range(rounds):
        drawn, our_drawn = zip(*random.Random(seed).choices(pairs, k=samples), strict=True)
        peer, warm, cold, floor = costs.values()
        peer.append(cost_ms(theirs.__getitem__, drawn))
        warm.append(cost_ms(lambda number: dict(ours[number]), our_drawn))
        floor.append(cost_ms(lambda number: ours[number].picture("rgb"), our_drawn))
        with mock.patch.object(reading.Dataset, "_route", forgetful(reading.Dataset._route)):
            cold.append(cost_ms(lambda number: dict(ours[number]), our_drawn))
    for name, values in costs.items():
        ratio = statistics.median(theirs / ours for theirs, ours in zip(costs["SimLingo"], values, strict=True))
        print(f"  {statistics.median(values):.2f} ms ({min(values):.2f} to {max(values):.2f}), {ratio:.2f}x: {name}")


def forgetful(route_of):
    """As when shuffling a dataset of very many routes."""

    def route(self, number):
        self._open.clear()
        return route_of(self, number)

    return route


def opening(dataset, scratch, routes, rounds):
    """Each route has its own record and result. The frames are not needed to open it."""
    sources = [Path(entry.path) for entry in Layout(dataset).published()]
    files = [{name: (source / name).read_bytes() for name in ("route.json", "results.json.gz")} for source in sources]
    layout = Layout(scratch / "many")
    layout.state.mkdir(parents=True)
    for number in range(routes):
        town = f"Town{number % 12 + 1:02}"
        folder = layout.destination("standin", "training", town, f"{town}_Rep0_{number:016x}")
        folder.mkdir(parents=True)
        for name, data in files[number % len(files)].items():
            (folder / name).write_bytes(data)
        route_index.add(folder)  # as `run` and `import` do
    time.sleep(SETTLED_NS / 1e9)
    command, env = [sys.executable, "-c", OPEN, layout.root], os.environ | {"XDG_CACHE_HOME": str(scratch)}
    for title in ("with the dataset's index", "without it, as for version 0.2.0 or another tool"):
        first, *later = (subprocess.check_output(command, env=env).split() for _ in range(1 + rounds))
        print(f"Opening {int(first[2]):,} routes with {int(first[3]):,} samples in a new process, {title}")
        print(f"  {float(first[0]):.2f} s ({float(first[1]):.2f} s of CPU): the first time")
        wall, cpu = (statistics.median(float(each[column]) for each in later) for column in (0, 1))
        print(f"  {wall:.2f} s ({cpu:.2f} s of CPU): later")
        layout.route_index.unlink(missing_ok=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="a few routes of the camera, simlingo or garage set")
    parser.add_argument("--peer", type=Path, help="a checkout of SimLingo")
    parser.add_argument("--samples", type=int, default=100, help="in each round")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--routes", type=int, default=35_000, help="to open; 0 leaves that out")
    options = parser.parse_args()
    dataset = options.dataset.resolve()
    with tempfile.TemporaryDirectory() as folder:
        if options.peer:
            timing = options.samples, options.rounds
            side_by_side("Pictures as stored", options.peer.resolve(), dataset, *timing)
            side_by_side("With grain", options.peer.resolve(), with_real_sizes(dataset, Path(folder, "grain")), *timing)
        if options.routes:
            opening(dataset, Path(folder), options.routes, options.rounds)


if __name__ == "__main__":
    main()
