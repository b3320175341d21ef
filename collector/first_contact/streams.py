"""Do the rig's other sensors report the staged scene? The ego stands still, with a car before it."""

from pathlib import Path

import carla
import numpy as np

from routestore.first_contact import CheckResult
from routestore.frames import decoding, projection
from routestore.frames.labels import GRAVITY_MPS2, BoxLabel
from routestore.frames.rig import AnyCamera, AnySensor, DepthCamera, InstanceCamera, Rig, RigGnss, RigImu, RigRadar
from routestore.frames.streams import BOXES

_VEHICLE_TAGS = (int(carla.CityObjectLabel.Car), int(carla.CityObjectLabel.Truck), int(carla.CityObjectLabel.Bus))
_DEPTH_TOLERANCE_M = 1.0
_MAX_DRIFT_DEG = 1e-5  # about a metre
_STILL_MPS = 0.5
_MIN_CAR_PX = 8
_SKIN_M = 0.1


def _camera_fault(camera: AnyCamera, data: bytes, car: BoxLabel) -> str | None:
    """Looks at the pixel of the middle of the car."""
    pixel = projection.project(camera, np.array([projection.box_centre(car)]).T)
    column, row, depth_m = pixel[:, 0].tolist()
    if not projection.in_picture(camera, pixel)[0] or camera.focal_px * car.extent[2] < _MIN_CAR_PX * depth_m:
        return None
    at = int(row), int(column)
    if isinstance(camera, DepthCamera):
        found_m, tolerance_m = float(decoding.depth_m(data, camera)[at]), _DEPTH_TOLERANCE_M + camera.metres_per_step
        if not min(depth_m - sum(car.extent[:2]), camera.range_m) - tolerance_m < found_m < depth_m + tolerance_m:
            return f"gives {found_m:.1f} m for a car whose middle is {depth_m:.1f} m away"
        return None
    tag = (decoding.instances(data).tags if isinstance(camera, InstanceCamera) else decoding.png(data))[at]
    return None if tag in _VEHICLE_TAGS else f"gives the class {tag} to a car"


def _fault(sensor: AnySensor, data: bytes, car: BoxLabel | None) -> str | None:
    if isinstance(sensor, AnyCamera):
        return _camera_fault(sensor, data, car) if car else None
    if isinstance(sensor, RigRadar):
        speeds = np.abs(decoding.radar(data)[:, 0])
        return "sees motion where nothing moves" if len(speeds) and np.median(speeds) > _STILL_MPS else None
    if isinstance(sensor, RigImu):
        felt = projection.to_ego(sensor.mount)[:3, :3] @ decoding.imu(data)[-1].accelerometer
        return None if abs(felt[2] / GRAVITY_MPS2 - 1) < 0.3 else f"feels {felt[2]:.1f} m/s2 upwards, at rest"
    if isinstance(sensor, RigGnss):
        drift = np.ptp([(fix.latitude, fix.longitude) for fix in decoding.gnss(data)], axis=0).max()
        return "moves while the car stands" if drift > _MAX_DRIFT_DEG else None
    return None


def check_mounts(rig: Rig) -> list[CheckResult]:
    """A vehicle does not fill its box, so a sensor inside it may still have a clear view."""
    if rig.vehicle is None:
        return []
    inner = np.array(rig.vehicle.extent) - _SKIN_M
    inside = [
        sensor.name
        for sensor in (*rig.cameras, *rig.lidars)
        if not sensor.stream.augmented and (np.abs(np.subtract(sensor.mount[:3], rig.vehicle.centre)) < inner).all()
    ]
    size = " x ".join(f"{2 * half:.2f}" for half in rig.vehicle.extent)
    message = f"The box of {rig.vehicle.blueprint}, {size} m, holds {', '.join(inside)}. Its body may block the view."
    return [CheckResult("mounts", "warning", message)] if inside else []


def check(folder: Path, frame: int, rig: Rig, car_id: int) -> list[CheckResult]:
    """Nothing for a rig of only colour cameras and lidars, which have checks of their own.

    A file that does not decode fails the check. An odd reading only warns, since the ego's body may be in the way.
    """
    sensors = [sensor for sensor in rig.sensors if sensor.kind not in ("rgb", "lidar")]
    boxes = decoding.usable_boxes(decoding.read(folder / BOXES.file(frame))).values()
    car, faults = next((box for box in boxes if box.id == car_id), None), []
    for sensor in sensors:
        try:
            if fault := _fault(sensor, decoding.read(folder / sensor.stream.file(frame)), car):
                faults.append(f"{sensor.name} {fault}.")
        except ValueError as error:
            return [CheckResult("streams", "failed", f"The readings of {sensor.name} cannot be used: {error}.")]
    if faults:
        return [CheckResult("streams", "warning", f"{' '.join(faults)} Check the mounts, and the server's release.")]
    return [CheckResult("streams", "ok", f"{len(sensors)} further sensors report the scene.")] if sensors else []
