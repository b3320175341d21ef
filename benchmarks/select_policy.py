"""Does a policy learn more from the samples of `select` than from as many others?

    python -m benchmarks.select_policy DATASET [DATASET ...] [--seeds 5]

- Routes: they fall into five parts by a hash of their names. Each seed holds out the next part for the test. The
  selector, from a cold start with its default settings, and the policies see the other four.
- Policy: a perceptron of two hidden layers of 128. It reads the label files itself, and has other inputs than the
  selector's model: the speed, the speed limit, the route, the next light or stop sign, and the six actors nearest to
  the route. It predicts the next two seconds as four waypoints.
  A second policy is also given the ego's acceleration and turn, which the selector's model lacks. It shows what the
  samples do for a model that can explain more than the selector's.
- Training: every arm gets the same 3,000 steps of Adam at 256 frames, from the same weights for one seed.
- Arms: everything; the samples; as many random frames; as many frames at even distances. Two more have the samples of
  a single round, and those picked with `stretch_s = 0`, to show what each part of the method adds.
  Two show what limits any selection: everything with each rare frame three times, and all frames of half the routes.
- Error: mean distance to the true waypoints. Rare scenes are the frames from 1 s before to 5 s after the start of a
  scenario that played, unless it is a plain turn or a traffic light. All others are ordinary.
- Intervals: 95%, from a bootstrap that draws both the seeds and the routes anew, the same for all arms.
"""

import argparse
import json
import math
import tempfile
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from curation.select import observed, sampling
from curation.select.driving_task import UNIT_M, metres_apart
from curation.select.history import History
from curation.select.perceptron import Perceptron, Training
from curation.select.scored_source import ScoredSource
from curation.settings import CurationSettings
from curation.sources import find
from curation.sources.recording import Recording
from routestore.frames import decoding
from routestore.records import read_scenarios

Floats = NDArray[np.float32]
Numbers = NDArray[np.int64]

AHEAD = (2, 4, 6, 8)  # frames
ACTORS, RARE = 6, range(-4, 21)
NO_HAZARD = ("plain_route", "traffic_light")
TRAINING = Training(hidden=128, steps=3000, batch=256, rate=3e-3)
PARTS, DRAWS = 5, 2000
MOTION = 2  # the last columns of the inputs, which only the second policy gets
WITH_MOTION = ("selected 10%", "selected evenly 10%", "random frames 10%", "selected 30%", "random frames 30%")
SCENES = ("overall", "ordinary", "rare")
COMPARISONS = (
    ("selected 10%", "random frames 10%"),
    ("selected 10%", "every k-th frame 10%"),
    ("selected 10%", "selected in one round 10%"),
    ("selected 10%", "selected evenly 10%"),
    ("selected 10%", "everything"),
    ("selected 30%", "random frames 30%"),
    ("selected 30%", "every k-th frame 30%"),
    ("selected 30%", "everything"),
    ("everything", "random frames 10%"),
    ("everything, rare frames thrice", "everything"),
    ("half the routes", "everything"),
    ("selected 10%, with motion", "random frames 10%, with motion"),
    ("selected evenly 10%, with motion", "random frames 10%, with motion"),
    ("selected 30%, with motion", "random frames 30%, with motion"),
)


class Frames(NamedTuple):
    """All frames of some routes, end to end. `usable` ones have two seconds of future."""

    inputs: Floats
    waypoints: Floats
    usable: NDArray[np.bool_]
    rare: NDArray[np.bool_]
    routes: Numbers  # the number of each frame's route
    starts: Numbers


def _read(path: Path) -> Any:
    return json.loads(decoding.unzip(decoding.read(path)))


