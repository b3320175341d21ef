"""The words for where and in what a route is driven. Reports count by them, and plans ask for routes in them."""

from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta, Struct

HazardKind = Literal[  # the families of the built-in scenario types
    "lead_stopped", "lead_braking", "cut_in", "blocked_lane", "red_light_runner", "crossing_pedestrian",
    "crossing_cyclist", "emergency_vehicle", "junction_flow", "merge", "oncoming_in_lane", "parking_exit",
    "control_loss", "traffic_light", "plain_route",
]  # fmt: skip
Sky = Literal["clear", "cloud", "rain", "fog"]
Daytime = Literal["day", "low sun", "night"]

_SKY_LIMITS: tuple[tuple[Sky, str, float], ...] = (
    ("rain", "precipitation", 20),
    ("fog", "fog_density", 20),
    ("cloud", "cloudiness", 50),
)


class Situation(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """An empty field is unknown, or in a plan, left open."""

    town: str = ""
    sky: Sky | Literal[""] = ""
    daytime: Daytime | Literal[""] = ""
    hazard: HazardKind | Literal[""] = ""  # a family of scenario types
    scenario: str = ""  # one type. With `hazard` too, another of that family takes its place where it has no room.


class Focus(Situation, frozen=True, kw_only=True):
    """A situation that generated routes are drawn from, by weight."""

    weight: Annotated[float, Meta(gt=0, le=1e9)] = 1.0


class Order(Situation, frozen=True, kw_only=True):
    """Asks for a number of routes in one situation. Repeating it adds none, unless `batch` is changed."""

    routes: Annotated[int, Meta(ge=1, le=10_000)] = 1
    batch: str = ""

    @property
    def key(self) -> str:
        return "/".join((self.town, self.sky, self.daytime, self.scenario or self.hazard, self.batch))


def sky_of(weather: Mapping[str, float]) -> Sky:
    """`weather` has the field names of carla.WeatherParameters."""
    return next((sky for sky, field, limit in _SKY_LIMITS if weather.get(field, 0) > limit), "clear")


def daytime_of(weather: Mapping[str, float]) -> Daytime:
    sun_deg = weather.get("sun_altitude_angle", 90)
    if sun_deg < 0:
        return "night"
    return "low sun" if sun_deg < 20 else "day"
