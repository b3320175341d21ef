"""The settings that shape a drive. Light to import: the daemon reads them too."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from routestore.frames.rig import Rig
from routestore.settings import CODE, PATH, SettingsTable

_CountOrAuto = Annotated[int, Meta(ge=0, le=1000)] | Literal["auto"]


class CollectorSettings(SettingsTable, frozen=True):
    """Who drives, and what is saved."""

    sensors: Annotated[
        str,
        Meta(
            extra={"path_if": "[./]"},
            description="The rig: `camera`, `simlingo`, `garage`, `nuscenes`, `bench2drive`, `lead`, or the path of "
            "a rig file. See rigs.md.",
        ),
    ] = "camera"
    vehicle: Annotated[
        str,
        Meta(
            pattern=r"^(vehicle\.[\w.-]{1,100})?$",
            description="The ego's blueprint, such as `vehicle.audi.tt`. By default, the Lincoln MKZ.",
        ),
    ] = ""
    jpeg_quality: Annotated[int, Meta(ge=1, le=100, description="Quality of the saved camera images.")] = 95
    render_every_tick: Annotated[
        bool,
        Meta(
            description="Render cameras on all ticks. `false` renders only saved ones: faster, but images may differ."
        ),
    ] = True
    wait_for_pictures: Annotated[
        bool,
        Meta(description="Wait for each saved tick's pictures on CARLA 0.9.16 too, as on all other releases."),
    ] = False
    first_contact: Annotated[
        bool, Meta(description="Test the server with a staged scene before a dataset's first route, and in `doctor`.")
    ] = True
    expert: Annotated[
        str,
        Meta(
            extra=CODE,
            description="Your own expert, as `module:Class` or `file.py:Class`. By default, the built-in one.",
        ),
    ] = ""
    end_early: Annotated[bool, Meta(description="End a drive as soon as it can no longer be accepted.")] = True
    command: Annotated[
        str, Meta(description="An external collector, with `{port}`, `{tm_port}`, `{route_file}` and `{out}`.")
    ] = ""
    checkout: Annotated[
        str,
        Meta(
            extra=PATH,
            description="A SimLingo or carla_garage checkout, whose PDM-Lite is run as the external collector.",
        ),
    ] = ""
    python: Annotated[
        str, Meta(extra={"path_if": "/"}, description="The Python interpreter of that checkout's environment.")
    ] = ""
    code_digest: Annotated[
        str,
        Meta(
            pattern="^([0-9a-f]{12})?$",
            description="The checksum to record for your expert or collector, after an edit that alters no data.",
        ),
    ] = ""
    allow_version_mismatch: Annotated[
        bool, Meta(description="Go on although the `carla` client and the server report different versions.")
    ] = False

    @property
    def is_external(self) -> bool:
        return bool(self.command or self.checkout)


class TrafficSettings(SettingsTable, frozen=True):
    """The background traffic. [traffic.md](traffic.md) describes it."""

    vehicles: Annotated[
        _CountOrAuto,
        Meta(description="Cars, vans and lorries kept around the route. `auto`: as dense as on the leaderboard."),
    ] = "auto"
    two_wheelers: Annotated[
        _CountOrAuto, Meta(description="Motorcycles and bicycles. `auto`: about one in seven of all vehicles.")
    ] = "auto"
    walkers: Annotated[
        _CountOrAuto, Meta(description="People on the pavements. `auto`: 12, or none if `traffic.vehicles` is 0.")
    ] = "auto"
    cross_green_s: Annotated[
        float,
        Meta(ge=0, le=600, description="Green time of the other roads at the ego's lights. 0 keeps the town's own."),
    ] = 4.0


class HazardWeights(SettingsTable, frozen=True):
    """Relative frequencies. The defaults are percentages of US crashes, from NHTSA's report DOT HS 810 767."""

    lead_stopped: Annotated[float, Meta(ge=0, le=1e6, description="A car stands in the lane, then drives off.")] = 16.41
    lead_braking: Annotated[float, Meta(ge=0, le=1e6, description="The car ahead brakes hard.")] = 7.20
    cut_in: Annotated[float, Meta(ge=0, le=1e6, description="A car pulls in from the next lane.")] = 5.69
    blocked_lane: Annotated[float, Meta(ge=0, le=1e6, description="A broken-down car has to be passed.")] = 5.13
    red_light_runner: Annotated[float, Meta(ge=0, le=1e6, description="A car crosses against its red light.")] = 4.27
    crossing_pedestrian: Annotated[float, Meta(ge=0, le=1e6, description="Someone steps into the road.")] = 0.66


class HazardSettings(SettingsTable, frozen=True):
    """Hazards that the collector stages."""

    share: Annotated[float, Meta(ge=0, le=1, description="Share of generated routes that get a hazard.")] = 0.5
    drive_unstaged: Annotated[
        bool, Meta(description="Drive routes whose XML has scenario types that cannot be staged, without those.")
    ] = False
    require_played: Annotated[
        bool, Meta(description="Reject a drive whose scenario did not confront the ego, and drive the route again.")
    ] = True
    types: Annotated[
        str, Meta(extra={"path_if": r"\.py$"}, description="A `file.py` or a module with scenario types of your own.")
    ] = ""
    weights: HazardWeights = HazardWeights()


class DriveSettings(Struct, frozen=True):
    collector: CollectorSettings = CollectorSettings()
    traffic: TrafficSettings = TrafficSettings()
    hazards: HazardSettings = HazardSettings()
    rig: Rig | None = None  # as the run read it at its start; by default, `collector.sensors` is read anew
