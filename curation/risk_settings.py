"""The rules that say how risky a moment is."""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict

from curation.sources.recording import ActorClass, Signal
from routestore.settings import SettingsTable
from routestore.situations import Daytime

Place = Literal["in_path", "entering", "aside"]
Heading = Literal["same", "crossing", "oncoming"]
Limit = Annotated[float, Meta(ge=-1e6, le=1e6)] | None
_ABOUT_THE_SCENE = {
    "min_ego_speed_mps",
    "min_ego_braking_mps2",
    "min_ego_lateral_mps2",
    "road",
    "signals",
    "daytimes",
    "tags",
}


class Rule(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Fires when all its conditions hold. One without `classes` is about the ego alone. See docs/select.md."""

    name: Annotated[str, Meta(min_length=1, max_length=100)]
    level: Annotated[float, Meta(ge=0, le=1)] = 1.0
    classes: tuple[ActorClass, ...] = ()
    places: tuple[Place, ...] = ()
    headings: tuple[Heading, ...] = ()
    queued: bool | None = None
    max_distance_m: Limit = None
    min_closing_mps: Limit = None
    max_contact_s: Limit = None
    min_speed_mps: Limit = None
    max_speed_mps: Limit = None
    min_braking_mps2: Limit = None
    max_yaw_rate_dps: Limit = None
    min_ego_speed_mps: Limit = None
    min_ego_braking_mps2: Limit = None
    min_ego_lateral_mps2: Limit = None
    road: Literal["junction", "open", ""] = ""
    signals: tuple[Signal, ...] = ()
    daytimes: tuple[Daytime, ...] = ()
    tags: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        given = {key for key, value in asdict(self).items() if value not in (None, (), "")} - {"name", "level"}
        if self.level and not given:
            raise ValueError(f"the rule {self.name} has no condition, so it would always fire")
        if not self.classes and (about_actors := sorted(given - _ABOUT_THE_SCENE)):
            raise ValueError(f"the rule {self.name} needs `classes`, since {about_actors[0]} is about an actor")


_PEOPLE: tuple[ActorClass, ...] = ("walker", "bicycle")
_AHEAD: tuple[Place, ...] = ("in_path", "entering")
_CARS: tuple[ActorClass, ...] = ("vehicle",)
_THINGS: tuple[ActorClass, ...] = ("vehicle", "static")

# fmt: off
BUILT_IN = (
    Rule(name="person_in_path", classes=_PEOPLE, places=_AHEAD, max_distance_m=35, min_ego_speed_mps=1),
    Rule(name="cut_in", level=0.95, classes=_CARS, places=("entering",), headings=("same",), road="open",
         max_distance_m=20, min_closing_mps=1),
    Rule(name="crossing_vehicle", level=0.95, classes=_CARS, places=("entering",), headings=("crossing",),
         max_distance_m=20, min_speed_mps=2, max_yaw_rate_dps=10, min_ego_speed_mps=1.5,
         signals=("none", "green", "yellow")),
    Rule(name="crossing_on_green", level=0.95, classes=_CARS, places=("entering",), headings=("crossing",),
         max_distance_m=20, min_speed_mps=5, signals=("green",), road="junction"),
    Rule(name="standing_obstacle", level=0.9, classes=_THINGS, places=("in_path",), queued=False,
         max_distance_m=34, max_speed_mps=0.1, min_closing_mps=1),
    Rule(name="lead_braking", level=0.8, classes=_CARS, places=("in_path",), headings=("same",), queued=False,
         max_distance_m=35, min_braking_mps2=5, min_closing_mps=2),
    Rule(name="near_collision", level=0.8, classes=(*_THINGS, *_PEOPLE), places=("in_path",),
         headings=("same", "crossing"), max_contact_s=1.2, min_ego_speed_mps=1),
    Rule(name="slow_vehicle_beside", level=0.56, classes=_CARS, places=("aside",), headings=("same",), queued=False,
         max_distance_m=30, max_speed_mps=3, min_closing_mps=4),
    Rule(name="cross_traffic", level=0.56, classes=_CARS, headings=("crossing",), signals=("green",),
         max_distance_m=35, min_speed_mps=0.2, min_closing_mps=1),
    Rule(name="lead_slowing", level=0.56, classes=_CARS, places=("in_path",), headings=("same",), queued=False,
         max_distance_m=35, min_braking_mps2=1, min_ego_speed_mps=1),
    Rule(name="person_near", level=0.56, classes=_PEOPLE, max_distance_m=25, min_closing_mps=4),
    Rule(name="person_at_night", level=0.65, classes=_PEOPLE, places=_AHEAD, max_distance_m=20, min_closing_mps=1,
         min_ego_speed_mps=1, daytimes=("night",)),
    Rule(name="hard_braking", level=0.5, min_ego_braking_mps2=5, min_ego_speed_mps=2),
    Rule(name="swerve", level=0.5, min_ego_lateral_mps2=5, road="open"),
)
# fmt: on


class RiskSettings(SettingsTable, frozen=True):
    """The rules that `select` and `label` judge a moment by."""

    built_in: Annotated[bool, Meta(description="Whether the built-in rules apply.")] = True
    rules: Annotated[
        tuple[Rule, ...],
        Meta(max_length=1000, description="Your own rules. One with the name of a built-in rule replaces it."),
    ] = ()

    def in_force(self) -> tuple[Rule, ...]:
        named = {rule.name: rule for rule in (*(BUILT_IN if self.built_in else ()), *self.rules)}
        return tuple(rule for rule in named.values() if rule.level > 0)
