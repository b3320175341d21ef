"""The rigs that `collector.sensors` can name. Their mounts are made for the Lincoln MKZ."""

from collections.abc import Collection
from typing import Any

from msgspec.structs import replace

from routestore.frames import streams
from routestore.frames.rig import (
    AnyCamera,
    AnySensor,
    DepthCamera,
    RgbCamera,
    Rig,
    RigGnss,
    RigImu,
    RigLidar,
    RigRadar,
    SemanticCamera,
    Twin,
    twin_of,
)

# What the SimLingo and carla_garage loaders expect. Their shifted camera turns about itself.
_VIEW: dict[str, Any] = {"x": -1.5, "y": 0.0, "z": 2.0, "width": 1024, "height": 512, "fov_deg": 110.0}
FRONT_CAMERA = RgbCamera(name=streams.RGB.name, **_VIEW)
ROOF_LIDAR = RigLidar(name=streams.LIDAR.name, x=0.0, y=0.0, z=2.5, yaw=-90.0, xyz_only=True)
_SEMANTICS = SemanticCamera(name=streams.SEMANTICS.name, **_VIEW)
_DEPTH = DepthCamera(name=streams.DEPTH.name, bits=8, range_m=streams.DEPTH_RANGE_M, **_VIEW)
_SIMLINGO_TWIN = Twin(max_translation=1.5, max_rotation=20.0, pivot_x=FRONT_CAMERA.x)
_GARAGE_TWIN = Twin(max_translation=1.0, max_rotation=5.0, pivot_x=FRONT_CAMERA.x)

_NUSCENES_REAR_AXLE_X = -1.4  # nuScenes measures from there, with y to the left


def _with_twins(*cameras: AnyCamera) -> tuple[AnyCamera, ...]:
    return tuple(each for camera in cameras for each in (camera, twin_of(camera)))


def _at(x: float, y: float, z: float, yaw: float = 0.0) -> dict[str, Any]:
    return {"x": float(x), "y": float(y), "z": float(z), "yaw": float(yaw)}


def _nuscenes() -> Rig:
    """The calibration of one of nuScenes' cars. The lenses are those that its focal lengths give."""

    def at(x: float, y: float, z: float, yaw: float) -> dict[str, Any]:
        return _at(round(x + _NUSCENES_REAR_AXLE_X, 3), 0 - y, z, 0 - yaw)

    cameras = {
        "CAM_FRONT": (at(1.722, 0.005, 1.495, 0.6), 65.0),
        "CAM_FRONT_LEFT": (at(1.575, 0.501, 1.507, 55.3), 65.0),
        "CAM_FRONT_RIGHT": (at(1.581, -0.499, 1.517, -57.6), 65.0),
        "CAM_BACK_LEFT": (at(1.049, 0.483, 1.562, 108.6), 65.0),
        "CAM_BACK_RIGHT": (at(1.059, -0.467, 1.551, -112.5), 65.0),
        "CAM_BACK": (at(0.055, 0.011, 1.568, 179.5), 90.0),
    }
    # The Lincoln is longer than nuScenes' car, so the front and back radars are moved out to its bumpers.
    radars = {
        "RADAR_FRONT": at(3.412, 0, 0.5, -0.3) | {"x": 2.5},
        "RADAR_FRONT_LEFT": at(2.422, 0.95, 0.78, 90.7),
        "RADAR_FRONT_RIGHT": at(2.422, -0.95, 0.77, -89.7),
        "RADAR_BACK_LEFT": at(-0.562, 0.628, 0.53, 174.7) | {"x": -2.5},
        "RADAR_BACK_RIGHT": at(-0.562, -0.618, 0.53, -175.0) | {"x": -2.5},
    }
    beams: dict[str, Any] = {"horizontal_fov_deg": 90.0, "vertical_fov_deg": 4.0, "points_per_second": 2500}
    spin: dict[str, Any] = {"channels": 32, "rotation_hz": 20, "points_per_second": 695_000, "drop_off": False}
    sensors: list[AnySensor] = [
        *(RgbCamera(name=name, width=1600, height=900, fov_deg=fov, **place) for name, (place, fov) in cameras.items()),
        RigLidar(name="LIDAR_TOP", range_m=100.0, **spin, **at(0.986, 0, 1.840, -90)),
        *(RigRadar(name=name, **beams, **place) for name, place in radars.items()),
        RigImu(name="imu", **at(0, 0, 0, 0)),
        RigGnss(name="gnss", **at(0, 0, 0, 0)),
    ]
    return Rig(name="nuscenes", rate_hz=10, sensors=tuple(sensors))


