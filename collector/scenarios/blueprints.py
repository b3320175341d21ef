"""Which of the server's blueprints a scenario means by a word such as "car"."""

import random
from collections.abc import Callable

import carla

from collector.traffic.models import with_role_and_colour
from collector.world.town import Town


def _text(blueprint: carla.ActorBlueprint, name: str) -> str:
    return str(blueprint.get_attribute(name).as_str()).lower() if blueprint.has_attribute(name) else ""


def _flag(blueprint: carla.ActorBlueprint, name: str) -> bool:
    return bool(blueprint.has_attribute(name) and blueprint.get_attribute(name).as_bool())


def _is_car(blueprint: carla.ActorBlueprint) -> bool:
    return _text(blueprint, "base_type") == "car"


_VEHICLES: dict[str, Callable[[carla.ActorBlueprint], bool]] = {
    "car": lambda each: _is_car(each) and _flag(each, "has_lights") and not _text(each, "special_type"),
    "car with doors": lambda each: _is_car(each) and _flag(each, "has_dynamic_doors"),
    "emergency vehicle": lambda each: _text(each, "special_type") == "emergency",
    "bicycle": lambda each: _text(each, "base_type") == "bicycle",
}


class Blueprints:
    def __init__(self, town: Town) -> None:
        self._town = town
        self._pools: dict[str, list[carla.ActorBlueprint]] = {"walker": town.walkers}

    def choose(self, names: tuple[str, ...], rng: random.Random) -> carla.ActorBlueprint | None:
        """One of the first name that the server has. A name is a blueprint's id, a pattern, or one of the words."""
        pool = next(filter(None, map(self._pool, names)), None)
        if pool is None:
            return None
        blueprint = rng.choice(pool)
        if not blueprint.id.startswith("static."):
            with_role_and_colour(blueprint, "scenario", rng)
        if blueprint.has_attribute("is_invincible"):  # hitting an invincible walker raises no collision
            blueprint.set_attribute("is_invincible", "false")
        return blueprint

    def _pool(self, name: str) -> list[carla.ActorBlueprint]:
        if name not in self._pools:
            library = self._town.library
            found = filter(_VEHICLES[name], library.filter("vehicle.*")) if name in _VEHICLES else library.filter(name)
            self._pools[name] = sorted(found, key=lambda each: each.id) or self._unmarked(name)
        return self._pools[name]

    def _unmarked(self, name: str) -> list[carla.ActorBlueprint]:
        """UE5 releases leave `base_type` empty on many cars."""
        if name == "car with doors":
            return [each for each in self._town.cars if _flag(each, "has_dynamic_doors")]
        return self._town.cars if name == "car" else []
