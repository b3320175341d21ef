"""The settings that shape a drive. Light to import: the daemon reads them too."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from routestore.frames.presets import PRESETS
from routestore.frames.rig import Rig
from routestore.settings import CODE, PATH, SettingsTable

_CountOrAuto = Annotated[int, Meta(ge=0, le=1000)] | Literal["auto"]


class CollectorSettings(SettingsTable, frozen=True):
    """Who drives, and what is saved."""

    sensors: Annotated[
        str,
        Meta(
            extra={"path_if": "[./]", "or_one_of": tuple(PRESETS)},
            description="The rig: `camera`, `simlingo`, `garage`, `nuscenes`, `bench2drive`, `lead`, or the path of "
            "a rig file. See rigs.md.",
        ),
    ] = "camera"
    vehicle: Annotated[
        str,
        Meta(
            pattern=r"^(vehicle\.[\w.-]{1,100})?$",
            description="The ego's blueprint, such as `vehicle.audi.tt`. By default, the Lincoln MKZ.",
            extra={"remedy": "Give the blueprint's whole name, such as vehicle.tesla.model3."},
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
    agent: Annotated[
        str,
        Meta(
            extra=PATH,
            description="The file of a leaderboard agent. In `run` it drives until the expert takes over, and only the "
            "recoveries are published. See takeovers.md.",
        ),
    ] = ""
    agent_config: Annotated[
        str, Meta(description="The text that the agent's `setup` gets, such as the path of its checkpoint.")
    ] = ""
    disturbances: Annotated[
        bool,
        Meta(description="Disturb the expert's steering, and publish only its recoveries. See takeovers.md."),
    ] = False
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
        str, Meta(extra={"path_if": "/"}, description="The Python interpreter of that checkout, or of the agent.")
    ] = ""
    code_digest: Annotated[
        str,
        Meta(
            pattern="^([0-9a-f]{12}(:[0-9a-f]{12})?)?$",
            description="`OLD:NEW` counts your code with the checksum NEW as OLD, after an edit that alters no data.",
        ),
    ] = ""
    allow_version_mismatch: Annotated[
        bool, Meta(description="Go on although the `carla` client and the server report different versions.")
    ] = False

    @property
    def is_external(self) -> bool:
        return bool(self.command or self.checkout)

    @property
    def has_student(self) -> bool:
        return bool(self.agent or self.disturbances)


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
        _CountOrAuto,
        Meta(description="People on the pavements. `auto`: one for every 15 m of street, if there are vehicles."),
    ] = "auto"
    cross_green_s: Annotated[
        float,
        Meta(ge=0, le=600, description="Green time of the other roads at the ego's lights. 0 keeps the town's own."),
    ] = 4.0


_Weight = Annotated[float, Meta(ge=0, le=1e6)] | Literal["auto"]
_FIRST_FAMILIES = ("lead_stopped", "lead_braking", "cut_in", "blocked_lane", "red_light_runner", "crossing_pedestrian")


class HazardWeights(SettingsTable, frozen=True):
    """How often each family of scenario types is drawn. `auto` is 1 for each of its types that fits in the town."""

    lead_stopped: Annotated[_Weight, Meta(description="A car stands in the lane, then drives off.")] = "auto"
    lead_braking: Annotated[_Weight, Meta(description="The cars ahead brake hard.")] = "auto"
    cut_in: Annotated[_Weight, Meta(description="A car pulls in from the next lane, a parking space or a ramp.")] = (
        "auto"
    )
    blocked_lane: Annotated[_Weight, Meta(description="Something in the lane has to be passed.")] = "auto"
    red_light_runner: Annotated[_Weight, Meta(description="A vehicle crosses against its red light.")] = "auto"
    crossing_pedestrian: Annotated[_Weight, Meta(description="Someone steps into the road.")] = "auto"
    crossing_cyclist: Annotated[_Weight, Meta(description="Bicycles cross the ego's way.")] = "auto"
    emergency_vehicle: Annotated[_Weight, Meta(description="An emergency vehicle takes the right of way.")] = "auto"
    junction_flow: Annotated[_Weight, Meta(description="The ego turns across or into a flow of cars.")] = "auto"
    merge: Annotated[_Weight, Meta(description="The ego joins a flow, or crosses one to an exit.")] = "auto"
    oncoming_in_lane: Annotated[_Weight, Meta(description="Oncoming cars reach into the ego's lane.")] = "auto"
    parking_exit: Annotated[_Weight, Meta(description="The ego starts in a parking space.")] = "auto"
    control_loss: Annotated[_Weight, Meta(description="Debris upsets the steering.")] = "auto"
    traffic_light: Annotated[_Weight, Meta(description="The ego's light is held red or green.")] = "auto"
    plain_route: Annotated[_Weight, Meta(description="A turn or a lane change, with nothing staged.")] = "auto"
    other: Annotated[_Weight, Meta(description="Each family that only your own types have.")] = "auto"

    def per_type(self, family: str, types: int) -> float:
        """The weight of each of a family's types, if the town has room for this many of them."""
        weight: float | str = getattr(self, family if family in self.__struct_fields__ else "other")
        if not isinstance(weight, str):
            return weight / types
        # Settings that switch most of the first six off are meant to leave only the rest of those.
        most_are_off = sum(getattr(self, each) == 0 for each in _FIRST_FAMILIES) > len(_FIRST_FAMILIES) / 2
        return 0.0 if most_are_off and family not in _FIRST_FAMILIES else 1.0


