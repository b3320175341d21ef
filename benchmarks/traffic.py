"""How dense the traffic is around the ego, under the leaderboard's staging and under ours.

    python -m benchmarks.traffic UPSTREAM OURS

Each is a folder of traces: `benchmarks.leaderboard --trace` writes upstream's, and `benchmarks.scenarios --trace` ours.
Only routes that are in both count, and each counts the same. The scenarios' own vehicles are counted on both sides.
"""

import argparse
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray

RADII_M = (30, 50)
OTHER_LEVEL_M = 8.0  # upstream keeps a scenario's actors under the ground until it starts
SAMPLE_TICKS = 10


class _Body(msgspec.Struct):
    type: str
    x: float
    y: float
    z: float


class _Line(msgspec.Struct):
    ego: _Body | None = None  # None in an event
    actors: list[_Body] = []


def mean_counts(trace: Path) -> NDArray[np.float64] | None:
    """Vehicles, and then walkers, within each radius. None for a trace with no tick."""
    counts = []
    with trace.open("rb") as file:
        for line in (msgspec.json.decode(text, type=_Line) for text in islice(file, 0, None, SAMPLE_TICKS)):
            if (ego := line.ego) is not None:
                level = [body for body in line.actors if abs(body.z - ego.z) < OTHER_LEVEL_M]
                away = [(body.type.partition(".")[0], np.hypot(body.x - ego.x, body.y - ego.y)) for body in level]
                counts.append(
                    [
                        sum(kind == wanted and distance_m < radius_m for kind, distance_m in away)
                        for wanted in ("vehicle", "walker")
                        for radius_m in RADII_M
                    ]
                )
    return np.mean(counts, axis=0) if counts else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("upstream", type=Path)
    parser.add_argument("ours", type=Path)
    parser.add_argument("--by-route", action="store_true", help="print each route's counts too")
    options = parser.parse_args()
    upstream, ours = ({path.stem: path for path in each.rglob("*.jsonl")} for each in (options.upstream, options.ours))
    found = {name: (mean_counts(upstream[name]), mean_counts(ours[name])) for name in sorted(upstream.keys() & ours)}
    pairs = {name: (one, other) for name, (one, other) in found.items() if one is not None and other is not None}
    if not pairs:
        parser.error("no route has a trace in both folders")
    for name, (one, other) in pairs.items() if options.by_route else ():
        print(f"{name}: upstream {one.round(1).tolist()}, ours {other.round(1).tolist()}")
    columns = [f"{kind} within {radius_m} m" for kind in ("Vehicles", "People") for radius_m in RADII_M]
    print(f"| {len(pairs)} routes | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for side, means in zip(("Upstream", "Ours"), np.mean(list(pairs.values()), axis=0), strict=True):
        print(f"| {side} | {' | '.join(f'{mean:.1f}' for mean in means)} |")


if __name__ == "__main__":
    main()
