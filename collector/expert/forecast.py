"""Where the other road users will be: along every lane that each could be following, or else straight on."""

from typing import NamedTuple

import carla
import numpy as np

from collector.expert.lane_paths import STEP_M, PathTracker, Place
from collector.expert.motion import Motion
from collector.geometry import Floats, Mask, Points, facing, flat
from collector.navigation.roads import Roads
from collector.navigation.signals import RouteSignals
from collector.world.scene import Body

# The steps are shorter where a gap is taken or given up. A car covers half its length in one of the longer ones.
TIMES_S: Floats = np.concatenate((np.arange(0.0, 3.0, 0.125), np.arange(3.0, 7.01, 0.25)))
STEPS_S: Floats = np.diff(TIMES_S)
STANDING_MPS = 0.15
_SPEEDING_UP_S: Floats = np.minimum(TIMES_S, 1.5)  # an acceleration is expected to last this long
_GAINED_M = _SPEEDING_UP_S * (TIMES_S - _SPEEDING_UP_S / 2)  # at 1 m/s2
_MAX_ACCELERATION_MPS2 = 2.5
_DRIFT_S = 1.2  # a sideways drift is expected to last this long
_FADING = np.exp(-TIMES_S / _DRIFT_S)
_DRIFTED_M = _DRIFT_S * (1 - _FADING)  # at 1 m/s
_WOBBLE_MPS, _WOBBLE_SHARE = 0.1, 0.015  # a drift under this, and this share of the speed, is only lane keeping
_STOPS_MPS2 = 3.5  # a vehicle that needs more than this is taken to run the light
_REACTION_S, _HEAD_ON_COS = 0.5, 0.8
_SAME_LANE_M, _QUEUE_GAP_M = 1.5, 1.0
_MAKES_FOR_ROAD = 0.55  # the share of a pedestrian's speed that is towards the nearest lane
_STROLL_S = 1.0  # a pavement bends and ends, so a stroll along it is forecast only this far


class Forecast(NamedTuple):
    """Row i of each array is one future of `bodies[i]`, and the columns are TIMES_S. A body can have several."""

    bodies: list[Body]
    likely: Mask
    centres: Points
    headings: Points
    attentive: Mask  # see Motion


class Forecaster:
    def __init__(self, roads: Roads, signals: RouteSignals) -> None:
        self._signals, self._map = signals, roads.map
        self._tracker = PathTracker(roads)

    def of(self, ego: Body, bodies: list[Body], motions: dict[int, Motion], *, is_wrong_way: bool) -> Forecast:
        """While the ego `is_wrong_way`, in the oncoming lane, those who come towards it will brake."""
        self._tracker.keep_only(set(motions))
        standing = [body for body in bodies if body.speed < STANDING_MPS]
        queued = [body for body in standing if body.kind == "vehicle"]
        on_lanes: list[tuple[Body, Place, bool, float]] = []
        straight, strolling = standing[:], set()
        for body in bodies:
            if body.speed >= STANDING_MPS:
                places = self._tracker.places(body) if body.kind == "vehicle" else []
                room_m = self._room_m(body, places[0][0], queued) if places else np.inf
                on_lanes += ((body, place, likely, room_m) for place, likely in places)
                if not places:
                    stroll = self._stroll(body) if body.kind == "walker" else None
                    straight.append(body if stroll is None else stroll)
                    if stroll is not None:
                        strolling.add(body.id)

        may_brake = [
            each for each in on_lanes if motions[each[0].id].is_attentive and _is_beside_the_nose(each[0], ego)
        ]
        braking_rows = range(len(on_lanes), len(on_lanes) + len(may_brake))
        on_lanes += may_brake

        rows = [body for body, *_ in on_lanes] + straight
        speeds = np.array([body.speed * (body.speed >= STANDING_MPS) for body in rows])
        gains = np.clip([motions[body.id].acceleration for body in rows], 0.0, _MAX_ACCELERATION_MPS2) * (speeds > 0)
        travel_m = speeds[:, None] * TIMES_S + gains[:, None] * _GAINED_M
        for row, body in enumerate(rows):
            if body.id in strolling:
                travel_m[row] = body.speed * np.minimum(TIMES_S, _STROLL_S)
            elif row in braking_rows:
                travel_m[row] = np.maximum.accumulate(speeds[row] * TIMES_S - _STOPS_MPS2 * _GAINED_M)
            elif is_wrong_way and _comes_towards(body, ego):
                braking_s = np.clip(TIMES_S - _REACTION_S, 0.0, body.speed / _STOPS_MPS2)
                travel_m[row] = (
                    body.speed * (np.minimum(TIMES_S, _REACTION_S) + braking_s) - _STOPS_MPS2 * braking_s**2 / 2
                )
        centres, headings = np.empty((2, len(rows), len(TIMES_S)), np.complex128)
        count = len(on_lanes)
        if on_lanes:
            centres[:count], headings[:count] = _along_paths(on_lanes, travel_m[:count])
        if straight:
            poses = np.array([(body.box.centre, body.box.heading, _direction(body)) for body in straight])
            centres[count:], headings[count:] = poses[:, :1] + poses[:, 2:] * travel_m[count:], poses[:, 1:2]
        likely = np.array([row[2] for row in on_lanes] + [True] * len(straight), np.bool_)
        attentive = np.array([motions[body.id].is_attentive for body in rows], np.bool_) | (speeds == 0)
        return Forecast(rows, likely, centres, headings, attentive)

    def _stroll(self, walker: Body) -> Body | None:
        """A pedestrian who is beside the road and not making for it, with only their velocity along it."""
        centre = walker.box.centre
        lane = self._map.get_waypoint(carla.Location(centre.real, centre.imag, walker.z))
        pose = lane.transform
        heading = facing(pose.rotation)
        aside_m, velocity = ((centre - flat(pose.location)) / heading).imag, walker.velocity / heading
        towards_road = -velocity.imag * np.sign(aside_m)
        if abs(aside_m) < lane.lane_width / 2 or towards_road > _MAKES_FOR_ROAD * walker.speed:
            return None
        return walker._replace(velocity=velocity.real * heading, speed=abs(velocity.real))

    def _room_m(self, body: Body, place: Place, standing: list[Body]) -> float:
        """How far it will go before a red light or a standing vehicle stops it."""
        box, rooms_m = body.box, []
        road, _, lane_id = place.path.approach.key
        if (light := self._signals.by_lane.get((road, lane_id))) and light.actor.state == carla.TrafficLightState.Red:
            rooms_m.append(((light.line - box.centre) / box.heading).real - box.half_size.real)
        for other in standing:
            local = (other.box.centre - box.centre) / box.heading
            if abs(local.imag) < _SAME_LANE_M and (other.box.heading / box.heading).real > 0.9:
                rooms_m.append(local.real - box.half_size.real - other.box.half_size.real - _QUEUE_GAP_M)
        return min((room_m for room_m in rooms_m if body.speed**2 < 2 * _STOPS_MPS2 * room_m), default=np.inf)


