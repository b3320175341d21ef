"""What the SimLingo and carla_garage loaders make of a route, with their default settings.

Training and validation are counted together. These are their filters, faults included, and not our gate.
"""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from routestore.frames import decoding
from routestore.frames.names import ROUTE_DEPTH
from routestore.frames.streams import LIDAR, RGB
from routestore.records import RESULTS_FILE
from scoring.rules import MIN_SPEED, OUTSIDE_LANES

LoaderOutcome = Literal["kept", "skipped", "raises"]

_GARAGE_FAILURES = (
    "Failed",
    "Failed - Agent crashed",
    "Failed - Simulation crashed",
    "Failed - Agent couldn't be set up",
)
_UNREADABLE = (OSError, ValueError, RecursionError)


def _result(folder: Path) -> Any:
    # This parser takes NaN, as theirs does.
    return json.loads(decoding.unzip(decoding.read(folder / RESULTS_FILE)))


def _simlingo(folder: Path, parts: tuple[str, ...]) -> LoaderOutcome:
    if not folder.name.startswith("Town") or any(part.startswith(".") for part in parts):
        return "skipped"
    if not any(split in str(folder) for split in ("routes_training", "routes_validation")):
        return "skipped"
    try:
        result = _result(folder)
    except _UNREADABLE:
        return "skipped"
    if result["scores"]["score_composed"] < 100:
        harmless = len(result["infractions"][MIN_SPEED]) + len(result["infractions"][OUTSIDE_LANES])
        if not (result["num_infractions"] == harmless and result["scores"]["score_route"] > 94):
            return "skipped"
    return "kept" if (folder / RGB.name).is_dir() else "raises"


def _garage(folder: Path, parts: tuple[str, ...]) -> LoaderOutcome:
    if not (repetition := re.search(r"_Rep(\d+)", parts[-1])):
        return "raises"
    if int(repetition[1]) >= 1:
        return "skipped"
    if not re.search(r"Town\d", parts[-1]):
        return "raises"
    if parts[-1].startswith("FAILED_") or not (folder / RESULTS_FILE).is_file():
        return "skipped"
    result = _result(folder)
    below = result["scores"]["score_composed"] < 100
    faulted = below and result["num_infractions"] != len(result["infractions"][MIN_SPEED])
    return (
        "skipped" if result["status"] in _GARAGE_FAILURES or faulted or not (folder / LIDAR.name).exists() else "kept"
    )


LOADERS: dict[str, Callable[[Path, tuple[str, ...]], LoaderOutcome]] = {"simlingo": _simlingo, "carla_garage": _garage}


def outcomes(data: Path, folder: Path) -> dict[str, LoaderOutcome]:
    """`raises` means that this one route stops the loader's whole scan."""
    parts = folder.relative_to(data).parts

    def outcome_of(loader: Callable[[Path, tuple[str, ...]], LoaderOutcome]) -> LoaderOutcome:
        try:
            outcome = loader(folder, parts) if len(parts) == ROUTE_DEPTH else "skipped"
        except (*_UNREADABLE, KeyError, TypeError):
            return "raises"
        return "raises" if outcome == "kept" and not str(folder).isascii() else outcome

    return {name: outcome_of(loader) for name, loader in LOADERS.items()}
