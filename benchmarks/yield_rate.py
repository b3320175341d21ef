"""How many routes are fit to train on at the first attempt, on the stand-in and without cameras.

    python -m benchmarks.yield_rate --maps DIR --results FILE [--minutes M]

Each route's outcome is appended to FILE, so the same command goes on where it stopped. Routes are judged from their
evidence and labels by the code that judges a collected route. The suite `braking` has no hazards, and also measures
whether the labels explain the expert's braking: see braking_labels.py.
"""

import argparse
import multiprocessing
import os
import random
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

import carla
import msgspec
from msgspec import Struct

from benchmarks import braking_labels
from collector.capture import boxes
from collector.capture.rig import AdvanceTick
from collector.capture.surroundings import Surroundings, SurroundingsReader
from collector.drive import Driver
from collector.navigation.stop_lines import TownSignals
from collector.settings import (
    CollectorSettings,
    DriveSettings,
    HazardSettings,
    HazardWeights,
    TrafficSettings,
)
from collector.world.actors import ActorTracker
from routestore import evidence
from routestore.frames.labels import BoxLabel, Measurement
from routestore.generate import generate
from routestore.records import Drive, ScenarioOutcome
from routestore.routes import Route
from routestore.settings import PlanSettings
from routestore.situations import HazardKind
from scoring import hard_stops, motion, played, results
from scoring.verdict import unfit_reason
from tests.support.standin import standin

ROUTES = {"nominal": 300, "dynamics": 200, "control": 50, "braking": 100}
BLOCK = {
    "nominal": 20,
    "dynamics": 4,
    "control": 10,
    "braking": 20,
}  # routes for one server; each server draws its dynamics anew
MAX_DYNAMICS_ERROR = 0.3
MOVING_MPS = 0.5
CAUSES = ("light_hazard", "stop_sign_hazard", "vehicle_hazard", "walker_hazard")
# A hazard on every route, and the kinds equally likely, so that the rare ones are measured too.
HAZARDS = HazardSettings(share=1.0, weights=HazardWeights(**dict.fromkeys(get_args(HazardKind), 1.0)))
BLOCK_TIMEOUT_S = 900
CONTROL = f"{Path(__file__).with_name('yield_control.py')}:SimpleExpert"


class Outcome(Struct, kw_only=True):
    suite: str
    index: int
    town: str
    reason: str  # empty if the route is fit to train on
    message: str = ""
    hazard: str = ""
    set_off: bool = False
    vehicles: int = 0
    frames: int = 0
    idle_frames: int = 0  # standing with no light, sign or actor as the cause
    deadlocks: int = 0  # steps of the Traffic Manager that had to be set going again
    moving_speeds: list[float] = []
    braking: braking_labels.RouteBraking | None = None


class BlindRig:
    """Has no sensors, and keeps what it is given on the latest route."""

    augmentation = (0.0, 0.0)

    def __init__(self) -> None:
        self.frames: list[dict[str, Any]] = []
        self.affecting: list[list[int]] = []
        self._surroundings: list[Surroundings] = []

    def __call__(self, world: carla.World, actors: ActorTracker, signals: TownSignals, *_: object) -> "BlindRig":
        self.frames, self.affecting, self._surroundings = [], [], []
        self._reader = SurroundingsReader(actors, signals)
        return self

    def warm_up(self, tick: AdvanceTick) -> carla.WorldSnapshot:
        return tick()

    def before_tick(self, snapshot: carla.WorldSnapshot) -> None:
        pass

    def save(
        self, snapshot: carla.WorldSnapshot, measurement: Measurement, affecting: set[int], causes: set[int]
    ) -> None:
        self.frames.append(msgspec.structs.asdict(measurement))
        self.affecting.append(sorted(affecting))
        self._surroundings.append(self._reader.read(snapshot, affecting, causes))

    def relabel(self, index: int, measurement: Measurement) -> None:
        self.frames[index] = msgspec.structs.asdict(measurement)

    def track(self) -> motion.EgoTrack:
        return motion.EgoTrack(msgspec.convert(self.frames, list[Measurement]))

    def boxes(self, frame: int) -> list[BoxLabel]:
        return boxes.of(self._surroundings[frame])

    def finish(self, snapshot: carla.WorldSnapshot, tick: AdvanceTick) -> int:
        return len(self.frames)


