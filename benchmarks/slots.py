"""Frames a second with 1 to 8 slots, at a real server's pace and at full speed. It wants two cores a slot."""

import argparse
import shutil
import tempfile
from collections import defaultdict
from datetime import datetime
from pathlib import Path

from benchmarks.harness import Run


def published_rate(slots: int, routes_a_slot: int, ticks_per_s: float) -> tuple[float, int]:
    """Scored frames a second, from each slot's first scored route to its last, and the number of restarts."""
    folder = Path(tempfile.mkdtemp(prefix="slots-"))
    run = Run(folder / "out")
    settings = {
        "slots": slots,
        "server.standin": True,
        "standin.ticks_per_s": ticks_per_s,
        "standin.photo": True,
        "collector.sensors": "simlingo",
        "plan.length_m": 80,
        "hazards.share": 0,
    }
    try:
        run.start("--count", slots * routes_a_slot, settings=settings).wait()
        by_slot = defaultdict(list)
        for event in run.events("route"):
            at = datetime.fromisoformat(event["timestamp"].replace("Z", "+00:00")).timestamp()
            by_slot[event["slot"]].append((at, event.get("frames", 0)))
        rates = [
            sum(frames for _, frames in ends[1:]) / (ends[-1][0] - ends[0][0]) for ends in by_slot.values() if ends[1:]
        ]
        return slots * sum(rates) / len(rates), run.finish()["restarts"]
    finally:
        run.close()
        shutil.rmtree(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slots", type=int, nargs="+", default=[1, 2, 4, 8])
    parser.add_argument("--paces", type=float, nargs="+", default=[25, 0], help="ticks a second; 0 is full speed")
    args = parser.parse_args()
    for pace in args.paces:
        first = None
        for slots in args.slots:
            rate, restarts = published_rate(slots, 3 if pace else 7, pace)
            first = first or rate / slots
            print(
                f"{f'{pace:g} ticks a second' if pace else 'full speed':20}{slots} slots: {rate:6.1f} frames a second, "
                f"{rate / slots / first:4.0%} of linear, {restarts} restarts",
                flush=True,
            )


if __name__ == "__main__":
    main()