def _comes_towards(body: Body, ego: Body) -> bool:
    is_ahead = ((body.box.centre - ego.box.centre) / ego.box.heading).real > 0
    return body.kind == "vehicle" and is_ahead and (body.velocity / ego.box.heading).real < -_HEAD_ON_COS * body.speed


def _is_beside_the_nose(body: Body, ego: Body) -> bool:
    """A driver there may brake when the ego moves over, and so has that as a second future."""
    local = (body.box.centre - ego.box.centre) / ego.box.heading
    is_level = 0 < local.real < ego.box.half_size.real + body.box.half_size.real + _QUEUE_GAP_M
    return is_level and abs(local.imag) > ego.box.half_size.imag and (body.velocity / ego.box.heading).real > 1


def _direction(body: Body) -> complex:
    return body.velocity / max(body.speed, STANDING_MPS)


def _along_paths(futures: list[tuple[Body, Place, bool, float]], travel_m: Floats) -> tuple[Points, Points]:
    """Each keeps its offset from the middle of the lane, and drifts on for a moment."""
    starts = np.array([(place.along_m, place.aside_m, room_m) for _, place, _, room_m in futures])
    motion = np.array(
        [(body.velocity / place.heading, body.box.heading / place.heading) for body, place, *_ in futures]
    )
    along_m = starts[:, :1] + np.minimum(travel_m, starts[:, 2:])
    steps = (along_m / STEP_M + 0.5).astype(np.intp)
    paths = [place.path for _, place, *_ in futures]
    points = np.array([path.points.take(row, mode="clip") for path, row in zip(paths, steps, strict=True)])
    headings = np.array([path.headings.take(row, mode="clip") for path, row in zip(paths, steps, strict=True)])
    drift, wobble = motion[:, :1].imag, _WOBBLE_MPS + _WOBBLE_SHARE * motion[:, :1].real
    aside_m = starts[:, 1:2] + (drift - np.clip(drift, -wobble, wobble)) * _DRIFTED_M
    # The body lags behind the lane's direction in a turn, and swings back as it settles into a lane.
    askew = 1 + (motion[:, 1:] - 1) * _FADING
    return points + headings * (along_m - steps * STEP_M + 1j * aside_m), headings * askew
