"""Takes names in turn, each as often as its weight says, so that even a short plan has them all."""

import heapq
import math
import random
from collections.abc import Mapping


def name_at(weights: Mapping[str, float], turn: int, seed: str) -> str:
    """Each name comes up once in every period of 1 / weight, at a random moment of it.

    With equal weights, each round is a new shuffle, so no name keeps in step with the weather. Weights are positive.
    """

    def moment(name: str, period: int) -> float:
        return (period + random.Random(f"{seed}/{name}/{period}").random()) / shares[name]

    total = sum(weights.values())
    shares = {name: max(weight / total, 1e-12) for name, weight in weights.items()}
    # Each name is less than one turn ahead of its share, so no more than `turn` have come up before this moment.
    start = max(0, turn - len(shares))
    done = {name: math.floor(start * share) for name, share in shares.items()}
    done = {name: periods + (moment(name, periods) < start) for name, periods in done.items()}
    coming = sorted((moment(name, periods), name, periods) for name, periods in done.items())
    for _ in range(turn - sum(done.values())):
        _, name, period = coming[0]
        heapq.heapreplace(coming, (moment(name, period + 1), name, period + 1))
    return coming[0][1]
