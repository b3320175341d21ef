"""Does a student drive better for takeovers? `python -m benchmarks.takeovers DIR`; run it again to resume.

The network of examples/student is trained on three sets with equal numbers of frames, and each model is evaluated on
routes that no set holds. It needs torch.

    clean      the expert's accepted drives
    takeovers  those, with a share replaced by the first 6 s of recoveries from the driving of the `clean` model
    rejected   those, with the same share replaced by drives that the gate rejected

Each seed has its own drives of each kind, first weights and evaluation routes.
"""

import argparse
import json
import math
import random
import resource
import statistics
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from itertools import groupby
from pathlib import Path
from typing import Any

import routewarden
from routestore import route_index
from routestore.frames import folders
from routestore.layout import Layout
from routestore.records import read_record
from routewarden.reading.sample import OpenRoute, Sample

HERE = Path(__file__).resolve().parent
EXAMPLE = HERE.parent / "examples" / "student"
ARMS = ("clean", "takeovers", "rejected")
CLEAN_SEEDS, REJECTED_SEEDS, TAKEOVER_SEEDS, EVALUATION_SEEDS = 100, 200, 300, 400
CORRECTION_FRAMES = 24
MAX_ROUNDS, MAX_BATCH = 100, 12
_FRAMES_A_ROUTE = 200  # the first guess at how many routes are needed


def _cpu_s() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def _accepted(folder: Path) -> list[Sample]:
    return list(routewarden.open(folder, future_s=0, lead_in=True)) if Layout(folder).data.is_dir() else []


def _corrections(folder: Path) -> list[Sample]:
    """The mistake and its correction. The rest of a recovery is ordinary driving, and often a wait at a light."""
    return [sample for sample in _accepted(folder) if sample.frame < CORRECTION_FRAMES]


def _rejected(folder: Path) -> list[Sample]:
    """`routewarden.open` never shows these."""
    samples = []
    for route in sorted(Layout(folder).rejected.glob("*")):
        entry = route_index.entry_of(route, route.name, read_record(route), folders.rig_of(route))
        opened = OpenRoute(route.parent, entry, range(0), None)
        samples += (Sample(opened, frame) for frame in range(entry.frames))
    return samples


def _draw(samples: Sequence[Sample], count: int, seed: int) -> list[Sample]:
    """Whole routes in a random order, as if collecting had stopped at `count` frames."""
    routes = [list(frames) for _, frames in groupby(samples, lambda sample: sample.folder)]
    random.Random(seed).shuffle(routes)
    return [sample for route in routes for sample in route][:count]


class Benchmark:
    def __init__(self, root: Path, frames: int, share: float, routes: int, epochs: int, slots: int) -> None:
        self._root, self._frames, self._routes, self._epochs, self._slots = root, frames, routes, epochs, slots
        self._share = share
        self._models = root / f"{frames}-frames-{epochs}-epochs"  # and all that depends on them
        self._models.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def _timed(self, step: str) -> Iterator[None]:
        before = _cpu_s()
        try:
            yield
        finally:
            with (self._root / "cpu.jsonl").open("a") as file:
                print(json.dumps([step, round(_cpu_s() - before, 1)]), file=file)

    def cpu_minutes(self) -> dict[str, float]:
        """Of all runs in this folder, by step."""
        seconds: Counter[str] = Counter()
        for step, spent in map(json.loads, (self._root / "cpu.jsonl").read_text().splitlines()):
            seconds[step] += spent
        return {step: round(spent / 60, 1) for step, spent in seconds.items()}

    def _command(self, command: str, folder: Path, count: int, settings: dict[str, Any], *more: str) -> dict[str, Any]:
        argv = [sys.executable, "-m", "routewarden", command, str(folder), "--json", f"--count={count}", *more]
        settings = {"server.standin": True, "slots": self._slots, "collector.first_contact": False} | settings
        argv += [f"--config={EXAMPLE / 'settings.toml'}", *(f"--set={k}={json.dumps(v)}" for k, v in settings.items())]
        return json.loads(subprocess.run(argv, stdout=subprocess.PIPE, check=True).stdout)

    def _collect(
        self, step: str, folder: Path, frames: int, read: Callable[[Path], list[Sample]], settings: dict[str, Any]
    ) -> list[Sample]:
        for _ in range(MAX_ROUNDS):
            if len(samples := read(folder)) >= frames:
                return samples
            routes = routewarden.status(folder).routes if Layout(folder).plan.exists() else None
            planned = routes.planned if routes else 0
            a_route = len(samples) / planned if samples else _FRAMES_A_ROUTE
            more = 0 if routes and routes.pending else math.ceil(min((frames - len(samples)) / a_route, MAX_BATCH))
            with self._timed(step):
                self._command("run", folder, planned + more, settings)
        sys.exit(f"{folder} does not reach {frames} frames.")

    def _samples(self, arm: str, seed: int) -> list[Sample]:
        settings: dict[str, Any] = {"seed": CLEAN_SEEDS + seed}
        clean = self._collect("collect clean", self._root / f"clean-{seed}", self._frames, _accepted, settings)
        count, others = 0 if arm == "clean" else round(self._share * self._frames), []
        if arm == "takeovers":
            student = {
                "collector.agent": str(EXAMPLE / "agent.py"),
                "collector.agent_config": str(self.model("clean", seed)),
            }
            settings = student | {"seed": TAKEOVER_SEEDS + seed}
            folder = self._models / f"recoveries-{seed}"
            others = self._collect("collect takeovers", folder, count, _corrections, settings)
        elif arm == "rejected":
            settings = {
                "collector.expert": f"{HERE / 'takeovers_expert.py'}:RunsLights",
                "collector.end_early": False,
                "watchdog.attempts": 1,
                "disk.keep_rejected": 10_000,
                "seed": REJECTED_SEEDS + seed,
            }
            others = self._collect("collect rejected", self._root / f"careless-{seed}", count, _rejected, settings)
        return _draw(clean, self._frames - count, seed) + _draw(others, count, seed)

    def _name(self, arm: str, seed: int) -> str:
        return f"{arm}-{seed}" if arm in ("clean", "expert") else f"{arm}-{self._share:g}-{seed}"

    def model(self, arm: str, seed: int) -> Path:
        path = self._models / f"{self._name(arm, seed)}.pt"
        if not path.exists():
            samples = self._samples(arm, seed)
            with self._timed("train"), redirect_stdout(sys.stderr):
                sys.path.insert(0, str(EXAMPLE))
                import torch
                from train import train

                torch.save(train(samples, seed, self._epochs).state_dict(), path.with_suffix(".part"))
            path.with_suffix(".part").rename(path)
        return path

    def evaluate(self, arm: str, seed: int) -> list[dict[str, Any]]:
        """The result of each route, in the same order for all arms."""
        agent = ["--agent=expert"]
        if arm != "expert":
            agent = [f"--agent={HERE / 'takeovers_agent.py'}", f"--agent-config={self.model(arm, seed)}"]
        folder = (self._root if arm == "expert" else self._models) / f"evaluation-{self._name(arm, seed)}"
        with self._timed("evaluate"):
            result = self._command("eval", folder, self._routes, {"seed": EVALUATION_SEEDS + seed}, *agent)
        for route in result["routes"]:
            failure = route["agent_failure"]
            if route["driving_score"] is None or (failure and not failure["message"].endswith("stuck")):
                sys.exit(f"{folder}: {route['name']} has no fair score: {route['status']}")
        return sorted(result["routes"], key=lambda route: route["id"])


