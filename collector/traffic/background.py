"""The background traffic of one drive: vehicles, two-wheelers and people. docs/traffic.md describes it."""

import random

import carla
import numpy as np

from collector.geometry import flat
from collector.navigation.course import Course
from collector.settings import TrafficSettings
from collector.traffic.corridor import Corridor
from collector.traffic.deadlocks import Deadlocks
from collector.traffic.fleet import Fleet
from collector.traffic.lane_changes import LaneChanges
from collector.traffic.models import Kind
from collector.traffic.orders import Orders
from collector.traffic.pacing import Pacing
from collector.traffic.placement import Placement
from collector.traffic.restrictions import Restrictions
from collector.traffic.vacancies import Moment
from collector.traffic.walkers import Walkers
from collector.world.camera_view import CameraView, Size
from collector.world.scene import Scene
from collector.world.town import Town
from routestore.frames.clock import TICK_S

# Each job is done twice a second, and on a tick of its own.
_ROUND_TICKS = 10
_PACING_TICK, _PLACING_TICK, _WALKING_TICK = 1, 3, 7
_ROUND_S = _ROUND_TICKS * TICK_S
_BEYOND_SIGHT_M = 8.0  # a bend brings a place nearer than it is along the road
_BEYOND_SPAWNS_M = 25.0
_NOTICE_SIGHTS = 2.0  # a vehicle that hurries away from the ego needs this long a road to get out of sight
_LEFTOVER_NEAR_M = 50.0
_FULL_BRAKE = carla.VehicleControl(brake=1.0)


class BackgroundTraffic:
    def __init__(
        self,
        town: Town,
        course: Course,
        settings: TrafficSettings,
        view: CameraView,
        orders: Orders,
        rng: random.Random,
    ) -> None:
        rng = random.Random(rng.getrandbits(64))  # so that what others draw later does not depend on the traffic
        self._town, self._course, self._view = town, course, view
        far_m = max(view.sight_m(kind.value) for kind in Kind) + _BEYOND_SIGHT_M
        self._reach_m = far_m + _BEYOND_SPAWNS_M
        self._corridor = corridor = Corridor(course, town.planner.roads, self._reach_m)
        self._restrictions = rules = Restrictions(orders, corridor, _NOTICE_SIGHTS * view.sight_m())
        self._fleet = fleet = Fleet(town, corridor, rules, self._reach_m, rng)
        self._pacing = Pacing(town.manager, fleet, corridor, rules)
        self._placement = Placement(settings, fleet, self._pacing, corridor, rules, view, far_m, rng)
        self._lane_changes = LaneChanges(town.manager, town.planner.roads, fleet, rules, rng)
        self._deadlocks = Deadlocks(fleet)
        count = settings.walkers if settings.walkers != "auto" else 0 if settings.vehicles == 0 else None
        self._walkers = Walkers(town, corridor, view, count, random.Random(rng.getrandbits(64)))
        self._leftovers: list[carla.Actor] = []
        self._brakes: list[carla.command.ApplyVehicleControl] = []
        self._station = 0.0
        self.most_vehicles = 0  # at one time, without two-wheelers

    @property
    def vehicle_ids(self) -> list[int]:
        return [vehicle.id for vehicle in self._fleet.vehicles]

    @property
    def ids(self) -> list[int]:
        """Of all its actors."""
        return [*self.vehicle_ids, *self._walkers.ids, *(actor.id for actor in self._leftovers)]

    def spawn(self) -> None:
        """Fills the streets before the first frame. Call it after the scenarios have announced their orders."""
        town, start = self._town, self._course.points.item(0)
        town.ticker.rest()  # in the middle of a step, the manager would drop vehicles that its frame does not hold
        self._restrictions.follow(0.0)
        speed_limit = town.speed_limits.in_lane(self._course.spots[0].lane, [self._course.spots[0].at])[0] / 3.6
        self._placement.fill(Moment(0.0, start, speed_limit, np.empty(0, np.complex128), is_start=True))
        self._walkers.fill()
        self._fleet.overlook(self._walkers.on_pavement)
        self._count()

    def adopt(self, actor: carla.Actor) -> None:
        """Takes over a scenario's actor. A vehicle that is in a lane drives on. Each goes once it is unseen."""
        self._town.ticker.await_manager()
        if not (isinstance(actor, carla.Vehicle) and self._fleet.adopt(actor, self._station)):
            self._leftovers.append(actor)

    def tick(self, scene: Scene) -> list[object]:
        """The commands for this tick's batch. They come after the Traffic Manager's own, and so overrule them."""
        self._station, phase = scene.station, scene.tick % _ROUND_TICKS
        commands: list[object] = []
        if phase == _PACING_TICK:
            self._pace(scene)
        elif phase == _PLACING_TICK:
            self._place(scene)
        elif phase == _WALKING_TICK:
            self._town.ticker.await_manager()
            commands += self._walkers.update(scene, _ROUND_S, may_cross=self._restrictions.is_quiet)
            self._fleet.overlook(self._walkers.on_pavement)
        return [*self._brakes, *self._deadlocks.control(scene, TICK_S), *commands]

    def _pace(self, scene: Scene) -> None:
        self._corridor.follow(scene.station)
        self._restrictions.follow(scene.station)
        self._town.ticker.await_manager()
        self._fleet.observe(scene.snapshot, scene.station, _ROUND_S)
        standing = self._pacing.update(scene)
        self._brakes = [carla.command.ApplyVehicleControl(vehicle.id, _FULL_BRAKE) for vehicle in standing]
        self._lane_changes.update(scene, _ROUND_S)
        self._deadlocks.update(scene, standing, _ROUND_S)

    def _place(self, scene: Scene) -> None:
        own = set(self.vehicle_ids)
        others = [body.box.centre for body in scene.around(self._reach_m) if body.id not in own]
        self._town.ticker.await_manager()
        ego = scene.ego.box.centre
        self._placement.top_up(Moment(scene.station, ego, scene.speed_limit, np.array(others, np.complex128)))
        self._count()
        if gone := [actor for actor in self._leftovers if self._is_gone(actor, scene)]:
            self._town.remove([actor.id for actor in gone])
            self._leftovers = [actor for actor in self._leftovers if actor not in gone]

    def _is_gone(self, actor: carla.Actor, scene: Scene) -> bool:
        body = scene.find(actor)
        if body is None:
            state = scene.snapshot.find(actor.id)  # a flat prop has no body
            if state is None:
                return True
            position, size = flat(state.get_transform().location), Size(2.0, 2.0, 0.2)
        else:
            half = body.box.half_size
            position, size = body.box.centre, Size(2 * half.real, 2 * half.imag, body.height_m)
        is_far = abs(position - scene.ego.box.centre) > _LEFTOVER_NEAR_M
        return is_far and bool(self._view.out_of_view(np.array([position]), size)[0])

    def _count(self) -> None:
        count = sum(not vehicle.kind.has_two_wheels for vehicle in self._fleet.vehicles)
        self.most_vehicles = max(self.most_vehicles, count)
