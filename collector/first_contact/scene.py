"""The place of the first-contact check: an ego that stands on a straight piece of road, in daylight."""

from collections.abc import Callable, Sequence

import carla
import numpy as np

from collector.geometry import transform
from collector.navigation.course import Course
from collector.world.town import Town

LENGTH_M = 25
_SEARCH_M, _SEARCH_STEP_M = 300, 10


class StagedScene:
    """Distances ahead count along the course, from the ego."""

    def __init__(self, town: Town, course: Course, station: int, ego: carla.Vehicle, on_tick: Callable[[], None]):
        self.town, self.ego = town, ego
        self._course, self._station, self._on_tick = course, station, on_tick
        self._ids: list[int] = [ego.id]
        town.world.set_weather(carla.WeatherParameters.ClearNoon)
        town.settle(ego, on_tick)
        town.ticker.advance()

    @classmethod
    def create(cls, town: Town, course: Course, on_tick: Callable[[], None]) -> "StagedScene | None":
        """Spawns the ego on the straightest free stretch near the start of the course. None if none is free."""

        def bend(station: int) -> float:
            headings = course.headings[station : station + LENGTH_M]
            return round(float(np.abs(np.angle(headings / headings[0])).max()), 1)

        for station in sorted(range(0, min(course.end, _SEARCH_M), _SEARCH_STEP_M), key=bend):
            if ego := town.try_spawn_ego(course, station):
                return cls(town, course, station, ego, on_tick)
        return None

    @property
    def snapshot(self) -> carla.WorldSnapshot:
        return self.town.ticker.snapshot

    def tick(self, commands: Sequence[object] = ()) -> carla.WorldSnapshot:
        self.town.ticker.advance([*commands, *self.town.sleeping.wake(self.snapshot, self._ids)])
        self._on_tick()
        return self.snapshot

    def heading(self, ahead_m: int) -> complex:
        return complex(self._course.headings[self._station + ahead_m])

    def pose(self, ahead_m: int, right_m: float) -> carla.Transform:
        course, at = self._course, self._station + ahead_m
        heading = self.heading(ahead_m)
        return transform(course.points.item(at) + 1j * heading * right_m, course.z.item(at), heading)

    def spawn(self, blueprint: carla.ActorBlueprint, ahead_m: int) -> carla.Actor | None:
        course, at = self._course, self._station + ahead_m
        blueprint.set_attribute("role_name", "scenario")
        actor = self.town.spawn(blueprint, course.points.item(at), course.z.item(at), self.heading(ahead_m))
        if actor is not None:
            self._ids.append(actor.id)
        return actor

    def remove(self, actor: carla.Actor) -> None:
        self._ids.remove(actor.id)
        self.town.remove([actor.id])

    def speed(self, actor: carla.Actor) -> float:
        """Over the ground, in m/s."""
        velocity = self.snapshot.find(actor.id).get_velocity()
        return abs(complex(velocity.x, velocity.y))

    def clear(self) -> None:
        self.town.remove(self._ids)
        self.town.ticker.advance()
