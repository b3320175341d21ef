"""Chooses how to drive along a line: go, hurry, ease off or wait. It rolls out each, and takes the cheapest."""

from typing import NamedTuple

import numpy as np

from collector.expert import occupancy, risk
from collector.expert.candidates import PASSING_MPS, Candidate, Crossing, propose
from collector.expert.forecast import TIMES_S, Forecast
from collector.expert.interface import Cause
from collector.expert.limits import (
    BRISK,
    CALM,
    FIRM_BRAKING_MPS2,
    Limit,
    Style,
    braking_for,
    cause_of,
)
from collector.expert.line import Line
from collector.expert.occupancy import Occupancy
from collector.expert.rollout import STYLES, Rollouts, roll_out
from collector.geometry import Floats, Mask
from collector.world.scene import Body, Scene
from routestore.frames.clock import TICK_S

_BEHIND_LEADER_M = 2.5
_BEFORE_OBSTACLE_M = 9.5  # which leaves room to steer round it
_BEFORE_CROSS_TRAFFIC_M, _CROSS_TRAFFIC_COS = 5.0, 0.3  # any nearer, and the Traffic Manager has it wait for the ego
# Costs are seconds of delay. To stand for the whole of the forecasts costs _STANDING_COST.
_STANDING_COST, _BRISK_COST, _SPEEDING_COST, _EASING_COST, _CHANGE_OF_MIND_COST = 8.0, 1.2, 0.6, 0.6, 0.8
_ABORT_COST = 3.0  # for giving up a gap that the ego has set off for
_EXPOSED_COST = 8.0  # for waiting in someone's path, where a vehicle that is not in sight yet could hit the ego
_BRAKING_COST = 0.4  # times the square of the braking beyond what is comfortable
_SPARE_SPEED_MPS, _LOST_SPEED_COST = 5.0, 1.5  # for each m/s more that the ego falls below a stream's speed
_STRANDED_COST = 50.0  # for a plan that ends in the oncoming lane
_NEGLIGIBLE_COST = 0.3
_EMERGENCY_COST = 100.0  # when even the best plan risks this, the ego brakes as hard as it can
_HOLD_SLACK_M = 1.2
# The longer the ego waits, the smaller the gaps that it takes. Waiting also costs more than it seems to, because
# the gap after the last vehicle in sight keeps being filled by new ones.
_WAITED_S, _CAUTION, _WAITING_COST = (1.0, 8.0, 25.0), (1.0, 0.5, 0.25), (0.0, 5.0, 7.0)
_STREAM_NEAR_M, _STREAM_TICKS = 25.0, 100
_CUT_IN_S = 1.5
_THROUGH_M = 30.0  # from where it waited; by then it has taken the gap


class PlanningInputs(NamedTuple):
    """What is the same for every line on one tick."""

    scene: Scene
    forecast: Forecast
    cruising: float
    stop: float  # the station at which a rule stops the ego
    careful_speeds: Floats  # by metre ahead: what poor sight allows
    passable: set[int]  # the actors that the ego may have to steer round
    is_urgent: bool  # it is making way for an emergency vehicle
    power: float  # see Pedals


class SpeedPlan(NamedTuple):
    style: Style
    top_speed: float
    leaders: list[Limit]
    hold: Limit | None = None  # where it gives way
    eases_for: Cause | None = None  # for whom `top_speed` is lowered
    risk: float = 0.0
    stream: frozenset[int] = frozenset()  # the fast vehicles that cross or join the line just ahead, and make no room


class _Traffic(NamedTuple):
    """Who meets one line, up to the station `stop`. The arrays have an entry for each row of `taken`."""

    stop: int
    taken: Occupancy
    gaps_m: Floats
    leaders: list[Limit]
    threats: Mask  # those whom it is not enough to follow, or to stay ahead of
    stream: frozenset[int]  # see SpeedPlan


class _Choice(NamedTuple):
    candidate: Candidate
    risk: float
    culprit: Body | None  # who makes the usual plan most risky


