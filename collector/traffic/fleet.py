"""The background vehicles: where each is and where it is going. The Traffic Manager steers, brakes and gives way."""

import random
from dataclasses import dataclass, field
from functools import partial

import carla
import numpy as np

from collector.geometry import Points, facing, flat, transform
from collector.navigation.roads import Lane, Spot, kerb_side
from collector.traffic import paths
from collector.traffic.corridor import Corridor, CourseJunction
from collector.traffic.models import Kind, Models
from collector.traffic.paths import LaneChain
from collector.traffic.restrictions import Restrictions, Role
from collector.world.actor_boxes import ActorBoxes
from collector.world.camera_view import Size
from collector.world.moving_off import first_gear
from collector.world.town import Town

STANDING_MPS = 0.3
KNOWN_M = 55.0  # farther from the ego, a scene does not list all that is around a vehicle
_DROP_M = 0.3  # a road's mesh can lie above its OpenDRIVE description
_OFF_PATH_M = 2.0
_PATH_RESERVE_M = 80.0
_PLANNING_TRIES = 3
# The Traffic Manager destroys a vehicle that has not exceeded 0.8 m/s for 90 s, wherever it is.
_MAX_IDLE_S, _NOT_IDLE_MPS = 75.0, 0.9
_PACE = {Kind.CAR: (0.9, 1.05), Kind.VAN: (0.9, 1.0), Kind.LORRY: (0.85, 0.95), Kind.MOTORCYCLE: (0.95, 1.1)}
_BICYCLE_MPS = (4.0, 6.5)
_BICYCLE_FROM_KERB_M = 0.9
_FOLLOWING_M = (5.0, 10.0)  # between bumpers, at least
_ASIDE_M = (-0.1, 0.2)


@dataclass(eq=False)
class Vehicle:
    actor: carla.Vehicle
    id: int
    kind: Kind
    path: LaneChain
    index: int
    position: complex
    heading: complex
    station: float
    role: Role
    pace: float  # a share of the speed limit; for a bicycle, m/s
    following_m: float
    size: Size
    speed: float = 0.0
    is_escort: bool = True  # it adapts its speed to stay near the ego
    is_extra: bool = False  # it is only there to make up the number that was asked for
    waits_for: CourseJunction | None = None  # it stands in a side road until the ego nears that junction
    stood_s: float = 0.0
    idle_s: float = 0.0  # at least what the Traffic Manager has counted
    changing_s: float = 0.0  # what is left of the time for its lane change
    is_unwanted: bool = False  # it is in a scenario's way
    needs_gap: Spot | None = None  # in the next lane, to get out of a scenario's way
    overlooked: dict[int, carla.Actor] = field(default_factory=dict)  # walkers that it does not brake for

    @property
    def spot(self) -> Spot:
        return self.path.spot(self.index)

    @property
    def half_size(self) -> complex:
        return complex(self.size.length_m, self.size.width_m) / 2

    def will_use(self, lane: Lane) -> bool:
        return lane in self.path.lanes[self.path.lane_number(self.index) :]


