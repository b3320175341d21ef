"""Does a policy learn more from selected clips than from random ones?

    python -m benchmarks.select_policy DATASET [--also OTHER_DATASET] [--seeds 5]

The design was fixed before any result was seen.

- Routes: one in five, by a hash of its name, is held out for the test. The selector and the policies see the rest.
  `--also` names a second test set, such as another town.
- Policy: a perceptron of two hidden layers of 128, which shares nothing with the selector. It is given the speed, the
  speed limit, the route, the next light or stop sign, and the six actors nearest to the route. It predicts the next two
  seconds as four waypoints.
- Training: every arm gets the same 3,000 steps of Adam at 256 frames, from the same weights for one seed.
- Arms: everything; the selector's clips from a cold start; as many frames in random clips of 16 s; as many random
  single frames. The last is no dataset that a loader could read, and is there as the strongest random pick.
- Error: mean distance to the true waypoints. Rare scenes are the frames from 1 s before to 5 s after a staged hazard
  was set off. All others are ordinary.
"""

import argparse
import json
import math
import statistics
import tempfile
import zlib
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from curation.select.history import History
from curation.select.scored_source import ScoredSource
from curation.settings import CurationSettings
from curation.sources import find
from curation.sources.recording import Recording
from routestore.frames import decoding
from routestore.records import read_record

Floats = NDArray[np.float32]
Numbers = NDArray[np.int64]

AHEAD = (2, 4, 6, 8)  # frames
ACTORS, WINDOW, RARE = 6, 65, range(-4, 21)
STEPS, BATCH, HIDDEN = 3000, 256, 128
UNIT_M = 5.0


class Frames(NamedTuple):
    """All frames of some routes, end to end. `usable` ones have two seconds of future."""

    inputs: Floats
    waypoints: Floats
    usable: NDArray[np.bool_]
    rare: NDArray[np.bool_]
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
    return np.array(inputs, np.float32), later.astype(np.complex64).view(np.float32), now + AHEAD[-1] < len(now), rare


def hazard_frames(recording: Recording) -> list[int]:
    record = read_record(recording.folder)
    return [each.frame for each in record.drive.hazards if each.frame is not None] if record else []


def load(recordings: list[Recording]) -> Frames:
    inputs, waypoints, usable, rare = map(np.concatenate, zip(*map(_route, recordings), strict=True))
    return Frames(inputs, waypoints, usable, rare, np.cumsum([0, *(each.length for each in recordings)]))


def _forward(weights: list[Floats], inputs: Floats) -> list[Floats]:
    layers = [inputs]
    for number, matrix in enumerate(weights):
        total = layers[-1] @ matrix[:-1] + matrix[-1]
        layers.append(total if number == len(weights) - 1 else np.maximum(total, 0))
    return layers


def train(frames: Frames, picked: Numbers, seed: int) -> list[Floats]:
    """Each matrix has its biases as a last row. The loss is the absolute error."""
    rng, picked = np.random.default_rng(seed), picked[frames.usable[picked]]
    sizes = (frames.inputs.shape[1], HIDDEN), (HIDDEN, HIDDEN), (HIDDEN, 2 * len(AHEAD))
    weights = [rng.normal(0, rows**-0.5, (rows + 1, columns)).astype(np.float32) for rows, columns in sizes]
    means, squares = ([np.zeros_like(matrix) for matrix in weights] for _ in range(2))
    for step in range(1, STEPS + 1):
        batch = picked[rng.integers(len(picked), size=BATCH)]
        layers = _forward(weights, frames.inputs[batch])
        error = np.sign(layers[-1] - frames.waypoints[batch] / UNIT_M) / BATCH
        rate = 1.5e-3 * (1 + math.cos(math.pi * step / STEPS))
        for number in reversed(range(len(weights))):
            slope = np.vstack((layers[number].T @ error, error.sum(axis=0)))
            error = error @ weights[number][:-1].T * (layers[number] > 0)
            means[number] += 0.1 * (slope - means[number])
            squares[number] += 0.001 * (slope * slope - squares[number])
            move = means[number] / (1 - 0.9**step) / (np.sqrt(squares[number] / (1 - 0.999**step)) + 1e-8)
            weights[number] -= rate * (move + 0.1 * weights[number])
    return weights


