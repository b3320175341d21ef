"""Finds the evaluator in a checkout of the leaderboard, Bench2Drive or carla_garage. Nothing of it is imported."""

import os
from dataclasses import dataclass
from pathlib import Path

import xxhash

from collector.settings import EvalSettings
from routestore.errors import InputError

BENCH2DRIVE = "Bench2Drive"
_PLACES = (
    "leaderboard/leaderboard/leaderboard_evaluator_local.py",  # carla_garage's agents run only under this one
    "leaderboard/leaderboard/leaderboard_evaluator.py",
    "leaderboard/leaderboard_evaluator_local.py",
    "leaderboard/leaderboard_evaluator.py",
)


@dataclass(frozen=True)
class EvaluatorCheckout:
    script: Path
    dialect: str  # "leaderboard", "Bench2Drive" or "carla_garage"
    scenario_runner: Path

    @property
    def leaderboard(self) -> Path:
        return self.script.parents[1]

    @property
    def import_paths(self) -> list[Path]:
        """Those that its own shell scripts set."""
        paths = [self.leaderboard, self.scenario_runner]
        if self.dialect != "leaderboard":
            paths += [self.leaderboard / "team_code", self.leaderboard.parent]
        return paths

    def description(self) -> str:
        """With a checksum of its code, since copies of one evaluator give different scores."""
        digest = xxhash.xxh3_64(self.script.name.encode())
        for package in (self.script.parent, self.scenario_runner / "srunner"):
            for path in sorted(filter(Path.is_file, package.rglob("*.py"))):
                digest.update(path.read_bytes())
        return f"{self.dialect} with checksum {digest.hexdigest()[:12]}"


def _script(named: Path) -> Path:
    if named.is_file() and named.suffix == ".py":
        return named
    if script := next((named / place for place in _PLACES if (named / place).is_file()), None):
        return script
    raise InputError(
        f"eval.evaluator: {named} has no leaderboard/leaderboard_evaluator.py. Name a clone of the leaderboard, "
        "Bench2Drive or carla_garage, or the evaluator's own file."
    )


def locate(settings: EvalSettings) -> EvaluatorCheckout:
    script = _script(Path(settings.evaluator))
    root = script.parents[1]
    beside = [root.with_name(root.name.replace("leaderboard", "scenario_runner")), root.with_name("scenario_runner")]
    exported = filter(None, [os.environ.get("SCENARIO_RUNNER_ROOT")])
    places = [*map(Path, settings.paths), *beside, *map(Path, exported)]
    runner = next((place.absolute() for place in places if (place / "srunner").is_dir()), None)
    if runner is None:
        raise InputError(
            f"eval.evaluator: there is no scenario_runner beside {root}. Clone it there, or add its folder to "
            "eval.paths."
        )
    if b"--gpu-rank" in script.read_bytes():
        return EvaluatorCheckout(script, BENCH2DRIVE, runner)
    return EvaluatorCheckout(script, "carla_garage" if script.stem.endswith("_local") else "leaderboard", runner)
