"""Stop signs whose trigger volumes do not lie on their road, as in Town12, Town13 and Town15 of CARLA 0.9.16.

The leaderboard measures the distance to a trigger in three dimensions, so it overlooks such a sign.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from routestore.evidence import Evidence, Tick
from routestore.frames.labels import ROUTE_START_M, BoxLabel
from routestore.frames.streams import BOXES
from routestore.records import Finding
from routestore.routes import Point
from scoring.motion import EgoTrack
from scoring.rules import LANE_STEP_M, STOP_REACH_M

_TRIGGER_HEIGHT_M = 1.0  # of the middle of a volume that stands on the road
_ON_ROAD_M = (-0.5, 2.5)  # the heights of a trigger's middle that need no correction
_POLE_ON_ROAD_M = (-2.0, 3.5)  # a sign's origin is its foot or its plate; another road's is 4.5 m away or more

_LABEL_REACH_M = 12.0
_IN_LANE_M, _ON_CENTRE_LINE_M = 2.0, 1.0  # the middle of a trigger that spans two lanes lies on the line between them
_STOP_ZONE_M = 2 * STOP_REACH_M
_PASSED_M = 2.0
_ROLLING_MPS = 1.5  # even the shortest full stop leaves one frame slower than this
_OTHER_LEVEL_M = 5.0


def _is_on_road(height_m: float) -> bool:
    return _ON_ROAD_M[0] <= height_m <= _ON_ROAD_M[1]


def trigger_height(trigger_z: float, road_z: float) -> float:
    """The trigger's own height if that is at the road, and otherwise the height that it should have."""
    return trigger_z if _is_on_road(trigger_z - road_z) else road_z + _TRIGGER_HEIGHT_M


def _straight_ahead(tick: Tick) -> tuple[Point, ...]:
    (x, y, z), yaw = tick.position, math.radians(tick.lane.yaw_deg)
    distances_m = (step * LANE_STEP_M for step in range(int(STOP_REACH_M / LANE_STEP_M) + 1))
    return tuple((x + ahead_m * math.cos(yaw), y + ahead_m * math.sin(yaw), z) for ahead_m in distances_m)


def with_triggers_on_road(evidence: Evidence) -> Evidence:
    """Brings each misplaced trigger to the road that the car drove on, if the sign stands on that road.

    The recorder of 0.2.0 wrote triggers as the server gave them, and no `lane_ahead` near one that was out of reach.
    The lane is then taken to run straight on from the car.
    """
    signs, ticks = list(evidence.header.stop_signs), list(evidence.ticks)
    if not signs:
        return evidence
    x, y, z = np.array([tick.position for tick in ticks]).T
    for number, sign in enumerate(signs):
        trigger_x, trigger_y, trigger_z = sign.trigger
        away_m, pole_m = np.hypot(x - trigger_x, y - trigger_y), sign.position[2] - z
        near = np.flatnonzero((away_m <= STOP_REACH_M) & (pole_m > _POLE_ON_ROAD_M[0]) & (pole_m < _POLE_ON_ROAD_M[1]))
        if not near.size:
            continue
        height = trigger_height(trigger_z, z.item(near[away_m[near].argmin()]))
        if height != trigger_z:
            signs[number] = replace(sign, trigger=(trigger_x, trigger_y, height))
            for index in near.tolist():
                ticks[index] = replace(
                    ticks[index], lane_ahead=ticks[index].lane_ahead or _straight_ahead(ticks[index])
                )
    return evidence._replace(header=replace(evidence.header, stop_signs=tuple(signs)), ticks=ticks)


def run_by_labels(track: EgoTrack, labelled: Mapping[int, Sequence[BoxLabel]]) -> Iterator[Finding]:
    """For a route without evidence: the stop signs among each frame's boxes that the car passed without stopping.

    Another tool's result cannot be relied on for this, since its evaluator overlooks the misplaced triggers too.
    """
    nearest: dict[object, tuple[float, int, BoxLabel]] = {}
    affecting = set()
    for index, signs in labelled.items():
        for sign in signs:
            ahead = complex(*sign.position[:2])
            place = track.position[index] + track.facing[index] * ahead
            key = np.round(place) if sign.id is None else sign.id
            if sign.affects_ego:
                affecting.add(key)
            # The route label begins a little way ahead. Only from there on can it show which lane a trigger lies in.
            if ahead.real >= ROUTE_START_M and abs(ahead) < nearest.get(key, (_LABEL_REACH_M,))[0]:
                nearest[key] = abs(ahead), index, sign
    for key, (_, index, sign) in nearest.items():
        if _is_run(track, index, sign, affecting=key in affecting):
            height_m = sign.position[2]
            where = "" if _is_on_road(height_m) else f", whose trigger lies {abs(height_m):.1f} m off the road's level"
            yield Finding("stop_infraction", f"the car drives through a stop sign{where}", BOXES.file(index))


def _is_run(track: EgoTrack, index: int, sign: BoxLabel, *, affecting: bool) -> bool:
    """`sign` is from the boxes of frame `index`, on which it lies a little way ahead."""
    ahead, height_m = complex(*sign.position[:2]), sign.position[2]
    route = np.array([complex(*point) for point in track.frames[index].route_original])
    steps = np.diff(route)
    shares = np.clip(((ahead - route[:-1]) * steps.conj()).real / np.maximum(np.abs(steps) ** 2, 1e-9), 0, 1)
    aside_m = np.abs(route[:-1] + shares * steps - ahead).min()
    # The tool's evaluator has already judged a trigger that lies on the road, so only a clear case counts here.
    if aside_m > (_IN_LANE_M if affecting or not _is_on_road(height_m) else _ON_CENTRE_LINE_M):
        return False
    local = (track.position - track.position[index]) / track.facing[index] - ahead
    outside = np.flatnonzero(np.abs(local) > _STOP_ZONE_M)
    earlier, later = outside[outside < index], outside[outside > index]
    if not earlier.size:  # a clip can begin after the stop
        return False
    zone = slice(earlier[-1], later[0] + 1 if later.size else None)
    if local.real[zone].max() < _PASSED_M or np.abs(track.speed[zone]).min() < _ROLLING_MPS:
        return False
    # Farther off, it may be the sign of a road below or above. It is ours if a junction of our road begins there.
    return -_OTHER_LEVEL_M < height_m < _ON_ROAD_M[1] or any(frame.junction for frame in track.frames[zone])
