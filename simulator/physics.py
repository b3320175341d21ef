"""The physics record that clients read. As in CARLA, it says little of how the vehicle really responds."""

from simulator.blueprints import Blueprint
from simulator.errors import RefusedError
from simulator.geometry import Pose, compose
from simulator.wire import Record

HALF_BASE_SHARE, HALF_TRACK_SHARE, RADIUS_CM = 0.584, 0.75, 35.5


def physics_control(blueprint: Blueprint, pose: Pose, version: str) -> Record:
    """Wheel positions are in the world frame, in centimetres."""
    if version == "0.10.0":
        raise RefusedError("the stand-in does not have the physics record of CARLA 0.10.0")
    wheels = []
    for end, lock_degrees, hand_brake in ((1, 70.0, 0.0), (-1, 0.0, 1400.0)):
        for side in (-1, 1):
            x, y = end * HALF_BASE_SHARE * blueprint.half[0], side * HALF_TRACK_SHARE * blueprint.half[1]
            position = [100 * value for value in compose(pose, (x, y, RADIUS_CM / 100, 0, 0, 0))[:3]]
            wheels.append([3.5, 0.25, lock_degrees, RADIUS_CM, 700.0, hand_brake, 3.0, 20.0, 3000.0, position])
    torque, steering = [[0.0, 400.0], [6500.0, 400.0]], [[0.0, 1.0], [20.0, 0.9], [60.0, 0.8], [120.0, 0.7]]
    gears = [[ratio, 0.23, 0.46] for ratio in (4.58, 2.96, 1.91, 1.45, 1.0, 0.75)]
    engine = [torque, 6500.0, 1.0, 0.15, 2.0, 0.35, True, 0.1, 10.0, 3.21, gears]
    return [*engine, float(blueprint.mass_kg), 0.3, [0.1, 0.0, -0.35], steering, wheels, False]
