"""Puts a rig on the ego that the server has spawned."""

import cmath
import math

import numpy as np
from msgspec.structs import replace

from collector.geometry import point
from collector.world.actors import TrackedActor
from routestore.frames.rig import AnyCamera, AnySensor, Rig, RigCamera, RigLidar, RigRadar, RigVehicle

_LINCOLN_EXTENT = (2.45, 0.92, 0.745)  # what the presets are made for
_ABOVE_ROOF_M = 0.05  # how much higher than the Lincoln's a roof must be, to count
_TALL_M = 0.5  # a vehicle that is this much higher has a long roof, which would hide the road


def _axles(ego: TrackedActor) -> tuple[float | None, float | None]:
    """The front and the rear one. Wheels are given in world centimetres, and not by every release or on every map."""
    try:
        wheels = [point(wheel.position) for wheel in ego.actor.get_physics_control().wheels]
    except (RuntimeError, AttributeError):
        return None, None
    to_ego = np.array(ego.actor.get_transform().get_inverse_matrix())
    local = np.array(wheels).reshape(-1, 3) / 100 @ to_ego[:3, :3].T + to_ego[:3, 3]
    if not len(local) or np.abs(local).max() > 2 * ego.known_box().extent[0]:
        return None, None
    return round(float(local[:, 0].max()), 3), round(float(local[:, 0].min()), 3)


def _at_edge(camera: AnyCamera, vehicle: RigVehicle) -> AnyCamera:
    """Moved the way it looks, until it is at the edge of the vehicle's box."""
    heading = cmath.rect(1, math.radians(camera.yaw))
    axes = zip((camera.x, camera.y), (heading.real, heading.imag), vehicle.centre, vehicle.extent, strict=False)
    to_edges = ((middle + math.copysign(half, step) - at) / step for at, step, middle, half in axes if step)
    place = complex(camera.x, camera.y) + max(0.0, min(to_edges)) * heading
    return replace(camera, x=round(place.real, 3), y=round(place.imag, 3))


def _moved_out(rig: Rig, vehicle: RigVehicle) -> Rig:
    """On a larger vehicle, a preset's sensors would be inside the body.

    Cameras and lidars rise with the roof, all alike. On a tall vehicle, cameras also move to its edges.
    Radars move out with the bumpers and the sides.
    """
    longer, wider, taller = (half - usual for half, usual in zip(vehicle.extent, _LINCOLN_EXTENT, strict=True))
    rise = round(2 * taller, 3) if 2 * taller > _ABOVE_ROOF_M else 0.0

    def moved(sensor: AnySensor) -> AnySensor:
        if isinstance(sensor, AnyCamera) and rise > _TALL_M:
            sensor = _at_edge(sensor, vehicle)
        if isinstance(sensor, RigCamera | RigLidar):
            return replace(sensor, z=round(sensor.z + rise, 3))
        if isinstance(sensor, RigRadar):
            x, y = sensor.x * (1 + longer / _LINCOLN_EXTENT[0]), sensor.y * (1 + wider / _LINCOLN_EXTENT[1])
            return replace(sensor, x=round(x, 3), y=round(y, 3))
        return sensor

    # The loaders turn their labels about the ego's origin. A camera far from there must turn about it too.
    twin = replace(rig.twin, pivot_x=0.0) if rig.twin and rise > _TALL_M else rig.twin
    return replace(rig, sensors=tuple(map(moved, rig.sensors)), twin=twin)


def on_vehicle(rig: Rig, ego: TrackedActor, *, is_default_vehicle: bool) -> Rig:
    """The ego must stand still. The mounts of a rig file are taken as they are written."""
    box, (front_x, rear_x) = ego.known_box(), _axles(ego)
    (half_x, half_y, half_z), (x, y, z) = np.round([box.extent, box.centre], 4).tolist()
    vehicle = RigVehicle(
        blueprint=ego.actor.type_id,
        extent=(half_x, half_y, half_z),
        centre=(x, y, z),
        front_axle_x=front_x,
        rear_axle_x=rear_x,
    )
    return replace(_moved_out(rig, vehicle) if rig.name and not is_default_vehicle else rig, vehicle=vehicle)
