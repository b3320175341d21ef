"""Following and giving way: sets the forecasts against the ego's own line and pace."""

import numpy as np

from collector.expert.forecast import STANDING_MPS, TIMES_S, Forecast
from collector.expert.interface import Cause
from collector.expert.limits import ACCELERATION_MPS2, FIRM_BRAKING_MPS2, Limit, braking_for
from collector.expert.passing import CLEARANCE, Passing
from collector.geometry import Floats, touching
from collector.world.scene import Body, Scene

_MARGINS = {"vehicle": CLEARANCE, "walker": 0.8 + 0.8j, "static": 0.5 + 0.1j}  # along and across, in metres
_SQUEEZE_MARGIN = 0.3 + 0.05j
_BEHIND_LEADER_M = 2.5
_ROOM_TO_PASS_M = 7.0
_BEFORE_CROSSING_M = 1.5
_AHEAD_OF_THEM_S, _AFTER_THEM_S, _CLOSE_CALL_S = 1.2, 1.5, 0.3


def _travel_m(times_s: Floats, speed: float, top_speed: float, room_m: float) -> Floats:
    """How far the ego gets if nobody is in its way."""
    times_s = np.maximum(times_s, 0.0)
    rising_s = np.minimum(times_s, max(top_speed - speed, 0.0) / ACCELERATION_MPS2)
    return np.minimum(speed * times_s + ACCELERATION_MPS2 * rising_s * (times_s - rising_s / 2), room_m)


_WINDOWS_S = TIMES_S + np.array([[-_AHEAD_OF_THEM_S], [_AFTER_THEM_S], [-_CLOSE_CALL_S], [_CLOSE_CALL_S]])


def _cause(body: Body, ego: Body) -> Cause:
    return Cause(body.kind, body.id, body.actor.type_id, abs(body.box.centre - ego.box.centre))


def give_way(
    scene: Scene, passing: Passing, stations: slice, forecast: Forecast, top_speed: float, stop: float, *, squeeze: bool
) -> list[Limit]:
    """A limit for each future that meets the ego's, which runs up to `top_speed` and halts at station `stop`.

    With `squeeze`, standing vehicles are passed with a few centimetres to spare, which undoes a stand-off.
    """
    ego, line, count = scene.ego, passing.line, len(TIMES_S)
    margins = [
        _SQUEEZE_MARGIN if squeeze and body.kind == "vehicle" and body.speed < STANDING_MPS else _MARGINS[body.kind]
        for body in forecast.bodies
    ]
    boxes, poses = touching(forecast.boxes(margins), line.points[stations], line.bodies[stations], ego.box.half_size)
    if not len(boxes):
        return []
    # For each future and time, the stretch of the line that the ego's middle must keep out of, from where it is now.
    ahead_m = poses + (stations.start - scene.station)
    nearest, farthest = np.full((2, len(margins) * count), np.inf)
    nearest[boxes[::-1]], farthest[boxes] = ahead_m[::-1] - 0.5, ahead_m + 0.5
    nearest, farthest = nearest.reshape(-1, count), farthest.reshape(-1, count)
    earliest, latest, close_earliest, close_latest = _travel_m(_WINDOWS_S, ego.speed, top_speed, stop - scene.station)
    meets = ((nearest <= latest) & (farthest >= earliest)).any(axis=1).tolist()
    grazes = ((nearest <= close_latest) & (farthest >= close_earliest)).any(axis=1).tolist()

    limits = []
    for row in sorted(set((boxes // count).tolist())):
        body, now_m, entry_m = forecast.bodies[row], nearest.item(row, 0), float(nearest[row].min())
        local = (body.box.centre - ego.box.centre) / ego.box.heading
        if entry_m < 0.5 and local.real < 0.5:
            continue  # it comes for the place where the ego is, from behind or beside: braking cannot help
        if now_m < np.inf:
            along = (body.velocity / line.bodies.item(min(int(scene.station + now_m + 5), len(line.bodies) - 1))).real
            if along > -0.5:
                speed = max(along, 0.0) if along > 0.7 * body.speed else 0.0
                gap_m = _BEHIND_LEADER_M + _ROOM_TO_PASS_M * (body.id in passing.parked)
                limits.append(Limit(scene.station + now_m - gap_m, speed, gap_m - 0.3, _cause(body, ego)))
                continue
        committed = entry_m < 0.5 or braking_for(ego.speed, entry_m) > FIRM_BRAKING_MPS2
        if now_m < np.inf or (grazes[row] if committed else meets[row]):
            hold = scene.station + entry_m - _BEFORE_CROSSING_M
            limits.append(Limit(hold, 0.0, _BEFORE_CROSSING_M, _cause(body, ego)))
    return limits
