"""The leaderboard's criteria (2.0 and 2.1 share them), applied tick by tick to the evidence.

The recorder feeds them as the car drives, to know when to stop; the scorer feeds them the finished log.
"""

import math
from collections import deque
from itertools import accumulate, pairwise
from typing import Literal

from msgspec import Struct

from routestore import route_timeout
from routestore.evidence import Collision, Evidence, Header, LaneState, Pose, ScenarioEvent, StopLine, StopSign, Tick
from routestore.frames.clock import TICK_S
from routestore.routes import Point

Ending = Literal["completed", "vehicle_blocked", "route_dev", "route_timeout"]

MIN_SPEED = "min_speed_infractions"
OUTSIDE_LANES = "outside_route_lanes"
SCENARIO_TIMEOUT = "scenario_timeouts"
NOT_YIELDED = "yield_emergency_vehicle_infractions"
STANDING_MPS = 0.1
BLOCKED_S = 180.0
LIGHT_REACH_M = 15.0
STOP_REACH_M = 4.0
LANE_STEP_M = 0.5  # between the points of `lane_ahead`
MAX_DEVIATION_M = 30.0
TAIL_MARGIN_M = 1.0
PULL_OUT_M = 15.0  # of the route, for an ego that starts beside it

_SAME_COLLISION_M = 5.0
_SAME_COLLISION_S = 5.0
_OFF_LANE_M = 0.5
_PARKED_M = 2.0  # from the route's first point
_WRONG_WAY_DEG = 120  # between the ego and its lane, on leaving a junction
_OPPOSITE_LANE_DEG = 150  # between two lanes
_REVERSING = -0.17  # the leaderboard's limit, both for the forward speed and for the cosine to the lane


class Infraction(Struct, frozen=True, omit_defaults=True):
    kind: str  # its key under `infractions`
    message: str
    time_s: float  # since the first tick
    position: Point  # of the ego
    share: float | None = None  # outside lanes: of the distance driven; minimum speed: of the traffic's speed
    other_type: str | None = None  # collisions: what was hit
    impulse_ns: float | None = None


def _place(point: Point) -> str:
    return "(x={:.3f}, y={:.3f}, z={:.3f})".format(*point)


def _direction(yaw_deg: float) -> tuple[float, float]:
    return math.cos(math.radians(yaw_deg)), math.sin(math.radians(yaw_deg))


def _turn_deg(one: float, other: float) -> float:
    return abs((one - other + 180) % 360 - 180)


class _Progress:
    """The last point of the route whose plane the ego has crossed. It moves two points a tick at most."""

    def __init__(self, path: list[Pose]) -> None:
        self._planes = [(x, y, *_direction(yaw)) for x, y, _, yaw in path]
        self.along_m = [0.0, *accumulate(math.dist(a[:3], b[:3]) for a, b in pairwise(path))]
        self.length_m = self.along_m[-1]
        self._index = 0

    @property
    def done_m(self) -> float:
        return self.along_m[self._index]

    @property
    def percent(self) -> float:
        return round(100 * self.done_m / self.length_m, 2) if self.length_m else 0.0

    def advance(self, position: Point) -> float:
        """Returns the metres gained."""
        before, first = self.done_m, self._index + 1
        for index, (x, y, cos, sin) in enumerate(self._planes[first : first + 2], first):
            if (position[0] - x) * cos + (position[1] - y) * sin > 0:
                self._index = index
        return self.done_m - before


class _Deviation:
    """The ego deviates when it is 30 m from the route, or has gained 30% of it while 15 m or more away."""

    def __init__(self, path: list[Pose], along_m: list[float]) -> None:
        self._points = [pose[:2] for pose in path]
        self._along_m = along_m
        self._index = 0
        self._off_route_m = 0.0

    def __call__(self, position: Point) -> bool:
        here, nearest, gap = position[:2], self._index, math.inf
        for index, point in enumerate(self._points[nearest : nearest + 6], nearest):
            if (distance := math.dist(here, point)) <= gap:
                nearest, gap = index, distance
        if gap >= MAX_DEVIATION_M / 2:
            self._off_route_m += self._along_m[nearest] - self._along_m[self._index]
        self._index = nearest
        return gap >= MAX_DEVIATION_M or self._off_route_m > 0.3 * self._along_m[-1]


