"""Where the other road users will be: along every lane that each could be following, or else straight on."""

import carla
import numpy as np

from collector.geometry import Boxes, Floats, Points
from collector.navigation.roads import WAY_STEP_M, Lane, Roads
from collector.navigation.signals import RouteSignals
from collector.world.scene import Body, Scene
from routestore.frames.clock import TICK_S

TIMES_S: Floats = np.arange(0.0, 4.01, 0.25)
STANDING_MPS = 0.15
_SPEEDING_UP_S = 1.5  # for how long an acceleration is expected to last
_GAINED_M = np.minimum(TIMES_S, _SPEEDING_UP_S) * (TIMES_S - np.minimum(TIMES_S, _SPEEDING_UP_S) / 2)  # at 1 m/s2
_DRIFT_S = 1.2  # for how long a sideways drift is
_FADING = np.exp(-TIMES_S / _DRIFT_S)
_DRIFTED_M = _DRIFT_S * (1 - _FADING)  # at 1 m/s
_STILL = np.ones(len(TIMES_S), np.complex128)
_ON_LANE_M, _ON_JUNCTION_LANE_M, _ALIGNED_COS = 2.2, 1.5, 0.85
_STOPS_FOR_RED_MPS2 = 3.5  # a vehicle that needs more than this is taken to run the light


class Forecast:
    """Row i of `centres` and `headings` is one future of `bodies[i]`, at TIMES_S. A body can have several."""

    def __init__(self, futures: list[tuple[Body, Points, Points]]) -> None:
        self.bodies = [body for body, _, _ in futures]
        self.centres: Points = np.array([centres for _, centres, _ in futures])
        self.headings: Points = np.array([headings for _, _, headings in futures])

    def boxes(self, margins: list[complex]) -> Boxes:
        sizes = np.array([body.box.half_size + margin for body, margin in zip(self.bodies, margins, strict=True)])
        return Boxes(self.centres.ravel(), self.headings.ravel(), sizes.repeat(len(TIMES_S)))


class Forecaster:
    def __init__(self, roads: Roads, signals: RouteSignals) -> None:
        self._roads, self._signals = roads, signals
        self._speeds: dict[int, float] = {}
        self._tick = -1
        self._junctions: dict[int, tuple[Points, Points, list[tuple[Lane, int]]]] = {}

    def of(self, scene: Scene, line: Points) -> Forecast:
        """For those who can reach `line`."""
        before, elapsed_s = self._speeds, (scene.tick - self._tick) * TICK_S
        self._speeds, self._tick = {body.id: body.speed for body in scene.others}, scene.tick
        futures: list[tuple[Body, Points, Points]] = []
        places = np.array([body.box.centre for body in scene.others], np.complex128)
        for body, away_m in zip(scene.others, np.abs(places[:, None] - line[::2]).min(axis=1).tolist(), strict=True):
            gain = min(max((body.speed - before.get(body.id, body.speed)) / elapsed_s, 0.0), 2.5)
            gain *= body.kind == "vehicle"
            clear_m = away_m - abs(body.box.half_size) - 4.0
            if body.speed < STANDING_MPS:
                if clear_m < 0:
                    futures.append((body, body.box.centre * _STILL, body.box.heading * _STILL))
            elif clear_m < body.speed * TIMES_S.item(-1) + gain * _GAINED_M.item(-1):
                futures += ((body, *future) for future in self._futures(body, body.speed * TIMES_S + gain * _GAINED_M))
        return Forecast(futures)

    def _futures(self, body: Body, travel_m: Floats) -> list[tuple[Points, Points]]:
        futures = []
        for lane, start in self._lanes_under(body) if body.kind == "vehicle" else ():
            way = lane.ways[0]
            local = (body.box.centre - way.points.item(start)) / way.headings.item(start)
            drift = (body.velocity / way.headings.item(start)).imag
            aside = 1j * (local.imag + drift * _DRIFTED_M)
            # The body lags behind the lane's direction in a turn, and swings back as it settles into a lane.
            askew = 1 + (body.box.heading / way.headings.item(start) - 1) * _FADING
            ahead_m = np.minimum(travel_m, self._room_to_red(body, lane))
            steps = (ahead_m / WAY_STEP_M + (start + local.real / WAY_STEP_M + 0.5)).astype(np.intp)
            for way in lane.ways if steps.item(-1) * WAY_STEP_M > lane.length_m else lane.ways[:1]:
                headings = way.headings.take(steps, mode="clip")
                futures.append((way.points.take(steps, mode="clip") + headings * aside, headings * askew))
        return futures or [(body.box.centre + body.velocity / body.speed * travel_m, body.box.heading * _STILL)]

    def _lanes_under(self, body: Body) -> list[tuple[Lane, int]]:
        """The lanes that it is driving along, each with its place on their ways."""
        centre, direction = body.box.centre, body.velocity / body.speed
        lane = self._roads.lane_of(self._roads.map.get_waypoint(carla.Location(centre.real, centre.imag, body.z)))
        if lane is None:
            return []
        if not lane.is_junction:
            way = lane.ways[0]
            start = int(np.abs(way.points[: int(lane.length_m / WAY_STEP_M) + 2] - centre).argmin())
            follows = (direction / way.headings.item(start)).real > _ALIGNED_COS
            return [(lane, start)] if follows and abs(way.points.item(start) - centre) < _ON_LANE_M else []
        points, headings, places = self._junction(lane)
        away_m = np.abs(points - centre)
        fitting = np.flatnonzero((away_m < _ON_JUNCTION_LANE_M) & ((headings / direction).real > _ALIGNED_COS))
        # From the farthest to the nearest, so that each lane keeps its nearest place.
        return list(dict(places[at] for at in sorted(fitting.tolist(), key=away_m.item, reverse=True)).items())

    def _junction(self, lane: Lane) -> tuple[Points, Points, list[tuple[Lane, int]]]:
        key = lane.entry.junction_id
        if key not in self._junctions:
            lanes = self._roads.junction_of(lane)
            places = [(each, at) for each in lanes for at in range(0, int(each.length_m / WAY_STEP_M) + 1, 2)]
            points = np.array([each.ways[0].points[at] for each, at in places])
            self._junctions[key] = points, np.array([each.ways[0].headings[at] for each, at in places]), places
        return self._junctions[key]

    def _room_to_red(self, body: Body, lane: Lane) -> float:
        """How far it will go before a red light stops it."""
        road, _, lane_id = lane.key
        if (light := self._signals.by_lane.get((road, lane_id))) and light.actor.state == carla.TrafficLightState.Red:
            room_m = ((light.line - body.box.centre) / body.box.heading).real - body.box.half_size.real
            if body.speed**2 < 2 * _STOPS_FOR_RED_MPS2 * room_m:
                return room_m
        return np.inf
