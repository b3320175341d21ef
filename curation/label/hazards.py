"""What a hazard is, and those that come with routewarden. The vocabulary is this project's own."""

from typing import Annotated

from msgspec import Meta, Struct

from routestore.situations import Situation

ID_PATTERN = r"^H[0-3]-[A-Z]{2,8}-[0-9]{2,4}\Z"  # level, trigger, number
HazardId = Annotated[str, Meta(pattern=ID_PATTERN)]
DATASET, RECORDING, SPAN, INSTANCE = range(4)
MIN_INSTANCE_FRAMES = 5
OWN_FAMILY = "other"  # in a cue, any family of the user's own scenario types


def level_of(hazard_id: str) -> int:
    return int(hazard_id[1])


class HazardDefinition(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    id: HazardId
    type: Annotated[str, Meta(pattern=r"^\w[\w -]{0,79}\Z")]
    trigger_condition: Annotated[str, Meta(pattern=r"\S", max_length=1000)]
    cues: tuple[str, ...] = ()  # what `label auto` knows it by, such as "tag:V_BLUR"
    collect: Situation = Situation()  # what to ask `run` for, where the cues do not say
    critical: bool = False
    crash_share: Annotated[float, Meta(ge=0, le=1e12)] = 0.0


# Catalogues that users wrote for version 0.2.0 may have the types of these. The user's hazard then takes the place.
GIVE_WAY = ("H2-EGO-03", "H2-EGO-04", "H2-JUN-01", "H3-VEH-06", "H3-VEH-07", "H3-VEH-08", "H3-VEH-09", "H3-VRU-03")

# Crash shares are percentages from NHTSA's pre-crash typology, DOT HS 810 767, table 13. It has no entry for a blocked
# lane, which takes the share of its commonest obstacle, an animal.
BUILT_IN = (
    HazardDefinition("H0-SRC-01", "simulated", "All sensor data comes from a simulator.", ("source:route",)),
    HazardDefinition(
        "H0-SRC-02", "stand_in", "The pictures are the stand-in's drawings, not CARLA's.", ("source:standin",)
    ),
    HazardDefinition("H1-ENV-01", "rain", "It rains.", ("sky:rain",)),
    HazardDefinition("H1-ENV-02", "fog", "Fog shortens the view.", ("sky:fog",)),
    HazardDefinition("H1-ENV-03", "night", "The sun is below the horizon.", ("daytime:night",)),
    HazardDefinition("H1-ENV-04", "low_sun", "The sun is under 20 degrees high.", ("daytime:low sun",)),
    HazardDefinition("H2-SEN-01", "camera_blur", "The picture is blurred.", ("tag:V_BLUR",)),
    HazardDefinition("H2-SEN-02", "camera_dark", "The picture is underexposed.", ("tag:V_LOWLUX",)),
    HazardDefinition("H2-SEN-03", "lidar_sparse", "The lidar returns few points.", ("tag:L_SPARSE",)),
    HazardDefinition("H2-SEN-04", "lidar_weak", "The lidar's returns are weak.", ("tag:L_LOWLUX",)),
    HazardDefinition("H2-SEN-05", "sync_loss", "The sensors are out of step.", ("tag:SYNC_LOSS",)),
    HazardDefinition("H2-EGO-01", "hard_braking", "The ego brakes hard.", ("rule:hard_braking",)),
    HazardDefinition("H2-EGO-02", "swerve", "The ego steers hard to one side, and back.", ("rule:swerve",)),
    HazardDefinition(
        "H2-EGO-03",
        "control_loss",
        "The ego drives over debris that upsets its steering.",
        ("staged:control_loss",),
        crash_share=8.90,
    ),
    HazardDefinition("H2-EGO-04", "parking_exit", "The ego pulls out of a parking space.", ("staged:parking_exit",)),
    HazardDefinition(
        "H2-JUN-01",
        "traffic_light",
        "The ego comes up to a traffic light whose colour the scenario sets.",
        ("staged:traffic_light",),
    ),
    HazardDefinition(
        "H3-VEH-01",
        "lead_stopped",
        "A vehicle stands in the ego's lane.",
        ("staged:lead_stopped", "rule:standing_obstacle/vehicle"),
        crash_share=16.41,
    ),
    HazardDefinition(
        "H3-VEH-02",
        "lead_braking",
        "A vehicle ahead in the ego's lane brakes hard.",
        ("staged:lead_braking", "rule:lead_braking"),
        crash_share=7.20,
    ),
    HazardDefinition(
        "H3-VEH-03",
        "cut_in",
        "A vehicle moves into the ego's lane, close ahead.",
        ("staged:cut_in", "rule:cut_in"),
        critical=True,
        crash_share=5.69,
    ),
    HazardDefinition(
        "H3-VEH-04",
        "red_light_runner",
        "A vehicle enters the junction on red while the ego has green.",
        ("staged:red_light_runner",),
        critical=True,
        crash_share=4.27,
    ),
    HazardDefinition(
        "H3-VEH-05",
        "crossing_vehicle",
        "A vehicle drives across the path of the moving ego.",
        ("rule:crossing_vehicle",),
        crash_share=4.44,
    ),
    HazardDefinition(
        "H3-VEH-06",
        "emergency_vehicle",
        "An emergency vehicle takes the right of way at a junction, or comes up from behind.",
        ("staged:emergency_vehicle",),
    ),
    HazardDefinition(
        "H3-VEH-07",
        "junction_flow",
        "At a junction, the ego has to cross or join a flow of cars that do not yield.",
        ("staged:junction_flow",),
        crash_share=7.32,
    ),
    HazardDefinition("H3-VEH-08", "merge", "The ego joins a lane of cars that do not yield.", ("staged:merge",)),
    HazardDefinition(
        "H3-VEH-09", "oncoming_in_lane", "Oncoming cars reach into the ego's lane.", ("staged:oncoming_in_lane",)
    ),
    HazardDefinition(
        "H3-OBJ-01",
        "blocked_lane",
        "A crashed or parked vehicle, an open door, roadworks or slow cyclists block some or all of the ego's lane.",
        ("staged:blocked_lane", "rule:standing_obstacle/static"),
        crash_share=5.13,
    ),
    HazardDefinition(
        "H3-OBJ-02",
        "near_collision",
        "Something in the ego's path is moments from contact.",
        ("rule:near_collision",),
        critical=True,
    ),
    HazardDefinition(
        "H3-VRU-01",
        "crossing_pedestrian",
        "A pedestrian is in the ego's path, or enters it.",
        ("staged:crossing_pedestrian", "rule:person_in_path/walker"),
        critical=True,
        crash_share=0.66,
    ),
    HazardDefinition(
        "H3-VRU-02",
        "person_at_night",
        "The ego closes on a pedestrian or cyclist in its path, in the dark.",
        ("rule:person_at_night",),
        collect=Situation(hazard="crossing_pedestrian", daytime="night"),
        critical=True,
    ),
    HazardDefinition(
        "H3-VRU-03",
        "crossing_cyclist",
        "A cyclist crosses the ego's way.",
        ("staged:crossing_cyclist", "rule:person_in_path/bicycle"),
        critical=True,
    ),
)
