"""A stream of vehicles along a path.

The leaderboard makes each car at the path's source and deletes it at the sink, in view or not. Here a car enters as
much earlier, and as much farther back, as it takes to go unseen, so it passes the source at the same time.
"""

import random

import carla
import numpy as np

from collector.scenarios.actors import StagedActor
from collector.scenarios.movers import USUAL_MPS2, Mover
from collector.scenarios.paths import Path
from collector.scenarios.places import Place
from collector.scenarios.spawner import ALL_ROUND_M, Spawner
from collector.world.scene import Scene
from routestore.frames.clock import TICK_S

_ENTRY_STEP_M = 3
_RETRY_BACK_M = (0, 3, 6, 9)
_CLEAR_OF_EGO_M = 12.0
_BESIDE_EGO_M = {"bicycle": 1.7}  # from the ego's middle, where one passes it freely
_CAR_BESIDE_EGO_M = 2.5
_LOOK_EVERY_TICKS = 5
_POLITE_GAP_M = 6.0
_HELD_UP_SHARE = 0.5  # of the flow's speed
_BLIND_MPS2 = 10.0  # it is back at its speed soon after a bend or a hold-up
_QUEUE_GAP_M = 15.0  # a vehicle enters no nearer than this behind one that has been held up
_MIN_GAP_M = {"bicycle": 3.0}  # between the middles of two that do not touch
_MIN_CAR_GAP_M = 7.0


