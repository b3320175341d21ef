"""What an agent gets from `CarlaDataProvider`. Its process has no client, so there is no world to give."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn

import carla


class PrivilegedError(AttributeError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} is privileged, and the agent gets only its sensors and its plan. An agent that reads the "
            "simulator needs its own evaluator: use `routewarden eval --evaluator`."
        )


class Hero:
    """The ego's own motion, which Bench2Drive's base class reads for the comfort score. Other dialects get none."""

    attributes: ClassVar = {"role_name": "hero"}

    def __init__(self) -> None:
        self.state: Sequence[Sequence[float]] = ()  # location, rotation, velocity, angular velocity and acceleration

    def _part(self, index: int) -> Sequence[float]:
        if not self.state:
            raise PrivilegedError("The hero's state")
        return self.state[index]

    def get_location(self) -> carla.Location:
        return carla.Location(*self._part(0))

    def get_transform(self) -> carla.Transform:
        return carla.Transform(self.get_location(), carla.Rotation(*self._part(1)))

    def get_velocity(self) -> carla.Vector3D:
        return carla.Vector3D(*self._part(2))

    def get_angular_velocity(self) -> carla.Vector3D:
        return carla.Vector3D(*self._part(3))

    def get_acceleration(self) -> carla.Vector3D:
        return carla.Vector3D(*self._part(4))

    def __getattr__(self, name: str) -> NoReturn:
        raise PrivilegedError(f"The hero's {name}")


HERO = Hero()


class _World:
    def __init__(self, get_map: Callable[[], carla.Map]) -> None:
        self.get_map = get_map

    def get_actors(self) -> _Actors:
        return _Actors([HERO])

    def __getattr__(self, name: str) -> NoReturn:
        raise PrivilegedError(f"The world's {name}")


class _Actors(list):  # type: ignore[type-arg]
    """Enough to find the hero. An agent that searches it for traffic must not conclude that there is none."""

    def filter(self, pattern: str) -> NoReturn:
        raise PrivilegedError("The list of actors")


def restrict(provider: Any, get_map: Callable[[], carla.Map]) -> None:
    def get_client() -> NoReturn:
        raise PrivilegedError("The client")

    world = _World(get_map)
    provider.get_world = staticmethod(lambda: world)
    provider.get_hero_actor = staticmethod(lambda: HERO)
    provider.get_map = staticmethod(lambda *_: get_map())
    provider.get_client = staticmethod(get_client)
