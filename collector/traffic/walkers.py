"""People on the pavements. They follow the map's sidewalk lanes, since many maps have no navigation mesh."""

import cmath
import random
from dataclasses import dataclass

import carla
import numpy as np

from collector.geometry import Boxes, facing, flat, touching
from collector.navigation.roads import LEFT, RIGHT, has_place
from collector.traffic.corridor import Corridor, across
from collector.world.camera_view import PERSON, CameraView
from collector.world.scene import Scene
from collector.world.town import Town

_STREET_PER_WALKER_M = 15.0
_STANDING_SHARE, _CROSSING_SHARE = 0.15, 0.15
_PACE_MPS = (0.9, 1.6)
_MIN_WIDTH_M, _FROM_EDGE_M = 1.2, 0.6
_STEP_M, _REACHED_M = 3.0, 1.5
_BEHIND_M, _GONE_M, _SPREAD_M = 20.0, 50.0, 40.0
_APART_M = 3.0
_HALF_SIZE = 0.3 + 0.3j
_NOTICE_M, _PASSING_M, _SWERVE_RAD = 3.0, 0.7, 0.4
_DROPS_M = (0.3, 0.6)  # a pavement is higher than the road, which OpenDRIVE does not say
_TRIES = 4
_BLOCKED_S, _BLOCKED_MPS = 3.0, 0.2
_MAX_CROSSING_M, _CROSSING_MPS, _CROSSING_NEAR_EGO_M = 22.0, 1.7, 45.0
_CROSSING_GAP_S, _CROSSING_ROOM_M = 6.0, 4.5


@dataclass(eq=False)
class _Walker:
    actor: carla.Actor
    id: int
    position: complex
    goal: carla.Waypoint  # on a sidewalk
    is_forwards: bool  # in the direction of the sidewalk's lane
    aside: float  # from -1 at the sidewalk's left edge to 1 at its right edge
    pace: float  # 0 for someone who stands
    wants_to_cross: bool
    is_crossing: bool = False
    blocked_s: float = 0.0
    told: complex = 0j  # velocity

    def turn_round(self) -> None:
        self.is_forwards, self.aside = not self.is_forwards, -self.aside


def _sidewalk(waypoint: carla.Waypoint, side: int) -> carla.Waypoint | None:
    return next((each for each in across(waypoint, side) if _is_walkable(each)), None)


def _is_walkable(waypoint: carla.Waypoint) -> bool:
    is_sidewalk = waypoint.lane_type == carla.LaneType.Sidewalk
    return bool(is_sidewalk and waypoint.lane_width >= _MIN_WIDTH_M and has_place(waypoint))


def _place_on(sidewalk: carla.Waypoint, aside: float) -> complex:
    pose = sidewalk.transform
    return complex(flat(pose.location) + 1j * facing(pose.rotation) * aside * (sidewalk.lane_width / 2 - _FROM_EDGE_M))