class Flow:
    """`speed` is in m/s, or None for the ego's speed limit. `gaps_m` are between the middles of its vehicles."""

    def __init__(
        self,
        path: Path,
        source: Place,
        speed: float | None,
        gaps_m: tuple[float, float],
        rng: random.Random,
        *,
        filled: bool,
        blind: bool,
        kind: str,
        delay_s: float,
    ) -> None:
        self.path = path
        self.vehicles: list[StagedActor] = []  # those that have not been removed, the oldest first
        self.ids: list[int] = []  # of all that it ever had
        self.problem = ""
        self._source, self._speed, self._gaps_m, self._rng = source, speed, gaps_m, rng
        self._filled, self._blind, self._kind, self._delay_s = filled, blind, kind, delay_s
        self._next_m: float | None = None  # where the next vehicle would be by now
        self._gap_m = 0.0  # that it keeps to the last
        self._entry_m: float | None = None

    def stop(self) -> None:
        for vehicle in self.vehicles:
            vehicle.is_done, vehicle.joins_traffic = True, self._kind != "bicycle"
            assert vehicle.mover is not None
            vehicle.mover.blind_to = "nobody"

    def open(self, spawner: Spawner, ego: complex, speed_limit: float, starts_in_s: float) -> None:
        """Before the first frame, when any place is unseen, puts in all vehicles that would be in sight by now."""
        speed = self._speed or speed_limit
        self._next_m = self._head_m(speed, starts_in_s)
        while self._next_m >= 0 and self._has_to_be_there(self._next_m, ego, spawner.view.sight_m()):
            self._add(spawner, self._next_m, speed, ego)

    def run_on_the_spot(self, snapshot: carla.WorldSnapshot) -> list[object]:
        """Commands for a tick before the first frame, once the vehicles have landed."""
        commands: list[object] = []
        for vehicle in self.vehicles:
            if vehicle.actor and vehicle.mover and (state := snapshot.find(vehicle.actor.id)):
                commands += vehicle.mover.run_on_the_spot(state)
        return commands

    def tick(self, spawner: Spawner, scene: Scene, starts_in_s: float) -> None:
        """`starts_in_s` is an estimate, and 0 once the scenario has started."""
        ego, speed = scene.ego.box.centre, self._speed or scene.speed_limit
        if self._next_m is None or (not self._gap_m and not self._filled and starts_in_s > 0):
            self._next_m = self._head_m(speed, starts_in_s)
            self._fill_unseen(spawner, speed, ego)
        else:
            self._next_m += speed * TICK_S
        if self.vehicles and (last := self.vehicles[-1].mover) and last.at_m is not None:
            self._next_m = min(self._next_m, last.at_m - min(self._gap_m, _QUEUE_GAP_M))
        if scene.tick % _LOOK_EVERY_TICKS == 0:
            self._entry_m = self._find_entry(spawner, ego)
            self._follow_vehicles(speed, has_started=starts_in_s <= 0)
        if self._entry_m is not None and self._next_m >= self._entry_m:
            # The entry moves back as the ego nears, so the place that is due may lie a little past it.
            at_m = self._next_m if self._next_m < self._entry_m + 3 * _ENTRY_STEP_M else self._entry_m
            if not self._is_unseen(spawner, at_m):
                at_m = self._entry_m
            if self._is_unseen(spawner, at_m):
                vehicle = self._add(spawner, at_m, speed, ego)
                if vehicle and vehicle.actor:  # its mover takes over only once a frame holds it
                    velocity = speed * vehicle.place.heading
                    vehicle.actor.set_target_velocity(carla.Vector3D(velocity.real, velocity.imag))

    def _head_m(self, speed: float, starts_in_s: float) -> float:
        if self._filled:
            return self.path.end_m - self._rng.uniform(0, self._gaps_m[0])
        return self.path.begin_m - speed * (starts_in_s + self._delay_s)

    def _has_to_be_there(self, at_m: float, ego: complex, sight_m: float) -> bool:
        return at_m >= self.path.begin_m or abs(self.path.point(at_m) - ego) < max(sight_m, ALL_ROUND_M)

    def _fill_unseen(self, spawner: Spawner, speed: float, ego: complex) -> None:
        while self._filled and self._next_m is not None and self._next_m > self.path.begin_m:
            if abs(self.path.point(self._next_m) - ego) > ALL_ROUND_M and self._is_unseen(spawner, self._next_m):
                self._add(spawner, self._next_m, speed, ego)
            else:
                self._next_m -= self._gaps_m[1]

    def _is_unseen(self, spawner: Spawner, at_m: float) -> bool:
        return spawner.view.is_unseen(self.path.point(at_m), self.path.height(at_m))

    def _find_entry(self, spawner: Spawner, ego: complex) -> float:
        """The last place up to the source that is out of view and not near the ego, or else the path's start."""
        places_m = np.arange(int(self.path.begin_m), -1, -_ENTRY_STEP_M)
        points = self.path.points[places_m]
        hidden = spawner.view.out_of_view(points) & (np.abs(points - ego) > ALL_ROUND_M)
        if not hidden.any():
            self.problem = "its lane begins in the cameras' view"
            return 0.0
        return float(places_m[hidden.argmax()])

    def _follow_vehicles(self, speed: float, *, has_started: bool) -> None:
        self.vehicles = [vehicle for vehicle in self.vehicles if vehicle.actor is not None]
        # Past its sink a flow can be held up, which the leaderboard's cannot. It must not then ram an ego in the queue.
        is_jammed = any(self._is_held_up(vehicle.mover, speed) for vehicle in self.vehicles if vehicle.mover)
        for vehicle in self.vehicles:
            assert vehicle.mover is not None
            vehicle.mover.blind_to = "ego" if self._blind and has_started and not is_jammed else "nobody"
            vehicle.is_done = vehicle.mover.is_past_main_part
            # It keeps the flow's speed for as long as its path lasts, since a slower car would hold up the rest.
            vehicle.joins_traffic = vehicle.mover.is_near_path_end and self._kind != "bicycle"

    def _is_held_up(self, mover: Mover, speed: float) -> bool:
        is_on_main_part = self.path.begin_m + _QUEUE_GAP_M < (mover.at_m or 0) < self.path.end_m
        return is_on_main_part and (mover.set_mps or 0) < _HELD_UP_SHARE * speed

    def _add(self, spawner: Spawner, at_m: float, speed: float, ego: complex) -> StagedActor | None:
        """If the place is taken, it enters a little farther back. Leaving it out would hand the ego a gap."""
        min_gap_m = _MIN_GAP_M.get(self._kind, _MIN_CAR_GAP_M)
        beside_m = _BESIDE_EGO_M.get(self._kind, _CAR_BESIDE_EGO_M)
        self._gap_m = max(self._rng.uniform(*self._gaps_m), min_gap_m)
        self._next_m = at_m - self._gap_m
        for back_m in _RETRY_BACK_M:
            place = self.path.place(at_m - back_m, self._source.waypoint)
            offset = (place.position - ego) / place.heading
            is_at_ego = abs(offset.imag) < beside_m and abs(offset) < _CLEAR_OF_EGO_M
            if is_at_ego or (back_m and (back_m > at_m or not self._is_unseen(spawner, at_m - back_m))):
                return None
            vehicle = StagedActor((self._kind,), place)
            if spawner.spawn(vehicle, exactly=True):
                self._next_m = min(self._next_m, at_m - back_m - min_gap_m)
                self._set_off(vehicle, at_m - back_m, speed)
                return vehicle
        self.problem = vehicle.problem
        return None

    def _set_off(self, vehicle: StagedActor, at_m: float, speed: float) -> None:
        gap_m, acceleration = (1.0, _BLIND_MPS2) if self._blind else (_POLITE_GAP_M, USUAL_MPS2)
        vehicle.mover = Mover(self.path, speed, acceleration_mps2=acceleration, gap_m=gap_m, at_m=at_m, start_mps=speed)
        assert vehicle.actor is not None
        self.vehicles.append(vehicle)
        self.ids.append(vehicle.actor.id)
