"""How PDM-Lite is run from a SimLingo or carla_garage checkout."""

import os
from collections.abc import Mapping
from pathlib import Path

from routestore.errors import InputError

_EVALUATOR = "leaderboard_autopilot/leaderboard/leaderboard_evaluator_local.py"
AGENT = "team_code/data_agent.py"
# The client of 0.9.15 does not know CARLA_CACHE_DIR. It takes its cache from HOME, at the moment that it is imported.
_WITH_OWN_CACHE = """
import os, runpy, sys
home = os.path.expanduser("~")
os.environ["HOME"] = os.environ["CARLA_CACHE_DIR"]
import carla
os.environ["HOME"] = home
del sys.argv[0]
sys.path[0] = os.path.dirname(sys.argv[0])
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def check(checkout: Path) -> None:
    for name in (_EVALUATOR, AGENT):
        if not (checkout / name).is_file():
            raise InputError(
                f"collector.checkout: {checkout} has no {name}. Name a clone of SimLingo, or of carla_garage's "
                "leaderboard_2 branch."
            )


def lacks_town(checkout: Path, town: str) -> str | None:
    """PDM-Lite crashes without a town's table of speed limits, and then never exits."""
    table = checkout / "team_code" / "speed_limits" / f"{town}_speed_limits.npy"
    missing = table.parent.is_dir() and not table.is_file()
    return f"PDM-Lite cannot drive in {town}: its checkout has no {table.relative_to(checkout)}" if missing else None


def pdm_lite(
    checkout: Path, python: str, carla_root: str, values: Mapping[str, object], work: Path
) -> tuple[list[str], dict[str, str]]:
    """The command line and the extra environment for one route."""
    leaderboard, runner = checkout / "leaderboard_autopilot", checkout / "scenario_runner_autopilot"
    agents = carla_root and f"{carla_root}/PythonAPI/carla"  # CARLA's `agents` package is not in its wheel
    paths = (leaderboard, runner, checkout, agents, os.environ.get("PYTHONPATH"))
    options = {
        "host": "127.0.0.1",
        "port": values["port"],
        "traffic-manager-port": values["tm_port"],
        "traffic-manager-seed": values["seed"],
        "routes": values["route_file"],
        "agent": checkout / AGENT,
        "agent-config": values["route_file"],
        "checkpoint": work / "checkpoint.json",
        "debug-checkpoint": work / "live_results.txt",
        "track": "MAP",
        "repetitions": 1,
        "debug": 0,
        "timeout": 3600,  # the daemon's watchdog comes first
    }
    env = {
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
        "LEADERBOARD_ROOT": str(leaderboard),
        "SCENARIO_RUNNER_ROOT": str(runner),
        "DATAGEN": "1",
        "SAVE_PATH": str(values["out"]),
        "TOWN": str(values["town"]),
        "REPETITION": "0",
    }
    arguments = [f"--{name}={value}" for name, value in options.items()]
    return [python, "-c", _WITH_OWN_CACHE, str(checkout / _EVALUATOR), *arguments], env
