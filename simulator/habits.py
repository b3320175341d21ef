"""What a real server does that a client would not expect, by release and by map. docs/stand-in.md describes each."""

from dataclasses import dataclass

LARGE_MAPS = ("Town11", "Town12", "Town13")
SUNKEN_STOP_SIGN_MAPS = ("Town12", "Town13", "Town15")


@dataclass(frozen=True)
class Habits:
    """The defaults are those of every release on every map."""

    neutral_s: float = 2.0
    """How long a vehicle that was never put in gear ignores its first throttle."""
    walker_start_s: float = 2.0
    """How long a walker takes to reach the speed that it is told, whatever that is."""
    sleep_after_s: float = float("inf")
    """A vehicle that has stood this long no longer answers the throttle."""
    late_frame_numbers: bool = False
    wrong_two_wheeler_boxes: bool = False
    latitude_rises_with_y: bool = False
    """The GNSS then takes +y for north, although the compass takes -y."""
    large_map: bool = False
    stop_trigger_depth_m: float = 0.0


def habits_of(version: str, profile: str, town: str) -> Habits:
    is_ue5 = profile == "ue5" or version == "0.10.0"
    town = town.removesuffix("_Opt")
    return Habits(
        sleep_after_s=3.0 if is_ue5 else float("inf"),
        late_frame_numbers=version != "0.9.16",
        wrong_two_wheeler_boxes=not is_ue5,
        latitude_rises_with_y=version == "0.9.16",
        large_map=town in LARGE_MAPS,
        stop_trigger_depth_m=5.5 if version == "0.9.16" and town in SUNKEN_STOP_SIGN_MAPS else 0.0,
    )