def objection(folder: Path, rig: BlindRig, scenarios: Sequence[ScenarioOutcome] = ()) -> tuple[str, str]:
    """Why the drive is not fit to train on, or two empty strings."""
    recorded, track = evidence.read(folder), rig.track()
    findings = [*motion.check(track), *motion.against_evidence(track, recorded), *hard_stops.check(track, rig.boxes)]
    findings += played.against_evidence(scenarios, recorded)
    labels = (findings[0].kind, f"{findings[0].file}: {findings[0].message}") if findings else None
    return (
        unfit_reason(results.score(recorded, "2.0", folder.name), len(rig.frames))
        or labels
        or played.missed(scenarios)
        or ("", "")
    )


def _outcome(suite: str, index: int, route: Route, drive: Drive, folder: Path, rig: BlindRig) -> Outcome:
    reason, message = objection(folder, rig, drive.scenarios)
    frames = rig.frames
    return Outcome(
        suite=suite,
        index=index,
        town=route.town,
        reason=reason,
        message=message,
        hazard=drive.hazards[0].kind if drive.hazards else "",
        set_off=any(hazard.frame is not None for hazard in drive.hazards),
        vehicles=drive.vehicles,
        frames=len(frames),
        idle_frames=sum(each["speed"] < MOVING_MPS and not any(each[cause] for cause in CAUSES) for each in frames),
        moving_speeds=[round(each["speed"], 1) for each in frames if each["speed"] >= MOVING_MPS],
    )


def dynamics(seed: str) -> dict[str, float]:
    """The nominal steering has no lag, so that is drawn in seconds."""
    rng = random.Random(seed)
    factors = {
        name: round(rng.uniform(1 - MAX_DYNAMICS_ERROR, 1 + MAX_DYNAMICS_ERROR), 3)
        for name in ("steering_gain", "power", "braking", "coasting")
    }
    return factors | {"steering_lag_s": round(rng.uniform(0, MAX_DYNAMICS_ERROR), 3)}


def _drive_block(arguments: argparse.Namespace, port: int, suite: str, routes: dict[int, Route]) -> None:
    """In a process of its own, which ends without the clean-up that a CARLA client can abort in."""
    client = carla.Client("127.0.0.1", port)
    client.set_timeout(60)
    settings = DriveSettings(
        CollectorSettings(expert=CONTROL if suite == "control" else ""),
        TrafficSettings(vehicles="auto" if arguments.vehicles is None else arguments.vehicles),
        HazardSettings(share=0) if suite == "braking" else HAZARDS,
    )
    rig, nudges = BlindRig(), 0
    driver = (braking_labels.WatchedDriver if suite == "braking" else Driver)(client, port + 5, settings, rig)
    for index, route in routes.items():
        with tempfile.TemporaryDirectory() as folder:
            drive = driver.drive(route, arguments.seed * 10_000 + index, Path(folder), lambda *_: None)
            outcome = _outcome(suite, index, route, drive, Path(folder), rig)
        if isinstance(driver, braking_labels.WatchedDriver):
            outcome.braking = braking_labels.measure(rig.track(), rig.boxes, driver.causes)
        assert driver.town is not None
        outcome.deadlocks, nudges = driver.town.ticker.nudges - nudges, driver.town.ticker.nudges
        _record(arguments.results, outcome)
    os._exit(0)


def _record(path: Path, outcome: Outcome) -> None:
    with path.open("ab") as file:
        file.write(msgspec.json.encode(outcome) + b"\n")


def _read(path: Path) -> list[Outcome]:
    return msgspec.json.Decoder(Outcome).decode_lines(path.read_bytes()) if path.exists() else []


