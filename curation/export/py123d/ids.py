"""Which sensor of a rig has which of py123d's ids. It has a fixed set of them, each named for a place on the car."""

from typing import NamedTuple

from curation.export import matching
from curation.export.matching import Place
from routestore.errors import InputError
from routestore.frames.reader import RouteReader
from routestore.frames.rig import DepthCamera, RgbCamera, RigCamera, RigLidar, RigRadar


class SensorId(NamedTuple):
    number: int
    name: str


_CAMERAS = {
    SensorId(0, "pcam_f0"): Place(0),
    SensorId(1, "pcam_b0"): Place(180),
    SensorId(2, "pcam_l0"): Place(-55),
    SensorId(3, "pcam_l1"): Place(-110),
    SensorId(4, "pcam_l2"): Place(-145),
    SensorId(5, "pcam_r0"): Place(55),
    SensorId(6, "pcam_r1"): Place(110),
    SensorId(7, "pcam_r2"): Place(145),
}
_SPARE_CAMERAS = (SensorId(8, "pcam_stereo_l"), SensorId(9, "pcam_stereo_r"), SensorId(19, "pcam_d0"))
_MAX_CAMERA_DEG = 45.0
_LIDARS = {
    SensorId(2, "lidar_top"): (0.0, 0.0),
    SensorId(3, "lidar_front"): (1.5, 0.0),
    SensorId(4, "lidar_side_left"): (0.0, -1.0),
    SensorId(5, "lidar_side_right"): (0.0, 1.0),
    SensorId(6, "lidar_back"): (-1.5, 0.0),
    SensorId(7, "lidar_down"): (30.0, 0.0),  # the last to be taken
}
_RADAR_PLACES = {
    SensorId(2, "radar_front"): Place(0, (2.5, 0)),
    SensorId(3, "radar_front_left"): Place(-70, (1.5, -1)),
    SensorId(4, "radar_front_right"): Place(70, (1.5, 1)),
    SensorId(5, "radar_side_left"): Place(-90, (0, -1)),
    SensorId(6, "radar_side_right"): Place(90, (0, 1)),
    SensorId(7, "radar_back_left"): Place(-130, (-2.3, -0.7)),
    SensorId(8, "radar_back_right"): Place(130, (-2.3, 0.7)),
    SensorId(9, "radar_back"): Place(180, (-2.5, 0)),
    SensorId(10, "radar_rear_left"): Place(-130, (-30, -1)),  # these two are the last to be taken
    SensorId(11, "radar_rear_right"): Place(130, (-30, 1)),
}
_RADARS = {each: place._replace(name=each.name) for each, place in _RADAR_PLACES.items()}


class SensorIds(NamedTuple):
    colour: dict[SensorId, RgbCamera]
    depth: dict[SensorId, DepthCamera]
    lidars: dict[SensorId, RigLidar]
    radars: dict[SensorId, RigRadar]


def _view(camera: RigCamera) -> object:
    return camera.mount, camera.width, camera.height, camera.fov_deg


def _colour_ids(cameras: list[RgbCamera]) -> dict[SensorId, RgbCamera]:
    found = matching.match([camera for camera in cameras if not camera.twin_of], _CAMERAS, _MAX_CAMERA_DEG)
    free = [each for each in (*_SPARE_CAMERAS, *_CAMERAS) if each not in found]
    return found | dict(zip(free, [camera for camera in cameras if camera not in found.values()], strict=False))


def _depth_ids(cameras: list[DepthCamera], colour: dict[SensorId, RgbCamera]) -> dict[SensorId, DepthCamera]:
    """A depth camera has the id of the colour camera with its mount and lens, or else one that no such camera has."""
    found: dict[SensorId, DepthCamera] = {}
    for camera in cameras:
        alike = [each for each, other in colour.items() if _view(other) == _view(camera)]
        unused = [each for each in (*_SPARE_CAMERAS, *_CAMERAS) if each not in colour]
        if free := [each for each in (*alike, *unused) if each not in found]:
            found[free[0]] = camera
    return found


def _lidar_ids(lidars: list[RigLidar]) -> dict[SensorId, RigLidar]:
    """The only lidar is the top one. Of several, each is known by where it is, however it is turned."""
    free, found = dict(_LIDARS), {}
    for lidar in lidars[: len(free)]:
        away = {each: abs(complex(lidar.x - x, lidar.y - y)) for each, (x, y) in free.items()}
        nearest = min(away, key=away.__getitem__) if len(lidars) > 1 else next(iter(free))
        found[nearest] = lidar
        del free[nearest]
    return found


def of(route: RouteReader) -> SensorIds:
    """Raises InputError for a rig with more sensors of a type than there are ids."""
    sensors = matching.stored_sensors(route)
    colour = _colour_ids([sensor for sensor in sensors if isinstance(sensor, RgbCamera)])
    found = SensorIds(
        colour,
        _depth_ids([sensor for sensor in sensors if isinstance(sensor, DepthCamera)], colour),
        _lidar_ids([sensor for sensor in sensors if isinstance(sensor, RigLidar)]),
        matching.match([sensor for sensor in sensors if isinstance(sensor, RigRadar)], _RADARS),
    )
    placed = {
        sensor.name for group in (found.colour, found.depth, found.lidars, found.radars) for sensor in group.values()
    }
    kinds = ("rgb", "depth", "lidar", "radar")
    if extra := [sensor.name for sensor in sensors if sensor.kind in kinds and sensor.name not in placed]:
        raise InputError(
            f"The rig of {route.folder} does not fit py123d, which has ids for {len(_CAMERAS) + len(_SPARE_CAMERAS)} "
            f"views, {len(_LIDARS)} lidars and {len(_RADARS)} radars: none is left for {', '.join(extra)}. "
            "Collect with --set collector.sensors=lead, or export these routes with --format mcap."
        )
    return found