def errors(weights: list[Floats], frames: Frames) -> tuple[float, float, float]:
    """Overall, ordinary and rare, in metres."""
    apart = _forward(weights, frames.inputs)[-1] * UNIT_M - frames.waypoints
    metres = np.linalg.norm(apart.reshape(len(apart), -1, 2), axis=2).mean(axis=1)
    overall, ordinary, rare = (float(metres[frames.usable & part].mean()) for part in (True, ~frames.rare, frames.rare))
    return overall, ordinary, rare


def random_clips(frames: Frames, count: int, rng: np.random.Generator) -> Numbers:
    picked: dict[int, None] = {}
    while len(picked) < count:
        middle = int(rng.integers(frames.starts[-1]))
        route = np.searchsorted(frames.starts, middle, side="right")
        first, stop = max(frames.starts[route - 1], middle - 24), min(frames.starts[route], middle - 24 + WINDOW)
        picked |= dict.fromkeys(range(first, stop))
    return np.array(list(picked)[:count])


def selected(scored: ScoredSource, frames: Frames, keep: float, seed: int) -> Numbers:
    settings = CurationSettings(seed=seed)
    settings = replace(settings, select=replace(settings.select, keep=keep, overrun=0))  # so that 10% is 10%
    kept, _ = scored.keep(settings, scored.setting(settings))
    return np.concatenate([frames.starts[n] + np.arange(clip.first_frame, clip.last_frame + 1) for n, clip in kept])


def split(dataset: Path) -> tuple[list[Recording], list[Recording]]:
    recordings = find.recordings(dataset)
    held_out = [each for each in recordings if zlib.crc32(each.name.encode()) % 5 == 0]
    return [each for each in recordings if each not in held_out], held_out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--also", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    pool, held_out = split(args.dataset)
    frames, tests = load(pool), {"held-out routes": load(held_out)}
    if args.also:
        tests[args.also.name] = load(find.recordings(args.also))
    results = defaultdict[tuple[str, str], list[tuple[float, float, float]]](list)
    with tempfile.TemporaryDirectory() as scratch:
        scored = ScoredSource(pool, Path(scratch), CurationSettings(), History())
        for seed in range(args.seeds):
            rng, arms = np.random.default_rng(seed), {"everything": np.arange(scored.frames)}
            for keep in (0.1, 0.3):
                arms[f"selected {keep:.0%}"] = picked = selected(scored, frames, keep, seed)
                arms[f"random clips {keep:.0%}"] = random_clips(frames, len(picked), rng)
                arms[f"random frames {keep:.0%}"] = rng.permutation(scored.frames)[: len(picked)]
            for arm, picked in arms.items():
                weights = train(frames, picked, seed)
                for name, test in tests.items():
                    results[name, arm].append(errors(weights, test))
    print(
        f"Trained on {len(pool)} routes with {scored.frames:,} frames. Metres, mean ± deviation of {args.seeds} seeds."
    )
    for name, test in tests.items():
        print(f"\n{name}: {len(test.starts) - 1} routes, {test.usable.sum():,} frames, {test.rare.sum():,} rare")
        print(f"{'':20}{'overall':16}{'ordinary':16}rare")
        for arm in arms:
            cells = (f"{np.mean(each):.3f} ± {np.std(each):.3f}   " for each in zip(*results[name, arm], strict=True))
            print(f"{arm:20}{''.join(cells)}")
        mean = {arm: [statistics.mean(each) for each in zip(*results[name, arm], strict=True)] for arm in arms}
        gain = mean["selected 10%"][2] / mean["random clips 10%"][2] - 1
        print(f"Selected 10% against random clips, rare scenes: {gain:+.1%} (target: -25% or lower)")
        loss = mean["selected 30%"][0] / mean["everything"][0] - 1
        print(f"Selected 30% against everything, overall: {loss:+.1%} (target: +5% or lower)")


if __name__ == "__main__":
    main()
