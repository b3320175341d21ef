"""Which sensor of a rig is which of nuScenes' channels."""

from typing import NamedTuple

from curation.export import matching
from curation.export.matching import Place
from curation.export.nuscenes.names import SAMPLES_HZ
from routestore.errors import InputError
from routestore.frames.presets import PRESETS
from routestore.frames.reader import RouteReader
from routestore.frames.rig import RgbCamera, RigLidar, RigRadar
from routestore.frames.streams import BOXES

LIDAR = "LIDAR_TOP"
_MAX_CAMERA_DEG = 30.0
_MAX_RADAR_DEG = 120.0
_CAMERAS = {camera.name: Place(camera.yaw) for camera in PRESETS["nuscenes"].cameras}
_RADARS = {radar.name: Place(radar.yaw, (radar.x, radar.y), radar.name) for radar in PRESETS["nuscenes"].radars}


class Channels(NamedTuple):
    cameras: dict[str, RgbCamera]
    lidars: list[RigLidar]  # all are merged into the one channel, at the first one's mount
    radars: dict[str, RigRadar]
    left_out: list[str]


def of(route: RouteReader) -> Channels:
    """Raises InputError for a rig that converters could not read. Further cameras and radars get channels too."""
    sensors = matching.stored_sensors(route)
    colour = [sensor for sensor in sensors if isinstance(sensor, RgbCamera)]
    all_radars = [sensor for sensor in sensors if isinstance(sensor, RigRadar)]
    cameras = matching.match([camera for camera in colour if not camera.twin_of], _CAMERAS, _MAX_CAMERA_DEG)
    lidars = [sensor for sensor in sensors if isinstance(sensor, RigLidar)]
    lacks = (
        [f"a colour camera for {', '.join(missing)}"] if (missing := [n for n in _CAMERAS if n not in cameras]) else []
    )
    if not lidars:
        lacks.append("a lidar")
    if not route.has(BOXES):
        lacks.append("boxes")
    if route.rig.rate_hz % SAMPLES_HZ:
        lacks.append(f"a rate that {SAMPLES_HZ} Hz divides (it has {route.rig.rate_hz} Hz)")
    if lacks:
        raise InputError(
            f"The rig of {route.folder} does not fit nuScenes: it lacks {' and '.join(lacks)}. "
            "Collect with --set collector.sensors=nuscenes, or export these routes with --format py123d."
        )
    radars = matching.match(all_radars, _RADARS, _MAX_RADAR_DEG)
    cameras |= {f"CAM_EXTRA_{each.name.upper()}": each for each in colour if each not in cameras.values()}
    radars |= {f"RADAR_EXTRA_{each.name.upper()}": each for each in all_radars if each not in radars.values()}
    # The CAN bus has the ego's motion, which is what an IMU and a GNSS are for.
    left_out = [sensor.name for sensor in sensors if sensor.kind in ("depth", "semantics", "instances")]
    return Channels(cameras, lidars, radars, left_out + [stream.name for stream in route.rig.birds_eye_streams])
