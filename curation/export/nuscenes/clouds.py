"""The lidar's `.pcd.bin` and the radar's `.pcd`."""

import math

import numpy as np

from curation.export import axes
from curation.export.motion import reading
from routestore.frames import projection
from routestore.frames.projection import Floats
from routestore.frames.reader import RouteReader
from routestore.frames.rig import RigLidar, RigRadar

_RADAR_POINT = np.dtype(
    [
        *((name, "<f4") for name in ("x", "y", "z")),
        ("dyn_prop", "i1"),
        ("id", "<i2"),
        *((name, "<f4") for name in ("rcs", "vx", "vy", "vx_comp", "vy_comp")),
        *((name, "i1") for name in ("is_quality_valid", "ambig_state", "x_rms", "y_rms")),
        *((name, "i1") for name in ("invalid_state", "pdh0", "vx_rms", "vy_rms")),
    ]
)
_RADAR_NAMES = _RADAR_POINT.names or ()
_RADAR_HEADER = "\n".join(
    [
        "# .PCD v0.7 - Point Cloud Data file format",
        "VERSION 0.7",
        "FIELDS " + " ".join(_RADAR_NAMES),
        "SIZE " + " ".join(str(_RADAR_POINT[name].itemsize) for name in _RADAR_NAMES),
        "TYPE " + " ".join(_RADAR_POINT[name].kind.upper() for name in _RADAR_NAMES),
        "COUNT " + " ".join("1" for _ in _RADAR_NAMES),
        "WIDTH {0}\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {0}\nDATA binary\n",
    ]
)
_UNAMBIGUOUS = 3
_STATIONARY_MPS = 0.5


def lidar_pose(lidar: RigLidar) -> Floats:
    """To the ego's origin. However the lidar is turned, its frame has x right and y forward: VAD reads turns by it."""
    x, y, z = axes.points(lidar.mount[:3])
    return axes.placed(x, y, z, -math.pi / 2)


def write_lidar(route: RouteReader, lidars: list[RigLidar], task: tuple[int, str]) -> None:
    """Rows of x, y, z, intensity from 0 to 255, and ring, with 0 for the lowest beam."""
    index, path = task
    to_lidar, parts = axes.inverse(lidar_pose(lidars[0])), []
    for lidar in lidars:
        with reading(route.path(lidar.stream, index)):
            sweep = route.sweep(index, lidar.name)
        rows = np.empty((sweep.points.shape[1], 5), "<f4")
        rows[:, :3] = axes.cloud_columns(to_lidar, sweep.points).T
        rows[:, 3] = np.rint(255 * sweep.intensity)
        rows[:, 4] = 0 if lidar.xyz_only else lidar.channels - 1 - sweep.ring
        parts.append(rows)
    with open(path, "wb") as file:
        file.writelines(part.data for part in parts)


def radar_file(detections: projection.AnyFloats, own_velocity: Floats) -> bytes:
    """`own_velocity` is the radar's, in its own frame. CARLA measures radial velocity only, and no cross-section."""
    rays = axes.points(projection.radar_directions(detections).T)
    points = np.zeros(max(len(detections), 1), _RADAR_POINT)
    points["is_quality_valid"], points["ambig_state"], points["pdh0"] = 1, _UNAMBIGUOUS, 1
    if len(detections):
        relative, depth = detections[:, 0], detections[:, 3]
        over_ground = relative + rays @ own_velocity
        points["x"], points["y"], points["z"] = rays.T * depth
        points["vx"], points["vy"] = rays.T[:2] * relative
        points["vx_comp"], points["vy_comp"] = rays.T[:2] * over_ground
        points["dyn_prop"], points["id"] = np.abs(over_ground) < _STATIONARY_MPS, np.arange(len(points))
    else:
        points["x"] = points["y"] = points["z"] = math.nan  # the devkit's sign of an empty scan
    # The devkit wants a byte after the last point.
    return _RADAR_HEADER.format(len(points)).encode() + points.tobytes() + b"\n"


def radar_velocities(radar: RigRadar, to_axle: Floats, velocity: Floats, turn_rates: Floats) -> Floats:
    """Of the radar in its own frame, from those of the rear axle in the ego's."""
    pose = to_axle @ axes.mount(radar.mount)
    return np.asarray((velocity + np.cross(turn_rates, pose[:3, 3])) @ pose[:3, :3], np.float64)