class HazardSettings(SettingsTable, frozen=True):
    """The scenarios that the collector stages."""

    share: Annotated[float, Meta(ge=0, le=1, description="Share of generated routes that get a scenario.")] = 0.75
    drive_unstaged: Annotated[
        bool, Meta(description="Drive routes whose XML has scenario types that are not known, without those.")
    ] = False
    require_played: Annotated[
        bool, Meta(description="Reject a drive whose scenario did not confront the ego, and drive the route again.")
    ] = True
    types: Annotated[
        str, Meta(extra={"path_if": r"\.py$"}, description="A `file.py` or a module with scenario types of your own.")
    ] = ""
    weights: HazardWeights = HazardWeights()


class EvalSettings(SettingsTable, frozen=True):
    """How `eval` scores `collector.agent`. [eval.md](eval.md) describes it."""

    enabled: Annotated[
        bool, Meta(description="Evaluate, and publish no training data. `eval` and `--agent` set this.")
    ] = False
    evaluator: Annotated[
        str,
        Meta(
            extra=PATH,
            description="A checkout of the leaderboard, Bench2Drive or carla_garage, or its evaluator's file. By "
            "default, routewarden's own scenarios and scorer are used.",
        ),
    ] = ""
    paths: Annotated[
        tuple[str, ...],
        Meta(
            extra=PATH,
            description="More folders for that evaluator to import from, such as `scenario_runner` or CARLA's "
            "`PythonAPI/carla`.",
        ),
    ] = ()
    track: Annotated[
        Literal["", "SENSORS", "MAP", "SENSORS_QUALIFIER", "MAP_QUALIFIER"],
        Meta(description="That evaluator's track. By default `SENSORS`, or `MAP` for the expert."),
    ] = ""
    agent_timeout_s: Annotated[
        float, Meta(gt=0, le=86_400, description="Time for one step of the agent, after which it counts as hung.")
    ] = 300.0


class DriveSettings(Struct, frozen=True):
    collector: CollectorSettings = CollectorSettings()
    traffic: TrafficSettings = TrafficSettings()
    hazards: HazardSettings = HazardSettings()
    rig: Rig | None = None  # as the run read it at its start; by default, `collector.sensors` is read anew
    evaluation: bool = False  # the agent drives alone, or else the expert does, and no infraction ends a drive
    agent_start_s: float = 600.0  # for importing the agent, and for each `setup`
    agent_step_s: float = 60.0
    workdir: str = ""  # the agent's
    carla_root: str = ""
