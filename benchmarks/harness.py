"""What the daemon's benchmarks share with its tests, and how they sum up."""

import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.runs import ROUTEWARDEN, SHORT, Run, digest, routewarden, until, write_templates
from support.standin import wait_until_listening

__all__ = [
    "ROUTEWARDEN",
    "SHORT",
    "Run",
    "digest",
    "routewarden",
    "scripted_run",
    "spread",
    "until",
    "wait_until_listening",
]


def scripted_run(folder: Path) -> Run:
    (folder / "templates").mkdir(parents=True)
    write_templates(folder / "templates")
    return Run(folder / "out", folder / "templates")


def spread(seconds: list[float]) -> str:
    low, middle, high = (1000 * value for value in (min(seconds), statistics.median(seconds), max(seconds)))
    return f"{middle:.1f} ms ({low:.1f} to {high:.1f}, n = {len(seconds)})"
