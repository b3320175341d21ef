"""Boxes at given places in the world, as the collector labels them."""

import math

import carla

from routestore.frames.labels import BoxLabel


def box_at(kind, pose, ego=None, **fields):
    ego = ego or pose
    at = pose.location
    position = tuple(row[0] * at.x + row[1] * at.y + row[2] * at.z + row[3] for row in ego.get_inverse_matrix()[:3])
    return BoxLabel(
        kind=kind,
        extent=(2.4, 0.9, 0.7),
        position=position,
        yaw=math.remainder(math.radians(pose.rotation.yaw - ego.rotation.yaw), math.tau),
        distance=at.distance(ego.location),
        matrix=pose.get_matrix(),
        **fields,
    )


def moved(waypoint, right_m=0.0, turn_deg=0.0):
    pose = waypoint.transform
    location = carla.Location(pose.transform(carla.Location(0, right_m, 0)))
    return carla.Transform(location, carla.Rotation(yaw=pose.rotation.yaw + turn_deg))
