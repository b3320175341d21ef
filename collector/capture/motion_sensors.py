"""The files of the radar, the IMU and the GNSS.

A server works out the radar's own velocity and the IMU's acceleration from the sensor's last positions. When a large
map moves its origin, those positions jump by kilometres, and the readings of one or two ticks are nonsense.
"""

import io
import math
from collections.abc import Callable, Mapping

import carla
import numpy as np

from collector.geometry import point
from routestore.frames import projection
from routestore.frames.clock import TICK_S
from routestore.frames.labels import GRAVITY_MPS2, GnssReading, ImuReading
from routestore.frames.rig import RigImu

_IMPOSSIBLE_MPS = 1000.0
_IMPOSSIBLE_MPS2 = 5000.0


def radar_npy(scan: carla.RadarMeasurement) -> bytes:
    """The scan of a tick on which the origin moved is saved empty."""
    detections = np.frombuffer(scan.raw_data, np.float32).reshape(-1, 4)
    if (np.abs(detections[:, 0]) > _IMPOSSIBLE_MPS).any():
        detections = detections[:0]
    file = io.BytesIO()
    np.save(file, detections[np.isfinite(detections).all(axis=1)])
    return file.getvalue()


def _felt_by_poses(imu: RigImu, frame: int, pose_at: Callable[[int], carla.Transform]) -> projection.Floats:
    """The server's own formula, on world positions. The result is in the ego's axes."""
    matrices = np.array([pose_at(frame - age).get_matrix() for age in range(3)])
    now, before, earlier = (matrices @ (imu.x, imu.y, imu.z, 1.0))[:, :3]
    return np.asarray(((now - 2 * before + earlier) / TICK_S**2 + (0, 0, GRAVITY_MPS2)) @ matrices[0, :3, :3])


def imu_readings(
    imu: RigImu, readings: Mapping[int, carla.IMUMeasurement], pose_at: Callable[[int], carla.Transform]
) -> list[ImuReading]:
    """`readings` is by frame, from an IMU that was spawned with the ego's axes. They are turned to its mount here."""
    axes, found = projection.to_ego(imu.mount)[:3, :3], []
    for frame, reading in readings.items():
        felt = np.array(point(reading.accelerometer))
        if not np.abs(felt).max() < _IMPOSSIBLE_MPS2:
            felt = _felt_by_poses(imu, frame, pose_at)
        accelerometer, gyroscope = (np.array([felt, point(reading.gyroscope)]) @ axes).round(6).tolist()
        compass = reading.compass
        if math.isnan(compass):  # a server's arc cosine fails on a heading of exactly south
            compass = math.radians(pose_at(frame).rotation.yaw + 90)
        found.append(ImuReading(accelerometer, gyroscope, round((compass + math.radians(imu.yaw)) % math.tau, 6)))
    return found


def gnss_readings(readings: Mapping[int, carla.GnssMeasurement]) -> list[GnssReading]:
    return [GnssReading(fix.latitude, fix.longitude, fix.altitude) for fix in readings.values()]