class _Lanes:
    """Metres of the route gained off the road or against the traffic."""

    def __init__(self, start: Pose) -> None:
        self.wrong_m = 0.0
        self._start = start[:2]
        self._pull_out_m = 0.0
        self.first: Tick | None = None
        self._lane: LaneState | None = None
        self._oncoming = False

    def update(self, tick: Tick, gained_m: float) -> None:
        lane, last = tick.lane, self._lane or tick.lane
        if self._lane is None and math.dist(tick.position[:2], self._start) > _PARKED_M:
            self._pull_out_m = PULL_OUT_M
        if self._pull_out_m > 0:  # `ParkingExit` has put the ego there, perhaps on a shoulder
            self._pull_out_m -= gained_m
            self._lane, self._oncoming = lane, _turn_deg(lane.yaw_deg, tick.yaw_deg) >= _WRONG_WAY_DEG
            return
        if lane.junction:
            self._oncoming = False
        elif lane.id != last.id:
            if last.junction:
                self._oncoming = _turn_deg(lane.yaw_deg, tick.yaw_deg) >= _WRONG_WAY_DEG
            elif _turn_deg(lane.yaw_deg, last.yaw_deg) > _OPPOSITE_LANE_DEG:
                self._oncoming = not self._oncoming
        self._lane = lane
        if gained_m and (lane.outside_m > _OFF_LANE_M or (self._oncoming and not tick.oncoming_allowed)):
            self.wrong_m += gained_m
            self.first = self.first or tick


class _RedLights:
    """A light is run when the ego's tail crosses its stop line on red."""

    def __init__(self, header: Header) -> None:
        self._lights = {light.id: light for light in header.lights}
        self._tail_m = (0.8 * header.half_length_m, header.half_length_m + TAIL_MARGIN_M)
        self._last_run: int | None = None

    def _tail_crosses(self, tick: Tick, line: StopLine) -> bool:
        cos, sin = _direction(line.yaw_deg)
        dx, dy = tick.position[0] - line.x, tick.position[1] - line.y
        facing, drift = _direction(tick.yaw_deg - line.yaw_deg)
        if facing <= 0:
            return False
        behind_m = (dx * cos + dy * sin) / facing  # where the ego's axis meets the line
        aside_m = dy * cos - dx * sin - behind_m * drift
        return self._tail_m[0] <= behind_m <= self._tail_m[1] and abs(aside_m) <= 0.6 * line.width_m

    def __call__(self, tick: Tick) -> str | None:
        for light in filter(None, map(self._lights.get, tick.red)):
            if (
                light.id != self._last_run
                and math.dist(light.trigger, tick.position) <= LIGHT_REACH_M
                and any(line.lane == tick.tail_lane and self._tail_crosses(tick, line) for line in light.lines)
            ):
                self._last_run = light.id
                return f"Agent ran a red light {light.id} at {_place(light.position)}"
        return None


class _StopSigns:
    """A sign is run when the ego enters its zone and leaves it without having stood still."""

    def __init__(self, header: Header) -> None:
        self._signs = header.stop_signs
        self._current: StopSign | None = None
        self._stopped = False
        self._last_run: int | None = None

    @staticmethod
    def _governs(sign: StopSign, tick: Tick) -> bool:
        if not tick.lane_ahead or math.dist(sign.trigger, tick.lane_ahead[0]) > STOP_REACH_M:
            return False
        # The leaderboard lays the box along the world's axes, whichever way the sign faces.
        (x, y, _), (half_x, half_y) = sign.trigger, sign.half_size_m
        return any(abs(p[0] - x) < 1.2 * half_x and abs(p[1] - y) < 1.2 * half_y for p in tick.lane_ahead)

    def __call__(self, tick: Tick, speed: float) -> str | None:
        if (sign := self._current) is None:
            if tick.lane_ahead:
                cos, sin = _direction(tick.yaw_deg)
                forward_speed = tick.velocity[0] * cos + tick.velocity[1] * sin
                if min(forward_speed, _direction(tick.yaw_deg - tick.lane.yaw_deg)[0]) >= _REVERSING:
                    self._current = next((each for each in self._signs if self._governs(each, tick)), None)
                    self._stopped = False
            return None
        self._stopped |= speed < STANDING_MPS
        if self._governs(sign, tick):
            return None
        self._current = None
        if self._stopped or sign.id == self._last_run:
            return None
        self._last_run = sign.id
        return f"Agent ran a stop with id={sign.id} at {_place(sign.position)}"