def _run_block(arguments: argparse.Namespace, suite: str, block: list[int], routes: dict[int, Route]) -> None:
    options = dynamics(f"{arguments.seed}/{block[0]}") if suite == "dynamics" else {}
    with standin(maps=arguments.maps, output=subprocess.DEVNULL, **options) as port:
        child = multiprocessing.get_context("fork").Process(target=_drive_block, args=(arguments, port, suite, routes))
        child.start()
        child.join(BLOCK_TIMEOUT_S)
        child.kill()
    if child.exitcode != 0:  # a crash or a hang costs the route its first attempt
        done = {outcome.index for outcome in _read(arguments.results) if outcome.suite == suite}
        for index in [index for index in routes if index not in done][:1]:
            _record(arguments.results, Outcome(suite=suite, index=index, town=routes[index].town, reason="crash"))


def _run_suite(arguments: argparse.Namespace, suite: str, deadline: float) -> None:
    towns = ["Town90", *sorted(path.stem for path in arguments.maps.glob("*.xodr"))]
    count, seed = round(ROUTES[suite] * arguments.share), 3 * arguments.seed + list(ROUTES).index(suite)
    lap = BLOCK[suite] * len(towns)
    for first in (first + town for first in range(0, count, lap) for town in range(len(towns))):
        block = list(range(first, count, len(towns)))[: BLOCK[suite]]
        while time.monotonic() < deadline:
            done = {outcome.index for outcome in _read(arguments.results) if outcome.suite == suite}
            routes = {at: generate(at, seed, towns, PlanSettings().length_m, 0)[0] for at in block if at not in done}
            if not routes:
                break
            _run_block(arguments, suite, block, routes)


def _share(outcomes: list[Outcome]) -> str:
    fit = sum(not outcome.reason for outcome in outcomes)
    return f"{fit} of {len(outcomes)} ({fit / len(outcomes):.1%})"


def _report(suite: str, outcomes: list[Outcome]) -> None:
    frames = sum(outcome.frames for outcome in outcomes)
    speeds = [speed for outcome in outcomes for speed in outcome.moving_speeds]
    print(f"{suite}: {_share(outcomes)} fit to train on")
    print(f"  {frames / len(outcomes):.0f} frames a route")
    print(f"  median moving speed {statistics.median(speeds or [0.0]):.1f} m/s")
    print(
        f"  standing without cause in {sum(outcome.idle_frames for outcome in outcomes) / max(frames, 1):.2%} of frames"
    )
    print(f"  at least {min(outcome.vehicles for outcome in outcomes)} background vehicles")
    print(f"  {sum(outcome.deadlocks for outcome in outcomes)} stuck Traffic Manager steps in {5 * frames} ticks")
    for town in sorted({outcome.town for outcome in outcomes}):
        print(f"  {town}: {_share([outcome for outcome in outcomes if outcome.town == town])}")
    for hazard in sorted({outcome.hazard for outcome in outcomes}):
        staged = [outcome for outcome in outcomes if outcome.hazard == hazard]
        print(f"  {hazard or 'no hazard'}: {_share(staged)}; set off in {sum(outcome.set_off for outcome in staged)}")
    for reason, count in Counter(outcome.reason for outcome in outcomes if outcome.reason).most_common():
        print(f"  rejected for {reason}: {count}")
    if measured := {f"{each.town} route {each.index}": each.braking for each in outcomes if each.braking}:
        braking_labels.report(measured)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--maps", type=Path, required=True, help="a folder of .xodr towns, beside the built-in one")
    parser.add_argument("--results", type=Path, required=True, help="one JSON line a route; delete it to start afresh")
    parser.add_argument("--suites", nargs="+", choices=list(ROUTES), default=list(ROUTES))
    parser.add_argument("--seed", type=int, default=1000, help="the expert was tuned on seeds below 100")
    parser.add_argument("--share", type=float, default=1.0, help="drive only this share of each suite")
    parser.add_argument("--vehicles", type=int, help="in place of the default density")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="start no more servers after this long")
    arguments = parser.parse_args()
    deadline = time.monotonic() + 60 * arguments.minutes
    for suite in arguments.suites:
        _run_suite(arguments, suite, deadline)
        if outcomes := [outcome for outcome in _read(arguments.results) if outcome.suite == suite]:
            _report(suite, outcomes)


if __name__ == "__main__":
    main()
