"""Says where an actor can appear or vanish without any camera of the rig showing it."""

import cmath
import math
from collections.abc import Iterable
from typing import NamedTuple

import carla
import numpy as np

from collector.geometry import Mask, Points
from collector.world.scene import Body
from routestore.frames.rig import Rig

MIN_PIXELS = 6.0  # an actor that is narrower and lower than this in every picture counts as unseen
MAX_SIGHT_M = 300.0  # so does one that is farther away, however sharp the camera
# A ray meets a building's collision hull, which can cover an arcade or a yard that a camera sees through. So a building
# hides only an actor that spans less than this angle, which is just under MIN_PIXELS for the default camera.
_MAX_COVERED_RAD = math.radians(0.9)
_MARGIN_RAD = math.radians(5)  # the ego turns and rolls a little before the next picture
_MARGIN_M = 2.0  # for the actor's shadow, and for the ego's next tick
_STEEP_DEG = 25.0  # a camera that is tilted or rolled more than this is taken to look all round
_RAY_SHARES = (0.0, 1.0, -1.0, 0.5, -0.5, 0.25, -0.25, 0.75, -0.75)  # from its middle to just beside it
_OPAQUE = (carla.CityObjectLabel.Buildings, carla.CityObjectLabel.Walls)


class Size(NamedTuple):
    length_m: float
    width_m: float
    height_m: float


CAR = Size(5.0, 2.2, 2.1)
LORRY = Size(8.5, 2.6, 3.8)
PERSON = Size(0.6, 0.6, 1.9)


class ViewCone(NamedTuple):
    """One camera seen from above, in the ego's frame."""

    position: complex
    z: float
    yaw_rad: float
    half_angle_rad: float
    focal_px: float


def cones_of(rig: Rig) -> list[ViewCone]:
    """A camera that is shifted anew on each drive gets a cone that covers all its shifts."""
    max_turn_deg = rig.twin.max_rotation if rig.twin else 0.0
    return [
        ViewCone(
            complex(camera.mount.x, camera.mount.y),
            camera.mount.z,
            math.radians(camera.mount.yaw_deg),
            math.pi
            if max(abs(camera.pitch), abs(camera.roll)) > _STEEP_DEG
            else math.radians(camera.fov_deg / 2 + camera.stream.augmented * max_turn_deg),
            camera.focal_px,
        )
        for camera in rig.cameras
    ]


class CameraView:
    """For one drive. Until `follow` is first called nothing is recorded, so every place is unseen."""

    def __init__(self, world: carla.World, cones: Iterable[ViewCone]) -> None:
        self._world, self._cones = world, sorted(set(cones), key=lambda cone: cone[1:])
        self._focal_px = max((cone.focal_px for cone in self._cones), default=0.0)
        self._ego: Body | None = None

    def follow(self, ego: Body) -> None:
        """Call it on each tick."""
        self._ego = ego

    def sight_m(self, size: Size = CAR) -> float:
        """Beyond this distance from the ego, such an actor is unseen in any direction."""
        return min(self._focal_px * max(size.width_m, size.height_m) / MIN_PIXELS, MAX_SIGHT_M) + _MARGIN_M

    def is_unseen(self, position: complex, z: float, size: Size = CAR) -> bool:
        """Whether an actor may appear or vanish there now. `z` is the height of the ground.

        It may if it is far away, outside all pictures, or small and behind a building. The last costs up to nine calls.
        """
        return bool(self.out_of_view(np.array([position]), size)[0]) or self._is_behind_building(position, z, size)

    def out_of_view(self, positions: Points, size: Size = CAR) -> Mask:
        """Which places are far away or outside all pictures. This makes no call to the server."""
        unseen = np.ones(len(positions), bool)
        if self._ego is None:
            return unseen
        local = (positions - self._ego.box.centre) / self._ego.box.heading
        radius_m = size.length_m / 2 + _MARGIN_M
        for cone in self._cones:
            offsets = (local - cone.position) * cmath.rect(1.0, -cone.yaw_rad)
            spread = np.arcsin(radius_m / np.maximum(np.abs(offsets), radius_m))
            aside = np.abs(np.angle(offsets)) - spread > cone.half_angle_rad + _MARGIN_RAD
            unseen &= aside & (np.abs(offsets) > radius_m)
        return np.asarray(unseen | (np.abs(local) > self.sight_m(size)))

    def _is_behind_building(self, position: complex, z: float, size: Size) -> bool:
        """Rays go to its top, closely enough to find a gap between two houses. Trees and vehicles hide nothing."""
        assert self._ego is not None
        here = self._ego.box.centre
        if abs(position - here) * _MAX_COVERED_RAD < max(size.width_m, size.height_m):
            return False
        eye = carla.Location(here.real, here.imag, self._ego.z + max(cone.z for cone in self._cones))
        aside = 1j * (position - here) / abs(position - here) * (size.length_m / 2 + _MARGIN_M)
        # The rays start outside the ego, which would stop them.
        clear_m = abs(self._ego.box.half_size) + _MARGIN_M
        for share in _RAY_SHARES:
            target = position + share * aside
            ray = carla.Location(target.real, target.imag, z + size.height_m) - eye
            direction = ray.make_unit_vector()
            start = carla.Location(eye + direction * clear_m)
            hit = self._world.project_point(start, direction, max(ray.length() - clear_m, 0.1))
            if hit is None or hit.label not in _OPAQUE:
                return False
        return True