def _inputs(ego: dict[str, Any], boxes: list[dict[str, Any]]) -> list[float]:
    route = np.array(ego["route_original"])
    row = [ego["speed"] / 8, ego["speed_limit"] / 10, *(route.take((0, 4, 9, 19, 39), 0, mode="clip") / 20).flat]
    signals = [box for box in boxes if box.get("affects_ego")]
    no_line: dict[str, Any] = {"class": "", "distance": 64}
    line = min(signals, key=lambda box: box["distance"], default=no_line)
    row += [line.get("state") == state for state in ("Red", "Yellow", "Green")]
    row += [line["class"] == "stop_sign", 1 - line["distance"] / 64]
    actors = []
    for box in boxes:
        if box["class"] in ("car", "walker", "static") and box["position"][0] > -2:
            x, y, _ = box["position"]
            off_m = float(np.hypot(*(route - (x, y)).T).min())
            traits = [1, x / 20, y / 20, off_m / 10, math.cos(box["yaw"]), math.sin(box["yaw"]), box["speed"] / 8]
            actors.append((off_m + 0.05 * box["distance"], [*traits, box["class"] == "walker"]))
    row += [trait for _, traits in sorted(actors)[:ACTORS] for trait in traits]
    return row + [0.0] * 8 * max(0, ACTORS - len(actors))


def _route(recording: Recording) -> tuple[Floats, Floats, NDArray[np.bool_], NDArray[np.bool_]]:
    folder, now = recording.folder, np.arange(recording.length)
    egos = [_read(folder / f"measurements/{index:04}.json.gz") for index in now]
    inputs = [_inputs(ego, _read(folder / f"boxes/{index:04}.json.gz")) for index, ego in enumerate(egos)]
    place = np.array([complex(*ego["pos_global"]) for ego in egos])
    facing = np.exp(1j * np.array([ego["theta"] for ego in egos]))
    later = (place.take(now[:, None] + AHEAD, mode="clip") - place[:, None]) / facing[:, None]
    rare = np.isin(now, [at + offset for at in hazard_frames(recording) for offset in RARE])
    speed = np.array([ego["speed"] for ego in egos])
    before = np.maximum(now - 1, 0)
    rows = np.column_stack((inputs, 2 * (speed - speed[before]), 12 * np.angle(facing / facing[before])))
    return rows.astype(np.float32), later.astype(np.complex64).view(np.float32), now + AHEAD[-1] < len(now), rare


def hazard_frames(recording: Recording) -> list[int]:
    return [each.span[0] for each in read_scenarios(recording.folder) if each.span and each.family not in NO_HAZARD]


def load(recordings: list[Recording]) -> Frames:
    inputs, waypoints, usable, rare = map(np.concatenate, zip(*map(_route, recordings), strict=True))
    lengths = [each.length for each in recordings]
    routes = np.repeat(np.arange(len(lengths)), lengths)
    return Frames(inputs, waypoints / UNIT_M, usable, rare, routes, np.cumsum([0, *lengths]))


def arms(scored: ScoredSource, routes: Numbers, frames: Frames, seed: int) -> dict[str, Numbers]:
    """The frames that each arm trains on. `routes` are the numbers of those in `scored`."""

    def selected(keep: float, **samples: int) -> Numbers:
        settings = CurationSettings(seed=seed)
        options = replace(settings.select, keep=keep, samples=replace(settings.select.samples, **samples))
        chosen, _ = sampling.choose(scored, replace(settings, select=options))
        return np.array([frames.starts[route] + at for route, own in zip(routes, chosen, strict=True) for at in own])

    rng, everything = np.random.default_rng(seed), np.flatnonzero(frames.usable & np.isin(frames.routes, routes))
    found = {"everything": everything}
    for keep in (0.1, 0.3):
        found[f"selected {keep:.0%}"] = picked = selected(keep)
        found[f"random frames {keep:.0%}"] = rng.permutation(everything)[: len(picked)]
        places = (np.arange(len(picked)) + rng.random()) * len(everything) / len(picked)
        found[f"every k-th frame {keep:.0%}"] = everything[places.astype(int)]
    found["selected in one round 10%"] = selected(0.1, rounds=1)
    found["selected evenly 10%"] = selected(0.1, stretch_s=0)
    found["everything, rare frames thrice"] = np.repeat(everything, 1 + 2 * frames.rare[everything])
    found["half the routes"] = everything[np.isin(frames.routes[everything], rng.permutation(routes)[::2])]
    return found | {f"{arm}, with motion": found[arm] for arm in WITH_MOTION}


