"""Background vehicles. The Traffic Manager drives them; this keeps them where the cameras can see them."""

import random
from collections.abc import Callable, Iterator
from itertools import islice

import carla
import numpy as np

from collector.geometry import Floats, Points, flat
from collector.navigation.course import Course
from collector.world.moving_off import first_gear
from collector.world.scene import Scene
from collector.world.town import Town

_AROUND_M = 250  # of the course, around which vehicles start
_SCATTER_M = 70.0  # up to this much is added at random to each spawn point's distance from the course
_CLEAR_OF_EGO_M, _CLEAR_OF_HAZARD_M, _CLEAR_OF_OTHERS_M = 12.0, 3.0, 8.0
_OUT_OF_SIGHT_M = 130.0  # a car is five pixels wide there
_LEFT_BEHIND_M = 180.0
_RECYCLE_TICKS = 21  # falls on every phase of the saved frames in turn
_SLOWER_PERCENT = (0.0, 25.0)


def with_role_and_colour(blueprint: carla.ActorBlueprint, role: str, rng: random.Random) -> carla.ActorBlueprint:
    blueprint.set_attribute("role_name", role)
    if blueprint.has_attribute("color"):
        blueprint.set_attribute("color", rng.choice(blueprint.get_attribute("color").recommended_values))
    return blueprint


def configure_autopilot(manager: carla.TrafficManager, vehicle: carla.Vehicle, rng: random.Random) -> None:
    # It keeps its lane, as on the leaderboard. In a lane change, the Traffic Manager can clip the car ahead.
    manager.auto_lane_change(vehicle, False)
    manager.vehicle_percentage_speed_difference(vehicle, rng.uniform(*_SLOWER_PERCENT))
    manager.update_vehicle_lights(vehicle, True)


def _gaps_m(places: Points, others: Points) -> Floats:
    """From each place to the nearest of the others."""
    return np.asarray(np.abs(places[:, None] - others).min(axis=1, initial=np.inf))


class BackgroundTraffic:
    def __init__(self, town: Town, course: Course, rng: random.Random) -> None:
        self._town, self._course, self._rng = town, course, rng
        self._places: Points = np.array([flat(place.location) for place in town.spawn_points], np.complex128)
        self.ids: list[int] = []

    def spawn(self, count: int, reserved: Points) -> None:
        """Spawns up to `count` vehicles, as far as there is room. None starts on the `reserved` points."""
        town, rng, course = self._town, self._rng, self._course
        town.ticker.rest()  # in the middle of a step, the manager would drop vehicles that its frame does not hold
        places = self._free_places(course.points[:_AROUND_M:5], course.points[:1], _CLEAR_OF_EGO_M, reserved)
        while town.cars and len(self.ids) < count:
            batch = [
                carla.command.SpawnActor(with_role_and_colour(rng.choice(town.cars), "background", rng), place)
                .then(carla.command.ApplyVehicleControl(carla.command.FutureActor, first_gear()))
                .then(carla.command.SetAutopilot(carla.command.FutureActor, True, town.tm_port))
                for place in islice(places, count - len(self.ids))
            ]
            if not batch:
                break
            self.ids += (reply.actor_id for reply in town.client.apply_batch_sync(batch) if not reply.error)
        for vehicle in town.world.get_actors(self.ids):
            configure_autopilot(town.manager, vehicle, rng)

    def recycle(self, scene: Scene, reserved: Callable[[], Points]) -> list[carla.command.ApplyTransform]:
        """Now and then, moves one vehicle that was left behind to the road ahead, out of sight at both ends."""
        ahead = self._course.points[round(scene.station + _OUT_OF_SIGHT_M) : self._course.end][:_AROUND_M:5]
        if scene.tick % _RECYCLE_TICKS or not len(ahead):
            return []
        states = [state for state in map(scene.snapshot.find, self.ids) if state is not None]
        positions = np.array([flat(state.get_transform().location) for state in states], np.complex128)
        here = np.array([scene.ego.box.centre])
        lost = np.flatnonzero(_gaps_m(positions, np.append(ahead, here)) > _LEFT_BEHIND_M)
        if not len(lost):
            return []
        for place in self._free_places(ahead, here, _OUT_OF_SIGHT_M, reserved()):
            if np.abs(positions - flat(place.location)).min() > 3 * _CLEAR_OF_OTHERS_M:
                moved = states[lost[0]].id
                stop = carla.command.ApplyTargetVelocity(moved, carla.Vector3D())
                return [carla.command.ApplyTransform(moved, place), stop]
        return []

    def _free_places(self, near: Points, ego: Points, ego_gap_m: float, reserved: Points) -> Iterator[carla.Transform]:
        """Spawn points, roughly in order of their distance from `near`."""
        places = self._places
        scatter = np.random.default_rng(self._rng.getrandbits(32)).uniform(0, _SCATTER_M, len(places))
        free = (_gaps_m(places, ego) > ego_gap_m) & (_gaps_m(places, reserved) > _CLEAR_OF_HAZARD_M)
        return (self._town.spawn_points[at] for at in np.argsort(_gaps_m(places, near) + scatter).tolist() if free[at])