def _bench2drive() -> Rig:
    cameras = {
        "rgb_front": (_at(0.8, 0, 1.6), 70.0),
        "rgb_front_left": (_at(0.27, -0.55, 1.6, -55), 70.0),
        "rgb_front_right": (_at(0.27, 0.55, 1.6, 55), 70.0),
        "rgb_back_left": (_at(-0.32, -0.55, 1.6, -110), 70.0),
        "rgb_back_right": (_at(-0.32, 0.55, 1.6, 110), 70.0),
        "rgb_back": (_at(-2.0, 0, 1.6, 180), 110.0),
    }
    radars = {
        "radar_front": _at(2.27, 0, 0.48),
        "radar_front_left": _at(1.21, -0.85, 0.74, -90),
        "radar_front_right": _at(1.21, 0.85, 0.74, 90),
        "radar_back_left": _at(-2.0, -0.67, 0.51, -90),
        "radar_back_right": _at(-2.0, 0.67, 0.51, 90),  # Bench2Drive's script points it left, through the car
    }
    sensors: list[AnySensor] = [
        *(RgbCamera(name=name, width=1600, height=900, fov_deg=fov, **place) for name, (place, fov) in cameras.items()),
        RigLidar(name="lidar", drop_off=False, **_at(-0.39, 0, 1.84)),
        *(RigRadar(name=name, **place) for name, place in radars.items()),
        RigImu(name="imu", **_at(-1.4, 0, 0)),
        RigGnss(name="gnss", **_at(-1.4, 0, 0)),
    ]
    return Rig(name="bench2drive", rate_hz=10, sensors=tuple(sensors))


def _lead() -> Rig:
    cameras = {
        "rgb_front": _at(0.25, 0, 2.25),
        "rgb_front_left": _at(0, -0.3, 2.25, -57.5),
        "rgb_front_right": _at(0, 0.3, 2.25, 57.5),
        "rgb_back_left": _at(-0.3, -0.3, 2.25, -122.5),
        "rgb_back_right": _at(-0.3, 0.3, 2.25, 122.5),
        "rgb_back": _at(-0.55, 0, 2.25, 180),
    }
    radars = {
        "radar_front_left": _at(2.6, 0, 0.6, -45),
        "radar_front_right": _at(2.6, 0, 0.6, 45),
        "radar_back_right": _at(-2.6, 0, 0.6, 135),
        "radar_back_left": _at(-2.6, 0, 0.6, 225),
    }
    sensors: list[AnySensor] = [
        *(RgbCamera(name=name, width=384, height=384, fov_deg=60.0, **place) for name, place in cameras.items()),
        RigLidar(name="lidar_front", **_at(1, 0, 2.5, -90)),
        RigLidar(name="lidar_back", **_at(-1, 0, 2.5, -270)),
        *(RigRadar(name=name, horizontal_fov_deg=90.0, vertical_fov_deg=0.1, **at) for name, at in radars.items()),
        RigImu(name="imu", **_at(0, 0, 0)),
        RigGnss(name="gnss", **_at(0, 0, 0)),
    ]
    return Rig(name="lead", rate_hz=4, sensors=tuple(sensors))


CAMERA = Rig(name="camera", sensors=_with_twins(FRONT_CAMERA), twin=_SIMLINGO_TWIN)
SIMLINGO = Rig(name="simlingo", sensors=(*CAMERA.sensors, ROOF_LIDAR), twin=_SIMLINGO_TWIN)
GARAGE = Rig(
    name="garage",
    sensors=(*_with_twins(FRONT_CAMERA, _SEMANTICS, _DEPTH), ROOF_LIDAR),
    twin=_GARAGE_TWIN,
    birds_eye=True,
)
PRESETS = {rig.name: rig for rig in (CAMERA, SIMLINGO, GARAGE, _nuscenes(), _bench2drive(), _lead())}

# Of a route that has no rig of its own, by the name of the folder. Another tool's route may have further streams.
KNOWN_STREAMS = {stream.name: stream for stream in GARAGE.streams}


def for_folders(names: Collection[str]) -> Rig:
    """The rig of a route that does not say which it has: the loaders' sensors, as far as it has their folders."""
    known = KNOWN_STREAMS.keys() & {*names, *(stream.name for stream in CAMERA.streams)}
    for rig in (CAMERA, SIMLINGO, GARAGE):
        if known == {stream.name for stream in rig.streams}:
            return rig
    sensors = tuple(sensor for sensor in GARAGE.sensors if sensor.name in known)
    return replace(GARAGE, name="", sensors=sensors, birds_eye=streams.BIRDS_EYE.name in known)