class _MinSpeed:
    """The ego's speed against the traffic's, over each quarter of the route."""

    def __init__(self, from_m: float) -> None:
        self.from_m = from_m
        self._ego = self._traffic = 0.0

    def add(self, speed: float, traffic_speed: float | None) -> None:
        if traffic_speed is not None:
            self._ego += speed
            self._traffic += traffic_speed

    def percent(self) -> float:
        return round(100 * self._ego / self._traffic, 2) if self._traffic else 100.0


def _collision_kind(other_type: str) -> str | None:
    if ("static" in other_type or "traffic" in other_type) and "sidewalk" not in other_type:
        return "collisions_layout"
    if "vehicle" in other_type:
        return "collisions_vehicle"
    return "collisions_pedestrian" if "walker" in other_type else None


class _Collisions:
    """Merges raw events. Each is judged at the tick it happened on, however late it arrives."""

    def __init__(self) -> None:
        self.counted: list[Infraction] = []
        self.masked: Infraction | None = None
        self._ticks: list[Tick] = []
        self._waiting: deque[Collision] = deque()
        self._seen = 0  # ticks already compared with `_spot`
        self._spot: Point | None = None
        self._actor: tuple[int, float] | None = None  # who was last hit, and when

    def add(self, line: Tick | Collision) -> None:
        if isinstance(line, Tick):
            self._ticks.append(line)
        else:
            self._waiting.append(line)
        while self._waiting and self._ticks and self._waiting[0].frame <= self._ticks[-1].frame:
            self._judge(self._waiting.popleft())

    def _judge(self, event: Collision) -> None:
        index = max(0, event.frame - self._ticks[0].frame)
        tick, before = self._ticks[index], self._ticks[max(0, index - 1)]
        since = self._ticks[self._seen : index + 1]
        if (spot := self._spot) and any(math.dist(each.position, spot) > _SAME_COLLISION_M for each in since):
            self._spot = None
        self._seen = index
        # A wall stops the car within the tick, so the speed before the impact counts too.
        if max(math.hypot(*tick.velocity), math.hypot(*before.velocity)) < STANDING_MPS:
            return
        kind = _collision_kind(event.other_type)
        hit = Infraction(
            kind or "",
            f"Agent collided against object with type={event.other_type} and id={event.other_id} "
            f"at {_place(tick.position)}",
            round(tick.time_s - self._ticks[0].time_s, 3),
            tick.position,
            other_type=event.other_type,
            impulse_ns=round(math.hypot(*event.impulse), 3),
        )
        ignored_actor = None
        if self._actor and tick.time_s - self._actor[1] <= _SAME_COLLISION_S:
            ignored_actor = self._actor[0]
        if self._spot or event.other_id == ignored_actor:
            if kind and not self.counted:
                self.masked = self.masked or hit
            return
        self._spot = tick.position
        # The world's own geometry has id 0. Hitting it prolongs the time for which the last actor is ignored.
        if actor := event.other_id or ignored_actor:
            self._actor = (actor, tick.time_s)
        if kind:
            self.counted.append(hit)


