"""What a vehicle's size says about how it turns. Steering and Pedals correct the rest from how it responds."""

import math
from typing import NamedTuple

import carla

_MKZ_HALF_LENGTH_M, _MKZ_REAR_AXLE_M, _MKZ_TURNING_RADIUS_M = 2.446, 1.4, 3.6
# No vehicle is taken to turn tighter than a Lincoln MKZ, since a plan that asks too little of it does no harm.
_SMALLEST_SCALE = 1.0
_CAR_HEIGHT_M, _CAR_SIDEWAYS_MPS2 = 1.8, 7.0


class Handling(NamedTuple):
    """The defaults are those of CARLA's Lincoln MKZ 2020."""

    scale: float = 1.0  # of its wheelbase
    sideways_mps2: float = _CAR_SIDEWAYS_MPS2  # the most that it is asked for; a tall vehicle tips over sooner

    @classmethod
    def of(cls, vehicle: carla.Vehicle) -> "Handling":
        """From the box, because the physics record differs between CARLA's releases and says little of the response."""
        extent = vehicle.bounding_box.extent
        scale = max(round(extent.x / _MKZ_HALF_LENGTH_M, 2), _SMALLEST_SCALE)
        return cls(scale, _CAR_SIDEWAYS_MPS2 * _CAR_HEIGHT_M / max(2 * extent.z, _CAR_HEIGHT_M))

    @property
    def rear_axle_m(self) -> float:
        """Behind its middle."""
        return self.scale * _MKZ_REAR_AXLE_M

    @property
    def curvature_at_full_lock(self) -> float:
        return 1 / (self.scale * _MKZ_TURNING_RADIUS_M)

    def ramp_m(self, for_a_car_m: float) -> float:
        """The length of a sideways move that takes as much of its steering as this one takes of a car's."""
        return for_a_car_m * math.sqrt(self.scale)
