"""95% confidence intervals."""

import math
import statistics
from collections.abc import Sequence

Interval = tuple[float, float]

_Z = 1.959964
_T_OF_FEW = (12.706, 4.303, 3.182, 2.776)  # for 1 to 4 degrees of freedom, where the series is too coarse


def t_quantile(freedom: float) -> float:
    """Student's 97.5% point, by the Cornish-Fisher series. The degrees of freedom are rounded down."""
    n = max(1, math.floor(freedom + 1e-9))
    if n <= len(_T_OF_FEW):
        return _T_OF_FEW[n - 1]
    z = _Z
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
    )
    return sum(term / n**power for power, term in enumerate(terms))


def mean_of_routes(scores: Sequence[Sequence[float]]) -> float:
    """`scores` has each route's drives. Every route weighs the same, however many of its drives have a score."""
    return statistics.fmean(map(statistics.fmean, scores))


def over_seeds(scores: Sequence[Sequence[float]]) -> Interval | None:
    """Where the mean of these same routes would lie with endless seeds. None unless a route was driven twice.

    It is Welch's interval. A route with a single drive is taken to vary as the others do on average.
    """
    repeated = [drives for drives in scores if len(drives) > 1]
    if not repeated:
        return None
    variances = [statistics.variance(drives) for drives in repeated]
    singles = len(scores) - len(repeated)
    parts = [(each / len(drives), len(drives) - 1) for each, drives in zip(variances, repeated, strict=True)]
    parts = [(part + singles * each / len(repeated), n) for (part, n), each in zip(parts, variances, strict=True)]
    total, mean = sum(part for part, _ in parts), mean_of_routes(scores)
    if not total:
        return mean, mean
    half = t_quantile(total**2 / sum(part**2 / n for part, n in parts)) * math.sqrt(total) / len(scores)
    return max(0.0, mean - half), min(100.0, mean + half)


def of_rate(rate: float, drives: int) -> Interval:
    """Wilson's interval. It is on the wide side where some routes always fail and others never do."""
    widening = _Z**2 / drives
    centre = (rate + widening / 2) / (1 + widening)
    half = _Z * math.sqrt(rate * (1 - rate) / drives + widening / (4 * drives)) / (1 + widening)
    return max(0.0, centre - half), min(1.0, centre + half)


def of_mean(values: Sequence[float]) -> Interval | None:
    """Student's interval. None for fewer than two values."""
    if len(values) < 2:
        return None
    mean, half = statistics.fmean(values), t_quantile(len(values) - 1) * statistics.stdev(values) / len(values) ** 0.5
    return mean - half, mean + half
