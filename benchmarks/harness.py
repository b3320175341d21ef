"""What the daemon's benchmarks share with its tests, and how they sum up."""

import statistics
import sys
from collections.abc import Sequence
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.runs import ROUTEWARDEN, SHORT, Run, digest, routewarden, until, write_templates
from support.standin import standin, wait_until_listening

__all__ = [
    "ROUTEWARDEN",
    "SHORT",
    "Run",
    "digest",
    "routewarden",
    "scripted_run",
    "spread",
    "spread_ms",
    "standin",
    "until",
    "wait_until_listening",
]


def scripted_run(folder: Path) -> Run:
    (folder / "templates").mkdir(parents=True)
    write_templates(folder / "templates")
    return Run(folder / "out", folder / "templates")


def spread(values: Sequence[float], digits: int = 1) -> str:
    middle = statistics.median(values)
    return f"{middle:.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f}, n = {len(values)})"


def spread_ms(seconds: Sequence[float]) -> str:
    return f"{spread([1000 * value for value in seconds])} ms"
