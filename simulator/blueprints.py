"""The blueprint library. Sizes are those that others have measured on CARLA 0.9.15, to a centimetre."""

from dataclasses import dataclass, replace

from simulator.errors import RefusedError
from simulator.wire import MARKER, Label, Record

BOOL, INT, FLOAT, STRING, COLOUR = range(5)
Attribute = tuple[str, int, list[str], bool]
"""Name, type, recommended values (the first is the default), and whether a client may change it."""

PAINTS = ["170,35,35", "35,70,150", "215,215,215", "40,40,45", "130,135,140", "200,160,40", "45,110,70"]
LABELS = {"car": Label.CAR, "van": Label.CAR, "truck": Label.TRUCK, "motorcycle": Label.MOTORCYCLE}
VEHICLES = {  # name in the UE5 releases, base type, special type, generation, half sizes, mass
    "lincoln.mkz_2020": ("lincoln.mkz", "car", "", 2, (2.446, 0.918, 0.745), 1696),
    "lincoln.mkz_2017": ("", "car", "", 1, (2.45, 1.06, 0.76), 1700),
    "audi.tt": ("", "car", "", 1, (2.09, 1.0, 0.69), 1300),
    "tesla.model3": ("", "car", "electric", 1, (2.4, 1.08, 0.74), 1850),
    "mini.cooper_s": ("", "car", "", 1, (1.9, 0.99, 0.74), 1130),
    "mini.cooper_s_2021": ("mini.cooper", "car", "", 2, (2.28, 1.05, 0.88), 1150),
    "nissan.patrol_2021": ("nissan.patrol", "car", "", 2, (2.78, 1.07, 1.02), 2350),
    "mercedes.coupe_2020": ("", "car", "", 2, (2.34, 0.91, 0.72), 1650),
    "dodge.charger_2020": ("dodge.charger", "car", "", 2, (2.5, 0.94, 0.77), 1900),
    "dodge.charger_police_2020": ("dodgecop.charger", "car", "emergency", 2, (2.62, 0.96, 0.82), 1900),
    "ford.crown": ("taxi.ford", "car", "taxi", 2, (2.68, 0.9, 0.79), 1750),
    "ford.ambulance": ("ambulance.ford", "van", "emergency", 2, (3.18, 1.18, 1.22), 3000),
    "mercedes.sprinter": ("sprinter.mercedes", "van", "", 2, (2.96, 0.99, 1.28), 2400),
    "volkswagen.t2_2021": ("", "van", "", 2, (2.22, 0.89, 0.99), 1600),
    "carlamotors.carlacola": ("carlacola.actors", "truck", "", 1, (2.6, 1.31, 1.23), 5500),
    "carlamotors.firetruck": ("", "truck", "emergency", 2, (4.23, 1.45, 1.91), 12000),
    "yamaha.yzf": ("", "motorcycle", "", 1, (1.1, 0.43, 0.8), 280),
    "kawasaki.ninja": ("", "motorcycle", "", 1, (1.02, 0.4, 0.76), 270),
    "vespa.zx125": ("", "motorcycle", "", 1, (0.91, 0.43, 0.8), 200),
    "diamondback.century": ("", "bicycle", "", 1, (0.83, 0.3, 0.81), 90),
    "bh.crossbike": ("", "bicycle", "", 1, (0.75, 0.43, 0.8), 90),
    "gazelle.omafiets": ("", "bicycle", "", 1, (0.92, 0.33, 0.89), 90),
}
WITHOUT_LIGHTS = ("mini.cooper_s", "diamondback.century", "bh.crossbike", "gazelle.omafiets")
WRONG_HALF_SIZES = {  # as people have had them from UE4 releases
    "vehicle.yamaha.yzf": (0.0, 0.0, 0.0),
    "vehicle.diamondback.century": (0.0, 0.0, 0.81),
    "vehicle.bh.crossbike": (0.75, 0.0, 0.8),
    "vehicle.gazelle.omafiets": (0.92, 0.33, 250.0),
}
WALKERS = {  # gender, age, generation, half height
    "0001": ("female", "adult", 1, 0.93), "0004": ("male", "adult", 1, 0.93), "0009": ("female", "child", 1, 0.55),
    "0015": ("female", "adult", 2, 0.93), "0016": ("male", "adult", 2, 0.93),
}  # fmt: skip
PROPS = {
    "mesh": (2.2, 0.9, 0.75), "constructioncone": (0.17, 0.17, 0.29), "trafficcone01": (0.44, 0.44, 0.57),
    "streetbarrier": (0.61, 0.19, 0.53), "trafficwarning": (1.19, 1.44, 1.78), "container": (0.97, 0.51, 0.86),
    "warningaccident": (0.65, 0.53, 0.93), "warningconstruction": (0.65, 0.53, 0.93), "barrel": (0.24, 0.24, 0.4),
    "vendingmachine": (0.44, 0.55, 1.05), "advertisement": (0.77, 0.14, 1.22), "busstop": (1.94, 0.95, 1.37),
    "busstoplb": (0.95, 1.94, 1.37), "haybalelb": (0.62, 0.6, 0.6), "foodcart": (1.14, 2.32, 1.79),
    "box01": (0.33, 0.33, 0.35), "dirtdebris01": (0.93, 0.76, 0.07), "dirtdebris02": (0.93, 0.76, 0.07),
    "dirtdebris03": (0.93, 0.76, 0.09), MARKER.split(".")[-1]: (0.1, 0.1, 0.1),
}  # fmt: skip
PARKED_MESHES = {  # what the leaderboard puts in `static.prop.mesh`
    "SM_LincolnParked": (2.45, 1.12, 0.76), "SM_ChargerParked": (2.5, 1.05, 0.77),
    "SM_VolkswagenT2_2021_Parked": (2.22, 0.94, 0.99), "SM_FordCrown_parked": (2.68, 0.97, 0.79),
    "SM_NissanPatrol2021_parked": (2.78, 1.22, 1.02), "SM_MercedesCCC_Parked": (2.34, 1.0, 0.73),
    "SM_TeslaM3_parked": (2.4, 1.08, 0.74), "SM_Mini2021_parked": (2.28, 1.09, 0.88),
}  # fmt: skip
MAX_MESH_SCALE = 1.5
"""No body may be longer than the fire truck, or its collisions would be missed."""


