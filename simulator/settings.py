"""The stand-in's settings: the `[standin]` table of config.toml, and the `--set` keys of `routewarden sim`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Factor = Annotated[float, Meta(ge=0.1, le=10)]


class StandinSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How the CPU stand-in for the CARLA server behaves."""

    version: Annotated[
        Literal["", "0.9.15", "0.9.16", "0.10.0"],
        Meta(description="The CARLA release whose wire format it speaks. By default, that of the installed wheel."),
    ] = ""
    reported_version: Annotated[
        str, Meta(description="What it answers when asked for its version, such as `0.9.15-dirty`, if not `version`.")
    ] = ""
    profile: Annotated[
        Literal["ue4", "ue5"],
        Meta(description="`ue5` has the renamed blueprints, the fixed weather and the single town of CARLA 0.10.0."),
    ] = "ue4"
    steering_gain: Annotated[Factor, Meta(description="Factor on the wheel angle at a given steering input.")] = 1.0
    steering_lag_s: Annotated[
        float, Meta(ge=0, le=5, description="Time constant with which the wheels follow the steering input.")
    ] = 0.0
    power: Annotated[Factor, Meta(description="Factor on acceleration.")] = 1.0
    braking: Annotated[Factor, Meta(description="Factor on the brakes' deceleration.")] = 1.0
    coasting: Annotated[
        float, Meta(ge=0, le=10, description="Factor on the deceleration with little or no throttle.")
    ] = 1.0
    oversized_fences: Annotated[
        bool, Meta(description="Report one box around a whole bent fence, which then covers lanes, as CARLA does.")
    ] = True
    overhanging_trees: Annotated[bool, Meta(description="Let tree crowns, and so their boxes, reach over lanes.")] = (
        True
    )
    parked_cars: Annotated[bool, Meta(description="Park cars beside the road that are scenery, not actors.")] = True
    ticks_per_s: Annotated[
        float,
        Meta(ge=0, le=100_000, description="Make each tick last as long as on a server this fast. 0 is no limit."),
    ] = 0.0
    camera_ms: Annotated[
        float, Meta(ge=0, le=10_000, description="Make a tick last this much longer for each camera that it renders.")
    ] = 0.0
    start_s: Annotated[float, Meta(ge=0, le=3600, description="Wait this long at the start, before listening.")] = 0.0
    load_s: Annotated[float, Meta(ge=0, le=3600, description="Wait this long whenever a client loads a town.")] = 0.0
    photo: Annotated[
        bool, Meta(description="Add texture to colour pictures, so that they cost as much to compress as real ones.")
    ] = False
    tick_log: Annotated[
        str, Meta(description="A file that gets a line a tick: its start, its end and the number of vehicles.")
    ] = ""
