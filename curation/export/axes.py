"""The change from CARLA's left-handed axes, with y to the right, to the right-handed ones of every export format.

It is a mirror: y changes sign, and so do yaw and pitch.
Here, points are rows of x, y and z, and a pose is a 4x4 matrix.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from routestore.frames import projection
from routestore.frames.projection import Floats
from routestore.frames.rig import Mount, Rig, RigVehicle

_MIRROR = np.array([1.0, -1.0, 1.0])
_POSE_MIRROR = np.outer((*_MIRROR, 1.0), (*_MIRROR, 1.0))
OPTICAL = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])  # x right, y down and z forward

_LINCOLN = RigVehicle(blueprint="vehicle.lincoln.mkz_2020", extent=(2.45, 0.92, 0.745), centre=(0.0, 0.0, 0.745))
_AXLE_SHARE = 1.4 / 2.45  # of its half length, the Lincoln's axles lie this far from its middle


def points(carla_points: ArrayLike) -> Floats:
    """Also for velocities and accelerations. Adding 0 turns -0 into 0."""
    return np.asarray(np.asarray(carla_points) * _MIRROR + 0.0, np.float64)


def turn_rates(carla_rates: ArrayLike) -> Floats:
    """A mirror reverses the sense of each rotation too."""
    return 0.0 - points(carla_rates)


def pose(carla_matrix: ArrayLike) -> Floats:
    """One, or a stack of them."""
    return np.asarray(np.asarray(carla_matrix) * _POSE_MIRROR + 0.0, np.float64)


def mount(sensor_mount: Mount) -> Floats:
    """From a sensor's frame, with x the way it looks, to that of the ego's origin."""
    return pose(projection.to_ego(sensor_mount))


def placed(x: float, y: float, z: float, yaw: float = 0.0) -> Floats:
    """A level pose, from values that are right-handed already."""
    cos, sin = math.cos(yaw), math.sin(yaw)
    return np.array([[cos, -sin, 0, x], [sin, cos, 0, y], [0, 0, 1, z], [0, 0, 0, 1]], np.float64)


def inverse(one_pose: Floats) -> Floats:
    return np.asarray(np.linalg.inv(one_pose), np.float64)


def cloud_columns(to: Floats, carla_cloud: projection.AnyFloats) -> np.ndarray[Any, np.dtype[np.float32]]:
    """A cloud of three rows in CARLA's ego frame, mirrored and then moved by `to`. It stays three rows."""
    turn, shift = (to[:3, :3] * _MIRROR).astype(np.float32), to[:3, 3:].astype(np.float32)
    return np.asarray(np.einsum("ij,jn->in", turn, carla_cloud.astype(np.float32, copy=False)) + shift)


def quaternions(poses: Floats) -> Floats:
    """w, x, y and z, with w not negative, for one pose or a stack."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = np.moveaxis(poses[..., :3, :3], (-2, -1), (0, 1))
    # Each row is the quaternion times one of its own parts. The row of the largest part is the most exact.
    rows = np.array(
        [
            [1 + xx + yy + zz, zy - yz, xz - zx, yx - xy],
            [zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx],
            [xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy],
            [yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz],
        ]
    )
    rows = np.moveaxis(rows, (0, 1), (-2, -1))
    largest = np.einsum("...ii->...i", rows).argmax(axis=-1)
    best = np.take_along_axis(rows, largest[..., None, None], axis=-2)[..., 0, :]
    length = np.linalg.norm(best, axis=-1, keepdims=True)
    return np.asarray(best / np.where(best[..., :1] < 0, -length, length) + 0.0, np.float64)


def position_and_quaternion(poses: Floats) -> Floats:
    """Seven numbers for each pose: x, y, z, and then w, x, y, z."""
    return np.concatenate([poses[..., :3, 3], quaternions(poses)], axis=-1)


def vehicle(rig: Rig) -> RigVehicle:
    """A route that does not say was driven with the Lincoln."""
    return rig.vehicle or _LINCOLN


def axles_x(rig: Rig) -> tuple[float, float]:
    """The front and the rear one. Where the server gave none, they lie as the Lincoln's do."""
    ego = vehicle(rig)
    if ego.front_axle_x is not None and ego.rear_axle_x is not None and ego.front_axle_x > ego.rear_axle_x:
        return ego.front_axle_x, ego.rear_axle_x
    away = round(_AXLE_SHARE * ego.extent[0], 3)
    return ego.centre[0] + away, ego.centre[0] - away


def rear_axle(rig: Rig) -> Floats:
    """From the ego frame of nuScenes and py123d, on the ground under the rear axle, to that of the ego's origin."""
    return placed(axles_x(rig)[1], 0.0, 0.0)