@dataclass(frozen=True)
class Blueprint:
    attributes: list[Attribute]
    half: tuple[float, float, float] = (0.0, 0.0, 0.0)
    label: Label = Label.DYNAMIC
    mass_kg: float = 0.0


def with_mesh(blueprint: Blueprint, attributes: dict[str, str]) -> Blueprint:
    """`static.prop.mesh` has the size of the mesh and the scale that it is given."""
    mesh = attributes.get("mesh_path", "").rpartition(".")[2]
    if mesh not in PARKED_MESHES:
        return blueprint
    scale = float(attributes.get("scale", 1))
    if not 0 < scale <= MAX_MESH_SCALE:
        raise RefusedError(f"the stand-in takes a mesh's scale from above 0 to {MAX_MESH_SCALE}, not {scale}")
    x, y, z = (scale * half for half in PARKED_MESHES[mesh])
    return replace(blueprint, half=(x, y, z), label=Label.CAR)


def _attributes(modifiable: bool, **defaults: bool | float | str) -> list[Attribute]:
    types = {bool: BOOL, int: INT, float: FLOAT, str: STRING}
    return [(name, types[type(value)], [str(value).lower()], modifiable) for name, value in defaults.items()]


def _sensors() -> dict[str, list[Attribute]]:
    timed = _attributes(True, sensor_tick=0.0)
    camera = timed + _attributes(
        True, image_size_x=800, image_size_y=600, fov=90.0, lens_circle_falloff=5.0, lens_circle_multiplier=0.0,
        lens_k=-1.0, lens_kcube=0.0, lens_x_size=0.08, lens_y_size=0.08,
    )  # fmt: skip
    effects = _attributes(
        True, enable_postprocess_effects=True, gamma=2.2, motion_blur_intensity=0.45, exposure_mode="histogram",
        chromatic_aberration_intensity=0.0, chromatic_aberration_offset=0.0, bloom_intensity=0.675,
        lens_flare_intensity=0.1,
    )  # fmt: skip
    lidar = _attributes(
        True, channels=32, range=10.0, points_per_second=56000, rotation_frequency=10.0, upper_fov=10.0,
        lower_fov=-30.0, horizontal_fov=360.0, atmosphere_attenuation_rate=0.004, dropoff_general_rate=0.45,
        dropoff_intensity_limit=0.8, dropoff_zero_intensity=0.4, noise_stddev=0.0,
    )  # fmt: skip
    radar = _attributes(True, horizontal_fov=30.0, vertical_fov=30.0, range=100.0, points_per_second=1500)
    noisy = timed + _attributes(True, noise_seed=0)
    imu = {f"noise_{kind}_{axis}": 0.0 for kind in ("accel_stddev", "gyro_stddev", "gyro_bias") for axis in "xyz"}
    gnss = {f"noise_{axis}_{kind}": 0.0 for axis in ("alt", "lat", "lon") for kind in ("stddev", "bias")}
    return {
        "camera.rgb": camera + effects,
        "camera.depth": camera,
        "camera.semantic_segmentation": camera,
        "camera.instance_segmentation": camera,
        "lidar.ray_cast": noisy + lidar,
        "other.radar": noisy + radar,
        "other.imu": noisy + _attributes(True, **imu),
        "other.gnss": noisy + _attributes(True, **gnss),
        "other.collision": [],
        "other.lane_invasion": [],
    }