class Criteria:
    """All criteria for one drive. Once it is over, only collisions still count."""

    def __init__(self, header: Header) -> None:
        self.ending: Ending | None = None
        self.over = False
        self.odometer_m = 0.0
        self._goal = header.path[-1][:3]
        self._progress = _Progress(header.path)
        self._deviated = _Deviation(header.path, self._progress.along_m)
        self._lanes = _Lanes(header.path[0])
        self._ran_light = _RedLights(header)
        self._ran_stop = _StopSigns(header)
        self._min_speed = _MinSpeed(0.0)
        self._collisions = _Collisions()
        self._faults: list[Infraction] = []
        self._slow: list[Infraction] = []
        self._last: Tick | None = None
        self._start_s = self._moved_s = 0.0
        self._allowed_s = route_timeout.BASE_S

    @classmethod
    def replay(cls, evidence: Evidence) -> "Criteria":
        criteria = cls(evidence.header)
        events = deque(evidence.scenario_events)
        for tick in evidence.ticks:
            criteria.tick(tick)
            while events and events[0].frame <= tick.frame:
                criteria.scenario_event(events.popleft())
        for collision in evidence.collisions:
            criteria.collision(collision)
        return criteria

    @property
    def length_m(self) -> float:
        return self._progress.length_m

    @property
    def completion(self) -> float:
        """Percent of the route."""
        return 100.0 if self.ending == "completed" else min(self._progress.percent, 99.99)

    @property
    def masked_collision(self) -> Infraction | None:
        """A hit that the leaderboard overlooks because the car had just touched a kerb."""
        return self._collisions.masked

    @property
    def has_fault(self) -> bool:
        return bool(self._faults or self._collisions.counted or self._collisions.masked or self._lanes.first)

    def collision(self, event: Collision) -> None:
        self._collisions.add(event)

    def scenario_event(self, event: ScenarioEvent) -> None:
        """Call it after the tick that the event belongs to."""
        if event.what == "timed_out" and self._last and self._last.frame == event.frame:
            self._faults.append(self._infraction(SCENARIO_TIMEOUT, "Agent timed out a scenario", self._last))

    def tick(self, tick: Tick) -> None:
        self._collisions.add(tick)
        if self.over:
            return
        if self._last is None:
            self._start_s = self._moved_s = tick.time_s
        else:
            self.odometer_m += math.dist(tick.position, self._last.position)
            if tick.emergency_vehicle is None:
                self._faults += self._not_yielded(self._last)
        self._last = tick
        speed = math.hypot(*tick.velocity)
        gained_m = self._progress.advance(tick.position)
        self._lanes.update(tick, gained_m)
        if tick.red and (message := self._ran_light(tick)):
            self._faults.append(self._infraction("red_light", message, tick))
        if message := self._ran_stop(tick, speed):
            self._faults.append(self._infraction("stop_infraction", message, tick))
        if self._progress.done_m - self._min_speed.from_m > self.length_m / 4:
            self._slow += self._too_slow(tick)
            self._min_speed = _MinSpeed(self._progress.done_m)
        self._min_speed.add(speed, tick.traffic_speed)
        if speed >= STANDING_MPS or tick.timeout_running:
            self._moved_s = tick.time_s
        self._allowed_s += route_timeout.added_s(gained_m, tick.limit_kmh)
        self._check_end(tick)

    def _check_end(self, tick: Tick) -> None:
        if self.ending == "completed":  # the leaderboard judges one more tick after the finish
            self.over = True
            return
        if self._progress.percent > 99 and math.dist(tick.position, self._goal) < 10:
            self.ending = "completed"
            return
        if self._deviated(tick.position):
            self.ending, message = "route_dev", f"Agent deviated from the route at {_place(tick.position)}"
        elif tick.time_s - self._moved_s > BLOCKED_S - TICK_S / 2:
            self.ending, message = "vehicle_blocked", f"Agent got blocked at {_place(tick.position)}"
        elif tick.time_s - self._start_s > self._allowed_s:
            self.ending, message = "route_timeout", "Route timeout."
        else:
            return
        self.over = True
        self._faults.append(self._infraction(self.ending, message, tick))

    def _infraction(self, kind: str, message: str, tick: Tick, share: float | None = None) -> Infraction:
        return Infraction(kind, message, round(tick.time_s - self._start_s, 3), tick.position, share)

    def _not_yielded(self, last: Tick) -> list[Infraction]:
        """`last` is the last tick of an emergency vehicle's scenario. By then the vehicle must have got past."""
        if last.emergency_vehicle is None:
            return []
        x, y, _, yaw_deg = last.emergency_vehicle
        cos, sin = _direction(yaw_deg)
        if (last.position[0] - x) * cos + (last.position[1] - y) * sin <= 0:
            return []
        return [self._infraction(NOT_YIELDED, "Agent failed to yield to an emergency vehicle", last)]

    def _too_slow(self, tick: Tick) -> list[Infraction]:
        if (percent := self._min_speed.percent()) >= 100:
            return []
        message = f"Average speed is {percent}% of the surrounding traffic's one"
        return [self._infraction(MIN_SPEED, message, tick, percent / 100)]

    def infractions(self) -> list[Infraction]:
        """Everything so far, in the order it happened. The messages are in the form that result parsers expect."""
        found = [*self._collisions.counted, *self._faults, *self._slow]
        if self._last:
            found += self._not_yielded(self._last)
        if self._last and self._progress.percent > 95:
            found += self._too_slow(self._last)
        if first := self._lanes.first:
            share = min(1.0, self._lanes.wrong_m / self._progress.done_m)
            message = (
                f"Agent went outside its route lanes for about {round(self._lanes.wrong_m, 3)} meters "
                f"({round(100 * share, 2)}% of the completed route)"
            )
            found.append(self._infraction(OUTSIDE_LANES, message, first, share))
        return sorted(found, key=lambda infraction: infraction.time_s)