class SpeedPlanner:
    def __init__(self, last_station: int) -> None:
        self._last_station = last_station
        self._plan = SpeedPlan(CALM, 0.0, [])
        self._waited_s = self._waited_at = 0.0
        self._tick = 0
        self._stream: dict[int, int] = {}  # by actor id, the tick on which it was last in a plan's stream

    def adopt(self, scene: Scene, plan: SpeedPlan, *, is_blocked: bool) -> None:
        """Notes what the ego is going to do. It `is_blocked` while it trails something that it wants to pass."""
        if is_blocked or (plan.hold and scene.ego.speed < 2):
            self._waited_s += (scene.tick - self._tick) * TICK_S
            self._waited_at = scene.station
        elif scene.station > self._waited_at + _THROUGH_M:
            self._waited_s = 0.0
        self._stream |= dict.fromkeys(plan.stream, scene.tick)
        self._stream = {key: tick for key, tick in self._stream.items() if tick > scene.tick - _STREAM_TICKS}
        self._plan, self._tick = plan, scene.tick

    def plan(self, inputs: PlanningInputs, line: Line, crossing: Crossing | None) -> SpeedPlan:
        scene, usual = inputs.scene, _usual(inputs, crossing)
        if not inputs.forecast.bodies:
            return SpeedPlan(usual.style, usual.top_speed, [])
        traffic = self._traffic(inputs, line, crossing)
        if len(traffic.stream.union(self._stream)) > 1 and usual.style is CALM:
            usual = Candidate(BRISK, inputs.cruising)  # the stream's next vehicle may not be in sight yet
        leader_risk = _leader_risk(scene, traffic.leaders)
        if not traffic.threats.any() and not (_must_get_through(scene, crossing) and traffic.leaders):
            return SpeedPlan(usual.style, usual.top_speed, traffic.leaders, risk=leader_risk)

        choice = self._choose(inputs, line, crossing, traffic, usual)
        chosen, leaders = choice.candidate, traffic.leaders
        if chosen.style is CALM and not crossing:
            leaders = leaders + _cutting_in(scene, traffic.taken, traffic.gaps_m)
        plan = SpeedPlan(chosen.style, chosen.top_speed, leaders, risk=choice.risk + leader_risk, stream=traffic.stream)
        if not chosen.wait_s:
            return plan
        cause = cause_of(choice.culprit, scene.ego) if choice.culprit else traffic.leaders[0].cause
        return _giving_way(plan, chosen, cause, inputs)

    def _traffic(self, inputs: PlanningInputs, line: Line, crossing: Crossing | None) -> _Traffic:
        scene = inputs.scene
        reach_m = (max(scene.ego.speed, inputs.cruising, PASSING_MPS) + 5) * TIMES_S.item(-1)
        stop = max(min(int(scene.station + reach_m), self._last_station), int(scene.station) + 1)
        is_their_lane = _must_get_through(scene, crossing)  # once it is out, any room is better than a stand-off
        taken = occupancy.of(inputs.forecast, scene, line, stop, is_their_lane=is_their_lane)
        gaps_m = np.array([_gap_m(body, inputs) for body in taken.bodies])
        threats = (~taken.leads & ~taken.follows) | (taken.follows & ~taken.attentive)
        rows = np.flatnonzero(threats & ~taken.attentive & (taken.near_m.min(axis=1) < _STREAM_NEAR_M)).tolist()
        fast = (taken.bodies[row].id for row in rows if taken.bodies[row].speed > scene.ego.speed + _SPARE_SPEED_MPS)
        return _Traffic(stop, taken, gaps_m, _leaders(scene, taken, gaps_m), threats, frozenset(fast))

    def _choose(
        self, inputs: PlanningInputs, line: Line, crossing: Crossing | None, traffic: _Traffic, usual: Candidate
    ) -> _Choice:
        """Rolls out the candidates, and takes the cheapest."""
        scene, taken, threats = inputs.scene, traffic.taken, traffic.threats
        station, speed = scene.station, scene.ego.speed
        bend_speeds = line.speeds(BRISK)[int(station) : traffic.stop]
        candidates = propose(station, speed, usual, taken, threats, crossing, bend_speeds)
        hardest = max([FIRM_BRAKING_MPS2, *(-limit.allows(station, speed)[1] for limit in traffic.leaders)])
        allowed = _allowed_speeds(inputs, line, taken, traffic.gaps_m, traffic.stop)
        rollouts = roll_out(candidates, speed, allowed, inputs.stop - station, hardest, inputs.power)
        by_future = risk.costs(rollouts, taken, threats, float(np.interp(self._waited_s, _WAITED_S, _CAUTION)))
        # The ego never races a pedestrian to the crossing point.
        walkers = np.array([body.kind == "walker" for body in taken.bodies], np.bool_)[threats]
        hurries = np.array([each.style is BRISK and each.hold_m == np.inf for each in candidates])
        by_future = np.maximum(by_future, by_future[0] * walkers * hurries[:, None])
        risks = by_future.sum(axis=1)
        if crossing and _must_get_through(scene, crossing):
            reached = station + rollouts.travel_m[:, -1]
            stranded = (reached > crossing.start + 2) & (reached < crossing.end) & (rollouts.speeds[:, -1] < 3)
            risks = risks + _STRANDED_COST * stranded
        effort = self._effort(inputs, candidates, rollouts, taken.stream_speed(threats & ~taken.attentive))
        best = 0 if risks[0] < _NEGLIGIBLE_COST else int((risks + effort).argmin())
        culprits = np.flatnonzero(threats)[np.argsort(-by_future[0] * ~taken.follows[threats])].tolist()
        return _Choice(candidates[best], risks.item(best), taken.bodies[culprits[0]] if culprits else None)

    def _effort(self, inputs: PlanningInputs, candidates: list[Candidate], rollouts: Rollouts, stream: float) -> Floats:
        """The cost of the delay and of the discomfort. Hurrying earns nothing, so it serves only to avoid a risk."""
        progress_m = rollouts.travel_m[:, -1] + rollouts.speeds[:, -1]
        delay = _STANDING_COST * np.maximum(progress_m[0] - progress_m, 0.0) / max(progress_m.item(0), 20.0)
        braking = _BRAKING_COST * (rollouts.braking_mps2 - rollouts.braking_mps2[0]) ** 2
        was_waiting = self._plan.hold is not None
        waiting_cost = float(np.interp(self._waited_s, _WAITED_S, _WAITING_COST))
        waiting_cost += _ABORT_COST * (self._plan.style is BRISK and self._plan.hold is None)
        fixed = [
            _BRISK_COST * (each.style is BRISK)
            + _SPEEDING_COST * (each.top_speed > inputs.cruising)
            + _EASING_COST * (each.wait_speed < np.inf)
            + waiting_cost * (each.hold_m < np.inf)
            + _EXPOSED_COST * each.is_exposed
            + _CHANGE_OF_MIND_COST * ((each.hold_m < np.inf) != was_waiting)
            for each in candidates
        ]
        # A stream goes on behind the last vehicle in sight, and speed that is lost is hard to regain in it.
        needed = min(inputs.scene.ego.speed, stream) - _SPARE_SPEED_MPS
        lost = np.maximum(needed - rollouts.speeds.min(axis=1), 0.0) * [each.wait_s > 0 for each in candidates]
        return np.asarray(delay + braking + fixed + _LOST_SPEED_COST * lost)