class Fleet:
    """The Traffic Manager must be idle during every call, or chance would decide which of its steps a change meets."""

    def __init__(
        self, town: Town, corridor: Corridor, restrictions: Restrictions, reach_m: float, rng: random.Random
    ) -> None:
        """Paths are planned at least `reach_m` ahead."""
        self._town, self._corridor, self._restrictions, self._rng = town, corridor, restrictions, rng
        self._reach_m = reach_m
        self.models = Models(town, rng)
        self.vehicles: list[Vehicle] = []

    @property
    def positions(self) -> Points:
        return np.array([vehicle.position for vehicle in self.vehicles], np.complex128)

    def plan(self, lanes: list[Lane], index: int, role: Role, kind: Kind) -> LaneChain:
        """A path that begins with these lanes. If the street leads to a closed stretch, it turns off where it can."""
        for attempt in range(_PLANNING_TRIES):
            rank = partial(self._rank, role, turns_off=attempt > 0 or kind is Kind.BICYCLE)
            path = paths.extended(lanes, index, self._reach_m + _PATH_RESERVE_M, rank)
            closed = self._restrictions.first_closed(path, index, role)
            if closed is None or closed == index:
                break
        return path

    def _rank(self, role: Role, lanes: list[Lane], *, turns_off: bool) -> tuple[float, ...]:
        """Vehicles stay in the ego's street where they can. Bicycles keep out of its lane, where none could pass."""
        corridor, exit_ = self._corridor, lanes[-1]
        is_open = not self._restrictions.is_closed(lanes, role)
        if turns_off:
            is_wanted = exit_ not in corridor.own
        elif role is Role.ELSEWHERE:
            is_wanted = True
        else:
            is_wanted = exit_ in (corridor.oncoming if role is Role.ONCOMING else corridor.along)
        return is_open, not any(map(paths.ends, lanes)), is_wanted, self._rng.random()

    def spawn(
        self, kind: Kind, path: LaneChain, index: int, role: Role, station: float, speed: float
    ) -> Vehicle | None:
        """None if the place is taken."""
        town, waypoint = self._town, path.spot(index).waypoint
        pose, future = waypoint.transform, carla.command.FutureActor
        heading = facing(pose.rotation)
        aside_m = self._rng.uniform(*_ASIDE_M)
        if kind is Kind.BICYCLE:
            aside_m = kerb_side(waypoint) * max(waypoint.lane_width / 2 - _BICYCLE_FROM_KERB_M, 0.0)
            speed = min(speed, _BICYCLE_MPS[0])
        place = transform(flat(pose.location) + 1j * heading * aside_m, pose.location.z + _DROP_M, heading)
        place.rotation.pitch = pose.rotation.pitch
        command = (
            carla.command.SpawnActor(self.models.blueprint(kind), place)
            .then(carla.command.ApplyVehicleControl(future, first_gear()))
            .then(carla.command.ApplyTargetVelocity(future, pose.get_forward_vector() * speed))
            .then(carla.command.SetAutopilot(future, True, town.tm_port))
        )
        [reply] = town.client.apply_batch_sync([command])
        if reply.error:
            return None
        vehicle = self._add(town.world.get_actor(reply.actor_id), kind, path, index, role, station)
        vehicle.speed = speed
        town.manager.vehicle_lane_offset(vehicle.actor, aside_m)
        return vehicle

    def adopt(self, actor: carla.Vehicle, ego_station: float) -> bool:
        """False if it is dormant, or is not in a lane and facing along it."""
        pose, box = actor.get_transform(), ActorBoxes().of(actor)
        spot = self._spot_at(pose)
        if box is None or spot is None or abs(spot.position - flat(pose.location)) > spot.waypoint.lane_width:
            return False
        kind = Kind.BICYCLE if actor.attributes.get("base_type") == "bicycle" else Kind.CAR
        actor.set_autopilot(True, self._town.tm_port)
        path = self.plan([spot.lane], spot.at, Role.ELSEWHERE, kind)
        vehicle = self._add(actor, kind, path, spot.at, Role.ELSEWHERE, ego_station)
        vehicle.is_escort, vehicle.size = False, Size(*(2 * half for half in box.extent))
        return True

    def _add(
        self, actor: carla.Vehicle, kind: Kind, path: LaneChain, index: int, role: Role, station: float
    ) -> Vehicle:
        rng, manager = self._rng, self._town.manager
        pace = rng.uniform(*_PACE.get(kind, _BICYCLE_MPS))
        place = path.points.item(index), path.headings.item(index)
        following_m = rng.uniform(*_FOLLOWING_M)
        vehicle = Vehicle(actor, actor.id, kind, path, index, *place, station, role, pace, following_m, kind.value)
        vehicle.is_escort = kind is not Kind.BICYCLE
        manager.auto_lane_change(actor, False)  # its own lane changes can clip the vehicle ahead
        manager.update_vehicle_lights(actor, True)
        self.send(vehicle, path, index)
        self.vehicles.append(vehicle)
        return vehicle

    def send(self, vehicle: Vehicle, path: LaneChain, index: int) -> None:
        vehicle.path, vehicle.index = path, index
        self._town.manager.set_path(vehicle.actor, path.turnings(index), True)

    def replan(self, vehicle: Vehicle, spot: Spot) -> None:
        self.send(vehicle, self.plan([spot.lane], spot.at, vehicle.role, vehicle.kind), spot.at)

    def overlook(self, walkers: dict[int, carla.Actor]) -> None:
        """The manager widens a walker by 1.5 s of its speed to all sides, and so brakes for people on the pavement."""
        for vehicle in self.vehicles:
            for key in sorted(walkers.keys() ^ vehicle.overlooked.keys()):
                walker = walkers[key] if key in walkers else vehicle.overlooked[key]
                self._town.manager.collision_detection(vehicle.actor, walker, key not in walkers)
            vehicle.overlooked = walkers

    def remove(self, vehicles: list[Vehicle]) -> None:
        if vehicles:
            self._town.remove([vehicle.id for vehicle in vehicles])
            self.vehicles = [vehicle for vehicle in self.vehicles if vehicle not in vehicles]

    def observe(self, snapshot: carla.WorldSnapshot, ego_station: float, elapsed_s: float) -> None:
        """Forgets vehicles that the manager or the server has destroyed, as when one falls off the map."""
        states = {vehicle: state for vehicle in self.vehicles if (state := snapshot.find(vehicle.id)) is not None}
        self.vehicles = list(states)
        for vehicle, state in states.items():
            pose = state.get_transform()
            vehicle.position, vehicle.heading = flat(pose.location), facing(pose.rotation)
            vehicle.speed = abs(flat(state.get_velocity()))
            vehicle.stood_s = vehicle.stood_s + elapsed_s if vehicle.speed < STANDING_MPS else 0.0
            vehicle.changing_s = max(vehicle.changing_s - elapsed_s, 0.0)
            vehicle.idle_s = vehicle.idle_s + elapsed_s if vehicle.speed < _NOT_IDLE_MPS else 0.0
            self._keep_on_path(vehicle, pose)
            if vehicle.idle_s > _MAX_IDLE_S:
                self._register_again(vehicle)
        stations = self._corridor.stations_of(self.positions, ego_station, self._reach_m + _PATH_RESERVE_M)
        for vehicle, station in zip(self.vehicles, stations.tolist(), strict=True):
            vehicle.station = station
            vehicle.role = self.role_on(vehicle.path, vehicle.index, station > ego_station)

    def _register_again(self, vehicle: Vehicle) -> None:
        """The manager then counts its idle time from zero. It keeps the vehicle's settings, but forgets its way."""
        vehicle.actor.set_autopilot(False, self._town.tm_port)
        vehicle.actor.set_autopilot(True, self._town.tm_port)
        self.send(vehicle, vehicle.path, vehicle.index)
        vehicle.idle_s = 0.0

    def role_on(self, path: LaneChain, index: int, is_ahead: bool) -> Role:
        """In a junction, the lane by which it leaves decides."""
        lane = next((lane for lane, _ in path.onward(index) if not lane.is_junction), path.lanes[-1])
        if lane in self._corridor.along:
            return Role.AHEAD if is_ahead else Role.BEHIND
        return Role.ONCOMING if lane in self._corridor.oncoming else Role.ELSEWHERE

    def _keep_on_path(self, vehicle: Vehicle, pose: carla.Transform) -> None:
        """The manager can take another turning than it was told, and can refuse a lane change."""
        path = vehicle.path
        vehicle.index, aside_m = path.locate(vehicle.position, vehicle.index)
        if vehicle.changing_s:
            return
        if aside_m > _OFF_PATH_M + (vehicle.kind is Kind.BICYCLE):
            spot = self._spot_at(pose)
            if spot is not None and spot.lane is not vehicle.spot.lane:
                self.replan(vehicle, spot)
        elif len(path.points) - vehicle.index < self._reach_m and path.dead_end is None:
            lanes, index = [lane for lane, _ in path.onward(vehicle.index)], vehicle.spot.at
            self.send(vehicle, self.plan(lanes, index, vehicle.role, vehicle.kind), index)

    def _spot_at(self, pose: carla.Transform) -> Spot | None:
        """Lanes overlap in a junction, so the heading decides there. None if it faces against its lane."""
        roads, position, heading = self._town.planner.roads, flat(pose.location), facing(pose.rotation)
        lane = roads.lane_of(roads.map.get_waypoint(pose.location))
        if lane is None:
            return None
        lanes = roads.junction_of(lane) if lane.is_junction else [lane]
        spots = [Spot(each, each.nearest(position)) for each in lanes]
        misfits = {
            spot: abs(spot.position - position) + 3 * abs(facing(spot.waypoint.transform.rotation) - heading)
            for spot in spots
        }
        best = min(misfits, key=misfits.__getitem__)
        return best if (facing(best.waypoint.transform.rotation) / heading).real > 0.5 else None
