"""The leaderboard's timeout for a route. The scorer applies it, and the watchdog's limit on frames follows from it."""

BASE_S = 300.0
_DEFAULT_LIMIT_KMH = 30.0  # CARLA's, where the server reports no limit
_SHARE_OF_LIMIT = 0.1


def added_s(distance_m: float, limit_kmh: float = 0.0) -> float:
    """What a stretch of the route adds to `BASE_S`: the time that it takes at a tenth of the speed limit."""
    return distance_m / (_SHARE_OF_LIMIT * (limit_kmh if limit_kmh > 0 else _DEFAULT_LIMIT_KMH) / 3.6)