def _usual(inputs: PlanningInputs, crossing: Crossing | None) -> Candidate:
    """The plan for an empty road. Someone can come up at any moment, so the ego does not linger between lanes."""
    is_between = crossing is not None and crossing.start - 1 < inputs.scene.station < crossing.end
    if crossing and is_between and (crossing.oncoming or inputs.is_urgent):
        return Candidate(BRISK, max(inputs.cruising, PASSING_MPS * crossing.oncoming))
    return Candidate(CALM, inputs.cruising)


def _must_get_through(scene: Scene, crossing: Crossing | None) -> bool:
    return crossing is not None and crossing.oncoming and crossing.is_ahead_of(scene.station)


def _giving_way(plan: SpeedPlan, chosen: Candidate, cause: Cause, inputs: PlanningInputs) -> SpeedPlan:
    """The plan for a candidate that waits at a place, or eases off for a while."""
    scene = inputs.scene
    if chosen.hold_m == np.inf:
        eases = chosen.wait_speed < max(inputs.cruising, scene.ego.speed)
        return plan._replace(top_speed=chosen.wait_speed, eases_for=cause if eases else None)
    hold = Limit(scene.station + chosen.hold_m, 0.0, 0.3 if chosen.is_exposed else _HOLD_SLACK_M, cause)
    if plan.risk > _EMERGENCY_COST and chosen.is_exposed:
        hold = hold._replace(station=scene.station)
    return plan._replace(style=CALM, top_speed=inputs.cruising, hold=hold)