class Walkers:
    def __init__(self, town: Town, corridor: Corridor, view: CameraView, count: int | None, rng: random.Random) -> None:
        """With no `count`, there are as many as suit the length of street that the cameras reach."""
        self._town, self._corridor, self._view, self._rng = town, corridor, view, rng
        self._sight_m = view.sight_m(PERSON)
        self._reach_m = min(self._sight_m, corridor.course.end) + _SPREAD_M
        usual = round((_BEHIND_M + self._reach_m) / _STREET_PER_WALKER_M)
        self._count = 0 if not town.walkers else usual if count is None else count
        self._walkers: list[_Walker] = []

    @property
    def ids(self) -> list[int]:
        return [walker.id for walker in self._walkers]

    @property
    def on_pavement(self) -> dict[int, carla.Actor]:
        return {walker.id: walker.actor for walker in self._walkers if not walker.is_crossing}

    def fill(self) -> None:
        """Before the first frame."""
        for _ in range(_TRIES * self._count):
            if len(self._walkers) < self._count:
                self._spawn(self._rng.uniform(-_BEHIND_M, self._reach_m))

    def update(self, scene: Scene, elapsed_s: float, *, may_cross: bool) -> list[carla.command.ApplyWalkerControl]:
        """A walker keeps its last control, so there is a command only for those who change course."""
        states = {walker: state for walker in self._walkers if (state := scene.snapshot.find(walker.id)) is not None}
        self._walkers, commands = list(states), []
        for walker, state in states.items():
            walker.position = flat(state.get_transform().location)
            if not walker.pace:
                continue
            if may_cross and walker.wants_to_cross:
                self._try_crossing(walker, scene)
            velocity = self._velocity(walker, abs(flat(state.get_velocity())), scene, elapsed_s)
            if abs(velocity - walker.told) > 0.05:
                direction, walker.told = velocity / abs(velocity) if velocity else 1 + 0j, velocity
                control = carla.WalkerControl(carla.Vector3D(direction.real, direction.imag, 0.0), abs(velocity))
                commands.append(carla.command.ApplyWalkerControl(walker.id, control))
        self._top_up(scene)
        return commands

    def _top_up(self, scene: Scene) -> None:
        """Those who were left behind make room for others ahead, as long as the route goes that far."""
        station = scene.station + self._sight_m + self._rng.uniform(0, _SPREAD_M)
        positions = np.array([walker.position for walker in self._walkers], np.complex128)
        is_gone = self._corridor.stations_of(positions, scene.station, 2 * self._sight_m) < scene.station
        is_gone &= (np.abs(positions - scene.ego.box.centre) > _GONE_M) & self._view.out_of_view(positions, PERSON)
        if gone := [self._walkers[number] for number in np.flatnonzero(is_gone).tolist()]:
            self._town.remove([walker.id for walker in gone])
            self._walkers = [walker for walker in self._walkers if walker not in gone]
        if len(self._walkers) < self._count and station < self._corridor.course.end + _SPREAD_M:
            self._spawn(station, scene.ego.box.centre)

    def _spawn(self, station: float, ego: complex | None = None) -> None:
        rng, spot = self._rng, self._corridor.spot(station)
        sidewalk = _sidewalk(spot.waypoint, rng.choice((LEFT, RIGHT))) if spot else None
        if sidewalk is None or self._is_on_road(sidewalk):
            return
        is_forwards = rng.random() < 0.5
        aside = rng.uniform(0.4, 1.0) * (1 if is_forwards else -1)  # each keeps to their right, so that two can pass
        position = _place_on(sidewalk, aside)
        if any(abs(walker.position - position) < _APART_M for walker in self._walkers):
            return
        if ego is not None and (
            abs(position - ego) < _GONE_M or not self._view.out_of_view(np.array([position]), PERSON)
        ):
            return
        blueprint = rng.choice(self._town.walkers)
        blueprint.set_attribute("role_name", "background")
        if blueprint.has_attribute("is_invincible"):  # hitting an invincible walker raises no collision
            blueprint.set_attribute("is_invincible", "false")
        pose, stands = sidewalk.transform, rng.random() < _STANDING_SHARE
        heading = facing(pose.rotation) * (1j ** rng.uniform(0, 4) if stands else 1 if is_forwards else -1)
        if (actor := self._town.spawn(blueprint, position, pose.location.z, heading, _DROPS_M)) is not None:
            pace = 0.0 if stands else rng.uniform(*_PACE_MPS)
            crosses = rng.random() < _CROSSING_SHARE
            self._walkers.append(_Walker(actor, actor.id, position, sidewalk, is_forwards, aside, pace, crosses))

    def _is_on_road(self, sidewalk: carla.Waypoint) -> bool:
        """The sidewalks of a junction's roads can lie across its other roads."""
        location = sidewalk.transform.location
        lane = self._town.map.get_waypoint(location)
        return bool(lane.transform.location.distance(location) < lane.lane_width / 2 + _FROM_EDGE_M)

    def _velocity(self, walker: _Walker, speed: float, scene: Scene, elapsed_s: float) -> complex:
        """At the end of a sidewalk, or at something that is in the way, they turn round."""
        is_blocked = speed < _BLOCKED_MPS and not walker.is_crossing
        walker.blocked_s = walker.blocked_s + elapsed_s if is_blocked else 0.0
        if walker.blocked_s > _BLOCKED_S:
            walker.blocked_s = 0.0
            walker.turn_round()
            self._step_on(walker)
        elif abs(_place_on(walker.goal, walker.aside) - walker.position) < _REACHED_M:
            walker.is_crossing = False
            self._step_on(walker)
        to_goal = _place_on(walker.goal, walker.aside) - walker.position
        if abs(to_goal) < _REACHED_M / 2:
            return 0j
        direction = to_goal / abs(to_goal)
        if _meets_vehicle(walker, direction, scene):
            return 0j
        direction = self._round_others(walker, direction)
        return direction * (_CROSSING_MPS if walker.is_crossing else walker.pace)

    def _round_others(self, walker: _Walker, direction: complex) -> complex:
        """They pass someone on the side that they are on already. If in line, they keep right and overtake left."""
        for other in self._walkers:
            local = (other.position - walker.position) / direction
            if 0 < local.real < _NOTICE_M and abs(local.imag) < _PASSING_M:
                is_head_on = (other.told / direction).real < 0
                to_right = local.imag < 0 if abs(local.imag) > _PASSING_M / 4 else is_head_on
                return direction * cmath.rect(1.0, _SWERVE_RAD if to_right else -_SWERVE_RAD)
        return direction

    def _step_on(self, walker: _Walker) -> None:
        here = walker.goal.transform
        heading = facing(here.rotation) * (1 if walker.is_forwards else -1)
        for step in walker.goal.next(_STEP_M) if walker.is_forwards else walker.goal.previous(_STEP_M):
            offset = (flat(step.transform.location) - flat(here.location)) / heading
            if _is_walkable(step) and offset.real > 0 and abs(offset) < 2 * _STEP_M and self._is_free(step, walker):
                # The next road's sidewalk may be drawn in the other direction.
                is_forwards = (facing(step.transform.rotation) / heading).real > 0
                walker.aside *= 1 if is_forwards == walker.is_forwards else -1
                walker.goal, walker.is_forwards = step, is_forwards
                return
        walker.turn_round()

    def _is_free(self, step: carla.Waypoint, walker: _Walker) -> bool:
        """Of traffic, and of cars that the map has parked on the pavement."""
        goal = _place_on(step, walker.aside)
        way = np.linspace(walker.position, goal, 4, dtype=np.complex128)[1:]
        parked = self._town.scenery.parked(way, np.array([step.transform.location.z]), 0.0)
        is_parked_on = bool(parked) and len(touching(Boxes.of(parked), way, np.ones(3, complex), _HALF_SIZE)[0]) > 0
        return not is_parked_on and not self._is_on_road(step)

    def _try_crossing(self, walker: _Walker, scene: Scene) -> None:
        """They cross once, near the ego, when no vehicle is on their way or could reach it soon."""
        if walker.goal.is_junction or abs(walker.position - scene.ego.box.centre) > _CROSSING_NEAR_EGO_M:
            return
        here = self._town.map.get_waypoint(
            carla.Location(walker.position.real, walker.position.imag, walker.goal.transform.location.z)
        )
        side = (
            LEFT
            if ((walker.position - flat(here.transform.location)) / facing(here.transform.rotation)).imag > 0
            else RIGHT
        )
        goal = None if here.is_junction else _sidewalk(here, side)
        if goal is None or abs(way := _place_on(goal, walker.aside) - walker.position) > _MAX_CROSSING_M:
            return
        for body in (scene.ego, *scene.others):
            if body.kind != "walker":
                turn = abs(way) / way
                aside_m, closing = ((body.box.centre - walker.position) * turn).imag, (body.velocity * turn).imag
                reach_m = abs(closing) * _CROSSING_GAP_S if aside_m * closing < 0 else 0.0
                along_m = ((body.box.centre - walker.position) * turn).real
                if abs(aside_m) < _CROSSING_ROOM_M + reach_m and -reach_m / 4 < along_m < abs(way) + reach_m / 4:
                    return
        walker.goal, walker.is_crossing, walker.wants_to_cross = goal, True, False


def _meets_vehicle(walker: _Walker, direction: complex, scene: Scene) -> bool:
    """Nobody walks into the side of a vehicle, or steps out just before one."""
    if not walker.is_crossing:
        return False
    step = walker.position + 2 * direction
    for body in (scene.ego, *scene.others):
        if body.kind == "vehicle":
            box, here = body.box, (walker.position - body.box.centre) / body.box.heading
            there, size = (step - box.centre) / box.heading, box.half_size
            is_reached = -size.real - 0.5 < there.real < size.real + 0.5 + 2 * body.speed
            if is_reached and abs(there.imag) < size.imag + 0.5 and abs(here.imag) > size.imag + 0.3:
                return True
    return False
