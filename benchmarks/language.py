"""Checks the labels of `routewarden language`: through SimLingo's unmodified loader, and on sheets for a reader.

python -m benchmarks.language DATASET --peer SIMLINGO_CHECKOUT      needs that loader's packages
python -m benchmarks.language DATASET --sheets FOLDER
    python -m benchmarks.language DATASET --maps FOLDER                  times the lane fields of `boxes`
"""

import argparse
import gzip
import json
import random
import textwrap
import time
from collections import Counter
from functools import cache
from pathlib import Path
from unittest import mock

import carla
import cv2
import numpy as np

import routewarden
from benchmarks.reader import peer_loader
from collector.capture.ego_info import EgoInfoReader
from routestore import opendrive
from routestore.frames.reader import RouteReader
from routestore.language_files import COMMENTARY, KINDS
from simulator import towns

SHOWN_ROWS = 359  # SimLingo crops its pictures to these
SHEET_ROWS, SHEET_COLUMNS = 5, 2
LATER_FRAMES = 4


def load_every_sample(checkout, dataset):
    """The loader passes over a missing label in silence, so this counts the files that it really opened."""
    loader = peer_loader(checkout, dataset, use_commentary=True, use_qa=True)
    opened, real_open = Counter(), gzip.open

    def counting_open(path, *arguments):
        file = real_open(path, *arguments)
        opened[Path(path).parent.name] += 1
        return file

    random.seed(0)
    with mock.patch("gzip.open", counting_open):
        for number in range(len(loader)):
            assert loader[number].conversation
    print(f"Loaded {len(loader):,} samples:", ", ".join(f"{opened[each.stream]:,} with {each.name}" for each in KINDS))


def lane_field_cost(dataset, maps):
    """Describes the saved frames again, as the collector's writer does, with nothing known at the start of a route."""
    seconds, frames, cars = 0.0, 0, 0
    files = towns.town_files(maps)
    town_map = cache(lambda town: carla.Map(town, opendrive.read(files[town])))
    for entry in routewarden.open(dataset, split="both").routes:
        route, reader = RouteReader(dataset / entry.place), EgoInfoReader(town_map(entry.town))
        saved = [list(route.boxes(frame).values()) for frame in range(entry.frames)]
        start = time.process_time()
        for boxes in saved:
            reader.describe(boxes)
        seconds += time.process_time() - start
        frames, cars = frames + len(saved), cars + sum(box.kind == "car" for boxes in saved for box in boxes)
    print(f"{1000 * seconds / frames:.2f} ms a frame for ego_info and the lanes of {cars / frames:.1f} cars")


def tile(dataset, number, path):
    """The picture, and under it the comment and what a still picture cannot show."""
    label = json.loads(gzip.decompress(path.read_bytes()))
    picture = dataset / label["image"]
    route, frame = RouteReader(picture.parents[1]), int(picture.stem)
    now, later = route.measurement(frame), route.measurement(frame + LATER_FRAMES)
    cause = label["cause_object"] or {}
    place = f"{cause['class']} at ({cause['position'][0]:.0f}, {cause['position'][1]:.0f})" if cause else ""
    shift_m = np.abs(np.subtract(now.route, now.route_original))[:20].max()
    facts = (
        f"{route.folder.name[-4:]}/{frame} {label['scenario_name'][:28]}: {now.speed:.1f} > {later.speed:.1f} m/s, "
        f"path to y={now.route[19][1]:.0f}, shift {shift_m:.1f}; {now.speed_reduced_by_obj_type or ''} "
        f"{place} {cause.get('speed', '')}"
    )
    text = np.full((110, 1024, 3), 255, np.uint8)
    lines = [*textwrap.wrap(f"{number}. {label['commentary']}", 100), *textwrap.wrap(facts, 100)]
    for row, line in enumerate(lines):
        cv2.putText(text, line, (4, 20 + 26 * row), cv2.FONT_HERSHEY_SIMPLEX, 0.58, (0, 0, 0), 1, cv2.LINE_AA)
    print(f"{number}. {label['commentary']} [{facts}]")
    return np.vstack([cv2.imread(str(picture))[:SHOWN_ROWS], text])


def write_sheets(dataset, folder, count, seed):
    paths = sorted((dataset / COMMENTARY.tree).glob(f"simlingo/*/*/*/*/{COMMENTARY.stream}/*.json.gz"))
    tiles = [tile(dataset, number, path) for number, path in enumerate(random.Random(seed).sample(paths, count), 1)]
    size = SHEET_ROWS * SHEET_COLUMNS
    tiles += [np.zeros_like(tiles[0])] * (-len(tiles) % size)
    folder.mkdir(exist_ok=True)
    for sheet in range(len(tiles) // size):
        starts = range(sheet * size, (sheet + 1) * size, SHEET_COLUMNS)
        rows = [np.hstack(tiles[start : start + SHEET_COLUMNS]) for start in starts]
        cv2.imwrite(str(folder / f"{sheet + 1}.png"), np.vstack(rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path, help="one that `routewarden language` has labelled")
    parser.add_argument("--peer", type=Path, help="a checkout of SimLingo")
    parser.add_argument("--sheets", type=Path, help="a folder for comments drawn at random, beside their pictures")
    parser.add_argument("--maps", type=Path, help="the dataset's OpenDRIVE files, to time the lane fields")
    parser.add_argument("--comments", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.peer:
        load_every_sample(options.peer.resolve(), options.dataset.resolve())
    if options.maps:
        lane_field_cost(options.dataset.resolve(), options.maps)
    if options.sheets:
        write_sheets(options.dataset.resolve(), options.sheets, options.comments, options.seed)


if __name__ == "__main__":
    main()