def _gap_m(body: Body, inputs: PlanningInputs) -> float:
    """How far behind it the ego stands."""
    if body.id in inputs.passable:
        return _BEFORE_OBSTACLE_M
    is_across = body.kind == "vehicle" and (body.box.heading / inputs.scene.ego.box.heading).real < _CROSS_TRAFFIC_COS
    return _BEFORE_CROSS_TRAFFIC_M if is_across and body.speed < 1 else _BEHIND_LEADER_M


def _leader_risk(scene: Scene, leaders: list[Limit]) -> float:
    """The cost of the braking that it takes to fall in behind them."""
    closing = [(max(scene.ego.speed - limit.speed, 0.0), limit.station - scene.station) for limit in leaders]
    needed = max((braking_for(speed, room_m + 1) for speed, room_m in closing), default=0.0)
    return max(needed - CALM.braking_mps2, 0.0) ** 2


def _leaders(scene: Scene, taken: Occupancy, gaps_m: Floats) -> list[Limit]:
    limits = {}
    for row in np.flatnonzero(taken.leads).tolist():
        body, gap_m = taken.bodies[row], gaps_m.item(row)
        station = scene.station + taken.near_m.item(row, 0) - gap_m
        limits[body.id] = Limit(station, max(taken.speeds.item(row, 0), 0.0), gap_m - 0.3, cause_of(body, scene.ego))
    return sorted(limits.values(), key=lambda limit: limit.station)


def _cutting_in(scene: Scene, taken: Occupancy, gaps_m: Floats) -> list[Limit]:
    """Those ahead who are about to be on the line and going the ego's way, as if they led it already."""
    limits, ego = [], scene.ego.box
    soon = (taken.near_m < np.inf) & (TIMES_S <= _CUT_IN_S)
    for row in np.flatnonzero(soon.any(axis=1) & taken.likely & ~taken.leads & ~taken.follows).tolist():
        body, time = taken.bodies[row], int(soon[row].argmax())
        ahead_m = ((body.box.centre - ego.centre) / ego.heading).real - body.box.half_size.real - ego.half_size.real
        if body.kind == "vehicle" and taken.same_way[row, time] and ahead_m > gaps_m[row]:
            speed = max(taken.speeds.item(row, time), 0.0)
            near_m = max(taken.near_m.item(row, time) - speed * TIMES_S.item(time), ahead_m)
            gap_m = gaps_m.item(row)
            limits.append(Limit(scene.station + near_m - gap_m, speed, gap_m, cause_of(body, scene.ego)))
    return limits


def _allowed_speeds(inputs: PlanningInputs, line: Line, taken: Occupancy, gaps_m: Floats, stop: int) -> Floats:
    """By time, style and metre ahead: what the bends allow, and whoever is then ahead and going the same way."""
    here = int(inputs.scene.station)
    bends = np.array([line.speeds(style)[here:stop] for style in STYLES])
    careful = inputs.careful_speeds[: stop - here]
    np.minimum(bends[0, : len(careful)], careful, out=bends[0, : len(careful)])
    squares = np.tile(bends**2, (len(TIMES_S), 1, 1))
    rows = taken.likely & ~taken.follows
    metres = np.arange(stop - here) + 0.5
    headways_s, braking = np.array([(style.headway_s, style.braking_mps2) for style in STYLES]).T[:, :, None]
    for near_m, speeds, same_way, gap_m in zip(
        taken.near_m[rows], taken.speeds[rows], taken.same_way[rows], gaps_m[rows].tolist(), strict=True
    ):
        times = np.flatnonzero(same_way & (near_m < np.inf))
        room_m, speed = near_m[times, None, None] - metres, speeds[times, None, None]
        behind = speed**2 + 2 * braking * (room_m - gap_m - headways_s * speed)
        squares[times] = np.minimum(squares[times], np.where(room_m > -1, behind, np.inf))
    return np.asarray(np.sqrt(np.maximum(squares, 0.0)))