def library(profile: str) -> dict[str, Blueprint]:
    blueprints = {f"sensor.{name}": Blueprint(attributes) for name, attributes in _sensors().items()}
    for name, (renamed, base, special, generation, half, mass) in VEHICLES.items():
        if profile == "ue4" or renamed:
            two_wheels = base in ("bicycle", "motorcycle")
            attributes = _attributes(
                False, number_of_wheels=2 if two_wheels else 4, base_type=base, special_type=special, object_type="",
                generation=generation if profile == "ue4" else 3, has_lights=name not in WITHOUT_LIGHTS,
                has_dynamic_doors=generation == 2,
            )  # fmt: skip
            attributes += [("color", COLOUR, PAINTS, True), *_attributes(True, sticky_control=True)]
            blueprint = Blueprint(attributes, half, LABELS.get(base, Label.BICYCLE), mass)
            blueprints[f"vehicle.{name if profile == 'ue4' else renamed}"] = blueprint
    for number, (gender, age, generation, height) in WALKERS.items():
        attributes = _attributes(False, gender=gender, age=age, generation=generation)
        attributes += [("speed", FLOAT, ["0.0", "1.7", "4.0"], True), *_attributes(True, is_invincible=True)]
        blueprints[f"walker.pedestrian.{number}"] = Blueprint(attributes, (0.19, 0.19, height), Label.PEDESTRIAN, 75)
    for name, half in PROPS.items():
        attributes = _attributes(True, mesh_path="", scale=1.0, mass=0.0) if name == "mesh" else []
        blueprints[f"static.prop.{name}"] = Blueprint(attributes, half)
    return blueprints


def definitions(blueprints: dict[str, Blueprint], version: str) -> list[Record]:
    first_type = 1 if version == "0.9.16" else 0
    common = _attributes(True, role_name="default", ros_name="")
    return [
        [
            uid,
            type_id,
            type_id.replace(".", ","),
            [
                [name, kind + first_type, values[0], values, modifiable, False]
                for name, kind, values, modifiable in common + blueprint.attributes
            ],
        ]
        for uid, (type_id, blueprint) in enumerate(blueprints.items(), 1)
    ]
