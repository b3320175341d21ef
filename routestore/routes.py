"""What a route is, before anyone has driven it. Coordinates are CARLA's: metres, left-handed, yaw in degrees.

A route is named by a hash of these structs. All of them omit their defaults when encoded, so a new field with a default
renames no stored route. Giving an existing field a default would.
"""

from typing import Literal

from msgspec import Struct

from routestore.situations import HazardKind

Point = tuple[float, float, float]
Split = Literal["training", "validation"]


class WeatherKey(Struct, frozen=True, omit_defaults=True):
    """The weather from `percent` of the route on; between two keys it is interpolated."""

    percent: float
    values: dict[str, float]  # by the field names of carla.WeatherParameters


class Scenario(Struct, frozen=True, omit_defaults=True):
    """A `<scenario>` of route XML 2.x."""

    type: str
    trigger: Point
    trigger_yaw_deg: float
    parameters: dict[str, dict[str, str]]  # element name to its attributes; a repeated name gets "#2"


class Turn(Struct, frozen=True, omit_defaults=True):
    """A route's place in the rota by which the scenario types of its town take turns."""

    rota: int  # its seed
    number: int


class Generated(Struct, frozen=True, omit_defaults=True):
    """A recipe: the collector derives the same path and scenario from it every time."""

    seed: int
    length_m: float
    hazard: HazardKind | Literal[""] = ""  # if its scenario is to be of this family
    scenario: str = ""  # or of this type
    # These two are no part of the route's name.
    turn: Turn | None = None
    misses: int = 0  # drives on which its scenario did not play. After each, it is staged at another place.


class Route(Struct, frozen=True, omit_defaults=True):
    """Either key points from a file, or a recipe."""

    town: str
    weather: tuple[WeatherKey, ...]
    points: tuple[Point, ...] = ()
    scenarios: tuple[Scenario, ...] = ()
    generated: Generated | None = None
    source: str = ""  # where it came from, for messages: "routes.xml, route 3"