def _gain_interval(clean: Sequence[Sequence[float]], other: Sequence[Sequence[float]]) -> tuple[float, float]:
    """95%, by resampling the seeds, and then each seed's pairs of drives."""
    rng, seeds = random.Random(0), [list(zip(*arms, strict=True)) for arms in zip(clean, other, strict=True)]
    draws = (
        [pair for seed in rng.choices(seeds, k=len(seeds)) for pair in rng.choices(seed, k=len(seed))]
        for _ in range(2000)
    )
    gains = [sum(new for _, new in draw) / max(sum(old for old, _ in draw), 1e-9) - 1 for draw in draws]
    cuts = statistics.quantiles(gains, n=40)
    return cuts[0], cuts[-1]


def report(results: dict[str, list[list[dict[str, Any]]]]) -> Iterator[str]:
    yield "| Driver | Driving score | By seed | Against clean data | Route completion | Success | Infractions |"
    yield "|---|---|---|---|---|---|---|"
    drives = {arm: [route for seed in by_seed for route in seed] for arm, by_seed in results.items()}
    scores = {arm: [route["driving_score"] for route in routes] for arm, routes in drives.items()}
    seeds = {arm: [[route["driving_score"] for route in seed] for seed in results[arm]] for arm in results}
    for arm, routes in drives.items():
        by_seed = ", ".join(f"{statistics.mean(seed):.1f}" for seed in seeds[arm])
        gain = ""
        if arm in ARMS[1:] and "clean" in scores:
            low, high = _gain_interval(seeds["clean"], seeds[arm])
            gain = f"{sum(scores[arm]) / sum(scores['clean']) - 1:+.0%} ({low:+.0%} to {high:+.0%})"
        completion = statistics.mean(route["route_completion"] for route in routes)
        kinds = Counter(incident["kind"] for route in routes for incident in route["incidents"])
        kinds["stuck"] = sum(bool(route["agent_failure"]) for route in routes)
        del kinds["min_speed_infractions"], kinds["unfinished"]
        infractions = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common() if count) or "none"
        success = f"{sum(route['success'] for route in routes)} of {len(routes)}"
        cells = arm, f"{statistics.mean(scores[arm]):.1f}", by_seed, gain, f"{completion:.1f}", success, infractions
        yield f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3], help="the example was tuned on seed 0")
    parser.add_argument("--frames", type=int, default=3000, help="in each training set")
    parser.add_argument("--share", type=float, default=0.25, help="of those, that replace clean ones")
    parser.add_argument("--routes", type=int, default=10, help="to evaluate on, for each seed")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--slots", type=int, default=1)
    parser.add_argument("--arms", nargs="+", choices=[*ARMS, "expert"], default=[*ARMS, "expert"])
    options = parser.parse_args()
    benchmark = Benchmark(
        options.folder.resolve(), options.frames, options.share, options.routes, options.epochs, options.slots
    )
    results: dict[str, list[list[dict[str, Any]]]] = {arm: [] for arm in options.arms}
    for seed in options.seeds:
        for arm in options.arms:
            results[arm].append(benchmark.evaluate(arm, seed))
    print(*report(results), sep="\n")
    print(f"CPU minutes: {benchmark.cpu_minutes()}")


if __name__ == "__main__":
    main()
