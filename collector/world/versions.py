"""Everything that differs between CARLA 0.9.15, 0.9.16, 0.10.0 and 1.0.

Differences are found by asking the client and the server what they have, since source builds report any version.
"""

import carla

from routestore.errors import InputError

EGO_BLUEPRINTS = ("vehicle.lincoln.mkz_2020", "vehicle.lincoln.mkz", "vehicle.lincoln.mkz_2017")

# The Traffic Manager steers these as if they were cars, and wedges them in junctions.
_TOO_LONG = ("ambulance", "carlacola", "cybertruck", "european_hgv", "firetruck", "fuso", "sprinter", "miningtruck")


def check_server(world: carla.World, vehicle: str = "") -> None:
    """Raises InputError if the collector cannot drive on this server."""
    ego_blueprint(world.get_blueprint_library(), vehicle)


def ego_blueprint(library: carla.BlueprintLibrary, wanted: str = "") -> carla.ActorBlueprint:
    vehicles = {blueprint.id for blueprint in library.filter("vehicle.*")}
    if wanted and wanted not in vehicles:
        raise InputError(f"collector.vehicle: the server has no {wanted}. Use one of {', '.join(sorted(vehicles))}.")
    for name in (wanted,) if wanted else EGO_BLUEPRINTS:
        if name in vehicles:
            return library.find(name)
    raise InputError(
        f"The server has none of the ego vehicles {', '.join(EGO_BLUEPRINTS)}, which the sensor positions are made "
        "for. Use a CARLA package with the standard vehicles."
    )


def car_blueprints(library: carla.BlueprintLibrary) -> list[carla.ActorBlueprint]:
    """Four-wheeled vehicles of a car's size. UE5 releases leave `base_type` empty on many, so names decide too."""

    def is_car(blueprint: carla.ActorBlueprint) -> bool:
        base_type = blueprint.get_attribute("base_type").as_str() if blueprint.has_attribute("base_type") else ""
        return (
            base_type.lower() in ("car", "van", "")
            and blueprint.get_attribute("number_of_wheels").as_int() == 4
            and not any(name in blueprint.id for name in _TOO_LONG)
        )

    return sorted(filter(is_car, library.filter("vehicle.*")), key=lambda blueprint: blueprint.id)


def is_ue5(library: carla.BlueprintLibrary) -> bool:
    """The releases on Unreal Engine 5 have renamed the vehicles."""
    return len(library.filter("vehicle.lincoln.mkz")) > 0


def numbers_pictures_late(server_version: str) -> bool:
    """Whether a picture may get the frame number of a later tick. Only 0.9.16 is known not to do that."""
    return not server_version.startswith("0.9.16")


def has_weather(world: carla.World) -> bool:
    """0.10.0 accepts weather and ignores it; its client can ask."""
    return bool(world.is_weather_enabled()) if hasattr(world, "is_weather_enabled") else True


def beside(waypoint: carla.Waypoint, side: int) -> carla.Waypoint | None:
    """The waypoint in the next lane to the right (`side` 1) or left (-1). 1.0 renames the calls."""
    name = "get_right" if side > 0 else "get_left"
    return (getattr(waypoint, f"{name}_waypoint", None) or getattr(waypoint, f"{name}_lane"))()
