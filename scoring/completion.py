"""Whether a drive that another tool calls completed really is: by its own result, and by the route that it was given.

Our own drives need none of this, since their score is computed from their evidence.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from routestore.frames.clock import FRAME_S
from routestore.frames.streams import MEASUREMENTS
from routestore.records import RESULTS_FILE, Finding, RouteRecord
from routestore.routes import Point
from scoring.motion import SKIPPED_FRAMES, EgoTrack
from scoring.results import Result

GOAL_M = 10.0  # the leaderboard ends a route this far before its last point
REACH_M = 15.0  # a key point may also lie beside its lane, and the car may be passing an obstacle
UNSAVED_S = SKIPPED_FRAMES * FRAME_S  # a collector may leave out the first frames, which no loader reads
MIN_LENGTH_SHARE = 0.7  # a planned path is longer than the driven one where it changes lanes or doubles back
# While collecting, PDM-Lite's evaluator ends a route that passes its own goal, once 85% of it is driven.
MIN_PASSED_SHARE = 0.8


def _stated(result: Result, key: str) -> float:
    """A number from the result's `meta`, or 0 if it has none."""
    value = result.meta.get(key)
    return value if isinstance(value, int | float) and 0 < value < 1e9 else 0.0


def _driven_m(track: EgoTrack) -> float:
    return float(np.abs(track.step).sum())


def _far_too_short(track: EgoTrack, length_m: float) -> bool:
    return _driven_m(track) < MIN_LENGTH_SHARE * length_m - REACH_M


def against_result(track: EgoTrack, result: Result) -> Iterator[Finding]:
    """The frames may cover less time than the result if they cover the whole distance: warm-up need not be saved."""
    length_m, duration_s = _stated(result, "route_length"), _stated(result, "duration_game")
    driven_m, saved_s = _driven_m(track), len(track.frames) * track.frame_s
    whole_way = bool(length_m) and driven_m >= length_m - GOAL_M
    if saved_s < duration_s - UNSAVED_S - 2 * track.frame_s and not whole_way:
        message = f"the result is of a drive of {duration_s:.1f} s, and the frames cover {saved_s:.1f} s"
        yield Finding("cut_off", message, RESULTS_FILE)
    elif _far_too_short(track, length_m):
        message = f"the result is of a route of {length_m:.0f} m, and the frames cover {driven_m:.0f} m"
        yield Finding("cut_off", message, RESULTS_FILE)


def _against_points(track: EgoTrack, points: Sequence[Point]) -> Iterator[Finding]:
    places = [complex(x, y) for x, y, _ in points]
    positions, speeds = track.position.tolist(), np.abs(track.speed)
    reach_m = (REACH_M + speeds * track.frame_s).tolist()
    reach_m[0] = REACH_M + speeds[0] * UNSAVED_S / 2  # it has sped up evenly from rest
    if (away_m := abs(positions[0] - places[0])) > reach_m[0]:
        message = f"the drive starts {away_m:.0f} m from the first point of its route"
        yield Finding("wrong_route", message, MEASUREMENTS.file(0))
        return
    passed = 0
    for position, reach in zip(positions, reach_m, strict=True):
        while passed < len(places) and abs(position - places[passed]) <= reach:
            passed += 1
    away_m, last = abs(positions[-1] - places[-1]), MEASUREMENTS.file(len(positions) - 1)
    at_goal = away_m <= reach_m[-1]
    legs_m = np.abs(np.diff(places))
    ended_early = at_goal and legs_m[:passed].sum() >= MIN_PASSED_SHARE * legs_m.sum()
    if passed < len(places) and not ended_early:
        x, y, _ = points[passed]
        message = f"the drive never reaches point {passed + 1} of its route's {len(points)} (x={x:.0f}, y={y:.0f})"
        yield Finding("wrong_route" if at_goal else "cut_off", message, last)
    elif not at_goal:
        yield Finding("wrong_route", f"the drive ends {away_m:.0f} m beyond the last point of its route", last)


def against_route(track: EgoTrack, record: RouteRecord) -> Iterator[Finding]:
    """The drive starts at the first key point, passes the others in their order, and ends at the last."""
    route = record.route
    if points := route.points or record.drive.key_points:
        yield from _against_points(track, points)
    elif route.generated and _far_too_short(track, route.generated.length_m):  # format 1 has no key points
        message = f"the route is {route.generated.length_m:.0f} m long, and the frames cover {_driven_m(track):.0f} m"
        yield Finding("wrong_route", message, MEASUREMENTS.name)