def by_route(frames: Frames, tested: Numbers, values: Floats) -> NDArray[np.float64]:
    """Sums of one value for each tested frame, with a row for each of SCENES and a column for each route."""
    rare, count = frames.rare[tested], len(frames.starts) - 1
    return np.array([np.bincount(frames.routes[tested], values * scene, count) for scene in (True, ~rare, rare)])


def report(errors: dict[str, NDArray[np.float64]], counts: NDArray[np.float64]) -> None:
    """All arrays are by seed, scene and route."""
    rng = np.random.default_rng(0)
    seeds, routes = (rng.multinomial(size, np.full(size, 1 / size), DRAWS + 1) for size in counts.shape[::2])
    seeds[0], routes[0] = 1, 1  # the first draw is the measurement itself

    def drawn(sums: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(np.einsum("skd,ds->dk", sums @ routes.T, seeds))

    def row(name: str, draws: NDArray[np.float64], form: str) -> str:
        cells = zip(draws[0], *np.nanquantile(draws[1:], (0.025, 0.975), axis=0), strict=True)
        return f"| {name} | " + " | ".join(f"{a:{form}} ({b:{form}} to {c:{form}})" for a, b, c in cells) + " |"

    means = {arm: drawn(sums) / drawn(counts) for arm, sums in errors.items()}
    print(f"| Error in metres | {' | '.join(SCENES)} |")
    for arm, draws in means.items():
        print(row(arm, draws, ".2f"))
    for arm, other in COMPARISONS:
        print(row(f"{arm} against {other}", means[arm] / means[other] - 1, "+.1%"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", type=Path, nargs="+")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    recordings = [each for dataset in args.datasets for each in find.search(dataset, args.jobs).recordings]
    frames, parts = load(recordings), np.array([zlib.crc32(each.name.encode()) % PARTS for each in recordings])
    types = {each.type for route in recordings for each in read_scenarios(route.folder) if each.span}
    print(
        f"{len(recordings)} routes with {len(types)} scenario types, {len(frames.rare):,} frames, "
        f"{frames.usable.sum():,} usable, {(frames.usable & frames.rare).sum():,} of them rare",
        flush=True,
    )
    errors, counts = defaultdict(list), []
    with tempfile.TemporaryDirectory() as scratch:
        seen = observed.observe(recordings, Path(scratch), CurationSettings(), jobs=args.jobs)
        for seed in range(args.seeds):
            routes = np.flatnonzero(parts != seed % PARTS)
            tested = np.flatnonzero(frames.usable & ~np.isin(frames.routes, routes))
            counts.append(by_route(frames, tested, np.ones(len(tested), np.float32)))
            scored = ScoredSource([seen[each] for each in routes], CurationSettings(seed=seed), History())
            for arm, picked in arms(scored, routes, frames, seed).items():
                rng = np.random.default_rng(seed)
                inputs = frames.inputs if arm.endswith("with motion") else frames.inputs[:, :-MOTION]
                policy = Perceptron(inputs[picked], frames.waypoints[picked], TRAINING, rng)
                metres = metres_apart(policy.predict(inputs[tested]), frames.waypoints[tested])
                errors[arm].append(by_route(frames, tested, metres))
                print(f"seed {seed}, {arm}: {len(picked):,} frames, {metres.mean():.3f} m", flush=True)
    report({arm: np.array(sums) for arm, sums in errors.items()}, np.array(counts))


if __name__ == "__main__":
    main()
