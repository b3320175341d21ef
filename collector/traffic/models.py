"""Which blueprints the background traffic is drawn from."""

import random
from enum import Enum

import carla

from collector.world import camera_view
from collector.world.camera_view import Size
from collector.world.town import Town


class Kind(Enum):
    """The value is the size that decides where one can appear unseen."""

    CAR = camera_view.CAR
    VAN = Size(6.0, 2.0, 2.6)
    LORRY = Size(5.3, 2.6, 2.5)
    MOTORCYCLE = Size(2.3, 0.9, 1.7)
    BICYCLE = Size(1.9, 0.8, 1.8)

    @property
    def has_two_wheels(self) -> bool:
        return self in (Kind.MOTORCYCLE, Kind.BICYCLE)


# By name, since UE5 releases leave `base_type` empty. The Traffic Manager wedges longer lorries and buses in junctions.
_VANS = ("sprinter", "volkswagen.t2")
_LORRIES = ("carlacola",)
_BICYCLES = ("crossbike", "century", "omafiets")
_FOUR_WHEELED_SHARES = {Kind.CAR: 0.8, Kind.VAN: 0.12, Kind.LORRY: 0.08}


def with_role_and_colour(blueprint: carla.ActorBlueprint, role: str, rng: random.Random) -> carla.ActorBlueprint:
    blueprint.set_attribute("role_name", role)
    if blueprint.has_attribute("color"):
        blueprint.set_attribute("color", rng.choice(blueprint.get_attribute("color").recommended_values))
    return blueprint


class Models:
    def __init__(self, town: Town, rng: random.Random) -> None:
        self._rng = rng
        vehicles = sorted(town.library.filter("vehicle.*"), key=lambda blueprint: blueprint.id)
        two_wheeled = [each for each in vehicles if each.get_attribute("number_of_wheels").as_int() == 2]

        def is_named(blueprint: carla.ActorBlueprint, names: tuple[str, ...]) -> bool:
            return any(name in blueprint.id for name in names)

        self._blueprints = {
            Kind.CAR: [each for each in town.cars if not is_named(each, _VANS)],
            Kind.VAN: [each for each in vehicles if is_named(each, _VANS)],
            Kind.LORRY: [each for each in vehicles if is_named(each, _LORRIES)],
            Kind.MOTORCYCLE: [each for each in two_wheeled if not is_named(each, _BICYCLES)],
            Kind.BICYCLE: [each for each in two_wheeled if is_named(each, _BICYCLES)],
        }

    def has(self, kind: Kind) -> bool:
        return bool(self._blueprints[kind])

    def four_wheeled(self) -> Kind:
        [kind] = self._rng.choices(list(_FOUR_WHEELED_SHARES), list(_FOUR_WHEELED_SHARES.values()))
        return kind if self.has(kind) else Kind.CAR

    def blueprint(self, kind: Kind) -> carla.ActorBlueprint:
        return with_role_and_colour(self._rng.choice(self._blueprints[kind]), "background", self._rng)
